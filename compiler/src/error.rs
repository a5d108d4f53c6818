use std::io;

/// The result of a build.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a build did not give its output.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A part of the toolchain is missing. The text names it and says how to get it.
    #[error("{0}")]
    Unavailable(String),
    /// An option is unknown or incomplete.
    #[error("invalid build option: {0}")]
    InvalidOption(String),
    /// An input or a header cannot be part of this build.
    #[error("{0}")]
    InvalidInput(String),
    /// The compiler rejected the program, or crashed. `log` holds all that it printed.
    #[error("{}", .log.trim_end())]
    Failed { log: String },
    /// A binary could not be read.
    #[error(transparent)]
    Binary(#[from] ironstone_code_object::Error),
    /// A file or a process could not be made.
    #[error("could not {action}: {reason}")]
    Io {
        action: &'static str,
        reason: String,
    },
}

/// For `map_err`: says what was being done.
pub(crate) fn failed_to(action: &'static str) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io {
        action,
        reason: error.to_string(),
    }
}
