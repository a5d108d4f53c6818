//! `s_movrel*`, `v_movrel*` and `v_swaprel`, which add M0 to a register number.
//!
//! Registers are SSA values, so an index that is not constant becomes a choice among all the
//! registers that it could name. Out of range, a source is register 0 and a write is dropped.

use super::Wave;
use super::expr::{Expr, Values};
use super::registers::WIDEST_TUPLE;
use crate::decode::{Instruction, M0, Operand, VCC};
use crate::isa::operation::Relative;

/// This many registers are told apart by selection, and more by a branch.
const SELECTED_AT_ONCE: usize = 8;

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
