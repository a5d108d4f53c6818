//! The table of the kernels that took longest.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

const ROWS: usize = 10;
/// Templates make names of thousands of characters. The trace has them whole.
const NAME_WIDTH: usize = 120;

struct Total {
    name: String,
    launches: u64,
    nanoseconds: u64,
}

/// By kernels' linkage names.
#[derive(Default)]
pub(super) struct Summary(HashMap<String, Total>);

impl Summary {
    /// Counts a launch, and returns the kernel's name as its source has it.
    pub fn add(&mut self, symbol: &str, nanoseconds: u64) -> &str {
        let total = self.0.entry(symbol.into()).or_insert_with(|| Total {
            name: crate::demangle(symbol),
            launches: 0,
            nanoseconds: 0,
        });
        total.launches += 1;
        total.nanoseconds += nanoseconds;
        &total.name
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut totals: Vec<_> = self.0.values().collect();
        totals.sort_by_key(|total| (Reverse(total.nanoseconds), &total.name));
        let all: u64 = totals.iter().map(|total| total.nanoseconds).sum();
        if !totals.is_empty() {
            writeln!(f, "ironstone: top kernels by time")?;
            writeln!(f, "  share      total  launches       mean  kernel")?;
        }
        for total in totals.iter().take(ROWS) {
            let share = 100.0 * total.nanoseconds as f64 / all.max(1) as f64;
            let [time, mean] = [1, total.launches].map(|n| total.nanoseconds / n);
            let [time, mean] = [time, mean].map(Duration::from_nanos);
            let mut letters = total
                .name
                .chars()
                .map(|c| if c.is_control() { '?' } else { c });
            let name: String = letters.by_ref().take(NAME_WIDTH).collect();
            let (launches, cut) = (total.launches, letters.next().map_or("", |_| "…"));
            writeln!(
                f,
                "{share:>6.1}% {time:>10.1?} {launches:>9} {mean:>10.1?}  {name}{cut}"
            )?;
        }
        match totals.len().saturating_sub(ROWS) {
            0 => Ok(()),
            more => writeln!(f, "  and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_ranked_by_their_total_time() {
        let mut summary = Summary::default();
        summary.add("once\u{1b}[2J", 2_000_000);
        for _ in 0..4 {
            summary.add("_Z5saxpyfPf", 1_500_000);
        }
        let rows = [
            "  75.0%      6.0ms         4      1.5ms  saxpy(float, float*)",
            "  25.0%      2.0ms         1      2.0ms  once?[2J",
        ];
        assert!(summary.to_string().lines().skip(2).eq(rows), "{summary}");
    }
}
