//! The folder in which the benchmark's programs are built and run.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use ironstone_xtask::process::{run, workspace_root};
use ironstone_xtask::toolchain::{Toolchain, pocl};

use super::Runtime;

const SOURCE: &str = "cases.cpp";
const OPENCL: &str = "bench-opencl";
const HIP: &str = "bench-hip";
const CUDA: &str = "bench-cuda";

const RUN_SCRIPT: &str = r#"#!/bin/sh
here=$(dirname "$0")
exec "$here/xtask" bench --packaged "$here" "$@"
"#;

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
            let (text, copy) = (fs::read(source.path())?, root.join(source.file_name()));
            if fs::read(&copy).ok().as_ref() == Some(&text) {
                continue;
            }
            let programs = [OPENCL, HIP, CUDA].map(|name| root.join(name));
            (programs.iter().filter(|path| path.exists())).try_for_each(fs::remove_file)?;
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
        self.build_hip()?;
        let mut copy = Command::new("cp");
        run(copy.arg("-RPT").arg(&self.dist).arg(self.root.join("dist")))?;
        fs::copy(std::env::current_exe()?, self.root.join("xtask"))?;
        let script = self.root.join("run");
        fs::write(&script, RUN_SCRIPT)?;
        fs::set_permissions(&script, fs::Permissions::from_mode(0o755))?;
        Ok(script)
    }

    pub fn build_hip(&self) -> Result<()> {
        self.build(HIP, |source, program| {
            let mut clang = Toolchain::ensure()?.hip_compiler(source, "gfx1030", program);
            clang.arg("-O3");
            Ok(clang)
        })
    }

    pub fn build_opencl(&self) -> Result<()> {
        self.build(OPENCL, |source, program| {
            let (pocl, toolchain) = (pocl()?, Toolchain::ensure()?);
            let mut clang = Command::new(toolchain.prefix().join("bin/clang++"));
            clang
                .args(["-O2", "-std=c++17", "-o"])
                .args([program, source]);
            clang.arg("-idirafter").arg(pocl.join("include"));
            clang.arg(pocl.join("lib/libOpenCL.so.1"));
            (clang.args(["-Xlinker", "-rpath", "-Xlinker"])).arg(pocl.join("lib"));
            Ok(clang)
        })
    }

    pub fn hip_on_ironstone(&self) -> Runtime<'_> {
        self.on_ironstone("vulkan", HIP)
    }

    pub fn opencl_on_ironstone(&self) -> Runtime<'_> {
        self.on_ironstone("cpu", OPENCL)
    }

    pub fn opencl_on_pocl(&self) -> Result<Runtime<'_>> {
        let vendors = pocl()?.join("etc/OpenCL/vendors");
        Ok(Box::new(move || {
            let mut command = self.command(&self.root.join(OPENCL));
            command.env("OCL_ICD_VENDORS", &vendors);
            command.env("BENCH_PLATFORM", "Portable Computing Language");
            command
        }))
    }

    pub fn cuda(&self) -> Result<Runtime<'_>> {
        self.build(CUDA, |source, program| {
            let mut nvcc = Command::new("nvcc");
            nvcc.args(["-O3", "-std=c++17", "-arch=native", "-x", "cu", "-o"]);
            nvcc.args([program, source]);
            Ok(nvcc)
        })
        .context("CUDA is the peer on a GPU; without it, pass --no-peer")?;
        Ok(Box::new(|| self.command(&self.root.join(CUDA))))
    }

    fn on_ironstone(&self, device: &'static str, program: &'static str) -> Runtime<'_> {
        Box::new(move || {
            let mut command = self.command(&self.dist.join("bin/ironstone"));
            command.args(["run", "--device", device, "--"]);
            command.arg(self.root.join(program));
            command
        })
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.root);
        command
    }

    fn build(&self, name: &str, compiler: impl Fn(&Path, &Path) -> Result<Command>) -> Result<()> {
        let program = self.root.join(name);
        if program.exists() {
            return Ok(());
        }
        eprintln!("Building {name}");
        run(&mut compiler(&self.root.join(SOURCE), &program)?)
    }
}
