//! HIP source to bitcode: as hipRTC takes it, or as part of a whole program.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol};

use super::{File, Pipeline, words};
use crate::Language;
use crate::build::Format;
use crate::error::{Error, Result, failed_to};
use crate::toolchain::{self, joined};
use crate::worker::protocol::{Action, FileKind, LOG_FILE};

impl Pipeline<'_> {
    /// hipRTC's header is three times as quick to read as the real ones, so it is tried first.
    pub(super) fn compile_hip(&mut self, source: File) -> Result<File> {
        let earlier_log = fs::read(self.path(LOG_FILE)).unwrap_or_default();
        let options = self.hiprtc_options();
        let module =
            options.and_then(|options| self.compile(Action::CompileHip, source.clone(), options));
        if module.is_ok() || !self.build.host_code {
            return module;
        }
        let Some(headers) = self.installation.hip_headers() else {
            return module;
        };
        self.write(Path::new(LOG_FILE), &earlier_log)?;
        self.compile_with_clang(source, &headers)
    }

    pub(super) fn preprocess_hip(&mut self) -> Result<Vec<u8>> {
        let source = match &self.build.inputs[..] {
            [input] if input.format == Format::Source(Language::Hip) => {
                self.add_source(input, Language::Hip)
            }
            _ => Err(Error::InvalidInput(
                "only one HIP source can be preprocessed".into(),
            )),
        }?;
        // comgr's own action for this takes the GPU for HIP's host.
        let mut options = self.hiprtc_options()?;
        options.extend(words(&["-Xclang", "-E"]));
        let (_, text) = self.compile(Action::CompileHip, source, options)?;
        self.read(text)
    }

    /// Only clang's own driver finds the C++ library that host code includes.
    fn compile_with_clang(&mut self, (_, source): File, headers: &Path) -> Result<File> {
        let installation = &self.installation;
        let mut clang = toolchain::command(installation.tool("clang++")?);
        let mut language = words(&["-x", "hip", "-std=c++17", "--cuda-device-only"]);
        language.extend(words(&["--no-gpu-bundle-output", "-emit-llvm", "-c"]));
        language.extend(words(&[
            "-D__HIP_PLATFORM_AMD__",
            "-include",
            "hip/hip_runtime.h",
        ]));
        language.push(format!("--offload-arch={}", self.build.target).into());
        language.push(format!("--hip-version={}", header_version(headers)).into());
        language.push(joined("--rocm-path=", &headers.with_file_name("")));
        language.push(joined(
            "--rocm-device-lib-path=",
            &installation.device_libraries()?,
        ));
        let module = self.new_name("bc");
        let log = fs::File::options().append(true).open(self.path(LOG_FILE));
        clang
            .args(self.front_end_options(language))
            .arg(self.path(source))
            .arg("-o")
            .arg(self.path(&module))
            .env("TMPDIR", self.folder.path())
            .stderr(log.map_err(failed_to("open the build's log"))?);
        // The file is the sign of success, since the application may have reaped the process.
        let _ = clang.spawn().map_err(failed_to("start clang"))?.wait();
        if !self.path(&module).exists() {
            return Err(self.rejection());
        }
        self.note_included_files()?;
        Ok((FileKind::Bitcode, module))
    }

    fn hiprtc_options(&self) -> Result<Vec<OsString>> {
        let (header, version) = hiprtc_header(&self.installation.hiprtc_builtins()?)?;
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
}

/// The version that HIP's headers state. Clang includes its own HIP headers only if it knows one.
fn header_version(headers: &Path) -> String {
    let text = fs::read_to_string(headers.join("hip/hip_version.h")).unwrap_or_default();
    let number = |part| {
        let (_, rest) = text.split_once(&format!("#define HIP_VERSION_{part} "))?;
        rest.split_whitespace().next()
    };
    let numbers = ["MAJOR", "MINOR", "PATCH"].map(|part| number(part).unwrap_or("0"));
    numbers.join(".")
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
