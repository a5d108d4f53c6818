//! A buffer without its type, and the order of the commands that use it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use ironstone_core::{Address, Allocation, Event, Status, Stream};
use parking_lot::Mutex;

use crate::{Device, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Read,
    Write,
}

pub(crate) struct Storage {
    allocation: Option<Allocation>,
    pub(crate) device: Device,
    users: Mutex<Users>,
}

/// Streams stand for their commands, so that a launch records no event.
#[derive(Default)]
struct Users {
    writer: Option<Arc<Stream>>,
    /// Since the last write. Each already follows the writer.
    readers: Vec<Arc<Stream>>,
    sources: Sources,
}

/// Unfinished work of other streams that some contents are made from. A device's wait for it does
/// not pass its fault on.
#[derive(Clone, Default)]
pub(crate) struct Sources(Vec<Source>);

#[derive(Clone)]
struct Source {
    stream: Weak<Stream>,
    /// Greater for a later event.
    rank: u64,
    end: Event,
}

impl Sources {
    /// Keeps one for each stream, since a fault shows in all its later events too.
    fn add(&mut self, source: Source) {
        match (self.0.iter_mut()).find(|known| known.stream.ptr_eq(&source.stream)) {
            Some(known) if known.rank < source.rank => *known = source,
            Some(_) => {}
            None => self.0.push(source),
        }
    }

    /// Forgets those that have ended well, and gives the error of one that has not.
    fn check(&mut self) -> Result<()> {
        let mut result = Ok(());
        self.0.retain(|source| {
            let status = source.end.status();
            if let Status::Failed(error) = &status {
                result = Err(error.clone());
            }
            status != Status::Complete
        });
        result
    }
}

impl Users {
    fn has_reader(&self, stream: &Arc<Stream>) -> bool {
        self.readers.iter().any(|other| Arc::ptr_eq(other, stream))
    }
}

impl Storage {
    pub(crate) fn new(device: &Device, allocation: Option<Allocation>) -> Self {
        Self {
            allocation,
            device: device.clone(),
            users: Mutex::default(),
        }
    }

    pub(crate) fn address(&self) -> Address {
        self.allocation.as_ref().map_or(0, Allocation::address)
    }

    /// Makes the next command of `stream` wait for the uses that conflict with it, and adds to the
    /// command's `sources`. After a writer's fault the contents mean nothing, so that is an error.
    pub(crate) fn order(
        &self,
        stream: &Arc<Stream>,
        access: Access,
        sources: &mut Sources,
    ) -> Result<()> {
        static RANK: AtomicU64 = AtomicU64::new(0);
        let users = &mut *self.users.lock();
        let is_other = |other: &&Arc<Stream>| !Arc::ptr_eq(other, stream);
        users.sources.check()?;
        if let Some(writer) = users.writer.as_ref().filter(is_other)
            && !users.has_reader(stream)
            && !writer.is_idle()?
        {
            let end = writer.record(false)?;
            stream.wait_for(&end)?;
            users.sources.add(Source {
                stream: Arc::downgrade(writer),
                rank: RANK.fetch_add(1, Ordering::Relaxed),
                end,
            });
        }
        if access == Access::Write {
            let mut readers = users.readers.iter().filter(is_other);
            readers.try_for_each(|reader| stream.follow(reader))?;
        }
        (users.sources.0.iter()).for_each(|source| sources.add(source.clone()));
        Ok(())
    }

    /// Notes a command that `stream` has queued after [`order`](Self::order).
    pub(crate) fn record(&self, stream: &Arc<Stream>, access: Access, sources: &Sources) {
        let users = &mut *self.users.lock();
        if access == Access::Write {
            users.readers.clear();
            users.writer = Some(stream.clone());
            users.sources.clone_from(sources);
        } else if !users.has_reader(stream) {
            users.readers.retain(|reader| reader.is_idle() == Ok(false));
            users.readers.push(stream.clone());
        }
    }

    pub(crate) fn wait_for_users(&self, access: Access) -> Result<()> {
        let users = self.users.lock();
        let (writer, sources) = (users.writer.clone(), users.sources.clone());
        let readers = (access == Access::Write).then(|| users.readers.clone());
        drop(users);
        writer.map_or(Ok(()), |writer| writer.synchronize())?;
        sources.0.iter().try_for_each(|source| source.end.wait())?;
        for reader in readers.iter().flatten() {
            // A stream that has faulted reads no more, and has spoilt nothing here.
            (reader.synchronize())
                .or_else(|error| reader.is_idle().map_or(Ok(()), |_| Err(error)))?;
        }
        // Work that those streams get later is no reason to wait again.
        let users = &mut *self.users.lock();
        users.writer = None;
        if access == Access::Write {
            users.readers.clear();
        }
        Ok(())
    }
}
