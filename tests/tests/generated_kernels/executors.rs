//! The ways to run a generated kernel.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use ironstone::Selector;
use ironstone_core::{
    Context, Grid, Launch, MemoryKind, Module, Operation, Priority, Stream, Transfer,
};
use ironstone_translate::interpret::{self, Dispatch, Interpreter, Memory};
use ironstone_translate::ir::Function;
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::{Assumptions, Mode, translate};

use crate::batch::{Batch, Case, PerAllocation, Run};

/// Interprets the IR as lifted, as optimised, and one lane at a time where that is claimed to be equal.
pub fn interpreter(batch: &Batch, case: &Case) -> Result<()> {
    let code = KernelCode::new(&batch.object, &case.name)?;
    interpret_and_check(&lift(&code)?, batch, case).context("as lifted")?;
    let assumptions = Assumptions {
        workgroup_size: Some(case.workgroup()),
        ..Default::default()
    };
    for target in [Interpreter::WholeWaves, Interpreter::LaneByLane] {
        let function = translate(&code, &target, &assumptions, Mode::Optimised)?.code;
        interpret_and_check(&function, batch, case).with_context(|| format!("{target:?}"))?;
        if function.needs_other_lanes {
            break;
        }
    }
    Ok(())
}

fn interpret_and_check(function: &Function, batch: &Batch, case: &Case) -> Result<()> {
    let mut image = vec![0; batch.object.image_size() as usize];
    for segment in batch.object.segments() {
        let bytes = batch.object.bytes_at(segment.address).unwrap_or_default();
        image[segment.address as usize..][..bytes.len()].copy_from_slice(bytes);
    }
    let [width, height, _] = case.workgroup();
    for run in &case.runs {
        let mut memory = Memory::default();
        let addresses = run.initial.each_ref().map(|bytes| memory.allocate(bytes));
        let mut arguments = run.arguments(addresses, memory.allocate(&run.table(addresses)));
        arguments.resize(arguments.len() + function.facts.kernarg_size as usize, 0);
        let dispatch = Dispatch {
            grid_size: [width * case.groups(), height, 1],
            workgroup_size: case.workgroup(),
            dynamic_shared_size: 0,
            kernarg_address: memory.allocate(&arguments),
            image_base: memory.allocate(&image),
            link_table: 0,
        };
        interpret::run(function, &dispatch, &mut memory)?;
        let mut results = run.initial.clone();
        for (result, address) in results.iter_mut().zip(addresses) {
            let bytes = memory.bytes(address, result.len());
            result.copy_from_slice(bytes.context("an allocation is gone")?);
        }
        run.check(&results)?;
    }
    Ok(())
}

pub fn open(selector: &str) -> Result<Arc<Context>> {
    Ok(selector.parse::<Selector>()?.open(None)?.swap_remove(0))
}

pub fn device(context: &Arc<Context>, batch: &Batch, case: &Case) -> Result<()> {
    let function = Module::load(context, &batch.object)?.function(&case.name)?;
    let stream = Stream::new(context, Priority::Normal)?;
    for run in &case.runs {
        let grid = Grid::of_work_groups([case.groups(), 1, 1], case.workgroup());
        launch_and_check(context, &stream, Launch::new(function.clone(), grid)?, run)?;
    }
    Ok(())
}

fn launch_and_check(
    context: &Arc<Context>,
    stream: &Stream,
    mut launch: Launch,
    run: &Run,
) -> Result<()> {
    // SAFETY: `run` waits, and the buffers outlive it. The kernel stays inside its allocations.
    let perform = |operation: Operation| unsafe { stream.run(&operation) };
    let mut allocations = Vec::new();
    let mut upload = |bytes: &[u8]| -> Result<u64> {
        let allocation = context.allocate(bytes.len() as u64, MemoryKind::Device)?;
        let address = allocation.address();
        perform(Transfer::linear(address, bytes.as_ptr() as u64, bytes.len() as u64).into())?;
        allocations.push(allocation);
        Ok(address)
    };
    let mut addresses = PerAllocation::default();
    for (address, bytes) in addresses.iter_mut().zip(&run.initial) {
        *address = upload(bytes)?;
    }
    let arguments = run.arguments(addresses, upload(&run.table(addresses))?);
    for (to, from) in launch.arguments_mut().iter_mut().zip(arguments) {
        *to = from;
    }
    perform(launch.into())?;
    let mut results = run.initial.clone();
    for (result, address) in results.iter_mut().zip(addresses) {
        perform(Transfer::linear(result.as_mut_ptr() as u64, address, result.len() as u64).into())?;
    }
    run.check(&results)
}
