//! A clang that is started before its job is known. Starting takes as long as a small stage does,
//! and so is done during the stage before.

use std::ffi::OsStr;
use std::fs;
use std::io::{self, PipeWriter, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, Stdio};

use crate::{lifeline, toolchain};

/// It waits to read its arguments, as a response file, from a pipe.
pub(super) struct Standby {
    child: Child,
    lifeline: PipeWriter,
    arguments: PipeWriter,
    working_directory: (u64, u64),
}

impl Standby {
    /// No other thread may start a process meanwhile.
    pub fn start(clang: &Path, temporary_folder: &Path) -> io::Result<Self> {
        let (theirs, arguments) = io::pipe()?;
        // SAFETY: the descriptor is open. This lets the child inherit it.
        unsafe { libc::fcntl(theirs.as_raw_fd(), libc::F_SETFD, 0) };
        let mut command = toolchain::command(clang);
        command.arg(format!("@/proc/self/fd/{}", theirs.as_raw_fd()));
        command
            .env("TMPDIR", temporary_folder)
            .stderr(Stdio::piped());
        let working_directory = working_directory()?;
        let (child, lifeline) = lifeline::spawn(&mut command)?;
        Ok(Self {
            child,
            lifeline,
            arguments,
            working_directory,
        })
    }

    /// Itself, if it still waits and is in this process's working directory.
    pub fn if_usable(mut self) -> Option<Self> {
        let is_here = working_directory().is_ok_and(|it| it == self.working_directory);
        if is_here && matches!(self.child.try_wait(), Ok(None)) {
            return Some(self);
        }
        let _ = self.child.kill().and_then(|()| self.child.wait());
        None
    }

    /// Sets it going. Its messages are in its standard error.
    pub fn run<'a>(
        mut self,
        arguments: impl Iterator<Item = &'a OsStr>,
    ) -> io::Result<(Child, PipeWriter)> {
        self.arguments.write_all(&response_file(arguments))?;
        Ok((self.child, self.lifeline))
    }
}

/// Its device and inode, since a path can come to name another.
fn working_directory() -> io::Result<(u64, u64)> {
    fs::metadata(".").map(|folder| (folder.dev(), folder.ino()))
}

fn response_file<'a>(arguments: impl Iterator<Item = &'a OsStr>) -> Vec<u8> {
    let escaped = |word: &'a OsStr| word.as_encoded_bytes().iter().flat_map(|&it| [b'\\', it]);
    (arguments.flat_map(|word| escaped(word).chain([b'\n']))).collect()
}
