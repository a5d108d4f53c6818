//! The memory behind a buffer and its sub-buffers, on each device of a context.

use std::sync::{Arc, OnceLock, Weak};

use ironstone_core::{
    Address, Allocation, Coherence, Context, Event, Features, MemoryKind, Record, Result, Status,
    Stream, Transfer,
};
use parking_lot::{Mutex, MutexGuard};

pub(crate) struct Storage {
    size: u64,
    kind: MemoryKind,
    /// The application's memory, with `CL_MEM_USE_HOST_PTR`.
    host_pointer: Option<Address>,
    /// Whether every device works on `host_pointer` itself.
    in_place: bool,
    /// One for each device of the context.
    replicas: Vec<Replica>,
    /// The device that the storage starts on.
    home: usize,
    /// Present if there are several devices to move between.
    residence: Option<Mutex<Residence>>,
    /// What a map gives the application, where it cannot have the device's own memory.
    shadow: OnceLock<Allocation>,
}

struct Replica {
    device: Arc<Context>,
    allocation: OnceLock<Allocation>,
}

/// The replica that is up to date once the queued commands have run, and the streams that use it.
pub(crate) struct Residence {
    device: usize,
    /// The end of the move that brought the contents there.
    arrival: Option<Event>,
    /// For each stream, the end of its last command on the storage.
    users: Vec<(Weak<Stream>, Event)>,
}

impl Residence {
    pub(crate) fn note_use(&mut self, stream: &Arc<Stream>, end: &Event) {
        self.users.retain(|(user, end)| {
            let has_ended = matches!(end.status(), Status::Complete | Status::Failed(_));
            user.as_ptr() != Arc::as_ptr(stream) && !has_ended
        });
        self.users.push((Arc::downgrade(stream), end.clone()));
    }
}

impl Drop for Storage {
    fn drop(&mut self) {
        if let Some(allocation) = self.replicas[self.home].allocation.get() {
            allocation.note_released();
        }
    }
}

impl Storage {
    /// `is_shared` says that `host_pointer` is shared virtual memory, which every device reaches.
    pub(crate) fn new(
        context: &crate::context::Context,
        size: u64,
        kind: MemoryKind,
        host_pointer: Option<Address>,
        is_shared: bool,
    ) -> Result<Self> {
        let all_reach_host = context
            .online_devices()
            .all(|device| device.has(Features::PAGEABLE_ACCESS));
        let in_place = host_pointer.is_some() && (is_shared || all_reach_host);
        let home = context
            .devices
            .iter()
            .position(|device| device.is_online())
            .unwrap_or(0);
        let moves = !in_place && context.online_devices().count() > 1;
        let replicas = context.devices.iter().map(|device| Replica {
            device: device.core.clone(),
            allocation: OnceLock::new(),
        });
        let storage = Self {
            size,
            kind,
            host_pointer,
            in_place,
            replicas: replicas.collect(),
            home,
            residence: moves.then(|| {
                Mutex::new(Residence {
                    device: home,
                    arrival: None,
                    users: Vec::new(),
                })
            }),
            shadow: OnceLock::new(),
        };
        if !in_place {
            (storage.allocated(&storage.replicas[home].allocation, home, kind)?).note_acquired();
        }
        Ok(storage)
    }

    /// Gives new storage its first `size` bytes.
    ///
    /// # Safety
    /// `source` is readable for `size` bytes, which the storage has.
    pub(crate) unsafe fn initialize(&self, source: Address, size: u64) -> Result<()> {
        if self.in_place {
            return Ok(());
        }
        let home = &self.replicas[self.home];
        if let Some(host) = home.allocation.get().and_then(Allocation::host) {
            // SAFETY: the caller's promise; nothing uses the allocation yet.
            unsafe {
                host.as_ptr()
                    .copy_from_nonoverlapping(source as *const u8, size as usize)
            };
            return Ok(());
        }
        let upload = Transfer::linear(self.address_on(self.home)?, source, size);
        // SAFETY: the caller's promise, and the copy has ended on return.
        unsafe { home.device.run(&upload.into()) }
    }

    pub(crate) fn address_on(&self, device: usize) -> Result<Address> {
        match self.host_pointer {
            Some(address) if self.in_place => Ok(address),
            _ => Ok(self
                .allocated(&self.replicas[device].allocation, device, self.kind)?
                .address()),
        }
    }

    /// Where the application sees mapped contents, and whether devices work on those very bytes.
    pub(crate) fn host_view(&self) -> Result<(Address, bool)> {
        if let Some(address) = self.host_pointer {
            return Ok((address, self.in_place));
        }
        let direct = self.replicas[self.home]
            .allocation
            .get()
            .and_then(Allocation::host);
        Ok(match direct {
            Some(host) if self.residence.is_none() => (host.as_ptr() as Address, true),
            _ => (
                self.allocated(&self.shadow, self.home, MemoryKind::Pinned)?
                    .host_address(),
                false,
            ),
        })
    }

    fn allocated<'a>(
        &self,
        slot: &'a OnceLock<Allocation>,
        device: usize,
        kind: MemoryKind,
    ) -> Result<&'a Allocation> {
        if let Some(allocation) = slot.get() {
            return Ok(allocation);
        }
        let device = &self.replicas[device].device;
        let allocation = device.allocate_with(self.size, kind, Coherence::Coarse)?;
        Ok(slot.get_or_init(|| allocation))
    }

    /// Readies the contents for a command that is about to go into `stream`, on `device`. They stay
    /// there while the result lives, which must be until the command is queued and its use noted.
    ///
    /// A move takes the whole storage and waits for its users, so devices take turns on a buffer.
    pub(crate) fn bring_to(
        &self,
        device: usize,
        stream: &Arc<Stream>,
    ) -> Result<Option<MutexGuard<'_, Residence>>> {
        let Some(mut residence) = self.residence.as_ref().map(Mutex::lock) else {
            return Ok(None);
        };
        if residence.device != device {
            let mut ends = residence.users.iter().map(|(_, end)| end);
            ends.try_for_each(|end| stream.wait_for(end))?;
            let transfer = Transfer::linear(
                self.address_on(device)?,
                self.address_on(residence.device)?,
                self.size,
            );
            // SAFETY: both replicas are alive, and outlive the work that names them.
            let arrival = unsafe { stream.submit_after(&[], &transfer.into(), Record::Event) }?;
            *residence = Residence {
                device,
                users: Vec::from_iter(arrival.clone().map(|end| (Arc::downgrade(stream), end))),
                arrival,
            };
        } else if let Some(arrival) = &residence.arrival {
            stream.wait_for(arrival)?;
        }
        Ok(Some(residence))
    }

    /// Whether it has several devices to move between.
    pub(crate) fn moves(&self) -> bool {
        self.residence.is_some()
    }
}
