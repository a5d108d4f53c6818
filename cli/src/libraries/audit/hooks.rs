//! Has the C library's functions that take a path pass it through [`driver::redirect`] first.
//!
//! Their entries in its symbol table are changed before anything is bound to them. A preloaded
//! library would do the same, but AddressSanitizer refuses to start behind one, and the loader's
//! `la_symbind` misses the calls of code that was built with `-fno-plt`.

use std::ffi::{CStr, c_char};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::symbols::{LinkMap, SymbolTable};
use super::{driver, rocm};

/// The functions whose first, second and third argument is a path. None of them creates or removes
/// a name but by a flag, and none takes a floating-point argument.
const FUNCTIONS: [&str; 3] = [
    "open open64 __open __open64 __open_2 __open64_2 fopen fopen64 freopen freopen64 \
     stat stat64 lstat lstat64 statfs statfs64 statvfs statvfs64 access eaccess euidaccess \
     opendir scandir scandir64 glob glob64 ftw ftw64 nftw nftw64 chdir pathconf \
     readlink __readlink_chk realpath __realpath_chk canonicalize_file_name \
     getxattr lgetxattr listxattr llistxattr",
    "openat openat64 __openat_2 __openat64_2 fstatat fstatat64 statx faccessat \
     __xstat __xstat64 __lxstat __lxstat64 scandirat scandirat64 readlinkat __readlinkat_chk",
    "__fxstatat __fxstatat64",
];

/// One for each version of each function, with room to spare.
const HOOK_COUNT: usize = 96;
const TRAMPOLINE_BYTES: usize = 16;

struct Hook {
    function: AtomicUsize,
    path_argument: AtomicUsize,
}

static HOOKS: [Hook; HOOK_COUNT] = [const {
    Hook {
        function: AtomicUsize::new(0),
        path_argument: AtomicUsize::new(0),
    }
}; HOOK_COUNT];

// A trampoline lets `rewrite` change the argument registers, and then jumps to the function. So
// that has its caller's own frame and variadic arguments, and a cancelled thread unwinds as ever.
std::arch::global_asm!(
    ".globl path_trampolines",
    ".hidden path_trampolines",
    ".balign {bytes}",
    "path_trampolines:",
    ".cfi_startproc",
    ".set hook_index, 0",
    ".rept {count}",
    "endbr64; mov r11d, offset hook_index; jmp 2f",
    ".balign {bytes}",
    ".set hook_index, hook_index + 1",
    ".endr",
    "2:",
    ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
    "push \\register; .cfi_adjust_cfa_offset 8",
    ".endr",
    "mov rdi, rsp; mov esi, r11d; call {rewrite}; mov r11, rax",
    ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
    "pop \\register; .cfi_adjust_cfa_offset -8",
    ".endr",
    "jmp r11",
    ".cfi_endproc",
    bytes = const TRAMPOLINE_BYTES,
    count = const HOOK_COUNT,
    rewrite = sym rewrite,
);

unsafe extern "C" {
    fn path_trampolines();
}

/// Redirects the path among `arguments`, and gives the function that is to get them.
///
/// # Safety
/// The path is null or a C string.
unsafe extern "C" fn rewrite(arguments: &mut [*const c_char; 3], hook: usize) -> usize {
    let hook = &HOOKS[hook];
    let path = &mut arguments[hook.path_argument.load(Relaxed)];
    // SAFETY: the caller's promise.
    let text = (!path.is_null()).then(|| unsafe { CStr::from_ptr(*path) });
    if let Some(ours) =
        text.and_then(|text| driver::redirect(text).or_else(|| rocm::redirect(text)))
    {
        *path = ours.as_ptr();
    }
    hook.function.load(Relaxed)
}

/// Where the system forbids the change, the program sees no driver.
///
/// # Safety
/// `libc` is the program's C library, and no other thread is looking up its symbols.
pub unsafe fn install(libc: &LinkMap) {
    // SAFETY: the caller's promise.
    let Some(mut table) = (unsafe { SymbolTable::unprotect(libc) }) else {
        return;
    };
    let mut unused = HOOKS.iter().enumerate();
    for (path_argument, names) in FUNCTIONS.into_iter().enumerate() {
        for name in names.split(' ') {
            table.rebind(name, |function| {
                let (index, hook) = unused.next()?;
                hook.function.store(function, Relaxed);
                hook.path_argument.store(path_argument, Relaxed);
                Some(path_trampolines as *const () as usize + index * TRAMPOLINE_BYTES)
            });
        }
    }
}
