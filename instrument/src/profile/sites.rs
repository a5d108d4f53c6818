//! The places in a kernel that are counted, and where their counters are in a table.

use std::ops::Range;

use ironstone_translate::cpu::probe::MAX_LANES;
use ironstone_translate::ir::{Function, Op, Space, Value};
use ironstone_translate::lift::Trace;

use crate::InstructionKind;
use crate::steps::Steps;

/// A table is of 32-bit words. It starts with four for each run: how often it was executed, and the sum
/// of its active lanes.
const RUN_WORDS: usize = 4;
/// Then each access has its pattern, and how often it has had that one.
const ACCESS_WORDS: usize = MAX_LANES + 16;

pub(super) struct Sites {
    /// The steps of each run.
    pub runs: Vec<Vec<usize>>,
    pub accesses: Vec<AccessSite>,
    /// Whether each step goes to private memory.
    pub is_scratch: Vec<bool>,
}

pub(super) struct AccessSite {
    pub step: usize,
    pub access: Value,
    /// A flat access has a site for each space, and only such a site is private.
    pub space: Space,
    pub bytes: u32,
}

impl Sites {
    pub fn find(function: &Function, trace: &Trace) -> Sites {
        let steps = Steps::new(function, trace);
        let exec = |step: usize| function[trace.steps[step].mark].args[0];
        let runs =
            (steps.in_blocks.iter()).flat_map(|block| block.chunk_by(|&a, &b| exec(a) == exec(b)));
        let mut this = Sites {
            runs: runs.map(<[usize]>::to_vec).collect(),
            accesses: Vec::new(),
            is_scratch: vec![false; trace.steps.len()],
        };
        for (step, accesses) in steps.accesses.iter().enumerate() {
            let name = trace.steps[step].instruction.mnemonic();
            let is_counted = matches!(
                InstructionKind::of(&name),
                InstructionKind::VectorMemory | InstructionKind::Lds
            );
            for &access in accesses
                .iter()
                .filter(|_| is_counted && !name.starts_with("image_"))
            {
                let inst = &function[access];
                let spaces: &[Space] = match inst.op.space() {
                    Some(Space::Global) => &[Space::Global],
                    Some(Space::Shared) => &[Space::Shared],
                    Some(Space::Flat) => &[Space::Global, Space::Shared, Space::Private],
                    _ => &[],
                };
                this.is_scratch[step] |= spaces.is_empty();
                let bytes = match inst.op.without_buffer().unwrap_or(inst.op) {
                    Op::Load(it) | Op::Store(it) => it.width.bytes(),
                    _ => inst.bytes_moved(),
                };
                this.accesses.extend(spaces.iter().map(|&space| AccessSite {
                    step,
                    access,
                    space,
                    bytes,
                }));
            }
        }
        this
    }

    pub fn run_words(&self, run: usize) -> Range<usize> {
        run * RUN_WORDS..(run + 1) * RUN_WORDS
    }

    /// The words of an access's pattern. Two for its count follow.
    pub fn pattern_words(&self, access: usize) -> Range<usize> {
        let start = (self.runs.len() * RUN_WORDS).next_multiple_of(16) + access * ACCESS_WORDS;
        start..start + MAX_LANES
    }

    pub fn table_words(&self) -> usize {
        self.pattern_words(self.accesses.len()).start
    }
}
