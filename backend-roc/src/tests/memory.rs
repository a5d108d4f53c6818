//! Each sort of memory comes from where AMD's runtime takes it.

use std::ffi::c_void;
use std::ptr::null_mut;

use ironstone_core::*;
use ironstone_hsa_cpu::entry_points as real;
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use super::discrete_device;
use super::disguise::{Disguise, stand_in};

const COARSE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED;
const FINE: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_FINE_GRAINED;
const EXTENDED: u32 = HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED;

fn is_gpu(agent: u64) -> bool {
    let (agent, mut kind) = (hsa_agent_t { handle: agent }, HSA_DEVICE_TYPE_CPU);
    // SAFETY: the attribute has this type.
    unsafe { real::hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, (&raw mut kind).cast()) };
    kind == HSA_DEVICE_TYPE_GPU
}

/// Whether a GPU owns the pool that holds `address`, and the pool's flags.
fn pool_at(address: Address) -> (bool, u32) {
    let mut info = hsa_amd_pointer_info_t {
        size: size_of::<hsa_amd_pointer_info_t>() as u32,
        ..Default::default()
    };
    // SAFETY: `info` states its size.
    unsafe { real::hsa_amd_pointer_info(address as _, &mut info, None, null_mut(), null_mut()) };
    (is_gpu(info.agentOwner.handle), info.global_flags)
}

#[test]
fn coherence_chooses_the_pool() {
    let context = Context::new(discrete_device());
    for (kind, coherence, pool) in [
        (MemoryKind::Device, Coherence::Coarse, (true, COARSE)),
        (MemoryKind::Device, Coherence::Fine, (true, FINE)),
        (MemoryKind::Device, Coherence::Uncached, (true, EXTENDED)),
        (MemoryKind::Pinned, Coherence::Coarse, (false, COARSE)),
        (MemoryKind::Pinned, Coherence::Fine, (false, FINE)),
    ] {
        let memory = context.allocate_with(64, kind, coherence).unwrap();
        assert_eq!(pool_at(memory.address()), pool, "{kind:?}, {coherence:?}");
    }
}

#[test]
fn without_hmm_managed_memory_is_coarse_host_memory() {
    let memory = discrete_device().allocate_managed(64).unwrap();
    assert_eq!(pool_at(memory.address()), (false, COARSE));
    assert!(memory.as_migratable().is_none());
}

#[test]
fn with_hmm_the_driver_hears_of_advice_and_prefetches() {
    /// Each request's address, size, attribute and value.
    static REQUESTS: Mutex<Vec<(Address, usize, u32, u64)>> = Mutex::new(Vec::new());

    unsafe extern "C" fn system_info(name: hsa_system_info_t, value: *mut c_void) -> hsa_status_t {
        // SAFETY: the caller has room for the attribute.
        unsafe {
            match name {
                HSA_AMD_SYSTEM_INFO_SVM_SUPPORTED => value.cast::<bool>().write(true),
                _ => return real::hsa_system_get_info(name, value),
            }
        }
        HSA_STATUS_SUCCESS
    }

    unsafe extern "C" fn set(
        start: *mut c_void,
        size: usize,
        pairs: *mut hsa_amd_svm_attribute_pair_t,
        count: usize,
    ) -> hsa_status_t {
        // SAFETY: the caller's list has this length.
        for pair in unsafe { std::slice::from_raw_parts(pairs, count) } {
            (REQUESTS.lock()).push((start as _, size, pair.attribute as u32, pair.value));
        }
        HSA_STATUS_SUCCESS
    }

    unsafe extern "C" fn prefetch(
        start: *mut c_void,
        size: usize,
        agent: hsa_agent_t,
        _: u32,
        _: *const hsa_signal_t,
        done: hsa_signal_t,
    ) -> hsa_status_t {
        let start = start as Address;
        std::thread::spawn(move || {
            (REQUESTS.lock()).push((
                start,
                size,
                HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION,
                agent.handle,
            ));
            // SAFETY: the caller keeps the signal until this.
            unsafe { real::hsa_signal_subtract_screlease(done, 1) };
        });
        HSA_STATUS_SUCCESS
    }

    let device = Disguise::new()
        .with(stand_in!(hsa_system_get_info, system_info))
        .with(stand_in!(hsa_amd_svm_attributes_set, set))
        .with(stand_in!(hsa_amd_svm_prefetch_async, prefetch))
        .device();
    let memory = device.allocate_managed(9000).unwrap();
    let (pages, start) = (memory.as_migratable().unwrap(), memory.address());
    let place = Place::Device(device.info());
    pages.advise(10..30, Advice::Coarse(true)).unwrap();
    pages
        .advise(0..1, Advice::PreferredPlace(Some(place)))
        .unwrap();
    pages.prefetch(4096..9000, place).unwrap();

    let requests = REQUESTS.lock().clone();
    let (gpu, coarse) = (requests[0].3, HSA_AMD_SVM_GLOBAL_FLAG_COARSE_GRAINED.into());
    assert!(is_gpu(gpu));
    assert_eq!(
        requests,
        [
            (start, 9000, HSA_AMD_SVM_ATTRIB_AGENT_ACCESSIBLE, gpu),
            (start + 10, 20, HSA_AMD_SVM_ATTRIB_GLOBAL_FLAG, coarse),
            (start, 1, HSA_AMD_SVM_ATTRIB_PREFERRED_LOCATION, gpu),
            (
                start + 4096,
                4904,
                HSA_AMD_SVM_ATTRIB_PREFETCH_LOCATION,
                gpu
            ),
        ]
    );
}
