//! Integer and Boolean expressions.

use super::module::{Module, Ty, Val, Vals, ids};
use crate::ir::{self, IntCond};
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, GlslStd450Op, Op, PackedVectorFormat};

impl Module {
    /// One lane of an operation on integers, or `None` if `op` is not one.
    pub fn integer_op(&self, op: ir::Op, ty: Ty, args: &[Val]) -> Option<Val> {
        let a = *args.first()?;
        let logical =
            |on_bools, on_ints| self.op(if ty == Ty::Bool { on_bools } else { on_ints }, ty, args);
        let shift = |op| {
            self.op(
                op,
                ty,
                &[a, self.and(args[1], u64::from(8 * ty.bytes() - 1))],
            )
        };
        let high_product = |extend| {
            let wide = [a, args[1]].map(|factor| self.op(extend, Ty::U64, &[factor]));
            self.high(self.op(Op::IMul, Ty::U64, &wide))
        };
        Some(match op {
            ir::Op::Select => self.select(a, args[1], args[2]),
            ir::Op::Unlikely => a,
            ir::Op::Add => self.op(Op::IAdd, ty, args),
            ir::Op::Sub => self.op(Op::ISub, ty, args),
            ir::Op::Mul => self.op(Op::IMul, ty, args),
            ir::Op::MulHiU => high_product(Op::UConvert),
            ir::Op::MulHiS => high_product(Op::SConvert),
            ir::Op::And => logical(Op::LogicalAnd, Op::BitwiseAnd),
            ir::Op::Or => logical(Op::LogicalOr, Op::BitwiseOr),
            ir::Op::Xor => logical(Op::LogicalNotEqual, Op::BitwiseXor),
            ir::Op::Not => logical(Op::LogicalNot, Op::Not),
            ir::Op::Shl => shift(Op::ShiftLeftLogical),
            ir::Op::ShrU => shift(Op::ShiftRightLogical),
            ir::Op::ShrS => shift(Op::ShiftRightArithmetic),
            ir::Op::MinS => self.glsl(GlslStd450Op::SMin, ty, args),
            ir::Op::MinU => self.glsl(GlslStd450Op::UMin, ty, args),
            ir::Op::MaxS => self.glsl(GlslStd450Op::SMax, ty, args),
            ir::Op::MaxU => self.glsl(GlslStd450Op::UMax, ty, args),
            // NVIDIA's driver 580 counts the bits of a loaded byte as if it were signed, unless it
            // can see that the whole word matters.
            ir::Op::PopCount => {
                let others = self.op(Op::BitCount, ty, &[self.or(a, 1 << 31)]);
                self.add(self.add(others, u64::MAX), self.shr(a, 31))
            }
            ir::Op::Dot(dot) => self.add(self.byte_dot_product(dot, [a, args[1]]), args[2]),
            ir::Op::BitReverse => self.op(Op::BitReverse, ty, args),
            // Both searches give -1 for zero.
            ir::Op::LeadingZeros => self.sub(31, self.glsl(GlslStd450Op::FindUMsb, ty, args)),
            ir::Op::TrailingZeros => self.min(self.glsl(GlslStd450Op::FindILsb, ty, args), 32),
            ir::Op::ICmp(cond) => self.compare(cond, a, args[1]),
            ir::Op::Bitcast => self.bitcast(ty, a),
            ir::Op::ZeroExtend | ir::Op::Lo => self.resize(ty, a),
            ir::Op::SignExtend => self.op(Op::SConvert, ty, args),
            ir::Op::Hi => self.high(a),
            ir::Op::Pack => self.join(Ty::U64, args),
            _ => return None,
        })
    }

    fn byte_dot_product(&self, dot: ir::Dot, [left, right]: [Val; 2]) -> Val {
        self.require_extension("SPV_KHR_integer_dot_product", Capability::DotProduct);
        self.require(Capability::DotProductInput4x8BitPacked);
        let (op, factors) = match [dot.left, dot.right].map(ir::Element::is_signed_integer) {
            [true, true] => (Op::SDot, [left, right]),
            [true, false] => (Op::SUDot, [left, right]),
            [false, true] => (Op::SUDot, [right, left]),
            [false, false] => (Op::UDot, [left, right]),
        };
        let packed = Operand::PackedVectorFormat(PackedVectorFormat::PackedVectorFormat4x8Bit);
        self.instruction(op, Ty::U32, ids(&factors).chain([packed]).collect())
    }

    pub fn u32(&self, value: u32) -> Val {
        self.constant(Ty::U32, value.into())
    }

    pub fn bool(&self, value: bool) -> Val {
        self.constant(Ty::Bool, value.into())
    }

    pub fn add(&self, a: Val, b: impl IntoVal) -> Val {
        self.fold(Op::IAdd, a, b, Some(0), u64::wrapping_add)
    }

    pub fn sub(&self, a: impl IntoVal, b: Val) -> Val {
        self.op(Op::ISub, b.ty, &[a.into_val(self, b.ty), b])
    }

    pub fn mul(&self, a: Val, b: impl IntoVal) -> Val {
        self.fold(Op::IMul, a, b, Some(1), u64::wrapping_mul)
    }

    pub fn and(&self, a: Val, b: impl IntoVal) -> Val {
        self.fold(
            if a.ty == Ty::Bool {
                Op::LogicalAnd
            } else {
                Op::BitwiseAnd
            },
            a,
            b,
            None,
            |a, b| a & b,
        )
    }

    pub fn or(&self, a: Val, b: impl IntoVal) -> Val {
        self.fold(
            if a.ty == Ty::Bool {
                Op::LogicalOr
            } else {
                Op::BitwiseOr
            },
            a,
            b,
            Some(0),
            |a, b| a | b,
        )
    }

    pub fn not(&self, a: Val) -> Val {
        match self.bits_of(a) {
            Some(bits) if a.ty == Ty::Bool => self.bool(bits == 0),
            _ => self.op(
                if a.ty == Ty::Bool {
                    Op::LogicalNot
                } else {
                    Op::Not
                },
                a.ty,
                &[a],
            ),
        }
    }

    /// `count` must be less than the width, as for [`Self::shr`].
    pub fn shl(&self, a: Val, count: impl IntoVal) -> Val {
        self.fold(Op::ShiftLeftLogical, a, count, Some(0), |a, count| {
            a << count
        })
    }

    pub fn shr(&self, a: Val, count: impl IntoVal) -> Val {
        self.fold(Op::ShiftRightLogical, a, count, Some(0), |a, count| {
            a >> count
        })
    }

    pub fn div(&self, a: Val, divisor: u32) -> Val {
        if divisor.is_power_of_two() {
            self.shr(a, u64::from(divisor.ilog2()))
        } else {
            self.op(Op::UDiv, a.ty, &[a, self.u32(divisor)])
        }
    }

    pub fn rem(&self, a: Val, divisor: u32) -> Val {
        if divisor.is_power_of_two() {
            self.and(a, u64::from(divisor - 1))
        } else {
            self.op(Op::UMod, a.ty, &[a, self.u32(divisor)])
        }
    }

    /// Unsigned.
    pub fn min(&self, a: Val, b: impl IntoVal) -> Val {
        self.glsl(GlslStd450Op::UMin, a.ty, &[a, b.into_val(self, a.ty)])
    }

    pub fn compare(&self, cond: IntCond, a: Val, b: impl IntoVal) -> Val {
        let op = match cond {
            IntCond::Eq => Op::IEqual,
            IntCond::Ne => Op::INotEqual,
            IntCond::LtU => Op::ULessThan,
            IntCond::LeU => Op::ULessThanEqual,
            IntCond::LtS => Op::SLessThan,
            IntCond::LeS => Op::SLessThanEqual,
        };
        self.op(op, Ty::Bool, &[a, b.into_val(self, a.ty)])
    }

    pub fn equal(&self, a: Val, b: impl IntoVal) -> Val {
        self.compare(IntCond::Eq, a, b)
    }

    /// Unsigned.
    pub fn below(&self, a: Val, b: impl IntoVal) -> Val {
        self.compare(IntCond::LtU, a, b)
    }

    pub fn select(&self, cond: Val, a: Val, b: impl IntoVal) -> Val {
        self.op(Op::Select, a.ty, &[cond, a, b.into_val(self, a.ty)])
    }

    pub fn bitcast(&self, ty: Ty, a: Val) -> Val {
        if a.ty == ty {
            a
        } else {
            self.op(Op::Bitcast, ty, &[a])
        }
    }

    /// Truncates, or extends with zeros.
    pub fn resize(&self, ty: Ty, a: Val) -> Val {
        if a.ty == ty {
            a
        } else {
            self.op(Op::UConvert, ty, &[a])
        }
    }

    pub fn extract(&self, vector: Val, index: u32) -> Val {
        self.instruction(
            Op::CompositeExtract,
            Ty::U32,
            vec![Operand::IdRef(vector.id), index.into()],
        )
    }

    /// The `ty` made of `words`, lowest first.
    pub fn join(&self, ty: Ty, words: &[Val]) -> Val {
        match *words {
            [word] => self.resize(ty, word),
            _ => self.bitcast(
                ty,
                self.op(Op::CompositeConstruct, Ty::Words(words.len() as u32), words),
            ),
        }
    }

    /// The words of an integer or a vector, lowest first.
    pub fn split(&self, value: Val) -> Vals {
        match value.ty.bytes() / 4 {
            0 | 1 => Vals::from_slice(&[self.resize(Ty::U32, value)]),
            count => {
                let vector = self.bitcast(Ty::Words(count), value);
                (0..count)
                    .map(|index| self.extract(vector, index))
                    .collect()
            }
        }
    }

    fn high(&self, value: Val) -> Val {
        self.extract(self.bitcast(Ty::Words(2), value), 1)
    }

    fn fold(
        &self,
        op: Op,
        a: Val,
        b: impl IntoVal,
        identity: Option<u64>,
        evaluate: fn(u64, u64) -> u64,
    ) -> Val {
        let b = b.into_val(self, a.ty);
        match (self.bits_of(a), self.bits_of(b)) {
            (Some(x), Some(y)) => self.constant(a.ty, evaluate(x, y)),
            (_, bits @ Some(_)) if bits == identity => a,
            _ => self.op(op, a.ty, &[a, b]),
        }
    }
}

/// A value, or a literal that takes the type of the other operand.
pub(super) trait IntoVal {
    fn into_val(self, module: &Module, ty: Ty) -> Val;
}

impl IntoVal for Val {
    fn into_val(self, _: &Module, _: Ty) -> Val {
        self
    }
}

impl IntoVal for u64 {
    fn into_val(self, module: &Module, ty: Ty) -> Val {
        module.constant(ty, self)
    }
}

impl IntoVal for f64 {
    fn into_val(self, module: &Module, ty: Ty) -> Val {
        module.constant(
            ty,
            if ty == Ty::F32 {
                (self as f32).to_bits().into()
            } else {
                self.to_bits()
            },
        )
    }
}
