//! What a backend supplies to a GPU's code at each dispatch.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::ir::{self, Function, Op, Space, Value};

const PACKET_BYTES: u64 = 64;

/// A value that the backend supplies at each dispatch. Code lists only those it reads, so
/// the argument block and the dispatch packet need exist in memory only when their address is listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Input {
    /// The 32-bit word at this byte offset of the argument block, hidden arguments included.
    Argument(u32),
    /// The device address of the whole argument block, aligned to 16 bytes.
    ArgumentsAddress,
    /// The device address that the code object's virtual address 0 is loaded at.
    ImageBase,
    /// The device address, aligned to 16 bytes, of the [linked images' bases](crate::lift::KernelCode::link_table).
    LinkTable,
    /// The 32-bit word at this byte offset of the launch's AQL dispatch packet.
    PacketWord(u32),
    /// The device address of that 64-byte packet.
    PacketAddress,
    /// The device address of 256 zeroed bytes that stand for the HSA queue.
    QueueAddress,
    /// The launch's 64-bit index in its queue.
    DispatchId,
    /// The 32-bit workgroup id, on this axis, of the dispatch's first workgroup.
    WorkgroupBase(u8),
    /// The device address, aligned to 16 bytes, of memory for private and shared data that does
    /// not fit the device: the [shader's](crate::spirv::Shader) share
    /// times the dispatch's workgroups.
    SpillBuffer,
    /// The device address of a zeroed [`Status`](crate::assertion::Status), a multiple of 16. A wave
    /// that traps stores [why](crate::ir::Trap::to_word) in its first word.
    StatusAddress,
    /// A 32-bit zero, which the driver cannot know to be one.
    Zero,
}

impl Input {
    /// The size of the value in bytes.
    pub fn size(self) -> u32 {
        match self {
            Self::Argument(_) | Self::PacketWord(_) | Self::WorkgroupBase(_) | Self::Zero => 4,
            _ => 8,
        }
    }
}

/// The input that `op` reads, if the backend supplies it.
pub(crate) fn supplied(op: Op) -> Option<Input> {
    Some(match op {
        Op::Argument(offset) => Input::Argument(offset),
        Op::Input(ir::Input::KernargAddress) => Input::ArgumentsAddress,
        Op::Input(ir::Input::DispatchAddress) => Input::PacketAddress,
        Op::Input(ir::Input::QueueAddress) => Input::QueueAddress,
        Op::Input(ir::Input::DispatchId) => Input::DispatchId,
        Op::Input(ir::Input::StatusAddress) => Input::StatusAddress,
        Op::Input(ir::Input::ImageBase) => Input::ImageBase,
        Op::Input(ir::Input::LinkTable) => Input::LinkTable,
        Op::Input(ir::Input::WorkgroupId(axis)) => Input::WorkgroupBase(axis),
        _ => return None,
    })
}

/// The bytes that `value` loads, if they are a known and aligned part of the dispatch packet.
pub(crate) fn packet_bytes(function: &Function, value: Value) -> Option<Range<u32>> {
    let Op::Load(access) = function[value].op else {
        return None;
    };
    let (base, offset) = function.split_offset(function[value].args[1]);
    let bytes = access.width.bytes();
    let is_packet =
        access.space == Space::Global && function[base].op == Op::Input(ir::Input::DispatchAddress);
    (is_packet
        && offset <= PACKET_BYTES - u64::from(bytes)
        && offset % u64::from(bytes.min(4)) == 0)
        .then(|| offset as u32..offset as u32 + bytes)
}

/// The words of the dispatch packet that hold `bytes`.
pub(crate) fn packet_words(bytes: Range<u32>) -> impl Iterator<Item = Input> {
    (bytes.start & !3..bytes.end)
        .step_by(4)
        .map(Input::PacketWord)
}
