//! Builds code objects with LLVM, and runs their kernels in the interpreter.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::ptr::NonNull;

use ironstone_code_object::{
    self as code_object, CodeObject, LoadedImage, LoaderContext, TargetId,
};
use ironstone_translate::interpret::Interpreter;
use ironstone_translate::interpret::{self, Dispatch, Fault, Memory};
use ironstone_translate::ir::{self, Function};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::{Assumptions, Mode, translate_ir};
use ironstone_xtask::kernels;
use ironstone_xtask::toolchain::Toolchain;

/// A processor and a wave size.
#[derive(Clone, Copy, Debug)]
pub struct Target(pub &'static str, pub u32);

pub const TARGETS: [Target; 4] = [
    Target("gfx1030", 32),
    Target("gfx1030", 64),
    Target("gfx1100", 32),
    Target("gfx1100", 64),
];

/// One of each other family.
pub const OTHER_TARGETS: [Target; 9] = [
    Target("gfx900", 64),
    Target("gfx906", 64),
    Target("gfx908", 64),
    Target("gfx90a", 64),
    Target("gfx942", 64),
    Target("gfx950", 64),
    Target("gfx1012", 32),
    Target("gfx1201", 32),
    Target("gfx1201", 64),
];

pub fn toolchain(path: &str) -> PathBuf {
    Toolchain::locate().unwrap().prefix().join(path)
}

pub fn source(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests/isa")
        .join(name)
}

pub fn output_of(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// Compiles or assembles a file, as its extension says.
pub fn build(file: &Path, Target(processor, wave_size): Target, flags: &[&str]) -> CodeObject {
    CodeObject::parse(kernels::code_object(file, processor, wave_size, flags).unwrap()).unwrap()
}

/// Assembles one kernel from each body. They are named `k0`, `k1` and so on, and start with
/// the address of their arguments in `s[0:1]`.
pub fn assemble(target: Target, bodies: &[String]) -> CodeObject {
    let wave_size = target.1;
    let registers = match target.0 {
        "gfx90a" | "gfx942" | "gfx950" => ".amdhsa_accum_offset 256".into(),
        gcn if gcn.starts_with("gfx9") => String::new(),
        _ => format!(".amdhsa_wavefront_size32 {}", u32::from(wave_size == 32)),
    };
    let (mut code, mut metadata) = (String::new(), String::new());
    for (index, body) in bodies.iter().enumerate() {
        code += &format!(
            ".text\n.globl k{index}\n.p2align 8\n.type k{index},@function\nk{index}:\n{body}\ns_endpgm\n\
             .rodata\n.p2align 6\n.amdhsa_kernel k{index}\n.amdhsa_user_sgpr_kernarg_segment_ptr 1\n\
             {registers}\n.amdhsa_group_segment_fixed_size 1024\n\
             .amdhsa_float_denorm_mode_32 3\n.amdhsa_next_free_vgpr 256\n.amdhsa_next_free_sgpr 100\n\
             .end_amdhsa_kernel\n"
        );
        metadata += &format!(
            "- {{.name: k{index}, .symbol: k{index}.kd, .kernarg_segment_size: 16, \
             .kernarg_segment_align: 8, .group_segment_fixed_size: 1024, \
             .private_segment_fixed_size: 64, .wavefront_size: {wave_size}, .sgpr_count: 100, \
             .vgpr_count: 256, .max_flat_workgroup_size: 256}}\n"
        );
    }
    code += &format!(
        ".amdgpu_metadata\n---\namdhsa.version: [1, 2]\namdhsa.kernels:\n{metadata}...\n.end_amdgpu_metadata\n"
    );
    let file = tempfile::Builder::new().suffix(".s").tempfile().unwrap();
    std::fs::write(file.path(), code).unwrap();
    build(file.path(), target, &[])
}

/// A kernel's IR as lifted and as optimised, so that a mismatch shows which stage is at fault.
pub fn translate(object: &CodeObject, name: &str) -> [Function; 2] {
    let lifted =
        lift(&KernelCode::new(object, name).unwrap()).unwrap_or_else(|error| panic!("{error}"));
    ir::verify(&lifted).unwrap();
    let (target, assumptions) = (Interpreter::WholeWaves, Assumptions::default());
    let optimised = translate_ir(lifted.clone(), &target, &assumptions, Mode::Optimised);
    [lifted, optimised.unwrap().code]
}

/// Runs one workgroup of a kernel that takes an input and an output pointer.
pub fn run(
    object: &CodeObject,
    function: &Function,
    threads: usize,
    input: &[u32],
    output_words: usize,
) -> Result<Vec<u32>, Fault> {
    let context = Interpreted::default();
    let image_base = LoadedImage::load(&context, object, |_| None)
        .unwrap()
        .base();
    let mut memory = context.0.into_inner();
    let input = memory.allocate(&bytes(input));
    let output = memory.allocate(&vec![0; 4 * output_words]);
    let mut arguments = [input, output].map(u64::to_le_bytes).concat();
    arguments.resize(512, 0);
    let size = [threads as u32, 1, 1];
    let kernarg_address = memory.allocate(&arguments);
    let dispatch = Dispatch {
        grid_size: size,
        workgroup_size: size,
        kernarg_address,
        image_base,
        ..Dispatch::default()
    };
    interpret::run(function, &dispatch, &mut memory)?;
    Ok(words(memory.bytes(output, 4 * output_words).unwrap()))
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

pub fn words(bytes: &[u8]) -> Vec<u32> {
    bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_le_bytes)
        .collect()
}

/// A seeded source of numbers: SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn word(&mut self) -> u32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 32) as u32
    }

    pub fn below(&mut self, limit: usize) -> usize {
        self.word() as usize % limit
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Often a limit or a special value: of an integer, a half, a float or a double's high word.
    pub fn edge(&mut self) -> u32 {
        const EDGES: [u32; 22] = [
            0,
            0,
            0,
            1,
            31,
            32,
            0xff,
            0x7c00,
            0x8000,
            0xffff,
            0x007f_ffff,
            0x0080_0000,
            0x0010_0000,
            0x3f00_0000,
            0x3f80_0000,
            0x3ff0_0000,
            0x4f00_0000,
            0x7f7f_ffff,
            0x7f80_0000,
            0x7fef_ffff,
            0x7ff0_0000,
            0x7fff_ffff,
        ];
        match self.below(8) {
            0 | 1 => self.pick(&EDGES),
            2 => self.pick(&EDGES) | 1 << 31,
            3 => !self.pick(&EDGES),
            4 => self.word() >> self.below(32),
            5 => (0x3e00_0000 + (self.word() >> 6)) | self.word() << 31,
            _ => self.word(),
        }
    }
}

#[derive(Default)]
struct Interpreted(RefCell<Memory>);

impl LoaderContext for &Interpreted {
    type Segment = u64;

    fn isa_supported(&self, _: &TargetId) -> bool {
        true
    }

    fn segment_allocate(&self, size: u64, align: u64) -> code_object::Result<u64> {
        Ok(self
            .0
            .borrow_mut()
            .allocate(&vec![0; (size + align) as usize])
            .next_multiple_of(align))
    }

    fn segment_copy(&self, base: &mut u64, offset: u64, bytes: &[u8]) -> code_object::Result<()> {
        self.0
            .borrow_mut()
            .bytes(*base + offset, bytes.len())
            .unwrap()
            .copy_from_slice(bytes);
        Ok(())
    }

    fn segment_freeze(&self, _: &mut u64) -> code_object::Result<()> {
        Ok(())
    }

    fn segment_free(&self, _: u64) {}

    fn segment_device_address(&self, base: &u64) -> u64 {
        *base
    }

    fn segment_host_address(&self, _: &u64) -> Option<NonNull<u8>> {
        None
    }
}
