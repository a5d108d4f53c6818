//! Keeps LLVM from dividing in fewer bits where that gives a wrong result.
//!
//! AMDGPU has no integer division. When LLVM can prove that both operands are narrow, it uses one
//! `f32` reciprocal for up to 24 bits, and the 32-bit sequence for 64-bit types.
//!
//! | operands | LLVM's result |
//! | --- | --- |
//! | the least narrow value and −1, as in `(signed char)-128 / -1` | cut to the operands' width: −128 |
//! | a dividend of 23 or 24 bits, as in `16777214 / 3` | one too many, when the product rounds up |
//! | unsigned with leading ones, as in `(threadIdx.x - 1) % blockDim.x` | before LLVM 21, they are taken for narrow |
//!
//! The repair passes the dividend through an instruction that changes nothing, and that LLVM's
//! analyses cannot see through. It is left out where the narrow sequence is exact, and where LLVM
//! could not prove the operands narrow anyway.

use std::collections::HashMap;

use super::Circumstances;
use crate::ir::{Function, Instruction, Module, Operand, Type, derived, replaced};

/// A reciprocal that is one ulp out never carries a dividend of this many bits past its quotient.
const EXACT_BITS: u32 = 22;
/// The widest operands that LLVM divides in `f32`.
const FLOAT_BITS: u32 = 24;
/// How far the analyses follow operands. LLVM's own go as far.
const DEPTH: u32 = 6;

/// With two zeros, a sum of differences gives its last operand.
const IDENTITY: &str = "@llvm.amdgcn.sad.u8";
/// In the name of each value that a repair adds.
const HIDDEN: &str = "hidden.dividend";

pub(super) fn prevent_inexact_narrowing(module: &mut Module, circumstances: Circumstances) -> bool {
    hide_dividends(module, circumstances, |division, values| {
        let most = values.most_bits(division.dividend.value(), division.bits, DEPTH);
        let may_overflow =
            division.opcode == "sdiv" && most == division.bits && !division.divisor.is_constant();
        let free = division.free_bits(values);
        let widest_narrowed = if division.bits > 32 { 32 } else { FLOAT_BITS };
        (most > EXACT_BITS && free <= FLOAT_BITS)
            || (may_overflow && free < division.bits && free <= widest_narrowed)
    })
}

pub(super) fn hide_leading_ones(module: &mut Module, circumstances: Circumstances) -> bool {
    hide_dividends(module, circumstances, |division, values| {
        let may_have_ones = |operand: Operand| {
            values.most_bits(operand.value(), division.bits, DEPTH) == division.bits
        };
        division.opcode.starts_with('u')
            && division.bits >= 32
            && division.free_bits(values) <= FLOAT_BITS.max(division.bits / 2)
            && (may_have_ones(division.dividend) || may_have_ones(division.divisor))
    })
}

fn hide_dividends(
    module: &mut Module,
    circumstances: Circumstances,
    is_at_risk: impl Fn(&Division, &Values) -> bool,
) -> bool {
    let mut is_changed = false;
    for function in &mut module.functions {
        let mut values = None;
        let edits = function.edits(|instruction| {
            let division = Division::parse(instruction)?;
            let values = values.get_or_insert_with(|| Values::of(function, circumstances));
            is_at_risk(&division, values).then(|| division.with_hidden_dividend(values))?
        });
        is_changed |= function.apply(edits);
    }
    if is_changed {
        module.append(&format!("declare i32 {IDENTITY}(i32, i32, i32)"));
    }
    is_changed
}

struct Division<'a> {
    instruction: Instruction<'a>,
    opcode: &'a str,
    ty: Type<'a>,
    bits: u32,
    dividend: Operand<'a>,
    divisor: Operand<'a>,
}

impl<'a> Division<'a> {
    /// `None` too for one that becomes a shift or a multiplication, and so is never narrowed,
    /// and for one that has been repaired.
    fn parse(instruction: Instruction<'a>) -> Option<Self> {
        let opcode = instruction.opcode;
        if !["udiv", "urem", "sdiv", "srem"].contains(&opcode) {
            return None;
        }
        let mut operands = instruction.operands();
        let (dividend, divisor) = (operands.next()?, operands.next()?);
        let ty = dividend.ty()?;
        let bits = ty.integer_bits().filter(|&bits| bits <= 64)?;
        let is_shift = divisor.value().parse().is_ok_and(u64::is_power_of_two);
        let is_expanded = !is_shift && (bits > 32 || !divisor.is_constant());
        let is_repaired = dividend.value().contains(HIDDEN);
        (is_expanded && !is_repaired).then_some(Self {
            instruction,
            opcode,
            ty,
            bits,
            dividend,
            divisor,
        })
    }

    /// LLVM narrows to no fewer bits than this.
    fn free_bits(&self, values: &Values) -> u32 {
        let of = |operand: Operand| values.free_bits(operand.value(), self.bits, DEPTH);
        of(self.dividend).max(of(self.divisor))
    }

    /// The same division in 32 or 64 bits, with each element of the dividend hidden.
    fn with_hidden_dividend(&self, values: &Values) -> Option<Vec<String>> {
        let result = self.instruction.result?;
        let wide_bits = self.bits.next_multiple_of(32);
        let wide = self.ty.with_element(&format!("i{wide_bits}"));
        // Bitcode that was repaired before a link has such names already.
        let is_new = |stem: &String| {
            let mut names = values.definitions.keys();
            !names.any(|name| name.starts_with(stem.trim_end_matches('"')))
        };
        let mut stems = (0..).map(|round| derived(result, &format!("{HIDDEN}{round}")));
        let mut code = Code {
            stem: stems.find(is_new)?,
            lines: Vec::new(),
        };
        let extension = if self.opcode.starts_with('s') {
            "sext"
        } else {
            "zext"
        };
        let cast = if wide_bits == self.bits {
            "bitcast"
        } else {
            extension
        };
        let [dividend, divisor] = [self.dividend.untyped(), self.divisor.0]
            .map(|value| code.value(format!("{cast} {} {value} to {wide}", self.ty)));

        // Only each element's top word matters.
        let words_each = wide_bits as usize / 32;
        let count = self.ty.lanes().unwrap_or(1) * words_each;
        let words = format!("<{count} x i32>");
        let mut hidden = code.value(format!("bitcast {wide} {dividend} to {words}"));
        for at in (words_each - 1..count).step_by(words_each) {
            let word = code.value(format!("extractelement {words} {hidden}, i32 {at}"));
            let word = code.value(format!("call i32 {IDENTITY}(i32 0, i32 0, i32 {word})"));
            hidden = code.value(format!(
                "insertelement {words} {hidden}, i32 {word}, i32 {at}"
            ));
        }
        let hidden = code.value(format!("bitcast {words} {hidden} to {wide}"));

        if wide_bits == self.bits {
            let text = self.instruction.text;
            code.lines
                .push(replaced(text, self.dividend.untyped(), &hidden));
        } else {
            let quotient = code.value(format!("{} {wide} {hidden}, {divisor}", self.opcode));
            code.lines
                .push(format!("{result} = trunc {wide} {quotient} to {}", self.ty));
        }
        let location = self.instruction.metadata("!dbg");
        let (_, added) = code.lines.split_last_mut()?;
        for line in added {
            line.extend(location.into_iter().flat_map(|it| [", ", it]));
        }
        Some(code.lines)
    }
}

struct Code {
    stem: String,
    lines: Vec<String>,
}

impl Code {
    fn value(&mut self, instruction: String) -> String {
        let name = derived(&self.stem, &self.lines.len().to_string());
        self.lines.push(format!("{name} = {instruction}"));
        name
    }
}

/// Two bounds on the widths of a function's integers. A vector's hold for each element.
struct Values<'a> {
    definitions: HashMap<&'a str, Instruction<'a>>,
    /// The parameters that LLVM knows nothing about.
    free_parameters: Vec<&'a str>,
    has_assumptions: bool,
    is_final: bool,
}

impl<'a> Values<'a> {
    fn of(function: &'a Function, circumstances: Circumstances) -> Self {
        // A link can inline any other function, and so learn its arguments.
        let is_opaque = circumstances.is_final || function.is_kernel();
        let parameters = function.signature().parameters();
        let free = parameters.filter(|it| is_opaque && !it.has("range"));
        let mut calls = function.instructions().filter_map(Instruction::call);
        Self {
            definitions: function.definitions(),
            free_parameters: free.map(Operand::value).collect(),
            has_assumptions: calls.any(|call| call.callee == "@llvm.assume"),
            is_final: circumstances.is_final,
        }
    }

    /// The value, of `width` bits, is below two to this power. It is `width` if it may be negative.
    fn most_bits(&self, value: &str, width: u32, depth: u32) -> u32 {
        if let Ok(literal) = value.parse::<u64>() {
            return u64::BITS - literal.leading_zeros();
        }
        let bound = || {
            let (definition, depth) = (*self.definitions.get(value)?, depth.checked_sub(1)?);
            let operand = |index| definition.operands().nth(index).map(Operand::value);
            let of = |index| Some(self.most_bits(operand(index)?, width, depth));
            let amount = || operand(1)?.parse::<u32>().ok();
            Some(match definition.opcode {
                "and" | "urem" => of(0)?.min(of(1)?),
                "or" | "xor" => of(0)?.max(of(1)?),
                "add" => of(0)?.max(of(1)?) + 1,
                "mul" => of(0)? + of(1)?,
                "shl" => of(0)?.saturating_add(amount()?),
                "lshr" => of(0)?.saturating_sub(amount().unwrap_or(0)),
                "udiv" | "freeze" => of(0)?,
                "select" => of(1)?.max(of(2)?),
                "zext" | "sext" | "trunc" => {
                    let (source, source_width) = cast_source(definition)?;
                    let most = self.most_bits(source, source_width, depth);
                    (definition.opcode != "sext" || most < source_width).then_some(most)?
                }
                _ => {
                    let callee = definition.call()?.callee;
                    callee
                        .starts_with("@llvm.amdgcn.workitem.id.")
                        .then_some(10)?
                }
            })
        };
        bound().map_or(width, |bits| bits.min(width))
    }

    /// LLVM cannot prove that the value, of `width` bits, fits in fewer than this many.
    fn free_bits(&self, value: &str, width: u32, depth: u32) -> u32 {
        if self.has_assumptions {
            return 0;
        }
        if self.free_parameters.contains(&value) {
            return width;
        }
        let bound = || {
            let (definition, depth) = (*self.definitions.get(value)?, depth.checked_sub(1)?);
            let operand = |index| definition.operands().nth(index);
            let bits = |operand: Operand| self.free_bits(operand.value(), width, depth);
            let of = |index| operand(index).map(bits);
            let is_ranged = definition.metadata("!range").is_some();
            Some(match definition.opcode {
                "add" | "sub" | "xor" | "mul" => of(0)?.max(of(1)?),
                "or" if operand(0)?.has("disjoint") => of(0)?.max(of(1)?),
                "shl" | "freeze" | "extractelement" => of(0)?,
                "lshr" | "ashr" => of(0)?.saturating_sub(operand(1)?.value().parse().ok()?),
                "select" => of(1)?.max(of(2)?),
                "phi" => definition.incoming().map(bits).max()?,
                "zext" | "sext" | "trunc" => {
                    let (source, source_width) = cast_source(definition)?;
                    self.free_bits(source, source_width, depth).min(width)
                }
                "load" if !is_ranged => match operand(1)?.ty()?.0 {
                    // The code generator promotes private memory to values.
                    "ptr addrspace(5)" | "ptr" => 0,
                    "ptr addrspace(4)" => width,
                    _ => self.is_final.then_some(width)?,
                },
                _ => {
                    let call = definition.call().filter(|it| !it.returned.has("range"))?;
                    let is_group_id = call.callee.starts_with("@llvm.amdgcn.workgroup.id.");
                    (is_group_id && !is_ranged).then_some(width)?
                }
            })
        };
        bound().unwrap_or(0)
    }
}

fn cast_source(cast: Instruction<'_>) -> Option<(&str, u32)> {
    let (source, _) = cast.operands().next()?.cast()?;
    Some((source.value(), source.ty()?.integer_bits()?))
}

#[cfg(test)]
mod tests {
    use ironstone_code_object::Processor;

    use super::*;

    fn is_repaired(division: &str) -> bool {
        let assembly = format!(
            "define amdgpu_kernel void @k(i32 %n, i8 %c, i16 %h, i64 %w) {{
  %id = call i32 @llvm.amdgcn.workitem.id.x()
  %char = sext i8 %c to i32
  %short = zext i16 %h to i32
  %masked = and i32 %n, 16777215
  %sum = add i32 %n, %id
  %long = sext i32 %n to i64
  %size = zext i32 %n to i64
  %result = {division}
}}"
        );
        let circumstances = Circumstances {
            processor: Processor::from_name("gfx1030").unwrap(),
            is_final: true,
        };
        prevent_inexact_narrowing(&mut Module::parse(&assembly), circumstances)
    }

    #[test]
    fn only_what_can_be_miscompiled_is_changed() {
        for division in [
            "sdiv i32 %char, %char",
            "udiv i32 %masked, %short",
            "urem i32 %masked, %masked",
            "sdiv i64 %long, %long",
        ] {
            assert!(is_repaired(division), "{division}");
        }
        for division in [
            "udiv i32 %id, %short",
            "sdiv i32 %short, %char",
            "sdiv i32 %char, %n",
            "sdiv i32 %sum, %short",
            "udiv i32 %masked, 3",
            "sdiv i8 %c, %c",
            "udiv i64 %size, %size",
            "sdiv i64 %long, 3",
            "sdiv i64 %long, %w",
        ] {
            assert!(!is_repaired(division), "{division}");
        }
    }
}
