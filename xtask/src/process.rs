//! Running cargo and other programs from the workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

pub use ironstone_setup::process::{joined, output, run};

/// The root of the checkout.
pub fn workspace_root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}

/// The folder that cargo builds into.
pub fn target_dir() -> PathBuf {
    workspace_root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// `cargo SUBCOMMAND`, run in the workspace.
pub fn cargo(subcommand: &str) -> Command {
    ironstone_setup::process::cargo(subcommand, workspace_root(), &target_dir())
}
