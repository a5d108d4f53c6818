//! Pageable memory reaches a device through the two halves of a pinned buffer: the device works
//! on one while the host does the other.

use parking_lot::Mutex;

use super::copiers::Copiers;
use super::{Run, copy};
use crate::memory::host_address;
use crate::queue::Queue;
use crate::{Address, Command, Memory, MemoryKind, Result};

/// The size of a half, unless the transfer is large.
const USUAL_HALF: u64 = 2 << 20;
/// A transfer goes in about this many batches, so that the host's work overlaps the device's.
const BATCHES: u64 = 8;
const SMALLEST_BATCH: u64 = 512 << 10;
const LARGEST_BATCH: u64 = 8 << 20;
const MAX_IDLE_BUFFERS: usize = 4;

/// Idle buffers, each with the size of its halves.
#[derive(Default)]
pub(crate) struct StagingPool(Mutex<Vec<(u64, Box<dyn Memory>)>>);

/// A place in a buffer.
#[derive(Clone, Copy)]
struct Staged {
    device: Address,
    host: Address,
}

/// Runs that fit one half, each with its place there.
type Batch = Vec<(Staged, Run)>;

/// Lends a buffer to `work`, as the batches of `runs`, which take turns with its halves.
fn in_batches(
    queue: &Queue,
    bytes: u64,
    runs: impl Iterator<Item = Run>,
    work: impl FnOnce(&mut dyn Iterator<Item = Batch>) -> Result<()>,
) -> Result<()> {
    let size = (bytes / BATCHES).clamp(SMALLEST_BATCH, LARGEST_BATCH);
    let size = size.next_power_of_two();
    let pool = &queue.services.staging.0;
    let idle = pool.lock().extract_if(.., |(half, _)| *half >= size).next();
    let (half, buffer) = match idle {
        Some(idle) => idle,
        None => {
            let (half, device) = (size.max(USUAL_HALF), &queue.context.device);
            (half, device.allocate(2 * half, MemoryKind::Pinned)?)
        }
    };

    let pieces = runs.flat_map(|(to, from, length)| {
        let starts = (0..length).step_by(size as usize);
        starts.map(move |at| (to + at, from + at, size.min(length - at)))
    });
    let mut pieces = pieces.peekable();
    let at = |offset| Staged {
        device: buffer.address() + offset,
        host: host_address(&*buffer) + offset,
    };
    let mut batches = [0, half].into_iter().cycle().map_while(|start| {
        let (mut batch, mut used) = (Vec::new(), 0);
        while let Some(piece) = pieces.next_if(|piece| used + piece.2 <= size) {
            batch.push((at(start + used), piece));
            used += piece.2;
        }
        (!batch.is_empty()).then_some(batch)
    });
    let result = work(&mut batches).and(queue.finish_submitted());

    let mut pool = pool.lock();
    pool.push((half, buffer));
    if pool.len() > MAX_IDLE_BUFFERS {
        pool.remove(0);
    }
    result
}

/// # Safety
/// The caller is the queue's only submitter, and each run leads from the host to its device.
pub(super) unsafe fn upload(
    queue: &Queue,
    bytes: u64,
    runs: impl Iterator<Item = Run>,
) -> Result<()> {
    in_batches(queue, bytes, runs, |batches| {
        // Earlier commands may still write the source, so the first batch waits for them.
        let mut busy_until = [queue.last_tick(); 2];
        let copiers = Copiers::for_bytes(bytes);
        for (batch, half) in batches.zip([0, 1].into_iter().cycle()) {
            queue.finish(busy_until[half])?;
            // SAFETY: the caller vouches for the runs, and the device is done with this half.
            unsafe {
                copiers.copy(
                    batch
                        .iter()
                        .map(|&(staged, (_, from, size))| (staged.host, from, size)),
                );
                for (staged, (to, _, size)) in batch {
                    copy(queue, (to, staged.device, size))?;
                }
                busy_until[half] = queue.send(&Command::Marker)?;
            }
        }
        Ok(())
    })
}

/// # Safety
/// The caller is the queue's only submitter, and each run leads from its device to the host.
pub(super) unsafe fn download(
    queue: &Queue,
    bytes: u64,
    runs: impl Iterator<Item = Run>,
) -> Result<()> {
    in_batches(queue, bytes, runs, |batches| {
        let copiers = Copiers::for_bytes(bytes);
        let collect = |(tick, batch): (_, Batch)| {
            queue.finish(tick)?;
            let runs = batch
                .iter()
                .map(|&(staged, (to, _, size))| (to, staged.host, size));
            // SAFETY: the caller vouches for the runs, and the device has filled this half.
            unsafe { copiers.copy(runs) };
            Ok(())
        };
        let mut in_flight = None;
        for batch in batches {
            for &(staged, (_, from, size)) in &batch {
                // SAFETY: the caller vouches for the run, and the host has emptied this half.
                unsafe { copy(queue, (staged.device, from, size)) }?;
            }
            // SAFETY: a marker names no memory.
            let tick = unsafe { queue.send(&Command::Marker) }?;
            in_flight.replace((tick, batch)).map_or(Ok(()), collect)?;
        }
        in_flight.map_or(Ok(()), collect)
    })
}
