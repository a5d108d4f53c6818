//! The logical device and its hardware queues.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ash::vk;
use ironstone_core::threads;
use ironstone_translate::link::LoadedImages;
use ironstone_translate::spirv::{Features, Target};
use parking_lot::Mutex;

use crate::adapter::Adapter;
use crate::error::{During, Error, Result};
use crate::exit::{self, Permit};

/// Each hardware queue costs time at start-up. Further streams share them.
const MAX_QUEUES: u32 = 4;

pub(crate) struct Gpu {
    pub raw: ash::Device,
    pub adapter: Arc<Adapter>,
    queues: Vec<HardwareQueue>,
    lost: AtomicBool,
    /// One moment, in the device's timestamp ticks and in the host's nanoseconds.
    pub clock_anchor: OnceLock<(u64, u64)>,
    pub images: LoadedImages,
    /// The driver's address of a byte, less the one that kernels and the core know it by. The first
    /// allocation settles it.
    pub address_bias: OnceLock<u64>,
    /// The adapter's, less what a test has found untrue.
    pub tested_features: OnceLock<Features>,
}

struct HardwareQueue {
    raw: Mutex<vk::Queue>,
    users: AtomicUsize,
}

impl Gpu {
    pub fn new(adapter: Arc<Adapter>) -> Result<Self> {
        let _permit = expect_compilation(&adapter)?;
        let count = adapter.queue_properties.queue_count.min(MAX_QUEUES);
        let priorities = vec![1.0; count as usize];
        let queue_info = [vk::DeviceQueueCreateInfo::default()
            .queue_family_index(adapter.queue_family)
            .queue_priorities(&priorities)];
        let extensions = adapter.features.extensions.iter();
        let extensions: Vec<_> = extensions.map(|name| name.as_ptr()).collect();
        let mut features = adapter.features.clone();
        let mut chain = features.chain();
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queue_info)
            .enabled_extension_names(&extensions)
            .push_next(&mut chain);
        let instance = &adapter.instance.raw;
        // SAFETY: the device offers every feature and extension named.
        let create = || unsafe { instance.create_device(adapter.handle, &info, None) };
        let raw = threads::without_signals(create).during("vkCreateDevice")?;
        exit::precede_driver_handlers();
        let queues = (0..count)
            .map(|index| HardwareQueue {
                // SAFETY: the device was made with this many queues.
                raw: Mutex::new(unsafe { raw.get_device_queue(adapter.queue_family, index) }),
                users: AtomicUsize::new(0),
            })
            .collect();
        Ok(Self {
            raw,
            adapter,
            queues,
            lost: AtomicBool::new(false),
            clock_anchor: OnceLock::new(),
            images: LoadedImages::default(),
            address_bias: OnceLock::new(),
            tested_features: OnceLock::new(),
        })
    }

    /// What shaders are generated for, once any memory has been allocated.
    pub fn target(&self) -> Target {
        let target = self.adapter.target();
        Target {
            address_bias: self.address_bias.get().copied().unwrap_or(0),
            features: *self.tested_features.get().unwrap_or(&target.features),
            ..target
        }
    }

    /// Picks the hardware queue with the fewest streams.
    pub fn claim_queue(&self) -> usize {
        let users = |&index: &usize| self.queues[index].users.load(Ordering::Relaxed);
        let index = (0..self.queues.len()).min_by_key(users).unwrap_or(0);
        self.queues[index].users.fetch_add(1, Ordering::Relaxed);
        index
    }

    pub fn release_queue(&self, index: usize) {
        self.queues[index].users.fetch_sub(1, Ordering::Relaxed);
    }

    /// # Safety
    /// All that `info` names must stay alive until the work ends.
    pub unsafe fn submit(&self, queue: usize, info: vk::SubmitInfo<'_>) -> Result<()> {
        self.check()?;
        let queue = self.queues[queue].raw.lock();
        // SAFETY: the lock serialises use of the queue; the caller vouches for the rest.
        let result = unsafe { self.raw.queue_submit(*queue, &[info], vk::Fence::null()) };
        self.watch(result.during("vkQueueSubmit"))
    }

    /// Remembers a lost device, which Vulkan need not report twice.
    pub fn watch<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(Error::DeviceLost) = result {
            self.lost.store(true, Ordering::Relaxed);
        }
        result
    }

    /// Fails if the device is lost, or its driver is about to shut down.
    pub fn check(&self) -> Result<()> {
        if self.lost.load(Ordering::Relaxed) {
            return Err(Error::DeviceLost);
        }
        if ironstone_core::is_exiting() && !self.adapter.is_software() {
            return Err(Error::Exiting);
        }
        Ok(())
    }

    /// A permit for new work, which a lost device refuses.
    pub fn enter(&self) -> Result<Permit> {
        self.check()?;
        self.adapter.permit()
    }
}

/// A permit for anything for which the driver needs its compiler, which its exit handlers destroy.
pub(crate) fn expect_compilation(adapter: &Adapter) -> Result<Permit> {
    if ironstone_core::is_exiting() || (adapter.is_software() && ironstone_core::exit_has_begun()) {
        return Err(Error::Exiting);
    }
    // Lavapipe compiles a pipeline on its queue's thread, at the first dispatch.
    if adapter.is_software() {
        ironstone_core::drain_first_at_exit();
    }
    adapter.permit()
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let Ok(_permit) = self.adapter.permit() else {
            return;
        };
        // SAFETY: every child object holds the device alive, so none is left.
        unsafe {
            // The only failure is a lost device, which is idle too.
            let _ = self.raw.device_wait_idle();
            self.raw.destroy_device(None);
        }
    }
}
