//! Which bits of a lane's number each value can depend on. Lanes that differ only in others are equal.

use super::shape::{Shape, Shapes};
use crate::ir::{Function, Op, Space, Value};

/// By the value's index.
pub(super) fn lane_dependence(function: &Function, shapes: &Shapes, lanes: usize) -> Vec<u8> {
    let all = (lanes - 1) as u8;
    let mut bits = vec![0; function.insts.len()];
    let infer = |bits: &[u8], value: Value| {
        let inst = &function[value];
        let of_operands = match inst.op {
            Op::Load(access) if access.space == Space::Private || access.coherent => all,
            op if op.is_cross_lane() || op.has_effect() || matches!(op, Op::Input(_)) => all,
            _ => (inst.args.iter()).fold(0, |sum, arg| sum | bits[arg.index()]),
        };
        match &shapes[value] {
            Shape::Uniform => 0,
            Shape::Linear(linear) if linear.root.is_none() => {
                let matters = |&bit: &usize| {
                    let differs = |lane: usize| linear.offsets[lane] != linear.offsets[lane ^ bit];
                    bit >= linear.part_length() || (0..lanes).any(differs)
                };
                let of_shape: usize = (0..lanes.ilog2()).map(|it| 1 << it).filter(matters).sum();
                of_operands & of_shape as u8
            }
            _ => of_operands,
        }
    };
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for value in function.values() {
            let new = infer(&bits, value);
            has_changed |= std::mem::replace(&mut bits[value.index()], new) != new;
        }
    }
    bits
}
