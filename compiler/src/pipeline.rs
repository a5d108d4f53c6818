//! The stages of one build: which actions run, on what, with which options. The worker runs them
//! on comgr, or on clang and lld.

mod hip;
mod opencl;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use tempfile::TempDir;

use crate::build::Format;
use crate::error::{Error, Result, failed_to};
use crate::faults::{self, Circumstances, Phase};
use crate::ir::{printf, spir};
use crate::toolchain::{self, Description, Installation, build_folder, joined};
use crate::worker::Worker;
use crate::worker::protocol::{Action, FileKind, LOG_FILE, Request};
use crate::{Build, Input, Language, Stage, archive, includes};

const HEADER_FOLDER: &str = "include";
const DEPENDENCY_FILE: &str = "dependencies";
const NO_PASSES: [&str; 2] = ["-Xclang", "-disable-llvm-passes"];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// A file in the build's folder.
type File = (FileKind, PathBuf);

pub(crate) struct Pipeline<'a> {
    build: &'a Build,
    installation: &'a Installation,
    worker: Worker,
    folder: TempDir,
    /// Whether the inputs are all of the program, so that no other module can call into them.
    is_whole_program: bool,
    /// Whether the front end's output is optimised assembly that nothing is linked with.
    skips_second_optimisation: bool,
    files: usize,
    included: Vec<PathBuf>,
    printf_ids: printf::Ids,
    /// Each source's file here, and the name that the user knows it by.
    source_names: Vec<(PathBuf, &'a str)>,
}

impl<'a> Pipeline<'a> {
    pub(crate) fn new(build: &'a Build, installations: &'a [Installation]) -> Result<Self> {
        let processor = build.target.processor();
        let (installation, worker) = Installation::choose(installations, Some(processor))?;
        Ok(Self {
            build,
            installation,
            folder: build_folder()?,
            worker,
            is_whole_program: false,
            skips_second_optimisation: false,
            files: 0,
            included: Vec::new(),
            printf_ids: printf::Ids::Counted(0),
            source_names: Vec::new(),
        })
    }

    pub(crate) fn run(&mut self, stage: Stage) -> Result<Vec<u8>> {
        let is_part = matches!(stage, Stage::Bitcode | Stage::Relocatable);
        if is_part {
            self.printf_ids = printf::Ids::Hashed;
        }
        if let [input] = &self.build.inputs[..] {
            self.is_whole_program = !is_part;
            // comgr can link the device libraries last, and leave them for the next stage to inline.
            self.skips_second_optimisation = self.compiler().comgr.is_none()
                && stage != Stage::Bitcode
                && matches!(input.format, Format::Source(_) | Format::SpirV);
        }
        for (name, text) in self.build.headers.iter().rev() {
            self.write(&Path::new(HEADER_FOLDER).join(name), text)?;
        }
        if stage == Stage::Preprocessed {
            return self.preprocess_hip();
        }
        let (mut modules, mut objects) = (Vec::new(), Vec::new());
        for input in &self.build.inputs {
            for file in self.first_stage(input)? {
                match file {
                    (FileKind::Relocatable, _) => objects.push(file),
                    _ => modules.push(file),
                }
            }
        }
        let module = match modules.len() {
            0 | 1 => modules.pop(),
            _ => Some(self.act(Action::LinkBitcode, modules, Vec::new())?),
        };
        let (_, output) = match (stage, module, objects.len()) {
            (Stage::Bitcode, Some(module), 0) => module,
            (Stage::Assembly, Some(module), 0) => {
                self.generate(Action::GenerateAssembly, module)?
            }
            (Stage::Relocatable, Some(module), 0) => {
                self.generate(Action::GenerateRelocatable, module)?
            }
            (Stage::Relocatable, None, 1) => objects.remove(0),
            (Stage::Executable, module, _) => {
                if let Some(module) = module {
                    objects.push(self.generate(Action::GenerateRelocatable, module)?);
                }
                self.act(
                    Action::LinkExecutable,
                    objects,
                    words(&["-Wl,--no-undefined"]),
                )?
            }
            _ => {
                let reason =
                    format!("assembly and ELF objects cannot be built into {stage:?} output");
                return Err(Error::InvalidInput(reason));
            }
        };
        self.read(output)
    }

    /// The folders on disk that `#include` has searched, in order.
    pub(crate) fn search_path(&self) -> Vec<PathBuf> {
        self.search_path_of(&self.source_names)
    }

    fn search_path_of(&self, sources: &[(PathBuf, &str)]) -> Vec<PathBuf> {
        let files = sources.iter().filter(|_| self.build.sources_are_files);
        let beside = files.filter_map(|(_, name)| Some(Path::new(".").join(name).parent()?.into()));
        let stated = self.build.options.include_folders.iter().map(PathBuf::from);
        beside.chain(stated).chain([".".into()]).collect()
    }

    /// The user's files on disk that the build has read.
    pub(crate) fn included_files(&self) -> Vec<PathBuf> {
        let hip = self.installation.hip_headers().map(|it| it.join("hip"));
        let compilers = [self.installation.clang_headers(self.compiler().llvm), hip];
        let is_users = |file: &&PathBuf| {
            !file.starts_with(self.folder.path())
                && !compilers
                    .iter()
                    .flatten()
                    .any(|folder| file.starts_with(folder))
        };
        self.included.iter().filter(is_users).cloned().collect()
    }

    /// Gives the worker back, and returns the log without the build folder's name.
    pub(crate) fn finish(self) -> String {
        let log = fs::read(self.path(LOG_FILE)).unwrap_or_default();
        let (folder, headers) = (self.path("comgr-"), self.path(HEADER_FOLDER).join(""));
        let mut log = String::from_utf8_lossy(&log).replace(&*headers.to_string_lossy(), "");
        for (file, name) in &self.source_names {
            log = log.replace(&*self.path(file).to_string_lossy(), name);
        }
        // comgr works on copies, in `comgr-RANDOM/input/`.
        let folder = folder.to_string_lossy();
        let mut pieces = log.split(&*folder);
        let mut tidy = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let piece = piece.splitn(3, '/').last().unwrap_or(piece);
            let renamed = |(file, name): &(PathBuf, &'a str)| {
                Some([*name, piece.strip_prefix(file.to_str()?)?])
            };
            tidy.extend(
                self.source_names
                    .iter()
                    .find_map(renamed)
                    .unwrap_or(["", piece]),
            );
        }
        self.worker.release();
        tidy
    }

    fn compiler(&self) -> &Description {
        &self.worker.description
    }

    /// Brings one input to bitcode or objects.
    fn first_stage(&mut self, input: &'a Input) -> Result<Vec<File>> {
        let file = match input.format {
            Format::SpirV => {
                let (_, file) = self.add(FileKind::Source, "spv", &input.bytes)?;
                let bitcode = self.new_name("bc");
                spir::from_spirv(&self.path(file), &self.path(&bitcode))?;
                self.compile_spir(bitcode)
            }
            Format::Bitcode if self.build.options.spir => {
                let (_, bitcode) = self.add(FileKind::Bitcode, "bc", &input.bytes)?;
                self.compile_spir(bitcode)
            }
            Format::Bitcode => self.add(FileKind::Bitcode, "bc", &input.bytes),
            Format::Archive => {
                let members = archive::members(&input.bytes, &self.build.target)?;
                let add = |member: &Input| match member.format {
                    Format::Bitcode => self.add(FileKind::Bitcode, "bc", &member.bytes),
                    _ => self.add(FileKind::Relocatable, "o", &member.bytes),
                };
                return members.iter().map(add).collect();
            }
            Format::Relocatable => self.add(FileKind::Relocatable, "o", &input.bytes),
            Format::Source(Language::Assembly) => {
                let source = self.add_source(input, Language::Assembly)?;
                let mut options = self.include_options();
                options.extend(self.code_options());
                self.act(Action::Assemble, vec![source], options)
            }
            Format::Source(Language::OpenClC) => {
                let source = self.add_source(input, Language::OpenClC)?;
                self.compile_opencl(source)
            }
            Format::Source(Language::Hip) => {
                let source = self.add_source(input, Language::Hip)?;
                self.compile_hip(source)
            }
        };
        Ok(vec![file?])
    }

    fn compile_spir(&mut self, bitcode: PathBuf) -> Result<File> {
        let opt = self.installation.tool("opt", self.compiler().llvm);
        let opt = opt.map_or_else(|| toolchain::llvm_tool("opt"), Ok)?;
        let module = spir::retarget(&self.path(bitcode), &opt)?;
        // HIP's square root comes back as OpenCL's, which is less exact unless this is said.
        let exact = module
            .is_hip
            .then_some("-cl-fp32-correctly-rounded-divide-sqrt");
        self.compile_opencl_ir(&module.assembly, exact.as_slice())
    }

    fn compile(&mut self, action: Action, source: File, language: Vec<OsString>) -> Result<File> {
        let module = self.act(action, vec![source], self.front_end_options(language))?;
        self.note_included_files()?;
        Ok(module)
    }

    fn include_options(&self) -> Vec<OsString> {
        let current = self.source_names.last().map(std::slice::from_ref);
        let folders = [self.path(HEADER_FOLDER)]
            .into_iter()
            .chain(self.search_path_of(current.unwrap_or_default()));
        folders.map(|folder| joined("-I", &folder)).collect()
    }

    fn front_end_options(&self, language: Vec<OsString>) -> Vec<OsString> {
        let mut options = self.include_options();
        // A language's own headers come after the named ones, and before those on disk.
        options.splice(1..1, language);
        let headers = self.path(HEADER_FOLDER).join("=");
        options.push(joined("-ffile-prefix-map=", &headers));
        options.extend(self.wave_size_macros());
        options.extend(self.code_options());
        options.extend(self.build.options.front_end.iter().map(Into::into));
        // The driver gives `-MD` only to HIP's compilation for the host.
        let listing = words(&["-sys-header-deps", "-MT", "module", "-dependency-file"]);
        let listing = listing
            .into_iter()
            .chain([self.path(DEPENDENCY_FILE).into()]);
        options.extend(listing.flat_map(|word| ["-Xclang".into(), word]));
        options
    }

    /// Programs and HIP's headers use these, which clang 22 no longer defines.
    fn wave_size_macros(&self) -> Vec<OsString> {
        let mut options = self.build.options.code.iter().rev();
        let stated = options.find(|option| option.ends_with("wavefrontsize64"));
        let size = match stated.map(String::as_str) {
            Some("-mwavefrontsize64") => 64,
            _ => self.build.target.processor().default_wave_size(),
        };
        let names = ["__AMDGCN_WAVEFRONT_SIZE", "__AMDGCN_WAVEFRONT_SIZE__"];
        let names = names.iter().filter(|_| self.compiler().llvm >= 22);
        names
            .map(|name| format!("-D{name}={size}").into())
            .collect()
    }

    fn note_included_files(&mut self) -> Result<()> {
        let rule = fs::read(self.path(DEPENDENCY_FILE))
            .map_err(failed_to("read the list of included files"))?;
        self.included
            .extend(includes::parse_rule(&String::from_utf8_lossy(&rule)));
        Ok(())
    }

    fn code_options(&self) -> Vec<OsString> {
        let options = &self.build.options;
        // Unless the version is stated, some drivers link HIP with the device library for v4 and
        // then emit v5, whose hidden arguments lie elsewhere.
        let is_generic = self.build.target.processor().is_generic();
        let version = match self.compiler().is_comgr_before((2, 6)) {
            _ if is_generic => 6,
            true => 4,
            false => 5,
        };
        let version = format!("-mcode-object-version={version}");
        let mut all = words(&["-O3", &version, "-Wno-unused-command-line-argument"]);
        // Otherwise LLVM can give two values one name, and then not read its own assembly.
        all.push("-fno-discard-value-names".into());
        // comgr 2.8 misspells the names of its own copies of the generic device libraries.
        if is_generic {
            all.extend(self.installed_device_libraries());
        }
        all.extend(options.code.iter().chain(&options.warnings).map(Into::into));
        all
    }

    /// The option that prefers the device libraries beside comgr to those inside it.
    fn installed_device_libraries(&self) -> Option<OsString> {
        let libraries = self.installation.device_libraries(self.compiler().llvm)?;
        Some(joined("--rocm-device-lib-path=", &libraries))
    }

    fn generate(&mut self, action: Action, mut module: File) -> Result<File> {
        if !self.compiler().faults(Phase::BeforeOptimising).is_empty() {
            module = self.print(module, &NO_PASSES)?;
            module = self.repaired(module, Phase::BeforeOptimising)?;
        }
        if !self.skips_second_optimisation {
            module = self.print(module, &[])?;
        }
        let module = self.repaired(module, Phase::AfterOptimising)?;
        let mut options = [self.code_options(), words(&NO_PASSES)].concat();
        options.extend(faults::safe_level(self.compiler().llvm, &options));
        self.act(action, vec![module], options)
    }

    /// The module as LLVM's assembly, optimised unless `options` say otherwise.
    fn print(&mut self, module: File, options: &[&str]) -> Result<File> {
        let options = [
            self.code_options(),
            words(&["-w", "-emit-llvm"]),
            words(options),
        ];
        self.act(Action::GenerateAssembly, vec![module], options.concat())
    }

    fn repaired(&mut self, (_, assembly): File, phase: Phase) -> Result<File> {
        let assembly = self.read_text(assembly)?;
        let circumstances = Circumstances {
            processor: self.build.target.processor(),
            is_final: phase == Phase::AfterOptimising,
        };
        let repaired = faults::repair(&assembly, self.compiler().faults(phase), circumstances);
        self.add(
            FileKind::Bitcode,
            "ll",
            repaired.unwrap_or(assembly).as_bytes(),
        )
    }

    fn act(&mut self, action: Action, inputs: Vec<File>, options: Vec<OsString>) -> Result<File> {
        let (kind, extension) = match action {
            Action::CompileOpenCl { .. } | Action::CompileHip | Action::LinkBitcode => {
                (FileKind::Bitcode, "bc")
            }
            Action::GenerateAssembly => (FileKind::Source, "s"),
            _ => (FileKind::Relocatable, "o"),
        };
        let request = Request {
            action,
            isa_name: self.build.target.isa_name(),
            options,
            folder: self.folder.path().into(),
            inputs,
            output: self.new_name(extension),
            working_directory: env::current_dir().unwrap_or_default().into(),
        };
        if !self.worker.run(&request)? {
            return Err(self.rejection());
        }
        Ok((kind, request.output))
    }

    /// The error for a stage that failed. The log usually says why.
    fn rejection(&self) -> Error {
        let log = match fs::metadata(self.path(LOG_FILE)) {
            Ok(log) if log.len() > 0 => "",
            _ => "error: the compiler rejected its input\n",
        };
        Error::Failed { log: log.into() }
    }

    /// A line marker gives the text its name, which so never has to be a path.
    fn add_source(&mut self, input: &'a Input, language: Language) -> Result<File> {
        let escape = |character: char| match character {
            '"' | '\\' | '?' => format!("\\{character}"),
            _ if character.is_control() => " ".to_owned(),
            _ => character.to_string(),
        };
        let name: String = input.name.chars().map(escape).collect();
        let text = input
            .bytes
            .strip_prefix(BYTE_ORDER_MARK)
            .unwrap_or(&input.bytes);
        let marker = match language {
            Language::Assembly => String::new(),
            Language::OpenClC | Language::Hip => format!("#line 1 \"{name}\"\n"),
        };
        let (kind, file) = self.add(
            FileKind::Source,
            language.extension(),
            &[marker.as_bytes(), text].concat(),
        )?;
        self.source_names.push((file.clone(), &input.name));
        Ok((kind, file))
    }

    fn add(&mut self, kind: FileKind, extension: &str, bytes: &[u8]) -> Result<File> {
        let name = self.new_name(extension);
        self.write(&name, bytes)?;
        Ok((kind, name))
    }

    fn new_name(&mut self, extension: &str) -> PathBuf {
        self.files += 1;
        format!("input{}.{extension}", self.files).into()
    }

    fn write(&self, name: &Path, bytes: &[u8]) -> Result<()> {
        let path = self.path(name);
        let written =
            fs::create_dir_all(path.with_file_name("")).and_then(|()| fs::write(path, bytes));
        written.map_err(failed_to("write a build's input to its temporary folder"))
    }

    fn read(&self, name: impl AsRef<Path>) -> Result<Vec<u8>> {
        fs::read(self.path(name)).map_err(failed_to("read the compiler's output"))
    }

    fn read_text(&self, name: impl AsRef<Path>) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.read(name)?).into_owned())
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(Into::into).collect()
}
