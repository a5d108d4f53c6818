//! The operations that work within a lane, on scalars and vectors alike.
//!
//! The IR defines every result, so nothing here may give LLVM's poison.

use super::llvm::{HALF, I32, I64, Operand, Ty, Writer};
use super::values::scalar_type;
use super::{Host, elementary, halves};
use crate::ir::{FloatCond, Function, Inst, IntCond, Op};

pub(super) fn operate(
    w: &mut Writer,
    host: Host,
    function: &Function,
    inst: &Inst,
    args: &[Operand],
) -> Operand {
    let (a, ty) = (&args[0], scalar_type(inst.ty));
    if let Some(name) = instruction(inst.op) {
        return w.binary(name, a, &args[1]);
    }
    if let Some(name) = intrinsic(inst.op) {
        return w.intrinsic(name, &args.iter().collect::<Vec<_>>());
    }
    match inst.op {
        Op::Select => w.select(a, &args[1], &args[2]),
        Op::Not => w.not(a),
        Op::Unlikely => a.clone(),
        Op::MulHiU | Op::MulHiS => {
            let extend = if inst.op == Op::MulHiS {
                "sext"
            } else {
                "zext"
            };
            let (a, b) = (w.cast(extend, a, I64), w.cast(extend, &args[1], I64));
            let product = w.binary("mul", &a, &b);
            high_word(w, &product)
        }
        Op::Shl => shift(w, "shl", a, &args[1]),
        Op::ShrU => shift(w, "lshr", a, &args[1]),
        Op::ShrS => shift(w, "ashr", a, &args[1]),
        Op::LeadingZeros => w.intrinsic("ctlz", &[a, &Ty::int(1).constant(0)]),
        Op::TrailingZeros => w.intrinsic("cttz", &[a, &Ty::int(1).constant(0)]),
        Op::ICmp(cond) => w.compare(int_test(cond), a, &args[1]),
        Op::FCmp(cond) => w.compare(float_test(cond), a, &args[1]),
        Op::FNeg => w.inst(a.ty, format_args!("fneg {a}")),
        Op::FMin | Op::FMax => {
            let is_nonzero = |&arg| {
                function
                    .constant(arg)
                    .is_some_and(|bits| bits & inst.ty.ones() >> 1 != 0)
            };
            extreme(
                w,
                inst.op == Op::FMax,
                a,
                &args[1],
                !inst.args.iter().any(is_nonzero),
            )
        }
        Op::Ldexp => elementary::scale(w, a, &args[1]),
        Op::Approx(function) => elementary::approximate(w, host, function, a),
        Op::Bitcast => w.cast("bitcast", a, ty),
        Op::ZeroExtend | Op::Lo => w.resize(a, ty),
        Op::SignExtend => w.cast("sext", a, ty),
        Op::Hi => high_word(w, a),
        Op::Pack => pack(w, a, &args[1]),
        Op::IntToFloat { signed } => w.cast(if signed { "sitofp" } else { "uitofp" }, a, ty),
        Op::FloatToInt { signed } => saturate(w, a, signed),
        Op::FloatCast => w.cast(if ty.bits() == 64 { "fpext" } else { "fptrunc" }, a, ty),
        Op::HalfToFloat => {
            let bits = w.resize(a, Ty::int(16));
            halves::widen(w, &bits)
        }
        Op::FloatToHalf => {
            let half = w.cast("fptrunc", a, HALF);
            let bits = w.cast("bitcast", &half, Ty::int(16));
            w.resize(&bits, ty)
        }
        op => unreachable!("{op:?} does not work within a lane"),
    }
}

fn instruction(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::Add => "add",
        Op::Sub => "sub",
        Op::Mul => "mul",
        Op::And => "and",
        Op::Or => "or",
        Op::Xor => "xor",
        Op::FAdd => "fadd",
        Op::FSub => "fsub",
        Op::FMul => "fmul",
        Op::FDiv => "fdiv",
        _ => return None,
    })
}

fn intrinsic(op: Op) -> Option<&'static str> {
    Some(match op {
        Op::MinS => "smin",
        Op::MinU => "umin",
        Op::MaxS => "smax",
        Op::MaxU => "umax",
        Op::PopCount => "ctpop",
        Op::BitReverse => "bitreverse",
        Op::Fma => "fma",
        Op::Sqrt => "sqrt",
        Op::FAbs => "fabs",
        Op::Floor => "floor",
        Op::Ceil => "ceil",
        Op::Trunc => "trunc",
        Op::RoundEven => "rint",
        _ => return None,
    })
}

fn int_test(cond: IntCond) -> &'static str {
    match cond {
        IntCond::Eq => "icmp eq",
        IntCond::Ne => "icmp ne",
        IntCond::LtU => "icmp ult",
        IntCond::LeU => "icmp ule",
        IntCond::LtS => "icmp slt",
        IntCond::LeS => "icmp sle",
    }
}

fn float_test(cond: FloatCond) -> &'static str {
    match cond {
        FloatCond::Eq => "fcmp oeq",
        FloatCond::Ne => "fcmp one",
        FloatCond::Lt => "fcmp olt",
        FloatCond::Le => "fcmp ole",
        FloatCond::Unordered => "fcmp uno",
    }
}

fn shift(w: &mut Writer, op: &str, a: &Operand, count: &Operand) -> Operand {
    let count = w.immediate("and", count, u64::from(a.ty.bits()) - 1);
    let count = w.resize(&count, a.ty);
    w.binary(op, a, &count)
}

fn high_word(w: &mut Writer, a: &Operand) -> Operand {
    let high = w.immediate("lshr", a, 32);
    w.resize(&high, I32)
}

pub(super) fn pack(w: &mut Writer, low: &Operand, high: &Operand) -> Operand {
    let (low, high) = (w.resize(low, I64), w.resize(high, I64));
    let high = w.immediate("shl", &high, 32);
    w.binary("or", &low, &high)
}

/// The smaller or larger of two floats. LLVM's own leaves the order of the two zeros open.
pub(super) fn extreme(
    w: &mut Writer,
    larger: bool,
    a: &Operand,
    b: &Operand,
    orders_zeros: bool,
) -> Operand {
    let takes_b = w.compare(if larger { "fcmp olt" } else { "fcmp ogt" }, a, b);
    let ordered = w.select(&takes_b, b, a);
    let a_is_nan = w.compare("fcmp uno", a, a);
    let result = w.select(&a_is_nan, b, &ordered);
    if !orders_zeros {
        return result;
    }
    let are_equal = w.compare("fcmp oeq", a, b);
    let (a_bits, b_bits) = (
        w.cast("bitcast", a, a.ty.as_int()),
        w.cast("bitcast", b, a.ty.as_int()),
    );
    let merged = w.binary(if larger { "and" } else { "or" }, &a_bits, &b_bits);
    let merged = w.cast("bitcast", &merged, a.ty);
    w.select(&are_equal, &merged, &result)
}

/// LLVM's saturating conversions are done one lane at a time.
fn saturate(w: &mut Writer, a: &Operand, signed: bool) -> Operand {
    let (least, most) = if signed {
        (i64::from(i32::MIN), i64::from(i32::MAX))
    } else {
        (0, u32::MAX.into())
    };
    let ty = a.ty.of(I32);
    let mut result = w.cast(if signed { "fptosi" } else { "fptoui" }, a, I32);
    let mut limits = vec![
        ("fcmp oge", (most + 1) as f64, most),
        ("fcmp ule", least as f64, least),
    ];
    limits.extend(signed.then_some(("fcmp uno", 0.0, 0)));
    for (test, bound, saturated) in limits {
        let is_outside = w.compare(test, a, &a.ty.float(bound));
        result = w.select(&is_outside, &ty.constant(saturated as u64), &result);
    }
    result
}

/// Each lane reads the lane of `vector` that it names in `lanes`.
pub(super) fn permute(w: &mut Writer, host: Host, vector: &Operand, lanes: &Operand) -> Operand {
    let name = format!("permute.{}", vector.ty.suffix());
    let define = |w: &mut Writer, args: &[Operand]| {
        let (count, width) = (args[0].ty.count(), host.lanes());
        let lanes = w.immediate("and", &args[1], count as u64 - 1);
        let starts = (0..count).step_by(width);
        let sources: Vec<_> = starts
            .clone()
            .map(|start| w.pick(&args[0], start..start + width))
            .collect();
        let results = starts.map(|start| {
            let wanted = w.pick(&lanes, start..start + width);
            let source_wanted = w.immediate("lshr", &wanted, width.ilog2().into());
            sources
                .iter()
                .zip(0..)
                .fold(wanted.ty.constant(0), |result, (source, index)| {
                    let candidate = permute_register(w, host, source, &wanted);
                    let is_wanted = w.compare_to("icmp eq", &source_wanted, index);
                    w.select(&is_wanted, &candidate, &result)
                })
        });
        let results: Vec<_> = results.collect();
        vec![w.concat(&results)]
    };
    w.call_helper(
        &name,
        "alwaysinline",
        &[vector, lanes],
        (vector.ty, 1),
        define,
    )
    .remove(0)
}

fn permute_register(w: &mut Writer, host: Host, source: &Operand, lanes: &Operand) -> Operand {
    match host {
        Host::Avx512 | Host::Avx512Vnni => w.call(
            source.ty,
            "llvm.x86.avx512.permvar.si.512",
            &[source, lanes],
        ),
        Host::Avx2 => w.call(source.ty, "llvm.x86.avx2.permd", &[source, lanes]),
        Host::Portable => {
            let lanes = w.immediate("and", lanes, host.lanes() as u64 - 1);
            (0..host.lanes() as u64)
                .map(|lane| I32.constant(lane))
                .fold(source.clone(), |result, lane| {
                    let wanted = w.extract(&lanes, &lane);
                    let element = w.extract(source, &wanted);
                    w.insert(&result, &element, &lane)
                })
        }
    }
}
