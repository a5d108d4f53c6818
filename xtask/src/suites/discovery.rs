//! Debian unstable's programs that look for an AMD GPU in the driver's files, ROCm SMI or HSA.

use anyhow::Result;
use ironstone_xtask::process::{self, workspace_root};

use super::debian::Debian;
use super::rig::{Case, Finished, Rig};

const PACKAGES: [&str; 8] = [
    "clang-21",
    "clang-tools-21",
    "clinfo",
    "librocblas4-bench",
    "ocl-icd-opencl-dev",
    "rocm-opencl-icd",
    "rocm-smi",
    "rocminfo",
];

/// What the tools show unless an ISA is asked for.
const USUAL_ISA: &str = "gfx1100";

/// Each one's name, command line, and what it prints once it has found the device.
const TOOLS: [(&str, &str, &str); 8] = [
    ("rocminfo", "rocminfo", "amdgcn-amd-amdhsa--{isa}"),
    ("amdgpu-arch", "amdgpu-arch-21", "{isa}"),
    ("rocm_agent_enumerator", "rocm_agent_enumerator", "{isa}"),
    ("rocm-smi", "rocm-smi", "End of ROCm SMI Log"),
    ("rocm-smi-all", "rocm-smi --showallinfo", "{isa}"),
    (
        "rocblas-bench",
        "/usr/libexec/rocm/librocblas4-bench/rocblas-bench -f axpy -r f32_r -n 1000 -v 1",
        "norm_error_1",
    ),
    (
        "amd-opencl-clinfo",
        "env OCL_ICD_VENDORS=amdocl64.icd clinfo --list",
        "Device #0: {isa}",
    ),
    (
        "amd-opencl-saxpy",
        "env OCL_ICD_VENDORS=amdocl64.icd ./saxpy",
        "are right",
    ),
];

pub fn cases(rig: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&PACKAGES)?;
    let mut clang = debian.command(rig, "clang-21")?;
    clang.arg(workspace_root().join("examples/saxpy.c"));
    process::output(clang.args(["-lOpenCL", "-o", "saxpy"]))?;
    let case = |(name, line, evidence): (&str, &'static str, &'static str)| {
        let debian = debian.clone();
        Case::new(name, move |rig, device| {
            let mut words = line.split(' ');
            let mut tool = debian.on(rig, device, words.next().unwrap_or_default())?;
            let evidence = evidence.replace("{isa}", rig.isa.as_deref().unwrap_or(USUAL_ISA));
            Ok(Finished::of(tool.args(words))?.expect(&evidence))
        })
    };
    Ok(TOOLS.map(case).into())
}
