//! Tests that a device takes once for each driver: a copy and a launch, which it must get right to
//! be chosen by default, and what Vulkan does not promise of its arithmetic.

use std::sync::Arc;
use std::time::Duration;

use ironstone_compiler::{Cache, CacheKey};
use ironstone_core::{Command, Error, Memory, Result, VirtualGpu, threads};
use ironstone_translate::spirv::{Features, Launch, Support, Target};
use ironstone_translate::{Mode, translate_ir};

use crate::adapter::Adapter;
use crate::gpu::{Gpu, expect_compilation};
use crate::memory::{Heap, Heaps};
use crate::pipeline::Pipeline;
use crate::queue::Queue;

const PATIENCE: Duration = Duration::from_secs(10);

/// How each kernel starts: `v2` is the address of its data.
const PROLOGUE: &str = "
kernel self_test (wave32, arguments 8)
b0:
    v0: I32 = Argument(0)
    v1: I32 = Argument(4)
    v2: I64 = Pack v0, v1";

const INCREMENT: &str = "
    v3: I32 = Load(Global 4B align 4) true, v2
    v4: I32 = Add v3, 1
    Store(Global 4B align 4) true, v2, v4
    return
";

/// From two singles `a` and `b`, the rounding error of their product, and that product plus `b`.
const SINGLES: &str = "
    v3: Words(2) = Load(Global 8B align 8) true, v2
    v4: I32 = Word(0) v3
    v5: I32 = Word(1) v3
    v6: F32 = Bitcast v4
    v7: F32 = Bitcast v5
    v8: F32 = FMul v6, v7
    v9: F32 = FNeg v8
    v10: F32 = Fma v6, v7, v9
    v11: F32 = FAdd v8, v7
    v12: I32 = Bitcast v10
    v13: I32 = Bitcast v11
    Store(Global 8B align 8) true, v2, v12, v13
    return
";

/// The same, of doubles.
const DOUBLES: &str = "
    v3: Words(4) = Load(Global 16B align 16) true, v2
    v4: I32 = Word(0) v3
    v5: I32 = Word(1) v3
    v6: I32 = Word(2) v3
    v7: I32 = Word(3) v3
    v8: I64 = Pack v4, v5
    v9: I64 = Pack v6, v7
    v10: F64 = Bitcast v8
    v11: F64 = Bitcast v9
    v12: F64 = FMul v10, v11
    v13: F64 = FNeg v12
    v14: F64 = Fma v10, v11, v13
    v15: F64 = FAdd v12, v11
    v16: I64 = Bitcast v14
    v17: I64 = Bitcast v15
    v18: I32 = Lo v16
    v19: I32 = Hi v16
    v20: I32 = Lo v17
    v21: I32 = Hi v17
    Store(Global 16B align 16) true, v2, v18, v19, v20, v21
    return
";

/// Triples a single, in a kernel that asks for flushing.
const FLUSHING: &str = "
    v3: I32 = Load(Global 4B align 4) true, v2
    v4: F32 = Bitcast v3
    v5: F32 = Flush v4
    v6: F32 = FMul v5, F32:3.0
    v7: F32 = Flush v6
    v8: I32 = Bitcast v7
    Store(Global 4B align 4) true, v2, v8
    return
";

/// Runs the test, unless the disk cache says that this device has passed with this driver. Opening
/// a device can take a good part of a second, and a program may never use it.
pub(crate) fn unless_passed(
    adapter: &Adapter,
    open: impl FnOnce() -> Result<Arc<Heaps>>,
) -> Result<()> {
    let key = key("vulkan-self-test", adapter);
    if Cache::global().get(&key).is_none() {
        run(&open()?)?;
        Cache::global().put(&key, b"passed");
    }
    Ok(())
}

fn key(test: &str, adapter: &Adapter) -> CacheKey {
    let properties = &adapter.properties;
    CacheKey::new(test)
        .with(ironstone_translate::fingerprint().concat())
        .with(properties.v11.device_uuid)
        .with(properties.v10.pipeline_cache_uuid)
        .with(&adapter.name)
        .with(properties.driver())
}

/// Sends a word to device memory, increments it there, and fetches it.
pub(crate) fn run(heaps: &Arc<Heaps>) -> Result<()> {
    const WORD: u32 = 0x1234_5678;
    let features = heaps.gpu.target().features;
    let got = execute(heaps, features, INCREMENT, &[WORD.to_le_bytes().into()])?;
    if got != [(WORD + 1).to_le_bytes()] {
        return Err(Error::Unavailable(
            "a copy and a launch gave a wrong result".into(),
        ));
    }
    Ok(())
}

/// Takes from the device's features whatever its arithmetic is seen not to do.
pub(crate) fn check_arithmetic(gpu: &Arc<Gpu>) -> Result<()> {
    let claimed = gpu.adapter.target().features;
    let key = key("vulkan-arithmetic", &gpu.adapter).with(format!("{claimed:?}"));
    let stored = Cache::global().get(&key);
    let tested = match stored.and_then(|bytes| rmp_serde::from_slice(&bytes).ok()) {
        Some(tested) => tested,
        None => {
            let tested = tested_features(&Heaps::new(gpu.clone()), claimed)?;
            if let Ok(bytes) = rmp_serde::to_vec(&tested) {
                Cache::global().put(&key, &bytes);
            }
            tested
        }
    };
    if tested != claimed {
        tracing::info!("{} was tested, and has only {tested:?}", gpu.adapter.name);
    }
    gpu.tested_features.get_or_init(|| tested);
    Ok(())
}

pub(crate) fn tested_features(heaps: &Arc<Heaps>, claimed: Features) -> Result<Features> {
    // The device's own arithmetic is on trial, so none of it is emulated.
    let mut bare = claimed;
    for floats in [&mut bare.singles, &mut bare.doubles] {
        floats.fma_flushes = false;
        if floats.keeps_denormals == Support::Lacking {
            floats.keeps_denormals = Support::ByDefault;
        }
    }
    let mut tested = claimed;
    macro_rules! test {
        ($floats:ident, $float:ident, $kernel:ident) => {
            let bytes = |pair: [$float; 2]| pair.map($float::to_le_bytes).concat();
            // The first product rounds up, in both widths.
            let tiny = $float::from_bits(2);
            let inputs: [[$float; 2]; 3] = [[1.1, 1.7], [0.5, tiny], [1e20, tiny]];
            // Written out, since the application may have set this thread to flush.
            let denormal = $float::from_bits(3);
            let [a, b] = inputs[0];
            let expected = [[a.mul_add(b, -(a * b)), a * b + b], [0.0, denormal]].map(bytes);
            let got = execute(heaps, bare, $kernel, &inputs.map(bytes))?;
            tested.$floats.is_inexact = got[0] != expected[0];
            if got[1] != expected[1] {
                tested.$floats.keeps_denormals = Support::Lacking;
            } else {
                // The last product is exact, so it has an error only if its factor was flushed.
                tested.$floats.fma_flushes =
                    got[2][..size_of::<$float>()] != [0; size_of::<$float>()];
            }
        };
    }
    test!(singles, f32, SINGLES);
    if claimed.singles.flushes_denormals != Support::Lacking {
        let denormal = 2u32.to_le_bytes().to_vec();
        if execute(heaps, claimed, FLUSHING, &[denormal])? != [[0; 4]] {
            tested.singles.flushes_denormals = Support::Lacking;
        }
    }
    if claimed.float64 {
        test!(doubles, f64, DOUBLES);
    }
    Ok(tested)
}

/// Runs one work-item of a kernel on each record, in device memory, and returns what they then hold.
pub(crate) fn execute(
    heaps: &Arc<Heaps>,
    features: Features,
    body: &str,
    records: &[Vec<u8>],
) -> Result<Vec<Vec<u8>>> {
    let data = records.concat();
    let size = data.len() as u64;
    let pinned = heaps.allocate(Heap::Pinned, 2 * size, 1)?;
    let device = heaps.allocate(Heap::Device, size, 1)?;
    let target = Target {
        features,
        ..heaps.gpu.target()
    };
    let pipeline = pipeline(heaps, &target, body)?;
    let queue = Queue::new(heaps)?;
    let copy = |destination, source| Command::Copy {
        destination,
        source,
        size,
    };
    // SAFETY: pinned memory is mapped. All that the commands use is declared before the queue,
    // which waits for them when it drops.
    let tick = unsafe {
        pinned.start().write(&[&data[..], &data[..]].concat());
        queue.submit(&copy(device.address(), pinned.address()))?;
        let mut address = device.address();
        for record in records {
            queue.submit_one_group(&pipeline, &address.to_le_bytes())?;
            address += record.len() as u64;
        }
        queue.submit(&copy(pinned.address() + size, device.address()))?
    };
    if !queue.wait(tick, Some(PATIENCE))? {
        std::mem::forget((queue, pipeline, device, pinned));
        return Err(Error::Unavailable(format!(
            "a copy and a launch had not ended after {PATIENCE:?}"
        )));
    }
    // SAFETY: each byte is in the allocation, and the device is done with it.
    let read = |at| (pinned.host()).map(|host| unsafe { host.add(at).read_volatile() });
    let mut results = (data.len()..2 * data.len()).filter_map(read);
    let result = |record: &Vec<u8>| results.by_ref().take(record.len()).collect();
    Ok(records.iter().map(result).collect())
}

fn pipeline(heaps: &Heaps, target: &Target, body: &str) -> Result<Pipeline> {
    let _permit = expect_compilation(&heaps.gpu.adapter)?;
    let internal = |error: &dyn ToString| Error::Internal(error.to_string());
    let shader = threads::isolate(|| {
        let text = format!("{PROLOGUE}{body}");
        let function = text.parse().map_err(|error| internal(&error))?;
        translate_ir(function, target, &Launch::whole([1; 3]), Mode::Optimised)
            .map_err(|error| internal(&error))
    })??;
    Ok(Pipeline::new(&heaps.gpu, shader.code, &Cache::disabled())?)
}
