//! `hipError_t`, and the last error.

use std::cell::Cell;
use std::ffi::{c_char, c_int};

use ironstone_core::{Error, messages};

use crate::abi::Out;

pub(crate) type Result<T = ()> = std::result::Result<T, Code>;

macro_rules! codes {
    ($($name:ident = $value:literal, $text:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(dead_code, reason = "applications ask for the name of any code")]
        pub(crate) enum Code {
            Success = 0,
            $($name = $value,)*
        }

        /// A code's name and description, each ending in a NUL.
        fn describe(code: c_int) -> Option<[&'static str; 2]> {
            Some(match code {
                0 => ["hipSuccess\0", "no error\0"],
                $($value => [concat!("hipError", stringify!($name), "\0"), concat!($text, "\0")],)*
                _ => return None,
            })
        }
    };
}

codes! {
    InvalidValue = 1, "invalid argument";
    OutOfMemory = 2, "out of memory";
    NotInitialized = 3, "initialization error";
    Deinitialized = 4, "driver shutting down";
    ProfilerDisabled = 5, "profiler is disabled";
    ProfilerNotInitialized = 6, "profiler is not initialized";
    ProfilerAlreadyStarted = 7, "profiler already started";
    ProfilerAlreadyStopped = 8, "profiler already stopped";
    InvalidConfiguration = 9, "invalid configuration argument";
    InvalidPitchValue = 12, "invalid pitch argument";
    InvalidSymbol = 13, "invalid device symbol";
    InvalidDevicePointer = 17, "invalid device pointer";
    InvalidMemcpyDirection = 21, "invalid copy direction for memcpy";
    InsufficientDriver = 35, "the driver is too old";
    MissingConfiguration = 52, "the launch is not configured";
    PriorLaunchFailure = 53, "an earlier launch failed";
    InvalidDeviceFunction = 98, "invalid device function";
    NoDevice = 100, "no device is detected";
    InvalidDevice = 101, "invalid device ordinal";
    InvalidImage = 200, "device kernel image is invalid";
    InvalidContext = 201, "invalid device context";
    ContextAlreadyCurrent = 202, "context is already current";
    MapFailed = 205, "mapping failed";
    UnmapFailed = 206, "unmapping failed";
    ArrayIsMapped = 207, "array is mapped";
    AlreadyMapped = 208, "resource already mapped";
    NoBinaryForGpu = 209, "no kernel image is available for execution on the device";
    AlreadyAcquired = 210, "resource already acquired";
    NotMapped = 211, "resource not mapped";
    NotMappedAsArray = 212, "resource not mapped as array";
    NotMappedAsPointer = 213, "resource not mapped as pointer";
    ECCNotCorrectable = 214, "uncorrectable ECC error";
    UnsupportedLimit = 215, "limit is not supported";
    ContextAlreadyInUse = 216, "context is in use by another thread";
    PeerAccessUnsupported = 217, "peer access is not supported";
    InvalidKernelFile = 218, "invalid kernel file";
    InvalidGraphicsContext = 219, "invalid graphics context";
    InvalidSource = 300, "invalid kernel source";
    FileNotFound = 301, "file not found";
    SharedObjectSymbolNotFound = 302, "shared object symbol not found";
    SharedObjectInitFailed = 303, "shared object initialization failed";
    OperatingSystem = 304, "an operating system call failed";
    InvalidHandle = 400, "invalid resource handle";
    IllegalState = 401, "not possible in the present state";
    NotFound = 500, "named symbol not found";
    NotReady = 600, "device not ready";
    IllegalAddress = 700, "an illegal memory access was encountered";
    LaunchOutOfResources = 701, "too many resources requested for launch";
    LaunchTimeOut = 702, "the launch timed out";
    PeerAccessAlreadyEnabled = 704, "peer access is already enabled";
    PeerAccessNotEnabled = 705, "peer access has not been enabled";
    SetOnActiveProcess = 708, "cannot set while the device is active";
    ContextIsDestroyed = 709, "context is destroyed";
    Assert = 710, "device-side assert triggered";
    HostMemoryAlreadyRegistered = 712, "the memory is already registered";
    HostMemoryNotRegistered = 713, "the memory is not registered";
    LaunchFailure = 719, "unspecified launch failure";
    CooperativeLaunchTooLarge = 720, "too many blocks in cooperative launch";
    NotSupported = 801, "operation not supported";
    StreamCaptureUnsupported = 900, "not permitted while the stream is capturing";
    StreamCaptureInvalidated = 901, "an earlier error ended the capture";
    StreamCaptureMerge = 902, "two captures would merge";
    StreamCaptureUnmatched = 903, "the capture began in another stream";
    StreamCaptureUnjoined = 904, "capturing stream has unjoined work";
    StreamCaptureIsolation = 905, "dependency on work outside the capture";
    StreamCaptureImplicit = 906, "the null stream would depend on a capturing stream";
    CapturedEvent = 907, "the event was recorded in a capture";
    StreamCaptureWrongThread = 908, "the capture began on another thread";
    GraphExecUpdateFailure = 910, "the graph cannot be updated in this way";
    InvalidChannelDescriptor = 911, "invalid channel descriptor";
    InvalidTexture = 912, "invalid texture";
    Unknown = 999, "unknown error";
    RuntimeMemory = 1052, "a runtime memory call failed";
    RuntimeOther = 1053, "a runtime call failed";
}

impl From<Error> for Code {
    #[cold]
    fn from(error: Error) -> Self {
        messages::explain(&error);
        match error {
            Error::InvalidValue(_) => Self::InvalidValue,
            Error::OutOfMemory { .. } => Self::OutOfMemory,
            Error::AlreadyRegistered => Self::HostMemoryAlreadyRegistered,
            Error::SymbolNotFound(_) => Self::NotFound,
            Error::InvalidWorkGroupSize(_) | Error::InvalidGridSize(_) => {
                Self::InvalidConfiguration
            }
            Error::Unavailable(_) | Error::Forked => Self::NotInitialized,
            Error::NotSupported(_) => Self::NotSupported,
            Error::InvalidImage(_) => Self::InvalidImage,
            Error::NoCodeForDevice { .. } => Self::NoBinaryForGpu,
            Error::Translation { .. } => Self::InvalidDeviceFunction,
            Error::OutOfResources(_) => Self::LaunchOutOfResources,
            Error::MemoryFault(_) => Self::IllegalAddress,
            Error::Trap(_) | Error::DeviceLost(_) => Self::LaunchFailure,
            _ => Self::Unknown,
        }
    }
}

thread_local! {
    /// Before HIP 7, every call sets the last error, one that succeeds too.
    static LAST: Cell<Code> = const { Cell::new(Code::Success) };
    /// From HIP 7 on, a failure stays until it is read.
    static LAST_FAILURE: Cell<Code> = const { Cell::new(Code::Success) };
}

#[inline]
pub(crate) fn set_last(code: Code) {
    if code != Code::NotReady {
        LAST.set(code);
        if code != Code::Success {
            LAST_FAILURE.set(code);
        }
    }
}

fn text(code: c_int, column: usize) -> *const c_char {
    let row = describe(code).or(describe(Code::Unknown as c_int));
    row.map_or(std::ptr::null(), |row| row[column].as_ptr().cast())
}

plain_api!(
    fn hipGetLastError() -> c_int {
        LAST.replace(Code::Success) as c_int
    }

    fn hipExtGetLastError() -> c_int {
        hipGetLastError()
    }

    fn hipPeekAtLastError() -> c_int {
        LAST.get() as c_int
    }

    fn hip7_hipGetLastError() -> c_int {
        LAST_FAILURE.replace(Code::Success) as c_int
    }

    fn hip7_hipPeekAtLastError() -> c_int {
        LAST_FAILURE.get() as c_int
    }

    fn hipGetErrorName(code: c_int) -> *const c_char {
        text(code, 0)
    }

    fn hipGetErrorString(code: c_int) -> *const c_char {
        text(code, 1)
    }
);

api!(
    fn hipDrvGetErrorName(code: c_int, name: Out<*const c_char>) -> Result {
        describe(code).ok_or(Code::InvalidValue)?;
        name.write(text(code, 0))
    }

    fn hipDrvGetErrorString(code: c_int, description: Out<*const c_char>) -> Result {
        describe(code).ok_or(Code::InvalidValue)?;
        description.write(text(code, 1))
    }
);
