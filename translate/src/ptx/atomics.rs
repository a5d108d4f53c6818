//! Atomic operations. Those that PTX lacks are compare-and-swap loops.

use super::emit::Emitter;
use super::memory::Address;
use super::writer::{Class, Guard, Operand, ZERO, int, put};
use crate::ir::{AtomicOp, FloatFormat, Space, Type, Value};

/// One lane's atomic.
struct Update<'a> {
    op: AtomicOp,
    ty: Type,
    /// The scope and the space.
    qualifiers: &'static str,
    address: Address,
    operands: &'a [Operand],
    /// It gets what memory held.
    old: Operand,
}

impl Emitter<'_> {
    /// One part of the atomic `value`. Gives what memory held.
    pub fn atomic(&self, value: Value, space: Space, op: AtomicOp, part: u32) -> Operand {
        let (w, inst) = (self.writer, &self.function[value]);
        let class = Class::of(inst.ty);
        let operands = self.operands(&inst.args[2..], part).into_iter();
        let (address, guard) = self.address(self.place(value, space, inst.bytes_moved(), part));
        let update = Update {
            op,
            ty: inst.ty,
            qualifiers: if space == Space::Shared {
                "relaxed.cta.shared"
            } else {
                "relaxed.sys.global"
            },
            address,
            operands: &Vec::from_iter(operands.map(|it| w.in_register(class, it))),
            old: w.copy(class, ZERO),
        };
        let is_used = !self.uses.users(value).is_empty();
        match native_name(op, inst.ty) {
            _ if space == Space::Private => {
                let (guard, Update { address, old, .. }) = (Guard(guard), &update);
                put!(w, "{guard}ld.local.{class} {old}, {address}");
                put!(
                    w,
                    "{guard}st.local.{class} {address}, {}",
                    self.combine(&update)
                );
            }
            // Global memory's adder flushes denormals. That changes nothing if the addend is so
            // large that it absorbs any, and leaves none when it cancels.
            Some(name) if (op, inst.ty, space) == (AtomicOp::FAdd, Type::F32, Space::Global) => {
                let format = FloatFormat::SINGLE;
                let least = format.power_of_two(format.min_exponent() + format.fraction_bits + 2);
                let size = w.word("abs.f32", update.operands);
                let is_tiny = w.and(
                    guard,
                    w.test("lt.f32", size, Operand::constant(inst.ty, least)),
                );
                let usual = || self.native(&update, name, guard, is_used);
                w.branch(is_tiny, || self.swap_until_done(&update), usual);
            }
            Some(name) => self.native(&update, name, guard, is_used),
            None => w.branch(guard, || self.swap_until_done(&update), || {}),
        }
        update.old
    }

    fn native(&self, update: &Update, name: &str, guard: Operand, is_used: bool) {
        let (w, guard, bits) = (self.writer, Guard(guard), update.ty.bits());
        let Update {
            qualifiers,
            address,
            old,
            ..
        } = update;
        let x = match update.op {
            AtomicOp::Sub => w.op(
                format_args!("neg.s{bits}"),
                Class::of(update.ty),
                update.operands,
            ),
            _ => update.operands[0],
        };
        match update.op {
            AtomicOp::CompareSwap => {
                let comparand = update.operands[1];
                put!(
                    w,
                    "{guard}atom.{qualifiers}.{name}{bits} {old}, {address}, {comparand}, {x}"
                );
            }
            op if is_used || op == AtomicOp::Swap => {
                put!(
                    w,
                    "{guard}atom.{qualifiers}.{name}{bits} {old}, {address}, {x}"
                );
            }
            _ => put!(w, "{guard}red.{qualifiers}.{name}{bits} {address}, {x}"),
        }
    }

    fn swap_until_done(&self, update: &Update) {
        let (w, class) = (self.writer, Class::of(update.ty));
        let Update {
            qualifiers,
            address,
            old,
            ..
        } = update;
        let (again, done) = (w.label(), w.label());
        let differ = |a, b| w.test(format_args!("ne.{class}"), a, b);
        put!(w, "ld.{qualifiers}.{class} {old}, {address}");
        w.place(again);
        let (expected, wanted) = (w.copy(class, old), self.combine(update));
        // An update that changes nothing, such as adding zero, took effect when it read.
        put!(w, "@!{} bra {done}", differ(wanted, expected));
        put!(
            w,
            "atom.{qualifiers}.cas.{class} {old}, {address}, {expected}, {wanted}"
        );
        put!(w, "@{} bra {again}", differ(*old, expected));
        w.place(done);
    }

    /// What the update leaves in memory.
    fn combine(&self, update: &Update) -> Operand {
        let (w, class, bits) = (self.writer, Class::of(update.ty), update.ty.bits());
        let (old, x, one) = (update.old, update.operands[0], int(1u32));
        let apply = |name: &str, a, b| w.op(format_args!("{name}{bits}"), class, &[a, b]);
        let test = |name: &str, a, b| w.test(format_args!("{name}{bits}"), a, b);
        match update.op {
            AtomicOp::Swap => x,
            AtomicOp::CompareSwap => w.select(class, test("eq.b", old, update.operands[1]), x, old),
            AtomicOp::Sub => apply("sub.s", old, x),
            AtomicOp::IncWrap => {
                w.select(class, test("lt.u", old, x), apply("add.s", old, one), ZERO)
            }
            // Zero, less one, is below nothing.
            AtomicOp::DecWrap => apply("min.u", apply("sub.s", old, one), x),
            AtomicOp::FMin | AtomicOp::FMax => {
                let name = if update.op == AtomicOp::FMin {
                    "min.f"
                } else {
                    "max.f"
                };
                let nans = update.ty.signalling_nans();
                [old, x]
                    .into_iter()
                    .fold(apply(name, old, x), |result, operand| {
                        let magnitude = apply("and.b", operand, int(update.ty.ones() >> 1));
                        let rank = apply("sub.s", magnitude, int(nans.start));
                        w.select(
                            class,
                            test("lt.u", rank, int(nans.end - nans.start)),
                            int(nans.end),
                            result,
                        )
                    })
            }
            op => apply(native_name(op, update.ty).unwrap_or_default(), old, x),
        }
    }
}

/// PTX's name for the operation, with its type less the width.
fn native_name(op: AtomicOp, ty: Type) -> Option<&'static str> {
    Some(match op {
        AtomicOp::Swap => "exch.b",
        AtomicOp::CompareSwap => "cas.b",
        AtomicOp::Add | AtomicOp::Sub => "add.u",
        AtomicOp::And => "and.b",
        AtomicOp::Or => "or.b",
        AtomicOp::Xor => "xor.b",
        AtomicOp::MinS => "min.s",
        AtomicOp::MinU => "min.u",
        AtomicOp::MaxS => "max.s",
        AtomicOp::MaxU => "max.u",
        AtomicOp::IncWrap if ty == Type::I32 => "inc.u",
        AtomicOp::DecWrap if ty == Type::I32 => "dec.u",
        AtomicOp::FAdd => "add.f",
        AtomicOp::IncWrap | AtomicOp::DecWrap | AtomicOp::FMin | AtomicOp::FMax => return None,
    })
}
