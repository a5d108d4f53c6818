//! Ends a tool when the application ends, however that happens.
//!
//! `PR_SET_PDEATHSIG` would need a real `fork`, which is slow in a large process and runs its fork
//! handlers. Instead the tool holds one end of a pipe, and the kernel signals the tool's process
//! group when the application's end closes.

use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::process::{Child, Command};

/// Linux's `fcntl` command that chooses the signal. The `libc` crate lacks it for glibc.
const F_SETSIG: libc::c_int = 10;

/// Starts `command`, which leads a process group and never reads its standard input. The group is
/// killed when the second result is dropped.
pub(crate) fn spawn(command: &mut Command) -> io::Result<(Child, PipeWriter)> {
    let (theirs, ours) = io::pipe()?;
    let child = command.stdin(theirs.try_clone()?).spawn()?;
    // SAFETY: the descriptor is open, and these commands take an integer.
    unsafe {
        libc::fcntl(theirs.as_raw_fd(), libc::F_SETOWN, -(child.id() as i32));
        libc::fcntl(theirs.as_raw_fd(), F_SETSIG, libc::SIGKILL);
        libc::fcntl(theirs.as_raw_fd(), libc::F_SETFL, libc::O_ASYNC);
    }
    Ok((child, ours))
}
