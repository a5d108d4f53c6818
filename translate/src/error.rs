//! Why a kernel cannot be translated.

use crate::decode::DecodeError;
use crate::ir::VerifyError;
use crate::isa;
use crate::simt::MAX_LOOP_DEPTH;

/// Offsets count bytes from the start of the code object's image, as `llvm-objdump -d` does.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    CodeObject(#[from] ironstone_code_object::Error),

    #[error(
        "code for {isa} cannot be translated; build the program for one of {}",
        Vec::from_iter(isa::processors()).join(", ")
    )]
    UnsupportedIsa { isa: String },

    #[error("kernel {kernel} has no valid instruction at offset {offset:#x}: {cause}")]
    Undecodable {
        kernel: String,
        offset: u64,
        cause: DecodeError,
    },

    #[error(
        "kernel {kernel} uses `{instruction}` at offset {offset:#x}, which cannot be translated; \
         it needs an AMD GPU"
    )]
    UnsupportedInstruction {
        kernel: String,
        offset: u64,
        instruction: String,
    },

    #[error(
        "kernel {kernel} leaves the code object's code with `{instruction}` at offset {offset:#x}, \
         for {target:#x}"
    )]
    BranchOutsideCode {
        kernel: String,
        offset: u64,
        instruction: String,
        target: u64,
    },

    #[error(
        "kernel {kernel} needs {what}, which this Vulkan device lacks; run it on the cpu device"
    )]
    MissingFeature { kernel: String, what: &'static str },

    #[error(
        "kernel {kernel} nests loops more than {MAX_LOOP_DEPTH} deep, which a GPU \
         cannot take; run it on the cpu device"
    )]
    NestedTooDeep { kernel: String },

    #[error(
        "kernel {kernel} cannot run in workgroups of {size:?}; they must hold 1 to 1024 work-items"
    )]
    WorkgroupSize { kernel: String, size: [u32; 3] },

    #[error("after {pass}: {cause}; this is a bug in Ironstone, please report it")]
    InvalidIr {
        pass: &'static str,
        cause: VerifyError,
    },
}
