//! The worker's side: it holds comgr or LLVM, or runs clang. Its standard input is the socket.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use parking_lot::Mutex;

use super::clang::{self, Clang};
use super::comgr::Comgr;
use super::llvm::Llvm;
use super::protocol::{self, Greeting, Request};
use crate::toolchain::Description;

pub(super) type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// An application that has built its kernels does not keep a compiler's memory.
const IDLE_LIMIT: Duration = Duration::from_secs(5);

/// What the heap grows by, and keeps. Handing pages back between requests only faults them in again.
const HEAP_STEP: i32 = 32 << 20;

static FOLDER_IN_USE: Mutex<Option<OsString>> = Mutex::new(None);

enum Library {
    Clang(Clang),
    Comgr(Comgr),
    Llvm(Llvm),
}

impl Library {
    fn load(path: &Path) -> Result<(Description, Self)> {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with(protocol::LLVM_PREFIX) {
            return Ok((Description::default(), Self::Llvm(Llvm::load(path)?)));
        }
        if name == protocol::CLANG {
            let clang = Clang::open(path)?;
            return Ok((clang.describe()?, Self::Clang(clang)));
        }
        let comgr = Comgr::load(path)?;
        Ok((comgr.describe()?, Self::Comgr(comgr)))
    }

    /// Whether the output was written.
    fn serve(&self, request: &Request) -> Result<bool> {
        let output = match self {
            Self::Clang(clang) => return clang.run(request),
            Self::Comgr(comgr) => comgr.run(request, &mut io::stderr())?,
            Self::Llvm(llvm) => Some(llvm.run(request)?),
        };
        let Some(output) = output else {
            return Ok(false);
        };
        fs::write(Path::new(&request.folder).join(&request.output), output)?;
        Ok(true)
    }
}

/// Serves requests until the socket closes or falls idle. No other thread may be running.
pub(super) fn run(version: &OsStr, library: &Path) -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // SAFETY: it has no preconditions.
    unsafe { libc::mallopt(libc::M_TOP_PAD, HEAP_STEP) };
    let loaded = match version == protocol::VERSION {
        true => Library::load(library),
        false => Err("the compiler worker is from another version of Ironstone".into()),
    };
    let (greeting, library): (Greeting, _) = match loaded {
        Ok((description, library)) => (Ok(description), Some(library)),
        Err(error) => (Err(error.to_string()), None),
    };
    protocol::send(&socket, &greeting)?;
    let Some(library) = library else {
        return Ok(());
    };

    let watched = socket.try_clone()?;
    std::thread::Builder::new().spawn(move || end_with(&watched))?;
    socket.set_read_timeout(Some(IDLE_LIMIT))?;
    let mut requests = BufReader::new(&socket);
    while let Ok(request) = protocol::receive::<Request>(&mut requests) {
        *FOLDER_IN_USE.lock() = Some(request.folder.clone());
        enter(&request)?;
        let served = library.serve(&request);
        if let Err(error) = &served {
            eprintln!("error: {error}");
        }
        *FOLDER_IN_USE.lock() = None;
        protocol::send(&socket, &served.unwrap_or(false))?;
    }
    Ok(())
}

/// Ends the process when the application's end of the socket closes, even in the middle of a build.
fn end_with(socket: &UnixStream) {
    let mut hangup = libc::pollfd {
        fd: socket.as_raw_fd(),
        events: libc::POLLRDHUP,
        revents: 0,
    };
    // SAFETY: the one entry is valid.
    while unsafe { libc::poll(&mut hangup, 1, -1) } < 1 {}
    // Held to the end, so that the other thread goes no further.
    let folder = FOLDER_IN_USE.lock();
    clang::kill_running_tool();
    let _ = folder.as_ref().map(fs::remove_dir_all);
    // SAFETY: it has no preconditions. LLVM's destructors must not run under the other thread.
    unsafe { libc::_exit(0) };
}

/// Sends everything that LLVM prints, and every file that it makes, to the build's folder.
fn enter(request: &Request) -> io::Result<()> {
    let folder = Path::new(&request.folder);
    let log = File::options()
        .create(true)
        .append(true)
        .open(folder.join(protocol::LOG_FILE))?;
    // SAFETY: both descriptors are open, and the only other thread never reads the environment.
    unsafe {
        libc::dup2(log.as_raw_fd(), libc::STDERR_FILENO);
        env::set_var("TMPDIR", folder);
    }
    env::set_current_dir(&request.working_directory).or_else(|_| env::set_current_dir(folder))
}
