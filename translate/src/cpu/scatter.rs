//! Loads and stores whose addresses the analysis could not relate.
//!
//! Such addresses still often turn out consecutive or equal, as with a clamped index or one that
//! comes from a division. Comparing them costs far less than going lane by lane.

use super::access::{Plan, Transfer};
use super::llvm::{I32, Operand, PTR, Ty, Writer};

/// An access, given as a vector of offsets from one pointer.
pub(super) struct Scatter<'a> {
    pub transfer: Transfer,
    /// Null for global memory, where the offsets are addresses.
    pub origin: &'a Operand,
    pub offsets: &'a Operand,
    /// What a loop has added to global addresses that are otherwise the same in each round.
    pub shift: Option<&'a Operand>,
    pub mask: &'a Operand,
    /// The lengths of the runs of lanes to test for a pattern, if one is worth looking for.
    pub row: Option<usize>,
}

impl Scatter<'_> {
    /// Stores `data`, or loads and returns a vector for each field. `attributes` go on the call.
    pub fn run(&self, w: &mut Writer, attributes: &str, data: &[Operand]) -> Vec<Operand> {
        let transfer = self.transfer;
        let name = format!(
            "{}.{}.{}x{}.row{}.{}.{}",
            if transfer.is_store {
                "scatter"
            } else {
                "gather"
            },
            self.offsets.ty.suffix(),
            transfer.fields,
            transfer.element,
            self.row.unwrap_or(0),
            self.shift.map_or("loose", |_| "steady"),
            if transfer.is_racing {
                "racing"
            } else {
                "alone"
            }
        );
        let args: Vec<_> = [self.shift.unwrap_or(self.origin), self.offsets, self.mask]
            .into_iter()
            .chain(data)
            .collect();
        let results = (
            transfer.element.times(self.offsets.ty.count()),
            if transfer.is_store {
                0
            } else {
                transfer.fields
            },
        );
        w.call_helper(&name, attributes, &args, results, |w, args| {
            Scatter {
                origin: self.shift.map_or(&args[0], |_| self.origin),
                shift: self.shift.map(|_| &args[0]),
                offsets: &args[1],
                mask: &args[2],
                ..*self
            }
            .define(w, &args[3..])
        })
    }

    fn define(&self, w: &mut Writer, data: &[Operand]) -> Vec<Operand> {
        let (transfer, lanes) = (self.transfer, self.offsets.ty.count());
        let slots = Slots {
            offsets: w.alloca(PTR.times(lanes)),
            spare: w.alloca(transfer.element.times(transfer.fields)),
        };
        let mut join = w.new_join();
        if let Some(row) = self.row {
            let leaders = w.pick(self.offsets, (0..lanes).map(|lane| lane - lane % row));
            let distances = w.binary("sub", self.offsets, &leaders);
            let strides = if transfer.is_store {
                &[transfer.bytes()][..]
            } else {
                &[transfer.bytes(), 0]
            };
            for &stride in strides {
                let Some(plan) = Plan::strided(transfer, lanes, lanes / row, stride) else {
                    continue;
                };
                let expected = distances
                    .ty
                    .constants((0..lanes).map(|lane| (lane % row) as u64 * stride as u64));
                let strays = w.compare("icmp ne", &distances, &expected);
                let strays = w.binary("and", &strays, self.mask);
                let (any_strays, fits, next) = (w.any(&strays), w.label(), w.label());
                w.branch(&any_strays, next, fits);
                w.begin(fits);
                let leader = |lane| self.pointer(w, lane);
                let pointers: Vec<_> = (0..lanes).step_by(row).map(leader).collect();
                let fields = plan.run(w, &pointers, Some(self.mask), data);
                w.arrive(&mut join, fields);
                w.begin(next);
            }
        }
        let mut offsets = self.offsets.clone();
        if let Some(shift) = self.shift {
            // Each lane's pointer is taken out of the vector once, before the loop.
            let (is_whole, partial) = (w.all(self.mask), w.label());
            w.require(&is_whole, partial);
            let fields = each_lane(w, transfer, lanes, data, |w, lane| self.pointer(w, lane));
            w.arrive(&mut join, fields);
            w.begin(partial);
            let shift = w.splat(shift, lanes);
            offsets = w.binary("add", &offsets, &shift);
        }
        let fields = self.lane_by_lane(w, &slots, offsets, data);
        w.arrive(&mut join, fields);
        w.join(join)
    }

    fn pointer(&self, w: &mut Writer, lane: usize) -> Operand {
        let offset = w.extract(self.offsets, &I32.constant(lane as u64));
        let pointer = pointer_at(w, self.transfer.is_local, self.origin, &offset);
        self.shift
            .map_or(pointer.clone(), |shift| w.offset(&pointer, shift))
    }

    /// Scalar moves, with no branch: inactive lanes go to a spare slot. These beat the gather and
    /// scatter instructions on AMD's processors, and move all of a lane's fields at once.
    fn lane_by_lane(
        &self,
        w: &mut Writer,
        slots: &Slots,
        mut offsets: Operand,
        data: &[Operand],
    ) -> Vec<Operand> {
        let (transfer, lanes) = (self.transfer, self.offsets.ty.count());
        if transfer.is_store || !transfer.is_local {
            let pointers = pointer_at(w, transfer.is_local, self.origin, &offsets);
            let spare = w.splat(&slots.spare, lanes);
            offsets = w.select(self.mask, &pointers, &spare);
        }
        w.store(&offsets, &slots.offsets);
        each_lane(w, transfer, lanes, data, |w, lane| {
            match reload(w, offsets.ty.one(), &slots.offsets, lane) {
                pointer if pointer.ty == PTR => pointer,
                offset => w.offset(self.origin, &offset),
            }
        })
    }
}

/// Moves every lane by itself, in a helper function.
pub(super) fn each_lane(
    w: &mut Writer,
    transfer: Transfer,
    lanes: usize,
    data: &[Operand],
    pointer_of: impl Fn(&mut Writer, usize) -> Operand,
) -> Vec<Operand> {
    let by_lane_slot = w.alloca(transfer.element.times(lanes * transfer.fields));
    let (fields, lane_ty) = (transfer.fields, transfer.element.times(transfer.fields));
    if transfer.is_store {
        let by_field = w.concat(data);
        let by_lane = w.pick(
            &by_field,
            (0..lanes * fields).map(|at| at % fields * lanes + at / fields),
        );
        w.store(&by_lane, &by_lane_slot);
    }
    let mut loaded = Vec::new();
    for lane in 0..lanes {
        let pointer = pointer_of(w, lane);
        if transfer.is_store {
            let value = reload(w, lane_ty, &by_lane_slot, lane);
            transfer.store(w, &value, &pointer);
        } else {
            loaded.push(transfer.load(
                w,
                if fields == 1 {
                    transfer.element
                } else {
                    lane_ty
                },
                &pointer,
            ));
        }
    }
    if transfer.is_store {
        return Vec::new();
    }
    if fields == 1 {
        let insert = |vector, (element, lane)| w.insert(&vector, element, &I32.constant(lane));
        return vec![
            loaded
                .iter()
                .zip(0..)
                .fold(transfer.element.times(lanes).constant(0), insert),
        ];
    }
    let padded = fields.next_power_of_two();
    let loaded: Vec<_> = loaded.iter().map(|lane| w.pick(lane, 0..padded)).collect();
    let by_lane = w.concat(&loaded);
    let mut by_field = w.deinterleave(&by_lane, padded, transfer.host);
    by_field.truncate(fields);
    by_field
}

/// Loading a lane back is cheaper than the extraction that LLVM would make of it.
fn reload(w: &mut Writer, ty: Ty, slot: &Operand, lane: usize) -> Operand {
    let pointer = w.offset_by(slot, (lane * ty.count()) as i64 * i64::from(ty.bits() / 8));
    w.load_in_place(ty, &pointer)
}

/// The stack memory of [`Scatter::lane_by_lane`].
struct Slots {
    offsets: Operand,
    spare: Operand,
}

/// LLVM takes a pointer that is derived from null to be invalid, so addresses are converted.
pub(super) fn pointer_at(
    w: &mut Writer,
    is_local: bool,
    origin: &Operand,
    offset: &Operand,
) -> Operand {
    if is_local {
        w.offset(origin, offset)
    } else {
        w.cast("inttoptr", offset, PTR)
    }
}
