//! Instructions that move data between lanes, with some lanes inactive.

use crate::harness::{TARGETS, Target};
use crate::instructions::run_each;

const EXEC: u64 = 0xfdff_7ffe_bfff_f7de;
/// What the destination holds beforehand.
const OLD: u32 = 7;

fn is_active(lane: usize) -> bool {
    EXEC >> lane & 1 != 0
}

/// v1 in a lane.
fn data(lane: usize) -> u32 {
    100 + lane as u32
}

/// v2 in a lane: the byte address of another.
fn address(lane: usize) -> u32 {
    4 * (lane as u32 * 5 + 3)
}

fn active_data(lane: usize) -> Option<u32> {
    is_active(lane).then(|| data(lane))
}

fn row_lane(lane: usize, index: usize) -> usize {
    lane / 16 * 16 + index % 16
}

/// The instruction, and an active lane's result in a wave of this size.
type Case = (&'static str, fn(usize, usize) -> u32);

const CASES: &[Case] = &[
    ("v_mov_b32 v0, v1 quad_perm:[1,1,3,0]", |l, _| {
        active_data(l / 4 * 4 + [1, 1, 3, 0][l % 4]).unwrap_or(OLD)
    }),
    ("v_mov_b32 v0, v1 row_shr:3", |l, _| {
        if l % 16 < 3 {
            OLD
        } else {
            active_data(l - 3).unwrap_or(OLD)
        }
    }),
    ("v_mov_b32 v0, v1 row_shl:2 bound_ctrl:1", |l, _| {
        if l % 16 > 13 {
            0
        } else {
            active_data(l + 2).unwrap_or(0)
        }
    }),
    ("v_mov_b32 v0, v1 row_ror:5 fi:1", |l, _| {
        data(row_lane(l, l + 11))
    }),
    ("v_mov_b32 v0, v1 row_mirror fi:1", |l, _| {
        data(row_lane(l, 15 - l % 16))
    }),
    ("v_mov_b32 v0, v1 row_half_mirror fi:1", |l, _| {
        data(l / 8 * 8 + 7 - l % 8)
    }),
    ("v_mov_b32 v0, v1 row_share:9 fi:1", |l, _| {
        data(row_lane(l, 9))
    }),
    (
        "v_add_nc_u32 v0, v1, v1 row_xmask:6 row_mask:0xa bank_mask:0x3 fi:1",
        |l, _| {
            if l / 16 % 2 == 1 && l % 16 < 8 {
                data(l ^ 6) + data(l)
            } else {
                OLD
            }
        },
    ),
    ("v_mov_b32 v0, v1 dpp8:[7,0,0,5,1,2,6,3]", |l, _| {
        active_data(l / 8 * 8 + [7, 0, 0, 5, 1, 2, 6, 3][l % 8]).unwrap_or(0)
    }),
    (
        "s_mov_b32 s0, 0x87654321; s_mov_b32 s1, 0x0fedcba9; v_permlane16_b32 v0, v1, s0, s1",
        |l, _| active_data(row_lane(l, l + 1)).unwrap_or(OLD),
    ),
    ("v_permlanex16_b32 v0, v1, -1, -1 op_sel:[1,0]", |l, _| {
        data(row_lane(l ^ 16, 15))
    }),
    ("v_permlanex16_b32 v0, v1, 0, 0 op_sel:[0,1]", |l, _| {
        active_data(row_lane(l ^ 16, 0)).unwrap_or(0)
    }),
    ("ds_swizzle_b32 v0, v1 offset:swizzle(SWAP,16)", |l, _| {
        active_data(l ^ 16).unwrap_or(0)
    }),
    (
        "ds_swizzle_b32 v0, v1 offset:swizzle(BROADCAST,8,3)",
        |l, _| active_data(l / 8 * 8 + 3).unwrap_or(0),
    ),
    (
        "ds_swizzle_b32 v0, v1 offset:swizzle(QUAD_PERM,3,2,1,0)",
        |l, _| active_data(l ^ 3).unwrap_or(0),
    ),
    ("ds_swizzle_b32 v0, v1 offset:0xc020", |l, _| {
        active_data(l / 32 * 32 + (l + 1) % 32).unwrap_or(0)
    }),
    ("ds_swizzle_b32 v0, v1 offset:0xe010", |l, _| {
        // The manual's second FFT pattern, in each 16 lanes.
        let pattern = [0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15];
        active_data(l / 16 * 16 + pattern[l % 16]).unwrap_or(0)
    }),
    ("ds_bpermute_b32 v0, v2, v1 offset:4", |l, _| {
        active_data(l / 32 * 32 + (l * 5 + 4) % 32).unwrap_or(0)
    }),
    ("ds_permute_b32 v0, v2, v1", |l, _| {
        let mut half = l / 32 * 32..l / 32 * 32 + 32;
        half.find(|from| (from * 5 + 3) % 32 == l % 32)
            .and_then(active_data)
            .unwrap_or(0)
    }),
    ("v_readfirstlane_b32 s0, v1; v_mov_b32 v0, s0", |_, _| {
        data(1)
    }),
    (
        "s_mov_b32 s0, 37; v_readlane_b32 s0, v1, s0; v_mov_b32 v0, s0",
        |_, size| data(37 % size),
    ),
    (
        "v_writelane_b32 v3, 55, 5; v_readlane_b32 s0, v3, 5; v_writelane_b32 v0, s0, 2",
        |l, _| if l == 2 { 55 } else { OLD },
    ),
    (
        "v_mbcnt_lo_u32_b32 v0, exec_lo, 0; v_mbcnt_hi_u32_b32 v0, exec_hi, v0",
        |l, _| (0..l).filter(|&l| is_active(l)).count() as u32,
    ),
    (
        "v_mbcnt_lo_u32_b32 v0, -1, 0; v_mbcnt_hi_u32_b32 v0, -1, v0",
        |l, _| l as u32,
    ),
    (
        "s_mov_b32 m0, 0; v_mov_b32 v3, 0; ds_write_b32 v3, v3; ds_append v0; ds_consume v0",
        |_, size| (0..size).filter(|&l| is_active(l)).count() as u32,
    ),
];

/// Wave32 leaves the destination alone. Wave64 reads inactive lanes too.
const GFX11_CASES: &[Case] = &[("v_permlane64_b32 v0, v1", |l, size| {
    if size == 64 { data(l ^ 32) } else { OLD }
})];

#[test]
fn lanes_read_the_lanes_they_should() {
    for target @ Target(processor, size) in TARGETS {
        let cases = [
            CASES,
            if processor == "gfx1100" {
                GFX11_CASES
            } else {
                &[]
            },
        ]
        .concat();
        let high = if size == 64 { EXEC >> 32 } else { 0 };
        let start = format!(
            "v_mov_b32 v0, {OLD}; s_mov_b32 exec_lo, {}; s_mov_b32 exec_hi, {high}",
            EXEC as u32
        );
        let input: Vec<_> = (0..size as usize)
            .map(|lane| [data(lane), address(lane), 0, 0, 0, 0, 0, 0])
            .collect();
        let programs = cases
            .iter()
            .map(|(code, _)| (format!("{start}; {code}"), input.clone()));
        for ((code, expected), lanes) in cases
            .iter()
            .zip(run_each(target, &Vec::from_iter(programs)))
        {
            let lanes = lanes.unwrap();
            let expected = (0..lanes.len()).map(|lane| {
                if is_active(lane) {
                    expected(lane, lanes.len())
                } else {
                    OLD
                }
            });
            let actual = lanes.iter().map(|registers| registers[0]);
            assert_eq!(
                Vec::from_iter(actual),
                Vec::from_iter(expected),
                "{code} on {target:?}"
            );
        }
    }
}
