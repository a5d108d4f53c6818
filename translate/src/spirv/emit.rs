//! Walks the structured function and emits its values. Both lowerings are this one emitter: per
//! thread, a wave has one lane.

use super::arrays::Arrays;
use super::counted_barriers::BarrierCounts;
use super::inputs::Pushed;
use super::interface::{Shader, Target};
use super::memory::Flags;
use super::module::{Module, Pointer, Ty, Val, Vals};
use super::opaque_values::{self, Opaque};
use super::shared_bounds::SharedBounds;
use super::speculation::Run;
use super::sync::Attendance;
use super::uses::{Uses, find_uses};
use crate::analysis::{Magnitudes, Uniformity};
use crate::ir::{Block, Function, Op, Space, Terminator, Type, Value};
use crate::simt::inputs::{packet_bytes, packet_words, supplied};
use crate::simt::ordering::{
    self, Unordered, are_workgroup_uniform, fence_scopes, unordered_before,
};
use crate::simt::placement::{Memory, Placement};
use crate::simt::structure::{Flag, Node, Structure, Test};
use crate::simt::{Addresses, Input, LaneMap, Launch, Lowering, Quirk};
use crate::{Context, SourceMap};
use rspirv::spirv::{self, Capability, ExecutionMode, LoopControl, Scope};
use rustc_hash::FxHashMap;
use smallvec::smallvec;
use std::rc::Rc;

/// In place of a part's number: the part that the enclosing loop has got to.
const LOOPED: u32 = u32::MAX;

pub(super) struct Emitter<'a> {
    pub module: &'a Module,
    pub function: &'a Function,
    pub target: &'a Target,
    pub launch: &'a Launch,
    pub lanes: LaneMap,
    pub placement: Placement,
    pub arrays: Arrays,
    pub pushed: Pushed,
    pub addresses: Addresses,
    pub shared_bounds: SharedBounds,
    pub unordered: Vec<Unordered>,
    pub attendance: Option<Attendance>,
    pub barrier_counts: Option<BarrierCounts>,
    /// Whether the kernel has a barrier or a fence.
    pub synchronises: bool,
    /// Whether it has a coherent load from global memory.
    pub polls_memory: bool,
    pub magnitudes: Rc<Magnitudes>,
    pub run: Run,
    opaque: Vec<Option<Opaque>>,
    uniformity: Rc<Uniformity>,
    uses: Vec<Uses>,
    fence_scopes: FxHashMap<Value, ordering::Scope>,
    homes: Vec<Block>,
    current: Block,
    /// What each value was emitted as: its parts in order, and within each part its words.
    pub values: Vec<Vals>,
    /// The variables of the values that escape their block's scope.
    escaped: FxHashMap<Value, Vec<Pointer>>,
    /// The variables through which each phi gets its argument.
    incoming: FxHashMap<Value, Vec<Pointer>>,
    flags: FxHashMap<Flag, Pointer>,
    selector: Pointer,
    /// Memory operations under one mask that wait to share one branch.
    batch: Vec<Value>,
    /// The number of the part that [`LOOPED`] stands for.
    looped_part: Option<Val>,
    pub varying_zero: Option<Val>,
    source_map: SourceMap,
}

/// Generates the shader of an optimised function. The device has every feature that it needs.
pub(super) fn emit(
    cx: &Context,
    structure: &Structure,
    lowering: Lowering,
    target: &Target,
    launch: &Launch,
) -> (Shader, SourceMap) {
    let loop_control = if target.features.driver.has(Quirk::SlowUnrolling) {
        LoopControl::DONT_UNROLL
    } else {
        LoopControl::NONE
    };
    let module = Module::new(loop_control, target.address_bias);
    let mut emitter = Emitter::new(&module, cx, structure, lowering, target, launch);
    if let Some(attendance) = emitter.attendance {
        module.set(attendance.count, module.u32(0));
    }
    emitter.varying_zero = emitter.make_varying_zero();
    emitter.clear_zero_slot();
    emitter.begin_barrier_counts();
    emitter.nodes(&structure.nodes);
    emitter.attribute_to(0);
    emitter.end_barrier_counts();
    emitter.attend_remaining_barriers();
    emitter.execution_modes();
    emitter.ask_for_reconvergence();
    let Emitter {
        lanes,
        placement,
        pushed,
        addresses,
        source_map,
        ..
    } = emitter;
    let shader = Shader {
        words: module.finish(),
        local_size: [lanes.invocations(), 1, 1],
        lowering,
        push_constants: pushed.fields,
        push_constant_bytes: pushed.bytes,
        spill_bytes_per_workgroup: placement.spilled_bytes(&lanes),
        selection: addresses.selection,
    };
    (shader, source_map)
}

impl<'a> Emitter<'a> {
    fn new(
        module: &'a Module,
        cx: &'a Context,
        structure: &Structure,
        lowering: Lowering,
        target: &'a Target,
        launch: &'a Launch,
    ) -> Self {
        let function = cx.function();
        let lanes = LaneMap::new(
            lowering,
            function.facts.wave_size,
            target.subgroup_size,
            launch.work_items(),
        );
        let unordered = unordered_before(function);
        let uses = find_uses(function, &structure.nodes);

        let addresses = Addresses::new(function, launch, |space| {
            space != Space::Global || !target.features.driver.has(Quirk::AnyAlignment)
        });
        let shared_bounds = SharedBounds::new(function, &addresses, target, launch);
        let mut shared_bytes = function
            .has(|op| op.space() == Some(Space::Shared))
            .then(|| shared_bounds.bytes());
        let private_bytes = function
            .has(|op| op.space() == Some(Space::Private))
            .then(|| function.facts.private_size.max(launch.private_bytes));
        let (mut attendance, mut barrier_counts) = (None, None);
        let may_miss_barriers = || {
            function.has(|op| op == Op::Barrier)
                && !are_workgroup_uniform(function, &structure.nodes, |op| op == Op::Barrier)
        };
        let takes_turns =
            cx.abilities.serial_waves && function.has(|op| matches!(op, Op::Yield | Op::Sleep));
        if lanes.waves > 1 && (takes_turns || may_miss_barriers()) {
            let offset = shared_bytes
                .unwrap_or(0)
                .min(u32::MAX / 4)
                .next_multiple_of(16);
            attendance = Some(Attendance {
                count: module.local(Ty::U32),
                offset,
            });
            barrier_counts = takes_turns.then(|| BarrierCounts {
                reached: module.local(Ty::U32),
                offset: offset + 4,
            });
            shared_bytes =
                Some(offset + 4 + barrier_counts.as_ref().map_or(0, |_| 4 * lanes.waves));
        }
        let placement = Placement::new(
            function,
            shared_bytes,
            private_bytes,
            &lanes,
            target.max_shared_bytes,
        );

        let live = || {
            function
                .values()
                .filter(|value| uses[value.index()].is_live)
        };
        let traps = function
            .blocks
            .iter()
            .any(|block| matches!(block.terminator, Terminator::Trap { .. }));
        let opaque = opaque_values::find(function, &target.features);
        let wanted = live()
            .filter_map(|value| supplied(function[value].op))
            .chain(
                live()
                    .filter_map(|value| packet_bytes(function, value))
                    .flat_map(packet_words),
            )
            .chain(live().find_map(|value| opaque[value.index()].and(Some(Input::Zero))))
            .chain(traps.then_some(Input::StatusAddress))
            .chain((placement.spilled_bytes(&lanes) > 0).then_some(Input::SpillBuffer));
        Emitter {
            pushed: Pushed::new(module, wanted, target.max_push_constant_bytes),
            addresses,
            shared_bounds,
            fence_scopes: fence_scopes(function, &unordered),
            unordered,
            synchronises: function.has(|op| matches!(op, Op::Barrier | Op::Fence(_))),
            polls_memory: function.has(|op| matches!(op, Op::Load(access) if access.coherent && access.space == Space::Global),
            ),
            magnitudes: cx.magnitudes(),
            run: Run::default(),
            opaque,
            uniformity: cx.uniformity(),
            homes: function.defining_blocks(),
            current: Block::ENTRY,
            values: vec![Vals::new(); function.insts.len()],
            escaped: FxHashMap::default(),
            incoming: FxHashMap::default(),
            flags: structure
                .tested
                .iter()
                .map(|&flag| (flag, module.local(Ty::Bool)))
                .collect(),
            selector: module.local(Ty::U32),
            batch: Vec::new(),
            looped_part: None,
            varying_zero: None,
            source_map: SourceMap::default(),
            arrays: Arrays::new(target.features.explicit_shared_layout),
            module,
            function,
            target,
            launch,
            lanes,
            placement,
            attendance,
            barrier_counts,
            uses,
        }
    }

    pub fn has(&self, quirk: Quirk) -> bool {
        self.target.features.driver.has(quirk)
    }

    fn attribute_to(&mut self, origin: u32) {
        self.source_map.begin(self.module.next_id(), origin);
    }

    /// One part of a scalar value. A uniform value is the same in all.
    pub fn part(&self, value: Value, part: u32) -> Val {
        match self.looped_part {
            Some(number) if part == LOOPED && self.part_count(value) > 1 => {
                self.choose(&self.all_parts(value), number)
            }
            _ => self.word(value, part, 0),
        }
    }

    pub fn all_parts(&self, value: Value) -> Vals {
        (0..self.lanes.parts)
            .map(|part| self.part(value, part))
            .collect()
    }

    fn word(&self, value: Value, part: u32, word: u32) -> Val {
        let inst = &self.function[value];
        let words = if let Type::Words(count) = inst.ty {
            count.into()
        } else {
            1
        };
        let index = (part % self.part_count(value) * words + word) as usize;
        match (inst.op, self.escaped.get(&value)) {
            (Op::Const(bits), _) => self.module.constant(scalar(inst.ty), bits),
            (Op::Undef, _) => self.module.constant(scalar(inst.ty), 0),
            (_, Some(variables)) if self.homes[value.index()] != self.current => {
                self.module.get(variables[index])
            }
            _ => self.values[value.index()][index],
        }
    }

    /// Whether `value` is in the current block, so that its operands can be read here.
    pub fn is_local(&self, value: Value) -> bool {
        self.homes[value.index()] == self.current
    }

    pub fn part_count(&self, value: Value) -> u32 {
        if self.uniformity.is_uniform(value) {
            1
        } else {
            self.lanes.parts
        }
    }

    pub fn define(&mut self, value: Value, parts: Vals) {
        if self.uses[value.index()].escapes {
            let variables: Vec<_> = parts
                .iter()
                .map(|part| self.module.local(part.ty))
                .collect();
            variables
                .iter()
                .zip(&parts)
                .for_each(|(&variable, &part)| self.module.set(variable, part));
            self.escaped.insert(value, variables);
        }
        self.values[value.index()] = parts;
    }

    fn execution_modes(&self) {
        let local_size = [self.lanes.invocations(), 1, 1];
        (self.module).execution_mode(ExecutionMode::LocalSize, &local_size);
        self.declare_float_controls();
    }

    fn nodes(&mut self, nodes: &[Node]) {
        let m = self.module;
        for node in nodes {
            match node {
                Node::Block(block) => self.block(*block),
                Node::Choose(choice) => m.set(self.selector, m.u32(*choice)),
                Node::Set {
                    flag,
                    test,
                    outcome,
                } => {
                    if let Some(&variable) = self.flags.get(flag) {
                        let holds = self.test(*test);
                        m.set(variable, if *outcome { holds } else { m.not(holds) });
                    }
                }
                Node::If {
                    test,
                    then,
                    otherwise,
                } => {
                    let selection = m.begin_if(self.test(*test));
                    self.nodes(then);
                    let selection = m.begin_else(selection);
                    self.nodes(otherwise);
                    m.end_if(selection, &[], &[]);
                }
                Node::Loop { body, again } => {
                    let open = m.begin_loop();
                    self.nodes(body);
                    m.end_loop(open, self.test(Test::Flag(*again)));
                }
            }
        }
    }

    fn test(&self, test: Test) -> Val {
        let m = self.module;
        match test {
            Test::Always => m.bool(true),
            Test::Value(value) => self.part(value, 0),
            Test::Selector(choice) => m.equal(m.get(self.selector), u64::from(choice)),
            Test::Flag(flag) => m.get(self.flags[&flag]),
        }
    }

    fn block(&mut self, block: Block) {
        let (m, function) = (self.module, self.function);
        self.current = block;
        for value in function[block].values() {
            if self.uses[value.index()].is_live && !self.joins_run(value) {
                self.instruction(value);
            }
        }
        self.end_run();
        self.flush();
        // A phi's variables are read only on entering its block, so both successors can be served.
        for successor in function[block].terminator.successors() {
            let edge = function[successor]
                .preds
                .iter()
                .position(|&pred| pred == block)
                .unwrap_or_default();
            for &phi in &function[successor].phis {
                if self.uses[phi.index()].is_live {
                    for (part, variable) in (0..).zip(self.incoming(phi)) {
                        m.set(variable, self.part(function[phi].args[edge], part));
                    }
                }
            }
        }
        if let Terminator::Trap(trap) = function[block].terminator {
            let status = m.at_address(Ty::U32, self.input(Input::StatusAddress));
            self.write(status, m.u32(trap.to_word()), Flags::PRIVATE);
        }
    }

    fn incoming(&mut self, phi: Value) -> Vec<Pointer> {
        let (module, ty, parts) = (
            self.module,
            scalar(self.function[phi].ty),
            self.part_count(phi),
        );
        self.incoming
            .entry(phi)
            .or_insert_with(|| (0..parts).map(|_| module.local(ty)).collect())
            .clone()
    }

    fn instruction(&mut self, value: Value) {
        let m = self.module;
        let inst = &self.function[value];
        if let (Some(bytes), Op::Load(access)) = (packet_bytes(self.function, value), inst.op) {
            let words = self.read_packet(bytes, access.width);
            return self.define(
                value,
                (0..self.part_count(value))
                    .flat_map(|_| words.clone())
                    .collect(),
            );
        }
        if inst.op.space().is_some() {
            return self.access(value);
        }
        if !inst.op.is_pure() || (inst.op != Op::Phi && self.waits_for_batch(value)) {
            self.flush();
        }
        self.attribute_to(inst.origin);
        let parts = match inst.op {
            Op::Yield | Op::Sleep if self.barrier_counts.is_some() => return self.round(),
            Op::Const(_) | Op::Undef | Op::Yield | Op::Sleep => return,
            Op::Barrier => return self.barrier(value),
            Op::Fence(kind) => {
                if let Some(&scope) = self.fence_scopes.get(&value) {
                    self.fence(kind, scope);
                }
                return;
            }
            Op::Phi => self
                .incoming(value)
                .into_iter()
                .map(|variable| m.get(variable))
                .collect(),
            Op::Clock => smallvec![self.clock()],
            _ => self.cross_lane(inst, scalar(inst.ty)).unwrap_or_else(|| {
                (0..self.part_count(value))
                    .map(|part| self.lanewise(value, part))
                    .collect()
            }),
        };
        self.define(value, parts);
    }

    pub fn lanewise(&self, value: Value, part: u32) -> Val {
        let m = self.module;
        let inst = &self.function[value];
        let args = || {
            inst.args
                .iter()
                .map(|&arg| self.part(arg, part))
                .collect::<Vals>()
        };
        match (inst.op, supplied(inst.op)) {
            (_, Some(input)) => self.input(input),
            (Op::Input(input), _) => self.position(input, part),
            (Op::Word(index), _) => self.word(inst.args[0], part, index.into()),
            (Op::FNeg | Op::FAbs, _)
                if self.uses[value.index()].bits_matter || self.is_emulated(inst.ty) =>
            {
                m.change_sign(inst.op, args()[0])
            }
            (op, _) => {
                let (ty, mut args) = (scalar(inst.ty), args());
                let hidden = self.opaque[value.index()];
                if let Some(Opaque::Operand(index)) = hidden {
                    args[index] = self.make_opaque(args[index]);
                }
                let result = m
                    .integer_op(op, ty, &args)
                    .or_else(|| m.float_op(op, ty, &args, self.float_mode_of(value)))
                    .unwrap_or_else(|| unreachable!("the optimiser removes {op:?}"));
                match hidden {
                    Some(Opaque::Result) => self.make_opaque(result),
                    _ => result,
                }
            }
        }
    }

    fn clock(&self) -> Val {
        let m = self.module;
        m.require_extension("SPV_KHR_shader_clock", Capability::ShaderClockKHR);
        let scope = if self.target.features.device_clock {
            Scope::Device
        } else {
            Scope::Subgroup
        };
        let words: Vals = m.split(m.op(spirv::Op::ReadClockKHR, Ty::U64, &[self.scope(scope)]));
        m.join(
            Ty::U64,
            &words
                .into_iter()
                .map(|word| self.broadcast(word))
                .collect::<Vals>(),
        )
    }

    /// Adds a memory operation to the batch, after emitting those that it cannot join.
    fn access(&mut self, value: Value) {
        let inst = &self.function[value];
        let must_order = self.lanes.lowering == Lowering::WholeWave
            && self.unordered[value.index()].conflicts_with(inst.op);
        let joins = self.batch.first().is_none_or(|&first| {
            let is_load = |value: Value| matches!(self.function[value].op, Op::Load(access) if !access.coherent);
            // With several parts, a batch runs part by part, which only loads cannot tell.
            self.mask(first) == self.mask(value) && (self.lanes.parts == 1 || (is_load(first) && is_load(value)))
        });
        if must_order || !joins || self.waits_for_batch(value) {
            self.flush();
        }
        if must_order {
            self.order_lanes();
        }
        self.batch.push(value);
        if self.mask(value).is_none() {
            self.flush();
        }
    }

    /// The lanes that must do a memory operation, or `None` if all may.
    fn mask(&self, value: Value) -> Option<Value> {
        let inst = &self.function[value];
        // On-chip indices are kept in range, so a load from there cannot fault.
        let is_harmless = match (inst.op, inst.op.space()) {
            (Op::Load(_), Some(Space::Shared)) => self.placement.shared.memory != Memory::Buffer,
            (Op::Load(_), Some(Space::Private)) => self.placement.private.memory != Memory::Buffer,
            _ => false,
        };
        (!is_harmless && self.function.constant(inst.args[0]) != Some(1)).then(|| inst.args[0])
    }

    pub fn waits_for_batch(&self, value: Value) -> bool {
        self.function[value]
            .args
            .iter()
            .any(|arg| self.batch.contains(arg))
    }

    pub fn flush(&mut self) {
        let batch = std::mem::take(&mut self.batch);
        let Some(&first) = batch.first() else { return };
        self.attribute_to(self.function[first].origin);
        let m = self.module;
        if self.has(Quirk::SlowAtomics)
            && self.lanes.parts > 1
            && matches!(self.function[first].op, Op::Atomic(space, _) if space != Space::Private)
        {
            let parts = self.atomic_in_a_loop(first);
            return self.define(first, parts);
        }
        let mut results = vec![Vals::new(); batch.len()];
        for part in 0..self.lanes.parts {
            let members: Vec<_> = (0..batch.len())
                .filter(|&index| {
                    part < self.part_count(batch[index]) || self.is_per_lane(batch[index])
                })
                .collect();
            if members.is_empty() {
                break;
            }
            let mut owners = Vec::new();
            let mask = self
                .mask(first)
                .map_or(m.bool(true), |mask| self.part(mask, part));
            let words = m.when(mask, || {
                let mut words = Vals::new();
                for &index in &members {
                    words.extend(self.access_part(batch[index], part));
                    owners.resize(words.len(), index);
                }
                words
            });
            owners
                .into_iter()
                .zip(words)
                .for_each(|(index, word)| results[index].push(word));
        }
        batch
            .into_iter()
            .zip(results)
            .for_each(|(value, parts)| self.define(value, parts));
    }

    /// One copy of an atomic serves all the parts in turn, for [`Quirk::SlowAtomics`].
    fn atomic_in_a_loop(&mut self, value: Value) -> Vals {
        let m = self.module;
        let ty = scalar(self.function[value].ty);
        let counter = m.local(Ty::U32);
        let results: Vec<_> = (0..self.lanes.parts).map(|_| m.local(ty)).collect();
        m.set(counter, m.u32(0));
        results
            .iter()
            .for_each(|&result| m.set(result, m.constant(ty, 0)));
        m.repeat(|| {
            let part = m.get(counter);
            self.looped_part = Some(part);
            let mask = self.part(self.function[value].args[0], LOOPED);
            let old = m.when(mask, || self.access_part(value, LOOPED))[0];
            for (index, &result) in (0..).zip(&results) {
                m.set(result, m.select(m.equal(part, index), old, m.get(result)));
            }
            m.set(counter, m.add(part, 1));
            m.below(part, u64::from(self.lanes.parts - 1))
        });
        results.into_iter().map(|result| m.get(result)).collect()
    }

    /// Whether every lane must do a memory operation, even one whose operands are all uniform.
    fn is_per_lane(&self, value: Value) -> bool {
        self.function[value].op.space() == Some(Space::Private)
    }

    fn access_part(&self, value: Value, part: u32) -> Vals {
        match self.function[value].op {
            Op::Load(access) => self.load(value, access, part),
            Op::Atomic(space, op) => smallvec![self.atomic(value, space, op, part)],
            Op::Store(access) => {
                self.store(value, access, part);
                Vals::new()
            }
            _ => Vals::new(),
        }
    }
}

/// The type of one word or element of a `ty`.
pub(super) fn scalar(ty: Type) -> Ty {
    match ty {
        Type::Bool => Ty::Bool,
        Type::I64 => Ty::U64,
        Type::F32 => Ty::F32,
        Type::F64 => Ty::F64,
        Type::I32 | Type::Words(_) | Type::Void => Ty::U32,
    }
}
