//! Running a scenario in a process of its own, and watching that process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use ironstone_xtask::dist::Dist;
use tempfile::TempDir;

use crate::gpu::Api;

pub const CHILD_FLAG: &str = "--scenario";

/// Past this, something has hung. It is far over what anything takes on a busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// One test for each of its devices and APIs.
#[derive(Clone, Copy)]
pub struct Scenario {
    pub name: &'static str,
    /// The body of the child process, on its main thread.
    pub child: fn(Api),
    /// Starts the child and judges it.
    pub parent: fn(Run),
    pub devices: &'static [&'static str],
    pub apis: &'static [Api],
    pub is_long: bool,
}

/// A scenario that is named after its child's function, and that passes if the child succeeds.
macro_rules! scenario {
    ($child:ident) => {
        $crate::harness::Scenario::new(stringify!($child), $child)
    };
}

impl Scenario {
    pub fn new(name: &'static str, child: fn(Api)) -> Self {
        Self {
            name,
            child,
            parent: |run| drop(run.succeed()),
            devices: &["cpu", "vulkan"],
            apis: &[Api::Hip, Api::OpenCl],
            is_long: false,
        }
    }

    pub fn judged(self, parent: fn(Run)) -> Self {
        Self { parent, ..self }
    }

    pub fn on(self, devices: &'static [&'static str]) -> Self {
        Self { devices, ..self }
    }

    pub fn through(self, apis: &'static [Api]) -> Self {
        Self { apis, ..self }
    }

    pub fn long(self) -> Self {
        let is_long = true;
        Self { is_long, ..self }
    }
}

/// Polls until `find` finds something.
#[track_caller]
pub fn eventually<T>(what: &str, find: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, find).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

pub fn within<T>(limit: Duration, mut find: impl FnMut() -> Option<T>) -> Option<T> {
    let (start, mut nap) = (Instant::now(), Duration::from_millis(1));
    loop {
        match find() {
            None if start.elapsed() < limit => thread::sleep(nap),
            found => return found,
        }
        nap = (2 * nap).min(Duration::from_millis(20));
    }
}

/// A child that is still to be started. It runs in a folder of its own.
pub struct Run {
    pub command: Command,
    pub device: &'static str,
    pub api: Api,
    pub patience: Duration,
    name: &'static str,
    folder: TempDir,
}

impl Run {
    pub fn new(name: &'static str, device: &'static str, api: Api) -> Self {
        Self::with_flags(name, device, api, &[])
    }

    fn with_flags(name: &'static str, device: &'static str, api: Api, flags: &[&str]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut command = Dist::for_tests().unwrap().ironstone();
        command.args(["run", "--device", device]).args(flags);
        command.arg("--").arg(env::current_exe().unwrap());
        command.args([CHILD_FLAG, name, api.name()]);
        command.current_dir(&folder).env("TMPDIR", folder.path());
        Self {
            command,
            device,
            api,
            patience: PATIENCE,
            name,
            folder,
        }
    }

    /// Another run of the same scenario, with flags for `ironstone run`.
    pub fn again(&self, flags: &[&str]) -> Self {
        Self::with_flags(self.name, self.device, self.api, flags)
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Makes the child build every kernel, and its Vulkan driver too.
    pub fn without_caches(mut self) -> Self {
        self.command.env("IRONSTONE_CACHE_SIZE", "0");
        self.command.env("MESA_SHADER_CACHE_DISABLE", "true");
        self
    }

    pub fn start(mut self) -> Running {
        let log = |name| File::create(self.folder.path().join(name)).unwrap();
        let command = self.command.stdout(log("stdout")).stderr(log("stderr"));
        // A session of its own tells the child's descendants from all other processes.
        // SAFETY: `setsid` is safe after a fork.
        unsafe { command.pre_exec(|| Ok(_ = libc::setsid())) };
        Running {
            child: command.stdin(Stdio::null()).spawn().unwrap(),
            patience: self.patience,
            folder: self.folder,
        }
    }

    pub fn succeed(self) -> Running {
        let mut running = self.start();
        let status = running.end();
        assert!(status.success(), "{status}\n{}", running.log());
        running
    }
}

pub struct Running {
    child: Child,
    patience: Duration,
    folder: TempDir,
}

impl Running {
    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.file(name)).unwrap()).into()
    }

    pub fn log(&self) -> String {
        self.text("stdout") + &self.text("stderr")
    }

    #[track_caller]
    pub fn assert_printed(&self, stream: &str, text: &str) {
        let log = self.log();
        assert!(self.text(stream).contains(text), "no `{text}` in:\n{log}");
    }

    pub fn wait_for_line(&mut self, line: &str) {
        eventually(line, || {
            let has_ended = self.child.try_wait().unwrap().is_some();
            let is_there = self.text("stdout").lines().any(|printed| printed == line);
            assert!(is_there || !has_ended, "{}", self.log());
            is_there.then_some(())
        });
    }

    /// Signals the child's process group, as a terminal does.
    pub fn signal(&self, signal: i32) {
        // SAFETY: the group is the child's own, and the child has not been waited for.
        unsafe { libc::killpg(self.child.id() as i32, signal) };
    }

    /// Kills the child alone.
    pub fn kill(&mut self) {
        self.child.kill().unwrap();
    }

    /// The processes that the child has started, and that are alive.
    pub fn descendants(&self) -> Vec<i32> {
        let own = self.child.id().to_string();
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let stats =
            processes.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
        let descendant = |stat: String| {
            let (process, _) = stat.split_once(' ')?;
            let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
            let (state, session) = (fields[0], fields[3]);
            (session == own && process != own && state != "Z").then(|| process.parse().unwrap())
        };
        stats.filter_map(descendant).collect()
    }

    /// Waits for the child to end, and insists that it leaves no process behind.
    pub fn end(&mut self) -> ExitStatus {
        let status = within(self.patience, || self.child.try_wait().unwrap());
        let status = status.unwrap_or_else(|| panic!("it has hung\n{}", self.log()));
        let is_alone = || self.descendants().is_empty().then_some(());
        let is_alone = within(Duration::from_secs(4), is_alone).is_some();
        assert!(is_alone, "it left a process behind\n{}", self.log());
        status
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        for process in self.descendants() {
            // SAFETY: it has no preconditions.
            unsafe { libc::kill(process, libc::SIGKILL) };
        }
    }
}
