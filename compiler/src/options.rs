//! Build options, parsed once for every language and stage.

use crate::error::{Error, Result};

const OPENCL_VERSIONS: [&str; 5] = ["CL1.0", "CL1.1", "CL1.2", "CL2.0", "CL3.0"];
/// The other options of OpenCL's that clang takes. They are listed since a link never asks clang.
const OPENCL_FLAGS: [&str; 11] = [
    "-cl-denorms-are-zero",
    "-cl-fast-relaxed-math",
    "-cl-finite-math-only",
    "-cl-fp32-correctly-rounded-divide-sqrt",
    "-cl-kernel-arg-info",
    "-cl-mad-enable",
    "-cl-no-signed-zeros",
    "-cl-no-stdinc",
    "-cl-single-precision-constant",
    "-cl-uniform-work-group-size",
    "-cl-unsafe-math-optimizations",
];
/// Accepted for the sake of programs written for other compilers; they change nothing here.
const IGNORED: [&str; 9] = [
    "-binary_is_spirv",
    "-frontend=clang",
    "-cl-no-subgroup-ifp",
    "-cl-strict-aliasing",
    "-fno-gpu-rdc",
    "-hip-pch",
    "-legacy",
    "-spir-std=1.2",
    "-xclc",
];

/// The options of `clBuildProgram`, `hiprtcCompileProgram` or the command line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// For the front end alone, in order.
    pub(crate) front_end: Vec<String>,
    /// For the front end and the code generator.
    pub(crate) code: Vec<String>,
    pub(crate) include_folders: Vec<String>,
    pub(crate) opencl_version: Option<String>,
    /// They change the log, not the code.
    pub(crate) warnings: Vec<String>,
    /// Whether bitcode input is for SPIR, not for AMDGPU.
    pub(crate) spir: bool,
    /// What a program binary holds besides its code.
    pub(crate) keeps_source: bool,
    pub(crate) keeps_bitcode: bool,
    create_library: bool,
    enable_link_options: bool,
    save_temps: bool,
    /// Whether HIP source is compiled with HIP's and C++'s ordinary headers, not hipRTC's.
    pub(crate) omits_builtin_header: bool,
    target: Option<String>,
}

impl Options {
    /// Splits `text` at white space outside double quotes, and parses the words. A backslash
    /// escapes a quote or a space; single quotes group only at the start of a word.
    pub fn parse(text: &str) -> Result<Self> {
        Self::parse_after(&[], text)
    }

    /// As [`parse`](Self::parse), with these words before those of `text`.
    pub fn parse_after(words: &[&str], text: &str) -> Result<Self> {
        Self::from_words(words.iter().map(ToString::to_string).chain(split(text)?))
    }

    /// Parses options that are already separate words.
    pub fn from_words(words: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        Self::with_unknown_words(words, |_, word| {
            Err(Error::InvalidOption(format!("`{word}` is unknown")))
        })
    }

    /// As [`from_words`](Self::from_words), but what is not known here is the compiler's to judge.
    pub fn for_hiprtc(words: impl IntoIterator<Item: Into<String>>) -> Result<Self> {
        Self::with_unknown_words(words, |options, word| {
            options.front_end.push(word);
            Ok(())
        })
    }

    fn with_unknown_words(
        words: impl IntoIterator<Item: Into<String>>,
        unknown: impl Fn(&mut Self, String) -> Result<()>,
    ) -> Result<Self> {
        let mut options = Self::default();
        let mut words = words.into_iter().map(Into::into);
        while let Some(word) = words.next() {
            let mut value = || {
                let missing = || Error::InvalidOption(format!("`{word}` needs a value"));
                words.next().ok_or_else(missing)
            };
            match word.as_str() {
                "" => {}
                "-D" | "-U" | "-I" | "-x" | "--offload-arch" | "--gpu-architecture" => {
                    let joiner = if word.starts_with("--") { "=" } else { "" };
                    options.add(format!("{word}{joiner}{}", value()?), &unknown)?;
                }
                "-isystem" | "-iquote" => options.include_folders.push(value()?),
                "-include" | "-Xclang" | "-Xarch_device" | "-Xarch_host" | "-Xpreprocessor" => {
                    options.front_end.extend([word.clone(), value()?])
                }
                "-mllvm" => options.code.extend([word.clone(), value()?]),
                _ => options.add(word, &unknown)?,
            }
        }
        Ok(options)
    }

    fn add(
        &mut self,
        word: String,
        unknown: impl Fn(&mut Self, String) -> Result<()>,
    ) -> Result<()> {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| word.starts_with(prefix));
        let after = |prefixes: &[&str]| {
            let value = prefixes.iter().find_map(|prefix| word.strip_prefix(prefix));
            value.map(str::to_owned)
        };
        if let Some(folder) = after(&["-I", "-isystem", "--include-path="]) {
            self.include_folders
                .extend(Some(folder).filter(|folder| !folder.is_empty()));
        } else if let Some(version) = after(&["-cl-std="]) {
            let version = version.to_uppercase();
            if !OPENCL_VERSIONS.contains(&version.as_str()) && !version.starts_with("CLC++") {
                let known = OPENCL_VERSIONS.join(", ");
                return Err(Error::InvalidOption(format!("`{word}` is none of {known}")));
            }
            self.opencl_version = Some(version);
        } else if let Some(target) =
            after(&["--offload-arch=", "--gpu-architecture=", "--amdgpu-target="])
        {
            self.target = Some(target);
        } else if starts(&["-save-temps", "--save-temps"]) {
            self.save_temps = true;
        } else if let Some(part) = after(&["-fbin-", "-fno-bin-"]) {
            // AMD's other parts belong to compilers that are gone, and the code is always kept.
            match part.as_str() {
                "source" => self.keeps_source = starts(&["-fbin-"]),
                "llvmir" => self.keeps_bitcode = starts(&["-fbin-"]),
                _ => {}
            }
        } else if let Some(list) = after(&["-Wf,"]) {
            self.front_end.extend(list.split(',').map(str::to_owned));
        } else if let Some(list) = after(&["-Wb,"]) {
            let words = list.split(',').flat_map(|option| ["-mllvm", option]);
            self.code.extend(words.map(str::to_owned));
        } else if let Some(version) = after(&["-code-object-version="]) {
            self.code.push(format!("-mcode-object-version={version}"));
        } else if word == "--hiprtc-no-builtin-header" {
            self.omits_builtin_header = true;
        } else if word == "-xspir" {
            self.spir = true;
        } else if word == "-create-library" {
            self.create_library = true;
        } else if word == "-enable-link-options" {
            self.enable_link_options = true;
        } else if word == "-cl-opt-disable" {
            self.code.push("-O0".to_owned());
        } else if IGNORED.contains(&word.as_str()) {
        } else if starts(&["-W", "-R", "-pedantic"]) || word == "-w" {
            self.warnings.push(word);
        } else if starts(&["-O", "-g", "-m", "-ffp-contract="]) {
            self.code.push(word);
        } else if word == "-cl-no-signed-zeroes" {
            // As the specification spells it for a link.
            self.front_end.push("-cl-no-signed-zeros".to_owned());
        } else if OPENCL_FLAGS.contains(&word.as_str())
            || starts(&[
                "-D",
                "-U",
                "-cl-ext=",
                "-f",
                "-std=",
                "-nostdinc",
                "-nogpuinc",
                "--",
            ])
        {
            self.front_end.push(word);
        } else {
            return unknown(self, word);
        }
        Ok(())
    }

    /// Whether `-create-library` was given.
    pub fn creates_library(&self) -> bool {
        self.create_library
    }

    /// Refuses OpenCL's options for libraries where its specification does not allow them.
    pub fn check_library_options(&self, is_link: bool) -> Result<()> {
        let reason = match (self.create_library, self.enable_link_options) {
            (true, _) if !is_link => "`-create-library` is for clLinkProgram",
            (false, true) => "`-enable-link-options` needs `-create-library`",
            _ => return Ok(()),
        };
        Err(Error::InvalidOption(reason.into()))
    }

    /// Whether `-save-temps` was given. Saving is the caller's job.
    pub fn saves_temps(&self) -> bool {
        self.save_temps
    }

    /// Whether `-fgpu-rdc` asks for bitcode to link later.
    pub fn relocatable_device_code(&self) -> bool {
        self.front_end.iter().any(|option| option == "-fgpu-rdc")
    }

    /// The target named by `--offload-arch` or `--gpu-architecture`. A build itself ignores it.
    pub fn target(&self) -> Option<&str> {
        self.target.as_deref()
    }

    /// Whether the same source gives the same code under both.
    pub(crate) fn same_code_as(&self, other: &Self) -> bool {
        self.front_end == other.front_end
            && self.code == other.code
            && self.include_folders == other.include_folders
            && self.omits_builtin_header == other.omits_builtin_header
            && self.opencl_version == other.opencl_version
    }
}

fn split(text: &str) -> Result<Vec<String>> {
    let mut words = Vec::new();
    let mut word: Option<String> = None;
    let mut quote = None;
    let mut characters = text.chars().peekable();
    while let Some(character) = characters.next() {
        let escapes = |next: &char| character == '\\' && matches!(next, '"' | '\'' | ' ');
        match (characters.next_if(escapes), character) {
            (Some(escaped), _) => word.get_or_insert_default().push(escaped),
            _ if quote == Some(character) => quote = None,
            (_, '"' | '\'') if quote.is_none() && (character == '"' || word.is_none()) => {
                quote = Some(character);
                word.get_or_insert_default();
            }
            _ if quote.is_none() && character.is_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(character),
        }
    }
    if let Some(quote) = quote {
        return Err(Error::InvalidOption(format!("a {quote} is never closed")));
    }
    words.extend(word);
    Ok(words)
}
