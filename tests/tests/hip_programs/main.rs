//! Ordinary HIP programs, built by real compilers and run unchanged under `ironstone run`.
//!
//! The programs are in `programs/hip`, and check their own results.

mod amd;
mod drivers;
mod isa;
mod kpack;
mod programs;
mod table;

use std::os::unix::process::ExitStatusExt;
use std::process::Command;

use ironstone_xtask::dist::Dist;

use programs::{Compiler, Run, SERVICES};

fn check(compiler: Compiler, name: &'static str, device: &'static str) {
    let stderr = &compiler.passing(name, device).stderr;
    match name {
        "edges" => {
            for message in [
                "it holds gfx803",
                "--offload-arch=gfx1030",
                "hipGraphicsUnregisterResource is not supported",
                "forked child",
            ] {
                assert!(stderr.contains(message), "no `{message}`");
            }
            let message = ": void insist(int): Device-side assertion `value == 42' failed.";
            assert_eq!(stderr.matches(message).count(), 1);
        }
        // The case needs HIP 6.
        "sharing" if device == "cpu" && compiler == Compiler::Clang => {
            let message = "ironstone: hipMemMap: the address is mapped already, and stays so";
            assert_eq!(stderr, message);
        }
        "hip7" => {
            let is_expected =
                |line: &str| line.contains("not supported") || line.contains("invalid code object");
            assert!(stderr.contains("hipGreenCtxCreate is not supported"));
            assert!(stderr.lines().all(is_expected), "{stderr}");
        }
        _ if device == "cpu" => assert_eq!(stderr, ""),
        _ => assert!(stderr.lines().all(|line| line.contains("not supported"))),
    }
}

macro_rules! suite {
    ($(#[$attribute:meta])* $suite:ident: $compiler:ident on $device:literal, $programs:tt) => {
        mod $suite {
            suite!(@tests [$(#[$attribute])*] $compiler $device $programs);
        }
    };
    (@tests $attributes:tt $compiler:ident $device:literal [$($name:ident)*]) => {
        $(suite!(@test $attributes $compiler $device $name);)*
    };
    (@test [$($attributes:tt)*] $compiler:ident $device:literal $name:ident) => {
        #[test]
        $($attributes)*
        fn $name() {
            super::check(super::Compiler::$compiler, stringify!($name), $device);
        }
    };
}

suite!(clang_on_cpu: Clang on "cpu",
    [kernels runtime edges textures memory per_thread graphs devices sharing reports hip7]);
suite!(clang_on_vulkan: Clang on "vulkan",
    [kernels runtime edges textures memory per_thread graphs devices sharing reports hip7]);
suite!(#[ignore = "nvidia: needs an NVIDIA GPU"]
    clang_on_nvidia: Clang on "nvidia",
    [kernels runtime edges textures memory per_thread graphs devices sharing reports hip7]);
suite!(#[ignore = "debian: needs hipcc"]
    debian_hipcc_on_cpu: Hipcc on "cpu", [kernels runtime edges textures sharing]);
suite!(#[ignore = "debian: needs hipcc"]
    debian_hipcc_on_vulkan: Hipcc on "vulkan", [kernels runtime edges textures]);

#[test]
fn a_device_describes_the_gpu_that_a_program_was_built_for() {
    Run::passing(
        Compiler::Clang
            .command("runtime_gfx942", "cpu")
            .arg("properties"),
    );
}

fn services(compiler: Compiler, device: &str) {
    let run = Run::passing(compiler.command("edges", device).args(SERVICES));
    let lines = run.stdout.lines();
    let mut threads: Vec<_> = lines.filter(|line| line.starts_with("thread")).collect();
    threads.sort_unstable();
    let expected = [(1, 0), (1, 1), (41, 0), (41, 1)];
    assert_eq!(
        threads,
        expected.map(|(t, b)| format!("thread {t} of block {b}"))
    );
    let formatted = "one message to carry|  -42|ff  |2.50|-1099511627776|z|%\n";
    assert!(run.stdout.contains(formatted));
}

#[test]
fn kernels_call_the_host_on_cpu() {
    services(Compiler::Clang, "cpu");
}

#[test]
#[ignore = "debian: needs hipcc"]
fn debian_hipcc_kernels_call_the_host_on_cpu() {
    services(Compiler::Hipcc, "cpu");
}

#[test]
#[ignore = "long: lavapipe takes half a minute to compile each of these kernels"]
fn kernels_call_the_host_on_vulkan() {
    services(Compiler::Clang, "vulkan");
}

fn endings(device: &str) {
    let command = |case| {
        let mut command = Compiler::Clang.command("endings", device);
        command.arg(case);
        command
    };
    Run::passing(&command("main_is_the_last_thread"));
    Run::passing(&command("first_use_after_main"));
    Run::passing(&command("thread_of_a_callback_outlives_main"));
    let status = command("sigterm_in_an_exit_handler").status().unwrap();
    assert_eq!(status.signal(), Some(libc::SIGTERM));
}

#[test]
fn the_process_ends_with_its_last_thread_on_cpu() {
    endings("cpu");
}

#[test]
fn the_process_ends_with_its_last_thread_on_vulkan() {
    endings("vulkan");
}

#[test]
fn a_fault_in_a_graphs_branch_is_its_streams() {
    let mut command = Compiler::Clang.command("endings", "cpu");
    Run::passing(command.arg("fault_in_a_branch"));
}

#[test]
fn workgroups_streams_and_graph_nodes_wait_for_each_other_on_cpu() {
    let run = Run::passing(&Compiler::Clang.command("progress", "cpu"));
    let printed = run.stdout.lines().filter_map(|it| it.strip_prefix("wave "));
    let mut waves: Vec<u32> = printed.map(|wave| wave.parse().unwrap()).collect();
    waves.sort_unstable();
    assert!(waves.into_iter().eq(0..2048));
}

#[test]
fn device_destructors_run_at_exit() {
    let run = Run::of(&Compiler::Clang.command("destructor", "cpu"));
    assert!(run.succeeded);
    assert_eq!((&*run.stdout, &*run.stderr), ("11\n", ""));
}

fn saxpy(device: &str) -> Command {
    let mut command = Compiler::Clang.command("kernels", device);
    command.arg("saxpy");
    command
}

#[test]
fn an_empty_visible_list_hides_every_device() {
    for variable in ["HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"] {
        let run = Run::of(saxpy("cpu").env(variable, ""));
        assert!(run.stdout.contains("hipErrorNoDevice"));
        Run::passing(saxpy("cpu").env(variable, "1"));
    }
}

#[test]
fn hip_counts_the_devices_that_rocr_leaves() {
    let mut command = saxpy("cpu");
    command.env("ROCR_VISIBLE_DEVICES", "1");
    Run::passing(command.env("HIP_VISIBLE_DEVICES", "GPU-0000000000000002"));
    for hidden in ["1", "GPU-0000000000000001"] {
        let run = Run::of(command.env("HIP_VISIBLE_DEVICES", hidden));
        assert!(run.stdout.contains("hipErrorNoDevice"));
    }
}

#[test]
fn hipconfig_tells_a_build_script_where_things_are() {
    let dist = Dist::for_tests().unwrap();
    let ask = |option| Run::of(Command::new(dist.root().join("bin/hipconfig")).arg(option)).stdout;
    assert_eq!(ask("--platform"), "amd");
    assert!(ask("--version").starts_with("6."));
    let headers = ask("--cpp_config").split_once(" -I").unwrap().1.to_owned();
    for (folder, file) in [
        (ask("--path"), "lib/libamdhip64.so"),
        (ask("--hipclangpath"), "clang++"),
        (headers, "hip/hip_runtime_api.h"),
    ] {
        assert!(
            std::path::Path::new(&folder).join(file).exists(),
            "{folder}"
        );
    }
    assert!(ask("--full").contains("HIP_PLATFORM   : amd\n"));
}

#[test]
fn a_device_that_cannot_be_had_is_explained() {
    let run = Run::of(&saxpy("cpu:9"));
    assert!(!run.succeeded && run.stderr.contains("there is no device cpu:9"));
    let run = Run::of(saxpy("cpu").env("IRONSTONE_ISA", "gfx803"));
    assert!(!run.succeeded && run.stderr.contains("does not run gfx803"));
}

#[test]
fn what_is_not_found_is_explained_once_unless_it_was_a_probe() {
    let stderr = |case| Run::passing(Compiler::Clang.command("missing", "cpu").arg(case)).stderr;
    assert_eq!(stderr("probe"), "");
    for (case, message) in [
        (
            "kernel_without_metadata",
            "`scale` has a descriptor, but no metadata",
        ),
        (
            "registered_kernel",
            "`absent()` is registered, but its binary's code for gfx1030",
        ),
        ("registered_variable", "`absent` is registered"),
        ("newer_wrapper", "wrapper of version 1"),
        (
            "unsupported_function",
            "hipGraphicsUnregisterResource is not supported",
        ),
    ] {
        let stderr = stderr(case);
        assert!(
            stderr.contains(message) && stderr.lines().count() == 1,
            "{case}"
        );
    }
}

#[test]
fn a_missing_compiler_is_named() {
    let empty = tempfile::tempdir().unwrap();
    let mut command = saxpy("cpu");
    for variable in ["IRONSTONE_TOOLCHAIN", "IRONSTONE_CACHE_DIR"] {
        command.env(variable, empty.path());
    }
    let run = Run::of(command.env("IRONSTONE_CPU_TIER", "compiler"));
    assert!(!run.succeeded);
    assert!(run.stderr.contains("clang was not found"), "{}", run.stderr);
}
