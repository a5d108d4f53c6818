//! What a suite's cases are made of, and what they run their programs with.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::{self, target_dir};
use ironstone_xtask::toolchain::pocl;
use tempfile::TempDir;

use super::batch::Batch;

/// The name, among devices, of the peer for OpenCL on the CPU.
pub const POCL: &str = "pocl";

/// The name, among devices, of the CPU under `run --check`, where any report fails a case.
const CHECKED: &str = "check";

pub const NUMPY: &str = "numpy==2.4.6";

/// A program that takes longer has hung.
pub const TIME_LIMIT: Duration = Duration::from_mins(30);

pub enum Outcome {
    Pass,
    /// It does not apply to the device.
    Skip,
    /// With what it printed.
    Fail(String),
}

/// Runs a case on a device. An error means that it could not be tried.
type RunAlone = dyn Fn(&Rig, &str) -> Result<Outcome>;

pub enum Run {
    Alone(Box<RunAlone>),
    /// In one process with its neighbours of the same batch.
    InBatch(Rc<dyn Batch>),
}

pub struct Case {
    pub name: String,
    pub run: Run,
}

impl Case {
    pub fn new(
        name: impl Into<String>,
        run: impl Fn(&Rig, &str) -> Result<Outcome> + 'static,
    ) -> Self {
        Self {
            name: name.into(),
            run: Run::Alone(Box::new(run)),
        }
    }

    pub fn in_batch(name: String, batch: &Rc<dyn Batch>) -> Self {
        let run = Run::InBatch(batch.clone());
        Self { name, run }
    }
}

/// How a program ended.
pub struct Finished {
    pub success: bool,
    /// Its output, its errors, and any status but success.
    pub text: String,
}

impl Finished {
    pub fn of(command: &mut Command) -> Result<Self> {
        let output = (command.stdin(Stdio::null()).output())
            .with_context(|| format!("cannot start {:?}", command.get_program()))?;
        let success = output.status.success();
        let mut text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into();
        if !success {
            text = format!("{text}{}", output.status);
        }
        Ok(Self { success, text })
    }

    /// It passes if it succeeded and printed `evidence`.
    pub fn expect(self, evidence: &str) -> Outcome {
        match self.success && self.text.contains(evidence) {
            true => Outcome::Pass,
            false => Outcome::Fail(self.text),
        }
    }
}

pub struct Rig {
    dist: Dist,
    scratch: TempDir,
    /// The ISA that devices present, unless they choose.
    pub isa: Option<String>,
    /// Whether programs in the root of Debian unstable build their kernels with its own compiler.
    pub uses_debians_compiler: bool,
    /// What programs on a device get in their environment.
    pub variables: BTreeMap<&'static str, PathBuf>,
}

impl Rig {
    pub fn new(dist: Dist) -> Result<Self> {
        let scratch = tempfile::tempdir()?;
        Ok(Self {
            dist,
            scratch,
            isa: None,
            uses_debians_compiler: false,
            variables: BTreeMap::new(),
        })
    }

    pub fn dist(&self) -> &Dist {
        &self.dist
    }

    /// A folder that lasts for this run.
    pub fn scratch(&self) -> &Path {
        self.scratch.path()
    }

    /// A command that runs `program` on `device`, in the scratch folder, under a time limit.
    pub fn command(&self, device: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        let mut command = Command::new("timeout");
        command.args(["--foreground", &TIME_LIMIT.as_secs().to_string()]);
        if device == POCL {
            let vendors = pocl()?.join("etc/OpenCL/vendors");
            command.env("OCL_ICD_VENDORS", vendors);
        } else {
            command.arg(self.dist.ironstone().get_program()).arg("run");
            match device {
                CHECKED => command.arg("--check"),
                _ => command.args(["--device", device]),
            };
            command.args(self.isa.iter().flat_map(|isa| ["--isa", isa]));
            command.arg("--");
        }
        command.arg(program).current_dir(self.scratch());
        command.envs(&self.variables);
        Ok(command)
    }

    /// As [`Self::command`], for Python with the packages that [`python_packages`] installed.
    pub fn python(&self, device: &str, packages: &Path) -> Result<Command> {
        let mut command = self.command(device, "python3")?;
        command.env("PYTHONPATH", packages);
        Ok(command)
    }
}

/// The folder `target/suites/NAME`, which `fill` makes if no earlier run has.
pub fn kept_folder(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let parent = target_dir().join("suites");
    let folder = parent.join(name);
    if !folder.exists() {
        std::fs::create_dir_all(&parent)?;
        let partial = tempfile::tempdir_in(&parent)?;
        fill(partial.path())?;
        std::fs::rename(partial.keep(), &folder)?;
    }
    Ok(folder)
}

pub fn pip(subcommand: &str) -> Command {
    let mut command = Command::new("python3");
    command.args(["-m", "pip", subcommand, "--quiet"]);
    command
}

/// A folder with these packages of PyPI, each as `NAME==VERSION`, installed once.
pub fn python_packages(packages: &[&str]) -> Result<PathBuf> {
    kept_folder(&packages.join("+"), |folder| {
        process::run(pip("install").arg("--target").arg(folder).args(packages))
            .context("this suite needs Python 3 with pip")
    })
}

/// The files of a Debian package, which must be installed.
pub fn debian_files(package: &str) -> Result<Vec<PathBuf>> {
    let list = Finished::of(Command::new("dpkg-query").args(["--listfiles", package]))?;
    ensure!(list.success, "this suite needs Debian's package {package}");
    Ok(list.text.lines().map(PathBuf::from).collect())
}
