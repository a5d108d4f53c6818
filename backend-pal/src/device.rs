//! A Vulkan device, as the core sees it.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ash::{ext, vk};
use ironstone_backend_gpu::Program;
use ironstone_code_object::CodeObject;
use ironstone_core::{
    DeviceInfo, DeviceKind, Features, Memory, MemoryKind, Priority, Result, VirtualGpu,
};
use ironstone_translate::isa;
use parking_lot::Mutex;

use crate::adapter::Adapter;
use crate::gpu::Gpu;
use crate::memory::{Heap, Heaps};
use crate::queue::Queue;

/// A guess for a GPU whose driver does not say. Programs size their grids by it.
const USUAL_COMPUTE_UNITS: u32 = 16;

pub(crate) struct Device {
    adapter: Arc<Adapter>,
    info: DeviceInfo,
    heaps: Mutex<Option<Arc<Heaps>>>,
    /// How often the logical device has been opened.
    generation: AtomicU64,
}

impl Device {
    pub fn new(adapter: Adapter) -> Self {
        let adapter = Arc::new(adapter);
        Self {
            info: describe(&adapter),
            adapter,
            heaps: Mutex::default(),
            generation: AtomicU64::new(0),
        }
    }

    /// Opens the logical device on first use, and again once it has been lost.
    pub fn heaps(&self) -> Result<Arc<Heaps>> {
        let mut heaps = self.heaps.lock();
        if let Some(heaps) = heaps.as_ref().filter(|heaps| heaps.gpu.check().is_ok()) {
            return Ok(heaps.clone());
        }
        let gpu = Arc::new(Gpu::new(self.adapter.clone())?);
        crate::self_test::check_arithmetic(&gpu)?;
        self.generation.fetch_add(1, Ordering::Relaxed);
        Ok(heaps.insert(Heaps::new(gpu)).clone())
    }
}

// SAFETY: its addresses and ticks are the Vulkan driver's.
unsafe impl ironstone_core::Device for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn self_test(&self) -> Result<()> {
        crate::self_test::unless_passed(&self.adapter, || self.heaps())
    }

    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>> {
        let heap = match kind {
            MemoryKind::Device => Heap::Device,
            MemoryKind::Pinned => Heap::Pinned,
        };
        let memory = self.heaps()?.allocate(heap, size, 1);
        Ok(Box::new(memory.map_err(|error| error.allocating(size))?))
    }

    fn allocate_mailbox(&self, size: u64) -> Result<Box<dyn Memory>> {
        let memory = self.heaps()?.allocate(Heap::Mailbox, size, 1);
        Ok(Box::new(memory.map_err(|error| error.allocating(size))?))
    }

    unsafe fn register(&self, host: NonNull<u8>, size: u64) -> Result<Box<dyn Memory>> {
        let start = host.as_ptr() as u64;
        // SAFETY: the caller's promise is the same.
        let memory = unsafe { self.heaps()?.import(start..start + size) };
        Ok(Box::new(memory.map_err(|error| error.allocating(size))?))
    }

    fn available_memory(&self) -> Option<u64> {
        let adapter = &self.adapter;
        if !adapter.features.has(ext::memory_budget::NAME) {
            return None;
        }
        let _permit = adapter.permit().ok()?;
        let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
        let mut chain = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
        // SAFETY: the device has the extension.
        unsafe {
            (adapter.instance.raw)
                .get_physical_device_memory_properties2(adapter.handle, &mut chain);
        }
        let heap = adapter.local_heap();
        Some(budget.heap_budget[heap].saturating_sub(budget.heap_usage[heap]))
    }

    fn generation(&self) -> u64 {
        self.generation.load(Ordering::Relaxed)
    }

    fn load(&self, object: &CodeObject) -> Result<Box<dyn ironstone_core::Program>> {
        Ok(Box::new(Program::load(self.heaps()?, object)?))
    }

    /// Vulkan fixes its queues' priorities when the device opens, so the hint is not used.
    fn create_virtual_gpu(&self, _: Priority) -> Result<Box<dyn VirtualGpu>> {
        Ok(Box::new(Queue::new(&self.heaps()?)?))
    }
}

fn describe(adapter: &Arc<Adapter>) -> DeviceInfo {
    let properties = &adapter.properties;
    let (kind, compute_units) = if adapter.is_software() {
        let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
        (DeviceKind::Cpu, cores)
    } else if properties.compute_units == 0 {
        (DeviceKind::Gpu, USUAL_COMPUTE_UNITS)
    } else {
        (DeviceKind::Gpu, properties.compute_units)
    };
    let isas = isa::targets().map(|target| target.to_string()).collect();
    let mut info = DeviceInfo::new(kind, adapter.name.trim(), isas);
    info.compute_units = compute_units;
    info.vendor_id = properties.v10.vendor_id;
    info.vendor = vendor(info.vendor_id).into();
    info.driver = properties.driver();
    info.uuid = properties.v11.device_uuid;
    info.pci = properties.pci;
    info.features = features(adapter);
    info.differences = differences(adapter);
    info.unified_addressing = has_unified_addressing(adapter);
    if !info.unified_addressing {
        info.differences.push(
            "Pinned and managed memory have another address on the device, since the driver lacks \
             VK_EXT_map_memory_placed. Kernel arguments are translated; pointers in memory are not."
                .into(),
        );
    }
    info.max_work_group_size = adapter.max_work_group_size();
    info.memory_size = adapter.local_bytes();
    info.max_allocation_size = Heaps::largest_allocation(adapter);
    info.timer_resolution_ns = adapter.limits().timestamp_period.ceil().max(1.0) as u32;
    info
}

fn has_unified_addressing(adapter: &Arc<Adapter>) -> bool {
    // A software driver's addresses are usually the host's, but no property says so.
    let gives_host_addresses = || -> crate::error::Result<bool> {
        let heaps = Heaps::new(Arc::new(Gpu::new(adapter.clone())?));
        let start = heaps.allocate(Heap::Staging, 1, 1)?.start();
        Ok(start.host == Some(start.address))
    };
    adapter.places_mappings() || (adapter.is_software() && gives_host_addresses().unwrap_or(false))
}

fn vendor(id: u32) -> &'static str {
    match id {
        0x1002 => "AMD",
        0x10de => "NVIDIA",
        0x13b5 => "Arm",
        0x5143 => "Qualcomm",
        0x8086 => "Intel",
        0x1_0005 => "Mesa",
        _ => "unknown",
    }
}

fn features(adapter: &Adapter) -> Features {
    let shader = adapter.target().features;
    let kind = adapter.properties.v10.device_type;
    let is_integrated = kind == vk::PhysicalDeviceType::INTEGRATED_GPU;
    let atomics = shader.buffer_int64_atomics && shader.shared_int64_atomics;
    let imports = adapter.features.has(ext::external_memory_host::NAME);
    let mut features = Features::IMAGES | Features::FP16;
    features.set(Features::FP64, shader.float64);
    features.set(Features::INT64_ATOMICS, atomics);
    features.set(
        Features::FP32_DENORMALS,
        shader.singles.keeps_denormals_natively(),
    );
    features.set(
        Features::UNIFIED_MEMORY,
        adapter.is_software() || is_integrated,
    );
    features.set(Features::HOST_REGISTER, imports);
    // A GPU may keep host memory in its cache until the kernel ends, as NVIDIA's does.
    features.set(Features::HOST_ATOMICS, adapter.is_software());
    features
}

fn differences(adapter: &Adapter) -> Vec<String> {
    let target = adapter.target();
    let mut differences = vec![
        "Approximate instructions (reciprocal, root, exp, log, sin, cos) can differ in the last bits."
            .to_string(),
        "A wild access is not caught: it can corrupt memory or lose the device.".to_string(),
    ];
    differences.push("Kernels of different streams may run one after another.".into());
    if !adapter.is_software() {
        differences.push("A running kernel may not see the host's writes to pinned memory.".into());
    }
    if !target.features.singles.keeps_denormals_natively() {
        differences.push(
            "A kernel that keeps denormals is slower than one built to flush them, as OpenCL C is here."
                .into(),
        );
    }
    if target.max_shared_bytes < 64 << 10 {
        differences.push(format!(
            "A workgroup's shared memory past {} KiB lives in device memory, and is slower.",
            target.max_shared_bytes >> 10
        ));
    }
    differences
}
