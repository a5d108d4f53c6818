//! Handles and reference counts.
//!
//! The ICD loader reads the dispatch table's address through every handle, so a handle is the
//! address of a word that holds it. Those words are never freed, which lets a stale handle reach
//! Ironstone and get its error code. Ironstone only looks a handle up, and never reads through it.

use std::any::Any;
use std::collections::VecDeque;
use std::ffi::c_void;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use opencl_sys::cl_int;
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::argument::FromC;
use super::dispatch;
use crate::error::Result;

/// A handle is given out again only after this many others have been.
const QUARANTINE: usize = 1 << 14;
const SHARDS: usize = 16;

static FREE: Mutex<VecDeque<usize>> = Mutex::new(VecDeque::new());
static LIVE: [Mutex<FxHashMap<usize, Entry>>; SHARDS] =
    [const { Mutex::new(FxHashMap::with_hasher(FxBuildHasher)) }; SHARDS];

/// A type of OpenCL object.
pub(crate) trait Kind: Send + Sync + 'static {
    /// The code for a handle that is not a live object of this type.
    const INVALID: cl_int;
}

struct Entry {
    /// A handle stays valid while another object needs its own: a kernel can name its program.
    object: Weak<dyn Any + Send + Sync>,
    /// One for each reference that the application holds.
    references: Vec<Arc<dyn Any + Send + Sync>>,
}

/// A `T` with a handle.
pub(crate) struct Object<T> {
    handle: usize,
    inner: T,
}

pub(crate) type Ref<T> = Arc<Object<T>>;

impl<T: Kind> Object<T> {
    pub(crate) fn new(inner: T) -> Ref<T> {
        let handle = unused_handle();
        let object = Arc::new(Self { handle, inner });
        let entry = Entry {
            object: Arc::downgrade(&object) as _,
            references: Vec::new(),
        };
        shard(handle).lock().insert(handle, entry);
        object
    }

    pub(crate) fn handle(&self) -> *mut c_void {
        self.handle as *mut c_void
    }

    /// Gives the application a reference.
    pub(crate) fn publish(self: Ref<T>) -> *mut c_void {
        if let Some(entry) = shard(self.handle).lock().get_mut(&self.handle) {
            entry.references.push(self.clone());
        }
        self.handle()
    }

    /// The application's references, or 1 if only other objects hold this one.
    pub(crate) fn reference_count(&self) -> u32 {
        let live = shard(self.handle).lock();
        live.get(&self.handle)
            .map_or(0, |entry| entry.references.len())
            .max(1) as u32
    }
}

impl<T> Deref for Object<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

/// Objects are equal only to themselves.
impl<T> PartialEq for Object<T> {
    fn eq(&self, other: &Self) -> bool {
        self.handle == other.handle
    }
}

impl<T> Drop for Object<T> {
    fn drop(&mut self) {
        shard(self.handle).lock().remove(&self.handle);
        FREE.lock().push_back(self.handle);
    }
}

/// What the application says is a handle to a `T`.
pub(crate) struct Id<T>(usize, PhantomData<T>);

impl<T> FromC<*mut c_void> for Id<T> {
    unsafe fn from_c(raw: *mut c_void) -> Self {
        Self::new(raw)
    }
}

impl<T> Id<T> {
    pub(crate) fn new(raw: *mut c_void) -> Self {
        Self(raw as usize, PhantomData)
    }

    pub(crate) fn is_null(&self) -> bool {
        self.0 == 0
    }
}

impl<T: Kind> Id<T> {
    pub(crate) fn get(&self) -> Result<Ref<T>> {
        let object = shard(self.0)
            .lock()
            .get(&self.0)
            .and_then(|entry| entry.object.upgrade());
        object
            .and_then(|object| object.downcast().ok())
            .ok_or(T::INVALID)
    }

    pub(crate) fn get_all(handles: &[*mut c_void]) -> Result<Vec<Ref<T>>> {
        handles
            .iter()
            .map(|&handle| Self::new(handle).get())
            .collect()
    }
}

pub(crate) fn retain<T: Kind>(id: Id<T>) -> Result {
    id.get()?.publish();
    Ok(())
}

pub(crate) fn release<T: Kind>(id: Id<T>) -> Result {
    // This outlives the lock below, so the object is never dropped under it.
    let object = id.get()?;
    let reference = shard(object.handle)
        .lock()
        .get_mut(&object.handle)
        .and_then(|entry| entry.references.pop());
    reference.map(drop).ok_or(T::INVALID)
}

fn shard(handle: usize) -> &'static Mutex<FxHashMap<usize, Entry>> {
    &LIVE[handle / size_of::<usize>() % SHARDS]
}

fn unused_handle() -> usize {
    let mut free = FREE.lock();
    if free.len() <= QUARANTINE {
        for word in vec![dispatch::table(); 512].leak() {
            free.push_front(std::ptr::from_mut(word) as usize);
        }
    }
    free.pop_front().expect("the list was just filled")
}
