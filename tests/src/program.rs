//! The source files of the suite's kernels, and the ways to build them.

use std::fs;
use std::path::Path;

use anyhow::Result;
use ironstone_code_object::{CodeObject, TargetId};
use ironstone_compiler::{Build, Input, Language, Options, Stage};

/// A way to build the same source into very different machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Variant {
    /// Optimised, at the ISA's own wave size.
    Usual,
    Wave64,
    /// Full of calls, spills and flat pointers.
    Unoptimised,
}

impl Variant {
    pub(crate) const ALL: [Self; 3] = [Self::Usual, Self::Wave64, Self::Unoptimised];

    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Usual => "",
            Self::Wave64 => ".wave64",
            Self::Unoptimised => ".unoptimised",
        }
    }

    fn options(self) -> &'static str {
        match self {
            Self::Usual => "",
            Self::Wave64 => "-mwavefrontsize64",
            Self::Unoptimised => "-O0",
        }
    }
}

pub(crate) struct Program {
    /// The file's name, whose extension gives the language.
    pub(crate) name: &'static str,
    pub(crate) source: &'static str,
    pub(crate) options: &'static str,
}

/// The [`Program`] in a file beside the caller's.
macro_rules! program {
    ($file:literal, $options:literal) => {
        $crate::program::Program {
            name: $file,
            source: include_str!($file),
            options: $options,
        }
    };
}
pub(crate) use program;

impl Program {
    pub(crate) fn build(
        &self,
        target: TargetId,
        variant: Variant,
        prebuilt: Option<&Path>,
    ) -> Result<CodeObject> {
        let name = format!("{}{}.{target}.co", self.name, variant.suffix());
        if let Some(bytes) = prebuilt.and_then(|folder| fs::read(folder.join(&name)).ok()) {
            return Ok(CodeObject::parse(bytes)?);
        }
        let language = match self.name.ends_with(".hip") {
            true => Language::Hip,
            false => Language::OpenClC,
        };
        let output = Build::new(target)
            .input(Input::source(language, self.name, self.source))
            .options(Options::parse(&format!(
                "{} {}",
                self.options,
                variant.options()
            ))?)
            .run(Stage::Executable)?;
        if let Some(folder) = prebuilt {
            fs::create_dir_all(folder)?;
            fs::write(folder.join(name), &output.bytes)?;
        }
        Ok(output.code_object()?)
    }
}
