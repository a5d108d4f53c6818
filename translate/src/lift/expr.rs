//! IR values with operators, so that semantics read like the ISA manual's.

use std::cell::RefCell;
use std::ops;

use crate::ir::{
    Args, Bits, Block, Builder, FloatCond, Function, Input, IntCond, KernelFacts, Op, Terminator,
    Type, Value, Variable,
};

/// A [`Builder`] that nested expressions can share.
pub(super) struct Emitter(RefCell<Builder>);

impl Emitter {
    pub fn new(facts: KernelFacts) -> Self {
        Emitter(RefCell::new(Builder::new(facts)))
    }

    pub fn finish(self) -> Function {
        self.0.into_inner().finish()
    }

    pub fn emit(&self, op: Op, ty: Type, args: &[Expr]) -> Expr<'_> {
        let args: Args = args.iter().map(|arg| arg.value).collect();
        self.wrap(self.0.borrow_mut().emit(op, ty, &args))
    }

    pub fn wrap(&self, value: Value) -> Expr<'_> {
        Expr { ir: self, value }
    }

    pub fn constant(&self, ty: Type, bits: u64) -> Expr<'_> {
        self.wrap(self.0.borrow_mut().constant(ty, bits))
    }

    pub fn word(&self, bits: u32) -> Expr<'_> {
        self.constant(Type::I32, bits.into())
    }

    pub fn truth(&self, value: bool) -> Expr<'_> {
        self.constant(Type::Bool, value.into())
    }

    pub fn input(&self, input: Input) -> Expr<'_> {
        self.wrap(self.0.borrow_mut().input(input))
    }

    pub fn variable(&self, ty: Type) -> Variable {
        self.0.borrow_mut().new_variable(ty)
    }

    pub fn get(&self, variable: Variable) -> Expr<'_> {
        self.wrap(self.0.borrow_mut().get(variable))
    }

    pub fn set(&self, variable: Variable, expr: Expr) {
        self.0.borrow_mut().set(variable, expr.value);
    }

    pub fn set_origin(&self, address: u64) {
        self.0.borrow_mut().set_origin(address as u32);
    }

    pub fn new_block(&self) -> Block {
        self.0.borrow_mut().new_block()
    }

    pub fn switch_to(&self, block: Block) {
        self.0.borrow_mut().switch_to(block);
    }

    pub fn terminate(&self, terminator: Terminator) {
        self.0.borrow_mut().terminate(terminator);
    }

    pub fn branch(&self, cond: Expr, then: Block, otherwise: Block) {
        self.terminate(Terminator::Branch {
            cond: cond.value,
            then,
            otherwise,
        });
    }
}

/// A value. Arithmetic follows its type; `>>` and the plain comparisons of integers are unsigned.
#[derive(Clone, Copy)]
pub(super) struct Expr<'a> {
    pub ir: &'a Emitter,
    pub value: Value,
}

pub(super) type Values<'a> = Vec<Expr<'a>>;

/// A value, or a number that takes the type of the value it meets.
pub(super) trait Term<'a>: Copy {
    fn typed(self, ir: &'a Emitter, ty: Type) -> Expr<'a>;
}

impl<'a> Term<'a> for Expr<'a> {
    fn typed(self, _: &'a Emitter, _: Type) -> Expr<'a> {
        self
    }
}

impl<'a> Term<'a> for i64 {
    fn typed(self, ir: &'a Emitter, ty: Type) -> Expr<'a> {
        debug_assert!(!ty.is_float());
        ir.constant(ty, self as u64)
    }
}

impl<'a> Term<'a> for f64 {
    fn typed(self, ir: &'a Emitter, ty: Type) -> Expr<'a> {
        debug_assert!(ty.is_float());
        ir.constant(
            ty,
            if ty == Type::F32 {
                (self as f32).to_bits().into()
            } else {
                self.to_bits()
            },
        )
    }
}

impl<'a> Expr<'a> {
    pub fn ty(self) -> Type {
        self.ir.0.borrow().ty(self.value)
    }

    pub fn constant(self) -> Option<u64> {
        self.ir.0.borrow().function().constant(self.value)
    }

    pub fn op(self) -> Op {
        self.ir.0.borrow().function()[self.value].op
    }

    pub fn operands(self) -> Vec<Self> {
        let builder = self.ir.0.borrow();
        let args = &builder.function()[self.value].args;
        args.iter().map(|&arg| self.ir.wrap(arg)).collect()
    }

    /// Its first `N` operands, if `op` made it.
    pub fn made_by<const N: usize>(self, op: Op) -> Option<[Self; N]> {
        let builder = self.ir.0.borrow();
        let inst = &builder.function()[self.value];
        let args = inst.args.first_chunk().filter(|_| inst.op == op)?;
        Some(args.map(|arg| self.ir.wrap(arg)))
    }

    /// `term`, in this value's type.
    pub fn like(self, term: impl Term<'a>) -> Self {
        term.typed(self.ir, self.ty())
    }

    pub fn to(self, op: Op, ty: Type) -> Self {
        self.ir.emit(op, ty, &[self])
    }

    pub fn unary(self, op: Op) -> Self {
        self.to(op, self.ty())
    }

    pub fn binary(self, op: Op, other: impl Term<'a>) -> Self {
        self.ir.emit(op, self.ty(), &[self, self.like(other)])
    }

    pub fn fma(self, factor: impl Term<'a>, addend: impl Term<'a>) -> Self {
        self.ir.emit(
            Op::Fma,
            self.ty(),
            &[self, self.like(factor), self.like(addend)],
        )
    }

    pub fn abs(self) -> Self {
        if self.ty().is_float() {
            self.unary(Op::FAbs)
        } else {
            self.binary(Op::MaxS, -self)
        }
    }

    /// Limits a signed integer or a float. A NaN gives `low`.
    pub fn clamp(self, low: impl Term<'a>, high: impl Term<'a>) -> Self {
        let (max, min) = if self.ty().is_float() {
            (Op::FMax, Op::FMin)
        } else {
            (Op::MaxS, Op::MinS)
        };
        self.binary(max, low).binary(min, high)
    }

    /// `then` where this is true, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl Term<'a>) -> Self {
        let otherwise = then.like(otherwise);
        match self.constant() {
            Some(0) => otherwise,
            None if then.value != otherwise.value => {
                self.ir
                    .emit(Op::Select, then.ty(), &[self, then, otherwise])
            }
            _ => then,
        }
    }

    /// This value, but `other` where `cond` is true.
    pub fn unless(self, cond: Self, other: impl Term<'a>) -> Self {
        cond.select(self.like(other), self)
    }

    /// Like [`Self::unless`], but emits nothing for `other` if `cond` is known to be false.
    pub fn unless_with(self, cond: Self, other: impl FnOnce() -> Self) -> Self {
        match cond.constant() {
            Some(0) => self,
            _ => cond.select(other(), self),
        }
    }

    /// What the last few operations of its block show of an integer's bits.
    pub fn known_bits(self) -> Bits {
        fn within(function: &Function, value: Value, depth: u32) -> Bits {
            match &function[value] {
                inst if depth == 0 || inst.op == Op::Phi => Bits::UNKNOWN.of_type(inst.ty),
                inst => Bits::of_result(inst, |arg| within(function, arg, depth - 1)),
            }
        }
        within(self.ir.0.borrow().function(), self.value, 6)
    }

    /// 1 or 0, from a `Bool`.
    pub fn count(self) -> Self {
        self.select(self.ir.word(1), 0)
    }

    fn compare(self, int: IntCond, float: FloatCond, other: impl Term<'a>) -> Self {
        let op = if self.ty().is_float() {
            Op::FCmp(float)
        } else {
            Op::ICmp(int)
        };
        self.ir.emit(op, Type::Bool, &[self, self.like(other)])
    }

    pub fn eq(self, other: impl Term<'a>) -> Self {
        self.compare(IntCond::Eq, FloatCond::Eq, other)
    }

    /// False for a NaN.
    pub fn ne(self, other: impl Term<'a>) -> Self {
        self.compare(IntCond::Ne, FloatCond::Ne, other)
    }

    pub fn lt(self, other: impl Term<'a>) -> Self {
        self.compare(IntCond::LtU, FloatCond::Lt, other)
    }

    pub fn le(self, other: impl Term<'a>) -> Self {
        self.compare(IntCond::LeU, FloatCond::Le, other)
    }

    pub fn gt(self, other: impl Term<'a>) -> Self {
        self.like(other).lt(self)
    }

    pub fn ge(self, other: impl Term<'a>) -> Self {
        self.like(other).le(self)
    }

    pub fn lt_signed(self, other: impl Term<'a>) -> Self {
        self.compare(IntCond::LtS, FloatCond::Lt, other)
    }

    pub fn le_signed(self, other: impl Term<'a>) -> Self {
        self.compare(IntCond::LeS, FloatCond::Le, other)
    }

    pub fn unordered(self, other: Self) -> Self {
        self.ir
            .emit(Op::FCmp(FloatCond::Unordered), Type::Bool, &[self, other])
    }

    pub fn is_nan(self) -> Self {
        self.unordered(self)
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    pub fn sign_bit(self) -> Self {
        self.bits().lt_signed(0)
    }

    /// Whether the bit is set whose index is `index` modulo the width.
    pub fn bit(self, index: impl Term<'a>) -> Self {
        ((self >> index).low() & 1).ne(0)
    }

    fn shift(self, op: Op, count: impl Term<'a>) -> Self {
        let count = count.typed(self.ir, Type::I32);
        if count.constant() == Some(0) {
            self
        } else {
            self.ir.emit(op, self.ty(), &[self, count])
        }
    }

    pub fn shift_right(self, count: impl Term<'a>, signed: bool) -> Self {
        self.shift(if signed { Op::ShrS } else { Op::ShrU }, count)
    }

    /// `width` bits of a word, from `offset` up.
    pub fn field(self, offset: u32, width: u32, signed: bool) -> Self {
        let (offset, width) = (i64::from(offset), i64::from(width));
        if offset + width == 32 {
            self.shift_right(offset, signed)
        } else if signed {
            (self.without_bits_outside((1 << (offset + width)) - 1) << (32 - offset - width))
                .shift_right(32 - width, true)
        } else {
            (self >> offset) & ((1 << width) - 1)
        }
    }

    /// Looks through the merge that a 16-bit write leaves, so that the old half is not kept alive.
    fn without_bits_outside(self, mask: u64) -> Self {
        let kept = self.made_by(Op::Or).and_then(|[old, new]| {
            let [_, old_mask] = old.made_by(Op::And)?;
            (old_mask.constant()? & mask == 0).then_some(new)
        });
        kept.unwrap_or(self)
    }

    /// The integer with the same bits.
    pub fn bits(self) -> Self {
        match self.ty() {
            Type::F32 => self.to(Op::Bitcast, Type::I32),
            Type::F64 => self.to(Op::Bitcast, Type::I64),
            _ => self,
        }
    }

    /// The float with the same bits.
    pub fn float(self) -> Self {
        self.to(
            Op::Bitcast,
            if self.ty() == Type::I64 {
                Type::F64
            } else {
                Type::F32
            },
        )
    }

    pub fn widen(self, signed: bool) -> Self {
        match self.ty() {
            Type::I64 => self,
            _ => self.to(
                if signed {
                    Op::SignExtend
                } else {
                    Op::ZeroExtend
                },
                Type::I64,
            ),
        }
    }

    /// The low word of an integer of either width.
    pub fn low(self) -> Self {
        if self.ty() == Type::I64 {
            self.to(Op::Lo, Type::I32)
        } else {
            self
        }
    }

    /// The top word of an integer of either width.
    pub fn high(self) -> Self {
        if self.ty() == Type::I64 {
            self.to(Op::Hi, Type::I32)
        } else {
            self
        }
    }

    /// The `I64` with this low word.
    pub fn pack(self, high: Self) -> Self {
        match (self.made_by(Op::Lo), high.made_by(Op::Hi)) {
            (Some([whole]), Some([same])) if whole.value == same.value => whole,
            _ => self.ir.emit(Op::Pack, Type::I64, &[self, high]),
        }
    }

    /// The word with this low half.
    pub fn join(self, high: Self) -> Self {
        (high << 16) | (self & 0xffff)
    }

    /// An `And` or `Or`: an operand that is `neutral` drops out, and its complement decides.
    fn logic(self, op: Op, other: Self, neutral: u64) -> Self {
        for (this, that) in [(self, other), (other, self)] {
            match this.constant() {
                Some(bits) if bits == neutral => return that,
                Some(bits) if bits == neutral ^ self.ty().ones() => return this,
                _ => {}
            }
        }
        self.binary(op, other)
    }

    fn arithmetic(self, int: Op, float: Op, other: impl Term<'a>, neutral: u64) -> Self {
        let other = self.like(other);
        match other.constant() {
            _ if self.ty().is_float() => self.binary(float, other),
            Some(bits) if bits == neutral => self,
            _ => self.binary(int, other),
        }
    }
}

macro_rules! operators {
    ($($name:ident::$method:ident($left:ident, $right:ident) $body:block)*) => {$(
        impl<'a, T: Term<'a>> ops::$name<T> for Expr<'a> {
            type Output = Self;
            fn $method(self, $right: T) -> Self {
                let $left = self;
                $body
            }
        }
    )*};
}

operators! {
    Add::add(a, b) { a.arithmetic(Op::Add, Op::FAdd, b, 0) }
    Sub::sub(a, b) { a.arithmetic(Op::Sub, Op::FSub, b, 0) }
    Mul::mul(a, b) { a.arithmetic(Op::Mul, Op::FMul, b, 1) }
    Div::div(a, b) { a.binary(Op::FDiv, b) }
    BitOr::bitor(a, b) { a.logic(Op::Or, a.like(b), 0) }
    BitXor::bitxor(a, b) { a.binary(Op::Xor, b) }
    Shl::shl(a, b) { a.shift(Op::Shl, b) }
    Shr::shr(a, b) { a.shift(Op::ShrU, b) }
    BitAnd::bitand(a, b) {
        let b = a.like(b);
        b.constant().map_or(a, |mask| a.without_bits_outside(mask)).logic(Op::And, b, a.ty().ones())
    }
}

impl ops::Not for Expr<'_> {
    type Output = Self;
    fn not(self) -> Self {
        self.unary(Op::Not)
    }
}

impl ops::Neg for Expr<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        if self.ty().is_float() {
            self.unary(Op::FNeg)
        } else {
            self.like(0) - self
        }
    }
}
