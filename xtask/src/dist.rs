//! The packaged product: a relocatable tree of `bin`, `lib` and `etc/OpenCL/vendors`.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, io};

use anyhow::{Context, Result, anyhow, ensure};

use crate::process::{cargo, run, target_dir, workspace_root};

/// Tells the tests of a tree that is up to date, which spares each of them a call to cargo.
pub const DIST_VARIABLE: &str = "IRONSTONE_TEST_DIST";

const OPENCL_LIBRARY: &str = "libironstone_opencl.so";

/// One file of the tree.
struct Part {
    package: &'static str,
    /// What cargo calls it.
    built: &'static str,
    /// Its place in the tree.
    path: &'static str,
    /// A version script. Rust cannot give symbols versions, so `built` is then a static library.
    exports: Option<&'static str>,
    /// Other names for it in the same folder.
    aliases: &'static [&'static str],
}

impl Part {
    const fn copied(package: &'static str, built: &'static str, path: &'static str) -> Self {
        Self {
            package,
            built,
            path,
            exports: None,
            aliases: &[],
        }
    }
}

const PARTS: &[Part] = &[
    Part::copied(
        "ironstone-frontend-hip",
        "libironstone_hip.so",
        "lib/libironstone_hip.so",
    ),
    Part::copied(
        "ironstone-compiler",
        "ironstone-compiler-worker",
        "lib/ironstone/ironstone-compiler-worker",
    ),
    Part::copied("ironstone-cli", "ironstone", "bin/ironstone"),
    Part::copied(
        "ironstone-frontend-opencl",
        OPENCL_LIBRARY,
        "lib/libironstone_opencl.so",
    ),
    Part::copied(
        "ironstone-cli",
        "libironstone_audit.so",
        "lib/ironstone/libironstone_audit.so",
    ),
    // In a folder of its own, so that it never stands in for AMD's runtime unasked.
    Part {
        package: "ironstone-hsa-cpu-library",
        built: "libhsa_runtime64.a",
        path: "lib/hsa-cpu/libhsa-runtime64.so.1",
        exports: Some("hsa-cpu/library/exports.map"),
        aliases: &["libhsa-runtime64.so"],
    },
];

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
        let packages = PARTS.iter().flat_map(|part| ["--package", part.package]);
        run(cargo("build")
            .args(["--profile", profile.name()])
            .args(packages))?;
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

    /// Packages what cargo has already built, redoing only the files that are out of date.
    pub fn package(profile: Profile) -> Result<Self> {
        let [built, root] = profile.folders();
        let lock = File::create(built.join(".dist-lock"))?;
        lock.lock()?;
        for part in PARTS {
            install(part, &built, &root)
                .with_context(|| format!("cannot package {}", part.path))?;
        }
        crate::hip_libraries::link(&root.join("lib"))?;
        // A bare name keeps the tree relocatable: the dynamic loader finds the library.
        let vendors = root.join("etc/OpenCL/vendors");
        fs::create_dir_all(&vendors)?;
        fs::write(built.join("ironstone.icd"), format!("{OPENCL_LIBRARY}\n"))?;
        fs::rename(built.join("ironstone.icd"), vendors.join("ironstone.icd"))?;
        Ok(Self { root })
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

fn install(part: &Part, built: &Path, root: &Path) -> Result<()> {
    let source = built.join(part.built);
    let exports = part.exports.map(|script| workspace_root().join(script));
    let path = root.join(part.path);
    let (folder, name) = path
        .parent()
        .zip(path.file_name())
        .context("no file name")?;
    fs::create_dir_all(folder)?;

    let modified = |file: &Path| fs::metadata(file).and_then(|metadata| metadata.modified());
    let newest_input = modified(&source)?.max(modified(exports.as_ref().unwrap_or(&source))?);
    if !modified(&path).is_ok_and(|time| time > newest_input) {
        // Renaming leaves programs that are running from the old file undisturbed.
        let partial = path.with_added_extension("partial");
        match exports {
            Some(exports) => link_shared(&source, &exports, name, &partial)?,
            None => drop(fs::copy(&source, &partial)?),
        }
        fs::rename(&partial, &path)?;
    }
    for alias in part.aliases {
        match symlink(name, folder.join(alias)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            result => result?,
        }
    }
    Ok(())
}

fn link_shared(archive: &Path, exports: &Path, soname: &OsStr, output: &Path) -> Result<()> {
    run(Command::new("cc")
        .args(["-shared", "-o"])
        .arg(output)
        .args(["-Xlinker", "-soname", "-Xlinker"])
        .arg(soname)
        .args(["-Xlinker", "--version-script", "-Xlinker"])
        .arg(exports)
        .arg("-Wl,--whole-archive")
        .arg(archive)
        // `nodelete`: the runtime's threads and exit handlers outlive a `dlclose`.
        .arg("-Wl,--no-whole-archive,--gc-sections,-Bsymbolic,-z,nodelete,-z,defs,-z,noexecstack")
        .args(["-ldl", "-lpthread", "-lm", "-lrt", "-lutil"]))
}
