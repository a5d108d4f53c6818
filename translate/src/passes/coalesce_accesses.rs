//! Joins the accesses that a GPU needs for one wide value, as it moves at most four words a lane.
//!
//! Apart, each would sift the same cache lines again for its own quarter of them.

use crate::Context;
use crate::ir::{Access, Args, Block, Function, Op, Space, Type, Value, Width};
use rustc_hash::{FxHashMap, FxHashSet};

const MAX_WORDS: u8 = 16;

struct Member {
    value: Value,
    /// The index in the block's body.
    position: usize,
    offset: i64,
    words: u8,
}

pub fn run(cx: &mut Context) {
    let function = cx.edit_instructions();
    // For each load that is gone: the load that took it in, and the word where it begins.
    let mut moved = FxHashMap::default();
    for block in function.block_ids() {
        let mut gone = FxHashSet::default();
        let mut addresses = FxHashMap::default();
        for members in candidates(function, block) {
            for run in runs(&members).filter(|run| run.len() > 1) {
                let (kept, address) = join(function, run);
                addresses.insert(kept, address);
                gone.extend(
                    run.iter()
                        .map(|member| member.value)
                        .filter(|&value| value != kept),
                );
                moved.extend(run.iter().map(|member| {
                    (
                        member.value,
                        (kept, ((member.offset - run[0].offset) / 4) as u8),
                    )
                }));
            }
        }
        let body = function[block]
            .body
            .iter()
            .filter(|value| !gone.contains(value));
        function[block].body = body
            .flat_map(|value| {
                addresses
                    .remove(value)
                    .into_iter()
                    .flatten()
                    .chain([*value])
            })
            .collect();
    }
    for inst in &mut function.insts {
        if let Op::Word(index) = inst.op
            && let Some(&(load, first)) = moved.get(&inst.args[0])
        {
            (inst.op, inst.args[0]) = (Op::Word(first + index), load);
        }
    }
}

/// Sets of wide accesses with one mask and base, and nothing between them that they may not pass.
/// Each is in order of address.
fn candidates(function: &Function, block: Block) -> Vec<Vec<Member>> {
    let mut sets: Vec<Vec<Member>> = Vec::new();
    let mut open = FxHashMap::default();
    let mut storing = None;
    for (position, &value) in function[block].body.iter().enumerate() {
        let inst = &function[value];
        match inst.op {
            Op::Load(Access {
                space: Space::Global,
                width: Width::Words(words @ 2..=4),
                coherent: false,
                ..
            })
            | Op::Store(Access {
                space: Space::Global,
                width: Width::Words(words @ 2..=4),
                coherent: false,
                ..
            }) => {
                let (base, offset) = function.split_displacement(inst.args[1]);
                let key = (inst.args[0], base);
                // Loads may pass each other, but a store may pass only those of its own set.
                let now_storing = inst.op.has_effect().then_some(key);
                if std::mem::replace(&mut storing, now_storing) != now_storing {
                    open.clear();
                }
                let set = *open.entry(key).or_insert_with(|| {
                    sets.push(Vec::new());
                    sets.len() - 1
                });
                sets[set].push(Member {
                    value,
                    position,
                    offset,
                    words,
                });
            }
            Op::Load(access) if !access.coherent && storing.is_none() => {}
            op if op.is_pure() => {}
            _ => open.clear(),
        }
    }
    for set in &mut sets {
        set.sort_by_key(|member| member.offset);
    }
    sets.retain(|set| set.windows(2).all(|pair| pair[0].end() <= pair[1].offset));
    sets
}

impl Member {
    fn end(&self) -> i64 {
        self.offset + 4 * i64::from(self.words)
    }
}

/// Cuts a set where there is a gap, or the joined access would be too wide.
fn runs(members: &[Member]) -> impl Iterator<Item = &[Member]> {
    members
        .chunk_by(|a, b| a.end() == b.offset)
        .flat_map(|run| run.chunks(usize::from(MAX_WORDS) / 4))
}

/// Widens the first load of a run, or its last store, to do the work of all. Returns it, with the
/// new instructions that go before it.
fn join(function: &mut Function, run: &[Member]) -> (Value, [Value; 2]) {
    let is_store = function[run[0].value].op.has_effect();
    let by_time = |member: &&Member| {
        if is_store {
            usize::MAX - member.position
        } else {
            member.position
        }
    };
    let kept = run.iter().min_by_key(by_time).unwrap_or(&run[0]).value;
    let (mask, (base, _), origin) = (
        function[kept].args[0],
        function.split_displacement(function[kept].args[1]),
        function[kept].origin,
    );
    let offset = function.create(Op::Const(run[0].offset as u64), Type::I64, &[], origin);
    let address = function.create(Op::Add, Type::I64, &[base, offset], origin);
    let width = Width::Words(run.iter().map(|member| member.words).sum());
    let access = Access {
        space: Space::Global,
        width,
        align: 1,
        coherent: false,
    };
    let data = run
        .iter()
        .flat_map(|member| function[member.value].args[2..].to_vec());
    let args: Args = [mask, address].into_iter().chain(data).collect();
    let inst = &mut function[kept];
    (inst.op, inst.ty) = if is_store {
        (Op::Store(access), Type::Void)
    } else {
        (Op::Load(access), width.ty())
    };
    inst.args = args;
    (kept, [offset, address])
}
