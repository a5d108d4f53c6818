//! Sums of products, against the bits that AMD's GPUs gave.

use anyhow::{Context, Result};
use ironstone_core::{DeviceInfo, DeviceKind};
use ironstone_translate::Mode;

use super::matrix;
use super::table::Table;
use crate::Rig;
use crate::check::same;
use crate::program::{Program, Variant};

/// A row of A, a column of B, an element of C, and the result.
pub(super) struct Capture {
    /// In hexadecimal, from the first term on.
    factors: [&'static str; 2],
    /// For a sparse product, a digit for each term of A: which of its four it is.
    choices: &'static str,
    pub addend: u32,
    pub result: u32,
}

impl Capture {
    fn read(line: &'static str) -> Option<Self> {
        let (a, choices, [b, c, d]) = match Vec::from_iter(line.split(' '))[..] {
            [a, b, c, d] => (a, "", [b, c, d]),
            [a, choices, b, c, d] => (a, choices, [b, c, d]),
            _ => return None,
        };
        let [addend, result] = [c, d].map(|word| u32::from_str_radix(word, 16).ok());
        Some(Capture {
            factors: [a, b],
            choices,
            addend: addend?,
            result: result?,
        })
    }

    pub fn choice(&self, k: usize) -> Result<u64> {
        Ok(self
            .choices
            .get(k..=k)
            .context("too few choices")?
            .parse()?)
    }

    /// Term `k` of A (0) or of B (1).
    pub fn term(&self, operand: usize, k: usize, bits: usize) -> Result<u32> {
        let digits = self.factors[operand].get(k * bits / 4..(k + 1) * bits / 4);
        Ok(u32::from_str_radix(digits.context("too few terms")?, 16)?)
    }
}

pub(super) fn rounds_as_hardware(info: &DeviceInfo) -> bool {
    match info.kind {
        DeviceKind::AmdGpu => true,
        DeviceKind::Offline => false,
        _ => matches!(Mode::from_environment(), Mode::Exact),
    }
}

/// Each section's processor, wave size and opcode, and its lines.
fn sections() -> impl Iterator<Item = (Vec<&'static str>, Vec<&'static str>)> {
    include_str!("captures.txt").split('[').skip(1).map(|text| {
        let (heading, lines) = text.split_once(']').unwrap_or_default();
        let lines = lines.trim().lines();
        (heading.split(' ').collect(), lines.collect())
    })
}

fn isa<'a>(info: &'a DeviceInfo, processor: &str) -> Option<&'a String> {
    (info.isas.iter()).find(|isa| isa.split(':').next() == Some(processor))
}

pub(super) fn applies(info: &DeviceInfo, processor: &str) -> bool {
    rounds_as_hardware(info) && isa(info, processor).is_some()
}

/// Checks one processor's sparse products, or its others. All of them would take a case too long.
pub(super) fn run(rig: &Rig, wanted: &str, is_sparse: bool) -> Result<()> {
    for (heading, lines) in sections() {
        let [processor, wave_size, opcode] = heading[..] else {
            anyhow::bail!("{heading:?} is no heading");
        };
        if (processor, opcode.starts_with("v_swmmac")) != (wanted, is_sparse) {
            continue;
        }
        let isa = isa(rig.device.info(), processor).context("the device lacks that ISA")?;
        let mut rig = rig.afresh_as(isa)?;
        let table = Table::new(processor, wave_size.parse()?);
        if table.wave_size != rig.context.info().wave_size {
            rig.variant = Variant::Wave64;
        }
        let captures = Option::<Vec<_>>::from_iter(lines.into_iter().map(Capture::read));
        let captures = captures.context("a line is no capture")?;
        let outcome = match opcode.starts_with("v_dot") {
            true => check_dot(&rig, opcode, &captures),
            false => matrix::check_captures(&rig, &table, opcode, &captures),
        };
        outcome.with_context(|| heading.join(" "))?;
    }
    Ok(())
}

fn check_dot(rig: &Rig, opcode: &str, captures: &[Capture]) -> Result<()> {
    let source = format!(
        r#"kernel void dot_product(global const uint4 *in, global uint *out) {{
            uint4 x = in[get_global_id(0)];
            __asm__("{opcode} %0, %1, %2, %3" : "=v"(out[get_global_id(0)]) : "v"(x.x), "v"(x.y), "v"(x.z));
        }}"#
    );
    let program = Program {
        name: "dot.cl",
        source: &source,
        options: "",
    };
    let bits = if opcode.starts_with("v_dot4") { 8 } else { 16 };
    let operands = |it: &Capture| {
        let placed = |operand, k| anyhow::Ok(it.term(operand, k, bits)? << (k * bits));
        let word = |operand| {
            (0..32 / bits)
                .map(|k| placed(operand, k))
                .sum::<Result<u32>>()
        };
        Ok([word(0)?, word(1)?, it.addend, 0])
    };
    let inputs = captures.iter().map(operands).collect::<Result<Vec<_>>>()?;
    let results: Vec<u32> = rig.map(&program, "dot_product", 1, &inputs)?;
    let kept = if opcode.contains("_f32_") {
        u32::MAX
    } else {
        0xffff
    };
    let results = Vec::from_iter(results.iter().map(|it| it & kept));
    same(&results, captures.iter().map(|it| it.result))
}
