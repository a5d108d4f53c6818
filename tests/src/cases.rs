//! The cases, by subject. A module's kernels are in the source file of its name.

/// A case that is named for its function, in the group of the module that lists it.
macro_rules! case {
    ($function:ident) => {
        $crate::Case::new(module_path!(), stringify!($function), $function)
    };
}

mod builtins;
mod calls;
mod control;
mod denormals;
mod floats;
mod grids;
mod images;
mod integers;
mod lockstep;
mod memory;
mod programs;
mod streams;
mod transfers;
mod waves;
mod workgroups;

use crate::Case;
use crate::program::Program;

const IMAGE_PROGRAMS: [&Program; 2] = [&images::PROGRAM, &images::TEXTURES];

const PROGRAMS: [&Program; 14] = [
    &builtins::PROGRAM,
    &calls::PROGRAM,
    &calls::CALLBACKS,
    &control::PROGRAM,
    &denormals::PROGRAM,
    &floats::PROGRAM,
    &grids::PROGRAM,
    &integers::PROGRAM,
    &lockstep::PROGRAM,
    &memory::PROGRAM,
    &programs::PROGRAM,
    &streams::PROGRAM,
    &waves::PROGRAM,
    &workgroups::PROGRAM,
];

pub(crate) fn all() -> Vec<Case> {
    let in_opencl = [
        integers::cases(),
        floats::cases(),
        denormals::cases(),
        builtins::cases(),
        control::cases(),
        memory::cases(),
        images::cases(),
        grids::cases(),
        workgroups::cases(),
        lockstep::cases(),
    ];
    let of_waves = waves::cases().into_iter().map(Case::optimised_only);
    let from_source = of_waves.chain(calls::cases().into_iter().map(Case::source_only));
    let in_each_variant = |case: Case| {
        case.variants
            .iter()
            .map(move |&variant| Case { variant, ..case })
    };
    let of_kernels = in_opencl
        .into_iter()
        .flatten()
        .chain(from_source)
        .flat_map(in_each_variant);
    let of_the_runtime = [programs::cases(), transfers::cases(), streams::cases()];
    of_the_runtime
        .into_iter()
        .flatten()
        .chain(of_kernels)
        .collect()
}
