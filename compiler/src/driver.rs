//! Clang's own driver, with the repairs of its faults: what `ironstone cc` runs.
//!
//! The driver starts each compilation as a new process of the program that it takes itself for. So
//! it is started under this executable's name. A compilation of device code is then run in two
//! halves, with the repairs between them, and anything else is handed back to clang.

use std::ffi::{OsStr, OsString};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, fs};

use ironstone_code_object::Processor;

use crate::error::{Error, Result, failed_to};
use crate::faults::{self, Circumstances};
use crate::toolchain::{build_folder, joined, resources_of};

/// Set for the driver, to the real clang. It tells this executable whose job it is given.
const CLANG_VARIABLE: &str = "IRONSTONE_CLANG_BEHIND_DRIVER";

/// The options of `clang -cc1` that ask for an object, assembly, bitcode or IR.
const OUTPUT_KINDS: [&str; 4] = ["-emit-obj", "-S", "-emit-llvm-bc", "-emit-llvm"];

/// Options with a value that the second half must not repeat.
const DONE_ONCE: [&str; 6] = [
    "-mlink-builtin-bitcode",
    "-mlink-bitcode-file",
    "-dependency-file",
    "-serialize-diagnostic-file",
    "-include-pch",
    "-include",
];

/// `clang`, which takes its usual options, and whose device code gets the same repairs as a
/// [`Build`](crate::Build)'s. It is the C++ driver if its name ends in `++`.
pub fn repairing_clang(clang: &Path) -> Result<Command> {
    let unusable = || Error::Unavailable(format!("{} has no headers", clang.display()));
    let (_, resources) = resources_of(clang).ok_or_else(unusable)?;
    let programs = clang.parent().ok_or_else(unusable)?;
    let this = env::current_exe().map_err(failed_to("find this executable"))?;
    let is_cxx = clang.as_os_str().as_encoded_bytes().ends_with(b"++");
    let mut driver = Command::new(clang);
    driver
        .arg0(this)
        .env(CLANG_VARIABLE, clang)
        .args(is_cxx.then_some("--driver-mode=g++"))
        .arg("--start-no-unused-arguments")
        .args(["-no-canonical-prefixes", "-fno-integrated-cc1"])
        // It would look for all of these beside this executable.
        .arg("-ccc-install-dir")
        .arg(programs)
        .arg(joined("--config-system-dir=", programs))
        .arg(joined("-resource-dir=", &resources))
        .arg("--end-no-unused-arguments");
    Ok(driver)
}

/// The exit code of the driver's job, if this process was started for one.
pub(crate) fn serve_if_asked() -> Option<i32> {
    let clang = env::var_os(CLANG_VARIABLE)?;
    let arguments = Vec::from_iter(env::args_os().skip(1));
    let status = match DeviceJob::parse(&arguments) {
        Some(job) => job.run(Path::new(&clang)),
        None => Err(failed_to("start clang")(
            real(&clang).args(&arguments).exec(),
        )),
    };
    Some(match status {
        Ok(status) => (status.code().or(status.signal().map(|it| 128 + it))).unwrap_or(1),
        Err(error) => {
            eprintln!("ironstone: {error}");
            1
        }
    })
}

fn real(clang: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(clang);
    command.env_remove(CLANG_VARIABLE);
    command
}

/// A command line of `clang -cc1` that optimises code for an AMD GPU.
struct DeviceJob<'a> {
    /// All but the output and the input.
    options: Vec<&'a OsStr>,
    output_kind: &'a OsStr,
    output: &'a OsStr,
    /// `-x`, the language and the file.
    input: &'a [OsString],
    processor: Processor,
}

impl<'a> DeviceJob<'a> {
    fn parse(arguments: &'a [OsString]) -> Option<Self> {
        let (arguments, input) = arguments.split_last_chunk::<3>()?;
        let value = |option: &str| {
            let at = arguments.iter().position(|word| word == option)?;
            arguments.get(at + 1)
        };
        let is_kind = |word: &&OsString| OUTPUT_KINDS.iter().any(|kind| word == kind);
        let (output_kind, output) = (arguments.iter().rfind(is_kind)?, value("-o")?);
        let is_device_job = arguments.first()? == "-cc1"
            && input[0] == "-x"
            && value("-triple")?.to_str()?.starts_with("amdgcn")
            && !arguments.iter().any(|word| word == "-disable-llvm-passes");
        let mut options =
            Vec::from_iter(arguments.iter().filter(|it| !is_kind(it)).map(|it| &**it));
        remove_with_values(&mut options, &["-o"]);
        is_device_job.then_some(Self {
            options,
            output_kind,
            output,
            input,
            processor: Processor::from_name(value("-target-cpu")?.to_str()?)?,
        })
    }

    fn run(mut self, clang: &Path) -> Result<ExitStatus> {
        let folder = build_folder()?;
        let module = folder.path().join("module.ll");
        let run = |command: &mut Command| command.status().map_err(failed_to("start clang"));
        let mut optimise = real(clang);
        optimise.args(&self.options).args(["-emit-llvm", "-o"]);
        let status = run(optimise.arg(&module).args(self.input))?;
        if !status.success() {
            return Ok(status);
        }

        let assembly = fs::read(&module).map_err(failed_to("read the compiler's output"))?;
        let circumstances = Circumstances {
            processor: self.processor,
            is_final: self.output_kind == "-emit-obj" || self.output_kind == "-S",
        };
        let llvm = resources_of(clang).map_or(0, |(llvm, _)| llvm);
        let faults = faults::of(llvm);
        if let Some(repaired) =
            faults::repair(&String::from_utf8_lossy(&assembly), faults, circumstances)
        {
            fs::write(&module, repaired).map_err(failed_to("write a repaired module"))?;
        }

        remove_with_values(&mut self.options, &DONE_ONCE);
        self.options.retain(|&word| word != "-discard-value-names");
        let mut generate = real(clang);
        generate.args(&self.options).arg("-disable-llvm-passes");
        generate.args(faults::safe_level(llvm, &self.options));
        generate.arg(self.output_kind).arg("-o").arg(self.output);
        run(generate.args(["-x", "ir"]).arg(&module))
    }
}

fn remove_with_values(words: &mut Vec<&OsStr>, options: &[&str]) {
    while let Some(at) = (words.iter()).position(|word| options.iter().any(|it| word == it)) {
        words.drain(at..words.len().min(at + 2));
    }
}
