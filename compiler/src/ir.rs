//! LLVM IR, parsed from its assembly and printed back.
//!
//! Assembly is the one form that every toolchain can write and read: an installed ROCm has no LLVM
//! to link with, and no LLVM reads a later one's bitcode. What is not changed is printed as it came,
//! so syntax that this parser has never seen passes through.

pub(crate) mod builtins;
mod hip_spirv;
pub(crate) mod kernel_calls;
pub(crate) mod mangling;
pub(crate) mod printf;
pub(crate) mod spir;
mod syntax;

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

pub(crate) use syntax::{Instruction, Operand, Signature, Type, Variable, tokens};

/// A function, a variable, an instruction or any other statement, as it is written.
pub(crate) type Statement<'a> = Cow<'a, str>;

pub(crate) struct Module<'a> {
    /// Everything but functions: the target, types, variables, attribute groups and metadata.
    pub(crate) statements: Vec<Statement<'a>>,
    pub(crate) functions: Vec<Function<'a>>,
}

#[derive(Clone)]
pub(crate) struct Function<'a> {
    /// From `define` or `declare` to the end of its attributes.
    pub(crate) header: Statement<'a>,
    /// Labels and instructions. A declaration has none.
    pub(crate) body: Vec<Statement<'a>>,
}

impl<'a> Module<'a> {
    pub(crate) fn parse(assembly: &'a str) -> Self {
        let (mut statements, mut functions) = (Vec::new(), Vec::new());
        let mut all = syntax::statements(assembly);
        while let Some(statement) = all.next() {
            let body = match statement.split(' ').next() {
                Some("define") => {
                    (all.by_ref().take_while(|&it| it != "}").map(Into::into)).collect()
                }
                Some("declare") => Vec::new(),
                _ => {
                    statements.push(statement.into());
                    continue;
                }
            };
            let header = statement.trim_end_matches(" {").into();
            functions.push(Function { header, body });
        }
        Self {
            statements,
            functions,
        }
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = Variable<'_>> {
        self.statements.iter().filter_map(|it| Variable::parse(it))
    }

    /// `name` has its `@`, as all names here have their sigil.
    pub(crate) fn function(&self, name: &str) -> Option<&Function<'a>> {
        self.functions
            .iter()
            .find(|function| function.name() == name)
    }

    /// Adds what `assembly` declares and defines, but for functions that the module already has.
    pub(crate) fn append(&mut self, assembly: &str) {
        let added = Module::parse(assembly);
        let owned = |statement: Statement| Statement::Owned(statement.into_owned());
        (self.statements).extend(added.statements.into_iter().map(owned));
        for Function { header, body } in added.functions {
            let function = Function {
                header: owned(header),
                body: body.into_iter().map(owned).collect(),
            };
            if self.function(function.name()).is_none() {
                self.functions.push(function);
            }
        }
    }

    /// Whether `function` has this attribute, itself or in its group.
    pub(crate) fn has_attribute(&self, function: &Function, attribute: &str) -> bool {
        let in_group = |group: &str| {
            let start = format!("attributes {group} = ");
            let list = (self.statements.iter()).find_map(|it| it.strip_prefix(&start));
            list.is_some_and(|list| tokens(syntax::inside(list)).any(|it| it == attribute))
        };
        tokens(function.signature().attributes)
            .any(|token| token == attribute || (token.starts_with('#') && in_group(token)))
    }

    /// Takes an attribute that has no value out of every group.
    pub(crate) fn remove_attribute(&mut self, attribute: &str) {
        let without = |group: &str| {
            let (_, list) = group.strip_prefix("attributes ")?.split_once(" = ")?;
            let found = tokens(syntax::inside(list)).find(|&it| it == attribute)?;
            Some(replaced(group, found, ""))
        };
        for statement in &mut self.statements {
            if let Some(changed) = without(statement) {
                *statement = changed.into();
            }
        }
    }
}

impl<'a> Function<'a> {
    pub(crate) fn signature(&self) -> Signature<'_> {
        Signature::parse(&self.header)
    }

    pub(crate) fn name(&self) -> &str {
        let name = tokens(&self.header).find(|token| token.starts_with('@'));
        name.unwrap_or_default()
    }

    pub(crate) fn is_defined(&self) -> bool {
        !self.body.is_empty()
    }

    pub(crate) fn is_kernel(&self) -> bool {
        self.signature().has_keyword("amdgpu_kernel")
    }

    pub(crate) fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        self.body.iter().filter_map(|it| Instruction::parse(it))
    }

    /// The instruction that gives each value.
    pub(crate) fn definitions(&self) -> HashMap<&str, Instruction<'_>> {
        self.instructions()
            .filter_map(|it| Some((it.result?, it)))
            .collect()
    }

    /// What `replacement` gives in place of instructions, for [`Self::apply`].
    pub(crate) fn edits<'s>(
        &'s self,
        mut replacement: impl FnMut(Instruction<'s>) -> Option<Vec<String>>,
    ) -> Edits {
        let edit = |(at, statement): (usize, &'s Statement<'a>)| {
            Some((at, replacement(Instruction::parse(statement)?)?))
        };
        Edits(self.body.iter().enumerate().filter_map(edit).collect())
    }

    /// Whether anything changed.
    pub(crate) fn apply(&mut self, Edits(edits): Edits) -> bool {
        let is_changed = !edits.is_empty();
        for (at, instructions) in edits.into_iter().rev() {
            let indented = instructions
                .iter()
                .map(|it| format!("  {}", it.trim_start()).into());
            self.body.splice(at..=at, indented);
        }
        is_changed
    }
}

/// Places in a function's body, in order, each with the instructions that are to stand there.
pub(crate) struct Edits(Vec<(usize, Vec<String>)>);

impl fmt::Display for Module<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Attribute groups and metadata may come before what refers to them.
        for statement in &self.statements {
            writeln!(f, "{statement}")?;
        }
        for function in &self.functions {
            match function.is_defined() {
                true => writeln!(
                    f,
                    "{} {{\n{}\n}}",
                    function.header,
                    function.body.join("\n")
                )?,
                false => writeln!(f, "{}", function.header)?,
            }
        }
        Ok(())
    }
}

/// `statement` with `new` in place of `part`, which is a slice of it.
pub(crate) fn replaced(statement: &str, part: &str, new: &str) -> String {
    let start = syntax::offset(statement, part);
    [&statement[..start], new, &statement[start + part.len()..]].concat()
}

/// The name of a new function or value that belongs to `name`.
pub(crate) fn derived(name: &str, suffix: &str) -> String {
    let (sigil, name) = name.split_at_checked(1).unwrap_or_default();
    format!("{sigil}\"{}.{suffix}\"", name.trim_matches('"'))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODULE: &str = r#"@"a = b" = internal addrspace(4) constant [3 x i8] c"}[\00", align 1
attributes #0 = { noinline "key"="optnone" }
define internal range(i32 0, 4) i32 @"f (x)"(ptr addrspace(1) noundef align 4 %p, <2 x i8> %v) #0 {
  switch i32 0, label %done [
    i32 1, label %done
  ], !prof !1
done:                                 ; preds = %0, "
  %"r, s" = tail call noundef i32 (ptr, ...) @g(ptr @"a = b", { i8, i8 } { i8 1, i8 2 }), !dbg !2
  ret i32 %"r, s"
}
declare i32 @g(ptr, ...)
"#;

    #[test]
    fn a_module_is_printed_as_it_came() {
        assert_eq!(Module::parse(MODULE).to_string(), MODULE);
    }

    #[test]
    fn quotes_and_brackets_hide_their_contents() {
        let module = Module::parse(MODULE);
        let variable = module.variables().next().unwrap();
        assert_eq!(variable.name, "@\"a = b\"");
        assert_eq!(variable.contents.ty(), Some(Type("[3 x i8]")));

        let function = module.function("@\"f (x)\"").unwrap();
        assert!(module.has_attribute(function, "noinline"));
        assert!(!module.has_attribute(function, "optnone"));
        let parameters = function.signature().parameters();
        let parameters = parameters.map(|it| (it.ty().unwrap().0, it.value()));
        assert!(parameters.eq([("ptr addrspace(1)", "%p"), ("<2 x i8>", "%v")]));

        let opcodes = function.instructions().map(|it| it.opcode);
        assert!(opcodes.eq(["switch", "call", "ret"]));
        let call = function.definitions()["%\"r, s\""].call().unwrap();
        assert_eq!(call.callee, "@g");
        let types = call.arguments().map(|it| it.ty().unwrap().0);
        assert!(types.eq(["ptr", "{ i8, i8 }"]));
    }
}
