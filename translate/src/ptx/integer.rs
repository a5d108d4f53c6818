//! Integer arithmetic, logic, and the moves between types.

use super::emit::Emitter;
use super::writer::{Class, Operand, int};
use crate::ir::{Element, IntCond, Op, Type, Value};

impl Emitter<'_> {
    /// One part of `value`, or `None` if it is no such operation.
    pub fn integer(&self, value: Value, part: u32) -> Option<Operand> {
        let (w, inst) = (self.writer, &self.function[value]);
        let (class, bits, args) = (
            Class::of(inst.ty),
            inst.ty.bits(),
            self.operands(&inst.args, part),
        );
        let sized = |name: &str, args: &[Operand]| w.op(format_args!("{name}{bits}"), class, args);
        let logic = |name: &str| w.op(format_args!("{name}.{class}"), class, &args);
        let shift = |name: &str| {
            // PTX clamps a count, and AMD's hardware wraps it.
            let count = match args[1] {
                Operand::Integer(count) => int(count % u64::from(bits)),
                count if self.addresses.bits(inst.args[1]).max() < bits.into() => count,
                count => w.word("and.b32", &[count, int(bits - 1)]),
            };
            sized(name, &[args[0], count])
        };
        Some(match inst.op {
            Op::Select if self.clears_unloaded_lanes(value) => args[1],
            Op::Select => w.select(class, args[0], args[1], args[2]),
            Op::Unlikely => args[0],
            Op::Add => sized("add.s", &args),
            Op::Sub => sized("sub.s", &args),
            Op::Mul => (self.wide_product(value, part)).unwrap_or_else(|| sized("mul.lo.s", &args)),
            Op::MulHiU => sized("mul.hi.u", &args),
            Op::MulHiS => sized("mul.hi.s", &args),
            Op::And => logic("and"),
            Op::Or => (self.funnel_shift(value, part)).unwrap_or_else(|| logic("or")),
            Op::Xor => logic("xor"),
            Op::Not => logic("not"),
            Op::Shl => (self.wide_product(value, part)).unwrap_or_else(|| shift("shl.b")),
            Op::ShrU => shift("shr.u"),
            Op::ShrS => shift("shr.s"),
            Op::MinS => sized("min.s", &args),
            Op::MinU => sized("min.u", &args),
            Op::MaxS => sized("max.s", &args),
            Op::MaxU => sized("max.u", &args),
            Op::PopCount => sized("popc.b", &args),
            Op::LeadingZeros => sized("clz.b", &args),
            Op::TrailingZeros => self.trailing_zeros(args[0]),
            Op::BitReverse => sized("brev.b", &args),
            Op::ICmp(cond) => {
                let name = match cond {
                    IntCond::Eq => "eq.b",
                    IntCond::Ne => "ne.b",
                    IntCond::LtU => "lt.u",
                    IntCond::LeU => "le.u",
                    IntCond::LtS => "lt.s",
                    IntCond::LeS => "le.s",
                };
                let bits = self.function[inst.args[0]].ty.bits();
                w.test(format_args!("{name}{bits}"), args[0], args[1])
            }
            Op::Bitcast => w.in_register(class, args[0]),
            Op::ZeroExtend => w.op("cvt.u64.u32", class, &args),
            Op::SignExtend => w.op("cvt.s64.s32", class, &[w.in_register(Class::B32, args[0])]),
            Op::Lo => w.word("cvt.u32.u64", &args),
            Op::Hi => w.halves(Class::B64, args[0])[1],
            Op::Pack => w.join(class, [args[0], args[1]]),
            Op::Dot(dot) => {
                let sign = |element: Element| {
                    if element.is_signed_integer() {
                        "s32"
                    } else {
                        "u32"
                    }
                };
                w.word(
                    format_args!("dp4a.{}.{}", sign(dot.left), sign(dot.right)),
                    &args,
                )
            }
            _ => return None,
        })
    }

    pub fn trailing_zeros(&self, word: Operand) -> Operand {
        (self.writer).word("clz.b32", &[self.writer.word("brev.b32", &[word])])
    }

    /// An `Or` that takes a word from the middle of two, as a rotation does.
    fn funnel_shift(&self, value: Value, part: u32) -> Option<Operand> {
        let function = self.function;
        let shifted = |op| {
            let [word, count] =
                (function[value].args.iter()).find_map(|&it| function.operands(it, op))?;
            Some((self.part(word, part), function.constant(count)?))
        };
        let ((low, right), (high, left)) = (shifted(Op::ShrU)?, shifted(Op::Shl)?);
        (function[value].ty == Type::I32 && (1..32).contains(&right) && left + right == 32)
            .then(|| self.writer.word("shf.r.wrap.b32", &[low, high, int(right)]))
    }

    /// A product of extended words, which `ptxas` folds into the sum that makes an address of it.
    fn wide_product(&self, value: Value, part: u32) -> Option<Operand> {
        let inst = &self.function[value];
        if inst.ty != Type::I64 {
            return None;
        }
        [
            (Op::ZeroExtend, "mul.wide.u32"),
            (Op::SignExtend, "mul.wide.s32"),
        ]
        .into_iter()
        .find_map(|(extension, name)| {
            let narrow = |wide: Value| match self.function[wide].op {
                Op::Const(bits @ ..0x8000_0000) => Some(int(bits)),
                op => (op == extension).then(|| self.part(self.function[wide].args[0], part)),
            };
            let factor = match inst.op {
                Op::Shl => int(1u32 << self.function.constant(inst.args[1]).filter(|&it| it < 31)?),
                _ => narrow(inst.args[1])?,
            };
            Some(
                self.writer
                    .op(name, Class::B64, &[narrow(inst.args[0])?, factor]),
            )
        })
    }
}
