//! What a backend implements: memory, code objects and in-order queues.
//!
//! The rest of this crate validates, so a backend trusts its arguments. It also keeps every
//! [`Memory`], [`Program`] and [`Kernel`] alive until the commands that use it have completed,
//! and drops a [`VirtualGpu`] only when it is idle or has failed. Any of these objects may
//! outlive its [`Device`].

use std::any::Any;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

use crate::{CodeObject, DeviceInfo, Error, Result, WorkGroupInfo, image};

/// An address as kernels see it.
///
/// Device addresses never collide with the host's: either the host sees the same memory there,
/// or the backend keeps the range reserved in the host's address space.
pub type Address = u64;

/// The alignment of every allocation.
pub const ALLOCATION_ALIGNMENT: u64 = 256;

/// One processor that runs AMDGPU code objects. Making one is cheap: a backend opens its driver's
/// device, and starts threads, on first use.
///
/// # Safety
/// The device, and each object that comes from it, does what its trait says. Safe code reads and
/// writes through the addresses that they give, and frees memory once they say that work has ended.
pub unsafe trait Device: Send + Sync {
    /// Its fixed properties.
    fn info(&self) -> &DeviceInfo;

    /// Tries a copy and a launch, if its driver is not known to work. A device that fails is not
    /// chosen by default.
    fn self_test(&self) -> Result<()> {
        Ok(())
    }

    /// Allocates `size` bytes, never 0, with undefined contents.
    fn allocate(&self, size: u64, kind: MemoryKind) -> Result<Box<dyn Memory>>;

    /// As [`allocate`](Self::allocate), which gives coarse device memory and fine pinned memory.
    /// The default suits a device whose memory is all of one sort.
    fn allocate_with(
        &self,
        size: u64,
        kind: MemoryKind,
        coherence: Coherence,
    ) -> Result<Box<dyn Memory>> {
        let _ = coherence;
        self.allocate(size, kind)
    }

    /// Allocates what serves as pinned memory, but may [move](Memory::as_migratable) to a device.
    fn allocate_managed(&self, size: u64) -> Result<Box<dyn Memory>> {
        self.allocate(size, MemoryKind::Pinned)
    }

    /// Allocates pinned memory in which a running kernel and the host see each other's
    /// loads and stores. The host may be slow to read it, and cannot read and write it atomically.
    fn allocate_mailbox(&self, size: u64) -> Result<Box<dyn Memory>> {
        self.allocate(size, MemoryKind::Pinned)
    }

    /// Makes the application's own memory, of any alignment, reachable by the device.
    ///
    /// # Safety
    /// The range stays mapped until the result is dropped.
    unsafe fn register(&self, host: NonNull<u8>, size: u64) -> Result<Box<dyn Memory>> {
        let _ = (host, size);
        Err(Error::NotSupported("registering host memory".into()))
    }

    /// Opens device memory of `size` bytes that another process has [shared](Memory::share).
    fn open_shared(&self, key: &SharingKey, size: u64) -> Result<Box<dyn Memory>> {
        let _ = (key, size);
        Err(Error::NotSupported(
            "memory shared between processes".into(),
        ))
    }

    /// The way by which kernels of `peer` can reach this device's memory, if there is one.
    fn link_from(&self, peer: &DeviceInfo) -> Option<Link> {
        let _ = peer;
        None
    }

    /// Lets kernels of a linked `peer` reach this device's allocations, present and future.
    fn admit(&self, peer: &DeviceInfo) -> Result<()> {
        Err(Error::NotSupported(format!("access by {}", peer.name)))
    }

    /// Addresses and memory as separate resources, if the device has them.
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory> {
        None
    }

    /// Used only given [`Features::IMAGES`](crate::Features::IMAGES). The default suits a device
    /// that translates kernels.
    fn describer(&self) -> &dyn image::Describer {
        &image::Translated
    }

    /// Its checker, if its kernels are being checked.
    fn checker(&self) -> Option<&dyn Checker> {
        None
    }

    /// Bytes of device memory still free, if the driver can tell.
    fn available_memory(&self) -> Option<u64> {
        None
    }

    /// A number that changes when the device is opened again after it was lost. Memory from before
    /// is of no use to queues made after.
    fn generation(&self) -> u64 {
        0
    }

    /// Loads a code object built for one of [`DeviceInfo::isas`]. It does no work for each
    /// kernel, since a library can hold thousands.
    fn load(&self, object: &CodeObject) -> Result<Box<dyn Program>>;

    /// Makes a queue. Applications make hundreds, so it shares hardware queues if those are few.
    fn create_virtual_gpu(&self, priority: Priority) -> Result<Box<dyn VirtualGpu>>;

    /// Makes a queue that uses only the compute units whose bits are set, of which there is one at
    /// least.
    fn create_masked_virtual_gpu(&self, compute_units: &[u32]) -> Result<Box<dyn VirtualGpu>> {
        let _ = compute_units;
        Err(Error::NotSupported("compute unit masks".into()))
    }
}

/// The tools that observe a device's kernels, such as the one that finds memory errors and leaks.
pub trait Checker: Sync {
    /// What goes before the user's options when source is built at run time.
    fn build_options(&self) -> &[&str];

    /// Whether freed memory must not be pooled, since reuse would hide overruns and uses after a free.
    fn quarantines_memory(&self) -> bool {
        true
    }

    /// The application has been given the allocation at `address`, and should free it.
    fn note_acquired(&self, address: Address);

    /// The application has given up the allocation at `address`, which may be freed later.
    fn note_released(&self, address: Address);

    /// The work that could rightly use the allocation at `address` has ended.
    fn note_expired(&self, _address: Address) {}

    /// Whether `address` lies among those that it keeps for allocations, live or not.
    fn has_reserved(&self, address: Address) -> bool;
}

/// What lies between two devices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The GPUs have an interconnect of their own, and do not go through PCIe.
    pub is_fabric: bool,
    /// How many links a request crosses.
    pub hops: u32,
    /// Atomic operations work across it.
    pub atomics: bool,
}

/// Where an allocation lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MemoryKind {
    /// The device's fastest memory.
    Device,
    /// Coherent, host-cached memory. Given [`DeviceInfo::unified_addressing`], it has one address on
    /// the host and on the device.
    Pinned,
}

/// When the host and other devices see a kernel's writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Coherence {
    /// Once it has ended. The device caches the memory, so all of its atomics work there.
    Coarse,
    /// At its system-scope fences and atomics. On host memory, only the bus's atomics work.
    Fine,
    /// As `Fine`, and the device does not cache the memory.
    Uncached,
}

/// An allocation or a registration, released on drop.
pub trait Memory: Send + Sync {
    /// Where kernels and commands find the first byte.
    fn address(&self) -> Address;

    /// Where the host can read and write the bytes coherently, at the speed of its own RAM.
    /// Pinned and registered memory always has such a place.
    fn host(&self) -> Option<NonNull<u8>>;

    /// How to steer its pages, if it is managed memory that moves.
    fn as_migratable(&self) -> Option<&dyn Migratable> {
        None
    }

    /// A key with which other processes open this device memory, while it lives.
    fn share(&self) -> Result<SharingKey> {
        Err(Error::NotSupported(
            "memory shared between processes".into(),
        ))
    }
}

/// Managed memory whose pages the driver moves. Ranges are offsets in it, of any alignment.
pub trait Migratable: Send + Sync {
    /// Changes how the driver treats a range, from now on.
    fn advise(&self, range: Range<u64>, advice: Advice<'_>) -> Result<()>;

    /// Moves a range, and returns when it is there.
    fn prefetch(&self, range: Range<u64>, place: Place<'_>) -> Result<()>;
}

/// Where pages can lie, or who uses them.
#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    /// The host's processor and RAM.
    Host,
    /// A device, perhaps of another backend.
    Device(&'a DeviceInfo),
}

/// How an application will use managed memory.
#[derive(Clone, Copy, Debug)]
pub enum Advice<'a> {
    /// Whether writes are rare.
    ReadMostly(bool),
    /// Where the pages should stay, if anywhere.
    PreferredPlace(Option<Place<'a>>),
    /// Whether this user should reach the pages where they are, and not move them.
    AccessedBy(Place<'a>, bool),
    /// Whether it is [`Coherence::Coarse`]. It starts as fine.
    Coarse(bool),
}

/// What one process sends another, to share memory.
pub type SharingKey = [u8; 32];

/// Sizes, offsets and addresses here are multiples of the granularity.
pub trait VirtualMemory: Send + Sync {
    /// A power of two.
    fn granularity(&self) -> u64;

    /// Reserves addresses, at `hint` if that is not 0 and they are free. Copies and fills may name
    /// any range of the result that is mapped, across mappings too. It has no host address.
    fn reserve(&self, size: u64, alignment: u64, hint: Address) -> Result<Box<dyn Memory>>;

    /// Allocates device memory that has no address.
    fn create(&self, size: u64) -> Result<Box<dyn Pages>>;

    /// Opens memory that was [exported](Pages::export), and tells its size.
    fn import(&self, file: BorrowedFd<'_>) -> Result<(Box<dyn Pages>, u64)>;

    /// Sets what `device`, which is this one or a peer, may do with one whole mapping.
    fn protect(&self, range: Range<Address>, device: &DeviceInfo, access: Access) -> Result<()>;
}

/// What a device may do with a mapping.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Any access faults.
    None,
    /// A write faults.
    Read,
    /// Both are allowed.
    ReadWrite,
}

/// Device memory with no address of its own. It outlives its mappings.
pub trait Pages: Send + Sync {
    /// Maps all of it for the device to read and write, until the result is dropped.
    ///
    /// # Safety
    /// The range is reserved, not mapped, and stays reserved while the result lives.
    unsafe fn map(&self, address: Address) -> Result<Box<dyn Memory>>;

    /// A file that stands for the memory, in any process.
    fn export(&self) -> Result<OwnedFd>;
}

/// A loaded code object, with its own copy of the global variables. Unloaded on drop.
pub trait Program: Send + Sync {
    /// Makes the kernel that the metadata lists at `index`. Called at most once for each kernel
    /// that is used; translation can wait for the first dispatch.
    fn kernel(&self, index: usize) -> Result<Box<dyn Kernel>>;

    /// The address of a global variable, which copies and fills can name like any other.
    fn variable(&self, name: &str) -> Result<Address>;
}

/// A kernel of a [`Program`]. A queue gets its own type back by upcasting to [`Any`].
pub trait Kernel: Any + Send + Sync {
    /// Lowers the limits that were read from the metadata, where the device cannot meet them.
    fn restrict(&self, info: &mut WorkGroupInfo) {
        let _ = info;
    }

    /// Builds the code for a dispatch that is about to be timed or held back, so that neither its
    /// time nor its error has to wait. The hidden arguments are missing. It is cheap once done.
    fn prepare(&self, dispatch: &Dispatch<'_>) -> Result<()> {
        let _ = dispatch;
        Ok(())
    }

    /// Whether the device knows that the dispatch may wait for another. A graph then queues no
    /// independent node behind it. It is asked as [`prepare`](Self::prepare) is, and may build too.
    fn may_wait(&self, dispatch: &Dispatch<'_>) -> bool {
        let _ = dispatch;
        false
    }
}

/// A hint of how a queue competes with others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// After other queues.
    Low,
    /// Like other queues.
    #[default]
    Normal,
    /// Before other queues.
    High,
}

/// A point on one queue's timeline, which starts at 0. Ticks never decrease, and neighbouring
/// commands may share one.
pub type Tick = u64;

/// An in-order queue: each command starts after the one before has ended, and sees its writes.
///
/// Calls to [`submit`](Self::submit) and [`wait_for`](Self::wait_for) never overlap on one queue.
/// The other methods are called from any thread at any time.
pub trait VirtualGpu: Any + Send + Sync {
    /// Queues a command and returns the tick at which it has completed and the host sees its
    /// writes. The command starts soon, whether or not another call follows.
    ///
    /// An error here leaves the queue usable. This is the launch path: once warm, it does not
    /// allocate, take a global lock, or hand the command to another thread to submit.
    ///
    /// # Safety
    /// The memory and the kernel that the command names stay valid until its tick.
    unsafe fn submit(&self, command: &Command<'_>) -> Result<Tick>;

    /// Queues a graph's row of dispatches, and returns the tick of the last. Nobody waits for the
    /// others, so they need no ticks. After an error, some of them may have been queued.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit), with which it never overlaps.
    unsafe fn submit_all(&self, dispatches: &[Dispatch<'_>]) -> Result<Tick> {
        // SAFETY: the caller's promise is the same.
        let submit = |_, &dispatch| unsafe { self.submit(&Command::Dispatch(dispatch)) };
        dispatches.iter().try_fold(0, submit)
    }

    /// Makes later commands wait, on the device, for a tick that another queue of the same device
    /// has already returned. After `Ok(false)` the caller holds them back on the host instead.
    fn wait_for(&self, other: &dyn VirtualGpu, tick: Tick) -> Result<bool> {
        let _ = (other, tick);
        Ok(false)
    }

    /// Whether the queue reached `tick` within `timeout`. Zero polls, and `None` has no limit.
    /// It spins briefly, then sleeps.
    ///
    /// Once a command has failed, waiting for its tick or a later one gives that error for ever,
    /// and the queue touches no more memory.
    fn wait(&self, tick: Tick, timeout: Option<Duration>) -> Result<bool>;

    /// What a completed [`Command::Timestamp`] recorded, as nanoseconds of `CLOCK_MONOTONIC`.
    fn timestamp(&self, slot: u32) -> Result<u64>;
}

/// One step of a queue.
///
/// Each range is not empty, and lies within one [`Memory`] or program variable of the queue's
/// device; or anywhere, given [`Features::PAGEABLE_ACCESS`](crate::Features::PAGEABLE_ACCESS).
#[derive(Clone, Copy)]
pub enum Command<'a> {
    /// Runs a kernel.
    Dispatch(Dispatch<'a>),
    /// Copies between ranges of any alignment that do not overlap.
    Copy {
        /// The first byte to write.
        destination: Address,
        /// The first byte to read.
        source: Address,
        /// In bytes.
        size: u64,
    },
    /// Repeats a pattern whose length is a power of two up to 128, and divides `size`.
    /// `destination` may have any alignment.
    Fill {
        /// The first byte to write.
        destination: Address,
        /// In bytes.
        size: u64,
        /// The bytes to repeat.
        pattern: &'a [u8],
    },
    /// A marker that also records the time. Slots are small numbers that belong to the queue, and
    /// one is used again only after it has completed.
    Timestamp {
        /// What [`VirtualGpu::timestamp`] will be asked for.
        slot: u32,
    },
    /// Does nothing, at a tick that no later command delays.
    Marker,
}

/// A kernel launch, as in an AQL packet.
#[derive(Clone, Copy)]
pub struct Dispatch<'a> {
    /// One that a [`Program`] of the queue's device made.
    pub kernel: &'a dyn Kernel,
    /// From 1 to 3. Unused axes have size 1.
    pub dimensions: u8,
    /// Work-items on each axis, never 0. The last workgroup of an axis may be partial.
    pub grid: [u32; 3],
    /// Work-items on each axis of a whole workgroup.
    pub work_group: [u16; 3],
    /// Shared memory for each workgroup, static and dynamic together.
    pub shared_memory_size: u32,
    /// Scratch for each work-item, with the stack if that is dynamic.
    pub private_size: u32,
    /// The whole kernarg segment, hidden arguments included. The backend copies it.
    pub arguments: &'a [u8],
    /// All workgroups must be resident at once.
    pub cooperative: bool,
}

impl Dispatch<'_> {
    /// Whether the last workgroup of some axis is smaller than the others.
    #[inline]
    pub fn has_partial_groups(&self) -> bool {
        crate::has_partial_groups(self.grid, self.work_group)
    }

    /// How many workgroups the grid has.
    #[inline]
    pub fn work_groups(&self) -> u64 {
        crate::launch::work_groups(self.grid, self.work_group)
    }
}
