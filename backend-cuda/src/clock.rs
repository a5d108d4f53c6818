//! Timestamps. The driver's events give only differences, in single precision, so a kernel reads
//! the GPU's own nanosecond counter.

use std::ptr;
use std::sync::Arc;

use cudarc::driver::sys::{self, CUfunction};
use ironstone_core::{Address, Memory, Priority, Result, now};

use crate::context::{Context, Handle, Stream};
use crate::memory::Allocation;

const ENTRY: &str = "timestamp";
const KERNEL: &str = ".version 8.1
.target sm_75
.address_size 64
.visible .entry timestamp(.param .b64 place) {
    .reg .b64 %address, %time;
    ld.param.b64 %address, [place];
    mov.b64 %time, %globaltimer;
    st.global.b64 [%address], %time;
    ret;
}";

/// The clocks are compared this many times. The first is slow.
const COMPARISONS: usize = 4;

pub(crate) struct Clock {
    /// Its module lasts as long as the context.
    kernel: Handle<CUfunction>,
    /// The host's time less the GPU's.
    offset: u64,
}

impl Clock {
    pub fn of(context: &Arc<Context>) -> Result<&Clock> {
        let clock = context.clock.get_or_init(|| Clock::new(context));
        clock.as_ref().map_err(Clone::clone)
    }

    fn new(context: &Arc<Context>) -> Result<Clock> {
        let (stream, place) = (
            Stream::new(context, Priority::High)?,
            Allocation::pinned(context, 8)?,
        );
        let mut clock = Clock {
            kernel: context.load(&context.cubin(KERNEL)?, ENTRY, 0)?.1,
            offset: 0,
        };
        let (mut closest, mut offset) = (u64::MAX, 0);
        for _ in 0..COMPARISONS {
            let before = now();
            // SAFETY: the place outlives the wait.
            unsafe { clock.stamp(&stream, place.address()) }?;
            stream.synchronize()?;
            // SAFETY: the kernel has written it.
            let (after, stamp) = (now(), unsafe { clock.read(&place, 0) });
            if after - before < closest {
                (closest, offset) = (after - before, before.midpoint(after).wrapping_sub(stamp));
            }
        }
        clock.offset = offset;
        Ok(clock)
    }

    /// # Safety
    /// The eight bytes at `place` stay valid until the stream has written them.
    pub unsafe fn stamp(&self, stream: &Stream, mut place: Address) -> Result<()> {
        let mut parameters = [(&raw mut place).cast()];
        // SAFETY: the kernel has this one parameter.
        stream.call("taking a timestamp", |stream| unsafe {
            sys::cuLaunchKernel(
                self.kernel.0,
                1,
                1,
                1,
                1,
                1,
                1,
                0,
                stream,
                parameters.as_mut_ptr(),
                ptr::null_mut(),
            )
        })
    }

    /// Stamp number `index` of `places`, on the host's clock.
    ///
    /// # Safety
    /// `places` is pinned memory that holds that many.
    pub unsafe fn read(&self, places: &Allocation, index: usize) -> u64 {
        // SAFETY: the caller's promise.
        let read =
            |start: ptr::NonNull<u8>| unsafe { start.cast::<u64>().add(index).read_volatile() };
        places.host().map_or(0, read).wrapping_add(self.offset)
    }
}
