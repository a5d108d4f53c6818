//! The part of LLVM's C API that compiles IR for the host.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::{fs, ptr, slice};

use libloading::Library;

use super::protocol::Request;
use super::server::Result;

const TRIPLE: &CStr = c"x86_64-unknown-linux-gnu";
const CODE_GENERATION_DEFAULT: c_int = 2;
const RELOCATION_PIC: c_int = 2;
const CODE_MODEL_DEFAULT: c_int = 0;
const OBJECT_FILE: c_int = 1;
const VERIFIER_RETURNS_STATUS: c_int = 2;

/// How hard LLVM tries.
struct Effort {
    passes: &'static CStr,
    /// A program's name, then options. They last, so each effort sets them all.
    options: [&'static CStr; 3],
}

const USUAL: Effort = Effort {
    passes: c"default<O2>",
    options: [
        c"llvm",
        c"-grow-region-complexity-budget=10000",
        c"-disable-x86-domain-reassignment=false",
    ],
};

/// Leaves out what takes time that grows with the square of a function's blocks.
const SPARING: Effort = Effort {
    passes: c"always-inline,globaldce,function(lower-expect,sroa,early-cse<memssa>,simplifycfg,\
        instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm),early-cse<memssa>,adce)",
    options: [
        c"llvm",
        c"-grow-region-complexity-budget=200",
        c"-disable-x86-domain-reassignment=true",
    ],
};

/// A module with more branches than this gets the sparing effort.
const MANY_BRANCHES: usize = 2000;

/// Any of the API's references.
type Ref = *mut c_void;
type Text = *const c_char;

/// Calls an LLVM function whose C signature is the given types.
macro_rules! call {
    ($llvm:expr, $name:ident($($argument:expr => $type:ty),*) $(-> $result:ty)?) => {{
        let name = concat!("LLVM", stringify!($name), "\0").as_bytes();
        let function = $llvm.function::<unsafe extern "C" fn($($type),*) $(-> $result)?>(name)?;
        // SAFETY: each use spells the signature as `llvm-c` does, and passes live references and
        // pointers that are valid for the call.
        unsafe { function($($argument),*) }
    }};
}

pub(super) struct Llvm(Library);

impl Llvm {
    pub fn load(path: &Path) -> Result<Self> {
        // SAFETY: this process exists to run that library.
        let llvm = Self(unsafe { Library::new(path) }?);
        call!(llvm, InitializeX86TargetInfo());
        call!(llvm, InitializeX86Target());
        call!(llvm, InitializeX86TargetMC());
        call!(llvm, InitializeX86AsmPrinter());
        call!(llvm, InitializeX86AsmParser());
        Ok(llvm)
    }

    fn function<F: Copy>(&self, name: &[u8]) -> Result<F> {
        // SAFETY: `call!` gives the function's type, and calls it while the library is loaded.
        Ok(*unsafe { self.0.get::<F>(name) }?)
    }

    /// The object file for the request's IR. Its `isa_name` is the processor.
    pub fn run(&self, request: &Request) -> Result<Vec<u8>> {
        let [(_, input)] = &request.inputs[..] else {
            return Err("host code is compiled from one file".into());
        };
        let ir = fs::read_to_string(Path::new(&request.folder).join(input))?;
        let machine = self.machine(&request.isa_name)?;
        let context = call!(self, ContextCreate() -> Ref);
        let is_large = ir.matches(" br ").count() > MANY_BRANCHES;
        let object = self
            .parse(context, machine, ir.as_bytes())
            .and_then(|module| {
                self.optimise(module, machine, if is_large { &SPARING } else { &USUAL })?;
                self.emit(module, machine)
            });
        // The context owns the module.
        call!(self, ContextDispose(context => Ref));
        call!(self, DisposeTargetMachine(machine => Ref));
        object
    }

    fn machine(&self, processor: &str) -> Result<Ref> {
        let (name, features) = match processor {
            "native" => (
                self.take(call!(self, GetHostCPUName() -> Text))?,
                self.take(call!(self, GetHostCPUFeatures() -> Text))?,
            ),
            named => (CString::new(named)?, CString::default()),
        };
        let (mut target, mut message) = (ptr::null_mut(), ptr::null());
        let failed = call!(self, GetTargetFromTriple(TRIPLE.as_ptr() => Text, &mut target => *mut Ref, &mut message => *mut Text) -> c_int);
        self.check(failed, message)?;
        Ok(
            call!(self, CreateTargetMachine(target => Ref, TRIPLE.as_ptr() => Text, name.as_ptr() => Text, features.as_ptr() => Text,
            CODE_GENERATION_DEFAULT => c_int, RELOCATION_PIC => c_int, CODE_MODEL_DEFAULT => c_int) -> Ref),
        )
    }

    fn parse(&self, context: Ref, machine: Ref, ir: &[u8]) -> Result<Ref> {
        // The parser gives alignments that are not stated by the layout, so it must come first.
        let data = call!(self, CreateTargetDataLayout(machine => Ref) -> Ref);
        let layout = self.take(call!(self, CopyStringRepOfTargetData(data => Ref) -> Text))?;
        call!(self, DisposeTargetData(data => Ref));
        let target = format!("target datalayout = {layout:?} target triple = {TRIPLE:?} ");
        let text = [target.as_bytes(), ir].concat();
        // Parsing takes the buffer over.
        let buffer = call!(self, CreateMemoryBufferWithMemoryRangeCopy(text.as_ptr() => *const u8, text.len() => usize, c"kernel".as_ptr() => Text) -> Ref);
        let (mut module, mut message) = (ptr::null_mut(), ptr::null());
        let failed = call!(self, ParseIRInContext(context => Ref, buffer => Ref, &mut module => *mut Ref, &mut message => *mut Text) -> c_int);
        self.check(failed, message)?;
        let failed = call!(self, VerifyModule(module => Ref, VERIFIER_RETURNS_STATUS => c_int, &mut message => *mut Text) -> c_int);
        self.check(failed, message)?;
        // Names were needed for parsing, and would only slow the passes.
        call!(self, ContextSetDiscardValueNames(context => Ref, 1 => c_int));
        Ok(module)
    }

    fn optimise(&self, module: Ref, machine: Ref, effort: &Effort) -> Result<()> {
        let words = effort.options.map(CStr::as_ptr);
        call!(self, ParseCommandLineOptions(words.len() as c_int => c_int, words.as_ptr() => *const Text, c"".as_ptr() => Text));
        let options = call!(self, CreatePassBuilderOptions() -> Ref);
        call!(self, PassBuilderOptionsSetLoopInterleaving(options => Ref, 0 => c_int));
        call!(self, PassBuilderOptionsSetLoopVectorization(options => Ref, 0 => c_int));
        call!(self, PassBuilderOptionsSetSLPVectorization(options => Ref, 0 => c_int));
        call!(self, PassBuilderOptionsSetLoopUnrolling(options => Ref, 0 => c_int));
        let error = call!(self, RunPasses(module => Ref, effort.passes.as_ptr() => Text, machine => Ref, options => Ref) -> Ref);
        call!(self, DisposePassBuilderOptions(options => Ref));
        match error.is_null() {
            true => Ok(()),
            false => Err("this LLVM lacks one of the passes".into()),
        }
    }

    fn emit(&self, module: Ref, machine: Ref) -> Result<Vec<u8>> {
        let (mut buffer, mut message) = (ptr::null_mut(), ptr::null());
        let failed = call!(self, TargetMachineEmitToMemoryBuffer(machine => Ref, module => Ref, OBJECT_FILE => c_int, &mut message => *mut Text, &mut buffer => *mut Ref) -> c_int);
        self.check(failed, message)?;
        let start = call!(self, GetBufferStart(buffer => Ref) -> *const u8);
        let size = call!(self, GetBufferSize(buffer => Ref) -> usize);
        // SAFETY: these are the bounds of a live buffer.
        let object = unsafe { slice::from_raw_parts(start, size) }.to_vec();
        call!(self, DisposeMemoryBuffer(buffer => Ref));
        Ok(object)
    }

    fn check(&self, failed: c_int, message: Text) -> Result<()> {
        let message = self.take(message)?;
        match failed {
            0 => Ok(()),
            _ => Err(message.to_string_lossy().into()),
        }
    }

    /// Copies and frees a string that LLVM has just returned, or null.
    fn take(&self, text: Text) -> Result<CString> {
        if text.is_null() {
            return Ok(CString::default());
        }
        // SAFETY: it is a C string, which the caller owns.
        let copy = unsafe { CStr::from_ptr(text) }.to_owned();
        call!(self, DisposeMessage(text => Text));
        Ok(copy)
    }
}
