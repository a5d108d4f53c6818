//! Builds kernels for the host, and runs them on all its cores.

mod build;
mod fault;
mod kernel;
mod memory;
mod pool;
mod recipe;
mod replay;
mod residency;
mod run;
mod tiering;
mod vectors;

use ironstone_core::demangle;
use ironstone_instrument::FaultSite;
use ironstone_translate::ir::Trap;

pub(crate) use fault::claim_signals;
pub(crate) use kernel::Kernel;
pub(crate) use pool::{limit_threads, parallel_for, thread_count};

/// The most shared memory that a workgroup may have, in bytes.
pub(crate) const MAX_SHARED_SIZE: u32 = 160 << 10;
/// The most private memory that a thread may have, in bytes.
pub(crate) const MAX_PRIVATE_SIZE: u32 = 256 << 10;
pub(crate) use ironstone_translate::cpu::abi::MAX_WORKGROUP_THREADS;

/// The fields of a kernel dispatch packet, and where the packet came from.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dispatch {
    /// The address of the packet, which the kernel may read while it runs.
    pub packet: u64,
    /// The address of the `amd_queue_t`.
    pub queue: u64,
    pub kernarg: u64,
    /// Whether `kernarg` is known to be mapped, though it may be in no pool.
    pub is_kernarg_mapped: bool,
    pub dispatch_id: u64,
    /// In threads.
    pub grid: [u32; 3],
    pub workgroup_size: [u32; 3],
    /// Static plus dynamic, in bytes per workgroup.
    pub shared_size: u32,
    /// In bytes per thread.
    pub private_size: u32,
}

impl Dispatch {
    /// The first `size` bytes of the arguments, or none if reading them could fault. Such a fault must
    /// be the kernel's.
    fn arguments(&self, size: u32) -> &[u8] {
        let (start, size) = (self.kernarg as usize, size as usize);
        let is_in_pool = || {
            let mut heap = crate::heap::HEAP.lock();
            (heap.allocation_at(start))
                .is_some_and(|it| start + size <= it.mapping.address() + it.size)
        };
        if start == 0 || !(self.is_kernarg_mapped || is_in_pool()) {
            return &[];
        }
        // SAFETY: the memory is mapped, and HSA has its owner leave it alone until the dispatch ends.
        unsafe { std::slice::from_raw_parts(start as *const u8, size) }
    }
}

/// Why a dispatch did not run to its end.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("kernel {kernel} cannot be built for the CPU: {reason}")]
    Build { kernel: String, reason: String },
    #[error(
        "kernel {kernel} cannot run a grid of {grid:?} threads in workgroups of {workgroup_size:?}; \
         a workgroup has 1 to {MAX_WORKGROUP_THREADS} threads, and a grid under 2^63 workgroups"
    )]
    Dimensions {
        kernel: String,
        grid: [u32; 3],
        workgroup_size: [u32; 3],
    },
    #[error("kernel {kernel} asks for {size} bytes of {space} memory; the limit is {limit}")]
    SegmentTooLarge {
        kernel: String,
        space: &'static str,
        size: u32,
        limit: u32,
    },
    #[error("the host has no memory to run kernel {kernel}")]
    OutOfMemory { kernel: String },
    #[error("kernel {kernel} was stopped: {reason}")]
    Internal { kernel: String, reason: String },
    #[error("kernel {} {trap}{}", demangle(kernel), on_next_line(site))]
    Trap {
        kernel: String,
        trap: Trap,
        site: Option<Box<FaultSite>>,
    },
    #[error(
        "kernel {} overflowed its stack of {size} bytes a thread; raise the stack size limit",
        demangle(kernel)
    )]
    StackOverflow { kernel: String, size: u32 },
    #[error(
        "kernel {} made an invalid memory access at address {address:#x}{}",
        demangle(kernel),
        on_next_line(site)
    )]
    MemoryFault {
        kernel: String,
        address: u64,
        site: Option<Box<FaultSite>>,
    },
}

fn on_next_line(site: &Option<Box<FaultSite>>) -> String {
    site.iter().map(|site| format!("\n    {site}")).collect()
}

fn volume([x, y, z]: [u32; 3]) -> u128 {
    u128::from(x) * u128::from(y) * u128::from(z)
}
