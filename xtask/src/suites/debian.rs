//! A root of Debian unstable, which packages AMD's libraries and their tests.
//!
//! It is `target/suites/debian-unstable`. Making it and adding packages need root or sudo; running
//! programs in it needs neither.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use anyhow::{Context, Result};
use ironstone_xtask::process::{self, target_dir, workspace_root};
use ironstone_xtask::toolchain::Toolchain;

use super::rig::{Finished, Rig, kept_folder};

const NEEDS: &str = "this suite needs mmdebstrap, bubblewrap and Debian's archive keyring";

#[derive(Clone)]
pub struct Debian {
    root: PathBuf,
}

impl Debian {
    /// The root, made first if need be, with these packages in it.
    pub fn with(packages: &[&str]) -> Result<Self> {
        let debian = Self {
            root: kept_folder("debian-unstable", bootstrap)?,
        };
        let lock = File::create(debian.root.with_extension("lock"))?;
        lock.lock()?;
        let mut query = debian.sandbox();
        query.args(["dpkg-query", "--show", "--showformat=${db:Status-Status} "]);
        let states = Finished::of(query.args(packages)).context(NEEDS)?;
        if states.text != "installed ".repeat(packages.len()) {
            println!("Installing {} in Debian unstable", packages.join(", "));
            process::run(debian.apt_get().arg("update"))?;
            let install = ["install", "--no-install-recommends"];
            process::run(debian.apt_get().args(install).args(packages))?;
        }
        Ok(debian)
    }

    /// Where the host finds a file of the root.
    pub fn host_path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// Runs the root's `program` on `device`, as [`Rig::command`] runs the host's.
    pub fn on(&self, rig: &Rig, device: &str, program: impl AsRef<OsStr>) -> Result<Command> {
        let inner = rig.command(device, program)?;
        let mut command = self.command(rig, inner.get_program())?;
        command.args(inner.get_args()).envs(&rig.variables);
        if rig.uses_debians_compiler {
            command.env("IRONSTONE_TOOLCHAIN", "/usr");
        }
        Ok(command)
    }

    /// Runs the root's `program` without Ironstone, in the scratch folder. It sees the checkout, the
    /// user's home and Ironstone's own folders at their usual paths.
    pub fn command(&self, rig: &Rig, program: impl AsRef<OsStr>) -> Result<Command> {
        let own = [
            env::temp_dir(),
            workspace_root().into(),
            self.root.parent().unwrap_or(&self.root).canonicalize()?,
            target_dir(),
            rig.dist().root().into(),
            Toolchain::locate()?.prefix().into(),
        ];
        let named = ["HOME", "XDG_CACHE_HOME", "IRONSTONE_CACHE_DIR"];
        let named = named.iter().filter_map(env::var_os).map(PathBuf::from);
        let mut command = self.sandbox();
        for folder in named.chain(own).filter(|folder| folder.is_absolute()) {
            command.arg("--bind-try").args([&folder, &folder]);
        }
        command.arg("--chdir").arg(rig.scratch()).arg(program);
        Ok(command)
    }

    /// `bwrap`, with the root's files read-only, and the host's devices and processes.
    fn sandbox(&self) -> Command {
        let mut command = Command::new("bwrap");
        for folder in ["/bin", "/etc", "/lib", "/lib64", "/sbin", "/usr", "/var"] {
            command.arg("--ro-bind").arg(self.host_path(folder));
            command.arg(folder);
        }
        for folder in ["/dev", "/proc", "/sys"] {
            command.args(["--dev-bind", folder, folder]);
        }
        command.args(["--dir", "/tmp", "--die-with-parent"]);
        command.args(["--setenv", "PATH", "/usr/bin:/usr/sbin"]);
        command
    }

    fn apt_get(&self) -> Command {
        let mut command = as_root("bwrap");
        command.arg("--bind").arg(&self.root).arg("/");
        for file in ["/etc/hosts", "/etc/resolv.conf"] {
            command.args(["--ro-bind-try", file, file]);
        }
        command.args(["--dev", "/dev", "--proc", "/proc", "--cap-add", "ALL"]);
        command.args(["--setenv", "DEBIAN_FRONTEND", "noninteractive"]);
        command.args(["--unsetenv", "TMPDIR", "apt-get", "-qq"]);
        command
    }
}

/// Takes the mirror and the download settings of the host's apt, if it has one.
fn bootstrap(root: &Path) -> Result<()> {
    let output = |program: &str, arguments: &[&str]| {
        process::output(Command::new(program).args(arguments)).unwrap_or_default()
    };
    let mirrors = ["indextargets", "--format=$(REPO_URI)", "Label: Debian"];
    let mirrors = output("apt-get", &mirrors);
    let settings = output("apt-config", &["dump", "--no-empty", "Acquire"]);
    let settings = (settings.lines()).filter(|line| !line.starts_with("Acquire::IndexTargets"));
    let mut command = as_root("mmdebstrap");
    command.args(["--variant=apt", "--dpkgopt=force-unsafe-io"]);
    command.args(settings.map(|line| format!("--aptopt={line}")));
    let target = iter::once(OsString::from(root)).chain(mirrors.lines().next().map(Into::into));
    process::run(command.arg("unstable").args(target)).context(NEEDS)
}

fn as_root(program: &str) -> Command {
    if fs::metadata("/proc/self").is_ok_and(|process| process.uid() == 0) {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}
