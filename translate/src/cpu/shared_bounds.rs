//! Makes shared memory read as zero, and drop stores, outside the workgroup's allocation.
//!
//! Loads are the most frequent accesses, so they are not tested. Their addresses are clamped to a
//! window around the allocation, and the rest of that window is kept zero. Stores and atomics are
//! tested, unless their addresses are known to be in range.

use super::abi::{Launch, SHARED_REACH, SHARED_WINDOW};
use super::emit::Emitter;
use super::llvm::{I1, I8, I32, I64, Operand, PTR, Writer};
use super::memory::Move;
use super::schedule::launch_field;
use super::shape::Linear;
use crate::ir::{Function, SHARED_GRANULE, Space, Value};
use std::mem::offset_of;

/// The most bytes that one lane stores at once.
const WIDEST_STORE: usize = 64;

/// Gives the size of the allocation, and zeroes what an earlier, larger one left beyond it.
pub(super) fn begin(w: &mut Writer, function: &Function, shared: &Operand) -> Operand {
    let is_shared = |value: Value| function[value].op.space() == Some(Space::Shared);
    if !function.values().any(is_shared) {
        return I32.constant(0);
    }
    let asked = launch_field(w, I32, offset_of!(Launch, shared_size));
    let fixed = I32.constant(function.facts.shared_size.into());
    let size = w.intrinsic("umax", &[&asked, &fixed]);
    let padded = w.immediate("add", &size, (SHARED_GRANULE - 1).into());
    let size = w.immediate("and", &padded, (!(SHARED_GRANULE - 1)).into());

    // No access reaches the first word of the memory, so it records the last size.
    let record = w.offset_by(shared, -(SHARED_REACH as i64));
    let last_size = w.load(I32, &record);
    w.store(&size, &record);
    let (end, stale) = (
        w.offset(shared, &size),
        w.intrinsic("usub.sat", &[&last_size, &size]),
    );
    let args = [&end, &I8.constant(0), &stale, &I1.constant(0)];
    w.call_void("llvm.memset.p0.i32", &args);
    size
}

/// What [`begin`] writes, for the interpreter.
///
/// # Safety
/// `shared` is as an [`Entry`](super::abi::Entry) takes it, with room for `asked` bytes.
#[inline]
pub(super) unsafe fn begin_now(shared: *mut u8, asked: u32) -> u32 {
    let size = asked.next_multiple_of(SHARED_GRANULE);
    // SAFETY: both are within reach of the pointer.
    unsafe {
        let record = shared.sub(SHARED_REACH).cast::<u32>();
        let stale = record.read_unaligned().saturating_sub(size);
        record.write_unaligned(size);
        shared.add(size as usize).write_bytes(0, stale as usize);
    }
    size
}

impl Emitter<'_> {
    /// An address in shared or global memory, as an origin and an offset for
    /// [`pointer_at`](super::scatter::pointer_at).
    pub fn locate(&mut self, is_shared: bool, address: &Operand) -> (Operand, Operand) {
        if !is_shared {
            return (PTR.named("null"), address.clone());
        }
        let half = SHARED_WINDOW / 2;
        let offset = self.w.immediate("add", address, half);
        let offset = (self.w).intrinsic("umin", &[&offset, &offset.ty.constant(SHARED_WINDOW)]);
        let origin = self.w.offset_by(&self.schedule.shared, -(half as i64));
        (origin, offset)
    }

    /// Whether `bytes` at a shared `address` could be out of range in some lane.
    pub fn may_leave_shared(&self, address: Value, bytes: i64) -> bool {
        let by_offsets = || {
            let linear = self.shapes.linear(address)?;
            let (least, most) = extremes(&linear.offsets);
            (linear.root.is_none() && least >= 0).then(|| linear.base_bits + most as u64)
        };
        let greatest = (self.shapes.bits(address)).min(by_offsets().unwrap_or(u64::MAX));
        let allocated = self.function.facts.shared_allocation(0);
        greatest + bytes as u64 > allocated.into()
    }

    /// Whether `bytes` are in range in every lane, given the pointer of each part of `linear`.
    pub fn is_within_shared(
        &mut self,
        pointers: &[Operand],
        linear: &Linear,
        bytes: i64,
    ) -> Operand {
        let w = &mut self.w;
        let start = w.cast("ptrtoint", &self.schedule.shared, I64);
        let size = w.resize(&self.schedule.shared_size, I64);
        // The sign is set if there is a negative margin at either end of any part.
        let mut margins = I64.constant(0);
        for (pointer, offsets) in pointers
            .iter()
            .zip(linear.offsets.chunks(linear.part_length()))
        {
            let (least, most) = extremes(offsets);
            let address = w.cast("ptrtoint", pointer, I64);
            let base = w.binary("sub", &address, &start);
            let below = w.immediate("add", &base, least as u64);
            let end = w.immediate("add", &base, (most + bytes) as u64);
            let above = w.binary("sub", &size, &end);
            let both = w.binary("or", &below, &above);
            margins = w.binary("or", &margins, &both);
        }
        w.compare_to("icmp sge", &margins, 0)
    }

    /// The lanes of `mask` in which any of `bytes` at a shared `address` is in range.
    pub fn lanes_within_shared(&mut self, mask: Value, address: Value, bytes: i64) -> Operand {
        let mask = self.vector(mask);
        if !self.may_leave_shared(address, bytes) {
            return mask;
        }
        let address = self.vector(address);
        let w = &mut self.w;
        let last = w.immediate("add", &address, bytes as u64 - 1);
        let limit = w.immediate("add", &self.schedule.shared_size, bytes as u64 - 1);
        let limit = w.splat(&limit, self.layout.lanes);
        let is_inside = w.compare("icmp ult", &last, &limit);
        w.binary("and", &mask, &is_inside)
    }

    /// Undoes what a scattered store wrote beside the allocation, in lanes that straddle its ends.
    pub fn clear_shared_edges(&mut self, stored: Move) {
        let bytes = stored.transfer.bytes();
        let low_bits = (bytes as u64).next_power_of_two() - 1;
        let is_aligned = self.shapes.bits(stored.address) & low_bits == 0;
        if is_aligned || !self.may_leave_shared(stored.address, bytes) {
            return;
        }
        let (w, shared) = (&mut self.w, &self.schedule.shared);
        let before = w.offset_by(shared, -(WIDEST_STORE as i64));
        let after = w.offset(shared, &self.schedule.shared_size);
        for edge in [before, after] {
            w.store(&I32.times(WIDEST_STORE / 4).constant(0), &edge);
        }
    }
}

fn extremes(offsets: &[i64]) -> (i64, i64) {
    let widen = |(least, most): (i64, i64), &offset: &i64| (least.min(offset), most.max(offset));
    offsets.iter().fold((0, 0), widen)
}
