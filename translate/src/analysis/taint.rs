//! Follows a property of values forward through their uses.

use crate::ir::{Function, Value};

/// The values for which `is_source` holds, and those reached from them through `is_carrier`s.
pub fn tainted(
    function: &Function,
    is_source: impl Fn(Value) -> bool,
    is_carrier: impl Fn(Value) -> bool,
) -> Vec<bool> {
    let mut marked = vec![false; function.insts.len()];
    let mut carriers = Vec::new();
    for value in function.values() {
        if is_source(value) {
            marked[value.index()] = true;
        } else if is_carrier(value) {
            carriers.push(value);
        }
    }
    loop {
        let before = carriers.len();
        carriers.retain(|&value| {
            marked[value.index()] = function[value].args.iter().any(|arg| marked[arg.index()]);
            !marked[value.index()]
        });
        if carriers.len() == before {
            return marked;
        }
    }
}
