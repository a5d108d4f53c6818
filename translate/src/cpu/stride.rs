//! Guesses how far an address moves in each round of a loop. A wrong guess only wastes a prefetch.

use crate::ir::{Function, Op, Value};

/// How many operations the search goes back through.
const REACH: u32 = 8;

/// A value's change from one round to the next: `step`, shifted left by `shift`.
#[derive(Clone, Copy)]
pub(super) struct Stride {
    pub step: Value,
    pub shift: i64,
}

pub(super) fn of(function: &Function, value: Value) -> Option<Stride> {
    search(function, value, REACH).filter(|stride| (0..16).contains(&stride.shift))
}

fn search(function: &Function, value: Value, reach: u32) -> Option<Stride> {
    let inst = &function[value];
    let shifted = |operand: usize, by: i64| {
        let stride = search(function, inst.args[operand], reach.checked_sub(1)?)?;
        Some(Stride {
            shift: stride.shift + by,
            ..stride
        })
    };
    let count = || {
        function
            .constant(inst.args[1])
            .map(|count| (count % 64) as i64)
    };
    match inst.op {
        Op::Phi => {
            inst.args.iter().find_map(
                |&next| match (function[next].op, &function[next].args[..]) {
                    (Op::Add, &[own, step] | &[step, own]) if own == value => {
                        Some(Stride { step, shift: 0 })
                    }
                    _ => None,
                },
            )
        }
        Op::Add => shifted(0, 0).or_else(|| shifted(1, 0)),
        Op::SignExtend | Op::ZeroExtend | Op::Lo => shifted(0, 0),
        Op::Pack => shifted(0, 0).or_else(|| shifted(1, 32)),
        Op::Shl => shifted(0, count()?),
        Op::ShrS | Op::ShrU => shifted(0, -count()?),
        _ => None,
    }
}
