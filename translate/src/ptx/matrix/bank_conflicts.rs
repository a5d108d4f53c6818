//! Estimates how long shared memory takes to serve a loop's factors, for a placement of lanes.
//!
//! AMD's tiles are laid out for its own lanes, and some of NVIDIA's arrangements suit them better than others.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};

use super::gather::Origins;
use super::plan::Plan;
use crate::Context;
use crate::ir::{Block, Factor, Matrix, Op, Value};
use crate::ptx::WARP_SIZE;
use crate::ptx::lane_order::LanePlacement;

const BANKS: u32 = 32;
const WIDEST: u32 = 16;

/// The distinct factors of the block that has the most products in the deepest loop.
pub(super) fn hottest_factors(cx: &Context) -> Vec<(Matrix, Factor, &[Value])> {
    let (function, loops) = (cx.function(), cx.loops());
    let products = |block: Block| {
        function[block]
            .body
            .iter()
            .filter_map(|&it| match function[it].op {
                Op::Matrix(matrix) => Some((matrix, matrix.split(&function[it].args))),
                _ => None,
            })
    };
    let blocks = function
        .block_ids()
        .filter(|&it| products(it).next().is_some());
    let hottest = blocks.max_by_key(|&it| (loops.around(it).count(), products(it).count()));
    let factors = (hottest.into_iter().flat_map(products)).flat_map(|(matrix, operands)| {
        [Factor::A, Factor::B].map(|it| (matrix, it, operands.factor(it)))
    });
    let mut seen = FxHashSet::default();
    Vec::from_iter(factors.filter(|&it| seen.insert(it)))
}

pub(super) fn cycles(
    cx: &Context,
    origins: &Origins,
    factors: &[(Matrix, Factor, &[Value])],
    placement: LanePlacement,
) -> usize {
    // By the base and the threads' offsets from the first thread's: the bytes that this one loads.
    let mut patterns = FxHashMap::<(Value, Vec<u32>), BTreeSet<u32>>::default();
    for &(matrix, factor, words) in factors {
        for (gather, candidates) in Plan::new(matrix, placement).gathers(factor, words) {
            for (base, bytes, addresses) in origins.addresses(cx.function(), &gather, &candidates) {
                let of_warp = Vec::from_iter(
                    (0..WARP_SIZE).map(|it| addresses[placement.order.lane(it) as usize]),
                );
                let pattern = Vec::from_iter(of_warp.iter().map(|it| it.wrapping_sub(of_warp[0])));
                patterns
                    .entry((base, pattern))
                    .or_default()
                    .extend((0..bytes).map(|it| of_warp[0].wrapping_add(it)));
            }
        }
    }
    let cycles_of = |((_, pattern), bytes): (&(Value, Vec<u32>), &BTreeSet<u32>)| {
        // Neighbouring loads will be widened, as far as all threads' addresses are aligned.
        let widest = 1
            << pattern
                .iter()
                .fold(WIDEST, |all, it| all | it)
                .trailing_zeros();
        let bytes = Vec::from_iter(bytes.iter().copied());
        let loads = bytes.chunk_by(|a, b| a / widest == b / widest);
        loads
            .map(|it| cycles_of_load(pattern, it[0], it.len().next_power_of_two() as u32))
            .sum::<usize>()
    };
    patterns.iter().map(cycles_of).sum()
}

/// The threads are served 128 bytes at a time, and a bank gives one word in each cycle.
fn cycles_of_load(pattern: &[u32], start: u32, bytes: u32) -> usize {
    let cycles = |threads: &[u32]| {
        let words = BTreeSet::from_iter(threads.iter().map(|it| it.wrapping_add(start) / 4));
        (0..BANKS)
            .map(|bank| words.iter().filter(|&it| it % BANKS == bank).count())
            .max()
    };
    pattern
        .chunks((BANKS / bytes.div_ceil(4)) as usize)
        .filter_map(cycles)
        .sum()
}
