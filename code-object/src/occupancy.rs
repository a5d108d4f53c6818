//! A processor's registers and LDS, and how many waves of a kernel they hold.

use crate::{Kernel, Processor};

/// What keeps more waves from being resident.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Limiter {
    /// Nothing: every wave slot is used.
    WaveSlots,
    Vgprs,
    Sgprs,
    /// Whole workgroups of this size do not fill the slots.
    WorkgroupSize,
    Lds,
}

impl Limiter {
    /// A word for reports.
    pub fn name(self) -> &'static str {
        match self {
            Limiter::WaveSlots => "none",
            Limiter::Vgprs => "vgprs",
            Limiter::Sgprs => "sgprs",
            Limiter::WorkgroupSize => "workgroup",
            Limiter::Lds => "lds",
        }
    }
}

/// How many waves of a kernel one SIMD holds at once, by the rules that LLVM reports with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Occupancy {
    pub waves: u32,
    pub max_waves: u32,
    pub limiter: Limiter,
}

impl Processor {
    /// Whether VGPRs and accumulation registers share one file, as from CDNA2 on.
    fn has_unified_vgprs(self) -> bool {
        matches!(self.version(), (9, 0, 10) | (9, 4.., _))
    }

    /// The wave slots of one SIMD.
    pub fn max_waves_per_simd(self) -> u32 {
        match self.version() {
            _ if self.has_unified_vgprs() => 8,
            (..10, ..) => 10,
            (10, 1, _) => 20,
            _ => 16,
        }
    }

    /// The SIMDs of one compute unit.
    pub fn simds_per_compute_unit(self) -> u32 {
        if self.version().0 >= 10 { 2 } else { 4 }
    }

    /// The most LDS that one workgroup can have, in bytes.
    pub fn lds_size(self) -> u32 {
        match self.version() {
            (6, ..) => 32 << 10,
            (9, 5, _) => 160 << 10,
            _ => 64 << 10,
        }
    }

    /// The SGPRs that a wave can name.
    pub fn addressable_sgprs(self) -> u32 {
        match self.version().0 {
            ..8 => 104,
            8 | 9 => 102,
            _ => 106,
        }
    }

    /// The VGPRs that a wave can name.
    pub fn addressable_vgprs(self) -> u32 {
        if self.has_unified_vgprs() { 512 } else { 256 }
    }

    /// A SIMD's VGPRs for waves of this size, and the unit that they are given out in.
    fn vgpr_file(self, wave_size: u32) -> (u32, u32) {
        let (total, unit) = match self.version() {
            _ if self.has_unified_vgprs() => return (512, 8),
            (..10, ..) => return (256, 4),
            (10, 1, _) => (512, 4),
            _ if matches!(
                self.name(),
                "gfx1100" | "gfx1101" | "gfx1151" | "gfx1200" | "gfx1201"
            ) =>
            {
                (768, 12)
            }
            _ => (512, 8),
        };
        let scale = if wave_size == 32 { 2 } else { 1 };
        (total * scale, unit * scale)
    }

    /// The occupancy of `kernel`, in its largest workgroups and with no dynamic LDS.
    pub fn occupancy(self, kernel: &Kernel) -> Occupancy {
        let lds = kernel.group_segment_fixed_size;
        self.occupancy_of_launch(kernel, kernel.max_flat_workgroup_size, lds)
    }

    /// The occupancy of `kernel` in workgroups of `threads`, each with `lds` bytes in all.
    pub fn occupancy_of_launch(self, kernel: &Kernel, threads: u32, lds: u32) -> Occupancy {
        let max_waves = self.max_waves_per_simd();
        let (vgprs, unit) = self.vgpr_file(kernel.wavefront_size);
        let by_vgprs = vgprs / unit / kernel.vgpr_count.div_ceil(unit).max(1);
        // Each step costs one wave. From gfx10 on, every wave has all its SGPRs.
        let steps: &[u32] = match self.version().0 {
            ..8 => &[48, 56, 64, 72, 80],
            8 | 9 => &[80, 88, 100],
            _ => &[],
        };
        let by_sgprs = match steps.partition_point(|&step| step < kernel.sgpr_count) {
            0 => max_waves,
            passed => 10 - passed as u32,
        };

        let paired = self.version().0 >= 10 && kernel.descriptor.workgroup_processor_mode();
        let compute_units = 1 + u32::from(paired);
        let simds = self.simds_per_compute_unit() * compute_units;
        let group_waves = threads.div_ceil(kernel.wavefront_size.max(1)).max(1);
        let barriers = if group_waves == 1 {
            u32::MAX
        } else {
            16 * compute_units
        };
        let groups = (max_waves * simds / group_waves).min(barriers);
        let groups_by_lds = self.lds_size() * compute_units / lds.max(1);
        let waves_of = |groups: u32| (groups * group_waves).div_ceil(simds);

        let limits = [
            (max_waves, Limiter::WaveSlots),
            (by_vgprs, Limiter::Vgprs),
            (by_sgprs, Limiter::Sgprs),
            (waves_of(groups), Limiter::WorkgroupSize),
            (waves_of(groups.min(groups_by_lds)), Limiter::Lds),
        ];
        let tighter = |a: (u32, Limiter), b: (u32, Limiter)| if b.0 < a.0 { b } else { a };
        let (waves, limiter) = limits.into_iter().fold(limits[0], tighter);
        Occupancy {
            waves: waves.max(1),
            max_waves,
            limiter,
        }
    }
}
