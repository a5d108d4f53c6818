//! Arithmetic on halves, in single precision. Both halves of each word go in one vector.

use super::Host;
use super::llvm::{Element, F32, HALF, I32, I64, Operand, Ty, Writer};
use crate::ir::{Function, HalfOp, Op};

const F64: Ty = Ty::scalar(Element::Float(64));

pub(super) const BITS_LOST_IN_A_SINGLE: u64 =
    (1 << (f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS)) - 1;

/// A kernel with more multiply-adds than this calls one copy. Attention kernels have thousands,
/// which in line take LLVM minutes, and overflow the instruction cache.
const MAX_INLINED: usize = 128;

/// The attribute of each call to the multiply-add.
pub(super) fn inlining(function: &Function) -> &'static str {
    let is_fma = |op| matches!(op, Op::Half(HalfOp::Fma) | Op::HalfPair(HalfOp::Fma));
    match function
        .values()
        .filter(|&it| is_fma(function[it].op))
        .count()
    {
        ..=MAX_INLINED => "alwaysinline",
        _ => "noinline",
    }
}

/// [`Op::HalfPair`], or [`Op::Half`] if the operands are 16 bits wide.
pub(super) fn operate(
    w: &mut Writer,
    host: Host,
    inlining: &str,
    op: HalfOp,
    args: &[Operand],
) -> Operand {
    let ty = args[0].ty;
    let compute = |w: &mut Writer, args: &[Operand]| {
        let singles = Vec::from_iter(args.iter().map(|arg| widen(w, arg)));
        // A single holds the product of two halves, and so many digits of their sum that rounding
        // twice does no harm.
        let single = match op {
            HalfOp::Add => w.binary("fadd", &singles[0], &singles[1]),
            HalfOp::Sub => w.binary("fsub", &singles[0], &singles[1]),
            HalfOp::Mul => w.binary("fmul", &singles[0], &singles[1]),
            HalfOp::Fma => fma_to_odd(w, host, &singles),
        };
        let halves = w.cast("fptrunc", &single, HALF);
        vec![w.reinterpret(&halves, ty)]
    };
    let mut results = if op == HalfOp::Fma {
        let (name, args) = (format!("half_fma.{}", ty.suffix()), Vec::from_iter(args));
        w.call_helper(&name, inlining, &args, (ty, 1), compute)
    } else {
        compute(w, args)
    };
    results.remove(0)
}

/// Each half in the integers of `bits`, as a single.
pub(super) fn widen(w: &mut Writer, bits: &Operand) -> Operand {
    let ty = match bits.ty.bits() {
        16 => bits.ty.of(HALF),
        _ => HALF.times(2 * bits.ty.count()),
    };
    let halves = w.reinterpret(bits, ty);
    let singles = w.cast("fpext", &halves, F32);
    // Otherwise LLVM does what follows in halves, which it can only do lane by lane.
    w.intrinsic("arithmetic.fence", &[&singles])
}

/// `a * b + c` of halves, as a single whose last bit is set if it is not exact. Rounding that to a
/// half is as good as rounding once.
fn fma_to_odd(w: &mut Writer, host: Host, singles: &[Operand]) -> Operand {
    let (count, width) = (singles[0].ty.count(), host.lanes());
    if !host.has_avx512() || !count.is_multiple_of(width) {
        return fma_in_doubles(w, singles);
    }
    const DOWN: u64 = 9;
    const UP: u64 = 10;
    w.by_registers([0, 1, 2].map(|at| &singles[at]), width, |w, [a, b, c]| {
        let [below, above] = [DOWN, UP].map(|rounding| {
            let args = [&a, &b, &c, &I32.constant(rounding)];
            w.call(a.ty, "llvm.x86.avx512.vfmadd.ps.512", &args)
        });
        let bits = w.cast("bitcast", &below, I32);
        let last_bit = w.immediate("and", &bits, 1);
        let is_odd = w.compare_to("icmp ne", &last_bit, 0);
        w.select(&is_odd, &below, &above)
    })
}

/// A double holds the sum exactly wherever it is near a tie between two halves.
fn fma_in_doubles(w: &mut Writer, singles: &[Operand]) -> Operand {
    const LOST: u64 = BITS_LOST_IN_A_SINGLE;
    let [a, b, c] = [0, 1, 2].map(|at| w.cast("fpext", &singles[at], F64));
    let product = w.binary("fmul", &a, &b);
    let sum = w.binary("fadd", &product, &c);
    let bits = w.cast("bitcast", &sum, I64);
    let lost = w.immediate("and", &bits, LOST);
    let carried = w.immediate("add", &lost, LOST);
    let marked = w.binary("or", &bits, &carried);
    let kept = w.immediate("and", &marked, !LOST);
    let kept = w.cast("bitcast", &kept, F64);
    w.cast("fptrunc", &kept, F32)
}
