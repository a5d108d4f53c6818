//! Sixteen threads make random HIP and OpenCL calls, valid and invalid, in one process.
//!
//! Each buffer travels with the words that it must hold. Threads share streams and programs,
//! replace them under each other's work, and hand buffers on with their work still in flight.
//! `MODEL_SEED` picks another sequence of calls.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::gpu::{Api, Gpu, Kind, Launch, Owned, Result};
use crate::harness::{Run, Scenario, eventually, within};
use crate::usage;

const THREADS: u64 = 16;
const STEPS_PER_ROUND: usize = 150;
const SHORT_ROUNDS: u64 = 4;
const LONG_TIME: Duration = Duration::from_secs(600);

/// What pools and free lists may gain after the first half of a run.
const HEAP_SLACK: usize = 2 << 20;

pub fn scenarios() -> Vec<Scenario> {
    fn judge(mut run: Run) {
        run.patience += LONG_TIME;
        let ended = run.succeed();
        let is_expected = |line: &str| line.contains("invalid code object");
        assert!(
            ended.text("stderr").lines().all(is_expected),
            "{}",
            ended.log()
        );
        if std::env::args().any(|argument| argument == "--nocapture") {
            print!("{}", ended.text("stdout"));
        }
    }
    let scenarios = [
        scenario!(both_apis),
        scenario!(both_apis_for_ten_minutes).long(),
    ];
    (scenarios.map(|scenario| scenario.through(&[Api::Hip]).judged(judge))).into()
}

fn both_apis(_: Api) {
    run_rounds(|round| round < SHORT_ROUNDS);
}

fn both_apis_for_ten_minutes(_: Api) {
    let start = Instant::now();
    run_rounds(|_| start.elapsed() < LONG_TIME);
}

fn run_rounds(goes_on: impl Fn(u64) -> bool) {
    let seed = std::env::var("MODEL_SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut seeds = Rng::with_seed(seed);
    let mut heaps = Vec::new();
    for round in (0..).take_while(|&round| goes_on(round)) {
        let worlds = [Api::Hip, Api::OpenCl].map(|api| World::new(api).unwrap());
        std::thread::scope(|scope| {
            for _ in 0..THREADS {
                let (mut rng, worlds) = (seeds.fork(), &worlds);
                scope.spawn(move || {
                    let mut hands = worlds.each_ref().map(|world| Hand::new(world, &mut rng));
                    for _ in 0..STEPS_PER_ROUND {
                        hands[rng.usize(..2)].step(&mut rng).unwrap();
                    }
                    hands.iter().for_each(Hand::check_all);
                });
            }
        });
        worlds.into_iter().for_each(World::close);
        heaps.push(usage::heap_bytes());
        let [_, resident] = usage::mapped_and_resident_bytes();
        let (heap, files) = (heaps[round as usize] >> 10, usage::open_files());
        println!(
            "round {round}: heap {heap} KiB, resident {} KiB, {files} files",
            resident >> 10
        );
    }
    let early = heaps[..heaps.len() / 2].iter().max().unwrap();
    let has_not_grown = || (usage::heap_bytes() <= early + HEAP_SLACK).then_some(());
    let has_not_grown = within(Duration::from_secs(20), has_not_grown).is_some();
    assert!(has_not_grown, "{early} grew to {}", usage::heap_bytes());
    let steps = heaps.len() * THREADS as usize * STEPS_PER_ROUND;
    println!("{steps} steps from seed {seed}");
}

/// A buffer, and the words that it holds once `stream` has done its work.
struct Tracked {
    buffer: Owned,
    words: Vec<u32>,
    stream: Arc<Owned>,
}

/// What the threads share, for one API.
struct World {
    spare_buffers: Mutex<Vec<Tracked>>,
    streams: [Mutex<Arc<Owned>>; 6],
    programs: [Mutex<Arc<Owned>>; 2],
    callbacks_due: Arc<AtomicU64>,
    gpu: Gpu,
}

impl World {
    fn new(api: Api) -> Result<Self> {
        let gpu = api.open()?;
        let share = |made: Result<Owned>| Mutex::new(Arc::new(made.unwrap()));
        let stream = |index| gpu.own(Kind::Stream, gpu.stream(index % 2 == 0));
        Ok(Self {
            spare_buffers: Mutex::default(),
            streams: std::array::from_fn(|index| share(stream(index))),
            programs: std::array::from_fn(|_| share(gpu.program())),
            callbacks_due: Arc::default(),
            gpu,
        })
    }

    fn track(&self, rng: &mut Rng) -> Result<Tracked> {
        // Most are small. Some are past the sizes at which copies and fills change their route.
        let count = 64
            * if rng.u8(..40) == 0 {
                2500
            } else {
                rng.usize(1..32)
            };
        let (word, stream) = (rng.u32(..), pick(&self.streams, rng));
        let buffer = self.gpu.own(Kind::Buffer, self.gpu.allocate(count))?;
        self.gpu.fill(stream.raw, buffer.raw, [0, count], word)?;
        Ok(Tracked {
            buffer,
            words: vec![word; count],
            stream,
        })
    }

    /// Makes `stream` the one on which the buffer may be used.
    fn hand_over(&self, tracked: &mut Tracked, stream: Arc<Owned>, rng: &mut Rng) -> Result {
        let gpu = &self.gpu;
        let event = gpu.own(Kind::Event, gpu.record(tracked.stream.raw))?;
        match rng.u8(..8) {
            0 => gpu.wait(event.raw)?,
            1 => gpu.finish(tracked.stream.raw)?,
            _ => gpu.follow(stream.raw, event.raw)?,
        }
        tracked.stream = stream;
        Ok(())
    }

    fn check(&self, tracked: &Tracked) {
        let (stream, buffer) = (tracked.stream.raw, tracked.buffer.raw);
        let mut words = vec![0; tracked.words.len()];
        self.gpu.read(stream, buffer, &mut words).unwrap();
        assert!(words == tracked.words, "a buffer holds the wrong words");
    }

    fn close(self) {
        for tracked in self.spare_buffers.lock().unwrap().iter() {
            self.check(tracked);
        }
        let all_ran = || (self.callbacks_due.load(SeqCst) == 0).then_some(());
        eventually("every callback", all_ran);
    }
}

fn pick(shared: &[Mutex<Arc<Owned>>], rng: &mut Rng) -> Arc<Owned> {
    shared[rng.usize(..shared.len())].lock().unwrap().clone()
}

fn replace(shared: &[Mutex<Arc<Owned>>], new: Owned, rng: &mut Rng) {
    let slot = &shared[rng.usize(..shared.len())];
    let old = std::mem::replace(&mut *slot.lock().unwrap(), Arc::new(new));
    drop(old);
}

/// The buffers that one thread has, for one API.
struct Hand<'a> {
    world: &'a World,
    buffers: [Tracked; 2],
}

impl<'a> Hand<'a> {
    fn new(world: &'a World, rng: &mut Rng) -> Self {
        let buffers = [(); 2].map(|()| world.track(rng).unwrap());
        Self { world, buffers }
    }

    fn check_all(&self) {
        self.buffers.iter().for_each(|one| self.world.check(one));
    }

    fn step(&mut self, rng: &mut Rng) -> Result {
        let (world, gpu) = (self.world, &self.world.gpu);
        rng.shuffle(&mut self.buffers);
        let [tracked, other] = &mut self.buffers;
        let (stream, buffer, count) = (tracked.stream.raw, tracked.buffer.raw, tracked.words.len());
        let start = rng.usize(..count);
        let end = rng.usize(start + 1..=count);
        match rng.u16(..1000) {
            0..250 => {
                let (items, [factor, term]) =
                    (end.next_multiple_of(64), [rng.u32(..) | 1, rng.u32(..)]);
                for word in &mut tracked.words[..items] {
                    *word = word.wrapping_mul(factor).wrapping_add(term);
                }
                let program = pick(&world.programs, rng);
                gpu.launch(
                    stream,
                    program.raw,
                    buffer,
                    Launch::affine(items, [factor, term]),
                )?;
            }
            250..330 => {
                let word = rng.u32(..);
                tracked.words[start..end].fill(word);
                gpu.fill(stream, buffer, [start, end], word)?;
            }
            330..390 => {
                let words = &mut tracked.words[start..end];
                rng.fill(bytemuck::cast_slice_mut(words));
                gpu.write(stream, buffer, start, words)?;
            }
            390..470 => {
                let count = end.min(other.words.len());
                tracked.words[..count].copy_from_slice(&other.words[..count]);
                world.hand_over(other, tracked.stream.clone(), rng)?;
                gpu.copy(stream, buffer, other.buffer.raw, count)?;
            }
            470..590 => world.check(tracked),
            590..700 => world.hand_over(tracked, pick(&world.streams, rng), rng)?,
            700..750 => {
                let due = world.callbacks_due.clone();
                due.fetch_add(1, SeqCst);
                gpu.call(stream, Box::new(move || _ = due.fetch_sub(1, SeqCst)))?;
            }
            750..790 => {
                let mut spare = world.spare_buffers.lock().unwrap();
                match spare.get_mut(rng.usize(..4)) {
                    Some(theirs) => std::mem::swap(tracked, theirs),
                    None => spare.push(world.track(rng)?),
                }
            }
            // The old buffer is freed with its work in flight.
            790..830 => *tracked = world.track(rng)?,
            830..850 => {
                let stream = gpu.own(Kind::Stream, gpu.stream(rng.bool()))?;
                replace(&world.streams, stream, rng);
            }
            850..852 => replace(&world.programs, gpu.program()?, rng),
            _ => {
                let program = pick(&world.programs, rng);
                gpu.misuse(rng.usize(..), stream, program.raw, buffer, count);
            }
        }
        Ok(())
    }
}
