//! The actions on clang, llvm-link and lld themselves, with the options that comgr would add.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use ironstone_code_object::Processor;
use parking_lot::Mutex;

use super::protocol::{Action, Request};
use super::server::Result;
use super::standby::Standby;
use crate::lifeline;
use crate::toolchain::{self, Description, joined};

/// The device libraries still have these, and LLVM 22 does not.
const DROPPED_PROCESSORS: [&str; 2] = ["gfx940", "gfx941"];

/// That of the tool which is running.
static LIFELINE: Mutex<Option<PipeWriter>> = Mutex::new(None);

pub(super) fn kill_running_tool() {
    LIFELINE.lock().take();
}

pub(super) struct Clang {
    program: PathBuf,
    device_libraries: PathBuf,
    temporary_folder: PathBuf,
    standby: Cell<Option<Standby>>,
}

impl Clang {
    /// `program` is `bin/clang` in a prefix that has the device libraries.
    pub fn open(program: &Path) -> Result<Self> {
        // An application that ignores this signal hands that down, and it would lose each status.
        // SAFETY: the default disposition is always valid.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let prefix = program.ancestors().nth(2).unwrap_or(program);
        Ok(Self {
            program: program.into(),
            device_libraries: toolchain::device_libraries_in(prefix)?,
            temporary_folder: toolchain::temporary_folder(),
            standby: Cell::default(),
        })
    }

    pub fn describe(&self) -> Result<Description> {
        let (llvm, _) = toolchain::resources_of(&self.program).ok_or("it has no headers")?;
        let is_known = |name: &&str| {
            let library = format!("oclc_isa_version_{}.bc", name.trim_start_matches("gfx"));
            !DROPPED_PROCESSORS.contains(name) && self.device_libraries.join(library).exists()
        };
        let processors = Processor::all().map(Processor::name).filter(is_known);
        Ok(Description {
            llvm,
            processors: processors.map(Into::into).collect(),
            ..Description::default()
        })
    }

    /// Whether the output was written.
    pub fn run(&self, request: &Request) -> Result<bool> {
        let folder = Path::new(&request.folder);
        let output = folder.join(&request.output);
        let mut tool = self.command(request)?;
        let inputs = request.inputs.iter().map(|(_, name)| folder.join(name));
        tool.args(inputs).arg("-o").arg(&output);
        let (mut child, lifeline) = (self.spawn(&mut tool))
            .map_err(|error| format!("{}: {error}", tool.get_program().display()))?;
        *LIFELINE.lock() = Some(lifeline);
        if let Some(mut messages) = child.stderr.take() {
            io::copy(&mut messages, &mut io::stderr())?;
        }
        let status = child.wait()?;
        LIFELINE.lock().take();
        let fate = match status.code() {
            Some(0 | 1) => return Ok(status.success() && output.exists()),
            // Clang catches its own crash, and reports the signal as a shell would.
            Some(code @ 129..) => ExitStatus::from_raw(code - 128),
            _ => status,
        };
        Err(format!("the compiler process ended with {fate}").into())
    }

    fn spawn(&self, tool: &mut Command) -> io::Result<(Child, PipeWriter)> {
        if tool.get_program() != self.program {
            return lifeline::spawn(tool.stderr(Stdio::piped()));
        }
        let start = || Standby::start(&self.program, &self.temporary_folder);
        let standby = self.standby.take().and_then(Standby::if_usable);
        let running = standby.map_or_else(start, Ok)?.run(tool.get_args())?;
        self.standby.set(start().ok());
        Ok(running)
    }

    fn command(&self, request: &Request) -> Result<Command> {
        let tool = |name| toolchain::command(self.program.with_file_name(name));
        let (_, target) = request.isa_name.split_once("--").unwrap_or_default();
        let for_the_gpu = [
            "--target=amdgcn-amd-amdhsa".into(),
            format!("-mcpu={target}"),
        ];
        let as_hip = ["-xhip".into(), format!("--offload-arch={target}")];
        let (language, stage): (_, &[&str]) = match request.action {
            Action::CompileOpenCl { .. } => (for_the_gpu, &["-c", "-emit-llvm"]),
            Action::CompileHip => (
                as_hip,
                &[
                    "-c",
                    "-emit-llvm",
                    "--cuda-device-only",
                    "--no-gpu-bundle-output",
                ],
            ),
            Action::GenerateRelocatable | Action::Assemble => (for_the_gpu, &["-c", "-nogpulib"]),
            Action::GenerateAssembly => (for_the_gpu, &["-S", "-nogpulib"]),
            Action::LinkBitcode => return Ok(tool("llvm-link")),
            Action::LinkExecutable => {
                let mut lld = tool("ld.lld");
                lld.arg("-shared")
                    .args(request.options.iter().flat_map(for_the_linker));
                return Ok(lld);
            }
            Action::CompileForHost => return Err("LLVM's library builds host code".into()),
        };
        let mut clang = tool("clang");
        clang.args([
            "--no-default-config",
            "-fintegrated-cc1",
            "-fno-crash-diagnostics",
        ]);
        // Naming a folder that holds no ROCm spares the search for one.
        clang.arg(joined("--rocm-path=", Path::new(&request.folder)));
        clang.arg(joined("--rocm-device-lib-path=", &self.device_libraries));
        clang.args(language).args(stage).args(&request.options);
        Ok(clang)
    }
}

fn for_the_linker(option: &OsString) -> Option<&str> {
    option.to_str()?.strip_prefix("-Wl,")
}
