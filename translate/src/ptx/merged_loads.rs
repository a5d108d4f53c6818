//! One wide load for the words of a buffer access, each of which has a range check of its own.

use super::emit::Emitter;
use super::writer::{Class, Operand, Operands};
use crate::ir::{Access, Op, Space, Value, Width};
use crate::simt::inputs::packet_bytes;

impl Emitter<'_> {
    /// How many of the first `values` load consecutive words of global memory: 0, 2 or 4.
    pub fn mergeable_loads(&self, values: &[Value]) -> usize {
        let place = |value: Value| {
            let inst = &self.function[value];
            let is_word = matches!(
                inst.op,
                Op::Load(Access {
                    space: Space::Global,
                    width: Width::Words(1),
                    coherent: false,
                    ..
                })
            );
            let is_plain = || {
                packet_bytes(self.function, value).is_none()
                    && !self.parameters.is_address(inst.args[1])
                    && self.part_count(value) == self.lanes.parts
            };
            (is_word && is_plain()).then(|| (inst.origin, self.function.split_offset(inst.args[1])))
        };
        let Some((origin, (base, start))) = place(values[0]) else {
            return 0;
        };
        let follows = |&(words, &value): &(u64, &Value)| {
            place(value) == Some((origin, (base, start.wrapping_add(4 * words))))
        };
        match (0..4).zip(values).take_while(follows).count() {
            1 => 0,
            3 => 2,
            count => count,
        }
    }

    /// One part of each of `loads`. A lane that wants only some, or is misaligned, takes them one by one.
    pub fn merged_loads(&self, loads: &[Value], part: u32) -> Operands {
        let (w, bytes) = (self.writer, 4 * loads.len() as u32);
        let places = Vec::from_iter(
            loads
                .iter()
                .map(|&load| self.place(load, Space::Global, 1, part)),
        );
        let guards = || places.iter().map(|place| place.guard);
        let all = guards()
            .reduce(|a, b| w.and(a, b))
            .unwrap_or(places[0].guard);
        let any = guards()
            .reduce(|a, b| w.or(a, b))
            .unwrap_or(places[0].guard);
        let is_wide = match places[0].align < bytes {
            true => w.and(all, w.not(w.has_bits(self.low_word(places[0]), bytes - 1))),
            false => all,
        };
        let results: Operands = loads.iter().map(|_| w.register(Class::B32)).collect();
        let keep = |words: &[Operand]| {
            (results.iter().zip(words)).for_each(|(&result, &word)| w.assign(result, word))
        };
        w.branch(
            w.and(any, w.not(is_wide)),
            || {
                keep(&Vec::from_iter(
                    places.iter().flat_map(|&place| self.load_at(place, 4)),
                ))
            },
            || keep(&self.load_at(places[0].assuming(all, bytes), bytes)),
        );
        results
    }

    /// Whether the `Select` only clears the lanes that a load left out, which are zero already.
    pub fn clears_unloaded_lanes(&self, select: Value) -> bool {
        let function = self.function;
        let [cond, mut loaded, other] = function[select].args[..] else {
            return false;
        };
        if function[loaded].op == Op::Bitcast {
            loaded = function[loaded].args[0];
        }
        let is_masked = |mask: Value| {
            mask == cond || function[mask].op == Op::And && function[mask].args.contains(&cond)
        };
        function.constant(other) == Some(0)
            && matches!(function[loaded].op, Op::Load(access) if access.space == Space::Global)
            && packet_bytes(function, loaded).is_none()
            && is_masked(function[loaded].args[0])
    }
}
