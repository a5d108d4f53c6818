//! How a product's operands get from AMD's registers to those of `mma.sync`.
//!
//! In both, each bit of a thread's number and of a register's is one bit of a row, a column or a
//! term. A product does not care which bit is which, so few of them have to move. NVIDIA's rows are
//! taken to be AMD's columns.

use rustc_hash::FxHashMap;

use super::bank_conflicts;
use super::gather::{Gather, Origins};
use crate::Context;
use crate::ir::{Args, Element, Factor, Matrix, MatrixForm, Op, Slot, Value};
use crate::ptx::lane_order::{LaneOrder, LanePlacement, SLOT_BITS};

const THREAD_BITS: usize = 5;
/// `mma.sync` has terms in a thread's low two bits, and rows or columns in the others.
pub(super) const TERM_BITS: usize = 2;

/// What a bit of a thread's number, or of a register's, stands for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Axis {
    /// Nothing: RDNA 3 requires both settings to hold the same.
    Copy,
    /// Which word of a double.
    High,
    Term(u32),
    /// Of a row of A, or a column of B.
    Line(u32),
    Row(u32),
    Column(u32),
}

#[derive(Clone, Debug)]
pub(super) struct Arrangement {
    pub threads: [Axis; THREAD_BITS],
    /// The bits of a word's index and then, in a wave of 64, that of the thread's second lane.
    pub registers: Vec<Axis>,
}

/// A change of arrangement, by the positions of bits.
#[derive(Clone, Copy, Debug)]
pub(super) enum Step {
    /// Doubles the registers with zeros, as further terms.
    Pad(Axis),
    /// A thread's bit that was a copy takes over from a register's, with no shuffle.
    Pick { thread: usize, register: usize },
    /// A thread's bit and a register's change places, at one shuffle for each two registers.
    Swap { thread: usize, register: usize },
    /// Two bits of the thread change places.
    Exchange(usize, usize),
}

/// An arrangement, and the steps from AMD's to it.
#[derive(Clone, Debug)]
pub(super) struct Route {
    start: Arrangement,
    pub steps: Vec<Step>,
    pub end: Arrangement,
    shuffles: usize,
}

/// A [`Step::Swap`] that the wave IR can express, so that sums can stay swapped between products.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ptx) struct HeldSwap {
    pub lane_bit: u32,
    pub word_bit: usize,
}

pub(in crate::ptx) struct Plan {
    /// It serves A and B alike.
    pub(super) factors: Route,
    /// It starts after the held swap.
    pub(super) sums: Route,
    pub held: Option<HeldSwap>,
    placement: LanePlacement,
    has_two_parts: bool,
    /// In a split wave, the bit of a row or a column that tells the warps apart.
    warp_axis: Option<Axis>,
}

impl Arrangement {
    /// `lane_axis` and `word_axis` give what each bit of a lane's number and of a word's index is.
    fn new(
        matrix: Matrix,
        order: LaneOrder,
        words: usize,
        lane_axis: impl Fn(u32) -> Axis,
        word_axis: impl Fn(u32) -> Axis,
    ) -> Self {
        let mut registers = Vec::from_iter((0..words.ilog2()).map(word_axis));
        registers.extend((matrix.layout.lanes() == 64).then(|| lane_axis(order.0[THREAD_BITS])));
        Arrangement {
            threads: std::array::from_fn(|bit| lane_axis(order.0[bit])),
            registers,
        }
    }

    fn of_factor(matrix: Matrix, order: LaneOrder) -> Self {
        let slot = |line, k| matrix.slot(Factor::A, 0, line, k);
        let lines = (0..matrix.side.ilog2()).map(|bit| (Axis::Line(bit), slot(1 << bit, 0)));
        let terms = (0..matrix.depth.ilog2()).map(|bit| (Axis::Term(bit), slot(0, 1 << bit)));
        let all = Vec::from_iter(lines.chain(terms));
        let find = |is_it: &dyn Fn(Slot) -> bool| all.iter().find(|it| is_it(it.1)).map(|it| it.0);
        let lane_axis = |bit| find(&|slot| slot.lane == 1_usize << bit).unwrap_or(Axis::Copy);
        let word_axis = |bit| {
            find(&|slot| matrix.rows.place(slot.index).0 == 1_usize << bit).unwrap_or(Axis::High)
        };
        Self::new(matrix, order, matrix.words(Factor::A), lane_axis, word_axis)
    }

    fn of_sums(matrix: Matrix, order: LaneOrder) -> Self {
        let axis = |lane, index| match matrix.cell(Slot { lane, index }) {
            cell if cell.row > 0 => Axis::Row(cell.row.ilog2()),
            cell if cell.column > 0 => Axis::Column(cell.column.ilog2()),
            _ => Axis::High,
        };
        let words_per_sum = matrix.sum_words() / matrix.sums();
        let word_axis = |bit| axis(0, (1_usize << bit) / words_per_sum);
        Self::new(
            matrix,
            order,
            matrix.sum_words(),
            |bit| axis(1 << bit, 0),
            word_axis,
        )
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Pad(axis) => self.registers.push(axis),
            Step::Pick { thread, register } => {
                self.threads[thread] = self.registers.remove(register)
            }
            Step::Swap { thread, register } => {
                std::mem::swap(&mut self.threads[thread], &mut self.registers[register])
            }
            Step::Exchange(first, second) => self.threads.swap(first, second),
        }
    }
}

impl Route {
    fn from(start: Arrangement) -> Self {
        Route {
            end: start.clone(),
            start,
            steps: Vec::new(),
            shuffles: 0,
        }
    }

    fn add(&mut self, step: Step) {
        let is_distinct = |axis: &&Axis| **axis != Axis::Copy;
        let registers = 1 << self.end.registers.iter().filter(is_distinct).count();
        self.shuffles += match step {
            Step::Pad(_) | Step::Pick { .. } => 0,
            Step::Swap { .. } => registers / 2,
            Step::Exchange(..) => registers,
        };
        self.end.apply(step);
        self.steps.push(step);
    }

    /// Puts an axis that `is_wanted` in a bit of the thread, and leaves the bits before it alone.
    fn bring(&mut self, thread: usize, is_wanted: impl Fn(Axis) -> bool) {
        let Arrangement { threads, registers } = &self.end;
        let in_threads = (thread..THREAD_BITS).find(|&at| is_wanted(threads[at]));
        // The lowest terms stay in a thread's registers, so that one load can fetch them.
        let rank = |&at: &usize| {
            if let Axis::Term(bit) = registers[at] {
                u32::MAX - bit
            } else {
                0
            }
        };
        let in_registers = (0..registers.len())
            .filter(|&at| is_wanted(registers[at]))
            .min_by_key(rank);
        match (in_threads, in_registers) {
            (Some(at), _) if at == thread => {}
            (_, Some(register)) if threads[thread] == Axis::Copy => {
                self.add(Step::Pick { thread, register })
            }
            (_, Some(register)) => self.add(Step::Swap { thread, register }),
            (Some(other), None) => self.add(Step::Exchange(thread, other)),
            (None, None) => unreachable!("a product of this shape has such an axis"),
        }
    }
}

impl Plan {
    pub fn new(matrix: Matrix, placement: LanePlacement) -> Self {
        let (order, form) = (placement.order, MatrixForm::Dense);
        let matrix = Matrix { form, ..matrix };
        let mut factors = Route::from(Arrangement::of_factor(matrix, order));
        let is_term = |axis| matches!(axis, Axis::Term(_));
        let start = factors.start.threads.iter().chain(&factors.start.registers);
        for extra in start.filter(|&&it| is_term(it)).count()..TERM_BITS {
            factors.add(Step::Pad(Axis::Term(matrix.depth.ilog2() + extra as u32)));
        }
        // Copies go first, since each halves the registers that the rest must shuffle.
        for thread in (0..TERM_BITS)
            .filter(|&it| factors.start.threads[it] == Axis::Copy)
            .collect::<Vec<_>>()
        {
            factors.bring(thread, is_term);
        }
        (0..TERM_BITS).for_each(|thread| factors.bring(thread, is_term));
        (TERM_BITS..THREAD_BITS)
            .for_each(|thread| factors.bring(thread, |it| matches!(it, Axis::Line(_))));

        let [.., low, middle, high] = factors.end.threads.map(Axis::bit);
        let wanted = [
            Axis::Row(middle),
            Axis::Row(high),
            Axis::Column(low),
            Axis::Column(middle),
            Axis::Column(high),
        ];
        let mut sums = Route::from(Arrangement::of_sums(matrix, order));
        (0..THREAD_BITS).for_each(|thread| sums.bring(thread, |it| it == wanted[thread]));
        let held = match sums.steps[..] {
            [Step::Swap { thread, register }] if 1 << register < matrix.sum_words() => {
                Some(HeldSwap {
                    lane_bit: order.0[thread],
                    word_bit: register,
                })
            }
            _ => None,
        };
        if held.is_some() {
            sums = Route::from(sums.end);
        }
        let warp_axis = sums.end.registers.pop_if(|_| placement.is_split);
        Plan {
            factors,
            sums,
            held,
            placement,
            has_two_parts: matrix.layout.lanes() == 64 && !placement.is_split,
            warp_axis,
        }
    }

    /// Whether each warp of a split wave has whole instructions to itself, and sums that stay in it.
    fn can_split(&self, matrix: Matrix) -> bool {
        let leaves_warp = |step: &Step| match *step {
            Step::Swap { register, .. } => register == self.sums.end.registers.len(),
            _ => false,
        };
        let is_padded = (self.factors.steps.iter()).any(|it| matches!(it, Step::Pad(_)));
        let has_columns = self
            .registers_of(Factor::B)
            .iter()
            .any(|it| matches!(it, Axis::Line(_)));
        let is_in_registers = |line| self.factors.end.registers.contains(&line);
        !self.sums.steps.iter().any(leaves_warp)
            && !is_padded
            && (has_columns || matrix.rows == Element::Double)
            && [Factor::A, Factor::B]
                .into_iter()
                .filter_map(|it| self.warp_line(it))
                .any(is_in_registers)
    }

    /// The bit of a factor's lines that tells the warps apart.
    fn warp_line(&self, factor: Factor) -> Option<Axis> {
        match (factor, self.warp_axis?) {
            (Factor::A, Axis::Row(bit)) | (Factor::B, Axis::Column(bit)) => Some(Axis::Line(bit)),
            _ => None,
        }
    }

    /// What each bit of the index of a thread's register is, once the factor is arranged.
    pub(super) fn registers_of(&self, factor: Factor) -> Vec<Axis> {
        let all = self.factors.end.registers.iter().copied();
        Vec::from_iter(all.filter(|&it| Some(it) != self.warp_line(factor)))
    }

    pub(super) fn moves_factors(&self) -> bool {
        self.placement.is_split || !self.factors.steps.is_empty()
    }

    /// Where each word of the arranged factor is among AMD's `words`. It is empty if some are padding.
    pub(super) fn gathers(&self, factor: Factor, words: &[Value]) -> Vec<(Gather, Args)> {
        let Route {
            start, steps, end, ..
        } = &self.factors;
        if steps.iter().any(|it| matches!(it, Step::Pad(_))) {
            return Vec::new();
        }
        let lane_bits = self.placement.order.0;
        let mut word_axes = self.registers_of(factor);
        let sixth = word_axes
            .pop_if(|_| self.has_two_parts)
            .or(self.warp_line(factor));
        let own_bit = |axis| {
            let mut slots = end.threads.into_iter().chain(sixth).zip(lane_bits);
            slots
                .find(|it| it.0 == axis && axis != Axis::Copy)
                .map(|it| it.1)
        };
        let (source_words, source_part) = start.registers.split_at(words.len().ilog2() as usize);
        let word = |set: Vec<Axis>| {
            let is_set = |axis| axis != Axis::Copy && set.contains(&axis);
            let (mut gather, mut indices) = (Gather::default(), vec![0]);
            for (&axis, bit) in start.threads.iter().chain(source_part).zip(lane_bits) {
                gather.copied_bits[bit as usize] = own_bit(axis);
                gather.fixed_bits |= u32::from(is_set(axis)) << bit;
            }
            for (bit, &axis) in source_words.iter().enumerate() {
                let with_bit = Vec::from_iter(indices.iter().map(|index| index | 1 << bit));
                if let Some(selector) = own_bit(axis) {
                    gather.selectors.push(selector);
                    indices.extend(with_bit);
                } else if is_set(axis) {
                    indices = with_bit;
                }
            }
            (
                gather,
                indices.into_iter().map(|index| words[index]).collect(),
            )
        };
        super::settings(&word_axes).map(word).collect()
    }

    /// In eighths of a shuffle. A factor mostly serves several products, and a held swap many.
    fn cost(&self) -> usize {
        4 * self.factors.shuffles + 16 * self.sums.shuffles + usize::from(self.held.is_some())
    }
}

impl Axis {
    pub fn bit(self) -> u32 {
        match self {
            Axis::Term(bit) | Axis::Line(bit) | Axis::Row(bit) | Axis::Column(bit) => bit,
            Axis::Copy | Axis::High => 0,
        }
    }
}

/// Whether Turing's tensor cores compute `matrix`.
pub(in crate::ptx) fn suits_turing(matrix: Matrix) -> bool {
    suits_ampere(matrix) && matrix.rows == Element::Half
}

/// The same for later ones. None has singles' precision.
pub(in crate::ptx) fn suits_ampere(matrix: Matrix) -> bool {
    let bits = matrix.rows.bits();
    (matrix.form, matrix.blocks) == (MatrixForm::Dense, 1)
        && matrix.side >= 16
        && matches!(bits, 8 | 16 | 64)
        && matrix.columns.bits() == bits
}

/// The placement in which a function's products need the fewest shuffles, if they allow any. Among
/// equals, their factors load soonest, and then lanes that are neighbours stay closest, as their accesses are.
pub(in crate::ptx) fn best_placement(cx: &Context, is_split: bool) -> Option<LanePlacement> {
    let function = cx.function();
    let mut counts = FxHashMap::<Matrix, usize>::default();
    for value in function.values() {
        if let Op::Matrix(matrix) = function[value].op {
            *counts.entry(matrix).or_default() += 1;
        }
    }
    if counts.is_empty() {
        return Some(LanePlacement {
            is_split,
            ..LanePlacement::NATURAL
        });
    }
    let is_possible = |&placement: &LanePlacement| {
        !is_split
            || counts
                .keys()
                .all(|&it| Plan::new(it, placement).can_split(it))
    };
    let shuffles = |&placement: &LanePlacement| {
        let costs = counts
            .iter()
            .map(|(&matrix, count)| count * Plan::new(matrix, placement).cost());
        costs.sum::<usize>()
    };
    let orders = LaneOrder::all(function.facts.wave_size.ilog2() as usize).into_iter();
    let possible = Vec::from_iter(
        orders
            .map(|order| LanePlacement { order, is_split })
            .filter(is_possible),
    );
    let fewest = possible.iter().map(shuffles).min()?;
    let (origins, factors) = (Origins::new(cx), bank_conflicts::hottest_factors(cx));
    possible
        .into_iter()
        .filter(|it| shuffles(it) == fewest)
        .min_by_key(|&placement| {
            let closeness =
                |(slot_bit, &lane_bit): (usize, &u32)| (SLOT_BITS - slot_bit) * lane_bit as usize;
            (
                bank_conflicts::cycles(cx, &origins, &factors, placement),
                placement
                    .order
                    .0
                    .iter()
                    .enumerate()
                    .map(closeness)
                    .sum::<usize>(),
            )
        })
}
