//! Promotes the stack slots of unoptimised code to SSA values.
//!
//! Such code keeps every variable and mask on its stack, and there too the pointers to them. So an
//! access's address is known only once other accesses have been seen through. The pass guesses:
//! it replaces the accesses whose places it knows, takes the rest to be elsewhere, simplifies, and
//! looks at what each address has become. When that confirms every guess, the result is right, since
//! the first access to go wrong in a run would have had a right address.

mod variables;

use std::collections::BTreeMap;

use crate::Context;
use crate::analysis::tainted;
use crate::ir::{Function, Inst, Op, PRIVATE_APERTURE, Space, Type, Value};
use crate::lower::is_in_aperture;

/// Each round sees through one more level of pointers.
const MAX_ROUNDS: usize = 10;

/// The offset in private memory of each access, by its value in the original function.
type Places = BTreeMap<Value, u32>;

pub fn run(cx: &mut Context) {
    if let Some(promoted) = promote(cx) {
        cx.adopt(promoted);
    }
}

/// The function without private memory. `None` if it uses that only for spills and arrays, or if an
/// address stays unknown, as an indexed array's does.
fn promote(cx: &Context) -> Option<Context> {
    let original = cx.function();
    if !is_unoptimised(original) && !keeps_pointers_on_stack(original) {
        return None;
    }
    let accesses = original.values().filter(|&it| may_be_private(original, it));
    let with_place = |access: Value| {
        let address = original.constant(original[access].args[1])?;
        Some((access, place(original[access].op, address)?))
    };
    let mut places: Places = accesses.filter_map(with_place).collect();
    // With no stores, only the work on addresses is left, which is far quicker to simplify.
    let mut is_scouting = true;
    for round in 1..=MAX_ROUNDS + 1 {
        let mut function = original.clone();
        variables::replace(&mut function, &places)?;
        if is_scouting {
            function.remove(|op| matches!(op, Op::Store(_) | Op::BufferStore(_)));
        }
        let mut trial = cx.with_function(function);
        trial.simplify("promote_stack_slots");
        super::recover_masks(&mut trial);
        let function = trial.edit_instructions();
        let guessed = places.clone();
        let is_complete = observe(original, function, &mut places);
        if places == guessed && is_scouting && is_complete {
            is_scouting = false;
        } else if places == guessed {
            let name = &function.facts.name;
            tracing::debug!(round, is_complete, "following the stack of {name}");
            function.remove(|op| matches!(op, Op::Probe(_)));
            function.facts.knows_private_aperture = false;
            return is_complete.then_some(trial);
        }
    }
    None
}

/// Unoptimised code stores the registers into which it spills scalars; other code seldom has to.
pub(super) fn is_unoptimised(function: &Function) -> bool {
    function.values().map(|value| &function[value]).any(|inst| {
        matches!(inst.op, Op::Store(access) if access.space == Space::Private)
            && function[inst.args[2]].op == Op::WriteLane
    })
}

/// Optimised code does so too, with a closure that the compiler failed to take apart.
fn keeps_pointers_on_stack(function: &Function) -> bool {
    let is_private = from_private_aperture(function);
    function.values().map(|value| &function[value]).any(|inst| {
        matches!(inst.op, Op::Store(access) if access.space == Space::Private)
            && inst.args[2..].iter().any(|data| is_private[data.index()])
    })
}

/// The values that may be a flat pointer to private memory, or the high word of one.
fn from_private_aperture(function: &Function) -> Vec<bool> {
    // A register's stale lanes can take that word into arithmetic on floats, which gives no pointer.
    let keeps_pointers = |inst: &Inst| match inst.op {
        _ if inst.ty == Type::Bool => false,
        Op::Phi | Op::Select | Op::Active | Op::Bitcast => true,
        Op::Matrix(_) | Op::Dot(_) | Op::Widen(_) | Op::Half(_) | Op::HalfPair(_) => false,
        op => op.space().is_none() && !inst.ty.is_float(),
    };
    tainted(
        function,
        |value| is_in_aperture(function, value, PRIVATE_APERTURE),
        |value| keeps_pointers(&function[value]),
    )
}

fn may_be_private(function: &Function, value: Value) -> bool {
    matches!(
        function[value].op.space(),
        Some(Space::Private | Space::Flat)
    )
}

/// What `value` is in the lanes of `mask`, if that is a constant.
fn constant_in(function: &Function, mask: Value, value: Value) -> Option<u64> {
    let of = |value| constant_in(function, mask, value);
    match (function[value].op, &function[value].args[..]) {
        (Op::Select, &[lanes, then, _]) if lanes == mask => of(then),
        (Op::Pack, &[low, high]) => Some(of(low)? | of(high)? << 32),
        _ => function.constant(value),
    }
}

/// The offset in private memory of an access at `address`, if its words can be variables.
fn place(access: Op, address: u64) -> Option<u32> {
    let (Op::Load(access) | Op::Store(access)) = access else {
        return None;
    };
    let is_private = access.space == Space::Private || address >> 32 == PRIVATE_APERTURE.into();
    let offset = u32::from(u16::try_from(address as u32).ok()?);
    (is_private && offset.is_multiple_of(access.width.bytes().min(4))).then_some(offset)
}

/// Updates `places` from the probes. False if an access that has none may be to private memory.
fn observe(original: &Function, function: &Function, places: &mut Places) -> bool {
    let is_private = from_private_aperture(function);
    let mut is_complete = true;
    for inst in function.values().map(|value| &function[value]) {
        if inst.op.space().is_some() {
            // Whatever is loaded could then be such a pointer.
            is_complete &= !inst.args[2..].iter().any(|data| is_private[data.index()]);
        }
        let (Op::Probe(access), &[mask, address]) = (inst.op, &inst.args[..]) else {
            continue;
        };
        if function.constant(mask) == Some(0) {
            continue;
        }
        let access = Value(access as u32);
        let known = constant_in(function, mask, address);
        if let Some(offset) = known.and_then(|address| place(original[access].op, address)) {
            places.insert(access, offset);
        } else {
            places.remove(&access);
            is_complete &= function[address].ty == Type::I64 && !is_private[address.index()];
        }
    }
    is_complete
}
