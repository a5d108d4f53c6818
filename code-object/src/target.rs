//! Target IDs, and LLVM's rules for which code runs on which device.

use std::fmt;
use std::str::FromStr;

use crate::Processor;
use crate::error::{Error, Result};

const TRIPLE: &str = "amdgcn-amd-amdhsa";

/// What a translating device presents to a program that looks for a GPU, if neither `--isa` nor the
/// program's own code decides. Triton and other compilers of today do not build for RDNA 2.
pub const DEFAULT_ISA: &str = "gfx1100";

/// The setting of `xnack` or `sramecc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Feature {
    /// Unstated, or absent from the processor. Such code runs with either setting.
    Any,
    Off,
    On,
}

impl Feature {
    fn from_switch(on: bool) -> Self {
        if on { Self::On } else { Self::Off }
    }
}

/// A processor with its feature settings, such as `gfx90a:sramecc+:xnack-`.
///
/// It parses from that form, with or without `amdgcn-amd-amdhsa--` before it, and from the
/// older `gfx906+xnack+sram-ecc`. It prints in the canonical form, without the triple.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TargetId {
    processor: Processor,
    sramecc: Feature,
    xnack: Feature,
}

impl TargetId {
    /// Settings of features that the processor lacks are dropped.
    fn new(processor: Processor, sramecc: Feature, xnack: Feature) -> Self {
        let keep = |present: bool, feature| if present { feature } else { Feature::Any };
        Self {
            processor,
            sramecc: keep(processor.has_sramecc(), sramecc),
            xnack: keep(processor.has_xnack(), xnack),
        }
    }

    /// Before code object v4 a feature was on or off, never "any".
    pub(crate) fn with_switches(processor: Processor, sramecc: bool, xnack: bool) -> Self {
        let switch = Feature::from_switch;
        Self::new(processor, switch(sramecc), switch(xnack))
    }

    pub(crate) fn from_elf_flags(flags: u32, code_object_version: u32) -> Result<Self> {
        let processor = Processor::from_machine(flags as u8).ok_or_else(|| {
            Error::Unsupported(format!("AMDGPU processor number {:#x}", flags as u8))
        })?;
        if code_object_version < 4 {
            let (sramecc, xnack) = (flags & 0x200 != 0, flags & 0x100 != 0);
            return Ok(Self::with_switches(processor, sramecc, xnack));
        }
        let feature = |shift: u32| match flags >> shift & 3 {
            2 => Feature::Off,
            3 => Feature::On,
            _ => Feature::Any,
        };
        Ok(Self::new(processor, feature(10), feature(8)))
    }

    /// The name that HSA and comgr use: `amdgcn-amd-amdhsa--gfx1030`.
    pub fn isa_name(&self) -> String {
        format!("{TRIPLE}--{self}")
    }

    /// Whether code built for `self` runs on `device`.
    pub fn runs_on(&self, device: &TargetId) -> bool {
        let agrees = |code, device| code == Feature::Any || code == device;
        (self.processor == device.processor || Some(self.processor) == device.processor.generic())
            && agrees(self.sramecc, device.sramecc)
            && agrees(self.xnack, device.xnack)
    }

    /// Of `candidates`, the first whose target fits `device` best.
    pub(crate) fn best_for<'a, T>(
        candidates: &'a [T],
        device: &Self,
        target: impl Fn(&T) -> Option<Self>,
    ) -> Option<&'a T> {
        let runnable = candidates.iter().filter_map(|candidate| {
            let target = target(candidate).filter(|target| target.runs_on(device))?;
            Some((target.specificity(), candidate))
        });
        let best = runnable.rev().max_by(|a, b| a.0.cmp(&b.0));
        best.map(|(_, candidate)| candidate)
    }

    /// Whether `device` is this very processor, with the features that are stated here.
    pub fn names(&self, device: &TargetId) -> bool {
        self.processor == device.processor && self.runs_on(device)
    }

    /// Of two targets that run on one device, the greater fits it better.
    fn specificity(&self) -> impl Ord + use<> {
        let stated = [self.sramecc, self.xnack].into_iter();
        let stated = stated.filter(|&feature| feature != Feature::Any).count();
        (!self.processor.is_generic(), stated)
    }
}

// For Ironstone's own crates. The `ironstone` crate shows the rest, and so promises it.
#[doc(hidden)]
impl TargetId {
    /// Another processor, with these settings of the features that it has.
    pub fn as_processor(&self, processor: Processor) -> Self {
        Self::new(processor, self.sramecc, self.xnack)
    }

    /// The GPU, without its features.
    pub fn processor(&self) -> Processor {
        self.processor
    }

    /// Whether on-chip memory has error correction.
    pub fn sramecc(&self) -> Feature {
        self.sramecc
    }

    /// Whether an access is tried again after a page fault.
    pub fn xnack(&self) -> Feature {
        self.xnack
    }
}

impl Processor {
    /// The target IDs that such a GPU can have. The first is the usual one: `sramecc+:xnack-`.
    pub fn device_targets(self) -> impl Iterator<Item = TargetId> {
        let settings =
            |present: bool, usual: bool| [usual, !usual].into_iter().take(1 + usize::from(present));
        settings(self.has_sramecc(), true).flat_map(move |sramecc| {
            settings(self.has_xnack(), false)
                .map(move |xnack| TargetId::with_switches(self, sramecc, xnack))
        })
    }

    /// Its target ID with every setting of its features, the plain one first.
    pub fn targets(self) -> impl Iterator<Item = TargetId> {
        let settings = |present: bool| {
            let all = [Feature::Any, Feature::Off, Feature::On];
            all.into_iter().take(if present { 3 } else { 1 })
        };
        settings(self.has_sramecc()).flat_map(move |sramecc| {
            settings(self.has_xnack()).map(move |xnack| TargetId::new(self, sramecc, xnack))
        })
    }
}

#[doc(hidden)]
impl From<Processor> for TargetId {
    fn from(processor: Processor) -> Self {
        Self::new(processor, Feature::Any, Feature::Any)
    }
}

impl FromStr for TargetId {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let invalid = |reason: String| Error::InvalidTarget {
            name: name.to_owned(),
            reason,
        };
        let id = match name.strip_prefix(TRIPLE) {
            Some(rest) => rest.trim_start_matches("-unknown").trim_start_matches('-'),
            None => name,
        };
        let (processor, features) = id.split_at(id.find([':', '+']).unwrap_or(id.len()));
        let processor =
            Processor::from_name(processor).ok_or_else(|| invalid(advice(processor)))?;

        let older_spelling = features.starts_with('+');
        let (mut sramecc, mut xnack) = (None, None);
        for setting in features
            .split(if older_spelling { '+' } else { ':' })
            .skip(1)
        {
            let (feature, on) = match (setting.strip_suffix('+'), setting.strip_suffix('-')) {
                _ if older_spelling => (setting, true),
                (Some(feature), _) => (feature, true),
                (_, Some(feature)) => (feature, false),
                _ => return Err(invalid(format!("`{setting}` must end in + or -"))),
            };
            let slot = match feature {
                "sramecc" | "sram-ecc" if processor.has_sramecc() => &mut sramecc,
                "xnack" if processor.has_xnack() => &mut xnack,
                _ => return Err(invalid(format!("{processor} has no feature `{feature}`"))),
            };
            if slot.replace(Feature::from_switch(on)).is_some() {
                return Err(invalid(format!("`{feature}` is given twice")));
            }
        }
        let unstated = if older_spelling {
            Feature::Off
        } else {
            Feature::Any
        };
        let (sramecc, xnack) = (sramecc.unwrap_or(unstated), xnack.unwrap_or(unstated));
        Ok(Self::new(processor, sramecc, xnack))
    }
}

/// What to tell someone who wrote an unknown processor name.
fn advice(name: &str) -> String {
    const LONGEST_NAME: usize = 24;
    let name: String = name.to_lowercase().chars().take(LONGEST_NAME).collect();
    Processor::all()
        .map(|known| (strsim::osa_distance(&name, known.name()), known))
        .filter(|&(distance, _)| distance <= 3)
        .min()
        .map_or_else(
            || "processors have names like gfx90a or gfx1030".to_owned(),
            |(_, nearest)| format!("did you mean {nearest}?"),
        )
}

impl fmt::Display for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = self.processor.name().to_owned();
        for (name, feature) in [(":sramecc", self.sramecc), (":xnack", self.xnack)] {
            match feature {
                Feature::Any => {}
                Feature::Off => text.extend([name, "-"]),
                Feature::On => text.extend([name, "+"]),
            }
        }
        f.pad(&text)
    }
}

impl fmt::Debug for TargetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
