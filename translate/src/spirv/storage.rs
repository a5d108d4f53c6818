//! Where shared and private memory live: on the chip if they fit, and otherwise in a buffer.

use super::interface::Target;
use super::lanes::Shape;
use super::memory::Memory;
use super::module::{Array, Module, Ty};
use crate::ir::{Function, Op, Space};
use rspirv::spirv::{Capability, StorageClass};
use rustc_hash::FxHashMap;
use std::cell::RefCell;

/// The most private memory that one invocation keeps in arrays. A driver reserves that much for
/// every invocation that the device can hold at once.
const MAX_PRIVATE_ARRAY_BYTES: u32 = 4096;

/// Room after a region of the buffer, for the widest access that is clamped to its end.
const OVERRUN_BYTES: u64 = 80;

/// Shared memory, or one lane's private memory.
#[derive(Clone, Copy)]
pub(super) struct Region {
    pub memory: Memory,
    /// A multiple of 16.
    pub bytes: u32,
}

impl Region {
    /// The room that the region takes in the buffer.
    pub fn spilled_bytes(&self) -> u64 {
        if self.memory == Memory::Buffer {
            u64::from(self.bytes) + OVERRUN_BYTES
        } else {
            0
        }
    }
}

pub(super) struct Storage {
    pub shared: Region,
    pub private: Region,
    /// In the buffer, lanes take turns with this many bytes of their private memory, so that one
    /// offset in all of them is one transaction. `None` if an access could straddle two turns.
    pub granule: Option<u32>,
    /// Whether shared memory can be seen as any type, and not only as words.
    pub has_shared_views: bool,
    /// The arrays declared so far.
    arrays: RefCell<FxHashMap<(Memory, Ty), Array>>,
}

impl Storage {
    /// A size is `None` if the kernel does not touch that memory.
    pub fn new(
        function: &Function,
        shared_bytes: Option<u32>,
        private_bytes: Option<u32>,
        shape: &Shape,
        target: &Target,
    ) -> Self {
        let region = |bytes: Option<u32>, on_chip: Memory, limit: u32| {
            let bytes = bytes
                .unwrap_or(0)
                .clamp(1, u32::MAX / 2)
                .next_multiple_of(16);
            Region {
                memory: if bytes <= limit {
                    on_chip
                } else {
                    Memory::Buffer
                },
                bytes,
            }
        };
        Storage {
            shared: region(shared_bytes, Memory::Shared, target.max_shared_bytes),
            private: region(
                private_bytes,
                Memory::Private { part: 0 },
                MAX_PRIVATE_ARRAY_BYTES / shape.parts,
            ),
            granule: granule(function),
            has_shared_views: target.features.explicit_shared_layout,
            arrays: RefCell::default(),
        }
    }

    /// A workgroup's share of the buffer: its shared memory, then each lane's private memory.
    pub fn spilled_bytes(&self, shape: &Shape) -> u64 {
        self.shared.spilled_bytes() + u64::from(shape.lanes()) * self.private.spilled_bytes()
    }

    /// On-chip memory as an array of `element`, and its length.
    pub fn array(&self, module: &Module, memory: Memory, element: Ty) -> (Array, u32) {
        let length = if memory == Memory::Shared {
            self.shared.bytes
        } else {
            self.private.bytes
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
                .arrays
                .borrow_mut()
                .entry((memory, element))
                .or_insert_with(declare),
            length,
        )
    }
}

/// The widest private access, if each is aligned to its own size.
fn granule(function: &Function) -> Option<u32> {
    (function.values()).try_fold(4, |widest, value| match function[value].op {
        Op::Load(access) | Op::Store(access) if access.space == Space::Private => {
            let size = access.width.bytes().next_power_of_two();
            (size <= access.align.into()).then_some(size.max(widest))
        }
        _ => Some(widest),
    })
}
