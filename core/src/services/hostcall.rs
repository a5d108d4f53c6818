//! The host's side of the device library's hostcall protocol.
//!
//! A wave pops a packet from the free stack, fills in a payload for each active lane, pushes the
//! packet on the ready stack, and spins until the host clears its flag. It also rings a doorbell
//! signal. Not every device can interrupt the host, so the doorbell here has no mailbox, and the
//! listener polls while a kernel that may call is in flight.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread::Thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::printf;
use crate::crowding::offer_core;
use crate::memory::host_address;
use crate::{Address, Context, Memory, MemoryKind, Result, process, threads};

const SERVICE_PRINTF: u32 = 2;
const SERVICE_DEVICE_MEMORY: u32 = 3;

const MESSAGE_BEGIN: u64 = 1;
const MESSAGE_END: u64 = 2;

/// The device library finds a slab of small blocks by rounding an address down to this.
const SLAB_SIZE: u64 = 2 << 20;
/// It knows a large block by this alignment.
const PAGE_SIZE: u64 = 4096;

/// The listener yields for this long after a call, since calls come in bursts.
const BURST: Duration = Duration::from_micros(500);
/// On a crowded host, where a yield loses a time slice, it sleeps for this long instead.
const BURST_INTERVAL: Duration = Duration::from_micros(20);
const POLL_INTERVAL: Duration = Duration::from_micros(500);
/// It polls for this long after the last launch, so that the next need not wake it.
const LINGER: Duration = Duration::from_millis(20);

#[repr(C, align(64))]
struct Buffer {
    headers: Address,
    payloads: Address,
    doorbell: Address,
    free_stack: u64,
    ready_stack: AtomicU64,
    index_mask: u64,
    padding: [u64; 2],
    /// An `amd_signal_t`.
    signal: [u64; 8],
}

#[repr(C)]
struct Header {
    next: AtomicU64,
    active_lanes: AtomicU64,
    service: AtomicU32,
    control: AtomicU32,
}

type Slot = [u64; 8];
type Payload = [Slot; 64];

pub(super) struct Listener {
    address: Address,
    flags: Arc<Flags>,
    thread: Thread,
}

#[derive(Default)]
struct Flags {
    asleep: AtomicBool,
    closed: AtomicBool,
}

impl Listener {
    pub(super) fn new(context: &Arc<Context>) -> Result<Self> {
        let info = context.info();
        // The device library does not check for an empty stack: each resident wave needs a packet.
        let waves = u64::from(info.compute_units) * u64::from(info.max_waves_per_compute_unit);
        let server = Server::new(context, waves.max(1024).next_power_of_two())?;
        let address = server.memory.address();
        let flags = Arc::<Flags>::default();
        let (shared, context) = (flags.clone(), Arc::downgrade(context));
        let listen = move || server.listen(&context, &shared);
        let thread = threads::spawn("ironstone-hostcall", listen)?;
        Ok(Self {
            address,
            flags,
            thread: thread.thread().clone(),
        })
    }

    pub(super) fn address(&self) -> Address {
        self.address
    }

    pub(super) fn wake(&self) {
        if self.flags.asleep.load(Ordering::SeqCst) {
            self.thread.unpark();
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.flags.closed.store(true, Ordering::Release);
        self.thread.unpark();
    }
}

struct Server {
    memory: Box<dyn Memory>,
    packets: u64,
    last_served: u64,
    /// Messages longer than one payload, as they arrive.
    messages: FxHashMap<u64, Vec<u8>>,
    last_message: u64,
    blocks: FxHashMap<Address, Box<dyn Memory>>,
}

impl Server {
    fn new(context: &Context, packets: u64) -> Result<Self> {
        let packet_size = (size_of::<Header>() + size_of::<Payload>()) as u64;
        let size = size_of::<Buffer>() as u64 + packets * packet_size;
        let server = Self {
            memory: context.device.allocate_mailbox(size)?,
            packets,
            last_served: 0,
            messages: FxHashMap::default(),
            last_message: 0,
            blocks: FxHashMap::default(),
        };
        let (base, host) = (server.memory.address(), server.buffer());
        let on_device = |place: Address| base + (place - host as Address);
        let buffer = Buffer {
            headers: on_device(server.header(0) as Address),
            payloads: on_device(server.payload(0) as Address),
            doorbell: base + std::mem::offset_of!(Buffer, signal) as u64,
            free_stack: packets - 1,
            ready_stack: AtomicU64::new(0),
            index_mask: packets - 1,
            padding: [0; 2],
            // Its kind is "user", and it has no mailbox.
            signal: [1, 0, 0, 0, 0, 0, 0, 0],
        };
        // SAFETY: the host reaches a mailbox, and no kernel knows it yet.
        unsafe { host.write(buffer) };
        for index in 0..packets {
            // 0 ends the stack, so the link to packet 0 carries a tag above the index.
            let next = match index {
                0 => 0,
                1 => packets,
                _ => index - 1,
            };
            let header = Header {
                next: next.into(),
                active_lanes: 0.into(),
                service: 0.into(),
                control: 0.into(),
            };
            // SAFETY: as above.
            unsafe { server.header(index).write(header) };
        }
        Ok(server)
    }

    fn buffer(&self) -> *mut Buffer {
        host_address(&*self.memory) as *mut Buffer
    }

    fn header(&self, tagged_index: u64) -> *mut Header {
        let first = self.buffer().wrapping_add(1);
        let index = tagged_index & (self.packets - 1);
        first.cast::<Header>().wrapping_add(index as usize)
    }

    fn payload(&self, tagged_index: u64) -> *mut Payload {
        let first = self.header(0).wrapping_add(self.packets as usize);
        let index = tagged_index & (self.packets - 1);
        first.cast::<Payload>().wrapping_add(index as usize)
    }

    fn listen(mut self, context: &Weak<Context>, flags: &Flags) {
        let (mut last_call, mut last_busy) = (Instant::now(), Instant::now());
        while !flags.closed.load(Ordering::Acquire)
            && let Some(context) = context.upgrade()
        {
            let is_busy = || context.queues().iter().any(|queue| queue.may_call_host());
            // A GPU's driver unmaps the mailbox in an exit handler, and runs no kernel after that.
            let served = process::unless_exiting(|| self.serve(&context));
            if served.unwrap_or_else(|| is_busy() && self.serve(&context)) {
                last_call = Instant::now();
            }
            let now = Instant::now();
            if now - last_call < BURST {
                if !offer_core(now) {
                    std::thread::sleep(BURST_INTERVAL);
                }
                continue;
            }
            let drowsy = last_busy.elapsed() > LINGER;
            // A launch either sees this flag, or is seen by the check below.
            flags.asleep.store(drowsy, Ordering::SeqCst);
            let busy = is_busy();
            process::release(move || drop(context));
            if busy {
                last_busy = Instant::now();
            }
            if drowsy && !busy {
                std::thread::park();
                last_busy = Instant::now();
            } else {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
        process::release(move || drop(self));
    }

    /// Answers the packets that are ready, and says whether there were any.
    fn serve(&mut self, context: &Context) -> bool {
        let buffer = self.buffer();
        // SAFETY: the buffer lives as long as `self`, and both sides use this field atomically.
        let ready = unsafe { &(*buffer).ready_stack };
        // The host cannot swap atomically in every mailbox, so it never pops: it walks down to what
        // it saw last. A packet's tag rises with each use, so no entry comes twice.
        let mut packet = ready.load(Ordering::Acquire);
        let served = std::mem::replace(&mut self.last_served, packet);
        if packet == served {
            return false;
        }
        while packet != served && packet != 0 {
            // SAFETY: the index is masked, and every field is atomic.
            let header = unsafe { &*self.header(packet) };
            // SAFETY: the wave leaves the payload alone until its flag is cleared.
            let payload = unsafe { &mut *self.payload(packet) };
            packet = header.next.load(Ordering::Relaxed);
            let lanes = header.active_lanes.load(Ordering::Relaxed);
            let service = header.service.load(Ordering::Relaxed);
            // The wave gets its answer whatever happens, or it would spin for ever.
            let _ = threads::contain(|| {
                for (_, slot) in (0..64).zip(payload).filter(|(i, _)| lanes >> i & 1 == 1) {
                    match service {
                        SERVICE_PRINTF => self.receive_message(slot),
                        SERVICE_DEVICE_MEMORY => self.manage_memory(context, slot),
                        _ => tracing::error!("a kernel called unknown host service {service}"),
                    }
                }
                Ok(())
            });
            header.control.store(0, Ordering::Release);
        }
        true
    }

    /// A slot is a descriptor (flags, a length at bit 5, an ID at bit 8) and up to seven words.
    fn receive_message(&mut self, slot: &mut Slot) {
        if slot[0] & MESSAGE_BEGIN != 0 {
            self.last_message += 1;
            slot[0] = self.last_message << 8 | slot[0] & 0xff & !MESSAGE_BEGIN;
        }
        let (id, length) = (slot[0] >> 8, (slot[0] >> 5 & 7) as usize);
        let words = slot[1..=length].iter().flat_map(|word| word.to_le_bytes());
        self.messages.entry(id).or_default().extend(words);
        if slot[0] & MESSAGE_END != 0 {
            let message = self.messages.remove(&id).unwrap_or_default();
            slot[0] = printf::print_message(&message) as u64;
        }
    }

    /// A slot is an address to free, or 0 and a size to allocate.
    fn manage_memory(&mut self, context: &Context, slot: &mut Slot) {
        let [address, size, ..] = *slot;
        if address != 0 {
            self.blocks.remove(&address);
            return;
        }
        let alignment = if size == SLAB_SIZE { size } else { PAGE_SIZE };
        let padded = size.saturating_add(alignment);
        if padded <= context.info().memory_size
            && let Ok(block) = context.device.allocate(padded, MemoryKind::Device)
        {
            slot[0] = block.address().next_multiple_of(alignment);
            self.blocks.insert(slot[0], block);
        }
    }
}
