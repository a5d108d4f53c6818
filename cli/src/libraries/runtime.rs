//! `libironstone.so`: both frontends, HSA, ROCm SMI and roctx, and all below them.

#![no_main]

mod hsa;
mod kfd;
mod not_a_program;
mod reserve;
mod rocm_smi;
mod roctx;

use ironstone_hip as _;
use ironstone_opencl as _;
