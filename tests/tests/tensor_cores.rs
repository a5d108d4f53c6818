//! What the PTX generator makes of products in loops. Their results are the conformance suite's matter.

use std::path::Path;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::output;

fn ptx(isa: &str, kernel: &str) -> String {
    let (dist, folder) = (Dist::for_tests().unwrap(), tempfile::tempdir().unwrap());
    let (source, object) = (
        Path::new(env!("CARGO_MANIFEST_DIR")).join("src/instructions/tiles.hip"),
        folder.path().join("tiles.co"),
    );
    output(
        dist.ironstone()
            .args(["compile", "-t", isa, "-o"])
            .arg(&object)
            .arg(source)
            .args([
                "--",
                if isa == "gfx90a" {
                    "-DWAVE=64"
                } else {
                    "-DWAVE=32"
                },
            ]),
    )
    .unwrap();
    output(
        dist.ironstone()
            .args(["inspect", "--emit", "ptx", "-k", kernel])
            .arg(object),
    )
    .unwrap()
}

/// The text from the barrier before the first product to the last product.
fn products(ptx: &str) -> &str {
    let (first, last) = (
        ptx.find("mma.sync").unwrap(),
        ptx.rfind("mma.sync").unwrap(),
    );
    &ptx[ptx[..first].rfind("bar.sync 0").unwrap()..last]
}

#[test]
fn factors_and_scales_from_shared_memory_are_not_exchanged_between_threads() {
    for isa in ["gfx1100", "gfx1201", "gfx90a"] {
        let ptx = ptx(isa, "scaled_sums");
        assert!(!products(&ptx).contains("shfl.sync.bfly"), "{isa}");
    }
}

#[test]
fn only_a_wave_with_too_many_sums_for_one_warp_is_split() {
    assert!(ptx("gfx90a", "many_sums").contains(".reqntid 256"));
    assert!(!ptx("gfx90a", "few_sums").contains("wave_mailbox"));
}
