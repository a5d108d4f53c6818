//! What queues and events synchronise with. The unit tests swap in versions that shuttle schedules.

#[cfg(test)]
pub(crate) use ironstone_interleave::{Condvar, Mutex, MutexGuard, atomic};
#[cfg(not(test))]
pub(crate) use {
    crate::threads::spawn,
    parking_lot::{Condvar, Mutex, MutexGuard},
    std::sync::atomic,
};

#[cfg(test)]
pub(crate) fn spawn(_: &str, body: impl FnOnce() + Send + 'static) -> crate::Result<impl Sized> {
    Ok(ironstone_interleave::spawn(body))
}
