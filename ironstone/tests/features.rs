//! Each backend stands alone.

use ironstone_xtask::process::{cargo, output};

/// The output of `cargo SUBCOMMAND ARGUMENTS` on this crate, with just one feature.
fn cargo_with(feature: &str, subcommand: &str, arguments: &[&str]) -> String {
    let mut cargo = cargo(subcommand);
    cargo.args(arguments).args(["--package", "ironstone"]);
    output(cargo.args(["--no-default-features", "--features", feature])).unwrap()
}

#[test]
fn a_feature_brings_only_its_own_dependencies() {
    let telling = [
        "ash",
        "cudarc",
        "ironstone-backend-null",
        "ironstone-hsa-cpu",
        "ironstone-translate",
    ];
    for (feature, expected) in [
        ("", [false, false, false, false, false]),
        ("cuda", [false, true, false, false, true]),
        ("null", [false, false, true, false, false]),
        ("pal", [true, false, false, false, true]),
        ("roc", [false, false, false, true, true]),
    ] {
        let tree = cargo_with(feature, "tree", &["--edges=normal", "--prefix=none"]);
        let has = |name| {
            tree.lines()
                .any(|line| line.split(' ').next() == Some(name))
        };
        assert_eq!(telling.map(has), expected, "{feature}: {tree}");
    }
}

#[test]
#[ignore = "long: it checks the crate five times"]
fn long_each_feature_builds_alone() {
    for feature in ["", "cuda", "null", "pal", "roc"] {
        cargo_with(feature, "check", &[]);
    }
}
