//! Ordinary HIP programs, built by real compilers and run unchanged under `ironstone run`.
//!
//! The programs are in `programs/hip`, and check their own results.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

/// A hung program is killed after this many seconds.
const TIME_LIMIT: &str = "900";

#[derive(Clone, Copy, Debug)]
enum Compiler {
    /// Clang 19 with HIP 6's headers: `libamdhip64.so.6` and code object v5.
    Clang,
    /// Debian's hipcc: `libamdhip64.so.5` and code object v4.
    Hipcc,
}

impl Compiler {
    fn compile(self, source: &str, isa: &str, flags: &[&str]) -> PathBuf {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("hip-{self:?}"));
        fs::create_dir_all(&folder).unwrap();
        let output = folder.join(source);
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/hip");
        let source = sources.join(source).with_extension("hip");
        let mut command = match self {
            Self::Clang => Toolchain::locate()
                .unwrap()
                .hip_compiler(&source, isa, &output),
            Self::Hipcc => {
                let mut hipcc = Command::new("hipcc");
                hipcc.args(["-O2", "-std=c++17", &format!("--offload-arch={isa}")]);
                // hipcc passes its arguments through a shell, so they hold no folder's name.
                for file in [
                    source.clone(),
                    sources.join("check.h"),
                    sources.join("fixtures.h"),
                ] {
                    fs::copy(&file, folder.join(file.file_name().unwrap())).unwrap();
                }
                hipcc.args(["-x", "hip"]).arg(source.file_name().unwrap());
                hipcc.arg("-o").arg(output.file_name().unwrap());
                hipcc
            }
        };
        let result = command
            .current_dir(&folder)
            .arg("-pthread")
            .args(flags)
            .output();
        let result = result.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let log = String::from_utf8_lossy(&result.stderr);
        assert!(result.status.success(), "{command:?}\n{log}");
        output
    }

    fn programs(self) -> &'static Programs {
        static BUILT: [OnceLock<Programs>; 2] = [const { OnceLock::new() }; 2];
        BUILT[self as usize].get_or_init(|| {
            self.compile("foreign", "gfx90a", &["-c", "-fPIC"]);
            Programs {
                kernels: self.compile("kernels", "gfx1030", &[]),
                runtime: self.compile("runtime", "gfx1030", &[]),
                edges: self.compile("edges", "gfx1030", &["-Wl,foreign"]),
                module: self.compile("module", "gfx1030", &["-c", "--cuda-device-only"]),
            }
        })
    }
}

struct Programs {
    kernels: PathBuf,
    runtime: PathBuf,
    edges: PathBuf,
    module: PathBuf,
}

struct Run {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Run {
    fn of(command: &Command) -> Self {
        let variables = command
            .get_envs()
            .filter_map(|(name, value)| Some((name, value?)));
        let output = Command::new("timeout")
            .arg(TIME_LIMIT)
            .arg(command.get_program())
            .args(command.get_args())
            .envs(variables)
            .output()
            .unwrap();
        let run = Self {
            succeeded: output.status.success(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        };
        // The harness shows this if the test fails.
        println!(
            "{command:?}: {}\n{}{}",
            output.status, run.stdout, run.stderr
        );
        run
    }

    fn passing(command: &Command) -> Self {
        let run = Self::of(command);
        assert!(run.succeeded && run.stdout.contains("ok "));
        run
    }
}

fn on(device: &str, program: &Path) -> Command {
    let mut command = Dist::for_tests().unwrap().run(device, program);
    command.env("IRONSTONE_CPU_DEVICES", "2");
    command
}

fn kernels(compiler: Compiler, device: &str) {
    let run = Run::passing(&on(device, &compiler.programs().kernels));
    assert_eq!(run.stderr, "");
}

fn runtime(compiler: Compiler, device: &str) {
    let run = Run::passing(&on(device, &compiler.programs().runtime));
    let expected = |line: &str| line.contains("not supported: cooperative launches");
    assert!(run.stderr.lines().all(expected));
}

/// The program, and its device code as a module.
fn texture_programs(compiler: Compiler) -> &'static [PathBuf; 2] {
    static BUILT: [OnceLock<[PathBuf; 2]>; 2] = [const { OnceLock::new() }; 2];
    BUILT[compiler as usize].get_or_init(|| {
        let built = compiler.compile("textures", "gfx1030", &["-c", "--cuda-device-only"]);
        let module = built.with_extension("co");
        fs::rename(built, &module).unwrap();
        [compiler.compile("textures", "gfx1030", &[]), module]
    })
}

fn textures(compiler: Compiler, device: &str) {
    let [program, module] = texture_programs(compiler);
    Run::passing(on(device, program).env("HIP_TEST_MODULE", module));
}

/// The cases of `edges` in which a kernel calls the host.
const SERVICES: [&str; 3] = ["device_printf", "device_malloc", "device_assert"];

fn edges(compiler: Compiler, device: &str) {
    let Programs { edges, module, .. } = compiler.programs();
    let mut command = on(device, edges);
    command.env("HIP_TEST_MODULE", module);
    let run = Run::passing(command.arg("--except").args(SERVICES));
    for message in [
        "it holds gfx90a",
        "--offload-arch=gfx1030",
        "hipGraphicsUnregisterResource is not supported",
        "forked child",
    ] {
        assert!(run.stderr.contains(message), "no `{message}`");
    }
}

fn services(compiler: Compiler, device: &str) {
    let run = Run::passing(on(device, &compiler.programs().edges).args(SERVICES));
    let lines = run.stdout.lines();
    let mut threads: Vec<_> = lines.filter(|line| line.starts_with("thread")).collect();
    threads.sort_unstable();
    let expected = [(1, 0), (1, 1), (41, 0), (41, 1)];
    assert_eq!(
        threads,
        expected.map(|(t, b)| format!("thread {t} of block {b}"))
    );
    let formatted = "one message to carry|  -42|ff  |2.50|-1099511627776|z|%\n";
    assert!(run.stdout.contains(formatted));
    assert!((run.stdout + &run.stderr).contains("value == 42"));
}

#[test]
fn kernels_call_the_host_on_cpu() {
    services(Compiler::Clang, "cpu");
}

#[test]
#[ignore = "debian: needs hipcc"]
fn debian_hipcc_kernels_call_the_host_on_cpu() {
    services(Compiler::Hipcc, "cpu");
}

#[test]
#[ignore = "long: lavapipe takes half a minute to compile each of these kernels"]
fn kernels_call_the_host_on_vulkan() {
    services(Compiler::Clang, "vulkan");
}

macro_rules! suite {
    ($($(#[$attribute:meta])? $name:ident: $compiler:ident on $device:literal;)*) => {$(
        mod $name {
            use super::Compiler;

            #[test]
            $(#[$attribute])?
            fn kernels() {
                super::kernels(Compiler::$compiler, $device);
            }

            #[test]
            $(#[$attribute])?
            fn runtime() {
                super::runtime(Compiler::$compiler, $device);
            }

            #[test]
            $(#[$attribute])?
            fn textures() {
                super::textures(Compiler::$compiler, $device);
            }

            #[test]
            $(#[$attribute])?
            fn edges() {
                super::edges(Compiler::$compiler, $device);
            }
        }
    )*};
}

suite! {
    clang_on_cpu: Clang on "cpu";
    clang_on_vulkan: Clang on "vulkan";
    #[ignore = "debian: needs hipcc"]
    debian_hipcc_on_cpu: Hipcc on "cpu";
    #[ignore = "debian: needs hipcc"]
    debian_hipcc_on_vulkan: Hipcc on "vulkan";
}

fn saxpy(device: &str) -> Command {
    let mut command = on(device, &Compiler::Clang.programs().kernels);
    command.arg("saxpy");
    command
}

#[test]
fn an_empty_visible_list_hides_every_device() {
    let run = Run::of(saxpy("cpu").env("HIP_VISIBLE_DEVICES", ""));
    assert!(run.stdout.contains("hipErrorNoDevice"));
    Run::passing(saxpy("cpu").env("HIP_VISIBLE_DEVICES", "1"));
}

#[test]
fn a_device_that_cannot_be_had_is_explained() {
    let run = Run::of(&saxpy("cpu:9"));
    assert!(!run.succeeded && run.stderr.contains("there is no device cpu:9"));
    let run = Run::of(saxpy("cpu").env("IRONSTONE_ISA", "gfx90a"));
    assert!(!run.succeeded && run.stderr.contains("does not run gfx90a"));
}

#[test]
fn a_missing_compiler_is_named() {
    let empty = tempfile::tempdir().unwrap();
    let mut command = saxpy("cpu");
    for variable in ["IRONSTONE_TOOLCHAIN", "IRONSTONE_CACHE_DIR"] {
        command.env(variable, empty.path());
    }
    let run = Run::of(&command);
    assert!(!run.succeeded);
    assert!(run.stderr.contains("clang was not found"), "{}", run.stderr);
}

/// The symbols that a library defines, each with its version.
fn exports(library: &Path) -> BTreeSet<String> {
    let mut nm = Command::new("nm");
    let output = nm.args(["-D", "--defined-only"]).arg(library).output();
    let text = String::from_utf8(output.unwrap().stdout).unwrap();
    let names = text.lines().filter_map(|line| line.split(' ').next_back());
    names.map(str::to_owned).collect()
}

#[test]
fn every_symbol_of_amds_libraries_is_exported_at_its_version() {
    let (dist, toolchain) = (Dist::for_tests().unwrap(), Toolchain::locate().unwrap());
    for name in ["lib/libamdhip64.so.6", "lib/libhiprtc.so.6"] {
        let theirs = exports(&toolchain.prefix().join(name));
        let ours = exports(&dist.root().join(name));
        let missing: Vec<_> = theirs.difference(&ours).collect();
        assert!(!theirs.is_empty() && missing.is_empty(), "{missing:?}");
    }
}
