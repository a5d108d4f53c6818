//! What comes before a program's first result: starting, building and translating.

use std::process::Command;
use std::time::Instant;

use anyhow::Result;

use super::{Bench, Results, Runtime, Table, output};

const SAMPLES: usize = 7;

impl Bench<'_> {
    pub(super) fn builds(&self) -> Result<()> {
        let (ours, pocl) = (
            self.folder.opencl_on_ironstone()?,
            self.folder.opencl_on_pocl()?,
        );
        let mut table = Table::new("Ironstone", Some("PoCL"));
        if self.wants("cold_start") {
            let mut sides = [Results::default(), Results::default()];
            for _ in 0..SAMPLES {
                for (runtime, results) in [&ours, &pocl].into_iter().zip(&mut sides) {
                    with_empty_caches(runtime, |program| {
                        self.start(program, "cold_start", results)
                    })?;
                }
            }
            table.print_rows(&["cold_start"], &sides[0], Some(&sides[1]));
        }
        if self.wants("cached_build") {
            let [ours, pocl] = self.warm_starts([&ours, &pocl], "warm_start")?;
            let [ours, pocl] = [ours, pocl].map(|side| side.renamed("build", "cached_build"));
            table.print_rows(&["cached_build", "warm_start"], &ours, Some(&pocl));
        }
        let mut parallel = Table::new("in turn", Some("at once"));
        if self.wants("four_builds") {
            let [in_turn, at_once] = ["four_builds_in_turn", "four_builds_at_once"].map(|name| {
                let results =
                    with_empty_caches(&ours, |program| self.measure(program, "cpu", &[name]));
                results.map(|results| results.renamed(name, "four_builds"))
            });
            parallel.print_rows(&["four_builds"], &in_turn?, Some(&at_once?));
        }
        table.finish().and(parallel.finish())
    }

    pub(super) fn growth(&self) -> Result<()> {
        let ours = self.folder.opencl_on_ironstone()?;
        let mut table = Table::new("Ironstone", None);
        for name in self.cases_of(&ours, "growth")? {
            let results =
                with_empty_caches(&ours, |program| self.measure(program, "cpu", &[&name]))?;
            table.print_rows(&[name], &results, None);
        }
        table.finish()
    }

    /// Times whole processes whose caches an earlier one has filled, as the case `name`.
    pub(super) fn warm_starts(&self, runtimes: [&Runtime; 2], name: &str) -> Result<[Results; 2]> {
        let mut sides = [Results::default(), Results::default()];
        for runtime in runtimes {
            self.start(runtime(), name, &mut Results::default())?;
        }
        for _ in 0..SAMPLES {
            for (runtime, results) in runtimes.into_iter().zip(&mut sides) {
                self.start(runtime(), name, results)?;
            }
        }
        Ok(sides)
    }

    /// Times a process that runs one small kernel, checks its output and exits.
    fn start(&self, mut program: Command, name: &str, results: &mut Results) -> Result<()> {
        let started = Instant::now();
        let text = output(program.args(["once", &self.seed, "saxpy"]))?;
        let microseconds = started.elapsed().as_secs_f64() * 1e6;
        results.read(&text.replace("\tsaxpy\t", &format!("\t{name}\t")));
        results.add(name, microseconds);
        Ok(())
    }
}

fn with_empty_caches<T>(runtime: &Runtime, run: impl FnOnce(Command) -> Result<T>) -> Result<T> {
    let (caches, mut program) = (tempfile::tempdir()?, runtime());
    for variable in ["IRONSTONE_CACHE_DIR", "POCL_CACHE_DIR"] {
        program.env(variable, caches.path());
    }
    run(program)
}
