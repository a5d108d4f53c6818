//! What the backends share that translate kernels for another vendor's GPU: loading code objects,
//! choosing and caching a launch's translation, and supplying its inputs.
//!
//! This crate serves Ironstone's backends. It is not part of the stable interface.

mod grid;
mod inputs;
mod kernel;
mod program;
mod segment;
mod translation;

use std::sync::Arc;

use ironstone_core::{Address, Dispatch, Memory, Result};
use ironstone_translate::Preconditions;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::LoadedImages;
use ironstone_translate::simt::{Launch, Selection};

pub use crate::grid::{Groups, regions};
pub use crate::inputs::{Inputs, QUEUE_BYTES, trap_message};
pub use crate::kernel::{Kernel, Plan, launch_of};
pub use crate::program::Program;
pub use crate::segment::Loader;
pub use crate::translation::{failure, translate};

/// An open device, as its programs need it.
pub trait Gpu: Send + Sync + 'static {
    type Memory: Memory;
    type Variant: Variant;

    /// Device memory for a code object.
    fn allocate_segment(self: &Arc<Self>, size: u64, alignment: u64) -> Result<Self::Memory>;

    /// Fills a segment that no kernel uses yet, and returns when that is done.
    fn upload(self: &Arc<Self>, segment: &Self::Memory, bytes: &[u8]) -> Result<()>;

    /// The start of the allocation that holds `address`.
    fn allocation_of(&self, address: Address) -> Option<Address>;

    fn images(&self) -> &LoadedImages;

    fn max_work_group_size(&self) -> u32;

    /// Whether the dispatch [is short](Launch::is_short), on a GPU where that matters.
    fn is_short(&self, _dispatch: &Dispatch<'_>) -> bool {
        false
    }

    /// The dispatch's [`Launch::resident_workgroups`].
    fn resident_work_groups(&self, _dispatch: &Dispatch<'_>) -> u32 {
        0
    }

    /// Translates a kernel, and has the driver compile it.
    fn build(self: &Arc<Self>, code: &KernelCode, launch: &Launch) -> Result<Self::Variant>;
}

/// A kernel, compiled for one kind of launch.
pub trait Variant: Send + Sync + 'static {
    fn selection(&self) -> &Selection;

    fn preconditions(&self) -> &Preconditions;

    /// Whether it may wait for another kernel, which the device could run beside it.
    fn may_wait(&self) -> bool {
        false
    }
}
