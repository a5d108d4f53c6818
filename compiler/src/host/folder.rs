//! The folders of host builds. Those run in the background, so the process may exit during one.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, process};

use parking_lot::Mutex;
use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::toolchain::build_folder;

/// Each with the process that made it. `None` once that is ending.
static IN_USE: Mutex<Option<Vec<(u32, PathBuf)>>> = Mutex::new(Some(Vec::new()));

/// It runs after the application's exit handlers, which may still launch kernels.
#[used]
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = remove_all;

extern "C" fn remove_all() {
    // In a forked child, the lock's holder may be gone.
    let in_use = IN_USE.try_lock_for(Duration::from_millis(100));
    for (maker, path) in in_use.and_then(|mut it| it.take()).into_iter().flatten() {
        if maker == process::id() {
            let _ = fs::remove_dir_all(path);
        }
    }
}

pub(super) struct Folder(TempDir);

impl Folder {
    pub(super) fn new() -> Result<Self> {
        let mut in_use = IN_USE.lock();
        let ending = || Error::Unavailable("the process is ending".into());
        let in_use = in_use.as_mut().ok_or_else(ending)?;
        let folder = build_folder()?;
        in_use.push((process::id(), folder.path().to_owned()));
        Ok(Folder(folder))
    }

    pub(super) fn path(&self) -> &Path {
        self.0.path()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(self.path());
        if let Some(in_use) = &mut *IN_USE.lock() {
            in_use.retain(|it| it.1 != self.path());
        }
    }
}
