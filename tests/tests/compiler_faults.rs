//! A reproducer for each fault of `compiler/src/faults.rs`. It must fail on the clangs that are said
//! to have the fault, and on no other, and give the right result by every route of Ironstone's.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use ironstone::{Device, Grid};
use ironstone_xtask::dist::Dist;
use ironstone_xtask::process::{self, joined};
use ironstone_xtask::toolchain::{Toolchain, hip_flags};

const ISA: &str = "--offload-arch=gfx1030";
/// Each kernel, `k`, runs as one workgroup of this size, on as many words.
const LANES: usize = 64;
const WRONG: &str = "gave a wrong result";

struct Reproducer {
    /// `k.hip` or `k.cl`.
    file: &'static str,
    source: &'static str,
    level: &'static str,
    /// What each word holds before the launch, and after it.
    input: fn(i64) -> i64,
    output: fn(i64) -> i64,
    /// Of the toolchain's two clangs.
    faulty: &'static [u32],
    /// Words of the error that they lead to.
    symptom: &'static str,
}

const HIP: Reproducer = Reproducer {
    file: "k.hip",
    source: "",
    level: "-O3",
    input: |lane| lane,
    output: |lane| lane,
    faulty: &[19, 22],
    symptom: WRONG,
};

const OPENCL: Reproducer = Reproducer {
    file: "k.cl",
    ..HIP
};

impl Reproducer {
    fn check(&self) -> Result<()> {
        let (folder, toolchain) = (tempfile::tempdir()?, Toolchain::locate()?);
        let (folder, prefix) = (folder.path(), toolchain.prefix());
        let is_hip = self.file == HIP.file;
        let prelude = match is_hip {
            true => "#include <hip/hip_runtime.h>\n#define KERNEL extern \"C\" __global__\n",
            false => "",
        };
        fs::write(folder.join(self.file), [prelude, self.source].concat())?;

        for version in [19, 22] {
            let mut clang = Command::new(prefix.join(format!("bin/clang-{version}")));
            clang.arg("--no-default-config").args(hip_flags(prefix));
            clang.arg(joined("--rocm-path=", prefix));
            match is_hip {
                true => clang
                    .args([
                        ISA,
                        "--cuda-device-only",
                        "--no-gpu-bundle-output",
                        "-isystem",
                    ])
                    .arg(prefix.join("hip/include")),
                false => clang.args(["--target=amdgcn-amd-amdhsa", "-mcpu=gfx1030"]),
            };
            let outcome = self.build_and_run(clang.args([self.level, self.file]), folder);
            let is_as_said = match (&outcome, self.faulty.contains(&version)) {
                (Err(error), true) => error.to_string().contains(self.symptom),
                (outcome, is_faulty) => outcome.is_ok() && !is_faulty,
            };
            ensure!(is_as_said, "clang {version}: {outcome:?}");
        }

        let dist = Dist::for_tests()?;
        for prefix in [None, Some(with_comgr_alone(prefix, folder)?)] {
            let mut compile = dist.ironstone();
            compile.envs(prefix.map(|it| ("IRONSTONE_TOOLCHAIN", it)));
            compile.args([
                "compile", self.file, "-t", "gfx1030", "-o", "k.co", "--", self.level,
            ]);
            self.run_output_of(&mut compile, folder)?;
        }
        let ways: &[&[&str]] = &[&[], &["-g"], &["-save-temps"], &["--offload-new-driver"]];
        for way in ways.iter().filter(|_| is_hip) {
            let mut cc = dist.ironstone();
            cc.env("IRONSTONE_TOOLCHAIN", prefix);
            cc.args([
                "cc",
                "--genco",
                "--hipcc-func-supp",
                ISA,
                self.level,
                self.file,
            ]);
            self.build_and_run(cc.args(*way), folder)?;
        }
        Ok(())
    }

    fn build_and_run(&self, compiler: &mut Command, folder: &Path) -> Result<()> {
        self.run_output_of(compiler.args(["-o", "k.co"]), folder)
    }

    fn run_output_of(&self, compiler: &mut Command, folder: &Path) -> Result<()> {
        process::output(compiler.current_dir(folder))?;
        let device = Device::open("cpu")?;
        let kernel = device.load(&fs::read(folder.join("k.co"))?)?.kernel("k")?;
        let lanes = || 0..LANES as i64;
        let mut words = device.buffer(&Vec::from_iter(lanes().map(self.input)))?;
        let grid = Grid::exact([LANES], [LANES as u32]).shared_memory(8 * LANES);
        // SAFETY: each reproducer keeps to its words and its shared memory.
        unsafe { device.stream()?.launch(&kernel, grid, (&mut words,)) }?;
        let (got, wanted) = (words.to_vec()?, Vec::from_iter(lanes().map(self.output)));
        ensure!(
            got == wanted,
            "{compiler:?} {WRONG}: {got:?}, not {wanted:?}"
        );
        Ok(())
    }
}

/// A prefix like an installed ROCm 6.3's, whose comgr has LLVM 19.
fn with_comgr_alone(toolchain: &Path, folder: &Path) -> Result<std::path::PathBuf> {
    let prefix = folder.join("rocm");
    fs::create_dir(&prefix)?;
    symlink(toolchain.join("lib"), prefix.join("lib"))?;
    Ok(prefix)
}

#[test]
fn the_least_narrow_value_over_minus_one() -> Result<()> {
    Reproducer {
        source: "KERNEL void k(long *x) {
            long word = x[threadIdx.x];
            x[threadIdx.x] = (signed char)word / (signed char)(word >> 8);
        }",
        input: |_| 0xff80,
        output: |_| 128,
        ..HIP
    }
    .check()
}

#[test]
fn the_least_int_over_minus_one_in_64_bits() -> Result<()> {
    Reproducer {
        source: "kernel void k(global long *x) {
            long word = x[get_local_id(0)];
            long2 quotients = convert_long2(as_int2(word).xx) / convert_long2(as_int2(word).yy);
            x[get_local_id(0)] = quotients.x + quotients.y;
        }",
        input: |_| i32::MIN.into(),
        output: |_| 1 << 32,
        ..OPENCL
    }
    .check()
}

#[test]
fn a_dividend_of_24_bits() -> Result<()> {
    Reproducer {
        source: "KERNEL void k(long *x) {
            unsigned dividend = x[threadIdx.x] & 0xffffff, divisor = x[threadIdx.x] >> 32 & 0xff;
            x[threadIdx.x] = dividend / divisor * 100l + (dividend ^ 1) % divisor;
        }",
        input: |lane| 3 << 32 | (0xff_ffff - lane),
        output: |lane| (0xff_ffff - lane) / 3 * 100 + ((0xff_ffff - lane) ^ 1) % 3,
        ..HIP
    }
    .check()
}

#[test]
fn a_dividend_with_leading_ones() -> Result<()> {
    Reproducer {
        source: "KERNEL void k(long *x) { x[threadIdx.x] = (threadIdx.x - 1) % blockDim.x; }",
        output: |lane| (lane + 63) % 64,
        faulty: &[19],
        ..HIP
    }
    .check()
}

/// Only LLVM 21 has this fault, which the suite `comgr3` brings.
#[test]
fn an_alignment_by_bytes() -> Result<()> {
    Reproducer {
        source: "KERNEL void k(long *x) {
            x[threadIdx.x] = __builtin_amdgcn_alignbyte(0x08070605, 0x04030201, x[threadIdx.x]);
        }",
        output: |lane| 0x0807_0605_0403_0201 >> (8 * (lane % 4)) & 0xffff_ffff,
        faulty: &[],
        ..HIP
    }
    .check()
}

#[test]
fn a_wave_reduction_at_o0() -> Result<()> {
    Reproducer {
        source: "KERNEL void k(long *x) {
            int is_any = __syncthreads_or(threadIdx.x == 40), are_all = __syncthreads_and(threadIdx.x);
            x[threadIdx.x] = __syncthreads_count(threadIdx.x < 50) * 100 + is_any * 10 + are_all;
        }",
        level: "-O0",
        output: |_| 5010,
        symptom: "Invalid dpp_ctrl value",
        ..HIP
    }
    .check()
}

#[test]
fn dynamic_shared_memory_in_a_function() -> Result<()> {
    Reproducer {
        source: "extern __shared__ long cells[];
            __device__ __attribute__((noinline)) long mirrored() { return cells[63 - threadIdx.x]; }
            KERNEL void before(long *x) {
                __shared__ long own[8];
                own[threadIdx.x] = x[0]; __syncthreads(); x[0] = mirrored() + own[x[1]];
            }
            KERNEL void k(long *x) {
                __shared__ long own[64];
                own[threadIdx.x] = 1000, cells[threadIdx.x] = x[threadIdx.x];
                __syncthreads();
                x[threadIdx.x] = mirrored() + own[63 - threadIdx.x];
            }
            KERNEL void later(long *x) { x[0] = mirrored(); }",
        output: |lane| 1063 - lane,
        faulty: &[19],
        ..HIP
    }
    .check()
}

#[test]
fn a_variable_index_into_a_loaded_vector() -> Result<()> {
    Reproducer {
        source: "kernel void k(global long *x) {
            int2 pair = ((global int2 *)x)[get_local_id(0)];
            x[get_local_id(0)] = pair[get_group_id(0)] + 1;
        }",
        output: |lane| lane + 1,
        faulty: &[19],
        ..OPENCL
    }
    .check()
}

#[test]
fn a_call_of_a_kernel() -> Result<()> {
    Reproducer {
        source: "__attribute__((noinline)) kernel void twice(global long *x) { x[get_local_id(0)] *= 2; }
            kernel void k(global long *x) { twice(x); x[get_local_id(0)]++; }",
        output: |lane| 2 * lane + 1,
        faulty: &[19],
        symptom: "Unsupported calling convention",
        ..OPENCL
    }
    .check()
}
