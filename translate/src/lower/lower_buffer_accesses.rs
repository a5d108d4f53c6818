//! Spells out each buffer access as global accesses under range checks, one for each word. A target
//! may have it whole, and word by word only in a lane that straddles the end of the range. One with
//! rare paths also leaves strides, swizzles and misaligned addresses to those.
//!
//! The descriptor's flags are nearly always constants, so that one check and one sum remain.

use rustc_hash::FxHashMap;

use crate::Context;
use crate::ir::buffer::flags;
use crate::ir::{Access, BufferOperands, Inst, IntCond, Op, Type, Value, Width};
use crate::rewrite::{Rewriter, with_rule};

pub fn run(cx: &mut Context) {
    let uses_buffer = |op: Op| {
        op.without_buffer().is_some() || matches!(op, Op::BufferAddress | Op::BufferContains)
    };
    if !cx.function().has(uses_buffer) {
        return;
    }
    let (keeps_whole, has_rare_paths) =
        (cx.abilities.whole_buffer_accesses, cx.abilities.rare_paths);
    let mut wide_loads = FxHashMap::<Value, Vec<Value>>::default();
    with_rule(cx, |rewriter, value| {
        if let Op::Word(index) = rewriter.op(value) {
            return Some(wide_loads.get(&rewriter.arg(value, 0))?[usize::from(index)]);
        }
        let inst = uses_buffer(rewriter.op(value)).then(|| rewriter.function[value].clone())?;
        let access = inst.op.without_buffer();
        let (operands, data) = BufferOperands::split(&inst.args[usize::from(access.is_some())..])?;
        let mut buffer = Buffer { rewriter, operands };
        let words = match access {
            Some(Op::Load(access) | Op::Store(access)) if has_rare_paths && !access.coherent => {
                buffer.speculate(access, &inst, data)
            }
            Some(op) => buffer.access(op, &inst, data, keeps_whole),
            None if inst.op == Op::BufferAddress => return Some(buffer.address()),
            None => return Some(buffer.contains(data[0])),
        };
        match inst.ty {
            // Nothing uses these two now, so they are not placed.
            Type::Void => Some(value),
            Type::Words(_) => {
                wide_loads.insert(value, words);
                Some(value)
            }
            _ => Some(words[0]),
        }
    });
}

struct Buffer<'r, 'f> {
    rewriter: &'r mut Rewriter<'f>,
    operands: BufferOperands<Value>,
}

impl Buffer<'_, '_> {
    /// One aligned access to a plain array of bytes, and the general ones in the lanes that need them.
    fn speculate(&mut self, access: Access, inst: &Inst, data: &[Value]) -> Vec<Value> {
        let (bytes, mask) = (access.width.bytes(), inst.args[0]);
        let [zero, first_end, end] =
            [0, bytes.min(4), bytes].map(|it| self.rewriter.constant(Type::I32, it.into()));
        let operands = BufferOperands {
            stride: zero,
            swizzle: zero,
            ..self.operands
        };
        let mut plain = Buffer {
            rewriter: self.rewriter,
            operands,
        };
        let (address, starts_inside, ends_inside) = (
            plain.address(),
            plain.contains(first_end),
            plain.contains(end),
        );

        let align = 1 << bytes.ilog2().min(4);
        let low_word = self.rewriter.emit(Op::Lo, Type::I32, &[address]);
        let skew = self
            .rewriter
            .with_constant(Op::And, low_word, (align - 1).into());
        let is_aligned = self.compare(IntCond::Eq, skew, zero);
        let is_whole = self.apply(Op::And, ends_inside, is_aligned);
        let is_broken = self.rewriter.apply(Op::Not, &[is_whole]);
        let is_broken = self.apply(Op::And, starts_inside, is_broken);
        let structure = self.apply(Op::Or, self.operands.stride, self.operands.swizzle);
        let has_structure = self.compare(IntCond::Ne, structure, zero);
        let is_rare = self.apply(Op::Or, has_structure, is_broken);
        let is_rare = self.apply(Op::And, mask, is_rare);
        let is_rare = self.rewriter.apply(Op::Unlikely, &[is_rare]);

        let has_none = self.rewriter.apply(Op::Not, &[has_structure]);
        let is_usual = self.apply(Op::And, has_none, is_whole);
        let usual_mask = self.apply(Op::And, mask, is_usual);
        let op = |access| {
            if inst.ty == Type::Void {
                Op::Store(access)
            } else {
                Op::Load(access)
            }
        };
        let aligned = op(Access {
            align: access.align.max(align),
            ..access
        });
        let whole = self
            .rewriter
            .emit(aligned, inst.ty, &[&[usual_mask, address], data].concat());
        let mut rare = inst.clone();
        rare.args[0] = is_rare;
        let general = self.access(op(access), &rare, data, false);
        if inst.ty == Type::Void {
            return general;
        }
        let word = |(index, general)| {
            let word = match inst.ty {
                Type::Words(_) => self.rewriter.emit(Op::Word(index), Type::I32, &[whole]),
                _ => whole,
            };
            let usual = self.rewriter.select(usual_mask, word, zero);
            self.rewriter.select(is_rare, general, usual)
        };
        (0..).zip(general).map(word).collect()
    }

    /// Gives the result of each part. An atomic is one part, whatever its width.
    fn access(&mut self, op: Op, inst: &Inst, data: &[Value], keeps_whole: bool) -> Vec<Value> {
        let whole_op = op;
        let narrowed = |access: Access| match access.width {
            Width::Words(count) => {
                let (width, align) = (Width::Words(1), access.align.min(4));
                (
                    Access {
                        width,
                        align,
                        ..access
                    },
                    count,
                )
            }
            _ => (access, 1),
        };
        let (op, ty, parts, bytes) = match op {
            Op::Load(access) => {
                let (part, count) = narrowed(access);
                (Op::Load(part), Type::I32, count, part.width.bytes())
            }
            Op::Store(access) => {
                let (part, count) = narrowed(access);
                (Op::Store(part), Type::Void, count, part.width.bytes())
            }
            _ => (op, inst.ty, 1, inst.ty.bits() / 8),
        };
        let address = self.address();
        let data_per_part = data.len() / usize::from(parts);
        let check = |index: u8| {
            let end = self
                .rewriter
                .constant(Type::I32, (u32::from(index + 1) * bytes).into());
            self.contains(end)
        };
        let checks = Vec::from_iter((0..parts).map(check));
        let all_inside = checks.last().copied().filter(|_| keeps_whole && parts > 1);
        let place = |(index, &is_inside): (u64, &Value)| {
            let is_alone = match all_inside {
                Some(all_inside) => {
                    let some_outside = self.rewriter.apply(Op::Not, &[all_inside]);
                    let straddles = self.apply(Op::And, is_inside, some_outside);
                    self.rewriter.apply(Op::Unlikely, &[straddles])
                }
                None => is_inside,
            };
            let mask = self.apply(Op::And, inst.args[0], is_alone);
            let address = self
                .rewriter
                .with_constant(Op::Add, address, index * u64::from(bytes));
            (is_alone, [mask, address])
        };
        // The last word is in range only if all are.
        let apart = &checks[..checks.len() - usize::from(all_inside.is_some())];
        let places = Vec::from_iter((0..).zip(apart).map(place));
        let access = |(index, (_, place)): (usize, &(_, [Value; 2]))| {
            let data = &data[index * data_per_part..][..data_per_part];
            self.rewriter.emit(op, ty, &[place, data].concat())
        };
        let results = Vec::from_iter(places.iter().enumerate().map(access));
        let whole = all_inside.map(|all_inside| {
            let mask = self.apply(Op::And, inst.args[0], all_inside);
            let args = [&[mask, address], data].concat();
            (all_inside, self.rewriter.emit(whole_op, inst.ty, &args))
        });
        if ty == Type::Void {
            return results;
        }
        let zero = self.rewriter.constant(ty, 0);
        let word = |index: u8| {
            let mut word = zero;
            if let Some((all_inside, whole)) = whole {
                let part = self.rewriter.emit(Op::Word(index), ty, &[whole]);
                word = self.rewriter.select(all_inside, part, word);
            }
            let alone = places.iter().zip(&results).nth(index.into());
            alone.map_or(word, |(&(is_alone, _), &it)| {
                self.rewriter.select(is_alone, it, word)
            })
        };
        (0..parts).map(word).collect()
    }

    fn address(&mut self) -> Value {
        let BufferOperands {
            index,
            stride,
            offset,
            ..
        } = self.operands;
        let linear = self.wide_multiply_add(index, stride, offset);
        let within = if self.rewriter.function.constant(index) == Some(0) {
            let skipped = self.other_records_before_offset();
            self.apply(Op::Add, linear, skipped)
        } else {
            let (is_swizzled, swizzled) = (self.is_swizzled(), self.swizzled());
            self.rewriter.select(is_swizzled, swizzled, linear)
        };
        let scalar_offset = self.widen(self.operands.scalar_offset);
        let start = self.apply(Op::Add, self.operands.base, scalar_offset);
        self.apply(Op::Add, start, within)
    }

    /// Groups of 8 to 64 records are interleaved, an element at a time.
    fn swizzled(&mut self) -> Value {
        let BufferOperands {
            index,
            stride,
            offset,
            ..
        } = self.operands;
        let (element, group) = self.swizzle_sizes();
        let (group_start, in_group) = self.round_down(index, group);
        let (element_start, in_element) = self.round_down(offset, element);
        let in_row = self.apply(Op::Mul, in_group, element);
        let in_row = self.apply(Op::Add, in_row, in_element);
        let in_group = self.wide_multiply_add(element_start, group, in_row);
        self.wide_multiply_add(group_start, stride, in_group)
    }

    /// What swizzling adds to the offset in record 0. The swizzle bits share a word with the address,
    /// and so are seldom constant; in this form the CPU still sees consecutive addresses.
    fn other_records_before_offset(&mut self) -> Value {
        let (is_swizzled, zero) = (self.is_swizzled(), self.rewriter.constant(Type::I32, 0));
        let is_swizzled = self.rewriter.apply(Op::Unlikely, &[is_swizzled]);
        let offset = self
            .rewriter
            .select(is_swizzled, self.operands.offset, zero);
        let (element, group) = self.swizzle_sizes();
        let (element_start, _) = self.round_down(offset, element);
        let others = self.rewriter.with_constant(Op::Sub, group, 1);
        self.wide_multiply_add(element_start, others, zero)
    }

    /// The bytes in an element, and the records in a group.
    fn swizzle_sizes(&mut self) -> (Value, Value) {
        let [two, eight] = [2, 8].map(|size| self.rewriter.constant(Type::I32, size));
        let index_stride = self.flag(flags::INDEX_STRIDE);
        (
            self.apply(Op::Shl, two, self.operands.swizzle),
            self.apply(Op::Shl, eight, index_stride),
        )
    }

    fn contains(&mut self, bytes: Value) -> Value {
        let BufferOperands {
            index,
            stride,
            offset,
            ..
        } = self.operands;
        let zero = self.rewriter.constant(Type::I32, 0);
        let is_raw = self.flag_is(flags::OOB_SELECT, flags::CHECK_RAW);
        let skipped = self
            .rewriter
            .select(is_raw, self.operands.scalar_offset, zero);
        let records = self.saturating_sub(self.operands.records, skipped);

        // A raw buffer counts bytes, unless it has swizzled records.
        let unswizzled = self.compare(IntCond::Eq, self.operands.swizzle, zero);
        let has_no_stride = self.compare(IntCond::Eq, stride, zero);
        let is_plain = self.apply(Op::Or, unswizzled, has_no_stride);
        let counts_bytes = self.apply(Op::And, is_raw, is_plain);
        let ignores_index = self.flag_is(flags::OOB_SELECT, flags::CHECK_NOT_EMPTY);
        let index = self.rewriter.select(ignores_index, zero, index);
        let has_record = self.compare(IntCond::LtU, index, records);
        let has_record = self.apply(Op::Or, counts_bytes, has_record);

        let limit = self.rewriter.select(counts_bytes, records, stride);
        let last_byte = self.rewriter.with_constant(Op::Sub, bytes, 1);
        let limit = self.saturating_sub(limit, last_byte);
        let fits = self.compare(IntCond::LtU, offset, limit);
        let checks_both = self.flag_is(flags::OOB_SELECT, flags::CHECK_INDEX_AND_OFFSET);
        let checks_offset = self.apply(Op::Or, is_raw, checks_both);
        let ignores_offset = self.rewriter.apply(Op::Not, &[checks_offset]);
        let fits = self.apply(Op::Or, fits, ignores_offset);

        let is_bound = self.is_bound();
        let has_record = self.apply(Op::And, is_bound, has_record);
        self.apply(Op::And, has_record, fits)
    }

    fn is_bound(&mut self) -> Value {
        let [format, adds_lane] = [flags::FORMAT, flags::ADD_TID_ENABLE].map(|it| self.flag(it));
        let either = self.apply(Op::Or, format, adds_lane);
        let is_described = self
            .rewriter
            .with_constant(Op::ICmp(IntCond::Ne), either, 0);
        let is_buffer = self.flag_is(flags::TYPE, 0);
        self.apply(Op::And, is_described, is_buffer)
    }

    fn is_swizzled(&mut self) -> Value {
        (self.rewriter).with_constant(Op::ICmp(IntCond::Ne), self.operands.swizzle, 0)
    }

    fn flag(&mut self, (offset, width): (u32, u32)) -> Value {
        let shifted = (self.rewriter).with_constant(Op::ShrU, self.operands.flags, offset.into());
        (self.rewriter).with_constant(Op::And, shifted, (1 << width) - 1)
    }

    fn flag_is(&mut self, field: (u32, u32), wanted: u32) -> Value {
        let flag = self.flag(field);
        (self.rewriter).with_constant(Op::ICmp(IntCond::Eq), flag, wanted.into())
    }

    /// A multiple of the power of two `unit`, and the remainder.
    fn round_down(&mut self, value: Value, unit: Value) -> (Value, Value) {
        let mask = self.rewriter.with_constant(Op::Sub, unit, 1);
        let kept = self.rewriter.apply(Op::Not, &[mask]);
        (
            self.apply(Op::And, value, kept),
            self.apply(Op::And, value, mask),
        )
    }

    fn saturating_sub(&mut self, value: Value, less: Value) -> Value {
        if self.rewriter.function.constant(less) == Some(0) {
            return value;
        }
        let floored = self.apply(Op::MaxU, value, less);
        self.apply(Op::Sub, floored, less)
    }

    fn wide_multiply_add(&mut self, a: Value, b: Value, addend: Value) -> Value {
        let [a, b, addend] = [a, b, addend].map(|value| self.widen(value));
        let product = self.apply(Op::Mul, a, b);
        self.apply(Op::Add, product, addend)
    }

    fn widen(&mut self, value: Value) -> Value {
        match self.rewriter.ty(value) {
            Type::I64 => value,
            _ => self.rewriter.emit(Op::ZeroExtend, Type::I64, &[value]),
        }
    }

    fn compare(&mut self, cond: IntCond, a: Value, b: Value) -> Value {
        self.rewriter.emit(Op::ICmp(cond), Type::Bool, &[a, b])
    }

    fn apply(&mut self, op: Op, a: Value, b: Value) -> Value {
        self.rewriter.apply(op, &[a, b])
    }
}
