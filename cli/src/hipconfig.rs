//! `hipconfig`: what build scripts ask of a HIP installation.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ironstone_setup::environment::HIP_VERSION;
use ironstone_setup::tree::LLVM_PROGRAMS;

use crate::{cc, installation};

/// Prints how HIP programs are built for Ironstone. With no option, it prints everything.
#[derive(Parser)]
#[command(name = "hipconfig")]
struct Args {
    /// The folder that holds `bin/hipcc` and the libraries
    #[arg(short, long)]
    path: bool,
    /// The same folder
    #[arg(short = 'R', long)]
    rocmpath: bool,
    /// The options with which a C or C++ compiler finds the HIP headers
    #[arg(short = 'C', long = "cpp_config")]
    cpp_config: bool,
    /// The kind of compiler
    #[arg(short, long)]
    compiler: bool,
    /// The platform whose programs run here
    #[arg(short = 'P', long)]
    platform: bool,
    /// The kind of runtime that programs may expect
    #[arg(short, long)]
    runtime: bool,
    /// The folder that holds clang
    #[arg(short = 'l', long)]
    hipclangpath: bool,
    /// The version of the HIP headers
    #[arg(short, long)]
    version: bool,
    /// Everything, one answer a line
    #[arg(short, long)]
    full: bool,
    /// Fail if the compiler or the headers are missing
    #[arg(long)]
    check: bool,
    /// End with a newline
    #[arg(short, long)]
    newline: bool,
}

type Answer = fn() -> Result<String>;

fn root() -> Result<String> {
    Ok(installation::root_for_builds()?.display().to_string())
}

fn cpp_config() -> Result<String> {
    let headers = cc::hip_headers(&cc::toolchain()?);
    Ok(format!("-D__HIP_PLATFORM_AMD__= -I{}", headers.display()))
}

fn clang_folder() -> Result<String> {
    let linked = installation::root_for_builds()?.join(LLVM_PROGRAMS);
    let folder = match linked.exists() {
        true => linked,
        false => cc::toolchain()?.join("bin"),
    };
    Ok(folder.display().to_string())
}

pub fn run() -> Result<ExitCode> {
    let args = Args::try_parse()?;
    let questions: [(bool, &str, Answer); 8] = [
        (args.path, "HIP_PATH", root),
        (args.rocmpath, "ROCM_PATH", root),
        (args.cpp_config, "CPP_CONFIG", cpp_config),
        (args.compiler, "HIP_COMPILER", || Ok("clang".into())),
        (args.platform, "HIP_PLATFORM", || Ok("amd".into())),
        (args.runtime, "HIP_RUNTIME", || Ok("rocclr".into())),
        (args.hipclangpath, "HIP_CLANG_PATH", clang_folder),
        (args.version, "HIP version", || Ok(HIP_VERSION.into())),
    ];
    if args.check {
        cc::toolchain()?;
    }
    let asked = questions.iter().filter(|(is_asked, ..)| *is_asked);
    let answers = asked.map(|(.., answer)| answer());
    // Scripts paste an answer into a command line, so it ends with no newline unless they ask.
    let mut text = answers.collect::<Result<Vec<_>>>()?.join("\n");
    if args.full || (text.is_empty() && !args.check) {
        let line = |(_, name, answer): &(_, _, Answer)| Ok(format!("{name:<15}: {}\n", answer()?));
        text = questions.iter().map(line).collect::<Result<_>>()?;
    } else if args.newline {
        text.push('\n');
    }
    io::stdout().write_all(text.as_bytes())?;
    Ok(ExitCode::SUCCESS)
}
