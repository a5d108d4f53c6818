//! The errors of this crate.

use crate::TargetId;

/// The result of reading or loading a binary.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a binary could not be read or loaded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are of no format that holds AMDGPU code.
    #[error("not an AMDGPU code object or an offload bundle")]
    UnknownFormat,
    /// The format is known, but its contents are truncated or inconsistent.
    #[error("damaged binary: {0}")]
    Malformed(String),
    /// The binary is sound, but uses something that Ironstone does not read.
    #[error("{0} is not supported")]
    Unsupported(String),
    /// A size or count is past its documented limit.
    #[error("{what} is {size}, over the limit of {limit}")]
    TooLarge {
        /// What was measured.
        what: &'static str,
        /// Its value.
        size: u64,
        /// The greatest that is accepted.
        limit: u64,
    },
    /// A target ID is misspelt.
    #[error("`{name}` is not an AMDGPU target: {reason}")]
    InvalidTarget {
        /// The text as it was given.
        name: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The binary holds code, but none that the device runs.
    #[error(
        "the binary has no code for {wanted}; it holds code for {}. \
         Rebuild it with --offload-arch={}, or use a device or an --isa that it has code for",
        list(.available), .wanted.processor()
    )]
    NoCodeForTarget {
        /// The device's target.
        wanted: TargetId,
        /// The targets that the binary has code for.
        available: Vec<String>,
    },
    /// A library's device code is in kpack archives, and none that is installed holds it.
    #[error(
        "the device code of `{key}` is in a kpack archive, and none that holds it is at {}. \
         Install the library's package for a GPU, or name the archive in ROCM_KPACK_PATH",
        .searched.join(", ")
    )]
    KpackNotFound {
        /// The library's name, and the number of its fat binary.
        key: String,
        /// The paths that were tried.
        searched: Vec<String>,
    },
    /// The loader context does not run the code object's ISA.
    #[error("the device does not run code for {0}")]
    IsaNotSupported(TargetId),
    /// No kernel has this name.
    #[error("the code object has no kernel named `{0}`")]
    KernelNotFound(String),
    /// The code object refers to a symbol that nothing defines.
    #[error("the code object refers to `{0}`, which is not defined")]
    UndefinedSymbol(String),
    /// A loader context could not allocate a segment.
    #[error("out of memory for a code object's image of {0} bytes")]
    OutOfMemory(u64),
    /// Another loader hook failed.
    #[error("loading the code object failed: {0}")]
    Context(String),
}

fn list(names: &[String]) -> String {
    match names {
        [] => "no AMD GPU".to_owned(),
        _ => names.join(", "),
    }
}

pub(crate) fn malformed(reason: impl ToString) -> Error {
    Error::Malformed(reason.to_string())
}

pub(crate) fn within_limit(what: &'static str, size: u64, limit: u64) -> Result<u64> {
    if size > limit {
        return Err(Error::TooLarge { what, size, limit });
    }
    Ok(size)
}
