//! Finds the line and the thread of a fault, after the launch has failed.
//!
//! Optimised code keeps no record of either. So the device *replays* workgroups in a build that
//! writes nothing to global memory, and shows each access before it is made.

use std::cell::RefCell;
use std::fmt::{self, Display, Formatter};
use std::iter::successors;

use ironstone_code_object::CodeObject;
use ironstone_translate::analysis::Cfg;
use ironstone_translate::cpu::probe::{Handler, Probe};
use ironstone_translate::ir::{AtomicOp, Block, Function, Op, Space, Terminator};
use ironstone_translate::lift::Trace;
use ironstone_translate::{Context, Instrumenter};
use rustc_hash::FxHashSet;

use crate::dispatch::{Triple, bits_of};
use crate::editor::Editor;
use crate::memory::{PAGE, ReadablePages};
use crate::probe_code::{Owner, ProbeCode};
use crate::steps::Steps;
use crate::{Dispatch, Location, attribute_to_callers, locate, steps};

const START: u8 = 0;
/// For these two, `detail` is the number of bytes.
const READ: u8 = 1;
const WRITE: u8 = 2;
const TRAP: u8 = 3;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// With the address that the host's processor gave.
    Access(u64),
    Trap,
}

/// It displays as the end of a sentence about the fault.
#[derive(Clone, Debug)]
pub struct FaultSite {
    location: Location,
    block: [u32; 3],
    thread: [u32; 3],
}

impl Display for FaultSite {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (block, thread) = (Triple(self.block), Triple(self.thread));
        write!(f, "at {}, block {block}, thread {thread}", self.location)?;
        match self.location.line {
            Some(_) => Ok(()),
            None => f.write_str(" (build with -g for the line)"),
        }
    }
}

/// The passes that make the build to replay.
pub struct Replay<'a>(pub &'a CodeObject);

impl Instrumenter for Replay<'_> {
    fn fingerprint(&self) -> &str {
        concat!("replay ", env!("SOURCE_FINGERPRINT"))
    }

    fn before_passes(&self, function: &mut Function, trace: &Trace) {
        let (steps, cfg) = (Steps::new(function, trace), Cfg::new(function));
        let last_step = |block: Block| {
            let dominators = successors(Some(block), |&it| {
                (it != Block::ENTRY).then(|| cfg.idom(it))
            });
            dominators
                .filter_map(|it| steps.in_blocks[it.index()].last())
                .next()
        };
        let is_trap = |&it: &Block| matches!(function[it].terminator, Terminator::Trap(_));
        let traps = cfg
            .preorder()
            .into_iter()
            .filter(is_trap)
            .filter_map(last_step);
        let traps = FxHashSet::from_iter(traps.map(|&step| trace.steps[step].mark));
        for &mark in &traps {
            function[mark].op = Op::Probe(code(TRAP, 0).into());
        }
        steps::remove_marks(function, trace, |mark| !traps.contains(&mark));
        attribute_to_callers::run(function, self.0);
    }

    fn after_passes(&self, cx: &mut Context) {
        let function = cx.edit_instructions();
        (function.exchanges_registers, function.needs_other_lanes) = (true, true);
        let blocks = function.block_ids();
        let mut editor = Editor::new(function);
        for block in blocks {
            let body = editor.begin(block);
            if block == Block::ENTRY {
                let args = editor.start_operands();
                editor.probe(code(START, 0), 0, &args);
            }
            for value in body {
                let inst = editor.function[value].clone();
                if matches!(inst.op, Op::Probe(_)) {
                    editor.function[value].op = Op::Probe(code(TRAP, inst.origin).into());
                } else if inst.op.space() == Some(Space::Global) {
                    let event = if inst.op.has_effect() { WRITE } else { READ };
                    let detail = inst.bytes_moved() as u16;
                    let access = ProbeCode {
                        detail,
                        ..code(event, inst.origin)
                    };
                    editor.probe(access, 0, &inst.args[..2]);
                    match inst.op {
                        Op::Store(_) => continue,
                        Op::Atomic(space, _) => {
                            let zero = editor.constant(inst.ty, 0);
                            let read = &mut editor.function[value];
                            read.op = Op::Atomic(space, AtomicOp::Or);
                            read.args = [inst.args[0], inst.args[1], zero].into_iter().collect();
                        }
                        _ => {}
                    }
                }
                editor.keep(value);
            }
        }
    }
}

fn code(event: u8, origin: u32) -> ProbeCode {
    ProbeCode::new(Owner::Debugger, event, origin as usize)
}

struct Search {
    fault: Fault,
    readable: ReadablePages,
    group: [u32; 3],
    /// The instruction, the workgroup, the wave and the lane.
    found: Option<(u32, [u32; 3], u32, usize)>,
}

thread_local! {
    static SEARCH: RefCell<Option<Search>> = const { RefCell::new(None) };
}

impl Replay<'_> {
    /// For the probes of its build to call.
    pub const HANDLER: Handler = handle_probe;

    /// Calls `replay`, which runs workgroups of that build on this thread until its argument says that
    /// the site is found, or for as long as it sees fit.
    pub fn search(
        dispatch: Dispatch,
        fault: Fault,
        replay: impl FnOnce(fn() -> bool),
    ) -> Option<FaultSite> {
        SEARCH.set(Some(Search {
            fault,
            readable: ReadablePages::default(),
            group: [0; 3],
            found: None,
        }));
        replay(|| SEARCH.with_borrow(|search| search.as_ref().is_none_or(|it| it.found.is_some())));
        let (origin, block, wave, lane) = SEARCH.take()?.found?;
        let thread = (wave * dispatch.wave_size()) as usize + lane;
        Some(FaultSite {
            location: locate(dispatch.object(), origin.into()),
            block,
            thread: dispatch.thread_id(block, thread as u16),
        })
    }
}

extern "C" fn handle_probe(probe: &mut Probe) {
    SEARCH.with_borrow_mut(|search| {
        if let Some(search) = search.as_mut().filter(|it| it.found.is_none()) {
            search.handle_probe(probe);
        }
    });
}

impl Search {
    fn handle_probe(&mut self, probe: &Probe) {
        let code = ProbeCode::from(probe.code);
        let mut lanes = bits_of(probe.lanes);
        let lane = match (code.event, self.fault) {
            (START, _) => return self.group = [0, 1, 2].map(|axis| probe.rows[axis][0]),
            (TRAP, Fault::Trap) => lanes.next(),
            (READ | WRITE, Fault::Access(fault)) => lanes.find(|&lane| {
                let first = probe.wide[lane];
                [first, first.wrapping_add(u64::from(code.detail) - 1)]
                    .into_iter()
                    .any(|byte| {
                        !self.readable.holds(byte)
                            || code.event == WRITE && byte / PAGE == fault / PAGE
                    })
            }),
            _ => None,
        };
        self.found = lane.map(|lane| (code.index, self.group, probe.wave, lane));
    }
}
