//! What a translation gives.

use serde::{Deserialize, Serialize};

use crate::Preconditions;

/// A kernel in a target's own form.
#[derive(Clone, Debug)]
pub struct Artifact<Code> {
    pub code: Code,
    pub source_map: SourceMap,
    pub notes: Notes,
}

/// What a backend keeps in its cache beside the code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notes {
    /// The choices that matter to the kernel's speed, each a sentence that gives its reason.
    pub remarks: Vec<String>,
    pub preconditions: Preconditions,
}

impl Notes {
    pub fn log_remarks(&self) {
        self.remarks.iter().for_each(|it| tracing::info!("{it}"));
    }
}

/// Which machine instruction each generated value comes from. Generators number their values in
/// the order of writing: `%v7` in LLVM IR, and `%7` in SPIR-V.
#[derive(Clone, Debug, Default)]
pub struct SourceMap {
    /// The first number of each run of values, and its origin.
    runs: Vec<(u32, u32)>,
}

impl SourceMap {
    /// Says that the values from `first` on come from the instruction at `origin`, or 0 for none.
    pub(crate) fn begin(&mut self, first: u32, origin: u32) {
        if self.runs.last().is_none_or(|last| last.1 != origin) {
            self.runs.push((first, origin));
        }
    }

    /// The instruction's offset in its code object, as `llvm-objdump -d` shows it.
    pub fn origin(&self, number: u32) -> Option<u32> {
        let runs = self.runs.partition_point(|run| run.0 <= number);
        Some(self.runs[runs.checked_sub(1)?].1).filter(|&origin| origin != 0)
    }
}
