//! Archives of bitcode, objects, or bundles of either.

use ironstone_code_object::{self as code_object, Bytes, TargetId};
use object::read::archive::ArchiveFile;

use crate::Input;
use crate::build::Format;
use crate::error::{Error, Result};

/// The bitcode and objects in an archive that are for `target`. All of them are linked.
pub(crate) fn members(archive: &Bytes, target: &TargetId) -> Result<Vec<Input>> {
    let damaged = |error: object::Error| code_object::Error::Malformed(error.to_string());
    let (mut inputs, mut mismatch) = (Vec::new(), None);
    for member in ArchiveFile::parse(&archive[..]).map_err(damaged)?.members() {
        let member = member.map_err(damaged)?;
        let bytes = member.data(&archive[..]).map_err(damaged)?;
        match Input::compiled(archive.slice_ref(bytes), target) {
            Ok(input) if matches!(input.format, Format::Bitcode | Format::Relocatable) => {
                inputs.push(input);
            }
            Err(error @ Error::Binary(code_object::Error::NoCodeForTarget { .. })) => {
                mismatch = Some(error);
            }
            _ => {
                let name = String::from_utf8_lossy(member.name());
                return Err(Error::InvalidInput(format!(
                    "the archive's member `{name}` is not bitcode, an object or a bundle"
                )));
            }
        }
    }
    match inputs.is_empty() {
        true => Err(mismatch.unwrap_or(Error::InvalidInput("the archive is empty".into()))),
        false => Ok(inputs),
    }
}
