//! Triton, CuPy, ONNX Runtime and JAX from PyPI, on the libraries of Debian unstable.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use ironstone_xtask::process;

use super::debian::Debian;
use super::hip_python::{matches_numpy, program};
use super::rig::{Case, NUMPY, Outcome, Rig, kept_folder, pip};

/// The wheels are built for ROCm 7. Each of its sonames that differs, with Debian's.
const SONAMES: [(&str, &str); 4] = [
    ("libhipblas.so.3", "libhipblas.so.2"),
    ("libhipsolver.so.1", "libhipsolver.so.0"),
    ("libhipsparse.so.4", "libhipsparse.so.1"),
    ("librocblas.so.5", "librocblas.so.4"),
];

/// The minor version of the oldest glibc that wheels are built for.
const OLDEST_MANYLINUX: u32 = 17;

pub struct Framework {
    wheels: &'static [&'static str],
    debian_packages: &'static [&'static str],
    /// It takes a case's name.
    program: &'static str,
    cases: &'static [&'static str],
}

pub const TRITON: Framework = Framework {
    wheels: &["triton==3.9.0"],
    debian_packages: &["gcc", "python3-dev"],
    program: "triton_kernels.py",
    cases: &[
        "softmax",
        "matmul",
        "narrow_matmul",
        "scaled_matmul",
        "attention",
    ],
};

pub fn triton_cases(rig: &Rig) -> Result<Vec<Case>> {
    match &rig.isa {
        // Triton does not build for RDNA 2.
        Some(isa) if isa.starts_with("gfx10") => {
            let skipped = |&name| Case::new(name, |_, _| Ok(Outcome::Skip));
            Ok(TRITON.cases.iter().map(skipped).collect())
        }
        _ => TRITON.cases(rig),
    }
}

pub fn cupy_cases(rig: &Rig) -> Result<Vec<Case>> {
    let cupy = Framework {
        wheels: &["cupy-rocm-7-0==14.2.0"],
        debian_packages: &[
            "hipcc",
            "libhipblas2",
            "libhipfft0",
            "libhiprand1",
            "libhipsparse1",
        ],
        program: "cupy_routines.py",
        cases: &["matmul", "sort", "fft", "solve", "cholesky"],
    };
    cupy.cases(rig)
}

pub fn onnxruntime_cases(rig: &Rig) -> Result<Vec<Case>> {
    let onnxruntime = Framework {
        wheels: &["onnxruntime-rocm==1.22.2.post3", "onnx==1.24.0"],
        debian_packages: &["libhipblas2", "libhipfft0", "libmiopen1"],
        program: "onnxruntime_layer.py",
        cases: &["matmul", "gradient"],
    };
    onnxruntime.cases(rig)
}

pub fn jax_cases(rig: &Rig) -> Result<Vec<Case>> {
    let jax = Framework {
        wheels: &[
            "jax==0.10.2",
            "jaxlib==0.10.2",
            "jax-rocm7-plugin==0.10.2",
            "jax-rocm7-pjrt==0.10.2",
        ],
        debian_packages: &[
            "libhipblas2",
            "libhipblaslt1",
            "libhipfft0",
            "libhipsolver0",
            "libhipsparse1",
            "libmiopen1",
        ],
        program: "jax_layer.py",
        cases: &["matmul", "gradient"],
    };
    jax.cases(rig)
}

/// Debian's Python, with a framework's wheels.
#[derive(Clone)]
pub struct Python {
    debian: Debian,
    wheels: PathBuf,
    sonames: PathBuf,
}

impl Python {
    /// The script may import the suites' own programs.
    pub fn run(&self, rig: &Rig, device: &str, script: &Path) -> Result<Command> {
        let mut python = self.debian.on(rig, device, "python3")?;
        python.env("PYTHONPATH", env::join_paths([&self.wheels, &program("")])?);
        python.env("LD_LIBRARY_PATH", &self.sonames);
        python.arg("-B").arg(script);
        Ok(python)
    }
}

impl Framework {
    fn cases(&self, rig: &Rig) -> Result<Vec<Case>> {
        let python = self.python(rig)?;
        let case = |&name: &&'static str| {
            let (python, program) = (python.clone(), program(self.program));
            Case::new(name, move |rig, device| {
                matches_numpy(rig, python.run(rig, device, &program)?.arg(name))
            })
        };
        Ok(self.cases.iter().map(case).collect())
    }

    pub fn python(&self, rig: &Rig) -> Result<Python> {
        let debian = Debian::with(&[&["python3"], self.debian_packages].concat())?;
        Ok(Python {
            wheels: self.install(rig, &debian)?,
            sonames: sonames(rig)?,
            debian,
        })
    }

    /// A folder with the wheels for Debian's Python. The host's pip fetches them, since it knows the
    /// host's index and certificates.
    fn install(&self, rig: &Rig, debian: &Debian) -> Result<PathBuf> {
        let ask = "import sys, platform\n\
                   print('%d.%d' % sys.version_info[:2], platform.libc_ver()[1].split('.')[1])";
        let answer = process::output(debian.command(rig, "python3")?.args(["-c", ask]))?;
        let (python, glibc) = answer
            .trim()
            .split_once(' ')
            .context("Python gave no version")?;
        let minors = OLDEST_MANYLINUX..=glibc.parse()?;
        let platforms = minors.map(|minor| format!("--platform=manylinux_2_{minor}_x86_64"));
        kept_folder(&format!("{}+python{python}", self.wheels[0]), |folder| {
            let mut pip = pip("install");
            pip.args([
                "--only-binary=:all:",
                "--no-compile",
                "--python-version",
                python,
            ]);
            pip.args(platforms).arg("--platform=manylinux2014_x86_64");
            pip.arg("--target").arg(folder);
            process::run(pip.args(self.wheels).arg(NUMPY)).context("this suite needs pip")
        })
    }
}

fn sonames(rig: &Rig) -> Result<PathBuf> {
    let folder = rig.scratch().join("rocm-7");
    if !folder.exists() {
        fs::create_dir(&folder)?;
        for (wanted, debians) in SONAMES {
            symlink(
                format!("/usr/lib/x86_64-linux-gnu/{debians}"),
                folder.join(wanted),
            )?;
        }
    }
    Ok(folder)
}
