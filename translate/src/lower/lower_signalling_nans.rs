//! Removes the handling of signalling NaNs that changes nothing, and spells out the rest.
//!
//! A compiler quiets each operand of `min` and `max` that could be a signalling NaN, and nothing
//! else reads the quieted bits. So in compiled code both steps go, and a plain `FMin` remains.

use crate::Context;
use crate::analysis::tainted;
use crate::ir::{Function, IntCond, Op, Type, Value};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    let function = cx.function();
    if !function.has(|op| matches!(op, Op::Quiet | Op::IsSignalling)) {
        return;
    }
    let may_signal = tainted(
        function,
        |value| is_from_bits(function, value),
        |value| keeps_nan_bits(function[value].op),
    );
    let is_read_as_bits = read_as_bits(function);
    let mut is_needed = vec![cx.is_exact(); function.insts.len()];
    for value in function.values() {
        is_needed[value.index()] |= match (function[value].op, &function[value].args[..]) {
            (Op::IsSignalling, [x]) => may_signal[x.index()],
            (Op::Quiet, [x]) => may_signal[x.index()] && is_read_as_bits[value.index()],
            _ => false,
        };
    }
    with_rule(cx, |rewriter, value| {
        let op = rewriter.op(value);
        let [x] = rewriter.operands(value, op)?;
        match (op, is_needed[value.index()]) {
            (Op::IsSignalling, true) => Some(is_signalling(rewriter, x)),
            (Op::IsSignalling, false) => Some(rewriter.boolean(false)),
            (Op::Quiet, true) => Some(quiet(rewriter, x)),
            (Op::Quiet, false) => Some(x),
            _ => None,
        }
    });
}

/// Whether a float is not the result of arithmetic, which only gives quiet NaNs.
fn is_from_bits(function: &Function, value: Value) -> bool {
    let ty = function[value].ty;
    ty.is_float()
        && match function[value].op {
            Op::Const(bits) => ty.signalling_nans().contains(&(bits & ty.ones() >> 1)),
            op => matches!(op, Op::Bitcast | Op::Atomic(..)),
        }
}

fn keeps_nan_bits(op: Op) -> bool {
    matches!(
        op,
        Op::Phi | Op::Select | Op::Active | Op::FNeg | Op::FAbs | Op::Flush
    )
}

/// The floats that reach a bit cast or an atomic with no arithmetic on the way.
fn read_as_bits(function: &Function) -> Vec<bool> {
    let readers = function.values().map(|value| &function[value]);
    let readers = readers.filter(|inst| matches!(inst.op, Op::Bitcast | Op::Atomic(..)));
    let mut pending = Vec::from_iter(readers.flat_map(|inst| inst.args.iter().copied()));
    let mut is_read = vec![false; function.insts.len()];
    while let Some(value) = pending.pop() {
        let inst = &function[value];
        if inst.ty.is_float()
            && !std::mem::replace(&mut is_read[value.index()], true)
            && keeps_nan_bits(inst.op)
        {
            pending.extend_from_slice(&inst.args);
        }
    }
    is_read
}

fn bits_of(rewriter: &mut Rewriter<'_>, x: Value) -> Value {
    let integer = match rewriter.ty(x) {
        Type::F64 => Type::I64,
        _ => Type::I32,
    };
    rewriter.emit(Op::Bitcast, integer, &[x])
}

fn is_signalling(rewriter: &mut Rewriter<'_>, x: Value) -> Value {
    let (ty, bits) = (rewriter.ty(x), bits_of(rewriter, x));
    let nans = ty.signalling_nans();
    let magnitude = rewriter.with_constant(Op::And, bits, ty.ones() >> 1);
    let position = rewriter.with_constant(Op::Sub, magnitude, nans.start);
    rewriter.with_constant(Op::ICmp(IntCond::LtU), position, nans.end - nans.start)
}

fn quiet(rewriter: &mut Rewriter<'_>, x: Value) -> Value {
    let (ty, bits) = (rewriter.ty(x), bits_of(rewriter, x));
    let is_signalling = is_signalling(rewriter, x);
    let quieted = rewriter.with_constant(Op::Or, bits, ty.signalling_nans().end);
    let bits = rewriter.select(is_signalling, quieted, bits);
    rewriter.emit(Op::Bitcast, ty, &[bits])
}
