//! Has a kernel report each instruction and each changed register, and keep its shared and private
//! memory where the monitor can copy them whole.

use ironstone_translate::cpu::probe::MAX_ROWS;
use ironstone_translate::ir::{
    Access, Block, Function, IntCond, Op, PRIVATE_APERTURE, SHARED_APERTURE, Space, Terminator,
    Type, Value,
};
use ironstone_translate::lift::{Register, Step, Trace};
use rustc_hash::FxHashMap;

use super::view::APERTURES;
use crate::editor::Editor;
use crate::probe_code::{Owner, ProbeCode};
use crate::steps::Steps;

/// The operand code of EXEC's low word.
pub(super) const EXEC: u16 = 126;

/// How many zeros follow each memory, where loads that are out of range go.
pub(super) const GUARD: usize = 64;

pub(super) mod event {
    /// The answer is the address and the size of shared memory, and then of each lane's private memory.
    pub const START: u8 = 0;
    /// The lanes are about to execute the step with this index.
    pub const STEP: u8 = 1;
    /// The new values of the update with this index, from its register number `detail` on.
    pub const UPDATE: u8 = 2;
    /// With the global addresses that the lanes are about to access.
    pub const ACCESS: u8 = 3;
    pub const STACK_OVERFLOW: u8 = 4;
    pub const TRAP: u8 = 5;
    pub const END: u8 = 6;
}

fn code(event: u8, index: usize) -> ProbeCode {
    ProbeCode::new(Owner::Debugger, event, index)
}

pub(crate) fn before_passes(function: &mut Function, trace: &Trace) {
    let steps = Steps::new(function, trace).by_mark;
    let updates = FxHashMap::from_iter(trace.updates.iter().map(|it| it.mark).zip(0..));
    let blocks = function.block_ids();
    let mut editor = Editor::new(function);
    for block in blocks {
        // The source's threads, while the compiler has all lanes on to spill a register.
        let mut threads = None;
        editor.rewrite(block, |editor, value| {
            let inst = editor.function[value].clone();
            if let Some(&index) = steps.get(&value) {
                let (step, lanes) = (&trace.steps[index], threads.unwrap_or(inst.args[0]));
                editor.probe(code(event::STEP, index), 0, &[lanes]);
                if step.writes.contains(&Register::Scalar(EXEC)) {
                    threads = enables_all_lanes(step).then_some(lanes);
                }
            } else if let Some(&index) = updates.get(&value) {
                report_update(editor, index, &inst.args);
            } else if inst.op.space() == Some(Space::Flat) {
                editor.function[value].args[1] = with_usual_aperture(editor, inst.args[1]);
            }
            editor.keep(value);
        });
    }
}

fn enables_all_lanes(step: &Step) -> bool {
    let text = step.instruction.to_string();
    text.contains("or_saveexec") && text.ends_with(" -1")
}

fn report_update(editor: &mut Editor, index: usize, operands: &[Value]) {
    let one = editor.constant(Type::I32, 1);
    for (first, values) in (0..).step_by(MAX_ROWS).zip(operands[1..].chunks(MAX_ROWS)) {
        let mut args = vec![operands[0]];
        args.extend(values.iter().map(|&value| match editor.function[value].ty {
            Type::Bool => editor.masked(value, one),
            _ => value,
        }));
        let code = ProbeCode {
            detail: first,
            ..code(event::UPDATE, index)
        };
        editor.probe(code, 0, &args);
    }
}

fn with_usual_aperture(editor: &mut Editor, address: Value) -> Value {
    let [low, mut high] = [Op::Lo, Op::Hi].map(|half| editor.emit(half, Type::I32, &[address]));
    for pair in [
        [APERTURES.shared, SHARED_APERTURE],
        [APERTURES.private, PRIVATE_APERTURE],
    ] {
        let [moved, usual] = pair.map(|it| editor.constant(Type::I32, it.into()));
        let is_moved = editor.compare(IntCond::Eq, high, moved);
        high = editor.select(is_moved, usual, high);
    }
    editor.emit(Op::Pack, Type::I64, &[low, high])
}

/// Where the monitor has put a memory.
#[derive(Clone, Copy)]
struct Memory {
    address: Value,
    size: Value,
}

pub(crate) fn after_passes(function: &mut Function) {
    let (blocks, mut memories) = (function.block_ids(), None);
    let mut editor = Editor::new(function);
    for block in blocks {
        let body = editor.begin(block);
        if block == Block::ENTRY {
            let args = editor.start_operands();
            let answer = editor.probe(code(event::START, 0), 6, &args);
            memories = Some([0, 3].map(|first| Memory {
                address: editor.word_pair(answer, first),
                size: editor.emit(Op::Word(first + 2), Type::I32, &[answer]),
            }));
        }
        let [shared, private] = memories.expect("the entry is the first block");
        for value in body {
            let inst = editor.function[value].clone();
            editor.origin = inst.origin;
            match inst.op.space() {
                Some(Space::Shared) => redirect(&mut editor, value, shared),
                Some(Space::Private) => redirect(&mut editor, value, private),
                Some(_) => _ = editor.probe(code(event::ACCESS, 0), 0, &inst.args[..2]),
                None => {}
            }
            editor.keep(value);
        }
        let event = match editor.function[block].terminator {
            Terminator::Return => event::END,
            Terminator::Trap(_) => event::TRAP,
            _ => continue,
        };
        let lanes = editor.all_lanes();
        editor.probe(code(event, 0), 0, &[lanes]);
    }
}

/// Makes a global access of a shared or private one. Out of range, it reads zeros and writes nothing.
fn redirect(editor: &mut Editor, value: Value, memory: Memory) {
    let inst = editor.function[value].clone();
    let (lanes, offset) = (inst.args[0], inst.args[1]);
    let clamped = editor.apply(Op::MinU, offset, memory.size);
    if inst.op.has_effect() {
        let end = editor.with_constant(Op::Add, clamped, inst.bytes_moved().into());
        let is_inside = editor.compare(IntCond::LeU, end, memory.size);
        editor.function[value].args[0] = editor.apply(Op::And, lanes, is_inside);
        if inst.op.space() == Some(Space::Private) && editor.function.facts.dynamic_stack {
            // The original store stays for these lanes, and fails the launch.
            let is_outside = editor.not(is_inside);
            let mut args = inst.args.clone();
            args[0] = editor.apply(Op::And, lanes, is_outside);
            editor.probe(code(event::STACK_OVERFLOW, 0), 0, &args[..1]);
            editor.append(inst.op, inst.ty, &args);
        }
    }
    let clamped = editor.emit(Op::ZeroExtend, Type::I64, &[clamped]);
    editor.function[value].args[1] = editor.apply(Op::Add, memory.address, clamped);
    let space = Space::Global;
    editor.function[value].op = match inst.op {
        Op::Load(access) => Op::Load(Access { space, ..access }),
        Op::Store(access) => Op::Store(Access { space, ..access }),
        Op::Atomic(_, op) => Op::Atomic(space, op),
        other => other,
    };
}
