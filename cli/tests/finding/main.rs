//! What a program finds under `ironstone run` besides HIP: AMD's other libraries, and its driver's files.

mod driver_files;
mod hsa;
mod libraries;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use ironstone_xtask::toolchain::Toolchain;
use tempfile::TempDir;

/// A folder to build and run in, with a copy of one folder of `tests/programs`.
struct Folder(TempDir);

impl Folder {
    fn with(programs: &str) -> Self {
        let folder = TempDir::with_prefix_in("où donc ", process::target_dir()).unwrap();
        let all = process::workspace_root().join("tests/programs");
        fs::copy(all.join("discovery/check.h"), folder.path().join("check.h")).unwrap();
        let programs = all.join(programs);
        for entry in fs::read_dir(programs).unwrap().map(Result::unwrap) {
            fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
        }
        Self(folder)
    }

    fn join(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell with `ironstone` on its path, the CPU selected, and `$TREE` and `$TOOLCHAIN` set.
    fn shell(&self, script: &str) -> Command {
        let dist = Dist::for_tests().unwrap();
        let mut shell = Command::new("timeout");
        let script = format!("PATH=\"$TREE/bin:$PATH\"; {script}");
        shell.args(["120", "sh", "-ec", &script]);
        shell.current_dir(&self.0).env("TREE", dist.root());
        shell.env("IRONSTONE_DEVICE", "cpu");
        shell.env("TOOLCHAIN", Toolchain::locate().unwrap().prefix());
        shell
    }

    fn output(&self, script: &str) -> String {
        process::output(&mut self.shell(script)).unwrap()
    }
}

/// With AMD's driver, programs see its files and libraries and not Ironstone's.
fn require_no_driver() {
    assert!(
        !Path::new("/dev/kfd").exists(),
        "this test needs a machine with no AMD GPU"
    );
}
