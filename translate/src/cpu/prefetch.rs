//! Guesses where an access will be in a later round of its loop, or in a later workgroup. A wrong
//! guess only wastes a prefetch.

use super::access::CACHE_LINE;
use super::emit::Emitter;
use super::llvm::{I64, Operand, PTR};
use super::shape::Linear;
use crate::ir::{Function, Input, Op, Value};
use rustc_hash::{FxHashMap, FxHashSet};

/// How many bytes ahead each row of a tile is prefetched.
const PREFETCH_DISTANCE: u64 = 512;

/// How many rounds ahead a loop is prefetched.
const PREFETCH_ROUNDS: u64 = 8;

/// A loop that steps by this many bytes has few rounds. It prefetches the same round of the waves
/// that are [`LATER_WAVES`] bytes further on.
const LONG_STEP: u64 = 1 << 20;
const LATER_WAVES: u64 = 1024;

/// A prefetch that is nearer than this many bytes comes too late.
const LEAST_DISTANCE: u64 = 2048;

/// The bytes that all of a kernel's streams may fetch ahead, and still be in the first cache when used.
const IN_FLIGHT: u64 = 16 << 10;

/// How many operations are followed back from an address to the workgroup's index.
const SLOPE_REACH: u32 = 48;

#[derive(Default)]
pub(super) struct Prefetches {
    slopes: FxHashMap<Value, Option<Operand>>,
    /// The addresses that are taken care of, each as a base and a cache line from there.
    covered: FxHashSet<(Value, i64)>,
}

impl Emitter<'_> {
    /// How many bytes past a global `address` to prefetch, if that is worth it.
    pub fn prefetch_distance(&mut self, address: Value) -> Option<Operand> {
        if !self.is_first_to_prefetch(address) {
            return None;
        }
        if self.flow.loops.is_in_loop(self.block) {
            return self.rounds_ahead(address);
        }
        if self.layout.row() < self.layout.lanes {
            // The next workgroups go on from here, but in more rows than the hardware follows.
            return Some(I64.constant(PREFETCH_DISTANCE));
        }
        let step = self
            .shapes
            .linear(address)
            .and_then(|lanes| lanes.offsets.get(1).copied());
        let span = step
            .zip(self.layout.threads())
            .map(|(step, threads)| step.saturating_mul(threads as i64));
        if span.is_some_and(|span| span >= 2 * LEAST_DISTANCE as i64) {
            // The next workgroup's data is so far on that it would push this one's out.
            let streams = self.loaded_addresses.as_ref().map_or(1, FxHashSet::len);
            let distance = IN_FLIGHT / streams.max(1) as u64;
            return Some(I64.constant(distance.clamp(PREFETCH_DISTANCE, LEAST_DISTANCE)));
        }
        // The hardware stops at each page, and is lost when a workgroup reads one in strips.
        let back = self.w.go_to(self.schedule.prologue);
        let distance = self.slope(address, SLOPE_REACH).map(|slope| {
            let is_near = self.w.compare_to("icmp ult", &slope, LEAST_DISTANCE);
            let further = self.w.immediate("mul", &slope, 4);
            self.w.select(&is_near, &further, &slope)
        });
        self.w.go_to(back);
        distance
    }

    /// A GEMM's loop loads its next tiles by steps that only the running kernel knows. So this
    /// prefetches for the round after next, by the step since the last.
    pub fn prefetch_next_tile(&mut self, address: Value, bytes: i64) {
        let is_in_gemm = self.accumulators.bytes > 0 && self.flow.loops.is_in_loop(self.block);
        if !is_in_gemm || !self.is_first_to_prefetch(address) {
            return;
        }
        let lanes = match self.shapes.linear(address) {
            Some(linear) => self.one_lane_a_line(address, &linear),
            None => {
                // Tiles' rows are seldom shorter than half a line.
                let (vector, step) = (
                    self.vector(address),
                    (CACHE_LINE / 2 / bytes).max(1) as usize,
                );
                let memory = self.w.alloca(vector.ty);
                self.w.store(&vector, &memory);
                let lane = |lane: usize| {
                    let place = self.w.offset_by(&memory, 8 * lane as i64);
                    self.w.load_in_place(I64, &place)
                };
                (0..self.layout.lanes).step_by(step).map(lane).collect()
            }
        };
        let slot = self.values.new_slot(I64);
        let (record, w) = (self.schedule.frame(&mut self.w, slot), &mut self.w);
        let last = w.load(I64, &record);
        w.store(&lanes[0], &record);
        let step = w.binary("sub", &lanes[0], &last);
        let distance = w.immediate("mul", &step, 2);
        for lane in lanes {
            let pointer = w.cast("inttoptr", &lane, PTR);
            let pointer = w.offset(&pointer, &distance);
            w.prefetch(&pointer, 2);
        }
    }

    /// An array of structures is most often read through from its start.
    pub fn prefetch_structures(&mut self, address: Value, linear: &Linear) {
        if self.is_first_to_prefetch(self.structure_of(address)) {
            for lane in self.one_lane_a_line(address, linear) {
                let ahead = self.w.immediate("add", &lane, LEAST_DISTANCE);
                let pointer = self.w.cast("inttoptr", &ahead, PTR);
                self.w.prefetch(&pointer, 1);
            }
        }
    }

    /// `address`, less the terms that are under a cache line.
    fn structure_of(&self, address: Value) -> Value {
        let is_field = |term| self.shapes.bits(term) < CACHE_LINE as u64;
        let rest = self.function.partner(address, Op::Add, is_field);
        rest.map_or(address, |rest| self.structure_of(rest))
    }

    fn is_first_to_prefetch(&mut self, address: Value) -> bool {
        let (base, offset) = self.function.split_displacement(address);
        self.prefetches.covered.insert((base, offset / CACHE_LINE))
    }

    fn one_lane_a_line(&mut self, address: Value, linear: &Linear) -> Vec<Operand> {
        let line = |lane: usize| {
            (
                lane / linear.part_length(),
                linear.offsets[lane] / CACHE_LINE,
            )
        };
        let mut lines = FxHashSet::default();
        let lanes = (0..linear.offsets.len()).filter(|&lane| lines.insert(line(lane)));
        lanes.map(|lane| self.lane(address, lane)).collect()
    }

    /// How much `value` grows from one workgroup to the next, unless that is nothing or unknown.
    fn slope(&mut self, value: Value, reach: u32) -> Option<Operand> {
        if let Some(known) = self.prefetches.slopes.get(&value) {
            return known.clone();
        }
        // A cycle of phis ends here.
        self.prefetches.slopes.insert(value, None);
        let slope = self.derive_slope(value, reach.checked_sub(1)?);
        self.prefetches.slopes.insert(value, slope.clone());
        slope
    }

    fn derive_slope(&mut self, value: Value, reach: u32) -> Option<Operand> {
        let inst = &self.function[value];
        let args = &inst.args[..];
        let shifted = |this: &mut Self, op, operand: Value, count: u64| {
            let slope = this.slope(operand, reach)?;
            Some(this.w.immediate(op, &slope, count % 64))
        };
        let terms = match inst.op {
            Op::Input(Input::WorkgroupId(0)) => return Some(I64.constant(1)),
            Op::Shl => return shifted(self, "shl", args[0], self.function.constant(args[1])?),
            Op::ShrS | Op::ShrU => {
                return shifted(self, "ashr", args[0], self.function.constant(args[1])?);
            }
            Op::Add | Op::Or => [0, 1].map(|at| self.slope(args[at], reach)),
            Op::Pack => [
                self.slope(args[0], reach),
                shifted(self, "shl", args[1], 32),
            ],
            Op::Mul => [(0, 1), (1, 0)].map(|(varying, fixed)| {
                let slope = self.slope(args[varying], reach)?;
                let factor = self
                    .is_defined_everywhere(args[fixed])
                    .then(|| self.scalar(args[fixed]))?;
                let factor = self.w.cast("sext", &factor, I64);
                Some(self.w.binary("mul", &slope, &factor))
            }),
            Op::Sub | Op::SignExtend | Op::ZeroExtend | Op::Lo => {
                return self.slope(args[0], reach);
            }
            Op::Phi | Op::Select | Op::MinS | Op::MinU | Op::MaxS | Op::MaxU => {
                return args.iter().find_map(|&arg| self.slope(arg, reach));
            }
            _ => return None,
        };
        let terms = terms.into_iter().flatten();
        terms.reduce(|sum, term| self.w.binary("add", &sum, &term))
    }

    /// How far `address` will have moved some rounds from now. In a grid-stride loop each round is
    /// on another page, where the hardware does not look. Tiles are mostly in the caches already.
    fn rounds_ahead(&mut self, address: Value) -> Option<Operand> {
        let Stride { step, shift } = stride_of(self.function, address)?;
        let is_line = self
            .layout
            .workgroup_size
            .is_none_or(|[_, y, z]| y * z == 1);
        if !is_line || !self.shapes.is_uniform(step) || !self.flow.precedes(step, self.block) {
            return None;
        }
        let step = self.scalar(step);
        let step = self.w.cast("sext", &step, I64);
        let is_short = self.w.compare_to("icmp sge", &step, LONG_STEP >> shift);
        let rounds = self.w.immediate("mul", &step, PREFETCH_ROUNDS << shift);
        Some(
            self.w
                .select(&is_short, &I64.constant(LATER_WAVES), &rounds),
        )
    }
}

/// Whether `address` moves by at most a cache line in each round of its loop.
pub(super) fn creeps(function: &Function, address: Value) -> bool {
    stride_of(function, address).is_some_and(|Stride { step, shift }| {
        let step = function.constant(step).map(|step| i64::from(step as i32));
        step.is_some_and(|step| step.abs() << shift <= 64)
    })
}

/// How many operations the search goes back through.
const REACH: u32 = 8;

/// A value's change from one round to the next: `step`, shifted left by `shift`.
#[derive(Clone, Copy)]
struct Stride {
    step: Value,
    shift: i64,
}

fn stride_of(function: &Function, value: Value) -> Option<Stride> {
    search(function, value, REACH).filter(|stride| (0..16).contains(&stride.shift))
}

fn search(function: &Function, value: Value, reach: u32) -> Option<Stride> {
    let inst = &function[value];
    let shifted = |operand: usize, by: i64| {
        let stride = search(function, inst.args[operand], reach.checked_sub(1)?)?;
        Some(Stride {
            shift: stride.shift + by,
            ..stride
        })
    };
    let count = || {
        function
            .constant(inst.args[1])
            .map(|count| (count % 64) as i64)
    };
    match inst.op {
        Op::Phi => {
            inst.args.iter().find_map(
                |&next| match (function[next].op, &function[next].args[..]) {
                    (Op::Add, &[own, step] | &[step, own]) if own == value => {
                        Some(Stride { step, shift: 0 })
                    }
                    _ => None,
                },
            )
        }
        Op::Add => shifted(0, 0).or_else(|| shifted(1, 0)),
        Op::SignExtend | Op::ZeroExtend | Op::Lo => shifted(0, 0),
        Op::Pack => shifted(0, 0).or_else(|| shifted(1, 32)),
        Op::Shl => shifted(0, count()?),
        Op::ShrS | Op::ShrU => shifted(0, -count()?),
        _ => None,
    }
}
