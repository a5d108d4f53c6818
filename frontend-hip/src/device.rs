//! The visible devices, each thread's current one, and their settings.

mod attribute;
pub(crate) mod isa;
mod layouts;
pub(crate) mod peers;
mod properties;

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use ironstone_core::{Context, DeviceInfo, Limit, messages};

use crate::abi::{In, Out, Text, require};
use crate::error::{Code, Result};
use crate::memory::{self, pool::DevicePools};
use crate::stream::{self, DeviceStreams};
use crate::{context, event, graph, module, registry};

const SCHEDULE_MASK: c_uint = 0x7;
const MAP_HOST: c_uint = 0x8;
const LOCAL_MEMORY_RESIZE: c_uint = 0x10;

thread_local! {
    static CURRENT: Cell<usize> = const { Cell::new(0) };
}

pub(crate) struct Device {
    pub(crate) ordinal: usize,
    /// Its place among the selected devices, hidden ones included.
    index: usize,
    pub(crate) context: Arc<Context>,
    pub(crate) streams: DeviceStreams,
    pub(crate) pools: DevicePools,
    pub(crate) primary: context::Primary,
    /// The bytes of its graphs that the application has.
    pub(crate) lent_memory: parking_lot::Mutex<ironstone_core::Gauge>,
    peers: peers::Enabled,
    pub(crate) flags: AtomicU32,
    presented_isa: OnceLock<String>,
}

impl Device {
    pub(crate) fn all() -> Result<&'static [Device]> {
        static DEVICES: OnceLock<Vec<Device>> = OnceLock::new();
        let devices = DEVICES.get_or_init(discover);
        if devices.is_empty() {
            return Err(Code::NoDevice);
        }
        Ok(devices)
    }

    pub(crate) fn get(ordinal: c_int) -> Result<&'static Device> {
        Self::all()?
            .get(ordinal as usize)
            .ok_or(Code::InvalidDevice)
    }

    #[inline]
    pub(crate) fn current() -> Result<&'static Device> {
        Self::get(CURRENT.get() as c_int)
    }

    pub(crate) fn owning(context: &Arc<Context>) -> Result<&'static Device> {
        let mut devices = Self::all()?.iter();
        let owner = devices.find(|device| Arc::ptr_eq(&device.context, context));
        owner.ok_or(Code::InvalidDevice)
    }

    pub(crate) fn make_current(&self) {
        CURRENT.set(self.ordinal);
    }

    pub(crate) fn info(&self) -> &DeviceInfo {
        self.context.info()
    }

    pub(crate) fn is(&self, other: &Device) -> bool {
        self.ordinal == other.ordinal
    }

    pub(crate) fn synchronize(&self) -> Result {
        graph::capture::forbid_waiting_for(self)?;
        self.context.synchronize()?;
        self.pools.release_surplus();
        Ok(())
    }

    /// Drops all that the application made on the device, and with its streams their faults.
    pub(crate) fn reset(&self) {
        let _ = self.context.synchronize();
        event::reset(self);
        stream::reset(self);
        // The runtime's threads may hold on to a stream for a while. This forgets its fault.
        let _ = self.context.synchronize();
        crate::image::reset(self);
        module::reset(self);
        registry::reset(self);
        memory::reset(self);
        self.context.reset();
        self.peers.reset();
        self.flags.store(0, Ordering::Relaxed);
    }

    fn pci_bus_id(&self) -> String {
        let pci = properties::pci_address(self);
        let (domain, bus, device, function) = (pci.domain, pci.bus, pci.device, pci.function);
        format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

fn discover() -> Vec<Device> {
    let contexts = ironstone::contexts().unwrap_or_else(|reason| {
        messages::print_once(reason.to_string());
        &[]
    });
    let names = visibility_variables(contexts.first().map_or("", |it| &it.info().driver));
    let indices = match names.iter().find_map(std::env::var_os) {
        Some(list) => {
            let uuids: Vec<_> = contexts.iter().map(|context| context.info().uuid).collect();
            visible_indices(&list.to_string_lossy(), &uuids)
        }
        None => (0..contexts.len()).collect(),
    };
    let device = |(ordinal, index): (usize, usize)| Device {
        ordinal,
        index,
        context: contexts[index].clone(),
        streams: DeviceStreams::default(),
        pools: DevicePools::default(),
        primary: context::Primary::default(),
        lent_memory: Default::default(),
        peers: peers::Enabled::default(),
        flags: AtomicU32::new(0),
        presented_isa: OnceLock::new(),
    };
    indices.into_iter().enumerate().map(device).collect()
}

/// The first that is set chooses the devices. NVIDIA's driver has applied its own already.
fn visibility_variables(driver: &str) -> &'static [&'static str] {
    match driver.starts_with("CUDA ") {
        true => &["HIP_VISIBLE_DEVICES"],
        false => &["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"],
    }
}

/// The list, of indices and UUIDs, ends at its first entry that is not a device. A repeated one counts once.
fn visible_indices(list: &str, uuids: &[[u8; 16]]) -> Vec<usize> {
    let parse = |entry: &str| match entry.trim().strip_prefix("GPU-") {
        Some(uuid) => (uuids.iter()).position(|its| its.eq_ignore_ascii_case(uuid.as_bytes())),
        None => entry
            .trim()
            .parse()
            .ok()
            .filter(|&index| index < uuids.len()),
    };
    let mut indices = Vec::new();
    for index in list.split(',').map_while(parse) {
        if !indices.contains(&index) {
            indices.push(index);
        }
    }
    indices
}

fn limit(name: c_int) -> Result<Limit> {
    match name {
        0 => Ok(Limit::StackSize),
        1 => Ok(Limit::PrintfBufferSize),
        2 => Ok(Limit::HeapSize),
        _ => Err(Code::InvalidValue),
    }
}

pub(crate) fn set_flags(device: &Device, flags: c_uint) -> Result {
    require(flags & !(SCHEDULE_MASK | MAP_HOST | LOCAL_MEMORY_RESIZE) == 0)?;
    require((flags & SCHEDULE_MASK).count_ones() <= 1)?;
    device.flags.store(flags & SCHEDULE_MASK, Ordering::Relaxed);
    Ok(())
}

api!(
    fn hipInit(flags: c_uint) -> Result {
        require(flags == 0)?;
        Device::all().map(drop)
    }

    fn hipGetDeviceCount(count: Out<c_int>) -> Result {
        count.write(0)?;
        count.write(Device::all()?.len() as c_int)
    }

    fn hipGetDevice(ordinal: Out<c_int>) -> Result {
        ordinal.write(Device::current()?.ordinal as c_int)
    }

    fn hipSetDevice(ordinal: c_int) -> Result {
        Device::get(ordinal).map(Device::make_current)
    }

    fn hipSetValidDevices(ordinals: In<c_int>, count: c_int) -> Result {
        require((0..=Device::all()?.len() as c_int).contains(&count))?;
        let devices = ordinals
            .to_vec(count as usize)?
            .into_iter()
            .map(Device::get);
        let devices = devices.collect::<Result<Vec<_>>>()?;
        devices.first().inspect(|device| device.make_current());
        Ok(())
    }

    fn hipDeviceGet(device: Out<c_int>, ordinal: c_int) -> Result {
        device
            .check()?
            .write(Device::get(ordinal)?.ordinal as c_int)
    }

    fn hipDeviceSynchronize() -> Result {
        Device::current()?.synchronize()
    }

    fn hipDeviceReset() -> Result {
        Device::current().map(Device::reset)
    }

    fn hipDeviceGetName(name: Out<u8>, capacity: c_int, ordinal: c_int) -> Result {
        name.write_text(&Device::get(ordinal)?.info().name, capacity)
    }

    fn hipDeviceGetUuid(uuid: Out<[u8; 16]>, ordinal: c_int) -> Result {
        uuid.write(Device::get(ordinal)?.info().uuid)
    }

    fn hipDeviceTotalMem(size: Out<u64>, ordinal: c_int) -> Result {
        size.write(Device::get(ordinal)?.info().memory_size)
    }

    fn hipDeviceGetPCIBusId(text: Out<u8>, capacity: c_int, ordinal: c_int) -> Result {
        let id = Device::get(ordinal)?.pci_bus_id();
        text.write_text(&id, capacity)?;
        require(id.len() < capacity as usize)
    }

    fn hipDeviceGetByPCIBusId(ordinal: Out<c_int>, text: Text) -> Result {
        let wanted = text.to_str()?.to_ascii_lowercase();
        let names = |id: String| id == wanted || id.split('.').next() == Some(&wanted);
        let device = Device::all()?
            .iter()
            .find(|device| names(device.pci_bus_id()));
        ordinal.write(device.ok_or(Code::InvalidValue)?.ordinal as c_int)
    }

    fn hipSetDeviceFlags(flags: c_uint) -> Result {
        set_flags(Device::current()?, flags)
    }

    /// With `flags` of 1 it also sets the device's flags.
    fn hipInitDevice(ordinal: c_int, device_flags: c_uint, flags: c_uint) -> Result {
        require(flags <= 1)?;
        let device = Device::get(ordinal)?;
        match flags {
            0 => Ok(()),
            _ => set_flags(device, device_flags),
        }
    }

    fn hipGetDeviceFlags(flags: Out<c_uint>) -> Result {
        flags.write(Device::current()?.flags.load(Ordering::Relaxed))
    }

    fn hipDeviceGetLimit(value: Out<u64>, name: c_int) -> Result {
        value
            .check()?
            .write(Device::current()?.context.limit(limit(name)?))
    }

    fn hipDeviceSetLimit(name: c_int, value: u64) -> Result {
        Ok(Device::current()?.context.set_limit(limit(name)?, value)?)
    }

    /// A preference, on devices whose caches are fixed.
    fn hipDeviceSetCacheConfig(preference: c_uint) -> Result {
        require(preference <= 3)
    }

    fn hipDeviceGetCacheConfig(preference: Out<c_uint>) -> Result {
        preference.write(0)
    }

    /// A preference, on devices whose banks are fixed at four bytes.
    fn hipDeviceSetSharedMemConfig(bank_size: c_uint) -> Result {
        require(bank_size <= 2)
    }

    fn hipDeviceGetSharedMemConfig(bank_size: Out<c_uint>) -> Result {
        bank_size.write(1)
    }
);

#[cfg(test)]
mod tests {
    use super::{visibility_variables, visible_indices};

    #[test]
    fn the_visible_list_ends_at_its_first_bad_entry() {
        let uuids = [[b'a'; 16], [b'b'; 16], [b'c'; 16]];
        assert_eq!(visible_indices("2, 0,2", &uuids), [2, 0]);
        assert_eq!(visible_indices("GPU-BBBBBBBBBBBBBBBB,-1,0", &uuids), [1]);
        assert!(visible_indices("3,0", &uuids).is_empty());
        assert!(visible_indices("", &uuids).is_empty());
    }

    #[test]
    fn cudas_variable_is_not_applied_twice() {
        assert!(visibility_variables("Mesa 26").contains(&"CUDA_VISIBLE_DEVICES"));
        assert_eq!(visibility_variables("CUDA 13.0"), ["HIP_VISIBLE_DEVICES"]);
    }
}
