//! Taint propagation. Each value that depends on memory gets a shadow value, which holds its taint.
//! Where a rule is not exact, it drops the taint: a missed report is better than a false one.

use ironstone_translate::ir::{Block, Function, Op, Type, Value, Width};
use rustc_hash::FxHashMap;

use super::control_flow::ControlFlow;
use crate::editor::Editor;

/// How far back the bits that a value can have are traced.
const MAX_DEPTH: u32 = 6;

pub(super) struct Taints {
    /// `None` for a value that can never be tainted.
    shadows: Vec<Option<Value>>,
    from_memory: Vec<bool>,
    /// For each wide load, its probe's result and the taint of its address.
    wide_loads: FxHashMap<Value, (Value, Option<Value>)>,
    /// Each phi with its shadow.
    phis: Vec<(Value, Value)>,
}

impl Taints {
    pub fn new(function: &Function, control_flow: &ControlFlow) -> Self {
        let mut from_memory = vec![false; function.insts.len()];
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for block in function.block_ids() {
                for value in function[block].values() {
                    let inst = &function[value];
                    let masks = match inst.op {
                        Op::Phi => control_flow.masks_skipped_before(block),
                        _ => &[],
                    };
                    let is_loaded = inst.op.space().is_some()
                        || (inst.args.iter().chain(masks)).any(|arg| from_memory[arg.index()]);
                    has_grown |= is_loaded && !from_memory[value.index()];
                    from_memory[value.index()] = is_loaded;
                }
            }
        }
        Taints {
            shadows: vec![None; function.insts.len()],
            from_memory,
            wide_loads: FxHashMap::default(),
            phis: Vec::new(),
        }
    }

    pub fn of(&self, value: Value) -> Option<Value> {
        self.shadows.get(value.index()).copied().flatten()
    }

    /// Makes the shadows of a block's phis.
    pub fn enter(&mut self, editor: &mut Editor, block: Block, control_flow: &ControlFlow) {
        let masks = control_flow.masks_skipped_before(block).iter();
        let of_masks = masks.fold(None, |all, &mask| editor.union(all, self.of(mask)));
        for phi in editor.function[block].phis.clone() {
            if self.from_memory[phi.index()] {
                let shadow = editor.phi();
                self.phis.push((phi, shadow));
                // A mask that is restored here is the same whichever way the wave came.
                let of_masks = of_masks.filter(|_| editor.function[phi].ty != Type::Bool);
                self.shadows[phi.index()] = editor.union(Some(shadow), of_masks);
            }
        }
    }

    pub fn complete_phis(&self, editor: &mut Editor) {
        for &(phi, shadow) in &self.phis {
            let args = editor.function[phi].args.iter();
            let args = args.map(|&arg| self.of(arg).unwrap_or(editor.zero));
            editor.function[shadow].args = args.collect();
        }
    }

    /// Takes the taints of a load or an atomic from its probe's result.
    pub fn loaded(
        &mut self,
        editor: &mut Editor,
        load: Value,
        result: Value,
        inherited: Option<Value>,
    ) {
        if let Type::Words(_) = editor.function[load].ty {
            self.wide_loads.insert(load, (result, inherited));
        } else {
            self.shadows[load.index()] = of_word(editor, 0, (result, inherited));
        }
    }

    /// Makes the shadow of a pure instruction.
    pub fn derive(&mut self, editor: &mut Editor, value: Value) {
        if self.from_memory.get(value.index()) == Some(&true) {
            self.shadows[value.index()] = self.rule(editor, value);
        }
    }

    fn rule(&self, editor: &mut Editor, value: Value) -> Option<Value> {
        let inst = editor.function[value].clone();
        let args = &inst.args[..];
        let is_variable = |&arg: &Value| editor.function.constant(arg).is_none();
        let all_vary = args.iter().all(is_variable);
        match inst.op {
            Op::Word(word) => of_word(editor, word, *self.wide_loads.get(&args[0])?),
            Op::Select => {
                let arms = [1, 2].map(|arm| self.of(args[arm]));
                let chosen = arms[0].or(arms[1]).map(|_| {
                    let [then, otherwise] = arms.map(|arm| arm.unwrap_or(editor.zero));
                    editor.select(args[0], then, otherwise)
                });
                editor.union(self.of(args[0]), chosen)
            }
            Op::And | Op::Mul if all_vary => self.unless_absorbed(editor, args, false),
            Op::Or if inst.ty == Type::Bool => self.unless_absorbed(editor, args, true),
            // Fields that share a word will be taken apart again.
            Op::Or | Op::Add | Op::Xor if all_vary && is_packing(editor.function, args) => {
                editor.intersection(self.of(args[0]), self.of(args[1]))
            }
            Op::Ballot | Op::LaneBit => None,
            Op::Any => {
                let taint = self.of(args[0])?;
                let is_tainted = editor.is_nonzero(taint);
                let is_clean = editor.not(is_tainted);
                let set_when_clean = editor.emit(Op::And, Type::Bool, &[args[0], is_clean]);
                let is_decided = editor.emit(Op::Any, Type::Bool, &[set_when_clean]);
                let first = editor.emit(Op::ReadFirstLane, Type::I32, &[is_tainted, taint]);
                Some(editor.select(is_decided, editor.zero, first))
            }
            Op::ReadLane | Op::Shuffle => {
                Some(editor.emit(inst.op, Type::I32, &[self.of(args[0])?, args[1]]))
            }
            Op::ReadFirstLane => {
                Some(editor.emit(inst.op, Type::I32, &[args[0], self.of(args[1])?]))
            }
            _ => (args.iter()).fold(None, |all, &arg| editor.union(all, self.of(arg))),
        }
    }

    /// For an operation whose result an untainted zero decides alone or, if `by_true`, an untainted true.
    fn unless_absorbed(&self, editor: &mut Editor, args: &[Value], by_true: bool) -> Option<Value> {
        let of_both = editor.intersection(self.of(args[0]), self.of(args[1]));
        let [a, b] = [0, 1].map(|index| {
            let taint = self.of(args[index])?;
            let otherwise = of_both.filter(|_| index == 0).unwrap_or(editor.zero);
            let other = editor.is_nonzero(args[1 - index]);
            Some(match by_true {
                true => editor.select(other, otherwise, taint),
                false => editor.select(other, taint, otherwise),
            })
        });
        editor.union(a, b)
    }
}

fn of_word(editor: &mut Editor, word: u8, load: (Value, Option<Value>)) -> Option<Value> {
    let own = editor.emit(Op::Word(word), Type::I32, &[load.0]);
    editor.union(Some(own), load.1)
}

fn is_packing(function: &Function, args: &[Value]) -> bool {
    let [a, b] = [0, 1].map(|index| possible_bits(function, args[index]));
    function[args[0]].ty.is_int() && a & b == 0
}

/// Only the shifts and masks that pack fields count. The optimiser's `KnownBits` also knows ranges,
/// by which `256 * loaded + thread` would pass for packing, and lose its taint.
pub(super) fn possible_bits(function: &Function, value: Value) -> u64 {
    trace_bits(function, value, MAX_DEPTH)
}

fn trace_bits(function: &Function, value: Value, depth: u32) -> u64 {
    let inst = &function[value];
    let arg = |index: usize| trace_bits(function, inst.args[index], depth - 1);
    let count = || Some(function.constant(inst.args[1])? as u32 % inst.ty.bits());
    let bits = match inst.op {
        Op::Const(bits) => Some(bits),
        Op::Load(access) if access.width == Width::Byte => Some(0xff),
        Op::Load(access) if access.width == Width::Short => Some(0xffff),
        Op::FloatToHalf => Some(0xffff),
        _ if depth == 0 => None,
        Op::And => Some(arg(0) & arg(1)),
        Op::Or | Op::Xor => Some(arg(0) | arg(1)),
        Op::Add => Some([arg(0), arg(1)]).and_then(|[a, b]| (a & b == 0).then_some(a | b)),
        Op::Select => Some(arg(1) | arg(2)),
        Op::ZeroExtend => Some(arg(0)),
        Op::Shl => count().map(|count| arg(0) << count),
        Op::ShrU => count().map(|count| arg(0) >> count),
        _ => None,
    };
    bits.unwrap_or(u64::MAX) & inst.ty.ones()
}
