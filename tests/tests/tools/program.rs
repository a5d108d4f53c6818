//! Builds the programs in `programs`, and finds their lines.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::run;
use ironstone_xtask::toolchain::Toolchain;

pub fn source(name: &str) -> PathBuf {
    (Path::new(env!("CARGO_MANIFEST_DIR")).join("programs")).join(name)
}

/// The number of the line that ends in `@MARK`.
pub fn line(name: &str, mark: &str) -> usize {
    let (text, ending) = (
        fs::read_to_string(source(name)).unwrap(),
        format!(" @{mark}"),
    );
    1 + text.lines().position(|it| it.ends_with(&ending)).unwrap()
}

/// Calls `build` once for each `variant` of a program, however many tests want it.
fn built(name: &str, variant: &[&str], build: impl FnOnce(&Path)) -> PathBuf {
    static BUILT: Mutex<BTreeMap<PathBuf, Arc<OnceLock<()>>>> = Mutex::new(BTreeMap::new());
    let hash = blake3::hash(variant.join(" ").as_bytes()).to_hex();
    let file = format!("{}-{}", name.replace('/', "-"), &hash[..8]);
    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join(file);
    let once = (BUILT.lock().unwrap().entry(program.clone()).or_default()).clone();
    once.get_or_init(|| build(&program));
    program
}

pub fn hip(name: &str, isa: &str, flags: &[&str]) -> PathBuf {
    built(name, &[&[isa], flags].concat(), |program| {
        let mut clang = (Toolchain::locate().unwrap()).hip_compiler(&source(name), isa, program);
        run(clang.args(flags)).unwrap();
    })
}

/// Needs Debian's compilers and its ICD loader.
pub fn opencl(compiler: &str, name: &str) -> PathBuf {
    built(name, &[], |program| {
        let mut compiler = Command::new(compiler);
        compiler.args(["-g", "-o"]).arg(program).arg(source(name));
        run(compiler.arg("-l:libOpenCL.so.1")).unwrap();
    })
}

pub fn ironstone(arguments: &[&str]) -> Command {
    let mut command = Dist::for_tests().unwrap().ironstone();
    command.env_remove("IRONSTONE_DEVICE").args(arguments);
    command
}

/// What a command has printed, and its exit code. The harness shows the text if the test fails.
pub fn finish(command: &mut Command) -> ([String; 2], Option<i32>) {
    let output = command.output().unwrap();
    let texts = [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    println!("{}{}", texts[0], texts[1]);
    (texts, output.status.code())
}

#[track_caller]
pub fn assert_in_order(mut text: &str, parts: &[&str]) {
    for part in parts {
        let Some((_, rest)) = text.split_once(part) else {
            panic!("no `{part}` in what is left:\n{text}");
        };
        text = rest;
    }
}
