//! Attributes the instructions of library functions to the call in the user's code.
//!
//! Unoptimised code calls `__syncthreads` and `atomicAdd`, and a report that names the header is
//! of no use.

use ironstone_code_object::CodeObject;
use ironstone_translate::analysis::Cfg;
use ironstone_translate::ir::Function;
use rustc_hash::FxHashMap;

use crate::debug_info::Lines;

pub(crate) fn run(function: &mut Function, object: &CodeObject) {
    let Some(lines) = Lines::of(object.bytes()) else {
        return;
    };
    let mut known = FxHashMap::default();
    let mut is_user_code = |origin: u32| {
        let start = object.function_at(origin.into())?.address;
        Some(
            *known
                .entry(start)
                .or_insert_with(|| lines.is_user_code(start)),
        )
    };
    let cfg = Cfg::new(function);
    let mut latest_on_exit = vec![None; function.blocks.len()];
    for block in cfg.preorder() {
        let mut latest = latest_on_exit[cfg.idom(block).index()];
        for value in function[block].body.clone() {
            let origin = &mut function[value].origin;
            match is_user_code(*origin) {
                Some(true) => latest = Some(*origin),
                Some(false) => *origin = latest.unwrap_or(*origin),
                None => {}
            }
        }
        latest_on_exit[block.index()] = latest;
    }
}
