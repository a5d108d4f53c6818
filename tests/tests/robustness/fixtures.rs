//! What is compiled from `programs/robustness`: by the parent, for its children to find.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Once};

use ironstone_xtask::dist::Dist;
use ironstone_xtask::toolchain::Toolchain;

const SHARED: [&str; 2] = ["-shared", "-fPIC"];

fn source(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("programs/robustness");
    folder.join(name)
}

/// An output's name holds its source's hash, so it is built once for each version.
fn output(name: &str) -> PathBuf {
    let hash = blake3::hash(&fs::read(source(name)).unwrap()).to_hex();
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("robustness-{}-{name}", &hash[..16]))
}

fn build(name: &str, make: impl FnOnce(&Path, &Path)) {
    let (output, folder) = (output(name), env!("CARGO_TARGET_TMPDIR"));
    if !output.exists() {
        let partial = tempfile::tempdir_in(folder).unwrap();
        make(&source(name), &partial.path().join("output"));
        fs::rename(partial.path().join("output"), output).unwrap();
    }
}

fn compile(command: &mut Command) {
    let output = command.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}\n{messages}");
}

pub fn build_all() {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        build("kernels.cl", |source, output| {
            let mut command = Dist::for_tests().unwrap().ironstone();
            command.args(["compile", "--target", "gfx1030", "-o"]);
            compile(command.arg(output).arg(source));
        });
        build("plugin.hip", |source, output| {
            let toolchain = Toolchain::locate().unwrap();
            compile(
                toolchain
                    .hip_compiler(source, "gfx1030", output)
                    .args(SHARED),
            );
        });
        build("saboteur.c", |source, output| {
            let flags = ["-O1", "-pthread", "-Wl,-soname,libvulkan.so.1", "-o"];
            compile(
                Command::new("cc")
                    .args(SHARED)
                    .arg(source)
                    .args(flags)
                    .arg(output),
            );
        });
    });
}

pub fn code_object() -> &'static [u8] {
    static BYTES: LazyLock<Vec<u8>> = LazyLock::new(|| fs::read(output("kernels.cl")).unwrap());
    &BYTES
}

pub fn plugin() -> PathBuf {
    output("plugin.hip")
}

pub fn saboteur() -> PathBuf {
    output("saboteur.c")
}
