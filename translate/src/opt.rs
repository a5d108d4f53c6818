//! The optimiser: from what the lifter wrote to what the code generators read.

use crate::ir::Function;

/// What is known of every launch that the result will serve.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
pub struct Assumptions {
    /// The size of every workgroup of the dispatch: none is partial.
    pub workgroup_size: Option<[u32; 3]>,
    /// Every lane holds a thread. This also follows from a suitable `workgroup_size`.
    pub full_waves: bool,
}

/// Simplifies `function`, and removes flat accesses and the lifter's own operations.
pub fn optimise(_function: &mut Function, _assumptions: &Assumptions) {}

/// Rewrites an optimised function whose [`Function::exchanges_registers`] is false for waves of
/// one lane. No cross-lane operation is left, and branch conditions are per thread.
pub fn to_single_lane(_function: &mut Function) {}
