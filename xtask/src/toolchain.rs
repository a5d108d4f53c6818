//! The fetched toolchain, as the demo, the tests and the benchmark use it.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
pub use ironstone_setup::environment::hip_flags;
use ironstone_setup::environment::{LAVAPIPE_MANIFEST, POCL, TOOLCHAIN, path_variable};
use ironstone_setup::process::joined;

use crate::process::target_dir;

/// The prefix of [`POCL`], fetched first if need be. It also holds the OpenCL headers and an ICD loader.
pub fn pocl() -> Result<PathBuf> {
    POCL.ensure(&target_dir())
}

/// Where tests find the fetched toolchain, when `IRONSTONE_TOOLCHAIN` names another for them to test.
pub const TEST_TOOLCHAIN_VARIABLE: &str = "IRONSTONE_TEST_TOOLCHAIN";

/// A prefix of [`TOOLCHAIN`] with every part.
#[derive(Debug, Clone)]
pub struct Toolchain {
    prefix: PathBuf,
}

impl Toolchain {
    /// The toolchain, fetched first if need be.
    pub fn ensure() -> Result<Self> {
        Ok(Self {
            prefix: TOOLCHAIN.ensure_with(TOOLCHAIN.optional, &target_dir())?,
        })
    }

    /// The toolchain as it is. Tests use this: they fail without one, and never download.
    pub fn locate() -> Result<Self> {
        let prefix =
            path_variable(TEST_TOOLCHAIN_VARIABLE).map_or_else(|| TOOLCHAIN.prefix(), Ok)?;
        ensure!(
            !TOOLCHAIN.needs_fetch(&prefix, TOOLCHAIN.optional)?,
            "no toolchain in {}: `cargo xtask setup` fetches it",
            prefix.display()
        );
        Ok(Self { prefix })
    }

    pub fn prefix(&self) -> &Path {
        &self.prefix
    }

    /// The value of `VK_DRIVER_FILES` that makes lavapipe the only Vulkan driver.
    pub fn lavapipe_manifest(&self) -> PathBuf {
        self.prefix.join(LAVAPIPE_MANIFEST)
    }

    /// clang, set up to build `source` for `isa` into the HIP 6 program `output`. More flags may be added.
    ///
    /// Like real programs, the result has a `DT_RPATH` that leads to AMD's own `libamdhip64`.
    pub fn hip_compiler(&self, source: &Path, isa: &str, output: &Path) -> Command {
        let mut clang = hip_compiler(
            &self.prefix.join("bin/clang++"),
            &self.prefix,
            source,
            isa,
            output,
        );
        clang.args(hip_flags(&self.prefix));
        clang
    }
}

/// An installed ROCm that can build HIP programs, and compile for Ironstone.
#[derive(Debug, Clone)]
pub struct Rocm {
    root: PathBuf,
}

impl Rocm {
    /// Looks in `$ROCM_PATH`, then in `/opt/rocm`.
    pub fn find() -> Option<Self> {
        let required = [
            "llvm/bin/clang++",
            "include/hip/hip_runtime.h",
            "lib/libamdhip64.so",
            "lib/libamd_comgr.so",
        ];
        let mut roots = path_variable("ROCM_PATH")
            .into_iter()
            .chain([PathBuf::from("/opt/rocm")]);
        let root = roots.find(|root| required.iter().all(|file| root.join(file).exists()))?;
        Some(Self { root })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// As [`Toolchain::hip_compiler`], with ROCm's clang and headers.
    pub fn hip_compiler(&self, source: &Path, isa: &str, output: &Path) -> Command {
        hip_compiler(
            &self.root.join("llvm/bin/clang++"),
            &self.root,
            source,
            isa,
            output,
        )
    }
}

fn hip_compiler(clang: &Path, root: &Path, source: &Path, isa: &str, output: &Path) -> Command {
    let libraries = root.join("lib");
    let mut command = Command::new(clang);
    command
        .args(["-O2", "-std=c++17", &format!("--offload-arch={isa}")])
        .arg(joined("--rocm-path=", root))
        .args(["-x", "hip"])
        .arg(source)
        .arg("-o")
        .arg(output)
        .arg(joined("-L", &libraries))
        .args(["-lamdhip64", "-Wl,--disable-new-dtags", "-Xlinker"])
        .arg(joined("-rpath=", &libraries));
    command
}
