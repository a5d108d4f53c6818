//! The launches that a GPU's code is specialised for.

use serde::{Deserialize, Serialize};

use crate::ir::KernelFacts;
use crate::{Assumptions, Error, Mode};

/// The most work-items that a workgroup can have.
const MAX_WORK_ITEMS: u32 = 1024;

/// The part of a launch that a module is specialised for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Launch {
    /// The workgroup size in the dispatch packet.
    pub workgroup_size: [u32; 3],
    /// The work-items that each workgroup of this dispatch really has. It is less than
    /// `workgroup_size` only for the last groups of a grid that the size does not divide,
    /// which the backend dispatches apart.
    pub active_size: [u32; 3],
    /// Whether the grid has any such group, in this dispatch or another.
    pub has_partial_groups: bool,
    /// Shared memory beyond the kernel's own. The total may be rounded up to a whole granule.
    pub dynamic_shared_bytes: u32,
    /// Private memory for each work-item, a dynamic stack included.
    pub private_bytes: u32,
    /// How the arguments fall short of [`Selection::aligned_arguments`]. Start with none.
    pub misalignment: Misalignment,
    /// How many workgroups one compute unit must hold at once if they wait for each other, or 0.
    pub resident_workgroups: u32,
    /// Whether the launch meets the code's [preconditions](crate::Preconditions).
    pub is_conditional: bool,
    /// Whether the grid is so small that a quicker launch is worth a little delay in each workgroup.
    pub is_short: bool,
}

impl Launch {
    /// Whole workgroups of this size, with aligned pointers and no memory but the kernel's own.
    pub const fn whole(workgroup_size: [u32; 3]) -> Self {
        Launch {
            workgroup_size,
            active_size: workgroup_size,
            has_partial_groups: false,
            dynamic_shared_bytes: 0,
            private_bytes: 0,
            misalignment: Misalignment::NONE,
            resident_workgroups: 0,
            is_conditional: false,
            is_short: false,
        }
    }

    pub(crate) fn work_items(&self) -> u32 {
        self.active_size.into_iter().fold(1, u32::saturating_mul)
    }

    /// What the shared stages may take for granted.
    pub(crate) fn assumptions(
        &self,
        kernel: &KernelFacts,
        mode: Mode,
    ) -> Result<Assumptions, Error> {
        if !(1..=MAX_WORK_ITEMS).contains(&self.work_items()) {
            return Err(Error::WorkgroupSize {
                kernel: kernel.name.clone(),
                size: self.active_size,
            });
        }
        Ok(Assumptions {
            workgroup_size: (!self.has_partial_groups).then_some(self.workgroup_size),
            partial_size: self.has_partial_groups.then_some(self.active_size),
            full_waves: self.work_items().is_multiple_of(kernel.wave_size),
            ids_vary: false,
            is_conditional: self.is_conditional && matches!(mode, Mode::Optimised),
        })
    }
}

/// What a backend needs, beside the preconditions, to select a launch's translation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    /// The argument words that make accesses wider, each with the number of low bits that must be
    /// zero for it: pointers, strides and offsets. It does not depend on [`Launch::misalignment`].
    pub aligned_arguments: Vec<(u32, u32)>,
    /// Whether the kernel may call a function of [another code object](crate::link).
    pub calls_through_pointers: bool,
}

impl Selection {
    /// The least misalignment that covers this argument block.
    pub fn misalignment(&self, arguments: &[u8]) -> Misalignment {
        let fields = self.aligned_arguments.iter().map(|&(offset, bits)| {
            let low_byte = arguments.get(offset as usize).copied().unwrap_or(0);
            bits.saturating_sub(low_byte.trailing_zeros())
        });
        Misalignment::from_fields(fields)
    }
}

/// For each of [`Selection::aligned_arguments`], how many of the wanted zero bits it may lack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Misalignment(u128);

impl Misalignment {
    pub const NONE: Self = Self(0);
    /// Nothing is known of any argument.
    pub const ANY: Self = Self(u128::MAX);
    const FIELD_BITS: usize = 3;
    pub(super) const FIELDS: usize = u128::BITS as usize / Self::FIELD_BITS;

    /// The least that covers both.
    pub fn or(self, other: Self) -> Self {
        Self::from_fields((0..Self::FIELDS).map(|index| self.field(index).max(other.field(index))))
    }

    pub(super) fn field(self, index: usize) -> u32 {
        (self.0 >> (index * Self::FIELD_BITS)) as u32 & ((1 << Self::FIELD_BITS) - 1)
    }

    fn from_fields(fields: impl DoubleEndedIterator<Item = u32>) -> Self {
        Self(fields.rfold(0, |all, field| all << Self::FIELD_BITS | u128::from(field)))
    }
}
