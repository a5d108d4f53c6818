//! The platform (section 4.1).

use std::sync::LazyLock;

use opencl_sys::*;

use crate::error::{Result, require};
use crate::icd::{Id, Kind, Object, Out, Ref, Value, version};

pub(crate) const NAME: &str = "Ironstone";
pub(crate) const VERSION: &str = concat!("OpenCL 3.0 Ironstone ", env!("CARGO_PKG_VERSION"));
pub(crate) const EXTENSIONS: [&str; 3] = [
    "cl_khr_icd",
    "cl_khr_extended_versioning",
    "cl_amd_offline_devices",
];

pub(crate) struct Platform;

impl Kind for Platform {
    const INVALID: cl_int = CL_INVALID_PLATFORM;
}

pub(crate) fn platform() -> &'static Ref<Platform> {
    static PLATFORM: LazyLock<Ref<Platform>> = LazyLock::new(|| Object::new(Platform));
    &PLATFORM
}

/// Null, which the specification leaves to the implementation, means Ironstone's.
pub(crate) fn validate(id: &Id<Platform>) -> Result {
    if id.is_null() {
        Ok(())
    } else {
        id.get().map(drop)
    }
}

/// Answers `clGetPlatformIDs` or `clGetDeviceIDs`.
pub(crate) fn list<T: Kind>(
    objects: impl FnOnce() -> Result<Vec<Ref<T>>>,
    capacity: u32,
    handles: Out<*mut std::ffi::c_void>,
    count: Out<u32>,
) -> Result {
    require(
        if handles.is_null() {
            !count.is_null()
        } else {
            capacity > 0
        },
        CL_INVALID_VALUE,
    )?;
    count.set(0);
    let objects = objects()?;
    handles.set_all(
        objects
            .iter()
            .take(capacity as usize)
            .map(|object| object.handle()),
    );
    count.set(objects.len() as u32);
    Ok(())
}

pub(crate) fn get_ids(capacity: u32, platforms: Out<cl_platform_id>, count: Out<u32>) -> Result {
    list(|| Ok(vec![platform().clone()]), capacity, platforms, count)
}

pub(crate) fn info(id: Id<Platform>, name: cl_platform_info) -> Result<Value> {
    validate(&id)?;
    Ok(match name {
        CL_PLATFORM_PROFILE => Value::text("FULL_PROFILE"),
        CL_PLATFORM_VERSION => Value::text(VERSION),
        CL_PLATFORM_NUMERIC_VERSION => version(3, 0).into(),
        CL_PLATFORM_NAME | CL_PLATFORM_VENDOR => Value::text(NAME),
        CL_PLATFORM_EXTENSIONS => Value::text(EXTENSIONS.join(" ")),
        CL_PLATFORM_EXTENSIONS_WITH_VERSION => {
            Value::names(EXTENSIONS.map(|name| (name, version(1, 0))))
        }
        CL_PLATFORM_HOST_TIMER_RESOLUTION => 1u64.into(),
        CL_PLATFORM_ICD_SUFFIX_KHR => Value::text("IRONSTONE"),
        _ => return Err(CL_INVALID_VALUE),
    })
}

/// The compiler is in another process, so there is nothing to unload.
pub(crate) fn unload_compiler(id: Id<Platform>) -> Result {
    id.get().map(drop)
}
