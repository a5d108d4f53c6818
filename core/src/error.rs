//! The one error type that crosses the backend and frontend boundaries.

/// The result of a runtime call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. Frontends map the variant to their API's code, and show the message.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A driver, library or device is missing. The text names it and says how to get it.
    #[error("{0}")]
    Unavailable(String),
    /// The device or backend does not do this.
    #[error("not supported: {0}")]
    NotSupported(String),
    /// An argument is out of range, or contradicts another.
    #[error("invalid value: {0}")]
    InvalidValue(String),
    /// An allocation failed. The runtime stays usable.
    #[error("out of memory: could not allocate {size} bytes")]
    OutOfMemory {
        /// The bytes that were asked for.
        size: u64,
    },
    /// Host memory overlaps a range that the runtime already knows.
    #[error("the range overlaps memory that is already allocated or registered")]
    AlreadyRegistered,
    /// A fat binary or code object is malformed.
    #[error("invalid code object: {0}")]
    InvalidImage(String),
    /// A binary holds no code that the device can run.
    #[error(
        "this binary has no code for the device: it holds {}, and the device runs {}; \
         rebuild it with --offload-arch={wanted}",
        if held.is_empty() { "no GPU code".into() } else { held.join(", ") },
        runs.join(", "),
    )]
    NoCodeForDevice {
        /// The targets that the binary has code for.
        held: Vec<String>,
        /// The targets that the device runs.
        runs: Vec<String>,
        /// The one of them to build for.
        wanted: String,
    },
    /// The compiler rejected a program. `log` holds all that it printed.
    #[error("the build failed:\n{}", log.trim_end())]
    Build {
        /// The compiler's messages.
        log: String,
    },
    /// A program has no kernel or variable of this name.
    #[error("the program has no symbol `{0}`")]
    SymbolNotFound(String),
    /// A kernel could not be translated or compiled for the device. Other kernels still run.
    #[error("cannot run kernel `{kernel}`: {reason}")]
    Translation {
        /// The kernel's name.
        kernel: String,
        /// What went wrong.
        reason: String,
    },
    /// The workgroup size does not suit the device, the kernel or the grid.
    #[error("invalid workgroup size: {0}")]
    InvalidWorkGroupSize(String),
    /// The grid is empty or too large.
    #[error("invalid grid size: {0}")]
    InvalidGridSize(String),
    /// A launch needs more shared memory, scratch or resident workgroups than there are.
    #[error("out of resources: {0}")]
    OutOfResources(String),
    /// A kernel touched memory that it does not own.
    #[error("memory fault: {0}")]
    MemoryFault(String),
    /// A kernel trapped, aborted or failed an assertion.
    #[error("kernel trap: {0}")]
    Trap(String),
    /// The device stopped answering.
    #[error("device lost: {0}")]
    DeviceLost(String),
    /// The command waited for an event that its owner failed with this status.
    #[error("an event that this command waits for failed with status {0}")]
    Cancelled(i32),
    /// The process was forked after the runtime started, and its threads stayed with the parent.
    #[error("the GPU runtime cannot be used in a forked child; fork before first use, or exec")]
    Forked,
    /// Ironstone's own code panicked.
    #[error("internal error, which is a bug in Ironstone: {0}")]
    Internal(String),
    /// Any other failure of a driver call.
    #[error("{call} failed: {reason}")]
    Driver {
        /// What was being done.
        call: &'static str,
        /// What went wrong.
        reason: String,
    },
}

impl From<ironstone_code_object::Error> for Error {
    fn from(error: ironstone_code_object::Error) -> Self {
        use ironstone_code_object::Error as Source;
        match error {
            Source::NoCodeForTarget { wanted, available } => Self::NoCodeForDevice {
                held: available,
                runs: vec![wanted.to_string()],
                wanted: wanted.to_string(),
            },
            Source::KernelNotFound(name) => Self::SymbolNotFound(name),
            Source::OutOfMemory(size) => Self::OutOfMemory { size },
            Source::InvalidTarget { .. } => Self::InvalidValue(error.to_string()),
            Source::Context(reason) => Self::Driver {
                call: "loading a code object",
                reason,
            },
            _ => Self::InvalidImage(error.to_string()),
        }
    }
}
