//! Queries about agents and ISAs.

use std::ffi::{c_char, c_void};

use ironstone_code_object::TargetId;
use ironstone_hsa_sys::*;

use super::{Out, Visitor, iterate, string, system};
use crate::engine::{self, MAX_WORKGROUP_THREADS};
use crate::entry_points::guard;
use crate::heap::HEAP;
use crate::presented::PRESENTED;
use crate::status::{INVALID_ARGUMENT, Result, require};
use crate::topology::{AGENTS, Agent, ISAS, Isa};
use crate::{host, queue};

/// The size of the buffers for names, of which the last byte stays 0.
const NAME_BYTES: usize = 64;

const MAX_WORKGROUP: [u16; 3] = [MAX_WORKGROUP_THREADS as u16; 3];
const MAX_GRID: [u32; 3] = [u32::MAX; 3];

/// The translated ISAs schedule a workgroup on a pair of compute units, and runtimes halve the
/// count to get the number that programs see. One core is such a pair.
const COMPUTE_UNITS_PER_CORE: u32 = 2;

pub(crate) unsafe fn hsa_iterate_agents(
    callback: Visitor<hsa_agent_t>,
    data: *mut c_void,
) -> Result {
    // SAFETY: the caller's contract.
    unsafe { iterate(AGENTS.iter().map(Agent::handle), callback, data) }
}

/// As `hsa_iterate_agents`, with only the GPU agent of that index if one is given.
///
/// # Safety
/// `callback` may be called with `data`.
pub unsafe fn iterate_selected_agents(
    gpu: Option<u32>,
    callback: Visitor<hsa_agent_t>,
    data: *mut c_void,
) -> hsa_status_t {
    let is_selected = |agent: &&Agent| !agent.is_gpu() || gpu.is_none_or(|it| it == agent.node - 1);
    let agents = AGENTS.iter().filter(is_selected).map(Agent::handle);
    // SAFETY: the caller's promise.
    guard("hsa_iterate_agents", || unsafe {
        iterate(agents, callback, data)
    })
}

pub(crate) unsafe fn hsa_agent_get_info(
    agent: hsa_agent_t,
    attribute: hsa_agent_info_t,
    value: *mut c_void,
) -> Result {
    let agent = Agent::find(agent)?;
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    let name = |out: Out<_>, name: &str| {
        out.text(
            &name[..name.floor_char_boundary(NAME_BYTES - 1)],
            NAME_BYTES,
        )
    };
    let gpu = agent.is_gpu();
    let if_gpu = |value: u32| if gpu { value } else { 0 };
    match attribute {
        HSA_AGENT_INFO_NAME => name(
            out,
            agent
                .isa()
                .map_or_else(host::processor_name, |isa| isa.target.processor().name()),
        ),
        HSA_AMD_AGENT_INFO_PRODUCT_NAME => name(out, host::processor_name()),
        HSA_AGENT_INFO_VENDOR_NAME => name(out, if gpu { "Ironstone" } else { "CPU" }),
        HSA_AMD_AGENT_INFO_UUID if gpu => out.text(&crate::topology::uuid(agent.serial), 21),
        HSA_AMD_AGENT_INFO_UUID => out.text("CPU-XX", 7),
        HSA_AGENT_INFO_DEVICE if gpu => out.answer(HSA_DEVICE_TYPE_GPU),
        HSA_AGENT_INFO_DEVICE => out.answer(HSA_DEVICE_TYPE_CPU),
        HSA_AGENT_INFO_PROFILE if gpu => out.answer(HSA_PROFILE_BASE),
        HSA_AGENT_INFO_PROFILE => out.answer(HSA_PROFILE_FULL),
        HSA_AGENT_INFO_FEATURE => out.answer(if_gpu(HSA_AGENT_FEATURE_KERNEL_DISPATCH)),
        HSA_AGENT_INFO_MACHINE_MODEL => out.answer(HSA_MACHINE_MODEL_LARGE),
        HSA_AGENT_INFO_DEFAULT_FLOAT_ROUNDING_MODE
        | HSA_AGENT_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES => {
            out.answer(HSA_DEFAULT_FLOAT_ROUNDING_MODE_NEAR)
        }
        HSA_AGENT_INFO_VERSION_MAJOR | HSA_AGENT_INFO_VERSION_MINOR => out.answer(1u16),
        HSA_AGENT_INFO_EXTENSIONS => out.answer(system::extension_mask()),
        HSA_AGENT_INFO_ISA => out.answer(agent.isa().map(Isa::handle).unwrap_or_default()),
        HSA_AGENT_INFO_WAVEFRONT_SIZE => out.answer(agent.isa().map_or(0, Isa::wave_size)),
        HSA_AGENT_INFO_WORKGROUP_MAX_DIM => out.answer(MAX_WORKGROUP),
        HSA_AGENT_INFO_WORKGROUP_MAX_SIZE => out.answer(if_gpu(MAX_WORKGROUP_THREADS)),
        HSA_AGENT_INFO_GRID_MAX_DIM => out.answer(MAX_GRID),
        HSA_AGENT_INFO_GRID_MAX_SIZE => out.answer(if_gpu(u32::MAX)),
        HSA_AGENT_INFO_QUEUES_MAX => out.answer(if_gpu(queue::MAX_QUEUES)),
        HSA_AGENT_INFO_QUEUE_MIN_SIZE => out.answer(if_gpu(queue::MIN_SIZE)),
        HSA_AGENT_INFO_QUEUE_MAX_SIZE => out.answer(if_gpu(queue::MAX_SIZE)),
        HSA_AGENT_INFO_QUEUE_TYPE => out.answer(HSA_QUEUE_TYPE_MULTI),
        HSA_AGENT_INFO_NODE | HSA_AMD_AGENT_INFO_DRIVER_NODE_ID | HSA_AMD_AGENT_INFO_DRIVER_UID => {
            out.answer(agent.node)
        }
        HSA_AGENT_INFO_CACHE_SIZE => out.answer(host::cache_sizes()),
        HSA_AMD_AGENT_INFO_CACHELINE_SIZE | HSA_AMD_AGENT_INFO_MEMORY_WIDTH => out.answer(64u32),
        HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT
        | HSA_AMD_AGENT_INFO_COOPERATIVE_COMPUTE_UNIT_COUNT => {
            out.answer(engine::thread_count() as u32 * if gpu { COMPUTE_UNITS_PER_CORE } else { 1 })
        }
        HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY => out.answer(host::clock_mhz()),
        HSA_AMD_AGENT_INFO_MAX_WAVES_PER_CU => out.answer(if_gpu(32)),
        HSA_AMD_AGENT_INFO_NUM_SIMDS_PER_CU => out.answer(
            agent
                .isa()
                .map_or(0, |isa| isa.target.processor().simds_per_compute_unit()),
        ),
        HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES
        | HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE
        | HSA_AMD_AGENT_INFO_NUM_SDMA_ENG
        | HSA_AMD_AGENT_INFO_NUM_XCC => out.answer(if_gpu(1)),
        // Programs tell devices apart by their bus number.
        HSA_AMD_AGENT_INFO_BDFID => out.answer(agent.node << 8),
        HSA_AGENT_INFO_FBARRIER_MAX_SIZE
        | HSA_AMD_AGENT_INFO_CHIP_ID
        | HSA_AMD_AGENT_INFO_DOMAIN
        | HSA_AMD_AGENT_INFO_MAX_ADDRESS_WATCH_POINTS
        | HSA_AMD_AGENT_INFO_MEMORY_MAX_FREQUENCY
        | HSA_AMD_AGENT_INFO_ASIC_REVISION
        | HSA_AMD_AGENT_INFO_ASIC_FAMILY_ID
        | HSA_AMD_AGENT_INFO_UCODE_VERSION
        | HSA_AMD_AGENT_INFO_SDMA_UCODE_VERSION
        | HSA_AMD_AGENT_INFO_NUM_SDMA_XGMI_ENG
        | HSA_AMD_AGENT_INFO_IOMMU_SUPPORT => out.answer(0u32),
        HSA_AMD_AGENT_INFO_HDP_FLUSH => out.answer(hsa_amd_hdp_flush_t::default()),
        HSA_AGENT_INFO_FAST_F16_OPERATION | HSA_AMD_AGENT_INFO_COOPERATIVE_QUEUES => {
            out.answer(false)
        }
        HSA_AMD_AGENT_INFO_SVM_DIRECT_HOST_ACCESS => out.answer(true),
        HSA_AMD_AGENT_INFO_MEMORY_AVAIL => out.answer(HEAP.lock().available() as u64),
        HSA_AMD_AGENT_INFO_TIMESTAMP_FREQUENCY => out.answer(host::KERNEL_CLOCK_FREQUENCY),
        HSA_AMD_AGENT_INFO_NEAREST_CPU => out.answer(Agent::cpu().handle()),
        HSA_AMD_AGENT_INFO_MEMORY_PROPERTIES => {
            out.answer(1u64 << HSA_AMD_MEMORY_PROPERTY_AGENT_IS_APU)
        }
        HSA_AMD_AGENT_INFO_AQL_EXTENSIONS => out.answer(0u64),
        _ => super::image::agent_info(attribute, out),
    }
}

pub(crate) unsafe fn hsa_amd_coherency_get_type(
    agent: hsa_agent_t,
    kind: *mut hsa_amd_coherency_type_t,
) -> Result {
    Agent::find(agent)?;
    // SAFETY: the caller's contract.
    unsafe { Out::new(kind) }?.put(HSA_AMD_COHERENCY_TYPE_COHERENT)
}

/// Memory that is coherent anyway meets either request.
pub(crate) fn hsa_amd_coherency_set_type(
    agent: hsa_agent_t,
    _: hsa_amd_coherency_type_t,
) -> Result {
    Agent::find(agent).map(drop)
}

pub(crate) unsafe fn hsa_agent_iterate_isas(
    agent: hsa_agent_t,
    callback: Visitor<hsa_isa_t>,
    data: *mut c_void,
) -> Result {
    let own = Agent::find(agent)?.isa();
    let generic = own.and_then(|_| PRESENTED.generic.as_ref());
    // SAFETY: the caller's contract.
    unsafe {
        iterate(
            own.into_iter().chain(generic).map(Isa::handle),
            callback,
            data,
        )
    }
}

pub(crate) unsafe fn hsa_isa_from_name(name: *const c_char, isa: *mut hsa_isa_t) -> Result {
    // SAFETY: the caller's contract.
    let (name, out) = unsafe { (string(name)?, Out::new(isa)?) };
    let target = name
        .parse::<TargetId>()
        .ok()
        .filter(|target| target.isa_name() == name);
    let found = target.and_then(|target| ISAS.iter().find(|isa| target.names(&isa.target)));
    out.put(found.ok_or(HSA_STATUS_ERROR_INVALID_ISA_NAME)?.handle())
}

pub(crate) unsafe fn hsa_isa_compatible(
    code: hsa_isa_t,
    agent: hsa_isa_t,
    result: *mut bool,
) -> Result {
    Isa::find(code).and(Isa::find(agent))?;
    // SAFETY: the caller's contract.
    unsafe { Out::new(result) }?.put(true)
}

pub(crate) unsafe fn hsa_isa_get_info_alt(
    isa: hsa_isa_t,
    attribute: hsa_isa_info_t,
    value: *mut c_void,
) -> Result {
    let isa = Isa::find(isa)?;
    // SAFETY: the caller's contract.
    let out = unsafe { Out::new(value) }?;
    match attribute {
        // ROCr counts the terminator.
        HSA_ISA_INFO_NAME_LENGTH => out.answer(isa.name.len() as u32 + 1),
        HSA_ISA_INFO_NAME => out.text(&isa.name, isa.name.len() + 1),
        HSA_ISA_INFO_MACHINE_MODELS => out.answer([false, true]),
        HSA_ISA_INFO_PROFILES => out.answer([true, false]),
        HSA_ISA_INFO_DEFAULT_FLOAT_ROUNDING_MODES
        | HSA_ISA_INFO_BASE_PROFILE_DEFAULT_FLOAT_ROUNDING_MODES => {
            out.answer([false, false, true])
        }
        HSA_ISA_INFO_FAST_F16_OPERATION => out.answer(false),
        HSA_ISA_INFO_WORKGROUP_MAX_DIM => out.answer(MAX_WORKGROUP),
        HSA_ISA_INFO_WORKGROUP_MAX_SIZE => out.answer(MAX_WORKGROUP_THREADS),
        HSA_ISA_INFO_GRID_MAX_DIM => out.answer(MAX_GRID),
        HSA_ISA_INFO_GRID_MAX_SIZE => out.answer(i64::MAX),
        HSA_ISA_INFO_FBARRIER_MAX_SIZE => out.answer(0u32),
        _ => Err(INVALID_ARGUMENT),
    }
}

/// An ISA has one kind of wave, which shares its handle.
pub(crate) unsafe fn hsa_isa_iterate_wavefronts(
    isa: hsa_isa_t,
    callback: Visitor<hsa_wavefront_t>,
    data: *mut c_void,
) -> Result {
    let handle = Isa::find(isa)?.handle().handle;
    // SAFETY: the caller's contract.
    unsafe { iterate([hsa_wavefront_t { handle }], callback, data) }
}

pub(crate) unsafe fn hsa_wavefront_get_info(
    hsa_wavefront_t { handle }: hsa_wavefront_t,
    attribute: hsa_wavefront_info_t,
    value: *mut c_void,
) -> Result {
    let isa = Isa::find(hsa_isa_t { handle }).or(Err(HSA_STATUS_ERROR_INVALID_WAVEFRONT))?;
    require(attribute == HSA_WAVEFRONT_INFO_SIZE, INVALID_ARGUMENT)?;
    // SAFETY: the caller's contract.
    unsafe { Out::new(value) }?.answer(isa.wave_size())
}
