//! Finds where lanes, and waves, must be brought into step.

use super::structure::{Flag, Node, Test};
use crate::ir::{Block, FenceKind, Function, Input, Op, Space, Value};
use bitflags::bitflags;
use rustc_hash::{FxHashMap, FxHashSet};

bitflags! {
    /// The accesses that nothing has ordered yet.
    #[derive(Clone, Copy, PartialEq, Eq, Default)]
    pub(crate) struct Unordered: u8 {
        const SHARED_READ = 1;
        const SHARED_WRITE = 2;
        /// Since the last workgroup barrier, like the next.
        const GLOBAL_WRITE = 4;
        const GLOBAL_READ = 8;
    }
}

impl Unordered {
    /// Whether `op` could touch what another lane has touched. A wave's lanes run in lockstep on
    /// AMD hardware, so the compiler puts nothing between such accesses.
    pub fn conflicts_with(self, op: Op) -> bool {
        match op {
            _ if op.space() != Some(Space::Shared) => false,
            Op::Load(_) => self.contains(Self::SHARED_WRITE),
            _ => self.intersects(Self::SHARED_READ | Self::SHARED_WRITE),
        }
    }

    fn after(mut self, op: Op) -> Self {
        if self.conflicts_with(op) {
            self -= Self::SHARED_READ | Self::SHARED_WRITE;
        }
        match (op, op.space()) {
            (Op::Barrier, _) => Self::empty(),
            (Op::Fence(FenceKind::Wave), _) => self - Self::SHARED_READ - Self::SHARED_WRITE,
            (Op::Load(_), Some(Space::Shared)) => self | Self::SHARED_READ,
            (_, Some(Space::Shared)) => self | Self::SHARED_WRITE,
            (Op::Store(_) | Op::Atomic(..), Some(Space::Global)) => self | Self::GLOBAL_WRITE,
            (_, Some(Space::Global)) => self | Self::GLOBAL_READ,
            _ => self,
        }
    }
}

/// What may be unordered before each instruction, by [`Value::index`].
pub(crate) fn unordered_before(function: &Function) -> Vec<Unordered> {
    let mut before = vec![Unordered::empty(); function.insts.len()];
    let mut on_exit = vec![Unordered::empty(); function.blocks.len()];
    let mut changed = true;
    while changed {
        changed = false;
        for block in function.block_ids() {
            let mut state: Unordered = function[block]
                .preds
                .iter()
                .map(|pred| on_exit[pred.index()])
                .collect();
            for &value in &function[block].body {
                before[value.index()] |= state;
                state = state.after(function[value].op);
            }
            changed |= !on_exit[block.index()].contains(state);
            on_exit[block.index()] |= state;
        }
    }
    before
}

/// The threads that a fence orders its accesses for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scope {
    Subgroup,
    Workgroup,
    Device,
}

/// The fences that matter, each with the scope that it needs.
///
/// AMD's code spells a release the same way at every scope, so the fences beside it must tell.
/// `__syncthreads` is a release, a barrier and an acquire, and a Vulkan barrier holds all three.
pub(crate) fn fence_scopes(
    function: &Function,
    unordered: &[Unordered],
) -> FxHashMap<Value, Scope> {
    use FenceKind::{Acquire, AcquireWorkgroup, Release, Wave};
    let op = |value: &Value| function[*value].op;
    let synchronises = |value: &Value| matches!(op(value), Op::Fence(_) | Op::Barrier);
    let publishes = after_global_writes(function);
    let mut scopes = FxHashMap::default();
    for block in &function.blocks {
        let effects: Vec<_> = block
            .body
            .iter()
            .copied()
            .filter(|value| !op(value).is_pure())
            .collect();
        for run in effects.split(|value| !synchronises(value)) {
            let is_wide = run.iter().any(|value| op(value) == Op::Fence(Acquire));
            for (position, fence) in run.iter().enumerate() {
                let Op::Fence(kind) = op(fence) else { continue };
                let scope = match (kind, run.get(position + 1).map(op)) {
                    (Wave, _) => Scope::Subgroup,
                    (_, next) if next == Some(Op::Fence(kind)) => continue,
                    (Release, Some(Op::Barrier)) if !is_wide => continue,
                    (Release, Some(_)) if !is_wide => Scope::Workgroup,
                    // As after each `volatile` store to shared memory.
                    (Release, None) if !is_wide && !publishes[fence.index()] => Scope::Workgroup,
                    (Release | Acquire, _) => Scope::Device,
                    _ if is_wide || unordered[fence.index()].is_empty() => continue,
                    (AcquireWorkgroup, _) => Scope::Workgroup,
                };
                scopes.insert(*fence, scope);
            }
        }
    }
    scopes
}

/// Whether a global write may come before each instruction, by [`Value::index`]: the wave's own, or
/// another's that a barrier or a fence has passed on.
fn after_global_writes(function: &Function) -> Vec<bool> {
    let op = |value: Value| function[value].op;
    let writes =
        |op: Op| matches!(op, Op::Store(_) | Op::Atomic(..)) && op.space() == Some(Space::Global);
    let synchronises = |op: Op| match op {
        Op::Fence(kind) => kind != FenceKind::Wave,
        _ => op == Op::Barrier,
    };
    let own = follows(function, writes);
    match (function.values()).any(|it| own[it.index()] && synchronises(op(it))) {
        true => follows(function, |op| writes(op) || synchronises(op)),
        false => own,
    }
}

/// Whether an operation of a kind may come before each instruction.
fn follows(function: &Function, kind: impl Fn(Op) -> bool) -> Vec<bool> {
    let has_kind = |block: Block| function[block].values().any(|it| kind(function[it].op));
    let mut work = Vec::from_iter(function.block_ids().filter(|&it| has_kind(it)));
    let mut on_entry = vec![false; function.blocks.len()];
    while let Some(block) = work.pop() {
        let successors = function[block].terminator.successors().into_iter();
        work.extend(successors.filter(|it| !std::mem::replace(&mut on_entry[it.index()], true)));
    }
    let mut follows = vec![false; function.insts.len()];
    for block in function.block_ids() {
        let mut state = on_entry[block.index()];
        for value in function[block].values() {
            follows[value.index()] = state;
            state |= kind(function[value].op);
        }
    }
    follows
}

/// Whether every wave of a workgroup, or every thread if branches are per thread, provably
/// passes the same operations of a kind.
pub(crate) fn are_workgroup_uniform(
    function: &Function,
    nodes: &[Node],
    kind: impl Fn(Op) -> bool,
) -> bool {
    let mut divergence = Divergence {
        function,
        values: vec![false; function.insts.len()],
        blocks: vec![false; function.blocks.len()],
        flags: FxHashSet::default(),
        changed: true,
    };
    while std::mem::take(&mut divergence.changed) {
        divergence.visit(nodes, false);
    }
    let mut divergent = function
        .block_ids()
        .filter(|it| divergence.blocks[it.index()]);
    !divergent.any(|block| {
        function[block]
            .values()
            .any(|value| kind(function[value].op))
    })
}

/// What can differ between the waves of a workgroup.
struct Divergence<'a> {
    function: &'a Function,
    values: Vec<bool>,
    /// The blocks that one wave may run more often than another.
    blocks: Vec<bool>,
    flags: FxHashSet<Flag>,
    changed: bool,
}

impl Divergence<'_> {
    fn visit(&mut self, nodes: &[Node], divergent: bool) {
        for node in nodes {
            match node {
                Node::Block(block) => self.visit_block(*block, divergent),
                Node::Choose(_) => {}
                // A flag that is only lowered is the same in the waves that do not get here.
                Node::Set {
                    test: Test::Always,
                    outcome: false,
                    ..
                } => {}
                Node::Set { flag, test, .. } => {
                    self.changed |= (divergent || self.varies(*test)) && self.flags.insert(*flag)
                }
                Node::If {
                    test,
                    then,
                    otherwise,
                } => {
                    let inside = divergent || self.varies(*test);
                    self.visit(then, inside);
                    self.visit(otherwise, inside);
                }
                Node::Loop { body, again } => {
                    self.visit(body, divergent || self.flags.contains(again))
                }
            }
        }
    }

    fn varies(&self, test: Test) -> bool {
        match test {
            Test::Always => false,
            Test::Value(value) => self.values[value.index()],
            Test::Selector(_) => true,
            Test::Flag(flag) => self.flags.contains(&flag),
        }
    }

    fn visit_block(&mut self, block: Block, divergent: bool) {
        self.changed |= divergent && !std::mem::replace(&mut self.blocks[block.index()], true);
        let data = &self.function[block];
        let joins_paths = data.preds.iter().any(|pred| self.blocks[pred.index()]);
        for value in data.values() {
            let inst = &self.function[value];
            let is_source = match inst.op {
                Op::Input(input) => {
                    matches!(
                        input,
                        Input::WaveId | Input::LocalId(_) | Input::LaneId | Input::LaneLive
                    )
                }
                Op::Load(access) => access.coherent || access.space != Space::Global,
                Op::Atomic(..) | Op::Clock => true,
                Op::Phi => divergent || joins_paths,
                _ => false,
            };
            let varies = is_source || inst.args.iter().any(|arg| self.values[arg.index()]);
            self.changed |= varies && !std::mem::replace(&mut self.values[value.index()], true);
        }
    }
}
