//! `cargo xtask test`: the whole workspace's tests, against one build.

use std::env;
use std::process::Command;

use anyhow::Result;
use ironstone_xtask::dist::{DIST_VARIABLE, Dist, Profile};
use ironstone_xtask::process::{self, cargo, target_dir};
use ironstone_xtask::toolchain::Toolchain;

#[derive(clap::Args)]
pub struct Args {
    /// Also run the tests that need Debian's ROCm and OpenCL packages (.ci/run lists them)
    #[arg(long)]
    debian: bool,
    /// Also run the tests that need a GPU
    #[arg(long)]
    hardware: bool,
    /// Run only the tests whose names contain this
    #[arg(conflicts_with_all = ["debian", "hardware"])]
    filter: Option<String>,
}

pub fn run(args: &Args) -> Result<()> {
    let toolchain = Toolchain::ensure()?;
    // Selecting what `cargo test` selects gives the same features, so nothing is compiled twice.
    process::run(cargo("build").args(["--workspace", "--lib", "--bins", "--tests"]))?;
    let dist = Dist::package(Profile::Dev)?;

    let tests = || -> Command {
        let mut command = cargo("test");
        command
            .args(["--workspace", "--no-fail-fast"])
            .env("IRONSTONE_TOOLCHAIN", toolchain.prefix())
            .env(DIST_VARIABLE, dist.root())
            .env_remove("IRONSTONE_DEVICE")
            .env_remove("IRONSTONE_ISA");
        if env::var_os("IRONSTONE_CACHE_DIR").is_none() {
            command.env("IRONSTONE_CACHE_DIR", target_dir().join("test-cache"));
        }
        command
    };
    // A named set is the ignored tests that have its name in theirs.
    let named_set = |name: &str| {
        let mut command = tests();
        command.args(["--tests", "--", "--ignored", name]);
        command
    };
    let on_lavapipe = |command: &mut Command| {
        process::run(command.env("VK_DRIVER_FILES", toolchain.lavapipe_manifest()))
    };

    let mut result = on_lavapipe(tests().arg("--").args(&args.filter));
    if args.debian {
        result = result.and(on_lavapipe(&mut named_set("debian")));
    }
    if args.hardware {
        result = result.and(process::run(&mut named_set("hardware")));
    }
    result
}
