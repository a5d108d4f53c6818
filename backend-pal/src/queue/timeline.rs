//! A queue's progress, as a timeline semaphore.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ash::vk;
use ironstone_core::Tick;

use crate::error::{During, Result};
use crate::gpu::Gpu;

/// Waking from a sleep costs more than a short kernel takes.
const SPIN: Duration = Duration::from_millis(1);

pub(super) struct Timeline {
    pub gpu: Arc<Gpu>,
    pub semaphore: vk::Semaphore,
}

impl Timeline {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: timeline semaphores are enabled.
        let semaphore = unsafe { gpu.raw.create_semaphore(&info, None) };
        Ok(Self {
            gpu: gpu.clone(),
            semaphore: semaphore.during("vkCreateSemaphore")?,
        })
    }

    pub fn reached(&self) -> Result<Tick> {
        self.gpu.check()?;
        // SAFETY: the semaphore is this device's.
        let value = match unsafe { self.gpu.raw.get_semaphore_counter_value(self.semaphore) } {
            // How a driver releases the waiters of a device that it has lost.
            Ok(Tick::MAX) => Err(vk::Result::ERROR_DEVICE_LOST),
            value => value,
        };
        self.gpu.watch(value.during("vkGetSemaphoreCounterValue"))
    }

    /// Waits for a submitted tick, spinning at first. Returns the tick that the queue has reached.
    pub fn wait(&self, tick: Tick, deadline: Option<Instant>) -> Result<Tick> {
        let mut spin_end = Instant::now();
        // A software device needs the core that a spin would take.
        if !self.gpu.adapter.is_software() {
            spin_end += SPIN;
        }
        loop {
            let reached = self.reached()?;
            let now = Instant::now();
            if reached >= tick || deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(reached);
            }
            if now >= spin_end {
                self.sleep(tick, deadline.map(|deadline| deadline - now))?;
            }
            std::hint::spin_loop();
        }
    }

    pub fn sleep(&self, tick: Tick, timeout: Option<Duration>) -> Result<()> {
        let (semaphores, values) = ([self.semaphore], [tick]);
        let info = vk::SemaphoreWaitInfo::default()
            .semaphores(&semaphores)
            .values(&values);
        let nanoseconds = timeout.and_then(|timeout| timeout.as_nanos().try_into().ok());
        // SAFETY: the semaphore is this device's.
        match unsafe { (self.gpu.raw).wait_semaphores(&info, nanoseconds.unwrap_or(u64::MAX)) } {
            Err(vk::Result::TIMEOUT) => Ok(()),
            result => self.gpu.watch(result.during("vkWaitSemaphores")),
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        // SAFETY: each submission that names the semaphore holds this alive until it has run.
        unsafe { self.gpu.raw.destroy_semaphore(self.semaphore, None) };
    }
}
