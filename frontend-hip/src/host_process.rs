//! What the dynamic loader and the stack tell of the application.

use std::ffi::{OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

const MOST_CALLERS: usize = 32;

/// The addresses of the executable and of each loaded library.
pub(crate) fn objects() -> Vec<Range<u64>> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, all: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, and `all` is the vector below.
        let (base, headers, all) = unsafe {
            let (info, all) = (&*info, &mut *all.cast::<Vec<Range<u64>>>());
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info.dlpi_addr, headers, all)
        };
        // Segments are listed in order of address.
        let segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
        let ranges = segments.map(|it| base + it.p_vaddr..base + it.p_vaddr + it.p_memsz);
        all.extend(ranges.reduce(|first, last| first.start..last.end));
        0
    }
    let mut all = Vec::<Range<u64>>::new();
    // SAFETY: `add` takes this data, and only during the call.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut all).cast()) };
    all
}

/// The return addresses on this thread's stack, the nearest first.
pub(crate) fn callers() -> Vec<u64> {
    let mut frames = [std::ptr::null_mut(); MOST_CALLERS];
    // SAFETY: the array has room for that many.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MOST_CALLERS as c_int) };
    let frames = frames.iter().take(count as usize);
    frames.map(|&frame| frame as u64).collect()
}

pub(crate) fn is_python() -> bool {
    // SAFETY: the name ends in a NUL, and what is found is not used.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"Py_Initialize".as_ptr()) }.is_null()
}

/// The address of a symbol in a library that is already loaded.
pub(crate) fn export(library: &str, name: &str) -> Option<*mut c_void> {
    let [library, name] = [library, name].map(std::ffi::CString::new);
    let (library, name) = (library.ok()?, name.ok()?);
    // SAFETY: both strings end in a NUL, and `RTLD_NOLOAD` runs no code. The library is not closed,
    // since the address must stay valid.
    let address = unsafe {
        let library = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))?
    };
    (!address.is_null()).then_some(address)
}

/// The file that is mapped at `address`. Unlike the loader's name for it, this path is absolute.
pub(crate) fn file_at(address: u64) -> Option<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    maps.split(|&byte| byte == b'\n').find_map(|line| {
        let (numbers, path) = line.split_at(line.iter().position(|&byte| byte == b'/')?);
        let (start, end) = str::from_utf8(numbers)
            .ok()?
            .split(' ')
            .next()?
            .split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        (start?..end?)
            .contains(&address)
            .then(|| OsStr::from_bytes(path).into())
    })
}
