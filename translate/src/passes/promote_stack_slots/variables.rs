//! Replaces accesses to known places by reads and writes of one variable for each word.

use rustc_hash::FxHashMap;

use super::{Places, may_be_private};
use crate::ir::edit::Replacements;
use crate::ir::{Block, Function, Inst, Op, Type, Value, Width};

/// Each word can need a phi in each block, so their number is bounded.
const MAX_VALUES: usize = 400_000;

/// Also shows the mask and address of each access that may be private to a probe with its number.
/// `None` if the function would have too many values.
pub fn replace(function: &mut Function, places: &Places) -> Option<()> {
    let mut words = Words {
        function,
        block: Block::ENTRY,
        origin: 0,
        latest: FxHashMap::default(),
        incomplete: Vec::new(),
    };
    let mut replacements = Replacements::default();
    let mut wide_loads = FxHashMap::<Value, Vec<Value>>::default();
    for block in words.function.block_ids() {
        words.block = block;
        for value in std::mem::take(&mut words.function[block].body) {
            let inst = words.function[value].clone();
            words.origin = inst.origin;
            if may_be_private(words.function, value) {
                words.emit(Op::Probe(value.0.into()), Type::Void, &inst.args[..2]);
            }
            match (inst.op, places.get(&value)) {
                (Op::Store(access), Some(&offset)) => words.store(&inst, access.width, offset),
                (Op::Load(access), Some(&offset)) => {
                    match words.load(&inst, access.width, offset) {
                        loaded if inst.ty == Type::I32 => replacements.insert(value, loaded[0]),
                        loaded => _ = wide_loads.insert(value, loaded),
                    }
                }
                (Op::Word(index), _) if let Some(loaded) = wide_loads.get(&inst.args[0]) => {
                    replacements.insert(value, loaded[usize::from(index)]);
                }
                _ => words.function[block].body.push(value),
            }
        }
    }
    while let Some((block, word, phi)) = words.incomplete.pop() {
        if words.function.insts.len() > MAX_VALUES {
            return None;
        }
        let preds = words.function[block].preds.clone();
        words.function[phi].args = preds.iter().map(|&pred| words.get(pred, word)).collect();
    }
    replacements.apply(function);
    Some(())
}

struct Words<'a> {
    function: &'a mut Function,
    block: Block,
    origin: u32,
    /// What each word holds at the end of a block, or so far in the current one.
    latest: FxHashMap<(Block, u32), Value>,
    /// Phis whose arguments wait until every block has been read.
    incomplete: Vec<(Block, u32, Value)>,
}

impl Words<'_> {
    fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let value = self.function.create(op, ty, args, self.origin);
        self.function[self.block].body.push(value);
        value
    }

    fn with_constant(&mut self, op: Op, value: Value, bits: u32) -> Value {
        let constant = self.emit(Op::Const(bits.into()), Type::I32, &[]);
        self.emit(op, Type::I32, &[value, constant])
    }

    fn get(&mut self, block: Block, word: u32) -> Value {
        *self.latest.entry((block, word)).or_insert_with(|| {
            if block == Block::ENTRY {
                let unset = self.function.create(Op::Undef, Type::I32, &[], 0);
                return *self.function[block].body.insert_mut(0, unset);
            }
            let phi = self.function.create(Op::Phi, Type::I32, &[], self.origin);
            self.incomplete.push((block, word, phi));
            *self.function[block].phis.push_mut(phi)
        })
    }

    /// As a register is read: only the lanes of `mask` matter.
    fn read(&mut self, mask: Value, word: u32) -> Value {
        let held = self.get(self.block, word);
        match self.function.constant(mask) {
            Some(_) => held,
            None => self.emit(Op::Active, Type::I32, &[mask, held]),
        }
    }

    fn load(&mut self, inst: &Inst, width: Width, offset: u32) -> Vec<Value> {
        let words = (offset / 4..).take(width.bytes().div_ceil(4) as usize);
        let mut loaded: Vec<_> = words.map(|word| self.read(inst.args[0], word)).collect();
        if let Some(field) = field(width) {
            let shifted = self.with_constant(Op::ShrU, loaded[0], offset % 4 * 8);
            loaded[0] = self.with_constant(Op::And, shifted, field);
        }
        loaded
    }

    fn store(&mut self, inst: &Inst, width: Width, offset: u32) {
        let mask = inst.args[0];
        for (word, mut data) in (offset / 4..).zip(inst.args[2..].iter().copied()) {
            if let Some(field) = field(width) {
                let (held, shift) = (self.read(mask, word), offset % 4 * 8);
                let kept = self.with_constant(Op::And, held, !(field << shift));
                let narrow = self.with_constant(Op::And, data, field);
                let placed = self.with_constant(Op::Shl, narrow, shift);
                data = self.emit(Op::Or, Type::I32, &[kept, placed]);
            }
            let held = self.get(self.block, word);
            let merged = self.emit(Op::Select, Type::I32, &[mask, data, held]);
            self.latest.insert((self.block, word), merged);
        }
    }
}

/// The bits that an access of less than a word moves.
fn field(width: Width) -> Option<u32> {
    (width.bytes() < 4).then(|| (1 << (8 * width.bytes())) - 1)
}
