//! Registers that M0 selects, which is how the compiler indexes a small private array.

use super::Wave;
use super::expr::{Expr, Values};
use super::registers::WIDEST_TUPLE;
use crate::decode::{Instruction, M0, Operand, VCC};
use crate::isa::operation::Relative;

/// This many registers are told apart by selection, and more by a branch.
const SELECTED_AT_ONCE: usize = 8;

/// The registers from `base` on that an index can name.
#[derive(Clone, Copy)]
struct Indexed<'a> {
    base: Operand,
    index: Expr<'a>,
}

/// A register, and the index that names it.
type Candidate = (i64, Operand);

impl Indexed<'_> {
    fn candidates(self) -> Vec<Candidate> {
        let all = (0..WIDEST_TUPLE).map(|step| (step.into(), self.base.plus(step)));
        let can_be_named = |&(step, register): &Candidate| {
            (step == 0 || !matches!(register, Operand::Sgpr(VCC..)))
                && self
                    .index
                    .constant()
                    .is_none_or(|index| index == step as u64)
        };
        all.filter(can_be_named).collect()
    }
}

impl<'a> Wave<'a> {
    pub(super) fn move_relative(&self, inst: &Instruction, relative: Relative) {
        for word in 0..inst.opcode.dst.registers() {
            let [from, to] = self.indexed_operands(inst, relative, word);
            self.write_indexed(to, self.read_indexed(from));
        }
    }

    pub(super) fn swap_relative(&self, inst: &Instruction) {
        let [a, b] = self.indexed_operands(inst, Relative::Split, 0);
        let values = [b, a].map(|from| self.read_indexed(from));
        self.write_indexed(a, values[0]);
        self.write_indexed(b, values[1]);
    }

    /// One word of the source, and of the destination.
    fn indexed_operands(
        &self,
        inst: &Instruction,
        relative: Relative,
        word: u16,
    ) -> [Indexed<'a>; 2] {
        let (m0, none) = (self.word(Operand::Sgpr(M0)), self.ir.word(0));
        let (from, to) = match relative {
            Relative::Source => (m0, none),
            Relative::Destination => (none, m0),
            Relative::Both => (m0, m0),
            Relative::Split => (m0.field(0, 10, false), m0.field(16, 10, false)),
        };
        [(inst.src[0].operand, from), (inst.dst, to)].map(|(first, index)| Indexed {
            base: first.plus(word),
            index,
        })
    }

    fn read_indexed(&self, from: Indexed<'a>) -> Expr<'a> {
        let select = |candidates: &[Candidate]| {
            let values = candidates
                .iter()
                .map(|&(step, register)| (step, self.word(register)));
            let chosen = values.reduce(|(_, others), (step, value)| {
                (step, others.unless(from.index.eq(step), value))
            });
            vec![chosen.map_or(self.ir.word(0), |(_, value)| value)]
        };
        self.by_group(from.index, &from.candidates(), &select)[0]
    }

    fn write_indexed(&self, to: Indexed<'a>, value: Expr<'a>) {
        let candidates = to.candidates();
        let update = |group: &[Candidate]| {
            let new = |candidate @ &(step, register): &Candidate| match group.contains(candidate) {
                true => self.latest(register).unless(to.index.eq(step), value),
                false => self.latest(register),
            };
            candidates.iter().map(new).collect()
        };
        let values = self.by_group(to.index, &candidates, &update);
        for (&(_, register), value) in candidates.iter().zip(values) {
            self.write(register, value);
        }
    }

    /// Runs `code` for the few of `candidates` that `index` is among.
    fn by_group(
        &self,
        index: Expr<'a>,
        candidates: &[Candidate],
        code: &dyn Fn(&[Candidate]) -> Values<'a>,
    ) -> Values<'a> {
        match candidates.split_at_checked(SELECTED_AT_ONCE) {
            Some((first, rest @ [(next, _), ..])) => self.either(
                index.lt(*next),
                || code(first),
                || self.by_group(index, rest, code),
            ),
            _ => code(candidates),
        }
    }
}
