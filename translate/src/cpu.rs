//! Generates LLVM IR that runs a kernel on the host's vector units.

pub mod abi;
