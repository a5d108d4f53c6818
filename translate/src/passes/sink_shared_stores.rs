//! Moves stores to shared memory below the matrix products that follow them.
//!
//! A GEMM stores the tile that it has just asked global memory for. AMD's GPUs hide the wait with
//! more waves than another GPU has registers for, so there the products must hide it.

use crate::Context;
use crate::ir::{FenceKind, Op, Space};

/// The wave's fences go with the stores that they order.
fn is_movable(op: Op) -> bool {
    match op {
        Op::Store(access) => access.space == Space::Shared && !access.coherent,
        _ => op == Op::Fence(FenceKind::Wave),
    }
}

pub fn run(cx: &mut Context) {
    let function = cx.edit_instructions();
    for block in function.block_ids() {
        let (mut body, mut stores) = (Vec::new(), Vec::new());
        // Where the stores go: after the last product since the first of them, if there is one.
        let mut place = 0;
        for &value in &function[block].body {
            match function[value].op {
                op if is_movable(op) => {
                    stores.push(value);
                    place = body.len();
                }
                op => {
                    if !op.is_pure() {
                        body.splice(place..place, stores.drain(..));
                    }
                    body.push(value);
                    if matches!(op, Op::Matrix(_)) {
                        place = body.len();
                    }
                }
            }
        }
        body.splice(place..place, stores);
        function[block].body = body;
    }
}
