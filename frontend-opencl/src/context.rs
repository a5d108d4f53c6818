//! Contexts (section 4.4).

use std::ffi::{CString, c_char, c_void};

use opencl_sys::*;
use parking_lot::Mutex;

use crate::device::{self, Device};
use crate::device_queue::DeviceQueues;
use crate::error::{Result, report, require};
use crate::icd::{Id, In, Kind, Object, Ref, UserData, Value};
use crate::platform::Platform;
use crate::svm::SharedMemory;

/// From `cl_amd_offline_devices`.
const CL_CONTEXT_OFFLINE_DEVICES_AMD: cl_context_properties = 0x403f;

type ErrorCallback = unsafe extern "C" fn(*const c_char, *const c_void, usize, *mut c_void);
pub(crate) type DestructorCallback = unsafe extern "C" fn(*mut c_void, *mut c_void);

pub(crate) struct Context {
    pub(crate) devices: Vec<Ref<Device>>,
    pub(crate) shared_memory: SharedMemory,
    /// One for each of `devices`.
    pub(crate) device_queues: Vec<DeviceQueues>,
    properties: Vec<cl_context_properties>,
    on_error: Option<(ErrorCallback, UserData)>,
    destructors: Destructors,
}

impl Kind for Context {
    const INVALID: cl_int = CL_INVALID_CONTEXT;
}

impl Context {
    /// The place of `device` in [`Self::devices`].
    pub(crate) fn index_of(&self, device: &Ref<Device>) -> Result<usize> {
        self.devices
            .iter()
            .position(|own| own == device)
            .ok_or(CL_INVALID_DEVICE)
    }

    /// The devices that can hold memory and run kernels.
    pub(crate) fn online_devices(&self) -> impl Iterator<Item = &Ref<Device>> {
        self.devices.iter().filter(|device| device.is_online())
    }

    /// Checks the size of a buffer or of shared memory.
    pub(crate) fn check_allocation_size(&self, size: usize) -> Result {
        let fits = |device: &Ref<Device>| size as u64 <= device.info().max_allocation_size;
        require(
            size > 0 && self.devices.iter().any(fits),
            CL_INVALID_BUFFER_SIZE,
        )
    }

    /// As [`report`], and tells the application's error callback too.
    pub(crate) fn report(&self, error: ironstone_core::Error) -> cl_int {
        self.notify(&error);
        report(error)
    }

    pub(crate) fn notify(&self, error: &dyn std::error::Error) {
        if let (Some((callback, data)), Ok(text)) = (self.on_error, CString::new(error.to_string()))
        {
            // SAFETY: the application gave this callback for this purpose.
            unsafe { callback(text.as_ptr(), std::ptr::null(), 0, data.raw()) };
        }
    }

    /// Drops `value` once the work queued so far, on any of the devices, has ended.
    pub(crate) fn drop_when_idle(&self, value: impl Send + 'static) {
        let devices = self.devices.iter().map(|device| &*device.core);
        ironstone_core::Context::defer_on_all(devices, move || drop(value));
    }
}

/// The application's destructor callbacks, which dropping this calls, last first.
#[derive(Default)]
pub(crate) struct Destructors(Mutex<Vec<(DestructorCallback, usize, UserData)>>);

impl Destructors {
    pub(crate) fn add(
        &self,
        callback: Option<DestructorCallback>,
        handle: *mut c_void,
        data: UserData,
    ) -> Result {
        self.0
            .lock()
            .push((callback.ok_or(CL_INVALID_VALUE)?, handle as usize, data));
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.lock().is_empty()
    }
}

impl Drop for Destructors {
    fn drop(&mut self) {
        for &(callback, handle, data) in self.0.get_mut().iter().rev() {
            // SAFETY: the application gave this callback for this purpose.
            unsafe { callback(handle as *mut c_void, data.raw()) };
        }
    }
}

/// Checks the properties, and returns whether they ask for the offline devices.
fn check_properties(properties: &[cl_context_properties]) -> Result<bool> {
    let (pairs, _) = properties.as_chunks();
    let mut offline = false;
    for (index, &[name, value]) in pairs.iter().enumerate() {
        require(
            pairs[..index].iter().all(|pair| pair[0] != name),
            CL_INVALID_PROPERTY,
        )?;
        match name {
            CL_CONTEXT_PLATFORM => drop(Id::<Platform>::new(value as cl_platform_id).get()?),
            CL_CONTEXT_INTEROP_USER_SYNC => require(matches!(value, 0 | 1), CL_INVALID_PROPERTY)?,
            CL_CONTEXT_OFFLINE_DEVICES_AMD => offline = value != 0,
            _ => return Err(CL_INVALID_PROPERTY),
        }
    }
    Ok(offline)
}

fn new(
    properties: Vec<cl_context_properties>,
    listed: Vec<Ref<Device>>,
    on_error: Option<ErrorCallback>,
    data: UserData,
) -> Result<Ref<Context>> {
    data.require_callback(&on_error)?;
    let mut devices = Vec::new();
    for device in listed {
        if !devices.contains(&device) {
            devices.push(device);
        }
    }
    require(!devices.is_empty(), CL_DEVICE_NOT_FOUND)?;
    Ok(Object::new(Context {
        device_queues: devices.iter().map(|_| DeviceQueues::default()).collect(),
        devices,
        shared_memory: SharedMemory::default(),
        properties,
        on_error: on_error.map(|callback| (callback, data)),
        destructors: Destructors::default(),
    }))
}

pub(crate) fn create(
    properties: In<cl_context_properties>,
    count: u32,
    devices: In<cl_device_id>,
    on_error: Option<ErrorCallback>,
    data: UserData,
) -> Result<Ref<Context>> {
    let properties = properties.properties();
    check_properties(&properties)?;
    new(
        properties,
        Id::get_all(devices.list(count)?)?,
        on_error,
        data,
    )
}

pub(crate) fn create_from_type(
    properties: In<cl_context_properties>,
    kind: cl_device_type,
    on_error: Option<ErrorCallback>,
    data: UserData,
) -> Result<Ref<Context>> {
    let properties = properties.properties();
    let with_offline = check_properties(&properties)?;
    let mut devices = device::of_type(kind)?;
    if with_offline && kind & CL_DEVICE_TYPE_GPU != 0 {
        devices.extend(device::offline().iter().cloned());
    }
    new(properties, devices, on_error, data)
}

pub(crate) fn info(id: Id<Context>, name: cl_context_info) -> Result<Value> {
    let context = id.get()?;
    Ok(match name {
        CL_CONTEXT_REFERENCE_COUNT => context.reference_count().into(),
        CL_CONTEXT_NUM_DEVICES => (context.devices.len() as u32).into(),
        CL_CONTEXT_DEVICES => Value::array(&context.devices),
        CL_CONTEXT_PROPERTIES => Value::array(context.properties.iter().copied()),
        _ => return Err(CL_INVALID_VALUE),
    })
}

pub(crate) fn on_destroy(
    id: Id<Context>,
    callback: Option<DestructorCallback>,
    data: UserData,
) -> Result {
    let context = id.get()?;
    context.destructors.add(callback, context.handle(), data)
}
