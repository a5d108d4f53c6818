//! `ironstone doctor`: tries each part, and says what is missing and how to get it.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ironstone::{Backend, Device, Grid, Source};
use ironstone_compiler::{Build, Cache, Input, Language, Stage, toolchain};
use ironstone_setup::environment::OPENCL;

use crate::{cc, installation, setup};

const KERNEL: &str =
    "kernel void square(global uint *x) { x[get_global_id(0)] *= x[get_global_id(0)]; }";

struct Part {
    name: &'static str,
    /// What does not work without it; empty if its absence is no fault.
    needed_for: &'static str,
    check: fn() -> Result<String>,
}

const fn part(name: &'static str, needed_for: &'static str, check: fn() -> Result<String>) -> Part {
    Part {
        name,
        needed_for,
        check,
    }
}

const PARTS: &[Part] = &[
    part("libraries", "ironstone run", libraries),
    part("compiler", "OpenCL C and hipRTC", compiler),
    part("clang", "full speed on the cpu device", clang),
    part("HIP", "", hip),
    part("OpenCL", "", opencl),
    part("SPIR-V", "", || {
        Ok(toolchain::spirv_translators()?[0].display().to_string())
    }),
    part("amd", "", || devices(Backend::Amd)),
    part("nvidia", "", || devices(Backend::Nvidia)),
    part("vulkan", "", || devices(Backend::Vulkan)),
    part("cpu", "", || devices(Backend::Cpu)),
    part("test run", "any program", test_run),
];

/// Fails if something is missing that programs need.
pub fn run() -> Result<ExitCode> {
    let mut out = io::stdout().lock();
    let mut faults = Vec::new();
    for Part {
        name,
        needed_for,
        check,
    } in PARTS
    {
        let (mark, text) = match check() {
            Ok(found) => ("ok", found),
            Err(error) if needed_for.is_empty() => ("absent", format!("{error:#}")),
            Err(error) => {
                faults.push(*needed_for);
                ("FAILED", format!("{error:#}"))
            }
        };
        let text = text.replace('\n', &format!("\n{:19}", ""));
        writeln!(out, "{mark:<8}{name:<11}{text}")?;
    }
    if faults.is_empty() {
        writeln!(out, "\nIronstone works.")?;
        return Ok(ExitCode::SUCCESS);
    }
    writeln!(out, "\nWhat failed is needed for: {}.", faults.join("; "))?;
    Ok(ExitCode::FAILURE)
}

fn libraries() -> Result<String> {
    let folder = installation::root()?.join("lib");
    for name in ["libamdhip64.so", "libhiprtc.so", "libironstone_opencl.so"] {
        // SAFETY: these are Ironstone's own libraries, which do nothing until they are called.
        unsafe { libloading::Library::new(folder.join(name)) }
            .with_context(|| format!("{name} does not load; install Ironstone again"))?;
    }
    Ok(folder.display().to_string())
}

fn compiler() -> Result<String> {
    let compiler = toolchain::describe()?;
    let build = Build::new("gfx1030".parse()?).cache(Cache::disabled());
    let source = Input::source(Language::OpenClC, "square.cl", KERNEL);
    build.input(source).run(Stage::Executable)?;
    let faults = Vec::from_iter(compiler.fault_names()).join("; ");
    Ok(format!("{compiler}\nwith repairs for: {faults}"))
}

fn clang() -> Result<String> {
    Ok(toolchain::llvm_tool("clang")?.display().to_string())
}

fn hip() -> Result<String> {
    let library = match cc::system_gcc() {
        Some(_) => "the system's",
        None => "the toolchain's",
    };
    let toolchain = cc::toolchain()?;
    Ok(format!(
        "`ironstone cc` uses {}, with {library} C++ library",
        toolchain.display()
    ))
}

fn opencl() -> Result<String> {
    let found = OPENCL.find().or_else(setup::system_opencl);
    let found =
        found.context("no headers and loader to build with; `ironstone setup` fetches them")?;
    Ok(found.canonicalize()?.display().to_string())
}

fn devices(backend: Backend) -> Result<String> {
    let devices = backend.devices()?;
    let names: Vec<_> = devices.iter().map(|device| &*device.info().name).collect();
    Ok(names.join("\n"))
}

fn test_run() -> Result<String> {
    let device = Device::best()?;
    let kernel = device.build(&Source::opencl(KERNEL))?.kernel("square")?;
    let mut values = device.buffer(&Vec::from_iter(0..256u32))?;
    let stream = device.stream()?;
    // SAFETY: each work-item has its own element.
    unsafe { stream.launch(&kernel, Grid::exact([values.len()], [64]), (&mut values,)) }?;
    let selector = device.selector();
    ensure!(
        values.to_vec()?.into_iter().eq((0..256).map(|x| x * x)),
        "a kernel gave wrong results on {selector}; try another device with IRONSTONE_DEVICE"
    );
    Ok(format!(
        "a kernel ran on {selector}, as {}",
        device.info().isa()
    ))
}
