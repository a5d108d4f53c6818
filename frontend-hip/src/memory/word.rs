//! Single words that streams write and wait for.

use std::ffi::c_uint;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use std::time::Duration;

use ironstone_core::{Address, Fill, Operation, Span};

use super::fill::hipMemsetD32Async;
use crate::abi::{Handle, require};
use crate::error::{Code, Result};
use crate::stream::Stream;
use crate::work::{Call, Work};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// Holds a stream until a word of host-visible memory meets a condition.
fn wait_for_value(
    stream: Handle,
    address: Address,
    size: u64,
    value: u64,
    condition: c_uint,
    mask: u64,
) -> Result {
    require(condition <= 3 && address.is_multiple_of(size))?;
    let (span, offset) = Span::find(address).ok_or(Code::InvalidValue)?;
    let host = span
        .host
        .filter(|_| size <= span.size - offset)
        .ok_or(Code::InvalidValue)?
        + offset;
    let is_met = move || {
        // SAFETY: the word is aligned, and its allocation outlives the work that was queued.
        let word = mask
            & unsafe {
                match size {
                    4 => AtomicU32::from_ptr(host as *mut u32)
                        .load(Ordering::Acquire)
                        .into(),
                    _ => AtomicU64::from_ptr(host as *mut u64).load(Ordering::Acquire),
                }
            };
        match condition {
            0 => word >= value,
            1 => word == value,
            2 => word & value != 0,
            _ => !(word | value) & mask != 0,
        }
    };
    let operation = Operation::host(move || {
        while !is_met() {
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    });
    Stream::for_blocking_call(stream)?.enqueue(&Work {
        operation,
        call: Call::Empty,
    })
}

api!(
    fn hipStreamWriteValue32(stream: Handle, to: Address, value: u32, _flags: c_uint) -> Result {
        hipMemsetD32Async(to, value, 1, stream)
    }

    fn hipStreamWriteValue64(stream: Handle, to: Address, value: u64, _flags: c_uint) -> Result {
        require(Span::find(to).is_some())?;
        let operation = Fill::linear(to, 8, &value.to_le_bytes())?.into();
        Stream::for_blocking_call(stream)?.enqueue(&Work {
            operation,
            call: Call::Empty,
        })
    }

    fn hipStreamWaitValue32(
        stream: Handle,
        address: Address,
        value: u32,
        condition: c_uint,
        mask: u32,
    ) -> Result {
        wait_for_value(stream, address, 4, value.into(), condition, mask.into())
    }

    fn hipStreamWaitValue64(
        stream: Handle,
        address: Address,
        value: u64,
        condition: c_uint,
        mask: u64,
    ) -> Result {
        wait_for_value(stream, address, 8, value, condition, mask)
    }
);
