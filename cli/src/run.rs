//! `ironstone run`: becomes the program, in an environment that leads it to Ironstone's libraries.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use ironstone_core::trace;

use crate::environment::Environment;
use crate::observed::Output;
use crate::{check, profile};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("tool").args(["check", "profile"]))]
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
    check: check::Args,
    #[command(flatten)]
    profile: profile::Args,
    /// Also write the findings or the profile as JSON: to FILE, or to standard output, in which case
    /// the program's own output goes to standard error
    #[arg(long, requires = "tool", value_name = "FILE", num_args = 0..=1, require_equals = true)]
    json: Option<Option<PathBuf>>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Unless it is checked or profiled, returns only if the program could not be started, with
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

    let device = args.environment.device();
    let checked = check::Session::begin(&args.check, device, &mut command)?;
    let profiled = profile::Session::begin(&args.profile, device, &mut command)?;
    let json = match &args.json {
        Some(Some(path)) => Some(Output::create(path)?),
        Some(None) => Some(Output::standard(&mut command)),
        None => None,
    };
    let started = match (checked, profiled) {
        (Some(session), _) => command.spawn().map(|program| session.finish(program, json)),
        (_, Some(session)) => command.spawn().map(|program| session.finish(program, json)),
        _ => Err(command.exec()),
    };
    let error = match started {
        Ok(status) => return status,
        Err(error) => error,
    };
    eprintln!("ironstone: cannot run {}: {error}", program.display());
    Ok(ExitCode::from(if error.kind() == io::ErrorKind::NotFound {
        127
    } else {
        126
    }))
}
