//! Other people's programs, through the system's ICD loader.

use std::process::Command;

use ironstone_xtask::dist::Dist;

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}:\n{text}");
    text
}

#[test]
#[ignore = "debian: needs clinfo"]
fn debian_clinfo_gets_an_answer_to_every_query() {
    for device in ["cpu", "vulkan", "null:0"] {
        let text = output_of(&mut Dist::for_tests().unwrap().run(device, "clinfo"));
        assert!(
            text.contains("OpenCL 3.0 Ironstone on") && text.contains("gfx"),
            "{text}"
        );
        assert!(!text.contains(": error "), "{text}");
    }
}

#[test]
#[ignore = "debian: needs clinfo"]
fn debian_clinfo_lists_no_device_where_there_is_none() {
    let text = output_of(
        Dist::for_tests()
            .unwrap()
            .run("cpu:99", "clinfo")
            .arg("--list"),
    );
    assert!(
        text.contains("Platform #0: Ironstone") && !text.contains("Device #"),
        "{text}"
    );
    assert!(text.contains("there is no device cpu:99"), "{text}");
}

/// The whole of clpeak takes minutes on two cores.
#[test]
#[ignore = "debian: needs clpeak"]
fn debian_clpeak_builds_its_kernels_and_times_them() {
    for device in ["cpu", "vulkan"] {
        let text = output_of(
            Dist::for_tests()
                .unwrap()
                .run(device, "clpeak")
                .arg("--kernel-latency"),
        );
        let latency = text
            .split_once("Kernel launch latency :")
            .and_then(|(_, rest)| rest.split_whitespace().next());
        assert!(
            latency.is_some_and(|figure| figure.parse::<f64>().is_ok_and(f64::is_finite)),
            "{text}"
        );
    }
}

#[test]
#[ignore = "debian: needs clinfo"]
fn debian_clinfo_says_when_there_is_no_compiler() {
    let empty = tempfile::tempdir().unwrap();
    let mut clinfo = Dist::for_tests().unwrap().run("cpu", "clinfo");
    let text = output_of(clinfo.arg("--raw").env("IRONSTONE_TOOLCHAIN", empty.path()));
    let line = text
        .lines()
        .find(|line| line.contains("COMPILER_AVAILABLE"));
    assert!(
        line.is_some_and(|line| line.ends_with("CL_FALSE")),
        "{text}"
    );
}
