//! Matrix products as libraries use them: in loops, on tiles in shared memory.

use anyhow::{Context, Result};
use ironstone_core::Grid;

use super::{matrix, wave_size};
use crate::Rig;
use crate::check::{random, same};
use crate::program::Program;

// As in the kernels.
const THREADS: u32 = 256;
const TERMS: usize = 32;
const ROUNDS: usize = 3;
const ROWS: usize = 64;
const COLUMNS: usize = 256;
/// Enough for the narrowest tiles.
const WORKGROUPS: u64 = 8;

pub(super) fn run(rig: &Rig) -> Result<()> {
    let isa = matrix::isa(rig.context.info()).or(matrix::isa(rig.device.info()));
    let rig = &rig.afresh_as(isa.context("the device has no matrix instructions")?)?;
    let module = rig.load(&Program {
        name: "tiles.hip",
        source: include_str!("tiles.hip"),
        options: if wave_size(rig) == 32 {
            "-DWAVE=32"
        } else {
            "-DWAVE=64"
        },
    })?;
    // No sum of these is rounded.
    let numbers = random(ROUNDS * TERMS * (ROWS + COLUMNS), |rng| rng.i32(-3..=3));
    let (a, b) = numbers.split_at(ROUNDS * TERMS * ROWS);
    let scales = &numbers[..ROUNDS + COLUMNS];
    let inputs = [rig.upload(a)?, rig.upload(b)?, rig.upload(scales)?];
    for name in ["few_sums", "many_sums", "scaled_sums"] {
        let sum = |at: usize| {
            let (row, column) = (at / COLUMNS, at % COLUMNS);
            let product = |k: usize| {
                let scale = scales[k / TERMS + row] * scales[k / TERMS + column];
                a[k * ROWS + row]
                    * b[k * COLUMNS + column]
                    * if name == "scaled_sums" { scale } else { 1 }
            };
            (0..ROUNDS * TERMS).map(product).sum::<i32>()
        };
        let c = rig.output::<f32>(ROWS * COLUMNS)?;
        let grid = Grid::linear(WORKGROUPS * u64::from(THREADS), THREADS);
        rig.launch(
            &module.function(name)?,
            grid,
            &[&inputs[0], &inputs[1], &inputs[2], &c],
        )?;
        // RDNA 3's own sums can be off in their last place.
        let sums = Vec::from_iter(rig.read(&c)?.iter().map(|it| it.round() as i32));
        same(&sums, (0..ROWS * COLUMNS).map(sum)).context(name)?;
    }
    Ok(())
}
