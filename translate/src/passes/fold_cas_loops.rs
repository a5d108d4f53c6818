//! Folds a compare-and-swap loop that adds a float back into one atomic.
//!
//! RDNA 2 has no such atomic for global memory, and OpenCL C has none at all. Under contention the
//! loop takes time in the square of the number of threads, where other GPUs add in their caches.

mod attempts;

use crate::Context;
use crate::ir::edit::{Replacements, end_after_one_round};
use crate::ir::{AtomicOp, Block, Function, IntCond, Op, Type, Value};
use rustc_hash::FxHashSet;

/// A loop of one block, in which each lane tries until memory held what it `expected`.
struct SwapLoop {
    /// The back edge's place among the phis' arguments.
    back: usize,
    swap: Value,
    /// The last attempt's result, or a load of the same address.
    expected: Value,
    /// Whether memory held that.
    succeeded: Value,
    /// The lanes that try again.
    failed: Value,
    addend: Value,
}

pub fn run(cx: &mut Context) {
    if !cx
        .function()
        .has(|op| matches!(op, Op::Atomic(_, AtomicOp::CompareSwap)))
    {
        return;
    }
    let function = cx.edit_instructions();
    let mut replacements = Replacements::default();
    for block in function.block_ids() {
        if let Some(found) = SwapLoop::find(function, block) {
            found.fold(function, block, &mut replacements);
        }
    }
    replacements.apply(function);
}

/// The values of `block` that are made from one of `roots`.
fn derived(function: &Function, block: Block, roots: &[Value]) -> FxHashSet<Value> {
    let mut values: FxHashSet<_> = roots.iter().copied().collect();
    for &value in &function[block].body {
        if function[value].args.iter().any(|arg| values.contains(arg)) {
            values.insert(value);
        }
    }
    values
}

impl SwapLoop {
    fn find(function: &Function, block: Block) -> Option<SwapLoop> {
        let data = &function[block];
        let (cond, back) = function.self_loop(block)?;
        let next = |phi: Value| data.phis.contains(&phi).then(|| function[phi].args[back]);
        let accesses = || {
            let values = data.body.iter().copied();
            values.filter(|&value| {
                !function[value].op.is_pure()
                    && !matches!(function[value].op, Op::Exec | Op::Fence(_))
            })
        };
        let swap = accesses().next_back()?;
        let (Op::Atomic(space, AtomicOp::CompareSwap), &[mask, address, new, expected]) =
            (function[swap].op, &function[swap].args[..])
        else {
            return None;
        };
        let is_reloaded = matches!(function[expected].op, Op::Load(access) if access.space == space && access.width.bytes() == 4)
            && function[expected].args[..] == [mask, address];
        let is_carried = next(expected).is_some_and(|next| {
            next == swap || function.operands(next, Op::Select) == Some([mask, swap, expected])
        });
        let others: Vec<_> = accesses().filter(|&access| access != swap).collect();
        if !(is_carried && others.is_empty() || is_reloaded && others == [expected]) {
            return None;
        }

        let [failed] = function
            .operands(cond, Op::Any)
            .filter(|&[any]| next(mask) == Some(any))?;
        let [succeeded] =
            function.operands(function.partner(failed, Op::And, |it| it == mask)?, Op::Not)?;
        function
            .partner(succeeded, Op::ICmp(IntCond::Eq), |it| it == swap)
            .filter(|&it| it == expected)?;
        let [sum] = function.operands(new, Op::Bitcast)?;
        let is_old = |value| function.operands(value, Op::Bitcast) == Some([expected]);
        let addend = function.partner(sum, Op::FAdd, is_old)?;

        let changing = derived(function, block, &[&data.phis[..], &[expected]].concat());
        let found = SwapLoop {
            back,
            swap,
            expected,
            succeeded,
            failed,
            addend,
        };
        let is_plain = data.preds.len() == 2
            && !changing.contains(&address)
            && !changing.contains(&addend)
            && attempts::are_unobserved(function, block, &found);
        is_plain.then_some(found)
    }

    /// Leaves the one round in which the guess was right.
    fn fold(self, function: &mut Function, block: Block, replacements: &mut Replacements) {
        let swap = function[self.swap].clone();
        let (Op::Atomic(space, _), &[mask, address, ..]) = (swap.op, &swap.args[..]) else {
            return;
        };
        let (add, float) = (Op::Atomic(space, AtomicOp::FAdd), function[self.addend].ty);
        let old = function.create(add, float, &[mask, address, self.addend], swap.origin);
        let bits = function.create(Op::Bitcast, swap.ty, &[old], swap.origin);
        replacements.insert(self.swap, bits);
        let always = function.create(Op::Const(1), Type::Bool, &[], swap.origin);
        replacements.insert(self.succeeded, always);
        // The lanes that never entered the loop keep their register.
        let kept_guess = function
            .operands::<2>(self.expected, Op::Phi)
            .map(|guesses| {
                let args = [mask, bits, guesses[1 - self.back]];
                function.create(Op::Select, swap.ty, &args, swap.origin)
            });
        replacements.insert(self.expected, kept_guess.unwrap_or(bits));
        let new = Vec::from_iter([old, bits, always].into_iter().chain(kept_guess));

        let later = derived(function, block, &[self.expected]);
        let data = &mut function[block];
        let place = data.body.iter().position(|&value| value == self.swap);
        let (earlier, rest) = data.body.split_at(place.unwrap_or(0));
        let (moved, kept): (Vec<_>, Vec<_>) =
            earlier.iter().partition(|value| later.contains(value));
        data.body = [&kept[..], &new, &moved, rest].concat();
        end_after_one_round(function, block, swap.origin);
    }
}
