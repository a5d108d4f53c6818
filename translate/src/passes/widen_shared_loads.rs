//! Joins narrow loads from shared memory that lie within one aligned wide one.
//!
//! A GPU's shared memory takes about as long for a short as for four words.

use std::collections::BTreeMap;

use crate::Context;
use crate::ir::{Access, Function, Op, Space, Type, Value, Width};
use crate::rewrite::with_rule;
use rustc_hash::FxHashMap;

const WIDEST: u32 = 16;

/// An aligned stretch of memory that one load can fetch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Window {
    /// Counts the blocks, and the instructions after which shared memory may have changed.
    stretch: u32,
    mask: Value,
    base: Value,
    start: u32,
    bytes: u32,
}

pub fn run(cx: &mut Context) {
    let (function, known) = (cx.function(), cx.known_bits());
    let mut candidates = BTreeMap::<Window, Vec<Value>>::new();
    let mut stretch = 0;
    for data in &function.blocks {
        stretch += 1;
        for &value in &data.body {
            let inst = &function[value];
            stretch += u32::from(inst.op.may_change(Space::Shared));
            if let Op::Load(access) = inst.op
                && (access.space, access.coherent, inst.ty) == (Space::Shared, false, Type::I32)
                && let (base, offset) = function.split_offset(inst.args[1])
                && let bytes @ 4.. = 1 << known.of(base).trailing_zeros().min(WIDEST.ilog2())
                && (offset as u32).is_multiple_of(access.width.bytes())
            {
                let (mask, start) = (inst.args[0], offset as u32 / bytes * bytes);
                let window = Window {
                    stretch,
                    mask,
                    base,
                    start,
                    bytes,
                };
                candidates.entry(window).or_default().push(value);
            }
        }
    }
    let mut windows = FxHashMap::default();
    for (window, loads) in candidates {
        choose(function, window, &loads, &mut windows);
    }
    if windows.is_empty() {
        return;
    }

    let mut wide_loads = FxHashMap::default();
    with_rule(cx, |rewriter, value| {
        let &(window, within) = windows.get(&value)?;
        let inst = rewriter.function[value].clone();
        let width = Width::Words((window.bytes / 4) as u8);
        let wide = *wide_loads.entry(window).or_insert_with(|| {
            let address = rewriter.with_constant(Op::Sub, inst.args[1], within.into());
            let access = Access {
                space: Space::Shared,
                width,
                align: window.bytes as u8,
                coherent: false,
            };
            rewriter.emit(Op::Load(access), width.ty(), &[inst.args[0], address])
        });
        let word = match width.ty() {
            Type::I32 => wide,
            _ => rewriter.emit(Op::Word((within / 4) as u8), Type::I32, &[wide]),
        };
        let shifted = rewriter.with_constant(Op::ShrU, word, (within % 4 * 8).into());
        Some(rewriter.with_constant(Op::And, shifted, (1 << (8 * inst.bytes_moved())) - 1))
    });
}

/// Gives each load its window and its place there, if most of that window is wanted. Otherwise it
/// tries each half.
fn choose(
    function: &Function,
    window: Window,
    loads: &[Value],
    windows: &mut FxHashMap<Value, (Window, u32)>,
) {
    let place = |&load: &Value| {
        let within =
            (function.split_offset(function[load].args[1]).1 as u32).wrapping_sub(window.start);
        (within < window.bytes).then_some((load, within))
    };
    let places = Vec::from_iter(loads.iter().filter_map(place));
    let bytes_of =
        |&(load, within): &(Value, u32)| ((1 << function[load].bytes_moved()) - 1) << within;
    let wanted = places.iter().map(bytes_of).fold(0_u32, |all, it| all | it);
    if places.len() > 1 && 2 * wanted.count_ones() > window.bytes {
        windows.extend(
            places
                .iter()
                .map(|&(load, within)| (load, (window, within))),
        );
    } else if let bytes @ 4.. = window.bytes / 2 {
        for start in [window.start, window.start + bytes] {
            choose(
                function,
                Window {
                    start,
                    bytes,
                    ..window
                },
                loads,
                windows,
            );
        }
    }
}
