//! Carries the driver's handles to other processes, in the forms that HIP has room for.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixDatagram;

use cudarc::driver::sys::CUipcMemHandle;
use ironstone_core::memory_file::{self, Ticket};
use ironstone_core::{Error, Result, SharingKey};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};

const SPACE: usize = rustix::cmsg_space!(ScmRights(1));

/// An allocation's handle is longer than a key, so the key names a file that holds it.
pub(crate) fn publish(handle: CUipcMemHandle) -> Result<(File, SharingKey)> {
    let publish = || {
        let file = memory_file::create(0)?;
        file.write_all_at(&handle.reserved.map(|it| it as u8), 0)?;
        let key = Ticket::of(&file)?.to_handle(0);
        Ok((file, bytemuck::cast(key)))
    };
    publish().map_err(cannot_share)
}

pub(crate) fn look_up(key: &SharingKey) -> Result<CUipcMemHandle> {
    let (ticket, _) = Ticket::from_handle(bytemuck::cast(*key));
    let mut bytes = [0; 64];
    let read = ticket
        .open()
        .and_then(|(file, _)| file.read_exact_at(&mut bytes, 0));
    read.map_err(cannot_open)?;
    Ok(CUipcMemHandle {
        reserved: bytes.map(|it| it as _),
    })
}

/// The driver's file for virtual memory does not tell its size. So the application gets a socket, in
/// which one message waits with both.
pub(crate) fn wrap(pages: BorrowedFd<'_>, size: u64) -> Result<OwnedFd> {
    let wrap = || {
        let (sender, receiver) = UnixDatagram::pair()?;
        let (files, mut space) = ([pages], [MaybeUninit::uninit(); SPACE]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&files));
        sendmsg(
            sender.as_fd(),
            &[IoSlice::new(&size.to_le_bytes())],
            &mut control,
            SendFlags::empty(),
        )?;
        Ok(receiver.into())
    };
    wrap().map_err(cannot_share)
}

/// The message stays in the socket, for other processes.
pub(crate) fn unwrap(socket: BorrowedFd<'_>) -> Result<(OwnedFd, u64)> {
    let (mut size, mut space) = ([0; 8], [MaybeUninit::uninit(); SPACE]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let received = recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut size)],
        &mut control,
        flags,
    );
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    let file = received.ok().and(file);
    let file =
        file.ok_or_else(|| cannot_open(io::Error::other("this device did not export the file")))?;
    Ok((file, u64::from_le_bytes(size)))
}

fn cannot_share(error: io::Error) -> Error {
    Error::OutOfResources(format!("cannot share the memory: {error}"))
}

fn cannot_open(error: io::Error) -> Error {
    Error::InvalidValue(format!("cannot open the shared memory: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gives_its_handle_while_the_owner_keeps_it() {
        let reserved = std::array::from_fn(|at| (5 * at) as _);
        let (file, key) = publish(CUipcMemHandle { reserved }).unwrap();
        assert_eq!(look_up(&key).unwrap().reserved, reserved);
        drop(file);
        assert!(matches!(look_up(&key), Err(Error::InvalidValue(_))));
    }

    #[test]
    fn a_wrapped_file_opens_more_than_once() {
        let file = memory_file::create(7).unwrap();
        let socket = wrap(file.as_fd(), 1 << 40).unwrap();
        assert!(matches!(unwrap(file.as_fd()), Err(Error::InvalidValue(_))));
        drop(file);
        for _ in 0..2 {
            let (file, size) = unwrap(socket.as_fd()).unwrap();
            assert_eq!(
                (File::from(file).metadata().unwrap().len(), size),
                (7, 1 << 40)
            );
        }
    }
}
