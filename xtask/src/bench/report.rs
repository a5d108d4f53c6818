//! The samples that the benchmark's programs print; bench/harness.hpp gives the format.

use std::collections::HashMap;

/// The device's best rates, in bytes or operations a microsecond, by name.
pub(super) type Limits = HashMap<String, f64>;

/// One case on one runtime.
#[derive(Debug, Default)]
pub(super) struct Timing {
    work: f64,
    unit: String,
    /// The limit that bounds it, and how much it asks of that.
    limit: (String, f64),
    /// In microseconds, in ascending order.
    samples: Vec<f64>,
    pub note: String,
    failure: Option<String>,
}

impl Timing {
    fn read(&mut self, fields: &[&str]) -> Option<()> {
        let ([work, unit, limit, limited], samples) = fields.split_first_chunk()?;
        (self.work, self.unit) = (work.parse().ok()?, unit.to_string());
        self.limit = (limit.to_string(), limited.parse().ok()?);
        samples
            .iter()
            .try_for_each(|sample| sample.parse().ok().map(|sample| self.add(sample)))
    }

    fn add(&mut self, sample: f64) {
        let place = self.samples.partition_point(|&other| other < sample);
        self.samples.insert(place, sample);
    }

    fn quartile(&self, n: usize) -> f64 {
        let place = (self.samples.len() - 1) * n;
        self.samples[place / 4].midpoint(self.samples[place.div_ceil(4)])
    }

    pub fn median(&self) -> f64 {
        self.quartile(2)
    }

    /// Half the interquartile range, as a share of the median.
    pub fn spread(&self) -> f64 {
        (self.quartile(3) - self.quartile(1)) / 2.0 / self.median()
    }

    /// The time that the work would take at the device's best rate.
    pub fn floor(&self, limits: &Limits) -> Option<f64> {
        Some(self.limit.1 / limits.get(&self.limit.0)?)
    }

    pub fn rate(&self) -> String {
        match self.work / self.median() / 1e3 {
            0.0 => String::new(),
            rate => format!("{rate:.*} {}", if rate < 100.0 { 2 } else { 0 }, self.unit),
        }
    }
}

/// What one side printed.
#[derive(Default)]
pub(super) struct Results {
    pub device: String,
    pub limits: Limits,
    /// The cases, in the order that they came.
    pub names: Vec<String>,
    cases: HashMap<String, Timing>,
}

impl Results {
    pub fn parse(text: &str) -> Self {
        let mut results = Self::default();
        results.read(text);
        results
    }

    /// Samples of a case that it has already join the others.
    pub fn read(&mut self, text: &str) {
        for line in text.lines() {
            match line.split('\t').collect::<Vec<_>>()[..] {
                ["time", name, ref rest @ ..] => {
                    let case = self.case(name);
                    if case.read(rest).is_none() {
                        case.failure = Some(line.into());
                    }
                }
                ["note", name, note] => self.case(name).note = note.into(),
                ["failure", name, reason] => self.fail(name, reason.into()),
                ["limit", name, rate] => self
                    .limits
                    .extend(rate.parse().map(|rate| (name.into(), rate))),
                ["device", name] => self.device = name.into(),
                _ => {}
            }
        }
    }

    pub fn add(&mut self, name: &str, microseconds: f64) {
        self.case(name).add(microseconds);
    }

    pub fn fail(&mut self, name: &str, reason: String) {
        self.case(name).failure = Some(reason);
    }

    pub fn renamed(mut self, from: &str, to: &str) -> Self {
        *self.case(to) = self.cases.remove(from).unwrap_or_default();
        self
    }

    /// The rate of each case that asks something of a limit, as that limit.
    pub fn rates(&self) -> Limits {
        let cases = self.names.iter().filter_map(|name| self.get(name).ok());
        let rate = |case: &Timing| (case.limit.0.clone(), case.limit.1 / case.median());
        cases.map(rate).collect()
    }

    pub fn get(&self, name: &str) -> Result<&Timing, &str> {
        match self.cases.get(name) {
            Some(Timing {
                failure: Some(reason),
                ..
            }) => Err(reason),
            Some(timing) if !timing.samples.is_empty() => Ok(timing),
            _ => Err("the program ended early"),
        }
    }

    fn case(&mut self, name: &str) -> &mut Timing {
        self.cases.entry(name.into()).or_insert_with(|| {
            self.names.push(name.into());
            Timing::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let line = |samples| format!("time\tcopy\t5e4\tGB/s\tcopy\t5e4\t{samples}\n");
        let results = Results::parse(
            &[line("11\t900"), line("9\t10\t8"), "limit\tcopy\t1e4".into()].concat(),
        );
        let timing = results.get("copy").unwrap();
        assert_eq!((timing.median(), timing.spread()), (10.0, 0.1));
        assert_eq!(timing.rate(), "5.00 GB/s");
        assert_eq!(timing.floor(&results.limits), Some(5.0));
    }
}
