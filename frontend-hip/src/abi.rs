//! C's pointers as parameter types. Only a C caller makes one, and HIP's contract says that it is
//! null or valid, so the entry points that use them need no `unsafe` of their own.

use std::ffi::{CStr, c_char, c_int};
use std::sync::Arc;

use ironstone_core::Handles;

use crate::error::{Code, Result};

/// A pointer to a result, or to an array of them.
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Out<T> {
    pub(crate) const NULL: Self = Self(std::ptr::null_mut());

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Fails for null. A call with side effects asks this first.
    pub(crate) fn check(self) -> Result<Self> {
        require(!self.is_null()).map(|()| self)
    }

    pub(crate) fn write(self, value: T) -> Result {
        self.check()?;
        // SAFETY: the caller passed a pointer to room for a `T`.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    pub(crate) fn write_if_wanted(self, value: T) {
        let _ = self.write(value);
    }

    /// Writes an array for which the caller said that it has room.
    pub(crate) fn write_all(self, values: impl IntoIterator<Item = T>) -> Result {
        self.check()?;
        let mut values = values.into_iter().enumerate();
        values.try_for_each(|(index, value)| Self(self.0.wrapping_add(index)).write(value))
    }

    /// For a `void *` whose type another argument decides.
    pub(crate) fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    pub(crate) fn skip(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    pub(crate) fn as_input(self) -> In<T> {
        In(self.0)
    }

    /// For a parameter that is also an input.
    pub(crate) fn read(self) -> Result<T>
    where
        T: Copy,
    {
        In(self.0).read()
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits `capacity` with a NUL.
    pub(crate) fn write_text(self, text: &str, capacity: c_int) -> Result {
        require(capacity > 0)?;
        self.write_all(text.bytes().take(capacity as usize - 1).chain([0]))
    }
}

/// A pointer to an argument, or to an array of them. Every bit pattern is a valid `T`.
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

// SAFETY: it is an address, which the application promises to keep valid whichever thread reads it.
unsafe impl<T> Send for In<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for In<T> {}

impl<T: Copy> In<T> {
    pub(crate) const NULL: Self = Self(std::ptr::null());

    /// A pointer that is only handed to the application.
    pub(crate) fn lend(values: &[T]) -> Self {
        Self(values.as_ptr())
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn skip(self, count: usize) -> Self {
        Self(self.0.wrapping_add(count))
    }

    pub(crate) fn address(self) -> u64 {
        self.0 as u64
    }

    pub(crate) fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub(crate) fn read(self) -> Result<T> {
        self.at(0)
    }

    /// An element of an array that the API says is that long.
    #[inline]
    pub(crate) fn at(self, index: usize) -> Result<T> {
        require(!self.is_null())?;
        // SAFETY: the caller passed a pointer to that many values.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub(crate) fn to_vec(self, length: usize) -> Result<Vec<T>> {
        (0..length).map(|index| self.at(index)).collect()
    }
}

impl In<u8> {
    /// Bytes that the API says are there, for as long as it says.
    #[inline]
    pub(crate) fn bytes<'a>(self, length: usize) -> Result<&'a [u8]> {
        if length == 0 {
            return Ok(&[]);
        }
        require(!self.is_null() && length <= isize::MAX as usize)?;
        // SAFETY: the caller passed a pointer to that many bytes.
        Ok(unsafe { std::slice::from_raw_parts(self.0, length) })
    }
}

/// A C string.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text(In<c_char>);

#[expect(
    clippy::wrong_self_convention,
    reason = "the results borrow from `self`"
)]
impl Text {
    pub(crate) fn to_c_str(&self) -> Result<&CStr> {
        require(!self.0.is_null())?;
        // SAFETY: the caller passed a string that ends in a NUL.
        Ok(unsafe { CStr::from_ptr(self.0.0) })
    }

    pub(crate) fn to_str(&self) -> Result<&str> {
        self.to_c_str()?.to_str().map_err(|_| Code::InvalidValue)
    }

    pub(crate) fn to_path(&self) -> Result<&std::path::Path> {
        use std::os::unix::ffi::OsStrExt;
        Ok(std::ffi::OsStr::from_bytes(self.to_c_str()?.to_bytes()).as_ref())
    }

    pub(crate) fn as_ptr(self) -> *const c_char {
        self.0.0
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Dim3(pub(crate) u32, pub(crate) u32, pub(crate) u32);

impl From<Dim3> for [u32; 3] {
    fn from(Dim3(x, y, z): Dim3) -> Self {
        [x, y, z]
    }
}

/// `hipErrorInvalidValue` unless `condition` holds.
#[inline]
pub(crate) fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(Code::InvalidValue)
}

/// An opaque pointer of the API, such as a `hipStream_t`.
pub(crate) type Handle = u64;

/// What tells the handles of one type from another's.
#[derive(Clone, Copy)]
pub(crate) enum Tag {
    Stream = 1,
    Event,
    Module,
    Function,
    Binary,
    Context,
    Pool,
    PhysicalMemory,
    Graph,
    Node,
    GraphExec,
    UserObject,
    RtcProgram,
    RtcLink,
    Library,
}

/// The live objects of one handle type, which knows the error for a handle that is none of them.
pub(crate) struct Table<T> {
    pub(crate) handles: Handles<T>,
    invalid: Code,
}

impl<T> Table<T> {
    pub(crate) const fn new(tag: Tag, invalid: Code) -> Self {
        Self {
            handles: Handles::new(tag as u8),
            invalid,
        }
    }

    pub(crate) fn insert(&self, value: impl Into<Arc<T>>) -> Result<Handle> {
        Ok(self.handles.insert(value.into())?)
    }

    #[inline]
    pub(crate) fn get(&self, handle: Handle) -> Result<Arc<T>> {
        self.handles.get(handle).ok_or(self.invalid)
    }

    pub(crate) fn remove(&self, handle: Handle) -> Result<Arc<T>> {
        self.handles.remove(handle).ok_or(self.invalid)
    }
}
