//! Integer functions, for the scalar and the vector unit alike.
//!
//! Narrow operands arrive extended to 32 bits, and the bits above a narrow result are ignored.

use super::expr::Expr;
use super::{Lifted, Unsupported};
use crate::ir::{Input, Op, Type};
use crate::isa::operation::{Alu, Carry, Logic, Part, Ty};

/// `ty` is the type of the first operand, and `dst` that of the result.
pub(super) fn apply(alu: Alu, dst: Ty, ty: Ty, [a, b, c]: [Expr; 3]) -> Lifted<Expr> {
    let signed = ty.is_signed();
    let (min, max) = if signed {
        (Op::MinS, Op::MaxS)
    } else {
        (Op::MinU, Op::MaxU)
    };
    let high = if signed { Op::MulHiS } else { Op::MulHiU };
    let count = || if ty.bits() == 16 { b & 15 } else { b };
    let bits24 = || [a, b].map(|x| x.field(0, 24, signed));
    Ok(match alu {
        Alu::Move | Alu::Convert => a,
        Alu::Add => a + b,
        Alu::Sub => a - b,
        Alu::Mul => a * b,
        Alu::Mad => a * b + c,
        Alu::MulHigh => a.binary(high, b),
        Alu::Mul24 => bits24()[0] * bits24()[1],
        Alu::Mad24 => bits24()[0] * bits24()[1] + c,
        Alu::MulHigh24 => bits24()[0].binary(high, bits24()[1]),
        Alu::Abs => a.abs(),
        Alu::AbsDiff => (a - b).abs(),
        Alu::Add3 => a + b + c,
        Alu::Logic(op) => logic(op, a, b),
        Alu::Not => !a,
        Alu::Or3 => a | b | c,
        Alu::Xor3 => a ^ b ^ c,
        Alu::AndOr => (a & b) | c,
        Alu::XorAdd => (a ^ b) + c,
        Alu::ShiftLeft => a << count(),
        Alu::ShiftRight => a.shift_right(count(), signed),
        Alu::ShiftAdd if dst == Ty::U64 => (a << (b & 7)) + c,
        Alu::ShiftAdd => (a << b) + c,
        Alu::ShiftOr => (a << b) | c,
        Alu::AddShift => (a + b) << c,
        Alu::FieldMask => {
            let one =
                a.ir.constant(if dst == Ty::U64 { Type::I64 } else { Type::I32 }, 1);
            ((one << a) - 1) << b
        }
        Alu::FieldExtract => extract(a, b, c & 31, signed),
        Alu::FieldExtractPacked => extract(
            a,
            b & (i64::from(ty.bits()) - 1),
            b.field(16, 7, false),
            signed,
        ),
        Alu::FieldInsert => (a & b) | (!a & c),
        Alu::AlignBit => funnel(a, b, c),
        Alu::AlignByte => funnel(a, b, c << 3),
        Alu::PermuteBytes => gather(4, 8, |at| permuted_byte(a, b, c.field(at, 8, false))),
        Alu::Join(low, high) => half(a, low).join(half(b, high)),
        Alu::AverageBytes => gather(4, 8, |at| {
            (a.field(at, 8, false) + b.field(at, 8, false) + c.field(at, 1, false)) >> 1
        }),
        Alu::Sad(width) => differences(a, b, width.into(), false) + c,
        Alu::SadHigh => (differences(a, b, 8, false) << 16) + c,
        Alu::SadMasked => differences(a, b, 8, true) + c,
        Alu::SadQuad(masked) => {
            let [s0, s1, s2, s3] = [0, 1, 2, 3]
                .map(|i| differences((a >> (8 * i)).low(), b, 8, masked) + (c >> (16 * i)).low());
            s0.join(s1).pack(s2.join(s3))
        }
        Alu::PackConverted(Ty::U16) => a.binary(min, 0xffff).join(b.binary(min, 0xffff)),
        Alu::PackConverted(to) => saturate(a, to).join(saturate(b, to)),
        Alu::ShiftPack(to) => {
            let [low, high] = [a, b].map(|source| saturate(source.shift_right(c, true), to));
            (low & 0xff) | (high << 8)
        }
        Alu::Random => next_random(a),
        Alu::SaturateBytes => gather(2, 8, |at| saturate(a.field(2 * at, 16, true), Ty::U8)),
        _ => return extremum(alu, min, max, [a, b, c]).or_else(|_| count_bits(alu, a, b)),
    })
}

/// [`apply`] under the clamp modifier: a result that does not fit becomes the nearest that does.
pub(super) fn apply_saturating(alu: Alu, dst: Ty, ty: Ty, args: [Expr; 3]) -> Lifted<Expr> {
    let [a, b, c] = args;
    let signed = ty.is_signed();
    let product =
        |width| a.field(0, width, signed).widen(signed) * b.field(0, width, signed).widen(signed);
    let exact = match (alu, dst) {
        (Alu::Add, Ty::U32) => return Ok(a + b.binary(Op::MinU, !a)),
        (Alu::Sub, Ty::U32) => return Ok(a.binary(Op::MaxU, b) - b),
        (Alu::Add | Alu::Sub, Ty::I32) => apply(alu, dst, ty, args.map(|arg| arg.widen(true)))?,
        (Alu::Add | Alu::Sub, _) => apply(alu, dst, ty, args)?,
        (Alu::Mul24, _) => product(24),
        (Alu::Mad24 | Alu::Mad, _) => product(24) + c.widen(signed),
        (Alu::Sad(_) | Alu::SadHigh | Alu::SadMasked, _) => {
            apply(alu, dst, ty, [a, b, c.like(0)])?.widen(false) + c.widen(false)
        }
        _ => return apply(alu, dst, ty, args),
    };
    Ok(saturate(exact, dst))
}

/// Limits a signed value, which is wider than `ty`, to the range of `ty`.
pub(super) fn saturate(value: Expr, ty: Ty) -> Expr {
    let span = 1_i64 << ty.bits();
    let low = if ty.is_signed() { -span / 2 } else { 0 };
    value.clamp(low, low + span - 1).low()
}

/// The functions made of `min` and `max` alone.
fn extremum(alu: Alu, min: Op, max: Op, [a, b, c]: [Expr; 3]) -> Lifted<Expr> {
    Ok(match alu {
        Alu::Min | Alu::Max if a.value == b.value => a,
        Alu::Min => a.binary(min, b),
        Alu::Max => a.binary(max, b),
        Alu::Min3 => a.binary(min, b).binary(min, c),
        Alu::Max3 => a.binary(max, b).binary(max, c),
        Alu::MaxMin => a.binary(max, b).binary(min, c),
        Alu::MinMax => a.binary(min, b).binary(max, c),
        Alu::Median => a
            .binary(max, b.binary(min, c))
            .binary(min, b.binary(max, c)),
        _ => return Err(Unsupported),
    })
}

pub(super) fn logic<'a>(op: Logic, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    match op {
        Logic::And => a & b,
        Logic::Or => a | b,
        Logic::Xor => a ^ b,
        Logic::Nand => !(a & b),
        Logic::Nor => !(a | b),
        Logic::Xnor => !(a ^ b),
        Logic::AndNotFirst => !a & b,
        Logic::AndNotSecond => a & !b,
        Logic::OrNotFirst => !a | b,
        Logic::OrNotSecond => a | !b,
    }
}

/// The function whose value for bits `a`, `b` and `c` is bit `4a + 2b + c` of `table`. It comes out
/// as the two operations that a compiler merged, so that the optimiser can see through addresses.
pub(super) fn from_truth_table(table: u8, sources: [Expr; 3]) -> Expr {
    const COLUMNS: [(u8, u32); 3] = [(0xf0, 4), (0xcc, 2), (0xaa, 1)];
    if let 0 | 0xff = table {
        return sources[0].like(i64::from(table as i8));
    }
    // For each source that matters, the tables with it clear and with it set.
    let cofactors = sources
        .into_iter()
        .zip(COLUMNS)
        .map(|(source, (column, step))| {
            let (clear, set) = (table & !column, table & column);
            (source, clear | clear << step, set | set >> step)
        });
    let cost = |&(_, clear, set): &(Expr, u8, u8)| match (clear, set) {
        _ if clear == set => 3,
        (0, _) | (_, 0xff) => 0,
        _ if clear == 0xff || set == 0 || clear == !set => 1,
        _ => 2,
    };
    let (source, clear, set) = cofactors.min_by_key(cost).unwrap_or((sources[0], 0, 0));
    let of = |table| from_truth_table(table, sources);
    match (clear, set) {
        (0, _) => source & of(set),
        (_, 0xff) => source | of(clear),
        (_, 0) => !source & of(clear),
        (0xff, _) => !source | of(set),
        _ if clear == !set => source ^ of(clear),
        _ => (source & of(set)) | (!source & of(clear)),
    }
}

pub(super) fn next_random(seed: Expr) -> Expr {
    (seed << 1) ^ (seed.shift_right(31, true) & 197)
}

/// The result and the carry out.
pub(super) fn add_with_carry<'a>(
    kind: Carry,
    a: Expr<'a>,
    b: Expr<'a>,
    carry: Expr<'a>,
) -> (Expr<'a>, Expr<'a>) {
    let (result, carry_out, args) = match kind {
        Carry::Plus => (Op::AddCarry, Op::CarryOut, [a, b, carry]),
        Carry::Minus => (Op::SubBorrow, Op::BorrowOut, [a, b, carry]),
        Carry::MinusReversed => (Op::SubBorrow, Op::BorrowOut, [b, a, carry]),
    };
    (
        a.ir.emit(result, Type::I32, &args),
        a.ir.emit(carry_out, Type::Bool, &args),
    )
}

fn count_bits<'a>(alu: Alu, a: Expr<'a>, b: Expr<'a>) -> Lifted<Expr<'a>> {
    let wide = a.ty() == Type::I64;
    let ones = |x: Expr<'a>| {
        let low = x.low().unary(Op::PopCount);
        if wide {
            low + x.high().unary(Op::PopCount)
        } else {
            low
        }
    };
    // The zeros before the first one, or -1 if there is none.
    let zeros = |op, x: Expr<'a>| {
        let (near, far) = if op == Op::LeadingZeros {
            (x.high(), x.low())
        } else {
            (x.low(), x.high())
        };
        let count = near.unary(op);
        let count = if wide {
            count.unless(near.eq(0), far.unary(op) + 32)
        } else {
            count
        };
        count.unless(x.eq(0), -1)
    };
    let quads = || (a | (a >> 1) | (a >> 2) | (a >> 3)) & 0x1111_1111_1111_1111;
    Ok(match alu {
        Alu::CountOnes => ones(a),
        Alu::CountZeros => ones(!a),
        Alu::CountOnesAdd => ones(a) + b,
        Alu::FirstOne => zeros(Op::TrailingZeros, a),
        Alu::FirstZero => zeros(Op::TrailingZeros, !a),
        Alu::LeadingZeros => zeros(Op::LeadingZeros, a),
        Alu::LeadingSigns => zeros(Op::LeadingZeros, a ^ a.shift_right(63, true)),
        Alu::ReverseBits if wide => a
            .high()
            .unary(Op::BitReverse)
            .pack(a.low().unary(Op::BitReverse)),
        Alu::ReverseBits => a.unary(Op::BitReverse),
        Alu::WholeQuad => quads() * 15,
        Alu::QuadMask => (0..i64::from(a.ty().bits()) / 4).fold(a.like(0), |mask, quad| {
            mask | ((quads() >> (3 * quad)) & (1 << quad))
        }),
        Alu::DoubleBits => {
            let spread = |from| gather(16, 2, |at| a.field(from + at / 2, 1, false) * 3);
            spread(0).pack(spread(16))
        }
        _ => return Err(Unsupported),
    })
}

/// Adds to `sum` how many bits of `mask` belong to lower lanes, in one half of the wave.
pub(super) fn masked_bit_count<'a>(
    mask: Expr<'a>,
    sum: Expr<'a>,
    half: u8,
    wave_size: u32,
) -> Expr<'a> {
    let lane = mask.ir.input(Input::LaneId);
    let below = match (half, wave_size) {
        (0, 32) if mask.constant() == Some(u32::MAX.into()) => return lane + sum,
        (0, 32) => (lane.like(1) << lane) - 1,
        (_, 32) => return sum,
        (0, _) => ((lane.like(1) << lane) - 1).unless(lane.ge(32), -1),
        _ => ((lane.like(1) << lane) - 1).unless(lane.lt(32), 0),
    };
    (mask & below).unary(Op::PopCount) + sum
}

fn half(word: Expr, part: Part) -> Expr {
    if part == Part::High { word >> 16 } else { word }
}

/// A word of `count` fields, each made from its offset and no wider than `width`.
fn gather<'a>(count: u32, width: u32, field: impl Fn(u32) -> Expr<'a>) -> Expr<'a> {
    (1..count).fold(field(0), |word, index| {
        word | (field(index * width) << i64::from(index * width))
    })
}

fn extract<'a>(value: Expr<'a>, offset: Expr<'a>, width: Expr<'a>, signed: bool) -> Expr<'a> {
    let shifted = value.shift_right(offset, signed);
    let field = if signed {
        (shifted << -width)
            .shift_right(-width, true)
            .unless(width.eq(0), 0)
    } else {
        shifted & ((value.like(1) << width) - 1)
    };
    field.unless(width.ge(i64::from(value.ty().bits())), shifted)
}

/// The low word of `high:low >> count`, in 32-bit shifts.
pub(super) fn funnel<'a>(high: Expr<'a>, low: Expr<'a>, count: Expr<'a>) -> Expr<'a> {
    match (count & 31).constant() {
        Some(0) => low,
        Some(count) => (low >> count as i64) | (high << (32 - count as i64)),
        None => (low >> count) | (high << 1 << !count),
    }
}

/// Selectors 0 to 7 pick a byte of `high:low`, 8 to 11 the sign of a half, 12 zero, the rest ones.
fn permuted_byte<'a>(high: Expr<'a>, low: Expr<'a>, selector: Expr<'a>) -> Expr<'a> {
    let byte = selector.lt(4).select(low, high) >> ((selector & 3) << 3);
    let sign = (selector.lt(10).select(low, high) << ((!selector & 1) << 4)).shift_right(31, true);
    byte.unless(selector.ge(8), sign)
        .unless(selector.eq(12), 0)
        .unless(selector.gt(12), -1)
        & 0xff
}

pub(super) fn differences<'a>(a: Expr<'a>, b: Expr<'a>, width: u32, skip_zeros: bool) -> Expr<'a> {
    (0..32 / width).fold(a.like(0), |sum, index| {
        let [x, y] = [a, b].map(|word| word.field(index * width, width, false));
        let difference = x.binary(Op::MaxU, y) - x.binary(Op::MinU, y);
        sum + if skip_zeros {
            difference.unless(y.eq(0), 0)
        } else {
            difference
        }
    })
}
