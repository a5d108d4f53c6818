//! A device for every AMD GPU, with none present.
//!
//! Programs load and their kernels answer queries. Whatever needs memory or a queue fails with
//! [`Error::NotSupported`].

#![deny(unsafe_code)]

use std::sync::Arc;

use ironstone_code_object::{CodeObject, Processor};
use ironstone_core::{
    Address, Device, DeviceInfo, DeviceKind, Error, Features, Kernel, Memory, MemoryKind, Priority,
    Program, Result, VirtualGpu,
};

const AMD_VENDOR_ID: u32 = 0x1002;

/// One device for each processor, oldest first. No compiler is started.
pub fn devices() -> Result<Vec<Arc<dyn Device>>> {
    let processors = Processor::all().filter(|processor| !processor.is_generic());
    Ok(processors
        .map(|processor| Arc::new(NullDevice::new(processor)) as _)
        .collect())
}

struct NullDevice {
    info: DeviceInfo,
}

impl NullDevice {
    fn new(processor: Processor) -> Self {
        let isas = processor
            .targets()
            .map(|target| target.to_string())
            .collect();
        let mut info = DeviceInfo::new(DeviceKind::Offline, format!("{processor} (offline)"), isas);
        info.vendor = "Advanced Micro Devices, Inc.".to_owned();
        info.vendor_id = AMD_VENDOR_ID;
        info.driver = "none".to_owned();
        // What a program may use in its source, since nothing runs.
        info.features = Features::FP64 | Features::FP16 | Features::INT64_ATOMICS;
        info.features
            .set(Features::FP32_DENORMALS, processor.version().0 >= 9);
        info.features.set(Features::IMAGES, processor.has_images());
        info.differences = vec!["Programs build, and never run.".to_owned()];
        info.wave_size = processor.default_wave_size();
        info.max_waves_per_compute_unit =
            processor.max_waves_per_simd() * processor.simds_per_compute_unit();
        info.shared_memory_size = processor.lds_size();
        Self { info }
    }
}

fn refuse<T>(what: &str) -> Result<T> {
    Err(Error::NotSupported(format!(
        "{what} on the null device, which only builds programs; use the amd, nvidia, vulkan or cpu device"
    )))
}

#[expect(unsafe_code, reason = "the trait is unsafe")]
// SAFETY: it has no memory, and runs nothing.
unsafe impl Device for NullDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _size: u64, _kind: MemoryKind) -> Result<Box<dyn Memory>> {
        refuse("allocating memory")
    }

    fn load(&self, _object: &CodeObject) -> Result<Box<dyn Program>> {
        Ok(Box::new(Unloaded))
    }

    fn create_virtual_gpu(&self, _priority: Priority) -> Result<Box<dyn VirtualGpu>> {
        refuse("running commands")
    }
}

/// A program or a kernel. The core answers their queries from the metadata.
struct Unloaded;

impl Program for Unloaded {
    fn kernel(&self, _index: usize) -> Result<Box<dyn Kernel>> {
        Ok(Box::new(Self))
    }

    fn variable(&self, _name: &str) -> Result<Address> {
        refuse("taking a variable's address")
    }
}

impl Kernel for Unloaded {}
