//! The vector unit's integer arithmetic.

use super::narrow_floats::next_random;
use super::table::{Operands, Table, bits, element, extract, first, gather};
use super::types::{I32, Ty, U32, U64};

const U8: Ty = Ty::Unsigned(8);
const U16: Ty = Ty::Unsigned(16);
const I16: Ty = Ty::Signed(16);

pub(super) fn all(t: &mut Table) {
    sums(t);
    products(t);
    extremes(t);
    logic(t);
    shifts(t);
    bytes(t);
    if t.wave_size == 32 {
        dual(t);
    }
}

/// The instruction as it is, which wraps, and with `clamp`, which saturates.
fn wrapping_and_clamped(
    t: &mut Table,
    name: &str,
    dst: Ty,
    sources: &[Ty],
    model: fn(Operands) -> i128,
) {
    t.typed(name, dst, sources, model);
    let operands = &"$d, $a, $b, $c"[..2 + 4 * sources.len()];
    t.typed(
        &format!("{name} {operands} clamp"),
        dst,
        sources,
        move |o| dst.saturated(model(o)),
    );
}

fn sums(t: &mut Table) {
    for (name, ty) in [("u16", U16), ("i16", I16), ("u32", U32), ("i32", I32)] {
        wrapping_and_clamped(t, &format!("v_add_nc_{name}"), ty, &[ty; 2], |o| o.a + o.b);
        wrapping_and_clamped(t, &format!("v_sub_nc_{name}"), ty, &[ty; 2], |o| o.a - o.b);
        if ty.bits() == 16 {
            wrapping_and_clamped(t, &format!("v_pk_add_{name}"), ty, &[ty; 2], |o| o.a + o.b);
            wrapping_and_clamped(t, &format!("v_pk_sub_{name}"), ty, &[ty; 2], |o| o.a - o.b);
        }
    }
    t.op("v_subrev_u16", 2, |o| o.b - o.a);
    t.op("v_subrev_nc_u32", 2, |o| o.b - o.a);
    for (name, left, right) in [("add", 1, 1), ("sub", 1, -1), ("subrev", -1, 1)] {
        let sum = move |o: Operands, carry: bool| {
            let exact = left * o.a + right * o.b + left * right * i128::from(carry);
            (exact, U32.saturated(exact) != exact)
        };
        t.op(&format!("v_{name}_co_u32 $d, VCC, $a, $b"), 2, move |o| {
            sum(o, false)
        });
        t.op(
            &format!("v_{name}_co_ci_u32 $d, VCC, $a, $b, VCC"),
            2,
            move |o| sum(o, o.flag),
        );
    }
    t.op("v_add3_u32", 3, |o| o.a + o.b + o.c);
    t.op("v_xad_u32", 3, |o| (o.a ^ o.b) + o.c);
}

fn products(t: &mut Table) {
    let mad = |o: Operands| o.a * o.b + o.c;
    for name in ["v_mul_lo_u16", "v_pk_mul_lo_u16", "v_mul_lo_u32"] {
        t.op(name, 2, |o| o.a * o.b);
    }
    for (sign, of) in [("u", Ty::Unsigned as fn(u32) -> Ty), ("i", Ty::Signed)] {
        t.op(&format!("v_mul_{sign}32_{sign}24"), 2, |o| o.a * o.b);
        t.op(&format!("v_mul_hi_{sign}32_{sign}24"), 2, |o| {
            (o.a * o.b) >> 32
        });
        t.op(&format!("v_mul_hi_{sign}32"), 2, |o| (o.a * o.b) >> 32);
        wrapping_and_clamped(t, &format!("v_mad_{sign}16"), of(16), &[of(16); 3], mad);
        t.op(&format!("v_pk_mad_{sign}16"), 3, mad);
        for width in [16, 24] {
            t.typed(
                &format!("v_mad_{sign}32_{sign}{width}"),
                of(32),
                &[of(width), of(width), of(32)],
                mad,
            );
        }
        let wide = format!("v_mad_{sign}64_{sign}32 $d, VCC, $a, $b, $c");
        t.typed(&wide, of(64), &[of(32), of(32), of(64)], move |o| {
            (mad(o), mad(o) >> 64 & 1 != 0)
        });
        for width in [4, 8, 16] {
            let name = format!("v_dot{}_{sign}32_{sign}{width}", 32 / width);
            t.typed(&name, of(32), &[of(32); 3], move |o| {
                dot(o, of(width), of(width))
            });
        }
    }
    for width in [4, 8, 16] {
        let (count, signed) = (32 / width, Ty::Signed(width));
        let text = format!("v_dot{count}_i32_iu{width} $d, $a, $b, $c neg_lo:[1,0,0]");
        t.typed(&text, I32, &[I32; 3], move |o| {
            dot(o, signed, Ty::Unsigned(width))
        });
        t.typed(
            &format!("v_dot{count}c_i32_i{width}"),
            I32,
            &[I32; 2],
            move |o| dot(o, signed, signed),
        );
    }
    t.op("v_mul_lo_i32", 2, |o| o.a * o.b);
    t.op("v_mad_legacy_u16", 3, mad);
    t.op("v_mad_legacy_i16", 3, mad);
}

fn dot(o: Operands, left: Ty, right: Ty) -> i128 {
    let products = (0..32 / i128::from(left.bits()))
        .map(|at| element(o.a, at, left) * element(o.b, at, right));
    products.sum::<i128>() + o.c
}

fn extremes(t: &mut Table) {
    for ty in ["u16", "i16", "u32", "i32"] {
        for unit in ["v", "v_pk"]
            .into_iter()
            .take(if ty.ends_with("16") { 2 } else { 1 })
        {
            t.op(&format!("{unit}_min_{ty}"), 2, |o| o.a.min(o.b));
            t.op(&format!("{unit}_max_{ty}"), 2, |o| o.a.max(o.b));
        }
        for (rank, name) in ["min3", "med3", "max3"].into_iter().enumerate() {
            t.op(&format!("v_{name}_{ty}"), 3, move |o| {
                let mut all = [o.a, o.b, o.c];
                all.sort_unstable();
                all[rank]
            });
        }
        if ty.ends_with("32") {
            t.op(&format!("v_maxmin_{ty}"), 3, |o| o.a.max(o.b).min(o.c));
            t.op(&format!("v_minmax_{ty}"), 3, |o| o.a.min(o.b).max(o.c));
        }
    }
}

fn logic(t: &mut Table) {
    for width in [32, 16] {
        t.op(&format!("v_not_b{width}"), 1, |o| !o.a);
        t.op(&format!("v_and_b{width}"), 2, |o| o.a & o.b);
        t.op(&format!("v_or_b{width}"), 2, |o| o.a | o.b);
        t.op(&format!("v_xor_b{width}"), 2, |o| o.a ^ o.b);
        t.op(&format!("v_cndmask_b{width} $d, $a, $b, VCC"), 2, |o| {
            if o.flag { o.b } else { o.a }
        });
    }
    for table in [
        0, 0x1b, 0x6c, 0x80, 0x96, 0xa8, 0xca, 0xe8, 0xea, 0xf1, 0xf2, 0xff_i128,
    ] {
        for width in [16, 32] {
            t.op(
                &format!("v_bitop3_b{width} $d, $a, $b, $c bitop3:{table}"),
                3,
                move |o| {
                    let row = |bit| {
                        [o.a, o.b, o.c]
                            .iter()
                            .fold(0, |row, x| 2 * row + (x >> bit & 1))
                    };
                    gather(32, 1, |bit| table >> row(bit))
                },
            );
        }
    }
    t.op("v_cvt_i32_i16", 1, |o| o.a);
    t.op("v_cvt_u32_u16", 1, |o| o.a);
    t.op("v_mov_b64", 1, |o| o.a);
    t.op("v_prng_b32", 1, |o| i128::from(next_random(o.a as u32)));
    t.op("v_mov_b32", 1, |o| o.a);
    t.op("v_xnor_b32", 2, |o| !(o.a ^ o.b));
    t.op("v_or3_b32", 3, |o| o.a | o.b | o.c);
    t.op("v_xor3_b32", 3, |o| o.a ^ o.b ^ o.c);
    t.op("v_and_or_b32", 3, |o| o.a & o.b | o.c);
    t.op("v_bfi_b32", 3, |o| o.a & o.b | !o.a & o.c);
    t.op("v_bfrev_b32", 1, |o| gather(32, 1, |bit| o.a >> (31 - bit)));
    t.op("v_ffbl_b32", 1, |o| first(bits(o.a, 32)));
    t.op("v_ffbh_u32", 1, |o| first(bits(o.a, 32).rev()));
    t.op("v_ffbh_i32", 1, |o| {
        first(bits(o.a, 32).rev().map(|bit| bit != (o.a < 0)))
    });
    t.op("v_bcnt_u32_b32", 2, |o| i128::from(o.a.count_ones()) + o.b);
}

fn shifts(t: &mut Table) {
    for (unit, width) in [("v", 16), ("v_pk", 16), ("v", 32), ("v", 64)] {
        let (ty, count) = (Ty::Unsigned(width), Ty::Unsigned(width.min(32)));
        let by = move |o: Operands| o.a % i128::from(width);
        t.typed(
            &format!("{unit}_lshlrev_b{width}"),
            ty,
            &[count, ty],
            move |o| o.b << by(o),
        );
        t.typed(
            &format!("{unit}_lshrrev_b{width}"),
            ty,
            &[count, ty],
            move |o| o.b >> by(o),
        );
        t.typed(
            &format!("{unit}_ashrrev_i{width}"),
            ty,
            &[count, Ty::Signed(width)],
            move |o| o.b >> by(o),
        );
    }
    t.op("v_lshl_add_u32", 3, |o| (o.a << (o.b & 31)) + o.c);
    t.typed("v_lshl_add_u64 $d, $a, 3, $b", U64, &[U64; 2], |o| {
        (o.a << 3) + o.b
    });
    for (name, to) in [("i8", Ty::Signed(8)), ("u8", U8)] {
        t.typed(&format!("v_ashr_pk_{name}_i32"), U16, &[I32; 3], move |o| {
            gather(2, 8, |at| {
                to.saturated([o.a, o.b][at as usize] >> (o.c & 31))
            })
        });
    }
    t.op("v_lshl_or_b32", 3, |o| o.a << (o.b & 31) | o.c);
    t.op("v_add_lshl_u32", 3, |o| (o.a + o.b) << (o.c & 31));
    t.op("v_bfm_b32", 2, |o| {
        ((1_i128 << (o.a & 31)) - 1) << (o.b & 31)
    });
    t.op("v_bfe_u32", 3, |o| extract(o.a, o.b & 31, o.c & 31, U32));
    t.op("v_bfe_i32", 3, |o| extract(o.a, o.b & 31, o.c & 31, I32));
    t.op("v_alignbit_b32", 3, |o| (o.a << 32 | o.b) >> (o.c & 31));
    t.op("v_alignbyte_b32", 3, |o| {
        (o.a << 32 | o.b) >> (8 * (o.c & 3))
    });
}

/// `masked` leaves out the elements where `reference` has a zero.
fn differences(value: i128, reference: i128, ty: Ty, masked: bool) -> i128 {
    let pairs = (0..32 / i128::from(ty.bits()))
        .map(|at| (element(value, at, ty), element(reference, at, ty)));
    pairs
        .filter(|&(_, y)| !masked || y != 0)
        .map(|(x, y)| (x - y).abs())
        .sum()
}

fn bytes(t: &mut Table) {
    let words = [U32; 3];
    for ty in [U8, U16, U32] {
        t.typed(&format!("v_sad_u{}", ty.bits()), U32, &words, move |o| {
            differences(o.a, o.b, ty, false) + o.c
        });
    }
    t.typed("v_sad_hi_u8", U32, &words, |o| {
        (differences(o.a, o.b, U8, false) << 16) + o.c
    });
    t.typed("v_msad_u8", U32, &words, |o| {
        differences(o.a, o.b, U8, true) + o.c
    });
    for (name, masked) in [("v_qsad_pk_u16_u8", false), ("v_mqsad_pk_u16_u8", true)] {
        t.typed(name, U64, &[U64, U32, U64], move |o| {
            gather(4, 16, |at| {
                differences(o.a >> (8 * at), o.b, U8, masked) + element(o.c, at, U16)
            })
        });
    }
    let code = "ulong2 d; __asm__(\"v_mqsad_u32_u8 %0, %1, %2, %3\" : \"=&v\"(d) : \"v\"(in[0]), \"v\"((uint)in[1]), \
                \"v\"((ulong2)(in[2], in[0]))); *out++ = d.x; *out++ = d.y;";
    let model = |record: &[u64; _]| {
        let [a, b, c] = [0, 1, 2].map(|at| i128::from(record[at]));
        let sums = |first, addends| {
            gather(2, 32, |at| {
                differences(a >> (8 * (first + at)), b, U8, true) + element(addends, at, U32)
            })
        };
        vec![sums(0, c) as u64, sums(2, a) as u64]
    };
    t.add(
        "v_mqsad_u32_u8",
        code.into(),
        vec![(U64, 0), (U32, 1), (U64, 2)],
        vec![U64; 2],
        Box::new(model),
    );
    t.typed("v_lerp_u8", U32, &words, |o| {
        gather(4, 8, |at| {
            (element(o.a, at, U8) + element(o.b, at, U8) + (element(o.c, at, U8) & 1)) >> 1
        })
    });
    t.op(
        "v_and_b32 $d, 0x0f0f0f0f, $c; *v_perm_b32 $d, $a, $b, $d",
        3,
        |o| {
            let both = o.a << 32 | o.b;
            gather(4, 8, |at| match element(o.c, at, U8) & 15 {
                byte @ 0..8 => element(both, byte, U8),
                sign @ 8..12 => element(both, sign - 8, I16) >> 15,
                12 => 0,
                _ => 0xff,
            })
        },
    );
    t.typed("v_sat_pk_u8_i16", U16, &[U32], |o| {
        gather(2, 8, |at| U8.saturated(element(o.a, at, I16)))
    });
    for (name, to, from) in [
        ("v_cvt_pk_u16_u32", U16, U32),
        ("v_cvt_pk_i16_i32", I16, I32),
    ] {
        t.typed(name, U32, &[from; 2], move |o| {
            gather(2, 16, |at| to.saturated([o.a, o.b][at as usize]))
        });
    }
}

fn dual(t: &mut Table) {
    super::float::dual(t);
    t.dual("v_dual_mov_b32 v101, v102", U32, |o| o.a);
    t.dual("v_dual_add_nc_u32 v101, v102, v103", U32, |o| o.a + o.b);
    t.dual("v_dual_and_b32 v101, v102, v103", U32, |o| o.a & o.b);
    t.dual("v_dual_lshlrev_b32 v101, v102, v103", U32, |o| {
        o.b << (o.a & 31)
    });
    t.dual(
        "v_dual_cndmask_b32 v101, v102, v103; s_mov_b32 VCC, VCC",
        U32,
        |o| if o.flag { o.b } else { o.a },
    );
}
