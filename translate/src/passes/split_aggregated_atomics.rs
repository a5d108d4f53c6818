//! Gives each lane its own atomic again, where the compiler elected a leader to do one for all.
//!
//! The election alone ties the lanes of a kernel together, so one that ends in `atomicAdd(&total, x)`
//! would pay for a vote at each of its branches. The devices combine such atomics themselves.
//! A sum of floats over several lanes stays with its leader, since each addition would round.

use std::rc::Rc;

use crate::analysis::{Loops, Uniformity};
use crate::ir::edit::{Replacements, end_after_one_round};
use crate::ir::{AtomicOp, Block, Function, Input, IntCond, Op, Terminator, Type, Value};
use crate::{Assumptions, Context};

/// How many steps of logic are followed from a mask to the marks of EXEC.
const MARK_REACH: u32 = 3;

pub fn run(cx: &mut Context) {
    let (function, assumptions) = (cx.function(), &cx.assumptions);
    let is_atomic = |&value: &Value| matches!(function[value].op, Op::Atomic(..));
    let atomics: Vec<_> = function.values().filter(is_atomic).collect();
    if atomics.is_empty() {
        return;
    }
    let reader = Reader::new(cx);
    // Another wave could find a total that only some of the lanes have added to.
    let sees_totals = |value: Value| match function[value].op {
        Op::Atomic(..) => !reader.users[value.index()].is_empty(),
        Op::Load(access) => access.coherent,
        _ => false,
    };
    if function.values().any(sees_totals) {
        return;
    }
    let found: Vec<_> = atomics
        .into_iter()
        .filter_map(|atomic| reader.election(atomic))
        .filter(|election| election.is_exact(function, assumptions))
        .collect();
    // One leader may do several atomics, and must be relieved of all or none.
    let is_found = |user: &Value| found.iter().any(|election| election.atomic == *user);
    let has_no_other_duty = |election: &&Election| {
        reader.users[election.leader.index()]
            .iter()
            .filter(|user| is_atomic(user))
            .all(is_found)
    };
    let found: Vec<_> = found.iter().filter(has_no_other_duty).copied().collect();
    // Without other loops, the atomic is the kernel's whole cost, and is best left combined.
    let own_loops = found
        .iter()
        .filter(|election| election.gathering.is_some())
        .count();
    if reader.loops.all().len() == own_loops {
        return;
    }
    let (homes, mut replacements) = (reader.homes, Replacements::default());
    let function = cx.edit_instructions();
    for election in found {
        election.undo(function, &homes, &mut replacements);
    }
    replacements.apply(function);
}

#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    All,
    Of(Value),
}

#[derive(Clone, Copy)]
struct Election {
    atomic: Value,
    /// The active lanes, and the first of them alone.
    lanes: Lanes,
    leader: Value,
    /// The number of lanes, if the operand is a multiple of it.
    count: Option<Value>,
    /// The loop that visits each lane, and what it reads there.
    gathering: Option<(Block, Value)>,
}

impl Election {
    /// Whether an atomic for each lane leaves the same bits as the leader's.
    fn is_exact(&self, function: &Function, assumptions: &Assumptions) -> bool {
        let wave_size = function.facts.wave_size;
        let ids_differ =
            (assumptions.workgroup_size).is_some_and(|[x, y, z]| x >= wave_size || y * z == 1);
        match (function[self.atomic].op, self.lanes) {
            (Op::Atomic(_, AtomicOp::FAdd), Lanes::Of(mask)) => {
                ids_differ && picks_one_id(function, mask)
            }
            (Op::Atomic(_, AtomicOp::FAdd), Lanes::All) => false,
            _ => true,
        }
    }

    fn undo(self, function: &mut Function, homes: &[Block], replacements: &mut Replacements) {
        let (home, origin) = (homes[self.atomic.index()], function[self.atomic].origin);
        let mut made = Vec::new();
        if let Some((block, read)) = self.gathering {
            function[self.atomic].args[2] = own_value(function, read, &mut made);
            end_after_one_round(function, block, origin);
        } else if let Some(count) = self.count {
            function[count].op = Op::Const(1);
            function[count].args.clear();
        }
        let body = &mut function[home].body;
        let place = body
            .iter()
            .position(|&value| value == self.atomic)
            .unwrap_or(0);
        body.splice(place..place, made);
        let lanes = match self.lanes {
            Lanes::Of(mask) => mask,
            Lanes::All => {
                let all = function.create(Op::Const(1), Type::Bool, &[], origin);
                function[Block::ENTRY].body.insert(0, all);
                all
            }
        };
        replacements.insert(self.leader, lanes);
    }
}

/// Whether `mask` holds only where `threadIdx.x` equals a constant.
fn picks_one_id(function: &Function, mask: Value) -> bool {
    let is_constant = |value| function.constant(value).is_some();
    let tests_id = |test: Value| {
        let id = function.partner(test, Op::ICmp(IntCond::Eq), is_constant);
        id.is_some_and(|id| function[id].op == Op::Input(Input::LocalId(0)))
    };
    tests_id(mask) || function.partner(mask, Op::And, tests_id).is_some()
}

/// What a lane holds, in place of `read`, which fetches it from one lane after another.
fn own_value(function: &mut Function, read: Value, made: &mut Vec<Value>) -> Value {
    let inst = function[read].clone();
    if inst.op == Op::ReadLane {
        return inst.args[0];
    }
    let args: Vec<_> = inst
        .args
        .iter()
        .map(|&arg| own_value(function, arg, made))
        .collect();
    *made.push_mut(function.create(inst.op, inst.ty, &args, inst.origin))
}

struct Reader<'a> {
    function: &'a Function,
    uniformity: Rc<Uniformity>,
    homes: Vec<Block>,
    users: Vec<Vec<Value>>,
    loops: Rc<Loops>,
}

impl<'a> Reader<'a> {
    fn new(cx: &'a Context) -> Self {
        let function = cx.function();
        let mut users = vec![Vec::new(); function.insts.len()];
        for value in function.values() {
            (function[value].args.iter()).for_each(|arg| users[arg.index()].push(value));
        }
        Reader {
            uniformity: cx.active_uniformity(),
            homes: function.defining_blocks(),
            users,
            loops: cx.loops(),
            function,
        }
    }

    fn election(&self, atomic: Value) -> Option<Election> {
        let function = self.function;
        let (Op::Atomic(_, op), &[leader, address, operand]) =
            (function[atomic].op, &function[atomic].args[..])
        else {
            return None;
        };
        let is_repeated = self.loops.is_in_loop(self.homes[atomic.index()]);
        let is_uniform = |value| self.uniformity.is_uniform(value);
        let serves_any_lane = |&user: &Value| match function[user].op {
            Op::Load(access) => !access.coherent && is_uniform(function[user].args[1]),
            op => matches!(op, Op::Any | Op::Atomic(..)) || self.is_only_marked(user, MARK_REACH),
        };
        if is_repeated || !self.users[atomic.index()].is_empty() || !is_uniform(address) {
            return None;
        }
        let lanes = self
            .electors(leader)
            .filter(|_| self.users[leader.index()].iter().all(serves_any_lane))?;
        let gathering = self.gathering(operand, op, lanes, atomic);
        let count = match op {
            _ if gathering.is_some() => None,
            AtomicOp::Add | AtomicOp::Sub | AtomicOp::FAdd => Some(self.count_in(operand, lanes)?),
            // Doing these again with the same operand changes nothing.
            AtomicOp::And
            | AtomicOp::Or
            | AtomicOp::MinS
            | AtomicOp::MinU
            | AtomicOp::MaxS
            | AtomicOp::MaxU
                if is_uniform(operand) =>
            {
                None
            }
            _ => return None,
        };
        Some(Election {
            atomic,
            lanes,
            leader,
            count,
            gathering,
        })
    }

    /// The lanes whose first is `leader`: the one with no active lane below it.
    fn electors(&self, leader: Value) -> Option<Lanes> {
        let f = self.function;
        let is_first_of = |lanes: Lanes, test: Value| {
            let rank = f.partner(test, Op::ICmp(IntCond::Eq), |it| f.constant(it) == Some(0))?;
            let [below] = f.operands(rank, Op::PopCount)?;
            let ones = match lanes {
                Lanes::All => below,
                Lanes::Of(_) => f.partner(below, Op::And, |it| self.is_ballot(it, lanes))?,
            };
            let bit = f.partner(ones, Op::Add, |it| f.constant(it) == Some(u32::MAX.into()))?;
            (f[self.bit_number(bit)?].op == Op::Input(Input::LaneId)).then_some(lanes)
        };
        match f.operands(leader, Op::And) {
            Some([a, b]) => is_first_of(Lanes::Of(a), b).or_else(|| is_first_of(Lanes::Of(b), a)),
            None => is_first_of(Lanes::All, leader).filter(|_| f.facts.wave_size == 32),
        }
    }

    fn is_mask(&self, mask: Value, lanes: Lanes) -> bool {
        match lanes {
            Lanes::All => self.function.constant(mask) == Some(1),
            Lanes::Of(own) => mask == own,
        }
    }

    fn is_ballot(&self, bits: Value, lanes: Lanes) -> bool {
        match self.function.operands(bits, Op::Ballot) {
            Some([mask]) => self.is_mask(mask, lanes),
            None => lanes == Lanes::All && self.function.constant(bits) == Some(u32::MAX.into()),
        }
    }

    /// Whether nothing but the marks of EXEC depends on `value`, as far as `reach` can show.
    fn is_only_marked(&self, value: Value, reach: u32) -> bool {
        let inst = &self.function[value];
        let passes_on = reach > 0
            && matches!(inst.op, Op::Phi | Op::And | Op::Or | Op::Xor | Op::Not)
            && !self.uniformity.is_uniform(value);
        inst.op == Op::Exec
            || passes_on
                && self.users[value.index()]
                    .iter()
                    .all(|&user| self.is_only_marked(user, reach - 1))
    }

    /// The lane that a round visits, if a loop that goes on while `cond` visits each of `lanes` once.
    /// `start` gives the first value of a phi that carries the given next one.
    fn visited_lane(
        &self,
        cond: Value,
        lanes: Lanes,
        start: impl Fn(Value, Value) -> Option<Value>,
    ) -> Option<Value> {
        let f = self.function;
        // What is left to visit is either a mask or its bits.
        let as_bits = f.partner(cond, Op::ICmp(IntCond::Ne), |it| f.constant(it) == Some(0));
        let rest = as_bits.or(f.operands(cond, Op::Any).map(|[mask]| mask))?;
        let starts_whole = |phi| {
            start(phi, rest).is_some_and(|first| match as_bits {
                Some(_) => self.is_ballot(first, lanes),
                None => self.is_mask(first, lanes),
            })
        };
        let others = f.partner(rest, Op::And, starts_whole)?;
        let left = f.partner(rest, Op::And, |it| it == others)?;
        let [visited] = f.operands(others, Op::Not)?;
        let lane = self.bit_number(
            f.operands(visited, Op::LaneBit)
                .map_or(visited, |[bit]| bit),
        )?;
        // The instruction gives -1 for no lane at all.
        let lowest = match f.operands(lane, Op::Select) {
            Some([any, lowest, _]) if f.operands(any, Op::Any) == Some([left]) => lowest,
            Some([none, _, lowest])
                if f.partner(none, Op::ICmp(IntCond::Eq), |it| f.constant(it) == Some(0))
                    == Some(left) =>
            {
                lowest
            }
            _ => lane,
        };
        let [bits] = f.operands(lowest, Op::TrailingZeros)?;
        (bits == left || self.is_ballot(bits, Lanes::Of(left))).then_some(lane)
    }

    fn bit_number(&self, bit: Value) -> Option<Value> {
        let [one, number] = self.function.operands(bit, Op::Shl)?;
        (self.function.constant(one) == Some(1)).then_some(number)
    }

    /// The count of `lanes`, if `operand` is a uniform multiple of it and nothing else uses it.
    fn count_in(&self, operand: Value, lanes: Lanes) -> Option<Value> {
        let inst = &self.function[operand];
        if self.users[operand.index()].len() != 1 || !self.uniformity.is_uniform(operand) {
            return None;
        }
        match inst.op {
            Op::PopCount => self.is_ballot(inst.args[0], lanes).then_some(operand),
            // A product that has wrapped does not widen to the sum of its parts.
            Op::ZeroExtend | Op::IntToFloat { .. } => {
                (self.count_in(inst.args[0], lanes)).filter(|&count| count == inst.args[0])
            }
            Op::Shl => self.count_in(inst.args[0], lanes),
            Op::Mul | Op::FMul => inst
                .args
                .iter()
                .find_map(|&factor| self.count_in(factor, lanes)),
            _ => None,
        }
    }

    /// The loop that combines a value of each of `lanes` into `total`, for `atomic` alone.
    fn gathering(
        &self,
        total: Value,
        op: AtomicOp,
        lanes: Lanes,
        atomic: Value,
    ) -> Option<(Block, Value)> {
        let (f, block) = (self.function, self.homes[total.index()]);
        let data = &f[block];
        let (cond, back) = f.self_loop(block).filter(|_| data.preds.len() == 2)?;
        let carries =
            |phi: Value, next: Value| data.phis.contains(&phi) && f[phi].args[back] == next;
        let start = |phi: Value| f[phi].args[1 - back];

        let (combine, neutral) = combination(op, f[total].ty)?;
        let read = f.partner(total, combine, |it| {
            carries(it, total) && f.constant(start(it)) == Some(neutral)
        })?;
        let lane = self.visited_lane(cond, lanes, |phi, next| {
            carries(phi, next).then(|| start(phi))
        })?;

        let stays_inside = |value: Value| {
            let is_inside = |&user: &Value| {
                self.homes[user.index()] == block || (value, user) == (total, atomic)
            };
            (f[value].op.is_pure() || matches!(f[value].op, Op::Phi | Op::Exec))
                && self.users[value.index()].iter().all(is_inside)
        };
        let tests_it = |other: Block| matches!(f[other].terminator, Terminator::Branch { cond, .. } if self.homes[cond.index()] == block);
        if f.block_ids().any(|other| other != block && tests_it(other)) {
            return None;
        }
        let is_whole = self.reads_lane(read, lane, block);
        (is_whole && data.values().all(stays_inside)).then_some((block, read))
    }

    /// Whether `read` is what one lane holds of a value from before the loop.
    fn reads_lane(&self, read: Value, lane: Value, block: Block) -> bool {
        let inst = &self.function[read];
        match inst.op {
            Op::ReadLane => inst.args[1] == lane && self.homes[inst.args[0].index()] != block,
            Op::Bitcast | Op::Pack => inst
                .args
                .iter()
                .all(|&part| self.reads_lane(part, lane, block)),
            _ => false,
        }
    }
}

/// The operation that makes one operand of two for `op`, and the operand that changes nothing.
fn combination(op: AtomicOp, ty: Type) -> Option<(Op, u64)> {
    let (ones, sign) = (ty.ones(), ty.ones() ^ ty.ones() >> 1);
    Some(match op {
        AtomicOp::Add | AtomicOp::Sub => (Op::Add, 0),
        AtomicOp::FAdd => (Op::FAdd, sign),
        AtomicOp::And => (Op::And, ones),
        AtomicOp::Or => (Op::Or, 0),
        AtomicOp::Xor => (Op::Xor, 0),
        AtomicOp::MinS => (Op::MinS, ones ^ sign),
        AtomicOp::MaxS => (Op::MaxS, sign),
        AtomicOp::MinU => (Op::MinU, ones),
        AtomicOp::MaxU => (Op::MaxU, 0),
        _ => return None,
    })
}
