//! The loader's hooks: an image lives in device memory, and on the host until it is frozen. After
//! that, the host's copy of its code and constants is the code object itself.

use std::ptr::NonNull;
use std::sync::Arc;

use ironstone_code_object::{Error, LoaderContext, Result, TargetId};
use ironstone_core::{Command, Memory, VirtualGpu};
use ironstone_translate::isa::Family;

use crate::memory::{Allocation, Heap, Heaps};
use crate::queue::Queue;

const STAGING_BYTES: usize = 8 << 20;

pub(crate) struct Loader {
    pub heaps: Arc<Heaps>,
}

pub(crate) struct Segment {
    memory: Allocation,
    /// `None` once frozen.
    backing: Option<Vec<u8>>,
}

impl Loader {
    fn upload(&self, memory: &Allocation, bytes: &[u8]) -> ironstone_core::Result<()> {
        let _permit = self.heaps.gpu.enter()?;
        if memory.host().is_some() {
            // SAFETY: the segment is mapped, has the size of its backing store, and is not in use.
            unsafe { memory.start().write(bytes) };
            return Ok(());
        }
        let size = bytes.len().min(STAGING_BYTES) as u64;
        let staging = self.heaps.allocate(Heap::Staging, size, 1)?;
        let queue = Queue::new(&self.heaps)?;
        for (index, piece) in bytes.chunks(STAGING_BYTES).enumerate() {
            let copy = Command::Copy {
                destination: memory.address() + (index * STAGING_BYTES) as u64,
                source: staging.address(),
                size: piece.len() as u64,
            };
            // SAFETY: the piece fits the staging buffer, and both allocations outlive the wait.
            let tick = unsafe {
                staging.start().write(piece);
                queue.submit(&copy)?
            };
            queue.wait(tick, None)?;
        }
        Ok(())
    }
}

impl LoaderContext for Loader {
    type Segment = Segment;

    fn isa_supported(&self, isa: &TargetId) -> bool {
        Family::of(isa.processor().name()).is_some()
    }

    fn segment_allocate(&self, size: u64, align: u64) -> Result<Segment> {
        let memory = self.heaps.allocate(Heap::Device, size, align);
        let memory = memory.map_err(|error| match error {
            crate::error::Error::OutOfMemory => Error::OutOfMemory(size),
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

    fn segment_copy(&self, segment: &mut Segment, offset: u64, bytes: &[u8]) -> Result<()> {
        let backing = segment.backing.as_mut();
        let backing = backing.ok_or_else(|| Error::Context("the segment is frozen".into()))?;
        backing[offset as usize..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }

    fn segment_freeze(&self, segment: &mut Segment) -> Result<()> {
        let backing = segment.backing.take().unwrap_or_default();
        (self.upload(&segment.memory, &backing)).map_err(|error| Error::Context(error.to_string()))
    }

    fn segment_free(&self, segment: Segment) {
        drop(segment);
    }

    fn segment_device_address(&self, segment: &Segment) -> u64 {
        segment.memory.address()
    }

    fn segment_host_address(&self, segment: &Segment) -> Option<NonNull<u8>> {
        match &segment.backing {
            Some(backing) => NonNull::new(backing.as_ptr().cast_mut()),
            None => segment.memory.host(),
        }
    }
}

#[cfg(test)]
mod tests {
    use ironstone_code_object::{CodeObject, LoadedImage};

    use super::*;
    use crate::discover::Search;

    #[test]
    fn frozen_code_has_a_host_copy() {
        let heaps = crate::tests::best(Search::Validated).heaps().unwrap();
        let file = include_bytes!("../../code-object/tests/fixtures/v6.co");
        let object = CodeObject::parse(&file[..]).unwrap();
        let loaded = LoadedImage::load(Loader { heaps }, &object, |_| None).unwrap();
        let entry = object.kernel_by_index(0).unwrap().entry_address;
        let host = loaded.host_address(loaded.base() + entry).unwrap();
        // SAFETY: a kernel has an instruction at least, and the image lives.
        let instruction = unsafe { host.cast::<[u8; 4]>().read() };
        assert!(object.code_at(entry).unwrap().starts_with(&instruction));
    }
}
