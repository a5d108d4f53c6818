//! Checks shared memory: its bounds, what has been written, and races between waves.
//!
//! The lanes of a wave run in lockstep, and compilers rely on that, so only different waves can
//! race, or lanes that write different values in one instruction.

use ironstone_translate::cpu::probe::MAX_LANES;

use super::suspects::{Suspect, Suspects};
use super::{Act, MAX_WAVES, Step, bits_of};
use crate::check::finding::Kind;
use crate::check::site::Event;

/// A word or, once the kernel has touched less than a word, a byte.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// The barriers that precede the accesses in the three sets of waves.
    epoch: u32,
    writers: u32,
    updaters: u32,
    readers: u32,
    /// The latest store or atomic. The cell is unset without one.
    write: Option<Act>,
    /// The step that made it.
    written_in: u32,
    /// What was stored, unless an atomic has changed it since.
    value: Option<u32>,
    doubt: u32,
    /// A reader of this epoch and, if it found the cell unset, the doubt that it was given.
    read: Option<Act>,
    read_doubt: u32,
    /// Whether waves order themselves by this cell, so that it has no races.
    is_signal: bool,
}

#[derive(Default)]
pub(super) struct Shared {
    size: u32,
    cells: Vec<Cell>,
    /// A cell has two to the power of this many bytes.
    cell_bits: u32,
    /// For each wave, those that it has synchronised with by hand since the last barrier.
    ordered: [u32; MAX_WAVES],
    steps: u32,
}

/// One lane's access to one cell.
struct Visit<'a, 'b> {
    step: Step,
    lane: usize,
    offset: u32,
    /// The waves that are not ordered with this one.
    rivals: u32,
    cell: &'a mut Cell,
    suspects: &'a mut Suspects<'b>,
}

impl Shared {
    pub fn begin_group(&mut self, size: u32) {
        (self.size, self.cell_bits, self.ordered) = (size, 2, [0; MAX_WAVES]);
        self.cells.clear();
    }

    pub fn forget_order(&mut self, wave: usize) {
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
        step: Step,
        epoch: u32,
        offsets: &[u32; MAX_LANES],
        rows: &mut [[u32; MAX_LANES]],
        suspects: &mut Suspects,
    ) {
        let (site, length) = (step.site, step.site.word_bytes());
        let low_bits = (step.each_lane()).fold(length, |bits, lane| bits | offsets[lane]);
        if self.cell_bits != 0 && low_bits % 4 != 0 {
            self.split_words();
        }
        self.steps = self.steps.wrapping_add(1);
        let is_plain_load = site.event == Event::Load && !site.synchronises && !site.is_tolerant;
        let is_wanted = |&word: &usize| site.event != Event::Load || site.uses_word(word);
        for word in (0..site.words()).filter(is_wanted) {
            for lane in step.each_lane() {
                let offset = offsets[lane].wrapping_add(4 * word as u32);
                // A compiler may read the last bytes as a whole word.
                let needed = if site.event == Event::Load { 1 } else { length };
                if offset.saturating_add(needed) > self.size {
                    suspects.overran(step, lane, offsets[lane], &mut rows[word][lane]);
                    continue;
                }
                let (bits, steps) = (self.cell_bits, self.steps);
                let (first, count) = ((offset >> bits) as usize, (length >> bits) as usize);
                if self.cells.len() < first + count {
                    self.cells.resize(first + count, Cell::default());
                }
                if is_plain_load && count == 1 && self.cells[first].add_reader(epoch, step.wave) {
                    continue;
                }
                // A word is in doubt only if all of it is: the rest may be padding.
                let mut least = u32::MAX;
                for (index, cell) in self.cells[first..][..count].iter_mut().enumerate() {
                    cell.enter(epoch);
                    if site.synchronises {
                        cell.is_signal = true;
                        let signallers = cell.writers | cell.updaters;
                        let all = bits_of(signallers.into()).map(|wave| self.ordered[wave]);
                        self.ordered[step.wave] |= all.fold(signallers, |a, b| a | b);
                    }
                    let mut visit = Visit {
                        step,
                        lane,
                        offset,
                        rivals: !(self.ordered[step.wave] | 1 << step.wave),
                        cell,
                        suspects,
                    };
                    least = least.min(match site.event {
                        Event::Load => visit.load(),
                        Event::Atomic => visit.update(rows[1][lane]),
                        _ => {
                            let data = rows[1 + site.words() + word][lane] >> (8 * index);
                            let value = if bits == 0 { data & 0xff } else { data };
                            visit.store(value, rows[1 + word][lane], steps);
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
    /// The common case: a sound value from before the barrier, which has been read since.
    #[inline]
    fn add_reader(&mut self, epoch: u32, wave: usize) -> bool {
        let troubles = self.writers | self.updaters | self.doubt | self.read_doubt;
        let is_quiet = self.epoch == epoch && self.readers != 0 && troubles == 0;
        self.readers |= u32::from(is_quiet) << wave;
        is_quiet
    }

    fn enter(&mut self, epoch: u32) {
        if self.epoch != epoch {
            (self.writers, self.updaters, self.readers) = (0, 0, 0);
            (self.epoch, self.read_doubt, self.is_signal) = (epoch, 0, false);
        }
    }
}

impl Visit<'_, '_> {
    fn own(&self) -> u32 {
        1 << self.step.wave
    }

    fn has_rival(&self, waves: u32) -> bool {
        waves & self.rivals != 0 && !self.cell.is_signal
    }

    fn suspect(&self, kind: Kind, other: Option<Act>) -> Suspect {
        Suspect {
            other,
            bytes: self.step.site.word_bytes() as u8,
            ..self.step.suspect(kind, self.lane, self.offset.into())
        }
    }

    fn doubt_of_race(&mut self) -> u32 {
        let race = self.suspect(Kind::Race, self.cell.write);
        self.suspects.doubt(race)
    }

    fn doubt_of_unset(&mut self) -> u32 {
        let unset = self.suspect(Kind::UninitialisedRead, None);
        self.suspects.doubt(unset)
    }

    /// Returns the doubt about what is read.
    #[inline]
    fn load(&mut self) -> u32 {
        let (site, cell) = (self.step.site, &*self.cell);
        // If this wave wrote too, the others wrote the same or the cell is in doubt already.
        let writers = if cell.writers & self.own() == 0 {
            cell.writers
        } else {
            0
        };
        if self.has_rival(writers | if site.is_tolerant { 0 } else { cell.updaters }) {
            return self.doubt_of_race();
        }
        if cell.doubt != 0 {
            return cell.doubt;
        }
        let is_same_site = cell.read.is_some_and(|read| read.origin == site.origin);
        let doubt = match cell.write {
            Some(_) => 0,
            None if cell.read_doubt != 0 && is_same_site => cell.read_doubt,
            None => self.doubt_of_unset(),
        };
        if !site.is_tolerant {
            if self.cell.readers == 0 || self.cell.read_doubt != doubt {
                (self.cell.read, self.cell.read_doubt) = (Some(self.step.act(self.lane)), doubt);
            }
            self.cell.readers |= self.own();
        }
        doubt
    }

    /// This write comes after reads by `readers`, whose values are long gone.
    #[inline]
    fn follow_reads(&mut self, readers: u32) {
        if !self.has_rival(readers) {
            return;
        }
        let write = self.step.act(self.lane);
        if self.cell.read_doubt != 0 {
            self.suspects.raced(self.cell.read_doubt, write);
        } else if let Some(act) = self.cell.read {
            let race = self.suspect(Kind::Race, Some(write));
            self.suspects.report(Suspect { act, ..race });
        }
    }

    /// Threads may all store the same value. A race between writes matters once the cell is read.
    #[inline]
    fn store(&mut self, value: u32, mut doubt: u32, steps: u32) {
        let cell = &*self.cell;
        let is_repeat = cell.writers != 0 && cell.value == Some(value);
        let is_contested = self.has_rival(cell.writers | cell.updaters)
            || (cell.written_in == steps && !cell.is_signal);
        self.follow_reads(cell.readers & if is_repeat { !cell.writers } else { !0 });
        if is_contested {
            let of_race = if is_repeat {
                self.cell.doubt
            } else {
                self.doubt_of_race()
            };
            doubt = if doubt == 0 { of_race } else { doubt };
        }
        self.cell.writers |= self.own();
        self.cell.write = Some(self.step.act(self.lane));
        (self.cell.value, self.cell.doubt, self.cell.written_in) = (Some(value), doubt, steps);
    }

    /// An atomic, whose operand has `doubt`. Returns the doubt about the old value.
    fn update(&mut self, doubt: u32) -> u32 {
        self.follow_reads(self.cell.readers);
        let old = match self.cell.write {
            _ if self.has_rival(self.cell.writers) => self.doubt_of_race(),
            Some(_) => self.cell.doubt,
            None => self.doubt_of_unset(),
        };
        // A later race is with the plain store, if there is one.
        if self.cell.writers == 0 {
            self.cell.write = Some(self.step.act(self.lane));
        }
        self.cell.updaters |= self.own();
        self.cell.value = None;
        self.cell.doubt = doubt.max(if self.step.site.is_tolerant { 0 } else { old });
        old
    }
}
