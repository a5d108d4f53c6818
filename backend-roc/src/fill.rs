//! Fills, which HSA offers only as a blocking call that repeats a word.
//!
//! That call suits the host alone. ROCr runs it on the queue that also serves its asynchronous
//! copies, where it could end up behind a copy that waits for it. So a GPU without
//! [kernels](crate::blit) for it fills by copies: a tile of the pattern, and then [`doublings`].

use std::ffi::c_void;
use std::sync::Arc;

use ironstone_core::{Address, Result};
use ironstone_hsa_sys::*;

use crate::health::Health;
use crate::runtime::{Runtime, call};
use crate::signal::Signal;

/// The most bytes that are written out on the host. Every pattern's length divides it.
pub(crate) const TILE_BYTES: usize = 4096;

/// The copies from the destination's start that spread its first tile over `size` bytes, each as
/// its offset and size.
pub(crate) fn doublings(size: u64) -> impl Iterator<Item = (u64, u64)> {
    std::iter::successors(Some(TILE_BYTES as u64), |filled| filled.checked_mul(2))
        .take_while(move |&filled| filled < size)
        .map(move |filled| (filled, filled.min(size - filled)))
}

#[derive(Clone, Copy)]
pub(crate) struct Fill {
    destination: Address,
    size: u64,
    /// The pattern, repeated.
    bytes: [u8; 128],
}

impl Fill {
    pub(crate) fn new(destination: Address, size: u64, pattern: &[u8]) -> Self {
        let mut bytes = [0; 128];
        bytes
            .chunks_exact_mut(pattern.len())
            .for_each(|chunk| chunk.copy_from_slice(pattern));
        Fill {
            destination,
            size,
            bytes,
        }
    }

    /// How the destination starts.
    pub(crate) fn tile(&self) -> [u8; TILE_BYTES] {
        let mut tile = [0; TILE_BYTES];
        tile.as_chunks_mut().0.fill(self.bytes);
        tile
    }

    fn repeats_every(&self, period: usize) -> bool {
        self.bytes[period..] == self.bytes[..self.bytes.len() - period]
    }

    /// Fills the destination, and returns when that is done.
    ///
    /// # Safety
    /// The destination is valid, and no command is using it.
    pub(crate) unsafe fn run(&self, runtime: &Runtime) -> Result<()> {
        let copy = |offset: u64, source: *const u8, size: u64| {
            let destination = (self.destination + offset) as *mut c_void;
            // SAFETY: each use stays within the destination and the source.
            unsafe {
                call!(
                    runtime,
                    hsa_memory_copy(destination, source.cast(), size as usize)
                )
            }
        };
        if self.size > TILE_BYTES as u64 && self.repeats_every(4) {
            let head = self.destination.next_multiple_of(4) - self.destination;
            let words = (self.size - head) / 4;
            let body = &self.bytes[head as usize..];
            let word = u32::from_ne_bytes([body[0], body[1], body[2], body[3]]);
            let start = (self.destination + head) as *mut c_void;
            // SAFETY: the words lie within the destination.
            unsafe { call!(runtime, hsa_amd_memory_fill(start, word, words as usize)) }?;
            copy(0, self.bytes.as_ptr(), head)?;
            return copy(head + words * 4, body.as_ptr(), (self.size - head) % 4);
        }
        copy(0, self.tile().as_ptr(), self.size.min(TILE_BYTES as u64))?;
        doublings(self.size)
            .try_for_each(|(offset, size)| copy(offset, self.destination as _, size))
    }

    /// Has the runtime's own thread run the fill when `ready` reaches 0, then set `done` to 0.
    ///
    /// # Safety
    /// The destination is valid, and unused by others, from then until `done` is set.
    pub(crate) unsafe fn run_after(
        self,
        runtime: &'static Runtime,
        ready: &Signal,
        done: Arc<Signal>,
        health: Arc<Health>,
    ) -> Result<()> {
        let pending = Box::into_raw(Box::new(Pending {
            fill: self,
            runtime,
            done,
            health,
        }));
        let (zero, handler) = (HSA_SIGNAL_CONDITION_EQ, Some(run_pending as _));
        // SAFETY: the handler takes the box back, or else it is taken back here.
        unsafe {
            call!(
                runtime,
                hsa_amd_signal_async_handler(ready.handle(), zero, 0, handler, pending.cast())
            )
            .inspect_err(|_| drop(Box::from_raw(pending)))
        }
    }
}

struct Pending {
    fill: Fill,
    runtime: &'static Runtime,
    done: Arc<Signal>,
    health: Arc<Health>,
}

unsafe extern "C" fn run_pending(_: hsa_signal_value_t, pending: *mut c_void) -> bool {
    // SAFETY: made by `run_after`, and returning false makes this the only call.
    let pending = unsafe { Box::from_raw(pending.cast::<Pending>()) };
    // SAFETY: promised to `run_after`.
    match unsafe { pending.fill.run(pending.runtime) } {
        Ok(()) => pending.done.store(0),
        Err(error) => pending.health.fail(error),
    }
    false
}
