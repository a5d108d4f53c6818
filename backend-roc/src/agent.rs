//! A GPU agent: its memory pools and its properties.

use std::ffi::{CStr, c_void};

use ironstone_code_object::TargetId;
use ironstone_core::{
    Coherence, DeviceInfo, DeviceKind, Error, Features, MemoryKind, PciAddress, Result,
};
use ironstone_hsa_sys::*;

use crate::runtime::{Runtime, call, list, query};

const AMD_VENDOR_ID: u32 = 0x1002;

/// For runtimes that are too old to tell.
const USUAL_WALL_CLOCK_KHZ: u32 = 100_000;

#[derive(Clone, Copy)]
pub(crate) struct Agent {
    pub runtime: &'static Runtime,
    pub handle: hsa_agent_t,
    pub device_pool: hsa_amd_memory_pool_t,
    fine_device_pool: hsa_amd_memory_pool_t,
    uncached_device_pool: hsa_amd_memory_pool_t,
    coarse_pinned_pool: hsa_amd_memory_pool_t,
    pub pinned_pool: hsa_amd_memory_pool_t,
    pub kernarg_pool: hsa_amd_memory_pool_t,
    /// Whether a queue can wait for a signal to pass a value, and not only to reach 0.
    pub has_barrier_value: bool,
    /// How many of HSA's compute units a workgroup is scheduled on: a pair, from gfx10 on.
    pub pairing: u32,
}

struct Pool {
    handle: hsa_amd_memory_pool_t,
    segment: hsa_amd_segment_t,
    flags: u32,
}

fn pools(runtime: &Runtime, agent: hsa_agent_t) -> Result<Vec<Pool>> {
    // SAFETY: `list` gives a callback with its data.
    let handles = list(|callback, data| unsafe {
        call!(
            runtime,
            hsa_amd_agent_iterate_memory_pools(agent, callback, data)
        )
    })?;
    let describe = |handle| {
        let segment = runtime.pool_info(handle, HSA_AMD_MEMORY_POOL_INFO_SEGMENT)?;
        let flags = match segment {
            HSA_AMD_SEGMENT_GLOBAL => {
                runtime.pool_info(handle, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS)?
            }
            _ => 0,
        };
        Ok(Pool {
            handle,
            segment,
            flags,
        })
    };
    handles.into_iter().map(describe).collect()
}

fn choose(
    pools: &[Pool],
    what: &str,
    suits: impl Fn(&Pool) -> bool,
) -> Result<hsa_amd_memory_pool_t> {
    let missing = || Error::Unavailable(format!("the HSA runtime has no pool of {what} memory"));
    pools
        .iter()
        .find(|pool| suits(pool))
        .map(|pool| pool.handle)
        .ok_or_else(missing)
}

fn text<const N: usize>(bytes: [u8; N]) -> String {
    CStr::from_bytes_until_nul(&bytes)
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

/// The names of the ISAs whose code the agent runs: its own first, or else in the translator's order.
fn isa_names(runtime: &Runtime, agent: hsa_agent_t) -> Result<Vec<String>> {
    // What a translating agent presents to other programs does not bind Ironstone's frontends.
    if let Some(isa_name) = runtime.translation.and_then(|table| table.isa_name) {
        // SAFETY: any index may be asked for, and gives null or a C string.
        let names = (0..).map_while(|index| unsafe {
            isa_name(index)
                .as_ref()
                .map(|name| CStr::from_ptr(name).to_string_lossy().into_owned())
        });
        return Ok(names.collect());
    }
    // SAFETY: `list` gives a callback with its data.
    let handles = list(|callback, data| unsafe {
        call!(runtime, hsa_agent_iterate_isas(agent, callback, data))
    })?;
    let name = |isa| {
        // SAFETY: `query` gives room for any ISA's name.
        query(|value| unsafe {
            call!(runtime, hsa_isa_get_info_alt(isa, HSA_ISA_INFO_NAME, value))
        })
    };
    let names = handles.into_iter().map(|isa| name(isa).map(text::<128>));
    names.collect()
}

fn isas(runtime: &Runtime, agent: hsa_agent_t) -> Result<Vec<TargetId>> {
    let names = isa_names(runtime, agent)?;
    let mut targets = Vec::new();
    for target in names.iter().filter_map(|name| name.parse().ok()) {
        if !targets.contains(&target) {
            targets.push(target);
        }
    }
    if targets.is_empty() {
        let reason = format!(
            "the GPU's ISA ({}) is newer than this Ironstone",
            names.join(", ")
        );
        return Err(Error::Unavailable(reason));
    }
    Ok(targets)
}

pub(crate) fn carry_atomics(hops: &[hsa_amd_memory_pool_link_info_t]) -> bool {
    (hops.iter()).all(|hop| hop.atomic_support_32bit && hop.atomic_support_64bit)
}

impl Agent {
    pub(crate) fn open(
        runtime: &'static Runtime,
        handle: hsa_agent_t,
    ) -> Result<(Self, DeviceInfo)> {
        const KERNARG: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
        const FINE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
        const COARSE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
        const UNCACHED: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED;
        let nearest = runtime.agent_info(handle, HSA_AMD_AGENT_INFO_NEAREST_CPU);
        let cpu = nearest.map_or(runtime.cpu, |handle| hsa_agent_t { handle });
        let (own, system) = (pools(runtime, handle)?, pools(runtime, cpu)?);
        let isas = isas(runtime, handle)?;
        let kernarg_pool = choose(&system, "kernarg", |pool| pool.flags & KERNARG != 0)?;
        let device_pool = choose(&own, "device", |pool| pool.flags & COARSE != 0)?;
        let with_flags = |pools: &[Pool], flags| {
            let found = pools.iter().find(|pool| pool.flags == flags);
            found.map(|pool| pool.handle)
        };
        // Older runtimes have one fine-grained pool for both.
        let pinned_pool = with_flags(&system, FINE).unwrap_or(kernarg_pool);
        // Where a pool is missing, as this one usually is over PCIe, AMD's runtime falls back alike.
        let fine_device_pool = with_flags(&own, FINE).unwrap_or(device_pool);
        let agent = Agent {
            runtime,
            handle,
            device_pool,
            fine_device_pool,
            uncached_device_pool: with_flags(&own, UNCACHED).unwrap_or(fine_device_pool),
            coarse_pinned_pool: with_flags(&system, COARSE).unwrap_or(pinned_pool),
            pinned_pool,
            kernarg_pool,
            // No query tells. These are the GPUs on which AMD's own runtime uses the packet.
            has_barrier_value: runtime.is_on_host()
                || matches!(isas[0].processor().version(), (9, 0, 10) | (9, 4, _)),
            pairing: 1 + u32::from(isas[0].processor().version().0 >= 10),
        };
        let shared = choose(&own, "shared", |pool| pool.segment == HSA_AMD_SEGMENT_GROUP)?;
        Ok((agent, agent.describe(&isas, shared)?))
    }

    pub(crate) fn pool(&self, kind: MemoryKind, coherence: Coherence) -> hsa_amd_memory_pool_t {
        match (kind, coherence) {
            (MemoryKind::Device, Coherence::Coarse) => self.device_pool,
            (MemoryKind::Device, Coherence::Fine) => self.fine_device_pool,
            (MemoryKind::Device, Coherence::Uncached) => self.uncached_device_pool,
            (MemoryKind::Pinned, Coherence::Coarse) => self.coarse_pinned_pool,
            (MemoryKind::Pinned, Coherence::Fine) => self.pinned_pool,
            (MemoryKind::Pinned, Coherence::Uncached) => self.kernarg_pool,
        }
    }

    fn describe(&self, isas: &[TargetId], shared: hsa_amd_memory_pool_t) -> Result<DeviceInfo> {
        let Agent {
            runtime, handle, ..
        } = *self;
        let number = |attribute| runtime.agent_info::<u32>(handle, attribute);
        let name = |attribute| runtime.agent_info(handle, attribute).map(text::<64>);
        let kind = if runtime.is_on_host() {
            DeviceKind::Cpu
        } else {
            DeviceKind::AmdGpu
        };
        let targets = isas.iter().map(TargetId::to_string).collect();
        let mut info = DeviceInfo::new(kind, name(HSA_AMD_AGENT_INFO_PRODUCT_NAME)?, targets);
        info.vendor = name(HSA_AGENT_INFO_VENDOR_NAME)?;
        let uuid = name(HSA_AMD_AGENT_INFO_UUID)?;
        let digits = uuid.trim_start_matches("GPU-").bytes();
        info.uuid
            .iter_mut()
            .zip(digits)
            .for_each(|(byte, digit)| *byte = digit);

        let (major, pairing) = (isas[0].processor().version().0, self.pairing);
        info.compute_units = (number(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT)? / pairing).max(1);
        info.max_waves_per_compute_unit = number(HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU)? * pairing;
        info.clock_mhz = number(HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY)?;
        let hertz = runtime.agent_info::<u64>(handle, HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY);
        info.wall_clock_khz = hertz.map_or(USUAL_WALL_CLOCK_KHZ, |hertz| (hertz / 1000) as u32);
        info.max_work_group_size = number(HSA_AGENT_INFO_WORKGROUP_MAX_SIZE)?;
        info.memory_size = runtime.pool_info(self.device_pool, HSA_AMD_MEMORY_POOL_INFO_SIZE)?;
        info.max_allocation_size = info.memory_size;
        info.memory_clock_mhz = number(HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY)?;
        info.memory_bus_bits = number(HSA_AMD_AGENT_INFO_MEMORY_WIDTH)?;
        let caches: [u32; 4] = runtime.agent_info(handle, HSA_AGENT_INFO_CACHE_SIZE)?;
        info.cache_size = caches.into_iter().max().unwrap_or(0).into();
        info.cache_line_size = number(HSA_AMD_AGENT_INFO_CACHELINE_SIZE)?.max(64);

        info.features = Features::FP64
            | Features::INT64_ATOMICS
            | Features::FP32_DENORMALS
            | Features::HOST_REGISTER
            | Features::CONCURRENT_KERNELS;
        info.features.set(Features::FP16, major >= 8);
        info.features
            .set(Features::IMAGES, self.has_images(isas[0].processor()));
        info.features
            .set(Features::HOST_ATOMICS, self.has_host_atomics()?);
        if runtime.is_on_host() {
            info.driver = concat!("hsa-cpu ", env!("CARGO_PKG_VERSION")).into();
            info.features |=
                Features::UNIFIED_MEMORY | Features::PAGEABLE_ACCESS | Features::COOPERATIVE_LAUNCH;
            info.differences = vec![
                "Approximate instructions (reciprocal, square root, exp, log, sin, cos) can differ \
                 in their last bit."
                    .into(),
            ];
            info.work_groups_per_compute_unit =
                Some(translation::RESIDENT_WORKGROUPS.div_ceil(info.compute_units));
        } else {
            // A translating agent would answer for the ISA that it shows to other programs.
            info.wave_size = number(HSA_AGENT_INFO_WAVEFRONT_SIZE)?;
            info.shared_memory_size = runtime.pool_info(shared, HSA_AMD_MEMORY_POOL_INFO_SIZE)?;
            info.driver = "ROCr".into();
            info.vendor_id = AMD_VENDOR_ID;
            let place = number(HSA_AMD_AGENT_INFO_BDFID)?;
            info.pci = Some(PciAddress {
                domain: number(HSA_AMD_AGENT_INFO_DOMAIN)?,
                bus: (place >> 8) as u8,
                device: (place >> 3) as u8 & 0x1f,
                function: place as u8 & 7,
            });
            let properties = number(HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES).unwrap_or(0);
            let is_apu = properties >> HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU & 1 != 0;
            info.features.set(Features::UNIFIED_MEMORY, is_apu);
        }
        Ok(info)
    }

    /// Whether each link on the way to the host's memory carries atomics.
    fn has_host_atomics(&self) -> Result<bool> {
        Ok(carry_atomics(&self.hops_to(self.pinned_pool)?))
    }

    /// # Safety
    /// `value` has room for the attribute.
    unsafe fn ask_about(
        &self,
        pool: hsa_amd_memory_pool_t,
        attribute: hsa_amd_agent_memory_pool_info_t,
        value: *mut c_void,
    ) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            call!(
                self.runtime,
                hsa_amd_agent_memory_pool_get_info(self.handle, pool, attribute, value)
            )
        }
    }

    pub(crate) fn may_reach(&self, pool: hsa_amd_memory_pool_t) -> bool {
        let attribute = HSA_AMD_AGENT_MEMORY_POOL_INFO_ACCESS;
        // SAFETY: `query` gives room for any number.
        let access = query::<u32>(|value| unsafe { self.ask_about(pool, attribute, value) });
        access.is_ok_and(|access| access != HSA_AMD_MEMORY_POOL_ACCESS_NEVER_ALLOWED)
    }

    /// The links on the way to a pool.
    pub(crate) fn hops_to(
        &self,
        pool: hsa_amd_memory_pool_t,
    ) -> Result<Vec<hsa_amd_memory_pool_link_info_t>> {
        let attribute = HSA_AMD_AGENT_MEMORY_POOL_INFO_NUM_LINK_HOPS;
        // SAFETY: `query` gives room for any number.
        let count: u32 = query(|value| unsafe { self.ask_about(pool, attribute, value) })?;
        let mut hops = vec![hsa_amd_memory_pool_link_info_t::default(); count as usize];
        if count > 0 {
            let attribute = HSA_AMD_AGENT_MEMORY_POOL_INFO_LINK_INFO;
            // SAFETY: there is room for each hop.
            unsafe { self.ask_about(pool, attribute, hops.as_mut_ptr().cast()) }?;
        }
        Ok(hops)
    }
}
