//! The file, in Chrome's JSON trace format. It is whole after every write, from any process.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde_json::{Value, json};

/// The one entry lets each later one start with a comma.
const HEADER: &str = r#"{"displayTimeUnit":"ns","traceEvents":[
{"ph":"M","name":"process_sort_index","pid":0,"tid":0,"args":{"sort_index":0}}"#;
const TRAILER: &str = "\n]}\n";

/// Starts an empty trace at `path`, in place of whatever is there.
pub fn create(path: &Path) -> io::Result<()> {
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    std::fs::write(path, [HEADER, TRAILER].concat())
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Serialize)]
pub(super) struct Entry<'a> {
    ph: &'static str,
    name: &'a str,
    pid: u32,
    tid: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    cat: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ts: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id2: Option<Value>,
}

impl<'a> Entry<'a> {
    pub fn slice(
        Place { pid, tid }: Place,
        category: &'static str,
        name: &'a str,
        [started, ended]: [u64; 2],
        args: Option<Value>,
    ) -> Self {
        let microseconds = |nanoseconds: u64| Some(nanoseconds as f64 / 1e3);
        Self {
            ph: "X",
            name,
            pid,
            tid,
            cat: Some(category),
            ts: microseconds(started),
            dur: microseconds(ended - started),
            args,
            id2: None,
        }
    }

    pub fn moment(place: Place, category: &'static str, name: &'a str, at: u64) -> Self {
        Self {
            ph: "i",
            dur: None,
            ..Self::slice(place, category, name, [at; 2], None)
        }
    }

    /// Makes a moment one end of the process's range with this `id`.
    pub fn edge(self, id: u64, is_end: bool) -> Self {
        Self {
            ph: if is_end { "e" } else { "b" },
            id2: Some(json!({ "local": format!("{id:#x}") })),
            ..self
        }
    }

    /// `what` is `process_name` or `thread_name`.
    pub fn name(Place { pid, tid }: Place, what: &'static str, name: &str) -> Self {
        Self {
            ph: "M",
            name: what,
            pid,
            tid,
            cat: None,
            ts: None,
            dur: None,
            args: Some(json!({ "name": name })),
            id2: None,
        }
    }
}

pub(super) struct TraceFile {
    /// Opened for each write: applications close descriptors that they do not know.
    path: PathBuf,
    unwritten: Vec<u8>,
    has_failed: bool,
}

impl TraceFile {
    /// Joins the trace at `path`, or starts one if there is no file.
    pub fn open(path: &Path) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        append(&path, &[])?;
        Ok(Self {
            path,
            unwritten: Vec::new(),
            has_failed: false,
        })
    }

    pub fn add(&mut self, entry: &Entry<'_>) {
        self.unwritten.extend(b",\n");
        serde_json::to_writer(&mut self.unwritten, entry).expect("a vector takes any entry");
    }

    pub fn flush(&mut self) {
        let entries = std::mem::take(&mut self.unwritten);
        if !entries.is_empty()
            && !self.has_failed
            && let Err(error) = append(&self.path, &entries)
        {
            self.has_failed = true;
            let path = self.path.display();
            let _ = writeln!(
                io::stderr(),
                "ironstone: the trace in {path} ends early: {error}"
            );
        }
    }
}

fn append(path: &Path, entries: &[u8]) -> io::Result<()> {
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).open(path)?;
    file.lock()?;
    let result = append_locked(&file, entries);
    // Closing would not do: a child that was forked meanwhile has the descriptor too.
    result.and(file.unlock())
}

fn append_locked(file: &File, entries: &[u8]) -> io::Result<()> {
    let trailer = TRAILER.as_bytes();
    let length = file.metadata()?.len();
    if length == 0 {
        return file.write_all_at(&[HEADER.as_bytes(), entries, trailer].concat(), 0);
    }
    let end = length.saturating_sub(trailer.len() as u64);
    let holds = |text: &str, offset| {
        let mut found = vec![0; text.len()];
        file.read_exact_at(&mut found, offset).is_ok() && found == text.as_bytes()
    };
    if !(holds(HEADER, 0) && holds(TRAILER, end)) {
        return Err(io::Error::other("the file holds something else"));
    }
    let written = file.write_all_at(&[entries, trailer].concat(), end);
    // A full disk leaves the trace as it was.
    written.inspect_err(|_| _ = file.set_len(length).and(file.write_all_at(trailer, end)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writers_take_turns_and_any_name_stays_text() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("trace.json");
        let name = "\"},\n]}\\ é\u{1b}";
        std::thread::scope(|scope| {
            for pid in 1..=4 {
                let mut file = TraceFile::open(&path).unwrap();
                scope.spawn(move || {
                    for tid in 0..25 {
                        file.add(&Entry::slice(Place { pid, tid }, "api", name, [1, 3], None));
                        file.flush();
                    }
                });
            }
        });
        let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let entries = trace["traceEvents"].as_array().unwrap().iter();
        assert_eq!(entries.filter(|entry| entry["name"] == name).count(), 100);
    }

    #[test]
    fn another_file_is_left_alone() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "[{\n]}\n").unwrap();
        assert!(TraceFile::open(file.path()).is_err());
        assert_eq!(std::fs::read(&file).unwrap(), b"[{\n]}\n");
    }
}
