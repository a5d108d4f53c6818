//! A kernel at each stage of its translation, as text.

use anyhow::Result;
use ironstone_code_object::CodeObject;
use ironstone_translate::cpu::rows::{self, Regrouped};
use ironstone_translate::cpu::{self, Host};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::spirv::{self, Launch, Target};

/// The workgroup size that code is shown for, unless the kernel rules it out.
const USUAL_WORKGROUP: u32 = 256;

/// The grid that code is shown for.
const LARGE_GRID: [u32; 3] = [1 << 10; 3];

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Stage {
    /// The wave IR, straight from the machine code
    Lifted,
    /// The wave IR, optimised
    Ir,
    /// LLVM IR for this machine's processor
    Llvm,
    /// SPIR-V for a GPU with subgroups of 32
    Spirv,
}

pub fn text(
    object: &CodeObject,
    name: &str,
    stage: Stage,
    workgroup_size: &[u32],
) -> Result<String> {
    let code = KernelCode::new(object, name)?;
    let kernel = code.kernel();
    let size = match workgroup_size {
        [] => (kernel.required_workgroup_size).unwrap_or([
            kernel.max_flat_workgroup_size.clamp(1, USUAL_WORKGROUP),
            1,
            1,
        ]),
        given => std::array::from_fn(|axis| given.get(axis).copied().unwrap_or(1)),
    };
    let work_items = size.into_iter().fold(1, u32::saturating_mul);
    anyhow::ensure!(
        workgroup_size.len() <= 3 && (1..=1024).contains(&work_items),
        "a workgroup has up to three axes, and 1 to 1024 work-items"
    );
    let (mut function, host) = (lift(&code)?, Host::detect());
    let code = match stage {
        Stage::Lifted => function.to_string(),
        Stage::Ir => {
            host.optimise(&mut function, Some(size))?;
            function.to_string()
        }
        Stage::Llvm => {
            host.optimise(&mut function, Some(size))?;
            match Regrouped::new(&function, size, rows::axes_to_try(LARGE_GRID, size, 1)) {
                Some(rows) => rows.generate(host)?,
                None => cpu::generate(&function, host, Some(size))?,
            }
        }
        Stage::Spirv => {
            spirv::translate(function, &Target::TYPICAL_GPU, &Launch::whole(size))?.disassemble()
        }
    };
    let text = format!(
        "; {name:?} for {}, in workgroups of {size:?}\n{}\n\n",
        object.target(),
        code.trim_end()
    );
    // The kernel's name comes from the file, and must not steer the terminal.
    Ok(text.replace(|c: char| c.is_control() && c != '\n', "?"))
}
