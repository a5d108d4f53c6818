//! An `rtld-audit(7)` module that gives a program Ironstone's libraries for AMD's, and the files of
//! AMD's driver where there is none.
//!
//! A program's `DT_RPATH` beats `LD_LIBRARY_PATH`, and `dlopen` of an absolute path beats
//! `LD_PRELOAD`. The dynamic loader asks an audit module before either. The module has a C library
//! of its own, so nothing here changes the program's `errno` or heap. It must not use the runtime's
//! crates, whose constructors would run in it too.

#![no_main]

mod audit {
    pub mod driver;
    pub mod hooks;
    pub mod rocm;
    pub mod search;
    pub mod symbols;
}
mod not_a_program;

use std::ffi::{CStr, CString, OsStr, c_char, c_uint};
use std::mem::MaybeUninit;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::OnceLock;

use audit::symbols::LinkMap;
use audit::{driver, hooks, rocm, search};

/// The name is the one that was asked for, and not a step of the search.
const LA_SER_ORIG: c_uint = 0x01;
/// The name is in one of the system's folders, which are searched last.
const LA_SER_DEFAULT: c_uint = 0x40;

/// As in the debugger's `VARIABLE` and `extension.py`.
const DEBUGGED_VARIABLE: &str = "IRONSTONE_DEBUGGED";
/// Where gdb puts the symbols of code that is not loaded yet. It must be mapped from the start, as
/// gdb writes its breakpoints there.
const PLACEHOLDERS: u64 = 0x3003 << 32;
const PLACEHOLDERS_SIZE: u64 = 1 << 32;

#[unsafe(no_mangle)]
extern "C" fn la_version(_loader_version: c_uint) -> c_uint {
    if std::env::var_os(DEBUGGED_VARIABLE).is_some() {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        let (start, size) = (PLACEHOLDERS, PLACEHOLDERS_SIZE);
        // SAFETY: nothing is replaced. If it fails, gdb goes without the placeholders.
        unsafe { libc::mmap(start as _, size as _, libc::PROT_READ, flags, -1, 0) };
    }
    1
}

/// # Safety
/// `name` is a C string.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    _cookie: *mut usize,
    flag: c_uint,
) -> *const c_char {
    // SAFETY: the caller's promise.
    let requested = unsafe { CStr::from_ptr(name) };
    let path = as_path(requested);
    let ours = match flag {
        LA_SER_ORIG => {
            search::replacement(path).or_else(|| Some(as_path(rocm::redirect(requested)?).into()))
        }
        LA_SER_DEFAULT => search::stub(path),
        _ => None,
    };
    let ours = ours.and_then(|ours| CString::new(ours.into_os_string().into_vec()).ok());
    // The loader never frees the answer. It asks only for a library that is not loaded under that name.
    ours.map_or(name, |ours| ours.into_raw().cast_const())
}

/// # Safety
/// `object` has been mapped, and nothing has been bound to its symbols yet.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objopen(
    object: &LinkMap,
    namespace: libc::Lmid_t,
    _cookie: *mut usize,
) -> c_uint {
    let is_libc = as_path(object.name()).ends_with("libc.so.6");
    if namespace == libc::LM_ID_BASE && is_libc && !driver::is_present() {
        // SAFETY: the caller's promise.
        unsafe { hooks::install(object) };
    }
    0
}

/// `lib`, given that this module is `lib/ironstone/libironstone_audit.so`.
fn library_folder() -> Option<&'static Path> {
    static FOLDER: OnceLock<Option<&Path>> = OnceLock::new();
    *FOLDER.get_or_init(|| {
        let mut info = MaybeUninit::uninit();
        // SAFETY: `dladdr` fills `info` when it succeeds, and the name in it lives as long as this
        // module, which is never unloaded.
        let module = unsafe {
            if libc::dladdr((&raw const FOLDER).cast(), info.as_mut_ptr()) == 0 {
                return None;
            }
            CStr::from_ptr(info.assume_init().dli_fname)
        };
        as_path(module).ancestors().nth(2)
    })
}

fn as_path(name: &CStr) -> &Path {
    Path::new(OsStr::from_bytes(name.to_bytes()))
}
