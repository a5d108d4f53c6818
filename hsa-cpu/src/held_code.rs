//! The GPU code that the running program holds.
//!
//! OpenMP's runtimes and AMD's HIP runtime load only code that fits the agent's ISA, so the agent
//! must know before it is given any.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use ironstone_code_object::{Bytes, Extent, FatBinary, TargetId, measure};
use object::Object;

/// What an object file with OpenMP offload code calls at its start: LLVM's function, and GCC's.
const OPENMP_REGISTRARS: [&[u8]; 2] = [b"__tgt_register_lib", b"GOMP_offload_register_ver"];

/// The start of a 64-bit little-endian ELF file for AMD's HSA ABI.
const CODE_OBJECT_MAGIC: &[u8] = b"\x7fELF\x02\x01\x01\x40";

pub(crate) struct HeldCode {
    /// The targets of each loaded program or library that has code.
    pub files: Vec<Vec<TargetId>>,
    /// OpenMP's code counts alone if there is any, since Ironstone's HIP does not mind what the
    /// agent presents.
    pub is_openmp: bool,
}

impl HeldCode {
    pub(crate) fn find() -> Self {
        let loaded = Vec::from_iter(loaded_files().into_iter().filter_map(|path| {
            // SAFETY: the loader has mapped the same file, and it too assumes that it does not change.
            let map = unsafe { memmap2::Mmap::map(&File::open(path).ok()?) };
            map.ok().map(Bytes::from_owner)
        }));
        let mut files = Vec::from_iter(loaded.iter().filter_map(openmp_targets));
        let is_openmp = !files.is_empty();
        if !is_openmp {
            files.extend(loaded.iter().filter_map(hip_targets));
        }
        Self { files, is_openmp }
    }
}

/// Each compiler wraps its code objects differently, but none hides them.
fn openmp_targets(file: &Bytes) -> Option<Vec<TargetId>> {
    let imports = object::File::parse(&**file).ok()?.imports().ok()?;
    (imports.iter()).find(|import| OPENMP_REGISTRARS.contains(&import.name()))?;
    let starts = memchr::memmem::find_iter(file, CODE_OBJECT_MAGIC);
    let targets = starts.filter_map(|start| {
        let Extent::Total(size) = measure(&file[start..]).ok()? else {
            return None;
        };
        let code = file.get(start..start.checked_add(size)?)?;
        let binary = FatBinary::parse(file.slice_ref(code)).ok()?;
        binary.targets().next()
    });
    Some(Vec::from_iter(targets)).filter(|targets| !targets.is_empty())
}

fn hip_targets(file: &Bytes) -> Option<Vec<TargetId>> {
    let first = FatBinary::parse_all(file.clone()).ok()?.next()?.ok()?;
    Some(first.targets().collect())
}

fn loaded_files() -> Vec<PathBuf> {
    unsafe extern "C" fn push(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        paths: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader gives an object with a name, and `paths` is the vector below.
        unsafe {
            let name = OsStr::from_bytes(CStr::from_ptr((*object).dlpi_name).to_bytes());
            let path = if name.is_empty() {
                "/proc/thread-self/exe".as_ref()
            } else {
                name
            };
            (*paths.cast::<Vec<PathBuf>>()).push(path.into());
        }
        0
    }
    let mut paths = Vec::<PathBuf>::new();
    // SAFETY: the callback takes this data.
    unsafe { libc::dl_iterate_phdr(Some(push), (&raw mut paths).cast()) };
    paths
}
