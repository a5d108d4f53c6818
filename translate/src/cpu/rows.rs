//! Runs a grid row by row, whatever the shape of its workgroups.
//!
//! Tiles suit a GPU. A processor streams best along whole rows, and a tiny workgroup leaves most
//! of a vector idle. If no thread needs another, any threads may share a vector, so each works its
//! own ids out from its place in the grid.

use super::layout::Layout;
use super::shape::{Shape, Shapes};
use crate::ir::{
    Access, Block, BlockData, Function, Input, IntCond, Op, Space, Terminator, Type, Uniformity,
    Value, Width, waiting_loops,
};
use crate::opt::{renumber, spread};

/// The workgroups that a regrouped kernel is run in.
pub const ROW: [u32; 3] = [64, 1, 1];

/// A workgroup with fewer threads than this gains by being joined, whatever its kernel does.
const FEW_THREADS: u32 = 16;

/// Lanes that are further apart than this, in bytes, do not stream.
const NEIGHBOURLY: u64 = 64;

/// Where the dispatch packet holds the grid's width.
const PACKET_GRID_WIDTH: u64 = 12;

/// Whether to try [`regroup`] for a grid of whole workgroups, which `cores` will share.
pub fn may_suit(grid: [u32; 3], size: [u32; 3], cores: usize) -> bool {
    let threads: u32 = size.iter().product();
    let pays = if threads < FEW_THREADS {
        // Each thread may be a long job, so rows must not starve the cores.
        let rows = u64::from(grid[0] / ROW[0]) * u64::from(grid[1]);
        rows.saturating_mul(grid[2].into()) >= 4 * cores as u64
    } else {
        threads > size[0]
    };
    pays && grid[0] >= ROW[0] && threads.is_power_of_two()
}

/// An optimised function for workgroups of `size`, as one for the same grid in workgroups of
/// [`ROW`], which may overhang it. `None` if that would be wrong, or slower.
pub fn regroup(function: &Function, size: [u32; 3]) -> Option<Function> {
    let threads: u32 = size.iter().product();
    let is_tiny = threads < FEW_THREADS;
    if !threads.is_power_of_two() || (!is_tiny && has_loops(function)) || !may_mix(function) {
        return None;
    }
    let mut rows = function.clone();
    let (prefix, live) = derive_ids(&mut rows, size);
    begin_with(&mut rows, prefix, live);
    restrict_to(&mut rows, live);
    renumber(&mut rows);
    (is_tiny || streams(&rows)).then_some(rows)
}

fn has_loops(function: &Function) -> bool {
    let goes_back = |block: Block| function[block].preds.iter().any(|&pred| pred >= block);
    function.block_ids().any(goes_back)
}

/// Whether threads of neighbouring workgroups may share a wave. The compiler leaves out the masks
/// of whatever depends on the workgroup alone, so no decision may.
fn may_mix(function: &Function) -> bool {
    if function.needs_other_lanes || !waiting_loops(function).is_empty() {
        return false;
    }
    let uniformity = Uniformity::with_broadcast_loads(function);
    let of_the_group = spread(
        function,
        |value| function[value].op == Op::Input(Input::WorkgroupId(0)),
        |value| uniformity.is_uniform(value) && function[value].op != Op::Any,
    );
    let homes = function.defining_blocks();
    function.values().all(|value| {
        let inst = &function[value];
        match inst.op {
            Op::Input(Input::LaneId | Input::WaveId) | Op::ReadFirstLane => false,
            _ if !of_the_group[value.index()] => true,
            Op::Phi => false,
            // A workgroup that would have branched past a scalar load must not make it.
            Op::Load(_) => {
                homes[value.index()] == Block::ENTRY || function.constant(inst.args[0]).is_none()
            }
            _ => inst.ty != Type::Bool,
        }
    })
}

/// New instructions for the start of a function.
struct Prefix<'a> {
    function: &'a mut Function,
    values: Vec<Value>,
}

impl Prefix<'_> {
    fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let value = self.function.create(op, ty, args, 0);
        self.values.push(value);
        value
    }

    fn input(&mut self, input: Input) -> Value {
        self.emit(Op::Input(input), input.ty(), &[])
    }

    fn with(&mut self, op: Op, a: Value, constant: u64) -> Value {
        let ty = self.function[a].ty;
        let b = self.emit(Op::Const(constant), ty, &[]);
        self.emit(op, ty, &[a, b])
    }

    /// The thread's place in the grid.
    fn position(&mut self) -> [Value; 3] {
        let [row, y, z] = [0, 1, 2].map(|axis| self.input(Input::WorkgroupId(axis)));
        let first = self.with(Op::Shl, row, ROW[0].ilog2().into());
        let lane = self.input(Input::LocalId(0));
        [self.emit(Op::Add, Type::I32, &[first, lane]), y, z]
    }

    fn grid_width(&mut self) -> Value {
        let packet = self.input(Input::DispatchAddress);
        let address = self.with(Op::Add, packet, PACKET_GRID_WIDTH);
        let all = self.emit(Op::Const(1), Type::Bool, &[]);
        let access = Access {
            space: Space::Global,
            width: Width::Words(1),
            align: 4,
            coherent: false,
        };
        self.emit(Op::Load(access), Type::I32, &[all, address])
    }
}

/// Replaces the ids by those that the thread has in a workgroup of `size`. Returns the
/// instructions that work them out, and the lanes that are inside the grid.
fn derive_ids(function: &mut Function, size: [u32; 3]) -> (Vec<Value>, Value) {
    let mut prefix = Prefix {
        function,
        values: Vec::new(),
    };
    let position = prefix.position();
    let width = prefix.grid_width();
    let live = prefix.emit(Op::ICmp(IntCond::LtU), Type::Bool, &[position[0], width]);
    let axes = [0, 1, 2].map(|axis| (position[axis], size[axis]));
    let groups = axes.map(|(at, size)| prefix.with(Op::ShrU, at, size.ilog2().into()));
    let locals = axes.map(|(at, size)| prefix.with(Op::And, at, u64::from(size) - 1));
    let values = prefix.values;
    let derived = |op: Op| match op {
        Op::Input(Input::WorkgroupId(axis)) => Some(groups[usize::from(axis)]),
        Op::Input(Input::LocalId(axis)) => Some(locals[usize::from(axis)]),
        Op::Input(Input::LaneLive) => Some(live),
        _ => None,
    };
    for user in function.values().collect::<Vec<_>>() {
        let args = function[user].args.iter();
        function[user].args = args
            .map(|&arg| derived(function[arg].op).unwrap_or(arg))
            .collect();
    }
    (values, live)
}

/// Adds a first block, which ends a wave that has no `live` lane: the compiler counts on one.
fn begin_with(function: &mut Function, mut body: Vec<Value>, live: Value) {
    let next = |block: Block| Block(block.0 + 1);
    for data in &mut function.blocks {
        data.terminator.map_successors(next);
        data.preds.iter_mut().for_each(|pred| *pred = next(*pred));
    }
    function[Block::ENTRY].preds.push(Block::ENTRY);
    let cond = function.create(Op::Any, Type::Bool, &[live], 0);
    body.push(cond);
    let block = |body, terminator, preds: &[Block]| BlockData {
        phis: Vec::new(),
        body,
        terminator,
        preds: preds.into(),
    };
    let start = Terminator::Branch {
        cond,
        then: next(Block::ENTRY),
        otherwise: next(Block(function.blocks.len() as u32)),
    };
    function.blocks.insert(0, block(body, start, &[]));
    let end = block(Vec::new(), Terminator::Return, &[Block::ENTRY]);
    function.blocks.push(end);
}

/// Keeps the lanes outside `live` from memory, and from every vote.
fn restrict_to(function: &mut Function, live: Value) {
    let uniformity = Uniformity::new(function);
    for block in function.block_ids().skip(1) {
        let mut body = Vec::new();
        for value in std::mem::take(&mut function[block].body) {
            let inst = &function[value];
            let is_masked = inst.op.space().is_some() || inst.op == Op::Any;
            let is_scalar_load = matches!(inst.op, Op::Load(_)) && uniformity.is_uniform(value);
            if is_masked && !is_scalar_load {
                let (mask, origin) = (inst.args[0], inst.origin);
                let both = function.create(Op::And, Type::Bool, &[mask, live], origin);
                body.push(both);
                function[value].args[0] = both;
            }
            body.push(value);
        }
        function[block].body = body;
    }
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
    let is_far = spread(function, leaps, |value| {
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
