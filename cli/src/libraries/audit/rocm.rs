//! The libraries that programs such as tinygrad look for by their paths in ROCm's folder.
//!
//! Setting `ROCM_PATH` would not do: a distribution's `hipcc` fails if that names another folder.
//! Nor would a link to comgr in `lib`, which would hide the system's from every program.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::LazyLock;

use ironstone_setup::environment::TOOLCHAIN;

use crate::{as_path, library_folder};

const ROCM: &str = "/opt/rocm";
const HIP: &str = "libamdhip64.so";
const COMGR: &str = "libamd_comgr.so";

/// The file that stands in for `path`, if that is in an absent ROCm's `lib`, or in Ironstone's.
pub fn redirect(path: &CStr) -> Option<&'static CStr> {
    static OWN_HIP: LazyLock<Option<CString>> = LazyLock::new(|| file(library_folder()?, HIP));
    static FETCHED_COMGR: LazyLock<Option<CString>> =
        LazyLock::new(|| file(&TOOLCHAIN.prefix().ok()?.join("lib"), COMGR));
    let is_named = |name: &str| path.to_bytes().ends_with(name.as_bytes());
    let (name, ours) = [(HIP, &OWN_HIP), (COMGR, &FETCHED_COMGR)]
        .into_iter()
        .find(|(name, _)| is_named(name))?;
    let (path, rocm) = (as_path(path), Path::new(ROCM));
    let is_wanted = (path == rocm.join("lib").join(name) && !rocm.exists())
        || (path == library_folder()?.join(name) && !path.exists());
    is_wanted.then(|| ours.as_deref())?
}

fn file(folder: &Path, name: &str) -> Option<CString> {
    let path = Some(folder.join(name)).filter(|path| path.exists())?;
    CString::new(path.into_os_string().into_vec()).ok()
}
