//! Keeps LLVM from miscompiling `int4 v = in[get_global_id(0)]; … v[k]`.
//!
//! Its code generator turns that into a load of one element, forgets that the address differs
//! between work-items, and gives them all the first one's value. That is so for integer elements,
//! before llvm-project's change 168785. A choice among constant indices says the same, safely.

use crate::ir::{Instruction, Module, Operand, Type, derived};

/// No longer vector is loaded whole.
const MOST_ELEMENTS: usize = 16;

/// An `extractelement` whose index is not a constant.
struct Extract<'a> {
    result: &'a str,
    elements: usize,
    element: Type<'a>,
    vector: Operand<'a>,
    index: Operand<'a>,
}

/// Makes each such extraction a choice.
pub(super) fn expand(module: &mut Module) -> bool {
    let mut is_changed = false;
    for function in &mut module.functions {
        let mut definitions = None;
        let edits = function.edits(|instruction| {
            let extract = Extract::parse(instruction)?;
            let definitions = definitions.get_or_insert_with(|| function.definitions());
            // Private arrays become vectors too, and are better indexed by the hardware.
            let is_in_registers = (definitions.get(extract.vector.value()))
                .is_some_and(|it| ["insertelement", "phi"].contains(&it.opcode));
            (!is_in_registers).then(|| extract.as_choice())
        });
        is_changed |= function.apply(edits);
    }
    is_changed
}

impl<'a> Extract<'a> {
    fn parse(instruction: Instruction<'a>) -> Option<Self> {
        let mut operands =
            (instruction.opcode == "extractelement").then(|| instruction.operands())?;
        let (vector, index) = (operands.next()?, operands.next()?);
        let extract = Self {
            result: instruction.result?,
            elements: vector.ty()?.lanes()?,
            element: vector.ty()?.element(),
            vector,
            index,
        };
        let is_at_risk = matches!(extract.element.0, "i32" | "i16")
            && (2..=MOST_ELEMENTS).contains(&extract.elements)
            && !vector.is_constant()
            && !index.is_constant();
        is_at_risk.then_some(extract)
    }

    fn as_choice(&self) -> Vec<String> {
        let (ty, vector, index) = (self.element, self.vector.0, self.index.0);
        let (mut lines, mut chosen) = (Vec::new(), "poison".to_owned());
        for at in 0..self.elements {
            let name = |role| derived(self.result, &format!("{role}.{at}"));
            let (element, is_wanted) = (name("element"), name("is"));
            let next = match at + 1 == self.elements {
                true => self.result.to_owned(),
                false => name("so_far"),
            };
            lines.extend([
                format!("{element} = extractelement {vector}, i32 {at}"),
                format!("{is_wanted} = icmp eq {index}, {at}"),
                format!("{next} = select i1 {is_wanted}, {ty} {element}, {ty} {chosen}"),
            ]);
            chosen = next;
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_can_be_miscompiled_is_changed() {
        let changes = |operands: &str| {
            let own = "  %own = insertelement <4 x i32> poison, i32 1, i32 0";
            let body = format!("{own}\n  %1 = extractelement {operands}");
            expand(&mut Module::parse(&format!(
                "define void @f() {{\n{body}\n}}"
            )))
        };
        assert!(changes("<4 x i32> %0, i32 %k"));
        assert!(changes("<2 x i16> %0, i64 %k, !dbg !7"));
        assert!(changes("<4 x i32> %\"a, b\", i32 %k"));
        assert!(!changes("<4 x i32> %0, i32 3"));
        assert!(!changes("<4 x float> %0, i32 %k"));
        assert!(!changes("<4 x i32> %own, i32 %k"));
        assert!(!changes("<2 x i32> <i32 1, i32 2>, i32 %k"));
    }
}
