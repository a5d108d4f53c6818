//! Copies and fills of up to three dimensions, between any two places in the process.

mod copiers;
mod staging;

use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::staging::StagingPool;
use self::staging::{download, upload};
use crate::queue::Queue;
use crate::{
    Address, Command, Context, Error, Features, MemoryKind, Origin, Priority, Result, Span, Stream,
    trace,
};

/// How much of a copy between two devices is on the host at a time.
const RELAY_BYTES: u64 = 8 << 20;
/// With more rows than this, the host copies faster than it queues a command for each.
const MAX_QUEUED_ROWS: u64 = 16;
/// Up to this size, a caller that waits anyway does better to copy than to wake the device.
const MAX_INLINE_BYTES: u64 = 256 << 10;

/// The first byte of a box, and the bytes from one row or slice to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Region {
    /// A device address, or any host address.
    pub address: Address,
    pub row_pitch: u64,
    pub slice_pitch: u64,
}

impl Region {
    /// A region of one row.
    pub fn linear(address: Address) -> Self {
        Self {
            address,
            row_pitch: 0,
            slice_pitch: 0,
        }
    }

    /// The region that starts at a byte, row and slice of this one, unless that overflows.
    pub fn at(&self, position: [u64; 3]) -> Option<Self> {
        let address = self.address.checked_add(self.offset_of(position)?)?;
        Some(Self { address, ..*self })
    }

    /// Bytes from the first of a box to just past its last, unless that overflows.
    pub fn reach(&self, [width, height, depth]: [u64; 3]) -> Option<u64> {
        self.offset_of([width, height.saturating_sub(1), depth.saturating_sub(1)])
    }

    fn offset_of(&self, [x, y, z]: [u64; 3]) -> Option<u64> {
        let slices = z.checked_mul(self.slice_pitch)?;
        let rows = y.checked_mul(self.row_pitch)?;
        slices.checked_add(rows)?.checked_add(x)
    }
}

/// A copy of a box of `extent` bytes, rows and slices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub destination: Region,
    pub source: Region,
    pub extent: [u64; 3],
}

impl Transfer {
    pub fn linear(destination: Address, source: Address, size: u64) -> Self {
        Self {
            destination: Region::linear(destination),
            source: Region::linear(source),
            extent: [size, 1, 1],
        }
    }

    /// The source's bytes, and the same copy from those.
    ///
    /// # Safety
    /// The source is a box of the host's memory.
    pub(crate) unsafe fn snapshot(&self, context: &Arc<Context>) -> Result<(Vec<u8>, Self)> {
        let mut bytes = Vec::new();
        if CopyPlan::new(context, self, false)?.is_some() {
            let rows = Rows::new([self.source; 2], self.extent);
            for [offset, _] in rows.offsets() {
                let start = (self.source.address + offset) as *const u8;
                // SAFETY: the row is in the caller's box.
                bytes.extend(unsafe { std::slice::from_raw_parts(start, rows.width as usize) });
            }
        }
        let [width, height, _] = self.extent;
        let source = Region {
            address: bytes.as_ptr() as Address,
            row_pitch: width,
            slice_pitch: width.saturating_mul(height),
        };
        Ok((bytes, Self { source, ..*self }))
    }
}

/// A pattern repeated along each row of a box.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fill {
    destination: Region,
    extent: [u64; 3],
    pattern: SmallVec<[u8; 16]>,
}

impl Fill {
    pub fn is_empty(&self) -> bool {
        self.extent.contains(&0)
    }

    /// The pattern's length is a power of two up to 128, and divides the width, `extent[0]`.
    pub fn new(destination: Region, extent: [u64; 3], pattern: &[u8]) -> Result<Self> {
        let length = pattern.len() as u64;
        if !length.is_power_of_two() || length > 128 || !extent[0].is_multiple_of(length) {
            return Err(Error::InvalidValue(format!(
                "a pattern of {length} bytes cannot fill rows of {}",
                extent[0]
            )));
        }
        Ok(Self {
            destination,
            extent,
            pattern: pattern.into(),
        })
    }

    pub fn linear(destination: Address, size: u64, pattern: &[u8]) -> Result<Self> {
        Self::new(Region::linear(destination), [size, 1, 1], pattern)
    }
}

/// One end of a transfer, as a queue sees it.
struct Place {
    /// The address that the queue's own device can use.
    device: Option<Address>,
    host: Option<Address>,
    /// The owner and its address, where only another device reaches the memory.
    remote: Option<(Arc<Context>, Address)>,
}

impl Place {
    fn resolve(context: &Arc<Context>, region: &Region, extent: [u64; 3]) -> Result<Self> {
        let address = region.address;
        let size = region
            .reach(extent)
            .filter(|size| address != 0 && address.checked_add(*size).is_some())
            .ok_or_else(|| Error::InvalidValue(format!("no such range at {address:#x}")))?;
        let pageable = context.info().features.contains(Features::PAGEABLE_ACCESS);
        let on_host = |host| Self {
            device: pageable.then_some(host),
            host: Some(host),
            remote: None,
        };
        let Some((span, offset)) = Span::find(address) else {
            return Ok(on_host(address));
        };
        let host = span.host.map(|host| host + offset);
        if size > span.size - offset {
            // The application's own memory goes on past the part that it registered.
            if span.origin == Origin::Registered && host == Some(address) {
                return Ok(on_host(address));
            }
            return Err(Error::InvalidValue(format!(
                "{size} bytes at offset {offset} overrun an allocation of {}",
                span.size
            )));
        }
        span.lend_to(context);
        let device = span.address + offset;
        Ok(match host {
            _ if Arc::ptr_eq(&span.context.device, &context.device) => Self {
                device: Some(device),
                host,
                remote: None,
            },
            Some(host) => on_host(host),
            None => Self {
                device: None,
                host: None,
                remote: Some((span.context, device)),
            },
        })
    }
}

/// The contiguous runs of two boxes of one extent.
#[derive(Clone, Copy)]
struct Rows {
    width: u64,
    height: u64,
    depth: u64,
    regions: [Region; 2],
}

impl Rows {
    fn new(regions: [Region; 2], [mut width, mut height, mut depth]: [u64; 3]) -> Self {
        if regions.iter().all(|region| region.row_pitch == width) {
            (width, height) = (width * height, 1);
        }
        if height == 1 && regions.iter().all(|region| region.slice_pitch == width) {
            (width, depth) = (width * depth, 1);
        }
        Self {
            width,
            height,
            depth,
            regions,
        }
    }

    fn count(&self) -> u64 {
        self.height.saturating_mul(self.depth)
    }

    fn bytes(&self) -> u64 {
        self.width.saturating_mul(self.count())
    }

    /// Each run's offset in both regions.
    fn offsets(self) -> impl Iterator<Item = [u64; 2]> {
        (0..self.depth).flat_map(move |z| {
            (0..self.height).map(move |y| self.regions.map(|r| z * r.slice_pitch + y * r.row_pitch))
        })
    }
}

/// Who moves the bytes. Addresses are the destination's, then the source's.
enum Route {
    Device(Address, Address),
    Host(Address, Address),
    Upload(Address, Address),
    Download(Address, Address),
    /// Through the host, with the help of another device.
    Relay(Place, Place),
}

/// A validated transfer.
pub(crate) struct CopyPlan {
    rows: Rows,
    route: Route,
}

impl CopyPlan {
    /// `None` if there is nothing to copy.
    pub(crate) fn new(
        context: &Arc<Context>,
        transfer: &Transfer,
        caller_waits: bool,
    ) -> Result<Option<Self>> {
        if transfer.extent.contains(&0) {
            return Ok(None);
        }
        let to = Place::resolve(context, &transfer.destination, transfer.extent)?;
        let from = Place::resolve(context, &transfer.source, transfer.extent)?;
        let rows = Rows::new([transfer.destination, transfer.source], transfer.extent);
        let small = rows.bytes() <= MAX_INLINE_BYTES;
        let host_is_faster = rows.count() > MAX_QUEUED_ROWS || (caller_waits && small);
        let on_device = to.device.zip(from.device);
        let overlap = on_device.is_some_and(|(to, from)| to.abs_diff(from) < rows.width);
        let route = match (on_device.filter(|_| !overlap), to.host.zip(from.host)) {
            (Some((to, from)), None) => Route::Device(to, from),
            (Some((to, from)), _) if !host_is_faster => Route::Device(to, from),
            (_, Some((to, from))) => Route::Host(to, from),
            (None, None) => match (to.device.zip(from.host), to.host.zip(from.device)) {
                (Some((to, from)), _) => Route::Upload(to, from),
                (_, Some((to, from))) => Route::Download(to, from),
                _ => Route::Relay(to, from),
            },
        };
        Ok(Some(Self { rows, route }))
    }

    pub(crate) fn work(&self) -> trace::Work {
        let on_device = |region: Region| {
            let origin = Span::find(region.address).map(|(span, _)| span.origin);
            !matches!(
                origin,
                None | Some(Origin::Registered | Origin::Allocated(MemoryKind::Pinned))
            )
        };
        let name = match self.rows.regions.map(on_device) {
            [true, true] => "copy device to device",
            [true, false] => "copy host to device",
            [false, true] => "copy device to host",
            [false, false] => "copy host to host",
        };
        let bytes = self.rows.bytes();
        trace::Work::Copy { name, bytes }
    }

    /// Whether [`execute`](Self::execute) blocks.
    pub(crate) fn needs_host(&self) -> bool {
        !matches!(self.route, Route::Device(..))
    }

    /// # Safety
    /// The caller is the queue's only submitter, and both boxes are valid until the copy has ended.
    pub(crate) unsafe fn execute(&self, queue: &Queue) -> Result<()> {
        let (size, bytes) = (self.rows.width, self.rows.bytes());
        let runs = |to: Address, from: Address| {
            let offsets = self.rows.offsets();
            offsets.map(move |offset| (to + offset[0], from + offset[1], size))
        };
        // SAFETY: each route names addresses that its mover reaches, inside the caller's boxes.
        unsafe {
            match &self.route {
                Route::Device(to, from) => runs(*to, *from).try_for_each(|run| copy(queue, run)),
                Route::Host(to, from) => {
                    queue.finish_submitted()?;
                    runs(*to, *from).for_each(|run| copy_on_host(run));
                    Ok(())
                }
                Route::Upload(to, from) => upload(queue, bytes, runs(*to, *from)),
                Route::Download(to, from) => download(queue, bytes, runs(*to, *from)),
                Route::Relay(to, from) => relay(queue, to, from, self.rows),
            }
        }
    }
}

/// A validated fill.
pub(crate) struct FillPlan<'a> {
    rows: Rows,
    place: Place,
    pattern: &'a [u8],
}

impl<'a> FillPlan<'a> {
    /// `None` if there is nothing to fill.
    pub(crate) fn new(context: &Arc<Context>, fill: &'a Fill) -> Result<Option<Self>> {
        if fill.extent.contains(&0) {
            return Ok(None);
        }
        Ok(Some(Self {
            place: Place::resolve(context, &fill.destination, fill.extent)?,
            rows: Rows::new([fill.destination; 2], fill.extent),
            pattern: &fill.pattern,
        }))
    }

    pub(crate) fn work(&self) -> trace::Work {
        let bytes = self.rows.bytes();
        trace::Work::Fill { bytes }
    }

    pub(crate) fn needs_host(&self) -> bool {
        self.place.device.is_none()
    }

    /// # Safety
    /// The caller is the queue's only submitter, and the box is valid until the fill has ended.
    pub(crate) unsafe fn execute(&self, queue: &Queue) -> Result<()> {
        let (size, pattern) = (self.rows.width, self.pattern);
        let fill_rows = |queue: &Queue, start: Address| {
            self.rows.offsets().try_for_each(|[offset, _]| {
                let command = Command::Fill {
                    destination: start + offset,
                    size,
                    pattern,
                };
                // SAFETY: the row is in the caller's box, on this queue's device.
                unsafe { queue.send(&command) }.map(drop)
            })
        };
        if let Some(start) = self.place.device {
            return fill_rows(queue, start);
        }
        queue.finish_submitted()?;
        if let Some((owner, start)) = &self.place.remote {
            let helper = Stream::new(owner, Priority::Normal)?;
            return fill_rows(&helper.queue, *start).and(helper.synchronize());
        }
        for [offset, _] in self.rows.offsets() {
            let start = self.place.host.unwrap_or_default() + offset;
            // SAFETY: memory that no device reaches is the host's, and the row is in the box.
            let row = unsafe { std::slice::from_raw_parts_mut(start as *mut u8, size as usize) };
            for element in row.chunks_exact_mut(pattern.len()) {
                element.copy_from_slice(pattern);
            }
        }
        Ok(())
    }
}

/// Destination, source and size.
type Run = (Address, Address, u64);

unsafe fn copy(queue: &Queue, (destination, source, size): Run) -> Result<()> {
    let command = Command::Copy {
        destination,
        source,
        size,
    };
    // SAFETY: the caller vouches for both ranges.
    unsafe { queue.send(&command) }.map(drop)
}

unsafe fn copy_on_host((to, from, size): Run) {
    // SAFETY: the caller vouches for both ranges.
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, size as usize) }
}

unsafe fn relay(queue: &Queue, to: &Place, from: &Place, rows: Rows) -> Result<()> {
    queue.finish_submitted()?;
    let open = |place: &Place| -> Result<(Stream, Address)> {
        let (owner, address) = match &place.remote {
            Some((owner, address)) => (owner, Some(*address)),
            None => (&*queue.context, place.device.or(place.host)),
        };
        let stream = Stream::new(owner, Priority::Normal)?;
        Ok((stream, address.unwrap_or_default()))
    };
    let ((writer, to), (reader, from)) = (open(to)?, open(from)?);
    let mut bounce = vec![0u8; rows.width.min(RELAY_BYTES) as usize];
    let (middle, step) = (bounce.as_mut_ptr() as Address, bounce.len() as u64);
    let pieces = rows.width.div_ceil(step);
    for offset in rows.offsets() {
        for piece in 0..pieces {
            // Going away from the destination keeps an overlapping source intact.
            let at = step * if to > from { pieces - 1 - piece } else { piece };
            let size = step.min(rows.width - at);
            // SAFETY: the caller vouches for the rows, and `bounce` outlives both blocking copies.
            unsafe {
                reader.run(&Transfer::linear(middle, from + offset[1] + at, size).into())?;
                writer.run(&Transfer::linear(to + offset[0] + at, middle, size).into())?;
            }
        }
    }
    Ok(())
}
