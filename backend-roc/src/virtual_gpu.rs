//! An in-order queue of commands, as AQL packets that the calling thread writes.
//!
//! The last packet of each command decrements the [`Timeline`]. Copies and fills that are not
//! kernels are not packets in HSA, so they run between two barriers: the first signals that
//! earlier commands have ended, and the second holds later ones back.

use std::any::Any;
use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use ironstone_core::{
    Address, Command, Dispatch, Error, Kernel, Priority, Result, Tick, VirtualGpu,
};
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::agent::Agent;
use crate::blit::{Blit, Blitter, PATTERN_BYTES};
use crate::fill::{Fill, TILE_BYTES, doublings};
use crate::hardware_queue::{HardwareQueue, MOST_PACKETS};
use crate::kernarg::KernargRing;
use crate::memory::copy_agents;
use crate::packet::{self, Packet};
use crate::program::HsaKernel;
use crate::queue_pool::{Holder, QueuePool};
use crate::runtime::call;
use crate::signal::Signal;
use crate::timeline::Timeline;

/// On the host, the caller moves this much in about the time that waking a queue would take.
const DIRECT_BYTES: u64 = 256 << 10;

/// On the host, a queue fills this much by copies sooner than the handlers' thread could wake.
const COPIED_FILL_BYTES: u64 = 512 << 10;

/// A kernel moves this much across the bus sooner than a copy engine starts.
const KERNEL_COPY_BYTES: u64 = 16 << 10;

pub(crate) struct AqlGpu {
    agent: Agent,
    timeline: Arc<Timeline>,
    /// Submissions do not overlap, so only the pool ever contends for it.
    producer: Arc<Mutex<Producer>>,
    /// The signal of each timestamp slot, which holds the time.
    stamps: Mutex<Vec<Signal>>,
}

/// The signals on both sides of a copy or a fill.
struct Bracket {
    ready: Signal,
    done: Arc<Signal>,
}

struct Producer {
    agent: Agent,
    timeline: Arc<Timeline>,
    pool: Arc<QueuePool>,
    blitter: Arc<Blitter>,
    priority: Priority,
    /// Itself, as the pool knows it.
    holder: Weak<dyn Holder>,
    /// Taken at the first packet, and again if the pool has had it back meanwhile.
    queue: Option<Arc<HardwareQueue>>,
    submitted: Tick,
    kernargs: KernargRing,
    /// Each is free again from its tick on. The oldest is first.
    brackets: VecDeque<(Tick, Bracket)>,
    /// The timelines that packets wait for, each kept until its packet's tick.
    awaited: VecDeque<(Tick, Arc<Timeline>)>,
}

impl AqlGpu {
    pub(crate) fn new(
        agent: Agent,
        pool: Arc<QueuePool>,
        blitter: Arc<Blitter>,
        priority: Priority,
    ) -> Result<Self> {
        let timeline = Arc::new(Timeline::new(agent.runtime)?);
        let producer = Arc::new_cyclic(|holder: &Weak<Mutex<Producer>>| {
            Mutex::new(Producer {
                holder: holder.clone(),
                agent,
                timeline: Arc::clone(&timeline),
                pool,
                blitter,
                priority,
                queue: None,
                submitted: 0,
                kernargs: KernargRing::default(),
                brackets: VecDeque::new(),
                awaited: VecDeque::new(),
            })
        });
        Ok(AqlGpu {
            agent,
            timeline,
            producer,
            stamps: Mutex::default(),
        })
    }

    fn armed_stamp(&self, slot: u32) -> Result<hsa_signal_t> {
        let mut stamps = self.stamps.lock();
        while stamps.len() <= slot as usize {
            stamps.push(Signal::new(self.agent.runtime, 1)?);
        }
        stamps[slot as usize].store(1);
        Ok(stamps[slot as usize].handle())
    }
}

impl VirtualGpu for AqlGpu {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        let mut producer = self.producer.lock();
        // SAFETY: the caller keeps what the command names valid, and `self` keeps its signals.
        unsafe {
            match *command {
                Command::Dispatch(ref dispatch) => producer.dispatch(dispatch)?,
                Command::Copy {
                    destination,
                    source,
                    size,
                } => producer.copy(destination, source, size)?,
                Command::Fill {
                    destination,
                    size,
                    pattern,
                } => producer.fill(destination, size, pattern)?,
                Command::Timestamp { slot } => {
                    let stamp = packet::barrier(None, self.armed_stamp(slot)?);
                    producer.push(&[stamp, packet::barrier(None, self.timeline.signal())])?;
                }
                // Every command has a tick of its own.
                Command::Marker => {}
            }
        }
        Ok(producer.submitted)
    }

    unsafe fn submit_all(&self, dispatches: &[Dispatch<'_>]) -> Result<Tick> {
        let mut producer = self.producer.lock();
        for row in dispatches.chunks(MOST_PACKETS) {
            // SAFETY: the caller keeps what the dispatches name valid.
            unsafe { producer.dispatch_all(row) }?;
        }
        Ok(producer.submitted)
    }

    fn wait_for(&self, other: &dyn VirtualGpu, tick: Tick) -> Result<bool> {
        match (other as &dyn Any).downcast_ref::<AqlGpu>() {
            Some(other) if self.agent.has_barrier_value => self
                .producer
                .lock()
                .wait_for(&other.timeline, tick)
                .map(|()| true),
            _ => Ok(false),
        }
    }

    fn wait(&self, tick: Tick, timeout: Option<std::time::Duration>) -> Result<bool> {
        self.timeline.wait(tick, timeout)
    }

    fn timestamp(&self, slot: u32) -> Result<u64> {
        let Agent {
            runtime, handle, ..
        } = self.agent;
        let stamp = self
            .stamps
            .lock()
            .get(slot as usize)
            .map(Signal::handle)
            .unwrap_or_default();
        let mut time = hsa_amd_profiling_dispatch_time_t::default();
        // SAFETY: the signal lives as long as `self`, and a null one is refused.
        unsafe {
            call!(
                runtime,
                hsa_amd_profiling_get_dispatch_time(handle, stamp, &mut time)
            )
        }?;
        Ok(runtime.monotonic(time.end))
    }
}

impl Producer {
    /// The hardware queue, unless it has failed.
    fn queue(&mut self) -> Result<&Arc<HardwareQueue>> {
        let queue = match &mut self.queue {
            Some(queue) => queue,
            none => {
                let queue = none.insert(self.pool.acquire(self.priority, self.holder.clone())?);
                queue.health.add(&self.timeline);
                queue
            }
        };
        queue.health.check()?;
        Ok(queue)
    }

    /// Queues one command, whose last packet completes the timeline's signal.
    ///
    /// # Safety
    /// What the packets name stays valid until the new tick.
    unsafe fn push(&mut self, packets: &[Packet]) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.queue()?.push(packets) }?;
        self.submitted += 1;
        Ok(())
    }

    fn stage(&mut self, bytes: &[u8], alignment: usize) -> Result<Address> {
        // Only a new tick frees the ring, and a failed queue has none.
        self.queue()?;
        self.kernargs.place(
            bytes,
            alignment,
            self.submitted + 1,
            (&self.agent, &self.timeline),
        )
    }

    #[inline]
    fn packet(&mut self, dispatch: &Dispatch<'_>, completion: hsa_signal_t) -> Result<Packet> {
        let kernel: &HsaKernel = (dispatch.kernel as &dyn Any)
            .downcast_ref()
            .ok_or_else(|| Error::InvalidValue("the kernel belongs to another device".into()))?;
        let mut packet = packet::dispatch(dispatch, kernel.object, completion);
        kernel.prepare(dispatch)?;
        let arguments = self.stage(dispatch.arguments, kernel.argument_alignment)? as *mut u8;
        for (kind, slot) in &kernel.queue_arguments {
            let value = self.queue()?.hidden_argument(*kind).to_le_bytes();
            if slot.end <= dispatch.arguments.len() {
                // SAFETY: the slot lies in the staged arguments, which no packet names yet.
                unsafe { (arguments.add(slot.start)).copy_from(value.as_ptr(), slot.len()) };
            }
        }
        packet.kernarg_address = arguments.cast();
        Ok(packet.into())
    }

    unsafe fn dispatch(&mut self, dispatch: &Dispatch<'_>) -> Result<()> {
        let packet = self.packet(dispatch, self.timeline.signal())?;
        // SAFETY: the ring keeps the arguments, and the caller the rest.
        unsafe { self.push(&[packet]) }
    }

    /// Queues up to [`MOST_PACKETS`] dispatches as one command: one signal, and one doorbell.
    unsafe fn dispatch_all(&mut self, dispatches: &[Dispatch<'_>]) -> Result<()> {
        let mut packets = [Packet([0; 16]); MOST_PACKETS];
        for (index, dispatch) in dispatches.iter().enumerate() {
            let completion = (index + 1 == dispatches.len()).then(|| self.timeline.signal());
            packets[index] = self.packet(dispatch, completion.unwrap_or_default())?;
        }
        // SAFETY: the ring keeps the arguments, and the caller the rest.
        unsafe { self.push(&packets[..dispatches.len()]) }
    }

    /// Whether the calling thread should move `size` bytes itself, now.
    fn can_run_directly(&self, size: u64) -> Result<bool> {
        Ok(self.agent.runtime.is_on_host()
            && size <= DIRECT_BYTES
            && self.timeline.reached(self.submitted)?)
    }

    /// Queues the two barriers of the work that `start` sets up between the bracket's signals.
    fn bracketed(
        &mut self,
        start: impl FnOnce(&Bracket, &HardwareQueue) -> Result<()>,
    ) -> Result<()> {
        let runtime = self.agent.runtime;
        let is_free = |(tick, _): &mut (Tick, _)| self.timeline.reached(*tick) == Ok(true);
        let bracket = match self.brackets.pop_front_if(is_free) {
            Some((_, bracket)) => {
                bracket.ready.store(1);
                bracket.done.store(1);
                bracket
            }
            None => Bracket {
                ready: Signal::new(runtime, 1)?,
                done: Arc::new(Signal::new(runtime, 1)?),
            },
        };
        let queue = Arc::clone(self.queue()?);
        let _in_order = queue.transfer_order.lock();
        start(&bracket, &queue)?;
        let before = packet::barrier(None, bracket.ready.handle());
        let after = packet::barrier(Some(bracket.done.handle()), self.timeline.signal());
        self.brackets.push_back((self.submitted + 1, bracket));
        // SAFETY: the bracket is kept until the new tick.
        unsafe { self.push(&[before, after]) }
    }

    unsafe fn copy(&mut self, destination: Address, source: Address, size: u64) -> Result<()> {
        if !self.can_run_directly(size)? {
            self.queue()?;
            let (ends, blitter) = ([destination, source], Arc::clone(&self.blitter));
            let suits_kernel = size <= KERNEL_COPY_BYTES || {
                let [to, from] = copy_agents(&self.agent, ends);
                to.handle == from.handle
            };
            // SAFETY: the same contract.
            return unsafe {
                match suits_kernel.then(|| blitter.kernels()).flatten() {
                    Some(kernels) => {
                        kernels.dispatch(Blit::Copy, ends, size, |it| self.dispatch(it))
                    }
                    None => self.queue_copy(destination, source, size),
                }
            };
        }
        // SAFETY: the ranges are valid, and earlier commands have ended.
        unsafe {
            call!(
                self.agent.runtime,
                hsa_memory_copy(destination as _, source as _, size as usize)
            )
        }
    }

    unsafe fn queue_copy(
        &mut self,
        destination: Address,
        source: Address,
        size: u64,
    ) -> Result<()> {
        let runtime = self.agent.runtime;
        let [to, from] = copy_agents(&self.agent, [destination, source]);
        self.bracketed(|bracket, _| {
            let (ready, done) = (bracket.ready.handle(), bracket.done.handle());
            let (destination, source, size) = (destination as _, source as _, size as usize);
            // SAFETY: the caller keeps the ranges valid until the tick, which follows `done`.
            unsafe {
                call!(
                    runtime,
                    hsa_amd_memory_async_copy(destination, to, source, from, size, 1, &ready, done)
                )
            }
        })
    }

    unsafe fn fill(&mut self, destination: Address, size: u64, pattern: &[u8]) -> Result<()> {
        let (runtime, fill) = (self.agent.runtime, Fill::new(destination, size, pattern));
        // SAFETY: the caller keeps the destination valid, and each way runs in the command's turn.
        unsafe {
            if self.can_run_directly(size)? {
                return fill.run(runtime);
            }
            self.queue()?;
            if let Some(kernels) = Arc::clone(&self.blitter).kernels() {
                let ends = [destination, self.stage(&fill.tile()[..PATTERN_BYTES], 1)?];
                kernels.dispatch(Blit::Fill, ends, size, |it| self.dispatch(it))
            } else if size <= COPIED_FILL_BYTES || !runtime.is_on_host() {
                let tile = &fill.tile()[..TILE_BYTES.min(size as usize)];
                let source = self.stage(tile, 1)?;
                self.queue_copy(destination, source, tile.len() as u64)?;
                doublings(size).try_for_each(|(offset, size)| {
                    self.queue_copy(destination + offset, destination, size)
                })
            } else {
                self.bracketed(|Bracket { ready, done }, queue| {
                    fill.run_after(runtime, ready, Arc::clone(done), Arc::clone(&queue.health))
                })
            }
        }
    }

    fn wait_for(&mut self, other: &Arc<Timeline>, tick: Tick) -> Result<()> {
        if other.reached(tick)? {
            return Ok(());
        }
        while self
            .awaited
            .pop_front_if(|(tick, _)| self.timeline.reached(*tick) == Ok(true))
            .is_some()
        {}
        self.awaited
            .push_back((self.submitted + 1, Arc::clone(other)));
        let packet = packet::barrier_below(
            other.signal(),
            Timeline::bound(tick),
            self.timeline.signal(),
        );
        let queue = Arc::clone(self.queue()?);
        let _in_order = queue.transfer_order.lock();
        // SAFETY: the other timeline is kept until the new tick.
        unsafe { self.push(&[packet]) }
    }
}

impl Holder for Mutex<Producer> {
    fn release_if_idle(&self, priority: Priority) -> bool {
        let Some(mut producer) = self.try_lock().filter(|it| it.priority == priority) else {
            return false;
        };
        let is_idle = producer.timeline.reached(producer.submitted) == Ok(true);
        // A stream keeps a queue that has failed, and so goes on failing.
        let queue = (producer.queue).take_if(|queue| is_idle && queue.health.check().is_ok());
        (queue.inspect(|queue| queue.health.remove(&producer.timeline))).is_some()
    }
}

impl Drop for AqlGpu {
    fn drop(&mut self) {
        let producer = self.producer.lock();
        producer.pool.leave(&producer.holder);
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        // A wait has a tick that the caller was never told, and its packet names our signals.
        let _ = self.timeline.wait(self.submitted, None);
        for (tick, bracket) in self.brackets.drain(..) {
            if self.timeline.reached(tick) != Ok(true) {
                // A copy engine may poll it for ever.
                std::mem::forget(bracket);
            }
        }
        self.queue = None;
        self.pool.trim(self.priority);
    }
}
