//! hipRTC, with the same checks on Ironstone's library and on AMD's, which needs no GPU.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::ptr::{null, null_mut};
use std::sync::{LazyLock, Mutex};

use ironstone_code_object::CodeObject;
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use ironstone_xtask::toolchain::Toolchain;
use libloading::Library;

const INVALID_INPUT: c_int = 3;
const INVALID_PROGRAM: c_int = 4;
const COMPILATION: c_int = 6;
const NAME_EXPRESSION_NOT_VALID: c_int = 10;
const LINKING: c_int = 100;
const LLVM_BITCODE: c_int = 100;
const BUNDLED_BITCODE: c_int = 101;
const ARCHIVE_OF_BUNDLES: c_int = 102;
const TARGET: &str = "--offload-arch=gfx1100";

type Handle = *mut c_void;

static IRONSTONE: LazyLock<Library> = LazyLock::new(|| open(Dist::for_tests().unwrap().root()));
/// It links only for a device that is present, so it gets the CPU's HSA runtime below it.
static AMD: LazyLock<Library> = LazyLock::new(|| {
    let dist = Dist::for_tests().unwrap();
    let toolchain = Toolchain::locate().unwrap();
    for library in [
        dist.root().join("lib/hsa-cpu/libhsa-runtime64.so.1"),
        toolchain.prefix().join("lib/libamdhip64.so.6"),
    ] {
        // SAFETY: as in `open`.
        std::mem::forget(unsafe { Library::new(library) }.unwrap());
    }
    open(toolchain.prefix())
});

fn open(root: &Path) -> Library {
    // SAFETY: loading either library only registers things.
    unsafe { Library::new(root.join("lib/libhiprtc.so.6")) }.unwrap()
}

/// Calls a hipRTC function, given the C type of each argument, and gives its result code.
macro_rules! rtc {
    ($library:expr, $name:ident($($argument:expr => $type:ty),*)) => {{
        // SAFETY: each use follows hiprtc.h, and passes pointers that are null or valid.
        unsafe {
            let function = $library.get::<unsafe extern "C" fn($($type),*) -> c_int>(stringify!($name).as_bytes());
            function.unwrap()($($argument),*)
        }
    }};
}

fn c_strings<'a>(texts: impl IntoIterator<Item = &'a str>) -> (Vec<CString>, Vec<*const c_char>) {
    let owned: Vec<_> = texts
        .into_iter()
        .map(|text| CString::new(text).unwrap())
        .collect();
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    (owned, pointers)
}

struct Program {
    library: &'static Library,
    handle: Handle,
}

impl Program {
    fn new(library: &'static Library, source: &CStr, headers: &[(&str, &str)]) -> Self {
        let (_names, names) = c_strings(headers.iter().map(|header| header.0));
        let (_texts, texts) = c_strings(headers.iter().map(|header| header.1));
        let mut handle = null_mut();
        let result = rtc!(library, hiprtcCreateProgram(
            &mut handle => *mut Handle, source.as_ptr() => *const c_char, c"test.hip".as_ptr() => *const c_char,
            headers.len() as c_int => c_int, texts.as_ptr() => *const *const c_char, names.as_ptr() => *const *const c_char
        ));
        assert_eq!(result, 0);
        Self { library, handle }
    }

    fn compile(&self, options: &[&str]) -> c_int {
        let (_options, options) = c_strings(options.iter().copied());
        rtc!(self.library, hiprtcCompileProgram(
            self.handle => Handle, options.len() as c_int => c_int, options.as_ptr() => *const *const c_char
        ))
    }

    fn add_name(&self, expression: &CStr) -> c_int {
        rtc!(self.library, hiprtcAddNameExpression(self.handle => Handle, expression.as_ptr() => *const c_char))
    }

    fn lowered(&self, expression: &CStr) -> Result<&str, c_int> {
        let mut name = null();
        let result = rtc!(self.library, hiprtcGetLoweredName(
            self.handle => Handle, expression.as_ptr() => *const c_char, &mut name => *mut *const c_char
        ));
        // SAFETY: on success it is a C string that lives as long as the program.
        (result == 0)
            .then(|| unsafe { CStr::from_ptr(name) }.to_str().unwrap())
            .ok_or(result)
    }

    /// `what` is `Code`, `Bitcode` or `ProgramLog`.
    fn get(&self, what: &str) -> Vec<u8> {
        let mut size = 0;
        // SAFETY: all three pairs of functions have these signatures, and the buffer has the size.
        unsafe {
            let get = |suffix| {
                self.library
                    .get::<unsafe extern "C" fn(Handle, *mut c_void) -> c_int>(
                        format!("hiprtcGet{what}{suffix}").as_bytes(),
                    )
            };
            assert_eq!(get("Size").unwrap()(self.handle, (&raw mut size).cast()), 0);
            let mut bytes = vec![0u8; size];
            assert_eq!(get("").unwrap()(self.handle, bytes.as_mut_ptr().cast()), 0);
            bytes
        }
    }

    fn log(&self) -> String {
        String::from_utf8(self.get("ProgramLog")).unwrap()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        rtc!(self.library, hiprtcDestroyProgram(&mut self.handle => *mut Handle));
    }
}

/// Makes each function a test of both libraries.
macro_rules! on_both {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn ironstone() {
                super::$name(&super::IRONSTONE);
            }

            #[test]
            fn amd() {
                super::$name(&super::AMD);
            }
        }
    )*};
}
on_both!(
    names_are_lowered,
    errors_are_logged,
    errors_have_names,
    temporary_files_hold_the_listing,
    bitcode_bundles_and_archives_link,
    bad_arguments_are_refused
);

fn names_are_lowered(library: &'static Library) {
    let source = c"#include \"factor.h\"
        namespace space {
            __device__ int counter;
            template <class T, int N> __global__ void scale(T *x) { x[threadIdx.x] *= N * FACTOR + EXTRA + counter; }
        }
        extern \"C\" __global__ void plain() {}";
    let program = Program::new(library, source, &[("factor.h", "#define FACTOR 2")]);
    let names = [
        (c"space::scale<float, 3>", "_ZN5space5scaleIfLi3EEEvPT_"),
        (c"&space::counter", "_ZN5space7counterE"),
        (c"plain", "plain"),
    ];
    for (expression, _) in names {
        assert_eq!(program.add_name(expression), 0);
        assert_eq!(program.lowered(expression), Err(NAME_EXPRESSION_NOT_VALID));
    }
    assert_eq!(
        program.compile(&[TARGET, "-DEXTRA=1"]),
        0,
        "{}",
        program.log()
    );
    let object = CodeObject::parse(program.get("Code")).unwrap();
    assert_eq!(object.target().to_string(), "gfx1100");
    for (expression, symbol) in names {
        assert_eq!(program.lowered(expression), Ok(symbol));
        assert!(object.symbol(symbol).is_some(), "{symbol}");
    }
    assert_eq!(program.lowered(c"other"), Err(NAME_EXPRESSION_NOT_VALID));
    let late = c"space::scale<int, 1>";
    assert_eq!(program.add_name(late), 0);
    assert_eq!(program.lowered(late), Err(NAME_EXPRESSION_NOT_VALID));
}

fn errors_are_logged(library: &'static Library) {
    let program = Program::new(library, c"__global__ void k() {\n missing; }", &[]);
    assert_eq!(program.compile(&[TARGET]), COMPILATION);
    assert!(
        program
            .log()
            .contains("test.hip:2:2: error: use of undeclared"),
        "{}",
        program.log()
    );
    assert!(program.log().ends_with('\n') && !program.log().contains('\0'));
    assert_eq!(
        Program::new(library, c";", &[]).compile(&[TARGET, "-fbogus"]),
        COMPILATION
    );
}

fn errors_have_names(library: &'static Library) {
    for (code, name) in [
        (0, Some(c"HIPRTC_SUCCESS")),
        (COMPILATION, Some(c"HIPRTC_ERROR_COMPILATION")),
        (LINKING, Some(c"HIPRTC_ERROR_LINKING")),
        (50, None),
    ] {
        // SAFETY: this is the function's type, and it returns null or a static string.
        let found = unsafe {
            let get = library.get::<extern "C" fn(c_int) -> *const c_char>(b"hiprtcGetErrorString");
            get.unwrap()(code).as_ref().map(|text| CStr::from_ptr(text))
        };
        assert_eq!(found, name);
    }
}

fn temporary_files_hold_the_listing(library: &'static Library) {
    static WORKING_DIRECTORY: Mutex<()> = Mutex::new(());
    let _alone = WORKING_DIRECTORY.lock();
    // Other tests run in it meanwhile, so it must outlive this one.
    std::env::set_current_dir(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let listing = "test-hip-amdgcn-amd-amdhsa-gfx1100.s";
    let bitcode = Path::new(listing).with_extension("bc");
    let preprocessed = bitcode.with_extension("hipi");
    let _ = [Path::new(listing), &bitcode, &preprocessed].map(fs::remove_file);
    let program = Program::new(library, c"__global__ void NAME() {}", &[]);
    assert_eq!(
        program.compile(&[TARGET, "-DNAME=listed", "-save-temps"]),
        0
    );
    assert!((fs::read_to_string(preprocessed).unwrap()).contains("void listed() {}"));
    let listing = fs::read_to_string(listing).unwrap();
    assert!(listing.contains("_Z6listedv:") && listing.contains("s_endpgm"));
    assert!(fs::read(bitcode).unwrap().starts_with(b"BC"));
}

/// Links bitcode in memory with a file of this kind.
fn link(
    library: &Library,
    bitcode: &[u8],
    file: Option<(c_int, &Path)>,
) -> Result<CodeObject, c_int> {
    let (mut state, mut code, mut size) = (null_mut(), null(), 0);
    let created = rtc!(library, hiprtcLinkCreate(
        0 => u32, null() => *const c_int, null() => *const usize, &mut state => *mut Handle
    ));
    let added = rtc!(library, hiprtcLinkAddData(
        state => Handle, LLVM_BITCODE => c_int, bitcode.as_ptr() => *const u8, bitcode.len() => usize,
        c"first".as_ptr() => *const c_char, 0 => u32, null_mut() => Handle, null_mut() => Handle
    ));
    assert_eq!([created, added], [0; 2]);
    if let Some((kind, path)) = file {
        let path = CString::new(path.to_str().unwrap()).unwrap();
        let added = rtc!(library, hiprtcLinkAddFile(
            state => Handle, kind => c_int, path.as_ptr() => *const c_char,
            0 => u32, null_mut() => Handle, null_mut() => Handle
        ));
        assert_eq!(added, 0);
    }
    let result = rtc!(library, hiprtcLinkComplete(state => Handle, &mut code => *mut *const u8, &mut size => *mut usize));
    // SAFETY: on success these bytes live until the state is destroyed.
    let code = (result == 0).then(|| unsafe { std::slice::from_raw_parts(code, size) }.to_vec());
    assert_eq!(rtc!(library, hiprtcLinkDestroy(state => Handle)), 0);
    Ok(CodeObject::parse(code.ok_or(result)?).unwrap())
}

/// One module is AMD's, so Ironstone also links an older LLVM's bitcode.
fn bitcode_bundles_and_archives_link(library: &'static Library) {
    let user =
        c"__device__ float f(float); extern \"C\" __global__ void user(float *x) { *x = f(*x); }";
    let f = c"__device__ float f(float x) { return sinf(x); }";
    let [user, f] = &[(&*AMD, user), (library, f)].map(|(library, source)| {
        let program = Program::new(library, source, &[]);
        let result = program.compile(&[TARGET, "-fgpu-rdc"]);
        assert_eq!(result, 0, "{}", program.log());
        program.get("Bitcode")
    });
    let (folder, toolchain) = (tempfile::tempdir().unwrap(), Toolchain::locate().unwrap());
    fs::write(folder.path().join("f.bc"), f).unwrap();
    for command in [
        "clang-offload-bundler -type=bc -targets=hip-amdgcn-amd-amdhsa--gfx1100 -input=f.bc -output=bundle.bc",
        "llvm-ar rc f.a bundle.bc",
    ] {
        let (tool, arguments) = command.split_once(' ').unwrap();
        let mut tool = Command::new(toolchain.prefix().join("bin").join(tool));
        process::run(tool.current_dir(&folder).args(arguments.split(' '))).unwrap();
    }
    for (kind, name) in [
        (LLVM_BITCODE, "f.bc"),
        (BUNDLED_BITCODE, "bundle.bc"),
        (ARCHIVE_OF_BUNDLES, "f.a"),
    ] {
        let linked = link(library, user, Some((kind, &folder.path().join(name))));
        let linked = linked.expect(name);
        assert!(linked.kernel_names().eq(["user"]));
        assert_eq!(linked.target().to_string(), "gfx1100");
    }
    assert_eq!(link(library, user, None).err(), Some(LINKING));
}

fn bad_arguments_are_refused(library: &'static Library) {
    let create = |handle: *mut Handle, source: &CStr, headers| {
        rtc!(library, hiprtcCreateProgram(
            handle => *mut Handle, source.as_ptr() => *const c_char, null() => *const c_char,
            headers => c_int, null_mut() => Handle, null_mut() => Handle
        ))
    };
    assert_eq!(create(null_mut(), c";", 0), INVALID_PROGRAM);
    assert_eq!(create(&mut null_mut(), c";", -1), INVALID_INPUT);
    assert_eq!(create(&mut null_mut(), c";", 1), INVALID_INPUT);
    assert_eq!(create(&mut null_mut(), c"", 0), INVALID_INPUT);
    let destroyed_null = rtc!(library, hiprtcDestroyProgram(&mut null_mut() => *mut Handle));
    assert_eq!(destroyed_null, 0);
    assert_eq!(
        rtc!(library, hiprtcDestroyProgram(null_mut() => *mut Handle)),
        INVALID_INPUT
    );
    assert_eq!(
        rtc!(library, hiprtcGetCodeSize(Program::new(library, c";", &[]).handle => Handle, null_mut() => Handle)),
        INVALID_INPUT
    );
    let add_file = rtc!(library, hiprtcLinkAddFile(
        null_mut() => Handle, LLVM_BITCODE => c_int, c"absent".as_ptr() => *const c_char,
        0 => u32, null_mut() => Handle, null_mut() => Handle
    ));
    let bitcode_size =
        rtc!(library, hiprtcGetBitcodeSize(null_mut() => Handle, null_mut() => Handle));
    assert_eq!([add_file, bitcode_size], [INVALID_INPUT; 2]);
    let (mut major, mut minor) = (-1, -1);
    assert_eq!(
        rtc!(library, hiprtcVersion(&mut major => *mut c_int, &mut minor => *mut c_int)),
        0
    );
    assert_eq!((major, minor), (9, 0));
}

/// AMD's library reads freed memory for a stale handle.
#[test]
fn ironstone_checks_what_amd_does_not() {
    let program = Program::new(
        &IRONSTONE,
        c"#include <hip/hip_runtime.h>\nstatic __global__ void k() {}",
        &[],
    );
    assert_eq!(program.add_name(c"k"), 0);
    assert_eq!(program.compile(&[TARGET]), 0, "{}", program.log());
    let object = CodeObject::parse(program.get("Code")).unwrap();
    assert!(object.kernel(program.lowered(c"k").unwrap()).is_ok());
    let stale = Program { ..program };
    drop(program);
    assert_eq!(stale.compile(&[TARGET]), INVALID_PROGRAM);
}

fn builds(source: &str, options: &[&str]) {
    let program = Program::new(&IRONSTONE, &CString::new(source).unwrap(), &[]);
    let result = program.compile(&[&[TARGET], options].concat());
    assert_eq!(result, 0, "{source} {options:?}: {}", program.log());
    assert_eq!(program.log(), "", "{source} {options:?}");
}

#[test]
fn options_go_to_the_compiler() {
    let kernel = "extern \"C\" __global__ void k(int *x) { *x = N; }";
    builds(
        kernel,
        &["", "-D", "N=3+4", "-nocudainc", "-nogpulib", "-std=c++11"],
    );
    builds(
        kernel,
        &[
            "-Xarch_device",
            "-DN=1",
            "-idirafter",
            "/absent",
            "--std=c++20",
        ],
    );
    builds(
        "#include <stdint.h>\n#ifdef __HIPCC_RTC__\n#error\n#endif\n\
         __attribute__((global)) void k(int32_t *x) { *x = 7; }",
        &["--hiprtc-no-builtin-header"],
    );
    let program = Program::new(&IRONSTONE, c";", &[]);
    assert_eq!(program.compile(&[TARGET, "--bogus-word"]), COMPILATION);
    assert!(program.log().contains("--bogus-word"), "{}", program.log());
}

#[test]
fn standard_names_come_from_the_builtin_header_the_library_or_the_program() {
    let uses = "__global__ void k(uint64_t *x) { *x = std::is_same<int, long>::value; }";
    builds(uses, &[]);
    let own = "typedef unsigned long uint64_t;
        namespace std { template <class, class> struct is_same { enum { value }; }; }";
    builds(&format!("{own}{uses}"), &[]);
    let library = "#include <cstdint>\n#include <limits>\n#include <type_traits>\n#include <utility>
        #include <hip/hip_fp8.h>
        __global__ void other(float *x) { *x = sizeof std::declval<int>() + (float)__hip_fp8_e4m3_fnuz(*x); }";
    builds(&format!("{library}{uses}"), &[]);
}

#[test]
fn all_of_hips_headers_build() {
    let headers = Toolchain::locate().unwrap().prefix().join("include/hip");
    let names = fs::read_dir(headers)
        .unwrap()
        .map(|it| it.unwrap().file_name());
    let mut names = Vec::from_iter(names.filter_map(|it| it.into_string().ok()));
    // These two are parts of others, and stand alone nowhere.
    names.retain(|it| it.ends_with(".h") && it != "hip_deprecated.h" && it != "hip_gl_interop.h");
    assert!(names.len() > 20, "{names:?}");
    let failures = names.into_iter().filter_map(|name| {
        let source = format!("#include <hip/{name}>\n__global__ void k() {{}}");
        let program = Program::new(&IRONSTONE, &CString::new(source).unwrap(), &[]);
        let has_failed = program.compile(&[TARGET, "-ferror-limit=2"]) != 0;
        has_failed.then(|| format!("{name}: {}", program.log()))
    });
    let failures = String::from_iter(failures);
    assert!(failures.is_empty(), "{failures}");
}
