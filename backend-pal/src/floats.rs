//! What a device's floating-point arithmetic can be relied on for.

use ash::vk::{self, ShaderFloatControlsIndependence as Independence};
use ironstone_translate::simt::{Driver, Quirk};
use ironstone_translate::spirv::{Division, Floats, Support};

type Controls = vk::PhysicalDeviceVulkan12Properties<'static>;

/// A device's arithmetic, by width.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Arithmetic {
    /// Whether halves can be made to round to nearest even and keep denormals.
    pub exact_halves: bool,
    pub singles: Floats,
    pub doubles: Floats,
}

impl Arithmetic {
    /// What the float controls promise, and what the driver is known to do besides.
    pub fn of(controls: &Controls, driver: Driver, has_halves: bool, has_doubles: bool) -> Self {
        let has = [has_halves, true, has_doubles];
        let usable = |independence, offered: [vk::Bool32; 3]| {
            usable_widths(independence, has, offered.map(|flag| flag != vk::FALSE))
        };
        let specials = usable(
            Independence::ALL,
            [
                controls.shader_signed_zero_inf_nan_preserve_float16,
                controls.shader_signed_zero_inf_nan_preserve_float32,
                controls.shader_signed_zero_inf_nan_preserve_float64,
            ],
        );
        let nearest = usable(
            controls.rounding_mode_independence,
            [
                controls.shader_rounding_mode_rte_float16,
                controls.shader_rounding_mode_rte_float32,
                controls.shader_rounding_mode_rte_float64,
            ],
        );
        let keeps = usable(
            controls.denorm_behavior_independence,
            [
                controls.shader_denorm_preserve_float16,
                controls.shader_denorm_preserve_float32,
                controls.shader_denorm_preserve_float64,
            ],
        );
        let on_request = |is_offered| match is_offered {
            true => Support::OnRequest,
            false => Support::Lacking,
        };
        let [_, mut singles, doubles] = [0, 1, 2].map(|width| Floats {
            preserves_specials: specials[width],
            rounds_to_nearest: nearest[width],
            keeps_denormals: on_request(keeps[width]),
            ..Floats::default()
        });
        singles.flushes_denormals = on_request(
            controls.shader_denorm_flush_to_zero_float32 != vk::FALSE
                && controls.denorm_behavior_independence != Independence::NONE,
        );
        let mut arithmetic = Self {
            exact_halves: specials[0] && nearest[0] && keeps[0],
            singles,
            doubles,
        };
        arithmetic.add_quirks(driver, has_halves);
        arithmetic
    }

    /// [`crate::self_test`] checks on each device what this says of denormals.
    fn add_quirks(&mut self, driver: Driver, has_halves: bool) {
        let unless_offered = |support: &mut Support, known| {
            if *support == Support::Lacking {
                *support = known;
            }
        };
        let (singles, doubles) = (&mut self.singles, &mut self.doubles);
        singles.fma_flushes = driver.has(Quirk::FlushingFma);
        if driver.has(Quirk::OneDenormalMode) {
            if self.exact_halves {
                unless_offered(&mut singles.keeps_denormals, Support::ByDefault);
            }
            unless_offered(&mut doubles.keeps_denormals, Support::ByDefault);
        }
        if driver.has(Quirk::UnreportedFlushing) {
            unless_offered(&mut singles.flushes_denormals, Support::ByDefault);
        }
        if !driver.has(Quirk::RoughDivision) {
            doubles.division = Division::Exact;
            singles.division = match driver.has(Quirk::RoughSingleDivision) {
                true => Division::Refinable,
                false => Division::Exact,
            };
        }
        self.exact_halves |= has_halves && driver.has(Quirk::NoHalfControls);
    }
}

/// The widths, of 16, 32 and 64 bits, for which a shader may ask for a mode. Widths that the device
/// cannot set apart all need to offer it.
fn usable_widths(independence: Independence, has: [bool; 3], offered: [bool; 3]) -> [bool; 3] {
    let are_tied = |a: usize, b: usize| match independence {
        Independence::ALL => a == b,
        Independence::TYPE_32_ONLY => (a == 1) == (b == 1),
        _ => true,
    };
    [0, 1, 2].map(|width| {
        let mut tied = (0..3).filter(|&other| has[other] && are_tied(width, other));
        has[width] && tied.all(|other| offered[other])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_every_control(independence: Independence) -> Controls {
        Controls::default()
            .denorm_behavior_independence(independence)
            .rounding_mode_independence(independence)
            .shader_signed_zero_inf_nan_preserve_float16(true)
            .shader_signed_zero_inf_nan_preserve_float32(true)
            .shader_signed_zero_inf_nan_preserve_float64(true)
            .shader_rounding_mode_rte_float16(true)
            .shader_rounding_mode_rte_float32(true)
            .shader_rounding_mode_rte_float64(true)
            .shader_denorm_preserve_float16(true)
            .shader_denorm_preserve_float32(true)
            .shader_denorm_preserve_float64(true)
            .shader_denorm_flush_to_zero_float32(true)
    }

    #[test]
    fn independence_of_singles_alone_is_enough() {
        let radv = Arithmetic::of(
            &with_every_control(Independence::TYPE_32_ONLY),
            Driver::Other,
            true,
            true,
        );
        assert!(radv.exact_halves);
        assert_eq!(radv.singles, Floats::IEEE);
        assert_eq!(radv.doubles.keeps_denormals, Support::OnRequest);
    }

    #[test]
    fn tied_widths_get_a_mode_together_or_not_at_all() {
        let tied = with_every_control(Independence::NONE);
        let singles = Arithmetic::of(&tied, Driver::Other, true, true).singles;
        assert_eq!(singles.keeps_denormals, Support::OnRequest);
        assert_eq!(singles.flushes_denormals, Support::Lacking);

        let not_doubles = tied.shader_denorm_preserve_float64(false);
        let keeps =
            |has_doubles| Arithmetic::of(&not_doubles, Driver::Other, true, has_doubles).singles;
        assert_eq!(keeps(true).keeps_denormals, Support::Lacking);
        assert_eq!(keeps(false).keeps_denormals, Support::OnRequest);
    }

    #[test]
    fn nvidia_is_asked_only_for_what_it_reports() {
        let controls = with_every_control(Independence::ALL)
            .shader_denorm_preserve_float32(false)
            .shader_denorm_preserve_float64(false)
            .shader_denorm_flush_to_zero_float32(false);
        let singles =
            |has_halves| Arithmetic::of(&controls, Driver::Nvidia, has_halves, true).singles;
        assert_eq!(singles(true).keeps_denormals, Support::ByDefault);
        assert_eq!(singles(true).flushes_denormals, Support::ByDefault);
        assert_eq!(singles(false).keeps_denormals, Support::Lacking);
    }

    #[test]
    fn an_unknown_driver_is_trusted_with_nothing() {
        let unknown = Arithmetic::of(&Controls::default(), Driver::Other, true, true);
        assert!(!unknown.exact_halves);
        assert_eq!([unknown.singles, unknown.doubles], [Floats::default(); 2]);
    }
}
