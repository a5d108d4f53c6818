//! The launch that a tool observes.

use std::fmt::{self, Display, Formatter};
use std::ptr;

use ironstone_code_object::{Argument, CodeObject};
use ironstone_translate::cpu::abi::MAX_WORKGROUP_THREADS;
use ironstone_translate::lift::KernelCode;

pub(crate) const MAX_WAVES: usize = MAX_WORKGROUP_THREADS as usize / 32;

#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    pub code: &'a KernelCode,
    pub kernarg: u64,
    /// In threads.
    pub grid: [u32; 3],
    pub workgroup_size: [u32; 3],
    pub shared_size: u32,
    pub private_size: u32,
}

impl<'a> Dispatch<'a> {
    pub(crate) fn object(&self) -> &'a CodeObject {
        self.code.object()
    }

    pub(crate) fn image_base(&self) -> u64 {
        self.code.image().base
    }

    pub(crate) fn wave_size(&self) -> u32 {
        self.code.kernel().descriptor.wave_size()
    }

    pub fn group_counts(&self) -> [u32; 3] {
        [0, 1, 2].map(|axis| self.grid[axis].div_ceil(self.workgroup_size[axis]))
    }

    pub(crate) fn group_threads(&self) -> u32 {
        self.workgroup_size.iter().product()
    }

    /// A workgroup's position in the grid, with x fastest.
    pub(crate) fn group_number(&self, group: [u32; 3]) -> u64 {
        flatten(group, self.group_counts())
    }

    pub(crate) fn group_with_number(&self, number: u64) -> [u32; 3] {
        unflatten(number, self.group_counts())
    }

    /// The size of `group`, which is smaller at the edge of the grid.
    pub(crate) fn size_of(&self, group: [u32; 3]) -> [u32; 3] {
        [0, 1, 2].map(|axis| {
            let whole = self.workgroup_size[axis];
            let left = self.grid[axis].saturating_sub(group[axis].saturating_mul(whole));
            left.min(whole).max(1)
        })
    }

    /// The id of the thread that has this position in `group`.
    pub(crate) fn thread_id(&self, group: [u32; 3], thread: u16) -> [u32; 3] {
        unflatten(thread.into(), self.size_of(group))
    }

    /// The value of one of the kernel's arguments, of at most eight bytes.
    pub(crate) fn argument(&self, argument: &Argument) -> u64 {
        let (slot, mut value) = (self.kernarg + u64::from(argument.offset), 0u64);
        let size = size_of_val(&value).min(argument.size as usize);
        // SAFETY: the caller of `Tools::observe` vouches for the arguments, among which this one lies.
        unsafe { ptr::copy(slot as *const u8, (&raw mut value).cast(), size) };
        value
    }
}

pub(crate) fn flatten(id: [u32; 3], extents: [u32; 3]) -> u64 {
    let axes = id.into_iter().zip(extents).rev();
    axes.fold(0, |above, (id, extent)| {
        above * u64::from(extent) + u64::from(id)
    })
}

fn unflatten(mut number: u64, extents: [u32; 3]) -> [u32; 3] {
    extents.map(|extent| {
        let id = number % u64::from(extent);
        number /= u64::from(extent);
        id as u32
    })
}

/// The positions of a mask's set bits, lowest first.
pub(crate) fn bits_of(mut mask: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (mask != 0).then(|| mask.trailing_zeros() as usize % 64)?;
        mask &= mask - 1;
        Some(lowest)
    })
}

/// Displays a block's or a thread's id.
pub(crate) struct Triple(pub [u32; 3]);

impl Display for Triple {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.0;
        write!(f, "({x}, {y}, {z})")
    }
}
