//! `cargo xtask lint`: the checks that Rust's own toolchain does not bring.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use ironstone_setup::environment::LINTERS;
use ironstone_xtask::process::{self, target_dir, workspace_root};

const PYTHON_FOLDERS: [&str; 3] = ["bench", "instrument", "tests/programs"];

pub fn run() -> Result<()> {
    let programs: PathBuf = LINTERS.ensure(&target_dir())?.join("bin");
    let tool = |line: &str| {
        let mut words = line.split(' ');
        let mut command = Command::new(programs.join(words.next().unwrap_or_default()));
        command.current_dir(workspace_root()).args(words);
        // With this set, cargo-machete takes itself for a subcommand, and skips an argument.
        command.env_remove("CARGO");
        command
    };
    for line in [
        "ruff check --no-cache",
        "ruff format --no-cache --check",
        "python -m mypy --cache-dir=/dev/null --ignore-missing-imports --disallow-untyped-defs",
    ] {
        process::run(tool(line).args(PYTHON_FOLDERS))?;
    }
    process::run(&mut tool("cargo-deny check licenses bans sources"))?;
    process::run(&mut tool("cargo-machete"))
}
