//! The agents, their ISAs and their memory pools.
//!
//! The layout is that of a ROCr system: one CPU agent that owns the system pools, and GPU agents
//! with pools of their own. Every one of them is the host's processor and the host's memory.

use std::ffi::CString;
use std::sync::LazyLock;

use ironstone_code_object::TargetId;
use ironstone_hsa_sys::*;
use ironstone_translate::link::LoadedImages;

use crate::presented::PRESENTED;
use crate::status::Result;

/// A larger `IRONSTONE_CPU_DEVICES` is cut to this.
const MAX_GPUS: usize = 64;

/// The targets whose code is translated.
pub(crate) static ISAS: LazyLock<Vec<Isa>> =
    LazyLock::new(|| ironstone_translate::isa::targets().map(Isa::new).collect());

/// The CPU agent, then the GPU agents.
pub(crate) static AGENTS: LazyLock<Vec<Agent>> = LazyLock::new(|| {
    let count = std::env::var("IRONSTONE_CPU_DEVICES")
        .ok()
        .and_then(|text| text.parse().ok());
    let mut gpus: Vec<_> = (1..=count.unwrap_or(1).min(MAX_GPUS) as u32).collect();
    if let Ok(list) = std::env::var("ROCR_VISIBLE_DEVICES") {
        gpus = visible(&list, &gpus);
    }
    let serials = std::iter::once(0).chain(gpus);
    let agent = |(node, serial)| Agent {
        node,
        serial,
        images: LoadedImages::default(),
    };
    (0..).zip(serials).map(agent).collect()
});

pub(crate) fn uuid(serial: u32) -> String {
    format!("GPU-{serial:016x}")
}

/// As in ROCr, a list of indices and UUIDs ends at its first entry that is bad or repeated.
fn visible(list: &str, serials: &[u32]) -> Vec<u32> {
    let find = |entry: &str| match entry.parse::<usize>() {
        Ok(index) => serials.get(index),
        Err(_) => (serials.iter()).find(|&&serial| uuid(serial).eq_ignore_ascii_case(entry)),
    };
    let mut chosen = Vec::new();
    for &serial in list.split(',').map(str::trim).map_while(find) {
        if chosen.contains(&serial) {
            break;
        }
        chosen.push(serial);
    }
    chosen
}

pub(crate) static POOLS: LazyLock<Vec<Pool>> = LazyLock::new(|| {
    use PoolKind::*;
    let pools_of = |owner: &'static Agent| {
        let kinds: &[_] = if owner.is_gpu() {
            &[Coarse, ExtendedFine, Fine, Group]
        } else {
            &[Fine, Kernarg, Coarse]
        };
        kinds.iter().map(move |&kind| Pool { owner, kind })
    };
    AGENTS.iter().flat_map(pools_of).collect()
});

/// Handles are addresses, and are checked without being followed.
fn find<T>(all: &'static [T], handle: u64) -> Option<&'static T> {
    all.iter().find(|&item| handle_of(item) == handle)
}

fn handle_of<T>(item: &T) -> u64 {
    std::ptr::from_ref(item) as u64
}

pub(crate) struct Isa {
    pub target: TargetId,
    pub c_target: CString,
    /// The target with its triple.
    pub name: String,
}

impl Isa {
    pub(crate) fn new(target: TargetId) -> Self {
        Isa {
            target,
            c_target: CString::new(target.to_string()).unwrap_or_default(),
            name: target.isa_name(),
        }
    }

    pub(crate) fn wave_size(&self) -> u32 {
        self.target.processor().default_wave_size()
    }

    pub(crate) fn find(isa: hsa_isa_t) -> Result<&'static Isa> {
        let generic = || find(PRESENTED.generic.as_slice(), isa.handle);
        find(&ISAS, isa.handle)
            .or_else(generic)
            .ok_or(HSA_STATUS_ERROR_INVALID_ISA)
    }

    pub(crate) fn handle(&self) -> hsa_isa_t {
        hsa_isa_t {
            handle: handle_of(self),
        }
    }
}

pub(crate) struct Agent {
    pub node: u32,
    /// Its number among all agents, hidden ones included.
    pub serial: u32,
    pub images: LoadedImages,
}

impl Agent {
    pub(crate) fn find(agent: hsa_agent_t) -> Result<&'static Agent> {
        find(&AGENTS, agent.handle).ok_or(HSA_STATUS_ERROR_INVALID_AGENT)
    }

    pub(crate) fn cpu() -> &'static Agent {
        &AGENTS[0]
    }

    pub(crate) fn handle(&self) -> hsa_agent_t {
        hsa_agent_t {
            handle: handle_of(self),
        }
    }

    pub(crate) fn is_gpu(&self) -> bool {
        self.node > 0
    }

    /// The ISA that a GPU agent presents.
    pub(crate) fn isa(&self) -> Option<&'static Isa> {
        self.is_gpu().then(|| PRESENTED.isa)
    }

    pub(crate) fn pools(&self) -> impl Iterator<Item = &'static Pool> {
        POOLS.iter().filter(|pool| pool.owner.node == self.node)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PoolKind {
    Fine,
    /// What AMD's HIP runtime calls uncached.
    ExtendedFine,
    Kernarg,
    Coarse,
    /// Shared memory, which is described but cannot be allocated.
    Group,
}

/// A memory pool, which the older API calls a region.
pub(crate) struct Pool {
    pub owner: &'static Agent,
    pub kind: PoolKind,
}

impl Pool {
    pub(crate) fn find(pool: hsa_amd_memory_pool_t) -> Result<&'static Pool> {
        find(&POOLS, pool.handle).ok_or(HSA_STATUS_ERROR_INVALID_MEMORY_POOL)
    }

    pub(crate) fn handle(&self) -> hsa_amd_memory_pool_t {
        hsa_amd_memory_pool_t {
            handle: handle_of(self),
        }
    }

    pub(crate) fn flags(&self) -> u32 {
        match self.kind {
            PoolKind::Fine => HSA_REGION_GLOBAL_FLAG_FINE_GRAINED,
            PoolKind::ExtendedFine => HSA_REGION_GLOBAL_FLAG_EXTENDED_SCOPE_FINE_GRAINED,
            PoolKind::Kernarg => {
                HSA_REGION_GLOBAL_FLAG_FINE_GRAINED | HSA_REGION_GLOBAL_FLAG_KERNARG
            }
            PoolKind::Coarse => HSA_REGION_GLOBAL_FLAG_COARSE_GRAINED,
            PoolKind::Group => 0,
        }
    }
}
