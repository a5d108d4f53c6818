//! What `inspect` says of one code object, as JSON or as a table.

use std::fmt;

use anyhow::Result;
use ironstone_code_object::{Argument, ArgumentKind, BundleEntry, CodeObject, Kernel, Processor};
use ironstone_core::demangle;
use ironstone_instrument::check::{MissingWait, missing_waits};
use ironstone_translate::isa::Family;
use ironstone_translate::lift::{KernelCode, lift, lift_traced};
use serde::Serialize;

/// How far each kernel is looked into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Metadata,
    Translation,
    Waits,
}

#[derive(Serialize)]
pub struct ObjectReport {
    /// Which fat binary of the file holds it: there is one for each source file.
    bundle: usize,
    target: String,
    format: Format,
    size: usize,
    code_object_version: Option<u32>,
    /// Whether the cpu, nvidia and vulkan devices translate this ISA.
    isa_translated: bool,
    /// What one wave, or for LDS one workgroup, can have on this target.
    available_sgprs: Option<u32>,
    available_vgprs: Option<u32>,
    available_lds: Option<u32>,
    /// The most that any kernel needs, listed or not.
    largest_private_segment_size: u32,
    printf_formats: Vec<String>,
    kernels: Vec<KernelReport>,
    variables: Vec<VariableReport>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Format {
    CodeObject,
    /// Bitcode, an object that is not linked, or code for a processor newer than this release.
    Other,
}

#[derive(Serialize)]
struct VariableReport {
    name: String,
    size: u64,
}

#[derive(Serialize)]
struct KernelReport {
    name: String,
    demangled: String,
    wavefront_size: u32,
    vgpr_count: u32,
    agpr_count: u32,
    sgpr_count: u32,
    vgpr_spill_count: u32,
    sgpr_spill_count: u32,
    group_segment_fixed_size: u32,
    private_segment_fixed_size: u32,
    uses_dynamic_stack: bool,
    kernarg_segment_size: u32,
    kernarg_segment_align: u32,
    /// What the runtime aligns the arguments to.
    argument_alignment: u32,
    max_flat_workgroup_size: u32,
    reqd_workgroup_size: Option<[u32; 3]>,
    workgroup_size_hint: Option<[u32; 3]>,
    vec_type_hint: Option<String>,
    /// Waves on one SIMD.
    occupancy: u32,
    max_occupancy: u32,
    occupancy_limiter: &'static str,
    /// Unknown unless the ISA is not translated, or translation was asked for.
    translates: Option<bool>,
    translation_error: Option<String>,
    /// The offsets of jumps whose targets translation could not work out.
    unresolved_jumps: Vec<u64>,
    /// Unknown unless a check was asked for.
    missing_waits: Option<Vec<MissingWait>>,
    arguments: Vec<ArgumentReport>,
}

#[derive(Serialize)]
struct ArgumentReport {
    name: Option<String>,
    type_name: Option<String>,
    value_kind: ArgumentKind,
    offset: u32,
    size: u32,
}

impl ObjectReport {
    pub fn new(
        bundle: usize,
        entry: &BundleEntry,
        filter: Option<&str>,
        depth: Depth,
    ) -> Result<Self> {
        let processor = entry.target().map(|target| target.processor());
        let mut report = Self {
            bundle,
            target: entry.target_name().to_owned(),
            format: Format::Other,
            size: entry.bytes().len(),
            code_object_version: None,
            isa_translated: processor.is_some_and(|it| Family::of(it.name()).is_some()),
            available_sgprs: processor.map(Processor::addressable_sgprs),
            available_vgprs: processor.map(Processor::addressable_vgprs),
            available_lds: processor.map(Processor::lds_size),
            largest_private_segment_size: 0,
            printf_formats: Vec::new(),
            kernels: Vec::new(),
            variables: Vec::new(),
        };
        use ironstone_code_object::Error::{UnknownFormat, Unsupported};
        let object = match CodeObject::parse(entry.bytes().clone()) {
            Err(UnknownFormat | Unsupported(_)) => return Ok(report),
            parsed => parsed?,
        };
        report.format = Format::CodeObject;
        report.code_object_version = Some(object.version());
        report.largest_private_segment_size = object.largest_private_segment_size()?;
        report.printf_formats = object.printf_formats().to_vec();
        for kernel in object.kernels() {
            let mut kernel = KernelReport::new(&object, &*kernel?);
            if filter
                .is_some_and(|text| !kernel.name.contains(text) && !kernel.demangled.contains(text))
            {
                continue;
            }
            if !report.isa_translated {
                kernel.translates = Some(false);
            } else if depth != Depth::Metadata {
                let lifted = kernel.look_into(&object, depth);
                kernel.translates = Some(lifted.is_ok());
                kernel.translation_error = lifted.err().map(|error| error.to_string());
            }
            report.kernels.push(kernel);
        }
        let variables = object.variables().map(|symbol| VariableReport {
            name: symbol.name.clone(),
            size: symbol.size,
        });
        report.variables = variables.collect();
        Ok(report)
    }

    pub fn extension(&self) -> &'static str {
        match self.format {
            Format::CodeObject => "co",
            Format::Other => "bin",
        }
    }

    pub fn is_translated(&self) -> bool {
        self.isa_translated && self.code_object_version.is_some()
    }

    pub fn lacks_a_wait(&self) -> bool {
        let mut lists = self.kernels.iter().flat_map(|it| &it.missing_waits);
        lists.any(|waits| !waits.is_empty())
    }

    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.kernels.iter().map(|kernel| kernel.name.as_str())
    }
}

impl KernelReport {
    fn look_into(
        &mut self,
        object: &CodeObject,
        depth: Depth,
    ) -> Result<(), ironstone_translate::Error> {
        let code = KernelCode::new(object, &self.name)?;
        let function = if depth == Depth::Waits {
            let (function, trace) = lift_traced(&code, None)?;
            self.missing_waits = Some(missing_waits(object, &function, &trace));
            function
        } else {
            lift(&code)?
        };
        self.unresolved_jumps = function.facts.unresolved_jumps;
        Ok(())
    }

    fn new(object: &CodeObject, kernel: &Kernel) -> Self {
        let occupancy = object.target().processor().occupancy(kernel);
        let argument = |argument: &Argument| ArgumentReport {
            name: argument.name.clone(),
            type_name: argument.type_name.clone(),
            value_kind: argument.kind,
            offset: argument.offset,
            size: argument.size,
        };
        Self {
            name: kernel.name.clone(),
            demangled: demangle(&kernel.name),
            wavefront_size: kernel.wavefront_size,
            vgpr_count: kernel.vgpr_count,
            agpr_count: kernel.agpr_count,
            sgpr_count: kernel.sgpr_count,
            vgpr_spill_count: kernel.vgpr_spill_count,
            sgpr_spill_count: kernel.sgpr_spill_count,
            group_segment_fixed_size: kernel.group_segment_fixed_size,
            private_segment_fixed_size: kernel.private_segment_fixed_size,
            uses_dynamic_stack: kernel.uses_dynamic_stack,
            kernarg_segment_size: kernel.kernarg_segment_size,
            kernarg_segment_align: kernel.kernarg_segment_align,
            argument_alignment: kernel.argument_alignment(),
            max_flat_workgroup_size: kernel.max_flat_workgroup_size,
            reqd_workgroup_size: kernel.required_workgroup_size,
            workgroup_size_hint: kernel.workgroup_size_hint,
            vec_type_hint: kernel.vec_type_hint.clone(),
            occupancy: occupancy.waves,
            max_occupancy: occupancy.max_waves,
            occupancy_limiter: occupancy.limiter.name(),
            translates: None,
            translation_error: None,
            unresolved_jumps: Vec::new(),
            missing_waits: None,
            arguments: kernel.arguments.iter().map(argument).collect(),
        }
    }
}

/// Names come from the file, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "?")
}

impl fmt::Display for ObjectReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (bundle {}): {} bytes, ",
            printable(&self.target),
            self.bundle,
            self.size
        )?;
        let Some(version) = self.code_object_version else {
            return writeln!(f, "not a linked code object");
        };
        let runs = if self.isa_translated {
            "also runs on cpu, nvidia and vulkan"
        } else {
            "runs on AMD GPUs only"
        };
        writeln!(f, "code object v{version}, {runs}")?;
        if !self.kernels.is_empty() {
            writeln!(
                f,
                "  wave  VGPRs  SGPRs   spills    LDS  scratch  occupancy  limit      kernel"
            )?;
        }
        for kernel in &self.kernels {
            let dynamic = if kernel.uses_dynamic_stack { "+" } else { "" };
            writeln!(
                f,
                "  {:>4} {:>6} {:>6} {:>8} {:>6} {:>8} {:>10}  {:<10} {}",
                kernel.wavefront_size,
                kernel.vgpr_count,
                kernel.sgpr_count,
                format!("{}v {}s", kernel.vgpr_spill_count, kernel.sgpr_spill_count),
                kernel.group_segment_fixed_size,
                format!("{}{dynamic}", kernel.private_segment_fixed_size),
                format!("{}/{}", kernel.occupancy, kernel.max_occupancy),
                kernel.occupancy_limiter,
                printable(&kernel.demangled),
            )?;
            if let Some(error) = &kernel.translation_error {
                writeln!(f, "        does not translate: {}", printable(error))?;
            }
            for wait in kernel.missing_waits.iter().flatten() {
                writeln!(f, "        {}", printable(&wait.to_string()))?;
            }
            for offset in &kernel.unresolved_jumps {
                writeln!(
                    f,
                    "        unresolved jump at offset {offset:#x}: a launch fails there, unless it goes to a function"
                )?;
            }
        }
        for variable in &self.variables {
            writeln!(
                f,
                "  variable {}: {} bytes",
                printable(&demangle(&variable.name)),
                variable.size
            )?;
        }
        let count = |outcome| {
            self.kernels
                .iter()
                .filter(|kernel| kernel.translates == Some(outcome))
                .count()
        };
        if self.isa_translated && count(true) + count(false) > 0 {
            writeln!(
                f,
                "  {} of {} kernels translate",
                count(true),
                self.kernels.len()
            )?;
        }
        Ok(())
    }
}
