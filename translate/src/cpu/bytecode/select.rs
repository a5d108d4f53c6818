//! Turns a function into steps of one instruction each, on as many registers as it likes.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use super::{Operation, REGISTER_BYTES, Register, Step};
use crate::Context;
use crate::analysis::Uniformity;
use crate::ir::{Block, FenceKind, Function, Op, Space, Terminator, Type, Value};

type Words = SmallVec<[Register; 2]>;

#[derive(Default)]
pub(super) struct Selected {
    pub steps: Vec<Step>,
    /// Those that are not constants are numbered from zero, in the order of their first writes.
    pub registers: Vec<Register>,
    pub register_count: usize,
    pub constants: Vec<u32>,
}

struct Selector<'a> {
    function: &'a Function,
    uniformity: &'a Uniformity,
    selected: Selected,
    /// The registers of each value. Those that only regroup words share their operands'.
    words: Vec<Words>,
    constants: FxHashMap<u32, Register>,
    /// The jumps whose targets are still the numbers of blocks.
    jumps: Vec<usize>,
}

pub(super) fn instructions(cx: &Context) -> Selected {
    let function = cx.function();
    let mut selector = Selector {
        function,
        uniformity: &cx.active_uniformity(),
        selected: Selected::default(),
        words: vec![Words::new(); function.insts.len()],
        constants: FxHashMap::default(),
        jumps: Vec::new(),
    };
    let is_used = used_values(function);
    let mut starts = vec![0; function.blocks.len()];
    for &block in cx.cfg().order() {
        starts[block.index()] = selector.selected.steps.len() as u32;
        for &value in &function[block].body {
            if is_used[value.index()] || function[value].op.has_effect() {
                selector.words[value.index()] = selector.instruction(value);
            }
        }
        selector.terminator(block);
    }
    for jump in selector.jumps {
        if let Some(to) = selector.selected.steps[jump].target_mut() {
            *to = starts[*to as usize];
        }
    }
    selector.selected
}

/// The address of an access, as another and a constant.
fn split_address(function: &Function, access: Value) -> (Value, u32) {
    let (space, address) = (function[access].op.space(), function[access].args[1]);
    if space != Some(Space::Global) {
        let (base, offset) = function.split_offset(address);
        return (base, offset as u32);
    }
    let (base, displacement) = function.split_displacement(address);
    (base, displacement as u32)
}

/// All but the sums that only accesses use, which add their own displacements.
fn used_values(function: &Function) -> Vec<bool> {
    let mut is_used = vec![false; function.insts.len()];
    for value in function.values() {
        let is_access = function[value].op.space().is_some();
        for (position, &arg) in function[value].args.iter().enumerate() {
            let is_address = is_access && position == 1;
            let used = is_address.then(|| split_address(function, value).0);
            is_used[used.unwrap_or(arg).index()] = true;
        }
    }
    for data in &function.blocks {
        if let Terminator::Branch { cond, .. } = data.terminator {
            is_used[cond.index()] = true;
        }
    }
    is_used
}

impl Selector<'_> {
    fn constant(&mut self, word: u32) -> Register {
        let pool = &mut self.selected.constants;
        *self.constants.entry(word).or_insert_with(|| {
            pool.push(word);
            -((pool.len() * REGISTER_BYTES) as Register)
        })
    }

    fn fresh(&mut self, ty: Type) -> Words {
        let first = self.selected.register_count;
        self.selected.register_count += ty.bits().div_ceil(32) as usize;
        (first as Register..self.selected.register_count as Register).collect()
    }

    fn push(&mut self, operation: Operation, operands: &[Register], results: &[Register]) {
        let Selected {
            steps, registers, ..
        } = &mut self.selected;
        let start = registers.len() as u32;
        registers.extend(operands.iter().chain(results));
        let arity = (operands.len() + results.len()) as u8;
        let operation = Operation { arity, ..operation };
        steps.push(Step::Run(operation, start, registers.len() as u32));
    }

    fn push_on_words(&mut self, op: Op, operands: &[Register], result: Register) {
        let operation = Operation {
            op,
            result: Type::I32,
            operand: Type::I32,
            is_broadcast: false,
            arity: 0,
        };
        self.push(operation, operands, &[result]);
    }

    fn instruction(&mut self, value: Value) -> Words {
        let inst = &self.function[value];
        let word = |this: &Self, arg: usize, index: usize| {
            let words = &this.words[inst.args[arg].index()];
            // A condition serves both words.
            words[index.min(words.len() - 1)]
        };
        let stop = |this: &mut Self, step: Step| {
            this.selected.steps.push(step);
            Words::new()
        };
        match inst.op {
            Op::Const(_) | Op::Undef => {
                let bits = self.function.constant(value).unwrap_or(0);
                let words = match inst.ty {
                    Type::Bool => [(bits as u32).wrapping_neg(), 0],
                    _ => [bits as u32, (bits >> 32) as u32],
                };
                let words = words.into_iter().take(inst.ty.bits().div_ceil(32) as usize);
                words.map(|word| self.constant(word)).collect()
            }
            Op::Bitcast | Op::Unlikely => self.words[inst.args[0].index()].clone(),
            Op::Lo => smallvec![word(self, 0, 0)],
            Op::Hi => smallvec![word(self, 0, 1)],
            Op::Word(index) => smallvec![word(self, 0, index.into())],
            Op::Pack => smallvec![word(self, 0, 0), word(self, 1, 0)],
            Op::ZeroExtend => smallvec![word(self, 0, 0), self.constant(0)],
            Op::SignExtend => {
                let (operands, high) =
                    ([word(self, 0, 0), self.constant(31)], self.fresh(Type::I32));
                self.push_on_words(Op::ShrS, &operands, high[0]);
                smallvec![operands[0], high[0]]
            }
            Op::Select | Op::And | Op::Or | Op::Xor | Op::Not => {
                let results = self.fresh(inst.ty);
                for (index, &result) in results.iter().enumerate() {
                    let operands = (0..inst.args.len()).map(|arg| word(self, arg, index));
                    self.push_on_words(inst.op, &SmallVec::<[_; 3]>::from_iter(operands), result);
                }
                results
            }
            Op::Barrier => stop(self, Step::Barrier),
            Op::Yield => stop(self, Step::Yield),
            Op::Sleep => stop(self, Step::Sleep),
            Op::Fence(FenceKind::Wave) => Words::new(),
            op => {
                let is_load = matches!(op, Op::Load(access) if access.space != Space::Private);
                let operation = Operation {
                    op,
                    result: inst.ty,
                    operand: (inst.args.first()).map_or(inst.ty, |&it| self.function[it].ty),
                    is_broadcast: is_load && self.uniformity.is_uniform(inst.args[1]),
                    arity: 0,
                };
                let (operands, results) = (self.operands(value), self.fresh(inst.ty));
                self.push(operation, &operands, &results);
                results
            }
        }
    }

    fn operands(&mut self, value: Value) -> SmallVec<[Register; 8]> {
        let (function, inst) = (self.function, &self.function[value]);
        let words_of = |this: &Self, values: &[Value]| -> SmallVec<[Register; 8]> {
            let words = values.iter().flat_map(|it| &this.words[it.index()]);
            words.copied().collect()
        };
        if inst.op.space().is_some() {
            let (base, displacement) = split_address(function, value);
            let mut operands = words_of(self, &[inst.args[0], base]);
            operands.resize(3, self.constant(0));
            operands.push(self.constant(displacement));
            operands.extend(words_of(self, &inst.args[2..]));
            return operands;
        }
        if let Op::Probe(_) = inst.op {
            let (wide, narrow): (Vec<_>, Vec<_>) =
                (inst.args[1..].iter()).partition(|&&it| function[it].ty == Type::I64);
            let mut operands = words_of(self, &[&inst.args[..1], &wide].concat());
            operands.resize(3, self.constant(0));
            operands.extend(words_of(self, &narrow));
            return operands;
        }
        words_of(self, &inst.args)
    }

    fn terminator(&mut self, block: Block) {
        match self.function[block].terminator {
            Terminator::Jump(to) => self.edge(block, to),
            Terminator::Branch {
                cond,
                then,
                otherwise,
            } => {
                let branch = self.selected.steps.len();
                self.selected.steps.push(Step::Return);
                self.edge(block, then);
                let skip = self.selected.steps.len() as u32;
                self.selected.steps[branch] = Step::JumpUnless(self.words[cond.index()][0], skip);
                self.edge(block, otherwise);
            }
            Terminator::Return => self.selected.steps.push(Step::Return),
            Terminator::Trap(trap) => self.selected.steps.push(Step::Trap(trap.to_word())),
        }
    }

    /// Gives the phis of `to` their values, all at once, and jumps there.
    fn edge(&mut self, from: Block, to: Block) {
        let function = self.function;
        let position = function[to].preds.iter().position(|&pred| pred == from);
        let mut copies = Vec::new();
        for &phi in &function[to].phis {
            if self.words[phi.index()].is_empty() {
                self.words[phi.index()] = self.fresh(function[phi].ty);
            }
            let source = function[phi].args[position.expect("edges match predecessors")];
            let [sources, targets] = [source, phi].map(|it| self.words[it.index()].clone());
            copies.extend(std::iter::zip(sources, targets).filter(|it| it.0 != it.1));
        }
        let overwritten = FxHashSet::from_iter(copies.iter().map(|it| it.1));
        for (source, _) in copies.iter_mut().filter(|it| overwritten.contains(&it.0)) {
            let spare = self.fresh(Type::I32)[0];
            self.push_on_words(Op::Phi, &[*source], spare);
            *source = spare;
        }
        for (source, target) in copies {
            self.push_on_words(Op::Phi, &[source], target);
        }
        self.jumps.push(self.selected.steps.len());
        self.selected.steps.push(Step::Jump(to.0));
    }
}
