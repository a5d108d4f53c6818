//! Checks the bounds of private memory, and propagates taints through it.

use ironstone_translate::cpu::probe::MAX_LANES;

use super::violations::Reporter;
use super::{MAX_WAVES, WaveOp};
use crate::check::site::Event;

#[derive(Clone, Copy, Default)]
struct Word {
    taint: u32,
    /// A bit for each byte that is tainted.
    bytes: u8,
}

pub(super) struct Private {
    size: u32,
    /// For each wave, its words up to the last that has held a taint.
    waves: [Vec<[Word; MAX_LANES]>; MAX_WAVES],
}

impl Private {
    pub fn new(size: u32) -> Self {
        Private {
            size,
            waves: Default::default(),
        }
    }

    pub fn begin_wave(&mut self, wave: usize) {
        self.waves[wave].clear();
    }

    pub fn access(
        &mut self,
        op: WaveOp,
        offsets: &[u32; MAX_LANES],
        rows: &mut [[u32; MAX_LANES]],
        reporter: &mut Reporter,
    ) {
        let (site, words) = (op.site, &mut self.waves[op.wave]);
        let length = site.word_bytes();
        for word in 0..site.words() {
            for lane in op.each_lane() {
                let offset = offsets[lane].wrapping_add(4 * word as u32);
                if offset.saturating_add(length) > self.size {
                    reporter.out_of_range(op, lane, offsets[lane], &mut rows[word][lane]);
                    continue;
                }
                let index = offset as usize / 4;
                let bytes = (((1 << length) - 1) << (offset % 4) & 0xf) as u8;
                if site.event != Event::Store {
                    let held = words.get(index).map(|lanes| lanes[lane]);
                    let held = held.filter(|held| held.bytes & bytes == bytes);
                    rows[word][lane] = held.map_or(0, |held| held.taint);
                } else if let taint @ 1.. = rows[1 + word][lane] {
                    if words.len() <= index {
                        words.resize(index + 1, [Word::default(); MAX_LANES]);
                    }
                    let held = &mut words[index][lane];
                    (held.taint, held.bytes) = (taint, held.bytes | bytes);
                } else if let Some(lanes) = words.get_mut(index) {
                    lanes[lane].bytes &= !bytes;
                }
            }
        }
    }
}
