//! Where in the application a call to the runtime came from.

use std::ffi::{CStr, OsStr, c_char, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::{env, ptr};

use memmap2::Mmap;

use crate::check::python::{self, PythonLine};
use crate::debug_info::{Lines, Location};

const MAX_FRAMES: usize = 48;
/// How many of the application's frames are searched for one with a source line.
const SEARCHED_FRAMES: usize = 6;
/// The libraries that lie between the application and this one.
const API_LIBRARIES: [&str; 2] = ["libOpenCL", "libamdhip64"];
const RTLD_DL_LINKMAP: i32 = 2;

#[derive(Clone)]
pub(crate) struct Backtrace {
    /// The return addresses on the thread's stack, innermost first.
    pub frames: Box<[usize]>,
    python: Option<PythonLine>,
}

impl Backtrace {
    pub fn capture() -> Backtrace {
        let mut frames = [ptr::null_mut(); MAX_FRAMES];
        // SAFETY: the buffer has the stated length.
        let count = unsafe { libc::backtrace(frames.as_mut_ptr(), MAX_FRAMES as i32) };
        let frames = frames.iter().take(count as usize);
        Backtrace {
            frames: frames.map(|&frame| frame as usize).collect(),
            python: python::capture(),
        }
    }

    /// The innermost call in the user's own source, or else the one that entered the runtime.
    pub fn locate(&self) -> Option<Location> {
        if let Some(line) = self.python.as_ref().and_then(|line| line.get()) {
            return Some(line.clone());
        }
        let mut calls = self.frames.iter().filter_map(|&after| Call::at(after - 1));
        let runtime = calls.next()?.binary;
        let is_ours = |call: &Call| {
            let name = call.binary.file_name().unwrap_or_default().as_bytes();
            call.binary == runtime
                || API_LIBRARIES
                    .iter()
                    .any(|it| name.starts_with(it.as_bytes()))
        };
        let calls: Vec<_> = calls.skip_while(is_ours).take(SEARCHED_FRAMES).collect();
        calls.iter().find_map(Call::in_source).or_else(|| {
            calls.first().map(|call| Location {
                function: call.binary.display().to_string(),
                instruction: call.instruction,
                ..Location::default()
            })
        })
    }
}

struct Call {
    binary: PathBuf,
    instruction: u64,
}

/// The start of the dynamic loader's `link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
}

impl Call {
    fn at(address: usize) -> Option<Call> {
        let mut map: *mut c_void = ptr::null_mut();
        // SAFETY: zeros are a valid `Dl_info`, the address is only looked up, and this request
        // gives a `link_map`, whose name is a C string.
        let (bias, name) = unsafe {
            let mut info = std::mem::zeroed();
            libc::dladdr1(address as _, &mut info, &mut map, RTLD_DL_LINKMAP);
            let map = map.cast::<LinkMap>().as_ref()?;
            (map.bias, CStr::from_ptr(map.name).to_bytes())
        };
        Some(Call {
            binary: match name {
                [] => env::current_exe().ok()?,
                name => OsStr::from_bytes(name).into(),
            },
            instruction: address.wrapping_sub(bias) as u64,
        })
    }

    fn in_source(&self) -> Option<Location> {
        // SAFETY: the process runs from this file, so it already relies on it not changing.
        let elf = unsafe { Mmap::map(&File::open(&self.binary).ok()?) }.ok()?;
        let frames = Lines::of(&elf)?.frames(self.instruction);
        let mut call = frames.into_iter().find(Location::is_user_code)?;
        if call.function.is_empty() {
            call.function = self.binary.display().to_string();
        }
        Some(call)
    }
}
