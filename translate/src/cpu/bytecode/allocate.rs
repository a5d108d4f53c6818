//! Linear-scan register allocation, so that a wave's registers stay in the first cache.
//!
//! A register is live from its first write to its last use, and through each loop that starts in
//! between. An instruction's results never share a place with its operands.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::select::Selected;
use super::{REGISTER_BYTES, Register, Step};

/// Replaces each register's number by its offset. Returns the size of a bank.
pub(super) fn registers(selected: &mut Selected) -> usize {
    let Selected {
        steps, registers, ..
    } = selected;
    let mut last_use = vec![0; selected.register_count];
    let mut loop_end = vec![0; steps.len()];
    for (position, step) in steps.iter_mut().enumerate() {
        if let Some(to) = step.target().filter(|&to| to <= position) {
            loop_end[to] = position;
        }
        variables_of(step, registers).for_each(|it| last_use[*it as usize] = position);
    }

    // The offset of each, and where it is first written.
    let mut places: Vec<Option<(Register, usize)>> = vec![None; last_use.len()];
    let (mut free, mut bank_bytes) = (Vec::new(), 0);
    let (mut live, mut open_loops) = (BinaryHeap::new(), Vec::new());
    for (position, step) in steps.iter_mut().enumerate() {
        for register in variables_of(step, registers) {
            let number = *register as usize;
            let allocate = || {
                live.push(Reverse((last_use[number], number)));
                let offset = free.pop().unwrap_or_else(|| {
                    bank_bytes += REGISTER_BYTES;
                    (bank_bytes - REGISTER_BYTES) as Register
                });
                (offset, position)
            };
            *register = places[number].get_or_insert_with(allocate).0;
        }
        open_loops.push(position);
        open_loops.retain(|&start| loop_end[start] > position);
        while let Some(&Reverse((_, number))) = live.peek().filter(|it| it.0.0 <= position) {
            live.pop();
            let (offset, written) = places[number].expect("a live register has a place");
            let entered_since = open_loops.iter().filter(|&&start| start > written);
            match entered_since.map(|&start| loop_end[start]).max() {
                Some(end) => live.push(Reverse((end, number))),
                None => free.push(offset),
            }
        }
    }
    bank_bytes
}

/// The registers of a step that are not constants.
fn variables_of<'a>(
    step: &'a mut Step,
    registers: &'a mut [Register],
) -> impl Iterator<Item = &'a mut Register> {
    let all = match step {
        Step::Run(_, start, end) => &mut registers[*start as usize..*end as usize],
        Step::JumpUnless(cond, _) => std::slice::from_mut(cond),
        _ => &mut [],
    };
    all.iter_mut().filter(|it| **it >= 0)
}
