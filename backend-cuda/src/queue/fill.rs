//! Fills, with a pattern of any length at any address.

use cudarc::driver::sys;
use ironstone_core::{Address, Result};

use super::State;
use crate::context::Stream;

/// A long pattern is repeated on the host up to this size, and then doubled on the device.
const SEED_BYTES: u64 = 4096;

impl State {
    /// # Safety
    /// The range stays valid until the current tick.
    pub unsafe fn fill(
        &mut self,
        stream: &Stream,
        start: Address,
        size: u64,
        pattern: &[u8],
    ) -> Result<()> {
        let repeats_after = |length: usize| {
            pattern
                .iter()
                .eq(pattern.iter().take(length).cycle().take(pattern.len()))
        };
        let fits =
            |length: usize| repeats_after(length) && (start | size).is_multiple_of(length as u64);
        let word = u32::from_le_bytes(std::array::from_fn(|at| pattern[at % pattern.len()]));
        if let Some(length) = [4, 2, 1].into_iter().find(|&it| fits(it)) {
            let count = size as usize / length;
            // SAFETY: the caller's promise.
            return stream.call("filling", |stream| unsafe {
                match length {
                    4 => sys::cuMemsetD32Async(start, word, count, stream),
                    2 => sys::cuMemsetD16Async(start, word as u16, count, stream),
                    _ => sys::cuMemsetD8Async(start, word as u8, count, stream),
                }
            });
        }
        let seed = pattern.repeat(size.min(SEED_BYTES) as usize / pattern.len());
        let mut source = (self.uploads).add(&stream.context, &seed, 1, self.timeline.submitted)?;
        let (mut filled, mut step) = (0, seed.len() as u64);
        while filled < size {
            // SAFETY: both ranges are within the caller's, or the seed.
            stream.call("filling", |stream| unsafe {
                sys::cuMemcpyAsync(start + filled, source, step as usize, stream)
            })?;
            filled += step;
            (source, step) = (start, filled.min(size - filled));
        }
        Ok(())
    }
}
