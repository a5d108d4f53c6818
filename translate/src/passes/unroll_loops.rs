//! Unrolls small loops that load, so that a GPU's thread has several loads in flight, and tiny ones
//! that only compute, which are mostly their own overhead.
//!
//! AMD's compiler leaves these to the hardware's many waves, and `ptxas` unrolls only loops that load, and whose
//! count all threads share. The exit tests of the next rounds are made first. If the loop would take
//! them all, they run as one block; otherwise the old loop runs the rest.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::smallvec;

use crate::Context;
use crate::ir::edit::append;
use crate::ir::{Block, BlockData, Function, IntCond, Op, Space, Terminator, Type, Value};

const ROUNDS: u64 = 4;
/// For a counted loop that does next to nothing else.
const ROUNDS_OF_SHORTEST: u64 = 16;
const MAX_SHORTEST_BODY: usize = 10;
/// A larger body has enough to do while it waits.
const MAX_BODY: usize = 64;
const MAX_BODY_WITHOUT_LOADS: usize = 32;
/// A counter, its step, the comparison and a negation. The exit tests are computed twice.
const MAX_COUNTER_TEST: usize = 4;

/// A loop of one block, with one way in.
struct Candidate {
    block: Block,
    entry_edge: usize,
    exit: Block,
    cond: Value,
    repeats_if: bool,
    has_loads: bool,
    /// The values that the exit test needs, in this round or a later one.
    test: FxHashSet<Value>,
}

/// An exit test that cannot end the loop until a counter has reached a limit.
#[derive(Clone, Copy)]
struct Count {
    /// The counter, as the test sees it.
    position: Value,
    limit: Value,
    step: i32,
}

/// What each value of the loop is in one round.
type Round = FxHashMap<Value, Value>;

pub fn run(cx: &mut Context) {
    let (function, uniformity) = (cx.function(), cx.uniformity());
    // No phi can merge several words.
    let homes = function.defining_blocks();
    let is_stray_word = |value: Value| {
        matches!(function[value].op, Op::Word(_))
            && homes[value.index()] != homes[function[value].args[0].index()]
    };
    if function.values().any(is_stray_word) {
        return;
    }
    let would_gain = |it: &Candidate| match it.has_loads {
        true => it.test.iter().any(|&value| !uniformity.is_uniform(value)),
        false => it.test.len() <= MAX_COUNTER_TEST,
    };
    let candidates = function
        .block_ids()
        .filter_map(|it| Candidate::find(function, it));
    for block in Vec::from_iter(candidates.filter(would_gain).map(|it| it.block)) {
        // Unrolling one loop changes the edges of the next.
        if let Some(candidate) = Candidate::find(cx.function(), block) {
            candidate.unroll(cx.edit());
        }
    }
}

impl Candidate {
    fn find(function: &Function, block: Block) -> Option<Self> {
        let data = &function[block];
        let (
            Terminator::Branch {
                cond,
                then,
                otherwise,
            },
            &[first, second],
        ) = (data.terminator, &data.preds[..])
        else {
            return None;
        };
        let is_plain = |&value: &Value| match function[value].op {
            Op::Load(access) | Op::Store(access) => !access.coherent,
            op => op.is_pure(),
        };
        let loads = |&value: &Value| matches!(function[value].op, Op::Load(access) if access.space == Space::Global);
        let has_loads = data.body.iter().any(loads);
        let is_tiny = data.body.len() <= MAX_BODY_WITHOUT_LOADS
            && data.body.iter().all(|&it| function[it].op.is_pure());
        if (first == block) == (second == block)
            || data.body.len() > MAX_BODY
            || !data.body.iter().all(is_plain)
            || !has_loads && !is_tiny
        {
            return None;
        }
        let (own, entry_edge) = (
            FxHashSet::from_iter(data.values()),
            usize::from(first == block),
        );
        let (mut test, mut work) = (FxHashSet::default(), vec![cond]);
        while let Some(value) = work.pop() {
            match function[value].op {
                _ if !own.contains(&value) || !test.insert(value) => {}
                Op::Phi => work.push(function[value].args[1 - entry_edge]),
                op if op.is_pure() => work.extend(&function[value].args),
                _ => return None,
            }
        }
        Some(Candidate {
            block,
            entry_edge,
            exit: if then == block { otherwise } else { then },
            cond,
            repeats_if: then == block,
            has_loads,
            test,
        })
    }

    fn unroll(&self, function: &mut Function) {
        let (old, before) = (self.block, function[self.block].preds[self.entry_edge]);
        let [head, unrolled, after] = [0, 1, 2].map(|at| Block(function.blocks.len() as u32 + at));
        let branch = |cond, [then, otherwise]: [Block; 2]| Terminator::Branch {
            cond,
            then,
            otherwise,
        };
        let empty = |preds, terminator| BlockData {
            phis: Vec::new(),
            body: Vec::new(),
            terminator,
            preds,
        };
        function.blocks.extend([
            empty(smallvec![before, unrolled], Terminator::Return),
            empty(smallvec![head], Terminator::Return),
            empty(smallvec![old, unrolled], Terminator::Jump(self.exit)),
        ]);
        function[before]
            .terminator
            .map_successors(|it| if it == old { head } else { it });
        function[old]
            .terminator
            .map_successors(|it| if it == old { old } else { after });
        function[old].preds[self.entry_edge] = head;
        (function[self.exit]
            .preds
            .iter_mut()
            .filter(|it| **it == old))
        .for_each(|it| *it = after);

        let (mut start, phis) = (Round::default(), function[old].phis.clone());
        for &phi in &phis {
            let (ty, initial) = (function[phi].ty, function[phi].args[self.entry_edge]);
            let new = function.create(Op::Phi, ty, &[initial], function[phi].origin);
            function[head].phis.push(new);
            function[phi].args[self.entry_edge] = new;
            start.insert(phi, new);
        }

        let (rounds, takes_all) = self.look_ahead(function, start.clone(), head);
        function[head].terminator = branch(takes_all, [unrolled, old]);

        let mut round = start.clone();
        for index in 0..rounds {
            if index > 0 {
                round = self.next_round(function, &round);
            }
            self.copy_body(function, &mut round, unrolled, |_| true);
        }
        let targets = if self.repeats_if {
            [head, after]
        } else {
            [after, head]
        };
        function[unrolled].terminator = branch(in_round(&round, self.cond), targets);
        for (phi, next) in self.next_round(function, &round) {
            function[start[&phi]].args.push(next);
        }
        self.merge_results(function, &round, [head, unrolled, after]);
    }

    /// How many rounds to run at once, and the condition, computed in `head`, that all would run.
    fn look_ahead(&self, function: &mut Function, mut round: Round, head: Block) -> (u64, Value) {
        let repeats = |function: &mut Function, round: &mut Round| {
            self.copy_body(function, round, head, |it| self.test.contains(&it));
            match (self.repeats_if, in_round(round, self.cond)) {
                (true, cond) => cond,
                (false, cond) => append(function, head, Op::Not, Type::Bool, &[cond]),
            }
        };
        let mut takes_all = repeats(function, &mut round);
        let Some(count) = self.count(function) else {
            for _ in 2..ROUNDS {
                round = self.next_round(function, &round);
                let both = [takes_all, repeats(function, &mut round)];
                takes_all = append(function, head, Op::And, Type::Bool, &both);
            }
            return (ROUNDS, takes_all);
        };
        let is_shortest = !self.has_loads && function[self.block].body.len() <= MAX_SHORTEST_BODY;
        let rounds = if is_shortest {
            ROUNDS_OF_SHORTEST
        } else {
            ROUNDS
        };
        let mut ends = [count.limit, count.position].map(|it| in_round(&round, it));
        ends.rotate_left(usize::from(count.step < 0));
        let stride = u64::from(count.step.unsigned_abs()) * (rounds - 2);
        let mut add = |op, ty, args: &[Value]| append(function, head, op, ty, args);
        let gap = [
            add(Op::Const(stride), Type::I32, &[]),
            add(Op::Sub, Type::I32, &ends),
        ];
        let is_far = add(Op::ICmp(IntCond::LtU), Type::Bool, &gap);
        (rounds, add(Op::And, Type::Bool, &[takes_all, is_far]))
    }

    fn count(&self, function: &Function) -> Option<Count> {
        let (mut cond, mut repeats_if) = (self.cond, self.repeats_if);
        if let Some([inner]) = function.operands(cond, Op::Not) {
            (cond, repeats_if) = (inner, !repeats_if);
        }
        let (Op::ICmp(relation), &[a, b]) = (function[cond].op, &function[cond].args[..]) else {
            return None;
        };
        let is_fixed = |limit| !self.test.contains(&limit) || function.constant(limit).is_some();
        let counting = |position: Value, limit: Value, is_first: bool| {
            let phi = Some(function.split_offset(position).0)
                .filter(|it| function[self.block].phis.contains(it))?;
            let (base, step) = function.split_offset(function[phi].args[1 - self.entry_edge]);
            let step = i32::from(i16::try_from(step as i32).ok()?);
            let approaches = match relation {
                IntCond::Eq => !repeats_if,
                IntCond::Ne => repeats_if,
                _ => (step > 0) == (is_first == repeats_if),
            };
            (base == phi && function[phi].ty == Type::I32 && approaches && is_fixed(limit))
                .then_some(Count {
                    position,
                    limit,
                    step,
                })
        };
        counting(a, b, true).or_else(|| counting(b, a, false))
    }

    fn copy_body(
        &self,
        function: &mut Function,
        round: &mut Round,
        to: Block,
        is_wanted: impl Fn(Value) -> bool,
    ) {
        for value in function[self.block]
            .body
            .clone()
            .into_iter()
            .filter(|&it| is_wanted(it))
        {
            let inst = function[value].clone();
            let args = Vec::from_iter(inst.args.iter().map(|&arg| in_round(round, arg)));
            let copy = function.create(inst.op, inst.ty, &args, inst.origin);
            function[to].body.push(copy);
            round.insert(value, copy);
        }
    }

    /// The phis, at the start of the round after `round`.
    fn next_round(&self, function: &Function, round: &Round) -> Round {
        let next = |&phi: &Value| {
            (
                phi,
                in_round(round, function[phi].args[1 - self.entry_edge]),
            )
        };
        function[self.block].phis.iter().map(next).collect()
    }

    /// Gives the code after the loop its values from whichever form ran last.
    fn merge_results(
        &self,
        function: &mut Function,
        last: &Round,
        added @ [.., after]: [Block; 3],
    ) {
        let mut merged = FxHashMap::default();
        let mut merge = |function: &mut Function, value: Value| match last.get(&value) {
            None => value,
            Some(&copy) => *merged.entry(value).or_insert_with(|| {
                let phi = function.create(
                    Op::Phi,
                    function[value].ty,
                    &[value, copy],
                    function[value].origin,
                );
                function[after].phis.push(phi);
                phi
            }),
        };
        for block in function
            .block_ids()
            .filter(|it| *it != self.block && !added[1..].contains(it))
        {
            for user in Vec::from_iter(function[block].values()) {
                for index in 0..function[user].args.len() {
                    function[user].args[index] = merge(function, function[user].args[index]);
                }
            }
            if let Terminator::Branch {
                cond,
                then,
                otherwise,
            } = function[block].terminator
            {
                let cond = merge(function, cond);
                function[block].terminator = Terminator::Branch {
                    cond,
                    then,
                    otherwise,
                };
            }
        }
    }
}

fn in_round(round: &Round, value: Value) -> Value {
    round.get(&value).copied().unwrap_or(value)
}
