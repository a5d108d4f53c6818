//! Loads, stores, atomics and fences.

mod buffer;
mod place;
mod transpose;

use ironstone_code_object::Feature;

use super::convert::{bfloat16_to_float, float_to_bfloat16};
use super::expr::{Expr, Values};
use super::{Lifted, Unsupported, Wave, releases};
use crate::assertion;
use crate::decode::{Address, EXEC, Instruction, M0, Operand, UnusedBits};
use crate::ir::{self, AtomicOp, FenceKind, HalfOp, Input, Space, Type};
use crate::isa::operation::{Atomic, Element, Op, Part, Scope, Ty};
use place::Place;

/// A reserved word of `amd_queue_t` stands in for the hardware's barrier across workgroups. It
/// starts as zero.
const GRID_BARRIER_OFFSET: i64 = 0x58;

/// The bits of GCN's `s_waitcnt` that say how many vector memory accesses may remain.
const VMCNT: i32 = 0xc00f;

/// RDNA 4's number for the workgroup's barrier. `s_barrier` has none.
const WORKGROUP_BARRIER: i32 = -1;

impl<'a> Wave<'a> {
    pub(super) fn synchronise(&self, inst: &Instruction) -> Lifted {
        let op = match inst.opcode.op {
            Op::Release => ir::Op::Fence(FenceKind::Release),
            Op::WaitCounts if inst.immediate & VMCNT == 0 => releases::WAIT,
            Op::WaitCounts => return Ok(()),
            Op::Acquire(_) if inst.is_local => ir::Op::Fence(FenceKind::AcquireWorkgroup),
            Op::Acquire(Scope::Workgroup) => ir::Op::Fence(FenceKind::AcquireWorkgroup),
            Op::Acquire(Scope::Device) => ir::Op::Fence(FenceKind::Acquire),
            Op::Barrier if matches!(inst.immediate, 0 | WORKGROUP_BARRIER) => ir::Op::Barrier,
            _ => return Err(Unsupported),
        };
        self.ir.emit(op, Type::Void, &[]);
        Ok(())
    }

    pub(super) fn access(&self, inst: &Instruction) -> Lifted {
        let opcode = inst.opcode;
        let start = self.place(inst)?;
        let place = match start.buffer {
            Some(_) => start,
            None => start.plus(inst.immediate.into()),
        };
        let pair = |stride: u8, bytes: u32| {
            [0, 8].map(|shift| {
                start.plus(
                    i64::from(inst.immediate >> shift & 0xff)
                        * i64::from(stride)
                        * i64::from(bytes),
                )
            })
        };
        let by_lane = || Place {
            address: place.address + self.offset_in(place.space, self.lane() << 2),
            ..place
        };
        match opcode.op {
            _ if inst.to_shared => self.load_to_shared(inst, place),
            Op::Load(part) => self.load(inst, place, part),
            Op::LoadTransposed(bits) if place.buffer.is_none() => {
                self.load_transposed(inst, place, bits.into())
            }
            Op::LoadBlock | Op::StoreBlock if place.buffer.is_none() => {
                self.move_block(inst, place)
            }
            Op::ScalarBufferLoad => self.load(inst, place, Part::Whole),
            Op::LoadAddTid => self.load(inst, by_lane(), Part::Whole),
            Op::Store(Part::High) => {
                place.store(opcode.src[0].bytes(), &[self.data(inst, 0)[0] >> 16])
            }
            Op::Store(_) | Op::ScalarBufferStore => {
                place.store(opcode.src[0].bytes(), &self.data(inst, 0))
            }
            Op::StoreAddTid => by_lane().store(4, &self.data(inst, 0)),
            Op::LoadPair(stride) => {
                let bytes = opcode.dst.bytes() / 2;
                let words = match pair(stride, bytes) {
                    [first, _] if stride == 1 && is_adjacent(inst) => first.load(2 * bytes, false),
                    places => places.map(|place| place.load(bytes, false)).concat(),
                };
                (0..)
                    .zip(words)
                    .for_each(|(index, word)| self.write(inst.dst.plus(index), word));
            }
            Op::StorePair(stride) => {
                let bytes = opcode.src[0].bytes();
                let data = [0, 1].map(|index| self.data(inst, index));
                match pair(stride, bytes) {
                    [first, _] if stride == 1 && is_adjacent(inst) => {
                        first.store(2 * bytes, &data.concat())
                    }
                    places => places
                        .iter()
                        .zip(data)
                        .for_each(|(place, data)| place.store(bytes, &data)),
                }
            }
            Op::ExchangePair(stride) => {
                let ty = opcode.src[0];
                for (index, place) in (0..).zip(pair(stride, ty.bytes())) {
                    let old = place.atomic(
                        AtomicOp::Swap,
                        &[self.read(&inst.src[usize::from(index)], ty)],
                    );
                    self.write(inst.dst.plus(index * ty.registers()), old);
                }
            }
            Op::ConditionalExchange => {
                let address = place.address & 0xfff8;
                for (index, word) in (0..).zip(self.data(inst, 0)) {
                    let (place, marked) = (
                        Place { address, ..place }.plus(4 * i64::from(index)),
                        word.sign_bit(),
                    );
                    let kept = place.load(4, false)[0];
                    let lanes = place.lanes & marked;
                    let old =
                        Place { lanes, ..place }.atomic(AtomicOp::Swap, &[word & 0x7fff_ffff]);
                    self.write(inst.dst.plus(index), marked.select(old, kept));
                }
            }
            Op::Atomic(atomic) | Op::ScalarBufferAtomic(atomic) => {
                let old = self.atomic(inst, place, atomic);
                let first = |word| self.first_lane(place.lanes, word);
                match (inst.dst, old.ty()) {
                    (Operand::Sgpr(_), Type::I64) => {
                        self.write(inst.dst, first(old.low()).pack(first(old.high())))
                    }
                    (Operand::Sgpr(_), _) => self.write(inst.dst, first(old)),
                    _ => self.write(inst.dst, old),
                }
            }
            Op::Append(up) => self.append(inst, place, up),
            _ => return Err(Unsupported),
        }
        Ok(())
    }

    fn offset_in(&self, space: Space, offset: Expr<'a>) -> Expr<'a> {
        if space.address_type() == Type::I64 {
            offset.widen(false)
        } else {
            offset
        }
    }

    fn data(&self, inst: &Instruction, index: usize) -> Vec<Expr<'a>> {
        let words = 0..inst.opcode.src[index].registers();
        words
            .map(|word| self.word(inst.src[index].operand.plus(word)))
            .collect()
    }

    /// The place without the immediate offset, unless it is in a buffer.
    fn place(&self, inst: &Instruction) -> Lifted<Place<'a>> {
        let at = |space, address| Place {
            space,
            address,
            lanes: self.exec.get(),
            align: 1,
            buffer: None,
        };
        let in_buffer = || {
            self.buffer_operands(inst).map(|buffer| Place {
                buffer: Some(buffer),
                ..at(Space::Global, buffer.base)
            })
        };
        Ok(match inst.address {
            Address::None | Address::GlobalDataShare(_) => return Err(Unsupported),
            Address::Scalar { base, offset } => {
                let place = match inst.opcode.op {
                    Op::ScalarBufferLoad | Op::ScalarBufferStore | Op::ScalarBufferAtomic(_) => {
                        in_buffer()?
                    }
                    _ => at(
                        Space::Global,
                        self.pair(base) + self.word(offset).widen(false),
                    ),
                };
                // One lane writes for the wave.
                let lanes = match inst.opcode.src[0] {
                    Ty::None => self.ir.truth(true),
                    _ => self.lane().eq(0),
                };
                Place {
                    lanes,
                    align: 4,
                    ..place
                }
            }
            Address::Shared(Operand::Null) => {
                at(Space::Shared, self.word(Operand::Sgpr(M0)) & 0xffff)
            }
            Address::Shared(vector) => at(Space::Shared, self.word(vector)),
            Address::Flat(vector) => at(Space::Flat, self.pair(vector)),
            Address::Global {
                base: Operand::Null,
                vector,
            } => at(Space::Global, self.pair(vector)),
            Address::Global { base, vector } => at(
                Space::Global,
                self.pair(base) + self.word(vector).widen(false),
            ),
            Address::Scratch { base, vector } => {
                at(Space::Private, self.word(vector) + self.word(base))
            }
            Address::Buffer {
                index: Operand::Null,
                vector,
                offset,
                ..
            } if self.facts.get().scratch => {
                // The scalar offset counts the bytes of all lanes together.
                let frame = self.word(offset) >> i64::from(self.size.ilog2());
                at(Space::Private, self.word(vector) + frame)
            }
            Address::Image(operands) => {
                let (address, lanes) = self.image_word(&operands);
                Place {
                    lanes,
                    ..at(Space::Global, address)
                }
            }
            Address::Buffer { .. } if self.facts.get().scratch => return Err(Unsupported),
            Address::Buffer { .. } => in_buffer()?,
        })
    }

    fn load(&self, inst: &Instruction, place: Place<'a>, part: Part) {
        let ty = inst.opcode.dst;
        for (index, mut word) in (0..).zip(place.load(ty.bytes(), inst.coherent)) {
            if ty.is_signed() {
                word = word.field(0, ty.bits(), true);
            }
            if inst.coherent && matches!(inst.dst, Operand::Sgpr(_)) {
                word = self.first_lane(self.ir.truth(true), word);
            }
            let field = match part {
                Part::Whole => (0, 32),
                Part::Low => (0, 16),
                Part::High => (16, 16),
            };
            self.write_field(inst.dst.plus(index), field, self.beside_loaded_half(), word);
        }
    }

    /// Registers with error correction are written whole, and Tensile's kernels count on the zeros.
    pub(super) fn beside_loaded_half(&self) -> UnusedBits {
        let target = self.code.object().target();
        match target.processor().has_sramecc() && target.sramecc() != Feature::Off {
            true => UnusedBits::Zeros,
            false => UnusedBits::Preserve,
        }
    }

    /// Each lane's data takes one word of shared memory, or four.
    fn load_to_shared(&self, inst: &Instruction, from: Place<'a>) {
        let ty = inst.opcode.dst;
        let mut words = from.load(ty.bytes(), inst.coherent);
        if ty.is_signed() {
            words[0] = words[0].field(0, ty.bits(), true);
        }
        let stride = i64::from(4 * ty.registers().next_power_of_two());
        let start = self.word(Operand::Sgpr(M0)) + i64::from(inst.immediate);
        let to = Place {
            space: Space::Shared,
            address: start + self.lane() * stride,
            lanes: from.lanes,
            align: 1,
            buffer: None,
        };
        to.store(4 * words.len() as u32, &words);
    }

    fn move_block(&self, inst: &Instruction, place: Place<'a>) {
        for index in 0..32 {
            let is_moved = self.word(Operand::Sgpr(M0)).bit(i64::from(index));
            let place = Place {
                lanes: place.lanes & is_moved,
                ..place
            }
            .plus(4 * i64::from(index));
            let register = inst.dst.plus(index);
            match inst.opcode.op {
                _ if is_moved.constant() == Some(0) => {}
                Op::StoreBlock => place.store(4, &[self.word(inst.src[0].operand.plus(index))]),
                _ => self.write(
                    register,
                    is_moved.select(place.load(4, inst.coherent)[0], self.word(register)),
                ),
            }
        }
    }

    /// Returns the old value's bits.
    fn atomic(&self, inst: &Instruction, place: Place<'a>, atomic: Atomic) -> Expr<'a> {
        let ty = inst.opcode.src[0];
        let [a, b] = [0, 1].map(|index| self.read(&inst.src[index], inst.opcode.src[index]));
        let by_type = |unsigned, signed, float| match ty {
            Ty::F32 | Ty::F64 => float,
            Ty::I32 | Ty::I64 => signed,
            _ => unsigned,
        };
        let update = |new: &dyn Fn(Expr<'a>) -> Expr<'a>| self.update(place, a.bits().ty(), new);
        let op = match atomic {
            Atomic::Exchange => AtomicOp::Swap,
            Atomic::Add if ty == Ty::F32 && place.space == Space::Shared => {
                return self.add_single_in_shared(place, a);
            }
            Atomic::Add => by_type(AtomicOp::Add, AtomicOp::Add, AtomicOp::FAdd),
            Atomic::Sub => AtomicOp::Sub,
            // The IR's atomics prefer a signalling NaN to a number.
            Atomic::Min | Atomic::Max
                if ty.is_float() && !self.code.family.arithmetic.has_ieee_mode =>
            {
                let op = if atomic == Atomic::Min {
                    ir::Op::FMin
                } else {
                    ir::Op::FMax
                };
                let quiet = |value: Expr<'a>| value.unary(ir::Op::Quiet);
                return update(&|old| quiet(old.float()).binary(op, quiet(a)).bits());
            }
            Atomic::Min => by_type(AtomicOp::MinU, AtomicOp::MinS, AtomicOp::FMin),
            Atomic::Max => by_type(AtomicOp::MaxU, AtomicOp::MaxS, AtomicOp::FMax),
            Atomic::And => AtomicOp::And,
            Atomic::Or => AtomicOp::Or,
            Atomic::Xor => AtomicOp::Xor,
            Atomic::Increment => AtomicOp::IncWrap,
            Atomic::Decrement => AtomicOp::DecWrap,
            Atomic::CompareExchange if ty.is_float() => {
                let flush = |value| self.flush_source(value, ty);
                return update(&|old| {
                    let old = flush(old.float());
                    old.unless(old.eq(flush(b)), flush(a)).bits()
                });
            }
            Atomic::CompareExchange => return place.atomic(AtomicOp::CompareSwap, &[a, b]),
            Atomic::SubFrom => return update(&|old| a - old),
            Atomic::SubClamped => return update(&|old| (old - a).unless(old.lt(a), 0)),
            Atomic::SubIfFits => return update(&|old| old.unless(old.ge(a), old - a)),
            Atomic::AddPacked(Element::Half) => {
                return update(&|old| old.binary(ir::Op::HalfPair(HalfOp::Add), a));
            }
            Atomic::AddPacked(_) => {
                let sum = |x, y| float_to_bfloat16(bfloat16_to_float(x) + bfloat16_to_float(y));
                return update(&|old| sum(old, a).join(sum(old >> 16, a >> 16)));
            }
            Atomic::MaskOr => return update(&|old| (old & !a) | b),
            Atomic::Wrap => return update(&|old| old.ge(a).select(old - a, old + b)),
        };
        place.atomic(op, &[a])
    }

    /// Shared memory's adder flushes denormals as MODE says, which the IR's does not.
    fn add_single_in_shared(&self, place: Place<'a>, addend: Expr<'a>) -> Expr<'a> {
        /// Beside an addend of this size a denormal is lost in rounding, and no sum is denormal.
        const LEAST_SAFE_ADDEND: f64 = 1.0 / (1_u128 << 101) as f64;
        let keeps_denormals =
            self.keeps_denormal_sources(Ty::F32) & self.keeps_denormal_results(Ty::F32);
        if keeps_denormals.constant() == Some(1) {
            return place.atomic(AtomicOp::FAdd, &[addend]);
        }
        let is_tiny = addend.abs().lt(LEAST_SAFE_ADDEND);
        let [tiny, usual] = [is_tiny, !is_tiny].map(|wanted| Place {
            lanes: place.lanes & wanted,
            ..place
        });
        let old = usual.atomic(AtomicOp::FAdd, &[addend]);
        let flushed_sum = |old: Expr<'a>| {
            let [old, addend] = [old.float(), addend].map(|it| self.flush_source(it, Ty::F32));
            self.flush_result(old + addend, Ty::F32).bits()
        };
        let slowly = || vec![is_tiny.select(self.update(tiny, Type::I32, &flushed_sum), old)];
        self.if_else(tiny.lanes.unary(ir::Op::Any), slowly, || vec![old])[0]
    }

    /// An atomic that the IR lacks, as a compare-and-swap loop.
    fn update(&self, place: Place<'a>, ty: Type, new: &dyn Fn(Expr<'a>) -> Expr<'a>) -> Expr<'a> {
        let ir = self.ir;
        let (guess, waiting) = (ir.variable(ty), ir.variable(Type::Bool));
        ir.set(guess, ir.constant(ty, 0));
        ir.set(waiting, place.lanes);
        self.do_while(|| {
            let (expected, lanes) = (ir.get(guess), ir.get(waiting));
            let found =
                Place { lanes, ..place }.atomic(AtomicOp::CompareSwap, &[new(expected), expected]);
            ir.set(guess, lanes.select(found, expected));
            ir.set(waiting, lanes & found.ne(expected));
            ir.get(waiting)
        });
        ir.get(guess)
    }

    /// The low half of the word counts arrivals, and the high half the times all have arrived.
    pub(super) fn grid_barrier(&self, inst: &Instruction) -> Lifted {
        let Address::GlobalDataShare(others) = inst.address else {
            return Err(Unsupported);
        };
        let (ir, exec) = (self.ir, self.exec.get());
        let others = self.first_lane(exec, self.word(others));
        let address = ir.input(Input::QueueAddress) + GRID_BARRIER_OFFSET;
        let place = Place {
            space: Space::Global,
            address,
            lanes: self.leader(),
            align: 4,
            buffer: None,
        };
        let before = self.first_lane(exec, place.atomic(AtomicOp::Add, &[ir.word(1)]));
        let lanes = place.lanes & (before & 0xffff).eq(others);
        Place { lanes, ..place }.atomic(AtomicOp::Add, &[ir.word(0xffff) - others]);
        self.do_while(|| {
            ir.emit(ir::Op::Sleep, Type::Void, &[]);
            place.lanes & (place.load(4, true)[0] >> 16).eq(before >> 16)
        });
        Ok(())
    }

    /// Notes the arguments of one thread's call to the [`assertion`] function.
    pub(super) fn note_failed_assertion(&self) {
        let word = |index: usize, lanes| Place {
            space: Space::Global,
            address: self.ir.input(Input::StatusAddress) + 4 * index as i64,
            lanes,
            align: 4,
            buffer: None,
        };
        let exec = self.exec.get();
        let earlier = word(assertion::CLAIM, exec).atomic(AtomicOp::Swap, &[self.ir.word(1)]);
        let first = exec & earlier.eq(0);
        for (register, index) in (0..).zip(assertion::ARGUMENTS) {
            word(index, first).store(4, &[self.word(Operand::Vgpr(register))]);
        }
        if let image @ 1.. = self.image.get() {
            word(assertion::IMAGE, first).store(4, &[self.ir.word(image as u32)]);
        }
    }

    /// Where the kernel's own image is loaded, or for a number past 0 a linked one.
    pub(super) fn image_base(&self, image: usize) -> Expr<'a> {
        let Some(link) = image.checked_sub(1) else {
            return self.ir.input(Input::ImageBase);
        };
        let words = self.scalar_load(self.ir.input(Input::LinkTable) + 8 * link as i64, 8);
        words[0].pack(words[1])
    }

    pub(super) fn scalar_load(&self, address: Expr<'a>, bytes: u32) -> Values<'a> {
        let place = Place {
            space: Space::Global,
            address,
            lanes: self.ir.truth(true),
            align: 4,
            buffer: None,
        };
        place.load(bytes, false)
    }

    /// The first active lane.
    fn leader(&self) -> Expr<'a> {
        let exec = self.exec.get();
        exec & self.first_lane(exec, self.lane()).eq(self.lane())
    }

    /// One lane moves the counter for the whole wave.
    fn append(&self, inst: &Instruction, place: Place<'a>, up: bool) {
        let (exec, bits) = (
            self.exec.get(),
            self.mask_bits(Operand::Sgpr(EXEC)).widen(false),
        );
        let count = bits.low().unary(ir::Op::PopCount) + bits.high().unary(ir::Op::PopCount);
        let lanes = self.leader();
        let old = Place { lanes, ..place }
            .atomic(if up { AtomicOp::Add } else { AtomicOp::Sub }, &[count]);
        self.write(inst.dst, self.first_lane(exec, old));
    }
}

/// Whether the two offsets of a paired access name neighbours.
fn is_adjacent(inst: &Instruction) -> bool {
    inst.immediate >> 8 == (inst.immediate & 0xff) + 1
}
