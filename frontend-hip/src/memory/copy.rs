//! Copies. Each call is described as a three-dimensional one.
//!
//! Addresses are unique in the process, so they decide a copy's direction, and not its `kind`.

mod array;

use std::ffi::{c_int, c_uint};

use ironstone_core::{Address, Operation, Origin, Region, Span, Transfer};

use super::attributes::{HIP_5, HIP_6, MemoryTypes};
use crate::abi::{Handle, In, require};
use crate::device::Device;
use crate::error::{Code, Result};
use crate::registry;
use crate::stream::{self, Stream};
use crate::work::{Call, Work};

const HOST_TO_HOST: c_uint = 0;
const HOST_TO_DEVICE: c_uint = 1;
const DEVICE_TO_HOST: c_uint = 2;
const DEVICE_TO_DEVICE: c_uint = 3;
const DEFAULT: c_uint = 4;
const WITHOUT_COMPUTE_UNITS: c_uint = 1024;

/// The most bytes of pageable memory that an asynchronous copy keeps for later, as in CUDA.
const MAX_SET_ASIDE: u64 = 64 << 10;

/// `hipExtent`. The width is in bytes, or in elements where there is an array.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct Extent {
    pub(crate) width: u64,
    pub(crate) height: u64,
    pub(crate) depth: u64,
}

/// `hipPitchedPtr`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub(crate) struct PitchedPointer {
    pub(crate) address: Address,
    pub(crate) pitch: u64,
    pub(crate) width: u64,
    pub(crate) height: u64,
}

impl PitchedPointer {
    pub(crate) fn rows(address: Address, pitch: u64, extent: Extent) -> Self {
        Self {
            address,
            pitch,
            width: extent.width,
            height: extent.height,
        }
    }

    /// The box of `extent` whose corner is at `position`.
    pub(crate) fn region(&self, [x, y, z]: [u64; 3], extent: Extent) -> Result<Region> {
        let empty = [extent.width, extent.height, extent.depth].contains(&0);
        require(empty || self.address != 0)?;
        if extent.width > self.pitch {
            return Err(Code::InvalidPitchValue);
        }
        let fits = x <= self.pitch - extent.width
            && (extent.depth <= 1 || y.saturating_add(extent.height) <= self.height);
        let region = || {
            let whole = Region {
                address: self.address,
                row_pitch: self.pitch,
                slice_pitch: self.pitch.checked_mul(self.height)?,
            };
            whole.at([x, y, z])
        };
        require(empty || fits)?;
        let region = region().ok_or(Code::InvalidValue)?;
        // A position past the allocation would pass for pageable memory.
        if !empty
            && region.address != self.address
            && let Some((span, offset)) = Span::find(self.address)
        {
            require(
                span.origin == Origin::Registered
                    || region.address - self.address < span.size - offset,
            )?;
        }
        Ok(region)
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Side {
    array: Handle,
    position: [u64; 3],
    pointer: PitchedPointer,
}

/// `hipMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Copy3d {
    source: Side,
    destination: Side,
    extent: Extent,
    kind: c_uint,
}

/// `hipMemcpy3DPeerParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct PeerCopy3d {
    /// The source and the destination, each with its device.
    sides: [PeerSide; 2],
    extent: Extent,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct PeerSide(Side, c_int);

impl PeerCopy3d {
    fn convert(self) -> Result<Copy3d> {
        let [source, destination] = self
            .sides
            .map(|PeerSide(side, it)| Device::get(it).map(|_| side));
        Ok(Copy3d {
            source: source?,
            destination: destination?,
            extent: self.extent,
            kind: DEVICE_TO_DEVICE,
        })
    }
}

impl Copy3d {
    pub(crate) fn linear(to: Address, from: Address, size: u64, kind: c_uint) -> Self {
        Self::rows([to, size], [from, size], size, 1, kind)
    }

    /// Each side is an address and a pitch.
    fn rows(to: [u64; 2], from: [u64; 2], width: u64, height: u64, kind: c_uint) -> Self {
        let extent = Extent {
            width,
            height,
            depth: 1,
        };
        let side = |[address, pitch]: [u64; 2]| Side {
            pointer: PitchedPointer::rows(address, pitch, extent),
            ..Side::default()
        };
        Self {
            source: side(from),
            destination: side(to),
            extent,
            kind,
        }
    }

    pub(crate) fn to_symbol(
        symbol: u64,
        from: Address,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result<Self> {
        let to = symbol_range(symbol, size, offset, kind, DEVICE_TO_HOST)?;
        Ok(Self::linear(to, from, size, kind))
    }

    pub(crate) fn from_symbol(
        to: Address,
        symbol: u64,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result<Self> {
        let from = symbol_range(symbol, size, offset, kind, HOST_TO_DEVICE)?;
        Ok(Self::linear(to, from, size, kind))
    }

    pub(crate) fn work(self) -> Result<Work> {
        if self.kind > DEFAULT && self.kind != WITHOUT_COMPUTE_UNITS {
            return Err(Code::InvalidMemcpyDirection);
        }
        let region = |side: Side| side.pointer.region(side.position, self.extent);
        let transfer = match self.source.array | self.destination.array {
            0 => Transfer {
                destination: region(self.destination)?,
                source: region(self.source)?,
                extent: [self.extent.width, self.extent.height, self.extent.depth],
            },
            _ => self.array_transfer()?,
        };
        require(transfer.extent.contains(&0) || !self.names_lost_memory(&transfer))?;
        Ok(Work {
            operation: transfer.into(),
            call: Call::Copy(self),
        })
    }

    /// Whether a side that should be a device's is nowhere, as after a free. It may be the host's:
    /// AMD's runtime forgives a wrong kind.
    fn names_lost_memory(&self, transfer: &Transfer) -> bool {
        let (to, from) = (transfer.destination.address, transfer.source.address);
        let is_unknown = |address| Span::find(address).is_none();
        // Under the checker, freed memory stays mapped.
        let is_reserved = |address| {
            let checker = Device::current().ok().and_then(|it| it.context.checker());
            checker.is_some_and(|checker| checker.has_reserved(address))
        };
        let is_lost =
            |address| is_unknown(address) && (is_reserved(address) || !is_readable(address));
        match self.kind {
            HOST_TO_HOST => false,
            HOST_TO_DEVICE => is_lost(to),
            DEVICE_TO_HOST => is_lost(from),
            DEFAULT if !is_unknown(to) || !is_unknown(from) => false,
            _ => is_lost(to) || is_lost(from),
        }
    }

    pub(crate) fn kind(&self) -> c_uint {
        self.kind
    }

    /// Such as `HtoD`, where the letters stand for the host, a device and an array.
    pub(crate) fn direction(&self) -> String {
        let letter = |side: Side| match Span::find(side.pointer.address) {
            _ if side.array != 0 => 'A',
            Some((span, _)) if !super::is_on_host(&span) => 'D',
            _ => 'H',
        };
        format!("{}to{}", letter(self.source), letter(self.destination))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.extent.width == 0
    }

    /// The work of a linear copy that is given as a node's parameters. It runs much later, so what
    /// can only be a mistake is refused now.
    pub(crate) fn node_work(self) -> Result<Work> {
        let [to, from] = [self.destination, self.source].map(|side| side.pointer.address);
        let work = self.work()?;
        let are_alike = Span::find(to).is_some() == Span::find(from).is_some();
        require(to != from && (are_alike || self.kind != DEVICE_TO_DEVICE))?;
        require(!registry::is_stand_in(to) && !registry::is_stand_in(from))?;
        Ok(work)
    }

    fn run(self, stream: Handle) -> Result {
        let (own, work) = (Stream::for_blocking_call(stream)?, self.work()?);
        follow_owner(&own, &work)?;
        own.run(&work)
    }

    fn enqueue(self, stream: Handle) -> Result {
        let (stream, work) = (Stream::get(stream)?, self.work()?);
        if work.copies_pageable_memory() {
            stream.run(&work)
        } else {
            stream.enqueue(&work)
        }
    }

    /// AMD's pitched calls do not wait for a busy stream to take pageable memory. Here a small
    /// source is set aside, so that the application may still use it again at once.
    fn enqueue_pitched(self, handle: Handle) -> Result {
        let (stream, work) = (Stream::get(handle)?, self.work()?);
        if let Operation::Copy(copy) = work.operation
            && !stream.capturing.is_active()
            && Span::find(copy.source.address).is_none()
            && super::hidden_offset(copy.destination.address, stream.device).is_some()
            && (1..=MAX_SET_ASIDE).contains(&copy.extent.into_iter().fold(1, u64::saturating_mul))
            && !stream.ordered()?.is_idle()?
        {
            // SAFETY: the application's memory is valid during its call.
            return Ok(unsafe { stream.queue.submit_snapshot(&copy) }?);
        }
        self.enqueue(handle)
    }
}

/// True too where the system will not say.
fn is_readable(address: Address) -> bool {
    let mut byte = 0u8;
    let [ours, theirs] = [(&raw mut byte).cast(), address as *mut _].map(|iov_base| libc::iovec {
        iov_base,
        iov_len: 1,
    });
    // SAFETY: the kernel writes only `byte`, and checks the other address itself.
    let read = unsafe { libc::process_vm_readv(libc::getpid(), &ours, 1, &theirs, 1, 0) };
    read == 1 || std::io::Error::last_os_error().raw_os_error() != Some(libc::EFAULT)
}

/// The device whose own memory is at an address.
fn owner(address: Address) -> Option<&'static Device> {
    let (span, _) = Span::find(address).filter(|(span, _)| !super::is_on_host(span))?;
    Device::owning(&span.context).ok()
}

/// As in AMD's runtime, a synchronous copy takes its turn on the one device whose memory it names.
/// A copy between two devices waits for neither.
fn follow_owner(own: &Stream, work: &Work) -> Result {
    let (Operation::Copy(copy), [_, _, ..]) = (&work.operation, Device::all()?) else {
        return Ok(());
    };
    let only = match [copy.destination, copy.source].map(|region| owner(region.address)) {
        [Some(to), Some(from)] if !to.is(from) => None,
        [to, from] => to.or(from),
    };
    match only.filter(|device| !device.is(own.device)) {
        Some(device) => Ok(own.queue.follow(Stream::null(device)?.ordered()?)?),
        None => Ok(()),
    }
}

fn symbol_range(
    symbol: u64,
    size: u64,
    offset: u64,
    kind: c_uint,
    backwards: c_uint,
) -> Result<Address> {
    if kind == HOST_TO_HOST || kind == backwards {
        return Err(Code::InvalidMemcpyDirection);
    }
    let (address, length) = registry::variable(symbol, Device::current()?)?;
    require(offset.saturating_add(size) <= length)?;
    Ok(address + offset)
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Memory {
    memory_type: c_int,
    host: Address,
    device: Address,
    array: Handle,
}

impl Memory {
    fn side(self, position: [u64; 3], pitch: u64, height: u64, types: MemoryTypes) -> Result<Side> {
        let address = match self.memory_type {
            kind if kind == types.host => self.host,
            kind if kind == types.device || kind == types.unified => self.device,
            kind if kind == types.array && self.array != 0 => {
                return Ok(Side {
                    array: self.array,
                    position,
                    ..Side::default()
                });
            }
            _ => return Err(Code::InvalidValue),
        };
        Ok(Side {
            array: 0,
            position,
            pointer: PitchedPointer {
                address,
                pitch,
                width: pitch,
                height,
            },
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverSide<const AXES: usize, const PITCHES: usize, Size> {
    position: [Size; AXES],
    memory: Memory,
    pitches: [Size; PITCHES],
}

/// `hip_Memcpy2D`: source, destination, width and height.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct DriverCopy2d([DriverSide<2, 1, u64>; 2], [u64; 2]);

/// `HIP_MEMCPY3D`, whose sizes had 32 bits in HIP 5. A side's fourth coordinate is a mipmap level.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct DriverCopy3d<Size>([DriverSide<4, 2, Size>; 2], [Size; 3]);

impl DriverCopy2d {
    fn convert(self, types: MemoryTypes) -> Result<Copy3d> {
        let Self(sides, [width, height]) = self;
        let sides = sides.map(|side| DriverSide {
            position: [side.position[0], side.position[1], 0, 0],
            memory: side.memory,
            pitches: [side.pitches[0], 0],
        });
        DriverCopy3d(sides, [width, height, 1]).convert(types)
    }
}

impl<Size: Copy + Into<u64>> DriverCopy3d<Size> {
    fn convert(self, types: MemoryTypes) -> Result<Copy3d> {
        let [width, height, depth] = self.1.map(Into::into);
        let [source, destination] = self.0.map(|side| {
            let [x, y, z, _] = side.position.map(Into::into);
            let [pitch, rows]: [u64; 2] = side.pitches.map(Into::into);
            require(pitch == 0 || pitch >= width)?;
            // 0 means that the box is all there is.
            let pitch = if pitch == 0 {
                x.saturating_add(width)
            } else {
                pitch
            };
            let rows = if rows == 0 {
                y.saturating_add(height)
            } else {
                rows
            };
            side.memory.side([x, y, z], pitch, rows, types)
        });
        Copy3d {
            source: source?,
            destination: destination?,
            extent: Extent {
                width,
                height,
                depth,
            },
            kind: DEFAULT,
        }
        .in_elements()
    }
}

impl DriverCopy3d<u64> {
    pub(crate) fn work(self) -> Result<Work> {
        self.convert(HIP_6)?.work()
    }
}

impl TryFrom<Copy3d> for DriverCopy3d<u64> {
    type Error = Code;

    fn try_from(copy: Copy3d) -> Result<Self> {
        let copy = copy.in_bytes()?;
        let sides = [copy.source, copy.destination].map(|side| {
            let (address, [x, y, z]) = (side.pointer.address, side.position);
            let on_host = Span::find(address).is_none_or(|(span, _)| super::is_on_host(&span));
            let (memory_type, host, device) = match on_host {
                _ if side.array != 0 => (HIP_6.array, 0, 0),
                true => (HIP_6.host, address, 0),
                false => (HIP_6.device, 0, address),
            };
            DriverSide {
                position: [x, y, z, 0],
                memory: Memory {
                    memory_type,
                    host,
                    device,
                    array: side.array,
                },
                pitches: [side.pointer.pitch, side.pointer.height],
            }
        });
        let extent = copy.extent;
        Ok(Self(sides, [extent.width, extent.height, extent.depth]))
    }
}

api!(
    #[per_thread]
    fn hipMemcpy(to: Address, from: Address, size: u64, kind: c_uint) -> Result {
        hipMemcpyWithStream(to, from, size, kind, stream::NULL)
    }

    fn hipMemcpyWithStream(
        to: Address,
        from: Address,
        size: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        Copy3d::linear(to, from, size, kind).run(stream)
    }

    #[per_thread]
    fn hipMemcpyAsync(
        to: Address,
        from: Address,
        size: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        Copy3d::linear(to, from, size, kind).enqueue(stream)
    }

    fn hipMemcpyDtoD(to: Address, from: Address, size: u64) -> Result {
        hipMemcpy(to, from, size, DEFAULT)
    }

    fn hipMemcpyDtoDAsync(to: Address, from: Address, size: u64, stream: Handle) -> Result {
        hipMemcpyAsync(to, from, size, DEFAULT, stream)
    }

    fn hipMemcpyPeer(
        to: Address,
        to_device: c_int,
        from: Address,
        from_device: c_int,
        size: u64,
    ) -> Result {
        Device::get(to_device).and(Device::get(from_device))?;
        let own = Stream::for_blocking_call(stream::NULL)?;
        let work = Copy3d::linear(to, from, size, DEFAULT).work()?;
        follow_owner(&own, &work)?;
        if own.ordered()?.is_idle()? || work.copies_pageable_memory() {
            return own.run(&work);
        }
        own.enqueue(&work)?;
        // The destination's later work comes after the copy.
        match owner(to).filter(|device| !device.is(own.device)) {
            Some(device) => Ok(Stream::null(device)?.queue.follow(&own.queue)?),
            None => Ok(()),
        }
    }

    fn hipMemcpyPeerAsync(
        to: Address,
        to_device: c_int,
        from: Address,
        from_device: c_int,
        size: u64,
        stream: Handle,
    ) -> Result {
        Device::get(to_device).and(Device::get(from_device))?;
        hipMemcpyDtoDAsync(to, from, size, stream)
    }

    #[per_thread]
    fn hipMemcpyToSymbol(
        symbol: u64,
        from: Address,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        Copy3d::to_symbol(symbol, from, size, offset, kind)?.run(stream::NULL)
    }

    #[per_thread]
    fn hipMemcpyFromSymbol(
        to: Address,
        symbol: u64,
        size: u64,
        offset: u64,
        kind: c_uint,
    ) -> Result {
        Copy3d::from_symbol(to, symbol, size, offset, kind)?.run(stream::NULL)
    }

    #[per_thread]
    fn hipMemcpyToSymbolAsync(
        symbol: u64,
        from: Address,
        size: u64,
        offset: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        Copy3d::to_symbol(symbol, from, size, offset, kind)?.enqueue(stream)
    }

    #[per_thread]
    fn hipMemcpyFromSymbolAsync(
        to: Address,
        symbol: u64,
        size: u64,
        offset: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        Copy3d::from_symbol(to, symbol, size, offset, kind)?.enqueue(stream)
    }

    #[per_thread]
    fn hipMemcpy2D(
        to: Address,
        to_pitch: u64,
        from: Address,
        from_pitch: u64,
        width: u64,
        height: u64,
        kind: c_uint,
    ) -> Result {
        Copy3d::rows([to, to_pitch], [from, from_pitch], width, height, kind).run(stream::NULL)
    }

    #[per_thread]
    fn hipMemcpy2DAsync(
        to: Address,
        to_pitch: u64,
        from: Address,
        from_pitch: u64,
        width: u64,
        height: u64,
        kind: c_uint,
        stream: Handle,
    ) -> Result {
        Copy3d::rows([to, to_pitch], [from, from_pitch], width, height, kind)
            .enqueue_pitched(stream)
    }

    #[per_thread]
    fn hipMemcpy3D(copy: In<Copy3d>) -> Result {
        copy.read()?.run(stream::NULL)
    }

    #[per_thread]
    fn hipMemcpy3DAsync(copy: In<Copy3d>, stream: Handle) -> Result {
        copy.read()?.enqueue_pitched(stream)
    }

    fn hipMemcpy3DPeer(copy: In<PeerCopy3d>) -> Result {
        copy.read()?.convert()?.run(stream::NULL)
    }

    fn hipMemcpy3DPeerAsync(copy: In<PeerCopy3d>, stream: Handle) -> Result {
        copy.read()?.convert()?.enqueue_pitched(stream)
    }

    fn hipMemcpyParam2D(copy: In<DriverCopy2d>) -> Result {
        copy.read()?.convert(HIP_6)?.run(stream::NULL)
    }

    fn hip5_hipMemcpyParam2D(copy: In<DriverCopy2d>) -> Result {
        copy.read()?.convert(HIP_5)?.run(stream::NULL)
    }

    fn hipMemcpyParam2DAsync(copy: In<DriverCopy2d>, stream: Handle) -> Result {
        copy.read()?.convert(HIP_6)?.enqueue_pitched(stream)
    }

    fn hip5_hipMemcpyParam2DAsync(copy: In<DriverCopy2d>, stream: Handle) -> Result {
        copy.read()?.convert(HIP_5)?.enqueue_pitched(stream)
    }

    fn hipDrvMemcpy3D(copy: In<DriverCopy3d<u64>>) -> Result {
        copy.read()?.convert(HIP_6)?.run(stream::NULL)
    }

    fn hip5_hipDrvMemcpy3D(copy: In<DriverCopy3d<u32>>) -> Result {
        copy.read()?.convert(HIP_5)?.run(stream::NULL)
    }

    fn hipDrvMemcpy3DAsync(copy: In<DriverCopy3d<u64>>, stream: Handle) -> Result {
        copy.read()?.convert(HIP_6)?.enqueue_pitched(stream)
    }

    fn hip5_hipDrvMemcpy3DAsync(copy: In<DriverCopy3d<u32>>, stream: Handle) -> Result {
        copy.read()?.convert(HIP_5)?.enqueue_pitched(stream)
    }
);
