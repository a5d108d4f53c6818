//! The optimiser: from what the lifter wrote to what the code generators read.
//!
//! It does not compete with the compilers downstream. It recovers what the AMDGPU back end knew
//! and the machine code hides: that an integer is a lane mask, that two words are one pointer,
//! that nobody reads the lanes a write left alone.

mod barriers;
mod bdd;
mod clean;
mod denormals;
mod edit;
mod flat;
mod halves;
mod hazards;
mod independence;
mod insert_wave_fences;
mod insert_yields;
mod known_bits;
mod launch;
mod ldexp;
mod leaders;
mod logic;
mod lower;
mod lower_matrices;
mod masks;
mod merges;
mod paths;
mod patterns;
mod retype;
mod rewrite;
mod rules;
mod slots;
mod spills;
mod swap_loops;
mod threading;
mod votes;
mod words;

pub(crate) use clean::renumber;
pub(crate) use edit::spread;
pub(crate) use votes::keep_across_lanes;

use crate::ir::{Function, Op, VerifyError, verify};

/// Each round undoes one level of nested `else`s and `break`s.
const MAX_THREADING_ROUNDS: usize = 4;
/// Each round folds the masks of one more level of nested regions and loops.
const MAX_FOLDING_ROUNDS: usize = 6;

/// What is known of every launch that the result will serve.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
pub struct Assumptions {
    /// The size of every workgroup of the dispatch: none is partial.
    pub workgroup_size: Option<[u32; 3]>,
    /// Every lane holds a thread. This also follows from a suitable `workgroup_size`.
    pub full_waves: bool,
    /// The x and y ids are not folded where the workgroup is one thread wide, so that the
    /// compiler's per-lane tests can still be told from its scalar ones.
    pub ids_vary: bool,
}

/// Simplifies `function`, and removes flat accesses and the lifter's own operations.
pub fn optimise(function: &mut Function, assumptions: &Assumptions) -> Result<(), Error> {
    optimise_for(function, assumptions, Native::default())
}

/// The optional operations that a target has.
#[derive(Clone, Copy, Debug, Default)]
pub struct Native {
    pub ldexp: bool,
    /// `F32` arithmetic takes and gives denormals as zeros, whatever the kernel asks for.
    pub flushing: bool,
    /// [`Op::Half`] and [`Op::HalfPair`].
    pub halves: bool,
    /// [`Op::Matrix`].
    pub matrices: bool,
    /// Lanes can branch apart. Every [`Op::Any`] that is left is then the compiler's own test of
    /// whether a lane is active, and [`Op::WriteLane`] is kept.
    pub divergence: bool,
    /// Values are better than private memory, which nothing watches.
    pub registers: bool,
    /// A workgroup's waves run one after another, and so need [`Op::Yield`].
    pub serial_waves: bool,
}

/// Like [`optimise`], but keeps the operations that are `native`.
pub fn optimise_for(
    function: &mut Function,
    assumptions: &Assumptions,
    native: Native,
) -> Result<(), Error> {
    let mut passes = Passes {
        function,
        assumptions,
    };
    passes.run("lifting", |function| {
        clean::run(function);
        if native.flushing {
            ldexp::rescue_denormals(function);
        }
    })?;
    let simplify = |function: &mut Function| {
        let mut passes = Passes {
            function,
            assumptions,
        };
        passes.run("slots", |_| {})?;
        passes.recover_masks()
    };
    let promoted = (native.registers).then(|| slots::promote(passes.function, simplify));
    match promoted.transpose()?.flatten() {
        Some(promoted) => *passes.function = promoted,
        None => passes.recover_masks()?,
    }
    passes.run("equal masks", paths::merge_equal_masks)?;
    passes.run("narrowing", retype::narrow_arithmetic)?;
    passes.run("pairs", retype::pair_phis)?;
    passes.run("floats", retype::floats)?;
    passes.run("flat", flat::run)?;
    if !native.matrices {
        lower_matrices::run(passes.function);
    }
    denormals::spell_out(passes.function, native.flushing);
    if !native.ldexp {
        ldexp::spell_out(passes.function);
    }
    if !native.halves {
        halves::spell_out(passes.function);
    }
    passes.run("lowering", |function| lower::run(function, native))?;
    passes.run("swap loops", swap_loops::run)?;
    passes.run("leaders", |function| leaders::run(function, assumptions))?;
    passes.run("independence", |function| {
        insert_wave_fences::run(function, assumptions);
        independence::run(function, native)
    })?;
    passes.run("paths", paths::fold_decided_masks)?;
    barriers::run(function);
    if native.serial_waves {
        insert_yields::run(function, assumptions);
    }
    clean::renumber(function);
    check(function, "the last pass")
}

/// Makes each lane of an optimised function answer [`Op::Any`] and [`Op::ReadFirstLane`] for
/// itself, and so branch on its own. Unless [`Function::exchanges_registers`], no cross-lane
/// operation is left.
pub fn to_single_lane(function: &mut Function) {
    let assumptions = Assumptions::default();
    rewrite::with_rule(function, &assumptions, |rewriter, value| {
        let inst = &rewriter.function[value];
        matches!(inst.op, Op::Any | Op::ReadFirstLane).then(|| inst.args[inst.args.len() - 1])
    });
    let tidy = |function: &mut Function| {
        paths::fold_decided_masks(function);
        clean::run(function);
        rewrite::simplify(function, &assumptions);
        clean::run(function);
    };
    for _ in 0..MAX_FOLDING_ROUNDS {
        let before = function.values().count();
        tidy(function);
        if function.values().count() >= before {
            break;
        }
    }
    for _ in 0..MAX_THREADING_ROUNDS {
        if !threading::run(function) {
            break;
        }
        clean::run(function);
        tidy(function);
    }
    clean::renumber(function);
    tracing::trace!("per thread:\n{function}");
}

struct Passes<'a> {
    function: &'a mut Function,
    assumptions: &'a Assumptions,
}

impl Passes<'_> {
    fn recover_masks(&mut self) -> Result<(), Error> {
        self.run("spills", spills::run)?;
        if self.function.facts.wave_size == 64 {
            self.run("mask pairs", retype::pair_phis)?;
        }
        self.run("masks", masks::run)?;
        self.run("merges", merges::run)
    }

    /// Runs a pass, and tidies up after it.
    fn run(&mut self, name: &'static str, pass: impl FnOnce(&mut Function)) -> Result<(), Error> {
        pass(self.function);
        clean::run(self.function);
        if cfg!(debug_assertions) {
            check(self.function, name)?;
        }
        rewrite::simplify(self.function, self.assumptions);
        clean::run(self.function);
        tracing::trace!("after {name}:\n{}", self.function);
        Ok(())
    }
}

/// A broken invariant is the translator's own fault, and would otherwise give wrong results in silence.
#[derive(Debug, thiserror::Error)]
#[error("after {pass}: {cause}; this is a bug in Ironstone, please report it")]
pub struct Error {
    pass: &'static str,
    cause: VerifyError,
}

fn check(function: &Function, pass: &'static str) -> Result<(), Error> {
    verify(function).map_err(|cause| Error { pass, cause })
}
