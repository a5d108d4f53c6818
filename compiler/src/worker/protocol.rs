//! What the library and its worker process say to each other, as MessagePack over a socket.
//!
//! The worker only runs actions on files. Every decision is the library's.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::toolchain::Description;

/// The worker's first argument. The second is [`VERSION`], and the third the path of its compiler.
pub(super) const FLAG: &str = "--ironstone-compiler-worker";
/// It changes with any message below.
pub(super) const VERSION: &str = "3";
/// A library whose name starts so is LLVM, for [`Action::CompileForHost`].
pub(crate) const LLVM_PREFIX: &str = "libLLVM";
/// A file of this name is a program to run. Any other is comgr.
pub(super) const CLANG: &str = "clang";
/// The file in a request's folder that gets the compiler's messages, a crash's included.
pub(crate) const LOG_FILE: &str = "log";

/// The worker's first message, or why its library did not load.
pub(crate) type Greeting = Result<Description, String>;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Action {
    /// OpenCL C to bitcode with the device libraries, with or without comgr's built-in header.
    CompileOpenCl {
        version_2: bool,
        builtin_header: bool,
    },
    CompileHip,
    LinkBitcode,
    GenerateRelocatable,
    GenerateAssembly,
    Assemble,
    LinkExecutable,
    /// LLVM IR to an object for the processor that `isa_name` names.
    CompileForHost,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum FileKind {
    Source,
    Bitcode,
    Relocatable,
}

/// Answered with a `bool`: whether `output` was written.
#[derive(Serialize, Deserialize)]
pub(crate) struct Request {
    pub(crate) action: Action,
    pub(crate) isa_name: String,
    pub(crate) options: Vec<OsString>,
    /// The build's own folder, which the files below are in.
    pub(crate) folder: OsString,
    pub(crate) inputs: Vec<(FileKind, PathBuf)>,
    pub(crate) output: PathBuf,
    /// What relative paths in the options start from.
    pub(crate) working_directory: OsString,
}

pub(crate) fn send(mut socket: impl Write, message: &impl Serialize) -> io::Result<()> {
    socket.write_all(&rmp_serde::to_vec(message).map_err(io::Error::other)?)
}

pub(crate) fn receive<T: DeserializeOwned>(socket: impl io::Read) -> io::Result<T> {
    rmp_serde::from_read(socket).map_err(io::Error::other)
}
