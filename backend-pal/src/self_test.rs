//! A copy and a launch, which a device must get right to be chosen by default.

use std::sync::Arc;
use std::time::Duration;

use ironstone_compiler::{Cache, CacheKey};
use ironstone_core::{Command, Error, Memory, Result, VirtualGpu, threads};
use ironstone_translate::spirv::Launch;
use ironstone_translate::{Mode, translate_ir};

use crate::adapter::Adapter;
use crate::gpu::expect_compilation;
use crate::memory::{Heap, Heaps};
use crate::pipeline::Pipeline;
use crate::queue::Queue;

const PATIENCE: Duration = Duration::from_secs(10);

const KERNEL: &str = "
kernel increment (wave32, arguments 8)
b0:
    v0: I32 = Argument(0)
    v1: I32 = Argument(4)
    v2: I64 = Pack v0, v1
    v3: I32 = Load(Global 4B align 4) true, v2
    v4: I32 = Add v3, 1
    Store(Global 4B align 4) true, v2, v4
    return
";

/// Runs the test, unless the disk cache says that this device has passed with this driver. Opening
/// a device can take a good part of a second, and a program may never use it.
pub(crate) fn unless_passed(
    adapter: &Adapter,
    open: impl FnOnce() -> crate::error::Result<Arc<Heaps>>,
) -> Result<()> {
    let properties = &adapter.properties;
    let key = CacheKey::new("vulkan-self-test")
        .with(ironstone_translate::fingerprint().concat())
        .with(properties.v11.device_uuid)
        .with(properties.v10.pipeline_cache_uuid)
        .with(&adapter.name)
        .with(properties.driver());
    if Cache::global().get(&key).is_none() {
        run(&open()?)?;
        Cache::global().put(&key, b"passed");
    }
    Ok(())
}

/// Sends a word to device memory, increments it there, and fetches it.
pub(crate) fn run(heaps: &Arc<Heaps>) -> Result<()> {
    const WORD: u32 = 0x1234_5678;
    let pinned = heaps.allocate(Heap::Pinned, 8, 1)?;
    let device = heaps.allocate(Heap::Device, 4, 1)?;
    let pipeline = pipeline(heaps)?;
    let queue = Queue::new(heaps)?;
    let copy = |destination, source| Command::Copy {
        destination,
        source,
        size: 4,
    };
    // SAFETY: pinned memory is mapped. All that the commands use is declared before the queue,
    // which waits for them when it drops.
    let tick = unsafe {
        pinned.start().write(&u64::from(WORD).to_le_bytes());
        queue.submit(&copy(device.address(), pinned.address()))?;
        queue.submit_one_group(&pipeline, &device.address().to_le_bytes())?;
        queue.submit(&copy(pinned.address() + 4, device.address()))?
    };
    if !queue.wait(tick, Some(PATIENCE))? {
        std::mem::forget((queue, pipeline, device, pinned));
        return Err(Error::Unavailable(format!(
            "a copy and a launch had not ended after {PATIENCE:?}"
        )));
    }
    // SAFETY: the word is in the allocation, and the device is done with it.
    let read = |host: std::ptr::NonNull<u8>| unsafe { host.cast::<u32>().add(1).read_volatile() };
    if pinned.host().map(read) != Some(WORD + 1) {
        return Err(Error::Unavailable(
            "a copy and a launch gave a wrong result".into(),
        ));
    }
    Ok(())
}

fn pipeline(heaps: &Heaps) -> Result<Pipeline> {
    let _permit = expect_compilation(&heaps.gpu.adapter)?;
    let internal = |error: &dyn ToString| Error::Internal(error.to_string());
    let shader = threads::isolate(|| {
        let function = KERNEL.parse().map_err(|error| internal(&error))?;
        translate_ir(
            function,
            &heaps.gpu.target(),
            &Launch::whole([1; 3]),
            Mode::Optimised,
        )
        .map_err(|error| internal(&error))
    })??;
    Ok(Pipeline::new(&heaps.gpu, shader.code, &Cache::disabled())?)
}
