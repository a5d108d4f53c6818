//! The packaged product: a relocatable tree of `bin`, `lib` and `etc/OpenCL/vendors`.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Result, anyhow, ensure};
use ironstone_setup::tree;

use crate::process::{cargo, run, target_dir, workspace_root};

/// Tells the tests of a tree that is up to date, which spares each of them a call to cargo.
pub const DIST_VARIABLE: &str = "IRONSTONE_TEST_DIST";

/// How the product is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Profile {
    /// Unoptimised, into `target/dist-dev`.
    Dev,
    /// Optimised, into `target/dist`.
    Release,
}

impl Profile {
    /// Cargo's name for it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::Release => "release",
        }
    }

    /// Where cargo builds it, and where it is packaged.
    fn folders(self) -> [PathBuf; 2] {
        let names = match self {
            Self::Dev => ["debug", "dist-dev"],
            Self::Release => ["release", "dist"],
        };
        names.map(|name| target_dir().join(name))
    }
}

/// A packaged tree.
#[derive(Clone, Debug)]
pub struct Dist {
    root: PathBuf,
}

impl Dist {
    /// Compiles the product and packages it.
    pub fn build(profile: Profile) -> Result<Self> {
        Self::build_with(profile, &[])
    }

    /// As [`build`](Self::build), with the package client that `ironstone setup` needs elsewhere.
    pub fn build_standalone(profile: Profile) -> Result<Self> {
        Self::build_with(profile, &["--features", "fetch"])
    }

    fn build_with(profile: Profile, options: &[&str]) -> Result<Self> {
        run(cargo("build")
            .args(["--package", "ironstone-cli", "--profile", profile.name()])
            .args(options))?;
        Self::package(profile)
    }

    /// The tree at `root` if one is named, or else a fresh optimised build.
    pub fn at_or_release(root: Option<&Path>) -> Result<Self> {
        let Some(root) = root else {
            return Self::build(Profile::Release);
        };
        ensure!(
            root.join("bin/ironstone").exists(),
            "{} is not a tree that `cargo xtask dist` made",
            root.display()
        );
        Ok(Self {
            root: root.canonicalize()?,
        })
    }

    /// The tree that `cargo xtask test` made, or else a development build, made once.
    pub fn for_tests() -> Result<Self> {
        static DIST: OnceLock<Result<Dist>> = OnceLock::new();
        let dist = DIST.get_or_init(|| match env::var_os(DIST_VARIABLE) {
            Some(root) => Ok(Self { root: root.into() }),
            None => Self::build(Profile::Dev),
        });
        dist.as_ref().cloned().map_err(|error| anyhow!("{error:#}"))
    }

    /// Packages what cargo has already built, unless the tree is up to date.
    pub fn package(profile: Profile) -> Result<Self> {
        let [built, root] = profile.folders();
        tree::assemble(&built.join("ironstone"), &root)?;
        Ok(Self { root })
    }

    /// Writes the tree and the licences to `folder`, as a `.tar.gz` that holds one folder.
    pub fn archive(&self, folder: &Path) -> Result<PathBuf> {
        let (version, machine) = (env!("CARGO_PKG_VERSION"), env::consts::ARCH);
        let name = format!("ironstone-{version}-{machine}-linux");
        let archive = folder.join(format!("{name}.tar.gz"));
        let partial = archive.with_added_extension("partial");
        run(Command::new("tar")
            .args(["--create", "--gzip", "--force-local", "--file"])
            .arg(&partial)
            .args(["--sort=name", "--owner=0", "--group=0", "--mode=go=rX"])
            // `S` leaves the targets of links alone.
            .arg(format!("--transform=s,^,{name}/,S"))
            .arg("--directory")
            .arg(&self.root)
            .args(["bin", "etc", "lib", "--directory"])
            .arg(workspace_root())
            .args(["LICENSE-APACHE", "LICENSE-MIT"]))?;
        fs::rename(partial, &archive)?;
        Ok(archive)
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The `ironstone` command.
    pub fn ironstone(&self) -> Command {
        Command::new(self.root.join("bin/ironstone"))
    }

    /// `ironstone run --device DEVICE -- PROGRAM`. The program's arguments may be added.
    pub fn run(&self, device: &str, program: impl AsRef<OsStr>) -> Command {
        let mut command = self.ironstone();
        command.args(["run", "--device", device, "--"]).arg(program);
        command
    }
}
