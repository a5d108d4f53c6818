//! Copies and fills.

use ash::vk;

use super::batch::CHUNK_BYTES;
use super::recorder::{Recorder, Stage};
use crate::error::Result;
use crate::memory::Location;

/// How much of a long pattern the host writes out before the device starts doubling it.
const SEED_BYTES: u64 = CHUNK_BYTES / 8;

impl Recorder {
    pub fn copy(&mut self, to: Location, from: Location, size: u64) -> Result<()> {
        let commands = self.begin_transfer(to)?;
        self.record_copy(commands, to, from, size);
        Ok(())
    }

    pub fn fill(&mut self, to: Location, size: u64, mut pattern: &[u8]) -> Result<()> {
        while let (first, second) = pattern.split_at(pattern.len() / 2)
            && first == second
        {
            pattern = first;
        }
        if pattern.len() <= 4 {
            self.fill_words(to, size, pattern)
        } else {
            self.fill_by_doubling(to, size, pattern)
        }
    }

    /// Vulkan fills only whole, aligned words, so the bytes at either end are copied.
    fn fill_words(&mut self, to: Location, size: u64, pattern: &[u8]) -> Result<()> {
        let bytes: [u8; 8] = std::array::from_fn(|index| pattern[index % pattern.len()]);
        let head = (to.offset.wrapping_neg() % 4).min(size);
        let body = (size - head) / 4 * 4;
        let tail = size - head - body;
        let ends = (head + tail > 0).then(|| self.batch()?.upload(&bytes));
        let ends = ends.transpose()?;

        let commands = self.begin_transfer(to)?;
        if body > 0 {
            let word = (u64::from_le_bytes(bytes) >> (8 * head)) as u32;
            // SAFETY: the command buffer is recording, and the range is aligned and in the buffer.
            unsafe {
                (self.device()).cmd_fill_buffer(commands, to.buffer, to.offset + head, body, word);
            }
        }
        if let Some(source) = ends {
            self.record_copy(commands, to, source, head);
            self.record_copy(commands, to.add(head + body), source.add(head), tail);
        }
        Ok(())
    }

    fn fill_by_doubling(&mut self, to: Location, size: u64, pattern: &[u8]) -> Result<()> {
        let mut filled = size.min(SEED_BYTES);
        let seed = pattern.repeat(filled as usize / pattern.len());
        let seed = self.batch()?.upload(&seed)?;
        self.copy(to, seed, filled)?;
        while filled < size {
            let step = filled.min(size - filled);
            self.copy(to.add(filled), to, step)?;
            filled += step;
        }
        Ok(())
    }

    fn begin_transfer(&mut self, to: Location) -> Result<vk::CommandBuffer> {
        self.writes_for_host |= to.host.is_some();
        self.begin(Stage::Transfer)
    }

    fn record_copy(&self, commands: vk::CommandBuffer, to: Location, from: Location, size: u64) {
        if size == 0 {
            return;
        }
        let region = [vk::BufferCopy {
            src_offset: from.offset,
            dst_offset: to.offset,
            size,
        }];
        // SAFETY: the command buffer is recording, and the ranges are apart and in their buffers.
        unsafe { (self.device()).cmd_copy_buffer(commands, from.buffer, to.buffer, &region) };
    }
}
