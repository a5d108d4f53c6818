//! The translator's entry point, and the order of its stages.

use std::sync::LazyLock;

use crate::ir::{Function, KernelFacts};
use crate::lift::{Apertures, KernelCode, Trace, lift, lift_traced};
use crate::lower::Abilities;
use crate::{Artifact, Assumptions, Context, Error, SourceMap, passes};

/// Set to anything but `0`, it has the devices translate in [`Mode::Exact`].
pub const EXACT_VARIABLE: &str = "IRONSTONE_EXACT";

/// How freely a kernel is translated.
#[derive(Clone, Copy)]
pub enum Mode<'a> {
    /// Whole waves in lockstep, no optimisation, and the hardware's rounding where it is known: the
    /// oracle for the next.
    Exact,
    Optimised,
    /// Whole waves in lockstep, with each memory access kept and shown to an instrumenter.
    Instrumented(&'a dyn Instrumenter),
}

impl Mode<'static> {
    /// The mode that [`EXACT_VARIABLE`] asks for.
    pub fn from_environment() -> Self {
        static IS_EXACT: LazyLock<bool> = LazyLock::new(|| {
            std::env::var_os(EXACT_VARIABLE).is_some_and(|value| !value.is_empty() && value != "0")
        });
        match *IS_EXACT {
            true => Mode::Exact,
            false => Mode::Optimised,
        }
    }
}

impl Mode<'_> {
    /// Tells the modes apart in a cache key.
    pub fn fingerprint(&self) -> &str {
        match self {
            Mode::Exact => "exact",
            Mode::Optimised => "optimised",
            Mode::Instrumented(instrumenter) => instrumenter.fingerprint(),
        }
    }
}

/// Adds [probes](crate::ir::Op::Probe) to a kernel.
pub trait Instrumenter: Sync {
    /// Changes whenever what it adds might.
    fn fingerprint(&self) -> &str;
    /// Where the kernel is told that shared and private memory are, if not in the usual place.
    fn apertures(&self) -> Option<Apertures> {
        None
    }
    /// Records what only the lifted code shows, and removes the marks of `trace`.
    fn before_passes(&self, function: &mut Function, trace: &Trace);
    fn after_passes(&self, context: &mut Context);
}

/// A code generator, with what it knows of its device.
pub trait Target {
    /// The part of a launch that code is specialised for.
    type Launch;
    type Code;

    /// What the shared stages may take for granted.
    fn configure(
        &self,
        kernel: &KernelFacts,
        launch: &Self::Launch,
        mode: Mode,
    ) -> Result<(Assumptions, Abilities), Error>;

    /// Runs the passes that only this target wants, after the shared ones.
    fn run_passes(&self, _context: &mut Context) {}

    fn generate(
        &self,
        context: &mut Context,
        launch: &Self::Launch,
    ) -> Result<(Self::Code, SourceMap), Error>;
}

/// Stops short of a target's generator, and gives the IR that it would read.
pub struct WaveIr<T>(pub T);

impl<T: Target> Target for WaveIr<T> {
    type Launch = T::Launch;
    type Code = Function;

    fn configure(
        &self,
        kernel: &KernelFacts,
        launch: &T::Launch,
        mode: Mode,
    ) -> Result<(Assumptions, Abilities), Error> {
        self.0.configure(kernel, launch, mode)
    }

    fn run_passes(&self, context: &mut Context) {
        self.0.run_passes(context);
    }

    fn generate(
        &self,
        context: &mut Context,
        _: &T::Launch,
    ) -> Result<(Function, SourceMap), Error> {
        Ok((context.function().clone(), SourceMap::default()))
    }
}

/// Translates a kernel, with all that it calls, for one kind of launch on `target`.
pub fn translate<T: Target>(
    kernel: &KernelCode,
    target: &T,
    launch: &T::Launch,
    mode: Mode,
) -> Result<Artifact<T::Code>, Error> {
    let function = match mode {
        Mode::Exact => lift(&kernel.rounding_as_hardware())?,
        Mode::Optimised => lift(kernel)?,
        Mode::Instrumented(instrumenter) => {
            let (mut function, trace) = lift_traced(kernel, instrumenter.apertures())?;
            instrumenter.before_passes(&mut function, &trace);
            function
        }
    };
    translate_ir(function, target, launch, mode)
}

/// The stages after lifting, for a kernel that is written in the wave IR.
pub fn translate_ir<T: Target>(
    function: Function,
    target: &T,
    launch: &T::Launch,
    mode: Mode,
) -> Result<Artifact<T::Code>, Error> {
    let (assumptions, abilities) = target.configure(&function.facts, launch, mode)?;
    let mut context = Context::new(function, assumptions, abilities, mode);
    passes::run_shared(&mut context);
    context.verify()?;
    match mode {
        Mode::Instrumented(instrumenter) => {
            instrumenter.after_passes(&mut context);
            context.run(passes::INSERT_WAITS);
        }
        Mode::Optimised => target.run_passes(&mut context),
        Mode::Exact => {}
    }
    let (code, source_map) = target.generate(&mut context, launch)?;
    Ok(Artifact {
        code,
        source_map,
        notes: context.into_notes()?,
    })
}

/// Changes with the source of the translator, and of the reader of its input.
pub fn fingerprint() -> [&'static str; 2] {
    [
        env!("SOURCE_FINGERPRINT"),
        ironstone_code_object::SOURCE_FINGERPRINT,
    ]
}
