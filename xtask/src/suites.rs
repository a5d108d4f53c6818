//! `cargo xtask suites`: other people's programs and tests, unchanged, on Ironstone's devices.

mod clblast;
mod expectations;
mod filters;
mod hashcat;
mod hip_python;
mod openmm;
mod piglit;
mod pyopencl;
mod rig;
mod rocm_libraries;
mod rocrand;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

use self::expectations::Expectations;
pub(crate) use self::rig::python_packages;
use self::rig::{Case, Outcome, POCL, Rig};

struct Suite {
    /// Also names its expected failures, `tests/suites/NAME.txt`.
    name: &'static str,
    /// Whether it can run on PoCL too.
    is_opencl: bool,
    cases: Cases,
}

/// Gets what a suite needs, and lists its cases.
type Cases = fn(&Rig) -> Result<Vec<Case>>;

impl Suite {
    const fn hip(name: &'static str, cases: Cases) -> Self {
        Self {
            name,
            is_opencl: false,
            cases,
        }
    }

    const fn opencl(name: &'static str, cases: Cases) -> Self {
        Self {
            name,
            is_opencl: true,
            cases,
        }
    }
}

const SUITES: &[Suite] = &[
    Suite::hip("rocrand", rocrand::cases),
    Suite::hip("rocsparse", rocm_libraries::rocsparse_cases),
    Suite::hip("rocprim", rocm_libraries::rocprim_cases),
    Suite::hip("openmm-hip", openmm::hip_cases),
    Suite::hip("hip-python", hip_python::bindings_cases),
    Suite::hip("tinygrad", hip_python::tinygrad_cases),
    Suite::opencl("piglit", piglit::cases),
    Suite::opencl("pyopencl", pyopencl::cases),
    Suite::opencl("clblast", clblast::cases),
    Suite::opencl("openmm-opencl", openmm::opencl_cases),
    Suite::opencl("hashcat", hashcat::cases),
    Suite::opencl("opencv", filters::opencv_cases),
    Suite::opencl("ffmpeg", filters::ffmpeg_cases),
];

#[derive(clap::Args)]
pub struct Args {
    /// The suites to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(SUITES.iter().map(|suite| suite.name)))]
    suites: Vec<String>,
    /// A device as `ironstone run` names it, `check` for the checked CPU, or `pocl` for the peer; may be repeated
    #[arg(long = "device", value_name = "DEVICE", default_values = ["cpu", "vulkan"])]
    devices: Vec<String>,
    /// Run only the cases with this in their name; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Run this many cases of each suite, evenly spaced
    #[arg(long, value_name = "COUNT")]
    sample: Option<usize>,
    /// A packaged tree to run, in place of a fresh optimised build
    #[arg(long, value_name = "FOLDER")]
    dist: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    Toolchain::ensure()?;
    run_on(&Rig::new(Dist::at_or_release(args.dist.as_deref())?)?, args)
}

fn run_on(rig: &Rig, args: &Args) -> Result<()> {
    let is_chosen =
        |suite: &&Suite| args.suites.is_empty() || args.suites.iter().any(|s| s == suite.name);
    let (mut summaries, mut surprises) = (Vec::new(), Vec::new());
    for suite in SUITES.iter().filter(is_chosen) {
        let cases = (suite.cases)(rig).with_context(|| format!("cannot set up {}", suite.name))?;
        let cases = choose(cases, args);
        let expectations = Expectations::of(suite.name)?;
        let devices = args.devices.iter().filter(|_| !cases.is_empty());
        for device in devices.filter(|&device| suite.is_opencl || device != POCL) {
            let title = format!("{} on {device}", suite.name);
            println!("\n{title}");
            let tally = run_cases(rig, device, &cases, &expectations)?;
            summaries.push(format!(
                "{title}: {} passed, {} failed, {} skipped",
                tally.passed, tally.failed, tally.skipped
            ));
            surprises.extend(tally.surprises.iter().map(|s| format!("{title}: {s}")));
        }
    }
    ensure!(!summaries.is_empty(), "no case was chosen");
    println!("\n{}", summaries.join("\n"));
    ensure!(
        surprises.is_empty(),
        "these differ from the lists in tests/suites:\n{}",
        surprises.join("\n")
    );
    Ok(())
}

fn choose(mut cases: Vec<Case>, args: &Args) -> Vec<Case> {
    if !args.only.is_empty() {
        cases.retain(|case| args.only.iter().any(|text| case.name.contains(text)));
    }
    let (total, wanted) = (cases.len(), args.sample.unwrap_or(cases.len()));
    let is_sampled = |index: usize| index * wanted.min(total) % total < wanted;
    let numbered = cases.into_iter().enumerate();
    numbered
        .filter_map(|(index, case)| is_sampled(index).then_some(case))
        .collect()
}

#[derive(Default)]
struct Tally {
    passed: usize,
    failed: usize,
    skipped: usize,
    surprises: Vec<String>,
}

fn run_cases(rig: &Rig, device: &str, cases: &[Case], expected: &Expectations) -> Result<Tally> {
    let mut tally = Tally::default();
    for Case { name, run } in cases {
        let reason = expected.reason(device, name);
        match run(rig, device).with_context(|| format!("cannot run {name}"))? {
            Outcome::Pass => {
                println!("  pass  {name}");
                tally.passed += 1;
                let surprise = reason.map(|_| format!("{name} passed"));
                tally.surprises.extend(surprise);
            }
            Outcome::Skip => {
                println!("  skip  {name}");
                tally.skipped += 1;
            }
            Outcome::Fail(output) => {
                println!("  FAIL  {name}: {}", reason.unwrap_or(last_lines(&output)));
                tally.failed += 1;
                // The peer's failures are there to compare with.
                if reason.is_none() && device != POCL {
                    tally.surprises.push(format!("{name} failed"));
                }
            }
        }
    }
    Ok(tally)
}

fn last_lines(output: &str) -> &str {
    let start = output.rmatch_indices('\n').nth(40);
    &output[start.map_or(0, |(start, _)| start)..]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn args(suite: &str, only: &[&str], sample: Option<usize>) -> Args {
        Args {
            suites: vec![suite.into()],
            devices: vec!["cpu".into(), "vulkan".into()],
            only: only.iter().map(|&text| text.into()).collect(),
            sample,
            dist: None,
        }
    }

    #[test]
    fn a_sample_is_evenly_spaced() {
        let sample = |count| {
            let case = |index: u32| Case::new(index.to_string(), |_, _| Ok(Outcome::Pass));
            let chosen = choose((0..10).map(case).collect(), &args("", &[], count));
            chosen.into_iter().map(|case| case.name).collect::<String>()
        };
        assert_eq!(sample(Some(3)), "047");
        assert_eq!(sample(Some(99)), "0123456789");
        assert_eq!(sample(None), "0123456789");
    }

    #[test]
    fn every_list_of_expected_failures_parses() -> Result<()> {
        SUITES
            .iter()
            .try_for_each(|suite| Expectations::of(suite.name).map(drop))
    }

    #[test]
    #[ignore = "debian: needs piglit"]
    fn debian_piglit_passes_its_api_tests_and_a_sample() -> Result<()> {
        let rig = Rig::new(Dist::for_tests()?)?;
        run_on(&rig, &args("piglit", &["api@", "custom@"], None))?;
        run_on(&rig, &args("piglit", &["program@"], Some(8)))
    }
}
