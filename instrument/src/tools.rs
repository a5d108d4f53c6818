//! The tools that this process's environment turns on, as one.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::LazyLock;

use ironstone_code_object::CodeObject;
use ironstone_core::Address;
use ironstone_translate::cpu::probe::{Handler, Probe};
use ironstone_translate::ir::Function;
use ironstone_translate::lift::{Apertures, Trace};
use ironstone_translate::{Context, Instrumenter};

use crate::probe_code::Owner;
use crate::{Dispatch, check, debug, debug_info, journal, profile, steps};

/// What a device that runs kernels on the host needs of the tools.
pub struct Tools {
    checker: Option<check::Settings>,
    debugs: bool,
    profiles: bool,
    build_options: Vec<&'static str>,
}

impl Tools {
    /// `None` if none is on.
    #[inline]
    pub fn from_environment() -> Option<&'static Tools> {
        static TOOLS: LazyLock<Option<Tools>> = LazyLock::new(|| {
            let checker = check::Settings::of_this_process();
            let debugs = debug::session_folder().is_some();
            // The others would take its counting for the kernel's own accesses.
            let profiles = profile::is_on() && checker.is_none() && !debugs;
            let mut build_options = vec!["-g"];
            // gdb needs source that may be in no file.
            build_options.extend(["-gdwarf-5", "-gembed-source"].iter().filter(|_| debugs));
            build_options.extend(checker.iter().flat_map(check::Settings::build_options));
            (checker.is_some() || debugs || profiles).then_some(Tools {
                build_options,
                checker,
                debugs,
                profiles,
            })
        });
        TOOLS.as_ref()
    }

    /// Allocates `size` bytes in whole pages, if a tool must place them.
    pub fn allocate(&self, size: usize) -> Option<usize> {
        self.checker.as_ref().and_then(|_| check::allocate(size))
    }

    /// Frees what [`allocate`](Self::allocate) gave. Returns false for any other address.
    pub fn free(&self, address: usize) -> bool {
        check::free(address)
    }

    /// Whether the program runs under `ironstone debug`.
    pub fn has_debugger(&self) -> bool {
        self.debugs
    }

    /// Without lines, a kernel is worth slowing down only to stop at a finding.
    pub fn debugs(&self, object: &CodeObject) -> bool {
        self.debugs && (self.checker.is_some() || debug_info::dwarf(object.bytes()).is_some())
    }

    /// The passes that add probes to the kernels of `object`, if they get any.
    pub fn instrumenter<'a>(&'a self, object: &'a CodeObject) -> Option<impl Instrumenter + 'a> {
        let (checker, debugs) = (self.checker.as_ref(), self.debugs(object));
        let (kinds, profiles) = (checker.map(|it| &it.kinds), self.profiles);
        let source = env!("SOURCE_FINGERPRINT");
        (checker.is_some() || debugs || profiles).then(|| Passes {
            fingerprint: format!("{source} {kinds:?} {debugs} {profiles}"),
            object,
            checker,
            debugs,
            profiles,
        })
    }

    /// The function for the probes of a newly loaded build of `kernel` to call.
    pub fn connect(&self, kernel: &str) -> Handler {
        if self.checker.is_some() {
            check::note_checked(kernel);
        }
        handle_probe
    }

    /// Whether a fault in a kernel of `object` has been shown at its line by the time that it happens.
    pub fn locates_faults(&self, object: &CodeObject) -> bool {
        self.checker.is_some() || self.debugs(object)
    }

    /// Begins a launch, which ends when the result is dropped.
    ///
    /// # Safety
    /// `dispatch.kernarg` is the address of the kernel's arguments until then.
    pub unsafe fn observe<'a>(&'a self, dispatch: Dispatch<'a>) -> ObservedLaunch<'a> {
        ObservedLaunch {
            checked: (self.checker.as_ref()).map(|it| check::Launch::new(it, dispatch)),
            debugged: (self.debugs(dispatch.object())).then(|| debug::Launch::new(dispatch)),
            profiled: self.profiles.then(|| profile::Launch::new(dispatch)),
        }
    }
}

#[doc(hidden)]
impl ironstone_core::Checker for Tools {
    fn build_options(&self) -> &[&str] {
        &self.build_options
    }

    fn quarantines_memory(&self) -> bool {
        self.checker.is_some()
    }

    fn note_acquired(&self, address: Address) {
        check::note_acquired(address);
    }

    fn note_released(&self, address: Address) {
        check::note_released(address);
    }

    fn note_expired(&self, address: Address) {
        check::note_expired(address);
    }

    fn has_reserved(&self, address: Address) -> bool {
        check::has_reserved(address)
    }
}

struct Passes<'a> {
    fingerprint: String,
    object: &'a CodeObject,
    checker: Option<&'a check::Settings>,
    debugs: bool,
    profiles: bool,
}

impl Instrumenter for Passes<'_> {
    fn fingerprint(&self) -> &str {
        &self.fingerprint
    }

    fn apertures(&self) -> Option<Apertures> {
        self.debugs.then_some(debug::APERTURES)
    }

    fn before_passes(&self, function: &mut Function, trace: &Trace) {
        if self.profiles {
            profile::add_counters(function, trace, self.object);
        }
        if self.debugs {
            debug::before_passes(function, trace);
        }
        if let Some(settings) = self.checker {
            check::before_passes(function, trace, self.object, settings);
        }
        steps::remove_marks(function, trace, |_| true);
    }

    fn after_passes(&self, cx: &mut Context) {
        if self.checker.is_some() {
            check::after_passes(cx);
        }
        let function = cx.edit_instructions();
        if self.debugs {
            debug::after_passes(function);
        }
        // Monitors go by the hardware's waves.
        function.exchanges_registers = true;
        function.needs_other_lanes = true;
    }
}

/// What the tools know of one launch, on whichever threads it runs.
pub struct ObservedLaunch<'a> {
    checked: Option<check::Launch<'a>>,
    debugged: Option<debug::Launch<'a>>,
    profiled: Option<profile::Launch<'a>>,
}

thread_local! {
    static CURRENT: Cell<*mut Monitors<'static>> = const { Cell::new(ptr::null_mut()) };
}

impl ObservedLaunch<'_> {
    /// Calls `run`, which runs some of the launch's workgroups on this thread. `fault` gives the
    /// address of the memory fault, if one ended the run.
    pub fn monitor<T>(&self, run: impl FnOnce() -> T, fault: impl FnOnce(&T) -> Option<u64>) -> T {
        let mut monitors = Monitors {
            checker: self.checked.as_ref().map(check::Launch::monitor),
            debugger: self.debugged.as_ref().map(debug::Launch::monitor),
            profiler: self.profiled.as_ref().map(profile::Launch::monitor),
        };
        CURRENT.set((&raw mut monitors).cast());
        let result = run();
        CURRENT.set(ptr::null_mut());
        monitors.end_group();
        if let Some((checker, address)) = monitors.checker.as_mut().zip(fault(&result)) {
            checker.report_fault(address);
        }
        result
    }
}

/// Runs `other_work`, which may run other workgroups, and then restores this thread's monitors.
pub fn suspend_monitor<T>(other_work: impl FnOnce() -> T) -> T {
    let monitors = CURRENT.replace(ptr::null_mut());
    let result = other_work();
    CURRENT.set(monitors);
    result
}

extern "C" fn handle_probe(probe: &mut Probe) {
    // SAFETY: it is null, or points to the `Monitors` of the `monitor` call that this thread is inside.
    if let Some(monitors) = unsafe { CURRENT.get().as_mut() }
        && catch_unwind(AssertUnwindSafe(|| monitors.handle_probe(probe))).is_err()
    {
        // The other tools' kernels use memory that their monitors hand out, and cannot go on.
        if monitors.checker.is_none() || monitors.debugger.is_some() {
            journal::print("a tool met an internal error, which is a bug in Ironstone\n");
            std::process::abort();
        }
        CURRENT.set(ptr::null_mut());
        check::mark_incomplete("the checker met an internal error, which is a bug in Ironstone");
    }
}

struct Monitors<'a> {
    checker: Option<check::Monitor<'a>>,
    debugger: Option<debug::Monitor<'a>>,
    profiler: Option<profile::Monitor<'a>>,
}

impl Monitors<'_> {
    fn handle_probe(&mut self, probe: &mut Probe) {
        match Owner::of(probe.code) {
            Owner::Accesses | Owner::Instructions => {
                self.checker
                    .iter_mut()
                    .for_each(|it| it.handle_probe(probe));
                self.stop_at_finding();
            }
            Owner::Debugger => {
                if debug::begins_group(probe) {
                    self.end_group();
                }
                self.debugger
                    .iter_mut()
                    .for_each(|it| it.handle_probe(probe));
            }
            Owner::Profiler => self
                .profiler
                .iter_mut()
                .for_each(|it| it.handle_probe(probe)),
        }
    }

    /// Some findings are certain only now.
    fn end_group(&mut self) {
        self.checker.iter_mut().for_each(check::Monitor::end_group);
        self.stop_at_finding();
    }

    fn stop_at_finding(&mut self) {
        if let Some((debugger, checker)) = self.debugger.as_mut().zip(self.checker.as_mut())
            && let Some(thread) = checker.take_reported_thread()
        {
            debugger.stop(thread, debug::Reason::Finding);
        }
    }
}
