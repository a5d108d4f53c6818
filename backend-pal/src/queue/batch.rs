//! A command buffer, with the memory that lives as long as its commands run.

use std::sync::Arc;

use ash::vk;
use ironstone_backend_gpu::trap_message;
use ironstone_core::Tick;
use ironstone_translate::assertion::Status;
use ironstone_translate::lift::KernelCode;

use crate::error::{During, Error, Result};
use crate::memory::{Allocation, Heap, Heaps, Location};

/// The most commands in one batch.
pub(super) const MAX_COMMANDS: usize = 128;

/// The unit in which a batch takes memory for arguments and fill patterns.
pub(super) const CHUNK_BYTES: u64 = 32 << 10;

/// The alignment of what shares a chunk.
const UPLOAD_ALIGNMENT: u64 = 128;

pub(super) struct Batch {
    heaps: Arc<Heaps>,
    pool: vk::CommandPool,
    pub commands: vk::CommandBuffer,
    pub tick: Tick,
    pub length: usize,
    /// Whether it has begun, and holds nothing yet.
    pub is_blank: bool,
    /// Kept from one use of the batch to the next, so that a warm launch allocates nothing.
    chunks: Vec<Allocation>,
    chunk: usize,
    chunk_used: u64,
    /// A status for each launch that can trap, and their kernels.
    statuses: Option<Allocation>,
    watched: Vec<Arc<KernelCode>>,
    /// Freed when the batch has run.
    pub retired: Vec<Allocation>,
}

impl Batch {
    pub fn new(heaps: &Arc<Heaps>) -> Result<Self> {
        let gpu = &heaps.gpu;
        let info = vk::CommandPoolCreateInfo::default()
            .flags(vk::CommandPoolCreateFlags::TRANSIENT)
            .queue_family_index(gpu.adapter.queue_family);
        // SAFETY: the family is the one that the device was made with.
        let pool = unsafe { gpu.raw.create_command_pool(&info, None) };
        let mut batch = Self {
            heaps: heaps.clone(),
            pool: pool.during("vkCreateCommandPool")?,
            commands: vk::CommandBuffer::null(),
            tick: 0,
            length: 0,
            is_blank: false,
            chunks: Vec::new(),
            chunk: 0,
            chunk_used: 0,
            statuses: None,
            watched: Vec::new(),
            retired: Vec::new(),
        };
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(batch.pool)
            .command_buffer_count(1);
        // SAFETY: the pool is this batch's alone.
        let buffers = unsafe { gpu.raw.allocate_command_buffers(&info) };
        batch.commands = buffers.during("vkAllocateCommandBuffers")?[0];
        Ok(batch)
    }

    /// Starts recording, unless it is blank. Whatever the batch held before has run.
    pub fn begin(&mut self) -> Result<()> {
        if self.is_blank {
            return Ok(());
        }
        (self.length, self.chunk, self.chunk_used) = (0, 0, 0);
        self.watched.clear();
        let device = &self.heaps.gpu.raw;
        let info = vk::CommandBufferBeginInfo::default()
            .flags(vk::CommandBufferUsageFlags::ONE_TIME_SUBMIT);
        // SAFETY: the pool is this batch's alone, and its command buffer is not pending.
        unsafe {
            (device.reset_command_pool(self.pool, vk::CommandPoolResetFlags::empty()))
                .during("vkResetCommandPool")?;
            (device.begin_command_buffer(self.commands, &info)).during("vkBeginCommandBuffer")?;
        }
        self.is_blank = true;
        Ok(())
    }

    /// Copies bytes to where this batch's commands can read them.
    pub fn upload(&mut self, bytes: &[u8]) -> Result<Location> {
        self.upload_aligned(bytes, 1)
    }

    pub fn upload_aligned(&mut self, bytes: &[u8], alignment: u64) -> Result<Location> {
        let size = (bytes.len() as u64).next_multiple_of(UPLOAD_ALIGNMENT);
        let location = if size > CHUNK_BYTES || alignment > UPLOAD_ALIGNMENT {
            let own = self.heaps.allocate(Heap::Arguments, size, alignment)?;
            self.retired.push_mut(own).start()
        } else {
            if self.chunk_used + size > CHUNK_BYTES {
                (self.chunk, self.chunk_used) = (self.chunk + 1, 0);
            }
            if self.chunk == self.chunks.len() {
                let chunk = self.heaps.allocate(Heap::Arguments, CHUNK_BYTES, 1)?;
                self.chunks.push(chunk);
            }
            self.chunk_used += size;
            self.chunks[self.chunk].start().add(self.chunk_used - size)
        };
        // SAFETY: the heap is mapped, and the room was set aside just now.
        unsafe { location.write(bytes) };
        Ok(location)
    }

    /// The address of a zeroed status through which one launch of `kernel` reports a trap.
    pub fn watch(&mut self, kernel: &Arc<KernelCode>) -> Result<u64> {
        const BYTES: usize = size_of::<Status>();
        let statuses = match &mut self.statuses {
            Some(statuses) => statuses,
            none => {
                let size = (BYTES * MAX_COMMANDS) as u64;
                none.insert((self.heaps).allocate(Heap::Staging, size, 1)?)
            }
        };
        let status = statuses.start().add((BYTES * self.watched.len()) as u64);
        self.watched.push(kernel.clone());
        // SAFETY: the heap is mapped, and has a status for each command of a batch.
        unsafe { status.write(&[0; BYTES]) };
        Ok(status.address)
    }

    /// Lets go of what the batch needed while it ran, and reports its first trap.
    pub fn finish(&mut self) -> Result<()> {
        self.retired.clear();
        let Some(statuses) = self.statuses.as_ref().and_then(|all| all.start().host) else {
            return Ok(());
        };
        for (index, kernel) in self.watched.drain(..).enumerate() {
            // SAFETY: `watch` wrote this status, and the device is done with it.
            let status = unsafe { (statuses as *const Status).add(index).read_volatile() };
            if let Some(message) = trap_message(&status, &kernel) {
                return Err(Error::Trap(message));
            }
        }
        Ok(())
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let Ok(_permit) = self.heaps.gpu.adapter.permit() else {
            return;
        };
        // SAFETY: a queue drops its batches only when none is pending.
        unsafe { self.heaps.gpu.raw.destroy_command_pool(self.pool, None) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::discover::Search;

    #[test]
    fn arguments_get_the_alignment_that_they_ask_for() {
        let heaps = crate::tests::best(Search::Validated).heaps().unwrap();
        let mut batch = Batch::new(&heaps).unwrap();
        for alignment in [8, 256, 256, 128, 4096] {
            let location = batch.upload_aligned(&[1; 8], alignment).unwrap();
            assert_eq!(location.address % alignment, 0);
        }
    }
}
