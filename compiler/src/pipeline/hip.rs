//! HIP source to bitcode: as hipRTC takes it, or as part of a whole program.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use object::{Object, ObjectSection, ObjectSymbol};

use super::{File, Pipeline, words};
use crate::Language;
use crate::build::Format;
use crate::error::{Error, Result, failed_to};
use crate::toolchain::joined;
use crate::worker::protocol::{Action, LOG_FILE};

/// The built-in header for a compiler that has HIP's headers beside it and no `libhiprtc-builtins`.
const BUILTIN_HEADER: &str = include_str!("hiprtc_runtime.h");

/// What HIP 6's built-in header defines, and the standard library defines otherwise.
const STANDARD_NAMES: [&str; 5] = ["std", "int32_t", "int64_t", "uint32_t", "uint64_t"];

/// HIP's headers that the built-in one holds.
const HELD_HEADERS: [&str; 4] = [
    "hip_runtime.h",
    "hip_fp16.h",
    "hip_cooperative_groups.h",
    "hip_vector_types.h",
];

/// HIP's headers that it does not hold, and that use its [`STANDARD_NAMES`].
const FURTHER_HEADERS: [&str; 2] = ["hip_bf16.h", "hip_fp8.h"];

/// What they use and, under hipRTC, do not include.
const LIMITS: &str = "#if __has_include(<limits.h>)\n#include <limits.h>\n#endif\n";

/// HIP's headers that declare only the host's functions, which hipRTC source cannot call.
const HOST_HEADERS: [&str; 2] = ["hip_runtime_api.h", "hip_ext.h"];

/// What HIP source is compiled with.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Headers {
    /// hipRTC's built-in header as on ROCm 6, where it stands in for parts of the standard library.
    Builtin,
    /// The same as on ROCm 7, where it leaves their names to the library or the program.
    BuiltinApart,
    /// HIP's and C++'s ordinary headers, which take three times as long to read.
    Ordinary,
}

impl Pipeline<'_> {
    /// Tries each kind of headers in turn. If all fail, the log is of the one that suited best.
    pub(super) fn compile_hip(&mut self, source: File) -> Result<File> {
        let earlier_log = self.read(LOG_FILE).unwrap_or_default();
        let mut failures = Vec::new();
        for &headers in self.header_choices() {
            self.write(Path::new(LOG_FILE), &earlier_log)?;
            let built = self.hip_options(headers).and_then(|mut options| {
                options.extend(self.skips_second_optimisation.then(|| "-S".into()));
                self.compile(Action::CompileHip, source.clone(), options)
            });
            match built {
                Ok(module) => return Ok(module),
                Err(error) => failures.push((error, self.read_text(LOG_FILE)?)),
            }
        }
        let errors = |(error, log): &(Error, String)| {
            let has_run = matches!(error, Error::Failed { .. });
            (!has_run, log.matches("error: ").count())
        };
        let best = failures.into_iter().min_by_key(errors);
        let (error, log) = best.unwrap_or_else(|| (self.rejection(), String::new()));
        self.write(Path::new(LOG_FILE), log.as_bytes())?;
        Err(error)
    }

    fn header_choices(&self) -> &'static [Headers] {
        match (
            self.build.options.omits_builtin_header,
            self.build.host_code,
        ) {
            (true, _) => &[Headers::Ordinary],
            (false, true) => &[Headers::Builtin, Headers::Ordinary],
            (false, false) => &[Headers::Builtin, Headers::BuiltinApart],
        }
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
        let mut options = self.hip_options(self.header_choices()[0])?;
        options.extend(words(&["-Xclang", "-E"]));
        let (_, text) = self.compile(Action::CompileHip, source, options)?;
        self.read(text)
    }

    fn hip_options(&self, headers: Headers) -> Result<Vec<OsString>> {
        let installed = self.installation.hip_headers();
        let mut options = words(&["-D__HIP_PLATFORM_AMD__", "-std=c++17"]);
        let version = match headers {
            Headers::Ordinary => {
                let folder = installed.as_deref().ok_or_else(|| {
                    Error::Unavailable(format!("{} has no HIP headers beside it", self.compiler()))
                })?;
                if !self.build.options.omits_builtin_header {
                    options.extend(words(&["-include", "hip/hip_runtime.h"]));
                }
                header_version(folder)
            }
            _ => self.add_builtin_header(headers, installed.as_deref(), &mut options)?,
        };
        options.push(format!("--hip-version={version}").into());
        // The system's own folder must keep its place, behind the C++ library's.
        let installed = installed.filter(|folder| folder != Path::new("/usr/include"));
        options.extend(installed.map(|folder| joined("-isystem", &folder)));
        // comgr has none of clang's headers but OpenCL's.
        let clangs = self.installation.clang_headers(self.compiler().llvm);
        if let Some(clangs) = clangs.filter(|_| self.compiler().comgr.is_some()) {
            options.push(joined("-resource-dir=", &clangs.with_file_name("")));
        }
        Ok(options)
    }

    /// Gives its HIP version.
    fn add_builtin_header(
        &self,
        headers: Headers,
        installed: Option<&Path>,
        options: &mut Vec<OsString>,
    ) -> Result<String> {
        let (builtin, version) = match installed.filter(|_| self.compiler().comgr.is_none()) {
            Some(installed) => (BUILTIN_HEADER.into(), header_version(installed)),
            None => hiprtc_header(&self.installation.hiprtc_builtins()?)?,
        };
        let renamed = match headers {
            Headers::BuiltinApart => &STANDARD_NAMES[..],
            _ => &[],
        };
        let add = |name: &str, text: &[u8]| self.write(&Path::new("hip").join(name), text);
        add("hiprtc_runtime.h", &builtin)?;
        add(
            "prelude.h",
            &with_private_names("include <hiprtc_runtime.h>", renamed),
        )?;
        for name in HELD_HEADERS {
            // Ironstone's own header is made of them.
            if self.compiler().comgr.is_some() {
                add(&format!("hip/{name}"), b"")?;
            }
        }
        for name in FURTHER_HEADERS {
            let text = with_private_names(&format!("include_next <hip/{name}>"), renamed);
            add(&format!("hip/{name}"), &[LIMITS.as_bytes(), &text].concat())?;
        }
        for name in HOST_HEADERS {
            add(&format!("hip/{name}"), b"")?;
        }
        options.extend(words(&["-D__HIPCC_RTC__", "-nogpuinc"]));
        // The standard library's templates, such as `std::declval`, do not say `__device__`.
        if headers == Headers::BuiltinApart && self.compiler().llvm >= 18 {
            options.push("-foffload-implicit-host-device-templates".into());
        }
        options.extend(words(&["-Wno-gnu-line-marker", "-Wno-missing-prototypes"]));
        let numbers = ["MAJOR", "MINOR", "PATCH"].iter().zip(version.split('.'));
        options.extend(numbers.map(|(part, it)| format!("-DHIP_VERSION_{part}={it}").into()));
        options.extend(["-include".into(), self.path("hip/prelude.h").into()]);
        options.push(joined("-isystem", &self.path("hip")));
        Ok(version)
    }
}

/// A header that runs an including `directive` with other names in place of `names`.
fn with_private_names(directive: &str, names: &[&str]) -> Vec<u8> {
    let mut lines = vec!["#pragma clang system_header".to_owned()];
    for name in names {
        lines.push(format!("#pragma push_macro(\"{name}\")\n#undef {name}"));
        lines.push(format!("#define {name} __hiprtc_{name}"));
    }
    lines.push(format!("#{directive}"));
    lines.extend(
        names
            .iter()
            .map(|name| format!("#pragma pop_macro(\"{name}\")")),
    );
    (lines.join("\n") + "\n").into_bytes()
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
