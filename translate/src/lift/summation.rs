//! How AMD's hardware rounds a sum of products, where captures or a published model say. Only
//! [exact mode](crate::Mode::Exact) follows it.
//!
//! The hardware aligns each term to a multiple of some power of two, its *grid*, and adds them as
//! integers. Doubles hold all those products and sums exactly.

use super::Wave;
use super::convert::half_to_float;
use super::expr::{Expr, Values};
use super::integer::saturate;
use super::rounding::Rounding;
use crate::ir::{Element, Factor, FloatFormat, Matrix, MatrixForm, Op, Type};
use crate::isa::Summation;
use crate::isa::operation::Ty;

const DEFAULT_NAN: i64 = 0xffc0_0000;
const QUIET_BIT: i64 = 1 << 22;
/// The fraction bits that are kept of the greatest product.
const PRODUCT_BITS: i32 = 24;
/// The fraction bits that RDNA keeps of the accumulator, if that is the greatest term.
const ACCUMULATOR_BITS: i32 = 26;
/// Below the exponent of any product.
const NO_EXPONENT: i32 = -512;

/// One instruction's way of summing.
#[derive(Clone, Copy)]
pub(super) struct Adder {
    summation: Summation,
    elements: [Element; 2],
    /// The accumulator's type, with `U16` for `bf16`.
    sum: Ty,
    /// How many products are added before each rounding.
    step: usize,
}

/// A product, as a double.
#[derive(Clone, Copy)]
struct Product<'a> {
    value: Expr<'a>,
    /// Two to the sum of its factors' exponents, or zero for a zero.
    unit: Expr<'a>,
}

impl<'a> Wave<'a> {
    /// How a dot product of floats is summed, if that is known and wanted.
    pub(super) fn dot_adder(&self, elements: [Element; 2], sum: Ty) -> Option<Adder> {
        let summation = self.code.summation()?;
        let is_known = matches!(summation, Summation::Rdna3 | Summation::Rdna4);
        (is_known && elements[0].is_float()).then_some(Adder {
            summation,
            elements,
            sum,
            step: 32 / elements[0].bits() as usize,
        })
    }

    /// The same for a matrix product. Singles, doubles and integers that wrap need none, since the
    /// IR's product gives their bits.
    pub(super) fn matrix_adder(&self, matrix: Matrix, sum: Ty, saturates: bool) -> Option<Adder> {
        let (summation, element) = (self.code.summation()?, matrix.rows);
        let step = match (summation, element.bits() as usize) {
            _ if matrix.form != MatrixForm::Dense && summation != Summation::Rdna4 => return None,
            _ if matches!(element, Element::Single | Element::Double) => return None,
            (Summation::Rdna3, bits) if saturates => 16 / bits,
            (Summation::Rdna4, _) if saturates => matrix.terms(Factor::A) / 2,
            _ if !element.is_float() => return None,
            (Summation::Rdna3, _) => 2,
            (Summation::Rdna4, bits) => 64 / bits,
            (Summation::Cdna1 | Summation::Cdna2, _) => 2 * matrix.words(Factor::A),
            (Summation::Cdna3, bits) => 128 / bits,
        };
        Some(Adder {
            summation,
            elements: [element, matrix.columns],
            sum,
            step,
        })
    }

    /// Adds products to the bits of an accumulator. Like the factors, it is a single or an integer.
    pub(super) fn sum_products(
        &self,
        adder: Adder,
        [left, right]: [Values<'a>; 2],
        accumulator: Expr<'a>,
    ) -> Expr<'a> {
        let pairs = Vec::from_iter(left.into_iter().zip(right).map(<[_; 2]>::from));
        let step = |sum, pairs: &[[Expr<'a>; 2]]| match adder.summation {
            _ if !adder.elements[0].is_float() => saturating_step(pairs, sum),
            Summation::Rdna3 | Summation::Rdna4 => self.rdna_step(adder, pairs, sum),
            Summation::Cdna1 | Summation::Cdna2 => pairwise_step(adder, pairs, sum),
            Summation::Cdna3 => cdna3_step(adder, pairs, sum),
        };
        pairs.chunks(adder.step).fold(accumulator, step)
    }

    fn rdna_step(&self, adder: Adder, pairs: &[[Expr<'a>; 2]], accumulator: Expr<'a>) -> Expr<'a> {
        let is_rdna3 = adder.summation == Summation::Rdna3;
        // A half's denormal is normal as a single, and so is kept.
        let read = |single| if is_rdna3 { flushed(single) } else { single };
        let products = Vec::from_iter(pairs.iter().map(|it| product(adder, it.map(read))));
        let addend = double(read(accumulator.float()));
        let least = match adder.sum {
            Ty::F16 => least_normal(Element::Half),
            _ => least_normal(Element::Single),
        };
        let addend_unit = match adder.sum {
            Ty::F32 | Ty::U16 if is_rdna3 => unit(addend),
            _ => unit(addend).binary(Op::FMax, least),
        };
        let grid = grid_of(&products).binary(Op::FMax, addend_unit * power(-ACCUMULATOR_BITS));
        let total = match is_rdna3 {
            true => ones_complement_sum(&products, addend, grid),
            false => {
                let groups = products.chunks(32 / adder.elements[0].bits() as usize);
                let groups = groups.map(|it| align(sum_group(it, Op::Floor), grid, Op::Floor));
                let is_lost = addend.abs().lt(grid) & grid.gt(least);
                sum(groups) + align(addend, grid, Op::Floor).unless(is_lost, 0.0)
            }
        };
        let rounded = match adder.sum {
            Ty::F16 => {
                let last_place = unit(total).binary(Op::FMax, least) * power(-10);
                let half = single(align(total, last_place, Op::RoundEven));
                half_to_float(self.round_to_half(half, Rounding::Nearest))
            }
            // It is flushed only if it is a denormal when rounded to 24 bits.
            _ if is_rdna3 => single(total).unless(total.abs().lt(least * (1.0 - power(-25))), 0.0),
            _ => single(total),
        };
        let rounded = rounded.bits().unless((rounded.bits() << 1).eq(0), 0);

        // What a factor that is a NaN gives, as it is before a 16-bit sum is narrowed.
        let factor_nan = match adder.sum {
            Ty::F16 => 0xffc7_a000,
            Ty::U16 => 0xfffd_0000,
            _ => 0xffc0_0a3d,
        };
        let invalid = match adder.elements[0].bits() {
            8 => factor_nan,
            _ => DEFAULT_NAN,
        };
        let plain = sum(products.iter().map(|it| it.value));
        let nans = pairs.iter().map(|&[a, b]| a.unordered(b));
        let bits = unless_special(rounded, plain + addend, invalid)
            .unless(addend.is_nan(), accumulator | QUIET_BIT)
            .unless(plain.is_nan(), invalid)
            .unless(nans.fold(self.ir.truth(false), |a, b| a | b), factor_nan);
        bits & if adder.sum == Ty::U16 { !0xffff } else { -1 }
    }
}

/// RDNA 3 negates a term whose sign is not the accumulator's without adding one, even if it is zero.
fn ones_complement_sum<'a>(products: &[Product<'a>], addend: Expr<'a>, grid: Expr<'a>) -> Expr<'a> {
    let excess = addend.sign_bit().select(grid, -grid);
    let term = |product: &Product<'a>| {
        let aligned = align(product.value, grid, Op::Trunc);
        aligned.unless(
            product.value.sign_bit() ^ addend.sign_bit(),
            aligned + excess,
        )
    };
    sum(products.iter().map(term)) + align(addend, grid, Op::Trunc)
}

fn cdna3_step<'a>(adder: Adder, pairs: &[[Expr<'a>; 2]], accumulator: Expr<'a>) -> Expr<'a> {
    let products = Vec::from_iter(pairs.iter().map(|&pair| product(adder, pair)));
    let (grid, has_bytes) = (grid_of(&products), adder.elements[0].bits() == 8);
    let dot = match has_bytes {
        true => sum((0..2).map(|parity| {
            let group = Vec::from_iter(products.iter().copied().skip(parity).step_by(2));
            align(sum_group(&group, Op::Trunc), grid, Op::Floor)
        })),
        false => sum_group(&products, Op::Trunc),
    };
    let normal_unit = |x| unit(x).binary(Op::FMax, least_normal(Element::Single));
    let addend = double(accumulator.float());
    let grid = grid.binary(Op::FMax, normal_unit(addend) * power(-PRODUCT_BITS));
    let is_lost = (normal_unit(addend) * 2.0).lt(grid) & i64::from(has_bytes);
    let total = align(dot, grid * power(-8), Op::Floor)
        + align(addend, grid, Op::Floor).unless(is_lost, 0.0);
    let total = align(total, normal_unit(total) * power(-31), Op::Floor);
    let rounded = single(total).bits().unless(total.eq(0.0), 0);

    let overflowed = |it: &Product<'a>| {
        (it.value).unless(it.value.abs().ge(power(128)), it.value * f64::INFINITY)
    };
    let plain = sum(products.iter().map(overflowed)) + addend;
    unless_special(rounded, plain, DEFAULT_NAN)
}

/// CDNA 1 and 2 round each product and each addition to a single. CDNA 2 flushes denormals.
fn pairwise_step<'a>(adder: Adder, pairs: &[[Expr<'a>; 2]], accumulator: Expr<'a>) -> Expr<'a> {
    let flushes = adder.summation == Summation::Cdna2;
    let keep = |value| if flushes { flushed(value) } else { value };
    let read = |value: Expr<'a>, element| {
        value.unless(
            value.abs().lt(least_normal(element)) & i64::from(flushes),
            0.0,
        )
    };
    let product = |pair: &[Expr<'a>; 2]| {
        let [a, b] = pair.map(|factor| read(factor, adder.elements[0]));
        keep(a.fma(b, 0.0))
    };
    let mut terms = Vec::from_iter(pairs.iter().map(product));
    while terms.len() > 1 {
        terms = Vec::from_iter(terms.chunks(2).map(|pair| keep(pair[0] + pair[1])));
    }
    keep(read(accumulator.float(), Element::Single) + terms[0]).bits()
}

fn saturating_step<'a>(pairs: &[[Expr<'a>; 2]], accumulator: Expr<'a>) -> Expr<'a> {
    let products = sum(pairs.iter().map(|&[a, b]| a * b));
    saturate(products.widen(true) + accumulator.widen(true), Ty::I32)
}

fn product(adder: Adder, factors: [Expr<'_>; 2]) -> Product<'_> {
    let [a, b] = factors.map(double);
    let [unit_a, unit_b] =
        [(a, adder.elements[0]), (b, adder.elements[1])].map(|(value, element)| {
            let normal = unit(value).binary(Op::FMax, least_normal(element));
            normal.unless(value.eq(0.0), 0.0)
        });
    Product {
        value: a * b,
        unit: unit_a * unit_b,
    }
}

fn grid_of<'a>(products: &[Product<'a>]) -> Expr<'a> {
    let none = products[0].unit.like(power(NO_EXPONENT));
    let greatest = (products.iter()).fold(none, |most, it| most.binary(Op::FMax, it.unit));
    greatest * power(-PRODUCT_BITS)
}

fn sum_group<'a>(products: &[Product<'a>], rounding: Op) -> Expr<'a> {
    let grid = grid_of(products);
    sum(products.iter().map(|it| align(it.value, grid, rounding)))
}

/// `bits`, unless the `plain` sum of the terms is not finite.
fn unless_special<'a>(bits: Expr<'a>, plain: Expr<'a>, nan: i64) -> Expr<'a> {
    (bits.unless(!plain.is_finite(), single(plain).bits())).unless(plain.is_nan(), nan)
}

/// Rounds to a multiple of `grid`, which is a power of two.
fn align<'a>(value: Expr<'a>, grid: Expr<'a>, rounding: Op) -> Expr<'a> {
    let one = grid.like(1.0).bits();
    let reciprocal = (one + one - grid.bits()).float();
    (value * reciprocal).unary(rounding) * grid
}

/// The greatest power of two that is not above a double's magnitude, or zero.
fn unit(value: Expr) -> Expr {
    (value.bits() & FloatFormat::DOUBLE.infinity() as i64).float()
}

fn least_normal(element: Element) -> f64 {
    power(match (element, element.small_float()) {
        (_, Some(format)) => 1 - format.bias,
        (Element::Half, _) => -14,
        _ => FloatFormat::SINGLE.min_exponent(),
    })
}

/// By its bits, so that a target's own way of flushing has no say.
fn flushed(value: Expr) -> Expr {
    let (bits, format) = (value.bits(), FloatFormat::SINGLE);
    let is_denormal = (bits & format.infinity() as i64).eq(0);
    (bits.unless(is_denormal, bits & format.sign() as i64)).float()
}

fn sum<'a>(terms: impl Iterator<Item = Expr<'a>>) -> Expr<'a> {
    terms.reduce(|a, b| a + b).expect("a step has a term")
}

fn power(exponent: i32) -> f64 {
    f64::from_bits(FloatFormat::DOUBLE.power_of_two(exponent))
}

fn double(value: Expr) -> Expr {
    value.to(Op::FloatCast, Type::F64)
}

fn single(value: Expr) -> Expr {
    value.to(Op::FloatCast, Type::F32)
}
