//! From hipcc's command line to clang's.

use std::env;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use anyhow::{Context, Result};

/// Options whose value is the next word, which is then no input file.
const WITH_VALUE: &[&str] = &[
    "-o",
    "-I",
    "-D",
    "-U",
    "-L",
    "-l",
    "-B",
    "-T",
    "-u",
    "-z",
    "-x",
    "-MF",
    "-MT",
    "-MQ",
    "-MJ",
    "-include",
    "-imacros",
    "-isystem",
    "-iquote",
    "-idirafter",
    "-isysroot",
    "-include-pch",
    "-mllvm",
    "-target",
    "--sysroot",
    "--param",
    "-Xclang",
    "-Xlinker",
    "-Xassembler",
    "-Xpreprocessor",
    "-Xarch_host",
    "-Xarch_device",
    "-Xoffload-linker",
];

/// Options after which there is no host link.
const BEFORE_LINK: &[&str] = &[
    "-c",
    "-S",
    "-E",
    "-M",
    "-MM",
    "-fsyntax-only",
    "--cuda-device-only",
    "--offload-device-only",
    "--emit-static-lib",
    "-r",
];

/// Whose command line it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Driver {
    /// C++ files are HIP, builds are optimised, and there are a few more options.
    Hipcc,
    /// Clang's own, as CMake expects.
    Clang,
}

#[derive(Debug, Default)]
pub struct Invocation {
    pub words: Vec<OsString>,
    /// There may be device code, and no GPU is named or one is `native`.
    pub needs_isa: bool,
    pub links: bool,
    pub links_opencl: bool,
}

impl Invocation {
    pub fn new(driver: Driver, arguments: &[OsString]) -> Result<Self> {
        if driver == Driver::Clang {
            return Ok(Self::translate(driver, arguments, None));
        }
        let isas = env::var("HCC_AMDGPU_TARGET").ok();
        let isas = isas.as_deref().filter(|isas| !isas.is_empty());
        let plain = Self::translate(driver, arguments, isas);
        let mut arguments = arguments.to_vec();
        if plain.words.iter().any(|word| word == "-x") {
            arguments.extend(words_in("HIPCC_COMPILE_FLAGS_APPEND")?);
        }
        if plain.links {
            arguments.extend(words_in("HIPCC_LINK_FLAGS_APPEND")?);
        }
        Ok(Self::translate(driver, &arguments, isas))
    }

    fn translate(driver: Driver, arguments: &[OsString], default_isas: Option<&str>) -> Self {
        let is_hipcc = driver == Driver::Hipcc;
        let (mut words, mut isas) = (Vec::<OsString>::new(), Vec::new());
        let (mut has_input, mut has_device_code, mut links_opencl) = (false, false, false);
        let (mut stops_early, mut has_level, mut language_is_stated) = (false, false, false);
        // What was last stated here, and not by the user.
        let mut language = "none";
        let mut arguments = arguments.iter();
        while let Some(word) = arguments.next() {
            let text = word.to_string_lossy();
            let value = WITH_VALUE
                .contains(&&*text)
                .then(|| arguments.next())
                .flatten();
            // `-x hip` and `-xhip` mean the same.
            let whole = format!(
                "{text}{}",
                value
                    .map(|value| value.to_string_lossy())
                    .unwrap_or_default()
            );
            let after = |prefixes: &[&str]| {
                prefixes
                    .iter()
                    .find_map(|&prefix| whole.strip_prefix(prefix))
            };

            if let Some(list) = after(&["--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch="])
            {
                isas.extend(list.split(',').map(str::to_owned));
                continue;
            } else if let Some(stated) = after(&["-x"]) {
                (language_is_stated, language) = (stated != "none", "none");
                has_device_code |= stated == "hip";
            } else if is_hipcc && whole == "--genco" {
                stops_early = true;
                words.push("--cuda-device-only".into());
                continue;
            } else if is_hipcc && ["-use_fast_math", "--use_fast_math"].contains(&&*whole) {
                words.push("-DHIP_FAST_MATH".into());
                continue;
            } else if ["-fgpu-rdc", "--hip-link"].contains(&&*whole) || whole.starts_with('@') {
                has_device_code = true;
                has_input |= whole.starts_with('@');
            } else if whole == "-" || !whole.starts_with('-') {
                has_input = true;
                let wanted = language_of(Path::new(word), driver);
                if !language_is_stated && wanted != language {
                    words.extend(["-x".into(), wanted.into()]);
                    language = wanted;
                }
                has_device_code |= language == "hip";
            }
            stops_early |= BEFORE_LINK.contains(&&*whole);
            has_level |= whole.starts_with("-O");
            links_opencl |= whole == "-lOpenCL";
            words.extend([word].into_iter().chain(value).cloned());
        }

        let links = has_input && !stops_early;
        let mut first = Vec::new();
        if is_hipcc && has_device_code && !has_level {
            first.push("-O3".to_owned());
        }
        if links && words.iter().any(|word| word == "-fgpu-rdc") {
            first.push("--hip-link".to_owned());
        }
        if isas.is_empty() {
            isas.extend(
                default_isas
                    .unwrap_or("native")
                    .split(',')
                    .map(str::to_owned),
            );
        }
        // Without HIP code, clang would take these as a request for OpenMP offloading.
        isas.retain(|_| has_device_code);
        let native = isas.extract_if(.., |isa| isa == "native").count();
        first.extend(isas.iter().map(|isa| format!("--offload-arch={isa}")));
        Self {
            words: first.into_iter().map(Into::into).chain(words).collect(),
            needs_isa: native > 0,
            links,
            links_opencl,
        }
    }
}

/// The value of `-x` for a file; `none` leaves it to clang.
fn language_of(file: &Path, driver: Driver) -> &'static str {
    match (file.extension().and_then(|name| name.to_str()), driver) {
        (Some("hip"), _) | (Some("cu" | "cuh" | "cpp" | "cxx" | "cc" | "C"), Driver::Hipcc) => {
            "hip"
        }
        (Some("c"), Driver::Hipcc) => "c",
        _ => "none",
    }
}

/// The variable's value, split as a shell would.
fn words_in(variable: &str) -> Result<impl Iterator<Item = OsString> + use<>> {
    let value = env::var_os(variable).unwrap_or_default();
    let words = shlex::bytes::split(value.as_encoded_bytes());
    let words = words.with_context(|| format!("{variable} has a quote that is never closed"))?;
    Ok(words.into_iter().map(OsString::from_vec))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Clang's words, then `ISA` if the device's is needed and `LINK` if the libraries are.
    fn translate(driver: Driver, line: &str) -> String {
        let arguments: Vec<_> = line.split(' ').map(OsString::from).collect();
        let invocation = Invocation::translate(driver, &arguments, None);
        let words = invocation.words.iter().map(|word| word.to_str().unwrap());
        let isa = invocation.needs_isa.then_some("ISA");
        let link = invocation.links.then_some("LINK");
        Vec::from_iter(words.chain(isa).chain(link)).join(" ")
    }

    #[test]
    fn hipcc_lines_become_clang_lines() {
        for (hipcc, clang) in [
            (
                "a.cpp b.cu c.c d.o -o e.cpp",
                "-O3 -x hip a.cpp b.cu -x c c.c -x none d.o -o e.cpp ISA LINK",
            ),
            (
                "-x c++ -c a.cpp -include b.cu",
                "-x c++ -c a.cpp -include b.cu",
            ),
            (
                "-xhip -O0 a.txt -x none b.o",
                "-xhip -O0 a.txt -x none b.o ISA LINK",
            ),
            (
                "--genco a.hip --amdgpu-target=gfx900,native",
                "-O3 --offload-arch=gfx900 --cuda-device-only -x hip a.hip ISA",
            ),
            (
                "-fgpu-rdc a.o -O1 --offload-arch=gfx90a",
                "--hip-link --offload-arch=gfx90a -fgpu-rdc a.o -O1 LINK",
            ),
            (
                "a.o --offload-arch=gfx90a -Xlinker -S",
                "a.o -Xlinker -S LINK",
            ),
            ("--version", "--version"),
        ] {
            assert_eq!(translate(Driver::Hipcc, hipcc), clang);
        }
        assert_eq!(translate(Driver::Clang, "a.cpp"), "a.cpp LINK");
        assert_eq!(translate(Driver::Clang, "-c a.hip"), "-c -x hip a.hip ISA");
    }
}
