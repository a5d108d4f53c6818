//! Grids of multiply-adds, `sums[i][j] += rows[i][k] * columns[j][k]`, as each thread of a GEMM has.
//!
//! A GPU has registers for the whole grid. Here the factors go to a panel as they are computed, and
//! the grid is then done a tile at a time, by a loop over `k`. Each sum takes its terms in order.

mod find;

use rustc_hash::{FxHashMap, FxHashSet};

use super::accumulators::Owner;
use super::emit::Emitter;
use super::llvm::{Element, I64, Operand, Ty, Writer};
use super::values::scalar_type;
use crate::ir::Value;

/// The rows of a tile. It has as many columns as fill half of the host's registers.
const TILE_ROWS: usize = 4;

#[derive(Default)]
pub(super) struct OuterProducts {
    /// By the last of their results, where they are computed.
    all: FxHashMap<Value, OuterProduct>,
    absorbed: FxHashSet<Value>,
    /// By its source: each early factor, after the product that takes it.
    takers: FxHashMap<Value, Vec<(Value, Value)>>,
}

impl OuterProducts {
    pub fn ending_in(&self, value: Value) -> Option<&OuterProduct> {
        self.all.get(&value)
    }

    /// Whether it is one of a product's multiply-adds.
    pub fn has_absorbed(&self, value: Value) -> bool {
        self.absorbed.contains(&value)
    }
}

pub(super) struct OuterProduct {
    /// The rows and the columns.
    sides: [Side; 2],
    /// One register's worth of a value, and how many of those it has.
    register: Ty,
    registers: usize,
    /// Row by row.
    pub addends: Vec<Value>,
    pub results: Vec<Value>,
    /// The factors that go to the panel as soon as their *sources* are defined: the loads that
    /// they are words of, or else they themselves.
    early_factors: Vec<Value>,
    pub sources: Vec<Value>,
}

/// In the panel, a factor has only those of its lanes that can differ.
struct Side {
    /// By line, then by `k`.
    lines: Vec<Vec<Value>>,
    varies_within_registers: bool,
    /// The factors of this many registers differ, each the same in `run` neighbouring ones.
    registers: usize,
    run: usize,
}

impl Side {
    /// `lane_bits` are those that its factors depend on, and a register has `width` lanes.
    fn new(lines: Vec<Vec<Value>>, lane_bits: usize, width: usize) -> Self {
        let across = lane_bits / width;
        let run = 1 << across.max(1).trailing_zeros();
        Side {
            lines,
            varies_within_registers: !lane_bits.is_multiple_of(width),
            registers: (across / run + 1).next_power_of_two(),
            run,
        }
    }
}

/// Where a side's factors are in the panel: the bytes from one register, line and term to the next.
#[derive(Clone, Copy)]
struct Strides {
    start: usize,
    register: usize,
    line: usize,
    term: usize,
}

impl OuterProduct {
    pub fn factors(&self) -> impl Iterator<Item = &Value> {
        self.sides
            .iter()
            .flat_map(|side| side.lines.iter().flatten())
    }

    pub fn panel_bytes(&self) -> usize {
        let [_, columns] = self.strides();
        columns.start + self.depth() * columns.term
    }

    fn depth(&self) -> usize {
        self.sides[0].lines[0].len()
    }

    fn register_bytes(&self) -> usize {
        self.register.count() * self.register.bits() as usize / 8
    }

    fn strides(&self) -> [Strides; 2] {
        let mut end = 0;
        self.sides.each_ref().map(|side| {
            let bytes = match side.varies_within_registers {
                true => self.register_bytes(),
                false => self.register.bits() as usize / 8,
            };
            let (register, line) = (bytes, bytes * side.registers);
            let (start, term) = (end, line * side.lines.len());
            end = (start + term * self.depth()).next_multiple_of(self.register_bytes());
            Strides {
                start,
                register,
                line,
                term,
            }
        })
    }

    /// One register of the sums in these rows and columns.
    fn tile(
        &self,
        w: &mut Writer,
        panel: &Operand,
        slots: &[Operand],
        lines: [&[usize]; 2],
        register: &Operand,
    ) {
        let skipped = w.immediate("mul", register, self.register_bytes() as u64);
        let cells = lines[0]
            .iter()
            .flat_map(|row| lines[1].iter().map(move |column| (row, column)));
        let slot =
            |(row, column): (&usize, &usize)| &slots[row * self.sides[1].lines.len() + column];
        let places = Vec::from_iter(cells.map(|cell| w.offset(slot(cell), &skipped)));
        let starts = Vec::from_iter(places.iter().map(|it| w.load_in_place(self.register, it)));
        let sums = w.repeat(self.depth(), starts, |w, k, sums| {
            let [rows, columns] = [0, 1].map(|side| {
                let strides = self.strides()[side];
                let register = w.immediate("udiv", register, self.sides[side].run as u64);
                let register = w.immediate("urem", &register, self.sides[side].registers as u64);
                let parts = [(k, strides.term), (&register, strides.register)];
                let start = parts
                    .iter()
                    .fold(panel.clone(), |pointer, &(index, stride)| {
                        let bytes = w.immediate("mul", index, stride as u64);
                        w.offset(&pointer, &bytes)
                    });
                let factor = |line: &usize| {
                    let place = w.offset_by(&start, (strides.start + line * strides.line) as i64);
                    if self.sides[side].varies_within_registers {
                        return w.load(self.register, &place);
                    }
                    let scalar = w.load(self.register.one(), &place);
                    w.splat(&scalar, self.register.count())
                };
                Vec::from_iter(lines[side].iter().map(factor))
            });
            let pairs = rows
                .iter()
                .flat_map(|a| columns.iter().map(move |b| (a, b)));
            (pairs
                .zip(sums)
                .map(|((a, b), sum)| w.intrinsic("fma", &[a, b, sum])))
            .collect()
        });
        for (sum, place) in sums.iter().zip(&places) {
            w.store_in_place(sum, place);
        }
    }
}

impl Emitter<'_> {
    /// For a value that has just been defined.
    pub fn store_early_factors(&mut self, value: Value) {
        let products = self.products;
        for &(last, factor) in products.takers.get(&value).into_iter().flatten() {
            self.take_apart(value, factor);
            self.store_factors(last, |it| it == factor);
        }
    }

    /// Defines `part` now, and the values between it and `whole`.
    fn take_apart(&mut self, whole: Value, part: Value) {
        if part != whole && self.written_early.insert(part) {
            self.take_apart(whole, self.function[part].args[0]);
            self.write_inst(part);
        }
    }

    pub fn outer_product(&mut self, last: Value, product: &OuterProduct) {
        let early = FxHashSet::from_iter(&product.early_factors);
        self.store_factors(last, |factor| !early.contains(&factor));
        let slot = |&result: &Value| self.accumulators.slot(self.function, result);
        let slots = Vec::from_iter(product.results.iter().filter_map(slot));
        self.move_to_slots(slots.iter().copied().zip(product.addends.clone()));

        let slots = Vec::from_iter(slots.iter().map(|&it| self.schedule.frame(&mut self.w, it)));
        let panel = self.panel_of(last);
        let [rows, columns] =
            (product.sides.each_ref()).map(|it| Vec::from_iter(0..it.lines.len()));
        let tile_rows = TILE_ROWS.min(rows.len());
        let tile_columns = self.host.registers() / 2 / tile_rows;
        self.w
            .repeat(product.registers, Vec::new(), |w, register, _| {
                for rows in rows.chunks(tile_rows) {
                    for columns in columns.chunks(tile_columns) {
                        product.tile(w, &panel, &slots, [rows, columns], register);
                    }
                }
                Vec::new()
            });
    }

    fn panel_of(&mut self, last: Value) -> Operand {
        let offset = self.accumulators.panel(&Owner::OuterProduct(last));
        self.schedule.frame(&mut self.w, offset)
    }

    fn store_factors(&mut self, last: Value, is_wanted: impl Fn(Value) -> bool) {
        let products = self.products;
        let product = &products.all[&last];
        let (panel, width) = (self.panel_of(last), product.register.count());
        for (side, strides) in product.sides.iter().zip(product.strides()) {
            let lines = side.lines.iter().enumerate();
            let factors =
                lines.flat_map(|(line, it)| it.iter().enumerate().map(move |it| (line, it)));
            for (line, (k, &factor)) in factors.filter(|(_, (_, it))| is_wanted(**it)) {
                debug_assert_eq!(
                    scalar_type(self.function[factor].ty),
                    product.register.one()
                );
                let (vector, w) = (self.vector(factor), &mut self.w);
                for register in 0..side.registers {
                    let first = register * side.run * width;
                    let lanes = match side.varies_within_registers {
                        true => w.pick(&vector, first..first + width),
                        false => w.extract(&vector, &I64.constant(first as u64)),
                    };
                    let within =
                        k * strides.term + line * strides.line + register * strides.register;
                    let place = w.offset_by(&panel, (strides.start + within) as i64);
                    // LLVM would join scalar doubles into a gather.
                    match lanes.ty == Ty::scalar(Element::Float(64)) {
                        true => w.store_in_place(&lanes, &place),
                        false => w.store(&lanes, &place),
                    }
                }
            }
        }
    }
}
