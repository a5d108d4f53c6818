//! Gives a value in the form that its user needs, wherever that user is.
//!
//! Each value is *defined* in the cheapest forms that its shape allows, and any other form is made
//! on demand. A use on the far side of a stop reads the wave's frame, and only then does the
//! definition gain a store, so nothing is saved that is not needed, or saved twice.

use super::emit::Emitter;
use super::llvm::{Element, I1, I32, I64, Mark, Operand, Ty};
use super::shape::{Linear, Shape};
use crate::ir::{Block, Op, Type, Value};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(super) enum Form {
    Vector,
    /// The first lane of one part. A uniform value is its own base 0.
    Base(u8),
    /// Whether a root's guard holds, along with all that it depends on.
    Holds,
    /// How far a root's lanes are from where its offsets say.
    Deviation,
    /// One element of a load: a scalar if the load is uniform, and a vector otherwise.
    Field(u8),
}

type Key = (Value, Form);

#[derive(Clone)]
struct Definition {
    operand: Operand,
    /// `None` for one in the prologue, which is good everywhere.
    place: Option<(Block, Mark)>,
    frame_offset: Option<i64>,
}

#[derive(Default)]
pub(super) struct Values {
    definitions: FxHashMap<Key, Definition>,
    made: FxHashMap<Key, (Operand, Block)>,
    /// What `made` held before each change, for leaving a side path.
    history: Vec<(Key, Option<(Operand, Block)>)>,
    /// The bytes of scalars, below the frame pointer, and of vectors, above it.
    pub frame: (usize, usize),
}

impl Values {
    /// Its offset in the frame.
    pub fn new_slot(&mut self, ty: Ty) -> i64 {
        let bytes = ty.bits().div_ceil(8) as usize * ty.count();
        let (scalars, vectors) = &mut self.frame;
        let used = if ty.lanes.is_some() { vectors } else { scalars };
        *used = used.next_multiple_of(bytes.min(64)) + bytes;
        match ty.lanes {
            Some(_) => (*used - bytes) as i64,
            None => -(*used as i64),
        }
    }
}

pub(super) fn scalar_type(ty: Type) -> Ty {
    Ty::scalar(if ty.is_float() {
        Element::Float(ty.bits())
    } else {
        Element::Int(ty.bits())
    })
}

impl Emitter<'_> {
    /// Records a definition that has just been written.
    pub fn define(&mut self, value: Value, form: Form, operand: Operand) {
        let place = Some((self.block, self.w.mark()));
        self.values.definitions.insert(
            (value, form),
            Definition {
                operand,
                place,
                frame_offset: None,
            },
        );
    }

    /// Records a uniform value that has been written in the prologue.
    pub fn define_everywhere(&mut self, value: Value, operand: Operand) {
        self.values.definitions.insert(
            (value, Form::Base(0)),
            Definition {
                operand,
                place: None,
                frame_offset: None,
            },
        );
    }

    pub fn is_defined_everywhere(&self, value: Value) -> bool {
        let definition = self.values.definitions.get(&(value, Form::Base(0)));
        self.function.constant(value).is_some()
            || definition.is_some_and(|definition| definition.place.is_none())
    }

    /// Writes a side path, whose values the code after it cannot use.
    pub fn aside<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.values.history.len();
        let result = write(self);
        for (key, before) in self.values.history.drain(start..).rev() {
            match before {
                Some(before) => self.values.made.insert(key, before),
                None => self.values.made.remove(&key),
            };
        }
        result
    }

    pub fn scalar(&mut self, value: Value) -> Operand {
        self.get(value, Form::Base(0))
    }

    pub fn vector(&mut self, value: Value) -> Operand {
        self.get(value, Form::Vector)
    }

    /// One lane of a value that is not varying. It is right only while the value's guard holds.
    pub fn lane(&mut self, value: Value, lane: usize) -> Operand {
        let Shape::Linear(linear) = &self.shapes[value] else {
            return self.scalar(value);
        };
        let base = self.get(value, Form::Base((lane / linear.part_length()) as u8));
        self.w.immediate("add", &base, linear.offsets[lane] as u64)
    }

    /// Whether the lanes of a guarded value are where its offsets say.
    pub fn holds(&mut self, value: Value) -> Option<Operand> {
        self.shapes
            .root(value)
            .map(|root| self.get(root, Form::Holds))
    }

    /// A form of `value` as the phi `like` needs it.
    pub fn incoming(&mut self, value: Value, form: Form, like: Value) -> Operand {
        let ty = scalar_type(self.function[like].ty);
        match (form, &self.shapes[like]) {
            (Form::Base(part), Shape::Linear(linear)) => {
                self.lane(value, usize::from(part) * linear.part_length())
            }
            (Form::Holds, _) => self.holds(value).unwrap_or(I1.constant(1)),
            (Form::Deviation, _) => match self.shapes.root(value) {
                Some(root) => self.get(root, Form::Deviation),
                None => ty.times(self.layout.lanes).constant(0),
            },
            _ => self.get(value, form),
        }
    }

    pub fn get(&mut self, value: Value, form: Form) -> Operand {
        let key = (value, form);
        if let Some(operand) = self.at_hand(key) {
            return operand;
        }
        let operand = if let Some(slot) = self.accumulators.slot(self.function, value) {
            let ty = scalar_type(self.function[value].ty).times(self.layout.lanes);
            let pointer = self.schedule.frame(&mut self.w, slot);
            self.w.load_in_place(ty, &pointer)
        } else if self.values.definitions.contains_key(&key) {
            self.restore(key)
        } else {
            self.make(value, form)
        };
        let before = self.values.made.insert(key, (operand.clone(), self.block));
        self.values.history.push((key, before));
        operand
    }

    /// Puts each value in its slot of the frame, as if all at once.
    pub fn move_to_slots(&mut self, moves: impl IntoIterator<Item = (i64, Value)>) {
        let (accumulators, function) = (self.accumulators, self.function);
        let mut moves = Vec::from_iter(moves);
        moves.retain(|&(slot, value)| accumulators.slot(function, value) != Some(slot));
        let written = FxHashSet::from_iter(moves.iter().map(|&(slot, _)| slot));
        for &(_, value) in &moves {
            if (accumulators.slot(function, value)).is_some_and(|it| written.contains(&it)) {
                self.vector(value);
            }
        }
        for (slot, value) in moves {
            let vector = self.vector(value);
            let pointer = self.schedule.frame(&mut self.w, slot);
            self.w.store_in_place(&vector, &pointer);
        }
    }

    fn at_hand(&self, key: Key) -> Option<Operand> {
        let reaches = |block: Block| self.flow.runs_on(block, self.block);
        let defined = self
            .values
            .definitions
            .get(&key)
            .filter(|defined| defined.place.is_none_or(|(block, _)| reaches(block)));
        let made = || {
            self.values
                .made
                .get(&key)
                .filter(|(_, block)| reaches(*block))
                .map(|(operand, _)| operand)
        };
        defined
            .map(|defined| &defined.operand)
            .or_else(made)
            .cloned()
    }

    fn restore(&mut self, key: Key) -> Operand {
        let Definition {
            operand,
            place,
            frame_offset,
        } = self.values.definitions[&key].clone();
        let ty = operand.ty;
        let is_mask = ty.bits() == 1 && ty.lanes.is_some();
        let stored = if is_mask {
            Ty::int(ty.count() as u32)
        } else {
            ty
        };
        let offset = frame_offset.unwrap_or_else(|| {
            let offset = self.values.new_slot(stored);
            (self.values.definitions.entry(key)).and_modify(|it| it.frame_offset = Some(offset));
            if let Some((_, mark)) = place {
                let back = self.w.go_to(mark);
                let pointer = self.schedule.frame(&mut self.w, offset);
                let bits = self.w.reinterpret(&operand, stored);
                self.w.store(&bits, &pointer);
                self.w.go_to(back);
            }
            offset
        });
        let pointer = self.schedule.frame(&mut self.w, offset);
        let bits = self.w.load(stored, &pointer);
        self.w.reinterpret(&bits, ty)
    }

    fn make(&mut self, value: Value, form: Form) -> Operand {
        let inst = &self.function[value];
        match (form, inst.op, &self.shapes[value]) {
            (Form::Base(_), Op::Const(bits), _) => scalar_type(inst.ty).constant(bits),
            (Form::Base(_), Op::Undef, _) => scalar_type(inst.ty).constant(0),
            (Form::Base(part), Op::Input(input), _) => {
                let length = self
                    .shapes
                    .linear(value)
                    .map_or(0, |linear| linear.part_length());
                self.schedule
                    .input(&mut self.w, input, Some(usize::from(part) * length))
            }
            (Form::Vector, Op::Input(input), Shape::Varying) => {
                self.schedule.input(&mut self.w, input, None)
            }
            (Form::Vector, _, Shape::Uniform) => {
                let scalar = self.scalar(value);
                self.w.splat(&scalar, self.layout.lanes)
            }
            (Form::Vector, _, Shape::Linear(linear)) => self.vector_of_linear(value, linear),
            (Form::Deviation, _, Shape::Linear(linear)) => {
                let (actual, expected) = (self.vector(value), self.spread_bases(value, linear));
                self.w.binary("sub", &actual, &expected)
            }
            _ => unreachable!("{value} is used as {form:?} before its definition"),
        }
    }

    fn vector_of_linear(&mut self, value: Value, linear: &Linear) -> Operand {
        let inst = &self.function[value];
        let is_ready = |&arg: &Value| {
            self.shapes.is_uniform(arg) || self.at_hand((arg, Form::Vector)).is_some()
        };
        let is_operation = !matches!(inst.op, Op::Phi | Op::Input(_));
        // From the operands' vectors is cheaper than from several bases, but keeps those alive.
        let from_operands = match linear.root {
            Some(root) => {
                root == value || inst.args.contains(&root) || inst.args.iter().all(is_ready)
            }
            None => linear.parts > 1 && inst.args.iter().all(is_ready),
        };
        if is_operation && from_operands {
            return self.operate_on_vectors(value);
        }
        let expected = self.spread_bases(value, linear);
        let Some(root) = linear.root else {
            return expected;
        };
        let deviation = self.get(root, Form::Deviation);
        self.w.binary("add", &expected, &deviation)
    }

    /// The vector that a value's bases and offsets describe.
    fn spread_bases(&mut self, value: Value, linear: &Linear) -> Operand {
        let spread = |part: usize| {
            let base = self.get(value, Form::Base(part as u8));
            self.w.splat(&base, linear.part_length())
        };
        let parts: Vec<_> = (0..linear.parts).map(spread).collect();
        let bases = self.w.concat(&parts);
        if linear.is_flat() {
            return bases;
        }
        self.w.binary(
            "add",
            &bases,
            &bases
                .ty
                .constants(linear.offsets.iter().map(|&offset| offset as u64)),
        )
    }

    /// One word of a wide load, whose fields may be pairs of words.
    pub fn word(&mut self, load: Value, index: u8) -> Operand {
        if !self.paired_loads.contains(&load) {
            return self.get(load, Form::Field(index));
        }
        let pair = self.get(load, Form::Field(index / 2));
        debug_assert_eq!(pair.ty.one(), I64);
        let word = self.w.immediate("lshr", &pair, 32 * u64::from(index % 2));
        self.w.resize(&word, I32)
    }
}
