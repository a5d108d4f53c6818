//! Copies and fills, large ones on all cores.

use std::sync::atomic::Ordering::SeqCst;

use smallvec::SmallVec;

use crate::engine;
use crate::host::timestamp;
use crate::signal::{Condition, Signal};
use crate::watch::{self, Action};
use crate::worker::Worker;

/// One core moves less than this before a second has woken up.
const WORTH_SHARING: usize = 1 << 20;

/// The smallest share of a large transfer.
const MIN_PIECE: usize = 256 << 10;

static THREAD: Worker<Box<Transfer>> = Worker::new("hsa-copies", |transfer| transfer.run());

/// Calls `work` with the offset and length of pieces that cover `size` bytes, cut at whole pages.
fn in_pieces(size: usize, work: impl Fn(usize, usize) + Sync) {
    if size < WORTH_SHARING {
        return work(0, size);
    }
    // One long piece for each core lets the C library pick its streaming stores.
    let piece = size
        .div_ceil(engine::thread_count())
        .next_multiple_of(MIN_PIECE);
    engine::parallel_for(size.div_ceil(piece), &|index| {
        work(index * piece, piece.min(size - index * piece));
    });
}

/// # Safety
/// Both ranges are mapped. They may overlap.
pub(crate) unsafe fn copy(destination: usize, source: usize, size: usize) {
    let piece = |offset, length| {
        // SAFETY: within the caller's ranges.
        unsafe {
            std::ptr::copy(
                (source + offset) as *const u8,
                (destination + offset) as _,
                length,
            )
        }
    };
    if destination.abs_diff(source) < size {
        piece(0, size);
    } else {
        in_pieces(size, piece);
    }
}

/// # Safety
/// `count` words at `destination`, which is aligned, are writable.
pub(crate) unsafe fn fill(destination: usize, word: u32, count: usize) {
    let bytes = word.to_ne_bytes();
    in_pieces(count * 4, |offset, length| {
        let start = (destination + offset) as *mut u32;
        // SAFETY: within the caller's range.
        let words = unsafe { std::slice::from_raw_parts_mut(start, length / 4) };
        if bytes == [bytes[0]; 4] {
            // SAFETY: any bytes are a valid word.
            unsafe { words.as_mut_ptr().write_bytes(bytes[0], words.len()) };
        } else {
            words.fill(word);
        }
    });
}

/// One end of a copy.
#[derive(Clone, Copy)]
pub(crate) struct Pitched {
    pub address: usize,
    pub row_pitch: usize,
    pub slice_pitch: usize,
}

impl Pitched {
    pub(crate) fn linear(address: usize) -> Self {
        Pitched {
            address,
            row_pitch: 0,
            slice_pitch: 0,
        }
    }

    pub(crate) fn row(&self, y: usize, z: usize) -> usize {
        self.address + y * self.row_pitch + z * self.slice_pitch
    }
}

/// # Safety
/// Both ends hold a box of this many bytes in a row, rows and slices.
pub(crate) unsafe fn copy_box(to: Pitched, from: Pitched, [width, rows, slices]: [usize; 3]) {
    for z in 0..slices {
        for y in 0..rows {
            // SAFETY: within the caller's boxes.
            unsafe { copy(to.row(y, z), from.row(y, z), width) };
        }
    }
}

/// An asynchronous copy of a box of bytes.
pub(crate) struct Transfer {
    pub destination: Pitched,
    pub source: Pitched,
    /// Bytes in a row, rows and slices.
    pub extent: [usize; 3],
    pub dependencies: SmallVec<[&'static Signal; 2]>,
    pub completion: &'static Signal,
}

impl Transfer {
    /// Runs the copy on the copy thread, once its dependencies are met.
    ///
    /// # Safety
    /// Both boxes stay mapped until the completion signal is decremented.
    pub(crate) unsafe fn submit(self) {
        Box::new(self).start();
    }

    pub(crate) fn start(mut self: Box<Self>) {
        match self.dependencies.pop() {
            Some(signal) => watch::when(Condition::is_zero(signal), Action::Transfer(self)),
            None => THREAD.send(self),
        }
    }

    pub(crate) fn is_ready(&self) -> bool {
        self.dependencies.is_empty()
    }

    pub(crate) fn run(&self) {
        let start = timestamp();
        // SAFETY: promised to `submit`.
        unsafe { copy_box(self.destination, self.source, self.extent) };
        self.completion.set_times(start, timestamp());
        self.completion.update(|value| value.fetch_sub(1, SeqCst));
    }
}
