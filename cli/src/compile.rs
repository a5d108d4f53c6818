//! `ironstone compile`: device code for any AMD GPU, with none present.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use ironstone_code_object::{Bytes, TargetId, write_bundle};
use ironstone_compiler::{Build, Error, Input, Language, Options, Output, Stage};

#[derive(clap::Args)]
pub struct Args {
    /// OpenCL C (.cl), HIP (.hip, .cu, .cpp), assembly (.s), SPIR-V, bitcode or objects, linked together
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The GPU to build for, such as gfx1030 or gfx90a:xnack-; several make an offload bundle
    #[arg(
        long = "target",
        short,
        required = true,
        value_name = "ISA",
        value_delimiter = ','
    )]
    targets: Vec<TargetId>,
    /// The file to write
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// How far to build
    #[arg(long, value_enum, default_value = "executable")]
    emit: Emit,
    /// Search this folder for headers
    #[arg(short = 'I', value_name = "FOLDER")]
    include_folders: Vec<String>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    definitions: Vec<String>,
    /// More options for the compiler, such as -cl-std=CL2.0, -O1 or -mwavefrontsize64
    #[arg(last = true, value_name = "OPTION")]
    options: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Emit {
    Bitcode,
    Assembly,
    Relocatable,
    Executable,
}

impl From<Emit> for Stage {
    fn from(emit: Emit) -> Self {
        match emit {
            Emit::Bitcode => Self::Bitcode,
            Emit::Assembly => Self::Assembly,
            Emit::Relocatable => Self::Relocatable,
            Emit::Executable => Self::Executable,
        }
    }
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut targets = args.targets.clone();
    targets.sort();
    targets.dedup();
    ensure!(
        targets.len() == 1 || args.emit != Emit::Assembly,
        "an assembly listing is for one --target"
    );
    let output = fs::canonicalize(&args.output).ok();
    ensure!(
        output.is_none() || (args.files.iter()).all(|file| fs::canonicalize(file).ok() != output),
        "the output would overwrite the input {}",
        args.output.display()
    );
    let read =
        |path: &PathBuf| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let contents = args
        .files
        .iter()
        .map(|path| Ok(read(path)?.into()))
        .collect::<Result<Vec<Bytes>>>()?;
    let options = options(args)?;
    let build_for = |&target: &TargetId| {
        let mut build = Build::new(target)
            .options(options.clone())
            .allow_host_code()
            .with_files_as_sources();
        for (path, bytes) in args.files.iter().zip(&contents) {
            build = build.input(input(path, bytes, &target)?);
        }
        Ok(build)
    };
    let builds = targets.iter().map(build_for).collect::<Result<Vec<_>>>()?;

    let Some(outputs) = report(Build::run_all(&builds, args.emit.into()), &targets)? else {
        return Ok(ExitCode::FAILURE);
    };
    let code: Vec<_> = targets
        .into_iter()
        .zip(outputs.iter().map(|output| &output.bytes[..]))
        .collect();
    let written = match code[..] {
        [(_, only)] => fs::write(&args.output, only),
        _ => fs::write(&args.output, write_bundle(&code)),
    };
    written.with_context(|| format!("cannot write {}", args.output.display()))?;
    Ok(ExitCode::SUCCESS)
}

fn options(args: &Args) -> Result<Options> {
    let folders = (args.include_folders.iter()).map(|folder| format!("-I{folder}"));
    let definitions = args
        .definitions
        .iter()
        .map(|definition| format!("-D{definition}"));
    Ok(Options::from_words(
        folders.chain(definitions).chain(args.options.clone()),
    )?)
}

fn input(path: &Path, bytes: &Bytes, target: &TargetId) -> Result<Input> {
    let extension = path.extension().map(OsStr::to_ascii_lowercase);
    let language = match extension.as_ref().and_then(|extension| extension.to_str()) {
        Some("cl") => Language::OpenClC,
        Some("hip" | "cu" | "cpp" | "cc" | "cxx") => Language::Hip,
        Some("s" | "asm") => Language::Assembly,
        _ => {
            let context = || {
                format!(
                    "{} is not named like source (.cl, .hip, .s), and is no compiled input",
                    path.display()
                )
            };
            return Input::compiled(bytes.clone(), target).with_context(context);
        }
    };
    Ok(Input::source(language, &path.to_string_lossy(), bytes))
}

/// Prints each distinct log once. `None` if the compiler rejected the program.
fn report(
    results: Vec<Result<Output, Error>>,
    targets: &[TargetId],
) -> Result<Option<Vec<Output>>> {
    let (mut logs, mut outputs, mut rejected) = (Vec::new(), Vec::new(), Vec::new());
    for (result, target) in results.into_iter().zip(targets) {
        let log = match result {
            Ok(output) => outputs.push_mut(output).log.clone(),
            Err(Error::Failed { log }) => {
                rejected.push(target.to_string());
                log
            }
            Err(error) => bail!(error),
        };
        if !logs.contains(&log) {
            eprint!("{}", logs.push_mut(log));
        }
    }
    if !rejected.is_empty() {
        eprintln!("ironstone: the build failed for {}", rejected.join(", "));
    }
    Ok(rejected.is_empty().then_some(outputs))
}
