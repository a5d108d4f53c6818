//! Makes the Vulkan driver of a process behave as another GPU's does.

use std::process::Command;
use std::{env, fs};

use anyhow::Result;

use crate::process::{run, target_dir, workspace_root};
use crate::toolchain::Toolchain;

/// RADV, whose device addresses cannot be the host's.
pub const HIGH_ADDRESSES: &str = "high";
/// An older RADV, on which pinned memory must have two addresses.
pub const TWO_ADDRESSES: &str = "high,unplaced";

const SOURCE: &str = "tests/programs/robustness/disguise.c";
/// It is preloaded, to come before a program's `RPATH`; and by name, since a path may hold a space.
const LIBRARY: &str = "libvulkan-disguise.so";

/// Gives `command` a Vulkan loader that changes the driver's `traits`, which its source lists.
pub fn apply<'a>(command: &'a mut Command, traits: &str) -> Result<&'a mut Command> {
    let (source, folder) = (workspace_root().join(SOURCE), target_dir().join("disguise"));
    let library = folder.join(LIBRARY);
    let changed = fs::metadata(&source)?.modified()?;
    let built = fs::metadata(&library).and_then(|file| file.modified());
    if !built.is_ok_and(|built| built >= changed) {
        fs::create_dir_all(&folder)?;
        let partial = tempfile::tempdir_in(&folder)?;
        let output = partial.path().join("output");
        let flags = [
            "-shared",
            "-fPIC",
            "-O1",
            "-Wl,-soname,libvulkan.so.1",
            "-o",
        ];
        run(Command::new("cc").arg(source).args(flags).arg(&output))?;
        fs::rename(output, library)?;
    }
    let others = env::var_os("LD_LIBRARY_PATH");
    let others = others.iter().flat_map(env::split_paths);
    let loader = Toolchain::locate()?.prefix().join("lib/libvulkan.so.1");
    Ok(command
        .env(
            "LD_LIBRARY_PATH",
            env::join_paths([folder].into_iter().chain(others))?,
        )
        .env("LD_PRELOAD", LIBRARY)
        .env("REAL_VULKAN_LOADER", loader)
        .env("VULKAN_DISGUISE", traits))
}
