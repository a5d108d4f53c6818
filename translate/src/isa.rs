//! What differs between families of AMD's instruction sets, as data.
//!
//! A [`Family`] describes its encodings, opcode numbers, register files, entry state and memory
//! model. The decoder and the lifter read that description, and never ask which family it is.
//! What an opcode does is the same in every family, and is listed once, in `opcodes`.

mod cdna;
pub(crate) mod encoding;
mod gfx10;
mod gfx10_1;
mod gfx11;
mod gfx12;
mod gfx9;
mod numbering;
mod opcodes;
pub(crate) mod operation;

use std::fmt;
use std::sync::OnceLock;

use ironstone_code_object::{Processor, TargetId};

use encoding::{Encodings, Field};
pub use gfx10::GFX10;
pub use gfx11::GFX11;
pub(crate) use numbering::Table;
use numbering::{Numbering, OpcodeIndex};
use operation::{Op, Opcode};

use crate::ir::{Element, Layout};

/// The families whose code can be translated, the best tested first.
pub static FAMILIES: [&Family; 10] = [
    &GFX10,
    &GFX11,
    &gfx12::GFX12,
    &cdna::GFX942,
    &cdna::GFX90A,
    &cdna::GFX950,
    &cdna::GFX908,
    &gfx9::GFX906,
    &gfx9::GFX900,
    &gfx10_1::GFX10_1,
];

/// The processors of all [`FAMILIES`], such as `gfx1030`.
pub fn processors() -> impl Iterator<Item = &'static str> {
    FAMILIES.iter().flat_map(|it| it.processors).copied()
}

/// What a device that translates lists as its ISAs: each processor with each setting of its
/// features, the usual one first.
pub fn targets() -> impl Iterator<Item = TargetId> {
    let processors = processors().filter_map(Processor::from_name);
    processors.flat_map(Processor::device_targets)
}

/// Processors that share their encodings.
pub struct Family {
    /// What follows `gfx` in the family's name, such as `10.3`.
    pub version: &'static str,
    pub processors: &'static [&'static str],
    pub(crate) encodings: Encodings,
    pub(crate) registers: RegisterFiles,
    pub(crate) arithmetic: Arithmetic,
    pub(crate) entry: EntryState,
    pub(crate) memory: MemoryModel,
    numbering: Numbering,
    index: OnceLock<OpcodeIndex>,
}

/// The registers, and how operands name them.
pub(crate) struct RegisterFiles {
    /// The operand code of M0.
    pub m0: u32,
    /// The operand code that reads as zero and discards writes.
    pub null: u32,
    /// The unit in which a kernel descriptor counts VGPRs: in wave32, then in wave64.
    pub vgpr_granule: [u16; 2],
    /// In VOP1, VOP2 and VOPC, bit 7 of a 16-bit operand's register number selects the high half.
    pub has_half_vgprs: bool,
    /// An inline constant fills both halves of a packed operand that has no `op_sel` bits.
    pub replicates_inline_halves: bool,
    /// `ds_permute` and `ds_bpermute` reach all 64 lanes, and not only their own 32.
    pub permutes_whole_wave: bool,
    /// The width of the cycle counter that `s_getreg` reads.
    pub cycle_bits: u32,
}

/// What the same opcode computes differently.
pub(crate) struct Arithmetic {
    /// MODE has its IEEE and DX10_CLAMP bits. Otherwise `min` and `max` prefer a number to any
    /// NaN, and the clamp modifier turns a NaN into zero.
    pub has_ieee_mode: bool,
    /// What `fp8` and `bf8` stand for.
    pub byte_floats: [Element; 2],
    /// In wave32, then in wave64.
    pub matrix_layouts: [Layout; 2],
    /// `None` where nothing public says.
    pub summation: Option<Summation>,
}

/// Whose rounding a sum of products has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Summation {
    Rdna3,
    Rdna4,
    Cdna1,
    Cdna2,
    Cdna3,
}

/// What a wave's registers hold at its first instruction, beyond what the kernel descriptor says.
pub(crate) struct EntryState {
    /// `v0` holds all three work-item IDs, in ten bits each. Otherwise they are in `v0` to `v2`.
    pub packs_workitem_ids: bool,
    /// The workgroup's IDs and the wave's are in `ttmp7` to `ttmp9`, and not in system SGPRs.
    pub has_ids_in_ttmps: bool,
    /// The descriptor can ask for arguments in SGPRs.
    pub preloads_arguments: bool,
}

/// How memory is addressed and ordered.
pub(crate) struct MemoryModel {
    /// The waits and cache invalidations that act as fences. The others have no effect.
    pub fences: &'static [(&'static str, Op)],
    /// A buffer descriptor chooses its range check. Otherwise the instruction does, by having an index.
    pub has_oob_select: bool,
    /// In a buffer descriptor: zero, or log2 of the swizzled element's size in bytes, less one.
    pub buffer_swizzle: Field,
    /// In a buffer descriptor: the format of its elements.
    pub buffer_format: Field,
    /// From each of these format numbers on, how much greater gfx10.3's number for the format is.
    pub format_offsets: &'static [(u8, i8)],
}

impl Family {
    /// The family of a processor such as `gfx1030`, if it is one of [`processors`].
    pub fn of(processor: &str) -> Option<&'static Family> {
        let mut families = FAMILIES.into_iter();
        families.find(|family| family.processors.contains(&processor))
    }

    /// Whether a 16-bit operand can be either half of a vector register, as in `v0.h`.
    pub fn has_half_registers(&self) -> bool {
        self.registers.has_half_vgprs
    }

    pub(crate) fn opcode(&self, table: Table, number: u32) -> Option<&Opcode> {
        self.index().get(table, number)
    }

    pub(crate) fn opcodes(&self) -> impl Iterator<Item = &Opcode> {
        self.index().all()
    }

    fn index(&self) -> &OpcodeIndex {
        let build = || OpcodeIndex::new(&self.numbering, self.memory.fences);
        self.index.get_or_init(build)
    }
}

impl PartialEq for Family {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version
    }
}

impl fmt::Debug for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gfx{}", self.version)
    }
}
