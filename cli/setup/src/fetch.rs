//! Installs one [`Environment`].
//!
//! The prefix is filled under another name and renamed into place, so it is either whole or absent.
//! Finished downloads outlive an interruption, and a lock makes concurrent runs take turns.

mod conda;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::environment::{Environment, HIP_INCLUDE, OPENMP, Part};
use crate::mends::Mend;

/// Fills `prefix`, unless another run has by now.
pub fn install(environment: &Environment, prefix: &Path, wanted: &[&Part]) -> Result<()> {
    // Where the prefix is a link, the files belong at its far end.
    let prefix = prefix
        .canonicalize()
        .unwrap_or_else(|_| prefix.components().collect());

    let _lock = lock(&prefix.with_added_extension("lock"))?;
    if !environment.needs_fetch(&prefix, wanted)? {
        return Ok(());
    }
    let parts = environment.parts(&prefix, wanted);

    let work = prefix.with_added_extension("partial");
    let (staged, replaced) = (work.join("prefix"), work.join("replaced"));
    remove_folder(&staged)?;
    remove_folder(&replaced)?;
    tokio::runtime::Runtime::new()?.block_on(conda::install(
        environment,
        &parts,
        &work.join("cache"),
        &staged,
        &prefix,
    ))?;
    for mend in parts.iter().flat_map(|part| part.mends) {
        apply(mend, &staged)?;
    }
    if staged.join("include/hip").exists() {
        fs::create_dir_all(staged.join(HIP_INCLUDE))?;
        symlink("../../include/hip", staged.join(HIP_INCLUDE).join("hip"))?;
    }
    if staged.join("lib/libomp.so").exists() {
        let folder = staged.join(OPENMP).join("lib");
        fs::create_dir_all(&folder)?;
        symlink("../../lib/libomp.so", folder.join("libomp.so"))?;
    }
    fs::write(
        staged.join(Environment::RECEIPT),
        Environment::recipe(&parts),
    )?;

    if prefix.join(Environment::RECEIPT).exists() {
        fs::rename(&prefix, &replaced)?;
    }
    fs::rename(&staged, &prefix).with_context(|| format!("cannot create {}", prefix.display()))?;
    remove_folder(&work)?;
    eprintln!("Installed {}", prefix.display());
    Ok(())
}

fn apply(mend: &Mend, prefix: &Path) -> Result<()> {
    let path = prefix.join(mend.file);
    let text = fs::read_to_string(&path).with_context(|| format!("cannot read {}", mend.file))?;
    ensure!(
        text.matches(mend.before).count() == 1,
        "{} is not the version that Ironstone knows",
        mend.file
    );
    let mended = text.replace(mend.before, &[mend.lines, mend.before].concat());
    Ok(fs::write(path, mended)?)
}

fn lock(path: &Path) -> Result<File> {
    let create = || {
        path.parent().map(fs::create_dir_all).transpose()?;
        File::create(path)
    };
    let file = create().with_context(|| format!("cannot create {}", path.display()))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => {
            eprintln!("Waiting for another run that is fetching the same packages");
            file.lock()?;
        }
        result => result?,
    }
    Ok(file)
}

fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot remove {}", path.display())),
    }
}
