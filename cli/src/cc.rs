//! `ironstone cc`, `hipcc` and `amdclang++`: the fetched clang, set up for HIP on Ironstone.

mod arguments;
mod device_link;
mod output;

use std::ffi::{OsStr, OsString};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use ironstone::Device;
use ironstone_setup::environment::{
    HIP_INCLUDE, HIP_VERSION, OPENCL, OPENMP, TOOLCHAIN, hip_flags,
};
use ironstone_setup::process::joined;

pub use arguments::Driver;
use arguments::Invocation;

use crate::installation;

const HELP: &str = "\
Builds a HIP program with the toolchain that `ironstone setup` fetches.

Usage: ironstone cc [OPTION]... FILE...

Files named .hip, .cu, .cpp, .cxx and .cc are HIP, and .c is C. The options are hipcc's:

  -o FILE              The file to write
  -c                   Compile, and do not link
  --offload-arch=ISA   Build for this GPU; may be repeated [default: the best device's]
  --genco              Write only device code, for hipModuleLoad
  -fgpu-rdc            Link device code across files
  -O0, -g, -I, -D, -l  As for clang, like every other option [default: -O3]
  --print-include-dir  Print the folder of the HIP headers, for another compiler
  --version            Print the versions of HIP and clang

HIPCC_COMPILE_FLAGS_APPEND, HIPCC_LINK_FLAGS_APPEND, HCC_AMDGPU_TARGET and HIPCC_VERBOSE apply.
";

#[derive(clap::Args)]
#[command(disable_help_flag = true, override_help = HELP)]
pub struct Args {
    #[arg(allow_hyphen_values = true, trailing_var_arg = true, value_hint = clap::ValueHint::FilePath)]
    pub arguments: Vec<OsString>,
}

/// Becomes clang, unless the question is one that hipcc answers itself.
pub fn run(driver: Driver, arguments: &[OsString]) -> Result<ExitCode> {
    let asks = |flag: &str| driver == Driver::Hipcc && arguments.iter().any(|word| word == flag);
    let mut out = io::stdout();
    if asks("--help") || asks("-h") {
        write!(out, "{HELP}")?;
        return Ok(ExitCode::SUCCESS);
    }
    let toolchain = toolchain()?;
    if asks("--print-include-dir") {
        writeln!(out, "{}", hip_headers(&toolchain).display())?;
        return Ok(ExitCode::SUCCESS);
    }
    if asks("--short-version") {
        writeln!(out, "{HIP_VERSION}")?;
        return Ok(ExitCode::SUCCESS);
    }
    if asks("--version") {
        writeln!(out, "HIP version: {HIP_VERSION}")?;
    }
    let mut clang = command(&toolchain, Invocation::new(driver, arguments)?)?;
    if std::env::var_os("HIPCC_VERBOSE").is_some_and(|level| level != "0" && !level.is_empty()) {
        eprintln!("hipcc-cmd: {clang:?}");
    }
    let error = clang.exec();
    Err(error).with_context(|| format!("cannot run {}", clang.get_program().display()))
}

pub fn toolchain() -> Result<PathBuf> {
    let prefix = TOOLCHAIN.prefix()?;
    let has = |file| prefix.join(file).exists();
    anyhow::ensure!(
        has("bin/clang++") && has("include/hip/hip_runtime.h"),
        "clang and the HIP headers are not in {}; `ironstone setup` fetches them",
        prefix.display()
    );
    Ok(prefix)
}

pub fn hip_headers(toolchain: &Path) -> PathBuf {
    let alone = Some(toolchain.join(HIP_INCLUDE)).filter(|folder| folder.exists());
    alone.unwrap_or_else(|| toolchain.join("include"))
}

fn command(toolchain: &Path, mut invocation: Invocation) -> Result<Command> {
    output::avoid_percent_signs(&mut invocation);
    let root = installation::root()?;
    let mut clang = ironstone_compiler::repairing_clang(&toolchain.join("bin/clang++"))?;
    clang.env("TMPDIR", ironstone_compiler::toolchain::temporary_folder());
    // What comes before the user's options can be overridden by them.
    clang.arg("--start-no-unused-arguments");
    match system_gcc() {
        _ if invocation.has_option("--gcc-toolchain") => clang.arg("--no-default-config"),
        // Its libraries, and objects that it compiled, then link too.
        Some(gcc) => clang
            .arg("--no-default-config")
            .arg(joined("--gcc-install-dir=", &gcc)),
        // The toolchain's own C++ library is newer than any on the system.
        None => clang.arg("-static-libstdc++"),
    };
    clang
        .args(["-fuse-ld=lld", "-no-hip-rt"])
        // CMake looks for its packages in what clang takes for ROCm.
        .arg(joined("--rocm-path=", &root))
        .arg(joined("--hip-path=", &root))
        .args(hip_flags(toolchain))
        .arg(joined("-isystem", &hip_headers(toolchain)));
    // Build scripts give it various values, and a second one would be a warning.
    if !invocation.has_option("-D__HIP_PLATFORM_AMD__") {
        clang.arg("-D__HIP_PLATFORM_AMD__");
    }
    // HIP's headers can tell only a processor's default, since clang 22 no longer says.
    if invocation.has_option("-mwavefrontsize64") {
        clang.args([
            "-D__AMDGCN_WAVEFRONT_SIZE=64",
            "-D__AMDGCN_WAVEFRONT_SIZE__=64",
        ]);
    }
    if invocation.needs_isa {
        // Another runtime's backends are not this command's.
        let has_other_runtime =
            std::env::var_os("IRONSTONE_RUNTIME").is_some_and(|it| !it.is_empty());
        let device = match Device::best() {
            Err(_) if has_other_runtime => Device::open("cpu"),
            device => device,
        };
        let device = device.context("no --offload-arch was given, and there is no device")?;
        clang.arg(format!("--offload-arch={}", device.info().isa()));
    }
    if invocation.links {
        // It goes first, since a folder of the user's may hold AMD's libraries.
        clang
            .arg("-Xlinker")
            .arg(joined("-rpath=", &root.join("lib")));
    }
    clang.args(&invocation.defaults);
    clang.arg("--end-no-unused-arguments");
    clang.args(&invocation.words);

    clang.arg("--start-no-unused-arguments");
    let opencl = OPENCL.find();
    clang.args(
        opencl
            .iter()
            .map(|prefix| joined("-idirafter", &prefix.join("include"))),
    );
    if invocation.links {
        let opencl = opencl.filter(|_| invocation.has_option("-lOpenCL"));
        // Clang's OpenMP library is the toolchain's.
        let is_openmp = |option: &String| option == "-fopenmp" || option == "-fopenmp=libomp";
        let openmp = invocation.options.iter().any(is_openmp);
        let alone = Some(toolchain.join(OPENMP)).filter(|prefix| prefix.exists());
        let openmp = openmp.then(|| alone.unwrap_or_else(|| toolchain.to_owned()));
        clang.arg(joined("-L", &root.join("lib")));
        for prefix in opencl.into_iter().chain(openmp) {
            let folder = prefix.join("lib");
            clang
                .arg(joined("-L", &folder))
                .arg("-Xlinker")
                .arg(joined("-rpath=", &folder));
        }
        clang.arg("-Wl,--push-state,--as-needed,-lamdhip64,-lpthread,-ldl,--pop-state");
    }
    clang.arg("--end-no-unused-arguments");
    Ok(clang)
}

/// The folder of the system's GCC, if it has the C++ library.
pub fn system_gcc() -> Option<PathBuf> {
    let library = system_file("libstdc++.so").and(system_file("crtbegin.o"))?;
    library.parent().map(Path::to_owned)
}

/// Where the system's C++ compiler finds a library.
pub fn system_file(name: &str) -> Option<PathBuf> {
    let mut gcc = Command::new("g++");
    let answer = gcc.arg(format!("-print-file-name={name}")).output().ok()?;
    // It gives the name back if it has no such file.
    let path = Path::new(OsStr::from_bytes(answer.stdout.trim_ascii_end()));
    path.is_absolute().then(|| path.to_owned())
}
