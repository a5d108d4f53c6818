//! Each call that the core makes to a backend fails in turn. The program gets that error or the right
//! answer, works afterwards, and gives back every object that the backend made.

use std::any::Any;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ironstone::Backend;
use ironstone_core::{
    Address, CodeObject, Command, Context, Device, DeviceInfo, Error, Fill, Grid, Kernel, Launch,
    Memory, MemoryKind, Module, Operation, Priority, Program, Record, Result, Stream, Tick,
    Transfer, VirtualGpu,
};

use crate::fixtures;
use crate::gpu::Api;
use crate::harness::eventually;

static CALLS_TO_SPARE: AtomicI64 = AtomicI64::new(0);
static LIVE_OBJECTS: AtomicI64 = AtomicI64::new(0);

const REASON: &str = "it was this call's turn";

fn take_turn(call: &'static str) -> Result<()> {
    match CALLS_TO_SPARE.fetch_sub(1, SeqCst) {
        0 => Err(Error::Driver {
            call,
            reason: REASON.into(),
        }),
        _ => Ok(()),
    }
}

/// One of the real backend's objects.
struct Counted<T>(T);

fn count<T>(object: T) -> Box<Counted<T>> {
    LIVE_OBJECTS.fetch_add(1, SeqCst);
    Box::new(Counted(object))
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        LIVE_OBJECTS.fetch_sub(1, SeqCst);
    }
}

struct Flaky(Arc<dyn Device>);

// SAFETY: a call either fails or is passed on to a device.
unsafe impl Device for Flaky {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        take_turn("allocate")?;
        Ok(count(self.0.allocate(size, kind)?))
    }

    fn load(&self, object: &CodeObject) -> Result<Box<dyn Program>> {
        take_turn("load")?;
        Ok(count(self.0.load(object)?))
    }

    fn create_virtual_gpu(&self, priority: Priority) -> Result<Box<dyn VirtualGpu>> {
        take_turn("create_virtual_gpu")?;
        Ok(count(FlakyQueue {
            real: self.0.create_virtual_gpu(priority)?,
            submitted: AtomicU64::new(0),
            failure: OnceLock::new(),
        }))
    }
}

impl Memory for Counted<Box<dyn Memory>> {
    fn address(&self) -> Address {
        self.0.address()
    }

    fn host(&self) -> Option<NonNull<u8>> {
        self.0.host()
    }
}

impl Program for Counted<Box<dyn Program>> {
    fn kernel(&self, index: usize) -> Result<Box<dyn Kernel>> {
        take_turn("kernel").and_then(|()| self.0.kernel(index))
    }

    fn variable(&self, name: &str) -> Result<Address> {
        self.0.variable(name)
    }
}

struct FlakyQueue {
    real: Box<dyn VirtualGpu>,
    submitted: AtomicU64,
    /// A wait that has failed fails for ever, and leaves the queue idle.
    failure: OnceLock<Error>,
}

impl VirtualGpu for Counted<FlakyQueue> {
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick> {
        take_turn("submit")?;
        // SAFETY: the caller's promise is the same.
        let tick = unsafe { self.0.real.submit(command) }?;
        self.0.submitted.store(tick, SeqCst);
        Ok(tick)
    }

    fn wait_for(&self, other: &dyn VirtualGpu, tick: Tick) -> Result<bool> {
        let other: &Self = (other as &dyn Any).downcast_ref().unwrap();
        take_turn("wait_for").and_then(|()| self.0.real.wait_for(&*other.0.real, tick))
    }

    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool> {
        if let Err(error) = take_turn("wait") {
            self.0.failure.get_or_init(|| error);
        }
        let Some(error) = self.0.failure.get() else {
            return self.0.real.wait(tick, timeout);
        };
        self.0.real.wait(self.0.submitted.load(SeqCst), None)?;
        Err(error.clone())
    }

    fn timestamp(&self, slot: u32) -> Result<u64> {
        take_turn("timestamp").and_then(|()| self.0.real.timestamp(slot))
    }
}

/// Held and direct launches, `printf`, a timed event between two streams, and transfers.
fn program(context: &Arc<Context>) -> Result<()> {
    const WORDS: usize = 64;
    let size = 4 * WORDS as u64;
    let module = Module::load(context, &CodeObject::parse(fixtures::code_object())?)?;
    let memory = context.allocate(size, MemoryKind::Device)?;
    let pinned = context.allocate(size, MemoryKind::Pinned)?;
    let first = Stream::new(context, Priority::Normal)?;
    let second = Stream::new(context, Priority::Normal)?;
    let launch = |name, items: usize, [a, b]: [u32; 2]| -> Result<Operation> {
        let grid = Grid::linear(items as u64, items as u32);
        let mut launch = Launch::new(module.function(name)?, grid)?;
        launch.set_argument(0, &memory.address().to_le_bytes())?;
        launch.set_argument(1, &a.to_le_bytes())?;
        launch.set_argument(2, &b.to_le_bytes())?;
        Ok(launch.into())
    };
    let mut output = [0u32; WORDS];
    // SAFETY: the one operation that names the host's own memory is waited for.
    let timed = unsafe {
        first.submit(&Fill::linear(memory.address(), size, &5u32.to_le_bytes())?.into())?;
        let affine = launch("affine", WORDS, [3, 1])?;
        let timed = first.submit_after(&[], &affine, Record::Timed)?.unwrap();
        second.wait_for(&timed)?;
        second.submit(&launch("say", 1, [0; 2])?)?;
        second.submit(&affine)?;
        second.submit(&Transfer::linear(pinned.address(), memory.address(), size).into())?;
        let read = Transfer::linear(output.as_mut_ptr() as Address, pinned.address(), size);
        second.run(&read.into())?;
        timed
    };
    context.synchronize()?;
    assert!(timed.times()?.is_some());
    assert_eq!(output, [49; WORDS]);
    Ok(())
}

pub fn each_backend_call(_: Api) {
    let name = std::env::var("IRONSTONE_DEVICE").unwrap();
    let backend = [Backend::Vulkan, Backend::Cpu][usize::from(name == "cpu")];
    let device = Arc::new(Flaky(backend.devices().unwrap().remove(0)));
    for spared in 0.. {
        let context = Context::new(device.clone());
        CALLS_TO_SPARE.store(spared, SeqCst);
        let result = program(&context);
        let has_struck = CALLS_TO_SPARE.swap(-1, SeqCst) < 0;
        let is_ours = |error: &Error| error.to_string().contains(REASON);
        assert!(result.as_ref().err().is_none_or(is_ours), "{result:?}");
        println!("call {spared}: {result:?}");

        let _ = context.synchronize();
        program(&context).unwrap();
        drop(context);
        if !has_struck {
            println!("{spared} calls were failed in turn");
            break;
        }
    }
    let all_freed = || (LIVE_OBJECTS.load(SeqCst) == 0).then_some(());
    eventually("every object to be given back", all_freed);
}
