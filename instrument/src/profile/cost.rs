//! What one execution of an access costs on an AMD GPU.

use std::ops::Range;

use ironstone_code_object::Processor;
use ironstone_translate::cpu::probe::MAX_LANES;
use ironstone_translate::ir::Space;
use smallvec::SmallVec;

use super::Counts;

/// In a pattern, a lane that takes no part. Any other holds its address less an aligned base.
pub(super) const INACTIVE: u32 = 1 << 31;

const BANK_WIDTH: u32 = 4;
/// LDS serves no more lanes than this at once, even in a wave of 64.
const MAX_LANES_PER_PASS: u32 = 32;

#[derive(Clone, Copy)]
pub(super) struct MemoryModel {
    /// The size of a line of the vector cache.
    pub line: u32,
    banks: u32,
}

impl MemoryModel {
    pub fn of(processor: Processor) -> Self {
        let (line, banks) = match processor.version() {
            (9, 5, _) => (128, 64),
            (9, 4, _) | (10.., ..) => (128, 32),
            _ => (64, 32),
        };
        MemoryModel { line, banks }
    }

    /// Moving all of a pattern by a multiple of this leaves its cost as it is.
    pub fn alignment(self, space: Space) -> u32 {
        if space == Space::Shared {
            BANK_WIDTH
        } else {
            self.line
        }
    }

    /// Adds `times` executions of an access of `bytes` with `pattern` to `counts`.
    pub fn add(self, counts: &mut Counts, space: Space, bytes: u32, pattern: &[u32], times: u64) {
        if times == 0 || pattern.iter().all(|&it| it == INACTIVE) {
            return;
        }
        if space == Space::Private {
            counts.scratch_accesses += times;
        } else if space == Space::Shared {
            let lanes = self.banks * BANK_WIDTH / bytes.next_power_of_two();
            let passes = pattern.chunks(lanes.clamp(1, MAX_LANES_PER_PASS) as usize);
            let conflicts = passes.map(|pass| self.conflicts(pass, bytes));
            counts.lds_accesses += times;
            counts.lds_bank_conflicts += times * conflicts.sum::<u64>();
        } else {
            let ranges = sorted_ranges(pattern, bytes);
            let [moved, lines] = [1, self.line].map(|unit| {
                units(&ranges, unit)
                    .map(|it| (it.end - it.start) as u64)
                    .sum::<u64>()
            });
            counts.global_accesses += times;
            counts.global_bytes += times * moved;
            counts.transactions += times * lines;
            counts.ideal_transactions += times * moved.div_ceil(self.line.into());
        }
    }

    /// The extra cycles of one pass: a bank gives one word in each, to any number of lanes.
    fn conflicts(self, pass: &[u32], bytes: u32) -> u64 {
        let mut words_in_bank = [0_u64; MAX_LANES];
        for word in units(&sorted_ranges(pass, bytes), BANK_WIDTH).flatten() {
            words_in_bank[word.rem_euclid(self.banks.into()) as usize] += 1;
        }
        words_in_bank
            .into_iter()
            .max()
            .unwrap_or(0)
            .saturating_sub(1)
    }
}

fn sorted_ranges(pattern: &[u32], bytes: u32) -> SmallVec<[Range<i64>; MAX_LANES]> {
    let starts = pattern.iter().filter(|&&it| it != INACTIVE);
    let mut starts = SmallVec::<[i32; MAX_LANES]>::from_iter(starts.map(|&it| it as i32));
    starts.sort_unstable();
    starts
        .into_iter()
        .map(i64::from)
        .map(|start| start..start + i64::from(bytes))
        .collect()
}

/// The aligned units of this size, a power of two, that sorted `ranges` touch, each once.
fn units(ranges: &[Range<i64>], unit: u32) -> impl Iterator<Item = Range<i64>> {
    let (shift, mut covered) = (unit.trailing_zeros(), i64::MIN);
    ranges.iter().map(move |range| {
        let start = (range.start >> shift).max(covered);
        covered = ((range.end - 1) >> shift) + 1;
        start..covered
    })
}
