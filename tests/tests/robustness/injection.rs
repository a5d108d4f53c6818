//! Each allocation, thread and driver call of a program fails in turn.
//!
//! The program must get an error or the right answer, must work afterwards, and must leak nothing.

use std::sync::mpsc;
use std::time::Duration;

use crate::backend_calls::each_backend_call;
use crate::gpu::{Api, BENCH_WORDS, Bench, Gpu, Kind, Launch, Result};
use crate::harness::{Run, Scenario, within};
use crate::saboteur::{self, Kind as Calls};
use crate::usage;

pub fn scenarios() -> Vec<Scenario> {
    fn judge(mut run: Run) {
        saboteur::preload(&mut run);
        run.patience *= 4;
        let ended = run.succeed();
        if std::env::args().any(|argument| argument == "--nocapture") {
            println!("{}", ended.text("stdout").lines().last().unwrap());
        }
    }
    let vulkan = &["vulkan"];
    let scenarios = [
        scenario!(each_backend_call).through(&[Api::Hip]),
        scenario!(each_mapping).on(&["cpu"]),
        scenario!(each_thread),
        scenario!(every_later_malloc),
        scenario!(each_malloc).long(),
        scenario!(each_vulkan_call).on(vulkan),
        scenario!(each_loss_of_the_device).on(vulkan),
    ];
    scenarios.map(|scenario| scenario.judged(judge)).into()
}

/// Two streams, an event between them, a callback, two kernels, and each kind of transfer.
fn program(gpu: Gpu, large_words: usize) -> Result {
    let bench = Bench::on(gpu)?;
    let (gpu, first, small) = (&bench.gpu, bench.stream.raw, bench.buffer.raw);
    let second = gpu.own(Kind::Stream, gpu.stream(true))?;
    let large = gpu.own(Kind::Buffer, gpu.allocate(large_words))?;
    let input: [u32; BENCH_WORDS] = std::array::from_fn(|index| index as u32);

    gpu.fill(second.raw, large.raw, [0, large_words], 7)?;
    gpu.write(first, small, 0, &input)?;
    bench.launch(Launch::affine(BENCH_WORDS, [3, 1]))?;
    let (sender, called) = mpsc::channel();
    gpu.call(first, Box::new(move || _ = sender.send(())))?;
    bench.launch(Launch::affine(BENCH_WORDS, [2, 0]))?;
    let event = gpu.own(Kind::Event, gpu.record(first))?;
    gpu.follow(second.raw, event.raw)?;
    gpu.copy(second.raw, large.raw, small, BENCH_WORDS)?;
    let mut output = [0; BENCH_WORDS + 1];
    gpu.read(second.raw, large.raw, &mut output)?;
    bench.launch(Launch::single(c"say", [0; 2]))?;
    gpu.wait(event.raw)?;
    gpu.finish(second.raw).and(bench.finish())?;

    assert_eq!(output[..BENCH_WORDS], input.map(|x| 6 * x + 2));
    assert_eq!((output[BENCH_WORDS], called.try_recv()), (7, Ok(())));
    Ok(())
}

/// What is in use once the runtime's threads have let go of what they will.
#[derive(Debug)]
struct Holdings {
    heap: usize,
    files: usize,
    vulkan: [i64; 2],
}

impl Holdings {
    fn now() -> Self {
        Self {
            // The whole heap would not do: the C library keeps some for each thread that there has
            // been, and lavapipe for each pipeline. A driver's part is judged by its objects.
            heap: saboteur::runtime_bytes(),
            files: usage::open_files(),
            vulkan: saboteur::vulkan_objects(),
        }
    }

    /// Pools grow a little with the timing of threads. A leaked stream or program is over this.
    fn is_within(&self, baseline: &Self) -> bool {
        const SLACK: usize = 32 << 10;
        let objects_are_within = (0..2).all(|kind| self.vulkan[kind] <= baseline.vulkan[kind]);
        self.heap <= baseline.heap + SLACK && self.files <= baseline.files && objects_are_within
    }
}

/// Fails `failed` calls after the first 0, 1, 2… until the program ends without reaching any.
fn fail_in_turn(api: Api, calls: Calls, failed: i64) {
    // A new size each time keeps the device from serving it out of freed memory.
    let mut sizes = (0..).map(|round| 4096 + 1024 * (round % 80));
    let mut run = || {
        api.open()
            .and_then(|gpu| program(gpu, sizes.next().unwrap()))
    };
    let settle = || {
        within(Duration::from_secs(5), || {
            (lingering_threads() == 0).then_some(())
        })
    };
    run().unwrap();
    // The runtime is loaded by now, so the saboteur finds it and starts to count.
    saboteur::arm(calls, 0, 0);
    for _ in 0..2 {
        run().unwrap();
    }
    settle();
    let baseline = Holdings::now();

    let (mut errors, mut absorbed) = (0, 0);
    // Once memory has run out for good, neighbouring calls show nothing new.
    for spared in (0..).step_by(if failed > 1 { 23 } else { 1 }) {
        let bystander = (calls == Calls::VulkanLoss).then(|| Bench::open(api));
        bystander.iter().for_each(|bench| bench.finish().unwrap());
        saboteur::arm(calls, spared, failed);
        let result = run();
        let Some(victim) = saboteur::disarm() else {
            result.unwrap();
            break;
        };
        eprintln!("call {spared}, to {victim}: {result:?}");
        *[&mut errors, &mut absorbed][usize::from(result.is_ok())] += 1;
        // The loss can come on a helper thread, after the program's last call. Either way, a stream
        // that was there before must report it.
        if let Some(bench) = bystander {
            assert!(bench.fill(1).and_then(|()| bench.finish()).is_err());
        }
        if result.is_err() || calls == Calls::VulkanLoss {
            Bench::on(api.recover()).unwrap().assert_works();
        }
    }
    run().unwrap();
    let is_clean = || Holdings::now().is_within(&baseline).then_some(());
    let is_clean = within(Duration::from_secs(20), is_clean).is_some();
    assert!(is_clean, "{baseline:?} grew to {:?}", Holdings::now());
    assert!(baseline.heap > 0, "the heap was not counted");
    assert!(errors + absorbed > 0, "the saboteur never struck");
    println!("{calls:?}: {errors} failures gave an error, and {absorbed} the right answer");
}

fn lingering_threads() -> usize {
    let names = ["ironstone-queue", "ironstone-event", "ironstone-flush"];
    let threads = usage::other_threads().into_iter();
    threads.filter(|(name, _)| names.contains(&&**name)).count()
}

fn each_mapping(api: Api) {
    fail_in_turn(api, Calls::Mmap, 1);
}

fn each_thread(api: Api) {
    fail_in_turn(api, Calls::Thread, 1);
}

fn every_later_malloc(api: Api) {
    fail_in_turn(api, Calls::Malloc, i64::MAX);
}

fn each_malloc(api: Api) {
    fail_in_turn(api, Calls::Malloc, 1);
}

fn each_vulkan_call(api: Api) {
    fail_in_turn(api, Calls::VulkanMemory, 1);
}

fn each_loss_of_the_device(api: Api) {
    fail_in_turn(api, Calls::VulkanLoss, 1);
}
