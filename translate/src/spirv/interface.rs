//! What a Vulkan backend tells the generator, and what it gets back.

use crate::ir::Type;
use rspirv::binary::Disassemble;
use serde::{Deserialize, Serialize};

use crate::simt::{Driver, Input, Lowering, Reconvergence, Selection};

/// The properties of a Vulkan 1.3 device that shape the generated code.
///
/// Every module may use `bufferDeviceAddress`, `shaderInt64`, `shaderInt16`, `shaderInt8`,
/// `storageBuffer8BitAccess`, `storageBuffer16BitAccess`, `scalarBlockLayout`, `vulkanMemoryModel`,
/// `vulkanMemoryModelDeviceScope`, `computeFullSubgroups`, `subgroupSizeControl` and the basic,
/// vote, ballot, shuffle and arithmetic subgroup operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    /// The subgroup size that pipelines will require: a power of two, at most the wave size.
    pub subgroup_size: u32,
    /// `maxComputeSharedMemorySize`.
    pub max_shared_bytes: u32,
    /// `maxPushConstantsSize`.
    pub max_push_constant_bytes: u32,
    /// What makes a buffer device address of a kernel's pointer, by wrapping addition.
    pub address_bias: u64,
    /// The optional features that the logical device has enabled.
    pub features: Features,
}

impl Target {
    /// A current discrete GPU, for when no device is at hand.
    pub const TYPICAL_GPU: Target = Target {
        subgroup_size: 32,
        max_shared_bytes: 48 << 10,
        max_push_constant_bytes: 256,
        address_bias: 0,
        features: Features {
            driver: Driver::Other,
            reconvergence: Reconvergence::Maximal,
            exact_halves: true,
            float64: true,
            buffer_int64_atomics: true,
            shared_int64_atomics: true,
            float32_atomic_add: true,
            float64_atomic_add: true,
            explicit_shared_layout: true,
            integer_dot_product: true,
            subgroup_clock: true,
            device_clock: true,
            singles: Floats::IEEE,
            doubles: Floats::IEEE,
        },
    };
}

/// Optional device features. A kernel that cannot do without a missing one fails to translate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Features {
    /// It decides which [quirks](crate::simt::Quirk) are worked around.
    pub driver: Driver,
    /// From `shaderMaximalReconvergence` and `shaderSubgroupUniformControlFlow`.
    pub reconvergence: Reconvergence,
    /// `shaderFloat16`, with results that are rounded to nearest even and keep denormals. A GPU
    /// must promise that through its float controls; lavapipe does it unasked.
    pub exact_halves: bool,
    /// `shaderFloat64`.
    pub float64: bool,
    /// `shaderBufferInt64Atomics`.
    pub buffer_int64_atomics: bool,
    /// `shaderSharedInt64Atomics`.
    pub shared_int64_atomics: bool,
    /// `shaderBufferFloat32AtomicAdd` and `shaderSharedFloat32AtomicAdd`.
    pub float32_atomic_add: bool,
    /// `shaderBufferFloat64AtomicAdd`.
    pub float64_atomic_add: bool,
    /// `workgroupMemoryExplicitLayout` with its scalar, 8-bit and 16-bit companions.
    pub explicit_shared_layout: bool,
    /// `shaderIntegerDotProduct`.
    pub integer_dot_product: bool,
    /// `shaderSubgroupClock`.
    pub subgroup_clock: bool,
    /// `shaderDeviceClock`.
    pub device_clock: bool,
    /// Its arithmetic on `F32`.
    pub singles: Floats,
    /// Its arithmetic on `F64`.
    pub doubles: Floats,
}

impl Features {
    pub(super) fn floats(&self, ty: Type) -> &Floats {
        match ty {
            Type::F64 => &self.doubles,
            _ => &self.singles,
        }
    }
}

/// A device's arithmetic on floats of one width. The default is the least that Vulkan promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Floats {
    /// Shaders may ask for `SignedZeroInfNanPreserve`.
    pub preserves_specials: bool,
    /// Shaders may ask for `RoundingModeRTE`.
    pub rounds_to_nearest: bool,
    /// The request is `DenormPreserve`. Where this is lacking, the shader's own code keeps them.
    pub keeps_denormals: Support,
    /// The request is `DenormFlushToZero`. Where this is lacking, the shader's own code flushes.
    pub flushes_denormals: Support,
    /// Its `Fma` flushes denormals even in a shader that otherwise keeps them.
    pub fma_flushes: bool,
    pub division: Division,
    /// It was seen to round an `Fma` twice, or not to nearest.
    pub is_inexact: bool,
}

impl Floats {
    /// That of a device with every float control.
    pub const IEEE: Floats = Floats {
        preserves_specials: true,
        rounds_to_nearest: true,
        keeps_denormals: Support::OnRequest,
        flushes_denormals: Support::OnRequest,
        fma_flushes: false,
        division: Division::Approximate,
        is_inexact: false,
    };

    /// Whether denormals are kept with no code of the shader's own.
    pub fn keeps_denormals_natively(&self) -> bool {
        self.keeps_denormals != Support::Lacking && !self.fma_flushes
    }
}

/// Whether a device treats denormals in some way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Support {
    #[default]
    Lacking,
    /// Without the execution mode for this width.
    ByDefault,
    /// In a shader that has the execution mode.
    OnRequest,
}

/// How good a device's division and square root are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Division {
    /// Within Vulkan's bounds. A result is refined, and then compared with its neighbours.
    #[default]
    Approximate,
    /// Refining its estimates is known to give the nearest result, and `RoundingModeRTE` makes its
    /// division do so.
    Refinable,
    /// Correctly rounded.
    Exact,
}

/// A compute shader whose entry point is `main`. It uses no descriptor set, and one of its
/// workgroups is one workgroup of the kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shader {
    /// The SPIR-V module.
    pub words: Vec<u32>,
    /// The module's local size, which need not be the kernel's workgroup size.
    pub local_size: [u32; 3],
    /// How work-items map to invocations.
    pub lowering: Lowering,
    /// What to push before each dispatch.
    pub push_constants: Vec<PushConstant>,
    /// The size of the pushed range: a multiple of four, possibly zero.
    pub push_constant_bytes: u32,
    /// What [`Input::SpillBuffer`] must hold for each workgroup of one dispatch; often zero.
    pub spill_bytes_per_workgroup: u64,
    pub selection: Selection,
}

impl AsRef<Selection> for Shader {
    fn as_ref(&self) -> &Selection {
        &self.selection
    }
}

impl Shader {
    /// The module, as SPIR-V assembly.
    pub fn disassemble(&self) -> String {
        match rspirv::dr::load_words(&self.words) {
            Ok(module) => module.disassemble(),
            Err(error) => format!("; unreadable: {error}"),
        }
    }
}

/// One field of the push constant range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PushConstant {
    /// Its byte offset in the range, aligned to its size.
    pub offset: u32,
    /// What it holds, in [`Input::size`] bytes.
    pub input: Input,
}
