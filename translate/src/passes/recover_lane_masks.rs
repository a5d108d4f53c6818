//! Turns arithmetic on masks in scalar registers back into logic on each lane's own `Bool`.

use crate::Context;
use crate::analysis::tainted;
use crate::ir::edit::{Insertions, Replacements};
use crate::ir::{IntCond, Op, Type, Value};

pub fn run(cx: &mut Context) {
    let uniformity = cx.uniformity();
    let function = cx.edit_instructions();
    let mask_type = function.mask_type();
    let is_logic = |value: Value| {
        let inst = &function[value];
        inst.ty == mask_type
            && matches!(
                inst.op,
                Op::And | Op::Or | Op::Xor | Op::Not | Op::Select | Op::Phi
            )
    };
    let from_ballot = tainted(function, |value| function[value].op == Op::Ballot, is_logic);
    // A lane may also compute an integer of its own from a ballot.
    let is_consumer = |&value: &Value| {
        let inst = &function[value];
        match inst.op {
            Op::LaneBit => true,
            Op::ICmp(IntCond::Eq | IntCond::Ne) => {
                from_ballot[inst.args[0].index()]
                    && uniformity.is_uniform(value)
                    && function.constant(inst.args[1]) == Some(0)
            }
            _ => false,
        }
    };
    let consumers: Vec<Value> = function.values().filter(is_consumer).collect();
    let counts = |user: Value| match function[user].op {
        Op::PopCount | Op::TrailingZeros => true,
        Op::And => !uniformity.is_uniform(user),
        _ => false,
    };
    let operands = function.values().filter(|&user| counts(user));
    let operands = operands
        .flat_map(|user| (0..function[user].args.len()).map(move |operand| (user, operand)));
    let counters: Vec<(Value, usize)> = operands
        .filter(|&(user, operand)| {
            let mask = function[user].args[operand];
            from_ballot[mask.index()] && uniformity.is_uniform(mask)
        })
        .collect();

    let mut is_mask = vec![false; function.insts.len()];
    let mut pending: Vec<Value> = consumers
        .iter()
        .map(|&value| function[value].args[0])
        .collect();
    while let Some(value) = pending.pop() {
        if !std::mem::replace(&mut is_mask[value.index()], true) && is_logic(value) {
            pending.extend(
                function[value]
                    .args
                    .iter()
                    .filter(|&&arg| function[arg].ty == mask_type),
            );
        }
    }
    let masks: Vec<(Value, bool)> = function
        .values()
        .filter(|value| is_mask[value.index()])
        .map(|value| (value, is_logic(value)))
        .collect();

    // Each mask gets a twin of type `Bool`. The integer dies unless it is also used as one.
    let mut insertions = Insertions::new(function);
    let mut twins = vec![None; function.insts.len()];
    for &(mask, is_logic) in &masks {
        let op = if is_logic {
            function[mask].op
        } else {
            Op::LaneBit
        };
        twins[mask.index()] = Some(insertions.beside(function, mask, op, Type::Bool, &[mask]));
    }
    let twin = |value: Value| twins[value.index()].unwrap_or(value);
    for &(mask, _) in masks.iter().filter(|(_, is_logic)| *is_logic) {
        function[twin(mask)].args = function[mask].args.iter().map(|&arg| twin(arg)).collect();
    }

    // Counting a mask's lanes would keep all the integers that it was built from alive.
    for (user, operand) in counters {
        let mask = function[user].args[operand];
        if let Some(twin) = twins[mask.index()].filter(|&twin| function[twin].op != Op::LaneBit) {
            function[user].args[operand] =
                insertions.beside(function, mask, Op::Ballot, mask_type, &[twin]);
        }
    }

    let mut replacements = Replacements::default();
    for consumer in consumers {
        let op = function[consumer].op;
        let mut result = twin(function[consumer].args[0]);
        if op != Op::LaneBit {
            result = insertions.beside(function, consumer, Op::Any, Type::Bool, &[result]);
        }
        if op == Op::ICmp(IntCond::Eq) {
            result = insertions.beside(function, consumer, Op::Not, Type::Bool, &[result]);
        }
        replacements.insert(consumer, result);
    }
    insertions.apply(function);
    replacements.apply(function);
}
