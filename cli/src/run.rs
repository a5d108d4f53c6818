//! `ironstone run`: becomes the program, in an environment that leads it to Ironstone's libraries.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use ironstone_core::trace;

use crate::environment::Environment;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    environment: Environment,
    /// Write a timeline for Perfetto to FILE, and print the kernels that took longest
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Run each wave in lockstep, with no optimisation: slow, and a test of the translator
    #[arg(long)]
    exact: bool,
    #[command(flatten)]
    check: crate::check::Args,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Unless it is checked, returns only if the program could not be started, with
/// the status that a shell would give.
pub fn run(args: &Args) -> Result<ExitCode> {
    let (program, arguments) = args.command.split_first().context("no program to run")?;
    let mut command = Command::new(program);
    command.args(arguments);
    args.environment.apply(&mut command)?;

    if args.exact {
        command.env(ironstone_translate::EXACT_VARIABLE, "1");
    }

    if let Some(file) = &args.trace {
        trace::create(file).with_context(|| format!("cannot write {}", file.display()))?;
        command.env(trace::VARIABLE, std::path::absolute(file)?);
    }

    let error =
        match crate::check::Session::begin(&args.check, args.environment.device(), &mut command)? {
            None => command.exec(),
            Some(session) => match command.spawn() {
                Ok(program) => return session.finish(program),
                Err(error) => error,
            },
        };
    eprintln!("ironstone: cannot run {}: {error}", program.display());
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    }))
}
