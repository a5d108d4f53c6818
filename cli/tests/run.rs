//! `ironstone run` and `ironstone info`, from a packaged tree.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process;
use serde_json::Value;

/// Prints which file serves `hipInit`: the linked one, or that of the library named by its argument.
const WHICH_RUNTIME: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <stdio.h>
    int main(int argc, char **argv) {
        void *library = argc > 1 ? dlopen(argv[1], RTLD_NOW) : RTLD_DEFAULT;
        Dl_info info;
        if ((argc > 1 && !library) || !dladdr(dlsym(library, "hipInit"), &info)) return 1;
        return fputs(info.dli_fname, stdout) < 0;
    }"#;

fn ironstone(arguments: &[&str]) -> Output {
    Dist::for_tests()
        .unwrap()
        .ironstone()
        .args(arguments)
        .output()
        .unwrap()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn compile(folder: &Path, source: &str, arguments: &[&str]) {
    fs::write(folder.join("source.c"), source).unwrap();
    process::run(
        Command::new("cc")
            .current_dir(folder)
            .arg("source.c")
            .args(arguments),
    )
    .unwrap();
}

/// As tinygrad does, it tests for each file before it opens it.
#[test]
fn hip_and_comgr_are_in_rocms_folder() {
    let source = r#"
        #include <dlfcn.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <sys/stat.h>
        static int has(const char *name, const char *function) {
            char path[4096];
            struct stat file;
            snprintf(path, sizeof path, "%s/lib/%s", getenv("ROCM_PATH") ?: "/opt/rocm", name);
            void *library = stat(path, &file) ? NULL : dlopen(path, RTLD_NOW);
            return library && dlsym(library, function);
        }
        int main(void) {
            return !has("libamdhip64.so", "hipInit") || !has("libamd_comgr.so", "amd_comgr_do_action");
        }"#;
    let (folder, dist) = (tempfile::tempdir().unwrap(), Dist::for_tests().unwrap());
    compile(folder.path(), source, &["-ldl"]);
    for script in [r#""$0" run -- ./a.out"#, r#"eval "$("$0" env)" && ./a.out"#] {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", script])
            .arg(dist.ironstone().get_program());
        process::run(shell.current_dir(&folder)).unwrap();
    }
}

#[test]
fn a_moved_tree_wins_over_rpath_and_absolute_paths() {
    let folder = tempfile::tempdir_in(process::target_dir()).unwrap();
    let folder = &folder.path().canonicalize().unwrap();
    let moved = folder.join("déplacé tree");
    process::run(
        Command::new("cp")
            .arg("-al")
            .arg(Dist::for_tests().unwrap().root())
            .arg(&moved),
    )
    .unwrap();

    let theirs = "int hipInit(void) { return 0; }";
    compile(
        folder,
        theirs,
        &[
            "-shared",
            "-fPIC",
            "-Wl,-soname,libamdhip64.so.6",
            "-o",
            "libamdhip64.so.6",
        ],
    );
    compile(
        folder,
        theirs,
        &["-shared", "-fPIC", "-o", "libamdhip64-0a1b2c3d.so.6.3.42"],
    );
    compile(
        folder,
        theirs,
        &["-shared", "-fPIC", "-o", "libhiprtc-builtins.so.6"],
    );
    let link = "-Wl,--disable-new-dtags,-rpath,$ORIGIN,--no-as-needed";
    compile(
        folder,
        WHICH_RUNTIME,
        &[link, "libamdhip64.so.6", "-ldl", "-o", "which"],
    );

    let unaided = Command::new(folder.join("which")).output().unwrap();
    assert_eq!(
        Path::new(&text(&unaided.stdout)),
        folder.join("libamdhip64.so.6")
    );
    let serving = |library: Option<&str>| {
        let mut run = Command::new(moved.join("bin/ironstone"));
        run.arg("run")
            .arg(folder.join("which"))
            .args(library.map(|name| folder.join(name)));
        text(&run.output().unwrap().stdout)
    };
    for library in [
        None,
        Some("libamdhip64.so.6"),
        Some("libamdhip64-0a1b2c3d.so.6.3.42"),
    ] {
        assert_eq!(
            Path::new(&serving(library)),
            moved.join("lib/libamdhip64.so.6"),
            "{library:?}"
        );
    }
    let other = "libhiprtc-builtins.so.6";
    assert_eq!(Path::new(&serving(Some(other))), folder.join(other));
}

#[test]
fn the_program_gets_its_arguments_and_gives_its_status() {
    let script = r#"printf '%s|' "$IRONSTONE_DEVICE" "$IRONSTONE_ISA" "$@"; exit 7"#;
    let output = ironstone(&[
        "run", "--device", "cpu:0", "--isa", "gfx1030", "--", "sh", "-c", script, "sh", "a b",
        "--device",
    ]);
    assert_eq!(text(&output.stdout), "cpu:0|gfx1030|a b|--device|");
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn bad_input_is_named() {
    for (arguments, status, message) in [
        (
            &["run", "--", "no-such-program"][..],
            127,
            "cannot run no-such-program",
        ),
        (
            &["run", "--device", "gpu", "--", "true"],
            2,
            "amd, nvidia, vulkan, cpu or null",
        ),
        (&["run", "--isa", "gfx9999", "--", "true"], 2, "gfx9999"),
        (
            &["info", "--device", "cpu:99"],
            1,
            "there is no device cpu:99",
        ),
    ] {
        let output = ironstone(arguments);
        assert_eq!(output.status.code(), Some(status), "{arguments:?}");
        assert!(
            text(&output.stderr).contains(message),
            "{}",
            text(&output.stderr)
        );
    }
}

#[test]
fn info_marks_the_selected_device() {
    for selector in ["cpu:0", "vulkan:0"] {
        let report: Value =
            serde_json::from_slice(&ironstone(&["info", "--json", "--device", selector]).stdout)
                .unwrap();
        let devices = report["devices"].as_array().unwrap();
        let selected: Vec<_> = devices
            .iter()
            .filter(|device| device["selected"] == true)
            .collect();
        assert_eq!(selected.len(), 1, "{report}");
        assert_eq!(
            [&selected[0]["selector"], &selected[0]["isa"]],
            [selector, "gfx1030"]
        );
        assert!(
            report["offline_isas"]
                .as_array()
                .unwrap()
                .contains(&"gfx1100".into()),
            "{report}"
        );
    }
}
