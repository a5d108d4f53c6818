//! Converts a unit's line table to the addresses of its stubs.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gimli::write::{ConvertLineRow, ConvertUnit, FileId, LineProgram, LineString};
use rustc_hash::FxHashMap;

use super::SymbolError;
use super::dwarf::stub;
use crate::debug_info::Reader;

/// Source that the table holds is written below `folder`, since gdb reads only files.
pub(super) fn convert(
    unit: &mut ConvertUnit<Reader>,
    base: u64,
    folder: Option<&Path>,
) -> Result<(), SymbolError> {
    let Some(header) = unit.read_line_program(None, None)? else {
        return Ok(());
    };
    let (mut table, mut files) = header.program();
    let mut moved = FxHashMap::default();
    for file in &mut files {
        if let Some(folder) = folder
            && let Some(copy) = write_source(unit, &mut table, *file, folder)
        {
            moved.insert(std::mem::replace(file, copy), copy);
        }
    }
    table.file_has_source = false;
    let mut rows = unit.read_line_program(None, None)?;
    while let Some(row) = rows.as_mut().map_or(Ok(None), |it| it.read_row())? {
        match row {
            ConvertLineRow::SetAddress(offset) => table.set_address(stub(base, offset)),
            ConvertLineRow::Row(mut row) => {
                row.file = moved.get(&row.file).copied().unwrap_or(row.file);
                *table.row() = row;
                table.generate_row();
            }
            ConvertLineRow::EndSequence(length) => table.end_sequence(length),
        }
    }
    unit.set_line_program(table, files);
    Ok(())
}

/// Adds a file to `table` that has the source which it holds for `file`, unless that is on the disk.
fn write_source(
    unit: &mut ConvertUnit<Reader>,
    table: &mut LineProgram,
    file: FileId,
    folder: &Path,
) -> Option<FileId> {
    let text = |string: &LineString| string.get(unit.strings, unit.line_strings).to_vec();
    let path = |string| PathBuf::from(OsStr::from_bytes(&text(string)));
    let source =
        Some(text(table.get_file_info(file).source.as_ref()?)).filter(|it| !it.is_empty())?;
    // The compiler names a source with this directive, which is none of its lines.
    let directive =
        (source.split_inclusive(|&it| it == b'\n').next()).filter(|it| it.starts_with(b"#line 1 "));
    let source = &source[directive.map_or(0, <[u8]>::len)..];
    let (name, directory) = table.get_file(file);
    let original = path(table.get_directory(directory)).join(path(name));
    if fs::read(&original).is_ok_and(|it| it == source) {
        return None;
    }
    let (folder, name) = (
        folder.join(&blake3::hash(source).to_hex()[..16]),
        original.file_name()?,
    );
    fs::create_dir_all(&folder).ok()?;
    fs::write(folder.join(name), source).ok()?;
    let [folder, name] = [folder.as_os_str(), name]
        .map(|it| LineString::new(it.as_bytes(), table.encoding(), unit.line_strings));
    let directory = table.add_directory(folder);
    Some(table.add_file(name, directory, None))
}
