//! Random kernels, run through the translator and compared with a native build of the same source.
//!
//! `GENERATED_SEEDS=FIRST..END` runs other seeds than the default few, and
//! `GENERATED_KINDS=Aliasing,Assembly` only those of some kinds. `GENERATED_ISA=gfx942` builds them
//! all for one ISA.
//! `GENERATED_REDUCE=1` shrinks each kernel that fails. `IRONSTONE_TEST_PROGRAMS` names the folder that
//! keeps the builds, for other runs and for a machine with no compiler.

mod batch;
mod executors;
mod generator;
mod reducer;

use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;

use anyhow::{Context, Result, ensure};
use batch::{Batch, Case};
use generator::{BATCH_SIZE, Kernel, Kind, Variant};

/// Runs a case, and checks its results.
trait Executor: Fn(&Batch, &Case) -> Result<()> {}
impl<T: Fn(&Batch, &Case) -> Result<()>> Executor for T {}

/// By default, a batch for gfx1030 and gfx1100 at each wave size, one for gfx942 and one for gfx1201.
fn seeds() -> Result<Vec<u64>> {
    let mut seeds = Vec::from_iter(0..6 * BATCH_SIZE);
    if let Ok(text) = std::env::var("GENERATED_SEEDS") {
        let (first, end) = text
            .split_once("..")
            .context("GENERATED_SEEDS must be FIRST..END")?;
        seeds = Vec::from_iter(first.parse()?..end.parse()?);
    }
    if let Ok(kinds) = std::env::var("GENERATED_KINDS") {
        let is_named = |kind: Kind| kinds.split(',').any(|name| name == format!("{kind:?}"));
        seeds.retain(|&seed| is_named(Kind::of(seed)));
    }
    ensure!(
        !seeds.is_empty(),
        "GENERATED_SEEDS and GENERATED_KINDS leave no seed"
    );
    Ok(seeds)
}

/// Shares the batches among the cores. Each thread has an executor of its own.
fn check_all<E: Executor>(new_executor: impl Fn() -> Result<E> + Sync) -> Result<()> {
    let seeds = seeds()?;
    let batches = Vec::from_iter(seeds.chunk_by(|a, b| a / BATCH_SIZE == b / BATCH_SIZE));
    let next = AtomicUsize::new(0);
    let work = || -> Result<usize> {
        let (executor, mut failures) = (new_executor()?, 0);
        while let Some(seeds) = batches.get(next.fetch_add(1, Relaxed)) {
            failures += count_failures(&Batch::generate(seeds.iter().copied())?, &executor)?;
        }
        Ok(failures)
    };
    let threads = thread::available_parallelism()?.get().min(batches.len());
    let failures: usize = thread::scope(|scope| {
        let workers = Vec::from_iter((0..threads).map(|_| scope.spawn(work)));
        let counts = workers.into_iter().map(|worker| worker.join().unwrap());
        counts.sum::<Result<_>>()
    })?;
    ensure!(
        failures == 0,
        "{failures} of {} kernels went wrong",
        seeds.len()
    );
    Ok(())
}

fn count_failures(batch: &Batch, executor: &impl Executor) -> Result<usize> {
    let mut failures = 0;
    for case in &batch.cases {
        let Err(error) = executor(batch, case) else {
            continue;
        };
        failures += 1;
        let (seed, source) = (case.seed, batch.source_file.display());
        eprintln!(
            "seed {seed} ({:?}): {error:#}\n    {} in {source}, workgroup {:?}, {:?}",
            Kind::of(seed),
            case.name,
            case.workgroup(),
            Variant::of(seed),
        );
        if std::env::var_os("GENERATED_REDUCE").is_some() {
            reduce(seed, executor)?;
        }
    }
    Ok(failures)
}

/// Prints a smaller kernel that fails, and leaves its source and code object in a folder.
fn reduce(seed: u64, executor: &impl Executor) -> Result<()> {
    let Kernel { source, launches } = generator::kernel(seed);
    let build_in = |folder: &tempfile::TempDir, source| {
        let launches = launches.clone();
        Batch::build_in(folder.path(), &[(seed, Kernel { source, launches })])
    };
    let (attempts, result) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let source = reducer::reduce(&source, |source| {
        build_in(&attempts, source).is_ok_and(|batch| executor(&batch, &batch.cases[0]).is_err())
    });
    build_in(&result, source.clone())?;
    eprintln!("{source}    kept in {}", result.keep().display());
    Ok(())
}

fn check_device(selector: &str) -> Result<()> {
    check_all(|| {
        let context = executors::open(selector)?;
        Ok(move |batch: &Batch, case: &Case| executors::device(&context, batch, case))
    })
}

/// Runs `test` in a process of its own, since the devices read their mode once. Both modes are held
/// to the same bytes, and so to each other.
fn check_exact(test: &str) -> Result<()> {
    let mut child = Command::new(std::env::current_exe()?);
    child.args(["--exact", test, "--nocapture"]);
    let output = child.env("IRONSTONE_EXACT", "1").output()?;
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    let has_passed = String::from_utf8_lossy(&output.stdout).contains("ok. 1 passed");
    ensure!(
        output.status.success() && has_passed,
        "in exact mode, {test} ended with {}",
        output.status
    );
    Ok(())
}

#[test]
fn interpreted() -> Result<()> {
    check_all(|| Ok(executors::interpreter))
}

#[test]
fn on_cpu() -> Result<()> {
    check_device("cpu")
}

#[test]
fn on_vulkan() -> Result<()> {
    check_device("vulkan")
}

#[test]
fn exact_on_cpu() -> Result<()> {
    check_exact("on_cpu")
}

#[test]
fn exact_on_vulkan() -> Result<()> {
    check_exact("on_vulkan")
}

#[test]
#[ignore = "nvidia: needs an NVIDIA GPU"]
fn on_nvidia() -> Result<()> {
    check_device("nvidia")
}
