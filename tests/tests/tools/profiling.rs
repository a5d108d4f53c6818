//! `ironstone run --profile`, against counts that are worked out by hand.

use std::fs;

use serde_json::Value;

use crate::program::{assert_in_order, finish, hip, ironstone, line};

const KNOWN: &str = "profile/known.hip";

struct Profile(Value);

impl Profile {
    fn of(isa: &str, flags: &[&str]) -> Profile {
        let program = hip(KNOWN, isa, flags);
        let ([json, _], status) = finish(ironstone(&["run", "--profile", "--json"]).arg(program));
        assert_eq!(status, Some(0));
        Profile(serde_json::from_str(&json).unwrap())
    }

    fn kernel(&self, name: &str) -> &Value {
        let mut kernels = self.0["kernels"].as_array().unwrap().iter();
        (kernels.find(|it| it["kernel"].as_str().unwrap().starts_with(name))).unwrap()
    }

    fn counts<const N: usize>(&self, kernel: &str, mark: &str, keys: [&str; N]) -> [u64; N] {
        let mut lines = self.kernel(kernel)["lines"].as_array().unwrap().iter();
        let counts = lines.find(|it| it["line"] == line(KNOWN, mark)).unwrap();
        keys.map(|key| {
            counts
                .pointer(&format!("/{key}"))
                .unwrap()
                .as_u64()
                .unwrap()
        })
    }

    fn assert_is_as_worked_out(&self, lanes: u64) {
        // Three launches of ten blocks of 128 threads. A cache line holds 32 floats.
        let (waves, dense) = (3 * 10 * 128 / lanes, lanes / 32);
        assert_eq!(self.kernel("strides")["waves"], waves);
        assert_eq!(self.kernel("strides")["launches"], 3);
        for (mark, lines, bytes) in [
            ("dense", dense, 4 * lanes),
            ("every_other", 2 * dense, 4 * lanes),
            ("far_apart", lanes, 4 * lanes),
            ("misaligned", dense + 1, 4 * lanes),
            ("same_word", 1, 4),
            ("store", dense, 4 * lanes),
        ] {
            let keys = [
                "global_accesses",
                "transactions",
                "ideal_transactions",
                "global_bytes",
            ];
            let expected = [1, lines, bytes.div_ceil(128), bytes].map(|it| it * waves);
            assert_eq!(self.counts("strides", mark, keys), expected, "{mark}");
        }

        // Five blocks of 64 threads. LDS has 32 banks, and serves 32 lanes in a pass.
        for (mark, ways) in [
            ("no_conflict", 1),
            ("two_way", 2),
            ("column", 32),
            ("padded", 1),
            ("broadcast", 1),
        ] {
            let counts = self.counts("banks", mark, ["lds_accesses", "lds_bank_conflicts"]);
            assert_eq!(counts, [5 * 64 / lanes, 5 * 2 * (ways - 1)], "{mark}");
        }

        // 256 threads. In the loop, each eight of them go round 0 + 1 + … + 7 times.
        let (waves, keys) = (
            256 / lanes,
            [
                "instructions/vector_alu",
                "active_lanes",
                "float_operations",
            ],
        );
        assert_eq!(self.counts("diverges", "quarter", keys), [waves, 64, 64]);
        assert_eq!(
            self.counts("diverges", "uneven", keys),
            [7 * waves, 32 * 28, 2 * 32 * 28]
        );

        let keys = ["scratch_accesses", "global_accesses"];
        assert_eq!(
            self.counts("indexes_an_array", "private_store", keys),
            [128 / lanes, 0]
        );
    }
}

#[test]
fn counts_are_right_in_waves_of_32() {
    let profile = Profile::of("gfx1030", &["-g"]);
    profile.assert_is_as_worked_out(32);
    // 128 KiB hold 15 blocks of two waves, for four SIMDs.
    assert_eq!(profile.kernel("banks")["occupancy"], 8);
    assert_eq!(profile.kernel("banks")["occupancy_limiter"], "lds");
}

#[test]
fn counts_are_right_in_waves_of_64() {
    Profile::of("gfx942", &["-g"]).assert_is_as_worked_out(64);
}

#[test]
fn the_table_and_the_page_show_the_source() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("profile é.html");
    let mut command = ironstone(&["run", "--profile", "--html", file.to_str().unwrap()]);
    let ([_, table], _) = finish(command.arg(hip(KNOWN, "gfx1030", &["-g"])));
    let worst = format!("known.hip:{}", line(KNOWN, "far_apart"));
    assert_in_order(&table, &["strides(", "occupancy 16 of 16", "32.0x", &worst]);
    let page = fs::read_to_string(file).unwrap();
    assert_in_order(
        &page,
        &[
            "<svg",
            "32.0x",
            "sum += in[ID * far];",
            "round &lt; ID % rounds",
        ],
    );
    assert!(!page.contains(" src=") && !page.contains("<link"));
}
