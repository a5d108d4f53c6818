//! `ironstone compile` and `ironstone inspect`.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::LazyLock;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;
use serde_json::{Value, json};

static DIST: LazyLock<Dist> = LazyLock::new(|| Dist::for_tests().unwrap());

fn ironstone(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(DIST.root().join("bin/ironstone"));
    command.current_dir(folder).args(arguments);
    command
}

fn stdout(command: &mut Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert!(
        status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&stderr)
    );
    String::from_utf8(stdout).unwrap()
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
    assert_eq!([&cdna["translates"], &rdna["translates"]], [false, true]);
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

#[test]
#[ignore = "debian: needs librocrand-dev"]
fn debian_rocrand_is_read_as_llvm_reads_it() {
    let (folder, toolchain) = (folder_with(&[]), Toolchain::locate().unwrap());
    let library = "/usr/lib/x86_64-linux-gnu/librocrand.so.1";
    let report = stdout(&mut ironstone(
        folder.path(),
        &["inspect", library, "--json", "--extract", "."],
    ));
    let report: Value = serde_json::from_str(&report).unwrap();
    for object in report["code_objects"].as_array().unwrap() {
        let file = format!(
            "{}-{}.co",
            object["bundle"],
            object["target"].as_str().unwrap().replace(':', "_")
        );
        let mut readelf = Command::new(toolchain.prefix().join("bin/llvm-readelf"));
        let notes = stdout(readelf.arg("--notes").arg(folder.path().join(file)));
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
            "max_flat_workgroup_size",
        ] {
            let prefix = format!("    .{field}:");
            let theirs: Vec<_> = notes
                .lines()
                .filter_map(|line| Some(line.strip_prefix(&prefix)?.trim()))
                .collect();
            let kernels = object["kernels"].as_array().unwrap().iter();
            let ours: Vec<_> = kernels
                .map(|kernel| kernel[field].to_string().replace('"', ""))
                .collect();
            assert!(
                !theirs.is_empty() && ours == theirs,
                "{field} of {}",
                object["target"]
            );
        }
    }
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
    assert!(stdout(&mut ironstone(folder.path(), &["inspect", "out"])).contains("code object v4"));
}
