//! Which program is the worker.
//!
//! Any executable that links this crate can be one, so a Rust program or a `build.rs` needs
//! nothing installed beside it. A shared library needs the worker that is packaged with it.

use std::ffi::{CStr, OsStr, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{env, fs, mem};

use super::{protocol, server};
use crate::error::{Error, Result};

pub(super) const NAME: &str = "ironstone-compiler-worker";

/// Whether this executable, started again with the worker's flag, would serve builds.
static CAN_SERVE: AtomicBool = AtomicBool::new(false);

#[used]
// SAFETY: the section holds functions that run before `main`, and this is one.
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = serve_if_asked;

extern "C" fn serve_if_asked() {
    // SAFETY: `getauxval` has no preconditions.
    let [is_privileged, headers] =
        [libc::AT_SECURE, libc::AT_PHDR].map(|kind| unsafe { libc::getauxval(kind) });
    let base = |address| Some(module_at(address)?.dli_fbase);
    let is_executable = base(this_module()).is_some_and(|ours| Some(ours) == base(headers as _));
    // A set-user-ID program must not load a library that its caller names.
    if !is_executable || is_privileged != 0 {
        return;
    }
    if let Some(code) = crate::driver::serve_if_asked() {
        // SAFETY: the rest of the program has not started, so it has nothing to clean up.
        unsafe { libc::_exit(code) }
    }
    CAN_SERVE.store(true, Relaxed);
    let arguments: Vec<_> = env::args_os().skip(1).take(3).collect();
    if let [flag, version, library] = &arguments[..]
        && flag == protocol::FLAG
    {
        let failed = server::run(version, Path::new(library)).is_err();
        // SAFETY: the rest of the program has not started, so it has nothing to clean up.
        unsafe { libc::_exit(failed.into()) }
    }
}

/// This executable if it can serve, or else a worker around this library or on the `PATH`.
pub(super) fn find() -> Result<PathBuf> {
    if CAN_SERVE.load(Relaxed) {
        // Unlike its path, this stays good when the file is replaced.
        return Ok("/proc/self/exe".into());
    }
    let modules = [this_library(), env::current_exe().ok()];
    let near = modules.into_iter().flatten().flat_map(|module| {
        let folder = module.with_file_name("");
        ["", "ironstone", "../lib/ironstone", "../ironstone", ".."].map(|place| folder.join(place))
    });
    let path = env::var_os("PATH").unwrap_or_default();
    let on_path = env::split_paths(&path).filter(|folder| folder.is_absolute());
    let mut programs = near.chain(on_path).map(|folder| folder.join(NAME));
    programs.find(|program| program.is_file()).ok_or_else(|| {
        Error::Unavailable(format!(
            "{NAME} is neither beside Ironstone's libraries nor on the PATH; install Ironstone again"
        ))
    })
}

fn this_module() -> *const c_void {
    (&raw const BEFORE_MAIN).cast()
}

fn module_at(address: *const c_void) -> Option<libc::Dl_info> {
    // SAFETY: `Dl_info` is plain data that `dladdr` fills, and it does not read at the address.
    unsafe {
        let mut info: libc::Dl_info = mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then_some(info)
    }
}

fn this_library() -> Option<PathBuf> {
    let name = module_at(this_module())?.dli_fname;
    // SAFETY: a non-null `dli_fname` is a C string that lives as long as this code is loaded.
    let name = (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) })?;
    // For an executable this is `argv[0]`, and a bare name there says nothing.
    let name = Some(name.to_bytes()).filter(|name| name.contains(&b'/'))?;
    fs::canonicalize(OsStr::from_bytes(name)).ok()
}
