//! Other people's programs, on the CPU beside PoCL. A rate is given as the time of 10^9 of clpeak's
//! operations, or of 1,000 hashes.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use ironstone_xtask::process::workspace_root;

use super::{Bench, Results, Table, output};
use crate::suites::rig::python_packages;

/// clpeak's tests, each with the unit and the limit of its rates.
const CLPEAK: [(&str, &str, &str); 4] = [
    ("global-bandwidth", "GB/s", "read"),
    ("compute-sp", "GFLOP/s", "f32"),
    ("compute-dp", "GFLOP/s", "f64"),
    ("compute-integer", "GOP/s", ""),
];
const HASHCAT: [(&str, &str); 3] = [("md5", "0"), ("sha256", "1400"), ("bcrypt", "3200")];

impl Bench<'_> {
    pub(super) fn programs(&self) -> Result<()> {
        let mut table = Table::new("Ironstone", Some("PoCL"));
        table.limits = Results::parse(&output(&mut self.folder.limits()?)?).limits;
        let mut compare =
            |name: &str, program: &Path, measure: &dyn Fn(Command) -> Result<Results>| {
                if self.wants(name) {
                    let ours = measure(self.folder.on_ironstone("cpu", program))?;
                    let theirs = measure(self.folder.on_pocl(program)?)?;
                    let mut names = ours.names.clone();
                    names.retain(|case| case.starts_with(name));
                    names.extend(names.is_empty().then(|| name.to_owned()));
                    table.print_rows(&names, &ours, Some(&theirs));
                }
                anyhow::Ok(())
            };
        for test in CLPEAK {
            let name = format!("clpeak_{}", test.0.split_once('-').unwrap_or_default().1);
            compare(&name, Path::new("clpeak"), &|program| {
                clpeak(program, &name, test)
            })?;
        }
        let name = "clblast_sgemm";
        let sgemm = |program| self.measure(program, "cpu", &[name]);
        compare(name, &self.folder.build_opencl()?, &sgemm)?;
        for (name, mode) in HASHCAT {
            let name = format!("hashcat_{name}");
            compare(&name, Path::new("hashcat"), &|program| {
                hashcat(program, &name, mode)
            })?;
        }
        compare("openmm_step", Path::new("python3"), &|mut python| {
            python.env("PYTHONPATH", python_packages(&["openmm==8.6.1"])?);
            let script = workspace_root().join("bench/openmm_steps.py");
            Ok(Results::parse(&output(python.arg(script))?))
        })?;
        table.finish()
    }
}

/// It prints lines such as `float4 : 12.3`, in 10^9 a second, and checks no output.
fn clpeak(
    mut program: Command,
    name: &str,
    (test, unit, limit): (&str, &str, &str),
) -> Result<Results> {
    let text = output(program.arg(format!("--{test}")))?;
    let mut results = Results::default();
    for (key, rate) in text.lines().filter_map(|line| line.split_once(':')) {
        let kind = key.trim().trim_end_matches(char::is_numeric);
        if let ("float" | "double" | "int", Ok(rate)) = (kind, rate.trim().parse::<f64>()) {
            let width = key.trim()[kind.len()..].parse().unwrap_or(1);
            results.read(&format!(
                "time\t{name}_{width}\t1e9\t{unit}\t{limit}\t1e9\t{}",
                1e6 / rate
            ));
        }
    }
    Ok(results)
}

/// It runs its kernel's self-test first. The last field of its line is hashes a second.
fn hashcat(mut program: Command, name: &str, mode: &str) -> Result<Results> {
    program.args([
        "--benchmark",
        "--machine-readable",
        "--quiet",
        "--hash-type",
        mode,
    ]);
    program.args(["--backend-ignore-cuda", "--backend-ignore-hip"]);
    // With cold caches, it would count the builds at each kernel's first launch.
    output(&mut program)?;
    let text = output(&mut program)?;
    let rate = |line: &str| {
        line.strip_prefix("1:")?
            .rsplit(':')
            .next()?
            .parse::<f64>()
            .ok()
    };
    let rate = text.lines().find_map(rate);
    let mut results = Results::default();
    results.add(
        name,
        1e9 / rate.with_context(|| format!("hashcat printed:\n{text}"))?,
    );
    Ok(results)
}
