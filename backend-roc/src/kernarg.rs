//! A ring of host memory for the bytes that a command needs until it completes.

use std::collections::VecDeque;

use ironstone_core::{Address, Memory, Result, Tick};

use crate::agent::Agent;
use crate::memory::Allocation;
use crate::timeline::Timeline;

const CHUNK_BYTES: usize = 64 << 10;

/// With this many chunks in flight, a launch waits for the oldest.
const MAX_CHUNKS: usize = 32;

/// No two commands share a cache line.
const MIN_ALIGNMENT: usize = 128;

struct Chunk {
    memory: Allocation,
    size: usize,
    used: usize,
    last_use: Tick,
}

impl Chunk {
    fn take(&mut self, size: usize, alignment: usize, tick: Tick) -> Option<Address> {
        let base = self.memory.address() as usize;
        let start = (base + self.used).next_multiple_of(alignment);
        let used = start - base + size;
        (used <= self.size).then(|| {
            (self.used, self.last_use) = (used, tick);
            start as Address
        })
    }
}

/// It starts empty, and grows only while the device is behind.
#[derive(Default)]
pub(crate) struct KernargRing {
    /// The oldest first.
    chunks: VecDeque<Chunk>,
}

impl KernargRing {
    /// Copies `bytes` to where the device can read them until `tick`, which is the next one.
    pub(crate) fn place(
        &mut self,
        bytes: &[u8],
        alignment: usize,
        tick: Tick,
        (agent, timeline): (&Agent, &Timeline),
    ) -> Result<Address> {
        let alignment = alignment.max(MIN_ALIGNMENT);
        // Kernels load their arguments in blocks that can reach past the last.
        let size = bytes.len().max(1).next_multiple_of(MIN_ALIGNMENT);
        let address = loop {
            match self
                .chunks
                .back_mut()
                .and_then(|chunk| chunk.take(size, alignment, tick))
            {
                Some(address) => break address,
                None => self.advance(size + alignment, tick, agent, timeline)?,
            }
        };
        // SAFETY: the range lies in a chunk of host memory, and no command uses it.
        unsafe { (address as *mut u8).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(address)
    }

    /// Puts an empty chunk of at least `size` bytes at the back.
    #[cold]
    fn advance(
        &mut self,
        size: usize,
        tick: Tick,
        agent: &Agent,
        timeline: &Timeline,
    ) -> Result<()> {
        let mut free = None;
        // One command may fill several chunks, which it keeps.
        if let Some(oldest) = self.chunks.front().filter(|chunk| chunk.last_use < tick) {
            let must_wait = self.chunks.len() >= MAX_CHUNKS;
            if timeline.wait(oldest.last_use, (!must_wait).then(Default::default))? {
                free = self.chunks.pop_front().filter(|chunk| chunk.size >= size);
            }
        }
        let size = free
            .as_ref()
            .map_or(size.max(CHUNK_BYTES), |chunk| chunk.size);
        let memory = match free {
            Some(chunk) => chunk.memory,
            None => Allocation::on_host(agent.runtime, agent.kernarg_pool, size as u64)?,
        };
        self.chunks.push_back(Chunk {
            memory,
            size,
            used: 0,
            last_use: 0,
        });
        Ok(())
    }
}
