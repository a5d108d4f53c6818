//! The low word of an address as a sum of terms, which shows how it differs between a wave's lanes.
//!
//! Sums wrap at 2^32. That is exact for the low word of a wider sum, whatever was extended on the
//! way, and addresses whose low words are apart are apart.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::{KnownBits, Uniformity};
use crate::Context;
use crate::ir::{Function, Input, Op, Type, Value, evaluate};

/// How far an address is followed back. What lies beyond is an unknown term.
const MAX_DEPTH: u32 = 40;
/// A sum with more terms than this is one unknown term.
const MAX_TERMS: usize = 12;

/// A constant for each thread of the workgroup, or one for them all.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PerThread(Rc<[u32]>);

impl PerThread {
    pub fn all(constant: u32) -> Self {
        PerThread(Rc::new([constant]))
    }

    fn from_fn(threads: usize, of: impl FnMut(usize) -> u32) -> Self {
        let constants: Rc<[u32]> = (0..threads).map(of).collect();
        match constants.iter().all(|&it| it == constants[0]) {
            true => Self::all(constants[0]),
            false => PerThread(constants),
        }
    }

    pub fn at(&self, thread: usize) -> u32 {
        self.0[thread.min(self.0.len() - 1)]
    }

    fn zip(&self, other: &Self, combine: fn(u32, u32) -> u32) -> Self {
        let threads = self.0.len().max(other.0.len());
        Self::from_fn(threads, |thread| combine(self.at(thread), other.at(thread)))
    }

    fn is_zero(&self) -> bool {
        *self.0 == [0]
    }

    pub fn is_wave_uniform(&self, wave_size: usize) -> bool {
        let mut waves = self.0.chunks(wave_size);
        waves.all(|wave| wave.iter().all(|&it| it == wave[0]))
    }

    pub fn trailing_zeros(&self) -> u32 {
        self.0.iter().fold(0, |all, it| all | it).trailing_zeros()
    }
}

/// A number that is known only at run time.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Unknown {
    /// It is this value, or the part of it that the other terms leave over.
    pub value: Value,
    pub trailing_zeros: u32,
    pub is_wave_uniform: bool,
}

/// `constant + ids + Σ unknown × factor`.
#[derive(Clone)]
pub(super) struct Form {
    pub constant: u32,
    pub ids: PerThread,
    pub terms: Vec<(Unknown, PerThread)>,
}

impl Form {
    fn constant(constant: u32) -> Self {
        Form {
            constant,
            ids: PerThread::all(0),
            terms: Vec::new(),
        }
    }

    fn of_ids(ids: PerThread) -> Self {
        let constant = ids.at(0);
        Form {
            constant,
            ids: ids.zip(&PerThread::all(constant), u32::wrapping_sub),
            terms: Vec::new(),
        }
    }

    /// All but the terms.
    fn known_part(&self) -> PerThread {
        (self.ids).zip(&PerThread::all(self.constant), u32::wrapping_add)
    }

    fn plus_term(mut self, unknown: Unknown, factor: PerThread) -> Self {
        match self.terms.iter_mut().find(|term| term.0 == unknown) {
            Some(term) => term.1 = term.1.zip(&factor, u32::wrapping_add),
            None => self.terms.push((unknown, factor)),
        }
        self.terms.retain(|term| !term.1.is_zero());
        self
    }

    fn plus(mut self, other: Form) -> Self {
        self.constant = self.constant.wrapping_add(other.constant);
        if !other.ids.is_zero() {
            self.ids = self.ids.zip(&other.ids, u32::wrapping_add);
        }
        (other.terms.into_iter()).fold(self, |sum, (unknown, by)| sum.plus_term(unknown, by))
    }

    fn scaled(&self, by: &PerThread) -> Self {
        let known = Form::of_ids(self.known_part().zip(by, u32::wrapping_mul));
        self.terms.iter().fold(known, |sum, (unknown, factor)| {
            sum.plus_term(*unknown, factor.zip(by, u32::wrapping_mul))
        })
    }

    /// Of the sum of the terms.
    fn trailing_zeros(&self) -> u32 {
        let terms = self.terms.iter();
        let zeros = terms.map(|(unknown, by)| unknown.trailing_zeros + by.trailing_zeros());
        zeros.fold(u32::BITS, u32::min)
    }
}

/// The forms of a function's integers, each worked out when it is first asked for.
pub(super) struct LinearForms<'a> {
    function: &'a Function,
    known: Rc<KnownBits>,
    uniformity: Uniformity,
    workgroup_size: Option<[u32; 3]>,
    forms: FxHashMap<Value, Form>,
}

impl<'a> LinearForms<'a> {
    pub fn new(cx: &'a Context) -> Self {
        let mut this = LinearForms {
            function: cx.function(),
            known: cx.known_bits(),
            uniformity: Uniformity::default(),
            workgroup_size: cx.assumptions.thread_layout(),
            forms: FxHashMap::default(),
        };
        let uniform_axes = [0, 1, 2].map(|axis| {
            (this.ids(Input::LocalId(axis))).is_some_and(|it| it.is_wave_uniform(this.wave_size()))
        });
        this.uniformity = Uniformity::with_uniform_axes(this.function, uniform_axes);
        this
    }

    pub fn wave_size(&self) -> usize {
        self.function.facts.wave_size as usize
    }

    /// How many threads a [`PerThread`] tells apart.
    pub fn threads(&self) -> usize {
        let threads = |size: [u32; 3]| size.into_iter().product::<u32>() as usize;
        self.workgroup_size.map_or(self.wave_size(), threads)
    }

    pub fn of(&mut self, value: Value) -> Form {
        self.within(value, MAX_DEPTH)
    }

    fn within(&mut self, value: Value, depth: u32) -> Form {
        if let Some(form) = self.forms.get(&value) {
            return form.clone();
        }
        let derived = depth.checked_sub(1).and_then(|it| self.derive(value, it));
        let form = (derived.filter(|form| form.terms.len() <= MAX_TERMS))
            .unwrap_or_else(|| self.unknown(value, self.uniformity.is_uniform(value)));
        self.forms.insert(value, form.clone());
        form
    }

    fn unknown(&self, value: Value, is_wave_uniform: bool) -> Form {
        let unknown = Unknown {
            value,
            trailing_zeros: self.known.of(value).trailing_zeros().min(u32::BITS),
            is_wave_uniform,
        };
        Form::constant(0).plus_term(unknown, PerThread::all(1))
    }

    fn derive(&mut self, value: Value, depth: u32) -> Option<Form> {
        let function = self.function;
        let inst = &function[value];
        let args = &inst.args[..];
        let count = || Some(function.constant(args[1])? as u32 % inst.ty.bits());
        let power = |exponent: u32| PerThread::all(1u32.checked_shl(exponent).unwrap_or(0));
        let are_disjoint =
            |known: &KnownBits| known.of(args[0]).max() & known.of(args[1]).max() == 0;
        Some(match inst.op {
            _ if !inst.ty.is_int() => return None,
            Op::Const(bits) => Form::constant(bits as u32),
            Op::Input(input) => Form::of_ids(self.ids(input)?),
            Op::Lo | Op::Pack | Op::ZeroExtend | Op::SignExtend => self.within(args[0], depth),
            Op::Add => (self.within(args[0], depth)).plus(self.within(args[1], depth)),
            Op::Or | Op::Xor if are_disjoint(&self.known) => {
                (self.within(args[0], depth)).plus(self.within(args[1], depth))
            }
            Op::Sub => {
                let negated = (self.within(args[1], depth)).scaled(&PerThread::all(u32::MAX));
                self.within(args[0], depth).plus(negated)
            }
            Op::Shl if let Some(count) = count() => {
                self.within(args[0], depth).scaled(&power(count))
            }
            Op::Mul => {
                let factors = [args[0], args[1]].map(|arg| self.within(arg, depth));
                self.product(value, factors)?
            }
            Op::Phi if !self.uniformity.is_uniform(value) => self.induction(value, depth)?,
            _ if inst.ty == Type::I32 && inst.op.is_pure() && !inst.op.is_cross_lane() => {
                self.function_of_ids(value, depth)?
            }
            _ => return None,
        })
    }

    fn ids(&self, input: Input) -> Option<PerThread> {
        let (divisor, modulus) = match input {
            Input::LaneId => (1, self.wave_size()),
            Input::LocalId(axis) => {
                let size = self.workgroup_size?.map(|extent| extent as usize);
                (
                    size[..axis.into()].iter().product(),
                    size[usize::from(axis)],
                )
            }
            _ => return None,
        };
        Some(PerThread::from_fn(self.threads(), |thread| {
            (thread / divisor % modulus) as u32
        }))
    }

    fn has_uniform_terms(&self, form: &Form) -> bool {
        let mut terms = form.terms.iter();
        terms.all(|(unknown, by)| unknown.is_wave_uniform && by.is_wave_uniform(self.wave_size()))
    }

    /// The product of the two sums of terms becomes one new unknown.
    fn product(&self, value: Value, [a, b]: [Form; 2]) -> Option<Form> {
        let terms_of_b = Form {
            terms: b.terms.clone(),
            ..Form::constant(0)
        };
        let linear = (a.scaled(&b.known_part())).plus(terms_of_b.scaled(&a.known_part()));
        if a.terms.is_empty() || b.terms.is_empty() {
            return Some(linear);
        }
        let rest = Unknown {
            value,
            trailing_zeros: (a.trailing_zeros() + b.trailing_zeros()).min(u32::BITS),
            is_wave_uniform: self.has_uniform_terms(&a) && self.has_uniform_terms(&b),
        };
        Some(linear.plus_term(rest, PerThread::all(1)))
    }

    /// A counter is its start, plus the sum of the steps so far.
    fn induction(&mut self, phi: Value, depth: u32) -> Option<Form> {
        let [start, next] = self.function.operands(phi, Op::Phi)?;
        let step = self.function.partner(next, Op::Add, |it| it == phi)?;
        let steps = Unknown {
            value: phi,
            trailing_zeros: self.known.of(step).trailing_zeros().min(u32::BITS),
            is_wave_uniform: self.uniformity.is_uniform(step),
        };
        Some(
            self.within(start, depth)
                .plus_term(steps, PerThread::all(1)),
        )
    }

    /// Evaluates an operation for each thread, where its operands' terms cannot matter.
    fn function_of_ids(&mut self, value: Value, depth: u32) -> Option<Form> {
        let function = self.function;
        let inst = &function[value];
        if inst.args.is_empty() || inst.args.iter().any(|&arg| function[arg].ty != Type::I32) {
            return None;
        }
        let operands = Vec::from_iter(inst.args.iter().map(|&arg| self.within(arg, depth)));
        let tables = Vec::from_iter(operands.iter().map(Form::known_part));
        let threads = tables.iter().map(|table| table.0.len()).max()?;
        let result = |thread: usize| {
            let args = Vec::from_iter(tables.iter().map(|table| table.at(thread).into()));
            evaluate(inst.op, Type::I32, Type::I32, &args).map(|bits| bits as u32)
        };
        let results: Vec<_> = (0..threads).map(result).collect::<Option<_>>()?;
        let results = PerThread::from_fn(threads, |thread| results[thread]);
        if operands.iter().all(|form| form.terms.is_empty()) {
            return Some(Form::of_ids(results));
        }
        // A global id's lane, and its wave.
        let (constant, zeros) = (
            function.constant(*inst.args.get(1)?)?,
            operands[0].trailing_zeros(),
        );
        match inst.op {
            Op::And if constant >> zeros == 0 => Some(Form::of_ids(results)),
            Op::ShrU | Op::ShrS if constant <= zeros.into() => {
                let is_uniform = results.is_wave_uniform(self.wave_size());
                (is_uniform && self.has_uniform_terms(&operands[0]))
                    .then(|| self.unknown(value, true))
            }
            _ => None,
        }
    }
}
