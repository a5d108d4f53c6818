//! The stages of one build: which comgr actions run, on what, with which options.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use object::{Object, ObjectSection, ObjectSymbol};
use tempfile::TempDir;

use crate::build::Format;
use crate::error::{Error, Result, failed_to};
use crate::protocol::{Action, FileKind, LOG_FILE, Request};
use crate::toolchain::{Installation, build_folder, joined};
use crate::worker::Worker;
use crate::{Build, Input, Language, Stage, includes, spir};

const HEADER_FOLDER: &str = "include";
const DEPENDENCY_FILE: &str = "dependencies";
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The optional features of OpenCL C 3.0 that AMD GPUs have, but clang does not enable for them.
const OPENCL_3_FEATURES: [&str; 9] = [
    "__opencl_c_atomic_order_acq_rel",
    "__opencl_c_atomic_order_seq_cst",
    "__opencl_c_atomic_scope_all_devices",
    "__opencl_c_atomic_scope_device",
    "__opencl_c_generic_address_space",
    "__opencl_c_program_scope_global_variables",
    "__opencl_c_read_write_images",
    "__opencl_c_subgroups",
    "__opencl_c_work_group_collective_functions",
];

/// A file in the build's folder.
type File = (FileKind, PathBuf);

pub(crate) struct Pipeline<'a> {
    build: &'a Build,
    worker: Worker,
    folder: TempDir,
    files: usize,
    included: Vec<PathBuf>,
    /// Each source's file here, and the name that the user knows it by.
    source_names: Vec<(PathBuf, &'a str)>,
}

impl<'a> Pipeline<'a> {
    pub(crate) fn new(build: &'a Build, installations: &[Installation]) -> Result<Self> {
        Ok(Self {
            build,
            folder: build_folder()?,
            worker: Worker::acquire(installations)?,
            files: 0,
            included: Vec::new(),
            source_names: Vec::new(),
        })
    }

    pub(crate) fn run(&mut self, stage: Stage) -> Result<Vec<u8>> {
        self.check_target()?;
        for (name, text) in self.build.headers.iter().rev() {
            self.write(&Path::new(HEADER_FOLDER).join(name), text)?;
        }
        let (mut modules, mut objects) = (Vec::new(), Vec::new());
        for input in &self.build.inputs {
            match self.first_stage(input)? {
                object @ (FileKind::Relocatable, _) => objects.push(object),
                module => modules.push(module),
            }
        }
        let module = match modules.as_slice() {
            [] => None,
            [(FileKind::Bitcode, _)] => modules.pop(),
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
        fs::read(self.path(output)).map_err(failed_to("read the compiler's output"))
    }

    /// The folders on disk that `#include` searches, in order.
    pub(crate) fn search_path(&self) -> Vec<PathBuf> {
        let folders = self
            .build
            .options
            .include_folders
            .iter()
            .map(String::as_str);
        folders.chain(["."]).map(PathBuf::from).collect()
    }

    /// The user's files on disk that the build has read.
    pub(crate) fn included_files(&self) -> Vec<PathBuf> {
        let compilers = self.worker.installation.clang_headers();
        let is_users = |file: &&PathBuf| {
            !file.starts_with(self.folder.path())
                && !compilers.iter().any(|folder| file.starts_with(folder))
        };
        self.included.iter().filter(is_users).cloned().collect()
    }

    /// Gives the worker back, and returns the log without the build folder's name.
    pub(crate) fn finish(self) -> String {
        let log = fs::read(self.path(LOG_FILE)).unwrap_or_default();
        let (folder, headers) = (self.path("comgr-"), self.path(HEADER_FOLDER).join(""));
        let log = String::from_utf8_lossy(&log).replace(&*headers.to_string_lossy(), "");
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

    fn check_target(&self) -> Result<()> {
        let processor = self.build.target.processor();
        let name = ironstone_code_object::TargetId::from(processor).isa_name();
        if self.worker.compiler.isa_names.contains(&name) {
            return Ok(());
        }
        let (major, minor) = self.worker.compiler.version;
        Err(Error::Unavailable(format!(
            "{} (comgr {major}.{minor}) cannot build for {processor}; a newer ROCm can",
            self.worker.installation.comgr.display()
        )))
    }

    /// Brings one input to bitcode or an object.
    fn first_stage(&mut self, input: &'a Input) -> Result<File> {
        match input.format {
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
            Format::Archive => self.add(FileKind::Archive, "a", &input.bytes),
            Format::Relocatable => self.add(FileKind::Relocatable, "o", &input.bytes),
            Format::Source(Language::Assembly) => {
                let source = self.add_source(input, Language::Assembly)?;
                self.act(Action::Assemble, vec![source], self.code_options())
            }
            Format::Source(Language::OpenClC) => {
                let (action, options) = self.opencl_options();
                let source = self.add_source(input, Language::OpenClC)?;
                self.compile(action, source, options)
            }
            Format::Source(Language::Hip) => {
                let options = self.hip_options()?;
                let source = self.add_source(input, Language::Hip)?;
                self.compile(Action::CompileHip, source, options)
            }
        }
    }

    /// The OpenCL action is the one that links the built-in functions, whatever it is given.
    fn compile_spir(&mut self, bitcode: PathBuf) -> Result<File> {
        let text = spir::retarget(&self.path(bitcode))?;
        let source = self.add(FileKind::Source, "ll", text.as_bytes())?;
        let mut options = words(&["-x", "ir", "-Wno-override-module"]);
        // For IR input, clang links the device libraries before optimising, or not at all.
        options.extend(words(&["-Xclang", "-mno-link-builtin-bitcode-postopt"]));
        options.extend(self.code_options());
        options.extend(self.build.options.front_end.iter().map(Into::into));
        let action = Action::CompileOpenCl {
            version_2: true,
            builtin_header: false,
        };
        let (_, module) = self.act(action, vec![source], options.clone())?;
        // Optimising brings in more calls, such as printf's, so the libraries are linked again.
        self.act(action, vec![(FileKind::Source, module)], options)
    }

    fn opencl_options(&self) -> (Action, Vec<OsString>) {
        let version = self
            .build
            .options
            .opencl_version
            .as_deref()
            .unwrap_or("CL1.2");
        let mut options = words(&[&format!("-cl-std={version}"), "-D__OPENCL_VERSION__=300"]);
        let limited = self.build.opencl_features.as_ref();
        let (start, features): (_, Vec<&str>) = match limited {
            Some(features) => ("-all", features.iter().map(String::as_str).collect()),
            None => ("+__opencl_c_images", OPENCL_3_FEATURES.into()),
        };
        let enabled: String = features.iter().flat_map(|name| [",+", name]).collect();
        options.extend(words(&["-Xclang", &format!("-cl-ext={start}{enabled}")]));
        if limited.is_none() || features.contains(&"__opencl_c_images") {
            options.push("-D__IMAGE_SUPPORT__=1".into());
        }
        if matches!(version, "CL3.0" | "CLC++2021") {
            // Some exist only as macros, which clang's header defines only for SPIR.
            let macros = features
                .iter()
                .filter(|name| name.starts_with("__opencl_c_"));
            options.extend(macros.map(|name| format!("-D{name}=1").into()));
        }
        // comgr's precompiled header is broken in some builds, and slower than these flags.
        let headers = self.worker.installation.clang_headers();
        if let Some(headers) = &headers {
            options.extend(words(&["-Xclang", "-finclude-default-header"]));
            options.extend(words(&["-Xclang", "-fdeclare-opencl-builtins"]));
            options.push(joined("-isystem", headers));
        }
        let action = Action::CompileOpenCl {
            version_2: !version.starts_with("CL1"),
            builtin_header: headers.is_none(),
        };
        (action, options)
    }

    fn hip_options(&self) -> Result<Vec<OsString>> {
        let (header, version) = hiprtc_header(&self.worker.installation.hiprtc_builtins()?)?;
        self.write(Path::new("hip/hiprtc_runtime.h"), &header)?;
        // That header holds all of these.
        for name in [
            "hip_runtime.h",
            "hip_fp16.h",
            "hip_cooperative_groups.h",
            "hip_vector_types.h",
        ] {
            self.write(&Path::new("hip/hip").join(name), b"")?;
        }
        let mut options = words(&[
            "-D__HIPCC_RTC__",
            "-D__HIP_PLATFORM_AMD__",
            "-std=c++17",
            "-nogpuinc",
        ]);
        options.extend(words(&["-Wno-gnu-line-marker", "-Wno-missing-prototypes"]));
        options.push(format!("--hip-version={version}").into());
        for (part, number) in ["MAJOR", "MINOR", "PATCH"]
            .into_iter()
            .zip(version.split('.'))
        {
            options.push(format!("-DHIP_VERSION_{part}={number}").into());
        }
        options.extend(["-include".into(), self.path("hip/hiprtc_runtime.h").into()]);
        options.push(joined("-I", &self.path("hip")));
        Ok(options)
    }

    fn compile(&mut self, action: Action, source: File, language: Vec<OsString>) -> Result<File> {
        let headers = self.path(HEADER_FOLDER);
        let mut options = vec![
            joined("-I", &headers),
            joined("-ffile-prefix-map=", &headers.join("=")),
        ];
        options.extend(language);
        options.extend(self.search_path().iter().map(|folder| joined("-I", folder)));
        options.extend(self.code_options());
        options.extend(self.build.options.front_end.iter().map(Into::into));
        options.extend([
            "-MD".into(),
            "-MF".into(),
            self.path(DEPENDENCY_FILE).into(),
        ]);
        let module = self.act(action, vec![source], options)?;
        let rule = fs::read(self.path(DEPENDENCY_FILE))
            .map_err(failed_to("read the list of included files"))?;
        self.included
            .extend(includes::parse_rule(&String::from_utf8_lossy(&rule)));
        Ok(module)
    }

    fn code_options(&self) -> Vec<OsString> {
        let options = &self.build.options;
        // Unless the version is stated, some drivers link HIP with the device library for v4 and
        // then emit v5, whose hidden arguments lie elsewhere.
        let version = if self.worker.compiler.version >= (2, 6) {
            5
        } else {
            4
        };
        let version = format!("-mcode-object-version={version}");
        let mut all = words(&["-O3", &version, "-Wno-unused-command-line-argument"]);
        all.extend(options.code.iter().chain(&options.warnings).map(Into::into));
        all
    }

    fn generate(&mut self, action: Action, module: File) -> Result<File> {
        self.act(action, vec![module], self.code_options())
    }

    fn act(&mut self, action: Action, inputs: Vec<File>, options: Vec<OsString>) -> Result<File> {
        let (kind, extension) = match action {
            Action::CompileOpenCl { .. } | Action::CompileHip | Action::LinkBitcode => {
                (FileKind::Bitcode, "bc")
            }
            Action::GenerateAssembly => (FileKind::Source, "s"),
            Action::GenerateRelocatable | Action::Assemble | Action::LinkExecutable => {
                (FileKind::Relocatable, "o")
            }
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
            let silent = !fs::metadata(self.path(LOG_FILE)).is_ok_and(|log| log.len() > 0);
            let log = if silent {
                "error: the compiler rejected its input\n"
            } else {
                ""
            };
            return Err(Error::Failed {
                log: log.to_owned(),
            });
        }
        Ok((kind, request.output))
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

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }
}

fn words(words: &[&str]) -> Vec<OsString> {
    words.iter().map(Into::into).collect()
}

/// The header in `libhiprtc-builtins`, read without loading it, and the HIP version in its name.
fn hiprtc_header(library: &Path) -> Result<(Vec<u8>, String)> {
    let library = fs::canonicalize(library).map_err(failed_to("find libhiprtc-builtins"))?;
    let bytes = fs::read(&library).map_err(failed_to("read libhiprtc-builtins"))?;
    let read = || {
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*bytes).ok()?;
        let data = |name: &str, size: u64| {
            let symbol = file
                .dynamic_symbols()
                .find(|symbol| symbol.name() == Ok(name))?;
            let section = file.section_by_index(symbol.section_index()?).ok()?;
            section.data_range(symbol.address(), size).ok()?
        };
        let size = u32::from_le_bytes(data("__hipRTC_header_size", 4)?.try_into().ok()?);
        let header = data("__hipRTC_header", size.into())?;
        let (_, version) = library.to_str()?.rsplit_once(".so.")?;
        Some((header.to_vec(), version.split('-').next()?.to_owned()))
    };
    read().ok_or_else(|| Error::Unavailable(format!("{} holds no HIP header", library.display())))
}
