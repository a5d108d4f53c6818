//! `cargo xtask bench`: the same source on Ironstone and on a peer, in the same run.

mod chart;
mod checking;
mod cold;
mod folder;
mod host;
mod kernels;
mod libraries;
mod programs;
mod report;
mod starts;
mod table;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::target_dir;

use self::folder::Folder;
use self::report::Results;
use self::table::Table;

#[derive(clap::Args)]
pub struct Args {
    /// Run only the cases whose names contain one of these
    cases: Vec<String>,
    /// What to measure; may be repeated
    #[arg(long = "part", value_name = "PART", default_values = ["kernels"])]
    parts: Vec<Part>,
    /// For kernels: `cpu` runs OpenCL C beside Intel's runtime; `nvidia` and `vulkan` run HIP beside CUDA [default: cpu, and nvidia where nvcc is]
    #[arg(long)]
    device: Option<Device>,
    /// Time Ironstone's kernels alone
    #[arg(long)]
    no_peer: bool,
    /// Use tiny inputs: a check of the outputs, whose times mean nothing
    #[arg(long)]
    quick: bool,
    /// Measure this packaged tree, in place of a fresh release build
    #[arg(long, value_name = "FOLDER")]
    dist: Option<PathBuf>,
    /// Run nothing, but fill a folder for a GPU host that has only nvcc; FOLDER/run starts it there
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["cases", "parts", "device", "no_peer", "quick"])]
    package: Option<PathBuf>,
    /// Run from a folder that --package filled
    #[arg(long, hide = true, conflicts_with_all = ["package", "dist"])]
    packaged: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Part {
    /// Kernels, launches and copies, with their floors and a chart
    Kernels,
    /// The kernels on Vulkan beside CUDA, both built to flush single-precision denormals
    Flushing,
    /// Cold and cached builds beside PoCL's, and builds in parallel
    Builds,
    /// HIP's calls and start-up beside AMD's library, both on the CPU
    Host,
    /// All cores beside one
    Scaling,
    /// Translating a large kernel, and a million launches
    Growth,
    /// clpeak, CLBlast, hashcat and OpenMM beside PoCL, which takes long
    Programs,
    /// Kernels under `run --check` beside Oclgrind, by processor time
    Checking,
    /// Kernels under `run --profile` beside a plain run
    Profiling,
    /// Kernels on the CPU, built for gfx942 beside gfx1030
    Instinct,
    /// The kernels on the CPU beside Intel's runtime, both with AVX2 alone
    Avx2,
    /// rocBLAS, Triton and llama.cpp on the CPU, beside OpenBLAS and llama.cpp's CPU backend
    Libraries,
    /// llama.cpp's first token and samples of libraries' tests, with an empty cache beside a warm one
    Cold,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Device {
    Cpu,
    Nvidia,
    Vulkan,
}

/// Starts the benchmark's program on one runtime.
type Runtime<'a> = Box<dyn Fn() -> Command + 'a>;

/// One run of the benchmark.
struct Bench<'a> {
    args: &'a Args,
    folder: Folder,
    /// Both sides draw the same inputs from it.
    seed: String,
}

pub fn run(args: &Args) -> Result<()> {
    let folder = match &args.packaged {
        Some(root) => Folder::packaged(root)?,
        None => {
            let dist = Dist::at_or_release(args.dist.as_deref())?;
            let usual = target_dir().join("bench");
            Folder::new(args.package.as_ref().unwrap_or(&usual), dist.root())?
        }
    };
    if args.package.is_some() {
        println!("On the GPU host, run {}", folder.package()?.display());
        return Ok(());
    }
    let seed = RandomState::new().hash_one(()).to_string();
    let bench = Bench { args, folder, seed };
    let outcomes = args.parts.iter().map(|part| match part {
        Part::Kernels => bench.kernels(),
        Part::Flushing => bench.flushing(),
        Part::Builds => bench.builds(),
        Part::Host => bench.host(),
        Part::Scaling => bench.scaling(),
        Part::Growth => bench.growth(),
        Part::Programs => bench.programs(),
        Part::Checking => bench.checking(),
        Part::Profiling => bench.profiling(),
        Part::Instinct => bench.instinct(),
        Part::Avx2 => bench.avx2(),
        Part::Libraries => bench.libraries(),
        Part::Cold => bench.cold(),
    });
    // A part that fails does not keep the next from running.
    outcomes.collect::<Vec<_>>().into_iter().collect()
}

impl Bench<'_> {
    fn wants(&self, name: &str) -> bool {
        self.args.cases.is_empty() || self.args.cases.iter().any(|part| name.contains(part))
    }

    /// The wanted cases among those that a program lists for one of its parts.
    fn cases_of(&self, runtime: &Runtime, part: &str) -> Result<Vec<String>> {
        let listed = output(runtime().args(["list", part]))?;
        let wanted = listed.lines().filter(|name| self.wants(name));
        Ok(wanted.map(str::to_owned).collect())
    }

    /// Runs cases in one process, with inputs of the size for `scale`.
    fn measure(
        &self,
        mut program: Command,
        scale: &str,
        names: &[impl AsRef<str>],
    ) -> Result<Results> {
        let scale = if self.args.quick { "quick" } else { scale };
        program.args([scale, &self.seed]);
        let text = output(program.args(names.iter().map(AsRef::as_ref)))?;
        Ok(Results::parse(&text))
    }
}

/// What a program printed. If it crashes, the cases that it did not finish show as failures.
fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot start {:?}", command.get_program()))?;
    ensure!(
        !output.stdout.is_empty(),
        "{command:?} failed ({})",
        output.status
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
