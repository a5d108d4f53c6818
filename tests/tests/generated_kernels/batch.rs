//! A few generated kernels, built for the device and run natively for their expected output.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ironstone_core::CodeObject;
use ironstone_xtask::kernels;

use super::generator;

/// Consecutive seeds share a run of each compiler.
pub const BATCH_SIZE: u64 = 5;

/// Seeds whose full kernel LLVM 19 gets wrong, so that it fails on the hardware too. For 31 it
/// overwrites a lane mask that is still live, after a `return` from nested loops.
const MISCOMPILED: [u64; 1] = [31];

const GROUPS: u32 = 2;
const OWN_WORDS: u32 = 16;
const INPUT_WORDS: usize = 1024;
/// The one scalar argument that kernels compute with.
const N: u32 = 18;
/// Whole waves, rows that are shorter than a wave, and a last wave that is partial.
const SHAPES: [[u32; 2]; 5] = [[128, 1], [16, 4], [64, 1], [8, 8], [25, 3]];

/// How a batch is compiled for the device.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub isa: &'static str,
    pub wave_size: u32,
    pub optimisation: &'static str,
}

impl Variant {
    /// Any 32 batches in a row have each level on each ISA at each wave size.
    pub fn of(seed: u64) -> Self {
        const LEVELS: [&str; 8] = ["-O3", "-O0", "-O2", "-O3", "-O1", "-O3", "-Os", "-O3"];
        let batch = (seed / BATCH_SIZE) as usize;
        Variant {
            isa: ["gfx1030", "gfx1100"][batch % 2],
            wave_size: [32, 64][batch / 2 % 2],
            optimisation: LEVELS[(batch + batch / 4) % LEVELS.len()],
        }
    }
}

pub struct Case {
    pub name: String,
    pub shape: [u32; 2],
    pub expected: Vec<u8>,
}

impl Case {
    pub fn grid(&self) -> [u32; 3] {
        [self.shape[0] * GROUPS, self.shape[1], 1]
    }

    pub fn workgroup(&self) -> [u32; 3] {
        [self.shape[0], self.shape[1], 1]
    }

    pub fn arguments(&self, input: u64, output: u64) -> Vec<u8> {
        let [width, height] = self.shape;
        let scalars = [N, width, width * height].map(u32::to_le_bytes);
        [
            &input.to_le_bytes()[..],
            &output.to_le_bytes(),
            scalars.as_flattened(),
        ]
        .concat()
    }

    /// Names the first word that differs from the native run's.
    pub fn check(&self, output: &[u8]) -> Result<()> {
        let words = |bytes: &[u8]| -> Vec<u32> {
            bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u32::from_le_bytes)
                .collect()
        };
        for (index, (got, expected)) in
            (0..).zip(words(output).into_iter().zip(words(&self.expected)))
        {
            let (thread, word) = (index / OWN_WORDS, index % OWN_WORDS);
            ensure!(
                got == expected,
                "thread {thread}, word {word}: {got:#x}, but natively {expected:#x}"
            );
        }
        Ok(())
    }
}

pub struct Batch {
    pub object: CodeObject,
    pub input: Vec<u8>,
    pub cases: Vec<Case>,
}

/// A generated kernel's source.
#[derive(Clone)]
pub struct Kernel {
    pub seed: u64,
    pub source: String,
}

impl Kernel {
    pub fn generate(seed: u64) -> Self {
        let mut kernel = Kernel {
            seed,
            source: String::new(),
        };
        let [width, height] = kernel.shape();
        let full_waves = (width * height).is_multiple_of(64);
        // Unoptimised code is ten times the size.
        let is_unoptimised = Variant::of(seed).optimisation == "-O0";
        let is_small = is_unoptimised || MISCOMPILED.contains(&seed);
        let most_compounds = if is_small { 1 } else { u32::MAX };
        kernel.source = generator::kernel(&kernel.name(), seed, full_waves, most_compounds);
        kernel
    }

    fn name(&self) -> String {
        format!("k{}", self.seed)
    }

    fn shape(&self) -> [u32; 2] {
        SHAPES[self.seed as usize % SHAPES.len()]
    }
}

impl Batch {
    pub fn build(kernels: &[Kernel], variant: Variant) -> Result<Self> {
        match std::env::var_os("IRONSTONE_TEST_PROGRAMS") {
            Some(folder) => Self::build_in(folder.as_ref(), kernels, variant),
            None => Self::build_in(tempfile::tempdir()?.path(), kernels, variant),
        }
    }

    /// Leaves the source, the code object and the native output in `folder`, unless they are there.
    pub fn build_in(folder: &Path, kernels: &[Kernel], variant: Variant) -> Result<Self> {
        let mut rng = fastrand::Rng::with_seed(0);
        let input: Vec<u32> = (0..INPUT_WORDS)
            .map(|_| rng.u32(..) >> (rng.u32(0..3) * 14))
            .collect();
        let mut source = format!(
            "#define WAVE {}\n#define N {N}\n#define OWN_WORDS {OWN_WORDS}\n#define MAX_GROUP_SIZE 128\n{}",
            variant.wave_size,
            include_str!("prelude.h")
        );
        let mut cases = Vec::new();
        for kernel in kernels {
            let (name, shape) = (kernel.name(), kernel.shape());
            source += &kernel.source;
            let expected = vec![0; (shape[0] * shape[1] * GROUPS * OWN_WORDS * 4) as usize];
            cases.push(Case {
                name,
                shape,
                expected,
            });
        }
        source += &native_main(&cases, &input);

        let hash = blake3::hash(format!("{variant:?} {source}").as_bytes()).to_hex();
        let [source_file, object, output] =
            ["c", "co", "out"].map(|kind| folder.join(format!("{hash:.16}.{kind}")));
        if !output.exists() {
            fs::create_dir_all(folder)?;
            fs::write(&source_file, source)?;
            fs::write(&object, compile_for_device(&source_file, variant)?)?;
            fs::write(&output, run_natively(&source_file)?)?;
        }
        let (object, output) = (CodeObject::parse(fs::read(object)?)?, fs::read(output)?);
        let mut rest = &output[..];
        for case in &mut cases {
            std::io::Read::read_exact(&mut rest, &mut case.expected)?;
        }
        Ok(Batch {
            object,
            input: bytemuck::cast_slice(&input).to_vec(),
            cases,
        })
    }
}

/// A program that writes each kernel's output in turn.
fn native_main(cases: &[Case], input: &[u32]) -> String {
    let input: String = input.iter().map(|word| format!("{word}u,")).collect();
    let run = |case: &Case| {
        let (name, size, bytes) = (
            &case.name,
            case.shape[0] * case.shape[1],
            case.expected.len(),
        );
        format!(
            "{{ static u64 out[{bytes} / 8]; \
             for (u32 group = 0; group < {GROUPS}; group++) {name}(in, (u32 *)out, {N}, group, {size}); \
             fwrite(out, 1, {bytes}, stdout); }}\n"
        )
    };
    let runs: String = cases.iter().map(run).collect();
    format!(
        "#ifndef __OPENCL_C_VERSION__\n#include <stdio.h>\nstatic const u32 in[] = {{{input}}};\n\
         int main(void) {{\n{runs}}}\n#endif\n"
    )
}

const STRICT: [&str; 4] = ["-w", "-fwrapv", "-fno-strict-aliasing", "-ffp-contract=off"];

fn compile_for_device(source: &Path, variant: Variant) -> Result<Vec<u8>> {
    let opencl = [
        "-nogpulib",
        "-x",
        "cl",
        "-cl-std=CL2.0",
        "-cl-no-stdinc",
        "-cl-fp32-correctly-rounded-divide-sqrt",
        variant.optimisation,
    ];
    let flags = [&STRICT[..], &opencl].concat();
    kernels::code_object(source, variant.isa, variant.wave_size, &flags)
}

/// With the system's C compiler, which shares nothing with the device's.
fn run_natively(source: &Path) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let program = folder.path().join("native");
    let mut cc = Command::new("cc");
    ironstone_xtask::process::run(
        cc.args(STRICT)
            .arg(source)
            .args(["-lm", "-o"])
            .arg(&program),
    )?;
    let output = Command::new(program).output()?;
    ensure!(
        output.status.success(),
        "the native build failed with {}",
        output.status
    );
    Ok(output.stdout)
}
