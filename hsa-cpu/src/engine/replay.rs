//! Runs part of a failed launch again, with no effect, to find its fault's line and thread.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ironstone_core::threads;
use ironstone_instrument::{Dispatch, Fault, FaultSite, Replay};
use ironstone_translate::cpu::Variant;
use ironstone_translate::cpu::abi::Launch;
use ironstone_translate::cpu::bytecode::Interpreted;
use ironstone_translate::cpu::interpreter::Interpreter;
use ironstone_translate::{Mode, translate};

use super::memory::{self, Sizes};
use super::{fault, volume};

/// After this, the error goes without a place. Memory has changed, so a replay need not fault again.
const PATIENCE: Duration = Duration::from_secs(2);

/// A workgroup that waits is given up after this many pauses, since no other runs beside it.
const MOST_PAUSES: u32 = 64;

thread_local! {
    static PAUSES: Cell<u32> = const { Cell::new(0) };
}

extern "C" fn pause(launch: &Launch) -> bool {
    PAUSES.set(PAUSES.get() + 1);
    PAUSES.get() > MOST_PAUSES || launch.abandoned.load(Relaxed)
}

/// `progress` is how far into its workgroups the failed piece of `launch` began, from 0 to 1.
///
/// # Safety
/// As for [`Kernel::run`](super::Kernel::run).
pub(super) unsafe fn find_site(
    dispatch: Dispatch,
    launch: &Launch,
    fault: Fault,
    progress: f64,
) -> Option<FaultSite> {
    let (host, passes) = (super::vectors::chosen(), Replay(dispatch.code.object()));
    let work = || {
        translate(
            dispatch.code,
            &Interpreted(host),
            &Variant::default(),
            Mode::Instrumented(&passes),
        )
    };
    let bytecode = threads::isolate(work).ok()?.ok()?.code;
    let needs = bytecode.needs;
    // SAFETY: the bytecode is the translator's, for this processor.
    let interpreter = unsafe { Interpreter::new(bytecode, host, Some(Replay::HANDLER)) };
    let launch = Launch {
        workgroup_count: dispatch.group_counts(),
        private_size: launch
            .private_size
            .max(needs.private_size)
            .next_multiple_of(4),
        pause,
        abandoned: AtomicBool::new(false),
        ..*launch
    };
    let memories = memory::of_this_thread(Sizes::of(&launch, &needs)).ok()?;
    let count = volume(launch.workgroup_count) as u64;
    let (first, start) = ((progress * count as f64).round() as u64, Instant::now());
    Replay::search(dispatch, fault, |is_found| {
        let is_over = || {
            let is_over = is_found() || start.elapsed() > PATIENCE;
            launch.abandoned.store(is_over, Relaxed);
            is_over
        };
        for group in (first..count).chain(0..first).take_while(|_| !is_over()) {
            PAUSES.set(0);
            // SAFETY: the memories are as the bytecode needs, and the interpreter holds nothing.
            let _ = unsafe {
                fault::call(|| {
                    interpreter.run(&launch, memories, group, is_over);
                    0
                })
            };
        }
    })
}
