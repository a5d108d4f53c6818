//! Two MPI ranks on this machine send each other device buffers, with Debian unstable's MPICH and
//! Open MPI. Below both is UCX, which calls HSA.

use std::process::Command;

use anyhow::Result;
use ironstone_xtask::process::{self, workspace_root};

use super::debian::Debian;
use super::rig::{Case, Finished, Outcome, Rig};

/// Each with the suffix of its commands, and what keeps its launcher on this machine and on UCX.
const IMPLEMENTATIONS: [(&str, &str); 2] = [
    ("mpich", "-launcher fork -hosts 127.0.0.1 -iface lo"),
    (
        "openmpi",
        "--host localhost:2 --oversubscribe --allow-run-as-root \
         --mca pml ucx --mca pml_ucx_tls any --mca pml_ucx_devices any",
    ),
];

const PACKAGES: [&str; 5] = [
    "hipcc",
    "libmpich-dev",
    "libopenmpi-dev",
    "mpich",
    "openmpi-bin",
];

pub fn cases(_: &Rig) -> Result<Vec<Case>> {
    let debian = Debian::with(&PACKAGES)?;
    let case = |(name, options): (&'static str, &'static str)| {
        let debian = debian.clone();
        Case::new(name, move |rig, device| {
            let program = format!("./exchange-{name}");
            build(&debian, rig, name, &program)?;
            let mut launcher = debian.on(rig, device, format!("mpirun.{name}"))?;
            launcher
                .args(options.split(' '))
                .args(["-n", "2", &program]);
            let mut launcher = with_loopback_only(&launcher);
            launcher
                .env("UCX_TLS", "self,sm,rocm")
                .env("UCX_PROTO_INFO", "y");
            let finished = Finished::of(&mut launcher)?;
            // Elsewhere the memory is not HSA's, and is sent as the host's.
            if !device.starts_with("vulkan") && !finished.text.contains("rocm_ipc") {
                let text = finished.text;
                return Ok(Outcome::Fail(format!("{text}\nUCX saw no device memory")));
            }
            Ok(finished.expect("every value arrived"))
        })
    };
    Ok(IMPLEMENTATIONS.map(case).into())
}

fn build(debian: &Debian, rig: &Rig, implementation: &str, program: &str) -> Result<()> {
    if rig.scratch().join(program).exists() {
        return Ok(());
    }
    let mut wrapper = debian.command(rig, format!("mpicc.{implementation}"))?;
    let command_line = process::output(wrapper.arg("-show"))?;
    let mut hipcc = debian.command(rig, "hipcc")?;
    hipcc.args([
        "--offload-arch=gfx1030",
        "--offload-arch=gfx1100",
        "-o",
        program,
    ]);
    hipcc.arg(workspace_root().join("tests/programs/mpi/exchange.hip"));
    process::output(hipcc.args(command_line.split_whitespace().skip(1))).map(drop)
}

/// The same `bwrap` command, in a network of its own.
fn with_loopback_only(sandbox: &Command) -> Command {
    let mut command = Command::new(sandbox.get_program());
    command.arg("--unshare-net").args(sandbox.get_args());
    command
}
