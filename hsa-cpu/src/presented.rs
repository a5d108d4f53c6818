//! The ISA that the GPU agents present. They load code for every translated one.

use std::sync::LazyLock;

use ironstone_code_object::{DEFAULT_ISA, TargetId};
use ironstone_core::messages;

use crate::held_code::HeldCode;
use crate::topology::{ISAS, Isa};

/// Its first use reads the program's files.
pub(crate) static PRESENTED: LazyLock<Presented> = LazyLock::new(Presented::choose);

pub(crate) struct Presented {
    pub isa: &'static Isa,
    /// Its family's generic ISA, only for OpenMP code that needs it listed: AMD's HIP runtime
    /// refuses an agent with two.
    pub generic: Option<Isa>,
}

impl Presented {
    /// `IRONSTONE_ISA`, or else what the most of the program's files have code for.
    fn choose() -> Self {
        let (held, wanted) = (HeldCode::find(), std::env::var("IRONSTONE_ISA"));
        let wanted = wanted.ok().and_then(|name| name.parse::<TargetId>().ok());
        let merit = |isa: &&Isa| {
            let is_wanted = wanted.is_some_and(|wanted| wanted.names(&isa.target));
            let served = held
                .files
                .iter()
                .filter(|file| fitting(file, isa).is_some());
            (
                is_wanted,
                served.count(),
                isa.target.processor().name() == DEFAULT_ISA,
            )
        };
        // Of equals, the last is taken.
        let isa = ISAS.iter().rev().max_by_key(merit).unwrap_or(&ISAS[0]);
        let mut generic = None;
        for file in held.files.iter().filter(|_| held.is_openmp) {
            match fitting(file, isa).map(|target| target.processor()) {
                Some(processor) if processor.is_generic() => {
                    generic = Some(Isa::new(isa.target.as_processor(processor)));
                }
                Some(_) => {}
                None => explain_fallback(file, isa),
            }
        }
        Self { isa, generic }
    }
}

fn fitting<'a>(targets: &'a [TargetId], isa: &Isa) -> Option<&'a TargetId> {
    targets.iter().find(|target| target.runs_on(&isa.target))
}

/// OpenMP's runtimes would say nothing.
fn explain_fallback(targets: &[TargetId], isa: &Isa) {
    let targets = Vec::from_iter(targets.iter().map(TargetId::to_string)).join(", ");
    let presented = isa.target.processor();
    messages::print_once(format!(
        "the program's OpenMP code is for {targets} and the device is {presented}, so that code \
         cannot be offloaded: build it with --offload-arch={presented}"
    ));
}
