//! The relocatable tree of `bin`, `lib` and `etc`, made from the programs that cargo builds.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

pub const AUDIT_MODULE: &str = "lib/ironstone/libironstone_audit.so";
pub const OPENCL_VENDORS: &str = "etc/OpenCL/vendors/";

/// Says what the tree was made from.
const STAMP: &str = ".built-from";

/// Each library's name beside the command, and its place in the tree.
const LIBRARIES: [(&str, &str); 2] = [
    ("libironstone-runtime", "lib/libironstone.so"),
    ("libironstone-audit", AUDIT_MODULE),
];

const LINKS: &[(&str, &str)] = &[
    ("bin/amdclang", "ironstone"),
    ("bin/amdclang++", "ironstone"),
    ("bin/hipcc", "ironstone"),
    ("bin/hipconfig", "ironstone"),
    ("bin/rocm_agent_enumerator", "ironstone"),
    (
        "lib/ironstone/ironstone-compiler-worker",
        "../../bin/ironstone",
    ),
    ("lib/libironstone_opencl.so", "libironstone.so"),
];

macro_rules! cmake {
    ($package:literal, $file:literal) => {
        (
            concat!("lib/cmake/", $package, "/", $file),
            include_str!(concat!("../cmake/", $file)),
        )
    };
}

const TEXTS: &[(&str, &str)] = &[
    // A bare name keeps the tree relocatable: the dynamic loader finds the library.
    (
        "etc/OpenCL/vendors/ironstone.icd",
        "libironstone_opencl.so\n",
    ),
    cmake!("hip", "hip-config.cmake"),
    cmake!("hip-lang", "hip-lang-config.cmake"),
    cmake!("hiprtc", "hiprtc-config.cmake"),
];

const CMAKE_VERSION: &str = include_str!("../cmake/hip-config-version.cmake");

/// Where ROCm has its compilers, and so where build scripts look for them.
pub const LLVM_PROGRAMS: &str = "llvm/bin";

/// The names under which the command is clang.
const COMPILERS: [&str; 4] = ["clang", "clang++", "amdclang", "amdclang++"];

const LLVM_TOOLS: [&str; 15] = [
    "clang-offload-bundler",
    "ld.lld",
    "llc",
    "lld",
    "llvm-ar",
    "llvm-as",
    "llvm-dis",
    "llvm-link",
    "llvm-mc",
    "llvm-nm",
    "llvm-objcopy",
    "llvm-objdump",
    "llvm-ranlib",
    "llvm-readelf",
    "opt",
];

/// Fills `root` from the `ironstone` program at `command` and the libraries beside it. It costs a
/// few system calls if that has been done, and programs that run from the tree are not disturbed.
pub fn assemble(command: &Path, root: &Path) -> Result<()> {
    let libraries = LIBRARIES.map(|(name, place)| (command.with_file_name(name), place));
    let mut copies = Vec::from(libraries);
    copies.push((command.to_owned(), "bin/ironstone"));
    let stamp = stamp(&copies)?;
    let is_fresh = || fs::read_to_string(root.join(STAMP)).is_ok_and(|old| old == stamp);
    if is_fresh() {
        return Ok(());
    }
    let fill = || -> Result<()> {
        fs::create_dir_all(root)?;
        let lock = File::create(root.join(".lock"))?;
        lock.lock()?;
        if is_fresh() {
            return Ok(());
        }
        for (source, place) in &copies {
            replace(&root.join(place), |new| fs::copy(source, new).map(drop))?;
        }
        for (place, target) in LINKS {
            replace(&root.join(place), |new| symlink(target, new))?;
        }
        for (place, text) in TEXTS {
            replace(&root.join(place), |new| fs::write(new, text))?;
        }
        for package in ["hip", "hip-lang", "hiprtc"] {
            let place = format!("lib/cmake/{package}/{package}-config-version.cmake");
            replace(&root.join(place), |new| fs::write(new, CMAKE_VERSION))?;
        }
        crate::jump_tables::link(&root.join("lib"), crate::libraries::ALL)?;
        Ok(fs::write(root.join(STAMP), &stamp)?)
    };
    fill().with_context(|| format!("cannot lay out the libraries in {}", root.display()))
}

/// Gives `root` the places that ROCm has for the HIP headers and LLVM, which are fetched and so not
/// packaged.
pub fn link_toolchain(root: &Path, toolchain: &Path, headers: &Path) -> io::Result<()> {
    let programs = root.join(LLVM_PROGRAMS);
    fs::create_dir_all(&programs)?;
    for name in COMPILERS {
        link(&programs.join(name), Path::new("../../bin/ironstone"))?;
    }
    for name in LLVM_TOOLS {
        link(&programs.join(name), &toolchain.join("bin").join(name))?;
    }
    link(&root.join("include"), headers)
}

fn link(place: &Path, target: &Path) -> io::Result<()> {
    match fs::read_link(place) {
        Ok(old) if old == target => Ok(()),
        Ok(_) => replace(place, |new| symlink(target, new)),
        // A real file stays, as when the tree was unpacked into `/usr/local`.
        Err(_) if place.exists() => Ok(()),
        Err(_) => symlink(target, place),
    }
}

fn stamp(copies: &[(PathBuf, &str)]) -> Result<String> {
    let line = |(source, _): &(PathBuf, &str)| {
        let file = fs::metadata(source)
            .with_context(|| format!("{} is missing: install Ironstone again", source.display()))?;
        Ok(format!(
            "{source:?} {} {:?}\n",
            file.len(),
            file.modified()?
        ))
    };
    copies.iter().map(line).collect()
}

/// Has `make` create a file under another name, which then takes the place of `path` at once.
fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let partial = path.with_added_extension("partial");
    path.parent().map(fs::create_dir_all).transpose()?;
    // An interrupted run may have left one.
    let _ = fs::remove_file(&partial);
    make(&partial)?;
    fs::rename(&partial, path)
}
