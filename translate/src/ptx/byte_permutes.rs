//! Finds the shifts, masks and ors that only move the bytes of two words, and makes one `prmt` of them.

use super::emit::Emitter;
use super::writer::{Operand, ZERO, int};
use crate::ir::{Op, Type, Value};

/// `v_perm_b32` is lifted as a tree of this depth.
const MAX_DEPTH: u32 = 7;

/// A byte of a word, or zero.
type Byte = Option<(Value, u32)>;

impl Emitter<'_> {
    pub fn byte_permute(&self, value: Value, part: u32) -> Option<Operand> {
        let inst = &self.function[value];
        if !matches!((inst.op, inst.ty), (Op::Or | Op::Add, Type::I32)) {
            return None;
        }
        let (mut sources, mut selector) = (Vec::new(), 0);
        for position in 0..4 {
            let byte = self.moved_byte(value, position, MAX_DEPTH)?;
            let (source, index) =
                byte.map_or((ZERO, 0), |(it, index)| (self.part(it, part), index));
            if !sources.contains(&source) {
                sources.push(source);
            }
            let slot = sources.iter().position(|&it| it == source)? as u32;
            selector |= (4 * slot + index) << (4 * position);
        }
        let [a, b] = match sources[..] {
            // A sum with a small constant is best left to be an access's offset.
            _ if inst.op == Op::Add && self.function.constant(inst.args[1]).is_some() => {
                return None;
            }
            [only] => [only; 2],
            [a, b] => [a, b],
            _ => return None,
        };
        Some(self.writer.word("prmt.b32", &[a, b, int(selector)]))
    }

    /// Where a byte of a word comes from, as far back as it is only moved.
    fn source_byte(&self, value: Value, index: u32, depth: u32) -> Byte {
        if self.addresses.bits(value).max() >> (8 * index) & 0xff == 0 {
            return None;
        }
        (self.moved_byte(value, index, depth)).unwrap_or(Some((value, index)))
    }

    /// The source of a byte that `value`'s own operation only moves.
    fn moved_byte(&self, value: Value, index: u32, depth: u32) -> Option<Byte> {
        let (inst, depth) = (&self.function[value], depth.checked_sub(1)?);
        let constant = || self.function.constant(inst.args[1]).map(|bits| bits as u32);
        let byte_count = || Some(constant().filter(|count| count % 8 == 0)? % 32 / 8);
        let of_first = |index: u32| self.source_byte(inst.args[0], index, depth);
        let are_disjoint = || {
            self.addresses.bits(inst.args[0]).max() & self.addresses.bits(inst.args[1]).max() == 0
        };
        match inst.op {
            Op::And => match constant()? >> (8 * index) & 0xff {
                0 => Some(None),
                0xff => Some(of_first(index)),
                _ => None,
            },
            Op::Shl => Some(index.checked_sub(byte_count()?).and_then(of_first)),
            Op::ShrU => Some(
                Some(index + byte_count()?)
                    .filter(|&it| it < 4)
                    .and_then(of_first),
            ),
            Op::Or | Op::Add if inst.op == Op::Or || are_disjoint() => match (
                of_first(index),
                self.source_byte(inst.args[1], index, depth),
            ) {
                (byte, None) | (None, byte) => Some(byte),
                _ => None,
            },
            _ => None,
        }
    }
}
