//! Copies to and from arrays.

use std::ffi::c_uint;

use ironstone_core::image::Geometry;
use ironstone_core::{Address, Region, Transfer};

use super::{Copy3d, DEFAULT, Extent, PitchedPointer, Side};
use crate::abi::{Handle, require};
use crate::error::{Code, Result};
use crate::image::array::Array;
use crate::stream;

impl Side {
    /// At `x` bytes into row `y`.
    fn in_array(array: Handle, x: u64, y: u64) -> Self {
        Self {
            array,
            position: [x, y, 0],
            ..Self::default()
        }
    }

    /// Like [`Self::in_array`], for the calls that have a code of their own for a null array.
    fn in_rows(array: Handle, x: u64, y: u64) -> Result<Self> {
        (array != 0)
            .then(|| Self::in_array(array, x, y))
            .ok_or(Code::InvalidHandle)
    }

    fn in_memory(address: Address, pitch: u64) -> Self {
        let pointer = PitchedPointer {
            address,
            pitch,
            width: pitch,
            height: 0,
        };
        Self {
            pointer,
            ..Self::default()
        }
    }
}

impl Copy3d {
    fn sides_in_arrays(&mut self) -> impl Iterator<Item = &mut Side> {
        [&mut self.source, &mut self.destination]
            .into_iter()
            .filter(|side| side.array != 0)
    }

    /// The bytes in an element of its arrays, or 1 if it has none.
    fn element_size(mut self) -> Result<u64> {
        let size = |side: &mut Side| Ok(Array::image(side.array)?.layout.format().texel_size());
        let sizes = self
            .sides_in_arrays()
            .map(size)
            .collect::<Result<Vec<_>>>()?;
        require(sizes.first() == sizes.last())?;
        Ok(sizes.first().map_or(1, |&size| size.into()))
    }

    /// For a copy whose width and whose positions in arrays are in bytes: this form has elements.
    pub(super) fn in_elements(mut self) -> Result<Self> {
        let size = self.element_size()?;
        let divide = |bytes: &mut u64| require(bytes.is_multiple_of(size)).map(|()| *bytes /= size);
        divide(&mut self.extent.width)?;
        self.sides_in_arrays()
            .try_for_each(|side| divide(&mut side.position[0]))?;
        Ok(self)
    }

    /// The reverse of [`Self::in_elements`].
    pub(super) fn in_bytes(mut self) -> Result<Self> {
        let size = self.element_size()?;
        let multiply = |elements: &mut u64| *elements = elements.saturating_mul(size);
        multiply(&mut self.extent.width);
        self.sides_in_arrays()
            .for_each(|side| multiply(&mut side.position[0]));
        Ok(self)
    }

    /// For a copy that has an array on at least one side.
    pub(super) fn array_transfer(mut self) -> Result<Transfer> {
        let has_lines = |side: &mut Side| {
            Array::image(side.array)
                .is_ok_and(|image| image.layout.geometry() == Geometry::LineArray)
        };
        let Extent {
            width,
            mut height,
            depth,
        } = self.extent;
        // Such an array is made with a height of 0, and programs copy it with the same extent.
        if self.sides_in_arrays().any(has_lines) {
            height = height.max(1);
        }
        let bytes = width
            .checked_mul(self.element_size()?)
            .ok_or(Code::InvalidValue)?;
        let region = |mut side: Side| -> Result<Region> {
            if side.array == 0 {
                side.pointer.height = side.pointer.height.max(1);
                return side.pointer.region(
                    side.position,
                    Extent {
                        width: bytes,
                        height,
                        depth,
                    },
                );
            }
            require(side.pointer.address == 0)?;
            Ok(Array::image(side.array)?
                .region(side.position, [width, height, depth])?
                .0)
        };
        Ok(Transfer {
            destination: region(self.destination)?,
            source: region(self.source)?,
            extent: [bytes, height, depth],
        })
    }
}

/// A copy of `height` rows of `width` bytes.
fn rows(destination: Side, source: Side, width: u64, height: u64, kind: c_uint) -> Result<Copy3d> {
    let extent = Extent {
        width,
        height,
        depth: 1,
    };
    let is_named = |side: Side| side.array != 0 || side.pointer.address != 0;
    require(is_named(source) && is_named(destination))?;
    Copy3d {
        source,
        destination,
        extent,
        kind,
    }
    .in_elements()
}

/// A copy within an array's first row.
fn line(destination: Side, source: Side, size: u64) -> Result<Copy3d> {
    rows(destination, source, size, 1, DEFAULT)
}

/// Copies `size` bytes of memory as a rectangle that starts `x` bytes into row `y` of an array.
/// `order` makes a destination and a source of the array and the memory.
///
/// The rectangle is AMD's, and holds all the bytes only if they fill the array. CUDA runs on from
/// one row to the next.
fn rectangle(
    (array, x, y): (Handle, u64, u64),
    (address, size): (Address, u64),
    kind: c_uint,
    order: fn(Side, Side) -> (Side, Side),
) -> Result {
    let layout = Array::image(array)?.layout;
    let ([width, height, _], texel) = (layout.size(), u64::from(layout.format().texel_size()));
    let (pitch, count) = (size / height, size / width / texel);
    let (to, from) = order(Side::in_array(array, x, y), Side::in_memory(address, pitch));
    rows(to, from, pitch - pitch % texel, count, kind)?.run(stream::NULL)
}

api!(
    #[per_thread]
    fn hipMemcpy2DToArray(
        array: Handle,
        x: u64,
        y: u64,
        from: Address,
        pitch: u64,
        width: u64,
        height: u64,
        kind: c_uint,
    ) -> Result {
        rows(
            Side::in_rows(array, x, y)?,
            Side::in_memory(from, pitch),
            width,
            height,
            kind,
        )?
        .run(stream::NULL)
    }

    #[per_thread]
    fn hipMemcpy2DToArrayAsync(
        array: Handle,
        x: u64,
        y: u64,
        from: Address,
        pitch: u64,
        width: u64,
        height: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        rows(
            Side::in_rows(array, x, y)?,
            Side::in_memory(from, pitch),
            width,
            height,
            kind,
        )?
        .enqueue(stream)
    }

    #[per_thread]
    fn hipMemcpy2DFromArray(
        to: Address,
        pitch: u64,
        array: Handle,
        x: u64,
        y: u64,
        width: u64,
        height: u64,
        kind: c_uint,
    ) -> Result {
        rows(
            Side::in_memory(to, pitch),
            Side::in_rows(array, x, y)?,
            width,
            height,
            kind,
        )?
        .run(stream::NULL)
    }

    #[per_thread]
    fn hipMemcpy2DFromArrayAsync(
        to: Address,
        pitch: u64,
        array: Handle,
        x: u64,
        y: u64,
        width: u64,
        height: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        rows(
            Side::in_memory(to, pitch),
            Side::in_rows(array, x, y)?,
            width,
            height,
            kind,
        )?
        .enqueue(stream)
    }

    fn hipMemcpy2DArrayToArray(
        to: Handle,
        to_x: u64,
        to_y: u64,
        from: Handle,
        from_x: u64,
        from_y: u64,
        width: u64,
        height: u64,
        kind: c_uint,
    ) -> Result {
        let (to, from) = (
            Side::in_rows(to, to_x, to_y)?,
            Side::in_rows(from, from_x, from_y)?,
        );
        rows(to, from, width, height, kind)?.run(stream::NULL)
    }

    fn hipMemcpyToArray(
        array: Handle,
        x: u64,
        y: u64,
        from: Address,
        size: u64,
        kind: c_uint,
    ) -> Result {
        rectangle((array, x, y), (from, size), kind, |array, memory| {
            (array, memory)
        })
    }

    #[per_thread]
    fn hipMemcpyFromArray(
        to: Address,
        array: Handle,
        x: u64,
        y: u64,
        size: u64,
        kind: c_uint,
    ) -> Result {
        rectangle((array, x, y), (to, size), kind, |array, memory| {
            (memory, array)
        })
    }

    fn hipMemcpyHtoA(array: Handle, offset: u64, from: Address, size: u64) -> Result {
        line(
            Side::in_array(array, offset, 0),
            Side::in_memory(from, size),
            size,
        )?
        .run(stream::NULL)
    }

    fn hipMemcpyHtoAAsync(
        array: Handle,
        offset: u64,
        from: Address,
        size: u64,
        stream: Handle,
    ) -> Result {
        line(
            Side::in_array(array, offset, 0),
            Side::in_memory(from, size),
            size,
        )?
        .enqueue(stream)
    }

    fn hipMemcpyAtoH(to: Address, array: Handle, offset: u64, size: u64) -> Result {
        line(
            Side::in_memory(to, size),
            Side::in_array(array, offset, 0),
            size,
        )?
        .run(stream::NULL)
    }

    fn hipMemcpyAtoHAsync(
        to: Address,
        array: Handle,
        offset: u64,
        size: u64,
        stream: Handle,
    ) -> Result {
        line(
            Side::in_memory(to, size),
            Side::in_array(array, offset, 0),
            size,
        )?
        .enqueue(stream)
    }

    fn hipMemcpyDtoA(array: Handle, offset: u64, from: Address, size: u64) -> Result {
        hipMemcpyHtoA(array, offset, from, size)
    }

    fn hipMemcpyAtoD(to: Address, array: Handle, offset: u64, size: u64) -> Result {
        hipMemcpyAtoH(to, array, offset, size)
    }

    fn hipMemcpyAtoA(
        to: Handle,
        to_offset: u64,
        from: Handle,
        from_offset: u64,
        size: u64,
    ) -> Result {
        line(
            Side::in_array(to, to_offset, 0),
            Side::in_array(from, from_offset, 0),
            size,
        )?
        .run(stream::NULL)
    }
);
