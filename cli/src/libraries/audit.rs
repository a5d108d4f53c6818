//! An `rtld-audit(7)` module that sends every request for one of AMD's runtime libraries to Ironstone's.
//!
//! A program's `DT_RPATH` beats `LD_LIBRARY_PATH`, and `dlopen` of an absolute path beats
//! `LD_PRELOAD`. The dynamic loader asks an audit module before either.

#![no_main]

mod not_a_program;

use std::ffi::{CStr, CString, OsStr, c_char, c_uint};
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;

/// `LA_SER_ORIG`: the name is the one that was asked for, and not a step of the search.
const ORIGINAL_NAME: c_uint = 1;

const REPLACED: [&str; 2] = ["libamdhip64", "libhiprtc"];

#[unsafe(no_mangle)]
extern "C" fn la_version(_loader_version: c_uint) -> c_uint {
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
    if flag != ORIGINAL_NAME {
        return name;
    }
    // SAFETY: the caller's promise.
    let path = as_path(unsafe { CStr::from_ptr(name) });
    // The loader never frees the answer. It asks only for a library that is not loaded under that name.
    replacement(path).map_or(name, |ours| ours.into_raw().cast_const())
}

fn replacement(requested: &Path) -> Option<CString> {
    let (name, version) = requested.file_name()?.to_str()?.split_once(".so")?;
    // Python wheels rename the libraries that they bundle to `NAME-HASH.so`.
    let name = match name.split_once('-') {
        Some((name, hash)) if hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => name,
        _ => name,
    };
    if ["libironstone", "libironstone_opencl"].contains(&name) {
        // `ironstone run --runtime`: another build of the runtime, with backends of its own.
        let runtime = std::env::var_os("IRONSTONE_RUNTIME").filter(|path| !path.is_empty())?;
        return CString::new(runtime.as_bytes()).ok();
    }
    if !REPLACED.contains(&name) {
        return None;
    }
    let soname = match version.split('.').nth(1) {
        Some(major) => format!("{name}.so.{major}"),
        None => format!("{name}.so"),
    };
    // A version that Ironstone lacks fails to load, and so never runs on AMD's runtime unnoticed.
    CString::new(library_folder()?.join(soname).as_os_str().as_bytes()).ok()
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
