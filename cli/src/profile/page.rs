//! A profile as one web page that needs no other file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use ironstone_instrument::profile::{Counts, KernelProfile, LineProfile, Profile};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::columns::{self, HEADINGS};
use super::roofline;

/// How many lines are shown on each side of one that has counts.
const CONTEXT: u32 = 3;

pub fn render(profile: &Profile) -> Markup {
    let kernels = || (1..).zip(&profile.kernels);
    let most = profile
        .kernels
        .first()
        .map_or(0, |it| it.total.all_instructions());
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width";
                title { "Kernel profile" }
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                h1 { "Kernel profile" }
                p { "What each kernel would do on its AMD GPU, counted from its machine code. These are counts, not times." }
                table {
                    (headings("kernel"))
                    @for (number, kernel) in kernels() {
                        tr {
                            (figures(&kernel.total, kernel, most))
                            td.number { (number) }
                            td.source.name { a href={ "#k" (number) } { (kernel.kernel) } }
                        }
                    }
                }
                (roofline::render(&profile.kernels))
                @for (number, kernel) in kernels() {
                    h2 id={ "k" (number) } { (number) ". " (kernel.kernel) }
                    p { (columns::launches(kernel)) "; " (columns::resources(&kernel.resources)) }
                    (annotated_source(kernel))
                }
                h2 { "Columns" }
                dl { @for (heading, meaning) in HEADINGS { dt { (heading) } dd { (meaning) } } }
            }
        }
    }
}

fn headings(last: &str) -> Markup {
    html! {
        tr {
            @for (heading, meaning) in HEADINGS { th title=(meaning) { (heading) } }
            th {}
            th.source { (last) }
        }
    }
}

/// The first cell has a bar for its share of `most` instructions.
fn figures(counts: &Counts, kernel: &KernelProfile, most: u64) -> Markup {
    let share = 100.0 * counts.all_instructions() as f64 / most.max(1) as f64;
    html! {
        @for (column, cell) in columns::cells(counts, kernel.wave_size).iter().enumerate() {
            td.poor[cell.is_poor].bar[column == 0] style=[(column == 0).then(|| format!("--share:{share:.0}%"))] { (cell.text) }
        }
    }
}

fn annotated_source(kernel: &KernelProfile) -> Markup {
    let most = kernel
        .lines
        .iter()
        .map(|it| it.counts.all_instructions())
        .max()
        .unwrap_or(0);
    html! {
        table {
            @for lines in kernel.lines.chunk_by(|a, b| a.file == b.file).rev() {
                @match &lines[0].file {
                    Some(file) => { (headings(file)) (source_rows(file, lines, kernel, most)) }
                    None => {
                        @if kernel.lines.len() == 1 { (headings("")) }
                        tr { (figures(&lines[0].counts, kernel, most)) td {} td.source.note { "instructions with no line" } }
                    }
                }
            }
        }
    }
}

fn source_rows(file: &str, lines: &[LineProfile], kernel: &KernelProfile, most: u64) -> Markup {
    let bytes = fs::read(file).unwrap_or_default();
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let source = Vec::from_iter(text.lines());
    let counts = BTreeMap::from_iter(lines.iter().filter_map(|it| Some((it.line?, &it.counts))));
    let around = |&line: &u32| line.saturating_sub(CONTEXT).max(1)..=line.saturating_add(CONTEXT);
    let exists = |line: &u32| *line as usize <= source.len() || counts.contains_key(line);
    let shown = BTreeSet::from_iter(counts.keys().flat_map(around).filter(exists));
    let none = Counts::default();
    html! {
        @for &line in &shown {
            tr.gap[!shown.contains(&(line - 1))] {
                (figures(counts.get(&line).unwrap_or(&&none), kernel, most))
                td.number { (line) }
                td.source { (source.get(line as usize - 1).unwrap_or(&"")) }
            }
        }
    }
}
