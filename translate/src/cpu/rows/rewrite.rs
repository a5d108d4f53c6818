//! Has each thread work its ids out from its place in a row of the grid.

use super::ROW;
use crate::Context;
use crate::analysis::{Uniformity, tainted};
use crate::ir::{
    Access, Block, BlockData, Function, Input, IntCond, Op, Space, Terminator, Type, Value, Width,
};

/// Where the dispatch packet holds the grid's extents.
const PACKET_GRID: u64 = 12;

/// A function for workgroups of `size`, as one for workgroups of [`ROW`] that run along `axis` and
/// may overhang the grid. Their x is that axis, and their y the other of the first two. No lane of
/// the function may need, or wait for, another.
pub(super) fn along(cx: &Context, size: [u32; 3], axis: u8) -> Option<Function> {
    let function = cx.function();
    if !may_mix(function, &cx.active_uniformity(), axis) {
        return None;
    }
    let mut rows = function.clone();
    let (prefix, live) = derive_ids(&mut rows, size, axis)?;
    begin_with(&mut rows, prefix, live);
    restrict_to(&mut rows, live);
    rows.renumber();
    Some(rows)
}

/// Whether threads of neighbouring workgroups may share a wave. The compiler leaves out the masks
/// of whatever depends on the workgroup alone, so no decision may.
fn may_mix(function: &Function, uniformity: &Uniformity, axis: u8) -> bool {
    let of_the_group = tainted(
        function,
        |value| function[value].op == Op::Input(Input::WorkgroupId(axis)),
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

/// Whether the ids on `axis` matter only through the sum `group * size + local`.
fn uses_only_position(function: &Function, axis: u8, size: u32) -> bool {
    // Each value's multiples of the group and the local id, less those that make up positions.
    let mut excess = vec![0u32; function.insts.len()];
    let mut is_linear = vec![false; function.insts.len()];
    for value in function.values() {
        let inst = &function[value];
        let of = |at: usize| excess[inst.args[at].index()];
        let constant = || function.constant(inst.args[1]).map(|bits| bits as u32);
        let own = match inst.op {
            _ if inst.ty != Type::I32 => None,
            Op::Input(Input::WorkgroupId(its)) if its == axis => Some(1),
            Op::Input(Input::LocalId(its)) if its == axis => Some(size.wrapping_neg()),
            Op::Add => Some(of(0).wrapping_add(of(1))),
            Op::Sub => Some(of(0).wrapping_sub(of(1))),
            Op::Mul => constant().map(|factor| of(0).wrapping_mul(factor)),
            Op::Shl => constant().map(|count| of(0).wrapping_shl(count)),
            _ => None,
        };
        (excess[value.index()], is_linear[value.index()]) = (own.unwrap_or(0), own.is_some());
    }
    let mut others = function.values().filter(|value| !is_linear[value.index()]);
    others.all(|value| (function[value].args.iter()).all(|arg| excess[arg.index()] == 0))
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
    fn position(&mut self, axis: u8) -> [Value; 3] {
        let [row, y, z] = [0, 1, 2].map(|axis| self.input(Input::WorkgroupId(axis)));
        let first = self.with(Op::Shl, row, ROW[0].ilog2().into());
        let lane = self.input(Input::LocalId(0));
        let mut position = [self.emit(Op::Add, Type::I32, &[first, lane]), y, z];
        position.swap(0, axis.into());
        position
    }

    /// The group and the local id at a `position`.
    fn ids(
        &mut self,
        position: Value,
        size: u32,
        only_position_matters: bool,
    ) -> Option<[Value; 2]> {
        if only_position_matters {
            return Some([self.emit(Op::Const(0), Type::I32, &[]), position]);
        }
        size.is_power_of_two().then(|| {
            let group = self.with(Op::ShrU, position, size.ilog2().into());
            [group, self.with(Op::And, position, u64::from(size) - 1)]
        })
    }

    fn grid_extent(&mut self, axis: u8) -> Value {
        let packet = self.input(Input::DispatchAddress);
        let address = self.with(Op::Add, packet, PACKET_GRID + 4 * u64::from(axis));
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
fn derive_ids(function: &mut Function, size: [u32; 3], axis: u8) -> Option<(Vec<Value>, Value)> {
    let only_position = [0, 1, 2].map(|at| uses_only_position(function, at, size[usize::from(at)]));
    let mut prefix = Prefix {
        function,
        values: Vec::new(),
    };
    let position = prefix.position(axis);
    let inside = [position[usize::from(axis)], prefix.grid_extent(axis)];
    let live = prefix.emit(Op::ICmp(IntCond::LtU), Type::Bool, &inside);
    let [x, y, z] = [0, 1, 2].map(|at| prefix.ids(position[at], size[at], only_position[at]));
    let (ids, values) = ([x?, y?, z?], prefix.values);
    let derived = |op: Op| match op {
        Op::Input(Input::WorkgroupId(axis)) => Some(ids[usize::from(axis)][0]),
        Op::Input(Input::LocalId(axis)) => Some(ids[usize::from(axis)][1]),
        Op::Input(Input::LaneLive) => Some(live),
        _ => None,
    };
    for user in function.values().collect::<Vec<_>>() {
        let args = function[user].args.iter();
        function[user].args = args
            .map(|&arg| derived(function[arg].op).unwrap_or(arg))
            .collect();
    }
    Some((values, live))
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
