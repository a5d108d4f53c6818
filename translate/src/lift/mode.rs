//! The MODE register: what is known of it when lifting, and its effect on floats.

use ironstone_code_object::KernelDescriptor;

use super::Wave;
use super::expr::Expr;
use super::rounding::Rounding;
use crate::ir::Op;
use crate::isa::operation::Ty;

/// Four bits: the rounding mode of `f32`, then that of `f16` and `f64`.
pub(super) const FP_ROUND: u32 = 0;
/// Four bits, in the same order. Each pair keeps denormal sources, and then denormal results.
pub(super) const FP_DENORM: u32 = 4;
/// The clamp modifier turns a NaN into zero.
pub(super) const DX10_CLAMP: u32 = 8;
/// `min` and `max` propagate signalling NaNs, and `omod` is ignored.
pub(super) const IEEE: u32 = 9;
/// An `f16` result that overflows becomes the greatest finite one.
pub(super) const FP16_OVFL: u32 = 23;

const SMALLEST_NORMAL_HALF: f64 = 1.0 / 16384.0;

pub(super) fn on_entry(descriptor: &KernelDescriptor) -> u32 {
    const RSRC1_FP16_OVFL: u32 = 26;
    u32::from(descriptor.float_mode())
        | u32::from(descriptor.dx10_clamp()) << DX10_CLAMP
        | u32::from(descriptor.ieee_mode()) << IEEE
        | (descriptor.rsrc1 >> RSRC1_FP16_OVFL & 1) << FP16_OVFL
}

/// The values that each bit of MODE can have at some instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct KnownMode {
    may_be_set: u32,
    may_be_clear: u32,
}

impl KnownMode {
    pub fn exactly(bits: u32) -> Self {
        KnownMode {
            may_be_set: bits,
            may_be_clear: !bits,
        }
    }

    /// Gives the bits in `mask` those of `bits`, if they are known.
    pub fn write(&mut self, mask: i64, bits: Option<i64>) {
        let merge = |old: u32, new: i64| (i64::from(old) & !mask | new & mask) as u32;
        self.may_be_set = merge(self.may_be_set, bits.unwrap_or(-1));
        self.may_be_clear = merge(self.may_be_clear, !bits.unwrap_or(0));
    }

    pub fn union(self, other: Self) -> Self {
        KnownMode {
            may_be_set: self.may_be_set | other.may_be_set,
            may_be_clear: self.may_be_clear | other.may_be_clear,
        }
    }

    /// The values that bits can have here, and could not have `earlier`.
    pub fn gained_since(self, earlier: Self) -> Self {
        KnownMode {
            may_be_set: self.may_be_set & !earlier.may_be_set,
            may_be_clear: self.may_be_clear & !earlier.may_be_clear,
        }
    }
}

/// The first of the two bits for `ty`, in [`FP_ROUND`] or [`FP_DENORM`].
fn pair_for(field: u32, ty: Ty) -> u32 {
    field + if ty == Ty::F32 { 0 } else { 2 }
}

impl<'a> Wave<'a> {
    /// One bit of MODE: a constant, if it is known.
    pub(super) fn mode_bit(&self, bit: u32) -> Expr<'a> {
        if !self.code.family.arithmetic.has_ieee_mode && matches!(bit, IEEE | DX10_CLAMP) {
            return self.ir.truth(bit == DX10_CLAMP);
        }
        let known = self.facts.get().mode;
        match [known.may_be_set, known.may_be_clear].map(|bits| bits >> bit & 1 != 0) {
            [true, true] => self.ir.get(self.registers.mode).bit(i64::from(bit)),
            [is_set, _] => self.ir.truth(is_set),
        }
    }

    pub(super) fn keeps_denormal_sources(&self, ty: Ty) -> Expr<'a> {
        self.mode_bit(pair_for(FP_DENORM, ty))
    }

    pub(super) fn keeps_denormal_results(&self, ty: Ty) -> Expr<'a> {
        self.mode_bit(pair_for(FP_DENORM, ty) + 1)
    }

    /// How results of this type are rounded.
    pub(super) fn rounding(&self, ty: Ty) -> Rounding<'a> {
        let offset = pair_for(FP_ROUND, ty);
        match self.facts.get().mode.may_be_set >> offset & 3 {
            0 => Rounding::Nearest,
            _ => Rounding::Mode(self.ir.get(self.registers.mode).field(offset, 2, false)),
        }
    }

    /// A source of type `ty`, as arithmetic sees it.
    pub(super) fn flush_source(&self, value: Expr<'a>, ty: Ty) -> Expr<'a> {
        if !ty.is_float() {
            return value;
        }
        value.unless_with(!self.keeps_denormal_sources(ty), || flush_as(value, ty))
    }

    /// A rounded result: a float, or the bits of a half.
    pub(super) fn flush_result(&self, value: Expr<'a>, ty: Ty) -> Expr<'a> {
        value.unless_with(!self.keeps_denormal_results(ty), || match ty {
            Ty::F16 => value.unless((value & 0x7c00).eq(0), value & 0x8000),
            _ => flush(value),
        })
    }
}

/// A half is held as a single.
pub(super) fn flush_as(value: Expr, ty: Ty) -> Expr {
    match ty {
        Ty::F16 => value.unless(value.abs().lt(SMALLEST_NORMAL_HALF), value * 0.0),
        _ => flush(value),
    }
}

pub(super) fn flush(value: Expr) -> Expr {
    match value.op() {
        Op::Flush | Op::IntToFloat { .. } => value,
        _ => value.unary(Op::Flush),
    }
}
