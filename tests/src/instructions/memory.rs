//! Loads, stores and atomics, on shared and on global memory.

use super::table::{Answer, Meaning, Operands, Table};
use super::types::{Bound, Record, Ty, U32, U64};

/// Where a check keeps the memory that it works on, and how its instructions are written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Space {
    /// `cell`, which has 16 bytes, and 16 more at [`FAR`].
    Shared,
    /// The check's own columns of `out`.
    Global,
}
use Space::{Global, Shared};

/// A distance in bytes that the `st64` forms can express.
const FAR: u32 = 1024;

pub(super) fn all(t: &mut Table) {
    loads(t);
    stores(t);
    pairs(t);
    for width in [32, 64] {
        integer_atomics(t, width);
        float_atomics(t, width);
    }
}

/// A statement that runs `text` to its end, with `$p` for the address, `$d` for the variable `d`, and
/// `$a` and `$b` for the expressions in `data`.
fn statement(t: &Table, space: Space, text: &str, data: &[String]) -> String {
    let address = if space == Shared { "cell" } else { "out" };
    let inputs: String = ["a", "b"]
        .iter()
        .zip(data)
        .map(|(name, value)| format!(", [{name}] \"v\"({value})"))
        .collect();
    let text = t.assembly(&format!("{text}; s_waitcnt vmcnt(0) lgkmcnt(0)"));
    format!(
        "__asm__ volatile(\"{text}\" : [d] \"+&v\"(d) : [p] \"v\"({address}){inputs} : \"memory\");"
    )
}

fn add(
    t: &mut Table,
    opcode: &str,
    code: String,
    columns: usize,
    model: impl Fn(&Record) -> Vec<u64> + 'static,
) {
    t.add(
        opcode,
        code,
        vec![(U64, 0), (U64, 1), (U64, 2)],
        vec![U64; columns],
        Box::new(model),
    );
}

/// The first two fields of a record, as memory holds them.
fn contents(record: &Record) -> u128 {
    u128::from(record[1]) << 64 | u128::from(record[0])
}

fn fields(value: u128) -> Vec<u64> {
    vec![value as u64, (value >> 64) as u64]
}

/// The names of a width in the shared and the global encodings, its bits, and its OpenCL C type.
const WIDE: [(&str, &str, u32, &str); 4] = [
    ("b32", "dword", 32, "uint"),
    ("b64", "dwordx2", 64, "uint2"),
    ("b96", "dwordx3", 96, "uint3"),
    ("b128", "dwordx4", 128, "uint4"),
];

fn loads(t: &mut Table) {
    let keeps_other_half = !t.has_register_ecc();
    let mut load = |names: [String; 2],
                    ty: &str,
                    start: &str,
                    all: &str,
                    model: &dyn Fn() -> Box<dyn Fn(&Record) -> u128>| {
        let [shared, global] = names;
        for (space, opcode, rest, place) in [
            (Shared, format!("ds_read_{shared}"), "", "cell"),
            (Global, format!("global_load_{global}"), ", off", "out"),
        ] {
            let run = statement(t, space, &format!("{opcode} $d, $p{rest}"), &[]);
            let code = format!(
                "{place}[0] = in[0]; {place}[1] = in[1]; {ty} d = {start}; {run} ulong2 all = as_ulong2((uint4)({all})); *out++ = all.x; *out++ = all.y;"
            );
            let model = model();
            add(t, &opcode, code, 2, move |record| fields(model(record)));
        }
    };
    for ((shared, global, bits, ty), all) in
        WIDE.into_iter().zip(["d, 0, 0, 0", "d, 0, 0", "d, 0", "d"])
    {
        load([shared.into(), global.into()], ty, "0", all, &|| {
            Box::new(move |record| contents(record) & u128::MAX >> (128 - bits))
        });
    }
    let narrow = [
        ("u8", "ubyte", "ubyte"),
        ("i8", "sbyte", "sbyte"),
        ("u16", "ushort", "short"),
        ("i16", "sshort", ""),
    ];
    for (shared, global, half) in narrow {
        let ty = Ty::named(shared).unwrap_or(U32);
        let forms = [
            ("", global, 0, 32),
            ("_d16", half, 0, 16),
            ("_d16_hi", half, 16, 16),
        ];
        for (suffix, global, shift, bits) in forms.into_iter().filter(|form| !form.1.is_empty()) {
            load(
                [format!("{shared}{suffix}"), format!("{global}{suffix}")],
                "uint",
                "in[2]",
                "d, 0, 0, 0",
                &|| {
                    Box::new(move |record| {
                        let field = u32::MAX >> (32 - bits) << shift;
                        let other = if keeps_other_half {
                            record[2] as u32 & !field
                        } else {
                            0
                        };
                        ((ty.integer(record[0]) as u32) << shift & field | other).into()
                    })
                },
            );
        }
    }
}

fn stores(t: &mut Table) {
    let narrow = [("b8", "byte", 8, "uint"), ("b16", "short", 16, "uint")];
    let forms = (narrow.iter().chain(&WIDE).map(|width| (width, "", 0)))
        .chain(narrow.iter().map(|width| (width, "_d16_hi", 16)));
    for (&(shared, global, bits, _), suffix, shift) in forms {
        let data = [format!(
            "as_uint4((ulong2)(in[0], in[1])).{}",
            &"xyzw"[..bits.div_ceil(32) as usize]
        )];
        let spellings = [
            (Shared, format!("ds_write_{shared}{suffix}"), "", "cell"),
            (
                Global,
                format!("global_store_{global}{suffix}"),
                ", off",
                "out",
            ),
        ];
        for (space, opcode, rest, place) in spellings {
            let run = statement(t, space, &format!("{opcode} $p, $a{rest}"), &data);
            let code = format!(
                "uint d = 0; {place}[0] = {place}[1] = -1; {run} out[0] = {place}[0]; out[1] = {place}[1]; out += 2;"
            );
            add(t, &opcode, code, 2, move |record| {
                fields(contents(record) >> shift | !(u128::MAX >> (128 - bits)))
            });
        }
    }
}

/// The forms with two offsets.
fn pairs(t: &mut Table) {
    for ty in [U32, U64] {
        let (bits, name) = (ty.bits(), ty.register());
        for (form, distance, unit) in [("", 8, bits / 8), ("st64", FAR, bits * 8)] {
            let offsets = format!("offset0:{} offset1:0", distance / unit);
            let far = format!("cell[{}]", distance / 8);
            let data = [0, 1].map(|field| format!("({name})in[{field}]"));
            let forms = [
                ("read2", "", "$d, $p", true, false),
                ("write2", "", "$p, $a, $b", false, true),
                ("wrxchg2", "_rtn", "$d, $p, $a, $b", true, true),
            ];
            for (stem, returning, operands, reads, writes) in forms {
                let opcode = format!("ds_{stem}{form}{returning}_b{bits}");
                let run = statement(t, Shared, &format!("{opcode} {operands} {offsets}"), &data);
                let code = format!(
                    "{name}2 d = 0; {far} = in[2]; *cell = ~in[2]; {run} *out++ = d.x; *out++ = d.y; *out++ = ({name}){far}; *out++ = ({name})*cell;"
                );
                add(t, &opcode, code, 4, move |record| {
                    let old = [record[2], !record[2]];
                    let seen = [
                        if reads { old } else { [0; 2] },
                        if writes { [record[0], record[1]] } else { old },
                    ];
                    seen.as_flattened()
                        .iter()
                        .map(|value| value & ty.mask())
                        .collect()
                });
            }
        }
    }
}

/// Memory holds the model's first operand, and the instruction's data are the next `arity`.
fn atomic<A: Answer>(
    t: &mut Table,
    opcode: &str,
    ty: Ty,
    arity: usize,
    model: impl Fn(Operands) -> A + 'static,
) {
    let (name, space) = (
        ty.register(),
        if opcode.starts_with("ds_") {
            Shared
        } else {
            Global
        },
    );
    let mut data: Vec<_> = (1..=arity)
        .map(|at| format!("({name})in[{}]", ty.field(at)))
        .collect();
    let returns = match space {
        Global => !(t.is(&["gfx908"]) && (ty.is_float() || opcode.contains("_pk_"))),
        Shared => opcode.contains("_rtn"),
    };
    let (place, text) = if space == Global {
        data = vec![format!(
            "({name}{})({})",
            if arity == 2 { "2" } else { "" },
            data.join(", ")
        )];
        let operands = if returns {
            "$d, $p, $a, off glc"
        } else {
            "$p, $a, off"
        };
        ("out", format!("{opcode} {operands}"))
    } else {
        (
            "cell",
            format!(
                "{opcode} {}$p, {}",
                if returns { "$d, " } else { "" },
                ["$a", "$a, $b"][arity - 1]
            ),
        )
    };
    let run = statement(t, space, &text, &data);
    let code = format!(
        "{name} d = 0; *{place} = in[{}]; {run} out[0] = *{place}; out[1] = d; out += 2;",
        ty.field(0)
    );
    let sources = (0..=arity).map(|at| (ty, ty.field(at))).collect();
    let is_ieee = t.has_ieee_mode();
    let model = move |record: &Record| {
        let old = if returns { record[ty.field(0)] } else { 0 };
        vec![
            model(Operands::new([ty; 3], record, 0, is_ieee)).bits(ty).0,
            old,
        ]
    };
    let check = t.add(opcode, code, sources, vec![ty; 2], Box::new(model));
    if ty.is_float() && (opcode.contains("min") || opcode.contains("max")) {
        check.bound = Bound::EitherZero;
    }
}

/// The forms of a shared atomic that do and do not give the old value.
fn shared_atomics<A: Answer>(
    t: &mut Table,
    stem: &str,
    ty: &str,
    arity: usize,
    model: impl Fn(Operands) -> A + Copy + 'static,
) {
    for form in ["", "_rtn"] {
        atomic(
            t,
            &format!("ds_{stem}{form}_{ty}"),
            Ty::named(ty).unwrap_or(U32),
            arity,
            model,
        );
    }
}

/// The new value comes first in the global encoding, and on gfx11 in the shared one too.
fn compare_and_swap(
    t: &mut Table,
    name: &str,
    global: Option<String>,
    is_equal: fn(Ty, i128, i128) -> bool,
) {
    let ty = Ty::named(name).unwrap_or(U32);
    let new_first = move |o: Operands| if is_equal(ty, o.a, o.c) { o.b } else { o.a };
    if t.is(&["gfx11", "gfx12"]) {
        shared_atomics(t, "cmpstore", name, 2, new_first);
    } else {
        shared_atomics(t, "cmpst", name, 2, move |o| {
            new_first(Operands {
                b: o.c,
                c: o.b,
                ..o
            })
        });
    }
    if let Some(opcode) = global {
        atomic(t, &opcode, ty, 2, new_first);
    }
}

/// The stems in the shared and the global encodings, the kind of type, and the meaning.
pub(super) type IntegerAtomic = (&'static str, &'static str, &'static str, Meaning<i128>);

pub(super) const INTEGER_ATOMICS: [IntegerAtomic; 11] = [
    ("add", "add", "u", |o| o.a + o.b),
    ("sub", "sub", "u", |o| o.a - o.b),
    ("inc", "inc", "u", |o| if o.a >= o.b { 0 } else { o.a + 1 }),
    ("dec", "dec", "u", |o| {
        if o.a == 0 || o.a > o.b { o.b } else { o.a - 1 }
    }),
    ("min", "smin", "i", |o| o.a.min(o.b)),
    ("max", "smax", "i", |o| o.a.max(o.b)),
    ("min", "umin", "u", |o| o.a.min(o.b)),
    ("max", "umax", "u", |o| o.a.max(o.b)),
    ("and", "and", "b", |o| o.a & o.b),
    ("or", "or", "b", |o| o.a | o.b),
    ("xor", "xor", "b", |o| o.a ^ o.b),
];

fn integer_atomics(t: &mut Table, width: u32) {
    let global = |stem: &str| {
        format!(
            "global_atomic_{stem}{}",
            if width == 64 { "_x2" } else { "" }
        )
    };
    for (shared, stem, kind, model) in INTEGER_ATOMICS {
        let ty = format!("{kind}{width}");
        shared_atomics(t, shared, &ty, 1, model);
        atomic(t, &global(stem), Ty::named(&ty).unwrap_or(U32), 1, model);
    }
    let (ty, bits) = (Ty::Unsigned(width), format!("b{width}"));
    shared_atomics(t, "rsub", &format!("u{width}"), 1, |o| o.b - o.a);
    shared_atomics(t, "mskor", &bits, 2, |o| o.a & !o.b | o.c);
    atomic(t, &format!("ds_wrxchg_rtn_{bits}"), ty, 1, |o| o.b);
    atomic(t, &global("swap"), ty, 1, |o| o.b);
    compare_and_swap(t, &bits, Some(global("cmpswap")), |_, a, b| a == b);
    if width == 32 {
        atomic(t, "global_atomic_csub", ty, 1, |o| (o.a - o.b).max(0));
        let conditional = |o: Operands| if o.a >= o.b { o.a - o.b } else { o.a };
        atomic(t, "global_atomic_cond_sub_u32", ty, 1, conditional);
        shared_atomics(t, "cond_sub", "u32", 1, conditional);
        shared_atomics(t, "sub_clamp", "u32", 1, |o| (o.a - o.b).max(0));
        atomic(t, "ds_wrap_rtn_b32", ty, 2, |o| {
            if o.a >= o.b { o.a - o.b } else { o.a + o.c }
        });
    }
}

fn float_atomics(t: &mut Table, width: u32) {
    let (name, ty, suffix) = if width == 32 {
        ("f32", Ty::F32, "")
    } else {
        ("f64", Ty::F64, "_x2")
    };
    for (stem, pick) in [("min", f64::min as fn(f64, f64) -> f64), ("max", f64::max)] {
        shared_atomics(t, stem, name, 1, move |o| o.pick(pick));
        atomic(
            t,
            &format!("global_atomic_f{stem}{suffix}"),
            ty,
            1,
            move |o| o.pick(pick),
        );
    }
    let swap = Some(format!("global_atomic_fcmpswap{suffix}"));
    compare_and_swap(t, name, swap, |ty, a, b| {
        ty.float(a as u64) == ty.float(b as u64)
    });
    shared_atomics(t, "add", name, 1, |o| o.x + o.y);
    atomic(t, &format!("global_atomic_add_{name}"), ty, 1, |o| {
        o.x + o.y
    });
}
