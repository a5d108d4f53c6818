//! Code that cannot be translated is refused before it runs, with its place.

use std::panic::{AssertUnwindSafe, catch_unwind};

use ironstone_code_object::CodeObject;
use ironstone_translate::cpu::{Host, Variant};
use ironstone_translate::interpret::Fault;
use ironstone_translate::ir::{self, Trap};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::simt::Driver;
use ironstone_translate::spirv::{self, Features, Launch};
use ironstone_translate::{Mode, translate};

use crate::harness::{self, Random, TARGETS, Target};

#[test]
fn an_error_names_the_kernel_the_offset_and_the_opcode() {
    let cases = [
        ("s_setkill 1", "`s_setkill"),
        (
            "s_getreg_b32 s0, hwreg(HW_REG_TRAPSTS, 0, 5)",
            "`s_getreg_b32",
        ),
        ("ds_add_u32 v0, v1 gds", "`ds_add_u32 v0, v1`"),
        (
            "tbuffer_load_format_x v0, off, s[0:3], 0",
            "starts no compute instruction",
        ),
        (
            "image_load v0, v0, s[0:7] dmask:0 dim:SQ_RSRC_IMG_1D",
            "`image_load v0, v0, s0`",
        ),
        (".long 0xbe80ff00", "SOP1 opcode 255 is unknown"),
        (
            "s_branch 0x7000",
            "leaves the code object's code with `s_branch",
        ),
    ];
    let object = harness::assemble(
        TARGETS[0],
        &cases.map(|(line, _)| format!("s_nop 0\n{line}")),
    );
    for (index, (_, wanted)) in cases.iter().enumerate() {
        let code = KernelCode::new(&object, &format!("k{index}")).unwrap();
        let message = lift(&code).unwrap_err().to_string();
        let offset = format!("offset {:#x}", code.kernel().entry_address + 4);
        for part in [&format!("kernel k{index} "), &offset, *wanted] {
            assert!(message.contains(part), "{message:?} lacks {part:?}");
        }
    }
}

#[test]
fn another_isa_is_refused_with_those_that_would_do() {
    let object = harness::build(
        &harness::source("programs/floats.cpp"),
        Target("gfx803", 64),
        &["-nogpulib"],
    );
    let message = KernelCode::new(&object, "exact_f32")
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("gfx803") && message.contains("gfx1030"),
        "{message}"
    );
}

#[test]
fn a_trap_or_a_call_to_nowhere_fails_the_dispatch() {
    let bodies = [
        "s_trap 2",
        "s_mov_b64 s[4:5], 0\ns_swappc_b64 s[30:31], s[4:5]",
        "s_trap 3",
    ];
    let object = harness::assemble(TARGETS[0], &bodies.map(String::from));
    let outcomes = ["k0", "k1", "k2"]
        .map(|name| harness::run(&object, &harness::translate(&object, name)[1], 1, &[], 0));
    let call = object.kernel("k1").unwrap().entry_address as u32 + 4;
    let [trap, stray] = [Trap::Requested(2), Trap::UnresolvedJump(call)].map(Fault::Trap);
    assert_eq!(outcomes, [Err(trap), Err(stray), Ok(vec![])]);
}

#[test]
fn any_words_give_valid_ir_or_an_error() {
    const MARK: u32 = 0x1234_5678;
    let mut random = Random(3);
    for target in TARGETS {
        let template =
            harness::assemble(target, &[format!(".long {MARK}, 0, 0\ns_endpgm\ns_endpgm")]);
        let place = 4 * harness::words(template.bytes())
            .iter()
            .position(|&word| word == MARK)
            .unwrap();
        let mut lifted = 0;
        for _ in 0..2000 {
            let encoding = random.pick(&[
                0x7e, 0xbe, 0xcc, 0xd4, 0xd5, 0xd6, 0xd7, 0xd8, 0xdc, 0xe0, 0xf0, 0xf4, 0,
            ]);
            let first = random.word() >> if encoding == 0 { 0 } else { 8 } | encoding << 24;
            let mut file = template.bytes().to_vec();
            file[place..][..12].copy_from_slice(&harness::bytes(&[
                first,
                random.word(),
                0xbf80_0000,
            ]));
            let object = CodeObject::parse(file).unwrap();
            if let Ok(function) = lift(&KernelCode::new(&object, "k0").unwrap()) {
                ir::verify(&function)
                    .unwrap_or_else(|error| panic!("{first:#x} on {target:?}: {error}"));
                lifted += 1;
            }
        }
        assert!(lifted > 200);
    }
}

/// Flips bits in compiled kernels. Most results still decode, as programs that no compiler would write.
fn damaged_kernels_translate_or_are_refused(rounds: usize) {
    let mut random = Random(11);
    let narrow = spirv::Target {
        subgroup_size: 8,
        features: Features {
            driver: Driver::Lavapipe,
            singles: spirv::Floats::default(),
            doubles: spirv::Floats::default(),
            ..spirv::Target::TYPICAL_GPU.features
        },
        ..spirv::Target::TYPICAL_GPU
    };
    let mut failures = Vec::new();
    for target in TARGETS {
        let ballot = format!(
            "-D__builtin_amdgcn_ballot_w32=__builtin_amdgcn_ballot_w{}",
            target.1
        );
        let flags = ["-O2", "-nogpulib", "-cl-std=CL2.0", &ballot];
        let intact = harness::build(&harness::source("../optimiser/kernels.cl"), target, &flags);
        for round in 0..rounds {
            let kernel = intact
                .kernel_by_index(round % intact.kernel_names().len())
                .unwrap();
            let code = intact.code_at(kernel.entry_address).unwrap();
            let start = code.as_ptr() as usize - intact.bytes().as_ptr() as usize;
            let size = intact.function_at(kernel.entry_address).unwrap().size as usize;
            let mut file = intact.bytes().to_vec();
            for _ in 0..1 + random.below(6) {
                file[start + random.below(size)] ^= 1 << random.below(8);
            }
            let object = CodeObject::parse(file).unwrap();
            let device = random.pick(&[narrow, spirv::Target::TYPICAL_GPU]);
            let (host, size) = (
                random.pick(&[Host::Avx2, Host::Avx512]),
                random.pick(&[[64, 1, 1], [5, 7, 3]]),
            );
            let translations = || {
                let code = KernelCode::new(&object, &kernel.name).unwrap();
                _ = translate(&code, &device, &Launch::whole(size), Mode::Optimised);
                _ = translate(&code, &host, &Variant::whole(size), Mode::Optimised);
            };
            if catch_unwind(AssertUnwindSafe(translations)).is_err() {
                failures.push((target, round));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:?}");
}

#[test]
fn damaged_kernels_cause_no_panic() {
    damaged_kernels_translate_or_are_refused(100);
}

#[test]
#[ignore = "long: 20,000 translations"]
fn long_damaged_kernels_cause_no_panic() {
    damaged_kernels_translate_or_are_refused(5000);
}
