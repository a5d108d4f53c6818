//! Finds an instruction by its operation, type and operands, without keeping a copy of them.

use std::hash::{Hash, Hasher};

use hashbrown::HashTable;
use rustc_hash::FxHasher;

use super::{Function, Op, Type, Value};

/// An instruction that may not exist yet.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    op: Op,
    ty: Type,
    args: &'a [Value],
    hash: u32,
}

impl<'a> Key<'a> {
    #[inline]
    pub fn new(op: Op, ty: Type, args: &'a [Value]) -> Self {
        let mut hasher = FxHasher::default();
        (op, ty).hash(&mut hasher);
        args.iter().for_each(|arg| arg.hash(&mut hasher));
        let hash = hasher.finish() as u32;
        Key { op, ty, args, hash }
    }

    #[inline]
    fn is<T>(&self, function: &Function, entry: &Entry<T>) -> bool {
        entry.hash == self.hash && {
            let inst = &function[entry.instruction];
            inst.op == self.op && inst.ty == self.ty && inst.args[..] == *self.args
        }
    }
}

struct Entry<T> {
    hash: u32,
    instruction: Value,
    data: T,
}

/// The table looks at both ends of a hash.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

pub struct Numbering<T>(HashTable<Entry<T>>);

impl<T: Copy> Numbering<T> {
    pub fn with_capacity(count: usize) -> Self {
        Numbering(HashTable::with_capacity(count))
    }

    #[inline]
    pub fn get(&self, function: &Function, key: Key) -> Option<T> {
        let entry = self.0.find(widen(key.hash), |it| key.is(function, it));
        entry.map(|it| it.data)
    }

    /// `instruction` is what `key` describes, and stays so. It need be in no block.
    #[inline]
    pub fn insert(&mut self, function: &Function, key: Key, instruction: Value, data: T) {
        let is_same = |it: &Entry<T>| key.is(function, it);
        let place = self.0.entry(widen(key.hash), is_same, |it| widen(it.hash));
        place.insert(Entry {
            hash: key.hash,
            instruction,
            data,
        });
    }
}
