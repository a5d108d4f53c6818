//! `ironstone debug`: the user's own gdb, set up to run a program on the CPU and to see into its kernels.

use std::ffi::OsString;
use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use ironstone_code_object::{CodeObject, FatBinary, TargetId};
use ironstone_instrument::debug::{GDB_EXTENSION, Placeholder};
use object::{Object, ObjectSection};

use crate::{check, inspect, observed};

/// Tells the extension how to run this command.
const COMMAND_VARIABLE: &str = "IRONSTONE_DEBUG_COMMAND";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    check: check::Args,
    /// The ISA that the device presents [default: one that the program holds]
    #[arg(long)]
    isa: Option<TargetId>,
    /// The debugger to run
    #[arg(
        long,
        value_name = "PATH",
        env = "IRONSTONE_GDB",
        default_value = "gdb"
    )]
    gdb: PathBuf,
    /// Options for gdb, which follow those above
    #[arg(value_name = "GDB OPTIONS", allow_hyphen_values = true)]
    options: Vec<OsString>,
    /// The program and its arguments. An editor that drives gdb may name them later instead
    #[arg(last = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    // The options take everything after the first of them.
    let mut parts = args.options.splitn(2, |it| it == "--");
    let (options, program) = (parts.next().unwrap_or_default(), parts.next());
    let program = program.unwrap_or(&args.command);

    // gdb inherits the file, which has no name, and reads it before the user's own commands.
    let mut script = tempfile::tempfile_in(ironstone_compiler::toolchain::temporary_folder())?;
    write!(script, "python\n{GDB_EXTENSION}\nend\n").context("cannot write a temporary file")?;
    // SAFETY: it only keeps this file open in the child.
    unsafe { libc::fcntl(script.as_raw_fd(), libc::F_SETFD, 0) };
    let mut gdb = Command::new(&args.gdb);
    gdb.arg(format!(
        "--init-command=/proc/self/fd/{}",
        script.as_raw_fd()
    ));
    gdb.args(options);
    if !program.is_empty() {
        gdb.arg("--args").args(program);
    }
    gdb.env(COMMAND_VARIABLE, std::env::current_exe()?);
    gdb.envs(args.isa.map(|isa| ("IRONSTONE_ISA", isa.to_string())));
    let selected = std::env::var("IRONSTONE_DEVICE").ok();
    observed::use_cpu("the debugger", selected.as_deref(), &mut gdb)?;

    let cannot_run = || {
        format!(
            "cannot run {}: install gdb, or name it with --gdb",
            args.gdb.display()
        )
    };
    match check::Session::begin(&args.check, selected.as_deref(), &mut gdb)? {
        Some(session) => session.finish(gdb.spawn().with_context(cannot_run)?, None),
        None => Err(gdb.exec()).with_context(cannot_run),
    }
}

#[derive(clap::Args)]
pub struct SymbolsArgs {
    binary: PathBuf,
    folder: PathBuf,
}

/// Writes a placeholder for each source file of a binary that has lines, and lists their names and sizes.
pub fn write_symbols(args: &SymbolsArgs) -> Result<ExitCode> {
    let binary = inspect::map(&args.binary)?;
    // Device code has debug information only where the host's has, and a library's is large.
    let has_lines = object::File::parse(&*binary).is_ok_and(|file| {
        let has = |name| file.section_by_name(name).is_some_and(|it| it.size() > 0);
        has(".hip_fatbin") && has(".debug_line")
    });
    if !has_lines {
        return Ok(ExitCode::SUCCESS);
    }
    for bundle in FatBinary::parse_all(binary)? {
        let bundle = bundle?;
        let mut objects = bundle
            .entries()
            .iter()
            .filter_map(|it| CodeObject::parse(it.bytes().clone()).ok());
        if let Some(placeholder) = objects
            .next()
            .map(|it| Placeholder::of(&it))
            .transpose()?
            .flatten()
        {
            fs::write(args.folder.join(&placeholder.identity), placeholder.file)?;
            println!("{} {}", placeholder.identity, placeholder.size);
        }
    }
    Ok(ExitCode::SUCCESS)
}
