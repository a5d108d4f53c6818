//! How a workgroup's lanes are placed on a GPU's threads, which Vulkan calls invocations.
//!
//! An invocation holds `parts` lanes of each value that is not uniform. Part `p` of invocation
//! `i` is lane `p * subgroup_size + i`.

use serde::{Deserialize, Serialize};

/// How work-items map to invocations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Lowering {
    /// An invocation is a work-item, and the subgroup size does not matter.
    PerThread,
    /// A subgroup is a wave. The pipeline must require full subgroups of
    /// the device's size.
    WholeWave,
}

/// Where a device promises that the threads of a subgroup meet again after they branch apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Reconvergence {
    /// At the end of a construct that the whole workgroup entered together. Core Vulkan has only this.
    #[default]
    Workgroup,
    /// At the end of one that the whole subgroup entered together.
    Subgroup,
    /// At the end of any.
    Maximal,
}

#[derive(Clone, Copy)]
pub(crate) struct LaneMap {
    pub lowering: Lowering,
    pub subgroup_size: u32,
    pub parts: u32,
    /// The waves of a workgroup.
    pub waves: u32,
}

impl LaneMap {
    pub fn new(lowering: Lowering, wave_size: u32, subgroup_size: u32, work_items: u32) -> Self {
        let (subgroup_size, wave_size) = match lowering {
            Lowering::PerThread => (1, 1),
            Lowering::WholeWave => (subgroup_size, wave_size),
        };
        LaneMap {
            lowering,
            subgroup_size,
            parts: wave_size / subgroup_size,
            waves: work_items.div_ceil(wave_size),
        }
    }

    pub fn wave_size(&self) -> u32 {
        self.subgroup_size * self.parts
    }

    pub fn invocations(&self) -> u32 {
        self.subgroup_size * self.waves
    }

    /// The lanes of a workgroup, with those that hold no work-item.
    pub fn lanes(&self) -> u32 {
        self.wave_size() * self.waves
    }

    /// A local ID is the lane's index over a stride, modulo a size where it can reach that.
    /// `None` if it is always zero.
    pub fn stride_and_size(&self, sizes: [u32; 3], axis: u8) -> Option<(u32, Option<u32>)> {
        let (stride, size) = (
            sizes[..axis.into()].iter().product::<u32>(),
            sizes[usize::from(axis)],
        );
        (size > 1).then(|| (stride, (stride * size != self.lanes()).then_some(size)))
    }
}
