//! Where the compilers and drivers are. But for [`describe`], these only look at files.
//!
//! `IRONSTONE_TOOLCHAIN`, if set, is the only prefix searched. Otherwise the order is
//! `$ROCM_PATH`, `/opt/rocm`, the [fetched prefix](fetched_prefix) and `/usr`.

mod description;
mod installation;

use std::ffi::{CString, OsStr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

pub use self::description::Description;
pub(crate) use self::installation::{Installation, resources_of};
use crate::error::{Error, Result, failed_to};

const TOOLCHAIN_VARIABLE: &str = "IRONSTONE_TOOLCHAIN";
/// Where an installation keeps its LLVM.
const LLVM_FOLDERS: [&str; 3] = ["lib/llvm", "llvm", ""];

pub(crate) fn path_variable(name: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(name)?).ok()
}

/// Ironstone's folder under an XDG base directory.
pub(crate) fn user_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let stated = env::var_os(variable).map(PathBuf::from);
    let base = stated.filter(|path| path.is_absolute());
    Some(
        base.or_else(|| Some(env::home_dir()?.join(under_home)))?
            .join("ironstone"),
    )
}

/// The conda prefix that set-up fills, whether or not it exists yet.
pub fn fetched_prefix() -> Option<PathBuf> {
    path_variable(TOOLCHAIN_VARIABLE)
        .or_else(|| Some(user_folder("XDG_DATA_HOME", ".local/share")?.join("toolchain")))
}

fn prefixes() -> Vec<PathBuf> {
    if let Some(prefix) = path_variable(TOOLCHAIN_VARIABLE) {
        return vec![prefix];
    }
    let (rocm, system) = (Some("/opt/rocm".into()), Some("/usr".into()));
    // `ironstone env` can set it to Ironstone's own tree, whose `clang` is the command.
    let stated = path_variable("ROCM_PATH").filter(|it| !it.join("bin/ironstone").exists());
    let prefixes = [stated, rocm, fetched_prefix(), system];
    prefixes.into_iter().flatten().collect()
}

fn missing(what: &str, searched: &[PathBuf]) -> Error {
    let searched: Vec<_> = searched.iter().map(|path| path.to_string_lossy()).collect();
    Error::Unavailable(format!(
        "{what} was not found in {}; `ironstone setup` fetches it, or {TOOLCHAIN_VARIABLE} \
         can name a prefix that has it",
        searched.join(", ")
    ))
}

fn first_in(prefix: &Path, places: impl IntoIterator<Item: AsRef<Path>>) -> Option<PathBuf> {
    let mut paths = places.into_iter().map(|place| prefix.join(place));
    paths.find(|path| path.exists())
}

fn find(what: &str, prefixes: &[PathBuf], places: &[impl AsRef<Path>]) -> Result<PathBuf> {
    let found = prefixes.iter().find_map(|prefix| first_in(prefix, places));
    found.ok_or_else(|| missing(what, prefixes))
}

/// The versions that a distribution may have, and that Ironstone can use, the newest first.
fn distributed_versions() -> impl Iterator<Item = u32> {
    (19..=22).rev()
}

fn places_of(name: &str) -> impl Iterator<Item = PathBuf> {
    let distributed = distributed_versions().map(|version| format!("lib/llvm-{version}"));
    let folders = LLVM_FOLDERS
        .map(String::from)
        .into_iter()
        .chain(distributed);
    folders.map(move |llvm| Path::new(&llvm).join("bin").join(name))
}

/// A program of LLVM's, such as `clang` or `llvm-objdump`.
pub fn llvm_tool(name: &str) -> Result<PathBuf> {
    find(name, &prefixes(), &Vec::from_iter(places_of(name)))
}

/// The SPIRV-LLVM translators, which builds from SPIR-V need; never empty.
pub fn spirv_translators() -> Result<Vec<PathBuf>> {
    let mut names = Vec::from_iter(distributed_versions().map(|it| format!("llvm-spirv-{it}")));
    names.reverse();
    names.extend(["llvm-spirv", "amd-llvm-spirv"].map(String::from));
    let found = Vec::from_iter(names.iter().filter_map(|name| llvm_tool(name).ok()));
    match found.is_empty() {
        true => Err(missing("llvm-spirv", &prefixes())),
        false => Ok(found),
    }
}

/// Whether there is a compiler for AMD GPUs.
pub fn has_compiler() -> bool {
    Installation::all().is_ok()
}

/// The compiler that builds use, for the processors that it knows. This starts its worker.
pub fn describe() -> Result<Description> {
    let installations = Installation::all()?;
    let (_, worker) = Installation::choose(&installations, None)?;
    let description = worker.description.clone();
    worker.release();
    Ok(description)
}

pub(crate) fn device_libraries_in(prefix: &Path) -> Result<PathBuf> {
    find(
        "rocm-device-libs",
        &[prefix.into()],
        &DEVICE_LIBRARY_FOLDERS,
    )
}

/// The folder of AMD's device libraries.
pub fn device_libraries() -> Result<PathBuf> {
    find("rocm-device-libs", &prefixes(), &DEVICE_LIBRARY_FOLDERS)
}

/// The Vulkan loader of the fetched prefix, for a machine that has none of its own.
pub fn vulkan_loader() -> Result<PathBuf> {
    let what = "the Vulkan loader (libvulkan.so.1)";
    find(what, fetched_prefix().as_slice(), &["lib/libvulkan.so.1"])
}

/// The driver manifest of the fetched lavapipe, for `VK_DRIVER_FILES`.
pub fn lavapipe_manifest() -> Result<PathBuf> {
    let manifest = format!("share/vulkan/icd.d/lvp_icd.{}.json", env::consts::ARCH);
    find("lavapipe", fetched_prefix().as_slice(), &[manifest])
}

const DEVICE_LIBRARY_FOLDERS: [&str; 3] = [
    "amdgcn/bitcode",
    "lib/amdgcn/bitcode",
    "lib/x86_64-linux-gnu/amdgcn/bitcode",
];

/// A compiler process, without what was injected into the application.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.env_remove("LD_PRELOAD").env_remove("LD_AUDIT");
    command.env("TMPDIR", temporary_folder());
    // Clang would search these for headers, unseen by the cache.
    for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
        command.env_remove(variable);
    }
    // A Ctrl-C is for the application, which may handle it and go on. If it dies, so does this.
    command.process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null());
    command
}

/// Runs a tool that writes `output`, and returns that file.
///
/// The file is the only sign of success: an application that ignores `SIGCHLD` or reaps its
/// children leaves no exit status to collect, and LLVM's tools remove their output on failure.
pub(crate) fn run_tool(command: &mut Command, output: &Path) -> Result<Vec<u8>> {
    let spawned = crate::lifeline::spawn(command.stderr(Stdio::piped()));
    let (mut child, _lifeline) = spawned.map_err(|error| {
        let program = command.get_program().display();
        Error::Unavailable(format!("{program} could not be started: {error}"))
    })?;
    let mut log = Vec::new();
    if let Some(mut stderr) = child.stderr.take() {
        std::io::copy(&mut stderr, &mut log).map_err(failed_to("read a compiler's messages"))?;
    }
    let failure = child.wait().ok().filter(|status| !status.success());
    match fs::read(output) {
        Ok(bytes) if failure.is_none() => Ok(bytes),
        _ => Err(Error::Failed {
            log: format!(
                "{}{} failed{}\n",
                String::from_utf8_lossy(&log),
                command.get_program().display(),
                failure
                    .map(|status| format!(" ({status})"))
                    .unwrap_or_default()
            ),
        }),
    }
}

/// Where temporary files go: `TMPDIR`, or the next usual place if that cannot be written to. LLVM
/// cannot use a path with a `%` either, which it takes for a place to put a random digit.
pub fn temporary_folder() -> PathBuf {
    let is_usable = |folder: &PathBuf| {
        let path = folder.as_os_str().as_encoded_bytes();
        // SAFETY: the path is a C string.
        let may_write = |path: CString| unsafe { libc::access(path.as_ptr(), libc::W_OK) } == 0;
        !path.contains(&b'%') && folder.is_dir() && CString::new(path).is_ok_and(may_write)
    };
    let usual = ["/tmp", "/var/tmp", "/dev/shm"].map(PathBuf::from);
    let cache = || Some(crate::Cache::global().folder()?.to_owned());
    let found = path_variable("TMPDIR")
        .into_iter()
        .chain(usual)
        .find(is_usable);
    found
        .or_else(|| cache().filter(is_usable))
        .unwrap_or_else(env::temp_dir)
}

/// A private folder for one build, removed on drop.
pub(crate) fn build_folder() -> Result<tempfile::TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let private = fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .prefix("ironstone-")
        .permissions(private)
        .tempdir_in(temporary_folder());
    folder.map_err(failed_to("make a temporary folder"))
}

/// `flag` and `path` as one argument.
pub(crate) fn joined(flag: &str, path: &Path) -> std::ffi::OsString {
    [OsStr::new(flag), path.as_os_str()].into_iter().collect()
}
