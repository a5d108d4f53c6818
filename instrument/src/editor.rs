//! Rewrites a function one block at a time, with new instructions among the old.

use ironstone_translate::ir::{Args, Block, Function, Input, IntCond, Op, Type, Value};
use rustc_hash::FxHashMap;

pub(crate) struct Editor<'a> {
    pub function: &'a mut Function,
    pub origin: u32,
    /// An `I32`, available everywhere: the empty taint.
    pub zero: Value,
    block: Block,
    /// The new pure instructions of this block.
    emitted: FxHashMap<(Op, Type, Args), Value>,
}

impl<'a> Editor<'a> {
    pub fn new(function: &'a mut Function) -> Self {
        let zero = function.create(Op::Const(0), Type::I32, &[], 0);
        function[Block::ENTRY].body.insert(0, zero);
        Editor {
            function,
            origin: 0,
            zero,
            block: Block::ENTRY,
            emitted: FxHashMap::default(),
        }
    }

    /// Empties `block`, and returns what it held.
    pub fn begin(&mut self, block: Block) -> Vec<Value> {
        self.block = block;
        self.emitted.clear();
        std::mem::take(&mut self.function[block].body)
    }

    /// Has `rewrite` put each instruction back, with any others around it.
    pub fn rewrite(&mut self, block: Block, mut rewrite: impl FnMut(&mut Self, Value)) {
        for value in self.begin(block) {
            self.origin = self.function[value].origin;
            rewrite(self, value);
        }
    }

    pub fn keep(&mut self, value: Value) {
        self.function[self.block].body.push(value);
    }

    pub fn append(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let value = self.function.create(op, ty, args, self.origin);
        self.keep(value);
        value
    }

    /// A pure instruction.
    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let key = (op, ty, Args::from_slice(args));
        if let Some(&value) = self.emitted.get(&key) {
            return value;
        }
        let value = self.append(op, ty, args);
        self.emitted.insert(key, value);
        value
    }

    /// An `I32` phi, whose arguments are yet to come.
    pub fn phi(&mut self) -> Value {
        let phi = self.function.create(Op::Phi, Type::I32, &[], self.origin);
        self.function[self.block].phis.push(phi);
        phi
    }

    pub fn probe(&mut self, code: impl Into<u64>, results: usize, args: &[Value]) -> Value {
        let ty = match results {
            0 => Type::Void,
            count => Type::Words(count as u8),
        };
        self.append(Op::Probe(code.into()), ty, args)
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.emit(Op::Const(bits), ty, &[])
    }

    /// `left` and `right` are of one type, which the result has.
    pub fn apply(&mut self, op: Op, left: Value, right: Value) -> Value {
        self.emit(op, self.function[left].ty, &[left, right])
    }

    pub fn with_constant(&mut self, op: Op, left: Value, bits: u64) -> Value {
        let right = self.constant(self.function[left].ty, bits);
        self.apply(op, left, right)
    }

    pub fn compare(&mut self, cond: IntCond, left: Value, right: Value) -> Value {
        self.emit(Op::ICmp(cond), Type::Bool, &[left, right])
    }

    pub fn all_lanes(&mut self) -> Value {
        self.constant(Type::Bool, 1)
    }

    /// The `I64` in two words of a wide value, from `first` on.
    pub fn word_pair(&mut self, words: Value, first: u8) -> Value {
        let halves = [first, first + 1].map(|at| self.emit(Op::Word(at), Type::I32, &[words]));
        self.emit(Op::Pack, Type::I64, &halves)
    }

    /// The operands of a probe at a wave's start: its live lanes, and the workgroup's three ids.
    pub fn start_operands(&mut self) -> [Value; 4] {
        let [x, y, z] = [0, 1, 2].map(Input::WorkgroupId);
        [Input::LaneLive, x, y, z].map(|input| self.input(input))
    }

    pub fn input(&mut self, input: Input) -> Value {
        self.emit(Op::Input(input), input.ty(), &[])
    }

    pub fn not(&mut self, mask: Value) -> Value {
        self.emit(Op::Not, Type::Bool, &[mask])
    }

    pub fn is_nonzero(&mut self, value: Value) -> Value {
        let ty = self.function[value].ty;
        if ty == Type::Bool {
            return value;
        }
        let zero = self.constant(ty, 0);
        self.emit(Op::ICmp(IntCond::Ne), Type::Bool, &[value, zero])
    }

    pub fn select(&mut self, cond: Value, then: Value, otherwise: Value) -> Value {
        match self.function.constant(cond) {
            Some(0) => otherwise,
            None if then != otherwise => self.emit(Op::Select, Type::I32, &[cond, then, otherwise]),
            _ => then,
        }
    }

    /// `word` in `lanes`, and zero in the others.
    pub fn masked(&mut self, lanes: Value, word: Value) -> Value {
        self.select(lanes, word, self.zero)
    }

    /// Tainted wherever either is. The later load has the larger number, and is the one kept.
    pub fn union(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        let (Some(a), Some(b)) = (a, b) else {
            return a.or(b);
        };
        let covers = |whole: Value, part: Value| {
            let inst = &self.function[whole];
            whole == part || (inst.op == Op::MaxU && inst.args.contains(&part))
        };
        Some(match () {
            () if covers(a, b) => a,
            () if covers(b, a) => b,
            () => self.emit(Op::MaxU, Type::I32, &[a.min(b), a.max(b)]),
        })
    }

    /// Tainted only where both are.
    pub fn intersection(&mut self, a: Option<Value>, b: Option<Value>) -> Option<Value> {
        Some(self.emit(Op::MinU, Type::I32, &[a?, b?]))
    }
}
