//! The wave IR: typed SSA over one whole wave.
//!
//! Every value has one element per lane. A value that is the same in all lanes is *uniform*
//! ([`Uniformity`](crate::analysis::Uniformity)); branch conditions always are, so the wave moves through the graph as one.
//! Divergence is data: a [`Type::Bool`] value is a lane mask, memory operations take one, and a
//! write under EXEC is an [`Op::Select`]. Operations without effects are total: they never trap,
//! whatever inactive lanes hold.

mod bits;
pub mod buffer;
mod builder;
mod dot;
pub(crate) mod edit;
mod element;
mod eval;
mod float_format;
mod matrix;
pub(crate) mod numbering;
mod op;
mod parse;
mod patterns;
mod print;
mod trap;
mod verify;

pub use bits::Bits;
pub use buffer::BufferOperands;
pub use builder::{Builder, Variable};
pub use dot::Dot;
pub use element::{Element, SmallFloat};
pub use eval::evaluate;
pub(crate) use eval::fold;
pub use float_format::FloatFormat;
pub use matrix::{Cell, Factor, Layout, Matrix, MatrixForm, MatrixOperands, SCALE_BLOCK, Slot};
pub use op::{
    Access, Approx, AtomicOp, FenceKind, FloatCond, HalfOp, Input, IntCond, Op, Space, Type, Width,
};
pub use parse::ParseError;
pub use trap::Trap;
pub use verify::{VerifyError, verify};

use rustc_hash::FxHasher;
use smallvec::SmallVec;
use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};

/// The high word of a flat pointer into shared memory.
pub const SHARED_APERTURE: u32 = 0x1_0000;
/// The high word of a flat pointer into private memory.
pub const PRIVATE_APERTURE: u32 = 0x2_0000;

/// The hardware allocates shared memory in blocks of this many bytes.
pub const SHARED_GRANULE: u32 = 1024;

/// An instruction, and its result.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Value(pub u32);

/// A basic block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub struct Block(pub u32);

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl Block {
    /// Where a wave starts. Nothing branches to it.
    pub const ENTRY: Block = Block(0);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Args = SmallVec<[Value; 4]>;

#[derive(Clone, Debug)]
pub struct Inst {
    pub op: Op,
    pub ty: Type,
    pub args: Args,
    /// The image address of the machine instruction that this came from.
    pub origin: u32,
}

impl Inst {
    /// How much each lane of an access moves.
    pub fn bytes_moved(&self) -> u32 {
        match self.op {
            Op::Load(access) | Op::Store(access) => access.width.bytes(),
            _ => self.ty.bits() / 8,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Terminator {
    Jump(Block),
    /// `cond` is a uniform `Bool`, and the two targets differ.
    Branch {
        cond: Value,
        then: Block,
        otherwise: Block,
    },
    /// The wave ends.
    Return,
    /// The wave ends and the dispatch fails.
    Trap(Trap),
}

impl Terminator {
    pub(crate) fn map_successors(&mut self, map: impl Fn(Block) -> Block) {
        match self {
            Terminator::Jump(to) => *to = map(*to),
            Terminator::Branch {
                then, otherwise, ..
            } => (*then, *otherwise) = (map(*then), map(*otherwise)),
            Terminator::Return | Terminator::Trap { .. } => {}
        }
    }

    pub fn successors(&self) -> SmallVec<[Block; 2]> {
        match *self {
            Terminator::Jump(to) => smallvec::smallvec![to],
            Terminator::Branch {
                then, otherwise, ..
            } => smallvec::smallvec![then, otherwise],
            Terminator::Return | Terminator::Trap { .. } => SmallVec::new(),
        }
    }
}

#[derive(Clone, Debug)]
pub struct BlockData {
    /// The phis, each with one argument per entry of `preds`, in that order.
    pub phis: Vec<Value>,
    pub body: Vec<Value>,
    pub terminator: Terminator,
    pub preds: SmallVec<[Block; 2]>,
}

impl BlockData {
    /// The phis, then the body.
    pub fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.phis.iter().chain(&self.body).copied()
    }
}

/// What a kernel's descriptor and metadata say about how it runs.
#[derive(Clone, Debug, Default)]
pub struct KernelFacts {
    pub name: String,
    /// 32 or 64.
    pub wave_size: u32,
    /// Static shared memory per workgroup, in bytes. A launch may add more after it.
    pub shared_size: u32,
    /// Static private memory per lane, in bytes.
    pub private_size: u32,
    /// Whether the kernel needs more private memory than `private_size`, as a launch provides.
    pub dynamic_stack: bool,
    /// Whether the kernel is told where the shared aperture is. Folding constants can hide that.
    pub knows_shared_aperture: bool,
    /// The same for the private aperture.
    pub knows_private_aperture: bool,
    pub kernarg_size: u32,
    /// How many the machine code has for each lane, which says what occupancy it was built for.
    pub vector_registers: u32,
    /// The offsets of the hidden 16-bit arguments that hold the workgroup size (code object v5).
    pub hidden_group_size: [Option<u32>; 3],
    /// The offsets of the hidden 16-bit arguments that hold the size of a partial last workgroup.
    pub hidden_remainder: [Option<u32>; 3],
    /// Whether it may call a function of [another code object](crate::link).
    pub calls_through_pointers: bool,
    /// The offsets of the kernel's own jumps that can end in [`Trap::UnresolvedJump`].
    pub unresolved_jumps: Vec<u64>,
    /// Whether the optimiser has left it to the target to flush denormals in all `F32` arithmetic.
    pub flushes_singles: bool,
}

impl KernelFacts {
    /// How many bytes of shared memory are in range, in a launch that adds `dynamic` ones.
    pub fn shared_allocation(&self, dynamic: u32) -> u32 {
        let asked = self.shared_size.saturating_add(dynamic);
        asked.min(u32::MAX / 4).next_multiple_of(SHARED_GRANULE)
    }
}

/// One kernel, with everything that it calls.
#[derive(Clone, Debug)]
pub struct Function {
    pub facts: KernelFacts,
    pub insts: Vec<Inst>,
    pub blocks: Vec<BlockData>,
    /// Whether a lane's result can depend on which other lanes run in lockstep with it.
    ///
    /// When false, shared memory is unused, and any subset of a workgroup's threads (even one) may
    /// be run as a wave. The only cross-lane operations are then [`Op::Any`], and
    /// [`Op::ReadFirstLane`] of a value that the active lanes agree on.
    pub needs_other_lanes: bool,
    /// Like `needs_other_lanes`, but counting only operations on registers: it is false for a
    /// kernel whose lanes communicate through memory alone.
    pub exchanges_registers: bool,
}

impl Function {
    pub fn block_ids(&self) -> impl DoubleEndedIterator<Item = Block> + use<> {
        (0..self.blocks.len() as u32).map(Block)
    }

    /// Every instruction that is in a block.
    pub fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.blocks.iter().flat_map(BlockData::values)
    }

    pub(crate) fn value_count(&self) -> usize {
        let count = |data: &BlockData| data.phis.len() + data.body.len();
        self.blocks.iter().map(count).sum()
    }

    /// Changes with nearly any edit of the instructions, or of the edges between blocks.
    pub(crate) fn checksum(&self) -> u64 {
        let mut hasher = FxHasher::default();
        for data in &self.blocks {
            (&data.preds[..], data.body.len()).hash(&mut hasher);
            for inst in data.values().map(|value| &self[value]) {
                std::mem::discriminant(&inst.op).hash(&mut hasher);
                inst.args.iter().for_each(|arg| arg.hash(&mut hasher));
            }
        }
        hasher.finish()
    }

    /// Whether any instruction in a block is of a kind.
    pub fn has(&self, is_wanted: impl Fn(Op) -> bool) -> bool {
        self.values().any(|value| is_wanted(self[value].op))
    }

    /// The bits of `value`, if it is a constant.
    pub fn constant(&self, value: Value) -> Option<u64> {
        match self[value].op {
            Op::Const(bits) => Some(bits),
            _ => None,
        }
    }

    /// `value` as another plus a constant, which may be zero.
    pub fn split_offset(&self, value: Value) -> (Value, u64) {
        let inst = &self[value];
        let with_constant = |at: usize| Some((inst.args[1 - at], self.constant(inst.args[at])?));
        let split = || with_constant(1).or_else(|| with_constant(0));
        (inst.op == Op::Add)
            .then(split)
            .flatten()
            .unwrap_or((value, 0))
    }

    /// The type of a whole wave's mask as an integer.
    pub fn mask_type(&self) -> Type {
        if self.facts.wave_size == 64 {
            Type::I64
        } else {
            Type::I32
        }
    }

    /// The block of each instruction, by [`Value::index`].
    pub fn defining_blocks(&self) -> Vec<Block> {
        let mut homes = vec![Block::ENTRY; self.insts.len()];
        for block in self.block_ids() {
            for value in self[block].values() {
                homes[value.index()] = block;
            }
        }
        homes
    }

    /// Creates an instruction that is in no block yet.
    pub fn create(&mut self, op: Op, ty: Type, args: &[Value], origin: u32) -> Value {
        self.insts.push(Inst {
            op,
            ty,
            args: Args::from_slice(args),
            origin,
        });
        Value(self.insts.len() as u32 - 1)
    }
}

macro_rules! index_by {
    ($id:ty, $field:ident, $output:ty) => {
        impl Index<$id> for Function {
            type Output = $output;
            fn index(&self, id: $id) -> &$output {
                &self.$field[id.index()]
            }
        }
        impl IndexMut<$id> for Function {
            fn index_mut(&mut self, id: $id) -> &mut $output {
                &mut self.$field[id.index()]
            }
        }
    };
}
index_by!(Value, insts, Inst);
index_by!(Block, blocks, BlockData);
