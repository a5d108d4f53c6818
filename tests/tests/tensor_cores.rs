//! What the PTX generator makes of products in loops. Their results are the conformance suite's matter.

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::output;

fn ptx(isa: &str, kernel: &str) -> String {
    ptx_with(isa, kernel, "")
}

/// Of a kernel in the suite's source, or in `addition`.
fn ptx_with(isa: &str, kernel: &str, addition: &str) -> String {
    let (dist, folder) = (Dist::for_tests().unwrap(), tempfile::tempdir().unwrap());
    let [source, object] = ["tiles.hip", "tiles.co"].map(|name| folder.path().join(name));
    let tiles = include_str!("../src/instructions/tiles.hip");
    std::fs::write(&source, [tiles, addition].concat()).unwrap();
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

/// The warp that had not trapped would wait for the other for ever.
#[test]
fn a_wave_that_may_trap_stays_on_one_warp() {
    let kernel = r#"
        extern "C" __global__ __launch_bounds__(THREADS) void checked_sums(const int *a, const int *b, float *c) {
            if (a[threadIdx.x] < 0) __builtin_trap();
            multiply<8, false>(a, b, nullptr, c);
        }"#;
    let ptx = ptx_with("gfx90a", "checked_sums", kernel);
    assert!(ptx.contains("mma.sync") && !ptx.contains("wave_mailbox"));
}
