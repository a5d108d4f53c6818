//! How much of its hostcall buffer a kernel is using.
//!
//! A wave holds a packet of the buffer while it calls the host, as `printf` does. The device library
//! does not check that one is free, and runtimes provide one for each wave slot of each compute
//! unit: twice what the threads can run at once. So parked workgroups may hold half, and no more.

use std::cell::{Cell, OnceCell};
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use ironstone_code_object::ArgumentKind;

use crate::engine::run::Run;
use crate::heap::HEAP;

/// The start of the device library's `buffer_t`.
#[repr(C)]
struct Buffer {
    headers: usize,
    /// They follow the last header.
    payloads: usize,
    doorbell: u64,
    /// An index with a tag above it, which changes each time that the packet is returned.
    free_stack: AtomicU64,
    ready_stack: AtomicU64,
    index_mask: u64,
}

#[repr(C)]
struct Header {
    next: AtomicU64,
    rest: [AtomicU64; 2],
}

/// The calls to the host that are in progress, from any kernel that shares the buffer.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Calls {
    None,
    Some,
    /// No workgroup may be parked until some have been answered.
    TooMany,
}

pub(super) struct Hostcalls<'a> {
    run: &'a Run<'a>,
    buffer: OnceCell<Option<(&'a Buffer, &'a [Header])>>,
    /// A top of the free stack, which determines all below it, and the answer for that.
    known: Cell<Option<(u64, Calls)>>,
}

impl<'a> Hostcalls<'a> {
    pub(super) fn new(run: &'a Run<'a>) -> Self {
        Hostcalls {
            run,
            buffer: OnceCell::new(),
            known: Cell::new(None),
        }
    }

    /// A kernel that never calls the host may be given any number for its buffer.
    fn find_buffer(&self) -> Option<(&'a Buffer, &'a [Header])> {
        let mut hidden = self.run.code.kernel().hidden_arguments.iter();
        let argument = hidden.find(|it| it.kind == ArgumentKind::HiddenHostcallBuffer)?;
        let slot = self.run.launch.kernarg + u64::from(argument.offset);
        // SAFETY: the packet's producer vouches for the arguments.
        let address = unsafe { (slot as *const usize).read_unaligned() };
        let end = (HEAP.lock().allocation_at(address)).map(|it| it.mapping.address() + it.size)?;
        let holds = |start: usize, stop: usize| {
            start.is_multiple_of(8) && address <= start && start <= stop && stop <= end
        };
        // SAFETY: each is aligned, and lies in an allocation that the dispatch was given.
        unsafe {
            let buffer = holds(address, address + size_of::<Buffer>())
                .then(|| &*(address as *const Buffer))
                .filter(|buffer| holds(buffer.headers, buffer.payloads))?;
            let packets = (buffer.payloads - buffer.headers) / size_of::<Header>();
            Some((buffer, slice::from_raw_parts(buffer.headers as _, packets)))
        }
    }

    pub(super) fn calls(&self) -> Calls {
        let Some((buffer, headers)) = self.buffer.get_or_init(|| self.find_buffer()) else {
            return Calls::None;
        };
        let top = buffer.free_stack.load(Acquire);
        if let Some((_, calls)) = self.known.get().filter(|known| known.0 == top) {
            return calls;
        }
        let (packets, mut link, mut free) = (headers.len(), top, 0);
        while link != 0
            && free < packets
            && let Some(header) = headers.get((link & buffer.index_mask) as usize)
        {
            link = header.next.load(Acquire);
            free += 1;
        }
        if buffer.free_stack.load(Acquire) != top {
            return Calls::TooMany;
        }
        let calls = match packets - free {
            0 => Calls::None,
            held if held <= packets / 2 => Calls::Some,
            _ => Calls::TooMany,
        };
        self.known.set(Some((top, calls)));
        calls
    }
}
