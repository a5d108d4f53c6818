//! Dot products of integers within a lane.

use super::Host;
use super::llvm::{I32, Operand, Ty, Writer};
use crate::ir::{Dot, Element};

pub(super) const SIGN_BITS: u64 = 0x8080_8080;

/// [`Op::Dot`](crate::ir::Op::Dot) of bytes. `possible_bits` are those of its two factors.
pub(super) fn of_bytes(
    w: &mut Writer,
    host: Host,
    dot: Dot,
    possible_bits: [u64; 2],
    args: &[Operand],
) -> Operand {
    if host != Host::Avx512Vnni {
        return in_pairs(w, host, dot, args);
    }
    // VNNI takes one unsigned factor and one signed. Bytes under 128 serve as either.
    let elements = [dot.left, dot.right];
    let is_small = |at: usize| possible_bits[at] & SIGN_BITS == 0;
    let serves =
        |at: usize, is_signed: bool| elements[at].is_signed_integer() == is_signed || is_small(at);
    if let Some(at) = (0..2).find(|&at| serves(at, false) && serves(1 - at, true)) {
        return add_byte_products(w, &args[2], &args[at], &args[1 - at]);
    }
    if !dot.is_signed() {
        return in_pairs(w, host, dot, args);
    }
    let raised = w.immediate("xor", &args[0], SIGN_BITS);
    let sum = add_byte_products(w, &args[2], &raised, &args[1]);
    let excess = add_byte_products(
        w,
        &sum.ty.constant(0),
        &sum.ty.constant(SIGN_BITS),
        &args[1],
    );
    w.binary("sub", &sum, &excess)
}

/// `sum`, plus the products of the bytes of each word, with VNNI.
pub(super) fn add_byte_products(
    w: &mut Writer,
    sum: &Operand,
    unsigned: &Operand,
    signed: &Operand,
) -> Operand {
    let width = Host::Avx512Vnni.lanes();
    w.by_registers([sum, unsigned, signed], width, |w, [sum, a, b]| {
        w.call(sum.ty, "llvm.x86.avx512.vpdpbusd.512", &[&sum, &a, &b])
    })
}

fn in_pairs(w: &mut Writer, host: Host, dot: Dot, args: &[Operand]) -> Operand {
    let (words, shorts) = (args[0].ty, Ty::int(16).times(2 * args[0].ty.count()));
    // The even bytes, and then the odd ones.
    [8, 0].into_iter().fold(args[2].clone(), |sum, shift| {
        let mut widen = |element: Element, word: &Operand| {
            let bytes = w.reinterpret(word, shorts);
            let at_top = w.immediate("shl", &bytes, shift);
            let extend = if element.is_signed_integer() {
                "ashr"
            } else {
                "lshr"
            };
            let pair = w.immediate(extend, &at_top, 8);
            w.reinterpret(&pair, words)
        };
        let (a, b) = (widen(dot.left, &args[0]), widen(dot.right, &args[1]));
        add_pair_products(w, host, &a, &b, &sum)
    })
}

/// `sum`, plus the products of the signed halves of each word. LLVM uses VNNI for this where it pays.
pub(super) fn add_pair_products(
    w: &mut Writer,
    host: Host,
    a: &Operand,
    b: &Operand,
    sum: &Operand,
) -> Operand {
    let multiply = |w: &mut Writer, words: [Operand; 2]| {
        let [a, b] = words.map(|it| w.reinterpret(&it, Ty::int(16).times(2 * host.lanes())));
        let name = match host {
            Host::Avx512 | Host::Avx512Vnni => "llvm.x86.avx512.pmaddw.d.512",
            Host::Avx2 => "llvm.x86.avx2.pmadd.wd",
            Host::Portable => "llvm.x86.sse2.pmadd.wd",
        };
        w.call(I32.times(host.lanes()), name, &[&a, &b])
    };
    let products = w.by_registers([a, b], host.lanes(), multiply);
    w.binary("add", sum, &products)
}
