//! Which library a program gets when it asks for one of AMD's.

use std::path::{Path, PathBuf};

use ironstone_hsa_sys::UNREPLACED_SUFFIX;

use super::driver;
use crate::library_folder;

/// Where builds of glibc look last.
const SYSTEM_FOLDERS: [&str; 6] = [
    "/lib/x86_64-linux-gnu",
    "/usr/lib/x86_64-linux-gnu",
    "/lib64",
    "/usr/lib64",
    "/lib",
    "/usr/lib",
];

/// The library that takes the place of `requested`, whether or not that exists.
pub fn replacement(requested: &Path) -> Option<PathBuf> {
    let file_name = requested.file_name()?.to_str()?;
    if let Some(itself) = file_name.strip_suffix(UNREPLACED_SUFFIX) {
        return Some(requested.with_file_name(itself));
    }
    let (name, version) = file_name.split_once(".so")?;
    // Python wheels rename the libraries that they bundle to `NAME-HASH.so`.
    let name = match name.rsplit_once('-') {
        Some((name, hash)) if hash.bytes().all(|byte| byte.is_ascii_hexdigit()) => name,
        _ => name,
    };
    // `ironstone run --runtime`: another build of the runtime, which has only HIP and OpenCL.
    let runtime = || std::env::var_os("IRONSTONE_RUNTIME").filter(|path| !path.is_empty());
    let ours = match name {
        "libironstone" | "libironstone_opencl" => return runtime().map(PathBuf::from),
        // A version that Ironstone lacks fails to load, and so never runs on AMD's runtime unnoticed.
        "libamdhip64" | "libhiprtc" => match version.split('.').nth(1) {
            Some(major) => format!("{name}.so.{major}"),
            None => format!("{name}.so"),
        },
        "libhsa-runtime64" if runtime().is_none() && !driver::is_selected() => {
            "hsa-cpu/libhsa-runtime64.so.1".into()
        }
        // Each release and distribution numbers it differently.
        "librocm_smi64" if runtime().is_none() && !driver::is_present() => {
            "ironstone/librocm_smi64.so.1".into()
        }
        // AMD's would keep the ranges from the trace.
        "libroctx64" | "librocprofiler-sdk-roctx"
            if std::env::var_os("IRONSTONE_TRACE").is_some() =>
        {
            let ours = library_folder()?
                .join("ironstone/stubs")
                .join(format!("{name}.so{version}"));
            return Some(ours).filter(|it| it.is_file());
        }
        _ => return None,
    };
    Some(library_folder()?.join(ours))
}

/// The stub for `candidate`, a path in a system folder, if the rest of the search is bound to fail.
pub fn stub(candidate: &Path) -> Option<PathBuf> {
    let name = candidate.file_name()?;
    let stub = library_folder()?.join("ironstone/stubs").join(name);
    let is_installed = || {
        let mut folders = SYSTEM_FOLDERS.into_iter().map(Path::new);
        candidate.exists() || folders.any(|folder| folder.join(name).exists())
    };
    (stub.is_file() && !is_installed()).then_some(stub)
}
