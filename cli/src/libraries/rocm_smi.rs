//! The functions of `librocm_smi64` that have an answer. The others say `RSMI_STATUS_NOT_SUPPORTED`.

use std::ffi::{CStr, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::kfd::{GPUS, Gpu};

/// `rsmi_status_t`, but for success.
#[derive(Clone, Copy)]
enum Status {
    InvalidArguments = 1,
    NotSupported = 2,
    Internal = 6,
    NotInitialized = 8,
    InsufficientSize = 11,
}

type Result<T = ()> = std::result::Result<T, Status>;

/// Where a caller wants a result.
type Out<'a, T> = Option<&'a mut T>;

/// `RSMI_MEM_TYPE_VRAM`.
const DEVICE_MEMORY: u32 = 0;
const KFD_LINK_XGMI: u64 = 11;
const LINK_PCIE: u32 = 1;
const LINK_XGMI: u32 = 2;

/// `rsmi_version_t`.
#[repr(C)]
struct Version {
    numbers: [u32; 3],
    build: *const c_char,
}

static USERS: AtomicU32 = AtomicU32::new(0);

fn gpus() -> Result<&'static [Gpu]> {
    match USERS.load(Relaxed) {
        0 => Err(Status::NotInitialized),
        _ => Ok(&GPUS),
    }
}

fn gpu(index: u32) -> Result<&'static Gpu> {
    gpus()?.get(index as usize).ok_or(Status::InvalidArguments)
}

fn put<T>(out: Out<T>, value: T) -> Result {
    *out.ok_or(Status::InvalidArguments)? = value;
    Ok(())
}

/// # Safety
/// `buffer` is null, or has room for `capacity` bytes.
unsafe fn put_text(buffer: *mut u8, capacity: usize, text: &str) -> Result {
    if buffer.is_null() || capacity == 0 {
        return Err(Status::InvalidArguments);
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: the caller's promise.
    unsafe {
        buffer.copy_from(text.as_ptr(), length);
        buffer.add(length).write(0);
    }
    (length == text.len())
        .then_some(())
        .ok_or(Status::InsufficientSize)
}

fn memory_of(index: u32, kind: u32) -> Result<&'static Gpu> {
    let gpu = gpu(index)?;
    (kind == DEVICE_MEMORY)
        .then_some(gpu)
        .ok_or(Status::NotSupported)
}

fn describe(status: u32) -> &'static CStr {
    match status {
        0 => c"RSMI_STATUS_SUCCESS: success",
        1 => c"RSMI_STATUS_INVALID_ARGS: an argument is invalid",
        2 => c"RSMI_STATUS_NOT_SUPPORTED: Ironstone's devices have no such reading or setting",
        6 => c"RSMI_STATUS_INTERNAL_EXCEPTION: the call failed inside Ironstone",
        8 => c"RSMI_STATUS_INIT_ERROR: rsmi_init has not been called, or found no device",
        11 => c"RSMI_STATUS_INSUFFICIENT_SIZE: the buffer is too small",
        _ => c"RSMI_STATUS_UNKNOWN_ERROR: Ironstone does not return this status",
    }
}

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $body:block)*) => {$(
        #[unsafe(export_name = concat!("ironstone_", stringify!($name)))]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            let outcome = catch_unwind(AssertUnwindSafe(|| -> Result { $body }));
            outcome.unwrap_or(Err(Status::Internal)).map_or_else(|status| status as u32, |()| 0)
        }
    )*};
}

export! {
    fn rsmi_init(_flags: u64) {
        GPUS.first().ok_or(Status::NotInitialized)?;
        USERS.fetch_add(1, Relaxed);
        Ok(())
    }

    fn rsmi_shut_down() {
        let counted = USERS.fetch_update(Relaxed, Relaxed, |users| users.checked_sub(1));
        counted.map(drop).or(Err(Status::NotInitialized))
    }

    fn rsmi_status_string(status: u32, text: Out<*const c_char>) {
        put(text, describe(status).as_ptr())
    }

    // The release whose functions these are.
    fn rsmi_version_get(version: Out<Version>) {
        put(version, Version { numbers: [7, 5, 0], build: c"Ironstone".as_ptr() })
    }

    fn rsmi_num_monitor_devices(count: Out<u32>) {
        put(count, gpus()?.len() as u32)
    }

    fn rsmi_dev_name_get(index: u32, name: *mut u8, capacity: usize) {
        // SAFETY: the caller's contract.
        unsafe { put_text(name, capacity, &gpu(index)?.name) }
    }

    fn rsmi_dev_brand_get(index: u32, name: *mut u8, capacity: u32) {
        // SAFETY: the caller's contract.
        unsafe { put_text(name, capacity as usize, &gpu(index)?.name) }
    }

    fn rsmi_dev_market_name_get(index: u32, name: *mut u8, capacity: u32) {
        // SAFETY: the caller's contract.
        unsafe { put_text(name, capacity as usize, &gpu(index)?.name) }
    }

    fn rsmi_dev_vendor_name_get(index: u32, name: *mut u8, capacity: usize) {
        gpu(index)?;
        // SAFETY: the caller's contract.
        unsafe { put_text(name, capacity, "Ironstone") }
    }

    fn rsmi_dev_vendor_id_get(index: u32, id: Out<u16>) {
        put(id, gpu(index)?.properties.get("vendor_id") as u16)
    }

    fn rsmi_dev_id_get(index: u32, id: Out<u16>) {
        put(id, gpu(index)?.properties.get("device_id") as u16)
    }

    fn rsmi_dev_unique_id_get(index: u32, id: Out<u64>) {
        match gpu(index)?.properties.get("unique_id") {
            0 => Err(Status::NotSupported),
            known => put(id, known),
        }
    }

    fn rsmi_dev_guid_get(index: u32, id: Out<u64>) {
        put(id, gpu(index)?.node.into())
    }

    fn rsmi_dev_node_id_get(index: u32, node: Out<u32>) {
        put(node, gpu(index)?.node)
    }

    // No device is partitioned.
    fn rsmi_dev_partition_id_get(index: u32, id: Out<u32>) {
        gpu(index).and(put(id, 0))
    }

    fn rsmi_dev_pci_id_get(index: u32, id: Out<u64>) {
        put(id, gpu(index)?.pci_id())
    }

    fn rsmi_dev_target_graphics_version_get(index: u32, version: Out<u64>) {
        put(version, gpu(index)?.isa_digits())
    }

    fn rsmi_dev_metrics_xcd_counter_get(index: u32, count: Out<u16>) {
        put(count, gpu(index)?.properties.get("num_xcc") as u16)
    }

    fn rsmi_dev_memory_total_get(index: u32, kind: u32, total: Out<u64>) {
        put(total, memory_of(index, kind)?.memory_size)
    }

    fn rsmi_dev_memory_usage_get(index: u32, kind: u32, used: Out<u64>) {
        put(used, memory_of(index, kind)?.memory_used().ok_or(Status::NotSupported)?)
    }

    fn rsmi_is_P2P_accessible(from: u32, to: u32, accessible: Out<bool>) {
        put(accessible, from == to && gpu(from).is_ok() || gpu(from)?.link_to(gpu(to)?).is_some())
    }

    fn rsmi_topo_get_link_type(from: u32, to: u32, hops: Out<u64>, kind: Out<u32>) {
        let link = gpu(from)?.link_to(gpu(to)?);
        match link.is_some_and(|link| link.get("type") == KFD_LINK_XGMI) {
            true => put(hops, 1).and(put(kind, LINK_XGMI)),
            false => put(hops, 2).and(put(kind, LINK_PCIE)),
        }
    }

    fn rsmi_topo_get_link_weight(from: u32, to: u32, weight: Out<u64>) {
        put(weight, gpu(from)?.link_to(gpu(to)?).ok_or(Status::NotSupported)?.get("weight"))
    }
}
