//! What is known of a probe when it is inserted, packed into the constant that it passes to the monitor.

use ironstone_translate::ir::Space;

/// Why a probe is there. The rows that each one passes follow a shared or private offset, if any.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Event {
    /// Keeps EXEC through the optimiser, for the scalar instruction that follows. It never runs.
    ExecMarker,
    /// A wave starts, with the workgroup's three ids.
    Start,
    /// With [`ARRIVES`] and [`WAS_TESTED`] for each lane.
    Barrier,
    /// These taints decide an address, or whether something is written.
    Use,
    /// The result is each word's taint.
    Load,
    /// With each word's taint and then, unless it is private, each word.
    Store,
    /// With the operand's taint. The result is that of the old value.
    Atomic,
    /// A buffer's range check drops these lanes' access. `detail` is its own event.
    Dropped,
}

/// The lane is active at the barrier.
pub(crate) const ARRIVES: u32 = 1;
/// The lane evaluated the innermost condition around the barrier.
pub(crate) const WAS_TESTED: u32 = 2;

pub(crate) const EVENTS: [Event; 8] = [
    Event::ExecMarker,
    Event::Start,
    Event::Barrier,
    Event::Use,
    Event::Load,
    Event::Store,
    Event::Atomic,
    Event::Dropped,
];
const SPACES: [Space; 3] = [Space::Global, Space::Shared, Space::Private];

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) struct Site {
    /// The instruction's address in the code object.
    pub origin: u32,
    pub event: Event,
    pub space: Space,
    pub bytes: u8,
    /// For a load, a bit for each word that the kernel uses. For a store or an atomic, a number
    /// of its own if all threads come to it through the same number of barriers, or else zero.
    pub detail: u16,
    /// Every lane loads from the same address.
    pub is_uniform: bool,
    /// Waves synchronise through it: it is a lock, a flag that is polled, or an exchange.
    pub synchronises: bool,
    /// The old value cannot make it wrong: it is an exchange, or a load that only looks
    /// whether the atomic after it is needed. For a global store: uninitialised data may be only
    /// a structure's padding, or the bits beside a bit-field.
    pub ignores_value: bool,
    /// The address is a fixed base plus an index. The base is the probe's wide operand.
    pub is_indexed: bool,
}

impl Site {
    pub fn new(origin: u32, event: Event) -> Site {
        Site {
            event,
            ..Site::decode(origin.into())
        }
    }

    pub fn words(self) -> usize {
        usize::from(self.bytes).div_ceil(4)
    }

    /// The bytes of each of its words.
    pub fn word_bytes(self) -> u32 {
        self.bytes.min(4).into()
    }

    pub fn uses_word(self, word: usize) -> bool {
        self.detail >> word & 1 != 0
    }

    pub fn decode(code: u64) -> Site {
        Site {
            origin: code as u32,
            detail: (code >> 32) as u16,
            bytes: (code >> 48) as u8 & 0x7f,
            event: EVENTS[(code >> 55) as usize & 7],
            space: SPACES[(code >> 58) as usize & 3],
            is_uniform: code >> 60 & 1 != 0,
            synchronises: code >> 61 & 1 != 0,
            ignores_value: code >> 62 & 1 != 0,
            is_indexed: code >> 63 != 0,
        }
    }
}

impl From<Site> for u64 {
    fn from(site: Site) -> u64 {
        let space = SPACES.iter().position(|&space| space == site.space);
        u64::from(site.origin)
            | u64::from(site.detail) << 32
            | u64::from(site.bytes) << 48
            | (site.event as u64) << 55
            | (space.unwrap_or(0) as u64) << 58
            | u64::from(site.is_uniform) << 60
            | u64::from(site.synchronises) << 61
            | u64::from(site.ignores_value) << 62
            | u64::from(site.is_indexed) << 63
    }
}
