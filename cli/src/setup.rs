//! `ironstone setup`: fetches what the machine lacks.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use ironstone_setup::environment::{OPENCL, TOOLCHAIN, data_folder};

use crate::installation;

pub fn run() -> Result<ExitCode> {
    let mut out = io::stdout();
    let client = data_folder()?.join("client");
    writeln!(out, "toolchain  {}", TOOLCHAIN.ensure(&client)?.display())?;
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
