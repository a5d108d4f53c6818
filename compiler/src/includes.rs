//! The files on disk that a build read, so that its cache entry can tell when it is stale.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

/// Paths, each with the hash of its contents, or `None` where no file must appear.
/// Relative ones are checked from the working directory of the moment, as clang would.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Includes(Vec<(PathBuf, Option<[u8; 32]>)>);

impl Includes {
    /// `None` if a file has changed since the build started, so that what was read is unknown.
    pub(crate) fn record(
        files: &[PathBuf],
        search_path: &[PathBuf],
        started: SystemTime,
    ) -> Option<Self> {
        // A header of the same name in another searched folder could hide the one that was read.
        let parents = files.iter().filter_map(|file| file.parent());
        let folders: BTreeSet<_> = search_path
            .iter()
            .map(PathBuf::as_path)
            .chain(parents)
            .collect();
        let mut paths: BTreeSet<_> = files.iter().cloned().collect();
        for file in files {
            let file = Path::new(".").join(file);
            let name_in = |folder| file.strip_prefix(Path::new(".").join(folder)).ok();
            for name in search_path.iter().filter_map(name_in) {
                paths.extend(folders.iter().map(|folder| folder.join(name)));
            }
        }
        let includes = Self(
            paths
                .into_iter()
                .map(|path| (path.clone(), hash(&path)))
                .collect(),
        );
        let settled = |file: &PathBuf| {
            fs::metadata(file)
                .and_then(|file| file.modified())
                .is_ok_and(|time| time <= started)
        };
        files.iter().all(settled).then_some(includes)
    }

    pub(crate) fn unchanged(&self) -> bool {
        self.0
            .iter()
            .all(|(path, recorded)| hash(path) == *recorded)
    }
}

fn hash(path: &Path) -> Option<[u8; 32]> {
    Some(blake3::hash(&fs::read(path).ok()?).into())
}

/// The prerequisites in a rule that clang wrote for `make`.
pub(crate) fn parse_rule(rule: &str) -> Vec<PathBuf> {
    let (_target, files) = rule.split_once(": ").unwrap_or_default();
    // No path holds a NUL, so it can stand for an escaped space.
    let files = files.replace("\\\n", " ").replace("\\ ", "\0");
    let unescape = |file: &str| {
        file.replace('\0', " ")
            .replace("\\#", "#")
            .replace("$$", "$")
    };
    files
        .split_ascii_whitespace()
        .map(|file| unescape(file).into())
        .collect()
}
