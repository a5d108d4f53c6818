//! Source text, and building it.

use ironstone_code_object::{TargetId, write_bundle};
use ironstone_compiler::{self as compiler, Build, Input, Language, Options, Output, Stage};
use ironstone_core::{DeviceInfo, Features};

use crate::{Error, Result};

/// The text of a program, with its headers and options.
///
/// ```
/// use ironstone::{Device, Source};
///
/// let source = Source::opencl("#include \"step.h\"\n kernel void add(global int *x) { *x += STEP; }")
///     .name("add.cl")
///     .header("step.h", "#define STEP (2 * UNIT)")
///     .option("-DUNIT=21");
/// let program = Device::best()?.build(&source)?;
/// assert!(program.kernel_names().eq(["add"]));
/// # Ok::<(), ironstone::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Source {
    language: Language,
    name: String,
    text: String,
    headers: Vec<(String, String)>,
    options: Vec<String>,
}

impl Source {
    /// HIP device code, as hipRTC takes it: it needs no `#include`.
    pub fn hip(text: impl Into<String>) -> Self {
        Self::new(Language::Hip, "source.hip", text.into())
    }

    /// OpenCL C, of version 1.2 unless an option such as `-cl-std=CL3.0` says otherwise.
    pub fn opencl(text: impl Into<String>) -> Self {
        Self::new(Language::OpenClC, "source.cl", text.into())
    }

    fn new(language: Language, name: &str, text: String) -> Self {
        Self {
            language,
            name: name.to_owned(),
            text,
            headers: Vec::new(),
            options: Vec::new(),
        }
    }

    /// What the compiler's messages call it.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Adds a header that `#include` finds as `name`, before any on disk.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.headers.push((name.into(), text.into()));
        self
    }

    /// Adds one word to the compiler's options, such as `-DSIZE=16` or `-ffast-math`.
    pub fn option(mut self, option: impl Into<String>) -> Self {
        self.options.push(option.into());
        self
    }

    /// Builds an offload bundle with code for each of `isas`. No GPU has to be present.
    ///
    /// ```
    /// use ironstone::{Device, Source};
    ///
    /// let bundle = Source::opencl("kernel void nothing() {}").compile(&["gfx942", "gfx1030"])?;
    /// Device::open("cpu")?.load(&bundle)?.kernel("nothing")?;
    /// # Ok::<(), ironstone::Error>(())
    /// ```
    pub fn compile(&self, isas: &[&str]) -> Result<Vec<u8>> {
        let targets = isas.iter().map(|isa| Ok(isa.parse()?));
        let mut targets = targets.collect::<Result<Vec<TargetId>>>()?;
        targets.sort();
        targets.dedup();
        if targets.is_empty() {
            return Err(Error::InvalidValue("no ISA to compile for".into()));
        }
        let builds = targets.iter().map(|&target| self.plan(target));
        let outputs = Build::run_all(&builds.collect::<Result<Vec<_>>>()?, Stage::Executable);
        let outputs: Result<Vec<_>, _> = outputs.into_iter().collect();
        let outputs = outputs.map_err(convert)?;
        let code = outputs.iter().map(|output| &output.bytes[..]);
        Ok(write_bundle(&Vec::from_iter(targets.into_iter().zip(code))))
    }

    pub(crate) fn build_for(&self, device: &DeviceInfo) -> Result<Output> {
        let flushes = !device.features.contains(Features::FP32_DENORMALS);
        let build = self.plan(device.isa().parse()?)?.flushes_denormals(flushes);
        let _notice = ironstone_core::messages::Notice::of_source("kernel");
        build.run(Stage::Executable).map_err(convert)
    }

    fn plan(&self, target: TargetId) -> Result<Build> {
        let mut build = Build::new(target)
            .input(Input::source(self.language, &self.name, &self.text))
            .options(Options::from_words(&self.options).map_err(convert)?);
        for (name, text) in &self.headers {
            build = build.header(name, text);
        }
        Ok(build)
    }
}

fn convert(error: compiler::Error) -> Error {
    match error {
        compiler::Error::Failed { log } => Error::Build { log },
        compiler::Error::Binary(error) => error.into(),
        compiler::Error::InvalidOption(_) | compiler::Error::InvalidInput(_) => {
            Error::InvalidValue(error.to_string())
        }
        _ => Error::Unavailable(error.to_string()),
    }
}
