//! One kernel on its way through the stages, with its cached analyses.

use std::cell::OnceCell;
use std::fmt::Display;
use std::rc::Rc;

use crate::analysis::{Cfg, Control, KnownBits, Loops, Magnitudes, Uniformity};
use crate::ir::{Function, verify};
use crate::lower::Abilities;
use crate::passes::{self, Pass};
use crate::{Error, Mode, Notes, Preconditions};

/// What is known of every launch that the code will serve.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Default)]
pub struct Assumptions {
    /// The size of every workgroup of the dispatch: none is partial.
    pub workgroup_size: Option<[u32; 3]>,
    /// The size of the workgroups that the code runs, where some of the dispatch are partial.
    pub partial_size: Option<[u32; 3]>,
    /// Every lane holds a thread. This also follows from a suitable `workgroup_size`.
    pub full_waves: bool,
    /// The x and y ids are not folded to zero where the workgroup is one thread wide, since the
    /// generator may put the threads of several workgroups in one vector.
    pub ids_vary: bool,
    /// The launch tests the [`Preconditions`] that the passes set.
    pub is_conditional: bool,
}

impl Assumptions {
    /// How the threads of each workgroup that the code runs are laid out.
    pub fn thread_layout(&self) -> Option<[u32; 3]> {
        self.workgroup_size.or(self.partial_size)
    }
}

/// A function, and what is known about it.
///
/// An analysis is computed when it is first asked for. A pass says which ones it keeps by how it
/// asks to [edit](Self::edit) the function, so none can be stale.
pub struct Context {
    function: Function,
    pub assumptions: Assumptions,
    pub abilities: Abilities,
    /// Branch conditions need not be uniform any more, so the verifier does not apply.
    pub(crate) branches_per_lane: bool,
    is_exact: bool,
    is_instrumented: bool,
    control_flow: ControlFlowAnalyses,
    values: ValueAnalyses,
    /// What has been done to the function since it was last cleaned up.
    edit: Edit,
    /// The function's checksum as it was then.
    checksum: u64,
    notes: Notes,
    /// The first broken invariant. No pass runs after it.
    failure: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Edit {
    None,
    /// The last was a walk that folded each instruction.
    Folding,
    Other,
}

#[derive(Default)]
struct ControlFlowAnalyses {
    cfg: OnceCell<Rc<Cfg>>,
    loops: OnceCell<Rc<Loops>>,
    control: OnceCell<Rc<Control>>,
}

#[derive(Default)]
struct ValueAnalyses {
    known_bits: OnceCell<Rc<KnownBits>>,
    magnitudes: OnceCell<Rc<Magnitudes>>,
    uniformity: OnceCell<Rc<Uniformity>>,
    active_uniformity: OnceCell<Rc<Uniformity>>,
}

fn cached<T>(cell: &OnceCell<Rc<T>>, compute: impl FnOnce() -> T) -> Rc<T> {
    cell.get_or_init(|| Rc::new(compute())).clone()
}

impl Context {
    pub fn new(
        function: Function,
        assumptions: Assumptions,
        abilities: Abilities,
        mode: Mode,
    ) -> Self {
        Context {
            function,
            assumptions,
            abilities,
            branches_per_lane: false,
            is_exact: matches!(mode, Mode::Exact),
            is_instrumented: matches!(mode, Mode::Instrumented(_)),
            control_flow: Default::default(),
            values: Default::default(),
            edit: Edit::Other,
            checksum: 0,
            notes: Notes::default(),
            failure: None,
        }
    }

    /// A context with the same settings, for trying out a change.
    pub(crate) fn with_function(&self, function: Function) -> Self {
        Context {
            is_exact: self.is_exact,
            is_instrumented: self.is_instrumented,
            ..Context::new(function, self.assumptions, self.abilities, Mode::Optimised)
        }
    }

    pub fn function(&self) -> &Function {
        &self.function
    }

    /// For any change. No analysis is kept.
    pub fn edit(&mut self) -> &mut Function {
        self.control_flow = Default::default();
        self.edit_instructions()
    }

    /// For a change that leaves the blocks and their edges alone. Dominators and loops are kept.
    pub fn edit_instructions(&mut self) -> &mut Function {
        self.values = Default::default();
        self.edit = Edit::Other;
        &mut self.function
    }

    pub(crate) fn note_folded(&mut self) {
        self.edit = Edit::Folding;
    }

    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    pub fn is_instrumented(&self) -> bool {
        self.is_instrumented
    }

    /// Whether no workgroup has a second wave.
    pub fn has_one_wave(&self) -> bool {
        let fits = |size: [u32; 3]| size.iter().product::<u32>() <= self.function.facts.wave_size;
        self.assumptions.thread_layout().is_some_and(fits)
    }

    pub fn cfg(&self) -> Rc<Cfg> {
        cached(&self.control_flow.cfg, || Cfg::new(&self.function))
    }

    pub fn loops(&self) -> Rc<Loops> {
        cached(&self.control_flow.loops, || Loops::new(&self.cfg()))
    }

    pub fn control(&self) -> Rc<Control> {
        cached(&self.control_flow.control, || Control::new(&self.function))
    }

    pub fn known_bits(&self) -> Rc<KnownBits> {
        cached(&self.values.known_bits, || {
            KnownBits::new(&self.function, self.assumptions)
        })
    }

    /// How close to zero each float can come.
    pub fn magnitudes(&self) -> Rc<Magnitudes> {
        cached(&self.values.magnitudes, || Magnitudes::new(&self.function))
    }

    /// Which values are the same in every lane, active or not.
    pub fn uniformity(&self) -> Rc<Uniformity> {
        cached(&self.values.uniformity, || Uniformity::new(&self.function))
    }

    /// Which values are the same in the active lanes: also what they load from one address.
    pub fn active_uniformity(&self) -> Rc<Uniformity> {
        cached(&self.values.active_uniformity, || {
            Uniformity::with_broadcast_loads(&self.function)
        })
    }

    /// Records a sentence whose subject is the kernel.
    pub(crate) fn remark(&mut self, predicate: impl Display) {
        let remark = format!("{} {predicate}", self.function.facts.name);
        self.notes.remarks.push(remark);
    }

    /// Has every launch of the code meet more conditions.
    pub(crate) fn require(&mut self, more: Preconditions) {
        self.notes.preconditions.include(more);
    }

    pub fn notes(&self) -> &Notes {
        &self.notes
    }

    /// Runs a pass alone.
    pub fn run(&mut self, pass: Pass) {
        if self.failure.is_none() {
            let start = std::time::Instant::now();
            (pass.run)(self);

            tracing::trace!(
                "after {}, in {:?}:\n{}",
                pass.name,
                start.elapsed(),
                self.function
            );
        }
    }

    /// Runs each pass, and then removes what it left dead or foldable.
    ///
    /// A walk that folds leaves little for a second one, so only the last of a row gets that.
    pub(crate) fn run_and_simplify(&mut self, passes: &[Pass]) {
        let mut is_walk_owed = false;
        for &pass in passes {
            self.run(pass);
            let edit = self.clean_up(pass.name);
            if edit == Edit::Other {
                self.fold();
            }
            is_walk_owed = edit == Edit::Folding || is_walk_owed && edit == Edit::None;
        }
        if is_walk_owed {
            self.fold();
        }
    }

    pub(crate) fn simplify(&mut self, after: &'static str) {
        if self.clean_up(after) != Edit::None {
            self.fold();
        }
    }

    fn fold(&mut self) {
        if !self.is_exact {
            self.run(passes::SIMPLIFY);
            self.clean_up(passes::SIMPLIFY.name);
        }
    }

    /// Removes dead code, and says what edit came before, unless that has left no trace.
    fn clean_up(&mut self, after: &'static str) -> Edit {
        let edit = self.edit;
        if edit == Edit::None {
            return edit;
        }
        self.run(passes::REMOVE_DEAD_CODE);
        if cfg!(debug_assertions) && after != passes::SIMPLIFY.name {
            self.check(after);
        }
        let before = std::mem::replace(&mut self.checksum, self.function.checksum());
        self.edit = Edit::None;
        if before == self.checksum {
            Edit::None
        } else {
            edit
        }
    }

    /// A broken invariant would otherwise give wrong results in silence.
    pub fn verify(&mut self) -> Result<(), Error> {
        self.check("the last pass");
        self.failure.take().map_or(Ok(()), Err)
    }

    fn check(&mut self, pass: &'static str) {
        if self.failure.is_none() && !self.branches_per_lane {
            let failure = verify(&self.function).err();
            self.failure = failure.map(|cause| Error::InvalidIr { pass, cause });
        }
    }

    /// Takes over the function of a context that was made by [`Self::with_function`].
    pub(crate) fn adopt(&mut self, trial: Context) {
        *self.edit() = trial.function;
        self.failure = trial.failure;
    }

    pub(crate) fn into_notes(self) -> Result<Notes, Error> {
        self.failure.map_or(Ok(self.notes), Err)
    }
}
