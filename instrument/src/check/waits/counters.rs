//! What each instruction does to the counters of outstanding accesses.

use ironstone_translate::ir::{Function, Op, Space};
use ironstone_translate::lift::{Register, Step};

use crate::instruction_kind::{InstructionKind, has_prefix, is_call};

/// Accesses that finish in order, but for the scalar ones. Before gfx12, LDS and scalar accesses
/// share `lgkmcnt`, and samples count as loads.
#[derive(Clone, Copy)]
enum Queue {
    Vector,
    Sample,
    Lds,
    Scalar,
}

pub(super) const QUEUES: usize = 4;

#[derive(Default)]
pub(super) struct Effect {
    /// Whether it joins each queue.
    pub joins: [bool; QUEUES],
    /// For each queue, how many accesses it lets stay outstanding, if it waits.
    pub limits: [Option<u8>; QUEUES],
    pub reads: Vec<Register>,
    /// The registers that it fills later.
    pub results: Vec<Register>,
    pub writes_lds: bool,
    pub reads_lds: bool,
    pub is_barrier: bool,
}

impl Effect {
    /// `operations` are the step's in the IR, and `generation` is 9 for gfx9.
    pub fn of(step: &Step, operations: &[Op], function: &Function, generation: u32) -> Effect {
        let name = step.instruction.mnemonic();
        let kind = InstructionKind::of(&name);
        let in_lds = || {
            operations
                .iter()
                .filter(|op| op.space() == Some(Space::Shared))
        };
        let mut effect = Effect {
            limits: limits(&name, step.instruction.immediate() as u32, generation),
            reads: step.reads.clone(),
            writes_lds: in_lds().any(|op| op.has_effect()),
            reads_lds: in_lds().any(|op| !op.has_effect()),
            is_barrier: kind == InstructionKind::Barrier,
            ..Effect::default()
        };
        // From gfx10 on, stores have a counter of their own, on which no data waits.
        let is_counted = generation < 10
            || !step.writes.is_empty()
            || effect.writes_lds
            || name.ends_with("_inv");
        let queues: &[Queue] = match kind {
            InstructionKind::ScalarMemory => &[Queue::Scalar],
            InstructionKind::Lds => &[Queue::Lds],
            InstructionKind::VectorMemory => match (name.starts_with("flat_"), is_counted) {
                (true, true) => &[Queue::Vector, Queue::Lds],
                (true, false) => &[Queue::Lds],
                (false, false) => &[],
                _ if generation >= 12 && has_prefix(&name, "image_sample image_gather") => {
                    &[Queue::Sample]
                }
                _ => &[Queue::Vector],
            },
            _ => &[],
        };
        queues
            .iter()
            .for_each(|&it| effect.joins[it as usize] = true);
        if name.contains("d16") {
            // It fills half a register, whose other half may be in use.
            effect.reads.retain(|it| !step.writes.contains(it));
        } else if !queues.is_empty() {
            effect.results.clone_from(&step.writes);
        }
        if is_call(&step.instruction) {
            // The callee waits for its arguments, and one in another code object has no steps.
            effect.reads.clear();
            if function.facts.calls_through_pointers {
                effect.limits = [Some(0); QUEUES];
            }
        } else if name.contains("movrel") || step.writes.len() > MAX_RESULTS {
            // It is lifted as a choice among all the registers that it could name.
            effect.reads.clear();
        }
        effect
    }

    pub fn counts(&self) -> bool {
        self.joins.contains(&true) || self.limits.iter().any(Option::is_some)
    }

    /// Whether it loads from global memory straight into LDS.
    pub fn loads_into_lds(&self) -> bool {
        self.writes_lds && !self.joins[Queue::Lds as usize]
    }
}

/// The most registers that one instruction writes.
const MAX_RESULTS: usize = 32;

fn limits(name: &str, operand: u32, generation: u32) -> [Option<u8>; QUEUES] {
    let field = |first: u32, width: u32| Some((operand >> first & ((1 << width) - 1)) as u8);
    let (vector, lgkm) = match (name, generation) {
        ("s_waitcnt", ..=10) => (
            field(0, 4)
                .zip(field(14, 2))
                .map(|(low, high)| low | high << 4),
            field(8, if generation < 10 { 4 } else { 6 }),
        ),
        ("s_waitcnt", _) => (field(10, 6), field(4, 6)),
        ("s_waitcnt_vmcnt", _) => (field(0, 6), None),
        ("s_waitcnt_lgkmcnt", _) => (None, field(0, 6)),
        ("s_wait_idle", _) => (Some(0), Some(0)),
        ("s_wait_loadcnt", _) => return [field(0, 6), None, None, None],
        ("s_wait_samplecnt", _) => return [None, field(0, 6), None, None],
        ("s_wait_dscnt" | "s_wait_storecnt_dscnt", _) => return [None, None, field(0, 6), None],
        ("s_wait_loadcnt_dscnt", _) => return [field(8, 6), None, field(0, 6), None],
        ("s_wait_kmcnt", _) => return [None, None, None, field(0, 5).filter(|&it| it == 0)],
        _ => (None, None),
    };
    // Scalar loads finish in any order, so only a count of zero says that one has.
    [vector, vector, lgkm, lgkm.filter(|&it| it == 0)]
}
