//! Reads through the merges that keep a register's inactive lanes.
//!
//! Every write under EXEC selects between the new value and the old. A read needs only its own
//! active lanes, so it can often take one side. What is left are the merges that the source
//! program had, and an index that is linear in the lane looks it again.

mod empty_masks;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::Context;
use crate::analysis::{Cfg, Formula, MaskLogic, entry_exec};
use crate::ir::edit::{Insertions, Replacements};
use crate::ir::{Args, Function, Op, Type, Value};

/// How deep a chain of merges is followed in one go.
const MAX_DEPTH: u32 = 48;
/// How many versions of one value, each for other lanes, may be made.
const MAX_VERSIONS: u8 = 4;

pub fn run(cx: &mut Context) {
    let (cfg, mut logic) = (cx.cfg(), MaskLogic::new(cx));
    let function = cx.edit_instructions();
    empty_masks::widen_reads(function, &cfg, &mut logic);
    let reads: Vec<Value> = function
        .values()
        .filter(|&value| function[value].op == Op::Active)
        .collect();
    let mut merges = Merges {
        cfg,
        logic,
        insertions: Insertions::new(function),
        version_counts: vec![0; function.insts.len()],
        versions: FxHashMap::default(),
        incomplete: Vec::new(),
        function,
    };
    let mut replacements = Replacements::default();
    for read in reads {
        replacements.insert(read, merges.within(Formula::TRUE, read, 0));
    }
    let mut narrowed = Vec::new();
    for (and, operand) in conditions(merges.function) {
        let args = &merges.function[and].args;
        let (lanes, condition) = (merges.logic.of(args[1 - operand]), args[operand]);
        narrowed.push((and, operand, merges.within(lanes, condition, 0)));
    }
    while let Some((phi, lanes, version)) = merges.incomplete.pop() {
        let args = merges.function[phi].args.clone();
        merges.function[version].args = args
            .into_iter()
            .zip(lanes)
            .map(|(arg, lanes)| merges.within(lanes, arg, 0))
            .collect();
    }
    merges.insertions.apply(function);
    for (and, operand, condition) in narrowed {
        function[and].args[operand] = condition;
    }
    replacements.apply(function);
}

/// Finds the masks that are narrowed to EXEC, and so are read only in its lanes.
fn conditions(function: &Function) -> Vec<(Value, usize)> {
    let mut found = Vec::new();
    for data in &function.blocks {
        let mut exec = None;
        for &value in &data.body {
            let inst = &function[value];
            match inst.op {
                Op::Exec => exec = Some(inst.args[0]),
                Op::And => found.extend(
                    inst.args
                        .iter()
                        .position(|&arg| Some(arg) == exec)
                        .map(|at| (value, 1 - at)),
                ),
                _ => {}
            }
        }
    }
    found
}

struct Merges<'a> {
    function: &'a mut Function,
    cfg: Rc<Cfg>,
    logic: MaskLogic,
    insertions: Insertions,
    versions: FxHashMap<(Value, Formula), Value>,
    version_counts: Vec<u8>,
    /// A phi, the lanes wanted on each of its edges, and its version for those lanes.
    incomplete: Vec<(Value, Vec<Formula>, Value)>,
}

impl Merges<'_> {
    /// A value that equals `value` in `lanes`, and is available wherever `value` is.
    fn within(&mut self, mut lanes: Formula, mut value: Value, depth: u32) -> Value {
        loop {
            let inst = &self.function[value];
            let ty = inst.ty;
            if inst.op == Op::Active {
                (lanes, value) = (self.logic.of(inst.args[0]), inst.args[1]);
            } else if lanes == Formula::FALSE {
                return self.insertions.leaf(self.function, Op::Undef, ty);
            } else if ty == Type::Bool
                && let Some(constant) = self.decide(lanes, value)
            {
                return self.insertions.boolean(self.function, constant);
            } else if self.function[value].op == Op::Select
                && let Some(taken) = self.decide(lanes, self.function[value].args[0])
            {
                value = self.function[value].args[if taken { 1 } else { 2 }];
            } else {
                break;
            }
        }
        match self.function[value].op {
            Op::Phi => self.phi_within(lanes, value),
            _ if depth == MAX_DEPTH => value,
            Op::Select => self.rebuild_within(lanes, value, depth),
            Op::And | Op::Or | Op::Xor | Op::Not if self.function[value].ty == Type::Bool => {
                self.rebuild_within(lanes, value, depth)
            }
            _ => value,
        }
    }

    fn decide(&mut self, lanes: Formula, mask: Value) -> Option<bool> {
        self.logic.diagrams.decide(lanes, self.logic.of(mask))
    }

    /// The version made before, or `value` itself if it has enough of them.
    fn existing_version(&mut self, lanes: Formula, value: Value) -> Option<Value> {
        let version = self.versions.get(&(value, lanes)).copied();
        version.or((self.version_counts[value.index()] == MAX_VERSIONS).then_some(value))
    }

    fn add_version(&mut self, lanes: Formula, value: Value, args: &[Value]) -> Value {
        let (op, ty) = (self.function[value].op, self.function[value].ty);
        let version = self.insertions.beside(self.function, value, op, ty, args);
        self.versions.insert((value, lanes), version);
        self.version_counts[value.index()] += 1;
        version
    }

    fn rebuild_within(&mut self, lanes: Formula, value: Value, depth: u32) -> Value {
        let lanes = self.logic.as_of(lanes, value);
        if let Some(version) = self.existing_version(lanes, value) {
            return version;
        }
        let mut args: Args = self.function[value].args.clone();
        if self.function[value].op == Op::Select {
            let cond = self.logic.of(args[0]);
            let then = self.logic.diagrams.and(lanes, cond).unwrap_or(lanes);
            let otherwise = self.logic.diagrams.and_not(lanes, cond).unwrap_or(lanes);
            args[1] = self.within(then, args[1], depth + 1);
            args[2] = self.within(otherwise, args[2], depth + 1);
        } else {
            args = args
                .into_iter()
                .map(|arg| self.within(lanes, arg, depth + 1))
                .collect();
        }
        self.add_version(lanes, value, &args)
    }

    fn phi_within(&mut self, lanes: Formula, phi: Value) -> Value {
        let block = self.insertions.home(phi);
        let preds = self.function[block].preds.clone();
        let (key, on_edges): (Formula, Vec<Formula>) = if !self.cfg.has_back_edge(block) {
            let lanes = self.logic.before(lanes, block);
            let on_edge = |&pred| {
                let fact = self.logic.branch_fact(self.function, pred, block);
                self.logic.diagrams.and(lanes, fact).unwrap_or(lanes)
            };
            (lanes, preds.iter().map(on_edge).collect())
        } else if self.cfg.has_irreducible_back_edge(block) {
            return phi;
        } else if entry_exec(self.function, block) == Some(phi) {
            // The loop needs its EXEC in any case, and a second would not be known to equal it.
            return phi;
        } else if let Some(exec) = entry_exec(self.function, block)
            && self.function[block].phis.contains(&exec)
            && let Some(in_loop) = self.decide(lanes, exec)
        {
            // Only the lanes that are still in the loop, or only those that have left it.
            let outer = self.logic.before(lanes, block);
            let mut part = |exec: Value| match self.logic.of(exec) {
                exec if in_loop => exec,
                exec => self.logic.diagrams.and_not(outer, exec).unwrap_or(outer),
            };
            (
                part(exec),
                self.function[exec]
                    .args
                    .iter()
                    .map(|&arg| part(arg))
                    .collect(),
            )
        } else {
            let lanes = self.logic.before(lanes, block);
            (lanes, vec![lanes; preds.len()])
        };
        self.existing_version(key, phi).unwrap_or_else(|| {
            let version = self.add_version(key, phi, &[]);
            self.incomplete.push((phi, on_edges, version));
            version
        })
    }
}
