//! A profile for the terminal.

use std::cmp::Reverse;
use std::fmt::{self, Display, Formatter};
use std::path::Path;

use ironstone_instrument::profile::{Counts, KernelProfile, LineProfile, Profile};

use super::columns::{self, HEADINGS};
use crate::inspect::printable;

const SHOWN_KERNELS: usize = 10;
const SHOWN_LINES: usize = 10;

pub struct Table<'a>(pub &'a Profile);

impl Display for Table<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let kernels = &self.0.kernels;
        if kernels.is_empty() {
            return writeln!(f, "ironstone: no kernel ran, so there is no profile");
        }
        writeln!(
            f,
            "ironstone: what the kernels would do on an AMD GPU, in counts and not times"
        )?;
        for kernel in kernels.iter().take(SHOWN_KERNELS) {
            write_kernel(f, kernel)?;
        }
        match kernels.len().saturating_sub(SHOWN_KERNELS) {
            0 => Ok(()),
            more => writeln!(f, "\n{more} smaller ones are in --json and --html"),
        }
    }
}

fn write_kernel(f: &mut Formatter<'_>, kernel: &KernelProfile) -> fmt::Result {
    writeln!(
        f,
        "\n{}: {}",
        printable(&kernel.kernel),
        columns::launches(kernel)
    )?;
    writeln!(f, "  {}", columns::resources(&kernel.resources))?;
    write_row(f, HEADINGS.map(|it| it.0.to_owned()), "source")?;
    let mut row = |counts: &Counts, place: &str| {
        write_row(
            f,
            columns::cells(counts, kernel.wave_size).map(|it| it.text),
            place,
        )
    };
    if kernel.lines.iter().all(|it| it.line.is_none()) {
        return row(&kernel.total, "all (build with -g for lines)");
    }
    let mut busiest = Vec::from_iter(&kernel.lines);
    // A transaction or a conflict holds a wave up at least as long as an instruction does.
    let cost = |it: &Counts| it.all_instructions() + it.transactions + it.lds_bank_conflicts;
    busiest.sort_by_key(|line| Reverse(cost(&line.counts)));
    for line in busiest.into_iter().take(SHOWN_LINES) {
        row(&line.counts, &place(line))?;
    }
    row(&kernel.total, "all")
}

fn write_row(f: &mut Formatter<'_>, cells: [String; HEADINGS.len()], place: &str) -> fmt::Result {
    for (cell, (heading, _)) in cells.iter().zip(HEADINGS) {
        write!(f, "  {cell:>width$}", width = heading.len().max(6))?;
    }
    writeln!(f, "  {}", printable(place))
}

fn place(line: &LineProfile) -> String {
    let name = line
        .file
        .as_ref()
        .and_then(|file| Path::new(file).file_name());
    match name.zip(line.line) {
        Some((name, line)) => format!("{}:{line}", name.display()),
        None => "no line".to_owned(),
    }
}
