//! Matrix products. Each factor is unpacked once, into a panel, and the sums are
//! [updated in place](super::accumulators), a tile of registers at a time.

pub(super) mod plan;

use self::plan::{MAX_ELEMENTS, PIECE, Plan};
use super::accumulators::Owner;
use super::arithmetic::pack;
use super::dot::add_pair_products;
use super::emit::Emitter;
use super::llvm::{F32, I32, I64, Operand, Ty, Writer};
use super::values::scalar_type;
use super::{Host, halves};
use crate::ir::{Element, Factor, Function, Inst, Matrix, MatrixForm, Op, Slot, Type, Value};

/// A kernel with more products than this calls one copy, which LLVM compiles far sooner.
const MAX_INLINED: usize = 128;

/// Whether the CPU takes this product whole.
pub(super) fn is_supported(matrix: Matrix) -> bool {
    let per_lane = matrix.terms(Factor::A) / matrix.groups(Factor::A);
    matrix.form == MatrixForm::Dense
        && usize::from(matrix.side) >= PIECE
        && per_lane <= MAX_ELEMENTS
        && matrix.rows.small_float().is_none()
        && (matrix.rows.is_float() || matrix.rows.bits() <= 8)
}

/// The attribute of each call that a product makes.
pub(super) fn inlining(function: &Function) -> &'static str {
    let is_product = |&value: &Value| matches!(function[value].op, Op::Matrix(_));
    match function.values().filter(is_product).count() {
        ..=MAX_INLINED => "alwaysinline",
        _ => "noinline",
    }
}

/// A factor in memory, as a row for each term. Integers are paired, as the halves of a word.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Panel {
    matrix: Matrix,
    factor: Factor,
    words: Vec<Value>,
}

impl Panel {
    pub fn of_both_factors(inst: &Inst) -> Option<[Panel; 2]> {
        let Op::Matrix(matrix) = inst.op else {
            return None;
        };
        let operands = matrix.split(&inst.args);
        let panel = |(factor, words): (Factor, &[Value])| Panel {
            matrix,
            factor,
            words: words.into(),
        };
        Some([(Factor::A, operands.a), (Factor::B, operands.b)].map(panel))
    }

    pub fn bytes(&self) -> usize {
        rows(self.matrix) * row_bytes(self.matrix, self.factor)
    }
}

fn terms_in_a_row(matrix: Matrix) -> usize {
    if matrix.rows.is_float() { 1 } else { 2 }
}

fn rows(matrix: Matrix) -> usize {
    usize::from(matrix.depth) / terms_in_a_row(matrix)
}

fn row_length(matrix: Matrix, factor: Factor) -> usize {
    match (factor, matrix.layout.is_rdna3()) {
        (Factor::B, true) => matrix.layout.lanes(),
        _ => usize::from(matrix.side) * usize::from(matrix.blocks),
    }
}

fn row_bytes(matrix: Matrix, factor: Factor) -> usize {
    row_length(matrix, factor) * matrix.sum_type().bits() as usize / 8
}

impl Emitter<'_> {
    pub fn matrix(&mut self, value: Value, matrix: Matrix) {
        let inst = &self.function[value];
        let name = format!(
            "{:?}.{}x{}x{}.{:?}.{:?}",
            matrix.layout, matrix.side, matrix.depth, matrix.blocks, matrix.rows, matrix.columns
        );
        let panels = Panel::of_both_factors(inst).into_iter().flatten();
        let mut pointers = Vec::from_iter(panels.map(|panel| self.fill(panel, &name)));
        let slots = (0..matrix.sum_words()).map(|word| self.accumulators.slot_of_word(value, word));
        let slots = Vec::from_iter(slots);
        self.move_to_slots(
            slots
                .iter()
                .copied()
                .zip(matrix.split(&inst.args).c.to_vec()),
        );
        pointers.extend(slots.iter().map(|&it| self.schedule.frame(&mut self.w, it)));
        let host = self.host;
        let define = |w: &mut Writer, args: &[Operand]| multiply(w, host, matrix, args);
        let (name, args) = (format!("matrix.{name}"), Vec::from_iter(&pointers));
        (self.w).call_helper(&name, self.matrix_inlining, &args, (I32, 0), define);
    }

    /// Gives the panel's address.
    fn fill(&mut self, panel: Panel, name: &str) -> Operand {
        let owner = Owner::Matrices(self.flow.whole_block(self.block), panel.clone());
        let pointer = (self.schedule).frame(&mut self.w, self.accumulators.panel(&owner));
        if self.filled_panels.insert(owner) {
            let words = Vec::from_iter(panel.words.iter().map(|&word| self.vector(word)));
            let args = Vec::from_iter([&pointer].into_iter().chain(&words));
            let name = format!("unpack.{:?}.{name}", panel.factor);
            let define = |w: &mut Writer, args: &[Operand]| unpack(w, &panel, &args[0], &args[1..]);
            (self.w).call_helper(&name, self.matrix_inlining, &args, (I32, 0), define);
        }
        pointer
    }
}

fn unpack(w: &mut Writer, panel: &Panel, memory: &Operand, words: &[Operand]) -> Vec<Operand> {
    let Panel { matrix, factor, .. } = *panel;
    let term = |w: &mut Writer, k: usize| {
        let slot = matrix.source(factor, Slot { lane: 0, index: 0 }, k);
        let lanes = slot.lane..slot.lane + row_length(matrix, factor);
        let word = |w: &mut Writer, at: usize| w.pick(&words[at], lanes.clone());
        widen(w, matrix.element(factor), slot.index, word)
    };
    for row in 0..rows(matrix) {
        let mut elements = term(w, row * terms_in_a_row(matrix));
        if terms_in_a_row(matrix) == 2 {
            let second = term(w, 2 * row + 1);
            let low = w.immediate("and", &elements, 0xffff);
            let high = w.immediate("shl", &second, 16);
            elements = w.binary("or", &low, &high);
        }
        let place = w.offset_by(memory, (row * row_bytes(matrix, factor)) as i64);
        w.store(&elements, &place);
    }
    Vec::new()
}

/// Element `index` of each lane, as its wide type or the bits of that.
fn widen(
    w: &mut Writer,
    element: Element,
    index: usize,
    word: impl Fn(&mut Writer, usize) -> Operand,
) -> Operand {
    let (at, offset) = element.place(index);
    let (low, width) = (word(w, at), u64::from(element.bits()));
    if element == Element::Double {
        let high = word(w, at + 1);
        return pack(w, &low, &high);
    }
    let at_top = w.immediate("shl", &low, 32 - width - u64::from(offset));
    match element {
        Element::Half => {
            let bits = w.immediate("lshr", &at_top, width);
            let bits = w.resize(&bits, Ty::int(16));
            halves::widen(w, &bits)
        }
        Element::BFloat16 => w.immediate("and", &at_top, 0xffff_0000),
        Element::Tf32 => w.immediate("and", &at_top, Element::TF32_MASK.into()),
        _ if element.is_signed_integer() => w.immediate("ashr", &at_top, 32 - width),
        _ => w.immediate("lshr", &at_top, 32 - width),
    }
}

/// `pointers` are those of the two panels, and then of each word of the sums.
fn multiply(w: &mut Writer, host: Host, matrix: Matrix, pointers: &[Operand]) -> Vec<Operand> {
    let (scalar, plan) = (scalar_type(matrix.sum_type()), Plan::new(matrix));
    let (words, bytes) = (scalar.bits() as usize / 32, i64::from(scalar.bits() / 8));
    let pieces_in_a_word = matrix.layout.lanes() / PIECE;
    let tile = (host.registers() / 2 * host.lanes() / (PIECE * words)).max(1);
    for (first, pieces) in (0..).step_by(tile).zip(plan.pieces.chunks(tile)) {
        let places = Vec::from_iter((first..first + pieces.len()).map(|piece| {
            let slots = &pointers[2 + piece / pieces_in_a_word * words..][..words];
            let offset = (4 * PIECE * (piece % pieces_in_a_word)) as i64;
            Vec::from_iter(slots.iter().map(|slot| w.offset_by(slot, offset)))
        }));
        let starts = Vec::from_iter(places.iter().map(|it| load_sum(w, matrix.sum_type(), it)));
        let sums = w.repeat(rows(matrix), starts, |w, k, sums| {
            let [a, b] = [Factor::A, Factor::B].map(|factor| {
                let start = w.immediate("mul", k, row_bytes(matrix, factor) as u64);
                w.offset(&pointers[factor as usize], &start)
            });
            let step = |(&[a_lane, b_lane], sum): (&[usize; 2], &Operand)| {
                let [a, b] = [(&a, a_lane), (&b, b_lane)]
                    .map(|(row, at)| w.offset_by(row, at as i64 * bytes));
                let (element, row) = (w.load(scalar, &a), w.load(sum.ty, &b));
                let element = w.splat(&element, PIECE);
                match matrix.rows.is_float() {
                    true => w.intrinsic("fma", &[&element, &row, sum]),
                    false => add_pair_products(w, host, &row, &element, sum),
                }
            };
            pieces.iter().zip(sums).map(step).collect()
        });
        for (sum, place) in sums.iter().zip(&places) {
            store_sum(w, sum, place);
        }
    }
    Vec::new()
}

/// A piece of a sum, from the place of each of its words.
fn load_sum(w: &mut Writer, ty: Type, places: &[Operand]) -> Operand {
    let word = if ty == Type::F32 { F32 } else { I32 };
    let words = Vec::from_iter(
        places
            .iter()
            .map(|it| w.load_in_place(word.times(PIECE), it)),
    );
    match &words[..] {
        [low, high] => {
            let bits = pack(w, low, high);
            w.cast("bitcast", &bits, scalar_type(ty))
        }
        _ => words[0].clone(),
    }
}

fn store_sum(w: &mut Writer, sum: &Operand, places: &[Operand]) {
    if let [only] = places {
        return w.store_in_place(sum, only);
    }
    let bits = w.cast("bitcast", sum, I64);
    for (place, shift) in places.iter().zip([0, 32]) {
        let word = w.immediate("lshr", &bits, shift);
        let word = w.resize(&word, I32);
        w.store_in_place(&word, place);
    }
}
