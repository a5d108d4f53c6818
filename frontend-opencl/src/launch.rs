//! Running kernels (section 5.10).

use std::sync::Arc;

use ironstone_core::{Function, Grid, Launch};
use opencl_sys::*;

use crate::error::{Result, require};
use crate::icd::{Id, In, Out, Ref};
use crate::image;
use crate::kernel::{Argument, Kernel};
use crate::queue::{Command, Queue};

/// Past this, a larger workgroup gains nothing.
const LARGEST_CHOSEN_GROUP: u32 = 256;

pub(crate) fn range(
    queue: Id<Queue>,
    kernel: Id<Kernel>,
    dimensions: u32,
    offset: In<usize>,
    global: In<usize>,
    local: In<usize>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = Command::new(
        CL_COMMAND_NDRANGE_KERNEL,
        queue,
        wait_count,
        wait_list,
        event,
    )?;
    let item_limit = command.queue.device.info().max_work_group_size;
    submit(command, kernel, |function| {
        let Some((size, offset)) = size_and_offset(dimensions, &global, &offset)? else {
            return Ok(None);
        };
        let work_group = match axes(&local, dimensions, 1) {
            Some(local) if local.iter().any(|&items| items > item_limit.into()) => {
                return Err(CL_INVALID_WORK_ITEM_SIZE);
            }
            Some(local) => local.map(|items| items as u32),
            None => default_work_group(function, size),
        };
        Ok(Some(Grid {
            dimensions: dimensions as u8,
            size,
            work_group,
            offset,
        }))
    })
}

/// The application's values, and `rest` on the axes past them.
fn axes(given: &In<usize>, dimensions: u32, rest: u64) -> Option<[u64; 3]> {
    let given = given.slice(dimensions as usize)?;
    Some(std::array::from_fn(|axis| {
        given.get(axis).map_or(rest, |&value| value as u64)
    }))
}

/// `None` for a range with no work-items.
fn size_and_offset(
    dimensions: u32,
    global: &In<usize>,
    offset: &In<usize>,
) -> Result<Option<([u64; 3], [u64; 3])>> {
    require((1..=3).contains(&dimensions), CL_INVALID_WORK_DIMENSION)?;
    let Some(size) = axes(global, dimensions, 1).filter(|size| !size.contains(&0)) else {
        return Ok(None);
    };
    let offset = axes(offset, dimensions, 0).unwrap_or_default();
    require(
        (0..3).all(|axis| offset[axis].checked_add(size[axis]).is_some()),
        CL_INVALID_GLOBAL_OFFSET,
    )?;
    Ok(Some((size, offset)))
}

fn function_in<'a>(kernel: &'a Kernel, queue: &Queue) -> Result<&'a Arc<Function>> {
    require(kernel.program.context == queue.context, CL_INVALID_CONTEXT)?;
    kernel
        .function_on(&queue.device)
        .ok_or(CL_INVALID_PROGRAM_EXECUTABLE)
}

fn require_arguments(kernel: &Kernel) -> Result {
    let is_unset = |argument: &Argument| matches!(argument, Argument::Unset);
    require(
        !kernel.arguments.lock().iter().any(is_unset),
        CL_INVALID_KERNEL_ARGS,
    )
}

/// From `cl_khr_suggested_local_work_size`: the size that a launch with none would take.
pub(crate) fn suggest_work_group(
    queue: Id<Queue>,
    kernel: Id<Kernel>,
    dimensions: u32,
    offset: In<usize>,
    global: In<usize>,
    local: Out<usize>,
) -> Result {
    let (queue, kernel) = (queue.on_host()?, kernel.get()?);
    let function = function_in(&kernel, &queue)?;
    require_arguments(&kernel)?;
    let (size, _) =
        size_and_offset(dimensions, &global, &offset)?.ok_or(CL_INVALID_GLOBAL_WORK_SIZE)?;
    require(!local.is_null(), CL_INVALID_VALUE)?;
    let group = default_work_group(function, size).map(|items| items as usize);
    local.set_all(group.into_iter().take(dimensions as usize));
    Ok(())
}

pub(crate) fn task(
    queue: Id<Queue>,
    kernel: Id<Kernel>,
    wait_count: u32,
    wait_list: In<cl_event>,
    event: Out<cl_event>,
) -> Result {
    let command = Command::new(CL_COMMAND_TASK, queue, wait_count, wait_list, event)?;
    submit(command, kernel, |_| Ok(Some(Grid::linear(1, 1))))
}

/// `grid` gives `None` for a range with no work-items, which only takes its turn in the queue.
fn submit(
    mut command: Command,
    kernel: Id<Kernel>,
    grid: impl FnOnce(&Function) -> Result<Option<Grid>>,
) -> Result {
    let kernel = kernel.get()?;
    let context = &kernel.program.context;
    let function = function_in(&kernel, &command.queue)?;
    let Some(grid) = grid(function)? else {
        require_arguments(&kernel)?;
        return command.submit_marker(false);
    };
    let mut launch = Launch::new(function.clone(), grid).map_err(|error| context.report(error))?;
    launch.make_host_calls_optional();
    for (index, argument) in kernel.arguments.lock().iter().enumerate() {
        let set = match argument {
            Argument::Unset => return Err(CL_INVALID_KERNEL_ARGS),
            Argument::Bytes(bytes) => launch.set_argument(index, bytes),
            Argument::Shared(size) => launch.set_shared_argument(index, *size),
            Argument::Buffer(buffer) => {
                let address =
                    command.address_of(&buffer.upgrade().ok_or(CL_INVALID_MEM_OBJECT)?)?;
                launch.set_argument(index, &address.to_le_bytes())
            }
            Argument::Image(image) => {
                let image = image.upgrade().ok_or(CL_INVALID_MEM_OBJECT)?;
                launch.set_argument(index, &image::argument(&mut command, &image)?.to_le_bytes())
            }
            Argument::Sampler(sampler) => {
                launch.set_argument(index, &sampler.argument(&command.queue)?.to_le_bytes())
            }
            Argument::Queue(queue) => {
                let is_here = |queue: &Ref<Queue>| {
                    queue.context == *context && queue.device == command.queue.device
                };
                let queue = queue.upgrade().filter(is_here);
                let commands = queue.as_ref().and_then(|queue| queue.on_device());
                let address = commands.ok_or(CL_INVALID_DEVICE_QUEUE)?.address();
                launch.set_argument(index, &address.to_le_bytes())
            }
        };
        set.map_err(|error| context.report(error))?;
    }
    let queue = &command.queue;
    let operation = if kernel.uses_device_queue && queue.device.has_queues() {
        let module = kernel
            .program
            .module(kernel.program.index_of(&queue.device)?);
        let module = module.ok_or(CL_INVALID_PROGRAM_EXECUTABLE)?;
        context.device_queues[queue.device_index]
            .with_children(&queue.device, module, launch)
            .map_err(|error| context.report(error))?
    } else {
        launch.into()
    };
    // SAFETY: the buffers were noted, and what else the kernel reaches is the application's concern.
    unsafe { command.submit(&operation, false) }
}

fn default_work_group(function: &Function, size: [u64; 3]) -> [u32; 3] {
    let info = function.work_group_info();
    info.required_size.unwrap_or_else(|| {
        // Groups stay small enough for each compute unit to have two.
        let items = size
            .iter()
            .fold(1u64, |items, &axis| items.saturating_mul(axis));
        let share = items / (2 * u64::from(function.context().info().compute_units.max(1)));
        let budget = share.clamp(info.wave_size.into(), LARGEST_CHOSEN_GROUP.into()) as u32;
        divide(size, budget.min(info.max_size), info.wave_size)
    })
}

/// A workgroup of at most `budget` work-items that divides `size`, with whole waves in a row if it can.
fn divide(size: [u64; 3], mut budget: u32, wave_size: u32) -> [u32; 3] {
    let mut step = wave_size;
    size.map(|axis| {
        let largest = |step: u32| {
            (1..=budget / step)
                .rev()
                .map(|count| count * step)
                .find(|&items| axis.is_multiple_of(items.into()))
        };
        let items = largest(step).or_else(|| largest(1)).unwrap_or(1);
        (budget, step) = (budget / items, 1);
        items
    })
}

#[cfg(test)]
mod tests {
    use super::divide;

    #[test]
    fn a_chosen_group_divides_the_grid_and_prefers_whole_waves() {
        assert_eq!(divide([1 << 20, 1, 1], 256, 32), [256, 1, 1]);
        assert_eq!(divide([1200 * 4, 1, 1], 256, 32), [192, 1, 1]);
        assert_eq!(divide([1000, 1, 1], 256, 32), [250, 1, 1]);
        assert_eq!(divide([16, 1024, 7], 256, 32), [16, 16, 1]);
        assert_eq!(divide([1009, 64, 1], 256, 32), [1, 64, 1]);
    }
}
