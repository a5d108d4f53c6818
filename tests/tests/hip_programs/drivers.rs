//! Lavapipe in the disguise of other GPUs' drivers. `cargo xtask test --disguised` runs far more.

use ironstone_xtask::disguise::{self, HIGH_ADDRESSES, TWO_ADDRESSES};
use ironstone_xtask::dist::Dist;

use crate::programs::{Compiler, Run};

#[test]
fn host_visible_memory_works_whatever_its_device_address() {
    for (traits, addresses) in [
        (HIGH_ADDRESSES, "one address"),
        (TWO_ADDRESSES, "two addresses"),
    ] {
        let mut command = Compiler::Clang.command("runtime", "vulkan");
        command.args(["host_visible_memory", "managed_variable", "pinned_pointers"]);
        let run = Run::passing(disguise::apply(&mut command, traits).unwrap());
        assert!(run.stdout.contains(addresses));
    }
}

#[test]
fn a_sample_of_the_conformance_suite_passes_whatever_the_device_addresses() {
    for traits in [HIGH_ADDRESSES, TWO_ADDRESSES] {
        let mut command = Dist::for_tests().unwrap().ironstone();
        command.args(["conform", "--device", "vulkan"]);
        command.args(["transfers::", "host_tasks_in_order", "buffer"]);
        Run::passing(disguise::apply(&mut command, traits).unwrap());
    }
}

/// Runs a program on the default device, with lavapipe as the one GPU.
fn by_default(traits: &str, cache: &tempfile::TempDir) -> Run {
    let mut command = Dist::for_tests().unwrap().ironstone();
    command
        .args(["run", "--"])
        .arg(Compiler::Clang.build("runtime"));
    command
        .arg("device_name")
        .env("IRONSTONE_CACHE_DIR", cache.path());
    Run::passing(disguise::apply(&mut command, &format!("gpu,high,{traits}")).unwrap())
}

#[test]
fn a_gpu_is_the_default_only_if_it_works() {
    let cache = tempfile::tempdir().unwrap();
    for (fault, reason) in [("idle", "a wrong result"), ("full", "out of memory")] {
        let run = by_default(fault, &cache);
        assert!(!run.stdout.contains("llvmpipe"));
        assert!(run.stderr.contains("not using llvmpipe") && run.stderr.contains(reason));
    }
    // The second run is spared the test, and so opens no device.
    for traits in ["unplaced", "full"] {
        let run = by_default(traits, &cache);
        assert!(run.stdout.contains("llvmpipe") && run.stderr.is_empty());
    }
}
