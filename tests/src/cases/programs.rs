//! Building and loading programs, and what their kernels report. These need no queue.

use anyhow::{Result, ensure};
use ironstone_code_object::{AddressSpace, ArgumentKind};
use ironstone_core::{DeviceKind, Error, Grid, Launch, MemoryKind, Module};

use crate::program::{Program, program};
use crate::{Case, Rig, Variant};

pub(super) const PROGRAM: Program = program!("programs.cl", "-cl-kernel-arg-info");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(every_program_loads).only_if(|_| true),
        case!(kernel_queries).only_if(|_| true),
        case!(missing_names).only_if(|_| true),
        case!(foreign_isa).only_if(|_| true),
        case!(invalid_launches).only_if(|_| true),
        case!(nothing_runs).only_if(|info| info.kind == DeviceKind::Offline),
    ]
}

fn every_program_loads(rig: &Rig) -> Result<()> {
    let has_images = rig.target()?.processor().has_images();
    let of_images = super::IMAGE_PROGRAMS.into_iter().filter(|_| has_images);
    for program in super::PROGRAMS.into_iter().chain(of_images) {
        let module = rig.load(program)?;
        ensure!(
            module.code_object().kernel_names().len() > 0,
            "{} has no kernel",
            program.name
        );
        for (name, function) in module.code_object().kernel_names().zip(module.functions()) {
            ensure!(function?.metadata().name == name);
        }
    }
    Ok(())
}

fn kernel_queries(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "described")?;
    let (info, metadata) = (kernel.work_group_info(), kernel.metadata());
    ensure!(
        info.required_size == Some([16, 4, 1]) && info.size_hint == Some([16, 4, 1]),
        "{info:?}"
    );
    ensure!(
        info.max_size == 64 && info.wave_size == rig.context.info().wave_size,
        "{info:?}"
    );
    ensure!(
        info.shared_memory_size == 1200 && info.private_size >= 400,
        "{info:?}"
    );
    ensure!(info.used_sgprs > 0 && info.used_vgprs > 0, "{info:?}");
    ensure!(metadata.vec_type_hint.as_deref() == Some("float4"));

    let [input, spare, count, _] = metadata.arguments.as_slice() else {
        anyhow::bail!("the arguments are {:?}", metadata.arguments);
    };
    ensure!(
        input.name.as_deref() == Some("in") && input.type_name.as_deref() == Some("float*"),
        "{input:?}"
    );
    ensure!(
        input.is_const && input.is_restrict && input.address_space == Some(AddressSpace::Global),
        "{input:?}"
    );
    ensure!(
        spare.kind == ArgumentKind::DynamicSharedPointer,
        "{spare:?}"
    );
    ensure!(
        (count.kind, count.offset, count.size) == (ArgumentKind::ByValue, 12, 4),
        "{count:?}"
    );
    Ok(())
}

fn missing_names(rig: &Rig) -> Result<()> {
    let module = rig.load(&PROGRAM)?;
    ensure!(matches!(
        module.function("describe"),
        Err(Error::SymbolNotFound(_))
    ));
    ensure!(matches!(
        module.variable("described"),
        Err(Error::SymbolNotFound(_))
    ));
    Ok(())
}

fn foreign_isa(rig: &Rig) -> Result<()> {
    let runs = |isa: &str| rig.context.info().isas.iter().any(|name| name == isa);
    let foreign = if runs("gfx701") { "gfx803" } else { "gfx701" };
    let object = PROGRAM.build(foreign.parse()?, Variant::Usual, rig.prebuilt.as_deref())?;
    let error = Module::load(&rig.context, &object).err();
    ensure!(
        matches!(&error, Some(Error::NoCodeForDevice { held, .. }) if held == &[foreign]),
        "{error:?}"
    );
    rig.load(&PROGRAM).map(drop)
}

fn invalid_launches(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "described")?;
    let launch = |count, size| Launch::new(kernel.clone(), Grid::of_work_groups(count, size));
    ensure!(matches!(
        launch([1; 3], [8, 8, 1]),
        Err(Error::InvalidWorkGroupSize(_))
    ));
    ensure!(matches!(
        launch([0, 1, 1], [16, 4, 1]),
        Err(Error::InvalidGridSize(_))
    ));
    ensure!(matches!(
        launch([1 << 28, 1, 1], [16, 4, 1]),
        Err(Error::InvalidGridSize(_))
    ));
    let mut valid = launch([1; 3], [16, 4, 1])?;
    ensure!(valid.set_argument(2, &[0; 8]).is_err() && valid.set_argument(4, &[0; 4]).is_err());
    ensure!(matches!(
        valid.set_shared_argument(1, 1 << 20),
        Err(Error::OutOfResources(_))
    ));
    Ok(())
}

fn nothing_runs(rig: &Rig) -> Result<()> {
    let allocation = rig.context.allocate(64, MemoryKind::Device).err();
    ensure!(
        matches!(allocation, Some(Error::NotSupported(_))),
        "{allocation:?}"
    );
    ensure!(matches!(rig.new_stream(), Err(Error::NotSupported(_))));
    Ok(())
}
