//! Invalid accesses and barriers. Each is reported at once, or when the value that it taints is used.

use ironstone_translate::ir::Space;
use ironstone_translate::lift::Register;
use rustc_hash::FxHashSet;

use super::arrays::Arrays;
use super::describe::Workgroup;
use super::{ThreadOp, WaveOp};
use crate::Dispatch;
use crate::check::site::Event;
use crate::check::{Kind, Settings, reporting};

/// Past this many in one workgroup, further invalid reads are not tainted.
const MAX_TAINTS: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(in crate::check) struct Violation {
    pub kind: Kind,
    pub thread_op: ThreadOp,
    pub space: Space,
    pub address: u64,
    pub bytes: u8,
    /// The start of the shared or private array that it was meant for, if it left that.
    pub array: Option<u32>,
    /// The other side of a race or of a barrier.
    pub other: Option<ThreadOp>,
    /// Its workgroup, if that may be another.
    pub other_group: Option<[u32; 3]>,
    pub used_by: Option<ThreadOp>,
    /// The register that was used before its wait.
    pub register: Option<Register>,
    pub doubt: Doubt,
}

/// Whether correct code can compile to the same instructions.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum Doubt {
    None,
    /// Only if the instruction at this address is several of the source's in one.
    IfMerged(u32),
    Always,
}

impl WaveOp {
    pub fn violation(self, kind: Kind, lane: usize, address: u64) -> Violation {
        Violation {
            kind,
            thread_op: self.of_lane(lane),
            space: self.site.space,
            address,
            bytes: self.site.bytes,
            array: None,
            other: None,
            other_group: None,
            used_by: None,
            register: None,
            doubt: Doubt::None,
        }
    }
}

pub(in crate::check) struct Reporter<'a> {
    settings: &'a Settings,
    workgroup: Workgroup<'a>,
    /// The source of each taint, which is an index here plus one.
    sources: Vec<Violation>,
    /// Used reads of uninitialised shared memory. If another wave's write follows, they were races.
    pending: Vec<u32>,
    /// With whether it was in doubt.
    reported: FxHashSet<(Kind, u32, bool)>,
    pub reported_thread: Option<u16>,
}

impl<'a> Reporter<'a> {
    pub(super) fn new(settings: &'a Settings, dispatch: Dispatch<'a>, arrays: &'a Arrays) -> Self {
        Reporter {
            settings,
            reported_thread: None,
            workgroup: Workgroup {
                dispatch,
                arrays,
                group: [0; 3],
            },
            sources: Vec::new(),
            pending: Vec::new(),
            reported: FxHashSet::default(),
        }
    }

    pub fn begin_group(&mut self, group: [u32; 3]) {
        self.end_group();
        self.workgroup.group = group;
    }

    pub fn end_group(&mut self) {
        let pending = self.pending.drain(..);
        let mut pending: Vec<_> = pending.map(|it| self.sources[it as usize - 1]).collect();
        pending.sort_by_key(|violation| violation.kind != Kind::Race);
        pending
            .into_iter()
            .for_each(|violation| self.report(violation));
        self.sources.clear();
    }

    /// Whether it adds nothing to an earlier report.
    fn is_reported(&self, violation: &Violation) -> bool {
        let (origin, is_doubted) = (violation.thread_op.origin, violation.doubt != Doubt::None);
        let has = |kind| {
            [false, is_doubted]
                .iter()
                .any(|&it| self.reported.contains(&(kind, origin, it)))
        };
        has(violation.kind) || (violation.kind == Kind::UninitialisedRead && has(Kind::Race))
    }

    #[cold]
    pub fn report(&mut self, violation: Violation) {
        if self.is_reported(&violation) {
            return;
        }
        let (origin, is_doubted) = (violation.thread_op.origin, violation.doubt != Doubt::None);
        self.reported.insert((violation.kind, origin, is_doubted));
        if self.settings.wants(violation.kind)
            && reporting::report(self.workgroup.describe(&violation), self.settings)
        {
            self.reported_thread = Some(violation.used_by.unwrap_or(violation.thread_op).thread);
        }
    }

    /// A new taint, for the value that `violation` reads or leaves in memory.
    #[cold]
    pub fn taint(&mut self, violation: Violation) -> u32 {
        if self.sources.len() == MAX_TAINTS || self.is_reported(&violation) {
            return 0;
        }
        self.sources.push(violation);
        self.sources.len() as u32
    }

    /// An access outside shared or private memory. A load gets a taint as its `result`.
    #[cold]
    pub fn out_of_range(&mut self, op: WaveOp, lane: usize, offset: u32, result: &mut u32) {
        let outside = op.violation(Kind::OutOfBounds, lane, offset.into());
        match op.site.event {
            Event::Load => *result = self.taint(outside),
            _ => self.report(outside),
        }
    }

    /// Lanes that did not take part in a load can hold any number as its taint.
    fn get(&mut self, taint: u32) -> Option<&mut Violation> {
        self.sources.get_mut((taint as usize).checked_sub(1)?)
    }

    pub fn is_uninitialised_read(&mut self, taint: u32) -> bool {
        (self.get(taint)).is_some_and(|violation| violation.kind == Kind::UninitialisedRead)
    }

    #[cold]
    pub fn note_use(&mut self, taint: u32, by: ThreadOp) {
        let Some(violation) = self.get(taint).filter(|it| it.used_by.is_none()) else {
            return;
        };
        violation.used_by = Some(by);
        let violation = *violation;
        if violation.kind == Kind::UninitialisedRead && violation.space == Space::Shared {
            self.pending.push(taint);
        } else {
            self.report(violation);
        }
    }

    /// A store that correct code makes too has written out the uninitialised value of `taint`.
    #[cold]
    pub fn note_doubtful_use(&mut self, taint: u32, by: ThreadOp) {
        if let Some(&mut violation) = self.get(taint).filter(|it| it.used_by.is_none()) {
            self.report(Violation {
                used_by: Some(by),
                doubt: Doubt::Always,
                ..violation
            });
        }
    }

    /// A read of uninitialised memory turns out to have raced with `write`.
    pub fn note_race(&mut self, taint: u32, write: ThreadOp) {
        if let Some(violation) = self.get(taint) {
            (violation.kind, violation.other) = (Kind::Race, Some(write));
        }
    }
}
