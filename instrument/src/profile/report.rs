//! The counts of a run, by kernel and by line.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;

use serde::{Deserialize, Serialize};

use crate::{InstructionKind, journal};

/// Executions are counted by the wave.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts {
    pub instructions: BTreeMap<InstructionKind, u64>,
    /// The sum of the active lanes of all vector instructions.
    pub active_lanes: u64,
    pub float_operations: u64,
    pub global_accesses: u64,
    /// The distinct bytes of each of those accesses.
    pub global_bytes: u64,
    /// The cache lines that each touches.
    pub transactions: u64,
    /// The fewest lines that would hold its bytes.
    pub ideal_transactions: u64,
    pub lds_accesses: u64,
    /// The extra cycles that those take.
    pub lds_bank_conflicts: u64,
    /// Loads and stores of spilled registers, and of private arrays.
    pub scratch_accesses: u64,
}

impl Counts {
    pub(super) fn add(&mut self, other: &Counts) {
        for (&kind, count) in &other.instructions {
            *self.instructions.entry(kind).or_default() += count;
        }
        self.active_lanes += other.active_lanes;
        self.float_operations += other.float_operations;
        self.global_accesses += other.global_accesses;
        self.global_bytes += other.global_bytes;
        self.transactions += other.transactions;
        self.ideal_transactions += other.ideal_transactions;
        self.lds_accesses += other.lds_accesses;
        self.lds_bank_conflicts += other.lds_bank_conflicts;
        self.scratch_accesses += other.scratch_accesses;
    }

    pub fn all_instructions(&self) -> u64 {
        self.instructions.values().sum()
    }

    pub fn vector_instructions(&self) -> u64 {
        let vectors = self
            .instructions
            .iter()
            .filter(|(kind, _)| kind.is_vector());
        vectors.map(|(_, count)| count).sum()
    }
}

/// What a kernel takes of a compute unit, in its launch with the lowest occupancy.
#[derive(Clone, Serialize, Deserialize)]
pub struct Resources {
    pub workgroup_size: [u32; 3],
    pub vgprs: u32,
    pub sgprs: u32,
    pub spilled_vgprs: u32,
    pub spilled_sgprs: u32,
    pub lds_bytes: u32,
    pub scratch_bytes: u32,
    /// Waves on one SIMD.
    pub occupancy: u32,
    pub max_occupancy: u32,
    pub occupancy_limiter: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LineProfile {
    /// Both are `None` for the instructions that have no line.
    pub file: Option<String>,
    pub line: Option<u32>,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct KernelProfile {
    pub kernel: String,
    pub isa: String,
    /// A hash of its code, which tells kernels of one name apart.
    pub code_object: String,
    pub wave_size: u32,
    pub cache_line_bytes: u32,
    pub launches: u64,
    pub waves: u64,
    #[serde(flatten)]
    pub resources: Resources,
    pub total: Counts,
    pub lines: Vec<LineProfile>,
}

impl KernelProfile {
    pub(super) fn set_lines(&mut self, lines: impl IntoIterator<Item = LineProfile>) {
        let mut merged = BTreeMap::<_, Counts>::new();
        self.total = Counts::default();
        for line in lines
            .into_iter()
            .filter(|it| it.counts != Counts::default())
        {
            self.total.add(&line.counts);
            merged
                .entry((line.file, line.line))
                .or_default()
                .add(&line.counts);
        }
        let lines = merged.into_iter();
        self.lines = lines
            .map(|((file, line), counts)| LineProfile { file, line, counts })
            .collect();
    }

    fn add(&mut self, other: KernelProfile) {
        self.launches += other.launches;
        self.waves += other.waves;
        if other.resources.occupancy < self.resources.occupancy {
            self.resources = other.resources;
        }
        let lines = std::mem::take(&mut self.lines);
        self.set_lines(lines.into_iter().chain(other.lines));
    }
}

#[derive(Serialize)]
pub struct Profile {
    /// The one with the most instructions first.
    pub kernels: Vec<KernelProfile>,
}

impl Profile {
    /// Each line of a journal holds what one kernel has done since its last.
    pub fn read(journal: File) -> io::Result<Profile> {
        let mut kernels = BTreeMap::<_, KernelProfile>::new();
        for entry in journal::entries::<KernelProfile>(journal) {
            let entry = entry?;
            let key = (entry.kernel.clone(), entry.code_object.clone());
            match kernels.get_mut(&key) {
                Some(known) => known.add(entry),
                None => _ = kernels.insert(key, entry),
            }
        }
        let mut kernels = Vec::from_iter(kernels.into_values());
        kernels.sort_by_key(|kernel| std::cmp::Reverse(kernel.total.all_instructions()));
        Ok(Profile { kernels })
    }
}
