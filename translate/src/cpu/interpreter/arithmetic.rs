//! The operations that work within a lane.

use super::registers::{Instructions, Lane, Word};
use super::units::{Handler, Unit};
use crate::cpu::bytecode::Operation;
use crate::cpu::elementary::{self, Now};
use crate::cpu::halves::BITS_LOST_IN_A_SINGLE;
use crate::ir::{Approx, Dot, Element, FloatCond, HalfOp, IntCond, Op, Type, evaluate};

/// The handler for a function of one to three lanes.
macro_rules! lanewise {
    (|$a:ident: $A:ty| $result:expr) => {
        lanewise!(|$a: $A, _b: (), _c: ()| $result)
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty| $result:expr) => {
        lanewise!(|$a: $A, $b: $B, _c: ()| $result)
    };
    (|$a:ident: $A:ty, $b:ident: $B:ty, $c:ident: $C:ty| $result:expr) => {
        quiet!(|_, _, all| all.ternary(
            #[inline(always)]
            |$a: $A, $b: $B, $c: $C| $result,
        ))
    };
}

/// The same for a function of whole words, which may look at its operation.
macro_rules! on_words {
    (|$words:pat_param| $result:expr) => {
        on_words!(, |$words| $result)
    };
    ($($op:pat_param)?, |$words:pat_param| $result:expr) => {
        quiet!(|_, _operation, all| {
            $(let $op = _operation.op else { unreachable!() };)?
            all.on_words(
                #[inline(always)]
                move |$words| $result,
            )
        })
    };
}

#[inline]
pub(super) fn handler<U: Unit>(operation: &Operation) -> Handler {
    let (is_wide, gives_wide) = (
        operation.operand.bits() == 64,
        operation.result.bits() == 64,
    );
    // The same function of words, and of pairs of them.
    macro_rules! either {
        ($narrow:ty, $wide:ty, $($function:tt)*) => {
            if is_wide {
                type T = $wide;
                lanewise!($($function)*)
            } else {
                type T = $narrow;
                lanewise!($($function)*)
            }
        };
    }
    macro_rules! unsigned { ($($f:tt)*) => { either!(u32, u64, $($f)*) }; }
    macro_rules! signed { ($($f:tt)*) => { either!(i32, i64, $($f)*) }; }
    macro_rules! float { ($($f:tt)*) => { either!(f32, f64, $($f)*) }; }
    // As `cpu::arithmetic::extreme`.
    macro_rules! extreme {
        ($takes_b:tt, $merge:tt) => {
            float!(|a: T, b: T| {
                let ordered = if a.is_nan() || a $takes_b b { b } else { a };
                if a == b { T::from_bits(a.to_bits() $merge b.to_bits()) } else { ordered }
            })
        };
    }
    // `as` would go one lane at a time.
    macro_rules! saturate {
        ($int:ty) => {
            float!(|a: T| {
                let (least, limit) = (<$int>::MIN as T, (<$int>::MAX as f64 + 1.0) as T);
                let inside = if a > least && a < limit { a } else { 0.0 };
                // SAFETY: it is in range.
                let whole: $int = unsafe { inside.to_int_unchecked() };
                let whole = if a <= least { <$int>::MIN } else { whole };
                if a >= limit { <$int>::MAX } else { whole }
            })
        };
    }
    match operation.op {
        Op::Phi => on_words!(|[a]| *a),
        Op::Select => lanewise!(|mask: u32, a: u32, b: u32| mask & a | !mask & b),
        Op::And => lanewise!(|a: u32, b: u32| a & b),
        Op::Or => lanewise!(|a: u32, b: u32| a | b),
        Op::Xor => lanewise!(|a: u32, b: u32| a ^ b),
        Op::Not => lanewise!(|a: u32| !a),
        Op::Add if is_wide => lanewise!(|a: Pair, b: Pair| a.plus(b)),
        Op::Add => lanewise!(|a: u32, b: u32| a.wrapping_add(b)),
        Op::Sub => unsigned!(|a: T, b: T| a.wrapping_sub(b)),
        Op::Mul => unsigned!(|a: T, b: T| a.wrapping_mul(b)),
        Op::MulHiU => lanewise!(|a: u32, b: u32| ((a as u64 * b as u64) >> 32) as u32),
        Op::MulHiS => lanewise!(|a: i32, b: i32| ((a as i64 * b as i64) >> 32) as i32),
        Op::Shl => unsigned!(|a: T, count: u32| a.wrapping_shl(count)),
        Op::ShrU => unsigned!(|a: T, count: u32| a.wrapping_shr(count)),
        Op::ShrS => signed!(|a: T, count: u32| a.wrapping_shr(count)),
        Op::MinS => signed!(|a: T, b: T| a.min(b)),
        Op::MaxS => signed!(|a: T, b: T| a.max(b)),
        Op::MinU => unsigned!(|a: T, b: T| a.min(b)),
        Op::MaxU => unsigned!(|a: T, b: T| a.max(b)),
        Op::PopCount => lanewise!(|a: u32| a.count_ones()),
        Op::LeadingZeros => lanewise!(|a: u32| a.leading_zeros()),
        Op::TrailingZeros => lanewise!(|a: u32| a.trailing_zeros()),
        Op::BitReverse => lanewise!(|a: u32| a.reverse_bits()),
        Op::ICmp(IntCond::Eq) => unsigned!(|a: T, b: T| a == b),
        Op::ICmp(IntCond::Ne) => unsigned!(|a: T, b: T| a != b),
        Op::ICmp(IntCond::LtU) => unsigned!(|a: T, b: T| a < b),
        Op::ICmp(IntCond::LeU) => unsigned!(|a: T, b: T| a <= b),
        Op::ICmp(IntCond::LtS) => signed!(|a: T, b: T| a < b),
        Op::ICmp(IntCond::LeS) => signed!(|a: T, b: T| a <= b),
        Op::FAdd => float!(|a: T, b: T| a + b),
        Op::FSub => float!(|a: T, b: T| a - b),
        Op::FMul => float!(|a: T, b: T| a * b),
        Op::FDiv => float!(|a: T, b: T| a / b),
        Op::Fma => float!(|a: T, b: T, c: T| a.mul_add(b, c)),
        Op::Sqrt | Op::Approx(Approx::Sqrt) => float!(|a: T| a.sqrt()),
        Op::FNeg => float!(|a: T| -a),
        Op::FAbs => float!(|a: T| a.abs()),
        Op::FMin => extreme!(>, |),
        Op::FMax => extreme!(<, &),
        Op::Floor => float!(|a: T| a.floor()),
        Op::Ceil => float!(|a: T| a.ceil()),
        Op::Trunc => float!(|a: T| a.trunc()),
        Op::RoundEven => float!(|a: T| a.round_ties_even()),
        Op::FCmp(FloatCond::Eq) => float!(|a: T, b: T| a == b),
        Op::FCmp(FloatCond::Ne) => float!(|a: T, b: T| (a < b) | (a > b)),
        Op::FCmp(FloatCond::Lt) => float!(|a: T, b: T| a < b),
        Op::FCmp(FloatCond::Le) => float!(|a: T, b: T| a <= b),
        Op::FCmp(FloatCond::Unordered) => float!(|a: T, b: T| a.is_nan() | b.is_nan()),
        Op::Ldexp if !is_wide => lanewise!(|a: f32, exponent: i32| {
            let power = f64::from_bits(((exponent.clamp(-400, 400) + 1023) as u64) << 52);
            (f64::from(a) * power) as f32
        }),
        Op::Approx(Approx::Rcp) => float!(|a: T| 1.0 / a),
        Op::Approx(Approx::Rsq) if is_wide => lanewise!(|a: f64| 1.0 / a.sqrt()),
        Op::Approx(Approx::Rsq) => on_words!(|[a]| inverse_root::<U>(a)),
        Op::Approx(Approx::Exp2) => lanewise!(|a: f32| elementary::exp2(&mut Now, &a)),
        Op::Approx(Approx::Log2) => lanewise!(|a: f32| elementary::log2(&mut Now, &a)),
        Op::Approx(Approx::SinTurns) => lanewise!(|a: f32| elementary::sin(&mut Now, &a)),
        Op::Approx(Approx::CosTurns) => lanewise!(|a: f32| elementary::cos(&mut Now, &a)),
        Op::IntToFloat { signed: true } if gives_wide => lanewise!(|a: i32| f64::from(a)),
        Op::IntToFloat { signed: false } if gives_wide => lanewise!(|a: u32| f64::from(a)),
        Op::IntToFloat { signed: true } => lanewise!(|a: i32| a as f32),
        Op::IntToFloat { signed: false } => lanewise!(|a: u32| a as f32),
        Op::FloatToInt { signed: true } => saturate!(i32),
        Op::FloatToInt { signed: false } => saturate!(u32),
        Op::FloatCast if is_wide => lanewise!(|a: f64| a as f32),
        Op::FloatCast => lanewise!(|a: f32| f64::from(a)),
        Op::HalfToFloat => on_words!(|[a]| U::widen_halves(a)),
        Op::FloatToHalf => on_words!(|[a]| U::round_to_halves(a)),
        Op::Half(HalfOp::Fma) => on_words!(|[a, b, c]| half::<U>(HalfOp::Fma, a, b, c)),
        Op::Half(_) => on_words!(Op::Half(op), |[a, b]| half::<U>(op, a, b, b)),
        Op::HalfPair(HalfOp::Fma) => on_words!(|[a, b, c]| pair::<U>(HalfOp::Fma, a, b, c)),
        Op::HalfPair(_) => on_words!(Op::HalfPair(op), |[a, b]| pair::<U>(op, a, b, b)),
        Op::Dot(dot) if !dot.saturates => {
            on_words!(Op::Dot(dot), |[a, b, c]| dot_product::<U>(dot, a, b, c))
        }
        _ => quiet!(|_, operation, all| by_definition(operation, all)),
    }
}

/// An `I64` as its words, which spares putting them together. Most are addresses, and only added.
#[derive(Clone, Copy, Default)]
struct Pair([u32; 2]);

impl Pair {
    #[inline(always)]
    fn plus(self, Pair([low, high]): Pair) -> Pair {
        let sum = self.0[0].wrapping_add(low);
        Pair([
            sum,
            self.0[1]
                .wrapping_add(high)
                .wrapping_add((sum < low).into()),
        ])
    }
}

impl Lane for Pair {
    const WORDS: usize = 2;

    #[inline(always)]
    fn join(low: u32, high: u32) -> Self {
        Pair([low, high])
    }

    #[inline(always)]
    fn split(self) -> [u32; 2] {
        self.0
    }
}

/// For the rare operations. Only the first operand may be wide.
#[inline(never)]
fn by_definition(operation: &Operation, all: Instructions) {
    let Operation {
        op,
        result,
        operand,
        arity,
        ..
    } = *operation;
    let [first_words, result_words] = [operand, result].map(|it| it.bits().div_ceil(32) as usize);
    all.each(arity.into(), |bank, registers| {
        let (operands, results) = registers.split_at(registers.len() - result_words);
        let of_lane = |lane: usize| {
            let word = |at: usize| operands.get(at).map_or(0, |&it| bank.read(it)[lane].into());
            let first = (word(0) | word(1) << 32) & operand.ones();
            let args = [first, word(first_words), word(first_words + 1)];
            evaluate(op, result, operand, &args).unwrap_or(0)
        };
        match result {
            Type::Bool => bank.write_as(results, |lane| of_lane(lane) != 0),
            Type::I64 | Type::F64 => bank.write_as(results, of_lane),
            _ => bank.write_as(results, |lane| of_lane(lane) as u32),
        }
    });
}

#[inline(always)]
fn singles(word: impl Fn(usize) -> f32) -> Word {
    Word::from_fn(
        #[inline(always)]
        |lane| word(lane).to_bits(),
    )
}

#[inline(always)]
fn inverse_root<U: Unit>(x: &Word) -> Word {
    let single = |word: &Word, lane: usize| f32::from_bits(word[lane]);
    match U::estimate_inverse_root(x) {
        Some(estimate) => singles(
            #[inline(always)]
            |lane| elementary::inverse_root(&mut Now, &single(x, lane), &single(&estimate, lane)),
        ),
        None => singles(|lane| 1.0 / single(x, lane).sqrt()),
    }
}

#[inline(always)]
fn half<U: Unit>(op: HalfOp, a: &Word, b: &Word, c: &Word) -> Word {
    let (a, b) = (U::widen_halves(a), U::widen_halves(b));
    let single = |word: &Word, lane: usize| f32::from_bits(word[lane]);
    U::round_to_halves(&match op {
        HalfOp::Add => singles(|lane| single(&a, lane) + single(&b, lane)),
        HalfOp::Sub => singles(|lane| single(&a, lane) - single(&b, lane)),
        HalfOp::Mul => singles(|lane| single(&a, lane) * single(&b, lane)),
        HalfOp::Fma => {
            let c = U::widen_halves(c);
            singles(
                #[inline(always)]
                |lane| {
                    const LOST: u64 = BITS_LOST_IN_A_SINGLE;
                    let product = single(&a, lane) * single(&b, lane);
                    let bits = (f64::from(product) + f64::from(single(&c, lane))).to_bits();
                    f64::from_bits((bits | (bits & LOST).wrapping_add(LOST)) & !LOST) as f32
                },
            )
        }
    })
}

#[inline(always)]
fn pair<U: Unit>(op: HalfOp, a: &Word, b: &Word, c: &Word) -> Word {
    let upper = |word: &Word| Word::from_fn(|lane| word[lane] >> 16);
    let low = half::<U>(op, a, b, c);
    let high = half::<U>(op, &upper(a), &upper(b), &upper(c));
    Word::from_fn(|lane| low[lane] | high[lane] << 16)
}

/// The element at a bit of each lane, [widened](Element::widen).
#[inline(always)]
pub(super) fn extract<U: Unit>(element: Element, word: &Word, offset: u32) -> Word {
    let unused = 32 - element.bits();
    let at_top = Word::from_fn(|lane| word[lane].wrapping_shr(offset).wrapping_shl(unused));
    match element {
        Element::Half => U::widen_halves(&Word::from_fn(|lane| at_top[lane] >> 16)),
        Element::BFloat16 | Element::Single => at_top,
        _ if element.is_float() => {
            Word::from_fn(|lane| element.widen((word[lane] >> offset).into()) as u32)
        }
        _ if element.is_signed_integer() => {
            Word::from_fn(|lane| (at_top[lane] as i32).wrapping_shr(unused) as u32)
        }
        _ => Word::from_fn(|lane| at_top[lane].wrapping_shr(unused)),
    }
}

/// `a * b + sum`, of singles or of integers.
#[inline(always)]
fn multiply_add(is_float: bool, a: &Word, b: &Word, sum: &Word) -> Word {
    let single = |word: &Word, lane: usize| f32::from_bits(word[lane]);
    match is_float {
        true => singles(
            #[inline(always)]
            |lane| single(a, lane).mul_add(single(b, lane), single(sum, lane)),
        ),
        false => Word::from_fn(|lane| a[lane].wrapping_mul(b[lane]).wrapping_add(sum[lane])),
    }
}

#[inline(always)]
fn dot_product<U: Unit>(dot: Dot, left: &Word, right: &Word, addend: &Word) -> Word {
    let (mut sum, mut offset) = (*addend, 0);
    while offset < 32 {
        let a = extract::<U>(dot.left, left, offset);
        let b = extract::<U>(dot.right, right, offset);
        sum = multiply_add(dot.left.is_float(), &a, &b, &sum);
        offset += dot.left.bits();
    }
    sum
}
