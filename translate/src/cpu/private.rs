//! Private memory. A wave's lanes interleave their words, so that one offset in every lane is a
//! plain vector.

use super::access::{Plan, Transfer};
use super::emit::Emitter;
use super::llvm::{I8, Operand, Writer};
use super::memory::{COLD, Move};
use super::scatter::Scatter;
use crate::ir::{Access, Trap, Value};

impl Emitter<'_> {
    pub fn move_private(&mut self, access: Access, moved: Move) -> Vec<Operand> {
        let Move {
            transfer,
            mask,
            address,
            ..
        } = moved;
        if transfer.is_store && self.function.facts.dynamic_stack {
            self.check_stack(transfer, mask, address);
        }
        let misalignment = transfer.element_bytes() as u64 - 1;
        if self.shapes.bits(address) & misalignment == 0 || u64::from(access.align) > misalignment {
            return self.move_aligned(moved);
        }
        let is_misaligned = if self.shapes.is_uniform(address) {
            let offset = self.scalar(address);
            let excess = self.w.immediate("and", &offset, misalignment);
            self.w.compare_to("icmp ne", &excess, 0)
        } else {
            let (offsets, mask) = (self.vector(address), self.vector(mask));
            let excess = self.w.immediate("and", &offsets, misalignment);
            let misaligned = self.w.compare_to("icmp ne", &excess, 0);
            let misaligned = self.w.binary("and", &misaligned, &mask);
            self.w.any(&misaligned)
        };
        let is_aligned = self.w.not(&is_misaligned);
        let (mut join, aligned, misaligned) = (self.w.new_join(), self.w.label(), self.w.label());
        self.w.branch_likely(&is_aligned, aligned, misaligned);
        self.w.begin(aligned);
        let fields = self.aside(|this| this.move_aligned(moved));
        self.w.arrive(&mut join, fields);
        self.w.begin(misaligned);
        let fields = self.aside(|this| this.move_misaligned(moved));
        self.w.arrive(&mut join, fields);
        self.w.join(join)
    }

    /// Traps if an active lane stores past the end of its memory.
    fn check_stack(&mut self, transfer: Transfer, mask: Value, address: Value) {
        let last = self
            .w
            .immediate("sub", &self.schedule.private_size, transfer.bytes() as u64);
        let (last, offsets, mask) = (
            self.w.splat(&last, self.layout.lanes),
            self.vector(address),
            self.vector(mask),
        );
        let is_past = self.w.compare("icmp sgt", &offsets, &last);
        let is_past = self.w.binary("and", &is_past, &mask);
        let (overflows, overflow, fits) = (self.w.any(&is_past), self.w.label(), self.w.label());
        self.w.branch(&overflows, overflow, fits);
        self.w.begin(overflow);
        self.schedule.trap(&mut self.w, Trap::StackOverflow);
        self.w.begin(fits);
    }

    /// An offset, or a vector of them, with those out of range moved to the slack at the end.
    fn confined(&mut self, address: Value, as_vector: bool) -> Operand {
        let offset = if as_vector {
            self.vector(address)
        } else {
            self.scalar(address)
        };
        if self.shapes.bits(address) <= self.function.facts.private_size.into() {
            return offset;
        }
        let size = self.schedule.private_size.clone();
        let size = if as_vector {
            self.w.splat(&size, self.layout.lanes)
        } else {
            size
        };
        self.w.intrinsic("umin", &[&offset, &size])
    }

    fn move_aligned(&mut self, moved: Move) -> Vec<Operand> {
        let Move {
            transfer,
            mask,
            address,
            data,
        } = moved;
        let lanes = self.layout.lanes;
        let one_word = Transfer {
            fields: 1,
            ..transfer
        };
        let plan = Plan::strided(one_word, lanes, 1, 4).filter(|_| self.shapes.is_uniform(address));
        let offset = self.confined(address, plan.is_none());
        let place = interleave(&mut self.w, &offset, lanes);
        let private = self.schedule.private(&mut self.w);
        let move_word = |word: usize| {
            let origin = self.w.offset_by(&private, (4 * lanes * word) as i64);
            let data = data.get(word..=word).unwrap_or_default();
            if let Some(plan) = &plan {
                let (pointer, mask) = (self.w.offset(&origin, &place), self.lanes_of(mask));
                return plan.run(&mut self.w, &[pointer], mask.as_ref(), data);
            }
            let (mask, row) = (
                self.vector(mask),
                (transfer.element_bytes() == 4).then_some(lanes),
            );
            let inlining = self.inlining();
            Scatter {
                transfer: one_word,
                origin: &origin,
                offsets: &place,
                shift: None,
                mask: &mask,
                row,
            }
            .run(&mut self.w, inlining, data)
        };
        (0..transfer.fields).flat_map(move_word).collect()
    }

    /// Goes byte by byte, as an element can straddle two words that are far apart.
    fn move_misaligned(&mut self, moved: Move) -> Vec<Operand> {
        let Move {
            transfer,
            mask,
            address,
            data,
        } = moved;
        let (offsets, mask) = (self.confined(address, true), self.vector(mask));
        let ty = transfer.element.times(self.layout.lanes);
        let name = format!(
            "misaligned.{}.{}x{}",
            data.len(),
            transfer.fields,
            transfer.element
        );
        let private = self.schedule.private(&mut self.w);
        let args: Vec<_> = [&private, &offsets, &mask]
            .into_iter()
            .chain(data)
            .collect();
        self.w.call_helper(
            &name,
            COLD,
            &args,
            (ty, transfer.fields - data.len()),
            |w, args| {
                let mut loaded = vec![ty.constant(0); transfer.fields - data.len()];
                for byte in 0..transfer.bytes() {
                    let field = (byte / transfer.element_bytes()) as usize;
                    let shift = 8 * (byte % transfer.element_bytes()) as u64;
                    let offsets = w.immediate("add", &args[1], byte as u64);
                    let offsets = interleave(w, &offsets, ty.count());
                    let transfer = Transfer {
                        element: I8,
                        fields: 1,
                        ..transfer
                    };
                    let scatter = Scatter {
                        transfer,
                        origin: &args[0],
                        offsets: &offsets,
                        shift: None,
                        mask: &args[2],
                        row: None,
                    };
                    if let Some(value) = args.get(3 + field) {
                        let value = w.immediate("lshr", value, shift);
                        let value = w.resize(&value, I8);
                        scatter.run(w, COLD, &[value]);
                    } else {
                        let value = scatter.run(w, COLD, &[]).remove(0);
                        let value = w.resize(&value, ty);
                        let value = w.immediate("shl", &value, shift);
                        loaded[field] = w.binary("or", &loaded[field], &value);
                    }
                }
                loaded
            },
        )
    }
}

/// Where a lane's offset lies in the wave's memory. A scalar gives the place of lane 0.
fn interleave(w: &mut Writer, offset: &Operand, lanes: usize) -> Operand {
    let word = w.immediate("and", offset, !3);
    let row = w.immediate("mul", &word, lanes as u64);
    let byte = w.immediate("and", offset, 3);
    let place = w.binary("or", &row, &byte);
    w.binary(
        "add",
        &place,
        &place
            .ty
            .constants((0..place.ty.count() as u64).map(|lane| 4 * lane)),
    )
}
