//! What a code object's metadata says of a kernel.

use serde::{Deserialize, Serialize};

use crate::error::malformed;
use crate::{CodeObject, KernelDescriptor, Symbol};

/// A kernel's metadata, descriptor and place in the image.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Kernel {
    /// Its place among the code object's kernels, in file order.
    #[serde(skip)]
    pub index: usize,
    /// The linkage name: mangled for HIP, without `.kd`.
    #[serde(rename = ".name")]
    pub name: String,
    /// The descriptor's symbol, `NAME.kd` from code object v3 on.
    #[serde(rename = ".symbol")]
    pub symbol: String,
    /// The arguments that the source declares, in order.
    #[serde(rename = ".args")]
    pub arguments: Vec<Argument>,
    /// The arguments that the runtime fills in. They follow the declared ones.
    #[serde(skip)]
    pub hidden_arguments: Vec<Argument>,
    /// Every argument, hidden or not, lies within this size.
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_segment_size: u32,
    /// A power of two.
    #[serde(rename = ".kernarg_segment_align")]
    pub kernarg_segment_align: u32,
    /// Static LDS for each workgroup, in bytes.
    #[serde(rename = ".group_segment_fixed_size")]
    pub group_segment_fixed_size: u32,
    /// Static scratch for each work-item, in bytes.
    #[serde(rename = ".private_segment_fixed_size")]
    pub private_segment_fixed_size: u32,
    /// Whether recursion, `alloca` or an indirect call needs scratch beyond the static size.
    #[serde(rename = ".uses_dynamic_stack")]
    pub uses_dynamic_stack: bool,
    /// 32 or 64.
    #[serde(rename = ".wavefront_size")]
    pub wavefront_size: u32,
    #[serde(rename = ".sgpr_count")]
    pub sgpr_count: u32,
    #[serde(rename = ".vgpr_count")]
    pub vgpr_count: u32,
    #[serde(rename = ".agpr_count")]
    pub agpr_count: u32,
    #[serde(rename = ".sgpr_spill_count")]
    pub sgpr_spill_count: u32,
    #[serde(rename = ".vgpr_spill_count")]
    pub vgpr_spill_count: u32,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_flat_workgroup_size: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    pub required_workgroup_size: Option<[u32; 3]>,
    #[serde(rename = ".workgroup_size_hint")]
    pub workgroup_size_hint: Option<[u32; 3]>,
    #[serde(rename = ".vec_type_hint")]
    pub vec_type_hint: Option<String>,
    /// Whether the code assumes that the grid is a multiple of the workgroup. Stated from v5 on.
    #[serde(rename = ".uniform_work_group_size", deserialize_with = "nonzero")]
    pub uniform_workgroup_size: bool,
    /// The variable that holds this kernel's handle for device-side enqueue.
    #[serde(rename = ".device_enqueue_symbol")]
    pub runtime_handle: Option<String>,
    /// `OpenCL C` for OpenCL and HIP alike in most compilers; also `HIP`, `Assembler`.
    #[serde(rename = ".language")]
    pub language: Option<String>,
    #[serde(rename = ".kind")]
    pub role: KernelRole,
    #[serde(skip)]
    pub descriptor: KernelDescriptor,
    /// The descriptor's offset from the image's base.
    #[serde(skip)]
    pub descriptor_address: u64,
    /// The first instruction's offset from the image's base.
    #[serde(skip)]
    pub entry_address: u64,
}

impl Kernel {
    /// What a runtime aligns the block of arguments to, so that no two launches share a cache line.
    pub fn argument_alignment(&self) -> u32 {
        self.kernarg_segment_align.max(128)
    }

    /// The variable of `object` that is its runtime handle, and what that must hold, given the
    /// address of its loaded descriptor.
    pub fn runtime_handle_in<'a>(
        &self,
        object: &'a CodeObject,
        descriptor: u64,
    ) -> crate::Result<(&'a Symbol, Vec<u8>)> {
        let contents = [
            &descriptor.to_le_bytes()[..],
            &self.private_segment_fixed_size.to_le_bytes(),
            &self.group_segment_fixed_size.to_le_bytes(),
        ]
        .concat();
        let variable = (self.runtime_handle.as_deref())
            .and_then(|name| object.symbol(name))
            .filter(|variable| variable.size >= contents.len() as u64)
            .ok_or_else(|| malformed(format!("kernel `{}` lacks its handle", self.name)))?;
        Ok((variable, contents))
    }
}

fn nonzero<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    u32::deserialize(deserializer).map(|value| value != 0)
}

/// When a kernel is run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum KernelRole {
    /// When the program launches it.
    #[default]
    Normal,
    /// Once, after loading: it runs the constructors of global variables.
    Init,
    /// Once, before unloading.
    Fini,
}

/// One slot of a kernel's argument block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Argument {
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    #[serde(rename = ".value_kind")]
    pub kind: ArgumentKind,
    #[serde(rename = ".name", default)]
    pub name: Option<String>,
    #[serde(rename = ".type_name", default)]
    pub type_name: Option<String>,
    #[serde(rename = ".address_space", default)]
    pub address_space: Option<AddressSpace>,
    /// The alignment that a dynamic shared pointer's memory needs.
    #[serde(rename = ".pointee_align", default)]
    pub pointee_align: Option<u32>,
    /// The declared access of an image or a pipe.
    #[serde(rename = ".access", default)]
    pub access: Option<Access>,
    /// The access that the compiler found the code to make.
    #[serde(rename = ".actual_access", default)]
    pub actual_access: Option<Access>,
    #[serde(rename = ".is_const", default)]
    pub is_const: bool,
    #[serde(rename = ".is_restrict", default)]
    pub is_restrict: bool,
    #[serde(rename = ".is_volatile", default)]
    pub is_volatile: bool,
    #[serde(rename = ".is_pipe", default)]
    pub is_pipe: bool,
}

/// What an argument holds: the metadata's `.value_kind`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize,
)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ArgumentKind {
    #[default]
    ByValue,
    GlobalBuffer,
    /// The LDS offset of a `__local` pointer argument.
    DynamicSharedPointer,
    Sampler,
    Image,
    Pipe,
    Queue,
    /// Padding.
    HiddenNone,
    HiddenGlobalOffsetX,
    HiddenGlobalOffsetY,
    HiddenGlobalOffsetZ,
    HiddenPrintfBuffer,
    HiddenHostcallBuffer,
    HiddenDefaultQueue,
    HiddenCompletionAction,
    HiddenMultigridSyncArg,
    /// The number of full workgroups on the axis.
    HiddenBlockCountX,
    HiddenBlockCountY,
    HiddenBlockCountZ,
    HiddenGroupSizeX,
    HiddenGroupSizeY,
    HiddenGroupSizeZ,
    /// The size of the last, partial workgroup on the axis, or zero.
    HiddenRemainderX,
    HiddenRemainderY,
    HiddenRemainderZ,
    HiddenGridDims,
    HiddenHeapV1,
    HiddenDynamicLdsSize,
    HiddenPrivateBase,
    HiddenSharedBase,
    HiddenQueuePtr,
    /// A hidden argument newer than this release.
    #[serde(other)]
    HiddenUnknown,
}

impl ArgumentKind {
    /// Whether the runtime fills it in.
    pub fn is_hidden(self) -> bool {
        self >= Self::HiddenNone
    }
}

/// The memory that a pointer argument points into.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AddressSpace {
    Private,
    Global,
    Constant,
    Local,
    Generic,
    Region,
}

/// How a kernel uses memory that an argument refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    ReadOnly,
    WriteOnly,
    ReadWrite,
}
