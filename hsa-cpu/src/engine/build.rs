//! A kernel as code for this process: interpreted at first, and compiled once that pays.

use std::sync::{Arc, OnceLock};

use ironstone_core::Error as RuntimeError;
use ironstone_core::messages::Notice;
use ironstone_translate::cpu::Variant;
use ironstone_translate::cpu::abi::Needs;
use ironstone_translate::cpu::interpreter::Interpreter;
use ironstone_translate::cpu::rows::Axes;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::{Notes, Preconditions};

use super::Error;
use super::recipe::{Compiled, Failure, Recipe};
use super::tiering::{self, Heat, Tier};

/// The workgroups that a build is for.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Groups {
    Any,
    Whole([u32; 3]),
    /// Whole ones, in a grid that is run row by row if the kernel allows.
    InRows([u32; 3], Axes),
}

/// One translation of a kernel. Its two tiers run the same workgroups, to the same effect.
pub(super) struct Build {
    pub recipe: Recipe,
    pub row_axis: Option<u8>,
    pub preconditions: Preconditions,
    first: First,
}

enum First {
    Compiled(Compiled),
    Interpreted(Box<Tiers>),
}

pub(super) struct Tiers {
    pub interpreter: Interpreter,
    pub heat: Heat,
    pub compiled: OnceLock<Compiled>,
}

/// What runs a workgroup.
#[derive(Clone, Copy)]
pub(super) enum Code<'a> {
    Compiled(&'a Compiled),
    Interpreted(&'a Tiers),
}

impl Build {
    pub(super) fn new(
        code: &KernelCode,
        groups: Groups,
        is_conditional: bool,
    ) -> Result<Arc<Build>, Error> {
        let (workgroup_size, row_axes) = match groups {
            Groups::Any => (None, Axes::default()),
            Groups::Whole(size) => (Some(size), Axes::default()),
            Groups::InRows(size, axes) => (Some(size), axes),
        };
        let variant = Variant {
            workgroup_size,
            row_axes,
            is_conditional,
            lanes: None,
        };
        let kernel = || code.kernel().name.clone();
        let build = Build::of(Recipe::new(code, variant), Tier::chosen());
        build.map_err(|reason| match reason.downcast_ref() {
            Some(RuntimeError::OutOfMemory { .. }) => Error::OutOfMemory { kernel: kernel() },
            _ => Error::Build {
                kernel: kernel(),
                reason: reason.to_string(),
            },
        })
    }

    fn of(recipe: Recipe, tier: Tier) -> Result<Arc<Build>, Failure> {
        let _notice = Notice::of_kernel(recipe.name(), "the CPU");
        let compiled = match tier {
            Tier::Compiler => Some(recipe.compile()?),
            Tier::Both => recipe.cached_library(),
            Tier::Interpreter => None,
        };
        let finish = |recipe, row_axis, notes: Notes, first| {
            notes.log_remarks();
            Arc::new(Build {
                recipe,
                row_axis,
                preconditions: notes.preconditions,
                first,
            })
        };
        if let Some((compiled, notes)) = compiled {
            let row_axis = compiled.row_axis;
            return Ok(finish(recipe, row_axis, notes, First::Compiled(compiled)));
        }
        let (interpreter, notes) = recipe.interpreter()?;
        let row_axis = interpreter.bytecode().row_axis;
        let tiers = Tiers {
            heat: Heat::new(interpreter.bytecode(), tier),
            interpreter,
            compiled: OnceLock::new(),
        };
        let build = finish(recipe, row_axis, notes, First::Interpreted(tiers.into()));
        if tier == Tier::Both && build.recipe.was_hot() {
            tiering::compile_soon(&build);
        }
        Ok(build)
    }

    /// The best that there is now.
    #[inline]
    pub(super) fn code(&self) -> Code<'_> {
        match &self.first {
            First::Compiled(compiled) => Code::Compiled(compiled),
            First::Interpreted(tiers) => {
                (tiers.compiled.get()).map_or(Code::Interpreted(tiers), Code::Compiled)
            }
        }
    }
}

impl<'a> Code<'a> {
    /// The tiers differ only in their frames and their private lanes.
    #[inline]
    pub(super) fn needs(self) -> &'a Needs {
        match self {
            Code::Compiled(compiled) => &compiled.needs,
            Code::Interpreted(tiers) => &tiers.interpreter.bytecode().needs,
        }
    }

    #[inline]
    pub(super) fn is_superseded(self) -> bool {
        matches!(self, Code::Interpreted(tiers) if tiers.compiled.get().is_some())
    }
}
