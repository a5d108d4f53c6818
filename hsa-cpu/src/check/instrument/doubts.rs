//! Gives each value that comes from memory a companion: in each lane, the number of a doubtful load
//! that it depends on, or zero. Where the rules are not exact, they err towards zero.

use ironstone_translate::ir::{Block, Function, Op, Type, Value, Width};
use rustc_hash::FxHashMap;

use super::editor::Editor;
use super::structure::Structure;

/// How far back the bits that a value can have are traced.
const MAX_DEPTH: u32 = 6;

pub(super) struct Doubts {
    /// `None` for a value that is sure whatever memory holds.
    companions: Vec<Option<Value>>,
    from_memory: Vec<bool>,
    /// For each wide load, its probe's answer and the doubt about its address.
    wide_loads: FxHashMap<Value, (Value, Option<Value>)>,
    /// Each phi with its companion.
    phis: Vec<(Value, Value)>,
}

impl Doubts {
    pub fn new(function: &Function, structure: &Structure) -> Self {
        let mut from_memory = vec![false; function.insts.len()];
        let mut has_grown = true;
        while std::mem::take(&mut has_grown) {
            for block in function.block_ids() {
                for value in function[block].values() {
                    let inst = &function[value];
                    let masks = match inst.op {
                        Op::Phi => structure.masks_skipped_before(block),
                        _ => &[],
                    };
                    let is_loaded = inst.op.space().is_some()
                        || (inst.args.iter().chain(masks)).any(|arg| from_memory[arg.index()]);
                    has_grown |= is_loaded && !from_memory[value.index()];
                    from_memory[value.index()] = is_loaded;
                }
            }
        }
        Doubts {
            companions: vec![None; function.insts.len()],
            from_memory,
            wide_loads: FxHashMap::default(),
            phis: Vec::new(),
        }
    }

    pub fn of(&self, value: Value) -> Option<Value> {
        self.companions.get(value.index()).copied().flatten()
    }

    /// Makes the companions of a block's phis.
    pub fn enter(&mut self, editor: &mut Editor, block: Block, structure: &Structure) {
        let masks = structure.masks_skipped_before(block).iter();
        let of_masks = masks.fold(None, |all, &mask| editor.either(all, self.of(mask)));
        for phi in editor.function[block].phis.clone() {
            if self.from_memory[phi.index()] {
                let companion = editor.phi();
                self.phis.push((phi, companion));
                // A mask that is restored here is the same whichever way the wave came.
                let of_masks = of_masks.filter(|_| editor.function[phi].ty != Type::Bool);
                self.companions[phi.index()] = editor.either(Some(companion), of_masks);
            }
        }
    }

    pub fn complete_phis(&self, editor: &mut Editor) {
        for &(phi, companion) in &self.phis {
            let args = editor.function[phi].args.iter();
            let args = args.map(|&arg| self.of(arg).unwrap_or(editor.zero));
            editor.function[companion].args = args.collect();
        }
    }

    /// Takes the doubts of a load or an atomic from its probe's answer.
    pub fn loaded(
        &mut self,
        editor: &mut Editor,
        load: Value,
        answer: Value,
        inherited: Option<Value>,
    ) {
        if let Type::Words(_) = editor.function[load].ty {
            self.wide_loads.insert(load, (answer, inherited));
        } else {
            self.companions[load.index()] = of_word(editor, 0, (answer, inherited));
        }
    }

    /// Makes the companion of a pure instruction.
    pub fn derive(&mut self, editor: &mut Editor, value: Value) {
        if self.from_memory.get(value.index()) == Some(&true) {
            self.companions[value.index()] = self.rule(editor, value);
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
                editor.either(self.of(args[0]), chosen)
            }
            Op::And | Op::Mul if all_vary => self.unless_absorbed(editor, args, false),
            Op::Or if inst.ty == Type::Bool => self.unless_absorbed(editor, args, true),
            // Fields that share a word will be taken apart again.
            Op::Or | Op::Add | Op::Xor if all_vary && is_packing(editor.function, args) => {
                editor.both(self.of(args[0]), self.of(args[1]))
            }
            Op::Ballot | Op::LaneBit => None,
            Op::Any => {
                let doubt = self.of(args[0])?;
                let is_doubtful = editor.is_nonzero(doubt);
                let is_sure = editor.not(is_doubtful);
                let surely_set = editor.emit(Op::And, Type::Bool, &[args[0], is_sure]);
                let is_decided = editor.emit(Op::Any, Type::Bool, &[surely_set]);
                let first = editor.emit(Op::ReadFirstLane, Type::I32, &[is_doubtful, doubt]);
                Some(editor.select(is_decided, editor.zero, first))
            }
            Op::ReadLane | Op::Shuffle => {
                Some(editor.emit(inst.op, Type::I32, &[self.of(args[0])?, args[1]]))
            }
            Op::ReadFirstLane => {
                Some(editor.emit(inst.op, Type::I32, &[args[0], self.of(args[1])?]))
            }
            _ => (args.iter()).fold(None, |all, &arg| editor.either(all, self.of(arg))),
        }
    }

    /// For an operation whose result is sure once one operand is surely zero, or else surely true.
    fn unless_absorbed(&self, editor: &mut Editor, args: &[Value], by_true: bool) -> Option<Value> {
        let of_both = editor.both(self.of(args[0]), self.of(args[1]));
        let [a, b] = [0, 1].map(|index| {
            let doubt = self.of(args[index])?;
            let otherwise = of_both.filter(|_| index == 0).unwrap_or(editor.zero);
            let other = editor.is_nonzero(args[1 - index]);
            Some(match by_true {
                true => editor.select(other, otherwise, doubt),
                false => editor.select(other, doubt, otherwise),
            })
        });
        editor.either(a, b)
    }
}

fn of_word(editor: &mut Editor, word: u8, load: (Value, Option<Value>)) -> Option<Value> {
    let own = editor.emit(Op::Word(word), Type::I32, &[load.0]);
    editor.either(Some(own), load.1)
}

fn is_packing(function: &Function, args: &[Value]) -> bool {
    let [a, b] = [0, 1].map(|index| possible_bits(function, args[index]));
    function[args[0]].ty.is_int() && a & b == 0
}

/// Only the shifts and masks that pack fields count. The optimiser's `KnownBits` also knows ranges,
/// by which `256 * loaded + thread` would pass for packing, and lose its doubt.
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
