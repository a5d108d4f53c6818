//! Floating-point arithmetic, conversions and comparisons.

use std::cmp::Ordering;
use std::f64::consts::TAU;

use super::table::{Meaning, Operands, Table, gather};
use super::types::{Bound, I32, Ty, U32};
use Ty::{F16, F32, F64};

const FLOATS: [(&str, Ty); 3] = [("f16", F16), ("f32", F32), ("f64", F64)];

type Order = fn(Ordering) -> bool;

pub(super) const ORDERS: [(&str, Order); 6] = [
    ("lt", Ordering::is_lt),
    ("eq", Ordering::is_eq),
    ("le", Ordering::is_le),
    ("gt", Ordering::is_gt),
    ("lg", Ordering::is_ne),
    ("ge", Ordering::is_ge),
];

pub(super) fn arithmetic(t: &mut Table) {
    for (name, ty) in FLOATS {
        common(t, "v", name, ty);
        parts(t, name, ty);
        approximations(t, "v", name, ty);
        t.op(&format!("v_fma_{name}"), 3, move |o| {
            fused(ty, o.x, o.y, o.z)
        });
        if ty != F64 {
            three_operands(t, name, ty);
        }
    }
    conversions(t);
    halves(t);
    graphics(t);
}

/// From gfx1150 on.
pub(super) fn scalar(t: &mut Table) {
    for &(name, ty) in &FLOATS[..2] {
        common(t, "s", name, ty);
        approximations(t, "v_s", name, ty);
        for (condition, holds) in conditions()
            .into_iter()
            .filter(|(name, _)| !["f", "tru"].contains(&&**name))
        {
            t.typed(
                &format!("s_cmp_{condition}_{name} $a, $b"),
                U32,
                &[ty; 2],
                move |o| (o.c, holds(o.x.partial_cmp(&o.y))),
            );
        }
    }
    for pair in [
        "f32_i32", "f32_u32", "i32_f32", "u32_f32", "f16_f32", "f32_f16",
    ] {
        t.op(&format!("s_cvt_{pair}"), 1, |o| o.x);
    }
    t.typed("s_cvt_hi_f32_f16", F32, &[U32], |o| {
        F16.float(o.a as u64 >> 16)
    });
    t.typed("s_cvt_pk_rtz_f16_f32 $d, $a, $b", F16, &[F32; 2], |o| {
        towards_zero(o.x)
    });
    with_literals(t, "s", "f32", F32);
}

pub(super) fn dual(t: &mut Table) {
    let half = |name: &str| format!("v_dual_{name}_f32 v101, v102, v103");
    t.dual(&half("add"), F32, |o| o.x + o.y);
    t.dual(&half("sub"), F32, |o| o.x - o.y);
    t.dual(&half("subrev"), F32, |o| o.y - o.x);
    t.dual(&half("mul"), F32, |o| o.x * o.y);
    t.dual(&half("mul_dx9_zero"), F32, legacy_product);
    t.dual(&half("fmac"), F32, |o| fused(F32, o.x, o.y, o.z));
    t.dual(&half("min"), F32, |o| o.pick(f64::min)).bound = Bound::EitherZero;
    t.dual(&half("max"), F32, |o| o.pick(f64::max)).bound = Bound::EitherZero;
    t.dual(&(half("fmaak") + ", 0x40400000"), F32, |o| {
        fused(F32, o.x, o.y, 3.0)
    });
    t.dual("v_dual_fmamk_f32 v101, v102, 0x40400000, v103", F32, |o| {
        fused(F32, o.x, 3.0, o.y)
    });
}

/// Rounded once. A double holds the product of two halves with digits to spare.
fn fused(ty: Ty, x: f64, y: f64, z: f64) -> f64 {
    match ty {
        F32 => (x as f32).mul_add(y as f32, z as f32).into(),
        _ => x.mul_add(y, z),
    }
}

/// What the scalar and the vector unit both have.
fn common(t: &mut Table, unit: &str, name: &str, ty: Ty) {
    let named = |stem: &str| format!("{unit}_{stem}_{name}");
    t.op(&named("add"), 2, |o| o.x + o.y);
    t.op(&named("mul"), 2, |o| o.x * o.y);
    t.op(&named("min"), 2, |o| o.pick(f64::min)).bound = Bound::EitherZero;
    t.op(&named("max"), 2, |o| o.pick(f64::max)).bound = Bound::EitherZero;
    t.op(&named("trunc"), 1, |o| o.x.trunc());
    t.op(&named("ceil"), 1, |o| o.x.ceil());
    t.op(&named("floor"), 1, |o| o.x.floor());
    t.op(&named("rndne"), 1, |o| o.x.round_ties_even());
    t.op(&named("minimum"), 2, |o| minimum(o.x, o.y)).bound = Bound::EitherZero;
    t.op(&named("maximum"), 2, |o| maximum(o.x, o.y)).bound = Bound::EitherZero;
    t.op(&named("sub"), 2, |o| o.x - o.y);
    t.op(&named("fmac"), 2, move |o| fused(ty, o.x, o.y, o.z));
}

fn with_literals(t: &mut Table, unit: &str, name: &str, ty: Ty) {
    let three = ty.rounded(3.0);
    t.op(
        &format!("{unit}_fmaak_{name} $d, $a, $b, {three:#x}"),
        2,
        move |o| fused(ty, o.x, o.y, 3.0),
    );
    t.op(
        &format!("{unit}_fmamk_{name} $d, $a, {three:#x}, $b"),
        2,
        move |o| fused(ty, o.x, 3.0, o.y),
    );
}

fn three_operands(t: &mut Table, name: &str, ty: Ty) {
    with_literals(t, "v", name, ty);
    t.op(&format!("v_subrev_{name}"), 2, |o| o.y - o.x);
    let extremes: [(&str, Meaning<f64>); 5] = [
        ("min3", |o| o.pick_twice(f64::min, f64::min)),
        ("max3", |o| o.pick_twice(f64::max, f64::max)),
        ("med3", |o| {
            let mut all = [o.x, o.y, o.z];
            all.sort_by(f64::total_cmp);
            if all.iter().any(|x| x.is_nan()) {
                o.pick_twice(f64::min, f64::min)
            } else {
                all[1]
            }
        }),
        ("maxmin", |o| o.pick_twice(f64::max, f64::min)),
        ("minmax", |o| o.pick_twice(f64::min, f64::max)),
    ];
    for &(stem, model) in &extremes {
        t.op(&format!("v_{stem}_{name}"), 3, model).bound = Bound::EitherZero;
    }
    let strict: [(&str, Meaning<f64>); 4] = [
        ("minimum3", |o| minimum(minimum(o.x, o.y), o.z)),
        ("maximum3", |o| maximum(maximum(o.x, o.y), o.z)),
        ("minimummaximum", |o| maximum(minimum(o.x, o.y), o.z)),
        ("maximumminimum", |o| minimum(maximum(o.x, o.y), o.z)),
    ];
    for (stem, model) in strict {
        for unit in ["v", "v_pk"] {
            t.op(&format!("{unit}_{stem}_{name}"), 3, model).bound = Bound::EitherZero;
        }
    }
    let three = ty.rounded(3.0);
    for (text, arity) in [("v_mad", 3), ("v_mac", 2)] {
        t.op(&format!("{text}_{name}"), arity, move |o| {
            unfused(ty, o.x, o.y, o.z)
        });
    }
    t.op(
        &format!("v_madak_{name} $d, $a, $b, {three:#x}"),
        2,
        move |o| unfused(ty, o.x, o.y, 3.0),
    );
    t.op(
        &format!("v_madmk_{name} $d, $a, {three:#x}, $b"),
        2,
        move |o| unfused(ty, o.x, 3.0, o.y),
    );
}

fn minimum(x: f64, y: f64) -> f64 {
    if x.is_nan() || y.is_nan() {
        f64::NAN
    } else {
        x.min(y)
    }
}

fn maximum(x: f64, y: f64) -> f64 {
    -minimum(-x, -y)
}

/// Rounded to `ty`, and then to zero if it is a denormal.
fn normal(ty: Ty, x: f64) -> f64 {
    let bits = ty.rounded(x);
    if bits & ty.rounded(f64::INFINITY) == 0 {
        x * 0.0
    } else {
        ty.float(bits)
    }
}

fn unfused(ty: Ty, x: f64, y: f64, z: f64) -> f64 {
    let [x, y, z] = [x, y, z].map(|it| normal(ty, it));
    normal(ty, normal(ty, x * y) + z)
}

/// `x * 2^exponent`, rounded once.
fn scaled(x: f64, exponent: i128) -> f64 {
    let (mantissa, own) = split(x);
    let total = (own + exponent).clamp(-1200, 1200) as i32;
    mantissa * 2f64.powi(total / 2) * 2f64.powi(total - total / 2)
}

/// A mantissa in [0.5, 1), and an exponent.
fn split(x: f64) -> (f64, i128) {
    let (mut mantissa, mut exponent) = (x, 0);
    while x.is_finite() && x != 0.0 && !(0.5..1.0).contains(&mantissa.abs()) {
        let (factor, step) = if mantissa.abs() < 0.5 {
            (2.0, -1)
        } else {
            (0.5, 1)
        };
        (mantissa, exponent) = (mantissa * factor, exponent + step);
    }
    (mantissa, exponent)
}

fn parts(t: &mut Table, name: &str, ty: Ty) {
    let below_one = ty.float(ty.rounded(1.0) - 1);
    t.op(&format!("v_fract_{name}"), 1, move |o| {
        let fraction = o.x - o.x.floor();
        if fraction > below_one {
            below_one
        } else {
            fraction
        }
    });
    t.op(&format!("v_frexp_mant_{name}"), 1, |o| split(o.x).0);
    t.op(
        &format!("v_frexp_exp_i{}_{name}", ty.bits().min(32)),
        1,
        |o| split(o.x).1,
    );
    t.typed(&format!("v_ldexp_{name}"), ty, &[ty, Ty::Exponent], |o| {
        scaled(o.x, o.b)
    });
}

/// The bounds hold on AMD hardware, on the CPU, and on any Vulkan device.
fn approximations(t: &mut Table, unit: &str, name: &str, ty: Ty) {
    let ulps = |single| {
        Bound::Ulps(match ty {
            F16 => 1,
            F32 => single,
            _ => 1 << 29,
        })
    };
    // Singles are flushed, whatever the mode is.
    let flush = move |x: f64| match ty {
        F32 if x.abs() < f32::MIN_POSITIVE.into() => x * 0.0,
        _ => x,
    };
    let flushing = |function: fn(f64) -> f64| move |o: Operands| flush(function(flush(o.x)));
    t.op(&format!("{unit}_rcp_{name}"), 1, flushing(f64::recip))
        .bound = ulps(1);
    t.op(
        &format!("{unit}_rsq_{name}"),
        1,
        flushing(|x| x.sqrt().recip()),
    )
    .bound = ulps(2);
    t.op(&format!("{unit}_sqrt_{name}"), 1, flushing(f64::sqrt))
        .bound = ulps(3);
    if ty != F64 {
        t.op(&format!("{unit}_exp_{name}"), 1, flushing(f64::exp2))
            .bound = ulps(3);
        t.op(&format!("{unit}_log_{name}"), 1, flushing(f64::log2))
            .bound = ulps(3);
        let bound = Bound::Absolute(if ty == F16 { 10 } else { 11 });
        t.op(&format!("{unit}_sin_{name}"), 1, |o| {
            (o.x % 1.0 * TAU).sin()
        })
        .bound = bound;
        t.op(&format!("{unit}_cos_{name}"), 1, |o| {
            (o.x % 1.0 * TAU).cos()
        })
        .bound = bound;
    }
    if (unit, ty) == ("v", F32) {
        t.op("v_exp_legacy_f32", 1, flushing(f64::exp2)).bound = ulps(3);
        t.op("v_log_legacy_f32", 1, flushing(f64::log2)).bound = ulps(3);
        t.op("v_rcp_iflag_f32", 1, flushing(f64::recip)).bound = ulps(1);
    }
}

/// The bits of the half next to `x` on the side of zero.
fn towards_zero(x: f64) -> i128 {
    let nearest = F16.rounded(x);
    i128::from(nearest) - i128::from(F16.float(nearest).abs() > x.abs())
}

/// Maps -1 (or 0) to 1 onto the range of `ty`.
fn normalised(x: f64, ty: Ty) -> i128 {
    let limit = ty.saturated(i128::MAX);
    ty.saturated(((x as f32 * limit as f32).round_ties_even() as i128).max(-limit))
}

fn conversions(t: &mut Table) {
    for (left, right) in [
        ("f16", "u16"),
        ("f16", "i16"),
        ("f32", "u32"),
        ("f32", "i32"),
        ("f64", "u32"),
        ("f64", "i32"),
        ("f16", "f32"),
        ("f32", "f64"),
    ] {
        t.op(&format!("v_cvt_{left}_{right}"), 1, |o| o.x);
        t.op(&format!("v_cvt_{right}_{left}"), 1, |o| o.x);
    }
    t.op("v_cvt_flr_i32_f32", 1, |o| o.x.floor());
    t.op("v_cvt_rpi_i32_f32", 1, |o| {
        f64::from(o.x as f32 + 0.5).floor()
    });
    t.op("v_cvt_off_f32_i4", 1, |o| o.x / 16.0);
    for byte in 0..4 {
        t.typed(&format!("v_cvt_f32_ubyte{byte}"), F32, &[U32], move |o| {
            (o.a >> (8 * byte) & 0xff) as f64
        });
    }
    t.typed("v_cvt_pkrtz_f16_f32", F16, &[F32; 2], |o| towards_zero(o.x));
    t.typed(
        "v_cvt_pkrtz_f16_f32 $d, $a, $b; v_lshrrev_b32 $d, 16, $d",
        F16,
        &[F32; 2],
        |o| towards_zero(o.y),
    );
    for (name, arity) in [("v_cvt_pk_u8_f32", 3), ("v_cvt_pkaccum_u8_f32", 2)] {
        t.typed(name, U32, &[F32, U32, U32][..arity], |o| {
            let byte = Ty::Unsigned(8).rounded(o.x.round_ties_even()).into();
            gather(
                4,
                8,
                |at| if at == o.b & 3 { byte } else { o.c >> (8 * at) },
            )
        });
    }
    for (name, to) in [("u16", Ty::Unsigned(16)), ("i16", Ty::Signed(16))] {
        let both = |o: Operands, convert: &dyn Fn(f64) -> i128| {
            gather(2, 16, |at| convert([o.x, o.y][at as usize]))
        };
        t.op(&format!("v_cvt_norm_{name}_f16"), 1, move |o| {
            normalised(o.x, to)
        });
        for &(from, ty) in &FLOATS[..2] {
            t.typed(
                &format!("v_cvt_pknorm_{name}_{from}"),
                U32,
                &[ty; 2],
                move |o| both(o, &|x| normalised(x, to)),
            );
        }
        t.typed(&format!("v_cvt_pk_{name}_f32"), U32, &[F32; 2], move |o| {
            both(o, &|x| to.rounded(x).into())
        });
    }
}

fn halves(t: &mut Table) {
    t.op("v_pk_add_f16", 2, |o| o.x + o.y);
    t.op("v_pk_mul_f16", 2, |o| o.x * o.y);
    t.op("v_pk_fma_f16", 3, |o| o.x.mul_add(o.y, o.z));
    t.op("v_pk_fmac_f16", 2, |o| o.x.mul_add(o.y, o.z));
    t.op("v_pk_min_f16", 2, |o| o.pick(f64::min)).bound = Bound::EitherZero;
    t.op("v_pk_max_f16", 2, |o| o.pick(f64::max)).bound = Bound::EitherZero;
    t.op("v_pk_minimum_f16", 2, |o| minimum(o.x, o.y)).bound = Bound::EitherZero;
    t.op("v_pk_maximum_f16", 2, |o| maximum(o.x, o.y)).bound = Bound::EitherZero;
    t.op("v_fma_legacy_f16", 3, |o| fused(F16, o.x, o.y, o.z));
    t.op("v_mad_legacy_f16", 3, |o| unfused(F16, o.x, o.y, o.z));
    t.typed("v_pack_b32_f16", F16, &[F16; 2], |o| o.x);
    t.typed(
        "v_pack_b32_f16 $d, $a, $b; v_lshrrev_b32 $d, 16, $d",
        F16,
        &[F16; 2],
        |o| o.y,
    );
    let mixed = "$d, $a, $b, $c op_sel_hi:[1,0,1]";
    for (name, ty, after) in [
        ("mix_f32", F32, ""),
        ("mixlo_f16", F16, ""),
        ("mixhi_f16", F16, "; v_lshrrev_b32 $d, 16, $d"),
    ] {
        t.typed(
            &format!("v_fma_{name} {mixed}{after}"),
            ty,
            &[F16, F32, F16],
            |o| fused(F32, o.x, o.y, o.z),
        );
        t.typed(
            &format!("v_mad_{name} {mixed}{after}"),
            ty,
            &[F16, F32, F16],
            |o| unfused(F32, o.x, o.y, o.z),
        );
    }
}

fn legacy_product(o: Operands) -> f64 {
    if o.x == 0.0 || o.y == 0.0 {
        0.0
    } else {
        o.x * o.y
    }
}

fn graphics(t: &mut Table) {
    let legacy_sum = |o: Operands| {
        if o.x == 0.0 || o.y == 0.0 {
            0.0 + o.z
        } else {
            fused(F32, o.x, o.y, o.z)
        }
    };
    t.op("v_mul_legacy_f32", 2, legacy_product);
    t.op("v_mullit_f32", 3, |o| {
        let least = f64::from(f32::MIN);
        if o.y <= least || o.y.is_nan() || o.z <= 0.0 || o.z.is_nan() {
            least
        } else {
            legacy_product(o)
        }
    });
    for (name, arity) in [("v_mad_legacy_f32", 3), ("v_mac_legacy_f32", 2)] {
        t.op(name, arity, |o| {
            match [o.x, o.y].map(|it| normal(F32, it)) {
                [0.0, _] | [_, 0.0] => unfused(F32, 0.0, 0.0, o.z),
                _ => unfused(F32, o.x, o.y, o.z),
            }
        });
    }
    t.op("v_fma_legacy_f32", 3, legacy_sum);
    t.op("v_fmac_legacy_f32", 2, legacy_sum);
    for (part, name) in ["id", "sc", "tc", "ma"].into_iter().enumerate() {
        t.op(
            &format!("v_cube{name}_f32"),
            3,
            move |Operands { x, y, z, .. }| {
                let all = if z.abs() >= x.abs() && z.abs() >= y.abs() {
                    if z < 0.0 {
                        [5.0, -x, -y, 2.0 * z]
                    } else {
                        [4.0, x, -y, 2.0 * z]
                    }
                } else if y.abs() >= x.abs() {
                    if y < 0.0 {
                        [3.0, x, -z, 2.0 * y]
                    } else {
                        [2.0, x, z, 2.0 * y]
                    }
                } else if x < 0.0 {
                    [1.0, z, -y, 2.0 * x]
                } else {
                    [0.0, -z, -y, 2.0 * x]
                };
                all[part]
            },
        );
    }
}

/// The sixteen tests of two floats.
fn conditions() -> Vec<(String, impl Fn(Option<Ordering>) -> bool + Copy)> {
    let with = |holds: Order, negated: bool| {
        move |order: Option<Ordering>| order.is_some_and(holds) != negated
    };
    let mut all = vec![
        ("f".to_owned(), with(|_| false, false)),
        ("tru".to_owned(), with(|_| false, true)),
        ("o".to_owned(), with(|_| true, false)),
        ("u".to_owned(), with(|_| true, true)),
    ];
    for (name, holds) in ORDERS {
        all.extend([
            (name.to_owned(), with(holds, false)),
            (format!("n{name}"), with(holds, true)),
        ]);
    }
    all
}

pub(super) fn comparisons(t: &mut Table) {
    for (name, ty) in FLOATS {
        for (condition, holds) in conditions() {
            comparison(t, &format!("{condition}_{name}"), [ty; 2], move |o| {
                holds(o.x.partial_cmp(&o.y))
            });
        }
        comparison(t, &format!("class_{name}"), [ty, I32], move |o| {
            o.b >> class(o, ty) & 1 != 0
        });
    }
    let constants: [(&str, Order); 2] = [("f", |_| false), ("t", |_| true)];
    for width in [16, 32, 64] {
        for (sign, ty) in [("i", Ty::Signed(width)), ("u", Ty::Unsigned(width))] {
            for (condition, holds) in ORDERS.into_iter().chain(constants) {
                let name = format!("{}_{sign}{width}", condition.replace("lg", "ne"));
                comparison(t, &name, [ty; 2], move |o| holds(o.a.cmp(&o.b)));
            }
        }
    }
}

/// The forms that write VCC and EXEC.
fn comparison(
    t: &mut Table,
    name: &str,
    sources: [Ty; 2],
    holds: impl Fn(Operands) -> bool + Copy + 'static,
) {
    let to_vcc = format!("v_cmp_{name} VCC, $a, $b");
    t.typed(&to_vcc, U32, &sources, move |o| (o.c, holds(o)));
    let to_exec = format!(
        "v_mov_b32 $d, 0; s_mov_bWAVE VCC, EXEC; *v_cmpx_{name} $a, $b; v_mov_b32 $d, 1; s_mov_bWAVE EXEC, VCC"
    );
    t.typed(&to_exec, U32, &sources, move |o| {
        (i128::from(holds(o)), true)
    });
}

/// The bit of `v_cmp_class` that stands for the first operand.
fn class(o: Operands, ty: Ty) -> i128 {
    let has_exponent = o.a as u64 & ty.rounded(f64::INFINITY) != 0;
    let size = match o.x {
        x if x.is_nan() => return i128::from(!o.signalling[0]),
        x if x.is_infinite() => 3,
        0.0 => 0,
        _ => 1 + i128::from(has_exponent),
    };
    if o.x.is_sign_negative() {
        5 - size
    } else {
        6 + size
    }
}
