//! What LLVM is known to get wrong for AMDGPU, and how each fault is repaired.
//!
//! `tests/tests/compiler_faults.rs` has a reproducer for each.

mod byte_alignment;
mod dead_dpp;
mod division;
mod dynamic_shared;
mod lane_extracts;

use std::ffi::{OsStr, OsString};
use std::ops::Range;

use ironstone_code_object::Processor;

use crate::ir::{Module, kernel_calls};

/// When a repair is made. Either way, it must withstand more optimisation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    BeforeOptimising,
    AfterOptimising,
}

/// What a repair knows besides the module.
#[derive(Clone, Copy)]
pub(crate) struct Circumstances {
    pub(crate) processor: Processor,
    /// Whether the module goes to the code generator as it is, and not to a link that optimises.
    pub(crate) is_final: bool,
}

pub(crate) struct Fault {
    pub(crate) name: &'static str,
    /// The major versions of LLVM that are not known to be free of it.
    versions: Range<u32>,
    pub(crate) phase: Phase,
    /// Says whether it changed anything.
    repair: fn(&mut Module, Circumstances) -> bool,
}

const FAULTS: &[Fault] = &[
    Fault {
        name: "calls of kernels",
        versions: 0..21,
        phase: Phase::BeforeOptimising,
        repair: |module, _| kernel_calls::redirect(module, "amdgpu_kernel"),
    },
    Fault {
        name: "dynamic shared memory in functions",
        versions: 0..20,
        phase: Phase::BeforeOptimising,
        repair: |module, _| dynamic_shared::pass_kernel_numbers(module),
    },
    Fault {
        name: "variable vector indices",
        versions: 0..22,
        phase: Phase::AfterOptimising,
        repair: |module, _| lane_extracts::expand(module),
    },
    Fault {
        name: "division with leading ones",
        versions: 0..21,
        phase: Phase::AfterOptimising,
        repair: division::hide_leading_ones,
    },
    Fault {
        name: "byte alignment on gfx10",
        versions: 21..22,
        phase: Phase::AfterOptimising,
        repair: byte_alignment::expand,
    },
    Fault {
        name: "narrowed division",
        versions: 0..u32::MAX,
        phase: Phase::AfterOptimising,
        repair: division::prevent_inexact_narrowing,
    },
    Fault {
        name: "wave reductions at -O0",
        versions: 0..u32::MAX,
        phase: Phase::AfterOptimising,
        repair: dead_dpp::remove,
    },
];

/// The faults of this major version of LLVM.
pub(crate) fn of(llvm: u32) -> impl Iterator<Item = &'static Fault> {
    (FAULTS.iter()).filter(move |fault| fault.versions.contains(&llvm))
}

/// What must follow a build's own `options` when its code is generated. At `-O0`, LLVM 17 reloads
/// registers before it restores EXEC after a branch, and so loses the lanes that skipped it.
pub(crate) fn safe_level(llvm: u32, options: &[impl AsRef<OsStr>]) -> Option<OsString> {
    let level =
        (options.iter().map(AsRef::as_ref)).rfind(|it| it.as_encoded_bytes().starts_with(b"-O"))?;
    (llvm == 17 && level == "-O0").then(|| "-O1".into())
}

/// The assembly of a module with `faults` repaired, or `None` if it would meet none of them.
pub(crate) fn repair(
    assembly: &str,
    faults: impl IntoIterator<Item = &'static Fault>,
    circumstances: Circumstances,
) -> Option<String> {
    let mut module = Module::parse(assembly);
    let mut is_changed = false;
    for fault in faults {
        if (fault.repair)(&mut module, circumstances) {
            tracing::debug!("repaired a module for LLVM's fault with {}", fault.name);
            is_changed = true;
        }
    }
    is_changed.then(|| module.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_llvm_17_is_kept_from_generating_at_o0() {
        let level = |llvm, options: [&str; 3]| safe_level(llvm, &options);
        assert_eq!(level(17, ["-O3", "-O0", "-g"]), Some("-O1".into()));
        assert_eq!(level(17, ["-O0", "-O2", "-g"]), None);
        assert_eq!(level(18, ["-O3", "-O0", "-g"]), None);
    }
}
