//! Generates LLVM IR that runs a kernel on the host's vector units.
//!
//! The analyses come first: `layout` deals threads to lanes, `shape` finds the values that
//! scalars can stand for, and `suspend` finds where a wave must let the others run. Then
//! `schedule` writes the loops over workgroups and waves, and `emit` the kernel inside them.
//!
//! Until that code is compiled, the [`interpreter`] runs the same kernel's [`bytecode`].

pub mod abi;
mod access;
mod accumulators;
mod arithmetic;
mod atomic;
mod bits;
pub mod bytecode;
mod dot;
mod elementary;
mod emit;
mod halves;
pub mod interpreter;
mod lane_dependence;
mod layout;
mod lines;
mod llvm;
mod matrix;
mod memory;
mod outer_product;
mod prefetch;
mod private;
pub mod probe;
pub mod rows;
mod rules;
mod scatter;
mod schedule;
mod shape;
mod shared_bounds;
mod spread;
mod suspend;
mod values;

pub use lines::attach_lines;

use crate::ir::KernelFacts;
use crate::lower::Abilities;
use crate::{Assumptions, Context, Error, Mode, SourceMap, Target, passes};

/// The vector instructions of the processor that the code is for. Each has those before it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub enum Host {
    /// SSE2, which every x86-64 processor has.
    Portable,
    /// AVX2, FMA and F16C.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// The same, with dot products of bytes.
    Avx512Vnni,
}

impl Host {
    /// The processor that this process runs on.
    pub fn detect() -> Host {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl") {
                return if has!("avx512vnni") {
                    Host::Avx512Vnni
                } else {
                    Host::Avx512
                };
            }
            if has!("avx2") && has!("fma") && has!("f16c") {
                return Host::Avx2;
            }
        }
        Host::Portable
    }

    /// The 32-bit lanes of one register.
    fn lanes(self) -> usize {
        match self {
            Host::Portable => 4,
            Host::Avx2 => 8,
            Host::Avx512 | Host::Avx512Vnni => 16,
        }
    }

    fn registers(self) -> usize {
        if self.has_avx512() { 32 } else { 16 }
    }

    fn has_avx512(self) -> bool {
        matches!(self, Host::Avx512 | Host::Avx512Vnni)
    }
}

/// The launches that one build of a kernel serves.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub struct Variant {
    /// If given, only grids of whole workgroups of this size.
    pub workgroup_size: Option<[u32; 3]>,
    /// The axes along which such a grid may be run in [`rows`].
    pub row_axes: rows::Axes,
    /// Overrides the choice of a vector width, if the kernel can run at any.
    pub lanes: Option<usize>,
    /// Only launches that meet the code's [preconditions](crate::Preconditions).
    pub is_conditional: bool,
}

impl Variant {
    /// For whole workgroups of this size, run as they are.
    pub fn whole(workgroup_size: [u32; 3]) -> Self {
        Variant {
            workgroup_size: Some(workgroup_size),
            ..Variant::default()
        }
    }
}

impl Target for Host {
    type Launch = Variant;
    /// A module of LLVM IR that exports [`abi::ENTRY_SYMBOL`] and [`abi::NEEDS_SYMBOL`].
    type Code = String;

    fn configure(
        &self,
        _: &KernelFacts,
        variant: &Variant,
        mode: Mode,
    ) -> Result<(Assumptions, Abilities), Error> {
        // The instrumenter knows only the plain operations.
        let is_optimised = matches!(mode, Mode::Optimised);
        let assumptions = Assumptions {
            workgroup_size: variant.workgroup_size,
            partial_size: None,
            full_waves: false,
            ids_vary: is_optimised,
            is_conditional: is_optimised && variant.is_conditional,
        };
        let abilities = Abilities {
            ldexp: is_optimised && self.has_avx512(),
            halves: is_optimised,
            matrices: is_optimised.then_some(matrix::is_supported),
            byte_dot_products: is_optimised,
            whole_buffer_accesses: is_optimised,
            serial_waves: true,
            ..Abilities::default()
        };
        Ok((assumptions, abilities))
    }

    fn run_passes(&self, cx: &mut Context) {
        passes::FOR_VECTORS.iter().for_each(|&pass| cx.run(pass));
    }

    fn generate(&self, cx: &mut Context, variant: &Variant) -> Result<(String, SourceMap), Error> {
        let (workgroup_size, row_axis) = rows::regroup(cx, variant);
        let (mut module, source_map) = module(cx, *self, workgroup_size, variant.lanes);
        if let Some(axis) = row_axis {
            module += &format!("@{} = constant i8 {axis}\n", abi::ROW_AXIS_SYMBOL);
        }
        Ok((module, source_map))
    }
}

fn module(
    cx: &Context,
    host: Host,
    workgroup_size: Option<[u32; 3]>,
    lanes: Option<usize>,
) -> (String, SourceMap) {
    let function = cx.function();
    let layout = match lanes.filter(|_| layout::may_part(function, workgroup_size)) {
        Some(lanes) => layout::Layout {
            lanes,
            workgroup_size,
        },
        None => layout::Layout::choose(function, &cx.loops(), host, workgroup_size),
    };
    tracing::debug!(
        kernel = function.facts.name,
        lanes = layout.lanes,
        ?host,
        "generating code for the CPU"
    );
    let shapes = shape::Shapes::new(function, layout);
    let flow = suspend::Flow::new(function, layout.waves() > 1);
    let products = outer_product::OuterProducts::find(function, &shapes, host, layout.lanes);
    emit::module(&flow, &shapes, &products, layout, host)
}

/// Has a generated module also export `bytes` as `symbol`, after their count as a `u32`.
pub fn embed(module: &mut String, symbol: &str, bytes: &[u8]) {
    let count = bytes.len();
    let text = escape(bytes);
    *module += &format!(
        "@{symbol} = constant {{ i32, [{count} x i8] }} {{ i32 {count}, [{count} x i8] c\"{text}\" }}\n"
    );
}

/// As the inside of one of LLVM's strings.
fn escape(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("\\{byte:02x}")).collect()
}
