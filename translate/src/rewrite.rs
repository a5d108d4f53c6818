//! One walk over a function that folds and numbers each instruction, after a pass's own rule.
//! In [exact mode](crate::Mode::Exact) only that rule applies.

mod algebra;
mod launch;
mod word_pairs;

use std::rc::Rc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::{Cfg, KnownBits, Uniformity};
use crate::ir::edit::Replacements;
use crate::ir::numbering::{Key, Numbering};
use crate::ir::{Args, Bits, Block, Function, Inst, Op, Type, Value};
use crate::{Assumptions, Context};

/// Rules emit instructions, which are folded in turn, this many levels deep.
const MAX_DEPTH: u32 = 24;
const MAX_ALIGNMENT_LOG2: u32 = 4;

/// Replaces each instruction, phis apart, for which `rule` gives a value.
pub fn with_rule(
    cx: &mut Context,
    mut rule: impl FnMut(&mut Rewriter<'_>, Value) -> Option<Value>,
) {
    let (cfg, known, uniformity) = (cx.cfg(), cx.known_bits(), cx.uniformity());
    let (assumptions, is_exact) = (cx.assumptions, cx.is_exact());
    let function = cx.edit_instructions();
    let count = function.value_count();
    let mut rewriter = Rewriter {
        cfg,
        known: Rc::unwrap_or_clone(known),
        uniformity: Rc::unwrap_or_clone(uniformity),
        is_exact,
        replacements: Replacements::default(),
        numbering: Numbering::with_capacity(count),
        block: Block::ENTRY,
        body: Vec::new(),
        leaves: Vec::new(),
        origin: 0,
        depth: 0,
        assumptions,
        function,
    };
    for block in rewriter.cfg.preorder() {
        rewriter.block = block;
        if !is_exact {
            rewriter.merge_equal_phis();
        }
        for value in std::mem::take(&mut rewriter.function[block].body) {
            rewriter.replacements.resolve_args(rewriter.function, value);
            rewriter.origin = rewriter.function[value].origin;
            match rule(&mut rewriter, value).or_else(|| rewriter.visit(value)) {
                Some(new) if new != value => rewriter.replacements.insert(value, new),
                _ => {}
            }
        }
        rewriter.function[block].body = std::mem::take(&mut rewriter.body);
    }
    rewriter.replacements.apply_to_edges(rewriter.function);
    rewriter.function[Block::ENTRY]
        .body
        .splice(0..0, rewriter.leaves);
    cx.note_folded();
}

pub struct Rewriter<'a> {
    pub function: &'a mut Function,
    pub assumptions: Assumptions,
    pub is_exact: bool,
    cfg: Rc<Cfg>,
    known: KnownBits,
    uniformity: Uniformity,
    replacements: Replacements,
    /// In dominator preorder, only the latest entry for a key can still be available.
    numbering: Numbering<(Block, Value)>,
    block: Block,
    body: Vec<Value>,
    /// Instructions with no operands, which go to the start of the function.
    leaves: Vec<Value>,
    origin: u32,
    depth: u32,
}

impl Rewriter<'_> {
    /// The value of an instruction at the current place, folded as far as it goes.
    pub fn emit(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        if op.is_pure() {
            return self.number(op, ty, args, None);
        }
        let value = self.create(op, ty, args);
        self.visit(value).unwrap_or(value)
    }

    pub fn constant(&mut self, ty: Type, bits: u64) -> Value {
        self.emit(Op::Const(bits & ty.ones()), ty, &[])
    }

    pub fn boolean(&mut self, value: bool) -> Value {
        self.constant(Type::Bool, value.into())
    }

    /// An operation whose result has the type of its first operand.
    pub fn apply(&mut self, op: Op, args: &[Value]) -> Value {
        self.emit(op, self.ty(args[0]), args)
    }

    pub fn with_constant(&mut self, op: Op, value: Value, bits: u64) -> Value {
        let is_shift = matches!(op, Op::Shl | Op::ShrU | Op::ShrS);
        let constant = self.constant(if is_shift { Type::I32 } else { self.ty(value) }, bits);
        let ty = if matches!(op, Op::ICmp(_)) {
            Type::Bool
        } else {
            self.ty(value)
        };
        self.emit(op, ty, &[value, constant])
    }

    pub fn select(&mut self, cond: Value, then: Value, otherwise: Value) -> Value {
        self.emit(Op::Select, self.ty(then), &[cond, then, otherwise])
    }

    pub fn op(&self, value: Value) -> Op {
        self.function[value].op
    }

    pub fn ty(&self, value: Value) -> Type {
        self.function[value].ty
    }

    pub fn arg(&self, value: Value, index: usize) -> Value {
        self.function[value].args[index]
    }

    /// The operands of `value`, if it is an `op`.
    pub fn operands<const N: usize>(&self, value: Value, op: Op) -> Option<[Value; N]> {
        self.function.operands(value, op)
    }

    /// The operands of `value`, if it is an `op` whose second operand is a constant.
    pub fn constant_operand(&self, value: Value, op: Op) -> Option<(Value, u64)> {
        let [left, right] = self.operands(value, op)?;
        Some((left, self.function.constant(right)?))
    }

    pub fn bits(&self, value: Value) -> Bits {
        self.known.of(value)
    }

    pub fn is_uniform(&self, value: Value) -> bool {
        self.uniformity.is_uniform(value)
    }

    /// Makes the uses of `old` that are yet to come use `new`, if `old` is recent enough for the
    /// current place to dominate them all.
    pub fn supersede(&mut self, old: Value, new: Value) {
        let is_local = self.body.iter().rev().take(64).any(|&value| value == old);
        if is_local && self.replacements.resolve(new) != old {
            self.replacements.insert(old, new);
        }
    }

    fn merge_equal_phis(&mut self) {
        let mut phis = std::mem::take(&mut self.function[self.block].phis);
        let mut seen = FxHashMap::with_capacity_and_hasher(phis.len(), FxBuildHasher);
        phis.retain(|&phi| {
            self.replacements.resolve_args(self.function, phi);
            let first = *seen
                .entry(Args::from_slice(&self.function[phi].args))
                .or_insert(phi);
            if first != phi {
                self.replacements.insert(phi, first);
            }
            first == phi
        });
        self.function[self.block].phis = phis;
    }

    /// Places `value`, or gives what stands for it.
    fn visit(&mut self, value: Value) -> Option<Value> {
        let Inst { op, ty, .. } = self.function[value];
        let args = Args::from_slice(&self.function[value].args);
        if op.is_pure() {
            return Some(self.number(op, ty, &args, Some(value)));
        }
        if self.is_exact {
            self.body.push(value);
            return None;
        }
        if op.space().is_some() && self.function.constant(args[0]) == Some(0) {
            return (ty != Type::Void).then(|| self.emit(Op::Undef, ty, &[]));
        }
        if let Op::Load(access) = op
            && let Some(folded) = self.fold_launch_load(value, access.width)
        {
            return Some(folded);
        }
        if let Op::Load(access) | Op::Store(access) = &mut self.function[value].op {
            let known = self
                .known
                .of(args[1])
                .trailing_zeros()
                .min(MAX_ALIGNMENT_LOG2);
            access.align = access.align.max(1 << known);
        }
        if let Op::Store(access) = op
            && let bytes @ ..4 = access.width.bytes()
            && let Some(part) = self.only_part_in(args[2], (1 << (8 * bytes)) - 1)
        {
            self.function[value].args[2] = part;
        }
        self.body.push(value);
        None
    }

    fn number(&mut self, op: Op, ty: Type, args: &[Value], reusable: Option<Value>) -> Value {
        let rank = |value: Value| (self.function.constant(value).is_some(), value);
        if op.is_commutative() && rank(args[0]) > rank(args[1]) {
            let mut args = Args::from_slice(args);
            args.swap(0, 1);
            return self.number(op, ty, &args, reusable);
        }
        let key = Key::new(op, ty, args);
        if let Some((block, value)) = self.numbering.get(self.function, key)
            && self.cfg.dominates(block, self.block)
            && (!self.is_exact || args.is_empty())
        {
            return self.replacements.resolve(value);
        }
        let instruction = match reusable {
            Some(value) => {
                self.function[value].args.copy_from_slice(args);
                self.known.refresh(self.function, value);
                value
            }
            None => self.create(op, ty, args),
        };
        let folded = self.fold(instruction, args);
        let (block, place) = match args {
            [] => (Block::ENTRY, &mut self.leaves),
            _ => (self.block, &mut self.body),
        };
        let value = folded.unwrap_or_else(|| *place.push_mut(instruction));
        (self.numbering).insert(self.function, key, instruction, (block, value));
        value
    }

    fn fold(&mut self, instruction: Value, args: &[Value]) -> Option<Value> {
        let Inst { op, ty, .. } = self.function[instruction];
        if matches!(op, Op::Const(_) | Op::Undef) || self.depth == MAX_DEPTH || self.is_exact {
            return None;
        }
        let constant = crate::ir::fold(self.function, op, ty, args)
            .or_else(|| self.bits(instruction).constant());
        if let Some(bits) = constant {
            return Some(self.constant(ty, bits));
        }
        self.depth += 1;
        // Each reads the operation anew, since a copy of a copy stalls on the stores that made it.
        let value = self
            .launch_rule(op, args)
            .or_else(|| self.word_rule(self.op(instruction), ty, args))
            .or_else(|| self.general_rule(self.op(instruction), ty, args));
        self.depth -= 1;
        value
    }

    fn create(&mut self, op: Op, ty: Type, args: &[Value]) -> Value {
        let value = self.function.create(op, ty, args, self.origin);
        self.known.extend(self.function);
        self.uniformity.extend(self.function);
        value
    }
}
