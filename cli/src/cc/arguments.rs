//! From hipcc's command line to clang's.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result, bail};

use super::device_link;

/// Options whose value is the next word, which is then no input file. So is that of any `-X…`.
const WITH_VALUE: &[&str] = &[
    "-o",
    "-I",
    "-D",
    "-U",
    "-L",
    "-l",
    "-B",
    "-T",
    "-e",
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
    "-iprefix",
    "-include-pch",
    "-mllvm",
    "-resource-dir",
    "-rpath",
    "-target",
    "--config",
    "--include",
    "--output",
    "--sysroot",
    "--param",
];

/// The starts of options that only hipcc and AMD's clang know, and that change no result.
const DROPPED: &[&str] = &["--hipcc", "-parallel-jobs=", "-use-sharedlib"];

/// hipcc's own choice.
const INLINING: [&str; 4] = [
    "-mllvm",
    "-amdgpu-early-inline-all=true",
    "-mllvm",
    "-amdgpu-function-calls=false",
];

/// Options that name a part of ROCm. Makefiles give them whether or not it is installed.
const ROCM_FOLDERS: &[&str] = &[
    "--rocm-path=",
    "--hip-path=",
    "--rocm-device-lib-path=",
    "--hip-device-lib-path=",
];

/// A longer response file is left to clang, as it may not fit on a command line.
const MAX_RESPONSE_BYTES: usize = 1 << 18;

/// Response files that lie deeper in each other are left to clang, which reports a cycle.
const MAX_RESPONSE_DEPTH: u32 = 3;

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
    /// C++ files are HIP, host code is optimised too, and a few variables apply.
    Hipcc,
    /// Clang's own, as CMake expects.
    Clang,
}

#[derive(Debug, Default)]
pub struct Invocation {
    /// Options that go before the words, and that some steps of a build have no use for.
    pub defaults: Vec<&'static str>,
    pub words: Vec<OsString>,
    /// Those of the words that are options, each joined to its value.
    pub options: Vec<String>,
    /// There may be device code, and no GPU is named or one is `native`.
    pub needs_isa: bool,
    /// It links for the host.
    pub links: bool,
    compiles: bool,
    /// The last word is an option that needs a value.
    is_cut_short: bool,
}

impl Invocation {
    pub fn new(driver: Driver, arguments: &[OsString]) -> Result<Self> {
        let mut arguments = expand(arguments, MAX_RESPONSE_DEPTH);
        let isas = env::var("HCC_AMDGPU_TARGET").ok();
        let isas = (isas.as_deref()).filter(|isas| !isas.is_empty() && driver == Driver::Hipcc);
        let plain = Self::translate(driver, &arguments, isas);
        if let Some(last) = arguments.last().filter(|_| plain.is_cut_short) {
            bail!("`{}` needs a value", last.display());
        }
        if driver == Driver::Clang {
            return Ok(plain);
        }
        if plain.compiles {
            arguments.extend(words_in("HIPCC_COMPILE_FLAGS_APPEND")?);
        }
        if plain.links {
            arguments.extend(words_in("HIPCC_LINK_FLAGS_APPEND")?);
        }
        Ok(Self::translate(driver, &arguments, isas))
    }

    pub fn has_option(&self, start: &str) -> bool {
        self.options.iter().any(|option| option.starts_with(start))
    }

    fn translate(driver: Driver, arguments: &[OsString], default_isas: Option<&str>) -> Self {
        let (mut this, mut isas) = (Self::default(), Vec::new());
        let (mut has_input, mut has_device_code, mut language_is_stated) = (false, false, false);
        // What was last stated here, and not by the user.
        let mut language = "none";
        let keeps_calls = arguments.iter().any(|word| word == "--hipcc-func-supp");
        let mut arguments = arguments.iter();
        while let Some(word) = arguments.next() {
            let text = word.to_string_lossy();
            // Options of Ironstone's own follow the user's.
            if text == "--" {
                continue;
            }
            if text == "-" || !text.starts_with('-') {
                let wanted = language_of(Path::new(word), driver);
                let is_response = text.starts_with('@');
                if !language_is_stated && !is_response && wanted != language {
                    this.words.extend(["-x".into(), wanted.into()]);
                    language = wanted;
                }
                has_input = true;
                has_device_code |= language == "hip" || is_response;
                this.compiles |= language != "none" || language_is_stated;
                this.words.push(word.clone());
                continue;
            }
            let takes_value = WITH_VALUE.contains(&&*text) || text.starts_with("-X");
            let value = takes_value.then(|| arguments.next()).flatten();
            this.is_cut_short = takes_value && value.is_none();
            // `-x hip` and `-xhip` mean the same.
            let whole = text + value.map(|it| it.to_string_lossy()).unwrap_or_default();
            let after = |starts: &[&str]| starts.iter().find_map(|&it| whole.strip_prefix(it));

            if let Some(list) = after(&["--offload-arch=", "--amdgpu-target=", "--cuda-gpu-arch="])
            {
                isas.extend(
                    list.split(',')
                        .filter(|isa| !isa.is_empty())
                        .map(str::to_owned),
                );
            } else if let Some(option) = in_clangs_terms(&whole) {
                this.words.push(option.clone().into());
                this.options.push(option);
            } else if after(DROPPED).is_none()
                && after(ROCM_FOLDERS).is_none_or(|folder| Path::new(folder).exists())
            {
                if let Some(stated) = after(&["-x"]) {
                    (language_is_stated, language) = (stated != "none", "none");
                }
                has_input |= after(&["-l", "-Wl,"]).is_some();
                has_device_code |= ["-xhip", "-fgpu-rdc", "--hip-link"].contains(&&*whole);
                this.words.extend([word].into_iter().chain(value).cloned());
                this.options.push(whole.into_owned());
            }
        }

        let stops_early = this.options.iter().any(|it| BEFORE_LINK.contains(&&**it));
        let is_for_a_gpu = this.has_option("-targetamdgcn") || this.has_option("--target=amdgcn");
        this.links = has_input && !stops_early && !is_for_a_gpu;
        let mut first = Vec::new();
        if has_device_code {
            let level = this.options.iter().rfind(|option| option.starts_with("-O"));
            this.defaults.extend(optimisation(driver, level));
            if level.is_none_or(|level| level != "-O0") && !keeps_calls {
                this.defaults.extend(INLINING);
            }
        }
        let joins_objects = |option: &String| option == "--emit-static-lib" || option == "-r";
        if (this.links || this.options.iter().any(joins_objects)) && this.has_option("-fgpu-rdc") {
            first.push("--hip-link".to_owned());
            device_link::name_archives(&mut this.words, &this.options);
            if isas.is_empty() && default_isas.is_none() {
                isas = device_link::held_isas(&this.words);
            }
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
        this.needs_isa = isas.extract_if(.., |isa| isa == "native").count() > 0;
        first.extend(isas.iter().map(|isa| format!("--offload-arch={isa}")));
        this.words.splice(..0, first.into_iter().map(Into::into));
        this
    }
}

/// What stands for a missing `level`. CMake gives none by default, and kernels then crawl.
fn optimisation(driver: Driver, level: Option<&String>) -> &'static [&'static str] {
    match (level, driver) {
        (Some(_), _) => &[],
        (None, Driver::Hipcc) => &["-O3"],
        (None, Driver::Clang) => &["-Xarch_device", "-O3"],
    }
}

/// `None` unless the option is hipcc's own. Both drivers take these, since Makefiles give them to
/// `HIPCXX`, which `ironstone env` sets for CMake.
fn in_clangs_terms(option: &str) -> Option<String> {
    match option {
        "--genco" => Some("--cuda-device-only".into()),
        "-use_fast_math" | "--use_fast_math" => Some("-DHIP_FAST_MATH".into()),
        _ => {
            let version = option.strip_prefix("--amdhsa-code-object-version=")?;
            Some(format!("-mcode-object-version={version}"))
        }
    }
}

fn expand(words: &[OsString], depth: u32) -> Vec<OsString> {
    let expanded = |word: &OsString| Some(expand(&response(word)?, depth.checked_sub(1)?));
    (words.iter())
        .flat_map(|word| expanded(word).unwrap_or_else(|| vec![word.clone()]))
        .collect()
}

/// The words that `@FILE` stands for, since they may name sources and GPUs.
fn response(word: &OsString) -> Option<Vec<OsString>> {
    let text = fs::read_to_string(OsStr::from_bytes(word.as_bytes().strip_prefix(b"@")?)).ok()?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let words = shlex::split(&text).filter(|_| text.len() <= MAX_RESPONSE_BYTES)?;
    Some(words.into_iter().map(Into::into).collect())
}

/// The value of `-x` for a file; `none` leaves it to clang.
fn language_of(file: &Path, driver: Driver) -> &'static str {
    let extension = file.extension().unwrap_or_default().to_string_lossy();
    match (&*extension.to_ascii_lowercase(), driver) {
        ("hip", _) | ("cu" | "cuh" | "cpp" | "cxx" | "cc", Driver::Hipcc) => "hip",
        // By custom, `.C` is C++.
        ("c", Driver::Hipcc) if extension == "C" => "hip",
        ("c", Driver::Hipcc) => "c",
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
        let words = invocation.defaults.iter().copied().chain(words);
        let isa = invocation.needs_isa.then_some("ISA");
        let link = invocation.links.then_some("LINK");
        let line = Vec::from_iter(words.chain(isa).chain(link)).join(" ");
        line.replace(&INLINING.join(" "), "INLINE")
    }

    #[test]
    fn hipcc_lines_become_clang_lines() {
        for (hipcc, clang) in [
            (
                "a.cpp b.cu c.c d.o -o e.cpp",
                "-O3 INLINE -x hip a.cpp b.cu -x c c.c -x none d.o -o e.cpp ISA LINK",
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
                "-O3 INLINE --offload-arch=gfx900 --cuda-device-only -x hip a.hip ISA",
            ),
            (
                "-fgpu-rdc a.o -O1 --offload-arch=gfx90a",
                "INLINE --hip-link --offload-arch=gfx90a -fgpu-rdc a.o -O1 LINK",
            ),
            (
                "a.o --offload-arch=gfx90a -Xlinker -S",
                "a.o -Xlinker -S LINK",
            ),
            (
                "a.cpp -rpath lib -Xarch_gfx90a -O1 -parallel-jobs=4 --hipcc-func-supp",
                "-O3 -x hip a.cpp -rpath lib -Xarch_gfx90a -O1 ISA LINK",
            ),
            (
                "-c a.cu --offload-arch= --hip-path=/absent --rocm-path=/ --amdhsa-code-object-version=4",
                "-O3 INLINE -c -x hip a.cu --rocm-path=/ -mcode-object-version=4 ISA",
            ),
            ("-L. -lmain", "-L. -lmain LINK"),
            ("-c -iprefix /x -- a.c", "-c -iprefix /x -x c a.c"),
            ("--version", "--version"),
        ] {
            assert_eq!(translate(Driver::Hipcc, hipcc), clang);
        }
        assert_eq!(translate(Driver::Clang, "a.cpp"), "a.cpp LINK");
        let assembling = "-target amdgcn-amd-amdhsa a.s";
        assert_eq!(translate(Driver::Clang, assembling), assembling);
        assert_eq!(
            translate(Driver::Clang, "-c a.hip"),
            "-Xarch_device -O3 INLINE -c -x hip a.hip ISA"
        );
    }
}
