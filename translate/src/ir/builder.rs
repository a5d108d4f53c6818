//! Builds SSA form from mutable variables, in any block order.

use super::numbering::{Key, Numbering};
use super::{Block, BlockData, Function, Input, KernelFacts, Op, Terminator, Type, Value};
use rustc_hash::FxHashMap;

/// Clearing a table that one long block has grown would cost as much at each short one.
const USUAL_BLOCK: usize = 112;

/// A register, or other state that changes as the wave runs. It starts as [`Op::Undef`].
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Variable(u32);

/// Builds a [`Function`]. Fill each block in one go: [`Self::switch_to`], then its instructions,
/// then [`Self::terminate`]. A value may be used wherever its block dominates.
pub struct Builder {
    function: Function,
    current: Block,
    origin: u32,
    variable_types: Vec<Type>,
    definitions: FxHashMap<(Block, Variable), Value>,
    /// Phis whose arguments wait until all predecessors are known.
    incomplete: Vec<(Block, Variable, Value)>,
    /// The pure instructions of the current block.
    numbering: Numbering<Value>,
}

impl Builder {
    /// Starts in the entry block.
    pub fn new(facts: KernelFacts) -> Self {
        let mut builder = Builder {
            function: Function {
                facts,
                insts: Vec::new(),
                blocks: Vec::new(),
                needs_other_lanes: true,
                exchanges_registers: true,
            },
            current: Block::ENTRY,
            origin: 0,
            variable_types: Vec::new(),
            definitions: FxHashMap::default(),
            incomplete: Vec::new(),
            numbering: Numbering::with_capacity(0),
        };
        builder.new_block();
        builder
    }

    /// What has been built so far.
    pub fn function(&self) -> &Function {
        &self.function
    }

    pub fn new_block(&mut self) -> Block {
        self.function.blocks.push(BlockData {
            phis: Vec::new(),
            body: Vec::new(),
            terminator: Terminator::Return,
            preds: Default::default(),
        });
        Block(self.function.blocks.len() as u32 - 1)
    }

    pub fn switch_to(&mut self, block: Block) {
        self.current = block;
        self.numbering = Numbering::with_capacity(USUAL_BLOCK);
    }

    pub fn current_block(&self) -> Block {
        self.current
    }

    /// Sets the [`super::Inst::origin`] of the instructions that follow.
    pub fn set_origin(&mut self, address: u32) {
        self.origin = address;
    }

    pub fn new_variable(&mut self, ty: Type) -> Variable {
        self.variable_types.push(ty);
        Variable(self.variable_types.len() as u32 - 1)
    }

    pub fn get(&mut self, variable: Variable) -> Value {
        self.definition(self.current, variable)
    }

    pub fn set(&mut self, variable: Variable, value: Value) {
        debug_assert_eq!(self.ty(value), self.variable_types[variable.0 as usize]);
        self.definitions.insert((self.current, variable), value);
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function[value].ty
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.emit(Op::Const(bits & ty.ones()), ty, &[])
    }

    pub fn input(&mut self, input: Input) -> Value {
        self.emit(Op::Input(input), input.ty(), &[])
    }

    /// Appends an instruction, unless it folds to a constant or to a value of this block.
    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        if !op.is_pure() {
            return self.append(op, ty, args);
        }
        if let Some(value) = self.undo(op, args) {
            return value;
        }
        if let Some(bits) = super::eval::fold(&self.function, op, ty, args) {
            return self.constant(ty, bits);
        }
        let key = Key::new(op, ty, args);
        if let Some(value) = self.numbering.get(&self.function, key) {
            return value;
        }
        let value = self.append(op, ty, args);
        self.numbering.insert(&self.function, key, value, value);
        value
    }

    pub fn terminate(&mut self, terminator: Terminator) {
        let terminator = match terminator {
            Terminator::Branch {
                then, otherwise, ..
            } if then == otherwise => Terminator::Jump(then),
            other => other,
        };
        self.function[self.current].terminator = terminator;
        for successor in terminator.successors() {
            self.function[successor].preds.push(self.current);
        }
    }

    /// Completes the phis. Many are redundant; the optimiser removes those.
    pub fn finish(mut self) -> Function {
        while let Some((block, variable, phi)) = self.incomplete.pop() {
            let preds = self.function[block].preds.clone();
            self.function[phi].args = preds
                .iter()
                .map(|&pred| self.definition_on_exit(pred, variable))
                .collect();
        }
        self.function
    }

    /// Cancels the wrapping that nearly every register access has, to keep the IR small.
    fn undo(&self, op: Op, args: &[Value]) -> Option<Value> {
        let last = &self.function[*args.last()?];
        match (op, last.op) {
            (Op::Active, Op::Select) if last.args[0] == args[0] => Some(last.args[1]),
            (Op::Bitcast, Op::Bitcast) | (Op::LaneBit, Op::Ballot) | (Op::Lo, Op::Pack) => {
                Some(last.args[0])
            }
            (Op::Hi, Op::Pack) => Some(last.args[1]),
            _ => None,
        }
    }

    fn append(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let value = self.function.create(op, ty, args, self.origin);
        self.function[self.current].body.push(value);
        value
    }

    fn definition_on_exit(&mut self, mut block: Block, variable: Variable) -> Value {
        // A few steps up a chain of lone predecessors save most of the trivial phis.
        for _ in 0..8 {
            match self.function[block].preds[..] {
                [pred] if !self.definitions.contains_key(&(block, variable)) => block = pred,
                _ => break,
            }
        }
        self.definition(block, variable)
    }

    fn definition(&mut self, block: Block, variable: Variable) -> Value {
        if let Some(&value) = self.definitions.get(&(block, variable)) {
            return value;
        }
        let ty = self.variable_types[variable.0 as usize];
        let op = if block == Block::ENTRY {
            Op::Undef
        } else {
            Op::Phi
        };
        let value = self.function.create(op, ty, &[], self.origin);
        if block == Block::ENTRY {
            self.function[block].body.push(value);
        } else {
            self.function[block].phis.push(value);
            self.incomplete.push((block, variable, value));
        }
        self.definitions.insert((block, variable), value);
        value
    }
}
