//! `cargo xtask suites`: other people's programs and tests, unchanged, on Ironstone's devices.

mod batch;
mod clblast;
mod comgr3;
pub(crate) mod debian;
mod deleted_waits;
mod discovery;
mod expectations;
mod filters;
pub(crate) mod frameworks;
mod ggml;
pub(crate) mod gtest;
mod hashcat;
mod hip_python;
mod hipcc;
pub(crate) mod models;
mod mpi;
mod openmm;
mod openmp;
mod piglit;
mod pyopencl;
pub(crate) mod rig;
mod rocblas;
mod rocm_libraries;
mod rocrand;
mod sample;
mod thrust;

use std::collections::HashSet;
use std::path::PathBuf;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValuesParser;
use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

use self::expectations::Expectations;
use self::rig::{Case, Outcome, POCL, Rig, Run};

struct Suite {
    /// Also names its expected failures, `tests/suites/NAME.txt`.
    name: &'static str,
    /// Whether it can run on PoCL too.
    is_opencl: bool,
    cases: Cases,
    /// How many cases run unless a sample is asked for, if not all.
    usual_sample: Option<usize>,
}

/// Gets what a suite needs, and lists its cases.
type Cases = fn(&Rig) -> Result<Vec<Case>>;

impl Suite {
    const fn hip(name: &'static str, cases: Cases) -> Self {
        Self {
            name,
            is_opencl: false,
            cases,
            usual_sample: None,
        }
    }

    const fn opencl(name: &'static str, cases: Cases) -> Self {
        Self {
            is_opencl: true,
            ..Self::hip(name, cases)
        }
    }

    const fn sampled(self, count: usize) -> Self {
        Self {
            usual_sample: Some(count),
            ..self
        }
    }
}

const SUITES: &[Suite] = &[
    Suite::hip("rocrand", rocrand::cases),
    Suite::hip("rocsparse", rocm_libraries::rocsparse_cases),
    Suite::hip("rocprim", rocm_libraries::rocprim_cases),
    Suite::hip("rocblas-test", rocblas::cases).sampled(2000),
    Suite::hip("rocsolver-test", gtest::rocsolver_cases).sampled(200),
    Suite::hip("rocfft-test", gtest::rocfft_cases).sampled(200),
    Suite::hip("rocrand-tests", gtest::rocrand_cases).sampled(200),
    Suite::hip("rocprim-tests", gtest::rocprim_cases).sampled(200),
    Suite::hip("rocthrust-tests", thrust::cases).sampled(200),
    Suite::hip("test-backend-ops", ggml::cases).sampled(2000),
    Suite::hip("llama.cpp", models::llama_cases),
    Suite::hip("whisper.cpp", models::whisper_cases),
    Suite::hip("openmm-hip", openmm::hip_cases),
    Suite::hip("hip-python", hip_python::bindings_cases),
    Suite::hip("tinygrad", hip_python::tinygrad_cases),
    Suite::hip("comgr3", comgr3::cases),
    Suite::hip("deleted-waits", deleted_waits::cases),
    Suite::hip("hipcc", hipcc::cases),
    Suite::hip("openmp", openmp::cases),
    Suite::hip("mpi", mpi::cases),
    Suite::hip("discovery", discovery::cases),
    Suite::hip("triton", frameworks::triton_cases),
    Suite::hip("cupy", frameworks::cupy_cases),
    Suite::hip("onnxruntime", frameworks::onnxruntime_cases),
    Suite::hip("jax", frameworks::jax_cases),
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
    /// An ISA for the devices to present; may be repeated [default: the one that they choose]
    #[arg(long = "isa", value_name = "ISA")]
    isas: Vec<String>,
    /// Run only the cases with this in their name; may be repeated
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    /// Run this many cases of each suite, not counting skipped ones [default: all, but for AMD's suites]
    #[arg(long, value_name = "COUNT")]
    sample: Option<usize>,
    /// Which sample to take
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// In the root of Debian unstable, build kernels with its comgr and not with the fetched clang
    #[arg(long)]
    comgr: bool,
    /// A packaged tree to run, in place of a fresh optimised build
    #[arg(long, value_name = "FOLDER")]
    dist: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<()> {
    Toolchain::ensure()?;
    run_on(
        &mut Rig::new(Dist::at_or_release(args.dist.as_deref())?)?,
        args,
    )
}

fn run_on(rig: &mut Rig, args: &Args) -> Result<()> {
    rig.uses_debians_compiler = args.comgr;
    let is_chosen =
        |suite: &&Suite| args.suites.is_empty() || args.suites.iter().any(|s| s == suite.name);
    let mut isas = Vec::from_iter(args.isas.iter().cloned().map(Some));
    isas.resize(isas.len().max(1), None);
    let (mut summaries, mut surprises) = (Vec::new(), Vec::new());
    for (suite, isa) in
        (SUITES.iter().filter(is_chosen)).flat_map(|suite| isas.iter().map(move |isa| (suite, isa)))
    {
        rig.isa.clone_from(isa);
        let mut cases =
            (suite.cases)(rig).with_context(|| format!("cannot set up {}", suite.name))?;
        if !args.only.is_empty() {
            cases.retain(|case| args.only.iter().any(|text| case.name.contains(text)));
        }
        let size = args.sample.or(suite.usual_sample).unwrap_or(cases.len());
        let expectations = Expectations::of(suite.name)?;
        let devices = args.devices.iter().filter(|_| !cases.is_empty());
        for device in devices.filter(|&device| suite.is_opencl || device != POCL) {
            let as_isa = isa.as_ref().map(|isa| format!(" as {isa}"));
            let title = format!("{} on {device}{}", suite.name, as_isa.unwrap_or_default());
            println!("\n{title}");
            let mut tally = Tally::new(&expectations, device, isa.as_deref());
            run_sample(rig, &cases, args.seed, size, &mut tally)?;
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

/// Some of a suite's cases, for the benchmark to run again and again.
pub(crate) struct Sample {
    cases: Vec<Case>,
    size: usize,
    expectations: Expectations,
}

impl Sample {
    pub(crate) fn of(rig: &Rig, suite: &str, size: usize) -> Result<Self> {
        let found = SUITES.iter().find(|it| it.name == suite);
        let mut cases = (found.context("there is no such suite")?.cases)(rig)?;
        // Ordering a million cases would be most of a run. Few are skipped.
        let order = sample::order(cases.iter().map(|case| case.name.as_str()), 0);
        let drawn = HashSet::<_>::from_iter(order.into_iter().take(10 * size));
        let mut indices = 0..;
        cases.retain(|_| indices.next().is_some_and(|index| drawn.contains(&index)));
        Ok(Self {
            cases,
            size,
            expectations: Expectations::of(suite)?,
        })
    }

    /// Prints only failures.
    pub(crate) fn run(&self, rig: &Rig, device: &str) -> Result<()> {
        let mut tally = Tally::new(&self.expectations, device, rig.isa.as_deref());
        tally.is_quiet = true;
        run_sample(rig, &self.cases, 0, self.size, &mut tally)?;
        ensure!(tally.surprises.is_empty(), tally.surprises.join(", "));
        Ok(())
    }
}

fn run_sample(rig: &Rig, cases: &[Case], seed: u64, size: usize, tally: &mut Tally) -> Result<()> {
    let order = sample::order(cases.iter().map(|case| case.name.as_str()), seed);
    sample::take(&order, size, |indices| {
        let chosen = Vec::from_iter(indices.iter().map(|&index| &cases[index]));
        run_cases(rig, tally.device, &chosen, tally)?;
        Ok(tally.passed + tally.failed)
    })
}

fn run_cases(rig: &Rig, device: &str, cases: &[&Case], tally: &mut Tally) -> Result<()> {
    let share_a_batch = |a: &&Case, b: &&Case| match (&a.run, &b.run) {
        (Run::InBatch(a), Run::InBatch(b)) => Rc::ptr_eq(a, b),
        _ => false,
    };
    for cases in cases.chunk_by(share_a_batch) {
        let Case { name, run } = cases[0];
        let mut record = |name: &str, outcome| tally.record(name, outcome);
        let tried = match run {
            Run::Alone(run) => run(rig, device).map(|outcome| record(name, outcome)),
            Run::InBatch(batch) => {
                let names = Vec::from_iter(cases.iter().map(|case| case.name.as_str()));
                batch::run(&**batch, rig, device, &names, &mut record)
            }
        };
        tried.with_context(|| format!("cannot run {name}"))?;
    }
    Ok(())
}

/// The outcomes of one suite on one device.
struct Tally<'a> {
    expectations: &'a Expectations,
    device: &'a str,
    isa: Option<&'a str>,
    is_quiet: bool,
    passed: usize,
    failed: usize,
    skipped: usize,
    surprises: Vec<String>,
}

impl<'a> Tally<'a> {
    fn new(expectations: &'a Expectations, device: &'a str, isa: Option<&'a str>) -> Self {
        Self {
            expectations,
            device,
            isa,
            is_quiet: false,
            passed: 0,
            failed: 0,
            skipped: 0,
            surprises: Vec::new(),
        }
    }

    fn list(&self, verdict: &str, name: &str) {
        if !self.is_quiet {
            println!("  {verdict}  {name}");
        }
    }

    fn record(&mut self, name: &str, outcome: Outcome) {
        let reason = self.expectations.reason(self.device, self.isa, name);
        match outcome {
            Outcome::Pass => {
                self.list("pass", name);
                self.passed += 1;
                let surprise = reason.map(|_| format!("{name} passed"));
                self.surprises.extend(surprise);
            }
            Outcome::Skip => {
                self.list("skip", name);
                self.skipped += 1;
            }
            Outcome::Fail(output) => {
                println!("  FAIL  {name}: {}", reason.unwrap_or(last_lines(&output)));
                self.failed += 1;
                // The peer's failures are there to compare with.
                if reason.is_none() && self.device != POCL {
                    self.surprises.push(format!("{name} failed"));
                }
            }
        }
    }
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
            isas: Vec::new(),
            sample,
            seed: 0,
            comgr: false,
            dist: None,
        }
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
        let mut rig = Rig::new(Dist::for_tests()?)?;
        run_on(&mut rig, &args("piglit", &["api@", "custom@"], None))?;
        run_on(&mut rig, &args("piglit", &["program@"], Some(8)))
    }
}
