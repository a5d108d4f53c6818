//! Turns a seed into a kernel's source, and says how to compile and launch it.

mod arithmetic;
mod assembly;
mod atomics;
mod denormals;
mod exchange;
mod lockstep;

use fastrand::Rng;

/// Consecutive seeds share a run of each compiler. Each batch has every kind.
pub const BATCH_SIZE: u64 = KINDS.len() as u64;
/// The one scalar argument that kernels compute with.
pub const N: u32 = 18;

/// What a kernel is written to test. Each keeps to its own construct, since anything else that ties
/// the lanes together would hide a fault.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Arithmetic,
    GlobalExchange,
    SharedExchange,
    Aliasing,
    IntegerAtomics,
    FloatAtomics,
    Assembly,
    Denormals,
}

const ARITHMETIC_PER_BATCH: u64 = 5;
const KINDS: [Kind; 20] = {
    use Kind::*;
    [
        Arithmetic,
        Arithmetic,
        Arithmetic,
        Arithmetic,
        Arithmetic,
        GlobalExchange,
        GlobalExchange,
        GlobalExchange,
        GlobalExchange,
        SharedExchange,
        Aliasing,
        Aliasing,
        Aliasing,
        IntegerAtomics,
        IntegerAtomics,
        FloatAtomics,
        Assembly,
        Assembly,
        Assembly,
        Denormals,
    ]
};

impl Kind {
    pub fn of(seed: u64) -> Self {
        KINDS[(seed % BATCH_SIZE) as usize]
    }
}

/// How a batch is compiled for the device.
#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub isa: &'static str,
    pub wave_size: u32,
    pub optimisation: &'static str,
    /// How LLVM combines a wave's atomics on one address.
    pub atomic_strategy: &'static str,
    /// Floats are added by the ISA's own atomic, if it has one, and not by compare-and-swap.
    pub float_atomics: bool,
}

impl Variant {
    /// Batches take these in turn, or those of them that `GENERATED_ISA` names.
    const TARGETS: [(&str, u32); 12] = [
        ("gfx1030", 32),
        ("gfx1100", 32),
        ("gfx1030", 64),
        ("gfx1100", 64),
        ("gfx942", 64),
        ("gfx1201", 32),
        ("gfx90a", 64),
        ("gfx1201", 64),
        ("gfx906", 64),
        ("gfx950", 64),
        ("gfx900", 64),
        ("gfx1010", 32),
    ];

    pub fn of(seed: u64) -> Self {
        const LEVELS: [&str; 8] = ["-O3", "-O0", "-O2", "-O3", "-O1", "-O3", "-Os", "-O3"];
        let batch = (seed / BATCH_SIZE) as usize;
        let mut targets = Self::TARGETS.to_vec();
        if let Ok(wanted) = std::env::var("GENERATED_ISA") {
            targets.retain(|&(isa, _)| isa == wanted);
            assert!(
                !targets.is_empty(),
                "GENERATED_ISA is none of {:?}",
                Self::TARGETS
            );
        }
        let (isa, wave_size) = targets[batch % targets.len()];
        Variant {
            isa,
            wave_size,
            optimisation: LEVELS[(batch + batch / 4) % LEVELS.len()],
            atomic_strategy: ["Iterative", "Iterative", "DPP", "Iterative", "DPP"][batch % 5],
            float_atomics: batch.is_multiple_of(3),
        }
    }

    fn is_optimised(self) -> bool {
        self.optimisation != "-O0"
    }
}

/// Where a pointer argument points: at a word of one of the three scratch allocations.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub allocation: usize,
    pub word: u32,
}

#[derive(Clone, Debug)]
pub struct Launch {
    pub shape: [u32; 2],
    pub groups: u32,
    /// For each thread.
    pub output_words: u32,
    /// The size of each scratch allocation. They start out random.
    pub scratch_words: u32,
    /// What the first scratch allocation starts with instead.
    pub preset: Vec<u32>,
    /// The arguments `a`, `b` and `c`, which `table` holds too.
    pub pointers: [Pointer; 3],
}

impl Launch {
    fn new(shape: [u32; 2], groups: u32) -> Self {
        Launch {
            shape,
            groups,
            output_words: 1,
            scratch_words: 2,
            preset: Vec::new(),
            pointers: [0, 1, 2].map(|allocation| Pointer {
                allocation,
                word: 0,
            }),
        }
    }

    pub fn group_size(&self) -> u32 {
        self.shape[0] * self.shape[1]
    }
}

#[derive(Clone)]
pub struct Kernel {
    pub source: String,
    /// They differ only in their pointers, and each starts from fresh memory.
    pub launches: Vec<Launch>,
}

pub fn name(seed: u64) -> String {
    format!("k{seed}")
}

/// What every kernel's source needs before it.
pub fn prelude(variant: Variant) -> String {
    format!(
        "#define WAVE {}\n#define N {N}\n#define OWN_WORDS {}\n#define MAX_GROUP_SIZE 128\n{}{}",
        variant.wave_size,
        arithmetic::OWN_WORDS,
        include_str!("arithmetic.h"),
        include_str!("lockstep.h"),
    )
}

pub fn kernel(seed: u64) -> Kernel {
    let (name, variant, rng) = (&name(seed), Variant::of(seed), &mut Rng::with_seed(seed));
    match Kind::of(seed) {
        Kind::Arithmetic => {
            let number = seed / BATCH_SIZE * ARITHMETIC_PER_BATCH + seed % BATCH_SIZE;
            arithmetic::kernel(name, number, variant)
        }
        kind @ (Kind::GlobalExchange | Kind::SharedExchange | Kind::Aliasing) => {
            exchange::kernel(name, rng, variant, kind)
        }
        kind @ (Kind::IntegerAtomics | Kind::FloatAtomics) => {
            atomics::kernel(name, rng, variant, kind)
        }
        Kind::Assembly => assembly::kernel(name, rng, variant),
        Kind::Denormals => denormals::kernel(name, rng, variant),
    }
}
