//! Handles for C APIs: an index plus a generation, checked without following any pointer.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::{Error, Result};

const INDEX_BITS: u32 = 24;
const GENERATION_BITS: u32 = 32;
const FIRST_CHUNK_BITS: u32 = 6;
const CHUNKS: usize = (INDEX_BITS - FIRST_CHUNK_BITS) as usize;

struct Slot<T> {
    generation: u32,
    value: Option<Arc<T>>,
}

type Chunk<T> = Box<[Mutex<Slot<T>>]>;

struct Vacancies {
    reusable: VecDeque<u32>,
    never_used: u32,
}

/// A table of live objects of one type. A lookup locks only its own slot.
pub struct Handles<T> {
    tag: u8,
    /// Each chunk is twice the size of the one before, so that slots never move.
    chunks: [OnceLock<Chunk<T>>; CHUNKS],
    vacancies: Mutex<Vacancies>,
}

impl<T> Handles<T> {
    /// `tag`, which is not 0, tells this table's handles from another's and from pointers.
    pub const fn new(tag: u8) -> Self {
        assert!(tag != 0);
        Self {
            tag,
            chunks: [const { OnceLock::new() }; CHUNKS],
            vacancies: Mutex::new(Vacancies {
                reusable: VecDeque::new(),
                never_used: 0,
            }),
        }
    }

    pub fn insert(&self, value: Arc<T>) -> Result<u64> {
        let mut vacancies = self.vacancies.lock();
        let reused = vacancies.reusable.pop_front();
        let index = reused.unwrap_or(vacancies.never_used);
        let (chunk, offset) = position(index);
        let slots = self
            .chunks
            .get(chunk)
            .ok_or_else(|| Error::OutOfResources("too many live handles".into()))?
            .get_or_init(|| {
                let empty = || Slot {
                    generation: 0,
                    value: None,
                };
                (0..1usize << (chunk as u32 + FIRST_CHUNK_BITS))
                    .map(|_| Mutex::new(empty()))
                    .collect()
            });
        vacancies.never_used += u32::from(reused.is_none());
        let mut slot = slots[offset].lock();
        slot.value = Some(value);
        Ok(self.handle(index, slot.generation))
    }

    /// The object, unless the handle is null, stale or from elsewhere.
    pub fn get(&self, handle: u64) -> Option<Arc<T>> {
        let slot = self.slot(handle)?.lock();
        if self.handle(index_of(handle), slot.generation) != handle {
            return None;
        }
        slot.value.clone()
    }

    pub fn remove(&self, handle: u64) -> Option<Arc<T>> {
        let mut slot = self.slot(handle)?.lock();
        if self.handle(index_of(handle), slot.generation) != handle {
            return None;
        }
        let value = slot.value.take()?;
        slot.generation = slot.generation.wrapping_add(1);
        drop(slot);
        self.vacancies.lock().reusable.push_back(index_of(handle));
        Some(value)
    }

    /// Removes every object that `doomed` picks.
    pub fn remove_where(&self, doomed: impl Fn(&T) -> bool) {
        let used = self.vacancies.lock().never_used;
        for index in 0..used {
            let Some(slot) = self.slot(index.into()) else {
                continue;
            };
            let handle = self.handle(index, slot.lock().generation);
            if self.get(handle).is_some_and(|value| doomed(&value)) {
                self.remove(handle);
            }
        }
    }

    fn handle(&self, index: u32, generation: u32) -> u64 {
        (u64::from(self.tag) << GENERATION_BITS | u64::from(generation)) << INDEX_BITS
            | u64::from(index)
    }

    fn slot(&self, handle: u64) -> Option<&Mutex<Slot<T>>> {
        let (chunk, offset) = position(index_of(handle));
        self.chunks.get(chunk)?.get()?.get(offset)
    }
}

fn index_of(handle: u64) -> u32 {
    handle as u32 & ((1 << INDEX_BITS) - 1)
}

fn position(index: u32) -> (usize, usize) {
    let biased = index + (1 << FIRST_CHUNK_BITS);
    let bits = biased.ilog2();
    (
        (bits - FIRST_CHUNK_BITS) as usize,
        (biased - (1 << bits)) as usize,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_stale_and_foreign_handles_find_nothing() {
        let (table, other) = (Handles::new(1), Handles::new(2));
        let stale = table.insert(Arc::new("old")).unwrap();
        let foreign = other.insert(Arc::new("foreign")).unwrap();
        assert!(table.remove(stale).is_some());
        let live = table.insert(Arc::new("new")).unwrap();
        for handle in [0, stale, foreign, u64::MAX, &raw const table as u64] {
            assert!(table.get(handle).is_none());
            assert!(table.remove(handle).is_none());
        }
        assert_eq!(*table.get(live).unwrap(), "new");
    }

    #[test]
    fn handles_survive_growth() {
        let table = Handles::new(1);
        let insert = |value| table.insert(Arc::new(value)).unwrap();
        let handles: Vec<_> = (0..1000).map(insert).collect();
        table.remove_where(|value| value % 2 == 1);
        for (value, handle) in handles.into_iter().enumerate() {
            let expected = (value % 2 == 0).then_some(value);
            assert_eq!(table.get(handle).as_deref().copied(), expected);
        }
    }
}
