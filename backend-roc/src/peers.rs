//! Which other GPUs reach a device's memory.

use std::collections::HashSet;
use std::ptr::{NonNull, null};
use std::sync::Arc;

use ironstone_core::{Address, DeviceInfo, Error, Link, Memory, PciAddress, Result, SharingKey};
use ironstone_hsa_sys::*;
use parking_lot::Mutex;

use crate::agent::{Agent, carry_atomics};
use crate::memory::Allocation;
use crate::runtime::call;

/// The runtime's GPUs, by what the core knows of each.
#[derive(Clone)]
pub(crate) struct Directory(Arc<[(Identity, Agent)]>);

type Identity = ([u8; 16], Option<PciAddress>);

impl Directory {
    pub(crate) fn of(gpus: &[(Agent, DeviceInfo)]) -> Self {
        let entry = |(agent, info): &(Agent, DeviceInfo)| ((info.uuid, info.pci), *agent);
        Self(gpus.iter().map(entry).collect())
    }

    pub(crate) fn find(&self, info: &DeviceInfo) -> Result<&Agent> {
        let mut gpus = self.0.iter();
        let found = gpus.find(|(identity, _)| *identity == (info.uuid, info.pci));
        let foreign = || Error::NotSupported(format!("{} is of another driver", info.name));
        found.map(|(.., agent)| agent).ok_or_else(foreign)
    }
}

/// HSA grants access to one allocation at a time, so this knows the live ones.
pub(crate) struct Peers {
    owner: Agent,
    directory: Directory,
    state: Mutex<State>,
}

struct State {
    /// The owner, then the peers.
    admitted: Vec<hsa_agent_t>,
    allocations: HashSet<Address>,
}

impl Peers {
    pub(crate) fn new(owner: Agent, directory: Directory) -> Arc<Self> {
        let state = Mutex::new(State {
            admitted: vec![owner.handle],
            allocations: HashSet::new(),
        });
        Arc::new(Self {
            owner,
            directory,
            state,
        })
    }

    pub(crate) fn link_from(&self, peer: &DeviceInfo) -> Option<Link> {
        let (peer, pool) = (self.directory.find(peer).ok()?, self.owner.device_pool);
        let hops = peer.hops_to(pool).ok()?;
        (!hops.is_empty() && peer.may_reach(pool)).then(|| Link {
            is_fabric: hops[0].link_type == HSA_AMD_LINK_INFO_TYPE_XGMI,
            hops: hops.len() as u32,
            atomics: carry_atomics(&hops),
        })
    }

    pub(crate) fn admit(&self, peer: &DeviceInfo) -> Result<()> {
        let peer = self.directory.find(peer)?.handle;
        let state = &mut *self.state.lock();
        if !state.admitted.iter().any(|old| old.handle == peer.handle) {
            state.admitted.push(peer);
        }
        let mut allocations = state.allocations.iter();
        allocations.try_for_each(|&address| self.grant(&state.admitted, address))
    }

    pub(crate) fn allocate(
        self: &Arc<Self>,
        pool: hsa_amd_memory_pool_t,
        size: u64,
    ) -> Result<Box<dyn Memory>> {
        let allocation = Allocation::on_device(self.owner.runtime, pool, size)?;
        if self.directory.0.len() == 1 {
            return Ok(Box::new(allocation));
        }
        let mut state = self.state.lock();
        if state.admitted.len() > 1 {
            self.grant(&state.admitted, allocation.address())?;
        }
        state.allocations.insert(allocation.address());
        let peers = self.clone();
        Ok(Box::new(Listed { allocation, peers }))
    }

    fn grant(&self, agents: &[hsa_agent_t], address: Address) -> Result<()> {
        let count = agents.len() as u32;
        // SAFETY: the list has this length, and the state's lock keeps the allocation.
        unsafe {
            call!(
                self.owner.runtime,
                hsa_amd_agents_allow_access(count, agents.as_ptr(), null(), address as _)
            )
        }
    }
}

/// An allocation that its device's [`Peers`] know.
struct Listed {
    allocation: Allocation,
    peers: Arc<Peers>,
}

impl Memory for Listed {
    fn address(&self) -> Address {
        self.allocation.address()
    }

    fn host(&self) -> Option<NonNull<u8>> {
        self.allocation.host()
    }

    fn share(&self) -> Result<SharingKey> {
        self.allocation.share()
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.peers.state.lock().allocations.remove(&self.address());
    }
}
