//! Translates AMDGPU machine code for other processors. [`translate`] is the way in.
//!
//! | stage | its job |
//! | --- | --- |
//! | [`isa`], [`decode`] | Describe each family of GPUs, and read its instructions. |
//! | [`lift`] | Give each instruction its meaning in the wave [`ir`]. |
//! | [`analysis`], [`passes`] | Recover what AMD's compiler knew and the machine code hides. |
//! | [`lower`] | Spell out the operations that the target lacks. |
//! | [`simt`] | Place lanes on a GPU's threads. |
//! | [`cpu`], [`spirv`], [`ptx`] | Write the target's own form. [`interpret`] is the reference for them. |
//!
//! This crate serves Ironstone's backends. It is not part of the stable interface.

pub mod analysis;
mod artifact;
pub mod assertion;
mod context;
pub mod cpu;
pub mod decode;
mod error;
pub mod interpret;
pub mod ir;
pub mod isa;
pub mod lift;
pub mod link;
pub mod lower;
pub mod passes;
mod pipeline;
mod preconditions;
pub mod ptx;
mod rewrite;
pub mod simt;
pub mod spirv;

pub use artifact::{Artifact, Notes, SourceMap};
pub use context::{Assumptions, Context};
pub use error::*;
pub use pipeline::{
    EXACT_VARIABLE, Instrumenter, Mode, Target, WaveIr, fingerprint, translate, translate_ir,
};
pub use preconditions::{Arguments, Preconditions};
