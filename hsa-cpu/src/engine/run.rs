//! A dispatch in progress: sharing out its workgroups, and calling the generated code.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ironstone_core::threads;
use ironstone_instrument::ObservedLaunch;
use ironstone_translate::cpu::abi::Launch;
use ironstone_translate::cpu::interpreter::Outcome;
use ironstone_translate::ir::Trap;
use ironstone_translate::lift::KernelCode;

use super::build::{Build, Code, Tiers};
use super::memory::{self, Memories, Sizes};
use super::{Error, fault, pool, residency};

/// Work that takes less than this is over before another core could help.
pub(super) const WORTH_SHARING: Duration = Duration::from_micros(5);

/// What a kernel's earlier dispatches suggest of the next.
pub(super) struct History {
    nanoseconds_per_group: AtomicU64,
    /// Whether a workgroup has ever called `Launch::pause`.
    pub has_paused: AtomicBool,
}

impl Default for History {
    fn default() -> Self {
        History {
            nanoseconds_per_group: AtomicU64::new(u64::MAX),
            has_paused: AtomicBool::new(false),
        }
    }
}

impl History {
    pub(super) fn is_worth_sharing(&self, groups: u64) -> bool {
        let each = self.nanoseconds_per_group.load(Relaxed);
        Duration::from_nanos(each.saturating_mul(groups)) >= WORTH_SHARING
    }

    pub(super) fn note_time(&self, groups: u64, time: Duration) {
        let each = time.as_nanos() as u64 / groups.max(1);
        self.nanoseconds_per_group.store(each, Relaxed);
    }
}

pub(super) struct Run<'a> {
    pub code: &'a KernelCode,
    pub history: &'a History,
    pub build: &'a Arc<Build>,
    pub launch: Launch,
    pub observed: Option<Box<ObservedLaunch<'a>>>,
    /// With the first workgroup of the piece that failed.
    pub failure: OnceLock<(Error, u64)>,
}

impl Run<'_> {
    pub(super) fn all(&self, groups: u64) {
        if self.build.code().needs().waits != 0 {
            return residency::run(self, groups);
        }
        if groups == 1 {
            return self.some(0..1);
        }
        let mut done = 0;
        if !self.history.is_worth_sharing(groups) {
            // New arguments can make the same kernel slow, so look at the clock now and then.
            let (start, mut elapsed) = (Instant::now(), Duration::ZERO);
            while done < groups && elapsed < WORTH_SHARING {
                let end = groups.min(8 * done + 1);
                self.some(done..end);
                (done, elapsed) = (end, start.elapsed());
            }
            self.history.note_time(done, elapsed);
        }
        pool::share(done..groups, &|piece| {
            let start = (piece.start == 0).then(Instant::now);
            self.some(piece.clone());
            if let Some(start) = start {
                self.history.note_time(piece.end, start.elapsed());
            }
        });
    }

    fn some(&self, mut groups: Range<u64>) {
        while !groups.is_empty()
            && let code = self.build.code()
            && let Some(memories) = self.memories_of_this_thread(code)
        {
            let mut all = Some(groups);
            groups = self.each(code, memories, || all.take());
        }
    }

    pub(super) fn name(&self) -> &String {
        &self.code.kernel().name
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.launch.abandoned.load(Relaxed)
    }

    fn fail(&self, error: Error, group: u64) {
        self.failure.get_or_init(|| (error, group));
        self.launch.abandoned.store(true, Relaxed);
    }

    pub(super) fn sizes(&self, code: Code) -> Sizes {
        Sizes::of(&self.launch, code.needs())
    }

    /// Without them, the dispatch has failed.
    pub(super) fn memories_of_this_thread(&self, code: Code) -> Option<Memories> {
        let kernel = || self.name().clone();
        let fail = |_| self.fail(Error::OutOfMemory { kernel: kernel() }, 0);
        memory::of_this_thread(self.sizes(code)).map_err(fail).ok()
    }

    /// Runs the workgroups that `next` gives, until it has no more or the dispatch has failed.
    /// `memories` have the [`sizes`](Self::sizes) for `code`. Returns those that it left for the
    /// code that has superseded it, which are none in a kernel that waits.
    #[inline]
    pub(super) fn each(
        &self,
        code: Code,
        memories: Memories,
        mut next: impl FnMut() -> Option<Range<u64>>,
    ) -> Range<u64> {
        let mut first = 0;
        let next = || next().inspect(|piece| first = piece.start);
        // A helper that unwound would leave the queue's thread waiting for it.
        let panicked = |reason: ironstone_core::Error| {
            Err(Error::Internal {
                kernel: self.name().clone(),
                reason: reason.to_string(),
            })
        };
        let ending = threads::contain(|| Ok(self.try_each(code, memories, next)));
        ending.unwrap_or_else(panicked).unwrap_or_else(|error| {
            self.fail(error, first);
            0..0
        })
    }

    /// Takes workgroups from the front of `groups`, and returns a status.
    fn interpret(&self, tiers: &Tiers, memories: Memories, groups: &mut Range<u64>) -> u32 {
        let (code, mut since) = (Code::Interpreted(tiers), Instant::now());
        let mut prefers_restart = || {
            tiers.heat.add(&mut since, self.build);
            code.is_superseded()
        };
        while !groups.is_empty() && !self.is_abandoned() {
            let (interpreter, launch) = (&tiers.interpreter, &self.launch);
            // SAFETY: as for compiled code.
            match unsafe { interpreter.run(launch, memories, groups.start, &mut prefers_restart) } {
                Outcome::Withdrawn => break,
                Outcome::Ended(0) => groups.start += 1,
                Outcome::Ended(status) => return status,
            }
            if prefers_restart() {
                break;
            }
        }
        0
    }

    #[inline]
    fn try_each(
        &self,
        code: Code,
        memories: Memories,
        mut next: impl FnMut() -> Option<Range<u64>>,
    ) -> Result<Range<u64>, Error> {
        let Memories {
            shared,
            private,
            frames,
        } = memories;
        let (launch, mut left) = (&self.launch, 0..0);
        let work = || {
            let mut status = 0;
            while status == 0
                && left.is_empty()
                && !self.is_abandoned()
                && let Some(Range { start, end }) = next()
            {
                status = match code {
                    // SAFETY: the memories have the sizes that the code asks for, and the caller of
                    // `Kernel::run` vouches for the launch.
                    Code::Compiled(it) => unsafe {
                        (it.entry)(launch, shared, private, frames, start, end)
                    },
                    Code::Interpreted(tiers) => {
                        left = start..end;
                        self.interpret(tiers, memories, &mut left)
                    }
                };
            }
            status
        };
        // SAFETY: the loop holds nothing while the kernel runs.
        let call = || unsafe { fault::call(work) };
        let ending = match &self.observed {
            Some(observed) => observed.monitor(call, |ending| ending.err()),
            None => call(),
        };
        let kernel = || self.name().clone();
        match ending.map(Trap::from_word) {
            Ok(None) if self.is_abandoned() => Ok(0..0),
            Ok(None) => Ok(left),
            Ok(Some(Trap::StackOverflow)) => Err(Error::StackOverflow {
                kernel: kernel(),
                size: launch.private_size,
            }),
            Ok(Some(trap)) => Err(Error::Trap {
                kernel: kernel(),
                trap,
                site: None,
            }),
            Err(address) => Err(Error::MemoryFault {
                kernel: kernel(),
                address,
                site: None,
            }),
        }
    }
}
