//! The context API. As in AMD's runtime, a device has one context, which only names it.

use std::cell::RefCell;
use std::ffi::{c_int, c_uint};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::abi::{Handle, Out, Table, Tag};
use crate::device::{self, Device};
use crate::error::{Code, Result};

static CONTEXTS: Table<&'static Device> = Table::new(Tag::Context, Code::InvalidContext);

thread_local! {
    static STACK: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// The context that a device has without being asked.
#[derive(Default)]
pub(crate) struct Primary {
    handle: OnceLock<Result<Handle>>,
    retained: AtomicBool,
}

pub(crate) fn primary(device: &'static Device) -> Result<Handle> {
    *device
        .primary
        .handle
        .get_or_init(|| CONTEXTS.insert(device))
}

/// Changes the thread's stack, and makes the device of its top current.
fn with_stack<T>(change: impl FnOnce(&mut Vec<Handle>) -> T) -> Result<T> {
    let result = STACK.try_with(|stack| {
        let mut stack = stack.borrow_mut();
        let result = change(&mut stack);
        if let Some(Ok(device)) = stack.last().map(|&top| CONTEXTS.get(top)) {
            device.make_current();
        }
        result
    });
    result.map_err(|_| Code::Deinitialized)
}

api!(
    fn hipCtxCreate(context: Out<Handle>, _flags: c_uint, ordinal: c_int) -> Result {
        context.check()?;
        let handle = primary(Device::get(ordinal).or(Err(Code::InvalidValue))?)?;
        hipCtxPushCurrent(handle)?;
        context.write(handle)
    }

    fn hipCtxDestroy(context: Handle) -> Result {
        CONTEXTS.get(context).or(Err(Code::InvalidValue))?;
        with_stack(|stack| stack.pop_if(|top| *top == context)).map(drop)
    }

    fn hipCtxPushCurrent(context: Handle) -> Result {
        CONTEXTS.get(context)?;
        with_stack(|stack| stack.push(context))
    }

    fn hipCtxPopCurrent(context: Out<Handle>) -> Result {
        context.write_if_wanted(with_stack(Vec::pop)?.ok_or(Code::InvalidContext)?);
        Ok(())
    }

    fn hipCtxSetCurrent(context: Handle) -> Result {
        if context != 0 {
            CONTEXTS.get(context)?;
        }
        with_stack(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        })
    }

    fn hipCtxGetCurrent(context: Out<Handle>) -> Result {
        context.write(primary(Device::current()?)?)
    }

    fn hipCtxGetDevice(ordinal: Out<c_int>) -> Result {
        device::hipGetDevice(ordinal)
    }

    fn hipCtxSynchronize() -> Result {
        device::hipDeviceSynchronize()
    }

    fn hipCtxGetFlags(flags: Out<c_uint>) -> Result {
        device::hipGetDeviceFlags(flags)
    }

    fn hipCtxGetCacheConfig(preference: Out<c_uint>) -> Result {
        device::hipDeviceGetCacheConfig(preference)
    }

    fn hipCtxSetCacheConfig(preference: c_uint) -> Result {
        device::hipDeviceSetCacheConfig(preference)
    }

    fn hipCtxGetSharedMemConfig(bank_size: Out<c_uint>) -> Result {
        device::hipDeviceGetSharedMemConfig(bank_size)
    }

    fn hipCtxSetSharedMemConfig(bank_size: c_uint) -> Result {
        device::hipDeviceSetSharedMemConfig(bank_size)
    }

    /// AMD's runtime does not mind a repeat, or the current context itself.
    fn hipCtxEnablePeerAccess(peer: Handle, _flags: c_uint) -> Result {
        match device::peers::hipDeviceEnablePeerAccess(CONTEXTS.get(peer)?.ordinal as c_int, 0) {
            Err(Code::PeerAccessAlreadyEnabled | Code::InvalidDevice) => Ok(()),
            result => result,
        }
    }

    fn hipCtxDisablePeerAccess(peer: Handle) -> Result {
        match device::peers::hipDeviceDisablePeerAccess(CONTEXTS.get(peer)?.ordinal as c_int) {
            Err(Code::PeerAccessNotEnabled | Code::InvalidDevice) => Ok(()),
            result => result,
        }
    }

    fn hipDevicePrimaryCtxRetain(context: Out<Handle>, ordinal: c_int) -> Result {
        let device = Device::get(ordinal)?;
        context.write(primary(device)?)?;
        device.primary.retained.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// The primary context lasts as long as the process.
    fn hipDevicePrimaryCtxRelease(ordinal: c_int) -> Result {
        Device::get(ordinal).map(drop)
    }

    /// AMD's runtime frees nothing here, so programs may go on using their memory.
    fn hipDevicePrimaryCtxReset(ordinal: c_int) -> Result {
        Device::get(ordinal).map(drop)
    }

    fn hipDevicePrimaryCtxSetFlags(ordinal: c_int, flags: c_uint) -> Result {
        device::set_flags(Device::get(ordinal)?, flags)
    }

    fn hipDevicePrimaryCtxGetState(
        ordinal: c_int,
        flags: Out<c_uint>,
        active: Out<c_int>,
    ) -> Result {
        let device = Device::get(ordinal)?;
        flags.write_if_wanted(device.flags.load(Ordering::Relaxed));
        let retained = device.primary.retained.load(Ordering::Relaxed);
        active.write_if_wanted((retained || device.streams.in_use()).into());
        Ok(())
    }
);
