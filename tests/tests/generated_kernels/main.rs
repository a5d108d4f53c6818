//! Random kernels, run through the translator and compared with a native build of the same source.
//!
//! `GENERATED_SEEDS=FIRST..END` runs other seeds than the default few.
//! `GENERATED_REDUCE=1` shrinks each kernel that fails. `IRONSTONE_TEST_PROGRAMS` names a folder that
//! keeps the builds, for other runs and for a machine with no compiler.

mod batch;
mod executors;
mod generator;
mod reducer;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use batch::{BATCH_SIZE, Batch, Case, Kernel, Variant};

fn seeds() -> Result<Range<u64>> {
    let Ok(text) = std::env::var("GENERATED_SEEDS") else {
        return Ok(0..4 * BATCH_SIZE);
    };
    let (first, end) = text
        .split_once("..")
        .context("GENERATED_SEEDS must be FIRST..END")?;
    Ok(first.parse()?..end.parse()?)
}

fn check_all(run: impl Fn(&Batch, &Case) -> Result<()>) -> Result<()> {
    let seeds = seeds()?;
    let mut failures = 0;
    for index in seeds.start / BATCH_SIZE..seeds.end.div_ceil(BATCH_SIZE) {
        let variant = Variant::of(index * BATCH_SIZE);
        let in_batch = (index * BATCH_SIZE..).take(BATCH_SIZE as usize);
        let kernels: Vec<Kernel> = in_batch
            .filter(|seed| seeds.contains(seed))
            .map(Kernel::generate)
            .collect();
        let batch = Batch::build(&kernels, variant)?;
        for (kernel, case) in kernels.iter().zip(&batch.cases) {
            if let Err(error) = run(&batch, case) {
                eprintln!("{} {:?} {variant:?}: {error:#}", case.name, case.shape);
                failures += 1;
                if let Err(error) = keep(kernel.clone(), variant, &run) {
                    eprintln!("    not kept: {error}");
                }
            }
        }
    }
    ensure!(
        failures == 0,
        "{failures} of {} kernels went wrong",
        seeds.count()
    );
    Ok(())
}

/// Leaves a failing kernel's source and code object in a folder.
fn keep(
    mut kernel: Kernel,
    variant: Variant,
    run: impl Fn(&Batch, &Case) -> Result<()>,
) -> Result<()> {
    if std::env::var_os("GENERATED_REDUCE").is_some() {
        kernel.source = reducer::reduce(&kernel.source, |source| {
            let candidate = Kernel { source, ..kernel };
            Batch::build(&[candidate], variant)
                .is_ok_and(|batch| run(&batch, &batch.cases[0]).is_err())
        });
        eprintln!("{}", kernel.source);
    }
    let folder = tempfile::tempdir()?.keep();
    Batch::build_in(&folder, &[kernel], variant)?;
    eprintln!("    kept in {}", folder.display());
    Ok(())
}

fn check_device(selector: &str) -> Result<()> {
    let context = executors::open(selector)?;
    check_all(|batch, case| executors::device(&context, batch, case))
}

#[test]
fn interpreted() -> Result<()> {
    check_all(executors::interpreter)
}

#[test]
fn on_cpu() -> Result<()> {
    check_device("cpu")
}

#[test]
fn on_vulkan() -> Result<()> {
    check_device("vulkan")
}
