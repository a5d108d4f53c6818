//! The arithmetic on halves that the IR has, and so need not go by way of singles.

use super::convert::{float_to_half, half_to_float};
use super::expr::Expr;
use crate::ir::{HalfOp, Op, Type};
use crate::isa::operation::Alu;

const SIGN: i64 = 0x8000;
const LOW_HALF: i64 = 0xffff;

/// `alu` of halves that were read as singles, rounded to the nearest half.
pub(super) fn apply(alu: Alu, args: [Expr; 3]) -> Option<Expr> {
    let op = match alu {
        Alu::Add => HalfOp::Add,
        Alu::Sub => HalfOp::Sub,
        Alu::Mul => HalfOp::Mul,
        Alu::Mad => HalfOp::Fma,
        _ => return None,
    };
    let operands = Vec::from_iter(args[..op.arity()].iter().map(|&arg| source_bits(arg)));
    Some(half_to_float(args[0].ir.emit(
        Op::Half(op),
        Type::I32,
        &operands,
    )))
}

/// The bits that a half source came from, which a conversion could change if it is a NaN.
pub(super) fn source_bits(value: Expr) -> Expr {
    if let Some([inner]) = value.made_by(Op::FNeg) {
        source_bits(inner) ^ SIGN
    } else if let Some([inner]) = value.made_by(Op::FAbs) {
        source_bits(inner) & (SIGN - 1)
    } else {
        float_to_half(value)
    }
}

/// The word that holds two halves. If the same operation made both, it makes the word.
pub(super) fn pair<'a>(low: Expr<'a>, high: Expr<'a>) -> Expr<'a> {
    let (low, high) = (unmasked(low), unmasked(high));
    match low.op() {
        Op::Half(op) if high.op() == low.op() => {
            let operands = low.operands().into_iter().zip(high.operands());
            let operands = Vec::from_iter(operands.map(|(low, high)| rejoin(low, high)));
            low.ir.emit(Op::HalfPair(op), Type::I32, &operands)
        }
        _ => low.join(high),
    }
}

/// Like [`Expr::join`], but finds the word that both halves were taken from.
fn rejoin<'a>(low: Expr<'a>, high: Expr<'a>) -> Expr<'a> {
    let (low, high) = (unmasked(low), unmasked(high));
    if let [Some(low), Some(high)] = [low, high].map(|half| before(half, Op::Xor, SIGN)) {
        return rejoin(low, high) ^ (SIGN << 16 | SIGN);
    }
    let whole = before(high, Op::ShrU, 16).filter(|whole| whole.value == low.value);
    whole.unwrap_or_else(|| low.join(high))
}

fn unmasked(half: Expr) -> Expr {
    before(half, Op::And, LOW_HALF).map_or(half, unmasked)
}

/// What `value` was before `op` with this constant.
fn before(value: Expr, op: Op, constant: i64) -> Option<Expr> {
    let [inner, operand] = value.made_by(op)?;
    (operand.constant() == Some(constant as u64)).then_some(inner)
}
