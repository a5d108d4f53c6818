//! MODE's denormal bits, which make arithmetic take and give denormals as zeros.

use super::Wave;
use super::expr::Expr;
use crate::ir::Op;
use crate::isa::operation::Ty;

/// Each width has one bit of MODE that keeps denormal sources, and then one for results.
const SOURCES: u32 = 0;
const RESULTS: u32 = 1;
/// Where the denormal bits start in MODE.
const FIRST_BIT: u32 = 4;

const SMALLEST_NORMAL_HALF: f64 = 1.0 / 16384.0;

impl<'a> Wave<'a> {
    /// A source of type `ty`, as arithmetic sees it.
    pub(super) fn flush_source(&self, value: Expr<'a>, ty: Ty) -> Expr<'a> {
        self.as_mode_says(value, ty, SOURCES, || match ty {
            Ty::F16 => value.unless(value.abs().lt(SMALLEST_NORMAL_HALF), value * 0.0),
            _ => flush(value),
        })
    }

    /// A rounded result: a float, or the bits of a half.
    pub(super) fn flush_result(&self, value: Expr<'a>, ty: Ty) -> Expr<'a> {
        self.as_mode_says(value, ty, RESULTS, || match ty {
            Ty::F16 => value.unless((value & 0x7c00).eq(0), value & 0x8000),
            _ => flush(value),
        })
    }

    fn as_mode_says(
        &self,
        value: Expr<'a>,
        ty: Ty,
        side: u32,
        flushed: impl FnOnce() -> Expr<'a>,
    ) -> Expr<'a> {
        let bit = FIRST_BIT + side + if ty == Ty::F32 { 0 } else { 2 };
        let mode = self.facts.get().mode;
        if !ty.is_float() || mode.may_be_clear >> bit & 1 == 0 {
            value
        } else if mode.may_be_set >> bit & 1 == 0 {
            flushed()
        } else {
            let keeps = self.ir.get(self.registers.mode).bit(i64::from(bit));
            keeps.select(value, flushed())
        }
    }
}

fn flush(value: Expr) -> Expr {
    match value.op() {
        Op::Flush | Op::IntToFloat { .. } => value,
        _ => value.unary(Op::Flush),
    }
}
