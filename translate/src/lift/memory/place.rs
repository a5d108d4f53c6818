//! Where the lanes of one instruction access memory.

use crate::ir::{Access, AtomicOp, BufferOperands, Op, Space, Type, Width};
use crate::lift::expr::{Expr, Values};

#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub space: Space,
    /// In a buffer, only its base.
    pub address: Expr<'a>,
    pub lanes: Expr<'a>,
    /// The hardware requires this alignment of a word or more.
    pub align: u32,
    pub buffer: Option<BufferOperands<Expr<'a>>>,
}

impl<'a> Place<'a> {
    /// Not for a buffer.
    pub fn plus(self, bytes: i64) -> Self {
        debug_assert!(self.buffer.is_none());
        Place {
            address: self.address + bytes,
            ..self
        }
    }

    pub fn load(self, bytes: u32, coherent: bool) -> Values<'a> {
        let access = self.access(bytes, coherent);
        let ops = [Op::Load(access), Op::BufferLoad(access)];
        let loaded = self.emit(ops, access.width.ty(), &[]);
        match access.width.ty() {
            Type::Words(count) => (0..count)
                .map(|index| loaded.to(Op::Word(index), Type::I32))
                .collect(),
            _ => vec![loaded],
        }
    }

    pub fn store(self, bytes: u32, words: &[Expr<'a>]) {
        let access = self.access(bytes, false);
        self.emit(
            [Op::Store(access), Op::BufferStore(access)],
            Type::Void,
            words,
        );
    }

    /// Returns the old value's bits.
    pub fn atomic(self, op: AtomicOp, data: &[Expr<'a>]) -> Expr<'a> {
        let ops = [Op::Atomic(self.space, op), Op::BufferAtomic(op)];
        self.emit(ops, data[0].ty(), data).bits()
    }

    fn access(self, bytes: u32, coherent: bool) -> Access {
        let width = match bytes {
            1 => Width::Byte,
            2 => Width::Short,
            _ => Width::Words((bytes / 4) as u8),
        };
        Access {
            space: self.space,
            width,
            align: self.align.min(bytes) as u8,
            coherent,
        }
    }

    fn emit(self, [at_address, in_buffer]: [Op; 2], ty: Type, data: &[Expr<'a>]) -> Expr<'a> {
        let (op, location) = match self.buffer {
            Some(buffer) => (in_buffer, buffer.to_array().to_vec()),
            None => (at_address, vec![self.address]),
        };
        (self.lanes.ir).emit(op, ty, &[&[self.lanes], &location[..], data].concat())
    }
}
