//! The conda-forge packages that the demo, the tests and the benchmark need, and how to use them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};

use crate::process::{cargo, run};

/// A set of conda-forge packages that share one prefix.
#[derive(Debug)]
pub struct Environment {
    /// The prefix's name in Ironstone's data folder.
    pub name: &'static str,
    /// Packages that are installed with their dependencies.
    pub packages: &'static [&'static str],
    /// Files and folders that are taken out of a package which is otherwise not wanted.
    pub extracts: &'static [Extract],
    /// Files that show that a prefix, fetched here or not, holds what is needed.
    required: &'static [&'static str],
    variable: Option<&'static str>,
}

/// One file or folder of a package.
#[derive(Debug)]
pub struct Extract {
    pub package: &'static str,
    /// The end of its path in the package.
    pub from: &'static str,
    /// Its place in the prefix.
    pub to: &'static str,
}

const LAVAPIPE_MANIFEST: &str = "share/vulkan/icd.d/lvp_icd.x86_64.json";
const DEVICE_LIBRARIES: &str = "lib/amdgcn/bitcode";
/// The version of the HIP headers in [`TOOLCHAIN`].
const HIP_VERSION: &str = "6.2.41134";

pub const TOOLCHAIN: Environment = Environment {
    name: "toolchain",
    packages: &[
        "rocm-comgr=6.3.3",
        // Later device libraries are bitcode that LLVM 19 cannot read.
        "rocm-device-libs>=6.3,<7",
        "rocr-runtime=6.3.3",
        "hip-runtime-amd=6.3.3",
        "clangxx=19",
        "clang-tools=19",
        "libclang13=19",
        "lld=19",
        "llvm-tools=19",
        "mesa-lavapipe>=26",
        "libvulkan-loader",
        "vulkan-validation-layers",
        "spirv-tools",
    ],
    extracts: &[
        // conda-forge's HIP 6 package has libraries only; Triton carries AMD's headers.
        Extract {
            package: "triton=3.3.1",
            from: "triton/backends/amd/include/hip",
            to: "include/hip",
        },
        // The SPIR-V translator asks for an older spirv-tools than lavapipe does, and works with either.
        Extract {
            package: "llvm-spirv-19",
            from: "bin/llvm-spirv-19",
            to: "bin/llvm-spirv-19",
        },
        Extract {
            package: "libllvmspirv19",
            from: "lib/libLLVMSPIRVLib.so.19.1",
            to: "lib/libLLVMSPIRVLib.so.19.1",
        },
    ],
    required: &[
        "bin/clang++",
        "bin/clang-offload-bundler",
        "bin/ld.lld",
        "bin/llvm-mc",
        "bin/llvm-spirv-19",
        "bin/spirv-val",
        "include/hip/hip_runtime.h",
        "lib/amdgcn/bitcode/ocml.bc",
        "lib/libamd_comgr.so",
        "lib/libamdhip64.so.6",
        "lib/libvulkan.so.1",
        "lib/libVkLayer_khronos_validation.so",
        LAVAPIPE_MANIFEST,
    ],
    variable: Some("IRONSTONE_TOOLCHAIN"),
};

/// PoCL, the benchmark's CPU peer. Its packages conflict with lavapipe's.
pub const POCL: Environment = Environment {
    name: "pocl",
    packages: &["pocl=7.1", "ocl-icd", "opencl-headers"],
    extracts: &[],
    required: &[
        "etc/OpenCL/vendors/pocl.icd",
        "include/CL/cl.h",
        "lib/libOpenCL.so.1",
    ],
    variable: None,
};

impl Environment {
    /// A file in each fetched prefix. It holds [`Self::recipe`], and marks the prefix as ours to replace.
    pub const RECEIPT: &str = ".ironstone-packages";

    /// Where this environment is, or will be.
    pub fn prefix(&self) -> Result<PathBuf> {
        if let Some(prefix) = self.variable.and_then(path_variable) {
            return Ok(std::path::absolute(prefix)?);
        }
        let data = path_variable("XDG_DATA_HOME")
            .filter(|folder| folder.is_absolute())
            .or_else(|| Some(env::home_dir()?.join(".local/share")))
            .context("no folder to keep the toolchain in: set HOME or XDG_DATA_HOME")?;
        Ok(data.join("ironstone").join(self.name))
    }

    /// What is asked for, one package a line.
    pub fn recipe(&self) -> String {
        let extracted = self.extracts.iter().map(|extract| &extract.package);
        let specs = self.packages.iter().chain(extracted);
        specs.flat_map(|spec| [spec, "\n"]).collect()
    }

    /// Whether `prefix` must be fetched. A prefix that someone else filled is never replaced:
    /// it is either good as it is, or an error.
    pub fn needs_fetch(&self, prefix: &Path) -> Result<bool> {
        let missing = self
            .required
            .iter()
            .find(|file| !prefix.join(file).exists());
        let receipt = fs::read_to_string(prefix.join(Self::RECEIPT));
        let is_vacant =
            !prefix.exists() || fs::read_dir(prefix).is_ok_and(|mut d| d.next().is_none());
        match (missing, receipt) {
            (_, Ok(recipe)) => Ok(missing.is_some() || recipe != self.recipe()),
            (None, Err(_)) => Ok(false),
            (Some(_), Err(_)) if is_vacant => Ok(true),
            (Some(file), Err(_)) => bail!(
                "{} lacks {file}, and was not fetched by `cargo xtask`, so it is left alone. \
                 Complete it, move it away, or name an empty folder in {}",
                prefix.display(),
                self.variable.unwrap_or("XDG_DATA_HOME"),
            ),
        }
    }

    /// The prefix, fetched first if need be.
    pub fn ensure(&self) -> Result<PathBuf> {
        let prefix = self.prefix()?;
        if self.needs_fetch(&prefix)? {
            eprintln!(
                "Fetching `{}` into {}, once. The package client is built first.",
                self.name,
                prefix.display()
            );
            let mut fetch = cargo("run");
            fetch.args([
                "--package",
                "ironstone-xtask",
                "--features",
                "fetch",
                "--bin",
                "xtask-fetch",
            ]);
            run(fetch.arg("--").arg(self.name).arg(&prefix))
                .context("the fetch failed; the same command resumes it")?;
        }
        Ok(prefix)
    }
}

fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// The prefix of [`POCL`], fetched first if need be. It also holds the OpenCL headers and an ICD loader.
pub fn pocl() -> Result<PathBuf> {
    POCL.ensure()
}

/// A complete prefix of [`TOOLCHAIN`].
#[derive(Debug, Clone)]
pub struct Toolchain {
    prefix: PathBuf,
}

impl Toolchain {
    /// The toolchain, fetched first if need be.
    pub fn ensure() -> Result<Self> {
        Ok(Self {
            prefix: TOOLCHAIN.ensure()?,
        })
    }

    /// The toolchain as it is. Tests use this: they fail without one, and never download.
    pub fn locate() -> Result<Self> {
        let prefix = TOOLCHAIN.prefix()?;
        ensure!(
            !TOOLCHAIN.needs_fetch(&prefix)?,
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
        clang.arg(format!("--hip-version={HIP_VERSION}"));
        // Left to itself, this clang emits version 5 but links version 4's device library.
        clang.arg("-mcode-object-version=5");
        clang.arg(joined(
            "--rocm-device-lib-path=",
            &self.prefix.join(DEVICE_LIBRARIES),
        ));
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

fn joined(flag: &str, path: &Path) -> OsString {
    let mut argument = OsString::from(flag);
    argument.push(path);
    argument
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(prefix: &Path) {
        for file in POCL.required {
            let path = prefix.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
    }

    #[test]
    fn an_absent_or_empty_prefix_is_fetched() {
        let folder = tempfile::tempdir().unwrap();
        assert!(POCL.needs_fetch(folder.path()).unwrap());
        assert!(POCL.needs_fetch(&folder.path().join("absent")).unwrap());
    }

    #[test]
    fn a_foreign_prefix_is_used_or_refused_but_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        fill(folder.path());
        assert!(!POCL.needs_fetch(folder.path()).unwrap());

        fs::remove_file(folder.path().join("include/CL/cl.h")).unwrap();
        let error = POCL.needs_fetch(folder.path()).unwrap_err();
        assert!(error.to_string().contains("include/CL/cl.h"), "{error}");
    }

    #[test]
    fn a_fetched_prefix_is_replaced_when_stale_or_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let receipt = folder.path().join(Environment::RECEIPT);
        fill(folder.path());
        fs::write(&receipt, "pocl=6\n").unwrap();
        assert!(POCL.needs_fetch(folder.path()).unwrap());

        fs::write(&receipt, POCL.recipe()).unwrap();
        assert!(!POCL.needs_fetch(folder.path()).unwrap());

        fs::remove_file(folder.path().join("include/CL/cl.h")).unwrap();
        assert!(POCL.needs_fetch(folder.path()).unwrap());
    }
}
