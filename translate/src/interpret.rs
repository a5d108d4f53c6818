//! The reference interpreter: slow, safe, and a direct reading of the IR's definition.
//!
//! It runs a function before or after optimisation. Workgroups run one after another, in
//! ascending order; the waves of one take turns at barriers and sleeps.

mod matrix;
mod memory;
mod wave;

pub use memory::Memory;
pub(crate) use wave::combine;

use crate::assertion::Status;
use crate::ir::{Function, KernelFacts, Space, Trap};
use crate::lower::Abilities;
use crate::{Assumptions, Context, Error, Mode, SourceMap, Target, simt};
use wave::{Pause, Wave, Workgroup};

/// The private memory of a lane, beyond the static part, in a kernel with a dynamic stack.
const DYNAMIC_STACK_SIZE: u32 = 16 * 1024;

/// The target whose code is the IR itself, with every optional operation spelt out.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Interpreter {
    WholeWaves,
    /// If no lane needs another, each becomes a wave of its own.
    LaneByLane,
}

impl Target for Interpreter {
    type Launch = Assumptions;
    type Code = Function;

    fn configure(
        &self,
        _: &KernelFacts,
        assumptions: &Assumptions,
        _: Mode,
    ) -> Result<(Assumptions, Abilities), Error> {
        Ok((*assumptions, Abilities::default()))
    }

    fn generate(&self, cx: &mut Context, _: &Assumptions) -> Result<(Function, SourceMap), Error> {
        if *self == Interpreter::LaneByLane && !cx.function().needs_other_lanes {
            simt::branch_per_lane(cx);
            cx.edit_instructions().facts.wave_size = 1;
        }
        Ok((cx.function().clone(), SourceMap::default()))
    }
}

/// One dispatch of a kernel.
#[derive(Clone, Debug, Default)]
pub struct Dispatch {
    /// In threads. The last workgroup on an axis may be partial.
    pub grid_size: [u32; 3],
    pub workgroup_size: [u32; 3],
    pub dynamic_shared_size: u32,
    pub kernarg_address: u64,
    pub image_base: u64,
    pub link_table: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error(
        "the instruction at {origin:#x} touches {space:?} address {address:#x}, which is not mapped"
    )]
    Address {
        space: Space,
        address: u64,
        origin: u32,
    },
    #[error("the kernel {0}")]
    Trap(Trap),
}

/// Runs `function` over the whole grid.
pub fn run(function: &Function, dispatch: &Dispatch, memory: &mut Memory) -> Result<(), Fault> {
    run_beside(function, dispatch, memory, &mut |_| {})
}

/// As [`run`], giving the `host` a turn whenever a wave could be waiting for it.
pub(crate) fn run_beside(
    function: &Function,
    dispatch: &Dispatch,
    memory: &mut Memory,
    host: &mut dyn FnMut(&mut Memory),
) -> Result<(), Fault> {
    let facts = &function.facts;
    let shared_size = facts.shared_size + dispatch.dynamic_shared_size;
    let private_size = facts.private_size
        + if facts.dynamic_stack {
            DYNAMIC_STACK_SIZE
        } else {
            0
        };
    let packet_address = memory.allocate(&packet(dispatch, private_size, shared_size));
    let status_address = memory.allocate(&[0; size_of::<Status>()]);
    let [count_x, count_y, count_z] = std::array::from_fn(|axis| {
        dispatch.grid_size[axis].div_ceil(dispatch.workgroup_size[axis].max(1))
    });
    let ids = (0..count_z)
        .flat_map(|z| (0..count_y).flat_map(move |y| (0..count_x).map(move |x| [x, y, z])));
    for id in ids {
        let size: [u32; 3] = std::array::from_fn(|axis| {
            let full = dispatch.workgroup_size[axis];
            full.min(dispatch.grid_size[axis] - id[axis] * full)
        });
        let wave_count = size.iter().product::<u32>().div_ceil(facts.wave_size);
        let waves = (0..wave_count)
            .map(|index| Wave::new(function, index, private_size))
            .collect();
        let shared = vec![0; facts.shared_allocation(dispatch.dynamic_shared_size) as usize];
        run_workgroup(
            waves,
            &mut Workgroup {
                dispatch,
                packet_address,
                status_address,
                id,
                size,
                shared,
                memory,
                clock: 0,
            },
            host,
        )?;
    }
    Ok(())
}

fn run_workgroup(
    mut running: Vec<Wave<'_>>,
    workgroup: &mut Workgroup<'_>,
    host: &mut dyn FnMut(&mut Memory),
) -> Result<(), Fault> {
    let mut at_barrier = Vec::new();
    while !running.is_empty() {
        for mut wave in std::mem::take(&mut running) {
            match wave.resume(workgroup)? {
                Pause::Barrier => at_barrier.push(wave),
                Pause::Yield => running.push(wave),
                Pause::Ended => {}
            }
        }
        host(workgroup.memory);
        if running.is_empty() {
            running = std::mem::take(&mut at_barrier);
        }
    }
    Ok(())
}

/// The fields of an AQL dispatch packet that kernels read.
fn packet(dispatch: &Dispatch, private_size: u32, shared_size: u32) -> Vec<u8> {
    let [x, y, z] = dispatch.workgroup_size;
    let [grid_x, grid_y, grid_z] = dispatch.grid_size;
    let dimensions = 3 << 16;
    let words = [
        dimensions,
        x | y << 16,
        z,
        grid_x,
        grid_y,
        grid_z,
        private_size,
        shared_size,
    ];
    let mut bytes: Vec<u8> = words.into_iter().flat_map(u32::to_le_bytes).collect();
    bytes.resize(64, 0);
    bytes[40..48].copy_from_slice(&dispatch.kernarg_address.to_le_bytes());
    bytes
}
