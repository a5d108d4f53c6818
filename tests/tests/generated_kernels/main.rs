//! Random kernels, run through the translator and compared with a native build of the same source.
//!
//! `GENERATED_SEEDS=FIRST..END` runs other seeds than the default few. A failing batch's folder is kept.

mod batch;
mod executors;
mod generator;

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use batch::{Batch, Case, Variant};

const BATCH_SIZE: u64 = 4;
/// Batches take these in turn.
const VARIANTS: [Variant; 6] = [
    Variant {
        isa: "gfx1030",
        wave_size: 32,
        optimisation: "-O3",
    },
    Variant {
        isa: "gfx1030",
        wave_size: 64,
        optimisation: "-O2",
    },
    Variant {
        isa: "gfx1100",
        wave_size: 32,
        optimisation: "-O3",
    },
    Variant {
        isa: "gfx1030",
        wave_size: 32,
        optimisation: "-O1",
    },
    Variant {
        isa: "gfx1100",
        wave_size: 64,
        optimisation: "-Os",
    },
    Variant {
        isa: "gfx1030",
        wave_size: 32,
        optimisation: "-O0",
    },
];

fn seeds() -> Result<Range<u64>> {
    let Ok(text) = std::env::var("GENERATED_SEEDS") else {
        return Ok(0..3 * BATCH_SIZE);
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
        let variant = VARIANTS[index as usize % VARIANTS.len()];
        let first = index * BATCH_SIZE;
        let mut batch = Batch::build(first..first + BATCH_SIZE, variant)?;
        let before = failures;
        for (_, case) in (first..)
            .zip(&batch.cases)
            .filter(|(seed, _)| seeds.contains(seed))
        {
            if let Err(error) = run(&batch, case) {
                eprintln!(
                    "{} {:?} {variant:?} in {}: {error:#}",
                    case.name,
                    case.shape,
                    batch.folder.path().display()
                );
                failures += 1;
            }
        }
        batch.folder.disable_cleanup(failures > before);
    }
    ensure!(
        failures == 0,
        "{failures} of {} kernels went wrong",
        seeds.count()
    );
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
