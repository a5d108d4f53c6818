//! The kernels under `ironstone run --check` beside Oclgrind, and under `--profile` beside a plain run.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Bench, Runtime, Table};

impl Bench<'_> {
    pub(super) fn checking(&self) -> Result<()> {
        let (folder, program) = (&self.folder, self.folder.build_opencl()?);
        let mut table = Table::new("Ironstone", Some("Oclgrind"));
        for name in self.cases_of(&folder.opencl_on_ironstone()?, "kernels")? {
            let mut ours = folder.command(&folder.dist().join("bin/ironstone"));
            ours.args(["run", "--check=all", "--"]).arg(&program);
            // At its fastest: its checks for races and uninitialised values are left off.
            let mut theirs = folder.command(Path::new("oclgrind"));
            theirs.arg(&program).env("BENCH_PLATFORM", "Oclgrind");
            let theirs = (self.measure(theirs, "checked", &[&name]))
                .context("this part needs Debian's package oclgrind")?;
            if let Err(reason) = theirs.get(&name) {
                println!("{name:<22} is left out, as Oclgrind cannot run it: {reason}");
                continue;
            }
            let ours = self.measure(ours, "checked", &[&name])?;
            table.print_rows(&[name], &ours, Some(&theirs));
        }
        let (mean, least) = (1.0 / table.geometric_mean(), 1.0 / table.worst_ratio());
        println!("\nTimes faster: geometric mean {mean:.0}, least {least:.0}.");
        table.finish()
    }

    pub(super) fn profiling(&self) -> Result<()> {
        let (folder, program) = (&self.folder, self.folder.build_opencl()?);
        let profiled: Runtime = Box::new(|| {
            let mut command = folder.command(&folder.dist().join("bin/ironstone"));
            command.args(["run", "--profile", "--"]).arg(&program);
            command
        });
        self.side_by_side([
            ("profiled", &profiled),
            ("plain", &folder.opencl_on_ironstone()?),
        ])
    }
}
