//! Walks the function's blocks and emits their values. PTX takes any control flow as it is.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::flushes::Flushes;
use super::lane_order::LaneOrder;
use super::matrix::Fragments;
use super::memory::{LOCAL, Regions, SHARED};
use super::parameters::{self, Parameters};
use super::sync::Synchronisation;
use super::uses::Uses;
use super::writer::{Class, Operand, Operands, Writer, put};
use super::{Module, Target, WARP_SIZE};
use crate::Context;
use crate::analysis::Uniformity;
use crate::ir::{Block, Function, Op, Space, Terminator, Type, Value};
use crate::simt::inputs::{packet_bytes, supplied};
use crate::simt::{Addresses, LaneMap, Launch, Lowering};

/// More shared memory than this must be asked for at the launch.
const MAX_STATIC_SHARED_BYTES: u32 = 48 << 10;

pub(super) struct Emitter<'a> {
    pub writer: &'a Writer,
    pub function: &'a Function,
    pub target: Target,
    pub launch: &'a Launch,
    pub is_exact: bool,
    pub lanes: LaneMap,
    pub order: LaneOrder,
    pub uses: Uses,
    pub flushes: Flushes,
    pub parameters: Parameters,
    pub addresses: Addresses,
    pub regions: Regions,
    pub synchronisation: Synchronisation,
    pub fragments: Fragments,
    uniformity: Rc<Uniformity>,
    /// What each value was emitted as: its parts in order, and within each part its words.
    values: Vec<Operands>,
    /// The registers through which each phi gets its argument.
    incoming: FxHashMap<Value, Operands>,
}

pub(super) fn emit(
    cx: &Context,
    lowering: Lowering,
    order: LaneOrder,
    target: Target,
    launch: &Launch,
) -> Module {
    let (function, writer) = (cx.function(), Writer::new());
    let lanes = LaneMap::new(
        lowering,
        function.facts.wave_size,
        WARP_SIZE,
        launch.work_items(),
    );
    let uses = Uses::new(function);
    let addresses = Addresses::new(function, launch, |_| true);
    let mut emitter = Emitter {
        writer: &writer,
        function,
        target,
        launch,
        is_exact: cx.is_exact(),
        lanes,
        order,
        flushes: Flushes::new(function, &uses, &cx.magnitudes()),
        parameters: Parameters::new(function, &uses),
        regions: Regions::new(&writer, function, &addresses, target, launch),
        synchronisation: Synchronisation::new(&writer, cx, &uses),
        uses,
        addresses,
        fragments: Fragments::default(),
        uniformity: cx.uniformity(),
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
    match emitter.regions.shared_bytes() {
        0 => {}
        bytes @ ..=MAX_STATIC_SHARED_BYTES => {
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
    text += &register_limits(
        threads,
        function.facts.vector_registers * lanes.parts,
        launch,
    );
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
        selection: addresses.selection,
    }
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
        self.watch_for_traps(block);
        let mut origin = 0;
        let live = Vec::from_iter(function[block].values().filter(|&it| self.uses.is_live(it)));
        let mut rest = &live[..];
        while let Some(&value) = rest.first() {
            if function[value].origin != origin && !function[value].args.is_empty() {
                origin = function[value].origin;
                w.line(format_args!("\t// {origin:#x}"));
            }
            let merged = &rest[..self.mergeable_loads(rest)];
            rest = &rest[merged.len().max(1)..];
            if merged.is_empty() {
                self.values[value.index()] = self.instruction(value);
                continue;
            }
            for part in 0..self.lanes.parts {
                for (load, word) in merged.iter().zip(self.merged_loads(merged, part)) {
                    self.values[load.index()].push(word);
                }
            }
        }
        // A phi's registers are read only on entering its block, so both successors can be served.
        for successor in function[block].terminator.successors() {
            let edge = function[successor].preds.iter().position(|&it| it == block);
            for &phi in &function[successor].phis {
                let argument = function[phi].args[edge.unwrap_or_default()];
                for (part, register) in (0..).zip(self.incoming(phi)) {
                    w.assign(register, self.part(argument, part));
                }
            }
        }
        match function[block].terminator {
            Terminator::Jump(to) => put!(w, "bra $B{}", to.0),
            Terminator::Branch {
                cond,
                then,
                otherwise,
            } => {
                put!(w, "@{} bra $B{}", self.part(cond, 0), then.0);
                put!(w, "bra $B{}", otherwise.0);
            }
            Terminator::Return => put!(w, "ret"),
            Terminator::Trap(trap) => self.trap(trap),
        }
    }

    fn incoming(&mut self, phi: Value) -> Operands {
        let (w, class) = (self.writer, Class::of(self.function[phi].ty));
        let parts = if self.uses.is_live(phi) {
            self.part_count(phi)
        } else {
            0
        };
        let registers = || (0..parts).map(|_| w.register(class)).collect();
        self.incoming.entry(phi).or_insert_with(registers).clone()
    }

    fn instruction(&mut self, value: Value) -> Operands {
        let (w, function) = (self.writer, self.function);
        let inst = &function[value];
        let parts = 0..self.part_count(value);
        match inst.op {
            Op::Const(_) | Op::Undef | Op::Yield | Op::Sleep => Operands::new(),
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
