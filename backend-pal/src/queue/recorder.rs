//! Records a queue's commands into batches, submits those, and takes them back when they have run.

use std::collections::VecDeque;
use std::sync::Arc;

use ash::vk;
use ironstone_core::Tick;
use smallvec::SmallVec;

use super::batch::Batch;
use crate::error::{During, Error, Result};
use crate::memory::{Allocation, Heaps};

/// Idle batches kept for reuse.
const MAX_SPARE_BATCHES: usize = 32;

/// The kind of work that a command does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Compute,
    Transfer,
    Host,
}

impl Stage {
    /// Its pipeline stage, and its reads and writes.
    fn scope(self) -> (vk::PipelineStageFlags, vk::AccessFlags, vk::AccessFlags) {
        use vk::{AccessFlags as Access, PipelineStageFlags as At};
        match self {
            Self::Compute => (
                At::COMPUTE_SHADER,
                Access::SHADER_READ,
                Access::SHADER_WRITE,
            ),
            Self::Transfer => (At::TRANSFER, Access::TRANSFER_READ, Access::TRANSFER_WRITE),
            Self::Host => (At::HOST, Access::HOST_READ, Access::HOST_WRITE),
        }
    }
}

pub(super) struct Recorder {
    pub heaps: Arc<Heaps>,
    semaphore: vk::Semaphore,
    hardware_queue: usize,
    pub open: Option<Batch>,
    pub in_flight: VecDeque<Batch>,
    spare: VecDeque<Batch>,
    pub submitted: Tick,
    /// Other queues' ticks that the next submission waits for, and what keeps their semaphores.
    pub waits: Vec<(Arc<super::Timeline>, Tick)>,
    /// Those of submissions in flight, by the tick of the submission.
    waited: VecDeque<(Tick, Arc<super::Timeline>)>,
    /// What the last command did, unless it is known to have ended.
    last_stage: Option<Stage>,
    /// Whether the open batch may write memory that the host can read.
    pub writes_for_host: bool,
    pub bound: vk::Pipeline,
    pub spill: Option<Allocation>,
    /// The first tick that failed, and why.
    pub failure: Option<(Tick, Error)>,
}

impl Recorder {
    pub fn new(heaps: &Arc<Heaps>, semaphore: vk::Semaphore) -> Self {
        Self {
            heaps: heaps.clone(),
            semaphore,
            hardware_queue: heaps.gpu.claim_queue(),
            open: None,
            in_flight: VecDeque::new(),
            spare: VecDeque::new(),
            submitted: 0,
            waits: Vec::new(),
            waited: VecDeque::new(),
            last_stage: None,
            writes_for_host: false,
            bound: vk::Pipeline::null(),
            spill: None,
            failure: None,
        }
    }

    pub fn device(&self) -> &ash::Device {
        &self.heaps.gpu.raw
    }

    /// The error that a wait for `tick` gives, if any.
    pub fn check(&self, tick: Tick) -> Result<()> {
        match &self.failure {
            Some((first, error)) if tick >= *first => Err(error.clone()),
            _ => Ok(()),
        }
    }

    /// The open batch, opened now if there is none.
    pub fn batch(&mut self) -> Result<&mut Batch> {
        let batch = match self.open.take() {
            Some(batch) => batch,
            None => {
                let mut batch = self.blank_batch()?;
                (batch.tick, batch.is_blank) = (self.submitted + 1, false);
                self.bound = vk::Pipeline::null();
                batch
            }
        };
        Ok(self.open.insert(batch))
    }

    fn blank_batch(&mut self) -> Result<Batch> {
        let spare = self.spare.pop_back();
        let mut batch = spare.map_or_else(|| Batch::new(&self.heaps), Ok)?;
        batch.begin()?;
        Ok(batch)
    }

    /// Begins the next batch ahead of time, for a caller that has only to wait. If that fails,
    /// so will the next command.
    pub fn prepare_next_batch(&mut self) {
        if !self.in_flight.is_empty()
            && let Ok(batch) = self.blank_batch()
        {
            self.spare.push_back(batch);
        }
    }

    /// Orders what is recorded next after all that came before; returns where to record it.
    pub fn begin(&mut self, stage: Stage) -> Result<vk::CommandBuffer> {
        let commands = self.batch()?.commands;
        if let Some(last) = self.last_stage {
            let (after, _, written) = last.scope();
            let (before, reads, writes) = stage.scope();
            let barrier = [vk::MemoryBarrier::default()
                .src_access_mask(written)
                .dst_access_mask(reads | writes)];
            let flags = vk::DependencyFlags::empty();
            // SAFETY: the command buffer is recording.
            unsafe {
                (self.device()).cmd_pipeline_barrier(
                    commands,
                    after,
                    before,
                    flags,
                    &barrier,
                    &[],
                    &[],
                );
            }
        }
        if stage != Stage::Host {
            self.last_stage = Some(stage);
        }
        Ok(commands)
    }

    /// Submits the open batch, if there is one. A failure here loses commands, so it is final.
    pub fn flush(&mut self) -> Result<()> {
        if self.open.is_none() {
            return Ok(());
        }
        let tick = self.submitted + 1;
        let result = self.check(tick).and_then(|()| self.submit(tick));
        if let Err(error) = &result {
            // It may hold a spill buffer that the batches in flight still use.
            self.spare.extend(self.open.take());
            self.failure.get_or_insert((tick, error.clone()));
        }
        result
    }

    fn submit(&mut self, tick: Tick) -> Result<()> {
        if std::mem::take(&mut self.writes_for_host) {
            self.begin(Stage::Host)?;
        }
        let commands = [self.batch()?.commands];
        // SAFETY: the command buffer is recording.
        unsafe { self.device().end_command_buffer(commands[0]) }.during("vkEndCommandBuffer")?;

        type Few<T> = SmallVec<[T; 4]>;
        let waits = self.waits.iter();
        let semaphores: Few<_> = waits.clone().map(|(other, _)| other.semaphore).collect();
        let ticks: Few<_> = waits.clone().map(|&(_, tick)| tick).collect();
        let stages: Few<_> = waits
            .map(|_| vk::PipelineStageFlags::ALL_COMMANDS)
            .collect();
        let (signal, value) = ([self.semaphore], [tick]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default()
            .wait_semaphore_values(&ticks)
            .signal_semaphore_values(&value);
        let info = vk::SubmitInfo::default()
            .wait_semaphores(&semaphores)
            .wait_dst_stage_mask(&stages)
            .command_buffers(&commands)
            .signal_semaphores(&signal)
            .push_next(&mut values);
        // SAFETY: `in_flight` and `waited` keep the batch and the semaphores until the tick.
        unsafe { self.heaps.gpu.submit(self.hardware_queue, info) }?;

        self.submitted = tick;
        self.in_flight.extend(self.open.take());
        let waited = self.waits.drain(..).map(|(other, _)| (tick, other));
        self.waited.extend(waited);
        Ok(())
    }

    /// Takes back the batches up to `reached`, and notes a trap in any of them.
    pub fn retire(&mut self, reached: Tick) {
        while let Some(mut batch) = self.in_flight.pop_front_if(|batch| batch.tick <= reached) {
            if let Err(error) = batch.finish()
                && self.check(batch.tick).is_ok()
            {
                self.failure = Some((batch.tick, error));
            }
            if self.spare.len() < MAX_SPARE_BATCHES {
                self.spare.push_front(batch);
            }
        }
        while (self.waited.pop_front_if(|(tick, _)| *tick <= reached)).is_some() {}
        if self.in_flight.is_empty() && self.open.is_none() {
            self.last_stage = None;
        }
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        self.heaps.gpu.release_queue(self.hardware_queue);
    }
}
