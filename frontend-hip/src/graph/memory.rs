//! The memory of allocation nodes. It is allocated when its node is made, and is the same in every
//! launch, which hands it to the application until something frees it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use ironstone_core::{Address, Allocation, MemoryKind, Span};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::nodes::{add, get};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::memory::{self, pool, pool::Gauge};
use crate::stream::Stream;
use crate::work::{Call, Work};

const USED: c_int = 0;
const USED_HIGH: c_int = 1;
const RESERVED: c_int = 2;
const RESERVED_HIGH: c_int = 3;

static BY_ADDRESS: Mutex<FxHashMap<Address, Weak<NodeMemory>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// What a device's graphs hold.
#[derive(Default)]
pub(crate) struct Usage {
    used: Mutex<Gauge>,
    reserved: Mutex<Gauge>,
}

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
    allocation: Arc<Allocation>,
    /// As the application gave them.
    parameters: Parameters,
    has_free_node: AtomicBool,
}

impl NodeMemory {
    fn new(mut parameters: Parameters) -> Result<Arc<Self>> {
        let device = parameters.pool.placement.device()?;
        for access in parameters.access.to_vec(parameters.access_count)? {
            access.grant(device)?;
        }
        let allocation = (device.context).allocate(parameters.size, MemoryKind::Device)?;
        parameters.address = allocation.address();
        device.graph_memory.reserved.lock().add(parameters.size);
        let memory = Arc::new(Self {
            device,
            allocation: allocation.into(),
            parameters,
            has_free_node: AtomicBool::new(false),
        });
        let weak = Arc::downgrade(&memory);
        BY_ADDRESS.lock().insert(parameters.address, weak);
        Ok(memory)
    }

    pub(super) fn hand_over(self: &Arc<Self>) -> Result {
        if !memory::is_published(self.parameters.address) {
            let usage = &self.device.graph_memory;
            usage.used.lock().add(self.parameters.size);
            memory::adopt_graph_memory(self.allocation.clone(), Loan(self.clone()));
        }
        Ok(())
    }
}

impl Drop for NodeMemory {
    fn drop(&mut self) {
        BY_ADDRESS.lock().remove(&self.parameters.address);
        let usage = &self.device.graph_memory;
        usage.reserved.lock().subtract(self.parameters.size);
    }
}

/// The application's hold on a node's memory.
pub(crate) struct Loan(Arc<NodeMemory>);

impl Drop for Loan {
    fn drop(&mut self) {
        let usage = &self.0.device.graph_memory;
        usage.used.lock().subtract(self.0.parameters.size);
    }
}

/// The allocations of one stream in one capture. A later one can share the memory of one that the
/// stream has freed, since its node follows that free.
#[derive(Default)]
pub(super) struct CapturedMemory {
    live: FxHashMap<Address, Arc<NodeMemory>>,
    freed: Vec<Arc<NodeMemory>>,
}

impl CapturedMemory {
    fn allocate(&mut self, device: &Device, size: u64) -> Result<Arc<NodeMemory>> {
        let suits = |old: &Arc<NodeMemory>| old.device.is(device) && old.parameters.size == size;
        let memory = match self.freed.iter().position(suits) {
            Some(index) => self.freed.swap_remove(index),
            None => NodeMemory::new(Parameters {
                pool: pool::Properties::of(device),
                access: In::NULL,
                access_count: 0,
                size,
                address: 0,
            })?,
        };
        self.live.insert(memory.parameters.address, memory.clone());
        Ok(memory)
    }
}

/// `hipMallocAsync` on a stream that is capturing.
pub(crate) fn capture_allocation(stream: &Stream, device: &Device, size: u64) -> Result<Address> {
    let memory = (stream.capturing).with_memory(|all| all.allocate(device, size))?;
    let address = memory.parameters.address;
    stream.enqueue(&Work::of(Call::Allocate(memory)))?;
    Ok(address)
}

/// `hipFreeAsync` on a stream that is capturing.
pub(crate) fn capture_free(stream: &Stream, address: Address) -> Result {
    stream.enqueue(&release(address)?)?;
    stream.capturing.with_memory(|all| {
        all.freed.extend(all.live.remove(&address));
        Ok(())
    })
}

pub(crate) fn release(address: Address) -> Result<Work> {
    require(Span::find(address).is_some_and(|(_, offset)| offset == 0))?;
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
        let memory = NodeMemory::new(parameters.read()?)?;
        let result = memory.parameters;
        add(node, graph, after, count, Work::of(Call::Allocate(memory)))?;
        parameters.write(result)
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
        let Usage { used, reserved } = &Device::get(ordinal)?.graph_memory;
        value.write(match name {
            USED => used.lock().current,
            USED_HIGH => used.lock().high,
            RESERVED => reserved.lock().current,
            RESERVED_HIGH => reserved.lock().high,
            _ => return Err(Code::InvalidValue),
        })
    }

    fn hipDeviceSetGraphMemAttribute(ordinal: c_int, name: c_int, value: In<u64>) -> Result {
        let Usage { used, reserved } = &Device::get(ordinal)?.graph_memory;
        match name {
            USED_HIGH => used.lock().reset_high(value.read()?),
            RESERVED_HIGH => reserved.lock().reset_high(value.read()?),
            _ => Err(Code::InvalidValue),
        }
    }

    /// A node's memory goes back with the node, so none is ever spare.
    fn hipDeviceGraphMemTrim(ordinal: c_int) -> Result {
        Device::get(ordinal).map(drop)
    }
);
