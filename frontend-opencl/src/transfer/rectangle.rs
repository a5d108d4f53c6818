//! Boxes of bytes, rows and slices within linear memory.

use ironstone_core::{Address, Region};
use opencl_sys::CL_INVALID_VALUE;

use crate::buffer::Buffer;
use crate::error::Result;
use crate::icd::In;

#[derive(Clone, Copy)]
pub(super) struct Rectangle {
    /// Its address counts from the start of the memory.
    region: Region,
    pub(super) extent: [u64; 3],
}

impl Rectangle {
    pub(super) fn linear(offset: usize, size: usize) -> Self {
        let size = size as u64;
        let region = Region {
            address: offset as u64,
            row_pitch: size,
            slice_pitch: size,
        };
        Self {
            region,
            extent: [size, 1, 1],
        }
    }

    pub(super) fn from_c(
        origin: &In<usize>,
        extent: &In<usize>,
        row_pitch: usize,
        slice_pitch: usize,
    ) -> Result<Self> {
        let given = origin.cast().read().zip(extent.cast().read());
        let (origin, extent) = given.ok_or(CL_INVALID_VALUE)?;
        Self::new(origin, extent, row_pitch as u64, slice_pitch as u64).ok_or(CL_INVALID_VALUE)
    }

    /// A pitch of 0 means that rows, or slices, follow each other closely.
    fn new(origin: [u64; 3], extent: [u64; 3], row_pitch: u64, slice_pitch: u64) -> Option<Self> {
        let [width, height, _] = extent;
        let row_pitch = if row_pitch == 0 { width } else { row_pitch };
        let close_slices = row_pitch.checked_mul(height)?;
        let slice_pitch = if slice_pitch == 0 {
            close_slices
        } else {
            slice_pitch
        };
        let is_valid = !extent.contains(&0)
            && row_pitch >= width
            && slice_pitch >= close_slices
            && slice_pitch.is_multiple_of(row_pitch);
        let whole = Region {
            address: 0,
            row_pitch,
            slice_pitch,
        };
        let region = whole.at(origin)?;
        is_valid.then_some(Self { region, extent })
    }

    /// The box, in memory that starts at `base`.
    pub(super) fn at(&self, base: Address) -> Result<Region> {
        self.region.at([base, 0, 0]).ok_or(CL_INVALID_VALUE)
    }

    pub(super) fn check_within(&self, buffer: &Buffer) -> Result {
        let reach = self.region.reach(self.extent).ok_or(CL_INVALID_VALUE)?;
        buffer.check_range(self.region.address as usize, reach as usize)
    }

    pub(super) fn shares_a_pitch(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.region, other.region);
        ours.row_pitch == theirs.row_pitch || ours.slice_pitch == theirs.slice_pitch
    }

    /// Where each row starts, in ascending order.
    fn rows(self, base: usize) -> impl Iterator<Item = u64> {
        let [_, height, depth] = self.extent;
        let starts = (0..depth).flat_map(move |z| (0..height).map(move |y| [base as u64, y, z]));
        starts.map_while(move |start| Some(self.region.at(start)?.address))
    }

    /// Whether this box, at `base`, shares a byte with one of the same extent at `other_base`.
    pub(super) fn overlaps(self, base: usize, other: Self, other_base: usize) -> bool {
        let (mut ours, mut theirs) = (
            self.rows(base).peekable(),
            other.rows(other_base).peekable(),
        );
        while let (Some(&a), Some(&b)) = (ours.peek(), theirs.peek()) {
            if a.abs_diff(b) < self.extent[0] {
                return true;
            }
            if a < b {
                ours.next()
            } else {
                theirs.next()
            };
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_rows_do_not_overlap() {
        let columns = |x| Rectangle::new([x, 0, 0], [4, 8, 2], 8, 0).unwrap();
        assert!(!columns(0).overlaps(0, columns(4), 0));
        assert!(columns(0).overlaps(0, columns(3), 0));
        // The last column spills into the next row.
        assert!(columns(0).overlaps(0, columns(5), 0));
        assert!(!columns(0).overlaps(0, columns(0), 128));
    }

    #[test]
    fn a_box_too_large_to_address_is_refused() {
        assert!(Rectangle::new([0, 0, u64::MAX], [4, 4, 1], 0, 0).is_none());
        assert!(Rectangle::new([0; 3], [u64::MAX, 2, 1], 0, 0).is_none());
    }
}
