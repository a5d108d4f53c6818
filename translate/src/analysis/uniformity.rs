//! Which values are the same in every lane.

use crate::ir::{Function, Input, Inst, Op, Space, Terminator, Value};

/// The values of a function that are the same in every lane, active or not.
#[derive(Clone, Default)]
pub struct Uniformity {
    varying: Vec<bool>,
    uniform_axes: [bool; 3],
}

impl Uniformity {
    pub fn new(function: &Function) -> Self {
        Self::solve(function, false, [false; 3])
    }

    /// Like [`Self::new`], for a consumer that gives every lane the result of a load from a
    /// uniform address, whatever its mask.
    pub fn with_broadcast_loads(function: &Function) -> Self {
        Self::solve(function, true, [false; 3])
    }

    /// Like [`Self::with_broadcast_loads`], where a wave lies within one place on these axes.
    pub fn with_uniform_axes(function: &Function, axes: [bool; 3]) -> Self {
        Self::solve(function, true, axes)
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        !self.varying[value.index()]
    }

    /// Extends the analysis to the instructions made since, none of which may be a phi.
    pub(crate) fn extend(&mut self, function: &Function) {
        for inst in &function.insts[self.varying.len()..] {
            self.varying.push(self.varies(inst, false));
        }
    }

    fn solve(function: &Function, broadcast_loads: bool, uniform_axes: [bool; 3]) -> Self {
        let mut this = Uniformity {
            varying: vec![false; function.insts.len()],
            uniform_axes,
        };
        let mut changed = true;
        while changed {
            changed = false;
            // Lanes can have come different ways only in a function that branches per thread.
            let diverges = function.blocks.iter().any(
                |block| matches!(block.terminator, Terminator::Branch { cond, .. } if !this.is_uniform(cond)),
            );
            for value in function.values() {
                let inst = &function[value];
                if this.is_uniform(value)
                    && (diverges && inst.op == Op::Phi || this.varies(inst, broadcast_loads))
                {
                    this.varying[value.index()] = true;
                    changed = true;
                }
            }
        }
        this
    }

    fn varies(&self, inst: &Inst, broadcast_loads: bool) -> bool {
        let any_varies = |args: &[Value]| args.iter().any(|&arg| !self.is_uniform(arg));
        match inst.op {
            Op::Input(Input::LocalId(axis)) => !self.uniform_axes[usize::from(axis)],
            Op::Input(input) => matches!(input, Input::LaneId | Input::LaneLive),
            Op::Ballot | Op::Any | Op::ReadLane | Op::ReadFirstLane => false,
            Op::LaneBit | Op::WriteLane | Op::Atomic(..) | Op::Probe(_) | Op::Matrix(_) => true,
            Op::BufferAtomic(_) => true,
            Op::Load(access) | Op::BufferLoad(access)
                if access.coherent || matches!(access.space, Space::Private | Space::Flat) =>
            {
                true
            }
            Op::Load(_) if broadcast_loads => any_varies(&inst.args[1..]),
            Op::Active => inst.args.last().is_some_and(|&x| !self.is_uniform(x)),
            Op::Shuffle => inst.args.first().is_some_and(|&x| !self.is_uniform(x)),
            _ => any_varies(&inst.args),
        }
    }
}
