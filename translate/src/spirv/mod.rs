//! Generates Vulkan compute SPIR-V from the wave IR.
//!
//! A kernel whose lanes need nothing of each other runs one work-item to an invocation. Any other
//! runs one wave to a subgroup. Pointers are buffer device addresses.

mod addresses;
mod atomics;
mod convergence;
mod denormals;
mod disguises;
mod emit;
mod float;
mod graph;
mod halves;
mod inputs;
mod integer;
mod interface;
mod lanes;
mod memory;
mod module;
mod ordering;
mod shared_bounds;
mod storage;
mod structure;
mod sync;
mod trips;
mod turns;
mod uses;

pub use interface::{Features, Input, Launch, Lowering, PushConstant, Shader, Target};

use crate::ir::{Function, Inst, Op, Space, Type};
use crate::opt::{self, Assumptions};
use structure::Structure;

/// The most work-items that a workgroup can have.
const MAX_WORK_ITEMS: u32 = 1024;

/// Why a kernel cannot run on a device.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(transparent)]
    Optimiser(#[from] opt::Error),
    #[error(
        "kernel {kernel} needs {what}, which this Vulkan device lacks; run it on the cpu device"
    )]
    Unsupported { kernel: String, what: &'static str },
    #[error(
        "kernel {kernel} nests loops more than {} deep, which Vulkan drivers cannot take; run it on the cpu device",
        graph::MAX_LOOP_DEPTH
    )]
    NestedTooDeep { kernel: String },
    #[error(
        "kernel {kernel} cannot run in workgroups of {size:?}; they must hold 1 to {MAX_WORK_ITEMS} work-items"
    )]
    WorkgroupSize { kernel: String, size: [u32; 3] },
}

/// Optimises a lifted kernel for `launch`, and generates its shader.
pub fn translate(
    mut function: Function,
    target: &Target,
    launch: &Launch,
) -> Result<Shader, Error> {
    let kernel = function.facts.name.clone();
    if !(1..=MAX_WORK_ITEMS).contains(&launch.work_items()) {
        return Err(Error::WorkgroupSize {
            kernel,
            size: launch.active_size,
        });
    }
    let assumptions = Assumptions {
        workgroup_size: (!launch.has_partial_groups).then_some(launch.workgroup_size),
        full_waves: launch.work_items().is_multiple_of(function.facts.wave_size),
        ids_vary: false,
    };
    let native = opt::Native {
        ldexp: false,
        flushing: !target.features.keeps_f32_denormals(),
        // lavapipe has no fused multiply-add of halves.
        halves: target.features.exact_halves && !target.features.software,
        matrices: false,
        divergence: true,
        registers: true,
        serial_waves: target.features.software,
    };
    opt::optimise_for(&mut function, &assumptions, native)?;
    let lowering = if function.needs_other_lanes {
        Lowering::WholeWave
    } else {
        Lowering::PerThread
    };
    if lowering == Lowering::PerThread {
        opt::to_single_lane(&mut function);
    }
    tracing::debug!(
        kernel,
        ?lowering,
        instructions = function.insts.len(),
        "generating SPIR-V"
    );

    let fits_subgroups = lowering == Lowering::PerThread
        || function
            .facts
            .wave_size
            .is_multiple_of(target.subgroup_size);
    let missing = function
        .insts
        .iter()
        .find_map(|inst| missing_feature(inst, &target.features));
    if let Some(what) = missing.or((!fits_subgroups).then_some("subgroups no wider than its wave"))
    {
        return Err(Error::Unsupported { kernel, what });
    }
    let structure_of = |function: &Function| {
        Structure::new(function).ok_or_else(|| Error::NestedTooDeep {
            kernel: kernel.clone(),
        })
    };
    if lowering == Lowering::WholeWave {
        let nodes = structure_of(&function)?.nodes;
        convergence::localise_votes(&mut function, &nodes, target);
    }
    Ok(emit::emit(
        &function,
        &structure_of(&function)?,
        lowering,
        target,
        launch,
    ))
}

fn missing_feature(inst: &Inst, features: &Features) -> Option<&'static str> {
    let has_shared_atomics = features.shared_int64_atomics
        && features.buffer_int64_atomics
        && features.explicit_shared_layout;
    match inst.op {
        _ if inst.ty == Type::F64 && !features.float64 => Some("double precision"),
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
