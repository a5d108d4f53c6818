//! Generates Vulkan compute SPIR-V from the wave IR.
//!
//! A kernel whose lanes need nothing of each other runs one work-item to an invocation. Any other
//! runs one wave to a subgroup. Pointers are buffer device addresses.

mod arrays;
mod atomics;
mod counted_barriers;
mod denormals;
mod division;
mod emit;
mod float;
mod halves;
mod inputs;
mod integer;
mod interface;
mod lanes;
mod memory;
mod module;
mod opaque_values;
mod shared_bounds;
mod speculation;
mod sync;
mod uses;

pub use crate::simt::{Input, Launch};
pub use interface::{Division, Features, Floats, PushConstant, Shader, Support, Target};

use crate::ir::{Inst, KernelFacts, Op, Space, Type};
use crate::lower::Abilities;
use crate::simt::structure::Structure;
use crate::simt::{self, Quirk, Reconvergence};
use crate::{Assumptions, Context, Error, Mode, SourceMap};

impl crate::Target for Target {
    type Launch = Launch;
    type Code = Shader;

    fn configure(
        &self,
        kernel: &KernelFacts,
        launch: &Launch,
        mode: Mode,
    ) -> Result<(Assumptions, Abilities), Error> {
        let assumptions = launch.assumptions(kernel, mode)?;
        let features = &self.features;
        let abilities = Abilities {
            whole_buffer_accesses: false,
            ldexp: false,
            flushing: features.singles.flushes_denormals != Support::Lacking,
            halves: features.exact_halves && !features.driver.has(Quirk::UnfusedHalfFma),
            flushing_operations: false,
            flushing_spoils_halves: features.driver.has(Quirk::OneDenormalMode),
            matrices: None,
            byte_dot_products: features.integer_dot_product,
            rare_paths: false,
            square_roots: false,
            divergence: true,
            reconverges: features.reconvergence == Reconvergence::Maximal,
            serial_waves: features.driver.has(Quirk::SerialSubgroups),
        };
        Ok((assumptions, abilities))
    }

    fn generate(&self, cx: &mut Context, launch: &Launch) -> Result<(Shader, SourceMap), Error> {
        let function = cx.function();
        let is_too_narrow = function.needs_other_lanes
            && !(function.facts.wave_size).is_multiple_of(self.subgroup_size);
        let missing =
            (function.values()).find_map(|it| missing_feature(&function[it], &self.features));
        if let Some(what) = missing.or(is_too_narrow.then_some("subgroups no wider than its wave"))
        {
            let kernel = function.facts.name.clone();
            return Err(Error::MissingFeature { kernel, what });
        }
        let lowering = simt::place_lanes(cx, self.subgroup_size)?;
        let structure = Structure::new(cx.function())?;
        if self.features.reconvergence == Reconvergence::Workgroup
            && launch.work_items() > cx.function().facts.wave_size
            && !simt::meets_only_as_a_workgroup(cx.function(), &structure)
        {
            return Err(Error::MissingFeature {
                kernel: cx.function().facts.name.clone(),
                what: "subgroups that reconverge (VK_KHR_shader_maximal_reconvergence)",
            });
        }
        cx.remark(format_args!("is lowered as {lowering:?}, for {launch:?}"));
        Ok(emit::emit(cx, &structure, lowering, self, launch))
    }
}

fn missing_feature(inst: &Inst, features: &Features) -> Option<&'static str> {
    let has_shared_atomics = features.shared_int64_atomics
        && features.buffer_int64_atomics
        && features.explicit_shared_layout;
    match inst.op {
        _ if inst.ty == Type::F64 && !features.float64 => Some("double precision"),
        Op::Fma | Op::FDiv | Op::Sqrt if features.floats(inst.ty).is_inexact => {
            Some("a fused multiply-add that rounds to nearest")
        }
        Op::Atomic(Space::Shared, _) if inst.ty.bits() == 64 && !has_shared_atomics => {
            Some("64-bit atomics on shared memory")
        }
        Op::Atomic(..) if inst.ty.bits() == 64 && !features.buffer_int64_atomics => {
            Some("64-bit atomics")
        }
        Op::Clock if !features.subgroup_clock && !features.device_clock => Some("a shader clock"),
        _ => None,
    }
}
