//! The IR as text.

use super::{Access, Block, Function, Op, Terminator, Type, Value};
use std::fmt::{self, Display, Formatter};

impl Display for Value {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "v{}", self.0)
    }
}

impl Display for Block {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "b{}", self.0)
    }
}

impl Display for Access {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let coherent = if self.coherent { " coherent" } else { "" };
        write!(
            f,
            "{:?} {}B align {}{coherent}",
            self.space,
            self.width.bytes(),
            self.align
        )
    }
}

impl Function {
    /// Constants are written where they are used.
    fn write_operand(&self, f: &mut Formatter<'_>, value: Value) -> fmt::Result {
        match (self[value].op, self[value].ty) {
            (Op::Undef, _) => write!(f, "undef"),
            (Op::Const(bits), Type::Bool) => write!(f, "{}", bits != 0),
            (Op::Const(bits), Type::F32) => write!(f, "{:?}", f32::from_bits(bits as u32)),
            (Op::Const(bits), Type::F64) => write!(f, "{:?}", f64::from_bits(bits)),
            (Op::Const(bits @ 0..=1024), _) => write!(f, "{bits}"),
            (Op::Const(bits), _) => write!(f, "{bits:#x}"),
            _ => write!(f, "{value}"),
        }
    }

    fn write_inst(&self, f: &mut Formatter<'_>, value: Value) -> fmt::Result {
        let inst = &self[value];
        write!(f, "    ")?;
        if inst.ty != Type::Void {
            write!(f, "{value}: {:?} = ", inst.ty)?;
        }
        match inst.op {
            Op::Load(access) => write!(f, "Load({access})")?,
            Op::Store(access) => write!(f, "Store({access})")?,
            op => write!(f, "{op:?}")?,
        }
        for (position, &arg) in inst.args.iter().enumerate() {
            f.write_str(if position == 0 { " " } else { ", " })?;
            self.write_operand(f, arg)?;
        }
        writeln!(f)
    }
}

impl Display for Function {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let lanes = if self.needs_other_lanes {
            "in lockstep"
        } else {
            "independent"
        };
        writeln!(
            f,
            "kernel {} (wave{}, lanes {lanes})",
            self.facts.name, self.facts.wave_size
        )?;
        for block in self.block_ids() {
            write!(f, "{block}:")?;
            for (position, pred) in self[block].preds.iter().enumerate() {
                write!(f, "{}{pred}", if position == 0 { " from " } else { ", " })?;
            }
            writeln!(f)?;
            for value in self[block].values() {
                if !matches!(self[value].op, Op::Const(_) | Op::Undef) {
                    self.write_inst(f, value)?;
                }
            }
            match self[block].terminator {
                Terminator::Jump(to) => writeln!(f, "    jump {to}")?,
                Terminator::Branch {
                    cond,
                    then,
                    otherwise,
                } => {
                    write!(f, "    branch ")?;
                    self.write_operand(f, cond)?;
                    writeln!(f, ", {then}, {otherwise}")?;
                }
                Terminator::Return => writeln!(f, "    return")?,
                Terminator::Trap { code } => writeln!(f, "    trap {code}")?,
            }
        }
        Ok(())
    }
}
