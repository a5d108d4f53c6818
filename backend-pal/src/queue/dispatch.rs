//! Kernel launches.

use std::any::Any;
use std::sync::Arc;

use ash::vk;
use ironstone_backend_gpu::{Groups, Inputs, Kernel, QUEUE_BYTES};
use ironstone_core::{Dispatch, Memory};
use ironstone_translate::spirv::Input;

use super::recorder::{Recorder, Stage};
use crate::error::{Error, Result};
use crate::gpu::Gpu;
use crate::memory::{Heap, Heaps};
use crate::pipeline::Pipeline;

/// Drivers count a dispatch's workgroups in 32-bit integers.
const MAX_GROUPS: u32 = 1 << 30;

/// A grid is run in pieces whose spilled private and shared memory fits this share of the heap.
const SPILL_SHARE: u64 = 64;

type Plan<'a> = ironstone_backend_gpu::Plan<'a, Heaps>;

pub(super) fn plan<'a>(
    gpu: &Arc<Gpu>,
    dispatch: &'a Dispatch<'a>,
) -> ironstone_core::Result<Plan<'a>> {
    let kernel = (dispatch.kernel as &dyn Any).downcast_ref::<Kernel<Heaps>>();
    let kernel = kernel.ok_or(Error::Unsupported("run another backend's kernel"))?;
    // A device has two logical devices only after it has lost the first.
    if !Arc::ptr_eq(&kernel.gpu().gpu, gpu) {
        return Err(Error::DeviceLost.into());
    }
    if dispatch.cooperative {
        return Err(Error::Unsupported("promise that all workgroups are resident").into());
    }
    kernel.plan(dispatch)
}

impl Recorder {
    pub fn dispatch(&mut self, launch: &Plan<'_>, id: u64) -> Result<()> {
        let mut inputs = self.provide(launch)?;
        inputs.id = id;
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
                let value = |input| inputs.value(input, piece.first);
                self.record_dispatch(commands, pipeline, value, piece.count);
            }
        }
        Ok(())
    }

    pub fn dispatch_one_group(&mut self, pipeline: &Pipeline, arguments: &[u8]) -> Result<()> {
        let commands = self.begin(Stage::Compute)?;
        let value = |input| match input {
            Input::Argument(at) => Inputs::word(arguments, at),
            _ => 0,
        };
        self.record_dispatch(commands, pipeline, value, [1; 3]);
        Ok(())
    }

    /// Puts in device memory what the launch's shaders read from there.
    fn provide<'a>(&mut self, launch: &Plan<'a>) -> Result<Inputs<'a>> {
        let needs = |input| (launch.regions.iter()).any(|(_, pipeline)| pipeline.reads(input));
        let batch = self.batch()?;
        let upload =
            |bytes: &[u8], alignment| batch.upload_aligned(bytes, alignment).map(|it| it.address);
        let mut inputs = Inputs::new(launch, needs, upload)?;
        if needs(Input::QueueAddress) {
            inputs.queue = batch.upload(&[0; QUEUE_BYTES])?.address;
        }
        for (groups, pipeline) in &launch.regions {
            let each = pipeline.shader.spill_bytes_per_workgroup;
            if each > 0 {
                let at_once: u32 = self.piece(*groups, pipeline).iter().product();
                inputs.spill = self.spill_buffer(each * u64::from(at_once))?;
            }
        }
        // Last, so that a launch that fails to start takes none of the batch's status words.
        if needs(Input::StatusAddress) {
            inputs.status = self.batch()?.watch(launch.code())?;
        }
        Ok(inputs)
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
