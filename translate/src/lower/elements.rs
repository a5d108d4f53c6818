//! Unpacks the factors of a dot product or a matrix product.

use crate::ir::{Element, Op, Type, Value};
use crate::rewrite::Rewriter;

/// The elements in `words`, each in its wide type.
pub(super) fn unpack(rewriter: &mut Rewriter<'_>, element: Element, words: &[Value]) -> Vec<Value> {
    let count = words.len() * 32 / element.bits() as usize;
    let widen = |k| extract(rewriter, element, k, |_, at| words[at]);
    (0..count).map(widen).collect()
}

/// Element `k` in its wide type. `word` supplies the words that hold it.
pub(super) fn extract(
    rewriter: &mut Rewriter<'_>,
    element: Element,
    k: usize,
    mut word: impl FnMut(&mut Rewriter<'_>, usize) -> Value,
) -> Value {
    let (at, offset) = element.place(k);
    let (first, offset, width) = (word(rewriter, at), offset.into(), element.bits().into());
    if element.is_signed_integer() {
        let at_top = rewriter.with_constant(Op::Shl, first, 32 - width - offset);
        return rewriter.with_constant(Op::ShrS, at_top, 32 - width);
    }
    let mut bits = rewriter.with_constant(Op::ShrU, first, offset);
    if offset + width > 32 {
        let next = word(rewriter, at + 1);
        bits = if element == Element::Double {
            rewriter.emit(Op::Pack, Type::I64, &[first, next])
        } else {
            let rest = rewriter.with_constant(Op::Shl, next, 32 - offset);
            rewriter.apply(Op::Or, &[bits, rest])
        };
    }
    let (op, bits) = match element {
        Element::Half => (Op::HalfToFloat, bits),
        Element::Double | Element::Single => (Op::Bitcast, bits),
        Element::BFloat16 => (Op::Bitcast, rewriter.with_constant(Op::Shl, bits, width)),
        Element::Tf32 => {
            let kept = rewriter.with_constant(Op::And, bits, Element::TF32_MASK.into());
            (Op::Bitcast, kept)
        }
        _ if element.is_float() => (Op::Widen(element), bits),
        _ => return rewriter.with_constant(Op::And, bits, (1 << width) - 1),
    };
    rewriter.emit(op, element.wide_type(), &[bits])
}
