//! Where the machine instructions of a trace are in the lifted function.

use ironstone_translate::ir::{Function, Value};
use ironstone_translate::lift::Trace;
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) struct Steps {
    /// The index of each step, by its mark.
    pub by_mark: FxHashMap<Value, usize>,
    /// The steps that start in each block, in order.
    pub in_blocks: Vec<Vec<usize>>,
    /// The memory accesses that each step was lifted to, in the block where it starts.
    pub accesses: Vec<Vec<Value>>,
}

impl Steps {
    pub fn new(function: &Function, trace: &Trace) -> Steps {
        let mut this = Steps {
            by_mark: trace.steps.iter().map(|step| step.mark).zip(0..).collect(),
            in_blocks: vec![Vec::new(); function.blocks.len()],
            accesses: vec![Vec::new(); trace.steps.len()],
        };
        for (block, steps) in function.blocks.iter().zip(&mut this.in_blocks) {
            for &value in &block.body {
                steps.extend(this.by_mark.get(&value));
                if let Some(&step) = steps.last()
                    && function[value].op.space().is_some()
                {
                    this.accesses[step].push(value);
                }
            }
        }
        this
    }
}

pub(crate) fn remove_marks(
    function: &mut Function,
    trace: &Trace,
    is_unwanted: impl Fn(Value) -> bool,
) {
    let steps = trace.steps.iter().map(|step| step.mark);
    let marks = steps.chain(trace.updates.iter().map(|it| it.mark));
    let unwanted = FxHashSet::from_iter(marks.filter(|&mark| is_unwanted(mark)));
    for block in &mut function.blocks {
        block.body.retain(|value| !unwanted.contains(value));
    }
}
