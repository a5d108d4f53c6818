//! `rocm_agent_enumerator`: what build scripts ask to learn which GPUs to build for.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use ironstone_code_object::TargetId;

/// Prints the processor of each device that a HIP program would get, after `gfx000` for the host.
#[derive(Parser)]
#[command(name = "rocm_agent_enumerator")]
struct Args {
    /// Which to list
    #[arg(short = 't', value_enum, ignore_case = true, default_value = "all")]
    kind: Kind,
    /// Give the features too, as in gfx90a:xnack-, and leave out the host
    #[arg(long)]
    name: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Kind {
    All,
    Cpu,
    Gpu,
}

pub fn run() -> Result<ExitCode> {
    // ROCm's spells this long option with one dash.
    let words = std::env::args_os().map(|word| {
        if word == "-name" {
            "--name".into()
        } else {
            word
        }
    });
    let (args, mut out) = (Args::try_parse_from(words)?, io::stdout().lock());
    if args.kind != Kind::Gpu && !args.name {
        writeln!(out, "gfx000")?;
    }
    if args.kind != Kind::Cpu {
        for context in ironstone::contexts()? {
            let target: TargetId = context.info().isa().parse()?;
            match args.name {
                true => writeln!(out, "{target}")?,
                false => writeln!(out, "{}", target.processor())?,
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
