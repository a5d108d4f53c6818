//! Reads the programs' samples, and prints medians, spreads and ratios.

use std::collections::HashMap;

use anyhow::{Result, ensure};

/// One case on one runtime.
#[derive(Debug, PartialEq)]
struct Timing {
    is_kernel: bool,
    work: f64,
    unit: String,
    /// In microseconds.
    median: f64,
    /// Half the interquartile range, as a share of the median.
    spread: f64,
}

impl Timing {
    fn parse(fields: &[&str]) -> Option<Self> {
        let ([kind, work, unit], samples) = fields.split_first_chunk()?;
        let samples = samples.iter().map(|sample| sample.parse().ok());
        let mut samples: Vec<f64> = samples.collect::<Option<_>>()?;
        samples.sort_by(f64::total_cmp);
        let last = samples.len().checked_sub(1)?;
        let quartile = |n: usize| samples[last * n / 4].midpoint(samples[(last * n).div_ceil(4)]);
        Some(Self {
            is_kernel: *kind == "kernel",
            work: work.parse().ok()?,
            unit: unit.to_string(),
            median: quartile(2),
            spread: (quartile(3) - quartile(1)) / 2.0 / quartile(2),
        })
    }

    fn time(&self) -> String {
        let decimals = if self.median < 100.0 { 2 } else { 0 };
        format!("{:.decimals$} ±{:>2.0}%", self.median, 100.0 * self.spread)
    }

    fn rate(&self) -> String {
        match self.work / self.median / 1e3 {
            0.0 => String::new(),
            rate => format!("{rate:.*} {}", if rate < 100.0 { 2 } else { 0 }, self.unit),
        }
    }
}

/// What one run of a program printed; bench/harness.hpp gives the format.
#[derive(Default)]
pub(super) struct Results {
    device: String,
    cases: HashMap<String, Result<Timing, String>>,
}

impl Results {
    pub fn parse(text: &str) -> Self {
        let mut results = Self::default();
        for line in text.lines() {
            let fields: Vec<&str> = line.split('\t').collect();
            let (name, outcome) = match fields[..] {
                ["time", name, ref rest @ ..] => (name, Timing::parse(rest).ok_or(line.into())),
                ["failure", name, reason] => (name, Err(reason.into())),
                ["device", name] => {
                    results.device = name.into();
                    continue;
                }
                _ => continue,
            };
            results.cases.insert(name.into(), outcome);
        }
        results
    }

    fn get(&self, name: &str) -> Result<&Timing, &str> {
        let outcome = self.cases.get(name).ok_or("the program ended early")?;
        outcome.as_ref().map_err(String::as_str)
    }
}

pub(super) struct Table {
    peer: Option<&'static str>,
    has_heading: bool,
    kernel_ratios: Vec<f64>,
    failures: usize,
}

impl Table {
    pub fn new(peer: Option<&'static str>) -> Self {
        Self {
            peer,
            has_heading: false,
            kernel_ratios: Vec::new(),
            failures: 0,
        }
    }

    pub fn print_rows(&mut self, names: &[&str], ours: &Results, theirs: Option<&Results>) {
        if !std::mem::replace(&mut self.has_heading, true) {
            self.print_heading(ours, theirs);
        }
        for name in names {
            let ours = ours.get(name).map_err(|why| ("Ironstone", why));
            let theirs = self.peer.zip(theirs);
            let theirs = theirs.map(|(peer, theirs)| theirs.get(name).map_err(|why| (peer, why)));
            match (ours, theirs.transpose()) {
                (Err((runtime, why)), _) | (_, Err((runtime, why))) => {
                    self.failures += 1;
                    println!("{name:<18} FAILED on {runtime}: {why}");
                }
                (Ok(ours), Ok(None)) => print_row([name, &ours.time(), "", "", &ours.rate()]),
                (Ok(ours), Ok(Some(theirs))) => {
                    let ratio = ours.median / theirs.median;
                    self.kernel_ratios.extend(ours.is_kernel.then_some(ratio));
                    let ratio = format!("{ratio:.2}");
                    print_row([name, &ours.time(), &theirs.time(), &ratio, &ours.rate()]);
                }
            }
        }
    }

    /// Prints the summary. A wrong output is an error; a slow kernel is not.
    pub fn finish(self) -> Result<()> {
        let count = self.kernel_ratios.len();
        if count > 1 {
            let logarithms: f64 = self.kernel_ratios.iter().map(|ratio| ratio.ln()).sum();
            let mean = (logarithms / count as f64).exp();
            let worst = self.kernel_ratios.into_iter().fold(0.0, f64::max);
            println!("\nOver {count} kernels: geometric mean {mean:.2}, worst {worst:.2}.");
        }
        ensure!(self.failures == 0, "{} cases failed", self.failures);
        Ok(())
    }

    fn print_heading(&self, ours: &Results, theirs: Option<&Results>) {
        println!("\nIronstone: {}", ours.device);
        let (mut column, mut ratio) = (String::new(), "");
        if let Some((peer, theirs)) = self.peer.zip(theirs) {
            println!("{peer}: {}", theirs.device);
            (column, ratio) = (format!("{peer}, µs"), "ratio");
        }
        println!("Medians, ± half the interquartile range. A ratio under 1 is Ironstone ahead.\n");
        print_row(["", "Ironstone, µs", &column, ratio, "Ironstone's rate"]);
    }
}

fn print_row([name, ours, theirs, ratio, rate]: [&str; 5]) {
    let row = format!("{name:<18} {ours:>14} {theirs:>14} {ratio:>6}  {rate}");
    println!("{}", row.trim_end());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let results = Results::parse("time\tcopy\tkernel\t5e4\tGB/s\t11\t900\t9\t10\t8\n");
        let timing = results.get("copy").unwrap();
        assert_eq!((timing.median, timing.spread), (10.0, 0.1));
        assert_eq!(timing.rate(), "5.00 GB/s");
    }

    #[test]
    fn a_wrong_or_missing_case_fails_the_run() {
        let results = Results::parse("failure\tscan\toutput 3 is 1, not 2\ntime\thash\tkernel\n");
        for name in ["scan", "hash", "absent"] {
            let mut table = Table::new(None);
            table.print_rows(&[name], &results, None);
            assert!(table.finish().is_err(), "{name}");
        }
    }
}
