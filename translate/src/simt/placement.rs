//! Where shared and private memory live: on the chip if they fit, and otherwise in a buffer.

use super::LaneMap;
use crate::ir::{Function, Op, Space};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Memory {
    /// Anything with a buffer device address.
    Buffer,
    Shared,
    Private {
        part: u32,
    },
}

/// The most private memory that one invocation keeps in arrays. A driver reserves that much for
/// every invocation that the device can hold at once.
const MAX_PRIVATE_ARRAY_BYTES: u32 = 4096;

/// Room after a region of the buffer, for the widest access that is clamped to its end.
const OVERRUN_BYTES: u64 = 80;

/// Shared memory, or one lane's private memory.
#[derive(Clone, Copy)]
pub(crate) struct Region {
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

pub(crate) struct Placement {
    pub shared: Region,
    pub private: Region,
    /// In the buffer, the lanes' private memories are interleaved in units of this many bytes, so
    /// that one offset in all of them is one transaction. `None` if an access could straddle two.
    pub granule: Option<u32>,
}

impl Placement {
    /// A size is `None` if the kernel does not touch that memory.
    pub fn new(
        function: &Function,
        shared_bytes: Option<u32>,
        private_bytes: Option<u32>,
        lanes: &LaneMap,
        max_shared_bytes: u32,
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
        Placement {
            shared: region(shared_bytes, Memory::Shared, max_shared_bytes),
            private: region(
                private_bytes,
                Memory::Private { part: 0 },
                MAX_PRIVATE_ARRAY_BYTES / lanes.parts,
            ),
            granule: granule(function),
        }
    }

    /// A workgroup's share of the buffer: its shared memory, then each lane's private memory.
    pub fn spilled_bytes(&self, lanes: &LaneMap) -> u64 {
        self.shared.spilled_bytes() + u64::from(lanes.lanes()) * self.private.spilled_bytes()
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
