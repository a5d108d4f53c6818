//! `ironstone inspect`: the targets and kernels of any file that holds AMD GPU code.

mod disassemble;
mod emit;
mod report;

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use ironstone_code_object::{BundleEntry, Bytes, CodeObject, FatBinary, TargetId};
use ironstone_compiler::ProgramBinary;

pub use report::printable;
use report::{Depth, ObjectReport};

#[derive(clap::Args)]
pub struct Args {
    /// A code object, offload bundle, program binary, executable or shared library
    file: PathBuf,
    /// Show only the code that runs on this GPU
    #[arg(long, short, value_name = "ISA")]
    target: Option<TargetId>,
    /// Show only the kernels whose name, mangled or not, contains this
    #[arg(long, short, value_name = "TEXT")]
    kernel: Option<String>,
    /// Translate each kernel, to see whether it runs on the cpu, nvidia and vulkan devices
    #[arg(long)]
    translate: bool,
    /// Translate each kernel, and list the uses of data that come before their wait on some path
    #[arg(long)]
    check: bool,
    /// Print the machine code
    #[arg(long, conflicts_with = "json")]
    disassemble: bool,
    /// Print each kernel at this stage of its translation, in place of the list
    #[arg(long, value_name = "STAGE", conflicts_with = "json")]
    emit: Option<emit::Stage>,
    /// The workgroup size that --emit translates for [default: 256, or what the kernel requires]
    #[arg(long, value_name = "X,Y,Z", value_delimiter = ',', requires = "emit")]
    workgroup_size: Vec<u32>,
    /// The dynamic shared memory that --emit translates for, on a GPU
    #[arg(long, value_name = "BYTES", default_value_t = 0, requires = "emit")]
    shared_memory: u32,
    /// Write each code object to this folder
    #[arg(long, value_name = "FOLDER")]
    extract: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    ironstone::start_logging();
    let mut out = BufWriter::new(io::stdout().lock());
    let inspected = inspect(args, &mut out).and_then(|status| Ok(out.flush().map(|()| status)?));
    match inspected {
        Err(error) if crate::is_broken_pipe(&error) => Ok(ExitCode::SUCCESS),
        other => other.with_context(|| args.file.display().to_string()),
    }
}

/// Holds one code object at a time, since a library can be larger than the memory.
fn inspect(args: &Args, out: &mut impl Write) -> Result<ExitCode> {
    let mut lacks_a_wait = false;
    let file = map(&args.file)?;
    let file = ProgramBinary::executable_in(&file).unwrap_or(file);
    let (mut held, mut shown, mut emitted) = (Vec::<String>::new(), 0, 0);
    for (bundle, binary) in FatBinary::parse_all(file)?.enumerate() {
        for entry in binary?.entries() {
            if !held.iter().any(|name| name == entry.target_name()) {
                held.push(entry.target_name().to_owned());
            }
            if args
                .target
                .is_some_and(|wanted| !entry.target().is_some_and(|target| fits(target, wanted)))
            {
                continue;
            }
            let depth = match (args.check, args.translate) {
                (true, _) => Depth::Waits,
                (false, true) => Depth::Translation,
                (false, false) => Depth::Metadata,
            };
            let report = ObjectReport::new(bundle, entry, args.kernel.as_deref(), depth)?;
            if let Some(stage) = args.emit {
                let object = report
                    .is_translated()
                    .then(|| CodeObject::parse(entry.bytes().clone()))
                    .transpose()?;
                for (object, name) in object.iter().cycle().zip(report.kernel_names()) {
                    out.write_all(
                        emit::text(
                            object,
                            name,
                            stage,
                            &args.workgroup_size,
                            args.shared_memory,
                        )?
                        .as_bytes(),
                    )?;
                    emitted += 1;
                }
            } else if args.json {
                let opening = if shown == 0 {
                    "{\"code_objects\":["
                } else {
                    ","
                };
                write!(out, "{opening}\n{}", serde_json::to_string(&report)?)?;
            } else {
                write!(out, "{}{report}", if shown == 0 { "" } else { "\n" })?;
            }
            shown += 1;
            lacks_a_wait |= report.lacks_a_wait();
            if let Some(folder) = &args.extract {
                extract(folder, bundle, entry, &report)?;
            }
            if args.disassemble {
                out.flush()?;
                disassemble::print(entry, &report, args.kernel.is_some())?;
            }
        }
    }
    ensure!(
        !held.is_empty(),
        "it holds no AMD GPU code; an object built with -fgpu-rdc has none until it is linked"
    );
    ensure!(
        shown > 0,
        "it has no code for that target, only for {}",
        held.join(", ")
    );
    ensure!(
        args.emit.is_none() || emitted > 0,
        "it has no such kernel for an ISA that is translated; it holds {}",
        held.join(", ")
    );
    if args.json {
        writeln!(out, "\n],\"targets\":{}}}", serde_json::to_string(&held)?)?;
    }
    Ok(ExitCode::from(u8::from(lacks_a_wait)))
}

/// A plain processor name stands for every setting of its features.
fn fits(code: TargetId, wanted: TargetId) -> bool {
    let plain = |target: TargetId| TargetId::from(target.processor());
    code.runs_on(&wanted) || wanted == plain(wanted) && plain(code).runs_on(&wanted)
}

pub fn map(path: &Path) -> Result<Bytes> {
    let file = File::open(path)?;
    if !file.metadata()?.is_file() {
        let mut bytes = Vec::new();
        file.take(1 << 32).read_to_end(&mut bytes)?;
        return Ok(bytes.into());
    }
    // SAFETY: the mapping is only read. As with any binary tool, the file must not change meanwhile.
    Ok(Bytes::from_owner(unsafe { memmap2::Mmap::map(&file) }?))
}

fn extract(folder: &Path, bundle: usize, entry: &BundleEntry, report: &ObjectReport) -> Result<()> {
    // An unknown target's name comes from the file, and may hold anything.
    let plain = |c: char| c.is_ascii_alphanumeric() || "+-".contains(c);
    let target = entry.target_name().replace(|c| !plain(c), "_");
    let path = folder.join(format!("{bundle}-{target}.{}", report.extension()));
    let written = fs::create_dir_all(folder).and_then(|()| fs::write(&path, entry.bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
