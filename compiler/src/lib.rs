//! Builds AMDGPU code with clang or comgr, and host code with LLVM, always in other processes.
//!
//! ```
//! use ironstone_compiler::{Build, Input, Language, Options, Stage};
//!
//! let source = "kernel void scale(global float *x) { x[get_global_id(0)] *= FACTOR; }";
//! let output = Build::new("gfx1030".parse()?)
//!     .input(Input::source(Language::OpenClC, "scale.cl", source))
//!     .options(Options::parse("-D FACTOR=2")?)
//!     .run(Stage::Executable)?;
//! assert!(output.code_object()?.kernel_names().eq(["scale"]));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! `examples/build.rs` is a whole build script.

mod archive;
mod binary;
mod build;
mod cache;
mod driver;
mod dump;
mod error;
mod faults;
mod host;
mod includes;
mod ir;
mod lifeline;
mod options;
mod pipeline;
pub mod toolchain;
mod worker;

pub use binary::{BinaryKind, ProgramBinary};
pub use build::{Build, Input, Language, Output, Stage};
pub use cache::{Cache, CacheKey, CachedFile, ensure_private};
pub use driver::repairing_clang;
pub use error::{Error, Result};
pub use host::compile_host_library;
pub use ironstone_code_object::{TargetId, write_bundle};
pub use options::Options;
