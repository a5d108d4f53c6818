//! The source files of the suite's kernels, and the ways to build them.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ironstone_code_object::{CodeObject, TargetId};
use ironstone_compiler::{Build, Cache, CacheKey, Input, Language, Options, Stage, toolchain};

/// A way to build the same source into very different machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Variant {
    /// Optimised, at the ISA's own wave size.
    Usual,
    Wave64,
    /// Full of calls, spills and flat pointers.
    Unoptimised,
    /// OpenCL C by way of a SPIR-V module.
    Spirv,
}

impl Variant {
    pub(crate) fn suffix(self) -> &'static str {
        match self {
            Self::Usual => "",
            Self::Wave64 => ".wave64",
            Self::Spirv => ".spirv",
            Self::Unoptimised => ".unoptimised",
        }
    }

    fn options(self) -> &'static str {
        match self {
            Self::Usual | Self::Spirv => "",
            Self::Wave64 => "-mwavefrontsize64",
            Self::Unoptimised => "-O0",
        }
    }
}

pub(crate) struct Program<'a> {
    /// The file's name, whose extension gives the language.
    pub(crate) name: &'static str,
    pub(crate) source: &'a str,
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

impl Program<'_> {
    pub(crate) fn build(
        &self,
        target: TargetId,
        variant: Variant,
        prebuilt: Option<&Path>,
    ) -> Result<CodeObject> {
        // The hash keeps a file built from older source from being taken for this one.
        let hash = blake3::hash(format!("{} {}", self.options, self.source).as_bytes());
        let name = format!(
            "{}{}.{target}.{:.8}.co",
            self.name,
            variant.suffix(),
            hash.to_hex().as_str()
        );
        if let Some(bytes) = prebuilt.and_then(|folder| fs::read(folder.join(&name)).ok()) {
            return Ok(CodeObject::parse(bytes)?);
        }
        let language = match self.name.ends_with(".hip") {
            true => Language::Hip,
            false => Language::OpenClC,
        };
        let input = match variant {
            Variant::Spirv => Input::compiled(self.spirv()?, &target)?,
            _ => Input::source(language, self.name, self.source),
        };
        let output = Build::new(target)
            .input(input)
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

    /// As an application's own build would make it.
    fn spirv(&self) -> Result<Vec<u8>> {
        let make = || {
            let folder = tempfile::tempdir()?;
            fs::write(folder.path().join(self.name), self.source)?;
            let mut clang = Command::new(toolchain::llvm_tool("clang")?);
            clang.args(["--no-default-config", "--target=spirv64", "-O0", "-c"]);
            clang.args(["-Xclang", "-disable-O0-optnone"]);
            clang.args(self.options.split_whitespace());
            clang.args([self.name, "-o", "module.spv"]);
            ensure!(
                clang.current_dir(&folder).status()?.success(),
                "{clang:?} failed"
            );
            Ok(fs::read(folder.path().join("module.spv"))?)
        };
        let key = CacheKey::new("conformance-spirv-module")
            .with(self.source)
            .with(self.options);
        Ok(Cache::global()
            .file_or_insert_with(&key, make)?
            .contents()
            .to_vec())
    }
}
