//! The application's pointers.
//!
//! Only an entry point makes an [`In`] or an [`Out`], from an argument that the specification
//! requires to be null or valid for the call. Each `count` below is the argument that the
//! specification pairs with that pointer, so an invalid access is always the C caller's error.

use std::ffi::{CStr, c_char, c_void};

use ironstone_core::Address;
use opencl_sys::CL_INVALID_VALUE;

use crate::error::{Result, require};

/// A parameter that an entry point receives as the C type `Raw`.
pub(crate) trait FromC<Raw> {
    /// # Safety
    /// `raw` is an argument of the running API call, and is what the specification requires.
    unsafe fn from_c(raw: Raw) -> Self;
}

impl<T> FromC<T> for T {
    unsafe fn from_c(raw: T) -> T {
        raw
    }
}

impl FromC<opencl_sys::cl_bool> for bool {
    unsafe fn from_c(raw: opencl_sys::cl_bool) -> bool {
        raw != 0
    }
}

/// Something that the call reads.
pub(crate) struct In<T>(*const T);

impl<T> FromC<*const T> for In<T> {
    unsafe fn from_c(raw: *const T) -> Self {
        Self(raw)
    }
}

impl<T> FromC<*mut T> for In<T> {
    unsafe fn from_c(raw: *mut T) -> Self {
        Self(raw)
    }
}

impl<T> In<T> {
    pub(crate) const NONE: Self = Self(std::ptr::null());

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn cast<U>(&self) -> In<U> {
        In(self.0.cast())
    }

    /// The address, for the runtime to use later. Null is `CL_INVALID_VALUE`.
    pub(crate) fn address(&self) -> Result<Address> {
        require(!self.is_null(), CL_INVALID_VALUE)?;
        Ok(self.0 as Address)
    }

    /// The array's elements, or `None` for null.
    pub(crate) fn slice(&self, count: usize) -> Option<&[T]> {
        let fits = count
            .checked_mul(size_of::<T>())
            .is_some_and(|size| size <= isize::MAX as usize);
        // SAFETY: see the module's comment.
        (!self.is_null() && self.0.is_aligned() && fits)
            .then(|| unsafe { std::slice::from_raw_parts(self.0, count) })
    }

    /// An array that may be left out: null goes with a count of 0, and only with that.
    pub(crate) fn optional_list(&self, count: u32) -> Option<&[T]> {
        match (self.is_null(), count) {
            (true, 0) => Some(&[]),
            (true, _) | (false, 0) => None,
            (false, _) => self.slice(count as usize),
        }
    }

    /// An array with at least one element, or else `CL_INVALID_VALUE`.
    pub(crate) fn list(&self, count: u32) -> Result<&[T]> {
        self.slice(count as usize)
            .filter(|list| !list.is_empty())
            .ok_or(CL_INVALID_VALUE)
    }
}

impl<T: Copy> In<T> {
    pub(crate) fn read(&self) -> Option<T> {
        // SAFETY: see the module's comment.
        (!self.is_null()).then(|| unsafe { self.0.read_unaligned() })
    }

    /// A property list of names and values, with the 0 that ends it. Null gives an empty list.
    pub(crate) fn properties(&self) -> Vec<T>
    where
        T: Default + PartialEq,
    {
        let mut list = Vec::new();
        while let Some(item) = In(self.0.wrapping_add(list.len())).read() {
            list.push(item);
            if list.len() % 2 == 1 && item == T::default() {
                break;
            }
        }
        list
    }
}

impl<T> In<*const T> {
    /// The pointers of an array of them.
    pub(crate) fn pointers(&self, count: u32) -> Result<Vec<In<T>>> {
        Ok(self
            .list(count)?
            .iter()
            .map(|&pointer| In(pointer))
            .collect())
    }
}

impl In<c_char> {
    /// The bytes before the terminator, or `None` for null.
    pub(crate) fn bytes(&self) -> Option<&[u8]> {
        // SAFETY: see the module's comment.
        (!self.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    pub(crate) fn text(&self) -> Option<String> {
        Some(String::from_utf8_lossy(self.bytes()?).into_owned())
    }
}

/// A place for a result, which the application may decline with null.
pub(crate) struct Out<T>(*mut T);

impl<T> FromC<*mut T> for Out<T> {
    unsafe fn from_c(raw: *mut T) -> Self {
        Self(raw)
    }
}

impl<T> Out<T> {
    pub(crate) const NONE: Self = Self(std::ptr::null_mut());

    pub(crate) fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn set(&self, value: T) {
        self.set_all([value]);
    }

    /// Fills an array, which the caller has checked to be long enough.
    pub(crate) fn set_all(&self, values: impl IntoIterator<Item = T>) {
        if self.is_null() {
            return;
        }
        for (index, value) in values.into_iter().enumerate() {
            // SAFETY: see the module's comment.
            unsafe { self.0.add(index).write_unaligned(value) };
        }
    }
}

/// The pointer that an application gets back in its callback.
#[derive(Clone, Copy)]
pub(crate) struct UserData(usize);

impl FromC<*mut c_void> for UserData {
    unsafe fn from_c(raw: *mut c_void) -> Self {
        Self(raw as usize)
    }
}

impl UserData {
    pub(crate) fn raw(self) -> *mut c_void {
        self.0 as *mut c_void
    }

    /// Data without a callback to receive it is `CL_INVALID_VALUE`.
    pub(crate) fn require_callback<F>(self, callback: &Option<F>) -> Result {
        require(callback.is_some() || self.0 == 0, CL_INVALID_VALUE)
    }
}
