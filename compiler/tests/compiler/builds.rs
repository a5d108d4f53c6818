//! Stages, languages, options, headers and failures.

use ironstone_code_object::{ArgumentKind, LoadedImage, write_bundle};
use ironstone_compiler::{Error, Input, Language, Options, Stage};

use crate::{SCALE, empty_build, executable, kernel_names, opencl, runtime, target};

fn compiled(bytes: impl AsRef<[u8]>) -> Input {
    Input::compiled(bytes.as_ref().to_vec(), &target("gfx1030")).unwrap()
}

fn failure_log(build: ironstone_compiler::Build) -> String {
    match build.run(Stage::Executable) {
        Err(Error::Failed { log }) => log,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_build_resumes_from_each_stage() {
    let direct = executable(opencl(SCALE, ""));
    let code = |object: &ironstone_code_object::CodeObject| {
        let function = object.symbol("scale").unwrap();
        object.code_at(function.address).unwrap()[..function.size as usize].to_vec()
    };
    for stage in [Stage::Bitcode, Stage::Assembly, Stage::Relocatable] {
        let partial = opencl(SCALE, "").run(stage).unwrap().bytes;
        let input = match stage {
            Stage::Assembly => Input::source(Language::Assembly, "test.s", partial),
            _ => compiled(partial),
        };
        assert_eq!(
            code(&executable(empty_build("gfx1030", "").input(input))),
            code(&direct),
            "{stage:?}"
        );
    }
}

#[test]
fn objects_link_through_a_library() {
    let object = |source| opencl(source, "").run(Stage::Bitcode).unwrap().bytes;
    let user = object("float f(float); kernel void user(global float *x) { *x = f(*x); }");
    let f = object("float g(float); float f(float x) { return g(sin(x)); }");
    let g = write_bundle(&[(
        target("gfx1030"),
        &object("float g(float x) { return sin(x); }"),
    )]);
    let library = empty_build("gfx1030", "-create-library")
        .input(compiled(f))
        .input(compiled(g));
    let library = library.run(Stage::Bitcode).unwrap().bytes;

    let alone = empty_build("gfx1030", "").input(compiled(user));
    assert_eq!(
        kernel_names(alone.clone().input(compiled(library))),
        ["user"]
    );
    let log = failure_log(alone);
    assert!(
        log.contains("undefined") && log.contains("symbol: f"),
        "{log}"
    );
}

#[test]
fn an_archive_gives_its_members_for_the_target() {
    let object = |source| opencl(source, "").run(Stage::Bitcode).unwrap().bytes;
    let user = object("int f(int); kernel void user(global int *x) { *x = f(*x); }");
    let f = object("int f(int x) { return x + 1; }");
    let link = |members: &[&[u8]]| {
        let mut archive = b"!<arch>\n".to_vec();
        for member in members {
            archive.extend(format!("{:<48}{:<10}`\n", "member/", member.len()).bytes());
            archive.extend(*member);
            archive.resize(archive.len().next_multiple_of(2), b'\n');
        }
        let build = empty_build("gfx1030", "").input(compiled(&user));
        build.input(compiled(archive))
    };
    let [ours, foreign] = ["gfx1030", "gfx906"].map(|isa| write_bundle(&[(target(isa), &f)]));
    assert_eq!(kernel_names(link(&[&foreign, &ours])), ["user"]);
    assert_eq!(kernel_names(link(&[&f])), ["user"]);
    for (member, complaint) in [(&foreign[..], "gfx906"), (b"text", "`member`")] {
        let error = link(&[member]).run(Stage::Executable).unwrap_err();
        assert!(error.to_string().contains(complaint), "{error}");
    }
}

#[test]
fn a_whole_hip_program_gives_its_device_code() {
    let source = "#include <hip/hip_runtime.h>\n#include <cstdint>\n\
        extern \"C\" __global__ void k(std::int64_t *x) { x[threadIdx.x] = VALUE; }\n\
        int main() { k<<<1, 1>>>(nullptr); return hipDeviceSynchronize(); }";
    let build = |options| {
        let source = Input::source(Language::Hip, "whole.hip", source);
        empty_build("gfx90a:xnack-", options)
            .input(source)
            .allow_host_code()
    };
    assert_eq!(kernel_names(build("-DVALUE=1")), ["k"]);
    let log = failure_log(build(""));
    assert!(
        log.starts_with("whole.hip:3:66: error: use of undeclared"),
        "{log}"
    );
    assert_eq!(log.matches("error:").count(), 1, "{log}");
}

#[test]
fn each_opencl_version_has_its_language() {
    for (option, version) in [("", 120), ("-cl-std=CL2.0", 200), ("-cl-std=CL3.0", 300)] {
        let source = format!("#if __OPENCL_C_VERSION__ != {version}\n#error\n#endif\n{SCALE}");
        assert_eq!(kernel_names(opencl(&source, option)), ["scale"]);
    }
}

#[test]
fn opencl_3_has_its_optional_functions() {
    let source =
        "kernel void k(global atomic_int *x) { atomic_fetch_add(x, work_group_reduce_add(1)); }";
    assert_eq!(kernel_names(opencl(source, "-cl-std=CL3.0")), ["k"]);
}

#[test]
fn a_device_limits_the_features() {
    let source = "#if defined(__IMAGE_SUPPORT__) || defined(cl_khr_fp16) || !defined(cl_khr_fp64)\n#error\n#endif";
    assert!(opencl(source, "").run(Stage::Bitcode).is_err());
    opencl(source, "")
        .opencl_features(["cl_khr_fp64"])
        .run(Stage::Bitcode)
        .unwrap();
}

/// The device library and the metadata must agree on where the hidden arguments are.
#[test]
fn printf_gets_its_hidden_argument() {
    let hip = "#include <hip/hip_runtime.h>\nextern \"C\" __global__ void k() { printf(\"%d\", blockDim.x); }";
    let hip = empty_build("gfx1030", "").input(Input::source(Language::Hip, "k.hip", hip));
    let opencl = opencl("kernel void k(int x) { printf(\"%d\", x); }", "");
    for (build, kind) in [
        (hip, ArgumentKind::HiddenHostcallBuffer),
        (opencl, ArgumentKind::HiddenPrintfBuffer),
    ] {
        let kernel = executable(build).kernel("k").unwrap();
        assert!(
            kernel
                .hidden_arguments
                .iter()
                .any(|argument| argument.kind == kind),
            "{kind:?}"
        );
    }
}

#[test]
fn diagnostics_name_the_source_as_it_was_given() {
    let name = "my \"odd\" \\ é.cl";
    let source = "\u{feff}#include \"a/b.h\"\r\nkernel void k() {\r\n  missing;\r\n}\r\n";
    let build = empty_build("gfx1030", "").input(Input::source(Language::OpenClC, name, source));
    let log = failure_log(build.header("a/b.h", "#warning heed this"));
    assert!(log.contains(&format!("{name}:3:3: error")), "{log}");
    assert!(log.contains("\na/b.h:1:2: warning: heed this"), "{log}");

    let assembly = Input::source(Language::Assembly, "k.s", "s_nop 0\nno_such_thing");
    let log = failure_log(empty_build("gfx1030", "").input(assembly));
    assert!(log.starts_with("k.s:2:1: error"), "{log}");
}

#[test]
fn headers_nest_and_stay_inside_the_build() {
    let build = opencl("#include <a/b.h>\nkernel void NAME() {}", "");
    let nested = build
        .clone()
        .header("a/b.h", "#include \"c/d e.h\"")
        .header("a/c/d e.h", "#define NAME first");
    assert_eq!(
        kernel_names(nested.header("a/c/d e.h", "#define NAME second")),
        ["first"]
    );

    let folder = tempfile::tempdir().unwrap();
    let absolute = folder.path().join("x.h");
    for name in [absolute.to_str().unwrap(), "../x.h", "a/../../x.h", ""] {
        let outcome = build.clone().header(name, "").run(Stage::Bitcode);
        assert!(matches!(outcome, Err(Error::InvalidInput(_))), "{name}");
    }
    assert!(!absolute.exists());
}

#[test]
fn options_are_split_with_their_quotes() {
    let parsed = Options::parse(
        " -I \"a b\"\t-DC='c' -DS=\\\"s\\\"\r\n'-DT=unsigned int' -Ic\\ d -D\"E=1 + 2\"",
    );
    let words = [
        "-Ia b",
        "-DC='c'",
        "-DS=\"s\"",
        "-DT=unsigned int",
        "-Ic d",
        "-DE=1 + 2",
    ];
    assert_eq!(parsed, Options::from_words(words));
    assert!(parsed.is_ok());
    assert_eq!(Options::parse("-I \"\" -DV=1"), Options::parse("-DV=1"));
    for bad in [
        "-D",
        "-I \"a",
        "-cl-std=CL9",
        "-bogus",
        "-cl-bogus",
        "file.cl",
        "-o x",
        "@file",
    ] {
        assert!(
            matches!(Options::parse(bad), Err(Error::InvalidOption(_))),
            "{bad}"
        );
    }
    assert!(matches!(
        opencl(SCALE, "-fbogus").run(Stage::Bitcode),
        Err(Error::InvalidOption(_))
    ));
}

#[test]
fn a_crashed_compiler_fails_one_build() {
    let log = failure_log(opencl("#pragma clang __debug crash", ""));
    assert!(
        log.contains("the compiler process ended with signal"),
        "{log}"
    );
    assert_eq!(kernel_names(opencl(SCALE, "")), ["scale"]);
}

#[test]
fn a_kernel_that_is_enqueued_has_its_handle_filled_at_load() {
    let source = "kernel void parent(global int *x) {
        enqueue_kernel(get_default_queue(), CLK_ENQUEUE_FLAGS_NO_WAIT, ndrange_1D(1),
                       ^{ volatile int a[8]; a[*x] = 1; });
    }";
    let object = executable(opencl(source, "-cl-std=CL2.0"));
    let mut kernels = object.kernels().map(Result::unwrap);
    let child = kernels
        .find(|kernel| kernel.runtime_handle.is_some())
        .unwrap();
    let device = runtime::Device::default();
    let image = LoadedImage::load(&device, &object, |_| None).unwrap();
    let handle = object
        .symbol(child.runtime_handle.as_ref().unwrap())
        .unwrap();
    let expected = [
        image.kernel_object(&child),
        child.private_segment_fixed_size.into(),
    ];
    assert_eq!(
        image.segment()[handle.address as usize..][..16],
        expected.map(u64::to_le_bytes).concat()
    );
}

#[test]
fn damaged_bitcode_fails_with_a_log() {
    let bitcode = opencl(SCALE, "").run(Stage::Bitcode).unwrap().bytes;
    assert!(
        failure_log(empty_build("gfx1030", "").input(compiled(&bitcode[..200]))).contains("error")
    );
}

#[test]
fn a_pointer_of_another_type_is_only_a_warning() {
    let source = "kernel void k(global float *x) { global float2 *pair = x; *pair = 1; }";
    let log = opencl(source, "").run(Stage::Executable).unwrap().log;
    assert!(log.contains("warning: incompatible pointer"), "{log}");
    assert!(opencl(source, "-Werror").run(Stage::Executable).is_err());
}

#[test]
fn an_option_reaches_the_compiler_as_it_is() {
    let source = "kernel void k() { _Static_assert(sizeof TEXT == 10, \"\"); }";
    let options = Options::from_words(["-DTEXT=\"a \\\\'@#\té\""]).unwrap();
    assert_eq!(kernel_names(opencl(source, "").options(options)), ["k"]);
}
