//! A program of two files, built in each of the ways of Debian unstable's `hipcc`.

use anyhow::Result;
use ironstone_xtask::process::{self, workspace_root};

use super::debian::Debian;
use super::rig::{Case, Finished, Rig};

const USUAL_ISA: &str = "gfx1030";
/// A second ISA, so that each bundle has entries to choose from.
const OTHER_ISA: &str = "gfx908";

/// The cases. This clang cannot link with both the new driver and compression.
const WAYS: [(&str, &str); 6] = [
    ("plain", ""),
    ("rdc", "-fgpu-rdc -DLINKED"),
    ("new-driver", "--offload-new-driver"),
    ("rdc+new-driver", "-fgpu-rdc -DLINKED --offload-new-driver"),
    ("compressed", "--offload-compress"),
    ("rdc+compressed", "-fgpu-rdc -DLINKED --offload-compress"),
];

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&["hipcc", "libamdhip64-dev", "clang-tools-21", "g++"])?;
    let case = |(name, flags): (&'static str, &'static str)| {
        let debian = debian.clone();
        Case::new(name, move |rig, device| {
            let isa = rig.isa.as_deref().unwrap_or(USUAL_ISA);
            let program = rig.scratch().join(format!("hipcc-{name}-{isa}"));
            if !program.exists() {
                let sources = workspace_root().join("tests/programs/two_files");
                let mut hipcc = debian.command(rig, "hipcc")?;
                hipcc.args([isa, OTHER_ISA].map(|isa| format!("--offload-arch={isa}")));
                hipcc.args(flags.split_whitespace()).arg("-o").arg(&program);
                process::output(hipcc.args(["main.hip", "other.hip"].map(|it| sources.join(it))))?;
            }
            Ok(Finished::of(&mut debian.on(rig, device, program)?)?.expect("both files are right"))
        })
    };
    Ok(WAYS.map(case).into())
}
