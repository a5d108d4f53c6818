//! What programs need of a Vulkan device: memory for their images, and pipelines for their kernels.

use std::sync::Arc;

use ironstone_backend_gpu::{Gpu, Variant, failure, translate};
use ironstone_compiler::Cache;
use ironstone_core::messages::Notice;
use ironstone_core::{Address, Command, Memory, Result, VirtualGpu};
use ironstone_translate::Preconditions;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::LoadedImages;
use ironstone_translate::simt::{Launch, Selection};

use crate::gpu::expect_compilation;
use crate::memory::{Allocation, Heap, Heaps};
use crate::pipeline::Pipeline;
use crate::queue::Queue;

const STAGING_BYTES: usize = 8 << 20;

impl Gpu for Heaps {
    type Memory = Allocation;
    type Variant = Pipeline;

    fn allocate_segment(self: &Arc<Self>, size: u64, alignment: u64) -> Result<Allocation> {
        (self.allocate(Heap::Device, size, alignment)).map_err(|error| error.allocating(size))
    }

    fn upload(self: &Arc<Self>, memory: &Allocation, bytes: &[u8]) -> Result<()> {
        let _permit = self.gpu.enter()?;
        if memory.host().is_some() {
            // SAFETY: the segment is mapped, has the size of its backing store, and is not in use.
            unsafe { memory.start().write(bytes) };
            return Ok(());
        }
        let size = bytes.len().min(STAGING_BYTES) as u64;
        let staging = self.allocate(Heap::Staging, size, 1)?;
        let queue = Queue::new(self)?;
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

    fn allocation_of(&self, address: Address) -> Option<Address> {
        self.start_of(address)
    }

    fn images(&self) -> &LoadedImages {
        &self.gpu.images
    }

    fn max_work_group_size(&self) -> u32 {
        self.gpu.adapter.max_work_group_size()
    }

    fn build(self: &Arc<Self>, code: &KernelCode, launch: &Launch) -> Result<Pipeline> {
        let _permit = expect_compilation(&self.gpu.adapter)?;
        let (name, cache) = (&code.kernel().name, Cache::global());
        let _notice = Notice::of_kernel(name, "Vulkan");
        let (shader, notes) = translate("spirv", code, &self.gpu.target(), launch, cache)?;
        notes.log_remarks();
        let mut pipeline =
            Pipeline::new(&self.gpu, shader, cache).map_err(|error| match error {
                crate::error::Error::Call { .. } => failure(name, error),
                error => error.into(),
            })?;
        pipeline.preconditions = notes.preconditions;
        Ok(pipeline)
    }
}

impl Variant for Pipeline {
    fn selection(&self) -> &Selection {
        &self.shader.selection
    }

    fn preconditions(&self) -> &Preconditions {
        &self.preconditions
    }
}

#[cfg(test)]
mod tests {
    use ironstone_backend_gpu::Loader;
    use ironstone_code_object::{CodeObject, LoadedImage};

    use crate::discover::Search;

    #[test]
    fn frozen_code_has_a_host_copy() {
        let heaps = crate::tests::best(Search::Validated).heaps().unwrap();
        let file = include_bytes!("../../code-object/tests/fixtures/v6.co");
        let object = CodeObject::parse(&file[..]).unwrap();
        let loaded = LoadedImage::load(Loader(heaps), &object, |_| None).unwrap();
        let entry = object.kernel_by_index(0).unwrap().entry_address;
        let host = loaded.host_address(loaded.base() + entry).unwrap();
        // SAFETY: a kernel has an instruction at least, and the image lives.
        let instruction = unsafe { host.cast::<[u8; 4]>().read() };
        assert!(object.code_at(entry).unwrap().starts_with(&instruction));
    }
}
