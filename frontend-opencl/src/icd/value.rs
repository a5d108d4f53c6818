//! The answers of the `clGet…Info` calls.

use std::ffi::c_void;

use opencl_sys::{CL_INVALID_VALUE, CL_NAME_VERSION_MAX_NAME_SIZE, cl_version};

use super::argument::{FromC, In, Out};
use super::{Kind, Ref};
use crate::error::{Result, require};

pub(crate) enum Value {
    Bytes(Vec<u8>),
    /// For `CL_PROGRAM_BINARIES`: the application passes an array of places to copy to.
    Scattered(Vec<Vec<u8>>),
    /// A size, of which the application takes as many axes as it has room for.
    Axes([usize; 3]),
}

pub(crate) const fn version(major: u32, minor: u32) -> cl_version {
    major << 22 | minor << 12
}

impl Value {
    /// A C string.
    pub(crate) fn text(text: impl AsRef<[u8]>) -> Self {
        Self::Bytes([text.as_ref(), b"\0"].concat())
    }

    pub(crate) fn array<T: Scalar>(items: impl IntoIterator<Item = T>) -> Self {
        let mut bytes = Vec::new();
        items
            .into_iter()
            .for_each(|item| item.append_to(&mut bytes));
        Self::Bytes(bytes)
    }

    /// An array of `cl_name_version`.
    pub(crate) fn names<'a>(items: impl IntoIterator<Item = (&'a str, cl_version)>) -> Self {
        let record = |(name, version): (&'a str, cl_version)| {
            let padded = name.bytes().chain(std::iter::repeat(0));
            version
                .to_ne_bytes()
                .into_iter()
                .chain(padded.take(CL_NAME_VERSION_MAX_NAME_SIZE))
        };
        Self::Bytes(items.into_iter().flat_map(record).collect())
    }

    /// # Safety
    /// The arguments are a query's `param_value_size`, `param_value` and `param_value_size_ret`.
    pub(super) unsafe fn write(
        self,
        capacity: usize,
        destination: *mut c_void,
        size_ret: *mut usize,
    ) -> Result {
        let claim = |size: usize| {
            require(destination.is_null() || capacity >= size, CL_INVALID_VALUE)?;
            // SAFETY: the caller's promise.
            unsafe { <Out<usize>>::from_c(size_ret) }.set(size);
            Result::Ok(())
        };
        match self {
            Self::Bytes(bytes) => {
                claim(bytes.len())?;
                // SAFETY: `destination` is null, or has room for the bytes.
                unsafe { <Out<u8>>::from_c(destination.cast()) }.set_all(bytes);
            }
            Self::Scattered(parts) => {
                claim(parts.len() * size_of::<*mut u8>())?;
                // SAFETY: `destination` is null, or holds a pointer for each part.
                let places = unsafe { <In<*mut u8>>::from_c(destination.cast::<*mut u8>()) };
                for (&place, part) in places
                    .slice(parts.len())
                    .unwrap_or_default()
                    .iter()
                    .zip(parts)
                {
                    // SAFETY: a place is null, or has the size that the application asked for beforehand.
                    unsafe { <Out<u8>>::from_c(place) }.set_all(part);
                }
            }
            Self::Axes(axes) => {
                let wanted = if destination.is_null() {
                    axes.len()
                } else {
                    (capacity / size_of::<usize>()).max(1)
                };
                // SAFETY: the caller's promise is the same.
                unsafe {
                    Self::array(axes.into_iter().take(wanted)).write(
                        capacity,
                        destination,
                        size_ret,
                    )
                }?;
            }
        }
        Ok(())
    }
}

/// One element of an answer.
pub(crate) trait Scalar {
    fn append_to(self, bytes: &mut Vec<u8>);
}

macro_rules! integers {
    ($($integer:ty),*) => {$(
        impl Scalar for $integer {
            fn append_to(self, bytes: &mut Vec<u8>) {
                bytes.extend(self.to_ne_bytes());
            }
        }
    )*};
}
integers!(u8, i32, u32, u64, isize, usize);

/// As a `cl_bool`.
impl Scalar for bool {
    fn append_to(self, bytes: &mut Vec<u8>) {
        u32::from(self).append_to(bytes);
    }
}

/// As its handle.
impl<T: Kind> Scalar for &Ref<T> {
    fn append_to(self, bytes: &mut Vec<u8>) {
        Some(self).append_to(bytes);
    }
}

/// As its handle, or null.
impl<T: Kind> Scalar for Option<&Ref<T>> {
    fn append_to(self, bytes: &mut Vec<u8>) {
        self.map_or(0, |object| object.handle() as usize)
            .append_to(bytes);
    }
}

impl<T: Scalar> From<T> for Value {
    fn from(scalar: T) -> Self {
        Self::array([scalar])
    }
}
