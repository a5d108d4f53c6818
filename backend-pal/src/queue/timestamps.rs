//! A queue's timestamp slots, and the conversion of the device's clock to the host's.

use std::sync::Arc;

use ash::{ext, vk};

use crate::error::{During, Error, Result};
use crate::gpu::Gpu;

const SLOTS_PER_POOL: u32 = 64;

pub(super) struct Timestamps {
    gpu: Arc<Gpu>,
    pools: Vec<vk::QueryPool>,
}

impl Timestamps {
    pub fn new(gpu: &Arc<Gpu>) -> Self {
        Self {
            gpu: gpu.clone(),
            pools: Vec::new(),
        }
    }

    /// Records the moment at which all earlier commands have ended. The slot is not in use.
    pub fn record(&mut self, commands: vk::CommandBuffer, slot: u32) -> Result<()> {
        if self.gpu.adapter.queue_properties.timestamp_valid_bits == 0 {
            return Err(Error::Unsupported("record timestamps"));
        }
        let device = &self.gpu.raw;
        while self.pools.len() as u32 <= slot / SLOTS_PER_POOL {
            let info = vk::QueryPoolCreateInfo::default()
                .query_type(vk::QueryType::TIMESTAMP)
                .query_count(SLOTS_PER_POOL);
            // SAFETY: `info` outlives the call.
            let pool = unsafe { device.create_query_pool(&info, None) };
            self.pools.push(pool.during("vkCreateQueryPool")?);
        }
        let (pool, query) = self.query(slot);
        let stage = vk::PipelineStageFlags::BOTTOM_OF_PIPE;
        // SAFETY: the command buffer is recording, and no pending command uses the query.
        unsafe {
            device.reset_query_pool(pool, query, 1);
            device.cmd_write_timestamp(commands, stage, pool, query);
        }
        Ok(())
    }

    /// What a completed timestamp recorded, on the host's clock.
    pub fn read(&self, slot: u32) -> Result<u64> {
        let (pool, query) = self.query(slot);
        let mut value = [0u64];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the query has been written.
        let read = unsafe { (self.gpu.raw).get_query_pool_results(pool, query, &mut value, flags) };
        self.gpu.watch(read.during("vkGetQueryPoolResults"))?;

        // One anchor for ever: a second would put a step between two events' times.
        let now = ironstone_core::now();
        let anchor = || calibrate(&self.gpu).unwrap_or((value[0], now));
        let clock = Clock {
            anchor: *self.gpu.clock_anchor.get_or_init(anchor),
            period: self.gpu.adapter.limits().timestamp_period.into(),
            bits: self.gpu.adapter.queue_properties.timestamp_valid_bits,
        };
        Ok(clock.nanoseconds(value[0], now))
    }

    fn query(&self, slot: u32) -> (vk::QueryPool, u32) {
        let pool = self.pools[(slot / SLOTS_PER_POOL) as usize];
        (pool, slot % SLOTS_PER_POOL)
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        let Ok(_permit) = self.gpu.adapter.permit() else {
            return;
        };
        for &pool in &self.pools {
            // SAFETY: a queue drops its timestamps only when no batch is pending.
            unsafe { self.gpu.raw.destroy_query_pool(pool, None) };
        }
    }
}

/// Reads the device's clock and the host's at one moment, if the driver can.
fn calibrate(gpu: &Gpu) -> Option<(u64, u64)> {
    if !gpu.adapter.features.has(ext::calibrated_timestamps::NAME) {
        return None;
    }
    let functions = ext::calibrated_timestamps::Device::new(&gpu.adapter.instance.raw, &gpu.raw);
    let device = vk::CalibratedTimestampInfoEXT::default().time_domain(vk::TimeDomainEXT::DEVICE);
    // SAFETY: the extension is enabled. Drivers differ in which host clocks they offer.
    let (ticks, _) = unsafe { functions.get_calibrated_timestamps(&[device]) }.ok()?;
    Some((*ticks.first()?, ironstone_core::now()))
}

struct Clock {
    anchor: (u64, u64),
    /// Nanoseconds in a tick.
    period: f64,
    /// The counter's width.
    bits: u32,
}

impl Clock {
    /// The time of `ticks`. Of a counter that wraps, it takes the round nearest to `now`.
    fn nanoseconds(&self, ticks: u64, now: u64) -> u64 {
        let (anchor_ticks, anchor_time) = self.anchor;
        let ticks_to_now = (now.wrapping_sub(anchor_time) as i64 as f64 / self.period) as i64;
        let from_now = ticks.wrapping_sub(anchor_ticks.wrapping_add_signed(ticks_to_now));
        let unused = 64 - self.bits;
        let elapsed = ticks_to_now + ((from_now << unused) as i64 >> unused);
        anchor_time.saturating_add_signed((elapsed as f64 * self.period) as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_narrow_counter_keeps_its_order_across_a_wrap() {
        let clock = Clock {
            anchor: (0xfff0, 1_000_000),
            period: 2.0,
            bits: 16,
        };
        assert_eq!(clock.nanoseconds(0xffe0, 1_000_100), 1_000_000 - 0x20);
        assert_eq!(clock.nanoseconds(0x0010, 1_000_100), 1_000_000 + 0x40);
        let three_rounds = 3 * 2 * 0x1_0000;
        let later = 1_000_000 + three_rounds;
        assert_eq!(clock.nanoseconds(0x0010, later + 100), later + 0x40);
    }
}
