//! gdb's JIT interface: a list of symbol files in memory, and a function at which it breaks.

use std::ptr;

use parking_lot::Mutex;

const REGISTER: u32 = 1;

#[repr(C)]
struct Entry {
    next: *mut Entry,
    previous: *mut Entry,
    file: *const u8,
    size: u64,
}

#[repr(C)]
struct Descriptor {
    version: u32,
    action: u32,
    changed: *mut Entry,
    first: *mut Entry,
}

#[unsafe(no_mangle)]
static mut __jit_debug_descriptor: Descriptor = Descriptor {
    version: 1,
    action: 0,
    changed: ptr::null_mut(),
    first: ptr::null_mut(),
};

#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn __jit_debug_register_code() {
    std::hint::black_box(&raw const __jit_debug_descriptor);
}

/// Gives gdb an ELF file, for the rest of the process's life.
pub(super) fn register(file: Vec<u8>) {
    static LIST: Mutex<()> = Mutex::new(());
    let (_alone, file) = (LIST.lock(), file.leak());
    let descriptor = &raw mut __jit_debug_descriptor;
    // SAFETY: the lock guards the descriptor and the entries, none of which is ever freed.
    unsafe {
        let entry = Box::into_raw(Box::new(Entry {
            next: (*descriptor).first,
            previous: ptr::null_mut(),
            file: file.as_ptr(),
            size: file.len() as u64,
        }));
        if let Some(next) = (*entry).next.as_mut() {
            next.previous = entry;
        }
        ((*descriptor).first, (*descriptor).changed) = (entry, entry);
        (*descriptor).action = REGISTER;
    }
    __jit_debug_register_code();
}
