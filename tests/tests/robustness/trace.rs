//! `ironstone run --trace`, and what `IRONSTONE_LOG` explains.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use crate::gpu::{Api, BENCH_WORDS, Bench, Launch};
use crate::harness::{Run, Running, Scenario, eventually};

pub fn scenarios() -> Vec<Scenario> {
    vec![
        scenario!(two_streams).judged(judge_timeline),
        scenario!(a_killed_program_leaves_a_trace)
            .on(&["cpu"])
            .judged(|run| {
                let mut running = run.again(&["--trace", FILE]).start();
                running.wait_for_line("ready");
                let has_failure = || running.text(FILE).contains("trapped").then_some(());
                eventually("the trace", has_failure);
                running.kill();
                running.end();
                let kernels = slices(&running, "kernel");
                assert_eq!(names(&kernels), ["trap_if"]);
                assert!(kernels[0]["args"]["error"].is_string());
            }),
        scenario!(the_log_gives_reasons)
            .through(&[Api::Hip])
            .judged(judge_log),
    ]
}

const FILE: &str = "the trace é.json";

fn entries(run: &Running) -> Vec<Value> {
    let mut trace: Value = serde_json::from_str(&run.text(FILE)).unwrap();
    serde_json::from_value(trace["traceEvents"].take()).unwrap()
}

fn slices(run: &Running, category: &str) -> Vec<Value> {
    let mut slices = entries(run);
    slices.retain(|entry| entry["cat"] == category);
    slices.sort_by(|a, b| span(a)[0].total_cmp(&span(b)[0]));
    slices
}

fn span(slice: &Value) -> [f64; 2] {
    let [start, length] = ["ts", "dur"].map(|key| slice[key].as_f64().unwrap());
    [start, start + length]
}

fn names(slices: &[Value]) -> Vec<&str> {
    let names = slices.iter().map(|slice| slice["name"].as_str().unwrap());
    names.collect()
}

fn two_streams(api: Api) {
    // The file's name was relative.
    std::env::set_current_dir("/").unwrap();
    let [first, second] = [(); 2].map(|()| Bench::open(api));
    first.assert_works();
    assert!(first.gpu.allocate(1 << 60).is_err());
    for _ in 0..3 {
        second.launch(Launch::affine(BENCH_WORDS, [1, 1])).unwrap();
    }
    second.launch(Launch::single(c"say", [1 << 15, 0])).unwrap();
    std::mem::forget(second);
}

fn judge_timeline(run: Run) {
    let ended = run.again(&["--trace", FILE]).without_caches().succeed();
    let kernels = slices(&ended, "kernel");
    assert_eq!(
        names(&kernels),
        ["affine", "affine", "affine", "affine", "say"]
    );
    assert_eq!(kernels[0]["args"]["work_items"][0], BENCH_WORDS);
    assert_eq!(slices(&ended, "fill").len(), 3);
    let copies = slices(&ended, "copy");
    assert_eq!(names(&copies), ["copy device to host"]);
    assert_eq!(copies[0]["args"]["bytes"], 4 * BENCH_WORDS);

    let track = |slice: &Value| [&slice["pid"], &slice["tid"]].map(|id| id.as_u64().unwrap());
    let tracks: BTreeSet<_> = kernels.iter().map(track).collect();
    let titles = entries(&ended).into_iter();
    let titles = titles.filter(|entry| entry["name"] == "thread_name");
    assert_eq!(tracks, titles.map(|title| track(&title)).collect());
    assert_eq!((tracks.len(), track(&copies[0])), (2, track(&kernels[0])));
    assert!(span(&kernels[0])[1] <= span(&copies[0])[0] + 0.01);

    let calls = slices(&ended, "api");
    let [launch, allocate] = match run.api {
        Api::Hip => ["hipModuleLaunchKernel", "hipMalloc"],
        Api::OpenCl => ["clEnqueueNDRangeKernel", "clCreateBuffer"],
    };
    let launches: Vec<_> = calls.iter().filter(|call| call["name"] == launch).collect();
    assert_eq!(launches.len(), kernels.len());
    // The first launch spends nearly all of its time on the build, and the kernel starts after that.
    let [called, returned] = span(launches[0]);
    let middle = called.midpoint(returned);
    assert!(run.device != "cpu" || span(&kernels[0])[0] > middle);
    let failures: Vec<_> = calls
        .into_iter()
        .filter(|call| call["args"]["status"].is_i64())
        .collect();
    assert_eq!(names(&failures), [allocate]);

    let summary = ended.text("stderr");
    let row = |name| {
        summary
            .lines()
            .find(|row| row.ends_with(name))
            .unwrap_or_default()
    };
    let launches = ["affine", "say"].map(|name| row(name).split_whitespace().nth(2));
    assert_eq!(launches, [Some("4"), Some("1")], "{summary}");

    let untraced = run.succeed();
    assert!(!untraced.file(FILE).exists() && untraced.text("stderr").is_empty());
}

fn a_killed_program_leaves_a_trace(api: Api) {
    let bench = Bench::open(api);
    bench.launch(Launch::single(c"trap_if", [1, 0])).unwrap();
    println!("ready");
    std::thread::sleep(Duration::MAX);
}

fn the_log_gives_reasons(api: Api) {
    Bench::open(api).assert_works();
}

fn judge_log(run: Run) {
    let cache = run.folder().join("cache");
    // The second run finds the kernel in the cache, and must say the same.
    for _ in 0..2 {
        let mut logged = run.again(&[]);
        logged.command.env("IRONSTONE_LOG", "info");
        logged.command.env("IRONSTONE_CACHE_DIR", &cache);
        let ended = logged.succeed();
        ended.assert_printed("stderr", &format!("`{}` was asked for", run.device));
        ended.assert_printed("stderr", "as gfx1030, the first ISA that it runs");
        ended.assert_printed("stderr", "affine has no lane that needs another");
    }
}
