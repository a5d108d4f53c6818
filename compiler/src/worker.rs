//! The worker processes that hold comgr, run clang, or hold LLVM for host code. Each concurrent
//! build has its own.

mod clang;
mod comgr;
mod llvm;
mod program;
pub(crate) mod protocol;
mod server;
mod standby;

use std::io::{self, BufReader};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Child, Stdio};

use parking_lot::Mutex;

use self::protocol::{Greeting, Request};
use crate::error::{Error, Result, failed_to};
use crate::toolchain::{self, Description};

/// LLVM never frees some of its memory, so a worker is replaced after this many requests.
const MAX_REQUESTS: u32 = 300;

/// A worker exits by itself when it has been idle for a while, or its socket closes.
static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());

pub(crate) struct Worker {
    process: Process,
    library: PathBuf,
    pub(crate) description: Description,
    requests: u32,
}

impl Worker {
    /// An idle worker that holds `library`, or else a new one.
    pub(crate) fn acquire(library: &Path) -> Result<Self> {
        let mut idle = IDLE.lock();
        idle.retain(|worker| worker.process.is_ours());
        match idle.iter().rposition(|worker| worker.library == library) {
            Some(index) => Ok(idle.remove(index)),
            None => {
                drop(idle);
                Self::start(library)
            }
        }
    }

    pub(crate) fn release(self) {
        if self.requests < MAX_REQUESTS {
            IDLE.lock().push(self);
        }
    }

    /// Whether the action succeeded. An error means that the worker died of it.
    pub(crate) fn run(&mut self, request: &Request) -> Result<bool> {
        let mut answer = self.process.ask(request);
        if answer.is_err() && self.requests > 0 {
            // It may only have gone for being idle.
            *self = Self::start(&self.library)?;
            answer = self.process.ask(request);
        }
        self.requests += 1;
        answer.map_err(|_| {
            self.requests = MAX_REQUESTS;
            let log = format!("error: the compiler process {}\n", self.process.fate());
            Error::Failed { log }
        })
    }

    fn start(library: &Path) -> Result<Self> {
        let program = program::find()?;
        let (socket, theirs) = UnixStream::pair().map_err(failed_to("make a socket"))?;
        let child = toolchain::command(&program)
            .arg0(program::NAME)
            .args([protocol::FLAG, protocol::VERSION])
            .arg(library)
            .env("AMD_COMGR_CACHE", "0")
            // comgr would search their `include` first, and `/usr/include` then hides `math.h`
            // from the C++ library. Each build names the folders that it needs.
            .envs(["ROCM_PATH", "HIP_PATH"].map(|name| (name, "/dev/null")))
            .stdin(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()
            .map_err(failed_to("start the compiler process"))?;
        let mut process = Process {
            child,
            socket: BufReader::new(socket),
            parent: process::id(),
        };
        let greeting: io::Result<Greeting> = protocol::receive(&mut process.socket);
        let greeting =
            greeting.unwrap_or_else(|_| Err(format!("{} {}", program.display(), process.fate())));
        let name = library.display();
        let description = greeting
            .map_err(|reason| Error::Unavailable(format!("cannot use {name}: {reason}")))?;
        tracing::debug!("started a compiler process on {name}");
        Ok(Self {
            process,
            library: library.into(),
            description: Description {
                path: library.into(),
                ..description
            },
            requests: 0,
        })
    }
}

struct Process {
    child: Child,
    socket: BufReader<UnixStream>,
    parent: u32,
}

impl Process {
    /// False in a forked child, which must leave its parent's workers alone.
    fn is_ours(&self) -> bool {
        self.parent == process::id()
    }

    fn ask(&mut self, request: &Request) -> io::Result<bool> {
        protocol::send(self.socket.get_ref(), request)?;
        protocol::receive(&mut self.socket)
    }

    /// Closes the socket, which ends the process, and says how it ended.
    fn fate(&mut self) -> String {
        let _ = self.socket.get_ref().shutdown(std::net::Shutdown::Both);
        match self.child.wait() {
            Ok(status) => format!("ended with {status}"),
            Err(_) => "ended".to_owned(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_ours() {
            self.fate();
        }
    }
}
