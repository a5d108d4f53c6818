//! The order of work: within a stream, between streams, and against the host.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironstone_core::{
    Error, Event, Features, Fill, Grid, Launch, MemoryKind, Operation, Record, Stream, Transfer,
    now,
};

use crate::check::same;
use crate::program::{Program, program};
use crate::rig::{Buffer, launch_of, submit};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program = program!("streams.cl", "-cl-std=CL2.0");
const WORDS: usize = 256;

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(launches_in_order),
        case!(commands_in_order),
        case!(events_between_streams),
        case!(user_event_holds_one_stream),
        case!(failed_event_cancels),
        case!(host_tasks_in_order),
        case!(work_starts_unasked),
        case!(timestamps),
        case!(resources_outlive_their_work),
        case!(many_threads),
        case!(kernel_meets_host).needs(Features::HOST_ATOMICS),
        case!(kernels_meet).needs(Features::CONCURRENT_KERNELS),
        case!(cooperative_launch).needs(Features::COOPERATIVE_LAUNCH),
    ]
}

/// What the kernel of that name does to each value.
pub(super) fn advance(value: u32, addend: u32) -> u32 {
    value.wrapping_mul(3).wrapping_add(addend)
}

/// Values that start at zero, and launches that advance them.
struct Counter {
    values: Buffer<u32>,
    kernel: Arc<ironstone_core::Function>,
}

impl Counter {
    fn new(rig: &Rig) -> Result<Self> {
        Ok(Self {
            values: rig.upload(&[0; WORDS])?,
            kernel: rig.kernel(&PROGRAM, "advance")?,
        })
    }

    fn advance(&self, addend: u32) -> Result<Launch> {
        launch_of(
            &self.kernel,
            Grid::linear(WORDS as u64, 64),
            &[&self.values, &addend],
        )
    }

    fn check(&self, rig: &Rig, addends: impl IntoIterator<Item = u32>) -> Result<()> {
        same(
            &rig.read(&self.values)?,
            [addends.into_iter().fold(0, advance); WORDS],
        )
    }
}

fn submit_after(
    stream: &Stream,
    events: &[Event],
    launch: Launch,
    record: Record,
) -> Result<Event> {
    // SAFETY: the launch names only the runtime's own allocations.
    let event = unsafe { stream.submit_after(events, &launch.into(), record) }?;
    event.context("no event was recorded")
}

/// Enough of them to wrap any ring of packets or arguments.
fn launches_in_order(rig: &Rig) -> Result<()> {
    let counter = Counter::new(rig)?;
    (0..5000).try_for_each(|addend| submit(rig.stream()?, counter.advance(addend)?))?;
    counter.check(rig, 0..5000)
}

fn commands_in_order(rig: &Rig) -> Result<()> {
    let (counter, history) = (Counter::new(rig)?, rig.output::<[u32; WORDS]>(20)?);
    let (stream, address, size) = (
        rig.stream()?,
        counter.values.address(),
        counter.values.size(),
    );
    for round in 0..20u32 {
        submit(stream, Fill::linear(address, size, &round.to_le_bytes())?)?;
        submit(stream, counter.advance(1)?)?;
        submit(
            stream,
            Transfer::linear(history.address() + u64::from(round) * size, address, size),
        )?;
    }
    same(
        &rig.read(&history)?,
        (0..20).map(|round| [advance(round, 1); WORDS]),
    )
}

fn events_between_streams(rig: &Rig) -> Result<()> {
    let counter = Counter::new(rig)?;
    let streams = (0..40)
        .map(|_| rig.new_stream())
        .collect::<Result<Vec<_>, _>>()?;
    let mut last = None;
    for (addend, stream) in (0..120).zip(streams.iter().cycle()) {
        last = Some(submit_after(
            stream,
            last.as_slice(),
            counter.advance(addend)?,
            Record::Event,
        )?);
    }
    last.context("nothing ran")?.wait()?;
    counter.check(rig, 0..120)
}

/// A device with one hardware queue must not let the waiting work block it.
fn user_event_holds_one_stream(rig: &Rig) -> Result<()> {
    let (counter, gate, held) = (Counter::new(rig)?, Event::user(), rig.new_stream()?);
    submit_after(
        &held,
        std::slice::from_ref(&gate),
        counter.advance(5)?,
        Record::Event,
    )?;
    submit(&held, counter.advance(6)?)?;
    submit(rig.stream()?, counter.advance(4)?)?;
    let before = counter.check(rig, [4]);
    let was_idle = held.is_idle();
    gate.complete(Ok(()))?;
    before?;
    ensure!(!was_idle?, "the held stream claimed to be idle");
    held.synchronize()?;
    counter.check(rig, [4, 5, 6])
}

fn failed_event_cancels(rig: &Rig) -> Result<()> {
    let (counter, gate) = (Counter::new(rig)?, Event::user());
    let event = submit_after(
        rig.stream()?,
        std::slice::from_ref(&gate),
        counter.advance(5)?,
        Record::Event,
    )?;
    gate.complete(Err(Error::Cancelled(-3)))?;
    ensure!(event.wait() == Err(Error::Cancelled(-3)));
    submit(rig.stream()?, counter.advance(6)?)?;
    counter.check(rig, [6])
}

/// 64 words of pinned memory, which start at zero.
struct PinnedWords(ironstone_core::Allocation);

impl PinnedWords {
    fn new(rig: &Rig) -> Result<Self> {
        let words = Self(rig.context.allocate(4 * 64, MemoryKind::Pinned)?);
        (0..64).for_each(|index| words.word(index).store(0, Ordering::SeqCst));
        Ok(words)
    }

    fn word(&self, index: usize) -> &AtomicU32 {
        assert!(index < 64);
        // SAFETY: the host reaches pinned memory, which is aligned.
        unsafe { AtomicU32::from_ptr((self.0.host_address() as *mut u32).add(index)) }
    }
}

fn host_tasks_in_order(rig: &Rig) -> Result<()> {
    let (words, kernel) = (
        Arc::new(PinnedWords::new(rig)?),
        rig.kernel(&PROGRAM, "advance")?,
    );
    for _ in 0..10 {
        rig.launch(&kernel, Grid::linear(64, 64), &[&words.0.address(), &1u32])?;
        let words = words.clone();
        let task = move || {
            words.word(9).fetch_add(100, Ordering::SeqCst);
            Ok(())
        };
        submit(rig.stream()?, Operation::host(task))?;
    }
    rig.stream()?.synchronize()?;
    same(
        &[words.word(9).load(Ordering::SeqCst)],
        [[101; 10].into_iter().fold(0, advance)],
    )
}

/// Batched launches are flushed though nothing waits for them.
fn work_starts_unasked(rig: &Rig) -> Result<()> {
    let (words, kernel) = (PinnedWords::new(rig)?, rig.kernel(&PROGRAM, "advance")?);
    for _ in 0..3 {
        rig.launch(&kernel, Grid::linear(64, 64), &[&words.0.address(), &1u32])?;
    }
    let finished = || words.word(63).load(Ordering::SeqCst) == 13;
    ensure!(eventually(finished), "the launches did not run");

    let (sender, receiver) = mpsc::channel();
    rig.stream()?
        .record(false)?
        .on_complete(move |outcome| drop(sender.send(outcome)));
    Ok(receiver.recv_timeout(PATIENCE)??)
}

const PATIENCE: Duration = Duration::from_secs(30);

fn eventually(condition: impl Fn() -> bool) -> bool {
    (0..PATIENCE.as_millis()).any(|_| {
        std::thread::sleep(Duration::from_millis(1));
        condition()
    })
}

/// They are ordered, and on the host's clock.
fn timestamps(rig: &Rig) -> Result<()> {
    const CLOCK_SKEW_NS: u64 = 5_000_000;
    let (counter, start) = (Counter::new(rig)?, now());
    let timed = |_| submit_after(rig.stream()?, &[], counter.advance(1)?, Record::Timed);
    let mut previous_end = start;
    for event in (0..100).map(timed).collect::<Result<Vec<_>>>()? {
        event.wait()?;
        let times = event.times()?.context("a timed event has no times")?;
        ensure!(
            [
                start,
                times.queued,
                times.submitted,
                times.started,
                times.ended
            ]
            .is_sorted(),
            "{times:?}"
        );
        ensure!(
            previous_end <= times.ended && times.ended <= now() + CLOCK_SKEW_NS,
            "{times:?}"
        );
        previous_end = times.ended;
    }
    Ok(())
}

/// The module, the stream and a buffer are dropped while their work is still held.
fn resources_outlive_their_work(rig: &Rig) -> Result<()> {
    let (gate, out) = (Event::user(), rig.output::<u32>(WORDS)?);
    {
        let (counter, stream) = (Counter::new(rig)?, rig.new_stream()?);
        submit_after(
            &stream,
            std::slice::from_ref(&gate),
            counter.advance(8)?,
            Record::Event,
        )?;
        submit(
            &stream,
            Transfer::linear(out.address(), counter.values.address(), out.size()),
        )?;
    }
    let reuser = rig.upload(&[!0u32; WORDS]);
    gate.complete(Ok(()))?;
    rig.context.synchronize()?;
    same(&rig.read(&out)?, [8; WORDS])?;
    same(&rig.read(&reuser?)?, [!0; WORDS])
}

fn many_threads(rig: &Rig) -> Result<()> {
    let work = |first: u32| {
        let (counter, stream) = (Counter::new(rig)?, rig.new_stream()?);
        (first..first + 100).try_for_each(|addend| submit(&stream, counter.advance(addend)?))?;
        stream.synchronize()?;
        counter.check(rig, first..first + 100)
    };
    Counter::new(rig)?;
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..6)
            .map(|thread| scope.spawn(move || work(thread * 1000)))
            .collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().ok().context("a thread panicked")?)
    })
}

fn kernel_meets_host(rig: &Rig) -> Result<()> {
    let (flags, met) = (PinnedWords::new(rig)?, rig.output::<u32>(1)?);
    rig.launch(
        &rig.kernel(&PROGRAM, "meet")?,
        Grid::linear(1, 1),
        &[&flags.0.address(), &0u32, &1u32, &met],
    )?;
    ensure!(
        eventually(|| flags.word(0).load(Ordering::SeqCst) == 1),
        "the host never saw the kernel's flag"
    );
    flags.word(1).store(1, Ordering::SeqCst);
    same(&rig.read(&met)?, [1])
}

fn kernels_meet(rig: &Rig) -> Result<()> {
    let (flags, met) = (rig.upload(&[0u32; 2])?, rig.output::<u32>(2)?);
    let (kernel, streams) = (
        rig.kernel(&PROGRAM, "meet")?,
        [rig.new_stream()?, rig.new_stream()?],
    );
    for (own, stream) in (0u32..).zip(&streams) {
        let result = met.address() + 4 * u64::from(own);
        submit(
            stream,
            launch_of(
                &kernel,
                Grid::linear(1, 1),
                &[&flags, &own, &(1 - own), &result],
            )?,
        )?;
    }
    rig.context.synchronize()?;
    same(&rig.read(&met)?, [1, 1])
}

fn cooperative_launch(rig: &Rig) -> Result<()> {
    let groups = rig.context.info().compute_units;
    let (arrived, seen) = (rig.upload(&[0u32])?, rig.output::<u32>(groups as usize)?);
    let mut launch = launch_of(
        &rig.kernel(&PROGRAM, "gather")?,
        Grid::linear(groups.into(), 1),
        &[&arrived, &seen],
    )?;
    launch.make_cooperative()?;
    submit(rig.stream()?, launch)?;
    same(&rig.read(&seen)?, (0..groups).map(|_| groups))
}
