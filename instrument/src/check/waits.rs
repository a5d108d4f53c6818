//! Finds data that is used before the `s_waitcnt` which makes it ready.
//!
//! A load returns at once, and a counter says how many are outstanding. Translated code has its
//! data at once, so a missing wait works here and fails at random on a GPU. A dataflow analysis finds
//! the uses that can come too soon on some path. Only a kernel that has one gets probes, which
//! follow the path that each wave takes.

mod analysis;
mod counters;
pub(super) mod monitor;
mod outstanding;

use std::fmt::{self, Display, Formatter};

use ironstone_code_object::CodeObject;
use ironstone_translate::ir::Function;
use ironstone_translate::lift::{Register, Trace};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::check::{Kind, Settings};
use crate::debug_info::{self, Lines, Location};
use crate::editor::Editor;
use crate::instruction_kind::has_prefix;
use crate::probe_code::{Owner, ProbeCode};
use crate::steps::Steps;
use analysis::Hazards;
use outstanding::Target;

/// The events of probes that belong to [`Owner::Instructions`]. Each has the index of its step.
mod event {
    /// These lanes read registers that may not be ready.
    pub const USE: u8 = 0;
    /// The instruction waits, or changes a counter.
    pub const COUNT: u8 = 1;
    /// These lanes start an access whose result may be used too soon.
    pub const ISSUE: u8 = 2;
    /// The source has a barrier for one wave here.
    pub const WAVE_BARRIER: u8 = 3;
}

/// The operand of the `s_nop` that stands for a wave's barrier, which has no instruction of its own.
const WAVE_BARRIER_MARKER: i32 = 0x5700;
/// The compiler option that puts it there.
pub const MARK_WAVE_BARRIERS: &str =
    r#"-D__builtin_amdgcn_wave_barrier()=__asm__("s_nop 0x5700":::"memory")"#;

/// A use that comes too soon on some path through a kernel's machine code.
#[derive(Serialize)]
pub struct MissingWait {
    /// `None` for shared memory.
    pub register: Option<String>,
    pub used_by: String,
    pub used_at: Location,
    pub started_by: String,
    pub started_at: Location,
}

impl Display for MissingWait {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (user, access) = (self.used_at.brief(), self.started_at.brief());
        let data = self.register.as_deref().unwrap_or("shared memory");
        write!(
            f,
            "missing wait: {} at {user} can come before {} at {access} has written {data}",
            self.used_by, self.started_by
        )
    }
}

pub fn missing_waits(object: &CodeObject, function: &Function, trace: &Trace) -> Vec<MissingWait> {
    let mut hazards = Vec::from_iter(Hazards::find(function, trace, object).found);
    let address = |step: usize| trace.steps[step].address;
    hazards.sort_by_key(|it| (address(it.user), address(it.access), it.target));
    hazards.dedup_by_key(|it| address(it.user));
    let lines = hazards.first().and_then(|_| Lines::of(object.bytes()));
    let locate = |step| debug_info::frames(object, lines.as_ref(), address(step).into()).remove(0);
    let describe = |hazard: analysis::Hazard| MissingWait {
        register: hazard.target.register().map(|it| it.to_string()),
        used_by: trace.steps[hazard.user].instruction.mnemonic(),
        used_at: locate(hazard.user),
        started_by: trace.steps[hazard.access].instruction.mnemonic(),
        started_at: locate(hazard.access),
    };
    hazards.into_iter().map(describe).collect()
}

pub(super) fn add_probes(
    function: &mut Function,
    trace: &Trace,
    object: &CodeObject,
    settings: &Settings,
) {
    let wanted = settings.wants(Kind::MissingWait);
    let hazards = wanted.then(|| Hazards::find(function, trace, object));
    let hazards = hazards.filter(|it| !it.found.is_empty());
    // For each step that has such a probe: whether it counts even in a wave with no active lane.
    let (mut uses, mut issues) = (FxHashMap::default(), FxHashMap::default());
    for hazard in hazards.iter().flat_map(|it| &it.found) {
        let is_scalar = matches!(hazard.target, Target::Register(Register::Scalar(_)));
        issues.insert(hazard.access, is_scalar);
        if hazard.target.register().is_some() {
            *uses.entry(hazard.user).or_default() |= is_scalar;
        }
    }
    let steps = Steps::new(function, trace).by_mark;
    let blocks = function.block_ids();
    let mut editor = Editor::new(function);
    for block in blocks {
        editor.rewrite(block, |editor, value| {
            editor.keep(value);
            let Some(&step) = steps.get(&value) else {
                return;
            };
            let counts = hazards.as_ref().is_some_and(|it| it.effects[step].counts());
            let is_wave_barrier =
                settings.wants(Kind::MissingWaveBarrier) && is_wave_barrier(trace, step);
            for (event, ignores_exec) in [
                (event::USE, uses.get(&step).copied()),
                (event::COUNT, counts.then_some(true)),
                (event::ISSUE, issues.get(&step).copied()),
                (event::WAVE_BARRIER, is_wave_barrier.then_some(true)),
            ] {
                let lanes = match ignores_exec {
                    Some(true) => editor.all_lanes(),
                    Some(false) => editor.function[value].args[0],
                    None => continue,
                };
                editor.probe(
                    ProbeCode::new(Owner::Instructions, event, step),
                    0,
                    &[lanes],
                );
            }
        });
    }
}

/// The marker, or the invalidation that is left of `__syncthreads` in a block of one wave.
fn is_wave_barrier(trace: &Trace, step: usize) -> bool {
    let instruction = &trace.steps[step].instruction;
    let name = instruction.mnemonic();
    name == "s_nop" && instruction.immediate() == WAVE_BARRIER_MARKER
        || has_prefix(&name, "buffer_gl0_inv global_inv")
}

pub(super) fn marks_wave_barrier(code: ProbeCode) -> bool {
    code.event == event::WAVE_BARRIER
}
