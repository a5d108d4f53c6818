//! `libironstone.so`: both frontends, and all below them.

#![no_main]

mod not_a_program;

use ironstone_hip as _;
use ironstone_opencl as _;

#[global_allocator]
static ALLOCATOR: ironstone::runtime::Allocator = ironstone::runtime::Allocator;
