//! The loader's hooks: an image lives in device memory, and on the host until it is frozen. After
//! that, the host's copy of its code and constants is the code object itself.

use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_code_object::{Error, LoaderContext, Result, TargetId};
use ironstone_core::Memory;
use ironstone_translate::isa::Family;

use crate::Gpu;

pub struct Loader<G>(pub Arc<G>);

pub struct Segment<M> {
    memory: M,
    /// `None` once frozen.
    backing: Option<Vec<u8>>,
}

#[doc(hidden)]
impl<G: Gpu> LoaderContext for Loader<G> {
    type Segment = Segment<G::Memory>;

    fn isa_supported(&self, isa: &TargetId) -> bool {
        Family::of(isa.processor().name()).is_some()
    }

    fn segment_allocate(&self, size: u64, align: u64) -> Result<Self::Segment> {
        let memory = self.0.allocate_segment(size, align);
        let memory = memory.map_err(|error| match error {
            ironstone_core::Error::OutOfMemory { .. } => Error::OutOfMemory(size),
            error => Error::Context(error.to_string()),
        })?;
        let mut backing = Vec::new();
        (backing.try_reserve_exact(size as usize)).map_err(|_| Error::OutOfMemory(size))?;
        backing.resize(size as usize, 0);
        Ok(Segment {
            memory,
            backing: Some(backing),
        })
    }

    fn segment_copy(&self, segment: &mut Self::Segment, offset: u64, bytes: &[u8]) -> Result<()> {
        let backing = segment.backing.as_mut();
        let backing = backing.ok_or_else(|| Error::Context("the segment is frozen".into()))?;
        backing[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn segment_freeze(&self, segment: &mut Self::Segment) -> Result<()> {
        let backing = segment.backing.take().unwrap_or_default();
        (self.0.upload(&segment.memory, &backing))
            .map_err(|error| Error::Context(error.to_string()))
    }

    fn segment_free(&self, segment: Self::Segment) {
        drop(segment);
    }

    fn segment_device_address(&self, segment: &Self::Segment) -> u64 {
        segment.memory.address()
    }

    fn segment_host_address(&self, segment: &Self::Segment) -> Option<NonNull<u8>> {
        match &segment.backing {
            Some(backing) => NonNull::new(backing.as_ptr().cast_mut()),
            None => segment.memory.host(),
        }
    }
}
