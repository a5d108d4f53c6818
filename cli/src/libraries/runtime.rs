//! `libironstone.so`: both frontends, and all below them.

#![no_main]

mod not_a_program;
mod reserve;

use ironstone_hip as _;
use ironstone_opencl as _;
