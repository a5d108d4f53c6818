//! The `hipMemset` family.

use std::ffi::{c_int, c_uint};

use ironstone_core::{Address, Fill, Span};

use super::copy::{Extent, PitchedPointer};
use crate::abi::{Handle, require};
use crate::error::{Code, Result};
use crate::stream::{self, Stream};
use crate::work::{Call, Work};

/// `hipMemsetParams`. The width is in elements.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct FillParameters {
    pub(crate) destination: Address,
    element_size: c_uint,
    height: u64,
    pitch: u64,
    value: c_uint,
    width: u64,
}

/// `HIP_MEMSET_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct DriverFillParameters {
    destination: Address,
    pitch: u64,
    value: c_uint,
    element_size: c_uint,
    width: u64,
    height: u64,
}

impl DriverFillParameters {
    pub(crate) fn work(self) -> Result<Work> {
        let mut parameters = rows(
            self.destination,
            self.pitch,
            self.value as c_int,
            self.width,
            self.height,
        );
        parameters.element_size = self.element_size;
        parameters.work()
    }
}

impl FillParameters {
    /// Whether an executable graph may take it in place of `old`: several rows keep their shape.
    pub(crate) fn may_replace(&self, old: &Self) -> bool {
        let shape = |fill: &Self| (fill.width * u64::from(fill.element_size), fill.height);
        self.height == 1 || shape(self) == shape(old)
    }

    pub(crate) fn has_rows(&self) -> bool {
        self.height > 0
    }

    pub(crate) fn work(self) -> Result<Work> {
        require(matches!(self.element_size, 1 | 2 | 4))?;
        let width = self.width.checked_mul(self.element_size.into());
        let extent = Extent {
            width: width.ok_or(Code::InvalidValue)?,
            height: self.height,
            depth: 1,
        };
        let pitch = if self.height > 1 {
            self.pitch
        } else {
            extent.width
        };
        self.work_on(
            PitchedPointer::rows(self.destination, pitch, extent),
            extent,
        )
    }

    fn work_on(self, pointer: PitchedPointer, extent: Extent) -> Result<Work> {
        let region = pointer.region([0; 3], extent).or(Err(Code::InvalidValue))?;
        let extent = [extent.width, extent.height, extent.depth];
        require(extent.contains(&0) || Span::find(region.address).is_some())?;
        let pattern = &self.value.to_le_bytes()[..self.element_size as usize];
        Ok(Work {
            operation: Fill::new(region, extent, pattern)?.into(),
            call: Call::Fill(self),
        })
    }
}

fn rows(destination: Address, pitch: u64, value: c_int, width: u64, height: u64) -> FillParameters {
    FillParameters {
        destination,
        element_size: 1,
        height,
        pitch,
        value: value as c_uint,
        width,
    }
}

fn elements<T: Into<c_uint>>(destination: Address, value: T, count: u64) -> Result<Work> {
    element_rows(destination, 0, value, count, 1)
}

fn element_rows<T: Into<c_uint>>(
    destination: Address,
    pitch: u64,
    value: T,
    width: u64,
    height: u64,
) -> Result<Work> {
    let mut parameters = rows(destination, pitch, value.into() as c_int, width, height);
    parameters.element_size = size_of::<T>() as c_uint;
    parameters.work()
}

fn slices(pointer: PitchedPointer, value: c_int, extent: Extent) -> Result<Work> {
    rows(
        pointer.address,
        pointer.pitch,
        value,
        extent.width,
        extent.height,
    )
    .work_on(pointer, extent)
}

fn run(work: Work) -> Result {
    Stream::for_blocking_call(stream::NULL)?.run(&work)
}

api!(
    #[per_thread]
    fn hipMemset(to: Address, value: c_int, size: u64) -> Result {
        hipMemsetD8(to, value as u8, size)
    }

    #[per_thread]
    fn hipMemsetAsync(to: Address, value: c_int, size: u64, stream: Handle) -> Result {
        hipMemsetD8Async(to, value as u8, size, stream)
    }

    fn hipMemsetD8(to: Address, value: u8, count: u64) -> Result {
        run(elements(to, value, count)?)
    }

    fn hipMemsetD16(to: Address, value: u16, count: u64) -> Result {
        run(elements(to, value, count)?)
    }

    fn hipMemsetD32(to: Address, value: u32, count: u64) -> Result {
        run(elements(to, value, count)?)
    }

    fn hipMemsetD8Async(to: Address, value: u8, count: u64, stream: Handle) -> Result {
        Stream::get(stream)?.enqueue(&elements(to, value, count)?)
    }

    fn hipMemsetD16Async(to: Address, value: u16, count: u64, stream: Handle) -> Result {
        Stream::get(stream)?.enqueue(&elements(to, value, count)?)
    }

    fn hipMemsetD32Async(to: Address, value: u32, count: u64, stream: Handle) -> Result {
        Stream::get(stream)?.enqueue(&elements(to, value, count)?)
    }

    #[per_thread]
    fn hipMemset2D(to: Address, pitch: u64, value: c_int, width: u64, height: u64) -> Result {
        run(rows(to, pitch, value, width, height).work()?)
    }

    #[per_thread]
    fn hipMemset2DAsync(
        to: Address,
        pitch: u64,
        value: c_int,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        Stream::get(stream)?.enqueue(&rows(to, pitch, value, width, height).work()?)
    }

    fn hipMemsetD2D8(to: Address, pitch: u64, value: u8, width: u64, height: u64) -> Result {
        run(element_rows(to, pitch, value, width, height)?)
    }

    fn hipMemsetD2D8Async(
        to: Address,
        pitch: u64,
        value: u8,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        Stream::get(stream)?.enqueue(&element_rows(to, pitch, value, width, height)?)
    }

    fn hipMemsetD2D16(to: Address, pitch: u64, value: u16, width: u64, height: u64) -> Result {
        run(element_rows(to, pitch, value, width, height)?)
    }

    fn hipMemsetD2D16Async(
        to: Address,
        pitch: u64,
        value: u16,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        Stream::get(stream)?.enqueue(&element_rows(to, pitch, value, width, height)?)
    }

    fn hipMemsetD2D32(to: Address, pitch: u64, value: u32, width: u64, height: u64) -> Result {
        run(element_rows(to, pitch, value, width, height)?)
    }

    fn hipMemsetD2D32Async(
        to: Address,
        pitch: u64,
        value: u32,
        width: u64,
        height: u64,
        stream: Handle,
    ) -> Result {
        Stream::get(stream)?.enqueue(&element_rows(to, pitch, value, width, height)?)
    }

    #[per_thread]
    fn hipMemset3D(to: PitchedPointer, value: c_int, extent: Extent) -> Result {
        run(slices(to, value, extent)?)
    }

    #[per_thread]
    fn hipMemset3DAsync(
        to: PitchedPointer,
        value: c_int,
        extent: Extent,
        stream: Handle,
    ) -> Result {
        Stream::get(stream)?.enqueue(&slices(to, value, extent)?)
    }
);
