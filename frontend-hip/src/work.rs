//! What a call gives to a stream: it is run, or captured as a graph's node.

use std::sync::Arc;

use ironstone_core::{Address, Operation, Span};

use crate::abi::Handle;
use crate::device::Device;
use crate::error::{Code, Result};
use crate::event::Event;
use crate::memory::copy::Copy3d;
use crate::memory::fill::FillParameters;
use crate::{graph, memory};

pub(crate) type HostFunction = Option<extern "C" fn(data: usize)>;

/// `hipHostNodeParams`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct HostParameters {
    pub(crate) function: HostFunction,
    pub(crate) data: usize,
}

/// An operation, and the call that asked for it, which a graph's node must be able to tell.
#[derive(Clone)]
pub(crate) struct Work {
    pub(crate) operation: Operation,
    pub(crate) call: Call,
}

#[derive(Clone)]
pub(crate) enum Call {
    Empty,
    Kernel {
        function: u64,
        shared_memory: u32,
    },
    Copy(Copy3d),
    Fill(FillParameters),
    Host(HostParameters),
    RecordEvent(Handle, Arc<Event>),
    WaitForEvent(Handle, Arc<Event>),
    Graph(Arc<graph::Child>),
    /// The memory lasts as long as the node, or any copy of it.
    Allocate(Arc<graph::memory::NodeMemory>),
    Free(Address),
}

impl Call {
    pub(crate) fn is_about_memory(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_))
    }
}

impl Work {
    /// Work with no operation of its own.
    pub(crate) fn of(call: Call) -> Self {
        Self {
            operation: Operation::Marker,
            call,
        }
    }

    /// The application may use pageable memory again as soon as the call returns, so such a copy
    /// is waited for.
    pub(crate) fn copies_pageable_memory(&self) -> bool {
        let Operation::Copy(copy) = &self.operation else {
            return false;
        };
        [copy.source, copy.destination]
            .iter()
            .any(|end| Span::find(end.address).is_none())
    }

    /// Whether it is a copy or a fill of no bytes.
    pub(crate) fn is_empty(&self) -> bool {
        match &self.operation {
            Operation::Copy(copy) => copy.extent.contains(&0),
            Operation::Fill(fill) => fill.is_empty(),
            _ => false,
        }
    }

    /// Whether it is a copy or a fill that a synchronous call on `device` may leave running.
    pub(crate) fn is_hidden_from_host(&self, device: &Device) -> bool {
        match (&self.operation, &self.call) {
            (Operation::Copy(copy), _) => [copy.source, copy.destination]
                .iter()
                .all(|end| memory::hidden_offset(end.address, device).is_some()),
            // AMD's runtime waits for a fill that starts within an allocation.
            (_, Call::Fill(fill)) => memory::hidden_offset(fill.destination, device) == Some(0),
            _ => false,
        }
    }

    pub(crate) fn host(parameters: HostParameters) -> Result<Self> {
        let function = parameters.function.ok_or(Code::InvalidValue)?;
        Ok(Self {
            operation: Operation::host(move || {
                function(parameters.data);
                Ok(())
            }),
            call: Call::Host(parameters),
        })
    }
}
