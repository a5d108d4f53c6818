//! The `ironstone` command.

mod info;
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
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Run(args) => run::run(&args),
        Command::Info(args) => info::run(&args),
    };
    result.unwrap_or_else(|error| {
        eprintln!("ironstone: {error:#}");
        ExitCode::FAILURE
    })
}
