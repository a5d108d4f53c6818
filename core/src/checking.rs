//! What the frontends know of `ironstone run --check`. The checker itself is a device's.

use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use crate::Address;

/// Names the file that findings go to, and so turns checking on.
pub const JOURNAL_VARIABLE: &str = "IRONSTONE_CHECK_JOURNAL";

static LEDGER: OnceLock<&dyn Ledger> = OnceLock::new();

/// A checker's record of which allocations the application holds.
pub trait Ledger: Sync {
    /// The application has been given the allocation at `address`, and should free it.
    fn note_allocated(&self, address: Address);
    /// The application has given up the allocation at `address`, which may be freed later.
    fn note_released(&self, address: Address);
    /// Whether `address` lies among those that the checker gives to allocations, live or not.
    fn covers(&self, address: Address) -> bool;
}

/// A checker calls this before it gives out its first allocation.
pub fn keep_ledger(ledger: &'static dyn Ledger) {
    LEDGER.get_or_init(|| ledger);
}

pub fn note_allocated(address: Address) {
    LEDGER
        .get()
        .inspect(|ledger| ledger.note_allocated(address));
}

pub fn note_released(address: Address) {
    LEDGER.get().inspect(|ledger| ledger.note_released(address));
}

pub fn covers(address: Address) -> bool {
    LEDGER.get().is_some_and(|ledger| ledger.covers(address))
}

pub fn journal() -> Option<&'static Path> {
    static PATH: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os(JOURNAL_VARIABLE).map(PathBuf::from));
    PATH.as_deref()
}

#[inline]
pub fn is_on() -> bool {
    journal().is_some()
}

/// What goes before the user's options when source is built at run time. Debug information gives
/// lines and arrays, and a private array has bounds only while it stays in private memory.
pub fn build_options() -> &'static [&'static str] {
    const OPTIONS: &[&str] = &[
        "-g",
        "-mllvm",
        "-disable-promote-alloca-to-vector",
        "-mllvm",
        "-disable-promote-alloca-to-lds",
    ];
    if is_on() { OPTIONS } else { &[] }
}
