//! Accesses that look wrong: reported at once, or held as doubts until their values are used.

use ironstone_translate::ir::Space;
use rustc_hash::FxHashSet;

use super::arrays::Arrays;
use super::describe::Scene;
use super::{Act, Dispatch, Step};
use crate::check::finding::Kind;
use crate::check::journal;
use crate::check::site::Event;

/// Past this many in one workgroup, further reads are taken on trust.
const MAX_DOUBTS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Suspect {
    pub kind: Kind,
    pub act: Act,
    pub space: Space,
    pub address: u64,
    pub bytes: u8,
    /// The start of the shared or private array that it was meant for, if it left that.
    pub array: Option<u32>,
    /// The other side of a race or of a barrier.
    pub other: Option<Act>,
    pub used_by: Option<Act>,
}

impl Step {
    pub(super) fn suspect(self, kind: Kind, lane: usize, address: u64) -> Suspect {
        Suspect {
            kind,
            act: self.act(lane),
            space: self.site.space,
            address,
            bytes: self.site.bytes,
            array: None,
            other: None,
            used_by: None,
        }
    }
}

pub(super) struct Suspects<'a> {
    scene: Scene<'a>,
    /// A doubt is an index here, plus one.
    doubts: Vec<Suspect>,
    /// Used reads of unset shared memory. If another wave's write follows, they were races.
    pending: Vec<u32>,
    reported: FxHashSet<(Kind, u32)>,
}

impl<'a> Suspects<'a> {
    pub fn new(dispatch: Dispatch<'a>, arrays: &'a Arrays) -> Self {
        Suspects {
            scene: Scene {
                dispatch,
                arrays,
                group: [0; 3],
            },
            doubts: Vec::new(),
            pending: Vec::new(),
            reported: FxHashSet::default(),
        }
    }

    pub fn begin_group(&mut self, group: [u32; 3]) {
        self.end_group();
        self.scene.group = group;
    }

    pub fn end_group(&mut self) {
        let pending = self.pending.drain(..);
        let mut pending: Vec<_> = pending.map(|it| self.doubts[it as usize - 1]).collect();
        pending.sort_by_key(|suspect| suspect.kind != Kind::Race);
        pending.into_iter().for_each(|suspect| self.report(suspect));
        self.doubts.clear();
    }

    fn is_reported(&self, suspect: &Suspect) -> bool {
        let has = |kind| self.reported.contains(&(kind, suspect.act.origin));
        has(suspect.kind) || (suspect.kind == Kind::UninitialisedRead && has(Kind::Race))
    }

    #[cold]
    pub fn report(&mut self, suspect: Suspect) {
        if !self.is_reported(&suspect) {
            self.reported.insert((suspect.kind, suspect.act.origin));
            journal::report(self.scene.describe(&suspect));
        }
    }

    /// The doubt to attach to the value that `suspect` reads or leaves.
    #[cold]
    pub fn doubt(&mut self, suspect: Suspect) -> u32 {
        if self.doubts.len() == MAX_DOUBTS || self.is_reported(&suspect) {
            return 0;
        }
        self.doubts.push(suspect);
        self.doubts.len() as u32
    }

    /// An access outside shared or private memory. A load gets a doubt as its `answer`.
    #[cold]
    pub fn overran(&mut self, step: Step, lane: usize, offset: u32, answer: &mut u32) {
        let outside = step.suspect(Kind::OutOfBounds, lane, offset.into());
        match step.site.event {
            Event::Load => *answer = self.doubt(outside),
            _ => self.report(outside),
        }
    }

    /// Lanes that did not take part in a load can hold any number as its doubt.
    fn get(&mut self, doubt: u32) -> Option<&mut Suspect> {
        self.doubts.get_mut((doubt as usize).checked_sub(1)?)
    }

    pub fn is_of_unset_memory(&mut self, doubt: u32) -> bool {
        (self.get(doubt)).is_some_and(|suspect| suspect.kind == Kind::UninitialisedRead)
    }

    #[cold]
    pub fn used(&mut self, doubt: u32, by: Act) {
        let Some(suspect) = self.get(doubt).filter(|it| it.used_by.is_none()) else {
            return;
        };
        suspect.used_by = Some(by);
        let suspect = *suspect;
        if suspect.kind == Kind::UninitialisedRead && suspect.space == Space::Shared {
            self.pending.push(doubt);
        } else {
            self.report(suspect);
        }
    }

    /// A read of unset memory turns out to have raced with `write`.
    pub fn raced(&mut self, doubt: u32, write: Act) {
        if let Some(suspect) = self.get(doubt) {
            (suspect.kind, suspect.other) = (Kind::Race, Some(write));
        }
    }
}
