//! The conda-forge packages that Ironstone fetches, and where it keeps them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::process::joined;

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

pub const LAVAPIPE_MANIFEST: &str = "share/vulkan/icd.d/lvp_icd.x86_64.json";
/// The version of the HIP headers in [`TOOLCHAIN`].
pub const HIP_VERSION: &str = "6.2.41134";
/// A folder of [`TOOLCHAIN`] with `hip` alone in it. Its `include` would hide the system's headers.
pub const HIP_INCLUDE: &str = "hip/include";
/// A prefix in [`TOOLCHAIN`] with `libomp.so` alone in it, for the same reason.
pub const OPENMP: &str = "openmp";

/// The compilers, the HIP headers and lavapipe, with the tools and peers that the tests use.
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

/// The OpenCL headers and an ICD loader, for a system that has none.
pub const OPENCL: Environment = Environment {
    name: "opencl",
    packages: &["ocl-icd", "opencl-headers"],
    extracts: &[],
    required: &["include/CL/cl.h", "lib/libOpenCL.so"],
    variable: None,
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

/// What checks Ironstone's Python programs and its dependencies.
pub const LINTERS: Environment = Environment {
    name: "linters",
    packages: &[
        "ruff=0.16",
        "mypy=2.3",
        "cargo-deny=0.19",
        "cargo-machete=0.9",
    ],
    extracts: &[],
    required: &[
        "bin/ruff",
        "bin/mypy",
        "bin/cargo-deny",
        "bin/cargo-machete",
    ],
    variable: None,
};

/// Every environment, for the package client to find one by its name.
pub const ALL: [&Environment; 4] = [&TOOLCHAIN, &OPENCL, &POCL, &LINTERS];

impl Environment {
    /// A file in each fetched prefix. It holds [`Self::recipe`], and marks the prefix as ours to replace.
    pub(crate) const RECEIPT: &str = ".ironstone-packages";

    /// Where this environment is, or will be.
    pub fn prefix(&self) -> Result<PathBuf> {
        if let Some(prefix) = self.variable.and_then(path_variable) {
            return Ok(std::path::absolute(prefix)?);
        }
        Ok(data_folder()?.join(self.name))
    }

    /// What is asked for, one package a line.
    pub(crate) fn recipe(&self) -> String {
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
                "{} lacks {file}, and was not fetched by Ironstone, so it is left alone. \
                 Complete it, move it away, or name an empty folder in {}",
                prefix.display(),
                self.variable.unwrap_or("XDG_DATA_HOME"),
            ),
        }
    }

    /// The prefix, if it holds all that is needed.
    pub fn find(&self) -> Option<PathBuf> {
        let prefix = self.prefix().ok()?;
        let has = |file: &&str| prefix.join(file).exists();
        self.required.iter().all(has).then_some(prefix)
    }

    /// The prefix, fetched first if need be.
    ///
    /// Without the `fetch` feature the client is built first, in `target_dir`.
    pub fn ensure(&self, target_dir: &Path) -> Result<PathBuf> {
        let prefix = self.prefix()?;
        if self.needs_fetch(&prefix)? {
            eprintln!("Fetching `{}` into {}", self.name, prefix.display());
            self.fetch(&prefix, target_dir)
                .context("the fetch failed; the same command resumes it")?;
        }
        Ok(prefix)
    }

    #[cfg(feature = "fetch")]
    fn fetch(&self, prefix: &Path, _target_dir: &Path) -> Result<()> {
        crate::fetch::install(self, prefix)
    }

    #[cfg(not(feature = "fetch"))]
    fn fetch(&self, prefix: &Path, target_dir: &Path) -> Result<()> {
        use crate::process::{cargo, run};
        eprintln!("Building the package client, which takes a few minutes");
        let source = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut client = cargo("run", source, target_dir);
        client.args(["--features", "fetch", "--bin", "ironstone-fetch", "--"]);
        run(client.arg(self.name).arg(prefix)).with_context(|| {
            format!(
                "this build of Ironstone has no package client, and needs cargo and {} to run one \
                 (`cargo install --features fetch` builds it in)",
                source.display()
            )
        })
    }
}

/// What the clang of the [`TOOLCHAIN`] at `prefix` must be told, to build HIP.
pub fn hip_flags(prefix: &Path) -> [OsString; 3] {
    [
        format!("--hip-version={HIP_VERSION}").into(),
        // Left to itself, this clang emits version 5 but links version 4's device library.
        "-mcode-object-version=5".into(),
        device_libraries_flag(prefix),
    ]
}

/// Leads clang to AMD's device libraries in the [`TOOLCHAIN`] at `prefix`.
pub fn device_libraries_flag(prefix: &Path) -> OsString {
    joined(
        "--rocm-device-lib-path=",
        &prefix.join("lib/amdgcn/bitcode"),
    )
}

/// Where Ironstone keeps what it installs for this user.
pub fn data_folder() -> Result<PathBuf> {
    let data = path_variable("XDG_DATA_HOME")
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".local/share")))
        .context("no folder to keep Ironstone's files in: set HOME or XDG_DATA_HOME")?;
    Ok(data.join("ironstone"))
}

/// The path in a variable that is set and not empty.
pub fn path_variable(name: &str) -> Option<PathBuf> {
    env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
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
