//! The kernels under `ironstone run --check`, beside the same under Oclgrind.

use std::path::Path;

use anyhow::{Context, Result};

use super::{Bench, Table};

impl Bench<'_> {
    pub(super) fn checking(&self) -> Result<()> {
        let (folder, program) = (&self.folder, self.folder.build_opencl()?);
        let mut table = Table::new("Ironstone", Some("Oclgrind"));
        for name in self.cases_of(&folder.opencl_on_ironstone()?, "kernels")? {
            let mut ours = folder.command(&folder.dist().join("bin/ironstone"));
            ours.args(["run", "--check", "--"]).arg(&program);
            // At its fastest: its checks for races and uninitialised values are left off.
            let mut theirs = folder.command(Path::new("oclgrind"));
            theirs.arg(&program).env("BENCH_PLATFORM", "Oclgrind");
            let theirs = (self.measure(theirs, "checked", &[&name]))
                .context("this part needs Debian's package oclgrind")?;
            if let Err(reason) = theirs.get(&name) {
                println!("{name:<20} is left out, as Oclgrind cannot run it: {reason}");
                continue;
            }
            let ours = self.measure(ours, "checked", &[&name])?;
            table.print_rows(&[name], &ours, Some(&theirs));
        }
        let worst = table.ratios.iter().map(|row| row.1).fold(0.0, f64::max);
        let (mean, least) = (1.0 / table.geometric_mean(), 1.0 / worst);
        println!("\nTimes faster: geometric mean {mean:.0}, least {least:.0}.");
        table.finish()
    }
}
