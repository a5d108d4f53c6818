//! Walks the function's blocks and emits their values. PTX takes any control flow as it is.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::accumulators::Accumulators;
use super::early_starts::EarlyStarts;
use super::flushes::Flushes;
use super::lane_order::LanePlacement;
use super::matrix::Fragments;
use super::memory::{LOCAL, Regions, SHARED};
use super::parameters::{self, Parameters};
use super::rare_paths::{Pending, RarePaths};
use super::schedule::Boundaries;
use super::split_waves::{MAILBOX, mailbox_bytes};
use super::sync::Synchronisation;
use super::uses::Uses;
use super::writer::{Class, Operand, Operands, Writer, put};
use super::{Module, Target, WARP_SIZE};
use crate::Context;
use crate::analysis::{Loops, Uniformity};
use crate::ir::{Block, Function, Op, Space, Terminator, Type, Value};
use crate::simt::inputs::{packet_bytes, supplied};
use crate::simt::{Addresses, LaneMap, Launch, Lowering};

/// More shared memory than this must be asked for at the launch.
const MAX_STATIC_SHARED_BYTES: u32 = 48 << 10;
/// The registers that a lane needs beside those that it carries. Assembly kernels declare too few in all.
const TEMPORARIES: u32 = 32;

pub(super) struct Emitter<'a> {
    pub writer: &'a Writer,
    pub function: &'a Function,
    pub target: Target,
    pub launch: &'a Launch,
    pub is_exact: bool,
    pub lanes: LaneMap,
    pub placement: LanePlacement,
    pub uses: Uses,
    pub rare_paths: RarePaths,
    accumulators: Accumulators,
    boundaries: Boundaries,
    early_starts: EarlyStarts,
    pub flushes: Flushes,
    pub parameters: Parameters,
    pub addresses: Addresses,
    pub regions: Regions,
    pub synchronisation: Synchronisation,
    pub fragments: Fragments,
    uniformity: Rc<Uniformity>,
    loops: Rc<Loops>,
    /// What each value was emitted as: its parts in order, and within each part its words.
    values: Vec<Operands>,
    /// The registers through which each phi gets its argument.
    incoming: FxHashMap<Value, Operands>,
}

pub(super) fn emit(
    cx: &Context,
    lowering: Lowering,
    placement: LanePlacement,
    target: Target,
    launch: &Launch,
) -> Module {
    let (function, writer) = (cx.function(), Writer::new());
    let lanes = LaneMap::new(
        lowering,
        function.facts.wave_size,
        WARP_SIZE << u32::from(placement.is_split),
        launch.work_items(),
    );
    let uses = Uses::new(function);
    let addresses = Addresses::new(function, launch, |_| true);
    let synchronisation = Synchronisation::new(&writer, cx, &uses);
    let registers =
        (function.facts.vector_registers).max(carried_words(cx) + TEMPORARIES) * lanes.parts;
    let may_start_early = launch.is_short && target.architecture() >= Target::HOPPER.capability;
    let rare_paths = RarePaths::new(function);
    let mut emitter = Emitter {
        writer: &writer,
        function,
        target,
        launch,
        is_exact: cx.is_exact(),
        lanes,
        placement,
        accumulators: Accumulators::new(cx, &uses, &rare_paths),
        rare_paths,
        boundaries: Boundaries::new(&writer, cx, registers, lanes.parts),
        early_starts: EarlyStarts::new(cx, may_start_early, synchronisation.may_wait()),
        flushes: Flushes::new(function, &uses, &cx.magnitudes()),
        parameters: Parameters::new(function, &uses),
        regions: Regions::new(&writer, function, &addresses, target, launch),
        synchronisation,
        uses,
        addresses,
        fragments: Fragments::default(),
        uniformity: cx.uniformity(),
        loops: cx.loops(),
        values: vec![Operands::new(); function.insts.len()],
        incoming: FxHashMap::default(),
    };
    for &block in cx.cfg().order() {
        emitter.block(block);
    }

    let entry = identifier(&function.facts.name);
    let (threads, parameter_bytes) = (lanes.invocations(), emitter.parameters.bytes());
    let may_wait = emitter.synchronisation.may_wait();
    let mut text = format!(
        ".version 8.1\n.target sm_{}\n.address_size 64\n",
        target.architecture()
    );
    let mut dynamic_shared_bytes = 0;
    let mailbox = u32::from(placement.is_split) * mailbox_bytes(threads);
    if mailbox > 0 {
        text += &format!(".shared .align 16 .b8 {MAILBOX}[{mailbox}];\n");
    }
    match emitter.regions.shared_bytes() {
        0 => {}
        bytes if mailbox + bytes <= MAX_STATIC_SHARED_BYTES => {
            text += &format!(".shared .align 16 .b8 {SHARED}[{bytes}];\n")
        }
        bytes => {
            text += &format!(".extern .shared .align 16 .b8 {SHARED}[];\n");
            dynamic_shared_bytes = bytes;
        }
    }
    text += &format!(
        ".visible .entry {entry}(.param .align 16 .b8 {}[{parameter_bytes}])\n",
        parameters::NAME
    );
    text += &register_limits(threads, registers, launch);
    text += "{\n";
    if let bytes @ 1.. = emitter.regions.private_bytes() * lanes.parts {
        text += &format!("\t.local .align 16 .b8 {LOCAL}[{bytes}];\n");
    }
    let Emitter {
        parameters,
        addresses,
        ..
    } = emitter;
    Module {
        text: text + &writer.finish() + "}\n",
        entry,
        threads,
        dynamic_shared_bytes,
        argument_bytes: parameters.argument_bytes,
        inputs: parameters.inputs.into_inner(),
        parameter_bytes,
        may_wait,
        may_start_early,
        selection: addresses.selection,
    }
}

/// The most words that a lane takes from one block to the next, or round a loop.
pub(super) fn carried_words(cx: &Context) -> u32 {
    let (function, uniformity) = (cx.function(), cx.uniformity());
    let words =
        |&phi: &Value| u32::from(!uniformity.is_uniform(phi)) * (function[phi].ty.bits() / 32);
    let carried = (function.blocks.iter()).map(|it| it.phis.iter().map(words).sum());
    carried.max().unwrap_or(0)
}

/// The directives that bound a thread's registers. The driver's compiler, once told a block's size,
/// takes all the registers that one block could have. Otherwise it saves them, even at the cost of
/// hundreds of spills.
fn register_limits(threads: u32, amd_registers: u32, launch: &Launch) -> String {
    const MANY: u32 = 128;
    const IN_MULTIPROCESSOR: u32 = 1 << 16;
    const IN_THREAD: u32 = 256;
    if launch.resident_workgroups > 0 || amd_registers > MANY {
        return format!(
            ".reqntid {threads}\n.minnctapersm {}\n",
            launch.resident_workgroups.max(1)
        );
    }
    // Each of a multiprocessor's four parts has whole warps, and gives them registers in eights.
    match IN_MULTIPROCESSOR / threads.next_multiple_of(4 * WARP_SIZE) / 8 * 8 {
        IN_THREAD.. => String::new(),
        most => format!(".maxnreg {most}\n"),
    }
}

/// The kernel's name, as near as PTX can spell it, for NVIDIA's profilers to show.
fn identifier(name: &str) -> String {
    let plain = name.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    match plain.starts_with("_Z") {
        true => plain,
        // This keeps it from being a reserved word, or one of the module's own names.
        false => format!("kernel_{plain}"),
    }
}

impl Emitter<'_> {
    /// One part of a scalar value. A uniform value is the same in all.
    pub fn part(&self, value: Value, part: u32) -> Operand {
        self.word(value, part, 0)
    }

    pub fn all_parts(&self, value: Value) -> Operands {
        (0..self.lanes.parts)
            .map(|part| self.part(value, part))
            .collect()
    }

    pub fn operands(&self, values: &[Value], part: u32) -> Vec<Operand> {
        values.iter().map(|&value| self.part(value, part)).collect()
    }

    fn word(&self, value: Value, part: u32, word: u32) -> Operand {
        let inst = &self.function[value];
        let words = match (inst.op, inst.ty) {
            (Op::Const(bits), ty) => return Operand::constant(ty, bits),
            (Op::Undef, ty) => return Operand::constant(ty, 0),
            (_, Type::Words(count)) => count.into(),
            _ => 1,
        };
        self.values[value.index()][(part % self.part_count(value) * words + word) as usize]
    }

    pub fn part_count(&self, value: Value) -> u32 {
        // Each lane has a private memory of its own, whatever the operands are.
        let is_private = self.function[value].op.space() == Some(Space::Private);
        match self.uniformity.is_uniform(value) && !is_private {
            true => 1,
            false => self.lanes.parts,
        }
    }

    fn block(&mut self, block: Block) {
        let (w, function) = (self.writer, self.function);
        w.line(format_args!("$B{}:", block.0));
        self.fragments.clear();
        self.early_starts.emit_at_start_of(w, block);
        self.watch_for_traps(block);
        let mut origin = 0;
        let mut pending = Pending::default();
        for value in function[block].values() {
            if !self.rare_paths.is_usual(value) {
                continue;
            }
            if function[value].origin != origin && !function[value].args.is_empty() {
                origin = function[value].origin;
                w.line(format_args!("\t// {origin:#x}"));
            }
            self.boundaries.emit_before(w, value);
            self.usual_side(value, &mut pending);
        }
        self.rare_sides(&mut pending);
        // A phi's registers are read only on entering its block, so both successors can be served
        // here. One outside the loop is served on the way there, to spare each round the moves.
        let (loops, mut ways_out) = (self.loops.clone(), Vec::new());
        let mut target = |to: Block| {
            let leaves_loop = loops
                .innermost(block)
                .is_some_and(|it| !loops.contains(it, to));
            if leaves_loop && !function[to].phis.is_empty() {
                return ways_out.push_mut((w.label(), to)).0.to_string();
            }
            self.pass_arguments(block, to);
            format!("$B{}", to.0)
        };
        match function[block].terminator {
            Terminator::Jump(to) => put!(w, "bra {}", target(to)),
            Terminator::Branch {
                cond,
                then,
                otherwise,
            } => {
                let [then, otherwise] = [then, otherwise].map(target);
                put!(w, "@{} bra {then}", self.part(cond, 0));
                put!(w, "bra {otherwise}");
            }
            Terminator::Return => put!(w, "ret"),
            Terminator::Trap(trap) => self.trap(trap),
        }
        for (label, to) in ways_out {
            w.place(label);
            self.pass_arguments(block, to);
            put!(w, "bra $B{}", to.0);
        }
    }

    fn pass_arguments(&mut self, from: Block, to: Block) {
        let function = self.function;
        for &phi in &function[to].phis {
            let argument = function.phi_operand(phi, to, from);
            for (part, register) in (0..).zip(self.incoming(phi)) {
                self.writer.assign(register, self.part(argument, part));
            }
        }
    }

    fn incoming(&mut self, phi: Value) -> Operands {
        let (w, class) = (self.writer, Class::of(self.function[phi].ty));
        let parts = if self.rare_paths.is_usual(phi) {
            self.part_count(phi)
        } else {
            0
        };
        let registers = || (0..parts).map(|_| w.register(class)).collect();
        self.incoming.entry(phi).or_insert_with(registers).clone()
    }

    /// The register of the phi that `value` updates in place, if it does.
    pub fn accumulator(&self, value: Value, part: u32) -> Option<Operand> {
        (self.accumulators.updated_by(value)).map(|phi| self.part(phi, part))
    }

    pub fn define(&mut self, value: Value, operands: Operands) {
        self.values[value.index()] = operands;
    }

    pub fn instruction(&mut self, value: Value) -> Operands {
        let (w, function) = (self.writer, self.function);
        let inst = &function[value];
        let parts = 0..self.part_count(value);
        match inst.op {
            Op::Const(_) | Op::Undef | Op::Yield | Op::Sleep => Operands::new(),
            Op::Phi if self.accumulators.contains(value) => self.incoming(value),
            Op::Phi => {
                let registers = self.incoming(value).into_iter();
                registers.map(|it| w.copy(Class::of(inst.ty), it)).collect()
            }
            Op::Barrier | Op::Fence(_) => {
                self.synchronise(value);
                Operands::new()
            }
            Op::Matrix(matrix) => self.product(value, matrix),
            Op::Clock => smallvec![self.clock()],
            Op::Load(access) => match packet_bytes(self.function, value) {
                Some(bytes) => {
                    let words = self.read_packet(bytes, access.width);
                    parts.flat_map(|_| words.clone()).collect()
                }
                None => parts
                    .flat_map(|part| self.load(value, access, part))
                    .collect(),
            },
            Op::Store(access) => {
                parts.for_each(|part| self.store(value, access, part));
                Operands::new()
            }
            Op::Atomic(space, op) => parts
                .map(|part| self.atomic(value, space, op, part))
                .collect(),
            _ => (self.cross_lane(value))
                .unwrap_or_else(|| parts.map(|part| self.lanewise(value, part)).collect()),
        }
    }

    fn lanewise(&self, value: Value, part: u32) -> Operand {
        let (w, inst) = (self.writer, &self.function[value]);
        match (inst.op, supplied(inst.op)) {
            (Op::Input(_), _) if self.parameters.is_address(value) => {
                w.copy(Class::B64, parameters::NAME)
            }
            (_, Some(input)) => self.input(input),
            (Op::Input(input), _) => self.position(input, part),
            (Op::Word(index), _) => self.word(inst.args[0], part, index.into()),
            (op, _) => (self.byte_permute(value, part))
                .or_else(|| self.integer(value, part))
                .or_else(|| self.float(value, part))
                .unwrap_or_else(|| unreachable!("the optimiser removes {op:?}")),
        }
    }
}
