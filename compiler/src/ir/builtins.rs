//! Replacements for built-in functions of AMD's OpenCL library.
//!
//! | function | AMD's |
//! | --- | --- |
//! | `convert_T_sat`, from a float to a signed `T` | takes NaN to the least `T`, where OpenCL asks for 0 |
//! | `vstorea_half3` | writes a fourth half, and is dropped from a private array that has no room for it |
//! | `atan2` on halves | is 2.13 ulp out, where OpenCL allows 2 |
//! | `atan` on floats | is up to 1.3 ulp out for results above 1, where programs expect to match the host's within 1 |

use std::collections::BTreeSet;
use std::fmt::Write;

use super::Module;

/// (atan t − t) / t³ as a polynomial in t², highest term first: the minimax fit for the relative
/// error of atan on [0, 1], which is 2.7e-9.
const ATAN_TERMS: [f32; 9] = [
    -0.001_782_144_2,
    0.010_866_271,
    -0.031_093_534,
    0.057_878_87,
    -0.083_992_08,
    0.109_508_61,
    -0.142_640_14,
    0.199_985_3,
    -0.333_333,
];

/// Their exact product is π/2 to 44 bits, so a fused multiply-add subtracts from it with one rounding.
const HALF_PI_FACTORS: [f32; 2] = [1.110_095, 1.415_010_7];

#[derive(Clone, Copy, Debug, PartialEq)]
struct Type {
    name: &'static str,
    /// As the names of intrinsics spell it.
    suffix: &'static str,
}

const HALF: Type = Type::new("half", "f16");
const FLOAT: Type = Type::new("float", "f32");
const DOUBLE: Type = Type::new("double", "f64");

impl Type {
    const fn new(name: &'static str, suffix: &'static str) -> Self {
        Self { name, suffix }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Function {
    Atan,
    Atan2,
    /// To this integer type, after this rounding intrinsic.
    Saturate(&'static str, &'static str),
}

/// One overload that is replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Builtin {
    kind: Kind,
    /// The first parameter's element, and how many it has.
    operand: Type,
    lanes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    EachLane(Function),
    StoreThreeHalves,
}

/// Defines the functions that a module only declares, so that the library's are not linked.
pub(crate) fn replace(module: &mut Module) {
    let mut body = Body::default();
    module.functions.retain(|function| {
        let name = function.name().trim_start_matches('@');
        let builtin = Builtin::named(name.as_bytes()).filter(|_| !function.is_defined());
        builtin.inspect(|it| it.define(name, &mut body)).is_none()
    });
    module.append(&(String::from_iter(body.declarations) + &body.text));
}

/// Splits a decimal number from the front of `bytes`.
fn number(bytes: &[u8]) -> Option<(usize, &[u8])> {
    let digits = bytes.iter().take_while(|b| b.is_ascii_digit()).count();
    let (digits, rest) = bytes.split_at(digits);
    Some((str::from_utf8(digits).ok()?.parse().ok()?, rest))
}

impl Function {
    fn named(name: &str, operand: Type) -> Option<Self> {
        match (name, operand) {
            ("atan", FLOAT) => return Some(Self::Atan),
            ("atan2", HALF) => return Some(Self::Atan2),
            _ => {}
        }
        let (result, mode) = name.strip_prefix("convert_")?.split_once("_sat")?;
        let result = match result.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "char" => "i8",
            "short" => "i16",
            "int" => "i32",
            "long" => "i64",
            _ => return None,
        };
        let rounding = match mode {
            "" | "_rtz" => "trunc",
            "_rte" => "rint",
            "_rtp" => "ceil",
            "_rtn" => "floor",
            _ => return None,
        };
        Some(Self::Saturate(result, rounding))
    }
}

impl Builtin {
    /// The one with this mangled name.
    fn named(bytes: &[u8]) -> Option<Self> {
        let (length, rest) = number(bytes.strip_prefix(b"_Z")?)?;
        let (name, parameters) = rest.split_at_checked(length)?;
        let (lanes, element) = match parameters.strip_prefix(b"Dv").and_then(number) {
            Some((lanes @ 2..=16, rest)) => (lanes, rest.strip_prefix(b"_")?),
            _ => (1, parameters),
        };
        let operand = match element {
            [b'D', b'h', ..] => HALF,
            [b'f', ..] => FLOAT,
            [b'd', ..] => DOUBLE,
            _ => return None,
        };
        let kind = match name.starts_with(b"vstorea_half3") {
            true => Kind::StoreThreeHalves,
            false => Kind::EachLane(Function::named(str::from_utf8(name).ok()?, operand)?),
        };
        Some(Self {
            kind,
            operand,
            lanes,
        })
    }

    fn define(self, name: &str, body: &mut Body) {
        match self.kind {
            Kind::EachLane(function) => self.define_for_each_lane(function, name, body),
            Kind::StoreThreeHalves => self.define_store(name, body),
        }
    }

    /// `vstore_half3` does the same but for its stride, and its name differs by that one letter.
    fn define_store(self, name: &str, body: &mut Body) {
        let (length, rest) = name.split_once("vstorea").unwrap_or_default();
        let length = length[2..].parse().unwrap_or(1) - 1;
        let packed = format!("_Z{length}vstore{rest}");
        let space = rest.split_once("U3AS").and_then(|(_, rest)| rest.get(..1));
        let pointer = format!("ptr addrspace({})", space.unwrap_or("0"));
        let vector = format!("<3 x {}>", self.operand.name);
        body.begin("void", name, &format!("{vector} %x, i64 %at, {pointer} %p"));
        let place = body.value(format!("getelementptr [4 x half], {pointer} %p, i64 %at"));
        body.declare("void", &packed, &format!("{vector}, i64, {pointer}"));
        let call = format!("call void @{packed}({vector} %x, i64 0, {pointer} {place})");
        _ = writeln!(body.text, "  {call}\n  ret void\n}}");
    }

    fn define_for_each_lane(self, function: Function, name: &str, body: &mut Body) {
        let (result, parameters) = match function {
            Function::Atan => (self.operand.name, &["%x"][..]),
            Function::Atan2 => (self.operand.name, &["%y", "%x"][..]),
            Function::Saturate(integer, _) => (integer, &["%x"][..]),
        };
        let widened = |element: &str| match self.lanes {
            1 => element.to_owned(),
            lanes => format!("<{lanes} x {element}>"),
        };
        let (operands, results) = (widened(self.operand.name), widened(result));
        body.begin(&results, name, &typed(&operands, parameters));
        let value = match self.lanes {
            1 => self.scalar(function, parameters, body),
            lanes => (0..lanes).fold("poison".to_owned(), |vector, lane| {
                let extract = |p| body.value(format!("extractelement {operands} {p}, i32 {lane}"));
                let elements: Vec<_> = parameters.iter().map(extract).collect();
                let element = self.scalar(function, &elements, body);
                body.value(format!(
                    "insertelement {results} {vector}, {result} {element}, i32 {lane}"
                ))
            }),
        };
        _ = writeln!(body.text, "  ret {results} {value}\n}}");
    }

    fn scalar(self, function: Function, operands: &[impl AsRef<str>], body: &mut Body) -> String {
        match function {
            Function::Atan => atan(operands[0].as_ref(), body),
            Function::Atan2 => {
                let widen = |half| body.value(format!("fpext half {half} to float"));
                let floats: Vec<_> = operands.iter().map(AsRef::as_ref).map(widen).collect();
                let angle = body.call("float", "__ocml_atan2_f32", "float", &floats);
                body.value(format!("fptrunc float {angle} to half"))
            }
            Function::Saturate(integer, rounding) => {
                let Type { name, suffix } = self.operand;
                let whole = body.intrinsic(rounding, self.operand, operands);
                let conversion = format!("llvm.fptosi.sat.{integer}.{suffix}");
                body.call(integer, &conversion, name, &[whole])
            }
        }
    }
}

/// Beyond 1, atan x is π/2 − atan(1/x).
fn atan(x: &str, body: &mut Body) -> String {
    let constant = |value: f32| format!("0x{:016X}", f64::from(value).to_bits());
    let size = body.intrinsic("fabs", FLOAT, &[x]);
    let is_large = body.value(format!("fcmp ogt float {size}, 1.0"));
    let choice =
        |large: &str, small: &str| format!("select i1 {is_large}, float {large}, float {small}");
    let inverse = body.intrinsic("amdgcn.rcp", FLOAT, &[&size]);
    let t = body.value(choice(&inverse, &size));
    let square = body.value(format!("fmul float {t}, {t}"));
    let [first, rest @ ..] = ATAN_TERMS.map(constant);
    let sum = rest.iter().fold(first, |sum, term| {
        body.intrinsic("fmuladd", FLOAT, &[&square, &sum, term])
    });
    let excess = body.value(format!("fmul float {square}, {sum}"));
    let near = body.intrinsic("fmuladd", FLOAT, &[&t, &excess, &t]);
    let [a, b] = HALF_PI_FACTORS.map(constant);
    let negated = body.value(format!("fneg float {near}"));
    // LLVM would round the constant product of an `fmuladd`.
    let far = body.intrinsic("fma", FLOAT, &[a, b, negated]);
    let angle = body.value(choice(&far, &near));
    body.intrinsic("copysign", FLOAT, &[&angle, x])
}

fn typed(name: &str, values: &[impl AsRef<str>]) -> String {
    let values = values.iter().map(|v| format!("{name} {}", v.as_ref()));
    values.collect::<Vec<_>>().join(", ")
}

/// The definitions that are being written, and the declarations of what they call.
#[derive(Default)]
struct Body {
    text: String,
    values: usize,
    declarations: BTreeSet<String>,
}

impl Body {
    fn begin(&mut self, result: &str, name: &str, parameters: &str) {
        let header = format!("define internal {result} @{name}({parameters})");
        _ = writeln!(self.text, "{header} alwaysinline nounwind {{");
    }

    fn declare(&mut self, result: &str, name: &str, types: &str) {
        let declaration = format!("declare {result} @{name}({types})\n");
        self.declarations.insert(declaration);
    }

    fn value(&mut self, instruction: String) -> String {
        self.values += 1;
        _ = writeln!(self.text, "  %v{} = {instruction}", self.values);
        format!("%v{}", self.values)
    }

    fn call(&mut self, result: &str, name: &str, of: &str, operands: &[impl AsRef<str>]) -> String {
        self.declare(result, name, &vec![of; operands.len()].join(", "));
        self.value(format!("call {result} @{name}({})", typed(of, operands)))
    }

    fn intrinsic(&mut self, name: &str, of: Type, operands: &[impl AsRef<str>]) -> String {
        let name = format!("llvm.{name}.{}", of.suffix);
        self.call(of.name, &name, of.name, operands)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_faulty_overloads_are_replaced() {
        let used = |name: &str| Builtin::named(name.as_bytes()).is_some();
        let replaced = [
            "_Z4atanf",
            "_Z5atan2Dv3_DhS_",
            "_Z16convert_char_satd",
            "_Z17vstorea_half3_rtzDv3_fmPU3AS1Dh",
            "_Z22convert_long16_sat_rtnDv16_Dh",
        ];
        let kept = [
            "_Z4atand",
            "_Z5atanhf",
            "_Z5atan2ff",
            "_Z17convert_uchar_satf",
            "_Z16convert_char_sati",
            "_Z15convert_int_rtef",
            "_Z99999999999999999999atanf",
        ];
        assert_eq!(replaced.map(used), [true; 5]);
        assert_eq!(kept.map(used), [false; 7]);
    }

    #[test]
    fn a_programs_own_overload_stays() {
        let assembly = "define float @_Z4atanf(float %x) {\n  ret float %x\n}\n";
        let mut module = Module::parse(assembly);
        replace(&mut module);
        assert_eq!(module.to_string(), assembly);
    }
}
