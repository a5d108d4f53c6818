//! `ironstone compile` and `ironstone inspect`.

use std::fs;
use std::path::Path;
use std::process::Command;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use ironstone_xtask::toolchain::Toolchain;
use serde_json::{Value, json};

fn ironstone(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Dist::for_tests().unwrap().ironstone();
    command.current_dir(folder).args(arguments);
    command
}

fn stdout(command: &mut Command) -> String {
    process::output(command).unwrap()
}

fn complaint(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{command:?}: {}",
        output.status
    );
    String::from_utf8(output.stderr).unwrap()
}

fn folder_with(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

#[test]
fn a_bundle_is_built_inspected_and_extracted() {
    let source = "\u{feff}#include \"beside.h\"\r\n\
        template <int N> __global__ void tile(float *x) { __shared__ volatile float s[N]; s[threadIdx.x] = *x; }\r\n\
        template __global__ void tile<SIZE>(float *);\r\n";
    let folder = folder_with(&[
        ("é d/k.hip", source),
        ("é d/beside.h", "#define SIZE (ROWS * 100)"),
    ]);
    let run = |arguments: &[&str]| stdout(&mut ironstone(folder.path(), arguments));
    run(&[
        "compile",
        "é d/k.hip",
        "--target",
        "gfx1030",
        "--target",
        "gfx90a:xnack-",
        "-DROWS=90",
        "-o",
        "out",
    ]);

    let report: Value =
        serde_json::from_str(&run(&["inspect", "out", "--json", "--translate"])).unwrap();
    assert_eq!(report["targets"], json!(["gfx90a:xnack-", "gfx1030"]));
    let [cdna, rdna] = [0, 1].map(|index| &report["code_objects"][index]["kernels"][0]);
    assert_eq!(rdna["demangled"], "void tile<9000>(float*)");
    assert_eq!(rdna["group_segment_fixed_size"], 36_000);
    assert_eq!([&cdna["translates"], &rdna["translates"]], [true, true]);
    assert_eq!(
        (&cdna["occupancy"], &cdna["occupancy_limiter"]),
        (&json!(4), &json!("lds"))
    );

    let listing = run(&[
        "inspect",
        "out",
        "--target",
        "gfx90a",
        "--disassemble",
        "--extract",
        "parts",
    ]);
    assert!(
        listing.contains("s_endpgm") && !listing.contains("gfx1030"),
        "{listing}"
    );
    assert!(run(&["inspect", "parts/0-gfx90a_xnack-.co"]).contains("tile<9000>"));
}

#[test]
fn a_dumped_source_can_be_edited() {
    let folder = folder_with(&[("k.cl", "kernel void before() {}")]);
    let listing = || {
        let mut compile = ironstone(
            folder.path(),
            &[
                "compile", "k.cl", "-t", "gfx1100", "--emit", "assembly", "-o", "k.s",
            ],
        );
        stdout(compile.env("IRONSTONE_DUMP_DIR", "dump"));
        fs::read_to_string(folder.path().join("k.s")).unwrap()
    };
    assert!(listing().contains("before:"));
    let dumped = fs::read_dir(folder.path().join("dump"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap();
    fs::write(dumped.path(), "kernel void after() {}").unwrap();
    assert!(listing().contains("after:"));
}

#[test]
fn each_source_finds_the_header_beside_it() {
    let source = "#include \"name.h\"\nkernel void NAME() {}";
    let folder = folder_with(&[
        ("a/k.cl", source),
        ("a/name.h", "#define NAME first"),
        ("b/k.cl", source),
        ("b/name.h", "#define NAME second"),
    ]);
    let run = |arguments: &[&str]| stdout(&mut ironstone(folder.path(), arguments));
    run(&["compile", "a/k.cl", "b/k.cl", "-t", "gfx1030", "-o", "out"]);
    let report = run(&["inspect", "out"]);
    assert!(
        report.contains("first") && report.contains("second"),
        "{report}"
    );
}

#[test]
fn mistakes_are_explained() {
    let folder = folder_with(&[
        ("bad.cl", "kernel void k() { missing; }"),
        ("notes.txt", "text"),
    ]);
    for (arguments, expected) in [
        (
            "compile bad.cl -t gfx1030 -o out",
            "bad.cl:1:19: error: use of undeclared identifier",
        ),
        ("compile bad.cl -t gxf1030 -o out", "did you mean gfx1030?"),
        (
            "compile absent.cl -t gfx1030 -o out",
            "cannot read absent.cl",
        ),
        (
            "compile notes.txt -t gfx1030 -o out",
            "not named like source",
        ),
        ("compile bad.cl -t gfx1030 -o ./bad.cl", "would overwrite"),
        ("inspect notes.txt", "not an AMDGPU code object"),
        ("inspect /bin/sh", "holds no AMD GPU code"),
    ] {
        let message = complaint(&mut ironstone(
            folder.path(),
            &arguments.split(' ').collect::<Vec<_>>(),
        ));
        assert!(message.contains(expected), "{arguments}: {message}");
    }
    let mut without_compiler = ironstone(
        folder.path(),
        &["compile", "bad.cl", "-t", "gfx1030", "-o", "out"],
    );
    assert!(
        complaint(without_compiler.env("IRONSTONE_TOOLCHAIN", folder.path()))
            .contains("libamd_comgr.so")
    );
    assert!(!folder.path().join("out").exists());
}

/// Compares all that `inspect --json` says of a library's kernels with `llvm-readelf --notes`.
fn compare_with_llvm(library: &str) {
    let (folder, toolchain) = (folder_with(&[]), Toolchain::locate().unwrap());
    let arguments = ["inspect", library, "--json", "--extract", "."];
    let report = stdout(&mut ironstone(folder.path(), &arguments));
    // One code object stands on each line.
    let objects = report.lines().filter(|line| line.starts_with("{\"bundle"));
    let mut compared = 0;
    for object in objects {
        let object: Value = serde_json::from_str(object.trim_end_matches(',')).unwrap();
        let target = object["target"].as_str().unwrap().replace(':', "_");
        let file = format!("{}-{target}.co", object["bundle"]);
        let mut readelf = Command::new(toolchain.prefix().join("bin/llvm-readelf"));
        let notes = stdout(readelf.arg("--notes").arg(folder.path().join(&file)));
        let kernels = object["kernels"].as_array().unwrap();
        for field in [
            "name",
            "vgpr_count",
            "sgpr_count",
            "vgpr_spill_count",
            "sgpr_spill_count",
            "wavefront_size",
            "group_segment_fixed_size",
            "private_segment_fixed_size",
            "kernarg_segment_size",
            "kernarg_segment_align",
            "max_flat_workgroup_size",
        ] {
            let prefix = format!("    .{field}:");
            let theirs = notes.lines().filter_map(|line| line.strip_prefix(&prefix));
            let ours = kernels.iter().map(|kernel| kernel[field].to_string());
            let ours = ours.map(|value| value.replace('"', ""));
            assert!(ours.eq(theirs.map(str::trim)), "{field} of {file}");
        }
        compared += kernels.len();
    }
    assert!(compared > 0);
    println!("{compared} kernels agree");
}

#[test]
#[ignore = "debian: needs librocrand-dev"]
fn debian_rocrand_is_read_as_llvm_reads_it() {
    compare_with_llvm("/usr/lib/x86_64-linux-gnu/librocrand.so.1");
}

#[test]
#[ignore = "long: needs Debian's librocsparse0, which is 1.3 GB"]
fn long_rocsparse_is_read_as_llvm_reads_it() {
    compare_with_llvm("/usr/lib/x86_64-linux-gnu/librocsparse.so.0");
}

#[test]
fn a_kernel_reports_its_attributes() {
    let source = "__attribute__((vec_type_hint(float4), work_group_size_hint(8, 4, 1)))
        kernel void hinted(global int *x, local int *y) { printf(\"%d!\", *x); }
        __attribute__((reqd_work_group_size(64, 1, 1)))
        kernel void deep(int i) { volatile int a[100]; a[i] = 0; }";
    let folder = folder_with(&[("k.cl", source)]);
    let run = |arguments: &[&str]| stdout(&mut ironstone(folder.path(), arguments));
    run(&["compile", "k.cl", "-t", "gfx906", "-o", "out"]);
    let report: Value = serde_json::from_str(&run(&["inspect", "out", "--json"])).unwrap();
    let object = &report["code_objects"][0];
    for (path, expected) in [
        ("/available_sgprs", json!(102)),
        ("/available_vgprs", json!(256)),
        ("/available_lds", json!(65_536)),
        ("/printf_formats", json!(["1:1:4:%d!"])),
        ("/kernels/0/vec_type_hint", json!("float4")),
        ("/kernels/0/workgroup_size_hint", json!([8, 4, 1])),
        ("/kernels/0/argument_alignment", json!(128)),
        (
            "/kernels/0/arguments/1/value_kind",
            json!("dynamic_shared_pointer"),
        ),
        ("/kernels/1/reqd_workgroup_size", json!([64, 1, 1])),
    ] {
        assert_eq!(object.pointer(path), Some(&expected), "{path}");
    }
    let scratch = &object["kernels"][1]["private_segment_fixed_size"];
    assert!(scratch.as_u64() >= Some(400));
    assert_eq!(&object["largest_private_segment_size"], scratch);
}

#[test]
#[ignore = "debian: needs hipcc, which brings comgr 2.4"]
fn debian_comgr_builds_opencl() {
    let folder = folder_with(&[(
        "k.cl",
        "kernel void k(global float *x) { *x = sin(*x) * M_PI_F; }",
    )]);
    let mut compile = ironstone(
        folder.path(),
        &["compile", "k.cl", "-t", "gfx1030", "-o", "out"],
    );
    stdout(compile.env("IRONSTONE_TOOLCHAIN", "/usr"));
    let report = stdout(&mut ironstone(folder.path(), &["inspect", "out"]));
    assert!(report.contains("code object v4, also runs on cpu, nvidia and vulkan"));
}
