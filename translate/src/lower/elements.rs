//! Unpacks the factors of a dot product or a matrix product.

use crate::ir::{Element, Op, Type, Value};
use crate::rewrite::Rewriter;

/// The elements in `words`, each as an `F32` or an `I32`.
pub(super) fn unpack(rewriter: &mut Rewriter<'_>, element: Element, words: &[Value]) -> Vec<Value> {
    let width = u64::from(element.bits());
    let widen = |k: usize| {
        let (word, offset) = element.place(k);
        let (word, offset) = (words[word], u64::from(offset));
        if element.is_signed_integer() {
            let at_top = rewriter.with_constant(Op::Shl, word, 32 - width - offset);
            return rewriter.with_constant(Op::ShrS, at_top, 32 - width);
        }
        let at_bottom = rewriter.with_constant(Op::ShrU, word, offset);
        match element {
            Element::Half => rewriter.emit(Op::HalfToFloat, Type::F32, &[at_bottom]),
            Element::BFloat16 => {
                let bits = rewriter.with_constant(Op::Shl, at_bottom, width);
                rewriter.emit(Op::Bitcast, Type::F32, &[bits])
            }
            _ => rewriter.with_constant(Op::And, at_bottom, (1 << width) - 1),
        }
    };
    (0..words.len() * 32 / width as usize).map(widen).collect()
}
