//! Loading NVIDIA's driver, and its errors.

use std::ffi::CStr;
use std::mem::MaybeUninit;
use std::sync::LazyLock;

use cudarc::driver::sys::{self, CUresult};
use ironstone_core::{Error, Result, threads};

const LIBRARY: &str = "libcuda.so.1";

/// As the driver numbers CUDA 12.2, which came with its release 535.
const OLDEST_VERSION: i32 = 12_020;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("cannot load NVIDIA's driver ({0}); install it, if this machine has an NVIDIA GPU")]
    NoLibrary(String),
    #[error("NVIDIA's driver has CUDA {0}, and 12.2 is needed; install release 535 or later")]
    TooOld(Version),
    #[error("NVIDIA's driver does not start: {0}")]
    DoesNotStart(String),
    #[error("{0} has compute capability {1}, and 75 (Turing) is needed; use the vulkan device")]
    OldGpu(String, u32),
}

impl From<Unavailable> for Error {
    fn from(reason: Unavailable) -> Self {
        Error::Unavailable(reason.to_string())
    }
}

/// The newest CUDA that a driver serves.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version(pub i32);

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.0 / 1000, self.0 % 1000 / 10)
    }
}

/// Starts the driver, once. No other function of it may be called unless this has succeeded.
pub(crate) fn start() -> Result<Version> {
    static STARTED: LazyLock<Result<Version, Unavailable>> = LazyLock::new(|| {
        // The bindings try dozens of names, and panic if none loads.
        // SAFETY: the driver's constructors are safe to run in any process.
        let library = unsafe { libloading::Library::new(LIBRARY) };
        std::mem::forget(library.map_err(|error| Unavailable::NoLibrary(error.to_string()))?);
        let does_not_start = |result| Unavailable::DoesNotStart(describe(result));
        // SAFETY: it writes the version.
        let version =
            unsafe { output(|it| sys::cuDriverGetVersion(it)) }.map_err(does_not_start)?;
        if version < OLDEST_VERSION {
            return Err(Unavailable::TooOld(Version(version)));
        }
        // SAFETY: it takes no flags.
        let started = threads::without_signals(|| unsafe { sys::cuInit(0) });
        status(started).map_err(does_not_start)?;
        Ok(Version(version))
    });
    Ok(STARTED.clone()?)
}

pub(crate) fn status(result: CUresult) -> Result<(), CUresult> {
    (result == CUresult::CUDA_SUCCESS)
        .then_some(())
        .ok_or(result)
}

/// What `call` writes through its pointer.
///
/// # Safety
/// It writes a valid `T` whenever it succeeds.
pub(crate) unsafe fn output<T>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T, CUresult> {
    let mut value = MaybeUninit::uninit();
    status(call(value.as_mut_ptr()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}

pub(crate) fn describe(result: CUresult) -> String {
    // SAFETY: it writes a pointer to a static string.
    let text =
        unsafe { output(|it| sys::cuGetErrorString(result, it)).map(|it| CStr::from_ptr(it)) };
    text.map_or_else(
        |_| format!("{result:?}"),
        |it| it.to_string_lossy().into_owned(),
    )
}

/// The runtime's error for a failed `call`.
pub(crate) fn error(call: &'static str, result: CUresult) -> Error {
    use CUresult::*;
    let reason = describe(result);
    match result {
        CUDA_ERROR_ILLEGAL_ADDRESS | CUDA_ERROR_MISALIGNED_ADDRESS | CUDA_ERROR_INVALID_ADDRESS_SPACE => {
            Error::MemoryFault(reason)
        }
        CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ECC_UNCORRECTABLE => Error::DeviceLost(reason),
        CUDA_ERROR_OUT_OF_MEMORY
        | CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES
        | CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE => Error::OutOfResources(reason),
        CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED => Error::AlreadyRegistered,
        CUDA_ERROR_NOT_SUPPORTED => Error::NotSupported(format!("{call}, on this GPU")),
        CUDA_ERROR_DEINITIALIZED => Error::Unavailable(
            "the process is exiting, and NVIDIA's driver has shut down; make this call before `main` returns".into(),
        ),
        _ => Error::Driver { call, reason },
    }
}
