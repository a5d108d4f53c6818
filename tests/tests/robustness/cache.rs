//! The cache holds code that gets run, so nothing in it is taken on trust.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use crate::gpu::{Api, Bench};
use crate::harness::{Run, Scenario};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(is_private_and_checked)
            .through(&[Api::Hip])
            .judged(judge),
    ]
}

fn is_private_and_checked(api: Api) {
    // SAFETY: it has no preconditions.
    unsafe { libc::umask(0) };
    Bench::open(api).assert_works();
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).unwrap();
    entries.map(|entry| entry.unwrap().path())
}

fn judge(run: Run) {
    let cache = run.folder().join("cache");
    let start = || {
        let mut run = run.again(&[]);
        run.command.env("IRONSTONE_CACHE_DIR", &cache);
        // Otherwise which entries there are depends on how long the kernels take.
        run.command.env("IRONSTONE_CPU_TIER", "compiler");
        run.start()
    };
    // Each entry with its file's number, which changes when it is written again.
    let entries = || {
        let entries = children(&cache).flat_map(|shard| children(&shard));
        let mut entries: Vec<_> = entries
            .map(|path| (path.metadata().unwrap().ino(), path))
            .collect();
        entries.sort();
        entries
    };
    let count_rewritten = || {
        // Open files keep their numbers from being used again.
        let before = entries();
        let _open: Vec<_> = before
            .iter()
            .map(|(_, path)| fs::File::open(path))
            .collect();
        let mut running = start();
        assert!(running.end().success(), "{}", running.log());
        before.iter().filter(|old| !entries().contains(old)).count()
    };

    // Two processes race to write the same entries.
    for mut running in [start(), start()] {
        assert!(running.end().success(), "{}", running.log());
    }
    let files: Vec<_> = entries().into_iter().map(|(_, path)| path).collect();
    assert!(!files.is_empty());
    for path in children(&cache).chain(files.clone()).chain([cache.clone()]) {
        assert_eq!(path.metadata().unwrap().mode() & 0o077, 0, "{path:?}");
    }
    assert_eq!(count_rewritten(), 0);

    for path in &files {
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    }
    assert_eq!(count_rewritten(), files.len());

    for path in &files {
        fs::set_permissions(path, Permissions::from_mode(0o666)).unwrap();
    }
    assert_eq!(count_rewritten(), files.len());
}
