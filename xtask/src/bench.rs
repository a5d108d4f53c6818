//! `cargo xtask bench`: the same source on Ironstone and on a peer, in the same run.

mod folder;
mod report;

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::target_dir;

use self::folder::Folder;
use self::report::{Results, Table};

#[derive(clap::Args)]
pub struct Args {
    /// Run only the cases whose names contain one of these
    cases: Vec<String>,
    /// `cpu` runs OpenCL C beside PoCL; `vulkan` runs HIP beside CUDA [default: cpu, and vulkan where nvcc is]
    #[arg(long)]
    device: Option<Device>,
    /// Time Ironstone alone
    #[arg(long)]
    no_peer: bool,
    /// Use tiny inputs: a check of the outputs, whose times mean nothing
    #[arg(long)]
    quick: bool,
    /// Measure this packaged tree, in place of a fresh release build
    #[arg(long, value_name = "FOLDER")]
    dist: Option<PathBuf>,
    /// Run nothing, but fill a folder for a GPU host that has only nvcc; FOLDER/run starts it there
    #[arg(long, value_name = "FOLDER", conflicts_with_all = ["cases", "device", "no_peer", "quick"])]
    package: Option<PathBuf>,
    /// Run from a folder that --package filled
    #[arg(long, hide = true, conflicts_with_all = ["package", "dist", "device"])]
    packaged: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Device {
    Cpu,
    Vulkan,
}

/// Starts the benchmark's program on one runtime.
type Runtime<'a> = Box<dyn Fn() -> Command + 'a>;

pub fn run(args: &Args) -> Result<()> {
    if let Some(root) = &args.packaged {
        return compare(args, &Folder::packaged(root)?, Device::Vulkan);
    }
    let dist = Dist::at_or_release(args.dist.as_deref())?;
    if let Some(root) = &args.package {
        let script = Folder::new(root, dist.root())?.package()?;
        println!("On the GPU host, run {}", script.display());
        return Ok(());
    }

    let folder = Folder::new(&target_dir().join("bench"), dist.root())?;
    let has_nvcc = || Command::new("nvcc").arg("--version").output().is_ok();
    let mut outcome = Ok(());
    if args.device != Some(Device::Vulkan) {
        folder.build_opencl()?;
        outcome = compare(args, &folder, Device::Cpu);
    }
    if args.device.map_or_else(has_nvcc, |it| it == Device::Vulkan) {
        folder.build_hip()?;
        outcome = outcome.and(compare(args, &folder, Device::Vulkan));
    }
    outcome
}

fn compare(args: &Args, folder: &Folder, device: Device) -> Result<()> {
    let (ours, peer_name, scale) = match device {
        Device::Cpu => (folder.opencl_on_ironstone(), "PoCL", "cpu"),
        Device::Vulkan => (folder.hip_on_ironstone(), "CUDA", "gpu"),
    };
    let peer = match device {
        _ if args.no_peer => None,
        Device::Cpu => Some(folder.opencl_on_pocl()?),
        Device::Vulkan => Some(folder.cuda()?),
    };
    let listed = output(ours().arg("list"))?;
    let is_wanted = |name: &&str| args.cases.iter().any(|part| name.contains(part));
    let names: Vec<&str> = (listed.lines())
        .filter(|name| args.cases.is_empty() || is_wanted(name))
        .collect();
    ensure!(!names.is_empty(), "no such case; there are:\n{listed}");

    let scale = if args.quick { "quick" } else { scale };
    let seed = RandomState::new().hash_one(()).to_string();
    let measure = |runtime: &Runtime, names: &[&str]| {
        output(runtime().args([scale, &seed]).args(names)).map(|text| Results::parse(&text))
    };
    // Taking turns spreads a CPU's changing load over both sides. A GPU is slow to open.
    let turn = match device {
        Device::Cpu => 1,
        Device::Vulkan => names.len(),
    };
    let mut table = Table::new(peer.as_ref().map(|_| peer_name));
    for names in names.chunks(turn) {
        let theirs = peer.as_ref().map(|peer| measure(peer, names));
        table.print_rows(names, &measure(&ours, names)?, theirs.transpose()?.as_ref());
    }
    table.finish()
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
