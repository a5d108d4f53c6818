//! Writes kernels' SPIR-V modules to a folder, for `spirv-val` or `spirv-dis`.
//!
//! `cargo run -p ironstone-translate --example spirv -- SUBGROUP_SIZE FOLDER CODE_OBJECT [PART_OF_A_NAME]`
//!
//! The device is taken to have every optional feature, and workgroups 256 work-items.

use ironstone_code_object::CodeObject;
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::spirv::{self, Features, Launch, Target};
use std::error::Error;
use std::path::Path;

const LAUNCH: Launch = Launch {
    workgroup_size: [256, 1, 1],
    active_size: [256, 1, 1],
    has_partial_groups: false,
    dynamic_shared_bytes: 0,
    private_bytes: 0,
    pointer_alignment: 16,
};

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<_> = std::env::args().skip(1).collect();
    let [subgroup_size, folder, path, filter @ ..] = &args[..] else {
        return Err("usage: spirv SUBGROUP_SIZE FOLDER CODE_OBJECT [PART_OF_A_NAME]".into());
    };
    let target = Target {
        subgroup_size: subgroup_size.parse()?,
        max_shared_bytes: 48 << 10,
        max_push_constant_bytes: 256,
        features: Features {
            float64: true,
            buffer_int64_atomics: true,
            shared_int64_atomics: true,
            float32_atomic_add: true,
            explicit_shared_layout: true,
            subgroup_clock: true,
            preserve_special_floats: true,
            ..Features::default()
        },
    };
    std::fs::create_dir_all(folder)?;
    let object = CodeObject::parse(std::fs::read(path)?)?;
    for (index, name) in object.kernel_names().enumerate() {
        if filter.iter().all(|part| name.contains(part)) {
            let shader =
                spirv::translate(lift(&KernelCode::new(&object, name)?)?, &target, &LAUNCH)?;
            let bytes: Vec<u8> = shader
                .words
                .iter()
                .flat_map(|word| word.to_le_bytes())
                .collect();
            std::fs::write(Path::new(folder).join(format!("{index}.spv")), &bytes)?;
            println!(
                "{index}.spv\t{:?}\t{} bytes\t{name}",
                shader.lowering,
                bytes.len()
            );
        }
    }
    Ok(())
}
