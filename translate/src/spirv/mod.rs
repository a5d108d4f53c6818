//! Generates Vulkan compute SPIR-V from the wave IR.

mod interface;

pub use interface::{Features, Input, Launch, Lowering, PushConstant, Shader, Target};

/// Changes whenever the same input could give another shader. It belongs in every cache key.
pub const VERSION: u32 = 1;

/// Why a kernel cannot run on a device.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("kernel {kernel} needs {what}, which this Vulkan device lacks; run it on the cpu device")]
    Unsupported { kernel: String, what: &'static str },
}

/// Optimises a lifted kernel for `launch`, and generates its shader.
pub fn translate(function: crate::ir::Function, _: &Target, _: &Launch) -> Result<Shader, Error> {
    Err(Error::Unsupported { kernel: function.facts.name, what: "a SPIR-V generator" })
}
