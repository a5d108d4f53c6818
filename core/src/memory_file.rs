//! Files in memory that have no name, and which another process of the user opens through `/proc`.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::MetadataExt;

/// Makes a file of `size` zeros.
pub fn create(size: u64) -> io::Result<File> {
    // SAFETY: the name is a C string, and a descriptor that is not negative is new, and so ours.
    let file = unsafe {
        match libc::memfd_create(c"ironstone".as_ptr(), libc::MFD_CLOEXEC) {
            ..0 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.set_len(size).map(|()| file)
}

/// What another process needs to open a file, while its owner keeps it open.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Ticket {
    pub process: u32,
    descriptor: u32,
    /// Tells the file from a later one that got the same descriptor.
    inode: u32,
}

impl Ticket {
    pub fn of(file: &File) -> io::Result<Self> {
        Ok(Self {
            process: std::process::id(),
            descriptor: file.as_raw_fd() as u32,
            inode: file.metadata()?.ino() as u32,
        })
    }

    /// As a handle holds it, with one word that is the holder's own.
    pub fn to_handle(self, extra: u32) -> [u32; 8] {
        [self.process, self.descriptor, self.inode, extra, 0, 0, 0, 0]
    }

    pub fn from_handle([process, descriptor, inode, extra, ..]: [u32; 8]) -> (Self, u32) {
        let ticket = Self {
            process,
            descriptor,
            inode,
        };
        (ticket, extra)
    }

    /// The file, for reading and writing, and its size.
    pub fn open(self) -> io::Result<(File, u64)> {
        let path = format!("/proc/{}/fd/{}", self.process, self.descriptor);
        // Looked at before it is opened, since a stale ticket can name any kind of file.
        let found = std::fs::metadata(&path)?;
        if !found.is_file() || found.ino() as u32 != self.inode {
            return Err(io::Error::other("its owner has closed it"));
        }
        let file = File::options().read(true).write(true).open(path)?;
        Ok((file, found.len()))
    }
}
