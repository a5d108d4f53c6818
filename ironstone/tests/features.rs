//! Each backend stands alone.

use std::process::Command;

/// The output of `cargo ARGUMENTS` on this crate, with just one feature.
fn cargo_with(feature: &str, arguments: &[&str]) -> String {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).args(["--package", "ironstone"]);
    cargo.args(["--no-default-features", "--features", feature]);
    let output = cargo.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{cargo:?}: {messages}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_feature_brings_only_its_own_dependencies() {
    let telling = [
        "ash",
        "ironstone-backend-null",
        "ironstone-hsa-cpu",
        "ironstone-translate",
    ];
    for (feature, expected) in [
        ("", [false, false, false, false]),
        ("null", [false, true, false, false]),
        ("pal", [true, false, false, true]),
        ("roc", [false, false, true, true]),
    ] {
        let tree = cargo_with(feature, &["tree", "--edges=normal", "--prefix=none"]);
        let has = |name| {
            tree.lines()
                .any(|line| line.split(' ').next() == Some(name))
        };
        assert_eq!(telling.map(has), expected, "{feature}: {tree}");
    }
}

#[test]
#[ignore = "long: it checks the crate four times"]
fn long_each_feature_builds_alone() {
    for feature in ["", "null", "pal", "roc"] {
        cargo_with(feature, &["check"]);
    }
}
