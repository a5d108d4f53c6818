//! Grids of tiles and of tiny workgroups, whose threads a device may deal out in its own way.

use anyhow::{Context, Result};
use ironstone_core::Grid;

use crate::check::{random_words, same};
use crate::program::{Program, program};
use crate::{Case, Rig};

pub(super) const PROGRAM: Program = program!("grids.cl", "");

/// Counts of workgroups, and their sizes. No width is a whole number of waves.
const SHAPES: [([u32; 3], [u32; 3]); 5] = [
    ([9, 5, 1], [16, 16, 1]),
    ([11, 18, 2], [8, 4, 2]),
    ([7, 13, 1], [10, 10, 1]),
    ([1, 99, 1], [100, 1, 1]),
    ([1001, 32, 1], [1, 1, 1]),
];

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(ids),
        case!(by_columns),
        case!(branch_on_group),
        case!(table_of_groups),
        case!(counted_steps),
    ]
}

/// Calls `check` with each grid, and the place of each of its threads.
fn in_each_shape(check: impl Fn(Grid, &[[u32; 3]]) -> Result<()>) -> Result<()> {
    SHAPES.into_iter().try_for_each(|(count, size)| {
        let grid = Grid::of_work_groups(count, size);
        let [width, height, depth] = grid.size.map(|extent| extent as u32);
        let places: Vec<_> = (0..width * height * depth)
            .map(|at| [at % width, at / width % height, at / width / height])
            .collect();
        check(grid, &places).with_context(|| format!("in groups of {size:?}"))
    })
}

fn ids(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "ids")?;
    in_each_shape(|grid, places| {
        let groups = rig.output::<u32>(places.len())?;
        let locals = rig.output::<u32>(places.len())?;
        rig.launch(&kernel, grid, &[&groups, &locals])?;
        let packed = |id: fn(u32, u32) -> u32| {
            places.iter().map(move |place| {
                let [x, y, z] = [0, 1, 2].map(|axis| id(place[axis], grid.work_group[axis]));
                x | y << 16 | z << 24
            })
        };
        same(&rig.read(&groups)?, packed(|at, size| at / size))?;
        same(&rig.read(&locals)?, packed(|at, size| at % size))
    })
}

fn by_columns(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "by_columns")?;
    in_each_shape(|grid, places| {
        let out = rig.output::<u32>(places.len())?;
        rig.launch(&kernel, grid, &[&out])?;
        let mut places = places.to_vec();
        places.sort_by_key(|&[x, y, z]| [z, x, y]);
        same(
            &rig.read(&out)?,
            places.iter().map(|[x, y, z]| x << 16 | y << 4 | z),
        )
    })
}

fn branch_on_group(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "branch_on_group")?;
    in_each_shape(|grid, places| {
        let (inputs, out) = (random_words(places.len()), rig.output::<u32>(places.len())?);
        rig.launch(&kernel, grid, &[&rig.upload(&inputs)?, &out])?;
        let expected = |([x, y, _], input): (&[u32; 3], &u32)| match x / grid.work_group[0] % 3 {
            0 => inputs[0].wrapping_mul(*y),
            _ => input.wrapping_add(1),
        };
        same(&rig.read(&out)?, places.iter().zip(&inputs).map(expected))
    })
}

fn table_of_groups(rig: &Rig) -> Result<()> {
    const LIMIT: u32 = 3;
    let (kernel, table) = (rig.kernel(&PROGRAM, "table_of_groups")?, [100u32, 200, 300]);
    in_each_shape(|grid, places| {
        let out = rig.output::<u32>(places.len())?;
        rig.launch(&kernel, grid, &[&rig.upload(&table)?, &out, &LIMIT])?;
        let expected = |&[x, ..]: &[u32; 3]| match x < LIMIT {
            true => table[(x / grid.work_group[0]) as usize] + x,
            false => 7,
        };
        same(&rig.read(&out)?, places.iter().map(expected))
    })
}

fn counted_steps(rig: &Rig) -> Result<()> {
    let kernel = rig.kernel(&PROGRAM, "counted_steps")?;
    in_each_shape(|grid, places| {
        let (out, total) = (rig.output::<u32>(places.len())?, rig.upload(&[0u32])?);
        rig.launch(&kernel, grid, &[&out, &total])?;
        let next = |&x: &u32| (x != 1).then(|| if x & 1 == 1 { 3 * x + 1 } else { x / 2 });
        let steps =
            |[x, ..]: &[u32; 3]| std::iter::successors(Some(x + 1), next).count() as u32 - 1;
        same(&rig.read(&out)?, places.iter().map(steps))?;
        same(&rig.read(&total)?, [places.len() as u32])
    })
}
