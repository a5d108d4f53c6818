//! Generates SPIR-V for varied kernels and devices, and has `spirv-val` judge it.

use ironstone_code_object::CodeObject;
use ironstone_compiler::toolchain;
use ironstone_translate::lift::KernelCode;
use ironstone_translate::simt::{Driver, Lowering, Misalignment, Reconvergence};
use ironstone_translate::spirv::{
    Division, Features, Floats, Input, Launch, Shader, Support, Target,
};
use ironstone_translate::{Error, Mode, translate_ir};
use ironstone_xtask::kernels;
use rspirv::dr::{Operand, load_words};
use rspirv::spirv::{ExecutionMode, MemoryAccess, Op};
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

const WIDE: Target = Target::TYPICAL_GPU;

const FLUSHING: Floats = Floats {
    keeps_denormals: Support::Lacking,
    flushes_denormals: Support::ByDefault,
    ..Floats::IEEE
};

const NARROW: Target = Target {
    subgroup_size: 8,
    max_shared_bytes: 32 << 10,
    max_push_constant_bytes: 128,
    address_bias: 0,
    features: Features {
        driver: Driver::Lavapipe,
        exact_halves: true,
        float32_atomic_add: false,
        explicit_shared_layout: false,
        subgroup_clock: false,
        singles: FLUSHING,
        doubles: FLUSHING,
        ..WIDE.features
    },
};

const NVIDIA: Target = Target {
    features: Features {
        driver: Driver::Nvidia,
        singles: Floats {
            keeps_denormals: Support::ByDefault,
            fma_flushes: true,
            division: Division::Refinable,
            ..FLUSHING
        },
        ..WIDE.features
    },
    ..WIDE
};

const FULL: Launch = Launch {
    is_conditional: true,
    ..Launch::whole([128, 1, 1])
};

const PARTIAL: Launch = Launch {
    workgroup_size: [8, 8, 4],
    active_size: [5, 7, 3],
    has_partial_groups: true,
    misalignment: Misalignment::ANY,
    ..FULL
};

static WAVE32: LazyLock<CodeObject> = LazyLock::new(|| compile(32));

fn compile(wave_size: u32) -> CodeObject {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/spirv/kernels.cl");
    CodeObject::parse(kernels::code_object(&source, "gfx1030", wave_size, &["-O2"]).unwrap())
        .unwrap()
}

fn translate(
    object: &CodeObject,
    kernel: &str,
    target: &Target,
    launch: &Launch,
) -> Result<Shader, Error> {
    let code = KernelCode::new(object, kernel).unwrap();
    Ok(ironstone_translate::translate(&code, target, launch, Mode::Optimised)?.code)
}

fn assert_all_valid(object: &CodeObject, target: &Target, launch: &Launch) {
    let validator = toolchain::fetched_prefix().unwrap().join("bin/spirv-val");
    for kernel in object.kernel_names() {
        let shader = translate(object, kernel, target, launch).unwrap();
        assert!(
            shader.push_constant_bytes <= target.max_push_constant_bytes,
            "{kernel}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        let bytes: Vec<_> = shader
            .words
            .iter()
            .flat_map(|word| word.to_le_bytes())
            .collect();
        std::fs::write(&file, bytes).unwrap();
        let verdict = Command::new(&validator)
            .args(["--target-env", "vulkan1.3"])
            .arg(file.path())
            .output()
            .unwrap();
        assert!(
            verdict.status.success(),
            "{kernel}: {}",
            String::from_utf8_lossy(&verdict.stderr)
        );
    }
}

fn pushes(shader: &Shader, input: Input) -> bool {
    shader
        .push_constants
        .iter()
        .any(|field| field.input == input)
}

/// The alignment of each load from a buffer.
fn load_alignments(shader: &Shader) -> Vec<u32> {
    let module = load_words(&shader.words).unwrap();
    let loads = module
        .all_inst_iter()
        .filter(|inst| inst.class.opcode == Op::Load);
    loads
        .filter_map(|load| match load.operands[..] {
            [
                _,
                Operand::MemoryAccess(MemoryAccess::ALIGNED),
                Operand::LiteralBit32(bytes),
            ] => Some(bytes),
            _ => None,
        })
        .collect()
}

#[test]
fn wave32_modules_are_valid() {
    assert_all_valid(&WAVE32, &WIDE, &FULL);
    assert_all_valid(&WAVE32, &NARROW, &PARTIAL);
    assert_all_valid(&WAVE32, &NVIDIA, &FULL);
}

#[test]
fn wave64_modules_are_valid() {
    let object = compile(64);
    assert_all_valid(&object, &WIDE, &PARTIAL);
    assert_all_valid(&object, &NARROW, &FULL);
}

#[test]
fn independent_lanes_run_per_thread() {
    for (kernel, lowering, invocations) in [
        ("streams", Lowering::PerThread, 105),
        ("breaks_from_a_nested_loop", Lowering::PerThread, 105),
        ("exchanges", Lowering::WholeWave, 32),
    ] {
        let last_of_a_line = Launch {
            workgroup_size: [128, 1, 1],
            active_size: [105, 1, 1],
            ..PARTIAL
        };
        let shader = translate(&WAVE32, kernel, &NARROW, &last_of_a_line).unwrap();
        assert_eq!(
            (shader.lowering, shader.local_size),
            (lowering, [invocations, 1, 1]),
            "{kernel}"
        );
    }
}

#[test]
fn aligned_pointers_get_wide_loads() {
    let shader = translate(&WAVE32, "streams", &WIDE, &FULL).unwrap();
    assert_eq!(load_alignments(&shader), [16, 16]);
    assert_eq!(shader.selection.aligned_arguments, [(0, 4), (8, 4)]);
    let arguments = |first: u64, second: u64| [first.to_le_bytes(), second.to_le_bytes()].concat();
    let alignments = |first, second| {
        let misalignment = shader.selection.misalignment(&arguments(first, second));
        let launch = Launch {
            misalignment,
            ..FULL
        };
        load_alignments(&translate(&WAVE32, "streams", &WIDE, &launch).unwrap())
    };
    assert_eq!(alignments(0x1000, 0x2010), [16, 16]);
    assert_eq!(alignments(0x1008, 0x2008).into_iter().max(), Some(8));
    assert!(alignments(0x1002, 0x2002).into_iter().all(|it| it <= 4));
}

#[test]
fn only_what_does_not_fit_goes_to_memory() {
    let shader = |kernel| translate(&WAVE32, kernel, &WIDE, &FULL).unwrap();
    assert!(!pushes(&shader("streams"), Input::ArgumentsAddress));
    assert!(pushes(
        &shader("takes_many_arguments"),
        Input::ArgumentsAddress
    ));
    assert_eq!(shader("indexes_private_bytes").spill_bytes_per_workgroup, 0);
    assert!(shader("fills_memory").spill_bytes_per_workgroup >= 60_000 + 128 * 6000);
}

/// The text of a shader that computes `fma(x, x, x)`, in a kernel that flushes or does not.
fn multiply_add(target: &Target, flushes: bool) -> String {
    let flush = if flushes { "Flush" } else { "FAbs" };
    let text = format!(
        "kernel k (wave32, arguments 4)
        b0:
            v0: I32 = Argument(0)
            v1: F32 = Bitcast v0
            v2: F32 = {flush} v1
            v3: F32 = Fma v2, v2, v2
            v4: F32 = {flush} v3
            v5: I32 = Bitcast v4
            Store(Global 4B align 4) true, I64:0x1000, v5
            return"
    );
    let artifact = translate_ir(text.parse().unwrap(), target, &FULL, Mode::Optimised);
    artifact.unwrap().code.disassemble()
}

#[test]
fn denormals_are_emulated_only_where_no_mode_serves() {
    let is_emulated = |target, flushes| multiply_add(target, flushes).matches(" Fma ").count() > 1;
    assert!(is_emulated(&NARROW, false) && is_emulated(&NVIDIA, false));
    assert!(!is_emulated(&WIDE, false));
    for target in [&WIDE, &NARROW, &NVIDIA] {
        assert!(!is_emulated(target, true));
    }
}

#[test]
fn a_shader_asks_for_the_mode_of_its_kernel() {
    assert!(multiply_add(&WIDE, false).contains("DenormPreserve 32"));
    assert!(multiply_add(&WIDE, true).contains("DenormFlushToZero 32"));
    for control in ["DenormPreserve 16", "RoundingModeRTE 32"] {
        assert!(multiply_add(&NVIDIA, false).contains(control));
        assert!(!multiply_add(&NVIDIA, true).contains(control));
    }
}

#[test]
fn a_missing_feature_is_named() {
    let target = Target {
        features: Features::default(),
        ..WIDE
    };
    let message = translate(&WAVE32, "mathematics", &target, &FULL)
        .unwrap_err()
        .to_string();
    assert!(
        message.contains("kernel mathematics needs double precision"),
        "{message}"
    );
}

#[test]
fn an_empty_workgroup_is_refused() {
    let launch = Launch {
        active_size: [4, 0, 1],
        ..FULL
    };
    assert!(matches!(
        translate(&WAVE32, "streams", &WIDE, &launch),
        Err(Error::WorkgroupSize { .. })
    ));
}

#[test]
fn a_shader_relies_only_on_the_reconvergence_that_it_asks_for() {
    let promising = |reconvergence| Target {
        features: Features {
            reconvergence,
            ..WIDE.features
        },
        ..WIDE
    };
    for (reconvergence, mode) in [
        (
            Reconvergence::Maximal,
            ExecutionMode::MaximallyReconvergesKHR,
        ),
        (
            Reconvergence::Subgroup,
            ExecutionMode::SubgroupUniformControlFlowKHR,
        ),
    ] {
        let shader = translate(
            &WAVE32,
            "ends_before_a_barrier",
            &promising(reconvergence),
            &FULL,
        );
        let modes = load_words(&shader.unwrap().words).unwrap().execution_modes;
        assert!(
            modes
                .iter()
                .any(|it| it.operands[1] == Operand::ExecutionMode(mode))
        );
    }
    assert_all_valid(&WAVE32, &promising(Reconvergence::Subgroup), &FULL);

    let core = promising(Reconvergence::Workgroup);
    let refusal = translate(&WAVE32, "ends_before_a_barrier", &core, &FULL).unwrap_err();
    assert!(refusal.to_string().contains("reconverge"), "{refusal}");
    translate(
        &WAVE32,
        "ends_before_a_barrier",
        &core,
        &Launch::whole([32, 1, 1]),
    )
    .unwrap();
    translate(&WAVE32, "streams", &core, &FULL).unwrap();
}
