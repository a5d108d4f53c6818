//! A queue's progress, as a timeline semaphore.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ash::prelude::VkResult;
use ash::vk;
use ironstone_core::Tick;

use crate::error::{During, Result};
use crate::gpu::Gpu;

/// Waking from a sleep costs more than a short kernel takes.
const SPIN: Duration = Duration::from_millis(1);

/// How long one wait in the driver may last, since an exit has to wait for it.
const LONGEST_SLEEP: Duration = Duration::from_millis(100);

pub(super) struct Timeline {
    pub gpu: Arc<Gpu>,
    pub semaphore: vk::Semaphore,
    /// How long the last wait that had to sleep took.
    last_sleep_nanoseconds: AtomicU64,
}

impl Timeline {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let _permit = gpu.adapter.permit()?;
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let info = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: timeline semaphores are enabled.
        let semaphore = unsafe { gpu.raw.create_semaphore(&info, None) };
        Ok(Self {
            gpu: gpu.clone(),
            semaphore: semaphore.during("vkCreateSemaphore")?,
            last_sleep_nanoseconds: AtomicU64::new(0),
        })
    }

    /// The caller has a permit.
    pub fn reached(&self) -> Result<Tick> {
        self.gpu.check()?;
        // SAFETY: the semaphore is this device's.
        let read = || unsafe { self.gpu.raw.get_semaphore_counter_value(self.semaphore) };
        let value = match persist(read) {
            // How a driver releases the waiters of a device that it has lost.
            Ok(Tick::MAX) => Err(vk::Result::ERROR_DEVICE_LOST),
            value => value,
        };
        self.gpu.watch(value.during("vkGetSemaphoreCounterValue"))
    }

    /// Waits for a submitted tick, and returns the tick that the queue has reached. It spins at
    /// first, and once more when it has taken nearly as long as last time, since programs repeat.
    pub fn wait(&self, tick: Tick, deadline: Option<Instant>) -> Result<Tick> {
        let start = Instant::now();
        let expected = Duration::from_nanos(self.last_sleep_nanoseconds.load(Relaxed));
        // A software device needs the core that a spin would take.
        let spin = match self.gpu.adapter.is_software() {
            true => Duration::ZERO,
            false => SPIN,
        };
        let second_spin = start + expected.saturating_sub(spin / 2)..start + expected + spin / 2;
        loop {
            let (reached, now) = (self.reached()?, Instant::now());
            let is_early = now < start + spin;
            if reached >= tick && !is_early {
                (self.last_sleep_nanoseconds).store((now - start).as_nanos() as u64, Relaxed);
            }
            if reached >= tick || deadline.is_some_and(|deadline| now >= deadline) {
                return Ok(reached);
            }
            if !is_early && !second_spin.contains(&now) {
                let alarm = Some(second_spin.start).filter(|&alarm| now < alarm && !spin.is_zero());
                let until = alarm.into_iter().chain(deadline).min();
                self.sleep(tick, until.map(|until| until - now))?;
            }
            std::hint::spin_loop();
        }
    }

    /// Sleeps until a submitted tick. Given a timeout, it may return before that has passed.
    pub fn sleep(&self, tick: Tick, timeout: Option<Duration>) -> Result<()> {
        let (semaphores, values) = ([self.semaphore], [tick]);
        let info = vk::SemaphoreWaitInfo::default()
            .semaphores(&semaphores)
            .values(&values);
        let nanoseconds = timeout
            .unwrap_or(Duration::MAX)
            .min(LONGEST_SLEEP)
            .as_nanos() as u64;
        // SAFETY: the semaphore is this device's.
        let wait = || unsafe { (self.gpu.raw).wait_semaphores(&info, nanoseconds) };
        loop {
            let _permit = self.gpu.adapter.permit()?;
            match persist(wait) {
                Err(vk::Result::TIMEOUT) if timeout.is_none() => {}
                Err(vk::Result::TIMEOUT) => return Ok(()),
                result => return self.gpu.watch(result.during("vkWaitSemaphores")),
            }
        }
    }
}

/// Repeats a call for which the driver has no memory. A wait that fails lets its caller free what
/// the device may still be using, so it must fail only when the device has stopped.
fn persist<T>(call: impl Fn() -> VkResult<T>) -> VkResult<T> {
    loop {
        match call() {
            Err(vk::Result::ERROR_OUT_OF_HOST_MEMORY | vk::Result::ERROR_OUT_OF_DEVICE_MEMORY) => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        let Ok(_permit) = self.gpu.adapter.permit() else {
            return;
        };
        // SAFETY: each submission that names the semaphore holds this alive until it has run.
        unsafe { self.gpu.raw.destroy_semaphore(self.semaphore, None) };
    }
}
