//! A `build.rs` that builds a crate's kernels for three GPUs, and fails if any of them spills.
//!
//! With `ironstone-compiler` among the build dependencies, the crate then embeds the bundle with
//! `include_bytes!(concat!(env!("OUT_DIR"), "/scale.bundle"))`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

use ironstone_compiler::{Build, Input, Language, Stage, write_bundle};

const SOURCE: &str = "examples/scale.hip";

fn main() -> Result<(), Box<dyn Error>> {
    let folder = env::var_os("OUT_DIR").ok_or("Cargo sets OUT_DIR for a build script")?;
    build_kernels(Path::new(&folder))
}

fn build_kernels(folder: &Path) -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let source = Input::source(Language::Hip, SOURCE, fs::read(SOURCE)?);
    let mut builds = Vec::new();
    for target in ["gfx90a", "gfx1030", "gfx1100"] {
        builds.push(Build::new(target.parse()?).input(source.clone()));
    }

    let mut objects = Vec::new();
    for output in Build::run_all(&builds, Stage::Executable) {
        let output = output?;
        for header in &output.included_files {
            println!("cargo::rerun-if-changed={}", header.display());
        }
        let object = objects.push_mut(output.code_object()?);
        for kernel in object.kernels() {
            let (kernel, target) = (kernel?, object.target());
            let waves = target.processor().occupancy(&kernel).waves;
            println!("{} on {target}: {waves} waves a SIMD", kernel.name);
            if kernel.vgpr_spill_count > 0 {
                return Err(format!("{} spills on {target}", kernel.name).into());
            }
        }
    }

    let code: Vec<_> = (objects.iter())
        .map(|object| (object.target(), &object.bytes()[..]))
        .collect();
    Ok(fs::write(folder.join("scale.bundle"), write_bundle(&code))?)
}

#[test]
fn the_bundle_holds_each_target() {
    let folder = tempfile::tempdir().unwrap();
    build_kernels(folder.path()).unwrap();
    let bundle = fs::read(folder.path().join("scale.bundle")).unwrap();
    let bundle = ironstone_code_object::FatBinary::parse(bundle).unwrap();
    let targets: Vec<_> = bundle.targets().map(|target| target.to_string()).collect();
    assert_eq!(targets, ["gfx90a", "gfx1030", "gfx1100"]);
}
