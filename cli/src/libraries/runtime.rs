//! `libironstone.so`: both frontends, HSA and ROCm SMI, and all below them.

#![no_main]

mod hsa;
mod kfd;
mod not_a_program;
mod reserve;
mod rocm_smi;

use ironstone_hip as _;
use ironstone_opencl as _;
