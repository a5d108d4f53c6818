//! Pinned memory for the few bytes that a command reads, and that the host made for it.

use std::collections::VecDeque;
use std::sync::Arc;

use ironstone_core::{Address, Memory, Result, Tick};

use crate::context::Context;
use crate::memory::Allocation;

const CHUNK_BYTES: u64 = 64 << 10;
const LEAST_ALIGNMENT: u64 = 64;

struct Chunk {
    memory: Allocation,
    size: u64,
    used: u64,
    last_reader: Tick,
}

/// The chunk that is being filled is the last. None is freed, as that would wait for the whole GPU.
#[derive(Default)]
pub(super) struct Uploads {
    chunks: VecDeque<Chunk>,
    reached: Tick,
}

impl Uploads {
    /// The address of a copy of `bytes` that lasts until `tick`.
    pub fn add(
        &mut self,
        context: &Arc<Context>,
        bytes: &[u8],
        alignment: u64,
        tick: Tick,
    ) -> Result<Address> {
        let alignment = alignment.max(LEAST_ALIGNMENT);
        let room = bytes.len() as u64 + alignment;
        let mut chunk = match self
            .chunks
            .pop_back_if(|last| last.used + room <= last.size)
        {
            Some(last) => last,
            None => self.empty_chunk(context, room)?,
        };
        let address = (chunk.memory.address() + chunk.used).next_multiple_of(alignment);
        let offset = address - chunk.memory.address();
        if let Some(start) = chunk.memory.host() {
            // SAFETY: the chunk has room, which no command reads yet.
            unsafe {
                start
                    .add(offset as usize)
                    .as_ptr()
                    .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        }
        (chunk.used, chunk.last_reader) = (offset + bytes.len() as u64, tick);
        self.chunks.push_back(chunk);
        Ok(address)
    }

    pub fn retire(&mut self, reached: Tick) {
        self.reached = reached;
    }

    fn empty_chunk(&mut self, context: &Arc<Context>, room: u64) -> Result<Chunk> {
        let is_free = |chunk: &Chunk| chunk.last_reader <= self.reached && chunk.size >= room;
        let free = self.chunks.iter().position(is_free);
        if let Some(chunk) = free.and_then(|index| self.chunks.remove(index)) {
            return Ok(Chunk { used: 0, ..chunk });
        }
        let size = room.max(CHUNK_BYTES);
        Ok(Chunk {
            memory: Allocation::pinned(context, size)?,
            size,
            used: 0,
            last_reader: 0,
        })
    }
}
