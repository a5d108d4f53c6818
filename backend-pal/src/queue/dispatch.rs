//! Kernel launches.

use std::any::Any;
use std::sync::Arc;

use ash::vk;
use ironstone_core::{Dispatch, Memory};
use ironstone_translate::lift::KernelCode;
use ironstone_translate::spirv::Input;

use super::grid::Groups;
use super::recorder::{Recorder, Stage};
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::memory::Heap;
use crate::pipeline::Pipeline;
use crate::program::{Kernel, Regions};

/// Drivers count a dispatch's workgroups in 32-bit integers.
const MAX_GROUPS: u32 = 1 << 30;

/// A grid is run in pieces whose spilled private and shared memory fits this share of the heap.
const SPILL_SHARE: u64 = 64;

/// Where the packet holds the address of the arguments.
const PACKET_ARGUMENTS: usize = 40;

/// A launch with its pipelines made: all that can be slow, or fail because of the kernel.
pub(super) struct Launch<'a> {
    dispatch: &'a Dispatch<'a>,
    kernel: &'a Kernel,
    linked: Option<Arc<KernelCode>>,
    regions: Regions,
}

/// What a launch has put in device memory. An address that no shader asks for stays zero.
#[derive(Default)]
struct Addresses {
    arguments: u64,
    packet: u64,
    queue: u64,
    link_table: u64,
    status: u64,
    spill: u64,
}

impl<'a> Launch<'a> {
    pub fn new(gpu: &Arc<Gpu>, dispatch: &'a Dispatch<'a>) -> ironstone_core::Result<Self> {
        let kernel = (dispatch.kernel as &dyn Any).downcast_ref::<Kernel>();
        let kernel = kernel.ok_or(Error::Unsupported("run another backend's kernel"))?;
        // A device has two logical devices only after it has lost the first.
        if !Arc::ptr_eq(kernel.gpu(), gpu) {
            return Err(Error::DeviceLost.into());
        }
        if dispatch.cooperative {
            return Err(Error::Unsupported("promise that all workgroups are resident").into());
        }
        let (regions, linked) = kernel.pipelines_for(dispatch)?;
        Ok(Self {
            dispatch,
            kernel,
            linked,
            regions,
        })
    }

    fn code(&self) -> &Arc<KernelCode> {
        self.linked.as_ref().unwrap_or(self.kernel.code())
    }

    /// The AQL packet that AMD's runtime would write, without the arguments' address.
    fn packet(&self) -> [u8; 64] {
        const KERNEL_DISPATCH: u16 = 2;
        let dispatch = self.dispatch;
        let [x, y, z] = dispatch.work_group;
        let halves = [KERNEL_DISPATCH, dispatch.dimensions.into(), x, y, z];
        let [x, y, z] = dispatch.grid;
        let words = [x, y, z, dispatch.private_size, dispatch.shared_memory_size];
        let mut packet = [0; 64];
        packet[..10].copy_from_slice(halves.map(u16::to_le_bytes).as_flattened());
        packet[12..32].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        packet[32..40].copy_from_slice(&self.kernel.descriptor_address().to_le_bytes());
        packet
    }
}

impl Recorder {
    pub fn dispatch(&mut self, launch: &Launch<'_>, id: u64) -> Result<()> {
        let mut packet = launch.packet();
        let addresses = self.provide(launch, &mut packet)?;
        self.writes_for_host = true;
        for (groups, pipeline) in &launch.regions {
            let shader = &pipeline.shader;
            let pieces = groups.split(self.piece(*groups, pipeline));
            for (index, piece) in pieces.enumerate() {
                // Pieces run side by side unless they share the spill buffer.
                let commands = if index == 0 || shader.spill_bytes_per_workgroup > 0 {
                    self.begin(Stage::Compute)?
                } else {
                    self.batch()?.commands
                };
                let value = |input| match input {
                    Input::Argument(at) => word(launch.dispatch.arguments, at),
                    Input::ArgumentsAddress => addresses.arguments,
                    Input::ImageBase => launch.code().image().base,
                    Input::LinkTable => addresses.link_table,
                    Input::PacketWord(at) => word(&packet, at),
                    Input::PacketAddress => addresses.packet,
                    Input::QueueAddress => addresses.queue,
                    Input::DispatchId => id,
                    Input::WorkgroupBase(axis) => piece.first[usize::from(axis)].into(),
                    Input::SpillBuffer => addresses.spill,
                    Input::StatusAddress => addresses.status,
                    Input::Zero => 0,
                };
                self.record_dispatch(commands, pipeline, value, piece.count);
            }
        }
        Ok(())
    }

    pub fn dispatch_one_group(&mut self, pipeline: &Pipeline, arguments: &[u8]) -> Result<()> {
        let commands = self.begin(Stage::Compute)?;
        let value = |input| match input {
            Input::Argument(at) => word(arguments, at),
            _ => 0,
        };
        self.record_dispatch(commands, pipeline, value, [1; 3]);
        Ok(())
    }

    /// Puts in device memory what the launch's shaders read from there.
    fn provide(&mut self, launch: &Launch<'_>, packet: &mut [u8; 64]) -> Result<Addresses> {
        let needs = |input| (launch.regions.iter()).any(|(_, pipeline)| pipeline.reads(input));
        let mut addresses = Addresses::default();
        let batch = self.batch()?;
        if needs(Input::ArgumentsAddress) || needs(Input::PacketAddress) {
            let alignment = launch.code().kernel().argument_alignment().into();
            let arguments = batch.upload_aligned(launch.dispatch.arguments, alignment)?;
            addresses.arguments = arguments.address;
            packet[PACKET_ARGUMENTS..][..8].copy_from_slice(&addresses.arguments.to_le_bytes());
        }
        if needs(Input::PacketAddress) {
            addresses.packet = batch.upload(packet)?.address;
        }
        if needs(Input::QueueAddress) {
            addresses.queue = batch.upload(&[0; 256])?.address;
        }
        if needs(Input::LinkTable) {
            addresses.link_table = batch.upload(&launch.code().link_table())?.address;
        }
        for (groups, pipeline) in &launch.regions {
            let each = pipeline.shader.spill_bytes_per_workgroup;
            if each > 0 {
                let at_once: u32 = self.piece(*groups, pipeline).iter().product();
                addresses.spill = self.spill_buffer(each * u64::from(at_once))?;
            }
        }
        // Last, so that a launch that fails to start takes none of the batch's status words.
        if needs(Input::StatusAddress) {
            addresses.status = self.batch()?.watch(launch.code())?;
        }
        Ok(addresses)
    }

    fn piece(&self, groups: Groups, pipeline: &Pipeline) -> [u32; 3] {
        let adapter = &self.heaps.gpu.adapter;
        let most = match pipeline.shader.spill_bytes_per_workgroup {
            0 => MAX_GROUPS,
            each => (adapter.local_bytes() / SPILL_SHARE / each).clamp(1, MAX_GROUPS.into()) as u32,
        };
        groups.piece(adapter.limits().max_compute_work_group_count, most)
    }

    fn spill_buffer(&mut self, size: u64) -> Result<u64> {
        if let Some(spill) = self.spill.as_ref().filter(|spill| spill.size >= size) {
            return Ok(spill.address());
        }
        let larger = (self.heaps).allocate(Heap::Device, size.next_power_of_two(), 1)?;
        let address = larger.address();
        let smaller = self.spill.replace(larger);
        self.batch()?.retired.extend(smaller);
        Ok(address)
    }

    fn record_dispatch(
        &mut self,
        commands: vk::CommandBuffer,
        pipeline: &Pipeline,
        value: impl Fn(Input) -> u64,
        [x, y, z]: [u32; 3],
    ) {
        let mut pushed = [0; 256];
        for field in &pipeline.shader.push_constants {
            let size = field.input.size() as usize;
            pushed[field.offset as usize..][..size]
                .copy_from_slice(&value(field.input).to_le_bytes()[..size]);
        }
        let pushed = &pushed[..pipeline.shader.push_constant_bytes as usize];
        let is_bound = std::mem::replace(&mut self.bound, pipeline.raw) == pipeline.raw;
        let device = self.device();
        // SAFETY: the command buffer is recording, the kernel keeps its pipelines, `pushed` fits
        // the layout, and the counts are within the device's limits.
        unsafe {
            if !is_bound {
                device.cmd_bind_pipeline(commands, vk::PipelineBindPoint::COMPUTE, pipeline.raw);
            }
            if !pushed.is_empty() {
                let stage = vk::ShaderStageFlags::COMPUTE;
                device.cmd_push_constants(commands, pipeline.layout, stage, 0, pushed);
            }
            device.cmd_dispatch(commands, x, y, z);
        }
    }
}

/// The 32-bit word at `offset`. Kernels load past the end of their arguments, and get zeros.
fn word(bytes: &[u8], offset: u32) -> u64 {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let bytes = rest.iter().take(4).rev();
    bytes.fold(0, |word, &byte| word << 8 | u64::from(byte))
}
