//! The scalar unit. Every check also looks at SCC.

use super::table::{NonZero, Operands, Table, bits, extract, first, gather};
use super::types::{I32, Ty, U32, U64};
use super::{float, memory};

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
    writes(t);
    float::scalar(t);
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
    t.op("s_add_nc_u64", 2, |o| o.a + o.b);
    t.op("s_sub_nc_u64", 2, |o| o.a - o.b);
    t.op("s_mul_u64", 2, |o| o.a.wrapping_mul(o.b));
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
    for &(name, low, high) in &halves {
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
    t.op(&name("ff0_i32"), 1, move |o| first(bits(!o.a, width)));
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

/// The stem of each way to name the memory at `pointer`, with its operand.
fn bases(pointer: &str) -> [(&str, String); 2] {
    let descriptor = format!("(uint4)(as_uint2(SCALAR({pointer})), 64, 0x31016000)");
    [
        ("s", format!("SCALAR({pointer})")),
        ("s_buffer", descriptor),
    ]
}

/// Each reads the start of the work-item's record.
fn loads(t: &mut Table) {
    let narrow = ["u8", "i8", "u16", "i16"].map(|name| (name, 1, Ty::named(name)));
    let wide = [
        ("dword", 1_usize),
        ("dwordx2", 2),
        ("b96", 3),
        ("dwordx4", 4),
        ("dwordx8", 8),
        ("dwordx16", 16),
    ];
    for (suffix, words, narrow) in wide
        .map(|(name, words)| (name, words, None))
        .into_iter()
        .chain(narrow)
    {
        for (stem, base) in bases("in") {
            let opcode = format!("{stem}_load_{suffix}");
            let (ty, last) = match words {
                1 => ("uint".to_owned(), String::new()),
                _ => (format!("uint{words}"), format!(".s{:x}", words - 1)),
            };
            let code = format!(
                "{ty} d; __asm__ volatile(\"{opcode} %0, %1, 0\\ns_waitcnt lgkmcnt(0)\" : \"=&s\"(d) : \"s\"({base})); *out++ = d{last};"
            );
            let model = move |record: &[u64; _]| {
                let word = record[(words - 1) / 2] >> (32 * ((words - 1) % 2));
                vec![narrow.unwrap_or(U32).integer(word) as u64]
            };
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

/// Each works on the check's own two columns, and leaves what it got in the second.
fn writes(t: &mut Table) {
    let run = |text: String, data: &str, base: &str| {
        format!(
            "__asm__ volatile(\"s_waitcnt 0\\ns_dcache_inv\\n{text}\\ns_dcache_wb\\ns_waitcnt 0\" : \"+&s\"({data}) : \"s\"({base}) : \"memory\");"
        )
    };
    let operands =
        "out[0] = in[0]; out[1] = 0; uint4 d = as_uint4((ulong2)(SCALAR(in[1]), SCALAR(in[2])));";
    let sources = || vec![(U64, 0), (U64, 1), (U64, 2)];
    for (stem, base) in bases("out") {
        for (suffix, words) in [("", 1), ("x2", 2), ("x4", 4)] {
            let opcode = format!("{stem}_store_dword{suffix}");
            let run = run(
                format!("{opcode} %0, %1, 0"),
                &format!("d.{}", &"xyzw"[..words]),
                &base,
            );
            let model = move |record: &[u64; _]| match words {
                1 => vec![record[0] >> 32 << 32 | record[1] & U32.mask(), 0],
                _ => vec![record[1], if words == 4 { record[2] } else { 0 }],
            };
            t.add(
                &opcode,
                format!("{operands} {run} out += 2;"),
                sources(),
                vec![U64; 2],
                Box::new(model),
            );
        }
        let exchanges: [memory::IntegerAtomic; 2] = [
            ("", "swap", "b", |o| o.b),
            ("", "cmpswap", "b", |o| if o.a == o.c { o.b } else { o.a }),
        ];
        for (_, name, kind, meaning) in memory::INTEGER_ATOMICS.into_iter().chain(exchanges) {
            for (suffix, width, [one, two]) in [("", 32, ["x", "xz"]), ("_x2", 64, ["xy", "xyzw"])]
            {
                let (opcode, ty) = (
                    format!("{stem}_atomic_{name}{suffix}"),
                    Ty::named(&format!("{kind}{width}")).unwrap_or(U32),
                );
                let data = format!("d.{}", if name == "cmpswap" { two } else { one });
                let run = run(format!("{opcode} %0, %1, 0 glc"), &data, &base);
                let model = move |record: &[u64; _]| {
                    vec![
                        meaning(Operands::new([ty; 3], record, 0, true)) as u64,
                        record[0],
                    ]
                };
                let code = format!("{operands} {run} out[1] = as_ulong(d.xy); out += 2;");
                t.add(&opcode, code, sources(), vec![ty; 2], Box::new(model));
            }
        }
    }
}
