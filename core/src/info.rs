//! What devices and kernels say about themselves.

use ironstone_code_object::TargetId;

/// What does the work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// An AMD GPU, which runs machine code as it is.
    AmdGpu,
    /// A hardware GPU that runs translated code.
    Gpu,
    /// The host's processor, directly or through a software driver.
    Cpu,
    /// Nothing: programs build, and never run.
    Offline,
}

bitflags::bitflags! {
    /// What a device can do beyond the minimum.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Double precision.
        const FP64 = 1 << 0;
        /// Half precision.
        const FP16 = 1 << 1;
        /// 64-bit integer atomics.
        const INT64_ATOMICS = 1 << 2;
        /// Single-precision denormals are kept, as on AMD hardware, and not flushed.
        const FP32_DENORMALS = 1 << 3;
        /// Device memory is the host's RAM.
        const UNIFIED_MEMORY = 1 << 4;
        /// Kernels, copies and fills may name any host address, without pinning.
        const PAGEABLE_ACCESS = 1 << 5;
        /// [`Device::register`](crate::Device::register) works.
        const HOST_REGISTER = 1 << 6;
        /// A running kernel and the host see each other's atomics in pinned memory.
        const HOST_ATOMICS = 1 << 7;
        /// Kernels of different queues run at the same time.
        const CONCURRENT_KERNELS = 1 << 8;
        /// A cooperative dispatch is fully resident, up to the occupancy of each compute unit.
        const COOPERATIVE_LAUNCH = 1 << 9;
        /// Image instructions.
        const IMAGES = 1 << 10;
        /// Memory has error correction.
        const ECC = 1 << 11;
    }
}

/// A place on the PCI bus.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PciAddress {
    /// The segment of the bus hierarchy.
    pub domain: u32,
    /// The bus in that domain.
    pub bus: u8,
    /// The slot on that bus.
    pub device: u8,
    /// The function of that device.
    pub function: u8,
}

/// A device's fixed properties. Sizes are in bytes. Start from [`DeviceInfo::new`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What does the work.
    pub kind: DeviceKind,
    /// The product's name, for people.
    pub name: String,
    /// The maker's name.
    pub vendor: String,
    /// The PCI vendor ID, or 0.
    pub vendor_id: u32,
    /// The name and version of the driver below the backend.
    pub driver: String,
    /// Tells it from other devices, in any process.
    pub uuid: [u8; 16],
    /// Its place on the PCI bus, if it is known.
    pub pci: Option<PciAddress>,
    /// The target IDs whose code the device runs, such as `gfx1030` or `gfx90a:xnack-`; never
    /// empty. The device presents itself as the first, and source is compiled for it.
    pub isas: Vec<String>,
    /// What it can do beyond the minimum.
    pub features: Features,
    /// Pinned memory has the same address on the host and on the device, so pointers to it can be
    /// stored where both follow them.
    pub unified_addressing: bool,
    /// Each way in which results differ from AMD hardware's, as a short sentence.
    pub differences: Vec<String>,
    /// How many processors share out the workgroups.
    pub compute_units: u32,
    /// The compute units' highest rate.
    pub clock_mhz: u32,
    /// The rate of the steady clock that kernels read.
    pub wall_clock_khz: u32,
    /// The wave size of the presented ISA, not of the hardware below a translating device.
    pub wave_size: u32,
    /// How many waves can be resident on one compute unit.
    pub max_waves_per_compute_unit: u32,
    /// How many workgroups can be resident on one compute unit, if that depends neither on their
    /// size nor on their memory.
    pub work_groups_per_compute_unit: Option<u32>,
    /// The most workgroups that can be resident on one compute unit, however small.
    pub max_work_groups_per_compute_unit: u32,
    /// The most work-items in a workgroup.
    pub max_work_group_size: u32,
    /// The most shared memory (LDS) that one workgroup can have.
    pub shared_memory_size: u32,
    /// The most scratch that one work-item can have.
    pub max_private_size: u32,
    /// All of its memory, free or not.
    pub memory_size: u64,
    /// The largest allocation that it is sure to take.
    pub max_allocation_size: u64,
    /// The memory's highest rate, or 0.
    pub memory_clock_mhz: u32,
    /// The width of the memory bus, or 0.
    pub memory_bus_bits: u32,
    /// The size of the last-level cache.
    pub cache_size: u64,
    /// The size of a line of that cache.
    pub cache_line_size: u32,
    /// The step of timestamps.
    pub timer_resolution_ns: u32,
}

impl DeviceInfo {
    /// A device with an AMD GPU's usual limits, one compute unit, no memory and no features.
    pub fn new(kind: DeviceKind, name: impl Into<String>, isas: Vec<String>) -> Self {
        Self {
            kind,
            name: name.into(),
            vendor: String::new(),
            vendor_id: 0,
            driver: String::new(),
            uuid: [0; 16],
            pci: None,
            isas,
            features: Features::empty(),
            unified_addressing: true,
            differences: Vec::new(),
            compute_units: 1,
            clock_mhz: 1000,
            wall_clock_khz: 1_000_000,
            wave_size: 32,
            max_waves_per_compute_unit: 64,
            work_groups_per_compute_unit: None,
            max_work_groups_per_compute_unit: u32::MAX,
            max_work_group_size: 1024,
            shared_memory_size: 64 << 10,
            max_private_size: 128 << 10,
            memory_size: 0,
            max_allocation_size: 0,
            memory_clock_mhz: 0,
            memory_bus_bits: 0,
            cache_size: 0,
            cache_line_size: 64,
            timer_resolution_ns: 1,
        }
    }

    /// Its place on the bus. One that has none gets a place by its `index` among the selected
    /// devices, since applications tell devices apart so.
    #[doc(hidden)]
    pub fn pci_address(&self, index: usize) -> PciAddress {
        self.pci.unwrap_or(PciAddress {
            device: index as u8 % 32,
            bus: (index / 32) as u8,
            ..PciAddress::default()
        })
    }

    /// What the device looks like as `isa`. One that translates takes on that GPU's wave size,
    /// shared memory and lack of images, so that libraries choose as they would there.
    #[doc(hidden)]
    pub fn presenting(&self, isa: &str) -> Self {
        let mut info = self.clone();
        if let (true, Ok(target)) = (self.translates(), isa.parse::<TargetId>()) {
            let processor = target.processor();
            let is_its = |isa: &String| isa.split(':').next() == Some(processor.name());
            if let Some(index) = info.isas.iter().position(is_its) {
                info.isas[..=index].rotate_right(1);
            }
            info.wave_size = processor.default_wave_size();
            info.max_waves_per_compute_unit =
                self.max_waves_per_compute_unit * self.wave_size / info.wave_size;
            info.shared_memory_size = processor.lds_size();
            if !processor.has_images() {
                info.features -= Features::IMAGES;
            }
        }
        info
    }

    /// The processors of [`isas`](Self::isas), without their features.
    #[doc(hidden)]
    pub fn processors(&self) -> Vec<String> {
        let names = self.isas.iter().filter_map(|isa| isa.split(':').next());
        let mut names = Vec::from_iter(names.map(String::from));
        names.dedup();
        names
    }

    /// Whether it runs kernels by translating them.
    pub(crate) fn translates(&self) -> bool {
        !matches!(self.kind, DeviceKind::AmdGpu | DeviceKind::Offline)
    }

    /// The target ID that the device presents.
    pub fn isa(&self) -> &str {
        self.isas.first().map_or("", String::as_str)
    }
}

/// What a kernel uses of a device, and how it may be launched there. Sizes are in bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkGroupInfo {
    /// The most work-items in a workgroup.
    pub max_size: u32,
    /// The only workgroup size allowed, if the kernel names one.
    pub required_size: Option<[u32; 3]>,
    /// The workgroup size that the kernel's author expects.
    pub size_hint: Option<[u32; 3]>,
    /// The lanes of a wave that the code was built for.
    pub wave_size: u32,
    /// Statically allocated shared memory (LDS).
    pub shared_memory_size: u32,
    /// The most shared memory that a workgroup can have, static and dynamic together.
    pub available_shared_memory_size: u32,
    /// Scratch for each work-item, without a dynamic stack.
    pub private_size: u32,
    pub uses_dynamic_stack: bool,
    /// The scalar registers of each wave.
    pub used_sgprs: u32,
    /// The most scalar registers that a wave can have.
    pub available_sgprs: u32,
    /// The vector registers of each wave.
    pub used_vgprs: u32,
    /// The most vector registers that a wave can have.
    pub available_vgprs: u32,
    /// What the block of arguments is aligned to: at least 128, and a cache line.
    pub argument_alignment: u32,
}
