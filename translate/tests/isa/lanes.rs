//! Instructions that move data between lanes, with some lanes inactive.

use crate::harness::{OTHER_TARGETS, Random, TARGETS, Target};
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

/// What lane `to` gets from `ds_permute_b32`, when every lane can send to it.
fn received(to: usize, size: usize) -> u32 {
    let sender = (0..size).find(|from| (from * 5 + 3) % size == to);
    sender.and_then(active_data).unwrap_or(0)
}

const WHOLE_WAVE_CASES: &[Case] = &[
    ("ds_bpermute_b32 v0, v2, v1 offset:4", |l, size| {
        active_data((l * 5 + 4) % size).unwrap_or(0)
    }),
    ("ds_permute_b32 v0, v2, v1", received),
];

const GCN_CASES: &[Case] = &[
    ("v_mov_b32 v0, v1 wave_shl:1", |l, _| {
        Some(l + 1)
            .filter(|&l| l < 64)
            .and_then(active_data)
            .unwrap_or(OLD)
    }),
    ("v_mov_b32 v0, v1 wave_shr:1 bound_ctrl:1", |l, _| {
        l.checked_sub(1).and_then(active_data).unwrap_or(0)
    }),
    ("v_mov_b32 v0, v1 wave_rol:1", |l, _| {
        active_data((l + 1) % 64).unwrap_or(OLD)
    }),
    ("v_mov_b32 v0, v1 wave_ror:1", |l, _| {
        active_data((l + 63) % 64).unwrap_or(OLD)
    }),
    ("v_mov_b32 v0, v1 row_bcast:15 row_mask:0xa", |l, _| {
        (l / 16 % 2 == 1)
            .then(|| active_data(l / 16 * 16 - 1))
            .flatten()
            .unwrap_or(OLD)
    }),
    ("v_mov_b32 v0, v1 row_bcast:31 row_mask:0xc", |l, _| {
        active_data(31).filter(|_| l >= 32).unwrap_or(OLD)
    }),
];

const GFX950_CASES: &[Case] = &[
    (
        "v_mov_b64 v[4:5], v[0:1] row_newbcast:3 bound_ctrl:1; v_mov_b32 v0, v5",
        |l, _| active_data(row_lane(l, 3)).unwrap_or(0),
    ),
    ("v_permlane16_swap_b32 v0, v1", |l, _| {
        if l & 16 != 0 { data(l - 16) } else { OLD }
    }),
    ("v_permlane32_swap_b32 v1, v0", |l, _| {
        if l < 32 { data(l + 32) } else { OLD }
    }),
];

const GFX12_CASES: &[Case] = &[
    ("ds_bpermute_fi_b32 v0, v2, v1", |l, size| {
        data((l * 5 + 3) % size)
    }),
    (
        "v_lshrrev_b32 v3, 2, v2; v_permlane16_var_b32 v0, v1, v3",
        |l, _| active_data(row_lane(l, l * 5 + 3)).unwrap_or(OLD),
    ),
    (
        "v_lshrrev_b32 v3, 2, v2; v_permlanex16_var_b32 v0, v1, v3 op_sel:[1,0]",
        |l, _| data(row_lane(l ^ 16, l * 5 + 3)),
    ),
];

#[test]
fn lanes_read_the_lanes_they_should() {
    let [gfx900, .., gfx950, _, gfx1201, gfx1201_wave64] = OTHER_TARGETS;
    for target @ Target(processor, size) in
        TARGETS
            .into_iter()
            .chain([gfx900, gfx950, gfx1201, gfx1201_wave64])
    {
        let cases = match processor {
            "gfx1030" => CASES.to_vec(),
            "gfx1100" => [CASES, GFX11_CASES].concat(),
            "gfx1201" => [WHOLE_WAVE_CASES, GFX11_CASES, GFX12_CASES].concat(),
            "gfx950" => GFX950_CASES.to_vec(),
            _ => [WHOLE_WAVE_CASES, GCN_CASES].concat(),
        };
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

/// Each lane names 16 bytes of its own, which hold its input. The manuals' tables give each group of
/// lanes a matrix, which its addresses list row by row, and each lane gets a column.
#[test]
fn transposing_loads_give_each_lane_a_column() {
    let shared = |opcode| {
        format!(
            "v_lshrrev_b32 v20, 1, v100; v_mov_b32 v0, v1; v_mov_b32 v1, v2; v_mov_b32 v2, v3; ds_write_b128 v20, v[0:3]; {opcode}, v20"
        )
    };
    let global = |opcode| format!("{opcode}, v100, s[96:97]");
    let [.., gfx950, _, wave32, wave64] = OTHER_TARGETS;
    for (target, code, bits, columns, run, rows) in [
        (gfx950, shared("ds_read_b64_tr_b16 v[0:1]"), 16, 16, 4, 4),
        (gfx950, shared("ds_read_b64_tr_b8 v[0:1]"), 8, 16, 8, 8),
        (gfx950, shared("ds_read_b96_tr_b6 v[0:2]"), 6, 16, 16, 16),
        (gfx950, shared("ds_read_b64_tr_b4 v[0:1]"), 4, 16, 16, 16),
        (wave32, global("global_load_tr_b128 v[0:3]"), 16, 8, 8, 8),
        (wave32, global("global_load_tr_b64 v[0:1]"), 8, 8, 8, 8),
        (wave64, global("global_load_tr_b128 v[0:1]"), 16, 8, 8, 4),
        (wave64, global("global_load_tr_b64 v0"), 8, 8, 8, 4),
    ] {
        let mut random = Random(3);
        let input = Vec::from_iter((0..target.1).map(|_| [(); 8].map(|()| random.word())));
        let output = run_each(target, &[(code.clone(), input.clone())])
            .remove(0)
            .unwrap();
        let element = |words: &[u32; 8], at: usize| {
            let all = words[..4]
                .iter()
                .rfold(0, |all, &word| all << 32 | u128::from(word));
            (all >> (at * bits)) % (1 << bits)
        };
        for (lane, row) in (0..input.len()).flat_map(|lane| (0..rows).map(move |row| (lane, row))) {
            let (reader, whole_row) = if rows < run {
                (lane % 32, row + lane / 32 * rows)
            } else {
                (lane, row)
            };
            let at = whole_row * columns + reader % columns;
            let expected = element(&input[reader / columns * columns + at / run], at % run);
            assert_eq!(
                element(&output[lane], row),
                expected,
                "{code}: lane {lane}, row {row}"
            );
        }
    }
}
