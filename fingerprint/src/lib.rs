//! For the build script of a crate whose source decides what the cache holds.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::{fs, io};

use walkdir::WalkDir;

/// Sets `SOURCE_FINGERPRINT` to a hash of the crate's own `src`, so that no stale entry is used.
pub fn export() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    env!("CARGO_PKG_VERSION").hash(&mut hasher);
    for entry in WalkDir::new("src").sort_by_file_name() {
        let entry = entry?;
        if entry.file_type().is_file() {
            (entry.path(), fs::read(entry.path())?).hash(&mut hasher);
        }
    }
    println!("cargo::rerun-if-changed=src");
    println!(
        "cargo::rustc-env=SOURCE_FINGERPRINT={:016x}",
        hasher.finish()
    );
    Ok(())
}
