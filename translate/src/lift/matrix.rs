//! Matrix instructions. Their modifiers and narrow sums are dealt with here, around the IR's product.

use super::convert::{bfloat16_to_float, float_to_bfloat16, unpack};
use super::expr::{Expr, Values};
use super::integer::saturate;
use super::packed::with_negated_halves;
use super::registers::interpret;
use super::summation::Adder;
use super::{Lifted, Unsupported, Wave};
use crate::decode::{Instruction, Mfma, Operand, Select, Source, UnusedBits};
use crate::ir::{self, Factor, Layout, Matrix, MatrixForm, Op, Slot, Type};
use crate::isa::operation::{Element, Product, Ty};

/// What CBSZ and BLGP choose among.
const CHOICES: [Element; 5] = [
    Element::Fp8,
    Element::Bf8,
    Element::Fp6,
    Element::Bf6,
    Element::Fp4,
];

impl<'a> Wave<'a> {
    pub(super) fn matrix(&self, inst: &Instruction, product: Product) -> Lifted {
        let mfma = inst.mfma.as_deref().copied().unwrap_or_default();
        let matrix = self.shape(inst, product, mfma)?;
        let factors = [Factor::A, Factor::B].map(|factor| {
            let words = self.factor(inst, matrix, factor);
            match product.elements[0] {
                Element::Double => negated_double(words, mfma.blgp >> factor as u8 & 1 != 0),
                Element::Chosen => words,
                _ if product.is_sparse => words,
                _ => self.broadcast(words, matrix, factor, mfma),
            }
        });
        let mut addends = self.addends(inst, matrix, mfma, inst.opcode.dst);
        let (dst, saturates) = (inst.opcode.dst, inst.clamp && !matrix.rows.is_float());
        let adder = self.matrix_adder(matrix, dst, saturates);
        if adder.is_some() && dst == Ty::F16 {
            // Read as `bf16`, a half's bits are at the top of a word.
            for (addend, top) in addends
                .iter_mut()
                .zip(self.addends(inst, matrix, mfma, Ty::U16))
            {
                *addend = addend.unless(addend.float().is_nan(), widened_nan(top >> 16));
            }
        }
        let sums = match adder {
            Some(adder) => {
                let choices = product
                    .is_sparse
                    .then(|| self.sparse_choices(inst, matrix, mfma));
                self.sum_as_hardware(adder, matrix, factors, choices, addends)
            }
            None if saturates && matrix.form == MatrixForm::Dense => {
                let form = MatrixForm::Saturating;
                self.product(inst, Matrix { form, ..matrix }, factors, addends)
            }
            // The products of integers cannot overflow by themselves.
            None if saturates => {
                let zeros = vec![self.ir.word(0); addends.len()];
                let products = self.product(inst, matrix, factors, zeros);
                let add =
                    |(a, b): (Expr<'a>, Expr<'a>)| saturate(a.widen(true) + b.widen(true), dst);
                products.into_iter().zip(addends).map(add).collect()
            }
            None => self.product(inst, matrix, factors, addends),
        };
        for (at, sum) in (0..).zip(sums) {
            let sum = match (sum, dst) {
                (sum, Ty::U16) if adder.is_some() => sum >> 16,
                (sum, Ty::U16) => float_to_bfloat16(sum.float()),
                (sum, Ty::F16) if adder.is_some() => {
                    (self.finish(inst, sum.float())).unless(sum.float().is_nan(), narrowed_nan(sum))
                }
                (sum, Ty::F16) => self.finish(inst, sum.float()),
                (sum, _) => sum,
            };
            let (register, select) = place_of_sum(inst, matrix, at);
            let register = inst.dst.plus(register);
            match matrix.layout {
                // An MFMA ignores EXEC.
                Layout::Cdna => self.write_raw(register, sum),
                _ => self.write_field(register, select.field(), UnusedBits::Preserve, sum),
            }
        }
        Ok(())
    }

    fn product(
        &self,
        inst: &Instruction,
        matrix: Matrix,
        [a, b]: [Values<'a>; 2],
        addends: Values<'a>,
    ) -> Values<'a> {
        let (mfma, words) = (
            inst.mfma.as_deref().copied().unwrap_or_default(),
            addends.len() as u8,
        );
        let mut operands = [a, b, addends].concat();
        if matrix.form == MatrixForm::Sparse {
            operands.push(self.sparse_choices(inst, matrix, mfma));
        }
        operands.extend(mfma.scales.into_iter().flatten().map(|it| self.scale(it)));
        let sums = (self.ir).emit(Op::Matrix(matrix), Type::Words(words), &operands);
        Vec::from_iter((0..words).map(|at| sums.to(Op::Word(at), Type::I32)))
    }

    /// A loop over a lane's sums, since each takes hundreds of operations. The registers of C move
    /// up by one in each round.
    fn sum_as_hardware(
        &self,
        adder: Adder,
        matrix: Matrix,
        factors: [Values<'a>; 2],
        sparse_choices: Option<Expr<'a>>,
        addends: Values<'a>,
    ) -> Values<'a> {
        let ir = self.ir;
        let new_variable = |value| {
            let variable = ir.variable(Type::I32);
            ir.set(variable, value);
            variable
        };
        let round = new_variable(ir.word(0));
        let queue = Vec::from_iter(addends.into_iter().map(new_variable));
        self.do_while(|| {
            let index = ir.get(round);
            let source = |factor, lane, index, k| matrix.source(factor, Slot { lane, index }, k);
            let holders = [Factor::A, Factor::B].map(|factor| {
                map_bits(self.lane(), self.size as usize, |it| {
                    source(factor, it, 0, 0).lane
                }) + map_bits(index, matrix.sums(), |it| source(factor, 0, it, 0).lane)
            });
            let fetch = |factor: Factor, slot: Slot, word: Expr<'a>| {
                word.binary(Op::Shuffle, holders[factor as usize] + slot.lane as i64)
            };
            let element = |factor: Factor, k| {
                let (slot, words) = (source(factor, 0, 0, k), &factors[factor as usize]);
                unpack(matrix.element(factor), slot.index, |at| {
                    fetch(factor, slot, words[at])
                })
            };
            let term_of_b = |k| {
                let Some(choices) = sparse_choices else {
                    return element(Factor::B, k);
                };
                let slot = source(Factor::A, 0, 0, k);
                let choice = fetch(Factor::A, slot, choices).field(2 * slot.index as u32, 2, false);
                let candidate = |at: usize| element(Factor::B, k / 2 * 4 + at);
                (1..4).fold(candidate(0), |chosen, at| {
                    chosen.unless(choice.eq(at as i64), candidate(at))
                })
            };
            let terms = 0..matrix.terms(Factor::A);
            let elements = [
                terms.clone().map(|k| element(Factor::A, k)).collect(),
                terms.map(term_of_b).collect(),
            ];
            let mut sums = Vec::from_iter(queue.iter().map(|&it| ir.get(it)));
            sums[0] = self.sum_products(adder, elements, sums[0]);
            sums.rotate_left(1);
            queue
                .iter()
                .zip(sums)
                .for_each(|(&it, sum)| ir.set(it, sum));
            ir.set(round, index + 1);
            (index + 1).lt(queue.len() as i64)
        });
        queue.into_iter().map(|it| ir.get(it)).collect()
    }

    fn shape(&self, inst: &Instruction, product: Product, mfma: Mfma) -> Lifted<Matrix> {
        let element = |index: usize, choice: u8| {
            let element = match product.elements[index] {
                Element::Chosen => *CHOICES.get(usize::from(choice)).ok_or(Unsupported)?,
                element => element,
            };
            Ok(self.element_type(element, inst.src[index]))
        };
        let matrix = Matrix {
            layout: self.code.family.arithmetic.matrix_layouts[usize::from(self.size == 64)],
            side: product.side,
            depth: product.depth,
            blocks: product.blocks,
            rows: element(0, mfma.cbsz)?,
            columns: element(1, mfma.blgp)?,
            form: match (product.is_sparse, mfma.scales) {
                (true, None) => MatrixForm::Sparse,
                (false, None) => MatrixForm::Dense,
                _ if product.elements[0] == Element::Chosen => MatrixForm::Scaled,
                _ => return Err(Unsupported),
            },
        };
        (matrix.layout.lanes() == self.size as usize)
            .then_some(matrix)
            .ok_or(Unsupported)
    }

    fn factor(&self, inst: &Instruction, matrix: Matrix, factor: Factor) -> Values<'a> {
        let source = inst.src[factor as usize];
        let is_for_own_lane = matrix.layout.is_rdna3() && factor == Factor::B;
        let has_halves = matches!(matrix.rows, ir::Element::Half | ir::Element::BFloat16);
        let word = |at| {
            let word = match source.operand.plus(at) {
                register if is_for_own_lane => self.word(register),
                register => self.raw(register),
            };
            let negating = match (matrix.form, factor) {
                _ if !has_halves => &[][..],
                // B's signs change once its terms are chosen, and so go by the place of A's.
                (MatrixForm::Sparse, Factor::A) => &inst.src[..2],
                (MatrixForm::Sparse, Factor::B) => &[],
                _ => &[source],
            };
            negating
                .iter()
                .fold(word, |word, &source| with_negated_halves(word, source))
        };
        (0..matrix.words(factor) as u16).map(word).collect()
    }

    /// CBSZ and ABID give several blocks one block's A, and BLGP rearranges B's groups of 16 lanes.
    fn broadcast(
        &self,
        words: Values<'a>,
        matrix: Matrix,
        factor: Factor,
        mfma: Mfma,
    ) -> Values<'a> {
        let shared_blocks = ((1 << mfma.cbsz) - 1) & (i64::from(matrix.blocks) - 1);
        let (lane, side) = (|| self.lane(), i64::from(matrix.side));
        let source = match (factor, i64::from(mfma.blgp)) {
            (Factor::A, _) if shared_blocks == 0 => return words,
            (Factor::A, _) => {
                (lane() & !(shared_blocks * side)) | ((i64::from(mfma.abid) & shared_blocks) * side)
            }
            (Factor::B, 0) => return words,
            (Factor::B, 1) => lane() & 31,
            (Factor::B, 2) => lane() | 32,
            (Factor::B, 3) => (lane() + 16) & 63,
            (Factor::B, group) => (lane() & 15) | ((group - 4) << 4),
        };
        Vec::from_iter(
            words
                .into_iter()
                .map(|word| word.binary(Op::Shuffle, source)),
        )
    }

    /// The words of C, with 16-bit floats as singles.
    fn addends(&self, inst: &Instruction, matrix: Matrix, mfma: Mfma, ty: Ty) -> Values<'a> {
        let source = match matrix.form {
            MatrixForm::Sparse => inst.dst.into(),
            _ => inst.src[2],
        };
        let addend = |at: u16| {
            let (register, select) = place_of_sum(inst, matrix, at);
            let operand = source.operand.plus(register);
            match (matrix.layout, operand) {
                (_, Operand::Float(_) | Operand::Integer(_)) if ty == Ty::F64 => {
                    let constant = self.pair(operand);
                    if at.is_multiple_of(2) {
                        constant.low()
                    } else {
                        constant.high()
                    }
                }
                (Layout::Cdna, _) => self.raw(operand),
                _ => match self.addend(
                    Source {
                        operand,
                        select,
                        ..source
                    },
                    ty,
                ) {
                    addend if ty == Ty::U16 => bfloat16_to_float(addend).bits(),
                    addend => addend.bits(),
                },
            }
        };
        let words = (0..matrix.sum_words() as u16).map(addend).collect();
        negated_double(words, ty == Ty::F64 && mfma.blgp & 4 != 0)
    }

    /// A register can hold the indices for several instructions.
    fn sparse_choices(&self, inst: &Instruction, matrix: Matrix, mfma: Mfma) -> Expr<'a> {
        let op_sel = |index: usize| u8::from(inst.src[index].select == Select::Half(1));
        let set = match matrix.layout {
            Layout::Cdna if mfma.cbsz & 3 != 0 => 0,
            Layout::Cdna => mfma.abid,
            _ => op_sel(0) | op_sel(1) << 1,
        };
        let bits = 2 * matrix.terms(Factor::A) / matrix.groups(Factor::A);
        self.raw(inst.src[2].operand) >> (usize::from(set) * bits % 32) as i64
    }

    /// Of a constant, only the exponent is taken.
    fn scale(&self, source: Source) -> Expr<'a> {
        match source.operand {
            Operand::Vgpr(_) | Operand::Sgpr(_) => {
                interpret(self.raw(source.operand), &source, Ty::U8)
            }
            constant => self.raw(constant).field(23, 8, false),
        }
    }
}

/// By the bits, like the next, since a target's own conversions need not keep a NaN's payload.
fn widened_nan(half: Expr) -> Expr {
    (half & 0x8000) << 16 | (half & 0x3ff) << 13 | 0x7f80_0000
}

fn narrowed_nan(single: Expr) -> Expr {
    (single >> 16) & 0x8000 | (single >> 13) & 0x3ff | 0x7e00
}

/// `map` of a number below `limit`, where `map` is a sum over its bits.
fn map_bits(number: Expr<'_>, limit: usize, map: impl Fn(usize) -> usize) -> Expr<'_> {
    let parts = (0..limit.ilog2()).map(|bit| number.field(bit, 1, false) * map(1 << bit) as i64);
    parts.fold(number.like(0), |sum, part| part + sum)
}

/// The register of C or D, counted from the first, and the part of it that holds sum word `at`.
fn place_of_sum(inst: &Instruction, matrix: Matrix, at: u16) -> (u16, Select) {
    match inst.opcode.dst.bytes() {
        2 if matrix.layout.is_rdna3() => (at, inst.src[2].select),
        2 => (at / 2, Select::Half(at as u8 % 2)),
        _ => (at, Select::Whole),
    }
}

/// For doubles, BLGP has a bit for each source that negates it.
fn negated_double(mut words: Values, is_negated: bool) -> Values {
    for high in words.iter_mut().skip(1).step_by(2).filter(|_| is_negated) {
        *high = *high ^ (1 << 31);
    }
    words
}
