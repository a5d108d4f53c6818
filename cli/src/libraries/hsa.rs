//! The functions of `libhsa-runtime64`: `hsa-cpu`, in the state that it shares with the frontends.

use std::ffi::c_void;
use std::sync::Once;

use ironstone::{Backend, DeviceKind};
use ironstone_core::{Address, Features, Span, messages};
use ironstone_hsa_cpu::entry_points;
use ironstone_hsa_sys::*;

macro_rules! export {
    ($(fn $name:ident($($arg:ident: $ty:ty),*) $(-> $ret:ident)?;)*) => {$(
        #[unsafe(export_name = concat!("ironstone_", stringify!($name)))]
        #[allow(unused_imports)]
        unsafe extern "C" fn $name($($arg: $ty),*) $(-> $ret)? {
            use entry_points::*;
            {
                use for_programs::*;
                // SAFETY: the same function, with the same contract.
                unsafe { $name($($arg),*) }
            }
        }
    )*};
}

with_declarations!(export);

/// The backend and the index in `IRONSTONE_DEVICE`.
fn selector() -> (String, Option<u32>) {
    let text = std::env::var("IRONSTONE_DEVICE").unwrap_or_default();
    match text.split_once(':') {
        Some((backend, index)) => (backend.into(), index.parse().ok()),
        None => (text, None),
    }
}

/// Says so once, if a HIP program would get another device than the CPU.
///
/// It is for calls that prepare to run kernels. MPI libraries start HSA in every rank of every
/// program, only to ask whose memory a buffer is.
fn name_the_device() {
    static NAMED: Once = Once::new();
    NAMED.call_once(|| {
        let selected = match selector().0.as_str() {
            "" => match ironstone::contexts().map(|contexts| contexts[0].info()) {
                Ok(info) if info.kind != DeviceKind::Cpu => info.name.clone(),
                _ => return,
            },
            backend if backend == Backend::Cpu.name() => return,
            backend => format!("`{backend}`"),
        };
        messages::print_once(format!(
            "this program calls HSA itself, so it gets the `cpu` device and not {selected}"
        ));
    });
}

/// To HSA, another device's memory is unknown, which callers take to mean the host's. Where the host
/// cannot reach it they are about to crash, so this says why.
fn warn_if_unreachable(address: Address) {
    let Some((span, offset)) = Span::find(address) else {
        return;
    };
    let device = span.context.info();
    let is_on_host = span.host.is_some_and(|host| host + offset == address);
    if !is_on_host && !device.features.contains(Features::PAGEABLE_ACCESS) {
        messages::print_once(format!(
            "HSA cannot reach the memory of {}, so nor can MPI: copy it to the host, or use \
             `--device cpu`",
            device.name
        ));
    }
}

/// The functions that differ from those which Ironstone's own backend calls.
mod for_programs {
    use super::*;

    type Visitor<T> = Option<unsafe extern "C" fn(T, *mut c_void) -> hsa_status_t>;

    /// With `cpu:INDEX` selected, the other GPU agents are left out.
    pub unsafe fn hsa_iterate_agents(
        callback: Visitor<hsa_agent_t>,
        data: *mut c_void,
    ) -> hsa_status_t {
        let (backend, index) = selector();
        let index = index.filter(|_| backend == Backend::Cpu.name());
        // SAFETY: the caller's contract.
        unsafe { ironstone_hsa_cpu::iterate_selected_agents(index, callback, data) }
    }

    pub unsafe fn hsa_agent_get_info(
        agent: hsa_agent_t,
        attribute: hsa_agent_info_t,
        value: *mut c_void,
    ) -> hsa_status_t {
        if matches!(attribute, HSA_AGENT_INFO_NAME | HSA_AGENT_INFO_ISA) {
            name_the_device();
        }
        // SAFETY: the caller's contract.
        unsafe { entry_points::hsa_agent_get_info(agent, attribute, value) }
    }

    pub unsafe fn hsa_amd_pointer_info(
        pointer: *const c_void,
        info: *mut hsa_amd_pointer_info_t,
        allocate: Option<unsafe extern "C" fn(usize) -> *mut c_void>,
        agent_count: *mut u32,
        agents: *mut *mut hsa_agent_t,
    ) -> hsa_status_t {
        warn_if_unreachable(pointer as Address);
        // SAFETY: the caller's contract.
        unsafe { entry_points::hsa_amd_pointer_info(pointer, info, allocate, agent_count, agents) }
    }

    pub unsafe fn hsa_executable_freeze(
        executable: hsa_executable_t,
        options: *const std::ffi::c_char,
    ) -> hsa_status_t {
        name_the_device();
        // SAFETY: the caller's contract.
        unsafe { entry_points::hsa_executable_freeze(executable, options) }
    }
}
