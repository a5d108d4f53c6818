//! The attributes of a kernel node, and of a launch.

use std::ffi::c_int;

use ironstone_core::Operation;

use super::with_node;
use crate::abi::{Handle, In, Out, require};
use crate::error::{Code, Result};
use crate::launch;
use crate::work::{Call, Work};

pub(crate) const ACCESS_POLICY_WINDOW: c_int = 1;
const COOPERATIVE: c_int = 2;
pub(crate) const PRIORITY: c_int = 8;

const PERSISTING: c_int = 2;

/// `hipAccessPolicyWindow`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Window {
    start: u64,
    on_hit: c_int,
    hit_ratio: f32,
    on_miss: c_int,
    size: u64,
}

impl Window {
    pub(crate) fn checked(value: In<u8>) -> Result<Self> {
        let window: Self = value.cast().read()?;
        require((0.0..=1.0).contains(&window.hit_ratio) && window.on_miss != PERSISTING)?;
        // Every device's largest window is empty.
        require(window.size == 0).map(|()| window)
    }
}

/// Only `cooperative` has an effect: no device has a cache to set aside, and a graph's nodes do
/// not compete.
#[derive(Clone, Copy, Default)]
pub(crate) struct KernelAttributes {
    window: Window,
    cooperative: c_int,
    priority: c_int,
}

impl KernelAttributes {
    pub(super) fn of(work: &Work) -> Self {
        let cooperative = matches!(&work.operation, Operation::Launch(l) if l.is_cooperative());
        Self {
            cooperative: cooperative.into(),
            ..Self::default()
        }
    }

    pub(crate) fn applied_to(&self, mut work: Work) -> Result<Work> {
        if let Operation::Launch(launch) = &mut work.operation
            && self.cooperative != 0
        {
            launch::make_cooperative(launch)?;
        }
        Ok(work)
    }

    pub(crate) fn set(&mut self, name: c_int, value: In<u8>) -> Result {
        match name {
            ACCESS_POLICY_WINDOW => self.window = Window::checked(value)?,
            COOPERATIVE => self.cooperative = value.cast().read()?,
            PRIORITY => self.priority = value.cast().read()?,
            _ => return Err(Code::InvalidValue),
        }
        Ok(())
    }
}

fn with_attributes<T>(
    node: Handle,
    visit: impl FnOnce(&mut KernelAttributes) -> Result<T>,
) -> Result<T> {
    with_node(node, |body, id| {
        let node = body.node(id)?;
        require(matches!(node.work.call, Call::Kernel { .. }))?;
        visit(&mut node.attributes)
    })
}

api!(
    fn hipGraphKernelNodeSetAttribute(node: Handle, name: c_int, value: In<u8>) -> Result {
        with_attributes(node, |attributes| attributes.set(name, value))
    }

    fn hipGraphKernelNodeGetAttribute(node: Handle, name: c_int, value: Out<u8>) -> Result {
        with_attributes(node, |attributes| match name {
            ACCESS_POLICY_WINDOW => value.cast().write(attributes.window),
            COOPERATIVE => value.cast().write(attributes.cooperative),
            PRIORITY => value.cast().write(attributes.priority),
            _ => Err(Code::InvalidValue),
        })
    }

    fn hipGraphKernelNodeCopyAttributes(from: Handle, to: Handle) -> Result {
        let copy = with_attributes(from, |attributes| Ok(*attributes))?;
        with_attributes(to, |attributes| {
            *attributes = copy;
            Ok(())
        })
    }
);
