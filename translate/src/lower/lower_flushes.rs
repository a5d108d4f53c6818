//! Removes the flushes of denormals that change nothing, and spells out the rest.

use crate::Context;
use crate::analysis::{Magnitudes, tainted, tells_denormals};
use crate::ir::{FloatFormat, Function, Inst, IntCond, Op, Type, Value};
use crate::rewrite::with_rule;

/// If it suits the kernel, flushing `F32` is left to a target that can, and
/// [`flushes_singles`](crate::ir::KernelFacts::flushes_singles) is set.
pub fn run(cx: &mut Context) {
    let function = cx.function();
    if !function.has(|op| op == Op::Flush) {
        return;
    }
    let magnitudes = cx.magnitudes();
    let target_flushes =
        cx.abilities.flushing && !cx.is_exact() && flushes_every_single(function, &magnitudes);

    let is_flushed_anyway = |value: Value| target_flushes && function[value].ty == Type::F32;
    // NVIDIA's narrowing does not flush its result.
    let is_computed = |value: Value| {
        let mut operands = function[value].args.iter();
        operands.any(|&operand| function[operand].ty == Type::F32)
    };
    let mut is_read_as_it_is = vec![false; function.insts.len()];
    for user in function.values().map(|value| &function[value]) {
        if reads_unflushed(user.op) {
            for arg in &user.args {
                is_read_as_it_is[arg.index()] = true;
            }
        }
    }
    let is_left_to_target = |flush: Value| {
        function[flush].op == Op::Flush
            && is_flushed_anyway(flush)
            && !is_read_as_it_is[flush.index()]
    };
    let may_be_denormal = tainted(
        function,
        |value| {
            magnitudes.may_be_denormal(function, value)
                && !copies(function[value].op)
                && !(is_flushed_anyway(value) && is_computed(value))
        },
        |value| {
            copies(function[value].op)
                || is_neutral(function, &function[value])
                || is_left_to_target(value)
        },
    );
    let is_needed = |flush: Value| {
        let inst = &function[flush];
        inst.op == Op::Flush && may_be_denormal[inst.args[0].index()] && !is_left_to_target(flush)
    };
    let needed: Vec<bool> = (0..function.insts.len() as u32)
        .map(|index| is_needed(Value(index)))
        .collect();
    let keeps_flushes = cx.abilities.flushing_operations && !cx.is_exact();
    cx.edit_instructions().facts.flushes_singles = target_flushes;
    with_rule(cx, |rewriter, value| {
        let [x] = rewriter.operands(value, Op::Flush)?;
        if !needed[value.index()] && !rewriter.is_exact {
            return Some(x);
        }
        if keeps_flushes {
            return None;
        }
        let ty = rewriter.ty(x);
        let format = FloatFormat::of(ty);
        let integer = if ty == Type::F32 {
            Type::I32
        } else {
            Type::I64
        };
        let bits = rewriter.emit(Op::Bitcast, integer, &[x]);
        let field = rewriter.with_constant(Op::And, bits, format.infinity());
        let is_tiny = rewriter.with_constant(Op::ICmp(IntCond::Eq), field, 0);
        let sign = rewriter.with_constant(Op::And, bits, format.sign());
        let flushed = rewriter.select(is_tiny, sign, bits);
        Some(rewriter.emit(Op::Bitcast, ty, &[flushed]))
    });
}

/// Whether the kernel flushes `F32`, and would give the same results if all its arithmetic did.
///
/// MODE alone cannot tell: a kernel that flushes still keeps denormals inside each division.
fn flushes_every_single(function: &Function, magnitudes: &Magnitudes) -> bool {
    let is_single = |value: Value| function[value].ty == Type::F32;
    let underflowed = tainted(
        function,
        |value| is_single(value) && magnitudes.may_underflow(function, value),
        |value| copies(function[value].op),
    );
    let needs_denormals = |value: Value| {
        let inst = &function[value];
        let mut singles = inst.args.iter().copied().filter(|&arg| is_single(arg));
        if tells_denormals(function, inst) {
            singles.any(|arg| magnitudes.may_be_denormal(function, arg))
        } else {
            matches!(inst.op, Op::Bitcast | Op::Store(_) | Op::Atomic(..))
                && singles.any(|arg| underflowed[arg.index()])
        }
    };
    let flushes = |value: Value| function[value].op == Op::Flush && is_single(value);
    function.values().any(flushes) && !function.values().any(needs_denormals)
}

/// Whether a target that flushes may still see a denormal operand of `op`. NVIDIA's `floor` does.
fn reads_unflushed(op: Op) -> bool {
    let is_copy = matches!(
        op,
        Op::Phi | Op::Select | Op::FNeg | Op::FAbs | Op::Bitcast | Op::Store(_)
    );
    is_copy || matches!(op, Op::Floor | Op::Ceil)
}

/// Whether `inst` is `x * 1` or `x + 0`, which a driver may drop, and its flush with it.
fn is_neutral(function: &Function, inst: &Inst) -> bool {
    let format = FloatFormat::of(inst.ty);
    let has = |args: &[Value], magnitude| {
        let mut constants = args.iter().filter_map(|&arg| function.constant(arg));
        constants.any(|bits| bits & !format.sign() == magnitude)
    };
    let (args, one) = (&inst.args[..], format.power_of_two(0));
    match inst.op {
        Op::FAdd | Op::FSub => has(args, 0),
        Op::FMul => has(args, one),
        Op::FDiv => has(&args[1..], one),
        Op::Fma => has(&args[..2], one) && has(&args[2..], 0),
        _ => false,
    }
}

/// Whether the result is a denormal only if an operand is.
fn copies(op: Op) -> bool {
    matches!(
        op,
        Op::Phi | Op::Select | Op::FNeg | Op::FAbs | Op::FMin | Op::FMax
    )
}
