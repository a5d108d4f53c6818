//! The reference for a matrix product.

use crate::ir::{Factor, Matrix, MatrixForm, SCALE_BLOCK, Slot, Type, Value};

/// The result's words, one after another, each for every lane. `word` reads a lane of an operand.
pub(super) fn product(
    matrix: Matrix,
    operands: &[Value],
    word: impl Fn(Value, usize) -> u64,
) -> Vec<u64> {
    let (operands, lanes) = (matrix.split(operands), matrix.layout.lanes());
    let pair = |words: &[Value], lane: usize| {
        word(words[0], lane) | words.get(1).map_or(0, |&next| word(next, lane) << 32)
    };
    let element = |factor: Factor, sum: Slot, k: usize| {
        let (kind, slot) = (matrix.element(factor), matrix.source(factor, sum, k));
        let (at, offset) = kind.place(slot.index);
        kind.widen(pair(&[operands.a, operands.b][factor as usize][at..], slot.lane) >> offset)
    };
    let term = |sum: Slot, k: usize| {
        let slot = matrix.source(Factor::A, sum, k);
        let chosen = match matrix.form {
            MatrixForm::Sparse => {
                k / 2 * 4 + (word(operands.rest[0], slot.lane) >> (2 * slot.index) & 3) as usize
            }
            _ => k,
        };
        [element(Factor::A, sum, k), element(Factor::B, sum, chosen)]
    };
    let scale = |factor: Factor, sum: Slot, block: usize| {
        let lane = matrix.source(factor, sum, 0).lane + block * usize::from(matrix.side);
        match word(operands.rest[factor as usize], lane) as u8 {
            0xff => f64::NAN,
            biased => 2_f64.powi(i32::from(biased) - 127),
        }
    };
    let (ty, width) = (matrix.sum_type(), matrix.sum_words() / matrix.sums());
    let sum = |sum: Slot| {
        let addend = pair(&operands.c[sum.index * width..][..width], sum.lane);
        let terms = Vec::from_iter((0..matrix.terms(Factor::A)).map(|k| term(sum, k)));
        if matrix.form == MatrixForm::Saturating {
            return ((addend as i32).saturating_add(accumulate(ty, 0, &terms) as i32) as u32)
                .into();
        }
        if matrix.form != MatrixForm::Scaled {
            return accumulate(ty, addend, &terms);
        }
        let scaled = terms.chunks(SCALE_BLOCK).enumerate().map(|(block, terms)| {
            let scale = scale(Factor::A, sum, block) * scale(Factor::B, sum, block);
            (f64::from(single(accumulate(ty, 0, terms))) * scale) as f32
        });
        (scaled
            .fold(single(addend), |sum, part| sum + part)
            .to_bits())
        .into()
    };
    let mut result = vec![0; matrix.sum_words() * lanes];
    for (index, lane) in (0..matrix.sums()).flat_map(|index| (0..lanes).map(move |at| (index, at)))
    {
        let bits = sum(Slot { lane, index });
        for part in 0..width {
            result[(index * width + part) * lanes + lane] = bits >> (32 * part) & 0xffff_ffff;
        }
    }
    result
}

fn accumulate(ty: Type, addend: u64, terms: &[[u64; 2]]) -> u64 {
    terms.iter().fold(addend, |sum, &[a, b]| match ty {
        Type::F64 => (f64::from_bits(a).mul_add(f64::from_bits(b), f64::from_bits(sum))).to_bits(),
        Type::F32 => single(a).mul_add(single(b), single(sum)).to_bits().into(),
        _ => sum.wrapping_add(a.wrapping_mul(b)),
    })
}

fn single(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}
