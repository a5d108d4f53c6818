//! Loads that transpose a matrix across lanes.
//!
//! Each lane's address names one run of a row, and each lane gets a column. So a lane fetches the
//! addresses of the runs that its column crosses, and loads its element from each.

use super::place::Place;
use crate::decode::Instruction;
use crate::ir::{Op, Space, Type};
use crate::lift::Wave;
use crate::lift::expr::Expr;

impl<'a> Wave<'a> {
    pub(super) fn load_transposed(&self, inst: &Instruction, place: Place<'a>, bits: i64) {
        let run = i64::from(inst.opcode.dst.bits()) / bits;
        let columns = if place.space == Space::Shared { 16 } else { 8 };
        let runs_in_row = (columns / run).max(1);
        let lane = self.lane();
        let mut first =
            (lane & !(columns - 1)) + ((lane & (columns - 1)) >> i64::from(run.ilog2()));
        let mut rows = run;
        // A global load has 32 addresses, so in wave64 the upper lanes get the later rows.
        if place.space != Space::Shared && self.size == 64 {
            rows /= 2;
            first = (first & 31) + (lane >> 5) * rows;
        }
        let first_bit = (lane & (run - 1)) * bits;
        let mut words = vec![self.ir.word(0); (rows * bits / 32) as usize];
        for row in 0..rows {
            let address = shuffled(place.address, first + row * runs_in_row);
            let load = |bit: Expr<'a>, bytes| {
                let address = address + self.offset_in(place.space, bit >> 3);
                Place { address, ..place }.load(bytes, inst.coherent)[0]
            };
            let element = match bits {
                8 | 16 => load(first_bit, bits as u32 / 8),
                _ => {
                    let bytes = load(first_bit, 1) | (load(first_bit + (bits - 1), 1) << 8);
                    (bytes >> (first_bit & 7)) & ((1 << bits) - 1)
                }
            };
            let (at, offset) = ((row * bits / 32) as usize, row * bits % 32);
            words[at] = words[at] | (element << offset);
            if offset + bits > 32 {
                words[at + 1] = element >> (32 - offset);
            }
        }
        for (at, word) in (0..).zip(words) {
            self.write(inst.dst.plus(at), word);
        }
    }
}

fn shuffled<'a>(address: Expr<'a>, lane: Expr<'a>) -> Expr<'a> {
    let word = |word: Expr<'a>| word.binary(Op::Shuffle, lane);
    match address.ty() {
        Type::I64 => word(address.low()).pack(word(address.high())),
        _ => word(address),
    }
}
