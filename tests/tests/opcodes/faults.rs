//! The suite notices an opcode that is translated as its nearest relative.
//!
//! The fault is planted in the machine code, where it has the effect of a wrong row in the decoder's
//! tables and needs no second build of the translator.

use ironstone::Backend;
use ironstone_code_object::CodeObject;
use ironstone_tests::Case;
use ironstone_translate::decode::decode;

use crate::{family, instructions, objects_in};

/// For each case, some opcodes and what they are taken for.
const FAULTS: [(&str, &[(&str, &str)]); 5] = [
    (
        "scalar",
        &[("s_subb_u32", "s_addc_u32"), ("s_bfe_i64", "s_bfe_u64")],
    ),
    (
        "integers",
        &[
            ("v_min_i32", "v_min_u32"),
            ("v_mul_hi_i32", "v_mul_hi_u32"),
            ("v_alignbyte_b32", "v_alignbit_b32"),
        ],
    ),
    (
        "floats",
        &[
            ("v_rndne_f32", "v_floor_f32"),
            ("v_cvt_u32_f32", "v_cvt_i32_f32"),
        ],
    ),
    ("comparisons", &[("v_cmp_nlt_f64", "v_cmp_nle_f64")]),
    (
        "memory",
        &[
            ("ds_max_rtn_i32", "ds_max_rtn_u32"),
            ("global_load_sbyte", "global_load_ubyte"),
        ],
    ),
];

/// The lowest bit of the opcode, in each encoding.
const OPCODE_POSITIONS: [u32; 7] = [8, 9, 16, 17, 18, 23, 25];

fn with_faults(object: &CodeObject, faults: &[(&str, &str)]) -> Vec<u8> {
    let mut file = object.bytes().to_vec();
    for (inst, place) in instructions(object) {
        let Some((_, wrong)) = faults.iter().find(|fault| fault.0 == inst.mnemonic()) else {
            continue;
        };
        let (first, rest) = object.bytes()[place.clone()].split_first_chunk().unwrap();
        let nearby = OPCODE_POSITIONS
            .iter()
            .flat_map(|position| (-2..=2).map(move |step| step << position));
        let mut candidates =
            nearby.map(|step| [&(i32::from_le_bytes(*first) + step).to_le_bytes(), rest].concat());
        let is_wrong = |bytes: &Vec<u8>| {
            decode(family(object), bytes).is_ok_and(|inst| inst.mnemonic() == *wrong)
        };
        file[place].copy_from_slice(&candidates.find(is_wrong).unwrap());
    }
    file
}

#[test]
fn each_of_ten_planted_faults_is_found() {
    let device = Backend::Cpu.devices().unwrap().swap_remove(0);
    for (name, faults) in FAULTS {
        let case = Case::all()
            .into_iter()
            .find(|case| case.name() == format!("instructions::{name}"));
        let folder = tempfile::tempdir().unwrap();
        let run = || {
            case.unwrap()
                .run(device.clone(), Some("gfx1030"), Some(folder.path()))
        };
        run().unwrap();
        for (path, object) in objects_in(folder.path()) {
            std::fs::write(path, with_faults(&object, faults)).unwrap();
        }
        let report = run().unwrap_err().to_string();
        let blamed: Vec<_> = report
            .lines()
            .filter_map(|line| line.split(' ').next())
            .collect();
        let is_found = |fault: &(&str, &str)| blamed.contains(&fault.0);
        assert!(
            faults.iter().all(is_found) && blamed.len() == faults.len(),
            "{report}"
        );
    }
}
