//! Matrix products. Each factor is unpacked once, into a panel, and the sums are
//! [updated in place](super::accumulators), a tile of registers at a time.

pub(super) mod plan;

use self::plan::{MAX_ELEMENTS, PIECE, Plan};
use super::accumulators::{Owner, without_casts};
use super::arithmetic::pack;
use super::dot::{SIGN_BITS, add_byte_products, add_pair_products};
use super::emit::Emitter;
use super::llvm::{F32, I32, I64, Operand, Ty, Writer};
use super::values::scalar_type;
use super::{Host, halves};
use crate::ir::{
    Element, Factor, FloatFormat, Function, Inst, Matrix, MatrixForm, Op, Slot, SmallFloat, Type,
    Value,
};

/// A kernel with more products than this calls one copy, which LLVM compiles far sooner.
const MAX_INLINED: usize = 128;

/// Whether the CPU takes this product whole.
pub(super) fn is_supported(matrix: Matrix) -> bool {
    let per_lane = matrix.terms(Factor::A) / matrix.groups(Factor::A);
    let is_unpacked = |element: Element| match element.is_float() {
        true => element.bits() >= 8,
        false => element.bits() <= 8,
    };
    matrix.form == MatrixForm::Dense
        && usize::from(matrix.side) >= PIECE
        && per_lane <= MAX_ELEMENTS
        && [matrix.rows, matrix.columns].into_iter().all(is_unpacked)
}

/// The attribute of each call that a product makes.
pub(super) fn inlining(function: &Function) -> &'static str {
    let is_product = |&value: &Value| matches!(function[value].op, Op::Matrix(_));
    match function.values().filter(is_product).count() {
        ..=MAX_INLINED => "alwaysinline",
        _ => "noinline",
    }
}

/// How the terms of a product are held in the words of its panels, and multiplied.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Packing {
    Floats,
    /// Integers, as the halves of a word.
    Pairs,
    /// Bytes as they come, for VNNI. It takes this factor unsigned, and the other signed.
    Bytes {
        unsigned: Factor,
    },
    /// Signed bytes, those of B with 128 added. One more row of A's panel takes that away again.
    RaisedBytes,
}

impl Packing {
    fn of(matrix: Matrix, host: Host) -> Packing {
        match (matrix.rows, matrix.columns) {
            _ if matrix.rows.is_float() => Packing::Floats,
            _ if host != Host::Avx512Vnni => Packing::Pairs,
            (Element::I8, Element::I8) => Packing::RaisedBytes,
            (Element::U8, Element::I8) => Packing::Bytes {
                unsigned: Factor::A,
            },
            (Element::I8, Element::U8) => Packing::Bytes {
                unsigned: Factor::B,
            },
            _ => Packing::Pairs,
        }
    }

    fn terms_in_a_row(self) -> usize {
        match self {
            Packing::Floats => 1,
            Packing::Pairs => 2,
            Packing::Bytes { .. } | Packing::RaisedBytes => 4,
        }
    }

    fn rows(self, matrix: Matrix) -> usize {
        usize::from(matrix.depth) / self.terms_in_a_row()
    }
}

/// A factor in memory, as a row for each word of terms.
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

    /// Enough for any host.
    pub fn bytes(&self) -> usize {
        let rows = Packing::of(self.matrix, Host::Portable).rows(self.matrix);
        rows * row_bytes(self.matrix, self.factor)
    }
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
        let (function, addends) = (self.function, matrix.split(&inst.args).c);
        let is_zero =
            |&addend: &Value| function.constant(without_casts(function, addend)) == Some(0);
        let has_addends = !addends.iter().all(is_zero);
        if has_addends {
            self.move_to_slots(slots.iter().copied().zip(addends.iter().copied()));
        }
        pointers.extend(slots.iter().map(|&it| self.schedule.frame(&mut self.w, it)));
        let host = self.host;
        let define =
            |w: &mut Writer, args: &[Operand]| multiply(w, host, matrix, has_addends, args);
        let name = format!("matrix.{name}{}", if has_addends { "" } else { ".alone" });
        let args = Vec::from_iter(&pointers);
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
            let packing = Packing::of(panel.matrix, self.host);
            let define =
                |w: &mut Writer, args: &[Operand]| unpack(w, &panel, packing, &args[0], &args[1..]);
            (self.w).call_helper(&name, self.matrix_inlining, &args, (I32, 0), define);
        }
        pointer
    }
}

fn unpack(
    w: &mut Writer,
    panel: &Panel,
    packing: Packing,
    memory: &Operand,
    words: &[Operand],
) -> Vec<Operand> {
    let Panel { matrix, factor, .. } = *panel;
    let term = |w: &mut Writer, k: usize| {
        let (slot, element) = (
            matrix.source(factor, Slot { lane: 0, index: 0 }, k),
            matrix.element(factor),
        );
        let lanes = slot.lane..slot.lane + row_length(matrix, factor);
        let word = |w: &mut Writer, at: usize| w.pick(&words[at], lanes.clone());
        match packing {
            Packing::Floats | Packing::Pairs => widen(w, element, slot.index, word),
            Packing::Bytes { .. } | Packing::RaisedBytes => word(w, element.place(slot.index).0),
        }
    };
    let store = |w: &mut Writer, row: usize, elements: &Operand| {
        let place = w.offset_by(memory, (row * row_bytes(matrix, factor)) as i64);
        w.store(elements, &place);
    };
    let integers = I32.times(row_length(matrix, factor));
    let mut excess = integers.constant(0);
    for row in 0..packing.rows(matrix) {
        let mut elements = term(w, row * packing.terms_in_a_row());
        match (packing, factor) {
            (Packing::Pairs, _) => {
                let second = term(w, 2 * row + 1);
                let low = w.immediate("and", &elements, 0xffff);
                let high = w.immediate("shl", &second, 16);
                elements = w.binary("or", &low, &high);
            }
            (Packing::RaisedBytes, Factor::A) => {
                excess = add_byte_products(w, &excess, &integers.constant(SIGN_BITS), &elements);
            }
            (Packing::RaisedBytes, Factor::B) => {
                elements = w.immediate("xor", &elements, SIGN_BITS)
            }
            _ => {}
        }
        store(w, row, &elements);
    }
    if (packing, factor) == (Packing::RaisedBytes, Factor::A) {
        let correction = w.binary("sub", &integers.constant(0), &excess);
        store(w, packing.rows(matrix), &correction);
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
        _ if let Some(format) = element.small_float() => widen_small_float(w, format, &at_top),
        _ if element.is_signed_integer() => w.immediate("ashr", &at_top, 32 - width),
        _ => w.immediate("lshr", &at_top, 32 - width),
    }
}

/// The bits of a single, from those of a small float at the top of a word.
fn widen_small_float(w: &mut Writer, format: SmallFloat, at_top: &Operand) -> Operand {
    let single = FloatFormat::SINGLE;
    let bits = w.immediate("lshr", at_top, (32 - format.bits).into());
    let magnitude = w.immediate("and", &bits, (format.sign() - 1).into());
    // As a single, it has the right digits, denormal or not, and only the wrong bias.
    let gap = single.fraction_bits as u32 - format.fraction_bits;
    let aligned = w.immediate("shl", &magnitude, gap.into());
    let aligned = w.cast("bitcast", &aligned, F32);
    let scale = aligned.ty.float(2_f64.powi(single.bias - format.bias));
    let finite = w.binary("fmul", &aligned, &scale);
    let mut wide = w.cast("bitcast", &finite, I32);
    let (nan, greatest) = (f32::NAN.to_bits().into(), format.greatest);
    let specials = [
        (true, "icmp ugt", &magnitude, greatest, nan),
        (
            format.has_infinity,
            "icmp eq",
            &magnitude,
            greatest + 1,
            single.infinity(),
        ),
        (
            format.has_unsigned_zero,
            "icmp eq",
            &bits,
            format.sign(),
            nan,
        ),
    ];
    for (_, test, tested, limit, special) in specials.into_iter().filter(|it| it.0) {
        let is_special = w.compare_to(test, tested, limit.into());
        wide = w.select(&is_special, &wide.ty.constant(special), &wide);
    }
    let sign = w.immediate("and", at_top, single.sign());
    w.binary("or", &wide, &sign)
}

/// `pointers` are those of the two panels, and then of each word of the sums.
fn multiply(
    w: &mut Writer,
    host: Host,
    matrix: Matrix,
    has_addends: bool,
    pointers: &[Operand],
) -> Vec<Operand> {
    let (scalar, plan) = (scalar_type(matrix.sum_type()), Plan::new(matrix));
    let (words, bytes) = (scalar.bits() as usize / 32, i64::from(scalar.bits() / 8));
    let (packing, pieces_in_a_word) = (Packing::of(matrix, host), matrix.layout.lanes() / PIECE);
    let in_panel = |w: &mut Writer, factor: Factor, row: &Operand| {
        let start = w.immediate("mul", row, row_bytes(matrix, factor) as u64);
        w.offset(&pointers[factor as usize], &start)
    };
    let broadcast = |w: &mut Writer, row: &Operand, lane: usize| {
        let place = w.offset_by(row, lane as i64 * bytes);
        let element = w.load(scalar, &place);
        w.splat(&element, PIECE)
    };
    let tile = (host.registers() / 2 * host.lanes() / (PIECE * words)).max(1);
    for (first, pieces) in (0..).step_by(tile).zip(plan.pieces.chunks(tile)) {
        let places = Vec::from_iter((first..first + pieces.len()).map(|piece| {
            let slots = &pointers[2 + piece / pieces_in_a_word * words..][..words];
            let offset = (4 * PIECE * (piece % pieces_in_a_word)) as i64;
            Vec::from_iter(slots.iter().map(|slot| w.offset_by(slot, offset)))
        }));
        let start = |(place, &[a_lane, _]): (&Vec<Operand>, &[usize; 2])| {
            let addend = match has_addends {
                true => load_sum(w, matrix.sum_type(), place),
                false => scalar.times(PIECE).constant(0),
            };
            if packing != Packing::RaisedBytes {
                return addend;
            }
            let last = in_panel(w, Factor::A, &I64.constant(packing.rows(matrix) as u64));
            let correction = broadcast(w, &last, a_lane);
            w.binary("add", &addend, &correction)
        };
        let starts = Vec::from_iter(places.iter().zip(pieces).map(start));
        let sums = w.repeat(packing.rows(matrix), starts, |w, k, sums| {
            let [a, b] = [Factor::A, Factor::B].map(|factor| in_panel(w, factor, k));
            let step = |(&[a_lane, b_lane], sum): (&[usize; 2], &Operand)| {
                let place = w.offset_by(&b, b_lane as i64 * bytes);
                let (element, row) = (broadcast(w, &a, a_lane), w.load(sum.ty, &place));
                match packing {
                    Packing::Floats => w.intrinsic("fma", &[&element, &row, sum]),
                    Packing::Pairs => add_pair_products(w, host, &row, &element, sum),
                    Packing::Bytes {
                        unsigned: Factor::A,
                    } => add_byte_products(w, sum, &element, &row),
                    _ => add_byte_products(w, sum, &row, &element),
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
