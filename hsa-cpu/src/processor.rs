//! The packet processor: one thread for each queue, which runs its packets in order.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use ironstone_hsa_sys::*;
use smallvec::{SmallVec, smallvec};

use crate::queue::{self, Queue};
use crate::signal::{Condition, Signal};
use crate::status::{self, Result, explain};
use crate::watch::{self, Action};
use crate::{engine, executable, host};

/// What a processor leaves in its doorbell before it sleeps. No packet has this index, so any
/// ring is a change, whichever order producers ring in.
const IDLE: i64 = i64::MIN;

/// Runs the queue's packets until it is inactivated or one fails.
pub(crate) fn serve(queue: &Queue) {
    let mut processor = Processor {
        queue,
        index: 0,
        fault_address: None,
    };
    let run = AssertUnwindSafe(|| {
        while let Some(kind) = processor.next_packet() {
            processor.process(kind)?;
        }
        Ok(())
    });
    let panicked = |_| {
        Err(explain(
            HSA_STATUS_ERROR_FATAL,
            "the packet processor panicked",
        ))
    };
    if let Err(status) = catch_unwind(run).unwrap_or_else(panicked) {
        queue.report(status, processor.fault_address);
    }
}

/// What the engine needs of a packet, but for where it is queued.
pub(crate) fn dispatch_of(packet: &hsa_kernel_dispatch_packet_t) -> engine::Dispatch {
    let size = [
        packet.workgroup_size_x,
        packet.workgroup_size_y,
        packet.workgroup_size_z,
    ];
    engine::Dispatch {
        packet: std::ptr::from_ref(packet) as u64,
        queue: 0,
        kernarg: packet.kernarg_address as u64,
        is_kernarg_mapped: false,
        dispatch_id: 0,
        grid: [packet.grid_size_x, packet.grid_size_y, packet.grid_size_z],
        workgroup_size: size.map(u32::from),
        shared_size: packet.group_segment_size,
        private_size: packet.private_segment_size,
    }
}

fn signal_of(handle: hsa_signal_t) -> Option<&'static Signal> {
    // SAFETY: a packet's producer vouches for its signals, as it does on a GPU.
    unsafe { Signal::from_handle(handle) }
}

struct Processor<'a> {
    queue: &'a Queue,
    index: u64,
    /// Where a kernel has faulted.
    fault_address: Option<u64>,
}

impl Processor<'_> {
    /// The type of the packet at the read index, once its producer has finished it.
    fn published(&self) -> Option<hsa_packet_type_t> {
        let kind = hsa_packet_type_t::from(self.queue.header(self.index).load(Acquire) as u8);
        (kind != HSA_PACKET_TYPE_INVALID).then_some(kind)
    }

    /// The packet at the read index, which must be published.
    fn packet<T>(&self) -> &T {
        const { assert!(size_of::<T>() == 64) };
        // SAFETY: packets are plain data, and this one is ours until the read index passes it.
        unsafe { &*self.queue.slot(self.index).cast() }
    }

    fn next_packet(&self) -> Option<hsa_packet_type_t> {
        let Queue {
            doorbell, active, ..
        } = *self.queue;
        while active.load() != 0 {
            // Spinning on the header leaves the doorbell's cache line with the producer.
            if let Some(kind) = watch::spin(None, || self.published()) {
                return Some(kind);
            }
            let rung = Condition::new(doorbell, HSA_SIGNAL_CONDITION_NE, IDLE);
            doorbell.value.swap(IDLE, SeqCst);
            if self.published().is_none() {
                watch::sleep(&[rung, Condition::is_zero(active)], None);
                // The application may have set a handler of its own meanwhile.
                engine::claim_signals();
            }
        }
        None
    }

    fn process(&mut self, kind: hsa_packet_type_t) -> Result {
        let barrier: &hsa_barrier_and_packet_t = self.packet();
        let completion = signal_of(barrier.completion_signal);
        let timed = completion.filter(|_| self.queue.profiling.load(Relaxed));
        let start = timed.map(|_| host::timestamp());
        let dependencies = barrier.dep_signal.into_iter().filter_map(signal_of);
        let mut dependencies = dependencies.map(Condition::is_zero);
        let finished = match kind {
            HSA_PACKET_TYPE_KERNEL_DISPATCH => self.dispatch().map(|()| true)?,
            HSA_PACKET_TYPE_BARRIER_AND => dependencies.all(|one| self.wait_any([one])),
            HSA_PACKET_TYPE_BARRIER_OR => self.wait_any(dependencies),
            HSA_PACKET_TYPE_VENDOR_SPECIFIC => self.wait_any(self.barrier_value()?),
            _ => return Err(HSA_STATUS_ERROR_INVALID_PACKET_FORMAT),
        };
        if finished {
            if let Some((signal, start)) = timed.zip(start) {
                signal.set_times(start, host::timestamp());
            }
            self.retire(completion);
        }
        Ok(())
    }

    fn dispatch(&mut self) -> Result {
        let packet: &hsa_kernel_dispatch_packet_t = self.packet();
        let dispatch = engine::Dispatch {
            queue: self.queue.pointer() as u64,
            dispatch_id: self.index,
            ..dispatch_of(packet)
        };
        engine::limit_threads(self.queue.threads.load(Relaxed));
        let kernel_object = packet.kernel_object;
        // SAFETY: the packet's producer vouches for the kernel and its arguments.
        executable::with_kernel(kernel_object, |kernel| unsafe { kernel.run(&dispatch) })?.map_err(
            |error| {
                if let engine::Error::MemoryFault { address, .. } = error {
                    self.fault_address = Some(address);
                }
                if let engine::Error::Trap { trap, .. } = error
                    && let Some(loaded) = executable::Loaded::at(kernel_object)
                {
                    let place = trap.place_in(loaded.image.code_object());
                    return explain(status::nearest_to(&error), format_args!("{error}{place}"));
                }
                status::of_engine(error)
            },
        )
    }

    /// The condition of AMD's barrier-value packet, the one vendor packet that is understood.
    fn barrier_value(&self) -> Result<Option<Condition>> {
        let packet: &hsa_amd_barrier_value_packet_t = self.packet();
        let known = u32::from(packet.header.AmdFormat) == HSA_AMD_PACKET_TYPE_BARRIER_VALUE;
        status::require(known, HSA_STATUS_ERROR_INVALID_PACKET_FORMAT)?;
        Ok(signal_of(packet.signal).map(|signal| Condition {
            signal,
            comparison: packet.cond,
            operand: packet.value,
            mask: packet.mask,
        }))
    }

    /// Waits for one of `conditions`, if there are any. False if the queue is inactivated first.
    fn wait_any(&self, conditions: impl IntoIterator<Item = Condition>) -> bool {
        let mut all: SmallVec<[_; 6]> = smallvec![Condition::is_zero(self.queue.active)];
        all.extend(conditions);
        all.len() == 1 || watch::wait_any(&all, None).is_some_and(|(index, _)| index > 0)
    }

    fn retire(&mut self, completion: Option<&Signal>) {
        self.queue
            .header(self.index)
            .store(HSA_PACKET_TYPE_INVALID as u16, Relaxed);
        self.index += 1;
        // SAFETY: the queue outlives its processor.
        unsafe { queue::read_index(self.queue.pointer()) }.store(self.index, Release);
        let Some(signal) = completion else { return };
        signal.value.fetch_sub(1, SeqCst);
        if !signal.watched.load(SeqCst) {
            return;
        }
        // A copy that the next packet waits for is run here: this thread would only be idle, and
        // going to the copy thread and back costs more than most copies.
        let mut own = None;
        for action in watch::take_met(signal) {
            match action {
                Action::Transfer(copy)
                    if own.is_none() && copy.is_ready() && self.waits_for(copy.completion) =>
                {
                    own = Some(copy);
                }
                other => other.start(),
            }
        }
        if let Some(copy) = own {
            copy.run();
        }
    }

    fn waits_for(&self, signal: &Signal) -> bool {
        self.published() == Some(HSA_PACKET_TYPE_BARRIER_AND)
            && (self.packet::<hsa_barrier_and_packet_t>().dep_signal.iter())
                .any(|dependency| dependency.handle == signal.handle().handle)
    }
}
