//! Generates LLVM IR that runs a kernel on the host's vector units.
//!
//! The analyses come first: `layout` deals threads to lanes, `shape` finds the values that
//! scalars can stand for, and `suspend` finds where a wave must let the others run. Then
//! `schedule` writes the loops over workgroups and waves, and `emit` the kernel inside them.

pub mod abi;
mod access;
mod arithmetic;
mod atomic;
mod bits;
mod coalesce;
mod elementary;
mod emit;
mod halves;
mod inductions;
mod layout;
mod llvm;
mod matrix;
mod memory;
mod prefetch;
mod private;
pub mod probe;
pub mod rows;
mod rules;
mod scatter;
mod schedule;
mod shape;
mod shared_bounds;
mod sink;
mod suspend;
mod values;

use crate::ir::{Function, Op, Space, waiting_loops};
use crate::opt;

/// The vector instructions of the processor that the code is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Host {
    /// Vectors of 128 bits, with no instruction of a particular processor.
    Portable,
    /// AVX2 and FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl Host {
    /// The processor that this process runs on.
    pub fn detect() -> Host {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                return Host::Avx512;
            }
            if has!("avx2") && has!("fma") {
                return Host::Avx2;
            }
        }
        Host::Portable
    }

    /// Optimises a lifted function for [`generate`], keeping the operations that this host has.
    pub fn optimise(
        self,
        function: &mut Function,
        workgroup_size: Option<[u32; 3]>,
    ) -> Result<(), opt::Error> {
        let assumptions = opt::Assumptions {
            workgroup_size,
            full_waves: false,
            ids_vary: true,
        };
        opt::optimise_for(
            function,
            &assumptions,
            opt::Native {
                ldexp: self == Host::Avx512,
                halves: true,
                matrices: true,
                registers: true,
                serial_waves: true,
                ..Default::default()
            },
        )?;
        coalesce::run(function);
        inductions::run(function);
        sink::run(function);
        Ok(())
    }

    /// The 32-bit lanes of one register.
    fn lanes(self) -> usize {
        match self {
            Host::Portable => 4,
            Host::Avx2 => 8,
            Host::Avx512 => 16,
        }
    }

    fn registers(self) -> usize {
        if self == Host::Avx512 { 32 } else { 16 }
    }
}

/// The function still holds an operation that [`Host::optimise`] removes.
#[derive(Debug, thiserror::Error)]
#[error("the operation {0:?} must be optimised away before code is generated")]
pub struct NotOptimised(Op);

/// Writes a module that exports [`abi::ENTRY_SYMBOL`] and [`abi::NEEDS_SYMBOL`].
///
/// With a `workgroup_size`, the code serves only grids of whole workgroups of that size.
pub fn generate(
    function: &Function,
    host: Host,
    workgroup_size: Option<[u32; 3]>,
) -> Result<String, NotOptimised> {
    generate_at(function, host, workgroup_size, None)
}

/// As [`generate`], with this many `lanes` if the kernel is free to run at any width.
pub fn generate_at(
    function: &Function,
    host: Host,
    workgroup_size: Option<[u32; 3]>,
    lanes: Option<usize>,
) -> Result<String, NotOptimised> {
    if let Some(op) = function
        .values()
        .map(|value| function[value].op)
        .find(|&op| is_for_the_optimiser(op, host))
    {
        return Err(NotOptimised(op));
    }
    let waiting_loops = waiting_loops(function);
    let waits = !waiting_loops.is_empty();
    let layout = match lanes.filter(|_| layout::may_part(function, workgroup_size, waits)) {
        Some(lanes) => layout::Layout {
            lanes,
            workgroup_size,
        },
        None => layout::Layout::choose(function, host, workgroup_size, waits),
    };
    tracing::debug!(
        kernel = function.facts.name,
        lanes = layout.lanes,
        ?host,
        "generating code for the CPU"
    );
    let shapes = shape::Shapes::new(function, layout);
    let flow = suspend::Flow::new(function, &waiting_loops, layout.waves() > 1);
    Ok(emit::module(&flow, &shapes, layout, host))
}

fn is_for_the_optimiser(op: Op, host: Host) -> bool {
    use Op::{Active, AddCarry, BorrowOut, CarryOut, Exec, SubBorrow, WriteLane};
    op.space() == Some(Space::Flat)
        || (op == Op::Ldexp && host != Host::Avx512)
        || matches!(
            op,
            Exec | Active | WriteLane | AddCarry | CarryOut | SubBorrow | BorrowOut | Op::Flush
        )
}
