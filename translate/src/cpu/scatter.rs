//! Loads and stores whose addresses the analysis could not relate.
//!
//! Such addresses still often turn out consecutive or equal, as with a clamped index or one that
//! comes from a division. Comparing them costs far less than going lane by lane.

use super::access::{Plan, Transfer};
use super::llvm::{I32, Operand, PTR, Writer};

/// An access, given as a vector of offsets from one pointer.
pub(super) struct Scatter<'a> {
    pub transfer: Transfer,
    /// Null for global memory, where the offsets are addresses.
    pub origin: &'a Operand,
    pub offsets: &'a Operand,
    pub mask: &'a Operand,
    /// The lengths of the runs of lanes to test for a pattern, if one is worth looking for.
    pub row: Option<usize>,
}

impl Scatter<'_> {
    /// Stores `data`, or loads and returns a vector for each field. `attributes` go on the call.
    pub fn run(&self, w: &mut Writer, attributes: &str, data: &[Operand]) -> Vec<Operand> {
        let transfer = self.transfer;
        let name = format!(
            "{}.{}.{}x{}.row{}",
            if transfer.is_store {
                "scatter"
            } else {
                "gather"
            },
            self.offsets.ty.suffix(),
            transfer.fields,
            transfer.element,
            self.row.unwrap_or(0)
        );
        let args: Vec<_> = [self.origin, self.offsets, self.mask]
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
                origin: &args[0],
                offsets: &args[1],
                mask: &args[2],
                ..*self
            }
            .define(w, &args[3..])
        })
    }

    fn define(&self, w: &mut Writer, data: &[Operand]) -> Vec<Operand> {
        let (transfer, lanes) = (self.transfer, self.offsets.ty.count());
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
                let leader = |lane: usize| {
                    let offset = w.extract(self.offsets, &I32.constant(lane as u64));
                    pointer_at(w, transfer.is_local, self.origin, &offset)
                };
                let pointers: Vec<_> = (0..lanes).step_by(row).map(leader).collect();
                let fields = plan.run(w, &pointers, Some(self.mask), data);
                w.arrive(&mut join, fields);
                w.begin(next);
            }
        }
        let fields = self.lane_by_lane(w, data);
        w.arrive(&mut join, fields);
        w.join(join)
    }

    fn lane_by_lane(&self, w: &mut Writer, data: &[Operand]) -> Vec<Operand> {
        let (transfer, lanes) = (self.transfer, self.offsets.ty.count());
        let (ty, alignment) = (transfer.element.times(lanes), I32.constant(1));
        let types = format!("{}.{}", ty.suffix(), PTR.times(lanes).suffix());
        let every_lane = self.mask.ty.constant(1);
        let mut loaded = Vec::new();
        for field in 0..transfer.fields {
            let offsets = w.immediate(
                "add",
                self.offsets,
                field as u64 * transfer.element_bytes() as u64,
            );
            let pointers = pointer_at(w, transfer.is_local, self.origin, &offsets);
            if let Some(value) = data.get(field) {
                w.call_void(
                    &format!("llvm.masked.scatter.{types}"),
                    &[value, &pointers, &alignment, self.mask],
                );
            } else {
                let mask = if transfer.is_local {
                    &every_lane
                } else {
                    self.mask
                };
                loaded.push(w.call(
                    ty,
                    &format!("llvm.masked.gather.{types}"),
                    &[&pointers, &alignment, mask, &ty.constant(0)],
                ));
            }
        }
        loaded
    }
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
