//! The text of a kernel's body, and its virtual registers and labels.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display, Formatter, Write};

use smallvec::SmallVec;

use crate::ir::Type;

/// Registers have no type but their size, so that any instruction can take them.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Class {
    Predicate,
    B16,
    B32,
    B64,
}

impl Class {
    const ALL: [Class; 4] = [Class::Predicate, Class::B16, Class::B32, Class::B64];

    /// That of one word or element of a `ty`.
    pub fn of(ty: Type) -> Self {
        match ty {
            Type::Bool => Class::Predicate,
            Type::I64 | Type::F64 => Class::B64,
            Type::I32 | Type::F32 | Type::Words(_) | Type::Void => Class::B32,
        }
    }

    fn prefix(self) -> &'static str {
        ["%p", "%h", "%r", "%rd"][self as usize]
    }
}

impl Display for Class {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(["pred", "b16", "b32", "b64"][*self as usize])
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(super) enum Operand {
    Register(Class, u32),
    Integer(u64),
    Single(u32),
    Double(u64),
}

pub(super) type Operands = SmallVec<[Operand; 2]>;

/// The first two predicates are constants.
pub(super) const FALSE: Operand = Operand::Register(Class::Predicate, 0);
pub(super) const TRUE: Operand = Operand::Register(Class::Predicate, 1);
pub(super) const ZERO: Operand = Operand::Integer(0);

pub(super) fn int(value: impl Into<u64>) -> Operand {
    Operand::Integer(value.into())
}

pub(super) fn single(value: f64) -> Operand {
    Operand::Single((value as f32).to_bits())
}

impl Operand {
    pub fn constant(ty: Type, bits: u64) -> Self {
        match ty {
            Type::Bool => [FALSE, TRUE][bits as usize & 1],
            Type::F32 => Operand::Single(bits as u32),
            Type::F64 => Operand::Double(bits),
            _ => Operand::Integer(bits),
        }
    }
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match *self {
            Operand::Register(class, number) => write!(f, "{}{number}", class.prefix()),
            Operand::Integer(value @ ..1024) => write!(f, "{value}"),
            Operand::Integer(value) => write!(f, "{value:#x}"),
            Operand::Single(bits) => write!(f, "0f{bits:08X}"),
            Operand::Double(bits) => write!(f, "0d{bits:016X}"),
        }
    }
}

/// Operands in braces, or one alone.
pub(super) struct Vector<'a>(pub &'a [Operand]);

impl Vector<'_> {
    /// For an instruction that wants them around one operand too.
    pub fn in_braces(self) -> String {
        match self.0 {
            [only] => format!("{{{only}}}"),
            _ => self.to_string(),
        }
    }
}

impl Display for Vector<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        if let [only] = self.0 {
            return only.fmt(f);
        }
        for (index, operand) in self.0.iter().enumerate() {
            write!(f, "{}{operand}", if index == 0 { "{" } else { ", " })?;
        }
        f.write_str("}")
    }
}

/// The prefix that makes an instruction depend on a predicate.
#[derive(Clone, Copy)]
pub(super) struct Guard(pub Operand);

impl Display for Guard {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.0 {
            TRUE => Ok(()),
            predicate => write!(f, "@{predicate} "),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "$L{}", self.0)
    }
}

/// Writes one instruction.
macro_rules! put {
    ($writer:expr, $($text:tt)*) => {
        $writer.instruction(format_args!($($text)*))
    };
}
pub(super) use put;

#[derive(Default)]
pub(super) struct Writer {
    text: RefCell<String>,
    /// Rare paths, which go after the rest.
    cold_text: RefCell<String>,
    registers: [Cell<u32>; Class::ALL.len()],
    labels: Cell<u32>,
}

impl Writer {
    pub fn new() -> Self {
        let writer = Writer::default();
        for value in 0..2 {
            put!(
                writer,
                "mov.pred {}, {value}",
                writer.register(Class::Predicate)
            );
        }
        writer
    }

    /// The declarations of the registers, and then the instructions.
    pub fn finish(self) -> String {
        let declaration = |class: Class| {
            let count = self.registers[class as usize].get() + 1;
            format!("\t.reg .{class} {}<{count}>;\n", class.prefix())
        };
        Class::ALL.map(declaration).concat() + &self.text.borrow() + &self.cold_text.borrow()
    }

    pub fn line(&self, text: fmt::Arguments) {
        // A string takes any write.
        let _ = writeln!(self.text.borrow_mut(), "{text}");
    }

    pub fn instruction(&self, text: fmt::Arguments) {
        self.line(format_args!("\t{text};"));
    }

    pub fn register(&self, class: Class) -> Operand {
        let count = &self.registers[class as usize];
        Operand::Register(class, count.replace(count.get() + 1))
    }

    pub fn label(&self) -> Label {
        Label(self.labels.replace(self.labels.get() + 1))
    }

    pub fn place(&self, label: Label) {
        self.line(format_args!("{label}:"));
    }

    /// An instruction whose result goes to a new register.
    pub fn op(&self, name: impl Display, class: Class, sources: &[Operand]) -> Operand {
        self.op_into(self.register(class), name, sources)
    }

    pub fn op_into(&self, result: Operand, name: impl Display, sources: &[Operand]) -> Operand {
        let mut text = self.text.borrow_mut();
        let _ = write!(text, "\t{name} {result}");
        for source in sources {
            let _ = write!(text, ", {source}");
        }
        text.push_str(";\n");
        result
    }

    pub fn word(&self, name: impl Display, sources: &[Operand]) -> Operand {
        self.op(name, Class::B32, sources)
    }

    pub fn test(&self, comparison: impl Display, a: Operand, b: Operand) -> Operand {
        self.op(format_args!("setp.{comparison}"), Class::Predicate, &[a, b])
    }

    pub fn copy(&self, class: Class, source: impl Display) -> Operand {
        let result = self.register(class);
        put!(self, "mov.{class} {result}, {source}");
        result
    }

    pub fn assign(&self, destination: Operand, source: Operand) {
        if let Operand::Register(class, _) = destination
            && destination != source
        {
            put!(self, "mov.{class} {destination}, {source}");
        }
    }

    pub fn in_register(&self, class: Class, operand: Operand) -> Operand {
        match operand {
            Operand::Register(..) => operand,
            _ => self.copy(class, operand),
        }
    }

    pub fn select(
        &self,
        class: Class,
        cond: Operand,
        then: Operand,
        otherwise: Operand,
    ) -> Operand {
        if class == Class::Predicate {
            return self.or(self.and(cond, then), self.and(self.not(cond), otherwise));
        }
        self.op(
            format_args!("selp.{class}"),
            class,
            &[then, otherwise, cond],
        )
    }

    pub fn and(&self, a: Operand, b: Operand) -> Operand {
        match (a, b) {
            (TRUE, other) | (other, TRUE) => other,
            _ => self.op("and.pred", Class::Predicate, &[a, b]),
        }
    }

    pub fn or(&self, a: Operand, b: Operand) -> Operand {
        self.op("or.pred", Class::Predicate, &[a, b])
    }

    pub fn not(&self, a: Operand) -> Operand {
        self.op("not.pred", Class::Predicate, &[a])
    }

    /// Whether a word has any of `bits`.
    pub fn has_bits(&self, word: Operand, bits: u32) -> Operand {
        self.test("ne.b32", self.word("and.b32", &[word, int(bits)]), ZERO)
    }

    /// The low and the high half of a word or of a pair.
    pub fn halves(&self, class: Class, whole: Operand) -> [Operand; 2] {
        let half = if class == Class::B64 {
            Class::B32
        } else {
            Class::B16
        };
        let (whole, halves) = (
            self.in_register(class, whole),
            [(); 2].map(|()| self.register(half)),
        );
        put!(self, "mov.{class} {}, {whole}", Vector(&halves));
        halves
    }

    pub fn join(&self, class: Class, halves: [Operand; 2]) -> Operand {
        let half = if class == Class::B64 {
            Class::B32
        } else {
            Class::B16
        };
        self.copy(class, Vector(&halves.map(|it| self.in_register(half, it))))
    }

    /// Runs `rare` out of line if `is_rare`, and otherwise `usual`.
    pub fn branch(&self, is_rare: Operand, rare: impl FnOnce(), usual: impl FnOnce()) {
        let (start, end) = (self.label(), self.label());
        put!(self, "@{is_rare} bra {start}");
        usual();
        self.place(end);
        let hot = self.text.take();
        self.place(start);
        rare();
        put!(self, "bra {end}");
        let cold = self.text.replace(hot);
        self.cold_text.borrow_mut().push_str(&cold);
    }
}
