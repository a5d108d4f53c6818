//! Fingerprints the source that decides what the cache holds, so that no stale entry is used.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::{fs, io};

fn main() -> io::Result<()> {
    let mut hasher = DefaultHasher::new();
    env!("CARGO_PKG_VERSION").hash(&mut hasher);
    for (variable, folders) in [
        ("COMPILER_FINGERPRINT", &["src"][..]),
        (
            "TRANSLATOR_FINGERPRINT",
            &["../code-object/src", "../translate/src"],
        ),
    ] {
        // A published crate has no siblings, and its version stands for them.
        for folder in folders.iter().map(Path::new).filter(|path| path.exists()) {
            println!("cargo::rerun-if-changed={}", folder.display());
            hash_tree(folder, &mut hasher)?;
        }
        println!("cargo::rustc-env={variable}={:016x}", hasher.finish());
    }
    Ok(())
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    path.hash(hasher);
    if !path.is_dir() {
        fs::read(path)?.hash(hasher);
        return Ok(());
    }
    let entries = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    entries
        .iter()
        .try_for_each(|entry| hash_tree(entry, hasher))
}
