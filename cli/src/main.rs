//! The `ironstone` command.

mod check;
mod compile;
mod info;
mod inspect;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Runs HIP and OpenCL programs, unchanged, on an AMD GPU, a Vulkan GPU or the CPU.
#[derive(Parser)]
#[command(name = "ironstone", version)]
enum Command {
    /// Run a HIP or OpenCL program on Ironstone
    Run(run::Args),
    /// List the devices, and say what is missing
    Info(info::Args),
    /// Build device code for any AMD GPU, with none present
    Compile(compile::Args),
    /// List the targets and kernels of a binary, with their registers and occupancy
    Inspect(inspect::Args),
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(&args),
        Command::Info(args) => info::run(&args),
        Command::Compile(args) => compile::run(&args),
        Command::Inspect(args) => inspect::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("ironstone: {error:#}");
        ExitCode::FAILURE
    })
}
