//! The part of comgr's C API that builds need, for its major versions 2 and 3.

use std::ffi::{CStr, CString, OsString, c_char};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::{fs, ptr};

use libloading::Library;

use super::protocol::{Action, FileKind, Request};
use super::server::Result;
use crate::toolchain::Description;

type Status = u32;
const SUCCESS: Status = 0;

/// `amd_comgr_data_t`, `amd_comgr_data_set_t` or `amd_comgr_action_info_t`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Handle(u64);

#[repr(u32)]
#[derive(Clone, Copy)]
enum DataKind {
    Source = 0x1,
    Log = 0x5,
    Bitcode = 0x6,
    Relocatable = 0x7,
    Executable = 0x8,
}

const PREPROCESS: u32 = 0x0;
const OPENCL_1_2: u32 = 0x1;
const ADD_PRECOMPILED_HEADERS: u32 = 0x1;

/// Calls a comgr function whose C signature is the given argument types, and gives its status.
macro_rules! status {
    ($comgr:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        let name = concat!("amd_comgr_", stringify!($name), "\0").as_bytes();
        // SAFETY: each use spells the signature as `amd_comgr.h` does, and passes live handles
        // and pointers that are valid for the call.
        unsafe {
            let function = $comgr.library.get::<unsafe extern "C" fn($($type),*) -> Status>(name)?;
            function($($argument),*)
        }
    }};
}

/// As `status!`, for a call that must succeed.
macro_rules! call {
    ($comgr:expr, $name:ident $arguments:tt) => {
        match status!($comgr, $name $arguments) {
            SUCCESS => {}
            status => Err(format!("amd_comgr_{} gave status {status}", stringify!($name)))?,
        }
    };
}

pub(super) struct Comgr {
    library: Library,
    version: (usize, usize),
}

impl Comgr {
    pub fn load(path: &Path) -> Result<Self> {
        let mut version = (0, 0);
        // SAFETY: this process exists to run that library, and the signature is the header's.
        let library = unsafe {
            let library = Library::new(path)?;
            type GetVersion = unsafe extern "C" fn(*mut usize, *mut usize);
            library.get::<GetVersion>(b"amd_comgr_get_version\0")?(&mut version.0, &mut version.1);
            library
        };
        match version {
            (2 | 3, _) => Ok(Self { library, version }),
            (major, minor) => Err(format!("it is comgr {major}.{minor}, not 2.x or 3.x").into()),
        }
    }

    pub fn describe(&self) -> Result<Description> {
        let mut count = 0;
        call!(self, get_isa_count(&mut count => *mut usize));
        let mut isa_names = Vec::new();
        for index in 0..count {
            let mut name = ptr::null();
            call!(self, get_isa_name(index => usize, &mut name => *mut *const c_char));
            // SAFETY: the call succeeded, so `name` is a C string that the library keeps.
            isa_names.push(unsafe { CStr::from_ptr(name) }.to_str()?.to_owned());
        }
        let processor = |name: &String| Some(name.split_once("--")?.1.to_owned());
        Ok(Description {
            llvm: self.llvm_version(isa_names.first().ok_or("it knows no processor")?)?,
            comgr: Some(self.version),
            processors: isa_names.iter().filter_map(processor).collect(),
            ..Description::default()
        })
    }

    /// comgr's own version does not tell: 3.0 has come with LLVM 19 to 22.
    fn llvm_version(&self, isa_name: &str) -> Result<u32> {
        let info = self.action_info(
            isa_name,
            OPENCL_1_2,
            &["-P".into(), "-nogpulib".into(), "-cl-no-stdinc".into()],
        )?;
        let (input, output) = (self.data_set()?, self.data_set()?);
        self.add(
            input,
            DataKind::Source,
            Path::new("version.cl"),
            b"__clang_major__",
        )?;
        call!(self, do_action(PREPROCESS => u32, info => Handle, input => Handle, output => Handle));
        let text = String::from_utf8(self.first(output, DataKind::Source)?.unwrap_or_default())?;
        Ok(text.split_whitespace().last().unwrap_or_default().parse()?)
    }

    /// Version 3 dropped some enumerators and renumbered the rest.
    fn number(&self, in_version_2: u32, in_version_3: u32) -> u32 {
        if self.version.0 == 2 {
            in_version_2
        } else {
            in_version_3
        }
    }

    /// The action's output, or `None` if it failed. Its messages go to `log` either way.
    pub fn run(&self, request: &Request, log: &mut impl Write) -> Result<Option<Vec<u8>>> {
        let (action, output_kind) = match request.action {
            Action::CompileOpenCl { .. } | Action::CompileHip => {
                (self.number(0xf, 0xc), DataKind::Bitcode)
            }
            Action::LinkBitcode => (self.number(0x4, 0x3), DataKind::Bitcode),
            Action::GenerateRelocatable => (self.number(0x6, 0x4), DataKind::Relocatable),
            Action::GenerateAssembly => (self.number(0x7, 0x5), DataKind::Source),
            Action::LinkExecutable => (self.number(0x9, 0x7), DataKind::Executable),
            Action::Assemble => (self.number(0xa, 0x8), DataKind::Relocatable),
            Action::CompileForHost => return Err("comgr builds no host code".into()),
        };
        let language = match request.action {
            Action::CompileOpenCl { version_2, .. } => OPENCL_1_2 + u32::from(version_2),
            Action::CompileHip => self.number(0x4, 0x3),
            _ => 0,
        };
        let info = self.action_info(&request.isa_name, language, &request.options)?;
        let mut sets = vec![self.inputs(request)?];
        let builtin_header = matches!(
            request.action,
            Action::CompileOpenCl {
                builtin_header: true,
                ..
            }
        );
        let actions = builtin_header
            .then_some(ADD_PRECOMPILED_HEADERS)
            .into_iter()
            .chain([action]);
        let mut succeeded = true;
        for action in actions {
            let (input, output) = (sets[sets.len() - 1], self.data_set()?);
            sets.push(output);
            succeeded &= SUCCESS
                == status!(self, do_action(action => u32, info => Handle, input => Handle, output => Handle));
            log.write_all(&self.first(output, DataKind::Log)?.unwrap_or_default())?;
        }
        let output = self.first(sets[sets.len() - 1], output_kind)?;
        for set in sets {
            call!(self, destroy_data_set(set => Handle));
        }
        call!(self, destroy_action_info(info => Handle));
        Ok(output.filter(|_| succeeded))
    }

    fn action_info(&self, isa_name: &str, language: u32, options: &[OsString]) -> Result<Handle> {
        let isa_name = CString::new(isa_name)?;
        let options = options.iter().map(|option| CString::new(option.as_bytes()));
        let options = options.collect::<std::result::Result<Vec<_>, _>>()?;
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();

        let mut info = Handle::default();
        call!(self, create_action_info(&mut info => *mut Handle));
        call!(self, action_info_set_isa_name(info => Handle, isa_name.as_ptr() => *const c_char));
        call!(self, action_info_set_language(info => Handle, language => u32));
        call!(self, action_info_set_logging(info => Handle, true => bool));
        call!(self, action_info_set_option_list(info => Handle, options.as_ptr() => *const *const c_char, options.len() => usize));
        Ok(info)
    }

    fn data_set(&self) -> Result<Handle> {
        let mut set = Handle::default();
        call!(self, create_data_set(&mut set => *mut Handle));
        Ok(set)
    }

    fn inputs(&self, request: &Request) -> Result<Handle> {
        let set = self.data_set()?;
        for (kind, name) in &request.inputs {
            let kind = match kind {
                FileKind::Source => DataKind::Source,
                FileKind::Bitcode => DataKind::Bitcode,
                FileKind::Relocatable => DataKind::Relocatable,
            };
            let bytes = fs::read(Path::new(&request.folder).join(name))?;
            self.add(set, kind, name, &bytes)?;
        }
        Ok(set)
    }

    fn add(&self, set: Handle, kind: DataKind, name: &Path, bytes: &[u8]) -> Result<()> {
        let name = CString::new(name.as_os_str().as_bytes())?;
        let mut data = Handle::default();
        call!(self, create_data(kind => DataKind, &mut data => *mut Handle));
        call!(self, set_data(data => Handle, bytes.len() => usize, bytes.as_ptr() => *const u8));
        call!(self, set_data_name(data => Handle, name.as_ptr() => *const c_char));
        call!(self, data_set_add(set => Handle, data => Handle));
        call!(self, release_data(data => Handle));
        Ok(())
    }

    /// The contents of the set's first item of this kind.
    fn first(&self, set: Handle, kind: DataKind) -> Result<Option<Vec<u8>>> {
        let (mut count, mut size, mut data) = (0, 0, Handle::default());
        call!(self, action_data_count(set => Handle, kind => DataKind, &mut count => *mut usize));
        if count == 0 {
            return Ok(None);
        }
        call!(self, action_data_get_data(set => Handle, kind => DataKind, 0 => usize, &mut data => *mut Handle));
        let mut bytes = Vec::new();
        // An empty item has no contents to ask the size of.
        if SUCCESS
            == status!(self, get_data(data => Handle, &mut size => *mut usize, ptr::null_mut() => *mut u8))
        {
            bytes.resize(size, 0);
            call!(self, get_data(data => Handle, &mut size => *mut usize, bytes.as_mut_ptr() => *mut u8));
        }
        call!(self, release_data(data => Handle));
        Ok(Some(bytes))
    }
}
