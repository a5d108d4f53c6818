//! `s_movrel*`, `v_movrel*`, `v_swaprel` and GCN's indexing mode, which add M0 to a register number.
//!
//! Registers are SSA values, so an index that is not constant becomes a choice among all the
//! registers that it could name. Out of range, a source is register 0 and a write is dropped.

use super::expr::{Expr, Values};
use super::registers::{FIRST_TEMPORARY, WIDEST_TUPLE};
use super::{Lifted, Unsupported, Wave};
use crate::decode::{Address, Instruction, M0, Operand, Select, VCC};
use crate::isa::operation::{Alu, Indexing, Op, Relative};

/// This many registers are told apart by selection, and more by a branch.
const SELECTED_AT_ONCE: usize = 8;

/// Where M0 says which operands are indexed.
const OPERANDS_IN_M0: i64 = 12;

/// Which operands of vector instructions have M0 added to their register number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum IndexedOperands {
    #[default]
    None,
    /// A bit for each source, and then one for the destination.
    These(u8),
    Unknown,
}

impl IndexedOperands {
    pub fn meet(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown }
    }

    pub fn after(self, inst: &Instruction) -> Self {
        match (inst.opcode.op, self) {
            (Op::Indexing(Indexing::On), _)
            | (Op::Indexing(Indexing::SetOperands), Self::These(_)) => {
                Self::These(inst.immediate as u8 & 15)
            }
            (Op::Indexing(Indexing::Off), _) => Self::None,
            (_, Self::These(_)) if inst.dst == Operand::Sgpr(M0) => Self::Unknown,
            _ => self,
        }
    }
}

/// A register, and the index that names it.
type Candidate = (i64, Operand);

struct Indexed<'a> {
    index: Expr<'a>,
    /// The registers that the index could name, in order.
    candidates: Vec<Candidate>,
    /// Whether it names one of them.
    is_in_range: Expr<'a>,
    /// What is read otherwise.
    fallback: Operand,
}

impl<'a> Wave<'a> {
    pub(super) fn move_relative(&self, inst: &Instruction, relative: Relative) {
        for word in 0..inst.opcode.dst.registers() {
            let [from, to] = self.indexed_operands(inst, relative, word);
            self.write_indexed(&to, self.read_indexed(&from));
        }
    }

    pub(super) fn change_indexing(&self, change: Indexing, index: Expr<'a>, operands: i32) {
        let mask = match change {
            Indexing::On => 0xf0ff,
            Indexing::SetIndex => 0xff,
            Indexing::SetOperands => 0xf000,
            Indexing::Off => return,
        };
        let (m0, new) = (
            Operand::Sgpr(M0),
            (index & 0xff) | i64::from(operands & 15) << OPERANDS_IN_M0,
        );
        self.write(m0, (self.word(m0) & !mask) | (new & mask));
    }

    /// Runs an instruction on temporary registers in place of those that are indexed.
    pub(super) fn with_indexing(
        &self,
        inst: &Instruction,
        run: impl FnOnce(&Instruction) -> Lifted,
    ) -> Lifted {
        let [a, b, c] = inst.src.map(|source| source.operand);
        let is_vector = |operand: &Operand| matches!(operand, Operand::Vgpr(_));
        let flags = match self.facts.get().indexed {
            IndexedOperands::None => return run(inst),
            _ if inst.address != Address::None || ![a, b, c, inst.dst].iter().any(is_vector) => {
                return run(inst);
            }
            IndexedOperands::These(flags)
                if !matches!(inst.opcode.op, Op::Matrix(_) | Op::PackedPair(_) | Op::Swap) =>
            {
                flags
            }
            _ => return Err(Unsupported),
        };
        let index = self.word(Operand::Sgpr(M0)) & 0xff;
        let temporary =
            |position: usize| Operand::Vgpr(FIRST_TEMPORARY + position as u16 * WIDEST_TUPLE);
        let is_indexed =
            |position: usize, operand| flags >> position & 1 != 0 && is_vector(&operand);
        let fetch = |position, operand, count| {
            for word in 0..count {
                let value = self.read_indexed(&self.indexed(operand, word, index));
                self.write_raw(temporary(position).plus(word), value);
                self.commit();
            }
            temporary(position)
        };
        let (mut direct, opcode) = (inst.clone(), inst.opcode);
        for (position, source) in direct.src.iter_mut().enumerate() {
            if is_indexed(position, source.operand) {
                source.operand = fetch(position, source.operand, opcode.src[position].registers());
            }
        }
        if !is_indexed(3, inst.dst) {
            return run(&direct);
        }
        let is_overwritten = opcode.op == Op::Vector(Alu::Move)
            && inst.dst_select == Select::Whole
            && inst.dpp.is_none();
        direct.dst = fetch(
            3,
            inst.dst,
            if is_overwritten {
                0
            } else {
                opcode.dst.registers()
            },
        );
        run(&direct)?;
        self.commit();
        for word in 0..opcode.dst.registers() {
            self.write_indexed(
                &self.indexed(inst.dst, word, index),
                self.word(direct.dst.plus(word)),
            );
        }
        Ok(())
    }

    pub(super) fn swap_relative(&self, inst: &Instruction) {
        let [a, b] = self.indexed_operands(inst, Relative::Split, 0);
        let [from_a, from_b] = [&a, &b].map(|from| self.read_indexed(from));
        self.write_indexed(&a, b.is_in_range.select(from_b, from_a));
        self.write_indexed(&b, a.is_in_range.select(from_a, from_b));
    }

    /// One word of the source, and of the destination.
    fn indexed_operands(
        &self,
        inst: &Instruction,
        relative: Relative,
        word: u16,
    ) -> [Indexed<'a>; 2] {
        let (m0, none) = (self.word(Operand::Sgpr(M0)), self.ir.word(0));
        // A pair of registers stays aligned.
        let m0 = m0 & -i64::from(inst.opcode.dst.registers());
        let (from, to) = match relative {
            Relative::Source => (m0, none),
            Relative::Destination => (none, m0),
            Relative::Both => (m0, m0),
            Relative::Split => (m0.field(0, 10, false), m0.field(16, 10, false)),
        };
        [(inst.src[0].operand, from), (inst.dst, to)]
            .map(|(first, index)| self.indexed(first, word, index))
    }

    fn indexed(&self, first: Operand, word: u16, index: Expr<'a>) -> Indexed<'a> {
        let base = first.plus(word);
        let (reach, fallback) = match base {
            Operand::Sgpr(number @ ..=VCC) => (VCC + 2 - number, Operand::Sgpr(word)),
            Operand::Vgpr(number) => {
                let rest = self.vgpr_count().saturating_sub(number);
                (rest.max(WIDEST_TUPLE), Operand::Vgpr(word))
            }
            _ => (1, base),
        };
        let bits = index.known_bits();
        let steps = (0..reach).filter(|&step| {
            let step = u64::from(step);
            step & bits.zeros == 0 && !step & bits.ones == 0
        });
        Indexed {
            index,
            candidates: Vec::from_iter(steps.map(|step| (step.into(), base.plus(step)))),
            is_in_range: index.lt(i64::from(reach)),
            fallback,
        }
    }

    /// How many vector registers the kernel descriptor asks for.
    fn vgpr_count(&self) -> u16 {
        let granules = (self.code.kernel.descriptor.rsrc1 & 0x3f) as u16 + 1;
        let granule = self.code.family.registers.vgpr_granule[usize::from(self.size == 64)];
        (granules * granule).min(256)
    }

    fn read_indexed(&self, from: &Indexed<'a>) -> Expr<'a> {
        self.read_among(from, &from.candidates)
    }

    fn read_among(&self, from: &Indexed<'a>, candidates: &[Candidate]) -> Expr<'a> {
        if let Some((near, far)) = split(candidates) {
            let read = |candidates| vec![self.read_among(from, candidates)];
            return self.if_else(from.index.lt(far[0].0), || read(near), || read(far))[0];
        }
        let fallback = self.word(from.fallback);
        candidates
            .iter()
            .fold(fallback, |others, &(step, register)| {
                others.unless(from.index.eq(step), self.word(register))
            })
    }

    fn write_indexed(&self, to: &Indexed<'a>, value: Expr<'a>) {
        let values = self.written_among(to.index, &to.candidates, value);
        for (&(_, register), value) in to.candidates.iter().zip(values) {
            self.write(register, value);
        }
    }

    /// What each of `candidates` holds once the one that `index` names holds `value`.
    fn written_among(
        &self,
        index: Expr<'a>,
        candidates: &[Candidate],
        value: Expr<'a>,
    ) -> Values<'a> {
        let Some((near, far)) = split(candidates) else {
            let new =
                |&(step, register): &Candidate| self.latest(register).unless(index.eq(step), value);
            return candidates.iter().map(new).collect();
        };
        let written = |candidates| self.written_among(index, candidates, value);
        let kept = |candidates: &[Candidate]| {
            Vec::from_iter(candidates.iter().map(|it| self.latest(it.1)))
        };
        self.if_else(
            index.lt(far[0].0),
            || [written(near), kept(far)].concat(),
            || [kept(near), written(far)].concat(),
        )
    }
}

/// Where to branch, if there are too many to select from. Most arrays are short, so the nearest
/// registers take the fewest branches.
fn split(candidates: &[Candidate]) -> Option<(&[Candidate], &[Candidate])> {
    let mut lengths = [WIDEST_TUPLE.into(), SELECTED_AT_ONCE].into_iter();
    let near = lengths.find(|&length| length < candidates.len())?;
    Some(candidates.split_at(near))
}
