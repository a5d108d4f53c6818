//! The memory of allocation nodes. It is placed when its node is made, and is the same in every
//! launch, which hands it to the application until something frees it.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ironstone_core::{Address, Chunk, NodeId, Span};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::nodes::{add, get};
use super::{Body, GRAPHS, Graph};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::memory::{self, pool};
use crate::stream::Stream;
use crate::work::{Call, Work};

const USED: c_int = 0;
const USED_HIGH: c_int = 1;
const RESERVED: c_int = 2;
const RESERVED_HIGH: c_int = 3;

/// The latest node to have been given each address.
static BY_ADDRESS: Mutex<FxHashMap<Address, Weak<NodeMemory>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// `hipMemAllocNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Parameters {
    pool: pool::Properties,
    access: In<pool::Access>,
    access_count: usize,
    size: u64,
    address: Address,
}

pub(crate) struct NodeMemory {
    device: &'static Device,
    chunk: Arc<Chunk>,
    /// As the application gave them.
    parameters: Parameters,
    has_free_node: AtomicBool,
}

impl NodeMemory {
    pub(super) fn hand_over(self: &Arc<Self>) {
        memory::lend(&self.chunk.allocation, Loan(self.clone()));
    }
}

impl Drop for NodeMemory {
    fn drop(&mut self) {
        let (mut latest, address) = (BY_ADDRESS.lock(), self.parameters.address);
        if latest
            .get(&address)
            .is_some_and(|it| it.strong_count() == 0)
        {
            latest.remove(&address);
        }
    }
}

/// The application's hold on a node's memory.
pub(crate) struct Loan(Arc<NodeMemory>);

/// The loans of one chunk, by address.
#[derive(Default)]
pub(crate) struct Loans(Mutex<BTreeMap<Address, Loan>>);

impl Loan {
    fn size(&self) -> u64 {
        self.0.parameters.size
    }

    fn settle(self) {
        self.0.device.lent_memory.lock().subtract(self.size());
    }
}

impl Loans {
    /// It replaces the loan of an earlier launch, if the application still has that.
    pub(crate) fn add(&self, loan: Loan) {
        let address = loan.0.parameters.address;
        self.end(address);
        loan.0.device.lent_memory.lock().add(loan.size());
        self.0.lock().insert(address, loan);
    }

    /// Ends the loan that starts at an address, and returns how many are left.
    pub(crate) fn end(&self, address: Address) -> Option<usize> {
        let mut loans = self.0.lock();
        loans.remove(&address)?.settle();
        Some(loans.len())
    }

    pub(crate) fn offset_and_size(&self, address: Address) -> Option<(u64, u64)> {
        let loans = self.0.lock();
        let (start, loan) = loans.range(..=address).next_back()?;
        (address - start < loan.size()).then(|| (address - start, loan.size()))
    }
}

impl Drop for Loans {
    fn drop(&mut self) {
        let loans = std::mem::take(self.0.get_mut());
        loans.into_values().for_each(Loan::settle);
    }
}

impl Graph {
    /// Adds an allocation node, and gives `parameters` its address.
    fn allocate(
        self: &Arc<Self>,
        parameters: &mut Parameters,
        after: &[NodeId],
    ) -> Result<(NodeId, Handle)> {
        let device = parameters.pool.placement.device()?;
        for access in parameters.access.to_vec(parameters.access_count)? {
            access.grant(device)?;
        }
        // Its place depends on its ancestors, so the node comes first.
        let (id, handle) = self.add(Work::of(Call::Empty), after)?;
        let mut body = self.body.lock();
        let Body { nodes, heap, .. } = &mut *body;
        let placed = heap.allocate(nodes, id, &device.context, parameters.size);
        let placement = placed.inspect_err(|_| drop(nodes.remove(id)))?;
        parameters.address = placement.address;
        let memory = Arc::new(NodeMemory {
            device,
            chunk: placement.chunk,
            parameters: *parameters,
            has_free_node: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&memory);
        BY_ADDRESS.lock().insert(parameters.address, weak);
        let node = body.node(id)?;
        (node.work, node.after_frees) = (Work::of(Call::Allocate(memory)), placement.after);
        Ok((id, handle))
    }
}

/// `hipMallocAsync` on a stream that is capturing.
pub(crate) fn capture_allocation(stream: &Stream, device: &Device, size: u64) -> Result<Address> {
    let mut parameters = Parameters {
        pool: pool::Properties::of(device),
        access: In::NULL,
        access_count: 0,
        size,
        address: 0,
    };
    stream.capturing.extend(|graph, after| {
        let (id, _) = graph.allocate(&mut parameters, after)?;
        Ok((id, parameters.address))
    })
}

pub(crate) fn release(address: Address) -> Result<Work> {
    let is_a_nodes = BY_ADDRESS.lock().contains_key(&address);
    require(is_a_nodes || Span::find(address).is_some_and(|(_, offset)| offset == 0))?;
    Ok(Work::of(Call::Free(address)))
}

api!(
    fn hipGraphAddMemAllocNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: Out<Parameters>,
    ) -> Result {
        let (graph, mut values) = (GRAPHS.get(graph)?, parameters.read()?);
        let after = node.check().and(graph.ids_of(after, count))?;
        node.write(graph.allocate(&mut values, &after)?.1)?;
        parameters.write(values)
    }

    fn hipGraphMemAllocNodeGetParams(node: Handle, result: Out<Parameters>) -> Result {
        get(node, result, |call| match call {
            Call::Allocate(memory) => Some(memory.parameters),
            _ => None,
        })
    }

    fn hipGraphAddMemFreeNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        address: Address,
    ) -> Result {
        let memory = BY_ADDRESS.lock().get(&address).cloned();
        let memory = memory.and_then(|m| m.upgrade()).ok_or(Code::InvalidValue)?;
        require(after.is_null() == (count == 0) && !memory.has_free_node.load(Ordering::Relaxed))?;
        add(node, graph, after, count, release(address)?)?;
        memory.has_free_node.store(true, Ordering::Relaxed);
        Ok(())
    }

    fn hipGraphMemFreeNodeGetParams(node: Handle, result: Out<Address>) -> Result {
        get(node, result, |call| match call {
            Call::Free(address) => Some(*address),
            _ => None,
        })
    }

    fn hipDeviceGetGraphMemAttribute(ordinal: c_int, name: c_int, value: Out<u64>) -> Result {
        let device = Device::get(ordinal)?;
        value.write(match name {
            USED => device.lent_memory.lock().current,
            USED_HIGH => device.lent_memory.lock().high,
            RESERVED => device.context.graph_memory().current,
            RESERVED_HIGH => device.context.graph_memory().high,
            _ => return Err(Code::InvalidValue),
        })
    }

    fn hipDeviceSetGraphMemAttribute(ordinal: c_int, name: c_int, value: In<u64>) -> Result {
        let device = Device::get(ordinal)?;
        match name {
            USED_HIGH => pool::reset_high(&mut device.lent_memory.lock(), value),
            RESERVED_HIGH => pool::reset_high(&mut device.context.graph_memory(), value),
            _ => Err(Code::InvalidValue),
        }
    }

    /// A graph's memory goes back with the graph, so none is ever spare.
    fn hipDeviceGraphMemTrim(ordinal: c_int) -> Result {
        Device::get(ordinal).map(drop)
    }
);
