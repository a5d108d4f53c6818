//! `IRONSTONE_DUMP_DIR`: an application's sources and code objects as files, to read or to edit.

use std::fs;
use std::path::Path;

use ironstone_code_object::dump::write_whole;

use crate::build::Format;
use crate::error::{Result, failed_to};
use crate::{Build, Output, Stage};

/// Each source is named by its hash. A file that already has that name is built in its place.
pub(crate) fn run_through(folder: &Path, mut build: Build, stage: Stage) -> Result<Output> {
    let failed = failed_to("write to IRONSTONE_DUMP_DIR");
    fs::create_dir_all(folder).map_err(&failed)?;
    let mut names = Vec::new();
    for input in &mut build.inputs {
        let name = blake3::hash(&input.bytes).to_hex()[..12].to_owned();
        if let Format::Source(language) = input.format {
            let path = folder.join(&name).with_extension(language.extension());
            match fs::read(&path) {
                Ok(edited) => input.bytes = edited.into(),
                Err(_) => write_whole(&path, &input.bytes).map_err(&failed)?,
            }
        }
        names.push(name);
    }
    let output = build.run_cached(stage)?;
    if stage == Stage::Executable {
        let path = folder.join(format!("{}.{}.co", names[0], build.target));
        write_whole(&path, &output.bytes).map_err(&failed)?;
    }
    Ok(output)
}
