//! Where this command's libraries are.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ironstone_setup::environment::data_folder;
use ironstone_setup::tree;

use crate::cc;

/// The folder that holds `bin` and `lib`.
///
/// An unpacked archive is one. After `cargo install` the libraries lie beside the command under
/// other names, and the tree is laid out from them in the user's data folder.
pub fn root() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find this executable")?;
    let above = command.ancestors().nth(2).unwrap_or(Path::new("/"));
    let root = if above.join(tree::AUDIT_MODULE).exists() {
        above.to_owned()
    } else {
        // Programs are linked with this path, so it stays the same across upgrades.
        let name = blake3::hash(command.as_os_str().as_encoded_bytes()).to_hex();
        let root = data_folder()?.join("trees").join(&name[..8]);
        tree::assemble(&command, &root)?;
        root
    };
    ensure!(
        !root.to_string_lossy().contains([':', ';']),
        "the dynamic loader cannot take a path with `:` or `;` in it: move {}",
        root.display()
    );
    Ok(root)
}

/// As [`root`], for build scripts that take it for ROCm's, and look in `include` and `llvm`.
pub fn root_for_builds() -> Result<PathBuf> {
    let root = root()?;
    if let Ok(toolchain) = cc::toolchain() {
        // The tree may be another user's. `hipcc` and `hipconfig --cpp_config` need no link.
        let _ = tree::link_toolchain(&root, &toolchain, &cc::hip_headers(&toolchain));
    }
    Ok(root)
}
