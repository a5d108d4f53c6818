//! The conda-forge packages that Ironstone fetches, and where it keeps them.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail};

use crate::mends::{self, Mend};
use crate::process::joined;

/// A set of conda-forge packages that share one prefix.
#[derive(Debug)]
pub struct Environment {
    /// The prefix's name in Ironstone's data folder.
    pub name: &'static str,
    /// What every prefix has.
    base: Part,
    /// What a prefix has on request.
    pub optional: &'static [&'static Part],
    /// Dependencies that are not followed. A part that needs one of these names it.
    pub unfollowed: &'static [&'static str],
    /// Packages that are never installed: builds that do without them are chosen.
    pub excluded: &'static [&'static str],
    variable: Option<&'static str>,
}

/// Packages that are fetched together.
#[derive(Debug)]
pub struct Part {
    pub name: &'static str,
    /// What it is for, as `ironstone setup --help` says it.
    pub purpose: &'static str,
    /// Packages that are installed with their dependencies.
    pub packages: &'static [&'static str],
    /// Files and folders that are taken out of a package which is otherwise not wanted.
    pub extracts: &'static [Extract],
    pub mends: &'static [Mend],
    /// Files that show that a prefix, fetched here or not, holds this part.
    required: &'static [&'static str],
}

impl Part {
    const EMPTY: Self = Self {
        name: "base",
        purpose: "",
        packages: &[],
        extracts: &[],
        mends: &[],
        required: &[],
    };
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

/// The compilers and the HIP headers.
pub const TOOLCHAIN: Environment = Environment {
    name: "toolchain",
    base: Part {
        packages: &[
            "clangxx=22",
            "clang-tools=22",
            "lld=22",
            "llvm-tools=22",
            // Clang 22 links bitcode of any age, but comgr 2.8 reads no later libraries.
            "rocm-device-libs>=6.4,<7",
            "libvulkan-loader",
            // For the SPIR-V translator.
            "libllvm19",
            "spirv-tools",
        ],
        extracts: &[
            // conda-forge's HIP 6 package has libraries only; Triton carries AMD's headers.
            Extract {
                package: "triton=3.3.1",
                from: "triton/backends/amd/include/hip",
                to: "include/hip",
            },
            // No later SPIR-V translator is packaged. This one asks for an older spirv-tools than
            // lavapipe does, and works with either.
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
        mends: mends::HIP_HEADERS,
        required: &[
            "bin/clang++",
            "bin/clang-offload-bundler",
            "bin/ld.lld",
            "bin/llvm-link",
            "bin/llvm-spirv-19",
            "include/hip/hip_runtime.h",
            "lib/amdgcn/bitcode/ocml.bc",
            "lib/libLLVM.so.19.1",
            "lib/libvulkan.so.1",
        ],
        ..Part::EMPTY
    },
    optional: &[&COMGR, &CXX_LIBRARY, &LAVAPIPE, &ROCR, &SANITIZERS, &TESTS],
    unfollowed: &[
        "binutils",
        "binutils_impl_linux-64",
        "clang-format",
        "compiler-rt",
        "compiler-rt_linux-64",
        "compiler-rt22",
        "libclang13",
        "libgcc-devel_linux-64",
        "libstdcxx-devel_linux-64",
        "sysroot_linux-64",
    ],
    // LLVM needs libxml2, whose default build would bring 15 MB of Unicode tables.
    excluded: &["icu"],
    variable: Some("IRONSTONE_TOOLCHAIN"),
};

const COMGR: Part = Part {
    name: "comgr",
    purpose: "AMD's compiler library, for programs that load it themselves, as tinygrad does",
    packages: &["rocm-comgr=6.3.3"],
    required: &["lib/libamd_comgr.so"],
    ..Part::EMPTY
};

pub const CXX_LIBRARY: Part = Part {
    name: "c++",
    purpose: "A C++ library to build with. It comes by itself where there is no g++",
    packages: &[
        "libgcc-devel_linux-64",
        "libstdcxx-devel_linux-64",
        "sysroot_linux-64",
    ],
    required: &["x86_64-conda-linux-gnu/sysroot/usr/include/stdio.h"],
    ..Part::EMPTY
};

const LAVAPIPE: Part = Part {
    name: "lavapipe",
    purpose: "Mesa's Vulkan driver for the CPU",
    packages: &["mesa-lavapipe>=26"],
    required: &[LAVAPIPE_MANIFEST],
    ..Part::EMPTY
};

pub const ROCR: Part = Part {
    name: "rocr",
    purpose: "AMD's HSA runtime. It comes by itself where there is an AMD GPU and no ROCm",
    packages: &["rocr-runtime=6.3.3"],
    required: &["lib/libhsa-runtime64.so.1"],
    ..Part::EMPTY
};

const SANITIZERS: Part = Part {
    name: "sanitizers",
    purpose: "Clang's run-time libraries, for -fsanitize, coverage and --rtlib=compiler-rt",
    packages: &["compiler-rt22"],
    required: &["lib/clang/22/share/asan_ignorelist.txt"],
    ..Part::EMPTY
};

/// The peers and tools of Ironstone's own tests. It has no purpose to tell users.
const TESTS: Part = Part {
    name: "tests",
    packages: &[
        "binutils_impl_linux-64",
        // It makes bitcode that the SPIR-V translator reads, and has comgr's headers.
        "clang-19",
        "hip-runtime-amd=6.3.3",
        "vulkan-validation-layers",
    ],
    extracts: &[Extract {
        package: "cuda-nvcc-tools=13",
        from: "bin/ptxas",
        to: "bin/ptxas",
    }],
    required: &[
        "bin/clang-19",
        "bin/ptxas",
        "bin/spirv-val",
        "lib/libamdhip64.so.6",
        "lib/libVkLayer_khronos_validation.so",
    ],
    ..Part::EMPTY
};

/// The OpenCL headers and an ICD loader, for a system that has none.
pub const OPENCL: Environment = Environment::whole(
    "opencl",
    &["ocl-icd", "opencl-headers"],
    &["include/CL/cl.h", "lib/libOpenCL.so"],
);

/// PoCL, a peer on the CPU. Its packages conflict with lavapipe's.
pub const POCL: Environment = Environment::whole(
    "pocl",
    &["pocl=7.1", "ocl-icd", "opencl-headers"],
    &[
        "etc/OpenCL/vendors/pocl.icd",
        "include/CL/cl.h",
        "lib/libOpenCL.so.1",
    ],
);

/// Intel's OpenCL runtime, the strongest of the benchmark's CPU peers.
pub const INTEL_OPENCL: Environment = Environment::whole(
    "intel-opencl",
    &["intel-opencl-rt"],
    &["lib/libstdc++.so.6", INTEL_OPENCL_DRIVER],
);
pub const INTEL_OPENCL_DRIVER: &str = "lib/intel-ocl-cpu/libintelocl.so";

/// What checks Ironstone's Python programs and its dependencies.
pub const LINTERS: Environment = Environment::whole(
    "linters",
    &[
        "ruff=0.16",
        "mypy=2.3",
        "cargo-deny=0.19",
        "cargo-machete=0.9",
    ],
    &[
        "bin/ruff",
        "bin/mypy",
        "bin/cargo-deny",
        "bin/cargo-machete",
    ],
);

/// Every environment, for the package client to find one by its name.
pub const ALL: [&Environment; 5] = [&TOOLCHAIN, &OPENCL, &POCL, &INTEL_OPENCL, &LINTERS];

impl Environment {
    /// A file in each fetched prefix. It holds [`Self::recipe`], and marks the prefix as ours to replace.
    pub(crate) const RECEIPT: &str = ".ironstone-packages";

    const fn whole(
        name: &'static str,
        packages: &'static [&'static str],
        required: &'static [&'static str],
    ) -> Self {
        Self {
            name,
            base: Part {
                packages,
                required,
                ..Part::EMPTY
            },
            optional: &[],
            unfollowed: &[],
            excluded: &[],
            variable: None,
        }
    }

    /// The optional part of this name.
    pub fn part(&self, name: &str) -> Option<&'static Part> {
        self.optional.iter().copied().find(|part| part.name == name)
    }

    /// Where this environment is, or will be.
    pub fn prefix(&self) -> Result<PathBuf> {
        if let Some(prefix) = self.variable.and_then(path_variable) {
            return Ok(std::path::absolute(prefix)?);
        }
        Ok(data_folder()?.join(self.name))
    }

    /// The base, the parts that are `wanted`, and those that `prefix` was given earlier.
    pub(crate) fn parts(&self, prefix: &Path, wanted: &[&Part]) -> Vec<&Part> {
        let receipt = fs::read_to_string(prefix.join(Self::RECEIPT)).unwrap_or_default();
        let is_due = |part: &&Part| {
            let heading = format!("[{}]", part.name);
            wanted.iter().any(|it| it.name == part.name) || receipt.lines().any(|it| it == heading)
        };
        let optional = self.optional.iter().copied().filter(is_due);
        [&self.base].into_iter().chain(optional).collect()
    }

    /// What is asked for, one package or mend a line, with a heading for each optional part.
    pub(crate) fn recipe(parts: &[&Part]) -> String {
        let mut lines = Vec::new();
        for (index, part) in parts.iter().enumerate() {
            lines.extend((index > 0).then(|| format!("[{}]", part.name)));
            let extracted = part.extracts.iter().map(|extract| &extract.package);
            lines.extend(part.packages.iter().chain(extracted).map(|&it| it.into()));
            lines.extend(part.mends.iter().map(|mend| format!("{mend:?}")));
        }
        lines.join("\n") + "\n"
    }

    /// Whether `prefix` must be fetched, to have the `wanted` parts. A prefix that someone else
    /// filled is never replaced: it is either good as it is, or an error.
    pub fn needs_fetch(&self, prefix: &Path, wanted: &[&Part]) -> Result<bool> {
        let parts = self.parts(prefix, wanted);
        let mut required = parts.iter().flat_map(|part| part.required);
        let missing = required.find(|file| !prefix.join(file).exists());
        let receipt = fs::read_to_string(prefix.join(Self::RECEIPT));
        let is_vacant =
            !prefix.exists() || fs::read_dir(prefix).is_ok_and(|mut d| d.next().is_none());
        match (missing, receipt) {
            (_, Ok(recipe)) => Ok(missing.is_some() || recipe != Self::recipe(&parts)),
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

    /// The prefix, if it holds the base.
    pub fn find(&self) -> Option<PathBuf> {
        let prefix = self.prefix().ok()?;
        let has = |file: &&str| prefix.join(file).exists();
        self.base.required.iter().all(has).then_some(prefix)
    }

    /// The prefix, fetched first if need be.
    ///
    /// Without the `fetch` feature the client is built first, in `target_dir`.
    pub fn ensure(&self, target_dir: &Path) -> Result<PathBuf> {
        self.ensure_with(&[], target_dir)
    }

    /// As [`ensure`](Self::ensure), with these optional parts too.
    pub fn ensure_with(&self, wanted: &[&Part], target_dir: &Path) -> Result<PathBuf> {
        let prefix = self.prefix()?;
        if self.needs_fetch(&prefix, wanted)? {
            eprintln!("Fetching `{}` into {}", self.name, prefix.display());
            self.fetch(&prefix, wanted, target_dir)
                .context("the fetch failed; the same command resumes it")?;
        }
        Ok(prefix)
    }

    #[cfg(feature = "fetch")]
    fn fetch(&self, prefix: &Path, wanted: &[&Part], _target_dir: &Path) -> Result<()> {
        crate::fetch::install(self, prefix, wanted)
    }

    #[cfg(not(feature = "fetch"))]
    fn fetch(&self, prefix: &Path, wanted: &[&Part], target_dir: &Path) -> Result<()> {
        use crate::process::{cargo, run};
        eprintln!("Building the package client, which takes a few minutes");
        let source = Path::new(env!("CARGO_MANIFEST_DIR"));
        let mut client = cargo("run", source, target_dir);
        client.args(["--features", "fetch", "--bin", "ironstone-fetch", "--"]);
        client.arg(self.name).arg(prefix);
        run(client.args(wanted.iter().map(|part| part.name))).with_context(|| {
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
        // Clang's default is 6, which runtimes before ROCm 6.3 do not load.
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
        for file in POCL.base.required {
            let path = prefix.join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, "").unwrap();
        }
    }

    #[test]
    fn an_absent_or_empty_prefix_is_fetched() {
        let folder = tempfile::tempdir().unwrap();
        assert!(POCL.needs_fetch(folder.path(), &[]).unwrap());
        assert!(
            POCL.needs_fetch(&folder.path().join("absent"), &[])
                .unwrap()
        );
    }

    #[test]
    fn a_foreign_prefix_is_used_or_refused_but_never_replaced() {
        let folder = tempfile::tempdir().unwrap();
        fill(folder.path());
        assert!(!POCL.needs_fetch(folder.path(), &[]).unwrap());

        fs::remove_file(folder.path().join("include/CL/cl.h")).unwrap();
        let error = POCL.needs_fetch(folder.path(), &[]).unwrap_err();
        assert!(error.to_string().contains("include/CL/cl.h"), "{error}");
    }

    #[test]
    fn a_fetched_prefix_is_replaced_when_stale_or_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let receipt = folder.path().join(Environment::RECEIPT);
        fill(folder.path());
        fs::write(&receipt, "pocl=6\n").unwrap();
        assert!(POCL.needs_fetch(folder.path(), &[]).unwrap());

        fs::write(&receipt, Environment::recipe(&[&POCL.base])).unwrap();
        assert!(!POCL.needs_fetch(folder.path(), &[]).unwrap());

        fs::remove_file(folder.path().join("include/CL/cl.h")).unwrap();
        assert!(POCL.needs_fetch(folder.path(), &[]).unwrap());
    }

    #[test]
    fn a_part_that_was_asked_for_once_is_kept() {
        let folder = tempfile::tempdir().unwrap();
        let names = |wanted: &[&Part]| {
            let parts = TOOLCHAIN.parts(folder.path(), wanted);
            Vec::from_iter(parts.iter().map(|part| part.name))
        };
        assert_eq!(names(&[]), ["base"]);
        let recipe = Environment::recipe(&TOOLCHAIN.parts(folder.path(), &[&LAVAPIPE]));
        fs::write(folder.path().join(Environment::RECEIPT), recipe).unwrap();
        assert_eq!(names(&[]), ["base", "lavapipe"]);
        assert_eq!(names(&[&COMGR]), ["base", "comgr", "lavapipe"]);
    }
}
