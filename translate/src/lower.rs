//! Spells out the operations that a target lacks, in terms of those that every target has.

mod elements;
mod lower_buffer_accesses;
mod lower_carries;
mod lower_dot_products;
mod lower_flat_accesses;
mod lower_flushes;
mod lower_halves;
mod lower_lane_writes;
mod lower_ldexp;
mod lower_matrices;
mod lower_saturating_products;
mod lower_signalling_nans;
mod lower_small_floats;

pub(crate) use lower_flat_accesses::is_in_aperture;

use crate::ir::Matrix;
use crate::passes::{Pass, pass};

/// What a target can do for itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct Abilities {
    /// [`Op::Ldexp`](crate::ir::Op::Ldexp).
    pub ldexp: bool,
    /// [`Op::Sqrt`](crate::ir::Op::Sqrt), in less time than AMD's sequence for it takes.
    pub square_roots: bool,
    /// All of a kernel's `F32` arithmetic can be made to take and give denormals as zeros.
    pub flushing: bool,
    /// [`Op::Flush`](crate::ir::Op::Flush), which it folds into the operations on either side.
    pub flushing_operations: bool,
    /// [`Op::Half`](crate::ir::Op::Half) and [`Op::HalfPair`](crate::ir::Op::HalfPair).
    pub halves: bool,
    /// A kernel that is made to flush `F32` cannot keep the denormals of those two.
    pub flushing_spoils_halves: bool,
    /// Which [`Op::Matrix`](crate::ir::Op::Matrix) it takes whole.
    pub matrices: Option<fn(Matrix) -> bool>,
    /// [`Op::Dot`](crate::ir::Op::Dot) of bytes, unless it saturates.
    pub byte_dot_products: bool,
    /// A buffer access of several words is best kept whole in the lanes where all are in range.
    pub whole_buffer_accesses: bool,
    /// What only an [`Op::Unlikely`](crate::ir::Op::Unlikely) condition needs costs nothing otherwise.
    pub rare_paths: bool,
    /// Lanes are threads that can branch apart: see [`crate::simt`].
    pub divergence: bool,
    /// Threads that branched apart meet again as early as they can, even inside such a branch.
    pub reconverges: bool,
    /// A workgroup's waves run one after another, and so must be told when to take turns.
    pub serial_waves: bool,
}

/// In order: each may leave operations for those that follow.
pub(crate) const LOWERINGS: &[Pass] = &[
    pass!(lower_buffer_accesses),
    pass!(lower_flat_accesses),
    pass!(lower_saturating_products),
    pass!(lower_matrices),
    pass!(lower_dot_products),
    pass!(lower_small_floats),
    pass!(lower_signalling_nans),
    pass!(lower_flushes),
    pass!(lower_ldexp),
    pass!(lower_halves),
    pass!(lower_lane_writes),
    pass!(lower_carries),
];
