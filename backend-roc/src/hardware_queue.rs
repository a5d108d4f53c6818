//! An HSA queue, and the protocol by which several threads write packets to it.

use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use ironstone_code_object::ArgumentKind;
use ironstone_core::{Priority, Result};
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::agent::Agent;
use crate::health::{Health, on_queue_error};
use crate::packet::Packet;
use crate::runtime::call;

/// The packets that a queue holds, unless the agent allows fewer.
const QUEUE_SIZE: u32 = 4096;

/// The most that are queued at once: half of the least that a queue holds.
pub(crate) const MOST_PACKETS: usize = 32;

/// No signal tells of room in a full queue. It holds far more work than this, so nothing stalls.
const FULL_QUEUE_NAP: Duration = Duration::from_micros(100);

pub(crate) struct HardwareQueue {
    queue: *mut hsa_queue_t,
    /// A copy of the queue's fixed fields, whose cache line the write index shares.
    fixed: hsa_queue_t,
    /// A value that the read index has had. It spares most launches a look at the processor's line.
    known_read_index: AtomicU64,
    pub priority: Priority,
    pub health: Arc<Health>,
    /// Held from starting a copy until its barriers are queued. A DMA engine works in order, so
    /// two copies that reached it and this queue in opposite orders would wait for each other.
    /// So would a copy and a wait for another queue, whose own copy reached the engine later.
    pub transfer_order: Mutex<()>,
}

// SAFETY: the queue is of the type that takes several producers, and is written by its protocol.
unsafe impl Send for HardwareQueue {}
// SAFETY: as above.
unsafe impl Sync for HardwareQueue {}

impl HardwareQueue {
    pub(crate) fn new(agent: Agent, priority: Priority) -> Result<Self> {
        let runtime = agent.runtime;
        let health = Health::new(agent)?;
        let size = QUEUE_SIZE.min(runtime.agent_info(agent.handle, HSA_AGENT_INFO_QUEUE_MAX_SIZE)?);
        let (callback, data) = (
            Some(on_queue_error as _),
            Arc::as_ptr(&health).cast_mut().cast(),
        );
        let (kind, unknown, mut queue) = (HSA_QUEUE_TYPE_MULTI, u32::MAX, null_mut());
        // SAFETY: the health is dropped only after the queue is destroyed.
        let fixed = unsafe {
            call!(
                runtime,
                hsa_queue_create(
                    agent.handle,
                    size,
                    kind,
                    callback,
                    data,
                    unknown,
                    unknown,
                    &mut queue
                )
            )?;
            *queue
        };
        let new = HardwareQueue {
            queue,
            fixed,
            known_read_index: AtomicU64::new(0),
            priority,
            health,
            transfer_order: Mutex::new(()),
        };
        let level = match priority {
            Priority::Low => HSA_AMD_QUEUE_PRIORITY_LOW,
            Priority::Normal => HSA_AMD_QUEUE_PRIORITY_NORMAL,
            Priority::High => HSA_AMD_QUEUE_PRIORITY_HIGH,
        };
        // SAFETY: the queue is live.
        unsafe {
            call!(runtime, hsa_amd_profiling_set_profiler_enabled(queue, 1))?;
            call!(runtime, hsa_amd_queue_set_priority(queue, level))?;
        }
        Ok(new)
    }

    /// A queue that uses only some of the compute units that the core counts.
    pub(crate) fn masked(agent: Agent, compute_units: &[u32]) -> Result<Self> {
        let pairing = agent.pairing as usize;
        let mut mask = vec![0u32; compute_units.len() * pairing];
        for bit in 0..32 * mask.len() {
            let unit = bit / pairing;
            mask[bit / 32] |= (compute_units[unit / 32] >> (unit % 32) & 1) << (bit % 32);
        }
        let queue = HardwareQueue::new(agent, Priority::Normal)?;
        // SAFETY: the queue is live, and the mask has this many bits.
        unsafe {
            call!(
                agent.runtime,
                hsa_amd_queue_cu_set_mask(queue.queue, 32 * mask.len() as u32, mask.as_ptr())
            )
        }?;
        Ok(queue)
    }

    /// The value of a hidden argument that describes the queue.
    pub(crate) fn hidden_argument(&self, kind: ArgumentKind) -> u64 {
        let queue = self.queue.cast::<amd_queue_t>();
        // SAFETY: each queue of an AMD runtime has this layout, and these fields never change.
        unsafe {
            match kind {
                ArgumentKind::HiddenPrivateBase => (*queue).private_segment_aperture_base_hi.into(),
                ArgumentKind::HiddenSharedBase => (*queue).group_segment_aperture_base_hi.into(),
                _ => queue as u64,
            }
        }
    }

    fn api(&self) -> &'static Api {
        &self.health.agent.runtime.api
    }

    /// Queues the packets next to each other, and rings the doorbell. It fails only if the queue has.
    ///
    /// # Safety
    /// What the packets name stays valid until they complete. There are 1 to [`MOST_PACKETS`].
    #[inline]
    pub(crate) unsafe fn push(&self, packets: &[Packet]) -> Result<()> {
        let count = packets.len() as u64;
        // SAFETY: the queue is live.
        let first = unsafe { (self.api()).hsa_queue_add_write_index_relaxed(self.queue, count) };
        let last = first + count - 1;
        self.wait_for_slot(last)?;
        // From the last to the first, so that the processor finds them all at once.
        for (offset, &Packet([header, body @ ..])) in packets.iter().enumerate().rev() {
            let slot = (first as usize + offset) & (self.fixed.size as usize - 1);
            // SAFETY: the slot is reserved for us, and the processor has left it. It reads the
            // body only after it has seen the header.
            unsafe {
                let words = self
                    .fixed
                    .base_address
                    .cast::<Packet>()
                    .add(slot)
                    .cast::<u32>();
                words.add(1).cast::<[u32; 15]>().write(body);
                AtomicU32::from_ptr(words).store(header, Release);
            }
        }
        // SAFETY: the doorbell lives as long as the queue.
        unsafe {
            self.api()
                .hsa_signal_store_screlease(self.fixed.doorbell_signal, last as i64)
        };
        Ok(())
    }

    fn wait_for_slot(&self, index: u64) -> Result<()> {
        // One slot stays empty, as AMD's own runtime leaves it.
        let has_room = |read_index| index + 1 < read_index + u64::from(self.fixed.size);
        if has_room(self.known_read_index.load(Acquire)) {
            return Ok(());
        }
        loop {
            // SAFETY: the queue is live.
            let read_index = unsafe { self.api().hsa_queue_load_read_index_scacquire(self.queue) };
            if has_room(read_index) {
                self.known_read_index.store(read_index, Release);
                return Ok(());
            }
            self.health.check()?;
            std::thread::sleep(FULL_QUEUE_NAP);
        }
    }
}

impl Drop for HardwareQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is ours, and is idle or has failed.
        unsafe { self.api().hsa_queue_destroy(self.queue) };
    }
}
