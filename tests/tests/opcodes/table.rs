//! Writes `docs/opcodes.md` from the decoder's tables and from what the tests hold.

#[expect(dead_code, reason = "the kernels are built here, and not run")]
#[path = "../generated_kernels/batch.rs"]
mod batch;
#[path = "../generated_kernels/generator/mod.rs"]
mod generator;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use ironstone::Backend;
use ironstone_code_object::CodeObject;
use ironstone_tests::{Case, modelled_opcodes, row_name};
use ironstone_translate::decode::{Treatment, opcodes};
use ironstone_translate::isa::FAMILIES;

use crate::{instructions, objects_in};
use batch::Batch;
use generator::BATCH_SIZE;

/// The generated kernels that are searched: one batch at each ISA, wave size and level.
const BATCHES: u64 = 32;
/// Where the rows start in the page.
const HEADING: &str = "| opcode | gfx | status | oracles |\n| --- | --- | --- | --- |\n";

/// The files whose cases have their results worked out from the manual.
const EXAMPLES: [&str; 5] = [
    "translate/tests/isa/instructions.txt",
    "translate/tests/isa/instructions_families.txt",
    "translate/tests/isa/instructions_images.txt",
    "translate/tests/isa/lanes.rs",
    "backend-roc/src/tests.cl",
];

/// The opcodes whose inner rounding the manual leaves open, by a part of their name.
const INEXACT: [(&str, &str); 8] = [
    (
        "dot2",
        "summed in `f32`; the hardware's bits if exact, on 11 and 12",
    ),
    ("v_wmma_f", "summed in `f32`; the hardware's bits if exact"),
    ("v_wmma_bf", "summed in `f32`; the hardware's bits if exact"),
    (
        "v_mfma_f32",
        "summed in `f32`; the hardware's bits if exact, but on gfx950",
    ),
    ("v_smfmac_f", "summed in `f32`"),
    (
        "v_swmmac_f",
        "summed in `f32`; the hardware's bits if exact",
    ),
    (
        "v_swmmac_bf",
        "summed in `f32`; the hardware's bits if exact",
    ),
    ("image_sample", "blended in `f32`"),
];

fn workspace(path: &str) -> std::path::PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn opcodes_in(objects: impl IntoIterator<Item = CodeObject>) -> BTreeSet<String> {
    let all = objects.into_iter().flat_map(|object| instructions(&object));
    all.flat_map(|(inst, _)| Vec::from_iter(inst.halves().map(|half| row_name(&half.mnemonic()))))
        .collect()
}

fn in_worked_examples() -> BTreeSet<String> {
    let text = EXAMPLES.map(|path| fs::read_to_string(workspace(path)).unwrap());
    let words = text
        .iter()
        .flat_map(|text| text.split(|c: char| !c.is_alphanumeric() && c != '_'));
    words
        .map(|word| word.trim_start_matches("__builtin_amdgcn_"))
        .map(|word| row_name(word.trim_end_matches("_sdwa").trim_end_matches("_dpp")))
        .collect()
}

fn in_model() -> BTreeSet<String> {
    modelled_opcodes()
        .keys()
        .map(|name| row_name(name))
        .collect()
}

fn in_generated_kernels() -> BTreeSet<String> {
    opcodes_in((0..BATCHES).map(|index| {
        let seeds = index * BATCH_SIZE..(index + 1) * BATCH_SIZE;
        Batch::generate(seeds).unwrap().object
    }))
}

fn in_conformance_programs() -> BTreeSet<String> {
    let folder = tempfile::tempdir().unwrap();
    let device = Backend::Cpu.devices().unwrap().swap_remove(0);
    let case = Case::all()
        .into_iter()
        .find(|case| case.name() == "programs::every_program_loads");
    for isa in ["gfx1030", "gfx1100"] {
        case.unwrap()
            .run(device.clone(), Some(isa), Some(folder.path()))
            .unwrap();
    }
    opcodes_in(
        objects_in(folder.path())
            .into_iter()
            .map(|(_, object)| object),
    )
}

/// Each opcode's name, with the first three cells of its row.
fn statuses() -> BTreeMap<String, String> {
    let bounds: BTreeMap<_, _> = modelled_opcodes()
        .into_iter()
        .map(|(name, bound)| (row_name(&name), bound))
        .collect();
    let mut all = BTreeMap::<_, (Vec<_>, _)>::new();
    for family in FAMILIES {
        for inst in opcodes(family) {
            all.entry(inst.mnemonic())
                .or_insert((Vec::new(), inst.treatment()))
                .0
                .push(family.version);
        }
    }
    let row = |(name, (families, treatment)): (String, (Vec<_>, _))| {
        let inexact = INEXACT.iter().find(|(part, _)| name.contains(part));
        let status = match (treatment, bounds.get(&name), inexact) {
            (Treatment::Refused, ..) => "unsupported".into(),
            (Treatment::Dropped, ..) => "no effect".into(),
            // The model's matrices need no rounding.
            (_, _, Some((_, how))) if name.contains("mma") || name.contains("mfma") => {
                how.to_string()
            }
            (_, Some(bound), _) => bound.to_string(),
            (_, None, Some((_, how))) => how.to_string(),
            (_, None, None) => "exact".into(),
        };
        let families = match families.len() == FAMILIES.len() {
            true => "all".into(),
            false => families.join(", "),
        };
        let cells = format!("| `{name}` | {families} | {status} |");
        (name, cells)
    };
    all.into_iter().map(row).collect()
}

#[test]
#[ignore = "long: builds 640 generated kernels; rewrites docs/opcodes.md"]
fn long_write_the_table() {
    let oracles = [
        ("model", in_model()),
        ("examples", in_worked_examples()),
        ("generated", in_generated_kernels()),
        ("programs", in_conformance_programs()),
    ];
    let path = workspace("docs/opcodes.md");
    let mut page = fs::read_to_string(&path).unwrap();
    page.truncate(page.find(HEADING).unwrap() + HEADING.len());
    for (name, cells) in statuses() {
        let covering = oracles
            .iter()
            .filter(|(_, opcodes)| opcodes.contains(&name));
        page += &format!(
            "{cells} {} |\n",
            Vec::from_iter(covering.map(|(oracle, _)| *oracle)).join(", ")
        );
    }
    fs::write(path, page).unwrap();
}

fn rows() -> Vec<String> {
    let page = fs::read_to_string(workspace("docs/opcodes.md")).unwrap();
    let table = page.split_once(HEADING).unwrap().1;
    table.lines().map(String::from).collect()
}

/// What compiled kernels hold is slow to find, so the table is believed on that.
#[test]
fn every_translated_opcode_has_an_oracle() {
    let (rows, checked) = (rows(), &in_model() | &in_worked_examples());
    let is_compiled = |name: &str| {
        let row = rows
            .iter()
            .find(|row| row.starts_with(&format!("| `{name}` |")));
        row.is_some_and(|row| row.ends_with("generated |") || row.ends_with("programs |"))
    };
    let all = FAMILIES.into_iter().flat_map(opcodes);
    let unchecked: BTreeSet<_> = all
        .filter(|inst| inst.treatment() == Treatment::Translated)
        .map(|inst| inst.mnemonic())
        .filter(|name| !checked.contains(name) && !is_compiled(name))
        .collect();
    assert!(
        unchecked.is_empty(),
        "{unchecked:?} have no oracle; add a model to tests/src/instructions, or a case to {}",
        EXAMPLES[0]
    );
}

#[test]
fn the_table_gives_each_opcodes_present_status() {
    let rows = rows();
    let statuses = statuses();
    let stale = statuses
        .values()
        .zip(&rows)
        .find(|(cells, row)| !row.starts_with(*cells));
    assert!(
        stale.is_none() && rows.len() == statuses.len(),
        "{stale:?} differ; run `cargo test -p ironstone-tests --test opcodes -- --ignored`"
    );
}
