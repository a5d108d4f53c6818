//! `ironstone run`: becomes the program, in an environment that leads it to Ironstone's libraries.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, io};

use anyhow::{Context, Result, ensure};
use ironstone::Selector;
use ironstone::runtime::trace;
use ironstone_code_object::TargetId;

const AUDIT_MODULE: &str = "lib/ironstone/libironstone_audit.so";

#[derive(clap::Args)]
pub struct Args {
    /// amd, vulkan, cpu or null, with an optional :INDEX [default: the best present]
    #[arg(long, env = "IRONSTONE_DEVICE", value_name = "SELECTOR")]
    device: Option<Selector>,
    /// The ISA that the device presents, such as gfx1030 [default: one that the program holds]
    #[arg(long, env = "IRONSTONE_ISA")]
    isa: Option<TargetId>,
    /// Write a timeline for Perfetto to FILE, and print the kernels that took longest
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    check: crate::check::Args,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// Unless it is checked, returns only if the program could not be started, with
/// the status that a shell would give.
pub fn run(args: &Args) -> Result<ExitCode> {
    let root = installation()?;
    let (program, arguments) = args.command.split_first().context("no program to run")?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env("LD_AUDIT", prepended("LD_AUDIT", &root.join(AUDIT_MODULE)))
        .env(
            "LD_LIBRARY_PATH",
            prepended("LD_LIBRARY_PATH", &root.join("lib")),
        )
        // Ironstone is the only OpenCL platform, since most programs take the first.
        .env("OCL_ICD_VENDORS", root.join("etc/OpenCL/vendors/"))
        .env_remove("OCL_ICD_FILENAMES")
        .envs(
            args.device
                .iter()
                .map(|device| ("IRONSTONE_DEVICE", device.to_string())),
        )
        .envs(
            args.isa
                .iter()
                .map(|isa| ("IRONSTONE_ISA", isa.to_string())),
        );

    if let Some(file) = &args.trace {
        trace::create(file).with_context(|| format!("cannot write {}", file.display()))?;
        command.env(trace::VARIABLE, std::path::absolute(file)?);
    }

    let error = match crate::check::Session::begin(&args.check, args.device.as_ref(), &mut command)?
    {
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

/// The folder that holds `bin` and `lib`.
fn installation() -> Result<PathBuf> {
    let executable = env::current_exe().context("cannot find this executable")?;
    let root = executable.ancestors().nth(2).unwrap_or(Path::new("/"));
    ensure!(
        root.join(AUDIT_MODULE).exists(),
        "Ironstone's libraries are not in {}: run the `bin/ironstone` that `cargo xtask dist` makes, \
         and keep `lib` beside `bin`",
        root.join("lib").display()
    );
    ensure!(
        !root.to_string_lossy().contains([':', ';']),
        "the dynamic loader cannot take a path with `:` or `;` in it: move {}",
        root.display()
    );
    Ok(root.to_owned())
}

/// The path list in `variable`, with `first` at its head and nowhere else.
fn prepended(variable: &str, first: &Path) -> OsString {
    let mut list = OsString::from(first);
    let old = env::var_os(variable).filter(|old| !old.is_empty());
    for entry in old
        .iter()
        .flat_map(env::split_paths)
        .filter(|entry| entry != first)
    {
        list.push(":");
        list.push(entry);
    }
    list
}
