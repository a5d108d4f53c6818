//! Allocations, and the process-wide map from an address to the one that holds it.

use std::collections::BTreeMap;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::RwLock;

use crate::{
    Address, Coherence, Context, Error, Memory, MemoryKind, Migratable, Result, SharingKey,
    VirtualMemory, process,
};

/// Keyed by device address and, where it differs, by host address too.
static SPANS: RwLock<BTreeMap<Address, Span>> = RwLock::new(BTreeMap::new());

/// How many spans have one address on the host and another on their device.
static ALIASED_SPANS: AtomicU64 = AtomicU64::new(0);

/// Where the host reaches pinned memory or a mailbox.
pub(crate) fn host_address(memory: &dyn Memory) -> Address {
    (memory.host()).map_or_else(|| memory.address(), |host| host.as_ptr() as Address)
}

/// Where a span of memory came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    Allocated(MemoryKind),
    Registered,
    /// A global variable of a module.
    Variable,
    /// Another process's device memory.
    Shared,
    /// Addresses, at which [`Pages`](crate::Pages) may be mapped.
    Reserved,
}

/// A range of memory that the runtime knows.
#[derive(Clone)]
#[non_exhaustive]
pub struct Span {
    pub context: Arc<Context>,
    pub origin: Origin,
    pub address: Address,
    /// Where the host reaches the same bytes, if it does.
    pub host: Option<Address>,
    pub size: u64,
    /// Never the same for two spans of a process.
    pub id: u64,
}

impl Span {
    /// The span that holds a device or host address, and the address's offset in it.
    pub fn find(address: Address) -> Option<(Span, u64)> {
        let spans = SPANS.read();
        let (start, span) = spans.range(..=address).next_back()?;
        (address - start < span.size).then(|| (span.clone(), address - start))
    }

    /// Whether any span has two addresses.
    #[inline]
    pub(crate) fn any_is_aliased() -> bool {
        ALIASED_SPANS.load(Ordering::Relaxed) != 0
    }

    fn is_aliased(&self) -> bool {
        self.host.is_some_and(|host| host != self.address)
    }

    /// The address by which `context` knows a host pointer into one of its spans, or just past one,
    /// and the origin of that span.
    pub(crate) fn on_device(host: Address, context: &Context) -> Option<(Address, Origin)> {
        let spans = SPANS.read();
        let (&start, span) = spans.range(..=host).next_back()?;
        let is_within = span.host == Some(start) && host - start <= span.size;
        (is_within && Arc::ptr_eq(&span.context.device, &context.device))
            .then(|| (span.address + (host - start), span.origin))
    }

    pub(crate) fn new(
        context: &Arc<Context>,
        origin: Origin,
        address: Address,
        host: Option<Address>,
        size: u64,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self {
            context: context.clone(),
            origin,
            address,
            host,
            size,
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
        }
    }

    fn keys(&self) -> impl Iterator<Item = Address> {
        std::iter::once(self.address).chain(self.host)
    }

    pub(crate) fn track(&self) {
        let mut spans = SPANS.write();
        spans.extend(self.keys().map(|key| (key, self.clone())));
    }

    /// Notes that work of `context` names the span, which must then outlive that work too.
    pub(crate) fn lend_to(&self, context: &Arc<Context>) {
        if Arc::ptr_eq(&self.context, context) {
            return;
        }
        let mut borrowers = self.context.borrowers.lock();
        let known = borrowers.entry(self.id).or_default();
        if known
            .iter()
            .all(|other| other.as_ptr() != Arc::as_ptr(context))
        {
            known.push(Arc::downgrade(context));
        }
    }

    fn borrowers(&self) -> Vec<Arc<Context>> {
        let borrowers = self.context.borrowers.lock();
        let known = borrowers.get(&self.id).into_iter().flatten();
        known.filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn untrack(&self) {
        self.context.borrowers.lock().remove(&self.id);
        let mut spans = SPANS.write();
        for key in self.keys() {
            if spans.get(&key).is_some_and(|span| span.id == self.id) {
                spans.remove(&key);
            }
        }
    }
}

/// Memory that a device can reach. Dropping it releases it once the work queued so far has ended.
pub struct Allocation {
    span: Span,
    memory: Option<Box<dyn Memory>>,
}

impl Allocation {
    pub(crate) fn new(
        context: &Arc<Context>,
        origin: Origin,
        memory: Box<dyn Memory>,
        size: u64,
    ) -> Self {
        let host = memory.host().map(|host| host.as_ptr() as Address);
        let span = Span::new(context, origin, memory.address(), host, size);
        span.track();
        ALIASED_SPANS.fetch_add(span.is_aliased().into(), Ordering::Relaxed);
        process::drain_at_exit(context);
        context
            .allocated
            .fetch_add(device_bytes(&span), Ordering::Relaxed);
        Self {
            span,
            memory: Some(memory),
        }
    }

    pub fn address(&self) -> Address {
        self.span.address
    }

    /// Where the host reaches the same bytes: always, for pinned and registered memory.
    pub fn host(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.span.host? as *mut u8)
    }

    /// The pointer that an application gets to pinned memory: the host's address of it.
    pub fn host_address(&self) -> Address {
        self.span.host.unwrap_or(self.span.address)
    }

    pub fn size(&self) -> u64 {
        self.span.size
    }

    /// A key with which other processes can open this device memory.
    pub fn share(&self) -> Result<SharingKey> {
        match (&self.memory, self.span.origin) {
            (Some(memory), Origin::Allocated(MemoryKind::Device)) => memory.share(),
            _ => Err(Error::InvalidValue("only device memory is shared".into())),
        }
    }

    /// How to steer its pages, if it is managed memory that moves.
    pub fn as_migratable(&self) -> Option<&dyn Migratable> {
        self.memory.as_ref()?.as_migratable()
    }

    pub fn span(&self) -> &Span {
        &self.span
    }

    /// Tells the device's checker, if it has one, that the application must now free this.
    pub fn note_acquired(&self) {
        if let Some(checker) = self.span.context.checker() {
            checker.note_acquired(self.address());
        }
    }

    /// Tells it that the application has done so, though work may keep the memory for longer.
    pub fn note_released(&self) {
        if let Some(checker) = self.span.context.checker() {
            checker.note_released(self.address());
        }
    }

    /// Tells it that no later work may use this, without waiting for the memory's release.
    pub fn note_expired(&self) {
        if let Some(checker) = self.span.context.checker() {
            checker.note_expired(self.address());
        }
    }

    /// Waits for the work of its device, and of each other one that has been asked to copy it.
    pub fn synchronize(&self) -> Result<()> {
        for borrower in self.span.borrowers() {
            // A fault there is for that device's own calls to report.
            let _ = borrower.synchronize();
        }
        self.span.context.synchronize()
    }

    /// Forgets its addresses now, though other work may delay its release. That is for registered
    /// memory whose own commands have ended, since the application may reuse the addresses.
    pub fn withdraw(&self) {
        self.span.untrack();
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (span, memory) = (self.span.clone(), self.memory.take());
        if process::must_leak() {
            return std::mem::forget((span, memory));
        }
        let borrowers = span.borrowers();
        let users = borrowers.iter().chain([&self.span.context]);
        Context::defer_on_all(users.map(Arc::as_ref), move || {
            span.untrack();
            ALIASED_SPANS.fetch_sub(span.is_aliased().into(), Ordering::Relaxed);
            drop(memory);
            let allocated = &span.context.allocated;
            allocated.fetch_sub(device_bytes(&span), Ordering::Relaxed);
        });
    }
}

fn device_bytes(span: &Span) -> u64 {
    match span.origin {
        Origin::Allocated(MemoryKind::Device) => span.size,
        _ => 0,
    }
}

impl Context {
    /// Allocates `size` bytes with undefined contents.
    pub fn allocate(self: &Arc<Self>, size: u64, kind: MemoryKind) -> Result<Allocation> {
        self.allocate_by(size, kind, || self.device.allocate(size, kind))
    }

    /// As [`allocate`](Self::allocate), which gives coarse device memory and fine pinned memory.
    pub fn allocate_with(
        self: &Arc<Self>,
        size: u64,
        kind: MemoryKind,
        coherence: Coherence,
    ) -> Result<Allocation> {
        self.allocate_by(size, kind, || {
            self.device.allocate_with(size, kind, coherence)
        })
    }

    /// Allocates what serves as pinned memory, but may move to a device.
    pub fn allocate_managed(self: &Arc<Self>, size: u64) -> Result<Allocation> {
        self.allocate_by(size, MemoryKind::Pinned, || {
            self.device.allocate_managed(size)
        })
    }

    fn allocate_by(
        self: &Arc<Self>,
        size: u64,
        kind: MemoryKind,
        allocate: impl FnOnce() -> Result<Box<dyn Memory>>,
    ) -> Result<Allocation> {
        process::check_process()?;
        if size == 0 {
            return Err(Error::InvalidValue("an allocation of 0 bytes".into()));
        }
        // Pinned memory is the host's, so only the address space bounds it.
        let most = match kind {
            MemoryKind::Device if self.info().memory_size > 0 => self.info().memory_size,
            _ => 1 << 47,
        };
        if size > most {
            return Err(Error::OutOfMemory { size });
        }
        let memory = allocate()?;
        Ok(Allocation::new(self, Origin::Allocated(kind), memory, size))
    }

    /// Opens an allocation of `size` bytes that another process has shared.
    pub fn open_shared(self: &Arc<Self>, key: &SharingKey, size: u64) -> Result<Allocation> {
        let memory = self.device.open_shared(key, size)?;
        Ok(Allocation::new(self, Origin::Shared, memory, size))
    }

    pub(crate) fn virtual_memory(&self) -> Result<&dyn VirtualMemory> {
        let missing = || Error::NotSupported(format!("virtual memory on {}", self.info().name));
        self.device.virtual_memory().ok_or_else(missing)
    }

    /// Makes the application's own memory reachable by the device.
    ///
    /// # Safety
    /// The range stays mapped until the result is dropped and the work queued by then has ended.
    pub unsafe fn register(self: &Arc<Self>, host: NonNull<u8>, size: u64) -> Result<Allocation> {
        process::check_process()?;
        let start = host.as_ptr() as Address;
        let Some(end) = start.checked_add(size).filter(|_| size > 0) else {
            return Err(Error::InvalidValue(format!(
                "cannot register {size} bytes at {start:#x}"
            )));
        };
        let overlaps = |(key, span): (&Address, &Span)| key + span.size > start;
        if SPANS.read().range(..end).next_back().is_some_and(overlaps) {
            return Err(Error::AlreadyRegistered);
        }
        // SAFETY: the caller keeps the range mapped.
        let memory = unsafe { self.device.register(host, size) }?;
        Ok(Allocation::new(self, Origin::Registered, memory, size))
    }
}
