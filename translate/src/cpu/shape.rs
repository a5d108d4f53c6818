//! Finds the values whose lanes differ by constants, so that scalars can stand for them.
//!
//! A [`Linear`] value's lanes are cut into equal *parts*. Each lane is the first lane of its part,
//! the *base*, plus a constant offset. So a base is always the same operation on scalars. Some
//! operations keep that form only if a [`Guard`] on the bases holds, which is tested as the kernel
//! runs; a value that depends on one is *guarded*.

use super::bits;
use super::layout::Layout;
use super::rules::{self, Guard};
use crate::analysis::KnownBits;
use crate::ir::{Bits, Function, Input, Op, Space, Type, Value};
use smallvec::SmallVec;
use std::ops::Index;
use std::rc::Rc;

/// More parts than this, or shorter ones, cost more as scalars than they save.
pub(super) const MAX_PARTS: usize = 8;
pub(super) const MIN_PART: usize = 4;

/// Joining more scalars than this into a mask takes longer than comparing vectors.
const MAX_MASK_PARTS: usize = 2;

/// Bounds the code that recomputes a guarded value when its guard fails.
const MAX_DEPTH: u8 = 12;

#[derive(Clone, PartialEq, Debug)]
pub(super) struct Linear {
    pub parts: usize,
    /// For each lane, extended from the value's type by its sign.
    pub offsets: Rc<[i64]>,
    /// The bits that can be set in a base.
    pub base_bits: u64,
    /// If guarded, the value whose guard decides. When that fails, both stray from their offsets
    /// by the same amounts, so a loop that advances an address carries only the scalars.
    pub root: Option<Value>,
    /// The length of the longest chain of roots that leads here.
    pub depth: u8,
    /// What this operation asks of its operands.
    pub guards: SmallVec<[Guard; 2]>,
}

impl Linear {
    pub fn new(parts: usize, offsets: Rc<[i64]>, base_bits: u64) -> Linear {
        Linear {
            parts,
            offsets,
            base_bits,
            root: None,
            depth: 0,
            guards: SmallVec::new(),
        }
    }

    pub fn part_length(&self) -> usize {
        self.offsets.len() / self.parts
    }

    /// Whether the lanes of each part are equal.
    pub fn is_flat(&self) -> bool {
        self.offsets.iter().all(|&offset| offset == 0)
    }

    /// The same value in more parts.
    pub fn refined(&self, parts: usize, ty: Type) -> Linear {
        if parts == self.parts {
            return self.clone();
        }
        let length = self.offsets.len() / parts;
        let first = |lane: usize| self.offsets[lane - lane % length];
        let moved = self
            .offsets
            .iter()
            .step_by(length)
            .fold(0, |bits, &offset| bits | offset as u64);
        let offsets = self.offsets.iter().enumerate();
        Linear {
            parts,
            offsets: offsets
                .map(|(lane, offset)| wrap(offset.wrapping_sub(first(lane)), ty))
                .collect(),
            base_bits: bits::of_sum(self.base_bits, moved & ty.ones()) & ty.ones(),
            ..self.clone()
        }
    }
}

/// An offset, modulo the width of `ty`.
pub(super) fn wrap(offset: i64, ty: Type) -> i64 {
    if ty == Type::I64 {
        offset
    } else {
        (offset as i32).into()
    }
}

#[derive(Clone, PartialEq, Debug)]
pub(super) enum Shape {
    /// Not reached by the analysis yet.
    Unknown,
    Uniform,
    Linear(Linear),
    Varying,
}

pub(super) struct Shapes {
    shapes: Vec<Shape>,
    /// They hold in every lane, whether or not guards do.
    known: KnownBits,
    layout: Layout,
    zeros: Rc<[i64]>,
}

impl Index<Value> for Shapes {
    type Output = Shape;
    fn index(&self, value: Value) -> &Shape {
        &self.shapes[value.index()]
    }
}

impl Shapes {
    /// The blocks of `function` are in reverse postorder.
    pub fn new(function: &Function, layout: Layout) -> Shapes {
        let known = KnownBits::as_generated(function, |op| match op {
            Op::Input(Input::LaneId) => Some(Bits::among(layout.lanes as u64 - 1)),
            Op::Input(Input::LocalId(axis)) => (layout.ids(axis.into()))
                .map(|ids| Bits::among(ids.iter().fold(0, |bits, id| bits | id))),
            _ => None,
        });
        let mut this = Shapes {
            shapes: vec![Shape::Unknown; function.insts.len()],
            known,
            layout,
            zeros: vec![0; layout.lanes].into(),
        };
        while function.values().fold(false, |changed, value| {
            this.update_shape(function, value) | changed
        }) {}
        this
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        matches!(self[value], Shape::Uniform)
    }

    /// The bits that can be set in any lane.
    pub fn bits(&self, value: Value) -> u64 {
        self.known.of(value).max()
    }

    /// A value that is not varying, as a linear one.
    pub fn linear(&self, value: Value) -> Option<Linear> {
        match &self[value] {
            Shape::Uniform => Some(Linear::new(1, self.zeros.clone(), self.bits(value))),
            Shape::Linear(linear) => Some(linear.clone()),
            Shape::Unknown | Shape::Varying => None,
        }
    }

    /// The number of accesses whose addresses are varying.
    pub fn scattered_accesses(&self, function: &Function) -> usize {
        let accesses = function
            .values()
            .map(|value| &function[value])
            .filter(|inst| inst.op.space().is_some());
        accesses
            .filter(|inst| self[inst.args[1]] == Shape::Varying)
            .count()
    }

    pub fn root(&self, value: Value) -> Option<Value> {
        match &self[value] {
            Shape::Linear(linear) => linear.root,
            _ => None,
        }
    }

    fn update_shape(&mut self, function: &Function, value: Value) -> bool {
        if matches!(self[value], Shape::Varying) {
            return false;
        }
        let shape = match self.infer(function, value) {
            Shape::Linear(linear) if linear.depth > MAX_DEPTH => Shape::Varying,
            Shape::Linear(linear)
                if function[value].ty == Type::Bool && linear.parts > MAX_MASK_PARTS =>
            {
                Shape::Varying
            }
            Shape::Linear(linear)
                if linear.parts == 1 && linear.root.is_none() && linear.is_flat() =>
            {
                Shape::Uniform
            }
            shape => shape,
        };
        let changed = shape != self[value];
        self.shapes[value.index()] = shape;
        changed
    }

    fn infer(&self, function: &Function, value: Value) -> Shape {
        let inst = &function[value];
        let uniform_if = |uniform: bool| {
            if uniform {
                Shape::Uniform
            } else {
                Shape::Varying
            }
        };
        match inst.op {
            Op::Phi => self.of_phi(function, value).unwrap_or(Shape::Varying),
            Op::Input(Input::LocalId(axis)) => self.of_lanes(self.layout.ids(axis.into())),
            Op::Input(Input::LaneId) => {
                self.of_lanes(Some((0..self.layout.lanes as u64).collect()))
            }
            Op::Input(Input::LaneLive) => uniform_if(
                self.layout
                    .threads()
                    .is_some_and(|threads| threads.is_multiple_of(self.layout.lanes)),
            ),
            Op::Ballot | Op::Any | Op::ReadLane | Op::ReadFirstLane => Shape::Uniform,
            Op::LaneBit | Op::Atomic(..) | Op::Store(_) | Op::Probe(_) | Op::Matrix(_) => {
                Shape::Varying
            }
            Op::Shuffle => uniform_if(self.is_uniform(inst.args[0])),
            Op::Load(access) => {
                uniform_if(access.space != Space::Private && self.is_uniform(inst.args[1]))
            }
            _ if inst.args.iter().all(|&arg| self.is_uniform(arg)) => Shape::Uniform,
            _ if inst.ty.is_float() => Shape::Varying,
            _ => self
                .of_operation(function, value)
                .map_or(Shape::Varying, Shape::Linear),
        }
    }

    /// The numbers of parts to try, fewest first.
    fn part_counts(&self, least: usize) -> impl Iterator<Item = usize> + use<> {
        let most = (self.layout.lanes / MIN_PART).clamp(1, MAX_PARTS);
        std::iter::successors(Some(least), |parts| Some(2 * parts))
            .take_while(move |&parts| parts <= most)
    }

    /// The shape of a value that is known for each lane of each wave.
    fn of_lanes(&self, values: Option<Vec<u64>>) -> Shape {
        let Some(values) = values else {
            return Shape::Varying;
        };
        let lanes = self.layout.lanes;
        let fit = |parts: usize| {
            let length = lanes / parts;
            let offset = |at: usize| values[at] as i64 - values[at - at % length] as i64;
            let base_bits = values
                .iter()
                .step_by(length)
                .fold(0, |bits, base| bits | base);
            (0..values.len())
                .all(|at| offset(at) == offset(at % lanes))
                .then(|| Linear::new(parts, (0..lanes).map(offset).collect(), base_bits))
        };
        self.part_counts(1)
            .find_map(fit)
            .map_or(Shape::Varying, Shape::Linear)
    }

    fn of_operation(&self, function: &Function, value: Value) -> Option<Linear> {
        let inst = &function[value];
        let operands: Vec<Linear> = inst
            .args
            .iter()
            .map(|&arg| self.linear(arg))
            .collect::<Option<_>>()?;
        let least = operands.iter().map(|operand| operand.parts).max()?;
        let mut result = self.part_counts(least).find_map(|parts| {
            let refine = |(operand, &arg): (&Linear, &Value)| {
                let mut operand = operand.refined(parts, function[arg].ty);
                operand.base_bits &= self.bits(arg);
                operand
            };
            let operands: Vec<_> = operands.iter().zip(&inst.args).map(refine).collect();
            rules::apply(function, value, &operands, self)
        })?;
        let guarded: SmallVec<[usize; 3]> = (0..operands.len())
            .filter(|&at| operands[at].root.is_some())
            .collect();
        result.depth = operands.iter().map(|operand| operand.depth).max()?;
        match (inst.op, &guarded[..]) {
            (_, []) if result.guards.is_empty() => {}
            (Op::Add, &[only]) | (Op::Sub, &[only @ 0]) => result.root = operands[only].root,
            _ => (result.root, result.depth) = (Some(value), result.depth + 1),
        }
        Some(result)
    }

    fn of_phi(&self, function: &Function, phi: Value) -> Option<Shape> {
        let (inst, before) = (&function[phi], self.linear(phi));
        let known = || {
            inst.args
                .iter()
                .copied()
                .filter(|&arg| !matches!(self[arg], Shape::Unknown))
        };
        if known().all(|arg| self.is_uniform(arg)) && !matches!(self[phi], Shape::Linear(_)) {
            return Some(Shape::Uniform);
        }
        // An undefined operand can have whatever offsets the others have.
        let is_defined = |&arg: &Value| function[arg].op != Op::Undef;
        let mut operands: Vec<Linear> = known()
            .filter(is_defined)
            .map(|arg| self.linear(arg))
            .collect::<Option<_>>()?;
        // Meeting the earlier result too means that a phi only ever loses, so the analysis ends.
        let before = before.filter(|_| matches!(self[phi], Shape::Linear(_)));
        operands.extend(before.clone());
        let least = operands.iter().map(|operand| operand.parts).max()?;
        let operands = self.part_counts(least).find_map(|parts| {
            let refined: Vec<_> = operands
                .iter()
                .map(|operand| operand.refined(parts, inst.ty))
                .collect();
            refined
                .iter()
                .all(|operand| operand.offsets == refined[0].offsets)
                .then_some(refined)
        })?;
        let incoming = operands
            .iter()
            .fold(0, |bits, operand| bits | operand.base_bits);
        let base_bits =
            bits::of_phi(before.as_ref().map(|before| before.base_bits), incoming) & inst.ty.ones();
        let mut result = Linear::new(operands[0].parts, operands[0].offsets.clone(), base_bits);
        let mut roots = known()
            .map(|arg| self.root(arg))
            .chain(before.map(|before| before.root));
        let first = roots.next()?;
        if roots.all(|root| root == first) && first != Some(phi) {
            result.root = first;
            result.depth = operands.iter().map(|operand| operand.depth).max()?;
        } else {
            result.root = Some(phi);
        }
        (inst.ty != Type::Bool || result.root.is_none()).then_some(Shape::Linear(result))
    }
}
