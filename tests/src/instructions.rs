//! Single instructions on edge values, against a model that is written from the ISA manual and
//! shares nothing with the translator. LLVM assembles them, from inline assembly.

mod buffer;
mod captures;
mod float;
mod integer;
mod matrix;
mod memory;
mod narrow_floats;
mod scalar;
mod spelling;
mod table;
mod tiles;
mod types;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ironstone_core::{DeviceInfo, DeviceKind, Features, Grid};
use ironstone_translate::isa::{FAMILIES, Family};

use crate::program::{Program, Variant};
use crate::{Case, Rig};
pub use spelling::{row_name, spelled};
use table::{Check, Table};
pub use types::Bound;
use types::{FIELDS, Record, Ty};

/// Compilers take disproportionately long over larger kernels.
const CHECKS_PER_KERNEL: usize = 48;
const GROUP_SIZE: u32 = 64;

pub(super) fn cases() -> Vec<Case> {
    let is_modelled = |info: &DeviceInfo| {
        info.kind != DeviceKind::Offline && Family::of(processor(info)).is_some()
    };
    let new = |name, body: fn(&Rig) -> Result<()>| {
        let case = Case::new(module_path!(), name, body).optimised_only();
        case.needs(Features::FP64 | Features::INT64_ATOMICS)
            .only_if(is_modelled)
    };
    let cases = [
        new("scalar", scalar),
        new("integers", integers),
        new("floats", floats),
        new("comparisons", comparisons),
        new("narrow_floats", narrow_floats),
        new("memory", memory),
        new("buffers", buffer::run),
        new("matrices", matrix::run)
            .also(&[Variant::Wave64])
            .only_if(|info| info.kind != DeviceKind::Offline && matrix::isa(info).is_some()),
        new("tiles", tiles::run)
            .only_if(|info| info.kind != DeviceKind::Offline && matrix::isa(info).is_some()),
    ];
    let in_each_variant = |case: Case| {
        case.variants
            .iter()
            .map(move |&variant| Case { variant, ..case })
    };
    macro_rules! captured {
        ($name:literal, $isa:literal, sparse: $is_sparse:literal) => {
            new($name, |rig| captures::run(rig, $isa, $is_sparse))
                .only_if(|info| captures::applies(info, $isa))
        };
    }
    let captured = [
        captured!("captured_bits_rdna3", "gfx1100", sparse: false),
        captured!("captured_bits_rdna4", "gfx1201", sparse: false),
        captured!("captured_bits_rdna4_sparse", "gfx1201", sparse: true),
        captured!("captured_bits_cdna3", "gfx942", sparse: false),
    ];
    let cases = cases.into_iter().flat_map(in_each_variant);
    cases.chain(captured).collect()
}

/// Each opcode that a case checks on some ISA, with the error that it allows.
pub fn modelled_opcodes() -> BTreeMap<String, Bound> {
    let mut opcodes = BTreeMap::new();
    let natural = FAMILIES.iter().map(|family| (family.processors[0], 64));
    for (processor, wave_size) in natural.chain([("gfx1150", 32)]) {
        let mut table = Table::new(processor, wave_size);
        for fill in [
            scalar::all,
            integer::all,
            float::arithmetic,
            float::comparisons,
            narrow_floats::all,
            memory::all,
        ] {
            table.fill(fill);
        }
        opcodes.extend(matrix::opcodes(&table).map(|name| (name, Bound::Exact)));
        let checks = table.checks.into_iter();
        opcodes.extend(checks.map(|check| (check.opcode, check.bound)));
    }
    opcodes
}

/// A wave has one set of scalar registers, so each work-item gets a wave of its own.
fn scalar(rig: &Rig) -> Result<()> {
    run(rig, scalar::all, 1)
}

fn integers(rig: &Rig) -> Result<()> {
    run(rig, integer::all, GROUP_SIZE)
}

fn floats(rig: &Rig) -> Result<()> {
    run(rig, float::arithmetic, GROUP_SIZE)
}

fn comparisons(rig: &Rig) -> Result<()> {
    run(rig, float::comparisons, GROUP_SIZE)
}

fn memory(rig: &Rig) -> Result<()> {
    run(rig, memory::all, GROUP_SIZE)
}

fn narrow_floats(rig: &Rig) -> Result<()> {
    run(rig, narrow_floats::all, GROUP_SIZE)
}

fn processor(info: &DeviceInfo) -> &str {
    info.isa().split(':').next().unwrap_or_default()
}

fn wave_size(rig: &Rig) -> u32 {
    match rig.variant {
        Variant::Wave64 => 64,
        _ => rig.context.info().wave_size,
    }
}

fn run(rig: &Rig, fill: fn(&mut Table), group_size: u32) -> Result<()> {
    let mut table = Table::new(processor(rig.context.info()), wave_size(rig));
    table.fill(fill);
    if table.checks.is_empty() {
        return Ok(());
    }
    let kernels = || table.checks.chunks(CHECKS_PER_KERNEL).enumerate();
    let source: String = kernels()
        .map(|(index, checks)| kernel(index, checks))
        .collect();
    let module = rig.load(&Program {
        name: "instructions.cl",
        source: &(include_str!("instructions.cl").to_owned() + &source),
        options: "",
    })?;
    let records = types::records();
    let input = rig.upload(&records)?;
    let mut failures = Vec::new();
    for (index, checks) in kernels() {
        let output = rig.output::<u64>(records.len() * columns(checks))?;
        let grid = Grid::linear(records.len() as u64, group_size);
        rig.launch(
            &module.function(&format!("k{index}"))?,
            grid,
            &[&input, &output],
        )?;
        let results = rig.read(&output)?;
        let mut rows: Vec<_> = results.chunks(columns(checks)).collect();
        for check in checks {
            let mut outcomes = records.iter().zip(&rows);
            failures.extend(outcomes.find_map(|(record, row)| mistake(check, record, row)));
            rows.iter_mut()
                .for_each(|row| *row = &row[check.results.len()..]);
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

fn columns(checks: &[Check]) -> usize {
    checks.iter().map(|check| check.results.len()).sum()
}

fn kernel(index: usize, checks: &[Check]) -> String {
    let body: String = checks
        .iter()
        .flat_map(|check| ["{ ", &check.code, " }\n"])
        .collect();
    format!(
        "KERNEL(k{index}, {FIELDS}, {})\n{body}}}\n",
        columns(checks)
    )
}

/// Describes how the first values of `row` differ from the model's.
fn mistake(check: &Check, record: &Record, row: &[u64]) -> Option<String> {
    let expected = (check.model)(record);
    let sources = || {
        check
            .sources
            .iter()
            .map(|&(ty, field)| (ty, record[field] & ty.mask()))
    };
    let results = || check.results.iter().copied().zip(expected.iter().copied());
    // The hardware's approximations of singles flush whatever the mode is.
    let may_be_flushed = |(ty, bits): (Ty, u64)| {
        ty == Ty::F32 && f32::from_bits(bits as u32).is_subnormal() && check.bound.is_approximate()
    };
    if sources().chain(results()).any(may_be_flushed) {
        return None;
    }
    let is_right = results()
        .zip(row)
        .all(|((ty, expected), &got)| check.bound.allows(ty, got, expected));
    (!is_right).then(|| {
        let (sources, got) = (
            Vec::from_iter(sources().map(|(_, bits)| bits)),
            &row[..expected.len()],
        );
        format!(
            "{} of {sources:x?} gives {got:x?}, not {expected:x?} (in hexadecimal)",
            check.opcode
        )
    })
}
