//! An output in a folder whose path has a `%`. LLVM writes a file under a temporary name first,
//! which it makes by putting a random digit for each `%` in the whole path.

use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::arguments::Invocation;

/// Names such an output through a descriptor of its folder, which clang and its tools inherit.
pub fn avoid_percent_signs(invocation: &mut Invocation) {
    let has = |name: &str| invocation.options.iter().any(|option| option == name);
    let is_rules_target = (has("-MD") || has("-MMD"))
        && !(invocation.has_option("-MT") || invocation.has_option("-MQ"));
    let words = &mut invocation.words;
    let is_output = |word: &OsString| word == "-o";
    let Some(flag) = words.iter().rposition(is_output) else {
        return;
    };
    if let Some(output) = words.get_mut(flag + 1)
        && let Some(alias) = alias_of(Path::new(output))
    {
        let original = std::mem::replace(output, alias.into());
        if is_rules_target {
            words.extend(["-MQ".into(), original]);
        }
    }
}

fn alias_of(output: &Path) -> Option<PathBuf> {
    let folder = output.parent()?;
    if !folder.as_os_str().as_bytes().contains(&b'%') {
        return None;
    }
    let (name, folder) = (output.file_name()?, File::open(folder).ok()?);
    // SAFETY: the descriptor is open.
    unsafe { libc::fcntl(folder.as_raw_fd(), libc::F_SETFD, 0) };
    Some(Path::new(&format!("/proc/self/fd/{}", folder.into_raw_fd())).join(name))
}
