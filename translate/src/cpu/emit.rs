//! Writes a kernel's blocks and instructions.

use super::accumulators::{Accumulators, Owner};
use super::layout::Layout;
use super::llvm::{I1, I32, Label, Mark, Operand, PTR, Ty, Writer};
use super::outer_product::OuterProducts;
use super::prefetch::Prefetches;
use super::rules::Guard;
use super::schedule::Schedule;
use super::shape::{Linear, Shape, Shapes};
use super::suspend::Flow;
use super::values::{Form, Values, scalar_type};
use super::{Host, access, arithmetic, dot, halves, matrix, memory};
use crate::SourceMap;
use crate::ir::{Block, FenceKind, Function, Input, Op, Space, Terminator, Value};
use rustc_hash::{FxHashMap, FxHashSet};

pub(super) struct Emitter<'a> {
    pub w: Writer,
    pub function: &'a Function,
    pub flow: &'a Flow,
    pub shapes: &'a Shapes,
    pub products: &'a OuterProducts,
    pub accumulators: &'a Accumulators,
    pub filled_panels: FxHashSet<Owner>,
    pub written_early: FxHashSet<Value>,
    pub matrix_inlining: &'static str,
    pub layout: Layout,
    pub host: Host,
    pub schedule: Schedule,
    pub values: Values,
    pub block: Block,
    /// The loads that are read as 64-bit elements.
    pub paired_loads: FxHashSet<Value>,
    /// How many more lanes of scattered accesses may be written out in place.
    pub inlining_budget: usize,
    pub loaded_addresses: Option<FxHashSet<Value>>,
    pub prefetches: Prefetches,
    pub polls_global_memory: bool,
    half_inlining: &'static str,
    source_map: SourceMap,
    labels: Vec<Label>,
    phis: Vec<(Mark, Value, Form, Operand)>,
    phi_arms: FxHashMap<(Value, Form), Vec<(Operand, Label)>>,
}

pub(super) fn module(
    flow: &Flow,
    shapes: &Shapes,
    products: &OuterProducts,
    layout: Layout,
    host: Host,
) -> (String, SourceMap) {
    let function = &flow.function;
    let mut w = Writer::default();
    access::declare_nowhere(&mut w);
    let polls = |value: Value| matches!(function[value].op, Op::Load(access) if access.coherent && access.space == Space::Global);
    let labels: Vec<_> = function.blocks.iter().map(|_| w.label()).collect();
    let accumulators = Accumulators::new(flow, products, layout.lanes);
    let mut emitter = Emitter {
        schedule: Schedule::begin(&mut w, layout, flow, &labels),
        labels,
        w,
        function,
        flow,
        shapes,
        products,
        accumulators: &accumulators,
        filled_panels: FxHashSet::default(),
        written_early: FxHashSet::default(),
        matrix_inlining: matrix::inlining(function),
        layout,
        host,
        values: Values::default(),
        block: Block::ENTRY,
        paired_loads: memory::paired_loads(function),
        inlining_budget: memory::INLINED_LANES,
        loaded_addresses: memory::loaded_addresses(function),
        prefetches: Prefetches::default(),
        polls_global_memory: function.values().any(polls),
        half_inlining: halves::inlining(function),
        source_map: SourceMap::default(),
        phis: Vec::new(),
        phi_arms: FxHashMap::default(),
    };
    emitter.values.frame.1 = accumulators.bytes;
    emitter.prepare_probes();
    for &block in &flow.order {
        emitter.write_block(block);
    }
    emitter.finish()
}

impl Emitter<'_> {
    fn finish(mut self) -> (String, SourceMap) {
        self.attribute_to(0);
        let mut w = self.w;
        for (mark, value, form, result) in self.phis {
            let back = w.go_to(mark);
            w.define_phi(&result, &self.phi_arms[&(value, form)]);
            w.go_to(back);
        }
        self.schedule
            .finish(&mut w, self.values.frame, &self.function.facts);
        (w.finish(), self.source_map)
    }

    fn attribute_to(&mut self, origin: u32) {
        self.source_map.begin(self.w.next_number(), origin);
    }

    fn write_block(&mut self, block: Block) {
        let data = &self.function[block];
        self.block = block;
        self.w.begin(self.labels[block.index()]);
        let top = self.w.mark();
        for &phi in &data.phis {
            for (form, ty) in self.forms_of_phi(phi) {
                let result = self.w.fresh(ty);
                self.phis.push((top, phi, form, result.clone()));
                self.define(phi, form, result);
            }
        }
        for &value in &data.body {
            if !self.written_early.contains(&value) {
                self.write_inst(value);
            }
            self.store_early_factors(value);
        }
        match data.terminator {
            Terminator::Jump(to) => self.write_edge(to),
            Terminator::Branch {
                cond,
                then,
                otherwise,
            } => {
                let (cond, edges) = (self.scalar(cond), [self.w.label(), self.w.label()]);
                self.w.branch(&cond, edges[0], edges[1]);
                for (edge, to) in edges.into_iter().zip([then, otherwise]) {
                    self.w.begin(edge);
                    self.aside(|this| this.write_edge(to));
                }
            }
            Terminator::Return => self
                .schedule
                .end_wave(&mut self.w, &self.flow.origins[block.index()]),
            Terminator::Trap(trap) => self.schedule.trap(&mut self.w, trap),
        }
    }

    fn forms_of_phi(&self, phi: Value) -> Vec<(Form, Ty)> {
        if self.accumulators.slot(self.function, phi).is_some() {
            return Vec::new();
        }
        let ty = scalar_type(self.function[phi].ty);
        let vector = ty.times(self.layout.lanes);
        let Some(linear) = self.shapes.linear(phi) else {
            return vec![(Form::Vector, vector)];
        };
        let mut forms: Vec<_> = (0..linear.parts as u8)
            .map(|part| (Form::Base(part), ty))
            .collect();
        if linear.root == Some(phi) {
            forms.extend([(Form::Holds, I1), (Form::Deviation, vector)]);
        }
        forms
    }

    fn write_edge(&mut self, to: Block) {
        let (target, label) = (&self.function[to], self.labels[to.index()]);
        if let Some(&stop) = self.flow.stops.get(&to) {
            return self.schedule.stop(
                &mut self.w,
                stop,
                label,
                &self.flow.origins[self.block.index()],
            );
        }
        let position = target
            .preds
            .iter()
            .position(|&pred| pred == self.block)
            .expect("edges match predecessors");
        let (accumulators, function) = (self.accumulators, self.function);
        let sum = |&phi: &Value| {
            Some((
                accumulators.slot(function, phi)?,
                function[phi].args[position],
            ))
        };
        self.move_to_slots(target.phis.iter().filter_map(sum));
        for &phi in &target.phis {
            for (form, _) in self.forms_of_phi(phi) {
                let operand = self.incoming(self.function[phi].args[position], form, phi);
                self.phi_arms
                    .entry((phi, form))
                    .or_default()
                    .push((operand, self.w.current_label()));
            }
        }
        self.w.jump(label);
    }

    pub fn write_inst(&mut self, value: Value) {
        let inst = &self.function[value];
        self.attribute_to(inst.origin);
        if let Some(product) = self.products.ending_in(value) {
            return self.outer_product(value, product);
        }
        match inst.op {
            _ if self.products.has_absorbed(value) => {}
            // It is read from there where it is used.
            _ if self.accumulators.slot(self.function, value).is_some() => {}
            Op::Input(input) if input.ty().bits() == 64 => {
                self.in_prologue(value, |this| this.schedule.input(&mut this.w, input, None))
            }
            // These are made where they are used.
            Op::Const(_) | Op::Undef | Op::Input(_) => {}
            // A barrier or a yield is left only where the workgroup is a single wave.
            Op::Barrier | Op::Yield | Op::Sleep => {}
            Op::Argument(offset) => self.in_prologue(value, |this| this.argument(offset)),
            Op::Load(access) => self.load(value, access),
            Op::Store(access) => self.store(value, access),
            Op::Atomic(space, op) => self.atomic(value, space, op),
            Op::Matrix(matrix) => self.matrix(value, matrix),
            Op::Probe(code) => self.probe(value, code),
            // The kernel may store a flag, fence, and poll another: only a full fence orders those.
            Op::Fence(FenceKind::Acquire) if self.polls_global_memory => {
                self.w.line(format_args!("fence seq_cst"))
            }
            // The lanes are those of one vector.
            Op::Fence(FenceKind::Wave) => {}
            Op::Fence(_) => self.w.line(format_args!("fence acq_rel")),
            _ => match &self.shapes[value] {
                Shape::Linear(linear) => self.write_bases(value, linear),
                Shape::Uniform
                    if inst.op.is_pure()
                        && inst.args.iter().all(|&arg| self.is_defined_everywhere(arg)) =>
                {
                    self.in_prologue(value, |this| this.operate_on_lane(value, 0));
                }
                Shape::Uniform => {
                    let result = self.operate_on_lane(value, 0);
                    self.define(value, Form::Base(0), result);
                }
                Shape::Varying | Shape::Unknown => {
                    let result = self.operate_on_vectors(value);
                    self.define(value, Form::Vector, result);
                }
            },
        }
    }

    fn in_prologue(&mut self, value: Value, write: impl FnOnce(&mut Self) -> Operand) {
        let back = self.w.go_to(self.schedule.prologue);
        let result = write(self);
        self.w.go_to(back);
        self.define_everywhere(value, result);
    }

    fn argument(&mut self, offset: u32) -> Operand {
        let address = self
            .schedule
            .input(&mut self.w, Input::KernargAddress, None);
        let arguments = self.w.cast("inttoptr", &address, PTR);
        let pointer = self.w.offset_by(&arguments, offset.into());
        self.w.load(I32, &pointer)
    }

    fn write_bases(&mut self, value: Value, linear: &Linear) {
        let args = &self.function[value].args;
        let first_lanes = (0..self.layout.lanes).step_by(linear.part_length());
        for (part, lane) in first_lanes.clone().enumerate() {
            let base = self.operate_on_lane(value, lane);
            self.define(value, Form::Base(part as u8), base);
        }
        if linear.root == Some(value) {
            let mut conditions: Vec<_> = args.iter().filter_map(|&arg| self.holds(arg)).collect();
            for &guard in &linear.guards {
                conditions.extend(first_lanes.clone().map(|lane| self.test(guard, args, lane)));
            }
            let all = conditions
                .into_iter()
                .reduce(|all, condition| self.w.binary("and", &all, &condition));
            self.define(value, Form::Holds, all.unwrap_or(I1.constant(1)));
        }
    }

    fn test(&mut self, guard: Guard, args: &[Value], lane: usize) -> Operand {
        match guard {
            Guard::Within {
                operand,
                flip,
                mask,
                low,
                high,
            } => {
                let base = self.lane(args[operand], lane);
                let position = self.w.immediate("add", &base, flip.wrapping_sub(low));
                let position = self.w.immediate("and", &position, mask);
                self.w.compare_to("icmp ule", &position, high - low)
            }
            Guard::Bits {
                operand,
                mask,
                expected,
            } => {
                let base = self.lane(args[operand], lane);
                let bits = self.w.immediate("and", &base, mask);
                self.w.compare_to("icmp eq", &bits, expected)
            }
            Guard::Inside {
                operand,
                offset,
                comparison,
            } => {
                let [base, bound] = [operand, 1 - operand].map(|at| self.lane(args[at], lane));
                let furthest = self.w.immediate("add", &base, offset as u64);
                self.w.compare(comparison, &furthest, &bound)
            }
        }
    }

    fn operate_on_lane(&mut self, value: Value, lane: usize) -> Operand {
        let inst = &self.function[value];
        let lanes = self.layout.lanes;
        match inst.op {
            Op::Clock => self.schedule.clock(&mut self.w),
            Op::Any | Op::ReadLane | Op::Shuffle if self.shapes.is_uniform(inst.args[0]) => {
                self.scalar(inst.args[0])
            }
            Op::ReadFirstLane if self.shapes.is_uniform(inst.args[1]) => self.scalar(inst.args[1]),
            Op::Any => {
                let mask = self.vector(inst.args[0]);
                self.w.any(&mask)
            }
            Op::Ballot if self.shapes.is_uniform(inst.args[0]) => {
                let all = self.scalar(inst.args[0]);
                self.w.cast("sext", &all, Ty::int(lanes as u32))
            }
            Op::Ballot => {
                let mask = self.vector(inst.args[0]);
                self.w.mask_bits(&mask)
            }
            Op::ReadLane => {
                let (vector, lane) = (self.vector(inst.args[0]), self.scalar(inst.args[1]));
                let lane = self.w.immediate("and", &lane, lanes as u64 - 1);
                self.w.extract(&vector, &lane)
            }
            Op::ReadFirstLane => {
                let (mask, vector) = (self.vector(inst.args[0]), self.vector(inst.args[1]));
                let lane = self.w.first_lane(&mask);
                self.w.extract(&vector, &lane)
            }
            _ => self.operate(value, |this, arg| this.lane(arg, lane)),
        }
    }

    pub fn operate_on_vectors(&mut self, value: Value) -> Operand {
        let inst = &self.function[value];
        match inst.op {
            Op::LaneBit => {
                let bits = self.scalar(inst.args[0]);
                let mask = self.w.reinterpret(&bits, I1.times(self.layout.lanes));
                if !self.host.has_avx512() {
                    return mask;
                }
                // If it sees the cast, LLVM 19 moves it back and forth across an `or` for ever.
                let hide = format_args!("call {} asm \"\", \"=k,0\"({mask}) readnone", mask.ty);
                self.w.inst(mask.ty, hide)
            }
            Op::Shuffle => {
                let (vector, lanes) = (self.vector(inst.args[0]), self.vector(inst.args[1]));
                arithmetic::permute(&mut self.w, self.host, &vector, &lanes)
            }
            Op::Select if self.shapes.is_uniform(inst.args[0]) => {
                let (cond, a, b) = (
                    self.scalar(inst.args[0]),
                    self.vector(inst.args[1]),
                    self.vector(inst.args[2]),
                );
                self.w.select(&cond, &a, &b)
            }
            _ => self.operate(value, Self::vector),
        }
    }

    /// An operation within each lane, on the forms of its operands that `operand` gives.
    fn operate(
        &mut self,
        value: Value,
        mut operand: impl FnMut(&mut Self, Value) -> Operand,
    ) -> Operand {
        let inst = &self.function[value];
        if let Op::Word(index) = inst.op {
            return self.word(inst.args[0], index);
        }
        if let Some((load, field)) = memory::loaded_pair(self.function, value) {
            return self.get(load, Form::Field(field));
        }
        let args: Vec<_> = inst.args.iter().map(|&arg| operand(self, arg)).collect();
        let (w, host) = (&mut self.w, self.host);
        match inst.op {
            Op::Dot(kind) => {
                let bits = [0, 1].map(|at| self.shapes.bits(inst.args[at]));
                dot::of_bytes(w, host, kind, bits, &args)
            }
            Op::HalfPair(op) => halves::operate(w, host, self.half_inlining, op, &args),
            Op::Half(op) => {
                let args = Vec::from_iter(args.iter().map(|arg| w.resize(arg, Ty::int(16))));
                let half = halves::operate(w, host, self.half_inlining, op, &args);
                w.resize(&half, I32)
            }
            _ => arithmetic::operate(w, host, self.function, inst, &args),
        }
    }
}
