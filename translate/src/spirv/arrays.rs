//! Declares on-chip memory, as an array of each type that it is accessed by.

use super::module::{Array, Module, Ty};
use crate::simt::placement::{Memory, Placement};
use rspirv::spirv::{Capability, StorageClass};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

pub(super) struct Arrays {
    /// Whether shared memory can be seen as any type, and not only as words.
    pub has_shared_views: bool,
    declared: RefCell<FxHashMap<(Memory, Ty), Array>>,
}

impl Arrays {
    pub fn new(has_shared_views: bool) -> Self {
        Arrays {
            has_shared_views,
            declared: RefCell::default(),
        }
    }

    /// On-chip memory as an array of `element`, and its length.
    pub fn get(
        &self,
        module: &Module,
        placement: &Placement,
        memory: Memory,
        element: Ty,
    ) -> (Array, u32) {
        let length = if memory == Memory::Shared {
            placement.shared.bytes
        } else {
            placement.private.bytes
        } / element.bytes();
        let declare = || match memory {
            Memory::Shared if self.has_shared_views => {
                let capability = match element {
                    Ty::U8 => Capability::WorkgroupMemoryExplicitLayout8BitAccessKHR,
                    Ty::U16 => Capability::WorkgroupMemoryExplicitLayout16BitAccessKHR,
                    _ => Capability::WorkgroupMemoryExplicitLayoutKHR,
                };
                module.require(Capability::WorkgroupMemoryExplicitLayoutKHR);
                module.require_extension("SPV_KHR_workgroup_memory_explicit_layout", capability);
                module.block(StorageClass::Workgroup, element, length)
            }
            Memory::Shared => module.array(StorageClass::Workgroup, element, length),
            _ => module.array(StorageClass::Function, element, length),
        };
        (
            *self
                .declared
                .borrow_mut()
                .entry((memory, element))
                .or_insert_with(declare),
            length,
        )
    }
}
