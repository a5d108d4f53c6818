//! The IR as text. `parse` reads it back.

use super::{Access, Block, Function, Op, Terminator, Trap, Type, Value};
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
    /// Constants are written where they are used, with their type unless it is `I32` or `Bool`.
    fn write_operand(&self, f: &mut Formatter<'_>, value: Value) -> fmt::Result {
        let ty = self[value].ty;
        let literal = match (self[value].op, ty) {
            (Op::Undef, _) => return write!(f, "{ty:?}:undef"),
            (Op::Const(bits), Type::Bool) => return write!(f, "{}", bits != 0),
            (Op::Const(bits), Type::F32) if !f32::from_bits(bits as u32).is_nan() => {
                format!("{:?}", f32::from_bits(bits as u32))
            }
            (Op::Const(bits), Type::F64) if !f64::from_bits(bits).is_nan() => {
                format!("{:?}", f64::from_bits(bits))
            }
            (Op::Const(bits @ 0..=1024), _) => bits.to_string(),
            (Op::Const(bits), _) => format!("{bits:#x}"),
            _ => return write!(f, "{value}"),
        };
        if ty != Type::I32 {
            write!(f, "{ty:?}:")?;
        }
        f.write_str(&literal)
    }

    /// Leaves out each fact that has its default.
    fn write_header(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let facts = &self.facts;
        write!(f, "kernel {} (wave{}", facts.name, facts.wave_size)?;
        let flags = [
            ("independent", !self.needs_other_lanes),
            ("no_exchanges", !self.exchanges_registers),
            ("dynamic_stack", facts.dynamic_stack),
            ("shared_aperture", facts.knows_shared_aperture),
            ("private_aperture", facts.knows_private_aperture),
            ("flushes_singles", facts.flushes_singles),
        ];
        for (name, _) in flags.into_iter().filter(|&(_, holds)| holds) {
            write!(f, ", {name}")?;
        }
        let sizes = [
            ("shared", facts.shared_size),
            ("private", facts.private_size),
            ("arguments", facts.kernarg_size),
        ];
        for (name, bytes) in sizes.into_iter().filter(|&(_, bytes)| bytes != 0) {
            write!(f, ", {name} {bytes}")?;
        }
        for (name, offsets) in [
            ("group_size", facts.hidden_group_size),
            ("remainder", facts.hidden_remainder),
        ] {
            for (axis, offset) in offsets.into_iter().enumerate() {
                offset.map_or(Ok(()), |offset| write!(f, ", {name} {axis} {offset}"))?;
            }
        }
        writeln!(f, ")")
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
            Op::BufferLoad(access) => write!(f, "BufferLoad({access})")?,
            Op::BufferStore(access) => write!(f, "BufferStore({access})")?,
            Op::Matrix(matrix) => {
                let super::Matrix {
                    layout,
                    side,
                    depth,
                    blocks,
                    rows,
                    columns,
                    form,
                } = matrix;
                write!(
                    f,
                    "Matrix({layout:?} {form:?} {blocks}x{side}x{depth} {rows:?} {columns:?})"
                )?
            }
            Op::Dot(dot) => {
                let saturating = if dot.saturates { ", saturating" } else { "" };
                write!(f, "Dot({:?}, {:?}{saturating})", dot.left, dot.right)?
            }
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
        self.write_header(f)?;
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
                Terminator::Trap(trap) => match trap {
                    Trap::Requested(code) => writeln!(f, "    trap {code}")?,
                    Trap::StackOverflow => writeln!(f, "    stack_overflow")?,
                    Trap::UnresolvedJump(at) => writeln!(f, "    unresolved_jump {at:#x}")?,
                    Trap::Halted(at) => writeln!(f, "    halt {at:#x}")?,
                },
            }
        }
        Ok(())
    }
}
