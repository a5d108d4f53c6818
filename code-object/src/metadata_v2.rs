//! The YAML metadata of code object v2, read into the same [`Kernel`] as later versions.

use serde::Deserialize;
use serde::de::value::{Error as ValueError, StrDeserializer};

use crate::error::{Result, malformed, within_limit};
use crate::metadata::{Description, Index, IndexedKernel};
use crate::{Argument, Kernel};

const MAX_SIZE: u64 = 16 << 20;
/// The YAML parser is slow on deep nesting, and the metadata's flow sequences are flat.
const MAX_OPEN_BRACKETS: usize = 64;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Document {
    printf: Vec<String>,
    kernels: Vec<KernelV2>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct KernelV2 {
    name: String,
    language: Option<String>,
    attrs: Attributes,
    args: Vec<ArgumentV2>,
    code_props: Properties,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Attributes {
    reqd_work_group_size: Option<[u32; 3]>,
    work_group_size_hint: Option<[u32; 3]>,
    vec_type_hint: Option<String>,
    runtime_handle: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Properties {
    kernarg_segment_size: u32,
    kernarg_segment_align: u32,
    group_segment_fixed_size: u32,
    private_segment_fixed_size: u32,
    max_flat_work_group_size: u32,
    is_dynamic_call_stack: bool,
    #[serde(rename = "NumSGPRs")]
    sgprs: u32,
    #[serde(rename = "NumVGPRs")]
    vgprs: u32,
    #[serde(rename = "NumSpilledSGPRs")]
    spilled_sgprs: u32,
    #[serde(rename = "NumSpilledVGPRs")]
    spilled_vgprs: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ArgumentV2 {
    name: Option<String>,
    type_name: Option<String>,
    size: u32,
    align: u32,
    value_kind: String,
    pointee_align: Option<u32>,
    addr_space_qual: String,
    acc_qual: String,
    actual_acc_qual: String,
    is_const: bool,
    is_restrict: bool,
    is_volatile: bool,
    is_pipe: bool,
}

pub(crate) fn read(note: &[u8]) -> Result<Index> {
    within_limit("the size of v2 metadata", note.len() as u64, MAX_SIZE)?;
    let text = str::from_utf8(note)
        .map_err(malformed)?
        .trim_end_matches('\0');
    let depth = text.bytes().try_fold(0usize, |depth, byte| match byte {
        b'[' | b'{' => (depth < MAX_OPEN_BRACKETS).then_some(depth + 1),
        b']' | b'}' => Some(depth.saturating_sub(1)),
        _ => Some(depth),
    });
    depth.ok_or_else(|| malformed("the metadata nests too deeply"))?;
    let document: Document = serde_norway::from_str(text).map_err(malformed)?;
    let indexed = |kernel: KernelV2| {
        Ok(IndexedKernel {
            name: kernel.name.clone(),
            has_runtime_handle: kernel.attrs.runtime_handle.is_some(),
            description: Description::Decoded(Box::new(kernel.convert()?)),
        })
    };
    Ok(Index {
        kernels: document
            .kernels
            .into_iter()
            .map(indexed)
            .collect::<Result<_>>()?,
        printf_formats: document.printf,
    })
}

impl KernelV2 {
    fn convert(self) -> Result<Kernel> {
        let mut end = 0u32;
        // Offsets are not stated: each argument follows the last, at its own alignment.
        let place = |argument: ArgumentV2| {
            let offset = end.checked_next_multiple_of(argument.align.max(1));
            let next = offset.and_then(|offset| offset.checked_add(argument.size));
            end = next.ok_or_else(|| malformed("the arguments are too large"))?;
            Ok(Argument {
                offset: end - argument.size,
                size: argument.size,
                kind: enumerator(&argument.value_kind)
                    .ok_or_else(|| malformed("an argument has no kind"))?,
                name: argument.name,
                type_name: argument.type_name,
                address_space: enumerator(&argument.addr_space_qual),
                pointee_align: argument.pointee_align,
                access: enumerator(&argument.acc_qual),
                actual_access: enumerator(&argument.actual_acc_qual),
                is_const: argument.is_const,
                is_restrict: argument.is_restrict,
                is_volatile: argument.is_volatile,
                is_pipe: argument.is_pipe,
            })
        };
        let (attributes, properties) = (self.attrs, self.code_props);
        Ok(Kernel {
            arguments: self.args.into_iter().map(place).collect::<Result<_>>()?,
            // The kernel's own symbol marks its descriptor, which its code follows.
            symbol: self.name.clone(),
            name: self.name,
            language: self.language,
            kernarg_segment_size: properties.kernarg_segment_size,
            kernarg_segment_align: properties.kernarg_segment_align,
            group_segment_fixed_size: properties.group_segment_fixed_size,
            private_segment_fixed_size: properties.private_segment_fixed_size,
            uses_dynamic_stack: properties.is_dynamic_call_stack,
            sgpr_count: properties.sgprs,
            vgpr_count: properties.vgprs,
            sgpr_spill_count: properties.spilled_sgprs,
            vgpr_spill_count: properties.spilled_vgprs,
            max_flat_workgroup_size: properties.max_flat_work_group_size,
            required_workgroup_size: attributes.reqd_work_group_size,
            workgroup_size_hint: attributes.work_group_size_hint,
            vec_type_hint: attributes.vec_type_hint,
            runtime_handle: attributes.runtime_handle,
            ..Kernel::default()
        })
    }
}

/// v2 writes `GlobalBuffer` where later versions write `global_buffer`.
fn enumerator<T: for<'de> Deserialize<'de>>(name: &str) -> Option<T> {
    let mut snake = String::new();
    for letter in name.replace("MultiGrid", "Multigrid").chars() {
        if letter.is_ascii_uppercase() && !snake.is_empty() {
            snake.push('_');
        }
        snake.push(letter.to_ascii_lowercase());
    }
    let named = (!snake.is_empty()).then(|| StrDeserializer::<ValueError>::new(&snake));
    T::deserialize(named?).ok()
}
