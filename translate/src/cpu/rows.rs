//! Runs a grid row by row, whatever the shape of its workgroups.
//!
//! Tiles suit a GPU. A processor streams best along whole rows, and a tiny workgroup leaves most
//! of a vector idle. If no thread needs another, any threads may share a vector, so each works its
//! own ids out from its place in the grid.

mod rewrite;

use super::Variant;
use super::layout::Layout;
use super::shape::{Shape, Shapes};
use crate::Context;
use crate::analysis::tainted;
use crate::ir::{Function, Op, Space, Value};

/// The workgroups that a regrouped kernel is run in.
const ROW: [u32; 3] = [64, 1, 1];

/// A workgroup with fewer threads than this gains by being joined, whatever its kernel does.
const FEW_THREADS: u32 = 16;

/// Lanes that are further apart than this, in bytes, do not stream.
const NEIGHBOURLY: u64 = 64;

/// Whether rows are worth trying along x, and along y.
pub type Axes = [bool; 2];

/// For a grid of whole workgroups of `size`, which `cores` will share.
pub fn axes_to_try(grid: [u32; 3], size: [u32; 3], cores: usize) -> Axes {
    let is_long = |axis: usize| {
        // Each thread may be a long job, so rows must not starve the cores.
        let rows = u64::from(grid[axis] / ROW[0]) * u64::from(grid[1 - axis]);
        rows.saturating_mul(grid[2].into()) >= 4 * cores as u64
    };
    [is_long(0) && !is_whole_rows(size), is_long(1)]
}

/// How many workgroups a kernel that runs along `axis` is launched with.
pub fn counts(mut grid: [u32; 3], axis: u8) -> [u32; 3] {
    grid.swap(0, axis.into());
    [grid[0].div_ceil(ROW[0]), grid[1], grid[2]]
}

/// Has the kernel run in rows, if it may and that pays. Returns the size of the workgroups that it
/// then runs in, and the axis of the rows.
pub(super) fn regroup(cx: &mut Context, variant: &Variant) -> (Option<[u32; 3]>, Option<u8>) {
    if let Some(size) = variant.workgroup_size
        && let Some(Regrouped { function, axis }) = Regrouped::new(cx, size, variant.row_axes)
    {
        cx.remark(format_args!(
            "runs in rows along axis {axis}, in place of workgroups of {size:?}"
        ));
        *cx.edit() = function;
        return (Some(ROW), Some(axis));
    }
    (variant.workgroup_size, None)
}

/// A kernel that runs along rows of its grid.
struct Regrouped {
    function: Function,
    axis: u8,
}

impl Regrouped {
    /// From an optimised function for workgroups of `size`. `None` if rows would be wrong, or slower.
    fn new(cx: &Context, size: [u32; 3], axes: Axes) -> Option<Self> {
        let function = cx.function();
        let along = |axis| {
            let function = rewrite::along(cx, size, axis)?;
            Some(Self { function, axis })
        };
        if axes == [false; 2] || function.needs_other_lanes {
            return None;
        }
        let across = along(0);
        let is_contiguous = across.as_ref().is_some_and(|it| streams(&it.function));
        // A kernel may take x for the index of a matrix's rows.
        let down = || along(1).filter(|it| streams(&it.function));
        if let Some(down) = (axes[1] && !is_contiguous).then(down).flatten() {
            return Some(down);
        }
        // In a loop, the lanes of a tile share what they load.
        let pays = is_awkward(size) || (is_contiguous && cx.loops().all().is_empty());
        across.filter(|_| axes[0] && pays)
    }
}

fn is_whole_rows([x, y, z]: [u32; 3]) -> bool {
    x.is_multiple_of(FEW_THREADS) && y == 1 && z == 1
}

/// Whether such a workgroup leaves most lanes idle, or has rows that vectors do not line up with.
fn is_awkward(size: [u32; 3]) -> bool {
    let threads: u32 = size.iter().product();
    threads < FEW_THREADS || (threads > size[0] && !size[0].is_multiple_of(4))
}

/// Whether going along a row goes along memory, which it does not in a transposition or a rotation.
fn streams(function: &Function) -> bool {
    let layout = Layout {
        lanes: ROW[0] as usize,
        workgroup_size: Some(ROW),
    };
    let shapes = Shapes::new(function, layout);
    let leaps = |value: Value| {
        let inst = &function[value];
        let has_constant = inst
            .args
            .iter()
            .any(|&arg| function.constant(arg).is_some());
        shapes[value] == Shape::Varying
            && (matches!(inst.op, Op::FloatToInt { .. }) || (inst.op == Op::Mul && !has_constant))
    };
    let is_far = tainted(function, leaps, |value| {
        function[value].op.space().is_none()
    });
    let accesses = function.values().map(|value| &function[value]);
    let mut addresses = accesses
        .filter(|inst| inst.op.space() == Some(Space::Global))
        .map(|inst| inst.args[1]);
    addresses.all(|address| match shapes.linear(address) {
        Some(lanes) => lanes.offsets[1].unsigned_abs() <= NEIGHBOURLY,
        None => !is_far[address.index()],
    })
}
