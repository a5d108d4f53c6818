//! A run with a tool on: `ironstone` waits for the program, and then sums up the tool's journal.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{self, Child, Command, ExitCode};
use std::sync::atomic::{AtomicI32, Ordering};

use anyhow::{Context, Result, ensure};
use ironstone::Backend;
use serde::Serialize;

/// Has `command` use the CPU, as `tool` needs.
pub fn use_cpu(tool: &str, device: Option<&str>, command: &mut Command) -> Result<()> {
    let cpu = Backend::Cpu.name();
    let device = device.unwrap_or(cpu);
    ensure!(
        device.split(':').next() == Some(cpu),
        "{tool} runs kernels on the CPU, not on `{device}`: leave the device out, or name `{cpu}`"
    );
    command.env("IRONSTONE_DEVICE", device);
    Ok(())
}

/// Makes a journal, and names it to `command` in `variable`. Gives the file and that name.
pub fn journal(variable: &str, command: &mut Command) -> Result<(File, PathBuf)> {
    // With no name of its own, the file is gone however this process ends.
    let journal = tempfile::tempfile_in(ironstone_compiler::toolchain::temporary_folder())
        .context("cannot make a temporary file")?;
    let path = format!("/proc/{}/fd/{}", process::id(), journal.as_raw_fd());
    command.env(variable, &path);
    // SAFETY: `prctl` is safe between a fork and an exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        })
    };
    Ok((journal, path.into()))
}

/// Where a report goes. It is opened before the program runs, so that a bad path costs no run.
pub struct Output(Box<dyn Write>);

impl Output {
    pub fn create(path: &Path) -> Result<Output> {
        let file =
            File::create(path).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Output(Box::new(file)))
    }

    /// The program's own output then goes to standard error.
    pub fn standard(command: &mut Command) -> Output {
        command.stdout(io::stderr());
        Output(Box::new(io::stdout()))
    }

    pub fn write(mut self, text: &str) -> Result<()> {
        writeln!(self.0, "{text}").context("cannot write the report")
    }

    pub fn write_json(self, report: &impl Serialize) -> Result<()> {
        self.write(&serde_json::to_string_pretty(report)?)
    }
}

/// The program's status as a shell would give it, if that is a failure.
pub fn wait(mut program: Child) -> Result<Option<ExitCode>> {
    for signal in [libc::SIGINT, libc::SIGQUIT] {
        // SAFETY: no handler is involved. The terminal sends these to the program too.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    pass_on_endings(&program);
    let status = program.wait().context("cannot wait for the program")?;
    if let Some(signal) = status.signal() {
        eprintln!("ironstone: the program was ended by signal {signal}");
    }
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code
        .filter(|&code| code != 0)
        .map(|code| ExitCode::from(code as u8)))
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
