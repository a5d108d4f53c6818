//! Sums and products that keep denormals on a device that may not, at little cost where there are none.
//!
//! A run of arithmetic is done with the device's own instructions. A few of its values are tested
//! for being tiny, chosen so that the run can meet no denormal if none is. Otherwise the run is
//! done again by a loop that makes one more result exact in each round, so that a whole run needs
//! one branch and one copy of the exact multiply-add. If a closer look shows that no step met a
//! denormal after all, the loop starts at its last round.

use super::emit::{Emitter, scalar};
use super::float::Denormals;
use super::module::{Pointer, Ty, Val, Vals};
use crate::analysis::{Bound, least_beside_constant};
use crate::ir::{Approx, FloatFormat, Function, Inst, Op, Type, Value};
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};
use std::collections::BTreeMap;

/// The loop's time grows with the square of a run's steps, and the driver's with the number of runs.
const MAX_STEPS: u32 = 32;

/// Instructions of one block that wait to be emitted together: the steps, and what uses their results.
#[derive(Default)]
pub(super) struct Run {
    values: Vec<Value>,
    /// The sums and products that may meet a denormal, each part apart.
    steps: u32,
}

/// An operand, and the exponent below which it is too small, unless it is zero.
type Test = (Value, i32);

/// What to test so that the sum or product `inst` neither reads nor makes a denormal.
fn tests_for(
    function: &Function,
    inst: &Inst,
    bound: impl Fn(Value) -> Bound,
) -> SmallVec<[Test; 4]> {
    let format = FloatFormat::of(inst.ty);
    let (normal, digits) = (format.min_exponent(), format.fraction_bits);
    let (factors, terms) = match inst.op {
        Op::FAdd | Op::FSub => inst.args.split_at(0),
        Op::FMul | Op::Fma => inst.args.split_at(2),
        _ => return smallvec![],
    };
    let mut tests: SmallVec<[Test; 4]> = factors.iter().map(|&factor| (factor, normal)).collect();
    let is_absorbed = least_beside_constant(function, inst).is_some_and(|least| least >= normal);
    if !is_absorbed {
        let is_fine = |&&term: &&Value| bound(term).unit < normal;
        tests.extend((terms.iter().filter(is_fine)).map(|&term| (term, normal + digits)));
    }
    if let (&[a, b], false) = (factors, is_absorbed) {
        // A sum can cancel all but a product's last digit, so there the factors' last digits count.
        let slack = if terms.is_empty() { 0 } else { digits };
        let size = |bound: Bound| if slack == 0 { bound.least } else { bound.unit };
        let mut factors = [a, b].map(|x| (function.constant(x).is_some(), size(bound(x)), x));
        factors.sort();
        let [(_, other_size, other), (is_constant, mut known_size, known)] = factors;
        if known_size + other_size < normal {
            if !is_constant && known_size < normal / 2 {
                known_size = normal / 2;
                tests.push((known, known_size + slack));
            }
            tests.push((other, normal - known_size + slack));
        }
    }
    tests.retain(|&mut (value, least)| bound(value).least < least);
    tests
}

impl Emitter<'_> {
    /// Adds `value` to the run if it belongs there, or else ends the run if `value` needs its results.
    pub fn joins_run(&mut self, value: Value) -> bool {
        let inst = &self.function[value];
        let is_step = self.is_step(value);
        if !is_step && !inst.args.iter().any(|arg| self.run.values.contains(arg)) {
            return false;
        }
        let has_branch = match inst.op {
            Op::Approx(function) => {
                matches!(function, Approx::SinTurns | Approx::Sqrt) || inst.ty == Type::F64
            }
            op => matches!(op, Op::FDiv | Op::Sqrt),
        };
        if has_branch || !inst.op.is_pure() || inst.op.is_cross_lane() {
            self.end_run();
            return false;
        }
        if self.waits_for_batch(value) {
            self.flush();
        }
        self.run.values.push(value);
        self.run.steps += if is_step { self.part_count(value) } else { 0 };
        if self.run.steps >= MAX_STEPS {
            self.end_run();
        }
        true
    }

    pub fn end_run(&mut self) {
        let (m, run) = (self.module, std::mem::take(&mut self.run));
        if run.values.is_empty() {
            return;
        }
        let fast = self.evaluate(&run, |emitter, value, part| emitter.lanewise(value, part));
        let selection = m.begin_if(self.has_tiny_value(&run));
        let exact = match run.steps {
            1 => self.evaluate(&run, |emitter, value, part| {
                m.fma_keeping_denormals(emitter.fma_operands(value, part))
            }),
            _ => self.evaluate_step_by_step(&run),
        };
        let mut merged = m.end_if(m.begin_else(selection), &exact, &fast).into_iter();
        for value in run.values {
            let parts = merged.by_ref().take(self.part_count(value) as usize);
            self.define(value, parts.collect());
        }
    }

    fn is_step(&self, value: Value) -> bool {
        let inst = &self.function[value];
        let is_flushed = inst.op == Op::Fma && self.target.features.floats(inst.ty).fma_flushes;
        (self.is_emulated(inst.ty) || is_flushed && self.denormals(inst.ty) == Denormals::Kept)
            && !tests_for(self.function, inst, |arg| self.magnitudes.bound(arg)).is_empty()
    }

    pub fn is_emulated(&self, ty: Type) -> bool {
        ty.is_float() && self.denormals(ty) == Denormals::Emulated
    }

    fn denormals(&self, ty: Type) -> Denormals {
        self.float_mode().denormals(scalar(ty))
    }

    fn fma_operands(&self, value: Value, part: u32) -> [Val; 3] {
        let args = self.function[value].args.iter();
        let args: Vals = args.map(|&arg| self.part(arg, part)).collect();
        self.module.as_fma(self.function[value].op, &args)
    }

    /// Emits the run, with `step` giving each part of each step. Returns the parts of all its values.
    fn evaluate(&mut self, run: &Run, mut step: impl FnMut(&Self, Value, u32) -> Val) -> Vals {
        let mut all = Vals::new();
        for &value in &run.values {
            let is_step = self.is_step(value);
            let parts = (0..self.part_count(value)).map(|part| match is_step {
                true => step(self, value, part),
                false => self.lanewise(value, part),
            });
            self.values[value.index()] = parts.collect();
            all.extend_from_slice(&self.values[value.index()]);
        }
        all
    }

    /// Round `k` evaluates the run from the results so far, and makes that of step `k` exact. The
    /// last round has them all.
    fn evaluate_step_by_step(&mut self, run: &Run) -> Vals {
        let m = self.module;
        let steps = run.values.iter().filter(|&&value| self.is_step(value));
        let results: Vec<Pointer> = (steps.flat_map(|value| &self.values[value.index()]))
            .map(|&fast| {
                let result = m.local(fast.ty.as_int());
                m.set(result, m.bits(fast));
                result
            })
            .collect();
        let counter = m.local(Ty::U32);
        let first_round = m.select(self.has_met_denormal(run), m.u32(0), u64::from(run.steps));
        m.set(counter, first_round);

        let open = m.begin_loop();
        let round = m.get(counter);
        // For each width, the operands of this round's step.
        let mut chosen: SmallVec<[[Val; 3]; 2]> = smallvec![];
        let mut pending = Vec::new();
        let values = self.evaluate(run, |emitter, value, part| {
            let operands = emitter.fma_operands(value, part);
            let (is_due, ty) = (m.equal(round, pending.len() as u64), operands[0].ty);
            match chosen.iter_mut().find(|others| others[0].ty == ty) {
                Some(others) => {
                    *others = [0, 1, 2].map(|i| m.select_bits(is_due, operands[i], others[i]));
                }
                None => chosen.push(operands),
            }
            let so_far = m.get(results[pending.len()]);
            pending.push((is_due, so_far));
            m.bitcast(ty, so_far)
        });
        for operands in chosen {
            let exact = m.bits(m.fma_keeping_denormals(operands));
            let same_width = results.iter().zip(&pending);
            for (&result, &(is_due, so_far)) in same_width.filter(|(it, _)| it.to == exact.ty) {
                m.set(result, m.select(is_due, exact, so_far));
            }
        }
        m.set(counter, m.add(round, 1));
        m.end_loop(open, m.below(round, u64::from(run.steps)));
        values
    }

    /// Whether a test fails, so that the device's results for the run may be wrong.
    fn has_tiny_value(&self, run: &Run) -> Val {
        let function = self.function;
        // What is known of each value once the tests so far have passed.
        let mut known = FxHashMap::<Value, Bound>::default();
        let bound = |known: &FxHashMap<_, _>, value| {
            (known.get(&value).copied()).unwrap_or_else(|| self.magnitudes.bound(value))
        };
        let mut tests = Vec::new();
        for &value in run.values.iter().filter(|&&v| function[v].ty.is_float()) {
            let (inst, format) = (&function[value], FloatFormat::of(function[value].ty));
            if self.is_step(value) {
                for (operand, least) in tests_for(function, inst, |arg| bound(&known, arg)) {
                    let raised = bound(&known, operand).at_least(least, format);
                    known.insert(operand, raised);
                    tests.push((operand, least));
                }
            }
            let result = Bound::of(function, inst, |arg| bound(&known, arg));
            known.insert(value, result);
        }
        self.fails_any(tests)
    }

    /// Whether an operand of a step is a denormal, or a result is one or could have been.
    fn has_met_denormal(&self, run: &Run) -> Val {
        let (m, function) = (self.module, self.function);
        let format = |value: Value| FloatFormat::of(function[value].ty);
        let steps = Vec::from_iter(run.values.iter().copied().filter(|&it| self.is_step(it)));
        let operands = (steps.iter().flat_map(|&step| &function[step].args))
            .filter(|&&arg| !steps.contains(&arg) && self.magnitudes.may_be_denormal(function, arg))
            .map(|&arg| (arg, format(arg).min_exponent()));
        let results = steps.iter().flat_map(|step| &self.values[step.index()]);
        results.fold(self.fails_any(operands), |any, &result| {
            m.or(
                any,
                m.below(m.magnitude(result), result.ty.format().min_normal()),
            )
        })
    }

    fn fails_any(&self, tests: impl IntoIterator<Item = Test>) -> Val {
        let (m, function) = (self.module, self.function);
        let mut strictest = BTreeMap::<Value, i32>::new();
        for (mut value, least) in tests {
            while matches!(function[value].op, Op::FNeg | Op::FAbs) && self.is_local(value) {
                value = function[value].args[0];
            }
            let limit = strictest.entry(value).or_insert(least);
            *limit = least.max(*limit);
        }
        // Twice the bits, less one, has no sign and puts zero above everything.
        let mut minima: Vec<(u64, Val)> = Vec::new();
        for (value, least) in strictest {
            let limit = 2 * FloatFormat::of(function[value].ty).power_of_two(least) - 1;
            for part in 0..self.part_count(value) {
                let key = m.add(m.shl(m.bits(self.part(value, part)), 1), u64::MAX);
                match minima.iter_mut().find(|(other, _)| *other == limit) {
                    Some((_, minimum)) => *minimum = m.min(*minimum, key),
                    None => minima.push((limit, key)),
                }
            }
        }
        let failures = minima.into_iter().map(|(limit, key)| m.below(key, limit));
        failures.fold(m.bool(false), |any, fails| m.or(fails, any))
    }
}
