//! HIP that clang built for `amdgcnspirv`. It already calls AMD's intrinsics and device libraries.
//! This restores what the way through SPIR-V lost, before the module is retargeted like any other.

use super::{Instruction, Module, Operand, replaced};

/// Clang records its command line in such a module, and in no other SPIR-V.
const SIGN: &str = "@llvm.cmdline";

/// By OpenCL's numbers for them.
const ORDERS: [&str; 6] = [
    "monotonic",
    "acquire",
    "acquire",
    "release",
    "acq_rel",
    "seq_cst",
];
const SCOPES: [&str; 5] = ["singlethread", "workgroup", "agent", "", "wavefront"];

pub(super) fn is_hip(module: &Module) -> bool {
    (module.variables()).any(|it| it.name == SIGN || it.name.starts_with("@__hip_cuid_"))
}

pub(super) fn restore(module: &mut Module) {
    module.statements.retain(|it| !it.starts_with("@llvm."));
    for statement in &mut module.statements {
        if let Some(writable) = written_by_the_host(statement) {
            *statement = writable.into();
        }
    }
    for function in &mut module.functions {
        function.apply(function.edits(|it| Some(vec![native_atomic(it)?])));
        // Any function may reach a barrier or a shuffle.
        if !function.name().starts_with("@llvm.") {
            let parameters = function.signature().parameter_list;
            let header = replaced(
                &function.header,
                parameters,
                &format!("{parameters} convergent"),
            );
            function.header = header
                .replace(" convergent unnamed_addr", " convergent")
                .into();
        }
    }
}

/// `hipMemcpyToSymbol` can change any variable that has a name, a `__constant__` one too.
fn written_by_the_host(statement: &str) -> Option<String> {
    let variable = super::Variable::parse(statement)?;
    let is_local = ["internal", "private"].map(|linkage| variable.keywords.has(linkage));
    (variable.address_space() == 1 && is_local == [false; 2])
        .then(|| replaced(statement, variable.kind, "externally_initialized global"))
}

/// The translator gives a fence no address spaces, which OpenCL's function would take for nothing
/// to do. And OpenCL's library has no arithmetic on atomic floats.
fn native_atomic(instruction: Instruction) -> Option<String> {
    let call = instruction.call()?;
    let name = call
        .callee
        .strip_prefix("@_Z")?
        .trim_start_matches(char::is_numeric);
    let name = name.strip_prefix("atomic_")?;
    let arguments = Vec::from_iter(call.arguments());
    let (operands, [order, scope]) = arguments.split_last_chunk()?;
    let named = |names: &[&'static str], it: &Operand| {
        names.get(it.value().parse::<usize>().ok()?).copied()
    };
    // What is not a constant gets the strongest.
    let order = named(&ORDERS, order).unwrap_or("seq_cst");
    let scope = format!("syncscope(\"{}\")", named(&SCOPES, scope).unwrap_or(""));
    if name.starts_with("work_item_fence") {
        return (order != "monotonic").then(|| format!("fence {scope} {order}"));
    }
    let (operation, _) = name.strip_prefix("fetch_")?.split_once('_')?;
    let [pointer, value] = operands else {
        return None;
    };
    let result = instruction.result?;
    (value.ty()?.integer_bits().is_none()).then(|| {
        format!(
            "{result} = atomicrmw f{operation} {}, {} {scope} {order}",
            pointer.0, value.0
        )
    })
}
