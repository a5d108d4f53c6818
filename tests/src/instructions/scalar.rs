//! The scalar unit. Every check also looks at SCC.

use super::float;
use super::table::{NonZero, Operands, Table, bits, extract, first, gather};
use super::types::{I32, Ty, U32, U64};

type Logic = fn(i128, i128) -> i128;

const LOGIC: [(&str, Logic); 10] = [
    ("and", |a, b| a & b),
    ("or", |a, b| a | b),
    ("xor", |a, b| a ^ b),
    ("nand", |a, b| !(a & b)),
    ("nor", |a, b| !(a | b)),
    ("xnor", |a, b| !(a ^ b)),
    ("andn2", |a, b| a & !b),
    ("orn2", |a, b| a | !b),
    ("andn1", |a, b| !a & b),
    ("orn1", |a, b| !a | b),
];

pub(super) fn all(t: &mut Table) {
    arithmetic(t);
    for width in [32, 64] {
        of_either_width(t, width);
    }
    comparisons(t);
    on_exec(t);
    loads(t);
    if t.has_scalar_floats {
        float::scalar(t);
    }
}

fn unsigned(exact: i128) -> (i128, bool) {
    (exact, U32.saturated(exact) != exact)
}

fn signed(exact: i128) -> (i128, bool) {
    (exact, I32.saturated(exact) != exact)
}

fn arithmetic(t: &mut Table) {
    t.op("s_add_u32", 2, |o| unsigned(o.a + o.b));
    t.op("s_sub_u32", 2, |o| unsigned(o.a - o.b));
    t.op("s_addc_u32", 2, |o| {
        unsigned(o.a + o.b + i128::from(o.flag))
    });
    t.op("s_subb_u32", 2, |o| {
        unsigned(o.a - o.b - i128::from(o.flag))
    });
    t.op("s_add_i32", 2, |o| signed(o.a + o.b));
    t.op("s_sub_i32", 2, |o| signed(o.a - o.b));
    t.op("s_mul_i32", 2, |o| o.a * o.b);
    t.op("s_abs_i32", 1, |o| NonZero(o.a.abs()));
    t.op("s_absdiff_i32", 2, |o| {
        NonZero(I32.integer((o.a - o.b) as u64).abs())
    });
    for ty in ["i32", "u32"] {
        t.op(&format!("s_min_{ty}"), 2, |o| (o.a.min(o.b), o.a < o.b));
        t.op(&format!("s_max_{ty}"), 2, |o| (o.a.max(o.b), o.a > o.b));
        t.op(&format!("s_mul_hi_{ty}"), 2, |o| (o.a * o.b) >> 32);
    }
    for count in 1..=4 {
        t.op(&format!("s_lshl{count}_add_u32"), 2, move |o| {
            unsigned((o.a << count) + o.b)
        });
    }
    let halves = [("ll", 0, 0), ("lh", 0, 16), ("hh", 16, 16), ("hl", 16, 0)];
    for &(name, low, high) in &halves[..3 + usize::from(t.is_gfx11)] {
        t.typed(
            &format!("s_pack_{name}_b32_b16"),
            U32,
            &[U32; 2],
            move |o| (o.b >> high << 16) | (o.a >> low & 0xffff),
        );
    }
    t.op("s_sext_i32_i8", 1, |o| o.a);
    t.op("s_sext_i32_i16", 1, |o| o.a);
    t.op("s_bitreplicate_b64_b32", 1, |o| {
        gather(64, 1, |bit| o.a >> (bit / 2))
    });
    t.op("s_movk_i32 $d, 0x8001", 0, |_| -0x7fff_i128);
    t.op("s_cmovk_i32 $d, 0x8001", 0, |o| {
        if o.flag { -0x7fff } else { o.c }
    });
    t.op("s_addk_i32 $d, 0x8001", 0, |o| signed(o.c - 0x7fff));
    t.op("s_mulk_i32 $d, 0x8001", 0, |o| o.c * -0x7fff);
}

fn of_either_width(t: &mut Table, width: i128) {
    let (ty, signed) = (Ty::Unsigned(width as u32), Ty::Signed(width as u32));
    let name = |stem: &str| format!("s_{stem}_b{width}");
    for &(stem, logic) in &LOGIC[..8] {
        t.op(&name(stem), 2, move |o| NonZero(logic(o.a, o.b)));
    }
    t.op(&name("mov"), 1, |o| o.a);
    t.op(&name("cmov"), 1, |o| if o.flag { o.a } else { o.c });
    t.op(&name("cselect"), 2, |o| if o.flag { o.a } else { o.b });
    t.op(&name("not"), 1, |o| NonZero(!o.a));
    t.op(&name("brev"), 1, move |o| {
        gather(width, 1, |bit| o.a >> (width - 1 - bit))
    });
    t.typed(&name("lshl"), ty, &[ty, U32], move |o| {
        NonZero(o.a << (o.b % width))
    });
    t.typed(&name("lshr"), ty, &[ty, U32], move |o| {
        NonZero(o.a >> (o.b % width))
    });
    t.typed(&format!("s_ashr_i{width}"), ty, &[signed, U32], move |o| {
        NonZero(o.a >> (o.b % width))
    });
    t.typed(&name("bfm"), ty, &[U32; 2], move |o| {
        ((1_i128 << (o.a % width)) - 1) << (o.b % width)
    });
    for (sign, ty) in [("u", ty), ("i", signed)] {
        t.typed(&format!("s_bfe_{sign}{width}"), ty, &[ty, U32], move |o| {
            NonZero(extract(o.a, o.b % width, o.b >> 16 & 0x7f, ty))
        });
    }
    let has_any = |o: Operands, quad: i128| i128::from(o.a >> (4 * quad) & 15 != 0);
    t.op(&name("wqm"), 1, move |o| {
        NonZero(gather(width / 4, 4, |quad| -has_any(o, quad)))
    });
    t.op(&name("quadmask"), 1, move |o| {
        NonZero(gather(width / 4, 1, |quad| has_any(o, quad)))
    });
    t.op(&name("ff1_i32"), 1, move |o| first(bits(o.a, width)));
    if !t.is_gfx11 {
        t.op(&name("ff0_i32"), 1, move |o| first(bits(!o.a, width)));
    }
    t.op(&name("flbit_i32"), 1, move |o| {
        first(bits(o.a, width).rev())
    });
    let signs = if width == 32 {
        "s_flbit_i32"
    } else {
        "s_flbit_i32_i64"
    };
    t.op(signs, 1, move |o| {
        first(bits(o.a, width).rev().map(|bit| bit != (o.a < 0)))
    });
    for wanted in [false, true] {
        let name = |stem: &str, rest: &str| format!("s_{stem}{}{rest}_b{width}", u8::from(wanted));
        t.op(&name("bcnt", "_i32"), 1, move |o| {
            NonZero(bits(o.a, width).filter(|&bit| bit == wanted).count() as i128)
        });
        t.typed(&name("bitset", ""), ty, &[U32], move |o| {
            (o.c & !(1 << (o.a % width))) | i128::from(wanted) << (o.a % width)
        });
        t.typed(
            &(name("bitcmp", "") + " $a, $b"),
            U32,
            &[ty, U32],
            move |o| (o.c, (o.a >> (o.b % width) & 1 != 0) == wanted),
        );
    }
}

fn comparisons(t: &mut Table) {
    for (name, holds) in float::ORDERS {
        for (ty, constant) in [("i32", -0x8000), ("u32", 0x8000)] {
            t.op(&format!("s_cmp_{name}_{ty} $a, $b"), 2, move |o| {
                (o.c, holds(o.a.cmp(&o.b)))
            });
            t.op(&format!("s_cmpk_{name}_{ty} $a, 0x8000"), 1, move |o| {
                (o.c, holds(o.a.cmp(&constant)))
            });
        }
    }
    t.op("s_cmp_eq_u64 $a, $b", 2, |o| (o.c, o.a == o.b));
    t.op("s_cmp_lg_u64 $a, $b", 2, |o| (o.c, o.a != o.b));
}

/// EXEC is `$b` for the length of the instruction.
fn on_exec(t: &mut Table) {
    let width = t.wave_size;
    let around = |subject: String| {
        format!("s_mov_bWAVE VCC, EXEC; s_mov_bWAVE EXEC, $b; *{subject}; s_mov_bWAVE EXEC, VCC")
    };
    let mask = i128::from(Ty::Unsigned(width).mask());
    for (stem, logic) in LOGIC {
        let saving = format!("s_{stem}_saveexec_b{width} $d, $a");
        t.op(
            &around(format!("{saving}; s_mov_bWAVE $d, EXEC")),
            2,
            move |o| NonZero(logic(o.a, o.b)),
        );
        t.op(&around(saving), 2, move |o| {
            (o.b, logic(o.a, o.b) & mask != 0)
        });
        if stem.starts_with("andn") {
            t.op(
                &around(format!("s_{stem}_wrexec_b{width} $d, $a")),
                2,
                move |o| NonZero(logic(o.a, o.b)),
            );
        }
    }
}

/// Each reads the start of the work-item's record.
fn loads(t: &mut Table) {
    for (suffix, ty, words) in [
        ("", "uint", 1_usize),
        ("x2", "uint2", 2),
        ("x4", "uint4", 4),
        ("x8", "uint8", 8),
        ("x16", "uint16", 16),
    ] {
        for (kind, base) in [
            ("load", "SCALAR(in)"),
            (
                "buffer_load",
                "(uint4)(as_uint2(SCALAR(in)), 64, 0x31016000)",
            ),
        ] {
            let opcode = format!("s_{kind}_dword{suffix}");
            let last = if words == 1 {
                String::new()
            } else {
                format!(".s{:x}", words - 1)
            };
            let code = format!(
                "{ty} d; __asm__ volatile(\"{opcode} %0, %1, 0\\ns_waitcnt lgkmcnt(0)\" : \"=&s\"(d) : \"s\"({base})); *out++ = d{last};"
            );
            let model =
                move |record: &[u64; _]| vec![record[(words - 1) / 2] >> (32 * ((words - 1) % 2))];
            t.add(
                &opcode,
                code,
                vec![(U64, (words - 1) / 2)],
                vec![U32],
                Box::new(model),
            );
        }
    }
}
