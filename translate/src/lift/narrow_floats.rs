//! Conversions to and from floats of 4 to 16 bits, with scales and stochastic rounding.

use super::convert::{float_to_bfloat16, unpack};
use super::expr::{Expr, Values};
use super::float::{biased_exponent, ldexp};
use super::integer::next_random;
use super::mode::FP16_OVFL;
use super::rounding::Rounding;
use super::{Lifted, Unsupported, Wave};
use crate::decode::{Instruction, UnusedBits};
use crate::ir::{Element, FloatFormat, Op, SmallFloat, Type};
use crate::isa::operation::{Conversion, Ty};

const SINGLE: FloatFormat = FloatFormat::SINGLE;

const HALF: SmallFloat = SmallFloat {
    bits: 16,
    fraction_bits: 10,
    bias: 15,
    greatest: 0x7bff,
    has_infinity: true,
    has_unsigned_zero: false,
};

const BFLOAT16: SmallFloat = SmallFloat {
    fraction_bits: 7,
    bias: SINGLE.bias,
    greatest: 0x7f7f,
    ..HALF
};

impl<'a> Wave<'a> {
    pub(super) fn unpack_floats(&self, inst: &Instruction, conversion: Conversion) -> Lifted {
        let [narrow, wide] =
            [conversion.narrow, conversion.wide].map(|it| self.element_type(it, inst.src[0]));
        let convert = |mut value: Expr<'a>| {
            if conversion.is_scaled {
                value = self.scaled(value, inst, 1, 1);
            }
            self.narrowed(value, wide, None)
        };
        let values = self.floats(inst, 0, narrow).into_iter().map(convert);
        self.write_elements(inst, wide.bits(), values.collect::<Lifted<_>>()?);
        Ok(())
    }

    pub(super) fn pack_floats(&self, inst: &Instruction, conversion: Conversion) -> Lifted {
        let [narrow, wide] =
            [conversion.narrow, conversion.wide].map(|it| self.element_type(it, inst.src[0]));
        let sources = inst.opcode.src.iter().filter(|&&ty| ty != Ty::None).count();
        let data_sources =
            sources - usize::from(conversion.is_scaled) - usize::from(conversion.is_stochastic);
        let data = Vec::from_iter((0..data_sources).map(|index| self.floats(inst, index, wide)));
        let mut seed =
            (conversion.is_stochastic).then(|| self.word(inst.src[data_sources].operand));
        let convert = |at: usize| {
            let mut value = data[at % data_sources][at / data_sources];
            if conversion.is_scaled {
                value = self.scaled(value, inst, sources - 1, -1);
            }
            let bits = self.narrowed(value, narrow, seed);
            seed = seed.map(next_random);
            bits
        };
        let values = (0..conversion.count.into()).map(convert);
        self.write_elements(inst, narrow.bits(), values.collect::<Lifted<_>>()?);
        Ok(())
    }

    /// The elements of a source, as singles.
    fn floats(&self, inst: &Instruction, index: usize, element: Element) -> Values<'a> {
        let (source, ty) = (&inst.src[index], inst.opcode.src[index]);
        let word = |at: usize| match ty.bytes() {
            ..=4 => self.source(inst, index, source, ty),
            _ => self.word(source.operand.plus(at as u16)),
        };
        if ty.is_float() {
            return vec![word(0)];
        }
        (0..(ty.bits() / element.bits()) as usize)
            .map(|k| unpack(element, k, word))
            .collect()
    }

    /// Multiplies by the power of two in a source, or with a `power` of -1 divides by it.
    fn scaled(&self, value: Expr<'a>, inst: &Instruction, index: usize, power: i64) -> Expr<'a> {
        let biased = biased_exponent(self.read(&inst.src[index], Ty::F32));
        ldexp(value, (biased - i64::from(SINGLE.bias)) * power).unless(biased.eq(0xff), f64::NAN)
    }

    /// The bits of the nearest `element`, or with a seed of one of the two nearest.
    fn narrowed(
        &self,
        value: Expr<'a>,
        element: Element,
        seed: Option<Expr<'a>>,
    ) -> Lifted<Expr<'a>> {
        let format = match (element, seed) {
            (Element::Single, _) => return Ok(value.bits()),
            (Element::Half, None) => return Ok(self.round_to_half(value, Rounding::Nearest)),
            (Element::BFloat16, None) => return Ok(float_to_bfloat16(value)),
            (Element::Half, _) => HALF,
            (Element::BFloat16, _) => BFLOAT16,
            _ => element.small_float().ok_or(Unsupported)?,
        };
        Ok(narrowed(value, format, seed, self.mode_bit(FP16_OVFL)))
    }

    fn write_elements(&self, inst: &Instruction, width: u32, elements: Values<'a>) {
        let ty = inst.opcode.dst;
        let mut words = vec![self.ir.word(0); ty.registers().into()];
        for (first, element) in (0..).step_by(width as usize).zip(elements) {
            let (at, offset) = (first / 32, first as i64 % 32);
            words[at] = words[at] | (element << offset);
            if offset + i64::from(width) > 32 {
                words[at + 1] = element >> (32 - offset);
            }
        }
        let field = (inst.dst_select.field().0, ty.bits().min(32));
        for (at, word) in (0..).zip(words) {
            self.write_field(inst.dst.plus(at), field, UnusedBits::Preserve, word);
        }
    }
}

/// What is too large becomes the greatest finite value where `saturates`, or if the format has no other.
fn narrowed<'a>(
    value: Expr<'a>,
    format: SmallFloat,
    seed: Option<Expr<'a>>,
    saturates: Expr<'a>,
) -> Expr<'a> {
    let dropped = i64::from(SINGLE.fraction_bits) - i64::from(format.fraction_bits);
    let (sign, greatest) = (i64::from(format.sign()), i64::from(format.greatest));
    let size = value.abs();
    let mut extended = size.bits() - SINGLE.power_of_two(-format.bias) as i64;
    if format.bias != SINGLE.bias {
        // In units of a single's last place at the least normal number. Rounding down to an odd
        // number of them keeps a tie apart from what lies just above it.
        let units = size * 2_f64.powi(format.bias - 1 + SINGLE.fraction_bits);
        let whole = units.to(Op::FloatToInt { signed: true }, Type::I32);
        let is_inexact = units.ne(units.unary(Op::Floor));
        let denormal = if seed.is_some() {
            whole
        } else {
            whole | is_inexact.count()
        };
        extended = extended.unless(size.lt(2_f64.powi(1 - format.bias)), denormal);
    }
    let increment = match seed {
        Some(seed) => seed >> (32 - dropped),
        None => ((extended >> dropped) & 1) + ((1 << (dropped - 1)) - 1),
    };
    let magnitude = (extended + increment) >> dropped;
    let has_specials = format.has_unsigned_zero || greatest < sign - 1;
    let magnitude = match has_specials {
        // Infinity or NaN comes next, even where that is the sign bit alone.
        true => magnitude.binary(
            Op::MinU,
            saturates.select(magnitude.like(greatest), greatest + 1),
        ),
        false => magnitude.binary(Op::MinU, greatest),
    };
    let signed = magnitude | ((value.bits() >> i64::from(32 - format.bits)) & sign);
    match (format.has_unsigned_zero, has_specials) {
        (true, _) => signed
            .unless(magnitude.eq(0), 0)
            .unless(value.is_nan(), sign),
        (_, true) => signed.unless(value.is_nan(), signed | (sign - 1)),
        _ => signed,
    }
}
