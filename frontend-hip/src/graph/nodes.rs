//! Making nodes of each type, and reading and changing their parameters.

use std::ffi::c_uint;
use std::sync::Arc;

use ironstone_core::{Address, Operation};

use super::memory::{self, hipGraphAddMemAllocNode};
use super::{GRAPHS, NODES, check, child_work, exec, node_type, with_node};
use crate::abi::{Dim3, Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::event::{EVENTS, Event};
use crate::launch::{Arguments, Pointers, Request};
use crate::memory::copy::{Copy3d, DriverCopy3d};
use crate::memory::fill::{DriverFillParameters, FillParameters};
use crate::work::{Call, HostParameters, Work};

const UNION_OFFSET: usize = 16;

/// `hipKernelNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct KernelParameters {
    block: Dim3,
    extra: Pointers,
    function: u64,
    blocks: Dim3,
    arguments: Pointers,
    shared_memory: c_uint,
}

impl KernelParameters {
    fn work(self) -> Result<Work> {
        let arguments = Arguments::either(self.arguments, self.extra)?;
        let request = Request::new(
            self.function,
            self.blocks,
            self.block,
            self.shared_memory.into(),
            arguments,
        );
        request.prepare(Device::current()?)
    }
}

pub(super) fn add(
    node: Out<Handle>,
    graph: Handle,
    after: In<Handle>,
    count: usize,
    work: Work,
) -> Result {
    let graph = GRAPHS.get(graph)?;
    check_given(&work)?;
    node.check()?
        .write(graph.add(work, &graph.ids_of(after, count)?)?.1)
}

/// A copy or fill that is given as a node's parameters may not be empty.
pub(super) fn check_given(work: &Work) -> Result {
    require(match &work.call {
        Call::Copy(copy) => !copy.is_empty(),
        Call::Fill(fill) => fill.has_rows(),
        _ => true,
    })
}

/// Replaces a node's work with other work of its type.
fn set(node: Handle, work: Work) -> Result {
    check_given(&work).and(check(&work))?;
    let graph = NODES.get(node)?.graph.upgrade().ok_or(Code::InvalidValue)?;
    let work = graph.nested(work)?;
    with_node(node, |body, id| {
        let node = body.node(id)?;
        require(node_type(&node.work.call) == node_type(&work.call))?;
        // Later allocations rely on what a free node frees.
        if work.call.is_about_memory() {
            return Err(Code::NotSupported);
        }
        node.work = work;
        Ok(())
    })
}

pub(super) fn get<T>(
    node: Handle,
    result: Out<T>,
    read: impl FnOnce(&Call) -> Option<T>,
) -> Result {
    with_node(node, |body, id| {
        result.write(read(&body.node(id)?.work.call).ok_or(Code::InvalidValue)?)
    })
}

fn with_event(call: fn(Handle, Arc<Event>) -> Call, handle: Handle) -> Result<Work> {
    let event = EVENTS.get(handle).or(Err(Code::InvalidValue))?;
    Ok(Work::of(call(handle, event)))
}

/// The work of a `hipGraphNodeParams`: a type, then from byte 16 that type's own parameters.
fn any_work(parameters: In<u8>) -> Result<Work> {
    let own = parameters.skip(UNION_OFFSET);
    match parameters.cast::<c_uint>().read()? {
        0 => own.cast::<KernelParameters>().read()?.work(),
        1 => own.skip(16).cast::<Copy3d>().read()?.work(),
        2 => own.cast::<FillParameters>().read()?.work(),
        3 => Work::host(own.cast().read()?),
        4 => child_work(own.cast().read()?, 1),
        5 => Ok(Work::of(Call::Empty)),
        6 => with_event(Call::WaitForEvent, own.cast().read()?),
        7 => with_event(Call::RecordEvent, own.cast().read()?),
        8 | 9 => Err(Code::NotSupported),
        11 => memory::release(own.cast().read()?),
        _ => Err(Code::InvalidValue),
    }
}

api!(
    fn hipGraphAddNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        parameters: Out<u8>,
    ) -> Result {
        const ALLOCATION: c_uint = 10;
        if parameters.cast::<c_uint>().read()? == ALLOCATION {
            return hipGraphAddMemAllocNode(
                node,
                graph,
                after,
                count,
                parameters.skip(UNION_OFFSET).cast(),
            );
        }
        add(node, graph, after, count, any_work(parameters.as_input())?)
    }

    fn hipGraphNodeSetParams(node: Handle, parameters: In<u8>) -> Result {
        set(node, any_work(parameters)?)
    }

    fn hipGraphExecNodeSetParams(exec: Handle, node: Handle, parameters: In<u8>) -> Result {
        exec::set(exec, node, any_work(parameters)?)
    }

    fn hipDrvGraphAddMemsetNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        fill: In<DriverFillParameters>,
    ) -> Result {
        add(node, graph, after, count, fill.read()?.work()?)
    }

    fn hipDrvGraphExecMemsetNodeSetParams(
        exec: Handle,
        node: Handle,
        fill: In<DriverFillParameters>,
    ) -> Result {
        exec::set(exec, node, fill.read()?.work()?)
    }

    fn hip7_hipDrvGraphAddMemsetNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        fill: In<FillParameters>,
    ) -> Result {
        hipGraphAddMemsetNode(node, graph, after, count, fill)
    }

    fn hip7_hipDrvGraphExecMemsetNodeSetParams(
        exec: Handle,
        node: Handle,
        fill: In<FillParameters>,
    ) -> Result {
        hipGraphExecMemsetNodeSetParams(exec, node, fill)
    }

    fn hipGraphAddKernelNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        kernel: In<KernelParameters>,
    ) -> Result {
        add(node, graph, after, count, kernel.read()?.work()?)
    }

    fn hipGraphKernelNodeSetParams(node: Handle, kernel: In<KernelParameters>) -> Result {
        set(node, kernel.read()?.work()?)
    }

    fn hipGraphExecKernelNodeSetParams(
        exec: Handle,
        node: Handle,
        kernel: In<KernelParameters>,
    ) -> Result {
        exec::set(exec, node, kernel.read()?.work()?)
    }

    fn hipGraphAddMemcpyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        copy: In<Copy3d>,
    ) -> Result {
        add(node, graph, after, count, copy.read()?.work()?)
    }

    fn hipGraphMemcpyNodeSetParams(node: Handle, copy: In<Copy3d>) -> Result {
        set(node, copy.read()?.work()?)
    }

    fn hipGraphExecMemcpyNodeSetParams(exec: Handle, node: Handle, copy: In<Copy3d>) -> Result {
        exec::set(exec, node, copy.read()?.work()?)
    }

    fn hipGraphAddMemcpyNode1D(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        to: Address,
        from: Address,
        size: u64,
        kind: c_uint,
    ) -> Result {
        add(
            node,
            graph,
            after,
            count,
            Copy3d::linear(to, from, size, kind).node_work()?,
        )
    }

    fn hipGraphMemcpyNodeSetParams1D(
        node: Handle,
        to: Address,
        from: Address,
        size: u64,
        kind: c_uint,
    ) -> Result {
        set(node, Copy3d::linear(to, from, size, kind).node_work()?)
    }

    fn hipGraphExecMemcpyNodeSetParams1D(
        exec: Handle,
        node: Handle,
        to: Address,
        from: Address,
        size: u64,
        kind: c_uint,
    ) -> Result {
        exec::set(
            exec,
            node,
            Copy3d::linear(to, from, size, kind).node_work()?,
        )
    }

    fn hipGraphAddMemcpyNodeToSymbol(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        symbol: u64,
        from: Address,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        add(
            node,
            graph,
            after,
            count,
            Copy3d::to_symbol(symbol, from, size, offset, kind)?.node_work()?,
        )
    }

    fn hipGraphMemcpyNodeSetParamsToSymbol(
        node: Handle,
        symbol: u64,
        from: Address,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        set(
            node,
            Copy3d::to_symbol(symbol, from, size, offset, kind)?.node_work()?,
        )
    }

    fn hipGraphExecMemcpyNodeSetParamsToSymbol(
        exec: Handle,
        node: Handle,
        symbol: u64,
        from: Address,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        let work = Copy3d::to_symbol(symbol, from, size, offset, kind).and_then(Copy3d::node_work);
        // A bad direction is also a changed one.
        let work = work.map_err(|code| match code {
            Code::InvalidMemcpyDirection => Code::InvalidValue,
            code => code,
        });
        exec::set(exec, node, work?)
    }

    fn hipGraphAddMemcpyNodeFromSymbol(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        to: Address,
        symbol: u64,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        add(
            node,
            graph,
            after,
            count,
            Copy3d::from_symbol(to, symbol, size, offset, kind)?.node_work()?,
        )
    }

    fn hipGraphMemcpyNodeSetParamsFromSymbol(
        node: Handle,
        to: Address,
        symbol: u64,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        set(
            node,
            Copy3d::from_symbol(to, symbol, size, offset, kind)?.node_work()?,
        )
    }

    fn hipGraphExecMemcpyNodeSetParamsFromSymbol(
        exec: Handle,
        node: Handle,
        to: Address,
        symbol: u64,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        exec::set(
            exec,
            node,
            Copy3d::from_symbol(to, symbol, size, offset, kind)?.node_work()?,
        )
    }

    fn hipDrvGraphAddMemcpyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        copy: In<DriverCopy3d<u64>>,
    ) -> Result {
        add(node, graph, after, count, copy.read()?.work()?)
    }

    fn hipDrvGraphMemcpyNodeSetParams(node: Handle, copy: In<DriverCopy3d<u64>>) -> Result {
        set(node, copy.read()?.work()?)
    }

    fn hipDrvGraphExecMemcpyNodeSetParams(
        exec: Handle,
        node: Handle,
        copy: In<DriverCopy3d<u64>>,
    ) -> Result {
        exec::set(exec, node, copy.read()?.work()?)
    }

    fn hipGraphAddMemsetNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        fill: In<FillParameters>,
    ) -> Result {
        add(node, graph, after, count, fill.read()?.work()?)
    }

    fn hipGraphMemsetNodeSetParams(node: Handle, fill: In<FillParameters>) -> Result {
        set(node, fill.read()?.work()?)
    }

    fn hipGraphExecMemsetNodeSetParams(
        exec: Handle,
        node: Handle,
        fill: In<FillParameters>,
    ) -> Result {
        exec::set(exec, node, fill.read()?.work()?)
    }

    fn hipGraphAddHostNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        host: In<HostParameters>,
    ) -> Result {
        add(node, graph, after, count, Work::host(host.read()?)?)
    }

    fn hipGraphHostNodeSetParams(node: Handle, host: In<HostParameters>) -> Result {
        set(node, Work::host(host.read()?)?)
    }

    fn hipGraphExecHostNodeSetParams(
        exec: Handle,
        node: Handle,
        host: In<HostParameters>,
    ) -> Result {
        exec::set(exec, node, Work::host(host.read()?)?)
    }

    fn hipGraphAddChildGraphNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        child: Handle,
    ) -> Result {
        add(node, graph, after, count, child_work(child, 1)?)
    }

    fn hipGraphExecChildGraphNodeSetParams(exec: Handle, node: Handle, child: Handle) -> Result {
        exec::set(exec, node, child_work(child, 1)?)
    }

    fn hipGraphAddEventRecordNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Result {
        add(
            node,
            graph,
            after,
            count,
            with_event(Call::RecordEvent, event)?,
        )
    }

    fn hipGraphEventRecordNodeSetEvent(node: Handle, event: Handle) -> Result {
        set(node, with_event(Call::RecordEvent, event)?)
    }

    fn hipGraphExecEventRecordNodeSetEvent(exec: Handle, node: Handle, event: Handle) -> Result {
        exec::set(exec, node, with_event(Call::RecordEvent, event)?)
    }

    fn hipGraphEventRecordNodeGetEvent(node: Handle, result: Out<Handle>) -> Result {
        get(node, result, |call| match call {
            Call::RecordEvent(event, _) => Some(*event),
            _ => None,
        })
    }

    fn hipGraphAddEventWaitNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
        event: Handle,
    ) -> Result {
        add(
            node,
            graph,
            after,
            count,
            with_event(Call::WaitForEvent, event)?,
        )
    }

    fn hipGraphEventWaitNodeSetEvent(node: Handle, event: Handle) -> Result {
        set(node, with_event(Call::WaitForEvent, event)?)
    }

    fn hipGraphExecEventWaitNodeSetEvent(exec: Handle, node: Handle, event: Handle) -> Result {
        exec::set(exec, node, with_event(Call::WaitForEvent, event)?)
    }

    fn hipGraphEventWaitNodeGetEvent(node: Handle, result: Out<Handle>) -> Result {
        get(node, result, |call| match call {
            Call::WaitForEvent(event, _) => Some(*event),
            _ => None,
        })
    }

    fn hipGraphMemcpyNodeGetParams(node: Handle, result: Out<Copy3d>) -> Result {
        get(node, result, |call| match call {
            Call::Copy(copy) => Some(*copy),
            _ => None,
        })
    }

    fn hipDrvGraphMemcpyNodeGetParams(node: Handle, result: Out<DriverCopy3d<u64>>) -> Result {
        get(node, result, |call| match call {
            Call::Copy(copy) => (*copy).try_into().ok(),
            _ => None,
        })
    }

    fn hipGraphMemsetNodeGetParams(node: Handle, result: Out<FillParameters>) -> Result {
        get(node, result, |call| match call {
            Call::Fill(fill) => Some(*fill),
            _ => None,
        })
    }

    fn hipGraphHostNodeGetParams(node: Handle, result: Out<HostParameters>) -> Result {
        get(node, result, |call| match call {
            Call::Host(host) => Some(*host),
            _ => None,
        })
    }

    fn hipGraphChildGraphNodeGetGraph(node: Handle, result: Out<Handle>) -> Result {
        get(node, result, |call| match call {
            Call::Graph(child) => Some(child.0),
            _ => None,
        })
    }

    fn hipGraphAddEmptyNode(
        node: Out<Handle>,
        graph: Handle,
        after: In<Handle>,
        count: usize,
    ) -> Result {
        add(node, graph, after, count, Work::of(Call::Empty))
    }

    /// The arguments that it points to are the node's own, and last until the node changes.
    fn hipGraphKernelNodeGetParams(node: Handle, result: Out<KernelParameters>) -> Result {
        with_node(node, |body, id| {
            let node = body.node(id)?;
            let (
                Operation::Launch(launch),
                &Call::Kernel {
                    function,
                    shared_memory,
                },
            ) = (&mut node.work.operation, &node.work.call)
            else {
                return Err(Code::InvalidValue);
            };
            let (kernel, grid) = (launch.function().clone(), *launch.grid());
            let bytes = launch.arguments_mut();
            let offsets = kernel
                .metadata()
                .arguments
                .iter()
                .map(|argument| argument.offset);
            node.argument_pointers.clear();
            node.argument_pointers
                .extend(offsets.map(|offset| In::lend(&bytes[offset as usize..])));
            let [x, y, z] = grid.work_group;
            let blocks = |axis: usize| (grid.size[axis] as u32).div_ceil(grid.work_group[axis]);
            result.write(KernelParameters {
                block: Dim3(x, y, z),
                extra: In::NULL,
                function,
                blocks: Dim3(blocks(0), blocks(1), blocks(2)),
                arguments: In::lend(&node.argument_pointers),
                shared_memory,
            })
        })
    }
);
