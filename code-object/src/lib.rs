//! AMDGPU binaries: target IDs, offload bundles, code objects and the relocating loader.
//!
//! A [`FatBinary`] holds one [`CodeObject`] for each [`TargetId`]. A code object describes its
//! [`Kernel`]s, and [`LoadedImage::load`] places it in a device's memory through a
//! [`LoaderContext`]. Every parser takes untrusted bytes and answers bad ones with an [`Error`].

#![forbid(unsafe_code)]

mod bundle;
mod code_object;
mod compressed;
mod declaration;
mod descriptor;
pub mod dump;
mod elf;
mod error;
pub mod image;
mod kernel;
mod kpack;
mod loader;
mod metadata;
mod metadata_v2;
mod occupancy;
mod processor;
mod reader;
mod target;

pub use bundle::{BundleEntry, Extent, FatBinary, measure, write_bundle};
pub use bytes::Bytes;
pub use code_object::{CodeObject, ContentHash};
pub use descriptor::{KernelDescriptor, KernelProperties};
pub use elf::{Relocation, RelocationKind, Segment, SegmentKind, Symbol, SymbolKind};
pub use error::{Error, Result};
pub use kernel::{Access, AddressSpace, Argument, ArgumentKind, Kernel, KernelRole};
pub use kpack::{KpackEntry, KpackReference};
pub use loader::{LoadedImage, LoaderContext};
pub use occupancy::{Limiter, Occupancy};
pub use processor::Processor;
pub use target::{DEFAULT_ISA, Feature, TargetId};

/// Changes with this crate's source. It is for the keys of cached results.
#[doc(hidden)]
pub const SOURCE_FINGERPRINT: &str = env!("SOURCE_FINGERPRINT");
