//! Other people's libraries: every kernel goes through the code generators.
//!
//! `CORPUS` lists libraries, code objects or folders of them, as `PATH` does. Without it, the corpus
//! is Debian's rocRAND and rocSPARSE. `CORPUS_ISAS=gfx942,gfx1201` takes other ISAs than gfx1030,
//! gfx1100 and gfx90a, each with its generic target. With `CORPUS_SAMPLE=N`, one kernel in N goes through
//! every generator and has its code validated. The others are translated for the CPU's first tier.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use ironstone_code_object::{Bytes, CodeObject, FatBinary, Kernel, TargetId};
use ironstone_translate::cpu::bytecode::Interpreted;
use ironstone_translate::cpu::{Host, Variant};
use ironstone_translate::decode::{Instruction, decode};
use ironstone_translate::isa::Family;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::spirv::{Launch, Target};
use ironstone_translate::{Mode, ptx, translate};

use crate::harness;

pub const ROCRAND: &str = "/usr/lib/x86_64-linux-gnu/librocrand.so.1";
const ROCSPARSE: &str = "/usr/lib/x86_64-linux-gnu/librocsparse.so.0";
pub const ISAS: [&str; 10] = [
    "gfx1030", "gfx1100", "gfx1201", "gfx1010", "gfx900", "gfx906", "gfx908", "gfx90a", "gfx942",
    "gfx950",
];

/// Starting LLVM's verifier costs more than a translation, so it sees one module in this many.
const LLVM_SAMPLE: usize = 32;
/// A translation that takes longer is mentioned.
const SLOW: Duration = Duration::from_secs(2);

/// The files of the corpus. Those in a folder are taken if they are libraries or code objects.
pub fn files() -> Vec<PathBuf> {
    let Some(list) = std::env::var_os("CORPUS") else {
        return vec![ROCRAND.into(), ROCSPARSE.into()];
    };
    let is_binary = |entry: &walkdir::DirEntry| {
        let extension = entry.path().extension().unwrap_or_default();
        entry.file_type().is_file()
            && (entry.depth() == 0 || ["so", "co", "hsaco", ""].iter().any(|it| extension == *it))
    };
    std::env::split_paths(&list)
        .flat_map(|root| {
            walkdir::WalkDir::new(root)
                .follow_links(true)
                .sort_by_file_name()
        })
        .map(Result::unwrap)
        .filter(is_binary)
        .map(walkdir::DirEntry::into_path)
        .collect()
}

/// The first of [`ISAS`] that runs the code of this target.
pub fn isa_of(target: TargetId) -> Option<&'static str> {
    let code = TargetId::from(target.processor());
    (ISAS.into_iter()).find(|isa| code.runs_on(&isa.parse().unwrap()))
}

fn is_wanted(target: TargetId) -> bool {
    let named = std::env::var("CORPUS_ISAS").unwrap_or("gfx1030,gfx1100,gfx90a".into());
    isa_of(target).is_some_and(|isa| named.split(',').any(|name| name == isa))
        && !target.to_string().contains("xnack+")
}

/// The code objects that a file holds for the ISAs that are wanted.
pub fn objects(file: &Path) -> impl Iterator<Item = CodeObject> + use<> {
    // SAFETY: the mapping is only read, and nothing changes the corpus during a test.
    let mapping = unsafe { memmap2::Mmap::map(&File::open(file).unwrap()) }.unwrap();
    let binaries = FatBinary::parse_all(Bytes::from_owner(mapping));
    (binaries.into_iter().flatten())
        .flat_map(|binary| binary.unwrap().entries().to_vec())
        .filter(|entry| entry.target().is_some_and(is_wanted))
        .map(|entry| CodeObject::parse(entry.bytes().clone()).unwrap())
}

/// Each instruction of the function at `address`, with its bytes.
pub fn instructions(object: &CodeObject, address: u64) -> Vec<(Instruction, &[u8])> {
    let family = Family::of(object.target().processor().name()).unwrap();
    let size = object.function_at(address).unwrap().size as usize;
    let mut code = &object.code_at(address).unwrap()[..size];
    let mut found = Vec::new();
    while !code.is_empty() {
        let inst = decode(family, code).unwrap_or_else(|error| panic!("{address:#x}: {error}"));
        let bytes = code.split_off(..inst.size()).unwrap();
        found.push((inst, bytes));
    }
    found
}

/// All that a kernel's translation depends on, unless it refers to other parts of its object.
fn identity(object: &CodeObject, kernel: &Kernel) -> Option<blake3::Hash> {
    let mut descriptor = kernel.descriptor;
    descriptor.entry_offset = 0;
    let layout = (&kernel.hidden_arguments, workgroup_size(kernel));
    let mut hasher = blake3::Hasher::new();
    write!(hasher, "{} {descriptor:?} {layout:?}", object.target()).unwrap();
    for (inst, bytes) in instructions(object, kernel.entry_address) {
        if bytes.len() == 4 && matches!(&*inst.mnemonic(), "s_getpc_b64" | "s_call_b64") {
            return None;
        }
        hasher.update(bytes);
    }
    Some(hasher.finalize())
}

fn workgroup_size(kernel: &Kernel) -> [u32; 3] {
    let usual = [kernel.max_flat_workgroup_size.min(256), 1, 1];
    kernel.required_workgroup_size.unwrap_or(usual)
}

/// The kernel's LLVM IR and SPIR-V, if it `is_sampled`.
fn generate(
    object: &CodeObject,
    kernel: &Kernel,
    is_sampled: bool,
) -> anyhow::Result<Option<(String, Vec<u32>)>> {
    let (size, mode) = (workgroup_size(kernel), Mode::Optimised);
    let (launch, variant) = (Launch::whole(size), Variant::whole(size));
    let code = KernelCode::new(object, &kernel.name)?;
    translate(&code, &Interpreted(Host::Avx2), &variant, mode)?;
    if !is_sampled {
        return Ok(None);
    }
    translate(&code, &ptx::Target::HOPPER, &launch, mode)?;
    let shader = translate(&code, &Target::TYPICAL_GPU, &launch, mode)?;
    let module = translate(&code, &Host::Avx2, &variant, mode)?;
    Ok(Some((module.code, shader.code.words)))
}

/// What the tool says against `input`, if anything.
fn objection(tool: &str, options: &[&str], input: &Path) -> Option<String> {
    let mut command = Command::new(harness::toolchain(tool));
    let output = command.args(options).arg(input).output().unwrap();
    (!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned())
}

/// Translates the kernels that are unlike any `seen` before, and describes each failure.
fn failures_in(object: &CodeObject, seen: &mut HashSet<blake3::Hash>) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    let sample = std::env::var("CORPUS_SAMPLE").map_or(1, |it| it.parse().unwrap());
    let mut failures = Vec::new();
    for kernel in object.kernels().map(Result::unwrap) {
        let unique = || blake3::hash(&seen.len().to_le_bytes());
        if !seen.insert(identity(object, &kernel).unwrap_or_else(unique)) {
            continue;
        }
        let is_sampled = seen.len().is_multiple_of(sample);
        let generating = std::panic::AssertUnwindSafe(|| generate(object, &kernel, is_sampled));
        let (start, outcome) = (Instant::now(), std::panic::catch_unwind(generating));
        if start.elapsed() > SLOW {
            eprintln!(
                "{:.1?} for {} on {}",
                start.elapsed(),
                kernel.name,
                object.target()
            );
        }
        match outcome.unwrap_or_else(|_| Err(anyhow::anyhow!("the translator panicked"))) {
            Err(error) => failures.push(format!("{}: {error}", kernel.name)),
            Ok(None) => {}
            Ok(Some((llvm_ir, words))) => {
                let file = folder.path().join(format!("{}.spv", kernel.index));
                fs::write(&file, harness::bytes(&words)).unwrap();
                if seen.len().is_multiple_of(LLVM_SAMPLE * sample) {
                    let file = file.with_extension("ll");
                    fs::write(&file, llvm_ir).unwrap();
                    failures.extend(objection("bin/llvm-as", &["--disable-output"], &file));
                }
            }
        }
    }
    let vulkan = ["--target-env", "vulkan1.3"];
    failures.extend(objection("bin/spirv-val", &vulkan, folder.path()));
    failures
}

/// The code objects that this very executable has passed are listed in a file, and not tried again.
#[test]
#[ignore = "long: needs librocrand1 and librocsparse0, or CORPUS"]
fn long_every_kernel_translates() {
    let sample = std::env::var("CORPUS_SAMPLE").unwrap_or_default();
    let this = [
        fs::read(std::env::current_exe().unwrap()).unwrap(),
        sample.into(),
    ];
    let this = blake3::hash(&this.concat()).to_hex();
    let ledger = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("corpus-{this:.16}"));
    let passed = fs::read_to_string(&ledger).unwrap_or_default();
    let mut ledger = File::options()
        .append(true)
        .create(true)
        .open(ledger)
        .unwrap();
    let (mut seen, mut total, mut failures) = (HashSet::new(), 0, 0);
    for file in files() {
        let mut kernels = 0;
        for object in objects(&file) {
            let hash = blake3::Hash::from(*object.content_hash().as_bytes()).to_hex();
            kernels += object.kernel_names().len();
            if passed.contains(hash.as_str()) {
                continue;
            }
            let found = failures_in(&object, &mut seen);
            if found.is_empty() {
                writeln!(ledger, "{hash} {}", object.kernel_names().len()).unwrap();
            }
            for failure in &found {
                eprintln!("{} {}: {failure}", file.display(), object.target());
            }
            failures += found.len();
        }
        if kernels > 0 {
            eprintln!("{}: {kernels} kernels", file.display());
        }
        total += kernels;
    }
    eprintln!("{total} kernels, {failures} failures");
    assert!(total > 0 && failures == 0);
}
