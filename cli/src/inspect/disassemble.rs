//! Kernels' machine code, as `llvm-objdump` prints it.

use std::fs;
use std::io::{self, Write};
use std::ops::Range;
use std::process::Command;

use anyhow::Result;
use ironstone_code_object::{BundleEntry, CodeObject};
use ironstone_compiler::toolchain;
use ironstone_setup::process;
use ironstone_translate::isa::Family;

use super::report::ObjectReport;

/// Prints the kernels that `report` lists, or else all the code of `entry`.
pub fn print(entry: &BundleEntry, report: &ObjectReport, only_listed: bool) -> Result<()> {
    if report.kernel_names().next().is_none() {
        return Ok(());
    }
    let file = tempfile::NamedTempFile::new_in(toolchain::temporary_folder())?;
    fs::write(&file, entry.bytes())?;
    let object = CodeObject::parse(entry.bytes().clone())?;
    let family = Family::of(object.target().processor().name());
    let objdump = |options: &[String]| -> Result<()> {
        let mut command = Command::new(toolchain::llvm_tool("llvm-objdump")?);
        command.args(["--disassemble", "--symbolize-operands", "-"]);
        // LLVM 19 otherwise takes the high half of a register for an invalid operand.
        if family.is_some_and(Family::has_half_registers) {
            command.arg("--mattr=+real-true16");
        }
        command.args(options).stdin(file.reopen()?);
        Ok(io::stdout().write_all(process::output(&mut command)?.as_bytes())?)
    };
    if !only_listed {
        return objdump(&[]);
    }
    // By address, since `--disassemble-symbols` stops at the next symbol, even at a local label.
    for Range { start, end } in extents(&object, report.kernel_names())? {
        objdump(&[
            format!("--start-address={start:#x}"),
            format!("--stop-address={end:#x}"),
        ])?;
    }
    Ok(())
}

/// Where the code of these kernels lies, in order, with neighbours joined.
fn extents<'a>(
    object: &CodeObject,
    names: impl Iterator<Item = &'a str>,
) -> Result<Vec<Range<u64>>> {
    let mut starts = Vec::from_iter(object.functions().map(|symbol| symbol.address));
    for kernel in object.kernels() {
        starts.push(kernel?.entry_address);
    }
    starts.sort_unstable();
    let mut entries = Vec::new();
    for name in names {
        entries.push(object.kernel(name)?.entry_address);
    }
    entries.sort_unstable();
    let mut extents = Vec::<Range<u64>>::new();
    let mut limit = 0;
    for start in entries {
        let follows = start <= limit;
        let next = starts.get(starts.partition_point(|&other| other <= start));
        let segment_end = start + object.code_at(start).map_or(0, <[u8]>::len) as u64;
        limit = next.map_or(segment_end, |&next| next.min(segment_end));
        // Assembly often states no size.
        let sized = object.function_at(start).filter(|symbol| symbol.size > 0);
        let end = sized.map_or(limit, |symbol| symbol.address + symbol.size);
        match extents.last_mut() {
            Some(last) if follows => last.end = end,
            _ => extents.push(start..end),
        }
    }
    Ok(extents)
}
