//! Streams and events under shuttle, on a device that runs each command at some later time.

use std::collections::BTreeSet;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use ironstone_interleave::{block_for, block_until, explore, spawn, switch, wake_all};
use parking_lot::Mutex;

use crate::{
    Address, Allocation, CodeObject, Command, Context, Device, DeviceInfo, DeviceKind, Error,
    Event, Fill, Memory, MemoryKind, Operation, Priority, Program, Record, Result, Stream, Tick,
    VirtualGpu,
};

/// What the device holds and has done. No switch happens under these locks.
#[derive(Default)]
struct World {
    live: Mutex<BTreeSet<Address>>,
    /// The byte of each fill and host task, in the order in which they ran.
    log: Mutex<Vec<u8>>,
}

struct Gpu(DeviceInfo, Arc<World>);

// SAFETY: its memory is its own, and a tick is reached only when its work has ended.
unsafe impl Device for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.0
    }

    fn allocate(&self, _: u64, _: MemoryKind) -> Result<Box<dyn Memory>> {
        static NEXT: AtomicU64 = AtomicU64::new(1 << 55);
        let address = NEXT.fetch_add(256, SeqCst);
        self.1.live.lock().insert(address);
        Ok(Box::new(Block(address, self.1.clone())))
    }

    fn load(&self, _: &CodeObject) -> Result<Box<dyn Program>> {
        Err(Error::NotSupported("kernels".into()))
    }

    fn create_virtual_gpu(&self, _: Priority) -> Result<Box<dyn VirtualGpu>> {
        Ok(Box::new(Engine {
            world: self.1.clone(),
            is_submitting: AtomicBool::new(false),
            submitted: AtomicU64::new(0),
            completed: Arc::default(),
        }))
    }
}

struct Block(Address, Arc<World>);

impl Memory for Block {
    fn address(&self) -> Address {
        self.0
    }

    fn host(&self) -> Option<NonNull<u8>> {
        None
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        self.1.live.lock().remove(&self.0);
        wake_all();
    }
}

struct Engine {
    world: Arc<World>,
    is_submitting: AtomicBool,
    submitted: AtomicU64,
    completed: Arc<AtomicU64>,
}

/// The runtime contains a backend's panics, so a broken promise is raised on another thread.
fn insist(is_kept: bool, promise: &'static str) {
    if !is_kept {
        spawn(move || panic!("broken: {promise}"));
    }
}

impl VirtualGpu for Engine {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        let Command::Fill {
            destination,
            pattern,
            ..
        } = *command
        else {
            return Ok(self.submitted.load(SeqCst));
        };
        insist(!self.is_submitting.swap(true, SeqCst), "one submitter");
        let (tick, byte) = (self.submitted.fetch_add(1, SeqCst) + 1, pattern[0]);
        let (world, completed) = (self.world.clone(), self.completed.clone());
        spawn(move || {
            block_until(|| completed.load(SeqCst) == tick - 1);
            assert!(world.live.lock().contains(&destination), "use after free");
            world.log.lock().push(byte);
            completed.store(tick, SeqCst);
            wake_all();
        });
        switch();
        self.is_submitting.store(false, SeqCst);
        Ok(tick)
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        switch();
        let before = self.completed.load(SeqCst);
        // The runtime's short timeouts are for noticing that the device has moved on.
        let enough = timeout.map_or(tick, |_| tick.min(before + 1));
        let timeout = timeout.filter(Duration::is_zero);
        block_for(timeout, || self.completed.load(SeqCst) >= enough);
        Ok(self.completed.load(SeqCst) >= tick)
    }

    fn timestamp(&self, _: u32) -> Result<u64> {
        Ok(0)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let is_idle = self.completed.load(SeqCst) == self.submitted.load(SeqCst);
        insist(is_idle, "a queue is dropped only when it is idle");
    }
}

struct Rig {
    world: Arc<World>,
    context: Arc<Context>,
    memory: Allocation,
    streams: [Stream; 2],
}

impl Rig {
    fn new() -> Arc<Self> {
        let world = Arc::<World>::default();
        let info = DeviceInfo::new(DeviceKind::Gpu, "interleaved", vec!["gfx1030".into()]);
        let context = Context::new(Arc::new(Gpu(info, world.clone())));
        Arc::new(Self {
            memory: context.allocate(1, MemoryKind::Device).unwrap(),
            streams: [(); 2].map(|()| Stream::new(&context, Priority::Normal).unwrap()),
            world,
            context,
        })
    }

    fn fill(&self, byte: u8) -> Operation {
        (Fill::linear(self.memory.address(), 1, &[byte]).unwrap()).into()
    }

    fn task(&self, byte: u8) -> Operation {
        let world = self.world.clone();
        Operation::host(move || {
            world.log.lock().push(byte);
            Ok(())
        })
    }

    fn submit(&self, stream: usize, after: &[Event], operation: &Operation) -> Event {
        // SAFETY: no operation here names host memory.
        let event = unsafe { self.streams[stream].submit_after(after, operation, Record::Event) };
        event.unwrap().unwrap()
    }

    fn log(&self) -> Vec<u8> {
        self.world.log.lock().clone()
    }
}

#[test]
fn each_thread_keeps_its_order_through_direct_held_and_blocking_submissions() {
    explore(|| {
        let rig = Rig::new();
        let threads = [10, 20].map(|first| {
            let rig = rig.clone();
            spawn(move || {
                rig.submit(0, &[], &rig.fill(first));
                // SAFETY: it names no memory.
                unsafe { rig.streams[0].run(&rig.task(first + 1)) }.unwrap();
                assert!(rig.log().contains(&(first + 1)));
                rig.submit(0, &[], &rig.task(first + 2));
                rig.submit(0, &[], &rig.fill(first + 3));
                rig.streams[0].synchronize().unwrap();
                let own = rig.log().into_iter().filter(|byte| byte / 10 == first / 10);
                assert!(own.eq(first..first + 4));
            })
        });
        threads.into_iter().for_each(|one| one.join().unwrap());
        assert_eq!(rig.streams[0].is_idle(), Ok(true));
    });
}

#[test]
fn a_gate_holds_back_two_streams_whenever_it_is_opened() {
    explore(|| {
        let (rig, gate) = (Rig::new(), Event::user());
        let (world, opener) = (rig.world.clone(), gate.clone());
        spawn(move || {
            world.log.lock().push(1);
            opener.complete(Ok(())).unwrap();
        });
        let first = rig.submit(0, &[gate], &rig.fill(2));
        rig.submit(1, &[first], &rig.fill(3));
        rig.streams[0].follow(&rig.streams[1]).unwrap();
        rig.submit(0, &[], &rig.fill(4));
        rig.context.synchronize().unwrap();
        assert_eq!(rig.log(), [1, 2, 3, 4]);
    });
}

#[test]
fn a_failed_gate_cancels_only_what_waits_for_it() {
    explore(|| {
        let (rig, gate, failure) = (Rig::new(), Event::user(), Err(Error::Cancelled(-1)));
        let (opener, outcome) = (gate.clone(), failure.clone());
        spawn(move || opener.complete(outcome).unwrap());
        let cancelled = rig.submit(0, &[gate], &rig.fill(1));
        assert_eq!(rig.submit(0, &[], &rig.fill(2)).wait(), Ok(()));
        assert_eq!((cancelled.wait(), rig.log()), (failure, vec![2]));
    });
}

#[test]
fn each_callback_runs_once_after_its_work_with_or_without_a_waiter() {
    explore(|| {
        let rig = Rig::new();
        let events = [rig.fill(1), rig.task(2), rig.fill(3)].map(|one| rig.submit(0, &[], &one));
        let waited = events[1].clone();
        spawn(move || waited.wait().unwrap());
        for (byte, event) in (1..4).zip(events).rev() {
            let world = rig.world.clone();
            event.on_complete(move |result| {
                let mut log = world.log.lock();
                let mark = if result.is_ok() && log.contains(&byte) {
                    10
                } else {
                    90
                };
                log.push(byte + mark);
                drop(log);
                wake_all();
            });
        }
        block_until(|| rig.log().len() >= 6);
        assert!(
            BTreeSet::from_iter(rig.log())
                .into_iter()
                .eq([1, 2, 3, 11, 12, 13])
        );
    });
}

#[test]
fn memory_and_streams_that_are_dropped_outlive_their_work_and_no_longer() {
    explore(|| {
        let rig = Rig::new();
        let (world, context) = (rig.world.clone(), rig.context.clone());
        rig.submit(0, &[], &rig.fill(1));
        rig.submit(1, &[], &rig.task(2));
        rig.submit(1, &[], &rig.fill(3));
        let Rig {
            memory, streams, ..
        } = Arc::into_inner(rig).unwrap();
        spawn(move || drop(streams));
        spawn(move || context.synchronize().unwrap());
        drop(memory);
        block_until(|| world.live.lock().is_empty());
        assert_eq!(world.log.lock().len(), 3);
    });
}

#[test]
fn what_is_held_behind_a_blocking_caller_runs_once_that_caller_is_done() {
    explore(|| {
        let rig = Rig::new();
        let other = rig.clone();
        // SAFETY: it names no memory.
        spawn(move || unsafe { other.streams[0].run(&other.task(1)) }.unwrap());
        assert_eq!(rig.submit(0, &[], &rig.fill(2)).wait(), Ok(()));
        assert!(rig.log().contains(&2));
    });
}
