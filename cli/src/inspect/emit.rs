//! A kernel at each stage of its translation, as text.

use anyhow::Result;
use ironstone_code_object::CodeObject;
use ironstone_translate::cpu::{Host, Variant, rows};
use ironstone_translate::lift::{KernelCode, lift};
use ironstone_translate::spirv::{Launch, Shader, Target};
use ironstone_translate::{Artifact, Mode, WaveIr, ptx, translate};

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
    /// PTX for an NVIDIA H100
    Ptx,
}

pub fn text(
    object: &CodeObject,
    name: &str,
    stage: Stage,
    workgroup_size: &[u32],
    dynamic_shared_bytes: u32,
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
    let (host, mode) = (Host::detect(), Mode::from_environment());
    let variant = Variant {
        row_axes: rows::axes_to_try(LARGE_GRID, size, 1),
        is_conditional: true,
        ..Variant::whole(size)
    };
    let launch = Launch {
        dynamic_shared_bytes,
        is_conditional: true,
        ..Launch::whole(size)
    };
    let code = match stage {
        Stage::Lifted => lift(&code)?.to_string(),
        Stage::Ir => annotated(
            &translate(&code, &WaveIr(host), &variant, mode)?,
            ToString::to_string,
        ),
        Stage::Llvm => annotated(&translate(&code, &host, &variant, mode)?, String::clone),
        Stage::Ptx => {
            let artifact = translate(&code, &ptx::Target::HOPPER, &launch, mode)?;
            annotated(&artifact, |module| module.text.clone())
        }
        Stage::Spirv => {
            let artifact = translate(&code, &Target::TYPICAL_GPU, &launch, mode)?;
            annotated(&artifact, Shader::disassemble)
        }
    };
    let text = format!(
        "; {name:?} for {}, in workgroups of {size:?}\n{}\n\n",
        object.target(),
        code.trim_end()
    );
    // PTX has comments of its own kind, so that `ptxas` takes the text.
    let text = match stage {
        Stage::Ptx => format!("//{}", text[1..].replace("\n; ", "\n// ")),
        _ => text,
    };
    // The kernel's name comes from the file, and must not steer the terminal.
    Ok(text.replace(|c: char| c.is_control() && !"\n\t".contains(c), "?"))
}

/// The translator's remarks and preconditions, and then the code, with the offset of the machine instruction beside
/// the first value of each run that comes from one.
fn annotated<Code>(artifact: &Artifact<Code>, show: impl Fn(&Code) -> String) -> String {
    let remarks = artifact.notes.remarks.iter();
    let mut text = String::from_iter(remarks.map(|it| format!("; {}\n", it.replace('\n', " "))));
    let preconditions = artifact.notes.preconditions.to_string();
    text.extend(preconditions.lines().map(|it| format!("; {it}\n")));
    let mut latest = None;
    for line in show(&artifact.code).lines() {
        let result = line.trim_start().split_once(" = ");
        let number = result.and_then(|(name, _)| name.trim_start_matches(['%', 'v']).parse().ok());
        let origin = number.and_then(|number| artifact.source_map.origin(number));
        text += &match origin.filter(|&origin| latest.replace(origin) != Some(origin)) {
            Some(origin) => format!("{line} ; {origin:#x}\n"),
            None => format!("{line}\n"),
        };
    }
    text
}
