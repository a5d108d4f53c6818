//! Building the programs, each once, and running them.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex, OnceLock};

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

/// A hung program is killed after this many seconds.
const TIME_LIMIT: &str = "900";

/// The programs that check themselves. All but `hip7` also link with AMD's library.
pub const PROGRAMS: [&str; 11] = [
    "kernels",
    "runtime",
    "edges",
    "textures",
    "memory",
    "per_thread",
    "graphs",
    "devices",
    "sharing",
    "reports",
    "hip7",
];

/// The cases of `edges` in which a kernel calls the host.
pub const SERVICES: [&str; 2] = ["device_printf", "device_malloc"];

pub fn sources() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/hip")
}

type Memo<K, V> = LazyLock<Mutex<HashMap<K, &'static OnceLock<V>>>>;

/// Tests that want the same value wait for one of them to make it.
fn once<K: Eq + Hash, V>(memo: &Memo<K, V>, key: K, make: impl FnOnce() -> V) -> &'static V {
    let new = || -> &'static OnceLock<V> { Box::leak(Box::default()) };
    let cell = *memo.lock().unwrap().entry(key).or_insert_with(new);
    cell.get_or_init(make)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Compiler {
    /// The fetched clang with HIP 6's headers: `libamdhip64.so.6` and code object v5.
    Clang,
    /// Debian's hipcc: `libamdhip64.so.5` and code object v4.
    Hipcc,
}

impl Compiler {
    pub fn build(self, name: &'static str) -> &'static PathBuf {
        static BUILT: Memo<(Compiler, &str), PathBuf> = LazyLock::new(Mutex::default);
        once(&BUILT, (self, name), || {
            let compile = |source, flags: &[&str]| self.compile(name, source, "gfx1030", flags);
            match name {
                "foreign" => self.compile(name, name, "gfx803", &["-c", "-fPIC"]),
                "runtime_gfx942" => self.compile(name, "runtime", "gfx942", &[]),
                "module" => compile(name, &["-c", "--cuda-device-only"]),
                "texture_module" => compile("textures", &["-c", "--cuda-device-only"]),
                "destructor" => compile(name, &["-fgpu-allow-device-init"]),
                "plugin" => compile(name, &["-shared", "-fPIC"]),
                "per_thread" => compile("memory", &["-fgpu-default-stream=per-thread"]),
                "edges" => {
                    self.build("foreign");
                    compile(name, &["-Wl,foreign"])
                }
                _ => compile(name, &[]),
            }
        })
    }

    fn compile(self, name: &str, source: &str, isa: &str, flags: &[&str]) -> PathBuf {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("hip-{self:?}"));
        fs::create_dir_all(&folder).unwrap();
        let (output, source) = (
            folder.join(name),
            sources().join(source).with_extension("hip"),
        );
        let mut command = match self {
            Self::Clang if name == "hip7" => {
                let mut hipcc = Dist::for_tests().unwrap().ironstone();
                hipcc.args(["cc", "-O2", "-std=c++17", &format!("--offload-arch={isa}")]);
                hipcc.arg(&source).args(["-l:libamdhip64.so.7", "-o", name]);
                hipcc
            }
            Self::Clang => (Toolchain::locate().unwrap()).hip_compiler(&source, isa, &output),
            Self::Hipcc => {
                // hipcc passes its arguments through a shell, so they hold no folder's name.
                let link = folder.join("sources");
                let _ = std::os::unix::fs::symlink(sources(), link);
                let mut hipcc = Command::new("hipcc");
                hipcc.args(["-O2", "-std=c++17", &format!("--offload-arch={isa}")]);
                let source = Path::new("sources").join(source.file_name().unwrap());
                hipcc.args(["-x", "hip"]).arg(source).args(["-o", name]);
                hipcc
            }
        };
        // Only `kernels` computes much on the host.
        if self == Self::Clang && name != "kernels" {
            command.args(["-Xarch_host", "-O0"]);
        }
        command.current_dir(&folder).args(flags);
        let result = command.args(["-pthread", "-ldl", "-Wl,-z,lazy"]).output();
        let result = result.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let log = String::from_utf8_lossy(&result.stderr);
        assert!(result.status.success(), "{command:?}\n{log}");
        output
    }

    /// Gives a program two devices, and the files that it opens.
    pub fn equip(self, name: &str, command: &mut Command) {
        command.env("IRONSTONE_CPU_DEVICES", "2");
        let module = if name == "textures" {
            "texture_module"
        } else {
            "module"
        };
        command.env("HIP_TEST_MODULE", self.build(module));
        if name == "reports" {
            command.env("HIP_TEST_PLUGIN", self.build("plugin"));
        }
    }

    pub fn command(self, name: &'static str, device: &str) -> Command {
        let mut command = Dist::for_tests().unwrap().run(device, self.build(name));
        self.equip(name, &mut command);
        command
    }

    /// Runs a program's cases, once, and requires them to pass.
    pub fn passing(self, name: &'static str, device: &'static str) -> &'static Run {
        static RUNS: Memo<(Compiler, &str, &str), Run> = LazyLock::new(Mutex::default);
        once(&RUNS, (self, name, device), || {
            let mut command = self.command(name, device);
            command.arg("--except").args(SERVICES);
            // No allocation of lavapipe's is that large.
            command.args((device == "vulkan").then_some("copy_over_4_gib"));
            // The dynamic linker binds a function when it is first called, and says so.
            let bindings = tempfile::tempdir().unwrap();
            command
                .env("LD_DEBUG", "bindings")
                .env("IRONSTONE_LOG", "debug");
            command.env("LD_DEBUG_OUTPUT", bindings.path().join("bindings"));
            let mut run = Run::passing(&command);
            for file in fs::read_dir(bindings.path()).unwrap() {
                let text = fs::read_to_string(file.unwrap().path()).unwrap();
                let to_hip = text.lines().filter(|line| line.contains("libamdhip64.so."));
                let names = to_hip.filter_map(|line| line.split(['`', '\'']).nth_back(1));
                run.called.extend(names.map(str::to_owned));
            }
            run
        })
    }
}

pub struct Run {
    pub succeeded: bool,
    pub stdout: String,
    /// Without the log.
    pub stderr: String,
    /// The HIP functions that were called, if that was watched.
    pub called: BTreeSet<String>,
    /// Those that answered "not supported".
    pub refused: BTreeSet<String>,
}

impl Run {
    pub fn of(command: &Command) -> Self {
        let variables = command.get_envs();
        let output = Command::new("timeout")
            .arg(TIME_LIMIT)
            .arg(command.get_program())
            .args(command.get_args())
            .envs(variables.filter_map(|(name, value)| Some((name, value?))))
            .current_dir(command.get_current_dir().unwrap_or(Path::new(".")))
            .output()
            .unwrap();
        let (stdout, stderr) = [&output.stdout, &output.stderr]
            .map(|bytes| String::from_utf8_lossy(bytes))
            .into();
        // The harness shows this if the test fails.
        println!("{command:?}: {}\n{stdout}{stderr}", output.status);
        let is_dated = |line: &&str| line.starts_with(|c: char| c.is_ascii_digit());
        let (log, messages): (Vec<_>, Vec<_>) = stderr.lines().partition(is_dated);
        let refusals = log
            .iter()
            .filter_map(|line| line.strip_suffix(" returns hipErrorNotSupported"));
        let refused = refusals.filter_map(|line| line.rsplit(' ').next());
        Self {
            succeeded: output.status.success(),
            stdout: stdout.into(),
            stderr: messages.join("\n"),
            called: BTreeSet::new(),
            refused: refused.map(str::to_owned).collect(),
        }
    }

    pub fn passing(command: &Command) -> Self {
        let run = Self::of(command);
        assert!(run.succeeded && run.stdout.contains("ok "));
        run
    }
}
