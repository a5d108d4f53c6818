//! The constant that a probe passes to the host. Its low two bits say whose it is.

/// The checker's own probes are [`Site`](crate::check::Site)s, which start with an aligned address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Accesses,
    Instructions,
    Debugger,
    Profiler,
}

impl Owner {
    pub fn of(code: u64) -> Owner {
        use Owner::*;
        [Accesses, Instructions, Debugger, Profiler][code as usize & 3]
    }
}

/// The code of a probe that refers to a table, such as a [`Trace`](ironstone_translate::lift::Trace).
#[derive(Clone, Copy)]
pub(crate) struct ProbeCode {
    pub owner: Owner,
    /// One of the owner's events, below 64.
    pub event: u8,
    pub detail: u16,
    pub index: u32,
}

impl ProbeCode {
    pub fn new(owner: Owner, event: u8, index: usize) -> Self {
        ProbeCode {
            owner,
            event,
            detail: 0,
            index: index as u32,
        }
    }
}

impl From<ProbeCode> for u64 {
    fn from(code: ProbeCode) -> u64 {
        code.owner as u64
            | u64::from(code.event) << 2
            | u64::from(code.detail) << 8
            | u64::from(code.index) << 32
    }
}

impl From<u64> for ProbeCode {
    fn from(code: u64) -> Self {
        ProbeCode {
            owner: Owner::of(code),
            event: code as u8 >> 2,
            detail: (code >> 8) as u16,
            index: (code >> 32) as u32,
        }
    }
}
