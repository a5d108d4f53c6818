//! `ironstone run --check`: waits for the program, and sums up what was found in it.

use std::fs::File;
use std::io::{self, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{self, Child, Command, ExitCode};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result, ensure};
use ironstone::Backend;
use ironstone_instrument::check::{JOURNAL_VARIABLE, Kind, Summary};

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Run on the CPU, and report memory errors, races, divergent barriers and leaks
    #[arg(long)]
    check: bool,
    /// Also write the reports as JSON: to FILE, or to standard output, in which case the program's
    /// own output goes to standard error
    #[arg(
        long,
        requires = "check",
        value_name = "FILE",
        num_args = 0..=1,
        require_equals = true
    )]
    json: Option<Option<PathBuf>>,
}

/// A checked run, and where its results go.
pub struct Session {
    journal: File,
    json: Option<Box<dyn Write>>,
}

impl Session {
    /// Sets `command` up to be checked, if `args` ask for that.
    pub fn begin(args: &Args, device: Option<&str>, command: &mut Command) -> Result<Option<Self>> {
        if !args.check {
            return Ok(None);
        }
        let cpu = Backend::Cpu.name();
        let device = device.unwrap_or(cpu);
        ensure!(
            device.split(':').next() == Some(cpu),
            "--check runs kernels on the CPU, not on `{device}`: leave the device out, or name `{cpu}`"
        );
        let json: Option<Box<dyn Write>> = match &args.json {
            Some(Some(path)) => {
                Some(Box::new(File::create(path).with_context(|| {
                    format!("cannot write {}", path.display())
                })?))
            }
            Some(None) => {
                command.stdout(io::stderr());
                Some(Box::new(io::stdout()))
            }
            None => None,
        };
        // With no name of its own, the file is gone however this process ends.
        let journal = tempfile::tempfile_in(ironstone_compiler::toolchain::temporary_folder())
            .context("cannot make a temporary file")?;
        let path = format!("/proc/{}/fd/{}", process::id(), journal.as_raw_fd());
        command.env("IRONSTONE_DEVICE", device);
        command.env(JOURNAL_VARIABLE, path);
        // SAFETY: `prctl` is safe between a fork and an exec.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
                Ok(())
            })
        };
        Ok(Some(Session { journal, json }))
    }

    /// Gives the program's own status if it failed, and otherwise fails if anything was found.
    pub fn finish(self, mut program: Child) -> Result<ExitCode> {
        for signal in [libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: no handler is involved. The terminal sends these to the program too.
            unsafe { libc::signal(signal, libc::SIG_IGN) };
        }
        pass_on_endings(&program);
        let status = program.wait().context("cannot wait for the program")?;
        let summary = Summary::read(BufReader::new(self.journal))?;
        // The program has shown the other findings as it met them.
        for leak in summary.findings.iter().filter(|it| it.kind == Kind::Leak) {
            eprint!("ironstone: {leak}");
        }
        if let Some(signal) = status.signal() {
            eprintln!("ironstone: the program was ended by signal {signal}");
        }
        eprintln!("ironstone: {summary}");
        if let Some(mut json) = self.json {
            let text = serde_json::to_string_pretty(&summary)?;
            writeln!(json, "{text}").context("cannot write the JSON")?;
        }
        let own = status.code().or(status.signal().map(|signal| 128 + signal));
        Ok(ExitCode::from(match own {
            Some(code @ 1..) => code as u8,
            _ => u8::from(!summary.findings.is_empty() || summary.incomplete.is_some()),
        }))
    }
}

/// Has a request to end, as from a time limit, end the program instead, so that it is summed up.
fn pass_on_endings(program: &Child) {
    static PROGRAM: AtomicI32 = AtomicI32::new(0);
    extern "C" fn pass_on(signal: libc::c_int) {
        // SAFETY: a handler may call `kill`, and the process is this one's child.
        unsafe { libc::kill(PROGRAM.load(Ordering::Relaxed), signal) };
    }
    PROGRAM.store(program.id() as i32, Ordering::Relaxed);
    for signal in [libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler has a handler's type.
        unsafe { libc::signal(signal, pass_on as *const () as libc::sighandler_t) };
    }
}
