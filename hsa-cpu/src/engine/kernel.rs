//! A kernel, its builds for the host, and one dispatch of it.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use ironstone_core::{has_partial_groups, print_assertion};
use ironstone_instrument::{Fault, Tools};
use ironstone_translate::Arguments;
use ironstone_translate::assertion::{self, Status};
use ironstone_translate::cpu::abi::Launch;
use ironstone_translate::cpu::rows;
use ironstone_translate::ir::Trap;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::link::LoadedImages;
use parking_lot::Mutex;

use super::build::{Build, Groups};
use super::run::{History, Run};
use super::{Dispatch, Error, MAX_PRIVATE_SIZE, MAX_SHARED_SIZE, MAX_WORKGROUP_THREADS};
use super::{fault, pool, replay, residency, volume};
use crate::heap::HEAP;
use crate::host;

/// How many workgroup sizes get a build of their own. Further sizes share the general build.
const SPECIAL_BUILDS: usize = 8;

/// The unconditional build and the conditional one. A failure is not kept: the host may have been
/// short of memory, or the compiler interrupted.
#[derive(Default)]
struct LazyBuilds {
    built: [OnceLock<Arc<Build>>; 2],
    building: Mutex<()>,
}

/// The builds for one workgroup size.
type SizedBuilds = (Groups, LazyBuilds);

/// One kernel of a loaded code object. It is translated when it is first run.
pub(crate) struct Kernel {
    code: KernelCode,
    /// All that is loaded on its agent.
    images: &'static LoadedImages,
    link_table: Vec<u8>,
    /// The same kernel with the functions of other code objects, if it calls through pointers.
    linked: Mutex<Option<Arc<Kernel>>>,
    special: [OnceLock<Box<SizedBuilds>>; SPECIAL_BUILDS],
    general: LazyBuilds,
    history: History,
}

impl Kernel {
    pub(crate) fn new(code: KernelCode, images: &'static LoadedImages) -> Self {
        Kernel {
            link_table: code.link_table(),
            code,
            images,
            linked: Mutex::default(),
            special: Default::default(),
            general: LazyBuilds::default(),
            history: History::default(),
        }
    }

    fn name(&self) -> &String {
        &self.code.kernel().name
    }

    /// Does all that can fail before `dispatch` runs: checks it, and builds the code for it.
    pub(crate) fn prepare(&self, dispatch: &Dispatch) -> Result<(), Error> {
        self.check(dispatch)?;
        let linked = self.linked(self.build_for(dispatch)?);
        linked.map_or(Ok(()), |linked| linked.prepare(dispatch))
    }

    /// Whether a workgroup of `dispatch` may wait for another, or for the host. It builds the code.
    pub(crate) fn may_wait(&self, dispatch: &Dispatch) -> Result<bool, Error> {
        self.check(dispatch)?;
        let build = self.build_for(dispatch)?;
        let linked = self.linked(build);
        linked.map_or(Ok(build.code().needs().waits != 0), |it| {
            it.may_wait(dispatch)
        })
    }

    /// The kernel to run in place of `build`, if that could call into another code object.
    fn linked(&self, build: &Build) -> Option<Arc<Kernel>> {
        if build.code().needs().calls_through_pointers == 0 || !self.link_table.is_empty() {
            return None;
        }
        let code = self.images.link(&self.code)?;
        let mut linked = self.linked.lock();
        let stale = linked.take_if(|kernel| !kernel.code.has_links_of(&code));
        let current =
            Arc::clone(linked.get_or_insert_with(|| Kernel::new(code, self.images).into()));
        // Its libraries are closed outside the lock, since that waits for the dynamic loader.
        drop((linked, stale));
        Some(current)
    }

    /// Runs the whole grid, with the calling thread taking part. Threads may call this at once.
    ///
    /// # Safety
    /// The kernel is the application's code, and reads and writes whatever its arguments name.
    /// The addresses in `dispatch` and the loaded image stay valid until this returns.
    pub(crate) unsafe fn run(&self, dispatch: &Dispatch) -> Result<(), Error> {
        let groups = self.check(dispatch)?;
        if dispatch.grid.contains(&0) {
            return Ok(());
        }
        let build = self.build_for(dispatch)?;
        if let Some(linked) = self.linked(build) {
            // SAFETY: the caller's promise is the same.
            return unsafe { linked.run(dispatch) };
        }
        let workgroup_count = match build.row_axis {
            Some(axis) => rows::counts(dispatch.grid, axis),
            None => groups,
        };
        let private_size = dispatch.private_size.max(build.code().needs().private_size);
        let observed = ironstone_instrument::Dispatch {
            code: &self.code,
            kernarg: dispatch.kernarg,
            grid: dispatch.grid,
            workgroup_size: dispatch.workgroup_size,
            shared_size: dispatch.shared_size,
            private_size: private_size.next_multiple_of(4),
        };
        let tools = Tools::from_environment();
        if tools.is_some_and(Tools::has_debugger) {
            // Stepping follows one workgroup, so they run in order.
            pool::limit_threads(1);
        }
        let mut status = Status::default();
        let run = Run {
            code: &self.code,
            history: &self.history,
            build,
            launch: Launch {
                kernarg: dispatch.kernarg,
                packet: dispatch.packet,
                queue: dispatch.queue,
                dispatch_id: dispatch.dispatch_id,
                image_base: self.code.image().base,
                link_table: self.link_table.as_ptr() as u64,
                status: &raw mut status as u64,
                grid: dispatch.grid,
                workgroup_size: dispatch.workgroup_size,
                workgroup_count,
                shared_size: dispatch.shared_size,
                private_size: observed.private_size,
                clock,
                pause: residency::pause,
                abandoned: AtomicBool::new(false),
            },
            // SAFETY: the caller's promise.
            observed: tools.map(|tools| Box::new(unsafe { tools.observe(observed) })),
            failure: OnceLock::new(),
        };
        let count = volume(workgroup_count) as u64;
        run.all(count);
        let Some((mut error, group)) = run.failure.into_inner() else {
            return Ok(());
        };
        print_assertion(|| assertion::message(&status, &self.code));
        let (fault, site) = match &mut error {
            Error::MemoryFault { address, site, .. } => (Fault::Access(*address), site),
            Error::Trap {
                trap: Trap::Requested(_),
                site,
                ..
            } => (Fault::Trap, site),
            _ => return Err(error),
        };
        if fault == Fault::Trap || !tools.is_some_and(|it| it.locates_faults(self.code.object())) {
            // SAFETY: the caller's promise.
            let found = unsafe {
                replay::find_site(observed, &run.launch, fault, group as f64 / count as f64)
            };
            *site = found.map(Box::new);
        }
        Err(error)
    }

    /// Counts the workgroups on each axis, or refuses a dispatch that is past the limits.
    fn check(&self, dispatch: &Dispatch) -> Result<[u32; 3], Error> {
        for (space, size, limit) in [
            ("shared", dispatch.shared_size, MAX_SHARED_SIZE),
            ("private", dispatch.private_size, MAX_PRIVATE_SIZE),
        ] {
            if size > limit {
                return Err(Error::SegmentTooLarge {
                    kernel: self.name().clone(),
                    space,
                    size,
                    limit,
                });
            }
        }
        let Dispatch {
            grid,
            workgroup_size,
            ..
        } = *dispatch;
        if (1..=MAX_WORKGROUP_THREADS.into()).contains(&volume(workgroup_size))
            && let groups = std::array::from_fn(|axis| grid[axis].div_ceil(workgroup_size[axis]))
            && volume(groups) < 1 << 63
        {
            return Ok(groups);
        }
        Err(Error::Dimensions {
            kernel: self.name().clone(),
            grid,
            workgroup_size,
        })
    }

    fn build_for(&self, dispatch: &Dispatch) -> Result<&Arc<Build>, Error> {
        let wanted = groups_of(dispatch);
        let special = (wanted != Groups::Any).then(|| {
            (self.special.iter())
                .map(|slot| slot.get_or_init(|| Box::new((wanted, LazyBuilds::default()))))
                .find(|slot| slot.0 == wanted)
        });
        let (groups, lazy) = match special.flatten() {
            Some(slot) => (wanted, &slot.1),
            None => (Groups::Any, &self.general),
        };
        let existing = |is_conditional: bool| lazy.built[usize::from(is_conditional)].get();
        let make = |is_conditional: bool| {
            if let Some(built) = existing(is_conditional) {
                return Ok(built);
            }
            let _alone = lazy.building.lock();
            if let Some(built) = existing(is_conditional) {
                return Ok(built);
            }
            fault::claim_signals();
            let built = Build::new(&self.code, groups, is_conditional)?;
            Ok(lazy.built[usize::from(is_conditional)].get_or_init(|| built))
        };
        let arguments = Arguments {
            bytes: dispatch.arguments(self.code.kernel().kernarg_segment_size),
            image_base: self.code.image().base,
            allocation_of: &|address| HEAP.lock().start_of(address as usize).map(|it| it as u64),
        };
        arguments.choose(existing, make, |build| &build.preconditions)
    }
}

fn groups_of(dispatch: &Dispatch) -> Groups {
    let (grid, size) = (dispatch.grid, dispatch.workgroup_size);
    if has_partial_groups(grid, size) {
        return Groups::Any;
    }
    let axes = rows::axes_to_try(grid, size, pool::thread_count());
    // The tools name the workgroup that is running.
    let must_stay = || {
        dispatch.shared_size > 0 || volume(grid) >= 1 << 63 || Tools::from_environment().is_some()
    };
    match axes == [false; 2] || must_stay() {
        true => Groups::Whole(size),
        false => Groups::InRows(size, axes),
    }
}

/// The device's wall clock.
extern "C" fn clock() -> u64 {
    host::timestamp() / (host::TIMESTAMP_FREQUENCY / host::KERNEL_CLOCK_FREQUENCY)
}
