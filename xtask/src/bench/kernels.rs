//! The kernels: beside a peer, beside their floors, and on all cores beside one.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};

use super::folder::Denormals;
use super::{Bench, Device, Results, Runtime, Table, chart, output};

const COMPUTE_BOUND: [&str; 4] = ["sgemm_tiled", "nbody", "mandelbrot", "hash"];

impl Bench<'_> {
    pub(super) fn kernels(&self) -> Result<()> {
        let has_nvcc = || Command::new("nvcc").arg("--version").output().is_ok();
        let device = self.args.packaged.as_ref().map(|_| Device::Nvidia);
        match self.args.device.or(device) {
            Some(device) => self.kernels_on(device, Denormals::Kept),
            None if has_nvcc() => self
                .kernels_on(Device::Cpu, Denormals::Kept)
                .and(self.kernels_on(Device::Nvidia, Denormals::Kept)),
            None => self.kernels_on(Device::Cpu, Denormals::Kept),
        }
    }

    pub(super) fn flushing(&self) -> Result<()> {
        self.kernels_on(Device::Vulkan, Denormals::Flushed)
    }

    fn kernels_on(&self, device: Device, denormals: Denormals) -> Result<()> {
        let folder = &self.folder;
        let (ours, name, peer_name, scale) = match device {
            Device::Cpu => (folder.opencl_on_ironstone()?, "cpu", "Intel", "cpu"),
            Device::Nvidia => (
                folder.hip_on_ironstone("nvidia", denormals)?,
                "nvidia",
                "CUDA",
                "gpu",
            ),
            Device::Vulkan => {
                let name = match denormals {
                    Denormals::Kept => "vulkan",
                    Denormals::Flushed => "vulkan-flushing",
                };
                (
                    folder.hip_on_ironstone("vulkan", denormals)?,
                    name,
                    "CUDA",
                    "gpu",
                )
            }
        };
        let peer = match device {
            _ if self.args.no_peer => None,
            Device::Cpu => Some(folder.opencl_on_intel()?),
            Device::Nvidia | Device::Vulkan => Some(folder.cuda(denormals)?),
        };
        let kernels = self.cases_of(&ours, "kernels")?;
        let mut names = kernels.clone();
        if denormals == Denormals::Kept {
            names.extend(self.cases_of(&ours, "runtime")?);
        }
        ensure!(!names.is_empty(), "no case has that in its name");

        let mut table = Table::new("Ironstone", peer.as_ref().map(|_| peer_name));
        table.limits = match (device, &peer) {
            _ if self.args.quick => Default::default(),
            (Device::Cpu, _) => Results::parse(&output(&mut folder.limits()?)?).limits,
            (Device::Nvidia | Device::Vulkan, peer) => {
                let probes = ["read", "copy", "update", "f32", "f64"];
                let runtime = peer.as_ref().unwrap_or(&ours);
                self.measure(runtime(), scale, &probes)?.rates()
            }
        };
        // Taking turns spreads a CPU's changing load over both sides. A GPU is slow to open.
        let turn = match device {
            Device::Cpu => 1,
            Device::Nvidia | Device::Vulkan => names.len(),
        };
        for names in names.chunks(turn) {
            let theirs = peer.as_ref().map(|peer| self.measure(peer(), scale, names));
            let ours = self.measure(ours(), scale, names)?;
            table.print_rows(names, &ours, theirs.transpose()?.as_ref());
        }
        table.ratios.retain(|(name, _)| kernels.contains(name));
        if table.ratios.len() > 1 {
            let mean = table.print_mean();
            let title = format!("Ironstone's time over {peer_name}'s, on {name}: mean {mean:.2}");
            let path = folder.path(&format!("bench-{name}.svg"));
            fs::write(&path, chart::draw(&title, &table.ratios))?;
            println!("The chart is {}", path.display());
        }
        table.finish()
    }

    pub(super) fn instinct(&self) -> Result<()> {
        let radeon = self.folder.hip_on_ironstone("cpu", Denormals::Kept)?;
        let instinct = self.folder.instinct_hip_on_cpu()?;
        self.side_by_side([("gfx942", &instinct), ("gfx1030", &radeon)])
    }

    pub(super) fn avx2(&self) -> Result<()> {
        let ours = self.folder.opencl_on_ironstone()?;
        let ours = with_variable(ours, "IRONSTONE_CPU_VECTORS", "avx2");
        let intel = self.folder.opencl_on_intel()?;
        let intel = with_variable(intel, "CL_CONFIG_CPU_TARGET_ARCH", "core-avx2");
        self.side_by_side([("Ironstone", &ours), ("Intel", &intel)])
    }

    /// Each kernel on two runtimes in turn, and the mean of the ratios.
    pub(super) fn side_by_side(&self, sides: [(&'static str, &Runtime); 2]) -> Result<()> {
        let mut table = Table::new(sides[0].0, Some(sides[1].0));
        for name in self.cases_of(sides[1].1, "kernels")? {
            let [first, second] =
                sides.map(|(_, runtime)| self.measure(runtime(), "cpu", &[&name]));
            table.print_rows(&[name], &first?, Some(&second?));
        }
        table.print_mean();
        table.finish()
    }

    pub(super) fn scaling(&self) -> Result<()> {
        let all = self.folder.hip_on_ironstone("cpu", Denormals::Kept)?;
        let one: Runtime = Box::new(|| on_one_core(&all()));
        let mut table = Table::new("one core", Some("all cores"));
        for name in COMPUTE_BOUND.iter().filter(|name| self.wants(name)) {
            let [one, all] = [&one, &all].map(|side| self.measure(side(), "cpu", &[name]));
            table.print_rows(&[name], &one?, Some(&all?));
        }
        let peak = |mut program: Command| -> Result<f64> {
            let limits = Results::parse(&output(&mut program)?).limits;
            Ok(limits.get("f32").copied().unwrap_or(f64::NAN))
        };
        let plain = self.folder.limits()?;
        let gain = 1.0 / peak(on_one_core(&plain))? * peak(plain)?;
        let cores = std::thread::available_parallelism()?;
        println!("\nPlain threads gain {gain:.2} on these {cores} cores.");
        table.finish()
    }
}

fn with_variable<'a>(runtime: Runtime<'a>, name: &'a str, value: &'a str) -> Runtime<'a> {
    Box::new(move || {
        let mut command = runtime();
        command.env(name, value);
        command
    })
}

fn on_one_core(program: &Command) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", "0"]);
    command.arg(program.get_program()).args(program.get_args());
    command
}
