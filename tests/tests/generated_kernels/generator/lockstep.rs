//! What the kernels that are written in terms of `lockstep.h` have in common.

use fastrand::Rng;

use super::{Kernel, Launch};

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Replaces each `@k` with a number in 1..32, and each `@j` with one in 1..4.
pub fn with_constants(rng: &mut Rng, pattern: &str) -> String {
    let mut text = pattern.to_owned();
    for (placeholder, end) in [("@k", 32), ("@j", 4)] {
        while text.contains(placeholder) {
            text = text.replacen(placeholder, &rng.u32(1..end).to_string(), 1);
        }
    }
    text
}

/// Which threads a workgroup has. Their number is always even.
#[derive(Clone, Copy, PartialEq)]
pub enum Workgroup {
    /// It may be partial.
    OneWave,
    WholeWaves,
    /// The last may be partial.
    SeveralWaves,
}

impl Workgroup {
    pub fn shape(self, rng: &mut Rng, wave: u32) -> [u32; 2] {
        let whole = [[128, 1], [128, 1], [2 * wave, 1], [16, 8], [32, 4]];
        match self {
            Workgroup::OneWave if rng.bool() => [wave, 1],
            Workgroup::OneWave => pick(
                rng,
                &[[8, wave / 8], [wave / 2, 2], [wave - 6, 1], [6, wave / 8]],
            ),
            Workgroup::SeveralWaves if rng.bool() => pick(rng, &[[90, 1], [25, 4]]),
            _ => pick(rng, &whole),
        }
    }
}

/// Wraps `body` in a kernel that finds its thread's index in one of the usual ways.
pub fn kernel(name: &str, rng: &mut Rng, wave: u32, body: &str, launches: Vec<Launch>) -> Kernel {
    let ([width, height], size) = (launches[0].shape, launches[0].group_size());
    let (thread, threads) = match (height, rng.u32(0..3)) {
        (1, 0) => ("x".to_owned(), "size".to_owned()),
        (1, 1) => ("x".to_owned(), "WORKGROUP_WIDTH".to_owned()),
        (1, _) => ("x".to_owned(), size.to_string()),
        (_, 0) => ("y * width + x".to_owned(), "size".to_owned()),
        (_, 1) => ("y * WORKGROUP_WIDTH + x".to_owned(), "size".to_owned()),
        (_, _) => (format!("y * {width} + x"), size.to_string()),
    };
    let (attributes, sync) = if size <= wave && rng.u32(0..4) == 0 {
        ("ONE_WAVE_IN_CU_MODE", "BARRIER")
    } else {
        ("", "WAVE_BARRIER")
    };
    let source = format!(
        "#undef SYNC\n#define SYNC {sync}\n\
         BEGIN_WAVE_KERNEL({name}, {attributes}, {thread}, {threads})\n{body}END_WAVE_KERNEL\n"
    );
    Kernel { source, launches }
}
