//! The `ironstone` command.

mod agents;
mod cc;
mod check;
mod compile;
mod conform;
mod debug;
mod doctor;
mod env;
mod environment;
mod hipconfig;
mod info;
mod inspect;
mod installation;
mod observed;
mod profile;
mod run;
mod setup;
mod topology;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use cc::Driver;

/// Runs HIP and OpenCL programs, unchanged, on an AMD GPU, a Vulkan GPU or the CPU.
#[derive(Parser)]
#[command(name = "ironstone", version)]
enum Command {
    /// Run a HIP or OpenCL program on Ironstone
    Run(run::Args),
    /// Debug a program and its kernels in gdb, on the CPU
    Debug(debug::Args),
    /// Build a HIP program, with hipcc's options
    Cc(cc::Args),
    /// Print the variables that put a whole shell or CI job on Ironstone
    Env(env::Args),
    /// List the devices, and say what is missing
    Info(info::Args),
    /// Build device code for any AMD GPU, with none present
    Compile(compile::Args),
    /// List the targets and kernels of a binary, with their registers and occupancy
    Inspect(inspect::Args),
    /// Run the conformance suite on a device, and write a report
    Conform(conform::Args),
    /// Fetch the compiler and the headers, about 350 MB
    Setup(setup::Args),
    /// Check the installation, and say how to get what is missing
    Doctor,
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
    /// Write the files by which AMD's driver would describe the devices, and print their folder
    #[command(hide = true)]
    Topology,
    /// Write the symbols that gdb needs before a binary's kernels are loaded
    #[command(hide = true)]
    DebugSymbols(debug::SymbolsArgs),
}

fn main() -> ExitCode {
    // The runtime takes an empty variable for an unset one, and clap would take it for a value.
    for name in ["IRONSTONE_DEVICE", "IRONSTONE_ISA", "IRONSTONE_RUNTIME"] {
        if std::env::var_os(name).is_some_and(|value| value.is_empty()) {
            // SAFETY: there is no other thread yet.
            unsafe { std::env::remove_var(name) };
        }
    }
    let mut arguments = std::env::args_os();
    let program = arguments.next().unwrap_or_default();
    // The tree has links to this program under the names of ROCm's.
    let result = match Path::new(&program)
        .file_name()
        .and_then(|name| name.to_str())
    {
        Some("hipcc") => cc::run(Driver::Hipcc, &Vec::from_iter(arguments)),
        Some("amdclang++" | "clang++") => cc::run(Driver::Clang, &Vec::from_iter(arguments)),
        Some("amdclang" | "clang") => {
            let as_c = ["--driver-mode=gcc".into()].into_iter();
            cc::run(Driver::Clang, &Vec::from_iter(as_c.chain(arguments)))
        }
        Some("hipconfig") => hipconfig::run(),
        Some("rocm_agent_enumerator") => agents::run(),
        _ => Command::parse().run(),
    };
    result.unwrap_or_else(|error| {
        if let Some(usage) = error.downcast_ref::<clap::Error>() {
            usage.exit();
        }
        if !is_broken_pipe(&error) {
            eprintln!("ironstone: {error:#}");
        }
        ExitCode::FAILURE
    })
}

/// Whether the reader of the output, such as `head`, has seen enough.
fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<io::Error>();
    error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

impl Command {
    fn run(self) -> Result<ExitCode> {
        match self {
            Self::Run(args) => run::run(&args),
            Self::Debug(args) => debug::run(&args),
            Self::DebugSymbols(args) => debug::write_symbols(&args),
            Self::Cc(args) => cc::run(Driver::Hipcc, &args.arguments),
            Self::Env(args) => env::run(&args),
            Self::Info(args) => info::run(&args),
            Self::Compile(args) => compile::run(&args),
            Self::Inspect(args) => inspect::run(&args),
            Self::Conform(args) => conform::run(&args),
            Self::Setup(args) => setup::run(&args),
            Self::Doctor => doctor::run(),
            Self::Topology => topology::run(),
            Self::Completions { shell } => {
                // The generator panics if a write fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "ironstone", &mut script);
                io::stdout().write_all(&script)?;
                Ok(ExitCode::SUCCESS)
            }
        }
    }
}
