//! Whether the machine has AMD's kernel driver, and the files that stand in for the driver's.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::io::Read;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};

use crate::{as_path, library_folder};

const DEVICE: &CStr = c"/dev/kfd";
/// What WSL has for GPUs of every vendor.
const WSL_DEVICE: &str = "/dev/dxg";

/// The driver's files and folders. `ironstone topology` writes each below a folder of its own.
const PLACES: [&str; 4] = [
    "/dev/kfd",
    "/sys/class/kfd",
    "/sys/devices/virtual/kfd",
    "/sys/module/amdgpu",
];

/// Whether programs are to run on a real AMD GPU.
pub fn is_selected() -> bool {
    let selector = std::env::var("IRONSTONE_DEVICE").unwrap_or_default();
    // SAFETY: the path is a C string.
    let may_open = || unsafe { libc::access(DEVICE.as_ptr(), libc::R_OK | libc::W_OK) } == 0;
    match selector.split(':').next() {
        Some("amd") => true,
        Some("") => may_open() || Path::new(WSL_DEVICE).exists(),
        _ => false,
    }
}

/// Whether the driver's files are the system's to give.
pub fn is_present() -> bool {
    is_selected() || as_path(DEVICE).exists()
}

/// The path that stands in for `path`, if that is one of the driver's.
pub fn redirect(path: &CStr) -> Option<&'static CStr> {
    // The C library reads a path after this has returned, so each is kept.
    static PATHS: Mutex<BTreeSet<&CStr>> = Mutex::new(BTreeSet::new());
    let below_root = (path.to_bytes().strip_prefix(b"/"))?;
    let is_drivers = |place| as_path(path).starts_with(place);
    if !matches!(below_root, [b'd' | b's' | b'/' | b'.', ..]) || !PLACES.iter().any(is_drivers) {
        return None;
    }
    let folder = folder()?;
    if path == DEVICE {
        // Programs test that they may open it. Each `ioctl` then fails.
        return Some(c"/dev/null");
    }
    let ours = CString::new([folder.as_os_str().as_bytes(), path.to_bytes()].concat()).ok()?;
    let mut paths = PATHS.lock().unwrap_or_else(PoisonError::into_inner);
    let kept = paths.get(&*ours).copied();
    let kept = kept.unwrap_or_else(|| Box::leak(ours.into_boxed_c_str()));
    paths.insert(kept);
    Some(kept)
}

/// Where the files are. They are written at the first call.
fn folder() -> Option<&'static Path> {
    static FOLDER: OnceLock<Option<PathBuf>> = OnceLock::new();
    if FOLDER.get().is_none() {
        // Outside the cell's lock, which a child that is forked meanwhile would wait on for ever.
        let _ = FOLDER.set(write_files());
    }
    FOLDER.get()?.as_deref()
}

/// Another process opens the devices, so that this one gets no driver and no threads.
fn write_files() -> Option<PathBuf> {
    let mut writer = Command::new(library_folder()?.join("../bin/ironstone"))
        .arg("topology")
        .env_clear()
        .envs(program_environment())
        .env_remove("LD_AUDIT")
        .env_remove("LD_PRELOAD")
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .spawn()
        .ok()?;
    let mut line = Vec::new();
    let read = writer.stdout.take()?.read_to_end(&mut line);
    // The program may reap its children itself, so only the output tells of success.
    let _ = writer.wait();
    (read.is_ok() && line.pop() == Some(b'\n')).then(|| OsString::from_vec(line).into())
}

/// The variables as the program has them now. This module's own are those that it started with.
fn program_environment() -> Vec<(&'static OsStr, &'static OsStr)> {
    let mut variables = Vec::new();
    // SAFETY: `environ` is null, or a list of C strings that ends with null. A null name opens the
    // program itself, from any namespace.
    unsafe {
        let program = libc::dlopen(std::ptr::null(), libc::RTLD_LAZY);
        let environ = libc::dlsym(program, c"environ".as_ptr()).cast::<*const *const c_char>();
        let mut entry = environ.as_ref().copied().unwrap_or(std::ptr::null());
        while !entry.is_null() && !(*entry).is_null() {
            let text = CStr::from_ptr(*entry).to_bytes();
            let mut parts = text.splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
            variables.extend(parts.next().zip(parts.next()));
            entry = entry.add(1);
        }
    }
    variables
}
