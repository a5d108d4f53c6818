//! Copies and fills as kernels, which run on a stream's own queue.
//!
//! ROCr's copy engines serve the whole process in order, so a copy that waits there for its stream
//! holds up every other. The kernels are built on first use, for the GPU at hand, and cached.

use std::sync::OnceLock;

use ironstone_compiler::{Build, Input, Language, Options, Stage};
use ironstone_core::{Address, DeviceInfo, Dispatch, Kernel, Program, messages};

use crate::agent::Agent;
use crate::program::Executable;

const GROUP_SIZE: u16 = 256;
const BLOCK_BYTES: usize = 16;
/// Every pattern's length divides it.
const PERIOD: usize = 128;
/// What [`Blit::Fill`] reads of its repeated pattern.
pub(crate) const PATTERN_BYTES: usize = PERIOD + BLOCK_BYTES;
/// Enough waves to hide the memory's latency.
const GROUPS_PER_COMPUTE_UNIT: u32 = 8;

#[derive(Clone, Copy)]
pub(crate) enum Blit {
    Copy,
    Fill,
}

pub(crate) struct Blitter {
    agent: Agent,
    isa: String,
    most_groups: u32,
    kernels: OnceLock<Option<Kernels>>,
}

pub(crate) struct Kernels {
    /// Each with its scratch size, in the order of [`Blit`].
    entries: [(Box<dyn Kernel>, u32); 2],
    most_groups: u32,
    _program: Executable,
}

impl Blitter {
    pub(crate) fn new(agent: Agent, info: &DeviceInfo) -> Self {
        Self {
            agent,
            isa: info.isa().into(),
            most_groups: info.compute_units * GROUPS_PER_COMPUTE_UNIT,
            kernels: OnceLock::new(),
        }
    }

    /// None on the host, whose own copies are faster, and where no compiler knows the GPU.
    pub(crate) fn kernels(&self) -> Option<&Kernels> {
        if self.agent.runtime.is_on_host() {
            return None;
        }
        let explain = |error| {
            messages::print_once(format!(
                "copies and fills share the GPU's copy engines, where streams wait for each other, \
                 since their kernels cannot be built: {error}"
            ));
        };
        (self
            .kernels
            .get_or_init(|| self.build().map_err(explain).ok()))
        .as_ref()
    }

    fn build(&self) -> Result<Kernels, Box<dyn std::error::Error>> {
        let options = format!("-D GROUP_SIZE={GROUP_SIZE} -D PERIOD={PERIOD}");
        let object = Build::new(self.isa.parse()?)
            .input(Input::source(
                Language::OpenClC,
                "blit.cl",
                include_str!("blit.cl"),
            ))
            .options(Options::parse(&options)?)
            .run(Stage::Executable)?
            .code_object()?;
        let program = Executable::load(self.agent, &object)?;
        let entry = |name| -> ironstone_core::Result<_> {
            let kernel = object.kernel(name)?;
            Ok((
                program.kernel(kernel.index)?,
                kernel.private_segment_fixed_size,
            ))
        };
        Ok(Kernels {
            entries: [entry("copy")?, entry("fill")?],
            most_groups: self.most_groups,
            _program: program,
        })
    }
}

impl Kernels {
    /// Calls `queue` with the dispatch that writes `size` bytes at `destination`.
    pub(crate) fn dispatch<T>(
        &self,
        blit: Blit,
        [destination, source]: [Address; 2],
        size: u64,
        queue: impl FnOnce(&Dispatch<'_>) -> T,
    ) -> T {
        let (kernel, private_size) = &self.entries[blit as usize];
        let groups = size.div_ceil(u64::from(GROUP_SIZE) * BLOCK_BYTES as u64);
        let work_items = groups.min(self.most_groups.into()) * u64::from(GROUP_SIZE);
        let arguments = [destination, source, size, work_items].map(u64::to_le_bytes);
        queue(&Dispatch {
            kernel: &**kernel,
            dimensions: 1,
            grid: [work_items as u32, 1, 1],
            work_group: [GROUP_SIZE, 1, 1],
            shared_memory_size: 0,
            private_size: *private_size,
            arguments: arguments.as_flattened(),
            cooperative: false,
        })
    }
}
