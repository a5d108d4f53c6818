//! The ways to run a generated kernel.

use std::sync::Arc;

use anyhow::{Context as _, Result};
use ironstone::Selector;
use ironstone_core::{Context, Grid, Launch, MemoryKind, Module, Priority, Stream, Transfer};
use ironstone_translate::interpret::{self, Dispatch, Interpreter, Memory};
use ironstone_translate::ir::Function;
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::{Assumptions, Mode, translate};

use crate::batch::{Batch, Case};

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
    let mut memory = Memory::default();
    let output = memory.allocate(&vec![0; case.expected.len()]);
    let mut arguments = case.arguments(memory.allocate(&batch.input), output);
    arguments.resize(arguments.len() + function.facts.kernarg_size as usize, 0);
    let dispatch = Dispatch {
        grid_size: case.grid(),
        workgroup_size: case.workgroup(),
        dynamic_shared_size: 0,
        kernarg_address: memory.allocate(&arguments),
        image_base: memory.allocate(&image),
        link_table: 0,
    };
    interpret::run(function, &dispatch, &mut memory)?;
    case.check(
        memory
            .bytes(output, case.expected.len())
            .context("the output is gone")?,
    )
}

pub fn open(selector: &str) -> Result<Arc<Context>> {
    Ok(selector.parse::<Selector>()?.open(None)?.swap_remove(0))
}

pub fn device(context: &Arc<Context>, batch: &Batch, case: &Case) -> Result<()> {
    let function = Module::load(context, &batch.object)?.function(&case.name)?;
    let stream = Stream::new(context, Priority::Normal)?;
    let mut result = vec![0u8; case.expected.len()];
    let input = context.allocate(batch.input.len() as u64, MemoryKind::Device)?;
    let output = context.allocate(result.len() as u64, MemoryKind::Device)?;
    let mut launch = Launch::new(
        function,
        Grid::of_work_groups([case.grid()[0] / case.shape[0], 1, 1], case.workgroup()),
    )?;
    let arguments = case.arguments(input.address(), output.address());
    launch.arguments_mut()[..arguments.len()].copy_from_slice(&arguments);
    let host = result.as_mut_ptr() as u64;
    let operations = [
        Transfer::linear(input.address(), batch.input.as_ptr() as u64, input.size()).into(),
        Transfer::linear(output.address(), host, output.size()).into(),
        launch.into(),
        Transfer::linear(host, output.address(), output.size()).into(),
    ];
    for operation in &operations {
        // SAFETY: `run` waits, and the buffers outlive it. The kernel stays inside its two.
        unsafe { stream.run(operation) }?;
    }
    case.check(&result)
}
