//! A few generated kernels, built for the device and run natively for their expected output.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use ironstone_core::CodeObject;
use ironstone_xtask::kernels;

use super::generator::{self, Kernel, Launch, N, Variant};

const INPUT_WORDS: u32 = 1024;
/// The allocations of a launch, besides its table of pointers.
const ALLOCATIONS: [&str; 5] = ["in", "out", "scratch 0", "scratch 1", "scratch 2"];
const FIRST_SCRATCH: usize = 2;

/// Something for each of a launch's allocations.
pub type PerAllocation<T> = [T; ALLOCATIONS.len()];

/// One launch, with its memory before and after.
pub struct Run {
    launch: Launch,
    pub initial: PerAllocation<Vec<u8>>,
    expected: PerAllocation<Vec<u8>>,
}

impl Run {
    fn new(launch: &Launch) -> Self {
        let mut rng = fastrand::Rng::with_seed(0);
        let input: Vec<u32> = (0..INPUT_WORDS)
            .map(|_| rng.u32(..) >> (rng.u32(0..3) * 14))
            .collect();
        let threads = launch.groups * launch.group_size();
        let output = vec![0; (threads * launch.output_words * 4) as usize];
        let [mut first, second, third] = [(); 3].map(|()| {
            let mut bytes = vec![0; launch.scratch_words as usize * 4];
            rng.fill(&mut bytes);
            bytes
        });
        first[..launch.preset.len() * 4].copy_from_slice(bytemuck::cast_slice(&launch.preset));
        let input = bytemuck::cast_slice(&input).to_vec();
        let initial = [input, output, first, second, third];
        Run {
            launch: launch.clone(),
            expected: initial.clone(),
            initial,
        }
    }

    fn pointers(&self, addresses: PerAllocation<u64>) -> [u64; 3] {
        (self.launch.pointers)
            .map(|to| addresses[FIRST_SCRATCH + to.allocation] + 4 * u64::from(to.word))
    }

    /// The contents of the argument `table`.
    pub fn table(&self, addresses: PerAllocation<u64>) -> Vec<u8> {
        bytemuck::cast_slice(&self.pointers(addresses)).to_vec()
    }

    /// All that `ARGUMENTS` declares. A kernel may take only the first few.
    pub fn arguments(&self, addresses: PerAllocation<u64>, table: u64) -> Vec<u8> {
        let padding = 0;
        let scalars = [N, self.launch.shape[0], self.launch.group_size(), padding];
        [
            bytemuck::cast_slice(&addresses[..FIRST_SCRATCH]),
            bytemuck::cast_slice(&scalars),
            &self.table(addresses)[..],
            &table.to_le_bytes(),
        ]
        .concat()
    }

    /// Names the first word that differs from the native run's. The digest tells whether two
    /// executors that are wrong agree with each other.
    pub fn check(&self, memory: &PerAllocation<Vec<u8>>) -> Result<()> {
        for ((name, got), expected) in ALLOCATIONS.iter().zip(memory).zip(&self.expected) {
            if got == expected {
                continue;
            }
            let mut pairs = words(got).zip(words(expected)).enumerate();
            let Some((word, (got, expected))) = pairs.find(|(_, (a, b))| a != b) else {
                bail!("{name} has the wrong size");
            };
            let digest = blake3::hash(&memory.concat()).to_hex();
            let pointers = self.launch.pointers.map(|to| (to.allocation, to.word));
            bail!(
                "word {word} of {name} is {got:#x}, but natively {expected:#x} \
                 (pointers {pointers:?}, digest {digest:.8})"
            );
        }
        Ok(())
    }

    /// The call to `launch` in `native.h`, where the allocations lie end to end.
    fn native_call(&self, name: &str) -> String {
        let mut end = 0;
        let starts = self.initial.each_ref().map(|bytes| {
            end += bytes.len() as u64;
            end - bytes.len() as u64
        });
        let [a, b, c] = self.pointers(starts).map(|byte| byte / 4);
        let (groups, width) = (self.launch.groups, self.launch.shape[0]);
        let (size, words, out) = (self.launch.group_size(), end / 4, starts[1] / 4);
        format!(
            "launch(\"{name}\", {name}, {groups}, {width}, {size}, {words}, {out}, {a}, {b}, {c});\n"
        )
    }
}

fn words(bytes: &[u8]) -> impl Iterator<Item = u32> {
    bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes)
}

pub struct Case {
    pub seed: u64,
    pub name: String,
    pub runs: Vec<Run>,
}

impl Case {
    pub fn groups(&self) -> u32 {
        self.runs[0].launch.groups
    }

    pub fn workgroup(&self) -> [u32; 3] {
        let [width, height] = self.runs[0].launch.shape;
        [width, height, 1]
    }
}

pub struct Batch {
    pub object: CodeObject,
    pub cases: Vec<Case>,
    /// The code object lies beside it.
    pub source_file: PathBuf,
}

impl Batch {
    /// The seeds must be of one batch.
    pub fn generate(seeds: impl IntoIterator<Item = u64>) -> Result<Self> {
        let folder = std::env::var_os("IRONSTONE_TEST_PROGRAMS").map_or_else(
            || Path::new(env!("CARGO_TARGET_TMPDIR")).join("generated_kernels"),
            PathBuf::from,
        );
        let kernels = Vec::from_iter(
            seeds
                .into_iter()
                .map(|seed| (seed, generator::kernel(seed))),
        );
        Self::build_in(&folder, &kernels)
    }

    /// Leaves the source, the code object and the native output in `folder`, unless they are there.
    pub fn build_in(folder: &Path, kernels: &[(u64, Kernel)]) -> Result<Self> {
        let variant = Variant::of(kernels[0].0);
        let mut source = generator::prelude(variant) + include_str!("native.h");
        let (mut cases, mut calls, mut initial) = (Vec::new(), String::new(), Vec::new());
        for &(seed, ref kernel) in kernels {
            let name = generator::name(seed);
            let runs = Vec::from_iter(kernel.launches.iter().map(Run::new));
            source += &kernel.source;
            for run in &runs {
                calls += &run.native_call(&name);
                initial.extend_from_slice(&run.initial.concat());
            }
            cases.push(Case { seed, name, runs });
        }
        source += &format!("#ifndef __OPENCL_C_VERSION__\nint main(void) {{\n{calls}}}\n#endif\n");

        let flags = device_flags(variant);
        let mut hasher = blake3::Hasher::new();
        hasher.update(format!("{variant:?} {flags:?} {source}").as_bytes());
        let hash = hasher.update(&initial).finalize().to_hex();
        let [source_file, object, output, lock] =
            ["c", "co", "out", "lock"].map(|kind| folder.join(format!("{hash:.16}.{kind}")));
        if !output.exists() {
            fs::create_dir_all(folder)?;
            // Every test wants the same batches at once, and one builds each.
            let lock = File::create(lock)?;
            lock.lock()?;
            if !output.exists() {
                fs::write(&source_file, source)?;
                let flags = Vec::from_iter(flags.iter().map(String::as_str));
                let code =
                    kernels::code_object(&source_file, variant.isa, variant.wave_size, &flags);
                fs::write(&object, code?)?;
                let unfinished = output.with_extension("part");
                fs::write(&unfinished, run_natively(&source_file, &initial)?)?;
                fs::rename(unfinished, &output)?;
            }
        }
        let mut output = File::open(output)?;
        for run in cases.iter_mut().flat_map(|case| &mut case.runs) {
            (run.expected.iter_mut()).try_for_each(|bytes| output.read_exact(bytes))?;
        }
        Ok(Batch {
            object: CodeObject::parse(fs::read(object)?)?,
            cases,
            source_file,
        })
    }
}

const STRICT: [&str; 4] = ["-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"];

fn device_flags(variant: Variant) -> Vec<String> {
    let strategy = format!(
        "-amdgpu-atomic-optimizer-strategy={}",
        variant.atomic_strategy
    );
    let opencl = [
        "-nogpulib",
        "-x",
        "cl",
        "-cl-std=CL2.0",
        "-cl-no-stdinc",
        "-cl-fp32-correctly-rounded-divide-sqrt",
        variant.optimisation,
        "-mllvm",
        &strategy,
    ];
    let float_atomics = variant.float_atomics.then_some("-munsafe-fp-atomics");
    let flags = STRICT.into_iter().chain(opencl).chain(float_atomics);
    flags.map(String::from).collect()
}

/// With the system's C compiler, which shares nothing with the device's.
fn run_natively(source: &Path, memory: &[u8]) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let [program, input] = ["native", "memory"].map(|name| folder.path().join(name));
    let mut cc = Command::new("cc");
    ironstone_xtask::process::run(
        cc.args(STRICT)
            .arg(source)
            .args(["-lm", "-o"])
            .arg(&program),
    )?;
    fs::write(&input, memory)?;
    let output = Command::new(program).stdin(File::open(input)?).output()?;
    ensure!(
        output.status.success(),
        "the native build of {} ended with {}: {}",
        source.display(),
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(output.stdout)
}
