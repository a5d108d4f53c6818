//! Checks accesses to global memory.

use ironstone_code_object::{CodeObject, Symbol, SymbolKind};
use ironstone_translate::cpu::probe::{MAX_LANES, Probe};

use super::WaveOp;
use super::violations::Reporter;
use crate::Dispatch;
use crate::check::arena::{Arena, Block};
use crate::check::finding::Kind;
use crate::check::site::Event;
use crate::memory::PAGE;

pub(super) struct Global<'a> {
    dispatch: Dispatch<'a>,
    arena: Option<&'static Arena>,
    /// The latest access with lanes outside the arena, which is the cause of any fault.
    unmanaged: Option<(WaveOp, [u64; MAX_LANES])>,
}

impl<'a> Global<'a> {
    pub fn new(dispatch: Dispatch<'a>) -> Self {
        Global {
            dispatch,
            arena: Arena::get(),
            unmanaged: None,
        }
    }

    /// `first` is the first row as the kernel passed it.
    pub fn access(
        &mut self,
        op: WaveOp,
        first: &[u32; MAX_LANES],
        probe: &mut Probe,
        reporter: &mut Reporter,
    ) {
        let (site, bytes) = (op.site, u64::from(op.site.bytes));
        let (mut latest, mut unmanaged_lanes) = (None::<(&Arena, Block)>, 0);
        for lane in op.each_lane() {
            let address = probe.wide[lane];
            if site.event == Event::Atomic && first[lane] != 0 {
                reporter.note_use(first[lane], op.of_lane(lane));
            }
            if latest.is_none_or(|(_, block)| !block.holds(address, bytes)) {
                latest = (self.arena).and_then(|arena| Some((arena, arena.block_near(address)?)));
            }
            let inside = latest.filter(|(_, block)| block.holds(address, bytes));
            if inside.is_none() {
                match latest {
                    Some((_, block)) => outside(op, lane, block, probe, reporter),
                    None => {
                        unmanaged_lanes |= 1 << lane;
                        self.check_variables(op, lane, address, reporter);
                    }
                }
            }
            match (site.event, inside) {
                (Event::Store, _) => store(op, lane, inside.map(|it| it.0), probe, reporter),
                (_, None) => {}
                (Event::Load, Some((arena, block))) => {
                    for word in (0..site.words()).filter(|&word| site.uses_word(word)) {
                        let at = address + 4 * word as u64;
                        let last = at + u64::from(site.word_bytes()) - 1;
                        if arena.is_uninitialised(block, at) && arena.is_uninitialised(block, last)
                        {
                            let mut uninitialised = op.violation(Kind::UninitialisedRead, lane, at);
                            uninitialised.bytes = site.word_bytes() as u8;
                            probe.rows[word][lane] = reporter.taint(uninitialised);
                        }
                    }
                }
                (_, Some((arena, block))) => {
                    if !site.ignores_value && arena.is_uninitialised(block, address) {
                        reporter.report(op.violation(Kind::UninitialisedRead, lane, address));
                    }
                    (0..bytes)
                        .step_by(4)
                        .for_each(|at| arena.mark_initialised(address + at));
                }
            }
        }
        if unmanaged_lanes != 0 {
            let op = WaveOp {
                lanes: unmanaged_lanes,
                ..op
            };
            self.unmanaged = Some((op, probe.wide));
        }
    }

    fn check_variables(&self, op: WaveOp, lane: usize, address: u64, reporter: &mut Reporter) {
        let offset = address.wrapping_sub(self.dispatch.image_base());
        if overrun_variable(self.dispatch.object(), offset).is_some() {
            reporter.report(op.violation(Kind::OutOfBounds, lane, address));
        }
    }

    pub fn report_fault(&self, fault: u64, reporter: &mut Reporter) {
        let Some((op, addresses)) = &self.unmanaged else {
            return;
        };
        // The processor gives no address for a fault outside its 48 bits.
        let has_faulted = |&lane: &usize| {
            fault.abs_diff(addresses[lane]) < PAGE || (fault == 0 && addresses[lane] >> 47 != 0)
        };
        if let Some(lane) = op.each_lane().find(has_faulted) {
            reporter.report(op.violation(Kind::OutOfBounds, lane, addresses[lane]));
        }
    }
}

/// An access that `block` does not hold in full.
#[cold]
fn outside(op: WaveOp, lane: usize, block: Block, probe: &mut Probe, reporter: &mut Reporter) {
    let (site, address) = (op.site, probe.wide[lane]);
    let kind = match block.range().contains(&address) && !block.is_live {
        true => Kind::UseAfterFree,
        false => Kind::OutOfBounds,
    };
    let violation = op.violation(kind, lane, address);
    if site.event != Event::Load || !block.holds(address, 1) {
        return reporter.report(violation);
    }
    // Compilers widen loads, and read a scalar byte as the whole word around it.
    let needed = if site.is_uniform {
        1
    } else {
        site.word_bytes()
    };
    for word in (0..site.words()).filter(|&word| site.uses_word(word)) {
        if !block.holds(address + 4 * word as u64, needed.into()) {
            probe.rows[word][lane] = reporter.taint(violation);
        }
    }
}

/// Writing a tainted value out is a use of it, except for uninitialised words among untainted ones: those are
/// the padding of a structure that is copied whole.
#[inline]
fn store(op: WaveOp, lane: usize, arena: Option<&Arena>, probe: &Probe, reporter: &mut Reporter) {
    let taints = probe.rows[..op.site.words()].iter().map(|row| row[lane]);
    for (taint, word) in taints.clone().zip(0..) {
        if taint != 0 {
            match reporter.is_uninitialised_read(taint) {
                true if taints.clone().any(|other| other == 0) => continue,
                true if op.site.ignores_value => {
                    reporter.note_doubtful_use(taint, op.of_lane(lane))
                }
                _ => reporter.note_use(taint, op.of_lane(lane)),
            }
        }
        if let Some(arena) = arena {
            arena.mark_initialised(probe.wide[lane] + 4 * word);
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
    let is_user_code = variable.address >= segment.address && !variable.name.starts_with("_ZT");
    // A stripped object has variables with no symbol, so only what follows them all is known.
    let is_in_marker = |last: &Symbol| is_marker(last) && offset < last.address + last.size;
    let is_known = || {
        offset >= object.image_size()
            || before.last().is_some_and(is_in_marker)
            || symbols.iter().any(|symbol| !symbol.global)
    };
    let is_past = variable.size > 0 && offset >= variable.address + variable.size;
    (is_user_code && is_past && is_known()).then_some(variable)
}
