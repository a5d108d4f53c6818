//! Atomic operations. Those that Vulkan lacks are compare-and-swap loops.

use super::emit::Emitter;
use super::float::Denormals;
use super::memory::{Place, widest_scope};
use super::module::{Pointer, Ty, Val, ids};
use super::shared_bounds::Direction;
use crate::ir::{self, AtomicOp, IntCond, Space, Value};
use crate::simt::placement::Memory;
use rspirv::dr::Operand;
use rspirv::spirv::{Capability, Op};
use smallvec::smallvec;

impl Emitter<'_> {
    /// One part of the atomic `value`. Gives what memory held.
    pub fn atomic(&self, value: Value, space: Space, op: AtomicOp, part: u32) -> Val {
        let operands: Vec<_> = self.function[value].args[2..]
            .iter()
            .map(|&arg| self.part(arg, part))
            .collect();
        let ty = operands[0].ty;
        let place = self.place(value, space, ty.bytes(), ty.bytes(), part);
        self.within_bounds(place, Direction::Write, |place| {
            smallvec![self.atomic_at(place, op, &operands)]
        })[0]
    }

    fn atomic_at(&self, place: Place, op: AtomicOp, operands: &[Val]) -> Val {
        let (m, ty) = (self.module, operands[0].ty);
        let combine = |old| m.bitcast(ty.as_int(), self.combine(op, m.bitcast(ty, old), operands));
        if let Memory::Private { .. } = place.memory {
            return m.bitcast(ty, self.update_private(place, ty.as_int(), combine));
        }
        if ty.bytes() == 8 {
            m.require(Capability::Int64Atomics);
        }
        let native = match op {
            AtomicOp::Swap => Op::AtomicExchange,
            AtomicOp::CompareSwap => Op::AtomicCompareExchange,
            AtomicOp::Add => Op::AtomicIAdd,
            AtomicOp::Sub => Op::AtomicISub,
            AtomicOp::And => Op::AtomicAnd,
            AtomicOp::Or => Op::AtomicOr,
            AtomicOp::Xor => Op::AtomicXor,
            AtomicOp::MinS => Op::AtomicSMin,
            AtomicOp::MinU => Op::AtomicUMin,
            AtomicOp::MaxS => Op::AtomicSMax,
            AtomicOp::MaxU => Op::AtomicUMax,
            AtomicOp::FAdd if let Some(capability) = self.float_addition(ty, place.memory) => {
                m.require_extension("SPV_EXT_shader_atomic_float_add", capability);
                return self.add_float(place, operands[0], combine);
            }
            _ => return m.bitcast(ty, self.update(self.pointer(place, ty.as_int()), combine)),
        };
        self.relaxed(native, self.pointer(place, ty), operands)
    }

    /// The device's own addition may flush, whatever the shader's mode. That changes nothing if
    /// the addend is so large that it absorbs any denormal, and leaves none when it cancels.
    fn add_float(&self, place: Place, addend: Val, combine: impl FnOnce(Val) -> Val) -> Val {
        let (m, ty, format) = (self.module, addend.ty, addend.ty.format());
        let native = || self.relaxed(Op::AtomicFAddEXT, self.pointer(place, ty), &[addend]);
        if self.float_mode().denormals(ty) == Denormals::Flushed {
            return native();
        }
        let limit = format.power_of_two(format.min_exponent() + format.fraction_bits + 2);
        let swapped = || m.bitcast(ty, self.update(self.pointer(place, ty.as_int()), combine));
        let is_tiny = m.below(m.magnitude(addend), limit);
        m.branch(is_tiny, || smallvec![swapped()], || smallvec![native()])[0]
    }

    /// What it takes for the device itself to add a float to `memory`, if it can.
    fn float_addition(&self, ty: Ty, memory: Memory) -> Option<Capability> {
        let features = &self.target.features;
        if ty == Ty::F64 {
            let is_native = features.float64_atomic_add && matches!(memory, Memory::Buffer);
            return is_native.then_some(Capability::AtomicFloat64AddEXT);
        }
        (features.float32_atomic_add && !self.has_only_words(memory))
            .then_some(Capability::AtomicFloat32AddEXT)
    }

    /// Atomically replaces the integer at `pointer` by a function of it, and gives the old value.
    pub fn update(&self, pointer: Pointer, new: impl FnOnce(Val) -> Val) -> Val {
        let m = self.module;
        let seen = m.local(pointer.to);
        m.set(seen, self.relaxed(Op::AtomicLoad, pointer, &[]));
        m.repeat(|| {
            let expected = m.get(seen);
            let wanted = new(expected);
            // An update that changes nothing, such as adding zero, took effect when it read.
            let changes = m.compare(IntCond::Ne, wanted, expected);
            let found = self.relaxed(Op::AtomicCompareExchange, pointer, &[wanted, expected]);
            m.set(seen, m.select(changes, found, expected));
            m.and(changes, m.compare(IntCond::Ne, found, expected))
        });
        m.get(seen)
    }

    fn update_private(&self, place: Place, ty: Ty, new: impl FnOnce(Val) -> Val) -> Val {
        let m = self.module;
        let words: Vec<_> = (0..ty.bytes() / 4)
            .map(|index| self.pointer(place.plus(4 * index), Ty::U32))
            .collect();
        let old = m.join(
            ty,
            &words.iter().map(|&word| m.get(word)).collect::<Vec<_>>(),
        );
        for (word, value) in words.into_iter().zip(m.split(new(old))) {
            m.set(word, value);
        }
        old
    }

    fn relaxed(&self, op: Op, pointer: Pointer, operands: &[Val]) -> Val {
        let mut args = vec![self.scope(widest_scope(pointer)), self.module.u32(0)];
        args.extend((op == Op::AtomicCompareExchange).then(|| self.module.u32(0)));
        args.extend(operands);
        self.module.instruction(
            op,
            pointer.to,
            [Operand::IdRef(pointer.id)]
                .into_iter()
                .chain(ids(&args))
                .collect(),
        )
    }

    /// What `op` leaves in memory that held `old`.
    fn combine(&self, op: AtomicOp, old: Val, operands: &[Val]) -> Val {
        let m = self.module;
        let x = operands[0];
        let plain = match op {
            AtomicOp::Swap => return x,
            AtomicOp::CompareSwap => return m.select(m.equal(old, operands[1]), x, old),
            AtomicOp::IncWrap => return m.select(m.below(old, x), m.add(old, 1), 0),
            // Zero, less one, is below nothing.
            AtomicOp::DecWrap => {
                return m.select(m.below(m.add(old, u64::MAX), x), m.add(old, u64::MAX), x);
            }
            AtomicOp::FAdd if self.float_mode().denormals(x.ty) == Denormals::Emulated => {
                return m.fma_keeping_denormals(m.as_fma(ir::Op::FAdd, &[old, x]));
            }
            AtomicOp::FAdd => ir::Op::FAdd,
            AtomicOp::FMin => ir::Op::FMin,
            AtomicOp::FMax => ir::Op::FMax,
            AtomicOp::Add => ir::Op::Add,
            AtomicOp::Sub => ir::Op::Sub,
            AtomicOp::And => ir::Op::And,
            AtomicOp::Or => ir::Op::Or,
            AtomicOp::Xor => ir::Op::Xor,
            AtomicOp::MinS => ir::Op::MinS,
            AtomicOp::MinU => ir::Op::MinU,
            AtomicOp::MaxS => ir::Op::MaxS,
            AtomicOp::MaxU => ir::Op::MaxU,
        };
        let result = m
            .integer_op(plain, x.ty, &[old, x])
            .or_else(|| m.float_op(plain, x.ty, &[old, x], self.float_mode()))
            .expect("these operations work within a lane");
        if !matches!(op, AtomicOp::FMin | AtomicOp::FMax) {
            return result;
        }
        let ty = if x.ty == Ty::F64 {
            ir::Type::F64
        } else {
            ir::Type::F32
        };
        let nans = ty.signalling_nans();
        [old, x].into_iter().fold(result, |result, operand| {
            let magnitude = m.and(m.bitcast(x.ty.as_int(), operand), ty.ones() >> 1);
            let position = m.add(magnitude, nans.start.wrapping_neg());
            let is_signalling = m.below(position, nans.end - nans.start);
            m.select(is_signalling, m.constant(x.ty, nans.end), result)
        })
    }
}
