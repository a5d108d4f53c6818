//! Checks shared memory: its bounds, what has been written, and races between waves.
//!
//! The lanes of a wave run in lockstep, and compilers rely on that, so only different waves can
//! race, or lanes that write different values in one instruction.

use ironstone_translate::cpu::probe::MAX_LANES;

use super::violations::{Reporter, Violation};
use super::{MAX_WAVES, ThreadOp, WaveOp, bits_of};
use crate::check::finding::Kind;
use crate::check::site::Event;

/// The shadow state of a word or, once the kernel has touched less than a word, a byte.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// How many barriers precede the accesses in the next three fields, each a mask of waves.
    epoch: u32,
    writers: u32,
    atomic_writers: u32,
    readers: u32,
    /// The latest store or atomic. The cell is uninitialised without one.
    write: Option<ThreadOp>,
    /// Which of the workgroup's accesses made it.
    written_in: u32,
    /// What was stored, unless an atomic has changed it since.
    value: Option<u32>,
    taint: u32,
    /// A read of this epoch and, if it found the cell uninitialised, the taint that it was given.
    read: Option<ThreadOp>,
    read_taint: u32,
    /// The read of the second wave to read, in case the first is the one that then writes.
    second_read: Option<ThreadOp>,
    /// Whether waves synchronise through this cell, so that it has no races.
    is_synchronising: bool,
}

#[derive(Default)]
pub(super) struct Shared {
    size: u32,
    cells: Vec<Cell>,
    /// A cell has two to the power of this many bytes.
    cell_bits: u32,
    /// For each wave, those that it has synchronised with by hand since the last barrier.
    ordered: [u32; MAX_WAVES],
    op_count: u32,
}

/// One lane's access to one cell.
struct CellAccess<'a, 'b> {
    op: WaveOp,
    lane: usize,
    offset: u32,
    /// The waves that are not ordered with this one.
    concurrent: u32,
    cell: &'a mut Cell,
    reporter: &'a mut Reporter<'b>,
}

impl Shared {
    pub fn begin_group(&mut self, size: u32) {
        (self.size, self.cell_bits, self.ordered) = (size, 2, [0; MAX_WAVES]);
        self.cells.clear();
    }

    pub fn reset_order(&mut self, wave: usize) {
        self.ordered[wave] = 0;
    }

    fn split_words(&mut self) {
        let byte = |cell: &Cell, index: u32| Cell {
            value: cell.value.map(|word| word >> (8 * index) & 0xff),
            ..*cell
        };
        let words = self.cells.iter();
        self.cells = (words.flat_map(|cell| [0, 1, 2, 3].map(|index| byte(cell, index)))).collect();
        self.cell_bits = 0;
    }

    pub fn access(
        &mut self,
        op: WaveOp,
        epoch: u32,
        offsets: &[u32; MAX_LANES],
        rows: &mut [[u32; MAX_LANES]],
        reporter: &mut Reporter,
    ) {
        let (site, length) = (op.site, op.site.word_bytes());
        let low_bits = (op.each_lane()).fold(length, |bits, lane| bits | offsets[lane]);
        if self.cell_bits != 0 && low_bits % 4 != 0 {
            self.split_words();
        }
        self.op_count = self.op_count.wrapping_add(1);
        let is_plain_load = site.event == Event::Load && !site.synchronises && !site.ignores_value;
        let is_wanted = |&word: &usize| site.event != Event::Load || site.uses_word(word);
        for word in (0..site.words()).filter(is_wanted) {
            for lane in op.each_lane() {
                let offset = offsets[lane].wrapping_add(4 * word as u32);
                // A compiler may read the last bytes as a whole word.
                let needed = if site.event == Event::Load { 1 } else { length };
                if offset.saturating_add(needed) > self.size {
                    reporter.out_of_range(op, lane, offsets[lane], &mut rows[word][lane]);
                    continue;
                }
                let (bits, op_count) = (self.cell_bits, self.op_count);
                let (first, count) = ((offset >> bits) as usize, (length >> bits) as usize);
                if self.cells.len() < first + count {
                    self.cells.resize(first + count, Cell::default());
                }
                if is_plain_load && count == 1 && self.cells[first].add_reader(epoch, op.wave) {
                    continue;
                }
                // A word is tainted only if all of it is: the rest may be padding.
                let mut least = u32::MAX;
                for (index, cell) in self.cells[first..][..count].iter_mut().enumerate() {
                    cell.enter(epoch);
                    if site.synchronises {
                        cell.is_synchronising = true;
                        let releasers = cell.writers | cell.atomic_writers;
                        let all = bits_of(releasers.into()).map(|wave| self.ordered[wave]);
                        self.ordered[op.wave] |= all.fold(releasers, |a, b| a | b);
                    }
                    let mut access = CellAccess {
                        op,
                        lane,
                        offset,
                        concurrent: !(self.ordered[op.wave] | 1 << op.wave),
                        cell,
                        reporter,
                    };
                    least = least.min(match site.event {
                        Event::Load => access.load(),
                        Event::Atomic => access.update(rows[1][lane]),
                        _ => {
                            let data = rows[1 + site.words() + word][lane] >> (8 * index);
                            let value = if bits == 0 { data & 0xff } else { data };
                            access.store(value, rows[1 + word][lane], op_count);
                            0
                        }
                    });
                }
                match site.event {
                    Event::Load => rows[word][lane] = least,
                    Event::Atomic if word == 0 => rows[0][lane] = least,
                    _ => {}
                }
            }
        }
    }
}

impl Cell {
    /// The common case: an untainted value from before the barrier, which has been read since.
    #[inline]
    fn add_reader(&mut self, epoch: u32, wave: usize) -> bool {
        let hazards = self.writers | self.atomic_writers | self.taint | self.read_taint;
        let is_recorded = self.second_read.is_some() || self.readers == 1 << wave;
        let is_quiet = self.epoch == epoch && is_recorded && hazards == 0;
        self.readers |= u32::from(is_quiet) << wave;
        is_quiet
    }

    fn enter(&mut self, epoch: u32) {
        if self.epoch != epoch {
            (self.writers, self.atomic_writers, self.readers) = (0, 0, 0);
            self.second_read = None;
            (self.epoch, self.read_taint, self.is_synchronising) = (epoch, 0, false);
        }
    }
}

impl CellAccess<'_, '_> {
    fn own(&self) -> u32 {
        1 << self.op.wave
    }

    fn conflicts_with(&self, waves: u32) -> bool {
        waves & self.concurrent != 0 && !self.cell.is_synchronising
    }

    fn violation(&self, kind: Kind, other: Option<ThreadOp>) -> Violation {
        Violation {
            other,
            bytes: self.op.site.word_bytes() as u8,
            ..self.op.violation(kind, self.lane, self.offset.into())
        }
    }

    fn race_taint(&mut self) -> u32 {
        let race = self.violation(Kind::Race, self.cell.write);
        self.reporter.taint(race)
    }

    fn uninitialised_taint(&mut self) -> u32 {
        let uninitialised = self.violation(Kind::UninitialisedRead, None);
        self.reporter.taint(uninitialised)
    }

    /// Returns the taint of the value that is read.
    #[inline]
    fn load(&mut self) -> u32 {
        let (site, cell) = (self.op.site, &*self.cell);
        // If this wave wrote too, the others wrote the same or the cell is tainted already.
        let writers = if cell.writers & self.own() == 0 {
            cell.writers
        } else {
            0
        };
        if self.conflicts_with(
            writers
                | if site.ignores_value {
                    0
                } else {
                    cell.atomic_writers
                },
        ) {
            return self.race_taint();
        }
        if cell.taint != 0 {
            return cell.taint;
        }
        let is_same_site = cell.read.is_some_and(|read| read.origin == site.origin);
        let taint = match cell.write {
            Some(_) => 0,
            None if cell.read_taint != 0 && is_same_site => cell.read_taint,
            None => self.uninitialised_taint(),
        };
        if !site.ignores_value {
            if self.cell.readers == 0 || self.cell.read_taint != taint {
                (self.cell.read, self.cell.read_taint) = (Some(self.op.of_lane(self.lane)), taint);
            }
            if self.cell.readers & !self.own() != 0 {
                self.cell
                    .second_read
                    .get_or_insert(self.op.of_lane(self.lane));
            }
            self.cell.readers |= self.own();
        }
        taint
    }

    /// Checks this write against the earlier reads by the waves in `readers`.
    #[inline]
    fn check_earlier_reads(&mut self, readers: u32) {
        if !self.conflicts_with(readers) {
            return;
        }
        let write = self.op.of_lane(self.lane);
        if self.cell.read_taint != 0 {
            self.reporter.note_race(self.cell.read_taint, write);
        } else if let Some(first) = self.cell.read {
            let wave = u32::from(first.thread) / self.op.wave_size;
            let second = (self.cell.second_read).filter(|_| !self.conflicts_with(1 << wave));
            let thread_op = second.unwrap_or(first);
            let race = self.violation(Kind::Race, Some(write));
            self.reporter.report(Violation { thread_op, ..race });
        }
    }

    /// Threads may all store the same value. A race between writes matters once the cell is read.
    #[inline]
    fn store(&mut self, value: u32, mut taint: u32, op_count: u32) {
        let cell = &*self.cell;
        let is_repeat = cell.writers != 0 && cell.value == Some(value);
        let is_racy = self.conflicts_with(cell.writers | cell.atomic_writers)
            || (cell.written_in == op_count && !cell.is_synchronising);
        self.check_earlier_reads(cell.readers & if is_repeat { !cell.writers } else { !0 });
        if is_racy {
            let of_race = if is_repeat {
                self.cell.taint
            } else {
                self.race_taint()
            };
            taint = if taint == 0 { of_race } else { taint };
        }
        self.cell.writers |= self.own();
        self.cell.write = Some(self.op.of_lane(self.lane));
        (self.cell.value, self.cell.taint, self.cell.written_in) = (Some(value), taint, op_count);
    }

    /// An atomic, whose operand has `taint`. Returns the taint of the old value.
    fn update(&mut self, taint: u32) -> u32 {
        self.check_earlier_reads(self.cell.readers);
        let old = match self.cell.write {
            _ if self.conflicts_with(self.cell.writers) => self.race_taint(),
            Some(_) => self.cell.taint,
            None => self.uninitialised_taint(),
        };
        // A later race is with the plain store, if there is one.
        if self.cell.writers == 0 {
            self.cell.write = Some(self.op.of_lane(self.lane));
        }
        self.cell.atomic_writers |= self.own();
        self.cell.value = None;
        self.cell.taint = taint.max(if self.op.site.ignores_value { 0 } else { old });
        old
    }
}
