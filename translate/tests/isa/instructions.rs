//! Single instructions on edge values. `instructions.txt` says how a case is written.

use std::collections::HashMap;

use half::f16;
use ironstone_translate::interpret::Fault;

use crate::harness::{self, OTHER_TARGETS, TARGETS, Target};

/// Eight registers of each lane.
type Lanes = Vec<[u32; 8]>;

/// Runs `code` with v1 to v8 set from `input`, in each of `threads` lanes, and gives v0 to v7 of
/// each lane afterwards. The optimiser must not change the outcome.
pub fn run_each(target: Target, cases: &[(String, Lanes)]) -> Vec<Result<Lanes, Fault>> {
    let exec = if target.1 == 32 {
        "b32 exec_lo"
    } else {
        "b64 exec"
    };
    let saved = if target.1 == 32 { "s94" } else { "s[94:95]" };
    let (width, register) = exec.split_once(' ').unwrap();
    let load = |at| {
        format!(
            "global_load_dword v{}, v100, s[96:97] offset:{}\n",
            at + 1,
            4 * at
        )
    };
    let loads = String::from_iter((0..8).map(load));
    let bodies: Vec<_> = cases
        .iter()
        .map(|(code, _)| {
            format!(
                "s_load_dwordx4 s[96:99], s[0:1], 0\nv_lshlrev_b32 v100, 5, v0\nv_mov_b32 v0, 0\n\
                 {loads}\
                 s_mov_{width} {saved}, {register}\n{}\ns_mov_{exec}, {saved}\n\
                 global_store_dwordx4 v100, v[0:3], s[98:99]\nglobal_store_dwordx4 v100, v[4:7], s[98:99] offset:16",
                code.replace("; ", "\n")
            )
        })
        .collect();
    let object = harness::assemble(target, &bodies);
    let run = |(index, (code, input)): (usize, &(String, Lanes))| {
        let [lifted, optimised] =
            harness::translate(&object, &format!("k{index}")).map(|function| {
                harness::run(
                    &object,
                    &function,
                    input.len(),
                    input.as_flattened(),
                    8 * input.len(),
                )
            });
        assert_eq!(lifted, optimised, "optimising changed {code} on {target:?}");
        lifted.map(|words| words.as_chunks().0.to_vec())
    };
    cases.iter().enumerate().map(run).collect()
}

/// The words of a list such as `7 -1 0xff 1.5 2.5d 1h:-2h`.
fn values(list: &str) -> Vec<u32> {
    let half = |text: &str| {
        u32::from(f16::from_f32(text.trim_end_matches('h').parse().unwrap()).to_bits())
    };
    let mut words = Vec::new();
    for text in list.split_whitespace() {
        if let Some(digits) = text.strip_prefix("0x") {
            words.push(u32::from_str_radix(digits, 16).unwrap());
        } else if let Some((high, low)) = text.split_once(':') {
            words.push(half(high) << 16 | half(low));
        } else if let Some(double) = text.strip_suffix('d') {
            words.extend(harness::words(
                &double.parse::<f64>().unwrap().to_le_bytes(),
            ));
        } else if text.ends_with('h') {
            words.push(half(text));
        } else {
            words.push(
                text.parse::<i32>()
                    .map_or_else(|_| text.parse::<f32>().unwrap().to_bits(), |int| int as u32),
            );
        }
    }
    words
}

/// Scalar cases get their inputs in s1 to s4, and show s0 (or `s[6:7]`) and then SCC.
fn code_for(instruction: &str) -> String {
    if !instruction.starts_with("s_") || instruction.contains("v0") || instruction.contains("v[0") {
        return instruction.to_owned();
    }
    let inputs: String = (1..=4)
        .map(|index| format!("v_readfirstlane_b32 s{index}, v{index}; "))
        .collect();
    let outputs = if instruction.contains("s[6:7]") {
        "v_mov_b32 v0, s6; v_mov_b32 v1, s7; v_mov_b32 v2, src_scc"
    } else {
        "v_mov_b32 v0, s0; v_mov_b32 v1, src_scc"
    };
    format!("{inputs}s_mov_b32 s0, 0; s_cmp_eq_u32 0, 1; {instruction}; {outputs}")
}

/// The instructions, inputs and outputs of each case that `text` has for a processor.
fn cases_for<'a>(processor: &str, text: &'a str) -> Vec<(String, &'a str, &'a str)> {
    let mut section = "[all]";
    let (mut cases, mut abbreviations) = (Vec::new(), HashMap::<_, String>::new());
    for line in text
        .lines()
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let expand = |code: &str| {
            let words = code.split_inclusive([' ', ';']).map(|word| {
                let name = word.trim_end_matches([' ', ';']);
                let meaning = abbreviations.get(name).map_or(name, String::as_str);
                word.replace(name, meaning)
            });
            String::from_iter(words)
        };
        if line.starts_with('[') {
            section = line;
        } else if section != "[all]" && !section.contains(processor) {
            continue;
        } else if let Some((name, code)) = line.split_once(" = ") {
            abbreviations.insert(name, expand(code));
        } else {
            let (code, rest) = line.split_once(" <- ").unwrap();
            let values = rest
                .split(" | ")
                .map(|case| case.split_once(" -> ").unwrap());
            cases.extend(values.map(|(input, output)| (expand(code), input, output)));
        }
    }
    cases
}

fn check_cases(text: &str, targets: &[Target]) {
    let mut failures = Vec::new();
    for &target in targets {
        let cases = cases_for(target.0, text);
        let programs = Vec::from_iter(cases.iter().map(|(code, input, _)| {
            let words = values(input);
            let registers = std::array::from_fn(|at| words.get(at).copied().unwrap_or(0));
            (code_for(code), vec![registers])
        }));
        for (outcome, (code, input, output)) in run_each(target, &programs).iter().zip(cases) {
            let is_right = match outcome {
                Ok(lanes) => output != "trap" && lanes[0].starts_with(&values(output)),
                Err(fault) => output == "trap" && matches!(fault, Fault::Trap(_)),
            };
            if !is_right {
                let processor = target.0;
                failures.push(format!(
                    "{processor}: {code} on {input} gave {outcome:x?}, not {output}"
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn results_follow_the_manual() {
    check_cases(include_str!("instructions.txt"), &[TARGETS[0], TARGETS[2]]);
}

#[test]
fn texels_follow_the_manual() {
    check_cases(
        include_str!("instructions_images.txt"),
        &[TARGETS[0], TARGETS[2]],
    );
}

#[test]
fn other_families_follow_their_manuals() {
    check_cases(
        include_str!("instructions_families.txt"),
        &OTHER_TARGETS[..8],
    );
}
