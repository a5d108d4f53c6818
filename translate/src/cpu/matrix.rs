//! Matrix products: one function for each kind of element, which keeps its sums in registers.

pub(super) mod plan;

use super::emit::Emitter;
use super::halves;
use super::llvm::{F32, I32, Operand, Ty, Writer};
use super::values::Form;
use crate::ir::{Element, Matrix, Value};

const MATRIX_SIDE: usize = 16;

impl Emitter<'_> {
    pub fn matrix(&mut self, value: Value, matrix: Matrix) {
        let args = &self.function[value].args;
        let args = Vec::from_iter(args.iter().map(|&arg| self.vector(arg)));
        let Matrix { rows, columns, .. } = matrix;
        let name = format!("matrix.{rows:?}.{columns:?}");
        let results = (args[0].ty, matrix.sum_words());
        let define = |w: &mut Writer, args: &[Operand]| product(w, matrix, args);
        let sums = (self.w).call_helper(&name, "noinline", &Vec::from_iter(&args), results, define);
        for (index, sum) in (0..).zip(sums) {
            self.define(value, Form::Field(index), sum);
        }
    }
}

fn product(w: &mut Writer, matrix: Matrix, args: &[Operand]) -> Vec<Operand> {
    let operands = matrix.split(args);
    let (rows, columns, addends) = (operands.a, operands.b, operands.c);
    let lanes = args[0].ty.count();
    let scalar = if matrix.rows.is_float() { F32 } else { I32 };
    // In memory, each element of the first matrix is one broadcast load away.
    let rows = Vec::from_iter(rows.iter().map(|word| w.pick(word, 0..MATRIX_SIDE)));
    let (rows, columns) = (
        unpack(w, matrix.rows, &rows),
        unpack(w, matrix.columns, columns),
    );
    let groups = lanes / MATRIX_SIDE;
    let group_of = |w: &mut Writer, vector: &Operand, group: usize| {
        w.pick(vector, group * MATRIX_SIDE..(group + 1) * MATRIX_SIDE)
    };
    let mut starts = Vec::new();
    for addend in addends {
        let addend = w.cast("bitcast", addend, scalar);
        starts.extend((0..groups).map(|group| group_of(w, &addend, group)));
    }

    let entry = w.current_label();
    let round = w.fall_through();
    let phis = w.mark();
    let (k, vector) = (w.fresh(I32), scalar.times(MATRIX_SIDE));
    let sums = Vec::from_iter(starts.iter().map(|_| w.fresh(vector)));
    let [row_start, column_start] =
        [(&rows, MATRIX_SIDE), (&columns, lanes)].map(|(all, length)| {
            let bytes = w.immediate("mul", &k, 4 * length as u64);
            w.offset(all, &bytes)
        });
    let column = w.load(scalar.times(lanes), &column_start);
    let step = |(row, sum): (usize, &Operand)| {
        let element = w.offset_by(&row_start, 4 * row as i64);
        let element = w.load(scalar, &element);
        let (a, b) = (
            w.splat(&element, MATRIX_SIDE),
            group_of(w, &column, row % groups),
        );
        if matrix.rows.is_float() {
            return w.intrinsic("fma", &[&a, &b, sum]);
        }
        let product = w.binary("mul", &a, &b);
        w.binary("add", sum, &product)
    };
    let next_sums = Vec::from_iter(sums.iter().enumerate().map(step));
    let next_k = w.immediate("add", &k, 1);
    let (goes_on, done) = (
        w.compare_to("icmp ne", &next_k, MATRIX_SIDE as u64),
        w.label(),
    );
    w.branch(&goes_on, round, done);
    let back = w.go_to(phis);
    w.define_phi(&k, &[(I32.constant(0), entry), (next_k, round)]);
    for ((sum, start), next) in sums.iter().zip(starts).zip(&next_sums) {
        w.define_phi(sum, &[(start, entry), (next.clone(), round)]);
    }
    w.go_to(back);

    w.begin(done);
    let join = |groups: &[Operand]| {
        let sums = w.concat(groups);
        w.cast("bitcast", &sums, I32)
    };
    next_sums.chunks(groups).map(join).collect()
}

/// Memory that holds a vector of 32-bit lanes for each element in `words`.
fn unpack(w: &mut Writer, element: Element, words: &[Operand]) -> Operand {
    let (lanes, width) = (words[0].ty.count(), u64::from(element.bits()));
    let memory = w.alloca(I32.times(MATRIX_SIDE * lanes));
    for k in 0..MATRIX_SIDE {
        let (word, offset) = element.place(k);
        let at_top = w.immediate("shl", &words[word], 32 - width - u64::from(offset));
        let widened = match element {
            Element::Half => {
                let bits = w.immediate("lshr", &at_top, width);
                let bits = w.resize(&bits, Ty::int(16));
                halves::widen(w, &bits)
            }
            Element::BFloat16 => w.immediate("and", &at_top, 0xffff_0000),
            _ if element.is_signed_integer() => w.immediate("ashr", &at_top, 32 - width),
            _ => w.immediate("lshr", &at_top, 32 - width),
        };
        let place = w.offset_by(&memory, (4 * k * lanes) as i64);
        w.store(&widened, &place);
    }
    memory
}
