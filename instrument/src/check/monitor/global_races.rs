//! Finds races in global memory, between the waves of a workgroup and between workgroups.
//!
//! Each word has a [`History`] of two records. Two accesses of one launch are ordered if one wave makes
//! both, or if a barrier of their workgroup lies between them. A workgroup that has read a flag, a lock or
//! a counter may have synchronised with any other, so nothing that it does afterwards is reported.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU8, AtomicU64};

use ironstone_translate::cpu::probe::Probe;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use super::violations::{Reporter, Violation};
use super::{ThreadOp, WaveOp};
use crate::Dispatch;
use crate::check::Kind;
use crate::check::arena::{Arena, Block, History};
use crate::check::site::Event;

/// One access to some bytes of a word. Zero is none.
#[derive(Clone, Copy, PartialEq)]
struct Record(u64);

/// The first bit and the width of a field of a [`Record`].
type Field = (u32, u32);
const BYTES: Field = (0, 4);
const LANE: Field = (4, 6);
const EFFECT: Field = (10, 2);
/// An index into [`Launch::origins`]. The greatest stands for any further instruction.
const ORIGIN: Field = (12, 10);
/// How many barriers precede it. The greatest stands for any more.
const EPOCH: Field = (22, 12);
/// Numbers the waves of all the process's launches.
const WAVE: Field = (34, 30);

// The values of `EFFECT` for a write.
const STORE: u64 = 0;
/// It stored what was there already.
const SILENT_STORE: u64 = 1;
const ATOMIC: u64 = 2;

const fn greatest((_, width): Field) -> u64 {
    (1 << width) - 1
}

impl Record {
    fn get(self, field: Field) -> u64 {
        self.0 >> field.0 & greatest(field)
    }

    fn with(self, field: Field, value: u64) -> Record {
        Record(self.0 | value.min(greatest(field)) << field.0)
    }

    /// Whether one wave made both, with no barrier between them.
    fn is_beside(self, other: Record) -> bool {
        (self.0 ^ other.0) >> EPOCH.0 == 0
    }
}

/// What the threads that run one launch share.
pub(super) struct Launch {
    first_wave: u64,
    waves: u64,
    waves_per_group: u64,
    origins: Mutex<Vec<u32>>,
}

impl Launch {
    /// `None` if the launch has more waves than can be numbered.
    pub fn new(dispatch: Dispatch) -> Option<Launch> {
        static NEXT_WAVE: Mutex<u64> = Mutex::new(1);
        let waves_per_group = dispatch
            .group_threads()
            .div_ceil(dispatch.wave_size())
            .into();
        let mut counts = dispatch.group_counts().into_iter();
        let waves = counts.try_fold(waves_per_group, |all: u64, it| all.checked_mul(it.into()));
        let waves = waves.filter(|&waves| waves < greatest(WAVE))?;
        let mut next = NEXT_WAVE.lock();
        if *next + waves > greatest(WAVE) {
            Arena::get()?.forget_histories();
            *next = 1;
        }
        *next += waves;
        Some(Launch {
            first_wave: *next - waves,
            waves,
            waves_per_group,
            origins: Mutex::default(),
        })
    }
}

pub(super) struct GlobalRaces<'a> {
    launch: &'a Launch,
    dispatch: Dispatch<'a>,
    /// The number of the workgroup's first wave.
    first_wave: u64,
    has_synchronised: bool,
    origins: FxHashMap<u32, u64>,
}

/// One lane's access to one word.
struct WordAccess<'a> {
    record: Record,
    history: &'a History,
    address: u64,
    /// Which of the instruction's words it is part of.
    word: usize,
}

impl<'a> GlobalRaces<'a> {
    pub fn new(launch: &'a Launch, dispatch: Dispatch<'a>) -> Self {
        GlobalRaces {
            launch,
            dispatch,
            first_wave: 0,
            has_synchronised: false,
            origins: FxHashMap::default(),
        }
    }

    pub fn begin_group(&mut self, group: [u32; 3]) {
        let before = self.dispatch.group_number(group) * self.launch.waves_per_group;
        (self.first_wave, self.has_synchronised) = (self.launch.first_wave + before, false);
    }

    pub fn note_synchronised(&mut self) {
        self.has_synchronised = true;
    }

    pub fn access(&mut self, op: WaveOp, epoch: u32, probe: &mut Probe, reporter: &mut Reporter) {
        let site = op.site;
        let is_exempt = site.synchronises || site.event == Event::Load && site.ignores_value;
        let Some(arena) = Arena::get().filter(|_| !is_exempt) else {
            return;
        };
        let of_wave = Record(0)
            .with(WAVE, self.first_wave + op.wave as u64)
            .with(EPOCH, epoch.into())
            .with(ORIGIN, self.index_of(site.origin));
        let (length, mut latest) = (site.word_bytes(), None::<(Block, &[History])>);
        for lane in op.each_lane() {
            let start = probe.wide[lane];
            if latest.is_none_or(|(block, _)| !block.holds(start, site.bytes.into())) {
                let block = arena
                    .block_near(start)
                    .filter(|it| it.holds(start, site.bytes.into()));
                latest = block.map(|block| (block, arena.histories(block)));
            }
            let Some((block, histories)) = latest else {
                continue;
            };
            for word in
                (0..site.words()).filter(|&it| site.event != Event::Load || site.uses_word(it))
            {
                let address = start + 4 * word as u64;
                let Some(history) = histories.get((address - block.start) as usize / 4) else {
                    break;
                };
                // Of a misaligned word, only the part in the first aligned one is followed.
                let bytes = ((1 << length) - 1) << (address % 4) & greatest(BYTES);
                let access = WordAccess {
                    record: of_wave.with(LANE, lane as u64).with(BYTES, bytes),
                    history,
                    address,
                    word,
                };
                match site.event {
                    Event::Load => self.load(op, lane, access, probe, reporter),
                    _ => self.write(op, lane, access, probe, reporter),
                }
            }
        }
    }

    fn index_of(&mut self, origin: u32) -> u64 {
        *self.origins.entry(origin).or_insert_with(|| {
            let mut all = self.launch.origins.lock();
            let known = all.iter().position(|&it| it == origin);
            known.unwrap_or_else(|| {
                all.push(origin);
                all.len() - 1
            }) as u64
        })
    }

    /// Whether nothing orders `earlier`, if it is of this launch, before the current access.
    #[inline]
    fn is_concurrent(&self, earlier: Record, current: Record) -> bool {
        let (wave, epoch) = (earlier.get(WAVE), earlier.get(EPOCH));
        let is_of_this_group = wave.wrapping_sub(self.first_wave) < self.launch.waves_per_group;
        wave.wrapping_sub(self.launch.first_wave) < self.launch.waves
            && wave != current.get(WAVE)
            && (!is_of_this_group || epoch == current.get(EPOCH) && epoch != greatest(EPOCH))
    }

    #[inline]
    fn conflicts(&self, earlier: Record, current: Record) -> bool {
        self.is_concurrent(earlier, current)
            && earlier.get(BYTES) & current.get(BYTES) != 0
            && !self.has_synchronised
    }

    #[inline]
    fn load(
        &self,
        op: WaveOp,
        lane: usize,
        access: WordAccess,
        probe: &mut Probe,
        reporter: &mut Reporter,
    ) {
        let [write, read] = access.history.each_ref().map(|it| Record(it.load(Relaxed)));
        if self.conflicts(write, access.record) && write.get(EFFECT) != SILENT_STORE {
            let race = self.race(op, lane, access.address, write, event_of(write));
            probe.rows[access.word][lane] = reporter.taint(race);
        }
        // Another wave's read is the one that this wave's own write would race with.
        if !self.is_concurrent(read, access.record) {
            keep(&access.history[1], read, access.record);
        }
    }

    fn write(
        &self,
        op: WaveOp,
        lane: usize,
        access: WordAccess,
        probe: &Probe,
        reporter: &mut Reporter,
    ) {
        let [write, read] = access.history.each_ref().map(|it| Record(it.load(Acquire)));
        let effect = match op.site.event {
            Event::Atomic => ATOMIC,
            _ => {
                let data = probe.rows[op.site.words() + access.word][lane];
                store_early(
                    access.address,
                    &data.to_le_bytes()[..op.site.word_bytes() as usize],
                )
            }
        };
        let record = access.record.with(EFFECT, effect);
        let other_lane = write.get(LANE) as usize;
        let is_of_this_instruction = write.is_beside(record)
            && write.get(ORIGIN) == record.get(ORIGIN)
            && other_lane < lane
            && op.lanes >> other_lane & 1 != 0
            && probe.wide[other_lane] == probe.wide[lane];
        let is_harmless = effect == SILENT_STORE || effect == ATOMIC && write.get(EFFECT) == ATOMIC;
        if !is_harmless && (self.conflicts(write, record) || is_of_this_instruction) {
            reporter.report(self.race(op, lane, access.address, write, event_of(write)));
        } else if effect != SILENT_STORE && self.conflicts(read, record) {
            reporter.report(self.race(op, lane, access.address, read, Event::Load));
        }
        // Repeating a value must not hide the store that first put it there.
        let is_of_this_launch =
            write.get(WAVE).wrapping_sub(self.launch.first_wave) < self.launch.waves;
        if effect != SILENT_STORE || !is_of_this_launch {
            keep(&access.history[0], write, record);
        }
    }

    #[cold]
    fn race(
        &self,
        op: WaveOp,
        lane: usize,
        address: u64,
        other: Record,
        event: Event,
    ) -> Violation {
        let number = other.get(WAVE) - self.launch.first_wave;
        let (group, wave) = (
            number / self.launch.waves_per_group,
            number % self.launch.waves_per_group,
        );
        let index = Some(other.get(ORIGIN)).filter(|&it| it != greatest(ORIGIN));
        let origin = index.and_then(|it| self.launch.origins.lock().get(it as usize).copied());
        Violation {
            other: origin.map(|origin| ThreadOp {
                origin,
                thread: (wave * u64::from(op.wave_size) + other.get(LANE)) as u16,
                event,
            }),
            other_group: Some(self.dispatch.group_with_number(group)),
            bytes: op.site.word_bytes() as u8,
            ..op.violation(Kind::Race, lane, address)
        }
    }
}

fn event_of(write: Record) -> Event {
    match write.get(EFFECT) {
        ATOMIC => Event::Atomic,
        _ => Event::Store,
    }
}

/// Replaces `old` with `new`, which inherits the bytes that its wave has just accessed.
#[inline]
fn keep(place: &AtomicU64, old: Record, new: Record) {
    let bytes = if old.is_beside(new) {
        old.get(BYTES)
    } else {
        0
    };
    place.store(new.with(BYTES, bytes).0, Release);
}

/// Does the store that the kernel is about to, so that a thread which sees its record sees its value.
fn store_early(address: u64, data: &[u8]) -> u64 {
    let mut effect = SILENT_STORE;
    for (address, &byte) in (address..).zip(data) {
        // SAFETY: the byte is in a live allocation of the arena, and the kernel is about to write it.
        let place = unsafe { AtomicU8::from_ptr(address as *mut u8) };
        if place.load(Relaxed) != byte {
            place.store(byte, Relaxed);
            effect = STORE;
        }
    }
    effect
}
