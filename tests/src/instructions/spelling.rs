//! The checks are written as for gfx10.3. This is how the other assemblers want them.

const GFX9_NAMES: [(&str, &str); 6] = [
    ("v_add_co_ci_u32", "v_addc_co_u32"),
    ("v_sub_co_ci_u32", "v_subb_co_u32"),
    ("v_subrev_co_ci_u32", "v_subbrev_co_u32"),
    ("_nc_", "_"),
    ("atomic_fmin_x2", "atomic_min_f64"),
    ("atomic_fmax_x2", "atomic_max_f64"),
];

/// The name of an opcode's row in the opcode table, which all encodings of a memory operation share.
pub fn row_name(mnemonic: &str) -> String {
    let stripped = ["flat_", "global_", "scratch_", "buffer_"]
        .iter()
        .find_map(|prefix| mnemonic.strip_prefix(prefix));
    stripped.unwrap_or(mnemonic).replace("cmpstore", "cmpst")
}

/// One instruction, for the assembler of `processor`.
pub fn spelled(processor: &str, line: &str) -> String {
    let mut line = line.to_owned();
    if processor.starts_with("gfx9") {
        line = (GFX9_NAMES.iter()).fold(line, |line, (ours, theirs)| line.replace(ours, theirs));
        if line.starts_with("v_cmpx") && !line.contains("vcc") {
            line = line.replacen(' ', " exec, ", 1);
        }
    }
    if matches!(processor, "gfx908" | "gfx90a") && line.starts_with("v_mfma") {
        line = older_mfma(&line);
    }
    if processor.starts_with("gfx12") && line.starts_with("v_dual") {
        line = line
            .replace("_min_f32", "_min_num_f32")
            .replace("_max_f32", "_max_num_f32");
    }
    let is_atomic = line.contains("atomic");
    match processor {
        _ if line.starts_with("s_") => line,
        "gfx942" | "gfx950" | "gfx9-4-generic" => line.replace(" glc", " sc0"),
        _ if !processor.starts_with("gfx12") => line,
        _ if is_atomic => line.replace(" glc", " th:TH_ATOMIC_RETURN"),
        _ => line.replace(" glc", " scope:SCOPE_DEV"),
    }
}

/// Before gfx942, `v_mfma_f32_32x32x4_2b_bf16` was `v_mfma_f32_32x32x4bf16_1k`.
fn older_mfma(line: &str) -> String {
    let (name, rest) = line.split_at(line.find(' ').unwrap_or(line.len()));
    match Vec::from_iter(name.split('_'))[..] {
        [_, _, sum, shape, .., "bf16"] => format!("v_mfma_{sum}_{shape}bf16_1k{rest}"),
        [_, _, sum, shape, .., factor] => format!("v_mfma_{sum}_{shape}{factor}{rest}"),
        _ => line.to_owned(),
    }
}
