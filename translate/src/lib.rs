//! Translates AMDGPU machine code for other processors.
//!
//! [`decode`] reads instructions, [`lift`] gives their meaning in the wave [`ir`], and [`opt`]
//! recovers what the compiler knew. [`cpu`] and [`spirv`] generate code from the result, and
//! [`interpret`] is the reference for both.
//!
//! This crate serves Ironstone's backends. It is not part of the stable interface.

pub mod assertion;
pub mod cpu;
pub mod decode;
mod error;
pub mod interpret;
pub mod ir;
pub mod isa;
pub mod lift;
pub mod link;
pub mod opt;
pub mod spirv;

pub use error::*;
