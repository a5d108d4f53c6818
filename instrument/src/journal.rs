//! A file of JSON lines, through which observed processes report to `ironstone run`.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) struct Journal {
    /// Names the file, and so turns its tool on.
    variable: &'static str,
    path: OnceLock<Option<PathBuf>>,
}

impl Journal {
    pub const fn named_by(variable: &'static str) -> Self {
        Journal {
            variable,
            path: OnceLock::new(),
        }
    }

    #[inline]
    pub fn path(&self) -> Option<&Path> {
        let find = || std::env::var_os(self.variable).map(PathBuf::from);
        self.path.get_or_init(find).as_deref()
    }

    pub fn first_entry<T: DeserializeOwned>(&self) -> Option<T> {
        entries(File::open(self.path()?).ok()?).next()?.ok()
    }

    pub fn append<T: Serialize>(&self, entries: impl IntoIterator<Item = T>) {
        let path = self.path().ok_or(io::ErrorKind::NotFound.into());
        if let Err(error) = path.and_then(|path| append(path, entries)) {
            print(&format!("cannot write to {}: {error}\n", self.variable));
        }
    }
}

pub(crate) fn append<T: Serialize>(
    path: &Path,
    entries: impl IntoIterator<Item = T>,
) -> io::Result<()> {
    let mut text = Vec::new();
    for entry in entries {
        serde_json::to_writer(&mut text, &entry)?;
        text.push(b'\n');
    }
    // One write, which other processes' cannot split.
    OpenOptions::new().append(true).open(path)?.write_all(&text)
}

/// Leaves out the half line that a killed process may have written.
pub(crate) fn entries<T: DeserializeOwned>(file: File) -> impl Iterator<Item = io::Result<T>> {
    let lines = BufReader::new(file).split(b'\n');
    lines.filter_map(|line| line.map(|it| serde_json::from_slice(&it).ok()).transpose())
}

pub(crate) fn print(text: &str) {
    _ = io::stderr().write_all(format!("ironstone: {text}").as_bytes());
}
