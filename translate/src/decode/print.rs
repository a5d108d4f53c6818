//! Instructions as text, for error messages and listings.

use std::fmt;

use super::{Address, EXEC, FIRST_AGPR, Instruction, M0, Operand, TTMP0, VCC};
use crate::isa::operation::{Op, Test, Ty};

const FLOAT_CONDITIONS: [&str; 16] = [
    "f", "lt", "eq", "le", "gt", "lg", "ge", "o", "u", "nge", "nlg", "ngt", "nle", "neq", "nlt",
    "tru",
];
const INTEGER_CONDITIONS: [&str; 8] = ["f", "lt", "eq", "le", "gt", "ne", "ge", "t"];
const FLOATS: [&str; 9] = [
    "0.5",
    "-0.5",
    "1.0",
    "-1.0",
    "2.0",
    "-2.0",
    "4.0",
    "-4.0",
    "0.15915494",
];

impl Instruction {
    /// The opcode's name. One that several families have goes by its name in gfx10.3.
    pub fn mnemonic(&self) -> String {
        let name = self.opcode.name;
        if let Op::Compare(test, _) = self.opcode.op {
            let ty = self.opcode.src[0];
            let test = match test {
                Test::Class => "class",
                Test::Order(order) if ty.is_float() => FLOAT_CONDITIONS[usize::from(order.0)],
                Test::Order(order) => INTEGER_CONDITIONS[usize::from(order.0)],
            };
            return format!("{name}_{test}_{ty:?}").to_lowercase();
        }
        let prefix = match self.address {
            Address::Flat(_) => "flat_",
            Address::Global { .. } => "global_",
            Address::Scratch { .. } => "scratch_",
            Address::Buffer { .. } => "buffer_",
            _ => "",
        };
        format!("{prefix}{name}")
    }
}

/// Shows the first register of each operand, and no modifiers.
impl fmt::Display for Instruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let address = match self.address {
            Address::GlobalDataShare(at) => vec![at],
            _ if self.opcode.dst == Ty::None && self.opcode.src[0] == Ty::None => vec![],
            Address::None => vec![],
            Address::Image(operands) => operands.listed(self.opcode.op),
            Address::Shared(at) | Address::Flat(at) => vec![at],
            Address::Scalar { base, offset } => vec![base, offset],
            Address::Global { base, vector } | Address::Scratch { base, vector } => {
                vec![vector, base]
            }
            Address::Buffer {
                descriptor,
                index,
                vector,
                offset,
            } => {
                vec![
                    if index == Operand::Null {
                        vector
                    } else {
                        index
                    },
                    descriptor,
                    offset,
                ]
            }
        };
        let mut sources = self.src.map(|source| source.operand);
        if matches!(self.opcode.op, Op::Atomic(_) | Op::ScalarBufferAtomic(_))
            && !matches!(
                self.address,
                Address::Shared(_) | Address::GlobalDataShare(_)
            )
        {
            // One tuple holds both operands.
            sources[1] = Operand::Null;
        }
        let scales = self.mfma.as_ref().and_then(|mfma| mfma.scales);
        let operands = [self.dst, self.carry]
            .into_iter()
            .chain(address)
            .chain(sources)
            .chain(scales.into_iter().flatten().map(|scale| scale.operand));
        f.write_str(&self.mnemonic())?;
        for (index, operand) in operands
            .filter(|&operand| operand != Operand::Null)
            .enumerate()
        {
            write!(f, "{} {operand}", if index == 0 { "" } else { "," })?;
        }
        match self.address {
            _ if self.immediate == 0 => {}
            Address::None => write!(f, " imm:{}", self.immediate)?,
            _ => write!(f, " offset:{}", self.immediate)?,
        }
        self.second
            .as_ref()
            .map_or(Ok(()), |second| write!(f, " :: {second}"))
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Null => f.write_str("null"),
            Self::Sgpr(VCC) => f.write_str("vcc_lo"),
            Self::Sgpr(EXEC) => f.write_str("exec_lo"),
            Self::Sgpr(M0) => f.write_str("m0"),
            Self::Sgpr(index) if index == VCC + 1 => f.write_str("vcc_hi"),
            Self::Sgpr(index) if index == EXEC + 1 => f.write_str("exec_hi"),
            Self::Sgpr(index @ TTMP0..M0) => write!(f, "ttmp{}", index - TTMP0),
            Self::Sgpr(index) => write!(f, "s{index}"),
            Self::Vgpr(index @ FIRST_AGPR..) => write!(f, "a{}", index - FIRST_AGPR),
            Self::Vgpr(index) => write!(f, "v{index}"),
            Self::Integer(value) => write!(f, "{value}"),
            Self::Float(index) => f.write_str(FLOATS[usize::from(index)]),
            Self::Literal(bits) => write!(f, "{bits:#x}"),
            Self::Aperture { private, limit } => write!(
                f,
                "src_{}_{}",
                if private { "private" } else { "shared" },
                if limit { "limit" } else { "base" }
            ),
            Self::VccIsZero => f.write_str("src_vccz"),
            Self::ExecIsZero => f.write_str("src_execz"),
            Self::Scc => f.write_str("src_scc"),
        }
    }
}
