//! Arrays, textures and surfaces.

pub(crate) mod array;
mod driver;
mod format;
mod reference;
mod texture;

use std::sync::Arc;

use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::abi::Handle;
use crate::device::Device;
use crate::error::{Code, Result};

/// Live objects whose handles are addresses, since programs or kernels read through them.
struct Objects<T>(Mutex<FxHashMap<Handle, (&'static Device, Arc<T>)>>);

impl<T> Objects<T> {
    const fn new() -> Self {
        Self(Mutex::new(FxHashMap::with_hasher(FxBuildHasher)))
    }

    fn insert(&self, handle: Handle, device: &'static Device, object: Arc<T>) -> Handle {
        self.0.lock().insert(handle, (device, object));
        handle
    }

    fn get(&self, handle: Handle) -> Result<Arc<T>> {
        let object = self.0.lock().get(&handle).map(|(_, object)| object.clone());
        object.ok_or(Code::InvalidValue)
    }

    fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        let entry = self.0.lock().remove(&handle);
        Ok(entry.ok_or(Code::InvalidValue)?.1)
    }

    fn reset(&self, device: &Device) {
        let mut objects = self.0.lock();
        let removed = Vec::from_iter(objects.extract_if(|_, (owner, _)| owner.is(device)));
        drop(objects);
        drop(removed);
    }
}

pub(crate) fn reset(device: &Device) {
    texture::TEXTURES.reset(device);
    texture::SURFACES.reset(device);
    array::ARRAYS.reset(device);
    array::MIPMAPS.reset(device);
}
