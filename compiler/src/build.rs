//! What a build is asked for, and the cache in front of it.

use std::num::NonZero;
use std::path::{Component, Path, PathBuf};
use std::sync::OnceLock;
use std::time::SystemTime;
use std::{fmt, fs, thread};

use ironstone_code_object::{Bytes, CodeObject, FatBinary, TargetId};
use parking_lot::Mutex;

use crate::error::{Error, Result};
use crate::includes::Includes;
use crate::pipeline::Pipeline;
use crate::toolchain::Installation;
use crate::{Cache, CacheKey, Options, dump};

const SPIRV_MAGIC: u32 = 0x0723_0203;
const BITCODE_MAGICS: [&[u8]; 2] = [b"BC\xc0\xde", b"\xde\xc0\x17\x0b"];

/// What source text is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Language {
    /// OpenCL C 1.2, unless `-cl-std` says otherwise.
    OpenClC,
    /// HIP device code, as hipRTC takes it.
    Hip,
    /// AMDGPU assembly.
    Assembly,
}

impl Language {
    /// The usual extension of its files.
    pub(crate) fn extension(self) -> &'static str {
        match self {
            Self::OpenClC => "cl",
            Self::Hip => "hip",
            Self::Assembly => "s",
        }
    }
}

/// How far a build goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stage {
    /// The text of one HIP source of device code, after the preprocessor.
    Preprocessed,
    /// All inputs linked as one LLVM module: OpenCL's compiled object or library.
    Bitcode,
    /// The assembly listing.
    Assembly,
    /// An ELF object.
    Relocatable,
    /// A code object that can be loaded.
    Executable,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Source(Language),
    Bitcode,
    SpirV,
    Archive,
    Relocatable,
}

/// One input of a build.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Input {
    pub(crate) format: Format,
    pub(crate) name: String,
    pub(crate) bytes: Bytes,
}

impl Input {
    /// Source text. `name` appears in diagnostics and `__FILE__`, and is never opened.
    pub fn source(language: Language, name: &str, text: impl AsRef<[u8]>) -> Self {
        Self {
            format: Format::Source(language),
            name: name.to_owned(),
            bytes: Bytes::copy_from_slice(text.as_ref()),
        }
    }

    /// Compiled input, told apart by its contents: LLVM bitcode, SPIR-V, an ELF object, an
    /// archive, or a bundle, of which the entry for `target`, or else that of SPIR-V, is taken. With the option `-x spir`,
    /// bitcode is SPIR.
    pub fn compiled(bytes: impl Into<Bytes>, target: &TargetId) -> Result<Self> {
        let bytes: Bytes = bytes.into();
        let bytes = match Self::format_of(&bytes) {
            Some(_) => bytes,
            None => {
                let bundle = FatBinary::parse(bytes)?;
                let entry = bundle
                    .entry_for(target)
                    .or_else(|it| bundle.spirv().ok_or(it))?;
                entry.bytes().clone()
            }
        };
        let unknown =
            || Error::InvalidInput("the input is not bitcode, SPIR-V or an object".into());
        Ok(Self {
            format: Self::format_of(&bytes).ok_or_else(unknown)?,
            name: String::new(),
            bytes,
        })
    }

    pub(crate) fn format_of(bytes: &[u8]) -> Option<Format> {
        if BITCODE_MAGICS.iter().any(|magic| bytes.starts_with(magic)) {
            Some(Format::Bitcode)
        } else if bytes.starts_with(&SPIRV_MAGIC.to_le_bytes()) {
            Some(Format::SpirV)
        } else if bytes.starts_with(b"!<arch>\n") {
            Some(Format::Archive)
        } else {
            bytes
                .starts_with(&object::elf::ELFMAG)
                .then_some(Format::Relocatable)
        }
    }

    /// The source text or the compiled bytes.
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }
}

/// What a build made.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    pub bytes: Bytes,
    /// Every stage's messages.
    pub log: String,
    /// Whether it came from the cache.
    pub cached: bool,
    /// The headers on disk that it read.
    pub included_files: Vec<PathBuf>,
    /// The earlier stages that the options ask a program binary to keep.
    pub(crate) bitcode: Option<Bytes>,
    pub(crate) source: Option<Input>,
}

impl Output {
    pub(crate) fn new(bytes: Bytes, log: String, included_files: Vec<PathBuf>) -> Self {
        Self {
            bytes,
            log,
            cached: false,
            included_files,
            bitcode: None,
            source: None,
        }
    }

    /// Parses the output of [`Stage::Executable`].
    pub fn code_object(&self) -> Result<CodeObject> {
        Ok(CodeObject::parse(self.bytes.clone())?)
    }
}

/// A build of some inputs for one target. Builds on different threads run in parallel.
#[derive(Clone)]
#[must_use]
pub struct Build {
    pub(crate) target: TargetId,
    pub(crate) inputs: Vec<Input>,
    pub(crate) headers: Vec<(String, Bytes)>,
    pub(crate) options: Options,
    pub(crate) opencl_features: Option<Vec<String>>,
    pub(crate) flushes_denormals: bool,
    pub(crate) host_code: bool,
    pub(crate) sources_are_files: bool,
    cache: Cache,
}

impl Build {
    pub fn new(target: TargetId) -> Self {
        Self {
            target,
            inputs: Vec::new(),
            headers: Vec::new(),
            options: Options::default(),
            opencl_features: None,
            flushes_denormals: false,
            host_code: false,
            sources_are_files: false,
            cache: Cache::global().clone(),
        }
    }

    /// Adds an input. Several are linked together.
    pub fn input(mut self, input: Input) -> Self {
        self.inputs.push(input);
        self
    }

    /// Adds a header that `#include` finds as `name`, a relative path, before any on disk.
    /// Of two with one name, the first counts.
    pub fn header(mut self, name: &str, text: impl AsRef<[u8]>) -> Self {
        self.headers
            .push((name.to_owned(), Bytes::copy_from_slice(text.as_ref())));
        self
    }

    pub fn options(mut self, options: Options) -> Self {
        self.options = options;
        self
    }

    /// Limits OpenCL C to a device's extensions and features, such as `cl_khr_fp64` and
    /// `__opencl_c_images`. By default it has all that the target has.
    pub fn opencl_features(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.opencl_features = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Says whether the device flushes `f32` denormals whatever a kernel asks. OpenCL's built-in
    /// functions must know: `cbrt` would otherwise make NaN of one.
    pub fn flushes_denormals(mut self, flushes: bool) -> Self {
        self.flushes_denormals = flushes;
        self
    }

    /// Lets HIP source be a whole program, whose device code is built. By default it is device
    /// code alone, as hipRTC takes it. This needs HIP's headers and a C++ library.
    pub fn allow_host_code(mut self) -> Self {
        self.host_code = true;
        self
    }

    /// Takes each source's name for its path, so that it finds the headers beside it first.
    pub fn with_files_as_sources(mut self) -> Self {
        self.sources_are_files = true;
        self
    }

    /// Uses this cache in place of [`Cache::global`].
    pub fn cache(mut self, cache: Cache) -> Self {
        self.cache = cache;
        self
    }

    /// Builds up to `stage`, or takes the result from the cache.
    pub fn run(&self, stage: Stage) -> Result<Output> {
        self.check()?;
        let run = |stage| match ironstone_code_object::dump::folder() {
            Some(folder) => dump::run_through(&folder, self.clone(), stage),
            None => self.run_cached(stage),
        };
        let mut output = run(stage)?;
        if self.options.keeps_bitcode && stage == Stage::Executable {
            // Assembly and objects have none.
            output.bitcode = run(Stage::Bitcode).ok().map(|output| output.bytes);
        }
        // A source that needs named headers or other inputs could not be built again.
        if let ([source], []) = (&self.inputs[..], &self.headers[..])
            && self.options.keeps_source
            && matches!(source.format, Format::Source(_))
        {
            output.source = Some(source.clone());
        }
        Ok(output)
    }

    /// Runs several builds, as many at a time as there are cores.
    pub fn run_all(builds: &[Self], stage: Stage) -> Vec<Result<Output>> {
        let results: Vec<_> = builds.iter().map(|_| OnceLock::new()).collect();
        let waiting = Mutex::new(builds.iter().zip(&results));
        let next = || waiting.lock().next();
        let work = || {
            while let Some((build, result)) = next() {
                result.get_or_init(|| build.run(stage));
            }
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            for _ in 1..cores.min(builds.len()) {
                // With fewer threads it only takes longer.
                let _ = thread::Builder::new().spawn_scoped(scope, work);
            }
            work();
        });
        results.into_iter().flat_map(OnceLock::into_inner).collect()
    }

    pub(crate) fn run_cached(&self, stage: Stage) -> Result<Output> {
        let installations = Installation::all()?;
        let key = self.key(stage, &installations);
        if let Some(output) = self.cache.get(&key).and_then(decode_entry) {
            return Ok(output);
        }
        let started = SystemTime::now();
        let mut pipeline = Pipeline::new(self, &installations)?;
        let built = pipeline.run(stage);
        let files = pipeline.included_files();
        let includes = Includes::record(&files, &pipeline.search_path(), started);
        let log = pipeline.finish();
        let bytes = built.map_err(|error| with_log(error, &log))?;
        let includes = includes.filter(|_| self.is_repeatable());
        if let Some(entry) =
            includes.and_then(|includes| rmp_serde::to_vec(&(includes, &files, &log)).ok())
        {
            self.cache.put(&key, &[&entry[..], &bytes].concat());
        }
        Ok(Output::new(bytes.into(), log, files))
    }

    /// False if a source reads the clock, or files that the assembler does not list.
    fn is_repeatable(&self) -> bool {
        let holds = |text: &[u8], words: &[&str]| {
            let text = String::from_utf8_lossy(text);
            words.iter().any(|word| text.contains(word))
        };
        self.inputs.iter().all(|input| match input.format {
            Format::Source(Language::Assembly) => !holds(&input.bytes, &[".include", ".incbin"]),
            Format::Source(_) => !holds(&input.bytes, &["__DATE__", "__TIME__", "__TIMESTAMP__"]),
            _ => true,
        })
    }

    fn check(&self) -> Result<()> {
        if self.inputs.is_empty() {
            return Err(Error::InvalidInput("the build has no input".into()));
        }
        for (name, _) in &self.headers {
            let path = Path::new(name);
            let inside = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            if path.file_name().is_none() || !path.components().all(inside) {
                return Err(Error::InvalidInput(format!(
                    "the header name `{name}` must be a relative path without `..`"
                )));
            }
        }
        Ok(())
    }

    fn key(&self, stage: Stage, installations: &[Installation]) -> CacheKey {
        // A compiler is known by its file, so that a hit starts no process.
        let compilers = installations.iter().map(|installation| {
            let files = installation.landmarks().map(|path| {
                let file = fs::metadata(path).ok()?;
                Some((file.len(), file.modified().ok()))
            });
            (installation, files)
        });
        let compilers: Vec<_> = compilers.collect();
        let mut key = CacheKey::new("build").with(format!("{:?}", (stage, self, compilers)));
        let headers = self.headers.iter().map(|(_, bytes)| bytes);
        for bytes in self.inputs.iter().map(Input::bytes).chain(headers) {
            key = key.with(bytes);
        }
        key
    }
}

/// Everything that decides the output but the contents of inputs and headers.
impl fmt::Debug for Build {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<_> = self
            .inputs
            .iter()
            .map(|input| (input.format, &input.name))
            .collect();
        let headers: Vec<_> = self.headers.iter().map(|(name, _)| name).collect();
        f.debug_struct("Build")
            .field("target", &self.target)
            .field("inputs", &inputs)
            .field("headers", &headers)
            .field("options", &self.options)
            .field("opencl_features", &self.opencl_features)
            .field("flushes_denormals", &self.flushes_denormals)
            .field("host_code", &self.host_code)
            .field("sources_are_files", &self.sources_are_files)
            .finish_non_exhaustive()
    }
}

/// A cache entry is the included files and the log, followed by the output.
fn decode_entry(entry: Vec<u8>) -> Option<Output> {
    let entry = Bytes::from(entry);
    let mut rest = &entry[..];
    let (includes, files, log): (Includes, _, _) = rmp_serde::from_read(&mut rest).ok()?;
    includes.unchanged().then(|| Output {
        cached: true,
        ..Output::new(entry.slice_ref(rest), log, files)
    })
}

fn with_log(error: Error, log: &str) -> Error {
    let Error::Failed { log: last_words } = error else {
        return error;
    };
    let complaints = [
        "unknown argument",
        "unsupported option",
        "invalid value",
        "invalid integral value",
    ];
    let lines = log.lines().map(|line| line.trim_start_matches("clang: "));
    let mut errors = lines.filter_map(|line| line.strip_prefix("error: "));
    match errors.find(|error| {
        complaints
            .iter()
            .any(|complaint| error.starts_with(complaint))
    }) {
        Some(complaint) => Error::InvalidOption(complaint.to_owned()),
        None => Error::Failed {
            log: format!("{log}{last_words}"),
        },
    }
}
