//! Why the Vulkan backend could not do something.

use ash::vk;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "cannot load the Vulkan loader, libvulkan.so.1 ({0}); install it (Debian: libvulkan1), \
         or fetch Ironstone's toolchain, which holds one"
    )]
    NoLoader(String),
    #[error(
        "the Vulkan validation layer is not installed; fetch Ironstone's toolchain, which holds it"
    )]
    NoValidationLayer,
    #[error(
        "the Vulkan loader found no device; install the GPU's Vulkan driver, or fetch \
         Ironstone's toolchain, which holds lavapipe"
    )]
    NoDevice,
    #[error("no Vulkan device can run kernels: {}", .0.join("; "))]
    Refused(Vec<String>),
    #[error("the Vulkan driver is out of memory")]
    OutOfMemory,
    #[error("the Vulkan device was lost, most often to a kernel's wild access")]
    DeviceLost,
    #[error("{0}")]
    Trap(String),
    #[error(
        "the process is exiting, and the Vulkan driver has shut down; make this call before \
         `main` returns"
    )]
    Exiting,
    #[error("this Vulkan device cannot {0}")]
    Unsupported(&'static str),
    #[error("address {0:#x} is not in this Vulkan device's memory")]
    UnknownAddress(u64),
    #[error("cannot start a thread")]
    NoThread,
    #[error("{call} failed: {result}")]
    Call {
        call: &'static str,
        result: vk::Result,
    },
}

impl Error {
    /// The error as that of an allocation of `size` bytes.
    pub fn allocating(self, size: u64) -> ironstone_core::Error {
        match self {
            Self::OutOfMemory => ironstone_core::Error::OutOfMemory { size },
            error => error.into(),
        }
    }
}

impl From<Error> for ironstone_core::Error {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        match error {
            Error::NoLoader(_)
            | Error::NoValidationLayer
            | Error::NoDevice
            | Error::Refused(_)
            | Error::Exiting => Self::Unavailable(text),
            Error::OutOfMemory | Error::NoThread => Self::OutOfResources(text),
            Error::DeviceLost => Self::DeviceLost(text),
            Error::Trap(_) => Self::Trap(text),
            Error::Unsupported(_) => Self::NotSupported(text),
            Error::UnknownAddress(_) => Self::InvalidValue(text),
            Error::Call { call, result } => Self::Driver {
                call,
                reason: result.to_string(),
            },
        }
    }
}

/// Names the Vulkan call behind a result.
pub(crate) trait During<T> {
    fn during(self, call: &'static str) -> Result<T>;
}

impl<T> During<T> for ash::prelude::VkResult<T> {
    fn during(self, call: &'static str) -> Result<T> {
        self.map_err(|result| match result {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS => Error::OutOfMemory,
            vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost,
            result => Error::Call { call, result },
        })
    }
}
