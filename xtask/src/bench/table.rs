//! Prints two sides' medians, spreads and ratios, a row at a time.

use anyhow::{Result, ensure};

use super::report::{Limits, Results, Timing};

pub(super) struct Table {
    sides: (&'static str, Option<&'static str>),
    pub limits: Limits,
    /// The first side's time over the second's, for each row so far.
    pub ratios: Vec<(String, f64)>,
    has_heading: bool,
    failures: usize,
}

impl Table {
    pub fn new(first: &'static str, second: Option<&'static str>) -> Self {
        Self {
            sides: (first, second),
            limits: Limits::default(),
            ratios: Vec::new(),
            has_heading: false,
            failures: 0,
        }
    }

    pub fn print_rows(
        &mut self,
        names: &[impl AsRef<str>],
        first: &Results,
        second: Option<&Results>,
    ) {
        let (first, second) = ((self.sides.0, first), self.sides.1.zip(second));
        if !std::mem::replace(&mut self.has_heading, true) {
            self.print_heading(first, second);
        }
        for name in names.iter().map(AsRef::as_ref) {
            match (
                timing(first, name),
                second.map(|side| timing(side, name)).transpose(),
            ) {
                (Err(failure), _) | (_, Err(failure)) => {
                    self.failures += 1;
                    println!("{name:<22} FAILED on {failure}");
                }
                (Ok(first), Ok(second)) => {
                    let ratio = second.map(|second| first.median() / second.median());
                    self.ratios
                        .extend(ratio.map(|ratio| (name.to_owned(), ratio)));
                    print_row([
                        name,
                        &time(first),
                        &second.map(time).unwrap_or_default(),
                        &ratio
                            .map(|ratio| format!("{ratio:.*}", if ratio < 0.02 { 3 } else { 2 }))
                            .unwrap_or_default(),
                        &first
                            .floor(&self.limits)
                            .map(microseconds)
                            .unwrap_or_default(),
                        &(first.rate() + &first.note),
                    ]);
                }
            }
        }
    }

    pub fn geometric_mean(&self) -> f64 {
        let logarithms: f64 = self.ratios.iter().map(|(_, ratio)| ratio.ln()).sum();
        (logarithms / self.ratios.len() as f64).exp()
    }

    pub fn worst_ratio(&self) -> f64 {
        self.ratios.iter().map(|row| row.1).fold(0.0, f64::max)
    }

    pub fn print_mean(&self) -> f64 {
        let (count, mean, worst) = (self.ratios.len(), self.geometric_mean(), self.worst_ratio());
        println!("\nOver {count} kernels: geometric mean {mean:.2}, worst {worst:.2}.");
        mean
    }

    /// A wrong output is an error; a slow kernel is not.
    pub fn finish(self) -> Result<()> {
        ensure!(self.failures == 0, "{} cases failed", self.failures);
        Ok(())
    }

    fn print_heading(&self, first: (&str, &Results), second: Option<(&str, &Results)>) {
        println!();
        for (side, results) in [first].into_iter().chain(second) {
            if !results.device.is_empty() {
                println!("{side}: {}", results.device);
            }
        }
        let mut limits: Vec<_> = self
            .limits
            .iter()
            .map(|(name, rate)| format!("{name} {:.0}", rate / 1e3))
            .collect();
        if !limits.is_empty() {
            limits.sort();
            println!("Limits, in GB/s or GFLOP/s: {}", limits.join(", "));
        }
        println!("Medians in µs, ± half the interquartile range.\n");
        let (second, ratio) = second.map_or(("", ""), |(side, _)| (side, "ratio"));
        let floor = if limits.is_empty() { "" } else { "floor" };
        print_row(["", first.0, second, ratio, floor, ""]);
    }
}

fn timing<'a>((side, results): (&str, &'a Results), name: &str) -> Result<&'a Timing, String> {
    results.get(name).map_err(|why| format!("{side}: {why}"))
}

fn microseconds(time: f64) -> String {
    format!("{time:.*}", if time < 100.0 { 2 } else { 0 })
}

fn time(timing: &Timing) -> String {
    format!(
        "{} ±{:>2.0}%",
        microseconds(timing.median()),
        100.0 * timing.spread()
    )
}

fn print_row([name, first, second, ratio, floor, rest]: [&str; 6]) {
    let row = format!("{name:<22} {first:>14} {second:>14} {ratio:>6} {floor:>8}  {rest}");
    println!("{}", row.trim_end());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_or_missing_case_fails_the_run() {
        let results = Results::parse("failure\tscan\toutput 3 is 1, not 2\ntime\thash\t1\n");
        for name in ["scan", "hash", "absent"] {
            let mut table = Table::new("Ironstone", None);
            table.print_rows(&[name], &results, None);
            assert!(table.finish().is_err(), "{name}");
        }
    }
}
