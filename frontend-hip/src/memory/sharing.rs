//! Device memory and pools that are shared between processes.

use std::ffi::{c_int, c_uint};
use std::fs::File;
use std::io::Write;
use std::os::fd::{BorrowedFd, IntoRawFd};
use std::os::unix::fs::FileExt;

use ironstone_core::{Address, SharingKey, Span, memory_file};

use super::pool::{FILE_DESCRIPTOR, POOLS, Pool};
use super::{Block, Kind, free};
use crate::abi::{Handle, In, Out, require};
use crate::device::Device;
use crate::error::{Code, Result};

/// An exported pool is a file that holds this, then its device's UUID. Each block is exported by
/// itself, so the importer needs no more.
const POOL_MAGIC: [u8; 8] = *b"IRONPOOL";

/// `hipIpcMemHandle_t`, and `hipMemPoolPtrExportData`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct SharedHandle {
    key: SharingKey,
    size: u64,
    process: u32,
    reserved: [u8; 20],
}

impl SharedHandle {
    fn open(&self, device: &Device, kind: Kind) -> Result<Address> {
        require(self.size > 0)?;
        let allocation = device.context.open_shared(&self.key, self.size)?;
        Ok(Block::publish(allocation, kind, 0))
    }
}

/// A descriptor that the API passes as a pointer, and that stays the application's.
pub(super) fn borrow_descriptor<'a>(descriptor: usize) -> Result<BorrowedFd<'a>> {
    let descriptor = c_int::try_from(descriptor).or(Err(Code::InvalidValue))?;
    // SAFETY: the application keeps it open during its call. One that is not open is refused.
    Ok(unsafe { BorrowedFd::borrow_raw(descriptor) })
}

api!(
    /// It stands for the whole allocation, and opens at its start.
    fn hipIpcGetMemHandle(handle: Out<SharedHandle>, address: Address) -> Result {
        let (block, _) = Block::find(address).ok_or(Code::InvalidValue)?;
        handle.check()?.write(SharedHandle {
            key: block.allocation.share()?,
            size: block.allocation.size(),
            process: std::process::id(),
            reserved: [0; 20],
        })
    }

    /// The one flag enables peer access when it is needed.
    fn hipIpcOpenMemHandle(pointer: Out<Address>, handle: SharedHandle, flags: c_uint) -> Result {
        require(!pointer.is_null() && flags <= 1)?;
        if handle.process == std::process::id() {
            return Err(Code::InvalidContext);
        }
        pointer.write(handle.open(Device::current()?, Kind::Shared)?)
    }

    fn hipIpcCloseMemHandle(address: Address) -> Result {
        let (span, _) = Span::find(address).ok_or(Code::InvalidValue)?;
        free(span.address, |kind| matches!(kind, Kind::Shared))
    }

    fn hipMemPoolExportToShareableHandle(
        descriptor: Out<c_int>,
        pool: Handle,
        kind: c_int,
        flags: c_uint,
    ) -> Result {
        let pool = descriptor.check().and(POOLS.get(pool))?;
        require(pool.is_shareable && kind == FILE_DESCRIPTOR && flags == 0)?;
        let mut file = memory_file::create(0).or(Err(Code::OperatingSystem))?;
        let contents = [&POOL_MAGIC[..], &pool.device.info().uuid].concat();
        file.write_all(&contents).or(Err(Code::OperatingSystem))?;
        descriptor.write(file.into_raw_fd())
    }

    fn hipMemPoolImportFromShareableHandle(
        pool: Out<Handle>,
        descriptor: usize,
        kind: c_int,
        flags: c_uint,
    ) -> Result {
        require(!pool.is_null() && descriptor != 0 && kind == FILE_DESCRIPTOR && flags == 0)?;
        let mut contents = [0; 24];
        let file = borrow_descriptor(descriptor)?.try_clone_to_owned();
        let read = file.and_then(|file| File::from(file).read_exact_at(&mut contents, 0));
        let (magic, uuid) = contents.split_at(POOL_MAGIC.len());
        require(read.is_ok() && magic == POOL_MAGIC)?;
        let owner = Device::all()?.iter().find(|one| one.info().uuid == uuid);
        pool.write(Pool::create(owner.ok_or(Code::InvalidDevice)?, 0, true)?.handle())
    }

    fn hipMemPoolExportPointer(data: Out<SharedHandle>, address: Address) -> Result {
        hipIpcGetMemHandle(data, address)
    }

    fn hipMemPoolImportPointer(
        pointer: Out<Address>,
        pool: Handle,
        data: In<SharedHandle>,
    ) -> Result {
        let (pool, data) = (POOLS.get(pool)?, data.read()?);
        pointer
            .check()?
            .write(data.open(pool.device, Kind::Device)?)
    }
);
