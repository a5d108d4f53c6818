//! `IRONSTONE_DUMP_DIR`: the folder that gets an application's sources and code objects.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, io, process};

use crate::CodeObject;

/// The folder, if the variable names one.
pub fn folder() -> Option<PathBuf> {
    std::path::absolute(env::var_os("IRONSTONE_DUMP_DIR")?).ok()
}

/// Writes a code object that is being loaded, named by its hash and its target.
pub fn write_loaded(folder: &Path, object: &CodeObject) -> io::Result<()> {
    let hash = object.content_hash().to_string();
    let path = folder.join(format!("{}.{}.loaded.co", &hash[..12], object.target()));
    if path.exists() {
        return Ok(());
    }
    fs::create_dir_all(folder)?;
    write_whole(&path, object.bytes())
}

/// Writes a file so that no other thread or process finds half of it.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    static WRITES: AtomicU64 = AtomicU64::new(0);
    let number = WRITES.fetch_add(1, Ordering::Relaxed);
    let partial = path.with_added_extension(format!("{}-{number}", process::id()));
    let written = fs::write(&partial, bytes).and_then(|()| fs::rename(&partial, path));
    written.inspect_err(|_| drop(fs::remove_file(&partial)))
}
