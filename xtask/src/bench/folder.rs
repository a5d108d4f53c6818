//! The folder in which the benchmark's programs are built and run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ironstone_setup::environment::{INTEL_OPENCL, INTEL_OPENCL_DRIVER};
use ironstone_xtask::process::{run, target_dir, workspace_root};
use ironstone_xtask::toolchain::{Toolchain, pocl};

use super::Runtime;

const SOURCE: &str = "cases.cpp";
const OPENCL: &str = "bench-opencl";
/// These two are indexed by [`Denormals`].
const HIP: [&str; 2] = ["bench-hip", "bench-hip-flushing"];
const CUDA: [&str; 2] = ["bench-cuda", "bench-cuda-flushing"];
const INSTINCT_HIP: &str = "bench-hip-gfx942";
const LIMITS: &str = "bench-limits";

const RUN_SCRIPT: &str = r#"#!/bin/sh
here=$(dirname "$0")
exec "$here/xtask" bench --packaged "$here" "$@"
"#;

/// What the kernels are built to do with single-precision denormals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Denormals {
    /// The default of both HIP and CUDA.
    Kept,
    Flushed,
}

pub(super) struct Folder {
    root: PathBuf,
    dist: PathBuf,
}

impl Folder {
    /// A folder with the current sources. Programs built from other sources are removed.
    pub fn new(root: &Path, dist: &Path) -> Result<Self> {
        ensure!(
            dist.join("bin/ironstone").exists(),
            "{} is no packaged tree; `cargo xtask dist` makes one",
            dist.display()
        );
        fs::create_dir_all(root).with_context(|| format!("cannot make {}", root.display()))?;
        for source in fs::read_dir(workspace_root().join("bench"))? {
            let source = source?;
            if source.file_type()?.is_dir() {
                continue;
            }
            let (text, copy) = (fs::read(source.path())?, root.join(source.file_name()));
            if fs::read(&copy).ok().as_ref() == Some(&text) {
                continue;
            }
            let programs = [&[OPENCL, LIMITS, INSTINCT_HIP][..], &HIP, &CUDA].concat();
            let programs = programs.into_iter().map(|name| root.join(name));
            (programs.filter(|path| path.exists())).try_for_each(fs::remove_file)?;
            fs::write(copy, text)?;
        }
        Ok(Self {
            root: path::absolute(root)?,
            dist: path::absolute(dist)?,
        })
    }

    pub fn packaged(root: &Path) -> Result<Self> {
        let root = path::absolute(root)?;
        let dist = root.join("dist");
        Ok(Self { root, dist })
    }

    /// Adds all that a host without Rust or clang needs; returns the script that runs there.
    pub fn package(&self) -> Result<PathBuf> {
        self.build_hip(Denormals::Kept)?;
        self.build_hip(Denormals::Flushed)?;
        let mut copy = Command::new("cp");
        run(copy.arg("-RPT").arg(&self.dist).arg(self.root.join("dist")))?;
        fs::copy(std::env::current_exe()?, self.root.join("xtask"))?;
        let script = self.root.join("run");
        fs::write(&script, RUN_SCRIPT)?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
        Ok(script)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn dist(&self) -> &Path {
        &self.dist
    }

    fn build_hip(&self, denormals: Denormals) -> Result<PathBuf> {
        let flushing = (denormals == Denormals::Flushed).then_some("-fgpu-flush-denormals-to-zero");
        self.build_hip_as(HIP[denormals as usize], "gfx1030", flushing)
    }

    fn build_hip_as(&self, name: &str, isa: &str, option: Option<&str>) -> Result<PathBuf> {
        self.build(name, |program| {
            let mut clang = Toolchain::ensure()?.hip_compiler(&self.path(SOURCE), isa, program);
            clang.arg("-O3").args(option);
            Ok(clang)
        })
    }

    pub fn build_opencl(&self) -> Result<PathBuf> {
        self.build(OPENCL, |program| {
            let (pocl, toolchain) = (pocl()?, Toolchain::ensure()?);
            let mut clang = Command::new(toolchain.prefix().join("bin/clang++"));
            clang.args(["-O2", "-std=c++17", "-pthread", "-o"]);
            clang.args([program, &self.path(SOURCE)]);
            clang.arg("-idirafter").arg(pocl.join("include"));
            clang.arg(pocl.join("lib/libOpenCL.so.1")).arg("-ldl");
            (clang.args(["-Xlinker", "-rpath", "-Xlinker"])).arg(pocl.join("lib"));
            Ok(clang)
        })
    }

    /// The program that prints the processor's limits.
    pub fn limits(&self) -> Result<Command> {
        let program = self.build(LIMITS, |program| {
            let mut compiler = Command::new("c++");
            compiler.args(["-O2", "-std=gnu++20", "-march=native", "-pthread", "-o"]);
            compiler.args([program, &self.path("limits.cpp")]);
            Ok(compiler)
        })?;
        Ok(self.command(&program))
    }

    pub fn hip_on_ironstone(
        &self,
        device: &'static str,
        denormals: Denormals,
    ) -> Result<Runtime<'_>> {
        let program = self.build_hip(denormals)?;
        Ok(Box::new(move || self.on_ironstone(device, &program)))
    }

    pub fn instinct_hip_on_cpu(&self) -> Result<Runtime<'_>> {
        let program = self.build_hip_as(INSTINCT_HIP, "gfx942", None)?;
        Ok(Box::new(move || self.on_ironstone("cpu", &program)))
    }

    pub fn hip_on_amds_library(&self) -> Result<Runtime<'_>> {
        let program = self.build_hip(Denormals::Kept)?;
        Ok(Box::new(move || self.on_amds_library(&program)))
    }

    pub fn opencl_on_ironstone(&self) -> Result<Runtime<'_>> {
        let program = self.build_opencl()?;
        Ok(Box::new(move || self.on_ironstone("cpu", &program)))
    }

    pub fn opencl_on_intel(&self) -> Result<Runtime<'_>> {
        let (program, intel) = (self.build_opencl()?, INTEL_OPENCL.ensure(&target_dir())?);
        Ok(Box::new(move || {
            let mut command = self.command(&program);
            command.env("OCL_ICD_VENDORS", intel.join(INTEL_OPENCL_DRIVER));
            command.env("LD_LIBRARY_PATH", intel.join("lib"));
            command.env("BENCH_PLATFORM", "Intel(R) OpenCL");
            command
        }))
    }

    pub fn opencl_on_pocl(&self) -> Result<Runtime<'_>> {
        let (program, pocl) = (self.build_opencl()?, pocl()?);
        Ok(Box::new(move || self.with_pocl_at(&pocl, &program)))
    }

    pub fn cuda(&self, denormals: Denormals) -> Result<Runtime<'_>> {
        let built = self.build(CUDA[denormals as usize], |program| {
            let mut nvcc = Command::new("nvcc");
            nvcc.args(["-O3", "-std=c++17", "-arch=native", "-x", "cu", "-o"]);
            nvcc.args([program, &self.path(SOURCE)]);
            if denormals == Denormals::Flushed {
                nvcc.arg("-ftz=true");
            }
            Ok(nvcc)
        });
        let program = built.context("CUDA is the peer on a GPU; without it, pass --no-peer")?;
        Ok(Box::new(move || self.command(&program)))
    }

    pub fn on_ironstone(&self, device: &str, program: &Path) -> Command {
        let mut command = self.command(&self.dist.join("bin/ironstone"));
        command.args(["run", "--device", device, "--"]).arg(program);
        command
    }

    /// A HIP program as it was linked, with the CPU's HSA runtime in the place of AMD's.
    pub fn on_amds_library(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        // `LD_PRELOAD` cannot hold a path with a space, so the library is named from its own folder.
        command.current_dir(self.dist.join("lib/hsa-cpu"));
        command.env("LD_PRELOAD", "./libhsa-runtime64.so.1");
        command
    }

    pub fn on_pocl(&self, program: &Path) -> Result<Command> {
        Ok(self.with_pocl_at(&pocl()?, program))
    }

    fn with_pocl_at(&self, pocl: &Path, program: &Path) -> Command {
        let mut command = self.command(program);
        command.env("OCL_ICD_VENDORS", pocl.join("etc/OpenCL/vendors"));
        command.env("BENCH_PLATFORM", "Portable Computing Language");
        command
    }

    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root);
        command
    }

    fn build(&self, name: &str, compiler: impl Fn(&Path) -> Result<Command>) -> Result<PathBuf> {
        let program = self.path(name);
        if !program.exists() {
            eprintln!("Building {name}");
            run(&mut compiler(&program)?)?;
        }
        Ok(program)
    }
}
