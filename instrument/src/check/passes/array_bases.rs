//! Finds the shared and private addresses that are a fixed base plus an index. Such an instruction
//! serves one array, so the monitor can check it against that array's bounds.

use ironstone_translate::ir::{Function, Op, Space, Value};
use rustc_hash::FxHashMap;

use super::taint::possible_bits;

const MAX_DEPTH: u32 = 12;

#[derive(Default)]
pub(super) struct Base {
    pub constant: u32,
    /// A `__local` pointer among the kernel's arguments.
    pub argument: Option<Value>,
    is_indexed: bool,
}

pub(super) struct ArrayBases {
    /// What each fixed private word holds, if it is stored only once: unoptimised code spills bases.
    spills: FxHashMap<u64, Option<Value>>,
}

impl ArrayBases {
    pub fn new(function: &Function) -> Self {
        let mut spills = FxHashMap::default();
        for inst in function.values().map(|value| &function[value]) {
            if matches!(inst.op, Op::Store(access) if access.space == Space::Private)
                && let Some(offset) = function.constant(inst.args[1])
            {
                for (&word, offset) in inst.args[2..].iter().zip((offset..).step_by(4)) {
                    let slot = spills.entry(offset);
                    slot.and_modify(|slot| *slot = None).or_insert(Some(word));
                }
            }
        }
        ArrayBases { spills }
    }

    pub fn of(&self, function: &Function, address: Value) -> Option<Base> {
        let mut base = Base::default();
        self.add(function, address, MAX_DEPTH, &mut base)?;
        base.is_indexed.then_some(base)
    }

    /// Adds a term of the address to `base`. Fails on one that could choose between arrays.
    fn add(&self, function: &Function, term: Value, depth: u32, base: &mut Base) -> Option<()> {
        let (inst, depth) = (&function[term], depth.checked_sub(1)?);
        let mut add = |term| self.add(function, term, depth, base);
        match (inst.op, &inst.args[..]) {
            (Op::Add, &[a, b]) => add(a).and_then(|()| add(b))?,
            (Op::Lo | Op::Pack, &[low, ..]) => add(low)?,
            (Op::Sub, &[a, b]) if is_index(function, b) => {
                add(a)?;
                base.is_indexed = true;
            }
            (Op::Phi, &[a, b]) => {
                let steps = |next: Value| {
                    function[next].op == Op::Add && function[next].args.contains(&term)
                };
                add([(a, b), (b, a)].into_iter().find(|it| steps(it.1))?.0)?;
                base.is_indexed = true;
            }
            (Op::Load(access), &[_, address]) if access.space == Space::Private => {
                add((*self.spills.get(&function.constant(address)?)?)?)?
            }
            (Op::Const(bits), _) => base.constant = base.constant.wrapping_add(bits as u32),
            (Op::Argument(_), _) if base.argument.is_none() => base.argument = Some(term),
            _ if is_index(function, term) => base.is_indexed = true,
            _ => return None,
        }
        Some(())
    }
}

/// A compiler may turn a choice between two arrays into one bit, scaled by their distance.
fn is_index(function: &Function, term: Value) -> bool {
    let inst = &function[term];
    let has_bits = |value| possible_bits(function, value).count_ones() > 1;
    match inst.op {
        Op::Input(_) => true,
        Op::Shl | Op::Mul | Op::ShrU | Op::ShrS => has_bits(inst.args[0]) && has_bits(term),
        Op::And => has_bits(term) && is_index(function, inst.args[0]),
        Op::ZeroExtend | Op::SignExtend => is_index(function, inst.args[0]),
        _ => false,
    }
}
