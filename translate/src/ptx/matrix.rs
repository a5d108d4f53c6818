//! Matrix products, on the tensor cores.

mod bank_conflicts;
mod gather;
mod hold_sums;
pub(super) mod load_factors;
mod plan;

use rustc_hash::FxHashMap;

pub(super) use plan::{best_placement, suits_ampere, suits_turing};

use super::Target;
use super::emit::Emitter;
use super::lane_order::LanePlacement;
use super::writer::{Class, Operand, Operands, Vector, ZERO, int, put};
use crate::Context;
use crate::ir::{Element, Factor, Matrix, Op, SmallFloat, Value};
use crate::passes::{INSERT_WAVE_FENCES, SINK_SHARED_STORES};
use plan::{Axis, Plan, Route, Step, TERM_BITS};

/// The term that tells the two words apart which a word of 8-bit floats widens to.
const WIDENED: Axis = Axis::Term(u32::MAX);

/// An operand's registers in one thread. Each axis is a bit of their index.
#[derive(Clone)]
pub(super) struct Fragment {
    axes: Vec<Axis>,
    registers: Vec<Operand>,
}

/// The factors that the current block has arranged, by their words. Each serves several products.
pub(super) type Fragments = FxHashMap<(Matrix, Factor, Vec<Value>), Fragment>;

impl Fragment {
    /// The index of the register in which just these axes are set.
    fn index(&self, set: &[Axis]) -> usize {
        let bits = self.axes.iter().enumerate();
        bits.map(|(bit, axis)| usize::from(set.contains(axis)) << bit)
            .sum()
    }

    /// The axes of a kind.
    fn those(&self, is_wanted: fn(&Axis) -> bool) -> Vec<Axis> {
        self.axes.iter().copied().filter(is_wanted).collect()
    }
}

/// Each way to set some of `axes`, the first changing fastest.
fn settings(axes: &[Axis]) -> impl Iterator<Item = Vec<Axis>> {
    (0..1_usize << axes.len()).map(|bits| {
        let set = axes
            .iter()
            .enumerate()
            .filter(|(bit, _)| bits >> bit & 1 != 0);
        set.map(|(_, &axis)| axis).collect()
    })
}

fn lines_as(kind: fn(u32) -> Axis, lines: &[Axis]) -> Vec<Axis> {
    lines.iter().map(|line| kind(line.bit())).collect()
}

/// Moves operands between AMD's arrangement and NVIDIA's as seldom as it can.
pub(super) fn arrange(cx: &mut Context, placement: LanePlacement) {
    if !cx.function().has(|op| matches!(op, Op::Matrix(_))) {
        return;
    }
    hold_sums::run(cx, |it| Plan::new(it, placement).held);
    load_factors::run(cx, placement);
    cx.simplify("load_factors");
    // A thread now loads what other lanes may have stored, or are about to overwrite.
    cx.run(INSERT_WAVE_FENCES);
    cx.run(SINK_SHARED_STORES);
}

impl Emitter<'_> {
    /// The words of the product `value`, for each of a thread's lanes in turn.
    pub fn product(&mut self, value: Value, matrix: Matrix) -> Operands {
        let (plan, function) = (Plan::new(matrix, self.placement), self.function);
        let operands = matrix.split(&function[value].args);
        let [rows, columns] =
            [Factor::A, Factor::B].map(|it| self.factor(matrix, it, operands.factor(it), &plan));
        let mut sums = self.fragment(operands.c, &plan.sums);

        // One instruction takes these axes whole, and there is one for each setting of the others.
        let mut terms = rows.those(|it| matches!(it, Axis::Term(_)));
        let row_lines = rows.those(|it| matches!(it, Axis::Line(_)));
        let mut column_lines = columns.those(|it| matches!(it, Axis::Line(_)));
        let is_double = matrix.rows == Element::Double;
        let is_deep = !is_double && self.target.architecture() > Target::TURING.capability;
        let own_term = Vec::from_iter(terms.pop_if(|_| is_deep));
        let own_column = Vec::from_iter(column_lines.pop_if(|_| !is_double));
        let own_row = Axis::Row(plan.factors.end.threads[TERM_BITS].bit());
        let own_cells = [vec![own_row], lines_as(Axis::Column, &own_column)].concat();
        let name = instruction(matrix, own_term.len());

        for term in settings(&terms) {
            for column in settings(&column_lines) {
                let own = [&own_column[..], &own_term].concat();
                let left = self.elements(&columns, &[&term[..], &column].concat(), &own);
                for row in settings(&row_lines) {
                    let right = self.elements(&rows, &[&term[..], &row].concat(), &own_term);
                    let cell =
                        [lines_as(Axis::Row, &row), lines_as(Axis::Column, &column)].concat();
                    let addends = self.elements(&sums, &cell, &own_cells);
                    let class = if is_double { Class::B64 } else { Class::B32 };
                    let results =
                        Vec::from_iter(addends.iter().map(|_| self.writer.register(class)));
                    let [d, a, b, c] =
                        [&results, &left, &right, &addends].map(|it| Vector(it).in_braces());
                    put!(self.writer, "mma.sync.aligned.{name} {d}, {a}, {b}, {c}");
                    self.set_elements(&mut sums, &cell, &own_cells, &results);
                }
            }
        }
        // A swap or an exchange undoes itself.
        (plan.sums.steps.iter().rev()).for_each(|&step| self.take_step(&mut sums.registers, step));
        sums.registers.into()
    }

    fn factor(&mut self, matrix: Matrix, factor: Factor, words: &[Value], plan: &Plan) -> Fragment {
        let key = (matrix, factor, words.to_vec());
        if let Some(known) = self.fragments.get(&key) {
            return known.clone();
        }
        let mut fragment = match matrix.arranged_words(factor) {
            Some(_) => Fragment {
                axes: plan.registers_of(factor),
                registers: self.registers(words),
            },
            None => self.fragment(words, &plan.factors),
        };
        if let Some(format) = matrix.element(factor).small_float() {
            let widen = |pair| {
                Vec::from_iter(
                    fragment
                        .registers
                        .iter()
                        .map(|&it| self.widen(format, it, pair)),
                )
            };
            fragment.registers = [0, 1].map(widen).concat();
            fragment.axes.push(WIDENED);
        }
        self.fragments.insert(key, fragment.clone());
        fragment
    }

    fn registers(&self, words: &[Value]) -> Vec<Operand> {
        Vec::from_iter((0..self.lanes.parts).flat_map(|part| self.operands(words, part)))
    }

    fn fragment(&self, words: &[Value], route: &Route) -> Fragment {
        let mut registers = self.registers(words);
        route
            .steps
            .iter()
            .for_each(|&step| self.take_step(&mut registers, step));
        Fragment {
            axes: route.end.registers.clone(),
            registers,
        }
    }

    fn take_step(&self, registers: &mut Vec<Operand>, step: Step) {
        let w = self.writer;
        let is_set = |bit: usize| w.has_bits(self.thread(), 1 << bit);
        let select = |cond, then, otherwise| w.select(Class::B32, cond, then, otherwise);
        let pairs = |count: usize, bit: usize| {
            (0..count)
                .filter(move |at| at >> bit & 1 == 0)
                .map(move |at| (at, at | 1 << bit))
        };
        match step {
            Step::Pad(_) => registers.resize(2 * registers.len(), ZERO),
            Step::Pick { thread, register } => {
                let (is_high, pairs) = (is_set(thread), pairs(registers.len(), register));
                *registers = pairs
                    .map(|(low, high)| select(is_high, registers[high], registers[low]))
                    .collect();
            }
            Step::Swap { thread, register } => {
                let is_high = is_set(thread);
                for (low, high) in pairs(registers.len(), register) {
                    let sent = select(is_high, registers[low], registers[high]);
                    let received = self.exchange("bfly", sent, int(1_u32 << thread));
                    registers[low] = select(is_high, received, registers[low]);
                    registers[high] = select(is_high, registers[high], received);
                }
            }
            Step::Exchange(first, second) => {
                let differ = w.op(
                    "xor.pred",
                    Class::Predicate,
                    &[is_set(first), is_set(second)],
                );
                let flipped = select(differ, int(1_u32 << first | 1 << second), ZERO);
                registers
                    .iter_mut()
                    .for_each(|it| *it = self.exchange("bfly", *it, flipped));
            }
        }
    }

    /// The registers at `base`, for each setting of `own`. A double's two words are joined.
    fn elements(&self, fragment: &Fragment, base: &[Axis], own: &[Axis]) -> Vec<Operand> {
        let element = |set: Vec<Axis>| {
            let low = fragment.index(&[base, &set].concat());
            match fragment.index(&[Axis::High]) {
                0 => self.writer.in_register(Class::B32, fragment.registers[low]),
                high => self.writer.join(
                    Class::B64,
                    [low, low + high].map(|at| fragment.registers[at]),
                ),
            }
        };
        settings(own).map(element).collect()
    }

    fn set_elements(
        &self,
        fragment: &mut Fragment,
        base: &[Axis],
        own: &[Axis],
        elements: &[Operand],
    ) {
        for (set, &element) in settings(own).zip(elements) {
            let low = fragment.index(&[base, &set].concat());
            match fragment.index(&[Axis::High]) {
                0 => fragment.registers[low] = element,
                high => {
                    [fragment.registers[low], fragment.registers[low + high]] =
                        self.writer.halves(Class::B64, element)
                }
            }
        }
    }

    /// The low or the high two 8-bit floats of `word`, as `bf16`. The tensor cores have neither CDNA 3's
    /// formats nor, for their own, enough bits in the sums.
    fn widen(&self, format: SmallFloat, word: Operand, pair: u32) -> Operand {
        const BOTH: u32 = 0x1_0001;
        const SIGNS: u32 = 0x8000 * BOTH;
        let w = self.writer;
        let with = |name: &str, a, bits: u32| w.word(name, &[a, int(bits)]);
        let bytes = w.word("prmt.b32", &[word, ZERO, int(0x4140 + pair * 0x0202)]);
        let (signs, sizes) = (
            with("and.b32", with("shl.b32", bytes, 8), SIGNS),
            with("and.b32", bytes, 0x7f * BOTH),
        );
        let unscaled = w.word(
            "or.b32",
            &[signs, with("shl.b32", sizes, 7 - format.fraction_bits)],
        );
        let [scale, negative_zero] =
            [((254 - format.bias as u32) << 7) * BOTH, SIGNS].map(|it| w.copy(Class::B32, int(it)));
        let value = w.word("fma.rn.bf16x2", &[unscaled, scale, negative_zero]);
        // A carry into the sign's place marks each special value.
        let (marks, special_bits) = match format.has_unsigned_zero {
            true => (
                w.word(
                    "and.b32",
                    &[
                        signs,
                        w.word("not.b32", &[with("add.u32", sizes, 0x7fff * BOTH)]),
                    ],
                ),
                0x7fff,
            ),
            false => (
                with(
                    "and.b32",
                    with("add.u32", sizes, (0x7fff - format.greatest) * BOTH),
                    SIGNS,
                ),
                0x7f80,
            ),
        };
        w.word(
            "or.b32",
            &[
                value,
                with("mul.lo.u32", with("shr.u32", marks, 15), special_bits),
            ],
        )
    }
}

/// The shape and types of the instruction in which a thread has `1 << term_bits` words of each line.
fn instruction(matrix: Matrix, term_bits: usize) -> String {
    let name = |element| match element {
        Element::Half => "f16",
        Element::I8 => "s8",
        Element::U8 => "u8",
        _ => "bf16",
    };
    let (sum, depth) = match matrix.rows {
        Element::Double => return "m8n8k4.row.col.f64.f64.f64.f64".into(),
        Element::I8 | Element::U8 => ("s32", 16 << term_bits),
        _ => ("f32", 8 << term_bits),
    };
    format!(
        "m16n8k{depth}.row.col.{sum}.{}.{}.{sum}",
        name(matrix.columns),
        name(matrix.rows)
    )
}
