//! LLVM's types, and the registers and constants that have them.

use std::fmt::{self, Display, Formatter};
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Element {
    Int(u32),
    Float(u32),
    Pointer,
}

/// A scalar, or a vector of `lanes` elements.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub struct Ty {
    pub element: Element,
    pub lanes: Option<usize>,
}

pub const I1: Ty = Ty::int(1);
pub const I8: Ty = Ty::int(8);
pub const I32: Ty = Ty::int(32);
pub const I64: Ty = Ty::int(64);
pub const HALF: Ty = Ty::scalar(Element::Float(16));
pub const F32: Ty = Ty::scalar(Element::Float(32));
pub const PTR: Ty = Ty::scalar(Element::Pointer);

impl Ty {
    pub const fn scalar(element: Element) -> Ty {
        Ty {
            element,
            lanes: None,
        }
    }

    pub const fn int(bits: u32) -> Ty {
        Ty::scalar(Element::Int(bits))
    }

    pub fn times(self, lanes: usize) -> Ty {
        Ty {
            lanes: Some(lanes),
            ..self
        }
    }

    pub fn one(self) -> Ty {
        Ty::scalar(self.element)
    }

    /// As many lanes, with the element of `other`.
    pub fn of(self, other: Ty) -> Ty {
        Ty {
            element: other.element,
            ..self
        }
    }

    pub fn count(self) -> usize {
        self.lanes.unwrap_or(1)
    }

    /// The width of one element.
    pub fn bits(self) -> u32 {
        match self.element {
            Element::Int(bits) | Element::Float(bits) => bits,
            Element::Pointer => 64,
        }
    }

    pub fn as_int(self) -> Ty {
        self.of(Ty::int(self.bits()))
    }

    /// The type as it is spelt in the name of an intrinsic.
    pub fn suffix(self) -> String {
        let lanes = self
            .lanes
            .map(|lanes| format!("v{lanes}"))
            .unwrap_or_default();
        match self.element {
            Element::Int(bits) => format!("{lanes}i{bits}"),
            Element::Float(bits) => format!("{lanes}f{bits}"),
            Element::Pointer => format!("{lanes}p0"),
        }
    }

    /// The constant with these bits in every lane.
    pub fn constant(self, bits: u64) -> Operand {
        match bits {
            0 => self.named("zeroinitializer"),
            _ => self.constants((0..self.count()).map(|_| bits)),
        }
    }

    pub fn float(self, value: f64) -> Operand {
        self.constant(if self.bits() == 32 {
            (value as f32).to_bits().into()
        } else {
            value.to_bits()
        })
    }

    pub fn constants(self, lanes: impl IntoIterator<Item = u64>) -> Operand {
        let mut literals = lanes.into_iter().map(|bits| self.literal(bits));
        match self.lanes {
            None => self.named(literals.next().unwrap_or_default()),
            Some(_) => {
                let element = self.one().to_string();
                self.named(format!(
                    "<{element} {}>",
                    literals.collect::<Vec<_>>().join(&format!(", {element} "))
                ))
            }
        }
    }

    fn literal(self, bits: u64) -> String {
        match self.element {
            Element::Int(1) => (bits & 1 != 0).to_string(),
            Element::Int(width) => {
                let spare = u64::BITS.saturating_sub(width);
                ((bits << spare) as i64 >> spare).to_string()
            }
            // A float is written as the double of the same value. Converting would quieten a NaN.
            Element::Float(32) if f32::from_bits(bits as u32).is_nan() => {
                format!(
                    "0x{:016X}",
                    (bits >> 31 & 1) << 63 | 0x7ff << 52 | (bits & 0x7f_ffff) << 29
                )
            }
            Element::Float(32) => format!(
                "0x{:016X}",
                f64::from(f32::from_bits(bits as u32)).to_bits()
            ),
            Element::Float(_) => format!("0x{bits:016X}"),
            Element::Pointer => "null".to_owned(),
        }
    }

    pub fn named(self, name: impl Into<Rc<str>>) -> Operand {
        Operand {
            ty: self,
            name: name.into(),
        }
    }
}

impl Display for Ty {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match (self.lanes, self.element) {
            (Some(lanes), _) => write!(f, "<{lanes} x {}>", self.one()),
            (None, Element::Int(bits)) => write!(f, "i{bits}"),
            (None, Element::Float(16)) => f.write_str("half"),
            (None, Element::Float(32)) => f.write_str("float"),
            (None, Element::Float(_)) => f.write_str("double"),
            (None, Element::Pointer) => f.write_str("ptr"),
        }
    }
}

/// A register or a constant. It prints with its type.
#[derive(Clone, Debug)]
pub struct Operand {
    pub ty: Ty,
    pub name: Rc<str>,
}

impl Display for Operand {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.name)
    }
}
