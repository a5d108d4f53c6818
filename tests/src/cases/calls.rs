//! Calls between device functions, calls to the host, and kernels that fail.

use anyhow::{Result, bail};
use ironstone_core::{DeviceKind, Error, Features, Grid};

use crate::check::{random_words, same};
use crate::program::{Program, program};
use crate::rig::{launch_of, submit};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program = program!("calls.hip", "");
pub(super) const CALLBACKS: Program = program!("callbacks.hip", "");

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(nested_calls),
        case!(recursion),
        case!(function_pointers),
        case!(into_another_object),
        case!(virtual_calls),
        case!(shared_in_callee),
        case!(host_call).needs(Features::HOST_ATOMICS),
        case!(trap),
        // Elsewhere a stray store could harm other programs, or the driver.
        case!(wild_pointer)
            .needs(Features::PAGEABLE_ACCESS)
            .only_if(|info| info.kind == DeviceKind::Cpu),
    ]
}

fn elementwise(rig: &Rig, name: &str, reference: impl Fn(u32) -> u32) -> Result<()> {
    let inputs = random_words(192);
    same(
        &rig.map(&PROGRAM, name, 96, &inputs)?,
        inputs.iter().copied().map(reference),
    )
}

fn mix(cell: u32, x: u32) -> u32 {
    cell.wrapping_mul(31).wrapping_add(x)
}

fn mix_twice(x: u32) -> u32 {
    if x & 4 != 0 {
        mix(mix(x, 1), x >> 5)
    } else {
        mix(x, 1)
    }
}

fn nested_calls(rig: &Rig) -> Result<()> {
    elementwise(rig, "nested_calls", |x| {
        mix(if x & 1 != 0 { mix_twice(x) } else { 3 }, mix_twice(!x))
    })
}

fn recursion(rig: &Rig) -> Result<()> {
    elementwise(rig, "recursion", |x| {
        [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55][x as usize % 11]
    })
}

fn function_pointers(rig: &Rig) -> Result<()> {
    elementwise(rig, "function_pointers", |x| {
        [x << 1, !x, mix_twice(x)][x as usize % 3]
    })
}

/// The second copy of the callbacks is loaded after the kernel's first launch, and has its own data.
fn into_another_object(rig: &Rig) -> Result<()> {
    let (kernel, inputs) = (rig.kernel(&PROGRAM, "call_back")?, random_words(96));
    let mut modules = Vec::new();
    for bias in [7u32, 9] {
        let module = modules.push_mut(rig.load(&CALLBACKS)?);
        let set_bias = module.function("set_callback_bias")?;
        rig.launch(&set_bias, Grid::linear(1, 1), &[&bias])?;
        let (callbacks, _) = module.variable("callbacks")?;
        let (input, out) = (rig.upload(&inputs)?, rig.output::<u32>(96)?);
        rig.launch(&kernel, Grid::linear(96, 96), &[&input, &out, &callbacks])?;
        let reference = |&x: &u32| x.wrapping_add(bias).wrapping_mul(1 + 2 * (x & 1));
        same(&rig.read(&out)?, inputs.iter().map(reference))?;
    }
    Ok(())
}

fn virtual_calls(rig: &Rig) -> Result<()> {
    elementwise(rig, "virtual_calls", |x| (x >> 20).pow(2) >> (x & 1))
}

fn shared_in_callee(rig: &Rig) -> Result<()> {
    let inputs = random_words(128);
    let reference = |id: usize| inputs[id ^ 1].wrapping_add(inputs[id ^ 2].wrapping_mul(3));
    for name in ["shared_in_callee", "shared_in_callee_too"] {
        let (input, out) = (rig.upload(&inputs)?, rig.output::<u32>(128)?);
        let kernel = rig.kernel(&PROGRAM, name)?;
        let mut launch = launch_of(&kernel, Grid::linear(128, 64), &[&input, &out])?;
        launch.add_shared_memory(4 * 64)?;
        submit(rig.stream()?, launch)?;
        same(&rig.read(&out)?, (0..128).map(reference))?;
    }
    Ok(())
}

fn host_call(rig: &Rig) -> Result<()> {
    let mut widths = [0u32; 80];
    (widths[3], widths[70]) = (1, 2);
    same(&rig.map(&PROGRAM, "host_call", 40, &widths)?, widths)
}

/// Checks that `failure` is the expected error, and that other queues still work.
fn fails(rig: &Rig, failure: Result<()>, is_expected: fn(&Error) -> bool) -> Result<()> {
    match failure {
        Err(error) if error.downcast_ref().is_some_and(is_expected) => {}
        other => bail!("the launch ended with {other:?}"),
    }
    nested_calls(&rig.afresh()?)
}

fn trap(rig: &Rig) -> Result<()> {
    let inputs: Vec<u32> = (0..128).collect();
    let outcome = rig.afresh()?.map::<u32, u32>(&PROGRAM, "trap", 64, &inputs);
    fails(rig, outcome.map(drop), |error| {
        matches!(error, Error::Trap(_))
    })
}

fn wild_pointer(rig: &Rig) -> Result<()> {
    let doomed = rig.afresh()?;
    let launched = doomed.launch(
        &doomed.kernel(&PROGRAM, "store")?,
        Grid::linear(64, 64),
        &[&16u64],
    );
    let outcome = launched.and_then(|()| Ok(doomed.stream()?.synchronize()?));
    fails(rig, outcome, |error| matches!(error, Error::MemoryFault(_)))
}
