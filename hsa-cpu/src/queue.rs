//! AQL queues: the ring and indices that applications write, and their lifetime.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use ironstone_core::messages;
use ironstone_hsa_sys::*;
use ironstone_translate::ir::{PRIVATE_APERTURE, SHARED_APERTURE};

use crate::events::report_memory_fault;
use crate::mapping::Mapping;
use crate::signal::Signal;
use crate::status::{self, OUT_OF_RESOURCES, Result, require};
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use crate::topology::Agent;
use crate::{processor, worker};

pub(crate) const MIN_SIZE: u32 = 64;
pub(crate) const MAX_SIZE: u32 = 1 << 17;
/// Each queue is a thread.
pub(crate) const MAX_QUEUES: u32 = 4096;

const PACKET_BYTES: usize = size_of::<hsa_kernel_dispatch_packet_t>();

pub(crate) type ErrorCallback = unsafe extern "C" fn(hsa_status_t, *mut hsa_queue_t, *mut c_void);

static QUEUES: Mutex<Vec<Arc<Queue>>> = Mutex::new(Vec::new());

#[repr(C, align(64))]
pub(crate) struct Queue {
    /// What applications and kernels see. It comes first, so its address is the queue's.
    public: UnsafeCell<amd_queue_t>,
    ring: Mapping,
    size: u64,
    pub agent: &'static Agent,
    pub doorbell: &'static Signal,
    /// Falls to 0 when the queue is to process no more packets.
    pub active: &'static Signal,
    pub profiling: AtomicBool,
    /// How many threads its compute unit mask leaves it.
    pub threads: AtomicUsize,
    /// Cleared on destruction, after which the callback's data may be gone.
    on_error: Mutex<Option<(ErrorCallback, usize)>>,
}

// SAFETY: after construction, `public` changes only by atomics: its indices, and the unused doorbell
// lock, where translated kernels count their arrivals at a barrier across workgroups.
unsafe impl Sync for Queue {}
// SAFETY: the pointer in `public` leads to `ring`, which moves with it.
unsafe impl Send for Queue {}

impl Queue {
    /// Makes a queue of `size` packets, a power of two, and starts its processor.
    ///
    /// # Safety
    /// `on_error` may be called with its data, on any thread, until the queue is destroyed.
    pub(crate) unsafe fn create(
        agent: &'static Agent,
        size: u32,
        kind: hsa_queue_type32_t,
        on_error: Option<(ErrorCallback, usize)>,
    ) -> Result<*mut hsa_queue_t> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let mut queues = QUEUES.lock();
        let existing = queues
            .iter()
            .filter(|queue| queue.agent.node == agent.node)
            .count();
        require(existing < MAX_QUEUES as usize, OUT_OF_RESOURCES)?;
        let ring = Mapping::new(size as usize * PACKET_BYTES)?;
        let doorbell = Signal::create(AMD_SIGNAL_KIND_DOORBELL, -1);
        let public = amd_queue_t {
            hsa_queue: hsa_queue_t {
                type_: kind,
                features: HSA_QUEUE_FEATURE_KERNEL_DISPATCH,
                base_address: ring.pointer(),
                doorbell_signal: doorbell.handle(),
                size,
                reserved1: 0,
                id: NEXT_ID.fetch_add(1, Relaxed),
            },
            group_segment_aperture_base_hi: SHARED_APERTURE,
            private_segment_aperture_base_hi: PRIVATE_APERTURE,
            queue_properties: AMD_QUEUE_PROPERTIES_IS_PTR64 as u32,
            ..Default::default()
        };
        let queue = Arc::new(Queue {
            public: UnsafeCell::new(public),
            ring,
            size: size.into(),
            agent,
            doorbell,
            active: Signal::create(AMD_SIGNAL_KIND_USER, 1),
            profiling: AtomicBool::new(false),
            threads: AtomicUsize::new(usize::MAX),
            on_error: Mutex::new(on_error),
        });
        for index in 0..queue.size {
            queue
                .header(index)
                .store(HSA_PACKET_TYPE_INVALID as u16, Relaxed);
        }
        let served = Arc::clone(&queue);
        worker::spawn("hsa-queue", move || processor::serve(&served))?;
        Ok(queues.push_mut(queue).pointer())
    }

    pub(crate) fn find(pointer: *const hsa_queue_t) -> Result<Arc<Queue>> {
        require(!pointer.is_null(), status::INVALID_ARGUMENT)?;
        let queues = QUEUES.lock();
        let found = queues
            .iter()
            .find(|queue| std::ptr::eq(queue.pointer(), pointer));
        found.cloned().ok_or(HSA_STATUS_ERROR_INVALID_QUEUE)
    }

    pub(crate) fn inactivate(&self) {
        self.active.update(|value| value.store(0, SeqCst));
    }

    /// Stops the queue. Its memory goes when the packet in progress, if any, has ended.
    pub(crate) fn destroy(&self) {
        QUEUES
            .lock()
            .retain(|queue| queue.pointer() != self.pointer());
        self.inactivate();
        *self.on_error.lock() = None;
    }

    /// Tells the application why the queue has stopped. As in ROCr, the process ends if nothing
    /// listens, since it would wait for the queue for ever.
    pub(crate) fn report(&self, status: hsa_status_t, fault_address: Option<u64>) {
        // The lock makes destruction wait for a callback in progress.
        let on_error = self.on_error.lock();
        let has_callback = on_error.is_some();
        if let Some((callback, data)) = *on_error {
            // SAFETY: promised to `create`.
            unsafe { callback(status, self.pointer(), data as *mut c_void) };
        } else if self.active.load() == 0 {
            return;
        } else {
            let reason = status::describe(status).unwrap_or_default();
            let reason = reason.to_string_lossy();
            messages::print_once(format!("an HSA queue has stopped: {reason}"));
        }
        drop(on_error);
        let is_handled = fault_address.is_some_and(|at| report_memory_fault(self.agent, at));
        if !has_callback && !is_handled {
            std::process::abort();
        }
    }

    pub(crate) fn pointer(&self) -> *mut hsa_queue_t {
        self.public.get().cast()
    }

    /// Where the packet with this index lies.
    pub(crate) fn slot(&self, index: u64) -> *mut c_void {
        let offset = (index & (self.size - 1)) as usize * PACKET_BYTES;
        self.ring.pointer().wrapping_byte_add(offset)
    }

    pub(crate) fn header(&self, index: u64) -> &AtomicU16 {
        // SAFETY: slots lie in the ring, and the specification makes their headers atomic.
        unsafe { AtomicU16::from_ptr(self.slot(index).cast()) }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.doorbell.destroy();
        self.active.destroy();
    }
}

/// # Safety
/// `queue` came from [`Queue::create`], and lives as long as the result is used.
#[inline]
pub(crate) unsafe fn write_index<'a>(queue: *const hsa_queue_t) -> &'a AtomicU64 {
    // SAFETY: as the caller promises.
    unsafe {
        AtomicU64::from_ptr(&raw mut (*queue.cast_mut().cast::<amd_queue_t>()).write_dispatch_id)
    }
}

/// # Safety
/// As for [`write_index`].
#[inline]
pub(crate) unsafe fn read_index<'a>(queue: *const hsa_queue_t) -> &'a AtomicU64 {
    // SAFETY: as the caller promises.
    unsafe {
        AtomicU64::from_ptr(&raw mut (*queue.cast_mut().cast::<amd_queue_t>()).read_dispatch_id)
    }
}
