//! `ironstone setup`: fetches what the machine lacks.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::builder::{PossibleValue, PossibleValuesParser};
use ironstone_setup::environment::{CXX_LIBRARY, OPENCL, Part, ROCR, TOOLCHAIN, data_folder};

use crate::installation;

#[derive(clap::Args)]
pub struct Args {
    /// Also fetch these parts. Later runs keep them
    #[arg(long, value_name = "PART", value_delimiter = ',', value_parser = part_names())]
    with: Vec<String>,
}

fn part_names() -> PossibleValuesParser {
    let offered = (TOOLCHAIN.optional.iter()).filter(|part| !part.purpose.is_empty());
    PossibleValuesParser::new(offered.map(|part| PossibleValue::new(part.name).help(part.purpose)))
}

/// The parts that stand in for what this machine lacks.
fn parts_for_this_machine() -> impl Iterator<Item = &'static Part> {
    let has_amd_gpu = fs::metadata("/dev/kfd").is_ok();
    // SAFETY: loading an HSA runtime starts nothing.
    let loads = |path: &str| unsafe { libloading::Library::new(path) }.is_ok();
    let has_rocr = || {
        [
            "/opt/rocm/lib/libhsa-runtime64.so.1",
            "libhsa-runtime64.so.1",
        ]
        .into_iter()
        .any(loads)
    };
    let cxx_library = crate::cc::system_gcc().is_none().then_some(&CXX_LIBRARY);
    cxx_library
        .into_iter()
        .chain((has_amd_gpu && !has_rocr()).then_some(&ROCR))
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut out = io::stdout();
    let client = data_folder()?.join("client");
    let named = args.with.iter().filter_map(|name| TOOLCHAIN.part(name));
    let parts = Vec::from_iter(named.chain(parts_for_this_machine()));
    let toolchain = TOOLCHAIN.ensure_with(&parts, &client)?;
    writeln!(out, "toolchain  {}", toolchain.display())?;
    let opencl = system_opencl().map_or_else(|| OPENCL.ensure(&client), Ok)?;
    writeln!(out, "OpenCL     {}", opencl.display())?;
    if client.exists() {
        fs::remove_dir_all(client)?;
    }
    let root = installation::root_for_builds()?;
    writeln!(out, "libraries  {}", root.display())?;
    writeln!(out, "Ready. `ironstone doctor` checks it.")?;
    Ok(ExitCode::SUCCESS)
}

/// The system's OpenCL loader, if [`ironstone cc`](crate::cc) can build with it.
pub fn system_opencl() -> Option<PathBuf> {
    let has_headers = Path::new("/usr/include/CL/cl.h").exists();
    let loader = crate::cc::system_file("libOpenCL.so");
    loader.filter(|_| has_headers && crate::cc::system_gcc().is_some())
}
