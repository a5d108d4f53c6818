//! The conformance suite: what every backend must do, checked against the host.
//!
//! A [`Case`] knows no backend. It runs on any [`Device`], and
//! builds its kernels from OpenCL C or HIP for the ISA that the device presents.
//!
//! ```no_run
//! # fn check(device: std::sync::Arc<dyn ironstone_core::Device>) {
//! use ironstone_tests::{Case, Report};
//!
//! let report = Report::of(&device, Case::all().into_iter().filter(Case::is_routine));
//! assert!(report.passed(), "{report}");
//! # }
//! ```

mod cases;
mod check;
mod instructions;
mod program;
mod report;
mod rig;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use ironstone_core::{Device, DeviceInfo, DeviceKind, Features};

pub use instructions::{Bound, modelled_opcodes, row_name, spelled};
pub use program::Variant;
pub use report::{Entry, Outcome, Report};
use rig::Rig;

/// One check of a device.
#[derive(Clone, Copy)]
pub struct Case {
    group: &'static str,
    name: &'static str,
    body: fn(&Rig) -> Result<()>,
    variant: Variant,
    variants: &'static [Variant],
    /// The variants that are quick and telling enough for every run.
    routine_variants: &'static [Variant],
    features: Features,
    applies: fn(&DeviceInfo) -> bool,
}

impl Case {
    /// Every case, in every variant that it has.
    pub fn all() -> Vec<Self> {
        [cases::all(), instructions::cases()].concat()
    }

    /// `group::case`, followed by the variant if it is not the usual one.
    pub fn name(&self) -> String {
        format!("{}::{}{}", self.group, self.name, self.variant.suffix())
    }

    /// Whether it belongs to the quick set.
    pub fn is_routine(&self) -> bool {
        self.variant == Variant::Usual || self.routine_variants.contains(&self.variant)
    }

    /// Whether the device claims what the case needs.
    pub fn applies_to(&self, info: &DeviceInfo) -> bool {
        // Where waves have 64 lanes in any case, that variant is the usual one.
        let is_repeat = self.variant == Variant::Wave64 && info.wave_size == 64;
        info.features.contains(self.features) && (self.applies)(info) && !is_repeat
    }

    /// Runs it in a context of its own, which presents `isa` or else the device's first.
    ///
    /// Code objects in the folder `prebuilt` are used in place of a compiler, and those that it
    /// lacks are built and put there.
    pub fn run(
        &self,
        device: Arc<dyn Device>,
        isa: Option<&str>,
        prebuilt: Option<&Path>,
    ) -> Result<()> {
        let rig = Rig::new(device, isa, self.variant, prebuilt)?;
        (self.body)(&rig)?;
        Ok(rig.context.synchronize()?)
    }

    fn new(group: &'static str, name: &'static str, body: fn(&Rig) -> Result<()>) -> Self {
        Self {
            group: group.rsplit("::").next().unwrap_or(group),
            name,
            body,
            variant: Variant::Usual,
            variants: &[
                Variant::Usual,
                Variant::Wave64,
                Variant::Unoptimised,
                Variant::Spirv,
            ],
            routine_variants: &[],
            features: Features::empty(),
            applies: |info| info.kind != DeviceKind::Offline,
        }
    }

    fn also(self, routine_variants: &'static [Variant]) -> Self {
        Self {
            routine_variants,
            ..self
        }
    }

    /// For inline assembly, and for HIP source that LLVM cannot build at `-O0`.
    fn optimised_only(self) -> Self {
        Self {
            variants: &[Variant::Usual, Variant::Wave64],
            ..self
        }
    }

    /// For a kernel that has no SPIR-V form.
    fn source_only(self) -> Self {
        Self {
            variants: &[Variant::Usual, Variant::Wave64, Variant::Unoptimised],
            ..self
        }
    }

    fn needs(self, features: Features) -> Self {
        Self { features, ..self }
    }

    /// In place of the usual condition, that the device runs code.
    fn only_if(self, applies: fn(&DeviceInfo) -> bool) -> Self {
        Self { applies, ..self }
    }
}
