//! What code may take for granted because the launch tests it.
//!
//! A kernel has up to two translations for one kind of launch. The *conditional* one assumes that
//! pointer arguments are in different allocations, and that strides are wide enough, wherever that lets
//! its lanes run apart. A launch that fails the test gets the other, which assumes neither.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display, Formatter};
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::analysis::Root;

/// An argument below this, either side of zero, is an offset or a null pointer.
const LEAST_ADDRESS: u64 = 1 << 32;

/// What must hold of a launch's arguments.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Preconditions {
    /// The roots of pairs of addresses that must have no allocation in common.
    separate: BTreeSet<[Vec<Root>; 2]>,
    /// The limits of 32-bit arguments, by their offsets.
    strides: BTreeMap<u32, RangeInclusive<u32>>,
    /// In an unconditional translation: whether the conditional one could differ.
    pub(crate) would_help: bool,
}

/// The part of a launch that preconditions are about.
pub struct Arguments<'a> {
    /// The kernel's arguments.
    pub bytes: &'a [u8],
    pub image_base: u64,
    /// A number that the addresses of one allocation share, and no others.
    pub allocation_of: &'a dyn Fn(u64) -> Option<u64>,
}

/// Where a root points.
#[derive(Clone, Copy, PartialEq)]
enum Place {
    Allocation(u64),
    /// It is no address.
    Nowhere,
    Unknown,
}

impl Preconditions {
    pub(crate) fn separate(&mut self, pair: [Vec<Root>; 2]) {
        self.separate.insert(pair);
    }

    pub(crate) fn include(&mut self, more: Preconditions) {
        self.separate.extend(more.separate);
        self.would_help |= more.would_help;
        for (offset, limits) in more.strides {
            self.limit_stride(offset, limits);
        }
    }

    pub(crate) fn limit_stride(&mut self, offset: u32, limits: RangeInclusive<u32>) {
        let known = self.strides.entry(offset).or_insert(0..=u32::MAX);
        *known = *known.start().max(limits.start())..=*known.end().min(limits.end());
    }

    pub fn hold(&self, arguments: &Arguments) -> bool {
        let is_within = |(&offset, limits): (&u32, &RangeInclusive<u32>)| {
            (arguments.read(offset)).is_some_and(|word| limits.contains(&u32::from_le_bytes(word)))
        };
        let allocations = |roots: &[Root]| {
            let places = roots.iter().map(|&root| arguments.place(root));
            let places: SmallVec<[_; 4]> = places.filter(|&it| it != Place::Nowhere).collect();
            (!places.is_empty() && !places.contains(&Place::Unknown)).then_some(places)
        };
        let are_separate = |[first, second]: &[Vec<Root>; 2]| {
            (allocations(first).zip(allocations(second)))
                .is_some_and(|(first, second)| !first.iter().any(|it| second.contains(it)))
        };
        self.separate.iter().all(are_separate) && self.strides.iter().all(is_within)
    }
}

impl Display for Preconditions {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        for [first, second] in &self.separate {
            writeln!(
                f,
                "assumes that {first:?} and {second:?} are in different allocations"
            )?;
        }
        for (offset, limits) in &self.strides {
            writeln!(f, "assumes that Argument({offset}) is in {limits:?}")?;
        }
        Ok(())
    }
}

impl Arguments<'_> {
    /// The translation to run. `existing` gives one that has been made, and `make` makes it if need
    /// be. Each is told whether the conditional one is wanted.
    ///
    /// A program that carves all its buffers from one pool never has the conditional one made.
    pub fn choose<T, E>(
        &self,
        existing: impl Fn(bool) -> Option<T>,
        make: impl Fn(bool) -> Result<T, E>,
        preconditions: impl Fn(&T) -> &Preconditions,
    ) -> Result<T, E> {
        let conditional = match existing(true) {
            Some(conditional) => conditional,
            None => match existing(false) {
                Some(general) if !preconditions(&general).would_help => return Ok(general),
                _ if self.share_an_allocation() => return make(false),
                _ => make(true)?,
            },
        };
        match preconditions(&conditional).hold(self) {
            true => Ok(conditional),
            false => make(false),
        }
    }

    fn share_an_allocation(&self) -> bool {
        let mut seen = SmallVec::<[_; 8]>::new();
        let offsets = (0..self.bytes.len() as u32).step_by(8);
        offsets.map(Root::Argument).any(|root| {
            let Place::Allocation(allocation) = self.place(root) else {
                return false;
            };
            let is_shared = seen.contains(&allocation);
            seen.push(allocation);
            is_shared
        })
    }

    fn read<const N: usize>(&self, offset: u32) -> Option<[u8; N]> {
        self.bytes.get(offset as usize..)?.first_chunk().copied()
    }

    fn place(&self, root: Root) -> Place {
        let allocation_of = |address| (self.allocation_of)(address).map(Place::Allocation);
        match root {
            Root::Image => allocation_of(self.image_base).unwrap_or(Place::Allocation(0)),
            Root::Argument(offset) => match self.read(offset).map(i64::from_le_bytes) {
                Some(number) if number.unsigned_abs() < LEAST_ADDRESS => Place::Nowhere,
                Some(address) => allocation_of(address as u64).unwrap_or(Place::Unknown),
                None => Place::Unknown,
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use super::*;

    const FIRST: u64 = 1 << 40;
    const SECOND: u64 = 2 << 40;
    const UNMAPPED: u64 = 9 << 40;

    fn with<T>(words: &[u64], act: impl FnOnce(&Arguments) -> T) -> T {
        act(&Arguments {
            bytes: &Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes())),
            image_base: 3 << 40,
            allocation_of: &|address| Some(address >> 40).filter(|&it| it < 4),
        })
    }

    fn separating(first: &[u32], second: Root) -> Preconditions {
        let mut preconditions = Preconditions::default();
        preconditions.separate([
            first.iter().copied().map(Root::Argument).collect(),
            vec![second],
        ]);
        preconditions
    }

    #[test]
    fn pointers_are_separate_only_in_different_known_allocations() {
        let hold = |it: &Preconditions, words: &[u64]| with(words, |arguments| it.hold(arguments));
        let two = separating(&[0], Root::Argument(8));
        assert!(hold(&two, &[FIRST, SECOND]));
        for other in [FIRST + 64, UNMAPPED, 0] {
            assert!(!hold(&two, &[FIRST, other]), "{other:#x}");
        }
        assert!(!hold(&two, &[FIRST]));
        let offset = separating(&[0, 16], Root::Argument(8));
        assert!(hold(&offset, &[FIRST, SECOND, -8i64 as u64]));
        assert!(!hold(&offset, &[FIRST, SECOND, SECOND]));
        assert!(!hold(&separating(&[0], Root::Image), &[(3 << 40) + 8]));
    }

    #[test]
    fn a_translation_is_made_only_when_a_launch_needs_it() {
        let conditional = separating(&[0], Root::Argument(8));
        for (would_help, launches, expected) in [
            (true, [SECOND, SECOND], &[true][..]),
            (true, [FIRST, FIRST], &[false]),
            (true, [FIRST, SECOND], &[false, true]),
            (true, [SECOND, FIRST], &[true, false]),
            (false, [FIRST, SECOND], &[false]),
        ] {
            let general = Preconditions {
                would_help,
                ..Preconditions::default()
            };
            let made = RefCell::new(Vec::new());
            let of = |is_conditional| {
                if is_conditional {
                    &conditional
                } else {
                    &general
                }
            };
            let existing = |it: bool| made.borrow().contains(&it).then(|| of(it));
            let make = |it: bool| {
                let is_new = existing(it).is_none();
                made.borrow_mut().extend(is_new.then_some(it));
                Ok::<_, ()>(of(it))
            };
            for second in launches {
                with(&[FIRST, second], |arguments| {
                    assert!(
                        arguments
                            .choose(existing, make, |it| it)
                            .unwrap()
                            .hold(arguments)
                    );
                });
            }
            assert_eq!(*made.borrow(), expected);
        }
    }
}
