//! SPIR-V kernels and SPIR bitcode, retargeted to AMDGPU.
//!
//! Both become LLVM IR text for `spir64`, which differs from AMDGPU's in its address spaces and
//! calling conventions. SPIR's private pointers become flat ones, and the optimiser narrows
//! them again.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Module, derived, hip_spirv, kernel_calls, tokens};
use crate::error::{Error, Result};
use crate::toolchain::{self, run_tool};

/// What every module starts with. A private pointer is flat here, unlike the device library's.
const PREAMBLE: &str = r#"target triple = "amdgcn-amd-amdhsa"
declare i1 @llvm.amdgcn.is.private(ptr)
define internal ptr @spir.to_private(ptr %pointer) {
  %is_private = call i1 @llvm.amdgcn.is.private(ptr %pointer)
  %result = select i1 %is_private, ptr %pointer, ptr null
  ret ptr %result
}"#;

/// Turns the SPIR-V in `file` into a file of SPIR bitcode.
pub(crate) fn from_spirv(file: &Path, bitcode: &Path) -> Result<()> {
    let translate = |translator: &PathBuf| {
        let mut command = toolchain::command(translator);
        command.args(["-r", "--spirv-target-env=CL2.0"]);
        run_tool(command.arg(file).arg("-o").arg(bitcode), bitcode).map(drop)
    };
    // A later translator knows more extensions.
    let translators = toolchain::spirv_translators()?;
    let mut outcomes = translators.iter().map(translate);
    let first = outcomes.next().unwrap_or(Ok(()));
    first.or_else(|error| outcomes.find(Result::is_ok).unwrap_or(Err(error)))
}

/// A module for AMDGPU.
pub(crate) struct Retargeted {
    pub(crate) assembly: String,
    /// Whether its source was HIP, and not OpenCL C.
    pub(crate) is_hip: bool,
}

/// Retargets the SPIR bitcode in `file`, with the help of LLVM's program `opt`.
pub(crate) fn retarget(file: &Path, opt: &Path) -> Result<Retargeted> {
    let text = file.with_extension("spir.ll");
    let mut command = toolchain::command(opt);
    // With every value named, lines can be added without renumbering.
    command
        .args(["-S", "-passes=instnamer", "-strip-debug"])
        .arg(file)
        .arg("-o")
        .arg(&text);
    let text = run_tool(&mut command, &text)?;
    let text = String::from_utf8_lossy(&text);
    if !text.contains("\ntarget triple = \"spir64") {
        return Err(Error::InvalidInput(
            "only 64-bit SPIR and SPIR-V kernels can be built".into(),
        ));
    }
    if !text.lines().any(|line| line.starts_with("define ")) {
        return Err(Error::InvalidInput(
            "the module defines no kernel or function".into(),
        ));
    }
    if text.contains(" @__enqueue_kernel_") {
        return Err(Error::InvalidInput(
            "device-side enqueue is supported in OpenCL C source, and not in SPIR-V".into(),
        ));
    }
    let text = keep_overloads_apart(&text);
    let mut module = Module::parse(&text);
    kernel_calls::redirect(&mut module, "spir_kernel");
    // LLVM takes a lifetime only for an `alloca` itself, and each is about to become a cast of one.
    let is_marker = |name: &str| name.starts_with("@llvm.lifetime.");
    module.functions.retain(|it| !is_marker(it.name()));
    for function in &mut module.functions {
        function.apply(function.edits(|it| is_marker(it.call()?.callee).then(Vec::new)));
    }
    let is_hip = hip_spirv::is_hip(&module);
    if is_hip {
        hip_spirv::restore(&mut module);
    }
    Ok(Retargeted {
        assembly: rewrite(&module.to_string()),
        is_hip,
    })
}

/// The name in a line that defines or declares a function.
fn name_in(line: &str) -> Option<&str> {
    tokens(line).find(|token| token.starts_with('@'))
}

/// Renames the module's own overloads that differ only in a private and a generic pointer.
fn keep_overloads_apart(module: &str) -> String {
    let definitions = module.lines().filter(|line| line.starts_with("define "));
    let (mut taken, mut module) = (HashSet::new(), module.to_owned());
    for name in definitions.filter_map(name_in) {
        if !taken.insert(remangle(name)) {
            let new = derived(name, "overload");
            module = module.replace(&format!("{name}("), &format!("{new}("));
        }
    }
    module
}

fn rewrite(module: &str) -> String {
    let mut lines = vec![PREAMBLE.to_owned()];
    let mut declared = HashSet::from([Some("@spir.to_private".to_owned())]);
    // What must stand at the start of the function that is being read.
    let mut prologue = Vec::new();
    let is_heading =
        |line: &&str| line.starts_with("target ") || line.starts_with("source_filename");
    for line in module.lines().filter(|line| !is_heading(line)) {
        let line = outside_quotes(line, respell);
        if line.starts_with("declare ") {
            // The private and the generic overload of a built-in function are now one.
            if declared.insert(name_in(&line).map(str::to_owned)) {
                lines.push(without_byval(&line));
            }
        } else if line.starts_with("define ") {
            lines.push(copy_by_value_arguments(&line, &mut prologue));
        } else if let Some((value, rest)) = line
            .split_once(" = alloca ")
            .filter(|_| line.starts_with("  %"))
        {
            lines.extend(flat_alloca(
                value.trim_start(),
                rest.split(", !").next().unwrap_or(rest),
            ));
        } else if let Some(through_flat) = local_as_integer(&line) {
            lines.extend(through_flat);
        } else {
            lines.push(without_byval(&line));
            // The line after `define` is the entry block's label.
            lines.append(&mut prologue);
        }
    }
    lines.join("\n")
}

/// Applies `change` to all but string constants and quoted names, which never hold a quote.
fn outside_quotes(line: &str, change: impl Fn(&str) -> String) -> String {
    let parts = line.split('"').enumerate();
    let parts = parts.map(|(index, part)| {
        if index % 2 == 0 {
            change(part)
        } else {
            part.to_owned()
        }
    });
    parts.collect::<Vec<_>>().join("\"")
}

/// SPIR's generic space, 4, is AMDGPU's 0; its constant space, 2, is AMDGPU's 4.
fn respell(code: &str) -> String {
    let code = remangle(code)
        .replace(" addrspace(4)", "")
        // SPIR-V need not say that a format is constant, and `printf` takes no other.
        .replace("addrspace(2) global ", "addrspace(2) constant ")
        .replace("addrspace(2)", "addrspace(4)")
        .replace(" spir_func ", " ")
        .replace(" spir_kernel ", " amdgpu_kernel ");
    let code =
        local_nulls(&widen_local_slots(&code)).replace("@__to_private(", "@spir.to_private(");
    // A cast between private and generic now changes nothing.
    match code.split_once(" = addrspacecast ") {
        Some((value, cast)) if !cast.contains("addrspace(") => format!("{value} = bitcast {cast}"),
        _ => code.replace("addrspacecast (ptr null to ptr)", "null"),
    }
}

/// A local pointer has four bytes on AMDGPU, but the module's sizes and offsets count eight. So the
/// types of memory give it the room of a flat one.
fn widen_local_slots(code: &str) -> String {
    const LOCAL: &str = "ptr addrspace(3)";
    if !code.contains(LOCAL) {
        return code.to_owned();
    }
    if code.contains(" = type ") {
        return code.replace(LOCAL, "ptr");
    }
    let places = [
        (" x ", "]"),
        ("alloca ", ","),
        ("getelementptr ", ","),
        ("getelementptr inbounds ", ","),
        ("getelementptr inbounds nuw ", ","),
    ];
    places
        .into_iter()
        .fold(code.to_owned(), |code, (before, after)| {
            code.replace(
                &format!("{before}{LOCAL}{after}"),
                &format!("{before}ptr{after}"),
            )
        })
}

/// On AMDGPU zero is a valid address of local memory, and the null pointer is another value.
fn local_nulls(code: &str) -> String {
    const NULL: &str = "addrspacecast (ptr null to ptr addrspace(3))";
    let code = code.replace("addrspace(3) null", &format!("addrspace(3) {NULL}"));
    // These name their operands' type once.
    let untyped =
        ["phi", "icmp eq", "icmp ne"].map(|operation| format!("= {operation} ptr addrspace(3) "));
    match untyped.iter().any(|operation| code.contains(operation)) {
        true => code
            .replace(", null", &format!(", {NULL}"))
            .replace("[ null", &format!("[ {NULL}")),
        false => code,
    }
}

/// A local pointer becomes an integer, and back, by way of its flat address, whose null is zero.
fn local_as_integer(line: &str) -> Option<[String; 2]> {
    let (value, operation) = line.strip_prefix("  ")?.split_once(" = ")?;
    let flat = derived(value, "flat");
    let (first, second) = match operation.strip_prefix("ptrtoint ptr addrspace(3) %") {
        Some(operands) => {
            let (pointer, integer) = operands.split_once(" to ")?;
            (
                format!("addrspacecast ptr addrspace(3) %{pointer} to ptr"),
                format!("ptrtoint ptr {flat} to {integer}"),
            )
        }
        None => {
            let integer = operation
                .strip_prefix("inttoptr ")?
                .strip_suffix(" to ptr addrspace(3)")?;
            (
                format!("inttoptr {integer} to ptr"),
                format!("addrspacecast ptr {flat} to ptr addrspace(3)"),
            )
        }
    };
    Some([
        format!("  {flat} = {first}"),
        format!("  {value} = {second}"),
    ])
}

/// Renumbers the address spaces of the pointer parameters in each mangled name.
fn remangle(code: &str) -> String {
    let mut pieces = code.split("@_Z");
    let mut changed = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end = piece
            .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(piece.len());
        let digits = piece.find(|c: char| !c.is_ascii_digit()).unwrap_or(end);
        let name_end = piece[..digits]
            .parse::<u16>()
            .map_or(end, |length| end.min(digits + usize::from(length)));
        let parameters = piece[name_end..end]
            .replace('P', "PU3AS0")
            .replace("PU3AS0U3AS", "PU3AS")
            .replace("PU3AS4", "PU3AS0")
            .replace("PU3AS2", "PU3AS4");
        changed.extend(["@_Z", &piece[..name_end], &parameters, &piece[end..]]);
    }
    changed
}

fn flat_alloca(value: &str, type_and_alignment: &str) -> [String; 2] {
    let private = derived(value, "private");
    [
        format!("  {private} = alloca {type_and_alignment}, addrspace(5)"),
        format!("  {value} = addrspacecast ptr addrspace(5) {private} to ptr"),
    ]
}

/// Splits at the first `byval(TYPE)`, and gives what lies before it, the type, and the rest.
fn split_byval(line: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = line.split_once(" byval(")?;
    let mut depth = 1;
    let end = rest.find(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth == 0
    })?;
    Some((before, &rest[..end], &rest[end + 1..]))
}

fn without_byval(line: &str) -> String {
    let (mut plain, mut rest) = (String::new(), line);
    while let Some((before, _, after)) = split_byval(rest).filter(|_| !line.starts_with(['@', '!']))
    {
        plain += before;
        rest = after;
    }
    plain + rest
}

/// AMDGPU has no flat `byval`. A function takes a plain pointer instead, a kernel a reference
/// into its argument block, and each makes its own copy.
fn copy_by_value_arguments(definition: &str, prologue: &mut Vec<String>) -> String {
    let is_kernel = definition.contains(" amdgpu_kernel ");
    let (mut changed, mut rest) = (String::new(), definition);
    while let Some((before, pointee, after)) = split_byval(rest) {
        let (attributes, after) = after.split_at(after.find('%').unwrap_or(0));
        let (value, after) = after.split_at(after.find([',', ')']).unwrap_or(0));
        let (original, contents) = (derived(value, "original"), derived(value, "contents"));
        let (pointer, passing) = match is_kernel {
            true => ("ptr addrspace(4)", format!(" byref({pointee})")),
            false => ("ptr", String::new()),
        };
        let before = before
            .rsplit_once("ptr")
            .map_or(before, |(before, _)| before);
        changed += &format!("{before}{pointer}{passing}{attributes}{original}");
        let alignment = attributes
            .split_once("align ")
            .and_then(|(_, rest)| rest.split(' ').next());
        let aligned = alignment
            .map(|bytes| format!(", align {bytes}"))
            .unwrap_or_default();
        prologue.extend(flat_alloca(value, &format!("{pointee}{aligned}")));
        prologue.push(format!(
            "  {contents} = load {pointee}, {pointer} {original}{aligned}"
        ));
        prologue.push(format!(
            "  store {pointee} {contents}, ptr {value}{aligned}"
        ));
        rest = after;
    }
    changed + rest
}
