//! How many floating-point operations an instruction does.

use ironstone_translate::lift::Step;

use crate::InstructionKind;

/// For each active lane. Only sums and products count, as in a GPU's peak rate.
pub(super) fn float_operations(step: &Step, wave_size: u32) -> u64 {
    let each = |name: String| match InstructionKind::of(&name) {
        InstructionKind::Matrix => of_matrix(&name, step.writes.len() as u64, wave_size.into()),
        InstructionKind::VectorAlu => of_vector(&name),
        _ => None,
    };
    step.instruction
        .halves()
        .filter_map(|half| each(half.mnemonic()))
        .sum()
}

fn of_vector(name: &str) -> Option<u64> {
    let words = Vec::from_iter(name.split('_').skip(1).skip_while(|&it| it == "dual"));
    let is_float = |word: &&str| ["f16", "f32", "f64", "bf16", "fp8", "bf8"].contains(word);
    let (pairs, operation) = match words[..] {
        _ if !words.iter().any(is_float) && !name.contains("mix") => return None,
        ["pk", operation, ..] => (2, operation),
        [operation, ..] => (1, operation),
        [] => return None,
    };
    Some(
        pairs
            * match operation {
                "add" | "sub" | "subrev" | "mul" => 1,
                "fma" | "fmac" | "fmaak" | "fmamk" | "mad" | "mac" | "madak" | "madmk" => 2,
                "dot2" | "dot2c" | "dot2acc" => 4,
                "dot4" => 8,
                _ => return None,
            },
    )
}

/// Each element of the result takes `K` products and sums, where the name holds `MxNxK`.
fn of_matrix(name: &str, result_registers: u64, wave_size: u64) -> Option<u64> {
    let shape = name
        .split('_')
        .find(|word| word.matches('x').count() == 2)?;
    let numbers = shape.split(|c: char| !c.is_ascii_digit()).take(3);
    let [m, n, k] = numbers
        .map(|it| it.parse().ok())
        .collect::<Option<Vec<u64>>>()?
        .try_into()
        .ok()?;
    let elements = match name {
        _ if name.contains("_i32_") => return None,
        _ if name.contains("wmma") => m * n / wave_size,
        // An MFMA may hold several blocks, and fills its registers.
        _ if name.contains("_f64_") => result_registers / 2,
        _ => result_registers,
    };
    Some(2 * k * elements)
}
