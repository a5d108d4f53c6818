//! The GPUs that the driver lists, and what they say of themselves.

use std::ffi::CStr;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::{self, CUdevice, CUresult};
use ironstone_core::{DeviceInfo, DeviceKind, Features, Link, PciAddress, Result};
use ironstone_translate::{isa, ptx};

use crate::driver::{self, Unavailable, Version, output, status};

const VENDOR_ID: u32 = 0x10de;
const WARP_SIZE: u32 = 32;

#[derive(Clone)]
pub(crate) struct Adapter {
    pub handle: CUdevice,
    pub version: Version,
    pub target: ptx::Target,
    pub info: DeviceInfo,
    pub has_virtual_memory: bool,
    /// Whether that can be exported as a file.
    pub shares_virtual_memory: bool,
    /// Whether the host may touch managed memory while a kernel runs.
    pub has_page_faults: bool,
}

/// Those that are new enough, or else the reason why the first is not.
pub(crate) fn all() -> Result<Vec<Adapter>> {
    let version = driver::start()?;
    let list = || {
        // SAFETY: it writes the count.
        let count = unsafe { output(|it| sys::cuDeviceGetCount(it)) }?;
        (0..count)
            .map(|ordinal| Adapter::new(ordinal, version))
            .collect()
    };
    let listed: Result<Vec<_>, _> = list();
    let adapters = listed.map_err(|result| driver::error("listing NVIDIA GPUs", result))?;
    let is_served = |it: &Adapter| it.target.capability >= ptx::Target::TURING.capability;
    match adapters.into_iter().partition::<Vec<_>, _>(is_served) {
        (served, old) if served.is_empty() && !old.is_empty() => {
            Err(Unavailable::OldGpu(old[0].info.name.clone(), old[0].target.capability).into())
        }
        (served, _) => Ok(served),
    }
}

impl Adapter {
    /// The way by which `peer` reaches this GPU's memory, if it does.
    pub fn link_from(&self, peer: &Adapter) -> Option<Link> {
        use sys::CUdevice_P2PAttribute::*;
        let has = |attribute| {
            // SAFETY: it writes the value.
            let value = unsafe {
                output(|it| sys::cuDeviceGetP2PAttribute(it, attribute, peer.handle, self.handle))
            };
            value.is_ok_and(|it| it != 0)
        };
        // Only NVLink carries atomics.
        let atomics = has(CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED);
        has(CU_DEVICE_P2P_ATTRIBUTE_ACCESS_SUPPORTED).then_some(Link {
            is_fabric: atomics,
            hops: 1,
            atomics,
        })
    }

    fn new(ordinal: i32, version: Version) -> Result<Self, CUresult> {
        let mut name = [0_u8; 256];
        // SAFETY: each writes its output, and the name's last byte stays zero.
        let (handle, uuid, memory_size) = unsafe {
            let handle = output(|it| sys::cuDeviceGet(it, ordinal))?;
            status(sys::cuDeviceGetName(
                name.as_mut_ptr().cast(),
                name.len() as i32 - 1,
                handle,
            ))?;
            let uuid = output(|it| sys::cuDeviceGetUuid_v2(it, handle))?;
            (
                handle,
                uuid,
                output(|it| sys::cuDeviceTotalMem_v2(it, handle))?,
            )
        };
        let get = |attribute: CUdevice_attribute| {
            // SAFETY: it writes the value.
            let value = unsafe { output(|it| sys::cuDeviceGetAttribute(it, attribute, handle)) };
            value.map_or(0, |it| it as u32)
        };
        let target = ptx::Target {
            capability: 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
                + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
            max_shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        };

        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
        let isas = isa::targets().map(|target| target.to_string()).collect();
        let mut info = DeviceInfo::new(DeviceKind::Gpu, name.to_string_lossy(), isas);
        (info.vendor, info.vendor_id) = ("NVIDIA".into(), VENDOR_ID);
        info.driver = format!("CUDA {version}");
        info.uuid = uuid.bytes.map(|it| it as u8);
        info.pci = Some(PciAddress {
            domain: get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
            bus: get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID) as u8,
            device: get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID) as u8,
            function: 0,
        });
        info.compute_units = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        info.max_waves_per_compute_unit =
            get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / WARP_SIZE;
        info.max_work_groups_per_compute_unit =
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);
        info.clock_mhz = get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE) / 1000;
        info.memory_clock_mhz = get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1000;
        info.memory_bus_bits = get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH);
        (info.memory_size, info.max_allocation_size) = (memory_size as u64, memory_size as u64);
        (info.cache_size, info.cache_line_size) =
            (get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE).into(), 128);
        info.timer_resolution_ns = if target.capability >= ptx::Target::HOPPER.capability {
            32
        } else {
            1024
        };
        info.features = Features::FP64
            | Features::FP16
            | Features::INT64_ATOMICS
            | Features::FP32_DENORMALS
            | Features::IMAGES;
        for (feature, attribute) in [
            (Features::UNIFIED_MEMORY, CU_DEVICE_ATTRIBUTE_INTEGRATED),
            (
                Features::HOST_REGISTER,
                CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED,
            ),
            (
                Features::HOST_ATOMICS,
                CU_DEVICE_ATTRIBUTE_HOST_NATIVE_ATOMIC_SUPPORTED,
            ),
            (
                Features::CONCURRENT_KERNELS,
                CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS,
            ),
            (
                Features::COOPERATIVE_LAUNCH,
                CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH,
            ),
            (Features::ECC, CU_DEVICE_ATTRIBUTE_ECC_ENABLED),
        ] {
            info.features.set(feature, get(attribute) != 0);
        }
        info.differences = vec![
            "Approximate instructions (reciprocal, root, exp, log, sin, cos) and sums of matrix products can differ in the last bits.".into(),
        ];
        if !info.features.contains(Features::HOST_ATOMICS) {
            let difference = "An atomic on pinned memory is not atomic with one that the host makes at the same time.";
            info.differences.push(difference.into());
        }
        Ok(Adapter {
            handle,
            version,
            target,
            info,
            has_virtual_memory: get(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED) != 0,
            shares_virtual_memory: get(
                CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED,
            ) != 0,
            has_page_faults: get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0,
        })
    }
}
