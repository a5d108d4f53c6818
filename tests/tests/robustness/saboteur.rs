//! The controls of `programs/robustness/saboteur.c`.

use std::ffi::{CStr, c_char};

use ironstone_xtask::toolchain::Toolchain;
use libloading::os::unix::Library;

use crate::fixtures;
use crate::harness::Run;

/// The calls that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub enum Kind {
    Malloc = 1,
    Mmap,
    Thread,
    /// Any Vulkan call says that it is out of memory.
    VulkanMemory,
    /// A submission or a wait loses the device, for good.
    VulkanLoss,
}

/// In the parent: has the saboteur loaded into the child.
pub fn preload(run: &mut Run) {
    let toolchain = Toolchain::locate().unwrap();
    let loader = toolchain.prefix().join("lib/libvulkan.so.1");
    // `LD_PRELOAD` cannot hold a path with a space.
    std::os::unix::fs::symlink(fixtures::saboteur(), run.folder().join("saboteur.so")).unwrap();
    (run.command.env("LD_PRELOAD", "./saboteur.so")).env("REAL_VULKAN_LOADER", loader);
}

/// # Safety
/// The function has the type `F`.
unsafe fn function<F: Copy>(name: &str) -> F {
    // SAFETY: the caller's promise; a preloaded library stays.
    unsafe { *Library::this().get(name.as_bytes()).unwrap() }
}

/// After `spared` calls of the runtime's, `failed` of them fail.
pub fn arm(kind: Kind, spared: i64, failed: i64) {
    // SAFETY: the type is the C file's.
    unsafe { function::<extern "C" fn(Kind, i64, i64)>("saboteur_arm")(kind, spared, failed) }
}

/// The name of a call that was made to fail, if any was.
pub fn disarm() -> Option<&'static str> {
    // SAFETY: the type is the C file's, and the result is null or a literal.
    unsafe {
        let name = function::<extern "C" fn() -> *const c_char>("saboteur_disarm")();
        (!name.is_null()).then(|| CStr::from_ptr(name).to_str().unwrap())
    }
}

/// How many Vulkan devices exist, and how many other objects.
pub fn vulkan_objects() -> [i64; 2] {
    let names = ["saboteur_vulkan_devices", "saboteur_vulkan_objects"];
    // SAFETY: the type is the C file's.
    names.map(|name| unsafe { function::<extern "C" fn() -> i64>(name) }())
}

/// The bytes that the runtime has had from `malloc` since the first [`arm`], and still holds.
pub fn runtime_bytes() -> usize {
    // SAFETY: the type is the C file's.
    unsafe { function::<extern "C" fn() -> usize>("saboteur_runtime_bytes")() }
}
