//! Function handles, their attributes, and occupancy.

use std::ffi::{CString, c_char, c_int, c_uint};
use std::sync::Arc;

use ironstone_core::Function;
use parking_lot::Mutex;

use crate::abi::{Handle, Out, Table, Tag, require};
use crate::device::Device;
use crate::entry::{self, guard};
use crate::error::{Code, Result};
use crate::registry;

pub(crate) static FUNCTIONS: Table<Named> = Table::new(Tag::Function, Code::InvalidHandle);
/// The handles that `hipGetFuncBySymbol` has made, by their function's address.
static OF_SYMBOLS: Mutex<std::collections::BTreeMap<usize, Handle>> =
    Mutex::new(std::collections::BTreeMap::new());

pub(crate) struct Named {
    pub(crate) function: Arc<Function>,
    pub(crate) name: CString,
    pub(crate) library: Option<Handle>,
}

pub(crate) fn publish(function: Arc<Function>, library: Option<Handle>) -> Result<Handle> {
    let name = CString::new(function.metadata().name.as_str()).or(Err(Code::InvalidImage))?;
    FUNCTIONS.insert(Named {
        function,
        name,
        library,
    })
}

/// The kernel behind a host function or a `hipFunction_t`: applications pass either for the other.
#[inline]
pub(crate) fn resolve(function: u64, device: &Device) -> Result<Arc<Function>> {
    find(function, device).map_err(|code| match code {
        Code::InvalidKernelFile => Code::InvalidDeviceFunction,
        code => code,
    })
}

/// As [`resolve`], but a binary with no code for the device has an error of its own.
#[inline]
fn find(function: u64, device: &Device) -> Result<Arc<Function>> {
    if let Some(named) = FUNCTIONS.handles.get(function) {
        return Ok(named.function.clone());
    }
    registry::kernel(function, device)?.ok_or(Code::InvalidDeviceFunction)
}

fn current(function: u64) -> Result<Arc<Function>> {
    resolve(function, Device::current()?)
}

pub(crate) fn reset(device: &Device) {
    let on_device = |named: &Named| Arc::ptr_eq(named.function.context(), &device.context);
    FUNCTIONS.handles.remove_where(on_device);
    OF_SYMBOLS
        .lock()
        .retain(|_, &mut handle| FUNCTIONS.get(handle).is_ok());
}

/// `hipFuncAttributes`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Attributes {
    binary_version: c_int,
    cache_mode: c_int,
    constant_size: u64,
    local_size: u64,
    max_dynamic_shared_size: c_int,
    max_threads: c_int,
    registers: c_int,
    preferred_carveout: c_int,
    ptx_version: c_int,
    shared_size: u64,
}

fn attributes(function: &Function) -> Attributes {
    let info = function.work_group_info();
    let (major, minor, _) = function.code_object().target().processor().version();
    let free_shared = info
        .available_shared_memory_size
        .saturating_sub(info.shared_memory_size);
    Attributes {
        binary_version: (major * 10 + minor) as c_int,
        ptx_version: (major * 10 + minor) as c_int,
        local_size: info.private_size.into(),
        shared_size: info.shared_memory_size.into(),
        max_dynamic_shared_size: free_shared as c_int,
        max_threads: info.max_size as c_int,
        registers: info.used_vgprs as c_int,
        ..Attributes::default()
    }
}

/// Whether an attribute may be given this value. None has an effect.
pub(crate) fn check_setting(function: u64, name: c_int, value: c_int) -> Result {
    let most = attributes(&*current(function)?).max_dynamic_shared_size;
    require(match name {
        8 => (0..=most).contains(&value),
        9 => (-1..=100).contains(&value),
        _ => false,
    })
}

api!(
    fn hipGetFuncBySymbol(handle: Out<Handle>, symbol: u64) -> Result {
        let function = current(symbol)?;
        let mut known = OF_SYMBOLS.lock();
        let key = Arc::as_ptr(&function) as usize;
        let published = known
            .get(&key)
            .map_or_else(|| publish(function, None), |&old| Ok(old))?;
        known.insert(key, published);
        handle.write(published)
    }

    fn hipFuncGetAttributes(result: Out<Attributes>, function: u64) -> Result {
        result
            .check()?
            .write(attributes(&*find(function, Device::current()?)?))
    }

    fn hipFuncGetAttribute(value: Out<c_int>, name: c_int, function: Handle) -> Result {
        value.check()?;
        let all = attributes(&*current(function).or(Err(Code::InvalidHandle))?);
        value.write(match name {
            0 => all.max_threads,
            1 => all.shared_size as c_int,
            2 => all.constant_size as c_int,
            3 => all.local_size as c_int,
            4 => all.registers,
            5 => all.ptx_version,
            6 => all.binary_version,
            7 => all.cache_mode,
            8 => all.max_dynamic_shared_size,
            9 => all.preferred_carveout,
            _ => return Err(Code::InvalidValue),
        })
    }

    /// Every kernel may already have all the shared memory, and no cache shares its room. Programs
    /// ported from CUDA ask for more than there is, and AMD's runtime lets them before HIP 7.
    #[hip7]
    fn hipFuncSetAttribute(function: u64, name: c_int, value: c_int) -> Result {
        if !entry::is_hip_7() {
            return Ok(());
        }
        check_setting(function, name, value)
    }

    fn hipFuncSetCacheConfig(function: u64, preference: c_uint) -> Result {
        current(function).and(crate::device::hipDeviceSetCacheConfig(preference))
    }

    fn hipFuncSetSharedMemConfig(function: u64, bank_size: c_uint) -> Result {
        current(function).and(crate::device::hipDeviceSetSharedMemConfig(bank_size))
    }

    fn hipOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<c_int>,
        function: u64,
        block_size: c_int,
        shared_memory: u64,
    ) -> Result {
        require(!blocks.is_null() && block_size > 0)?;
        let resident = current(function)?.resident_work_groups(block_size as u32, shared_memory);
        blocks.write(resident as c_int)
    }

    fn hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
        blocks: Out<c_int>,
        function: u64,
        block_size: c_int,
        shared_memory: u64,
        flags: c_uint,
    ) -> Result {
        require(flags <= 1)?;
        hipOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, block_size, shared_memory)
    }

    /// The most that each of `blocks` can have, or of as many as a multiprocessor holds.
    fn hipOccupancyAvailableDynamicSMemPerBlock(
        size: Out<u64>,
        function: u64,
        blocks: c_int,
        block_size: c_int,
    ) -> Result {
        require(!size.is_null() && blocks > 0 && block_size > 0)?;
        let function = current(function)?;
        let resident = |size| function.resident_work_groups(block_size as u32, size);
        let wanted = resident(0).min(blocks as u32);
        require(wanted > 0)?;
        let (mut fits, mut most) = (0, attributes(&function).max_dynamic_shared_size as u64);
        while fits < most {
            match (fits + most).div_ceil(2) {
                middle if resident(middle) >= wanted => fits = middle,
                middle => most = middle - 1,
            }
        }
        size.write(fits)
    }

    fn hipOccupancyMaxPotentialBlockSize(
        grid_size: Out<c_int>,
        block_size: Out<c_int>,
        function: u64,
        shared_memory: u64,
        limit: c_int,
    ) -> Result {
        require(!grid_size.is_null() && !block_size.is_null())?;
        let function = current(function)?;
        let info = function.work_group_info();
        let most = if limit > 0 {
            info.max_size.min(limit as u32)
        } else {
            info.max_size
        };
        let resident = |size| function.resident_work_groups(size, shared_memory);
        let whole_waves = (info.wave_size..most).step_by(info.wave_size as usize);
        let sizes = whole_waves.chain([most]);
        let best = sizes
            .max_by_key(|&size| size * resident(size))
            .unwrap_or(most);
        grid_size.write((resident(best) * function.context().info().compute_units) as c_int)?;
        block_size.write(best as c_int)
    }

    fn hipModuleOccupancyMaxPotentialBlockSizeWithFlags(
        grid_size: Out<c_int>,
        block_size: Out<c_int>,
        function: Handle,
        shared_memory: u64,
        limit: c_int,
        flags: c_uint,
    ) -> Result {
        require(flags <= 1)?;
        hipOccupancyMaxPotentialBlockSize(grid_size, block_size, function, shared_memory, limit)
    }
);

plain_api!(
    fn hipKernelNameRef(function: Handle) -> *const c_char {
        guard(|| FUNCTIONS.get(function)).map_or(std::ptr::null(), |named| named.name.as_ptr())
    }

    fn hipKernelNameRefByPtr(function: u64, _stream: Handle) -> *const c_char {
        let name = guard(|| Ok(registry::kernel_name(function)));
        name.ok()
            .flatten()
            .map_or(std::ptr::null(), |name| name.as_ptr())
    }
);
