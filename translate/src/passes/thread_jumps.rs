//! Sends a thread straight to where the next branch is known to take it.
//!
//! To run under EXEC, `else` and `break` were turned into a join and a second test. For a single
//! thread the outcome of that test is known on the way in.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Context;
use crate::analysis::{Cfg, Formula, MaskLogic};
use crate::ir::edit::append;
use crate::ir::{Args, Block, BlockData, Function, Op, Terminator, Type, Value};

/// The most instructions that are copied to skip one test.
const MAX_BODY: usize = 12;

/// An edge into `join` whose thread always goes on to `target`.
struct Shortcut {
    from: Block,
    join: Block,
    target: Block,
}

/// Shortcuts that touch each other wait for another run.
pub fn run(cx: &mut Context) {
    let (function, cfg, mut logic) = (cx.function(), cx.cfg(), MaskLogic::new(cx));
    let mut joins = FxHashSet::default();
    let mut shortcuts = Vec::new();
    for join in function.block_ids() {
        let touches = joins.contains(&cfg.idom(join))
            || function[join].preds.iter().any(|pred| joins.contains(pred));
        let found = if touches {
            Vec::new()
        } else {
            find(function, &cfg, &mut logic, join)
        };
        if !found.is_empty() {
            joins.insert(join);
            shortcuts.extend(found);
        }
    }
    if shortcuts.is_empty() {
        return;
    }
    let function = cx.edit();
    Exports::new(function, &cfg, &joins).route_all_uses();
    shortcuts
        .iter()
        .for_each(|shortcut| take(function, shortcut));
}

/// The shortcuts past `join` that keep the flow structured: an `else`, or a way out of a loop.
fn find(function: &Function, cfg: &Cfg, logic: &mut MaskLogic, join: Block) -> Vec<Shortcut> {
    let data = &function[join];
    let Terminator::Branch {
        cond,
        then,
        otherwise,
    } = data.terminator
    else {
        return Vec::new();
    };
    let can_be_copied = |op: Op| op.is_pure() && !op.is_cross_lane();
    let is_cheap = data.body.len() <= MAX_BODY
        && (data.body.iter()).all(|&value| can_be_copied(function[value].op));
    if data.preds.len() != 2 || !is_cheap || cfg.has_back_edge(join) {
        return Vec::new();
    }
    let mut shortcuts = Vec::new();
    for (edge, &from) in data.preds.iter().enumerate() {
        let given = logic.edge(function, from, join);
        if let Some(taken) = on_edge(function, logic, join, edge, cond)
            .and_then(|cond| logic.diagrams.decide(given, cond))
        {
            shortcuts.push(Shortcut {
                from,
                join,
                target: if taken { then } else { otherwise },
            });
        }
    }
    let repeats = |target: Block| cfg.is_back_edge(join, target);
    let is_else = matches!(&shortcuts[..], [a, b] if a.target != b.target);
    shortcuts.retain(|shortcut| {
        is_else || (repeats(then) || repeats(otherwise)) && !repeats(shortcut.target)
    });
    shortcuts
}

/// The formula of `mask` for a thread that entered `join` by one edge.
fn on_edge(
    function: &Function,
    logic: &mut MaskLogic,
    join: Block,
    edge: usize,
    mask: Value,
) -> Option<Formula> {
    let mut local = FxHashMap::default();
    for value in function[join]
        .values()
        .filter(|&value| function[value].ty == Type::Bool)
    {
        let inst = &function[value];
        let of = |arg: Value| local.get(&arg).copied().unwrap_or(logic.of(arg));
        let formula = match inst.op {
            Op::Phi => logic.of(inst.args[edge]),
            Op::Not => logic.diagrams.not(of(inst.args[0]))?,
            Op::And => logic.diagrams.and(of(inst.args[0]), of(inst.args[1]))?,
            Op::Or => logic.diagrams.or(of(inst.args[0]), of(inst.args[1]))?,
            _ => logic.of(value),
        };
        local.insert(value, formula);
    }
    Some(local.get(&mask).copied().unwrap_or(logic.of(mask)))
}

/// Gives the edge a copy of the join's body, which jumps to the target.
fn take(function: &mut Function, &Shortcut { from, join, target }: &Shortcut) {
    let position = |function: &Function, block: Block, pred: Block| {
        function[block]
            .preds
            .iter()
            .position(|&other| other == pred)
    };
    let (Some(edge), Some(exit)) = (
        position(function, join, from),
        position(function, target, join),
    ) else {
        return;
    };
    let copy = Block(function.blocks.len() as u32);
    let terminator = Terminator::Jump(target);
    function.blocks.push(BlockData {
        phis: Vec::new(),
        body: Vec::new(),
        terminator,
        preds: [from].into_iter().collect(),
    });
    function[from]
        .terminator
        .map_successors(|to| if to == join { copy } else { to });
    function[join].preds.remove(edge);
    let mut copies = FxHashMap::default();
    for phi in function[join].phis.clone() {
        copies.insert(phi, function[phi].args.remove(edge));
    }
    for value in function[join].body.clone() {
        let args: Args = function[value]
            .args
            .iter()
            .map(|arg| *copies.get(arg).unwrap_or(arg))
            .collect();
        copies.insert(
            value,
            append(
                function,
                copy,
                function[value].op,
                function[value].ty,
                &args,
            ),
        );
    }
    function[target].preds.push(copy);
    for phi in function[target].phis.clone() {
        let arg = function[phi].args[exit];
        function[phi].args.push(*copies.get(&arg).unwrap_or(&arg));
    }
}

/// Routes every outside use of a join's values through a phi in a block that it immediately
/// dominates. After that, copying the join only has to extend the phis of its successors.
struct Exports<'a> {
    function: &'a mut Function,
    cfg: &'a Cfg,
    homes: Vec<Block>,
    joins: &'a FxHashSet<Block>,
    phis: FxHashMap<(Value, Block), Value>,
    incomplete: Vec<(Value, Block, Value)>,
}

impl<'a> Exports<'a> {
    fn new(function: &'a mut Function, cfg: &'a Cfg, joins: &'a FxHashSet<Block>) -> Self {
        Exports {
            homes: function.defining_blocks(),
            function,
            cfg,
            joins,
            phis: FxHashMap::default(),
            incomplete: Vec::new(),
        }
    }

    fn route_all_uses(mut self) {
        for (block, data) in self.function.block_ids().zip(self.function.blocks.clone()) {
            for value in data.values() {
                for (index, arg) in self.function[value].args.clone().into_iter().enumerate() {
                    let place = if self.function[value].op == Op::Phi {
                        data.preds[index]
                    } else {
                        block
                    };
                    self.function[value].args[index] = self.seen_from(place, arg);
                }
            }
            if let Terminator::Branch {
                cond,
                then,
                otherwise,
            } = data.terminator
            {
                let cond = self.seen_from(block, cond);
                self.function[block].terminator = Terminator::Branch {
                    cond,
                    then,
                    otherwise,
                };
            }
        }
        while let Some((value, block, phi)) = self.incomplete.pop() {
            let preds = self.function[block].preds.clone();
            self.function[phi].args = preds
                .into_iter()
                .map(|pred| self.seen_from(pred, value))
                .collect();
        }
    }

    fn seen_from(&mut self, mut place: Block, value: Value) -> Value {
        let home = self.homes[value.index()];
        if place == home || !self.joins.contains(&home) {
            return value;
        }
        while self.cfg.idom(place) != home {
            place = self.cfg.idom(place);
        }
        *self.phis.entry((value, place)).or_insert_with(|| {
            let inst = &self.function[value];
            let phi = self.function.create(Op::Phi, inst.ty, &[], inst.origin);
            self.function[place].phis.push(phi);
            self.incomplete.push((value, place, phi));
            phi
        })
    }
}
