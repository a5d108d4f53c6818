//! Checks accesses to global memory.

use ironstone_code_object::{CodeObject, Symbol, SymbolKind};
use ironstone_translate::cpu::probe::{MAX_LANES, Probe};

use super::suspects::Suspects;
use super::{Dispatch, Step};
use crate::check::arena::{Arena, Block};
use crate::check::finding::Kind;
use crate::check::site::Event;

const PAGE: u64 = 4096;

pub(super) struct Global<'a> {
    dispatch: Dispatch<'a>,
    arena: Option<&'static Arena>,
    /// The latest access with lanes outside the arena, which is the one to blame for a fault.
    stray: Option<(Step, [u64; MAX_LANES])>,
}

impl<'a> Global<'a> {
    pub fn new(dispatch: Dispatch<'a>) -> Self {
        Global {
            dispatch,
            arena: Arena::get(),
            stray: None,
        }
    }

    /// `first` is the first row as the kernel passed it.
    pub fn access(
        &mut self,
        step: Step,
        first: &[u32; MAX_LANES],
        probe: &mut Probe,
        suspects: &mut Suspects,
    ) {
        let (site, bytes) = (step.site, u64::from(step.site.bytes));
        let (mut latest, mut strays) = (None::<(&Arena, Block)>, 0);
        for lane in step.each_lane() {
            let address = probe.wide[lane];
            if site.event == Event::Atomic && first[lane] != 0 {
                suspects.used(first[lane], step.act(lane));
            }
            if latest.is_none_or(|(_, block)| !block.holds(address, bytes)) {
                latest = (self.arena).and_then(|arena| Some((arena, arena.block_near(address)?)));
            }
            let inside = latest.filter(|(_, block)| block.holds(address, bytes));
            if inside.is_none() {
                match latest {
                    Some((_, block)) => outside(step, lane, block, probe, suspects),
                    None => {
                        strays |= 1 << lane;
                        self.check_variables(step, lane, address, suspects);
                    }
                }
            }
            match (site.event, inside) {
                (Event::Store, _) => store(step, lane, inside.map(|it| it.0), probe, suspects),
                (_, None) => {}
                (Event::Load, Some((arena, block))) => {
                    for word in (0..site.words()).filter(|&word| site.uses_word(word)) {
                        let at = address + 4 * word as u64;
                        let last = at + u64::from(site.word_bytes()) - 1;
                        if arena.is_unset(block, at) && arena.is_unset(block, last) {
                            let mut unset = step.suspect(Kind::UninitialisedRead, lane, at);
                            unset.bytes = site.word_bytes() as u8;
                            probe.rows[word][lane] = suspects.doubt(unset);
                        }
                    }
                }
                (_, Some((arena, block))) => {
                    if !site.is_tolerant && arena.is_unset(block, address) {
                        suspects.report(step.suspect(Kind::UninitialisedRead, lane, address));
                    }
                    (0..bytes).step_by(4).for_each(|at| arena.set(address + at));
                }
            }
        }
        if strays != 0 {
            let step = Step {
                lanes: strays,
                ..step
            };
            self.stray = Some((step, probe.wide));
        }
    }

    fn check_variables(&self, step: Step, lane: usize, address: u64, suspects: &mut Suspects) {
        let offset = address.wrapping_sub(self.dispatch.image_base);
        if overrun_variable(self.dispatch.object, offset).is_some() {
            suspects.report(step.suspect(Kind::OutOfBounds, lane, address));
        }
    }

    pub fn blame_fault(&self, fault: u64, suspects: &mut Suspects) {
        let Some((step, addresses)) = &self.stray else {
            return;
        };
        // The processor gives no address for a fault outside its 48 bits.
        let is_culprit = |&lane: &usize| {
            fault.abs_diff(addresses[lane]) < PAGE || (fault == 0 && addresses[lane] >> 47 != 0)
        };
        if let Some(lane) = step.each_lane().find(is_culprit) {
            suspects.report(step.suspect(Kind::OutOfBounds, lane, addresses[lane]));
        }
    }
}

/// An access that `block` does not hold in full.
#[cold]
fn outside(step: Step, lane: usize, block: Block, probe: &mut Probe, suspects: &mut Suspects) {
    let (site, address) = (step.site, probe.wide[lane]);
    let kind = match block.range().contains(&address) && !block.is_live {
        true => Kind::UseAfterFree,
        false => Kind::OutOfBounds,
    };
    let suspect = step.suspect(kind, lane, address);
    if site.event != Event::Load || !block.holds(address, 1) {
        return suspects.report(suspect);
    }
    // Compilers widen loads, and read a scalar byte as the whole word around it.
    let needed = if site.is_uniform {
        1
    } else {
        site.word_bytes()
    };
    for word in (0..site.words()).filter(|&word| site.uses_word(word)) {
        if !block.holds(address + 4 * word as u64, needed.into()) {
            probe.rows[word][lane] = suspects.doubt(suspect);
        }
    }
}

/// Writing a doubtful value out is a use of it, but for unset words among sure ones: those are
/// the padding of a structure that is copied whole.
#[inline]
fn store(step: Step, lane: usize, arena: Option<&Arena>, probe: &Probe, suspects: &mut Suspects) {
    let doubts = probe.rows[..step.site.words()].iter().map(|row| row[lane]);
    for (doubt, word) in doubts.clone().zip(0..) {
        if doubt != 0 {
            if suspects.is_of_unset_memory(doubt) && doubts.clone().any(|other| other == 0) {
                continue;
            }
            suspects.used(doubt, step.act(lane));
        }
        if let Some(arena) = arena {
            arena.set(probe.wide[lane] + 4 * word);
        }
    }
}

/// The writable variable that `offset` in the image lies past, if it lies in no other.
pub(super) fn overrun_variable(object: &CodeObject, offset: u64) -> Option<&Symbol> {
    let segment = object.segments().last().filter(|it| it.writable)?;
    let symbols = object.symbols();
    if !(segment.address..object.image_size().next_multiple_of(PAGE)).contains(&offset) {
        return None;
    }
    let before = &symbols[..symbols.partition_point(|symbol| symbol.address <= offset)];
    // The compiler marks each source with a byte that no code uses.
    let is_marker = |symbol: &Symbol| symbol.name.starts_with("__hip_cuid");
    let variable = (before.iter())
        .rfind(|symbol| symbol.kind == SymbolKind::Variable && !is_marker(symbol))?;
    // Tables of the compiler's own follow a class's virtual table.
    let is_users = variable.address >= segment.address && !variable.name.starts_with("_ZT");
    // A stripped object has variables with no symbol, so only what follows them all is known.
    let is_in_marker = |last: &Symbol| is_marker(last) && offset < last.address + last.size;
    let is_known = || {
        offset >= object.image_size()
            || before.last().is_some_and(is_in_marker)
            || symbols.iter().any(|symbol| !symbol.global)
    };
    let is_past = variable.size > 0 && offset >= variable.address + variable.size;
    (is_users && is_past && is_known()).then_some(variable)
}
