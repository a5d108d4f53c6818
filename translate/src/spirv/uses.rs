//! How each value is used, which decides whether and how it is emitted.

use crate::ir::{Block, Function, Op, Space, Terminator, Value};
use crate::simt::inputs::packet_bytes;
use crate::simt::structure::Node;
use std::ops::Range;

#[derive(Clone, Copy, Default)]
pub(super) struct Uses {
    pub is_live: bool,
    /// It is used where the structured code of its block may not dominate, so it needs a variable.
    pub escapes: bool,
    /// Something other than floating-point arithmetic uses it.
    pub bits_matter: bool,
}

/// The uses of each value, by [`Value::index`].
pub(super) fn find_uses(function: &Function, nodes: &[Node]) -> Vec<Uses> {
    let mut scopes = vec![0..0; function.blocks.len()];
    number(nodes, &mut scopes, &mut 0);
    let homes = function.defining_blocks();
    let mut uses = vec![Uses::default(); function.insts.len()];
    // Each entry is a value, the block that uses it, and whether that use is arithmetic.
    let mut work: Vec<(Value, Block, bool)> = Vec::new();
    for block in function.block_ids() {
        let effects = function[block]
            .body
            .iter()
            .filter(|&&value| function[value].op.has_effect());
        work.extend(effects.map(|&value| (value, block, false)));
        if let Terminator::Branch { cond, .. } = function[block].terminator {
            work.push((cond, block, false));
        }
    }
    while let Some((value, user, is_arithmetic)) = work.pop() {
        let (inst, home, entry) = (
            &function[value],
            homes[value.index()],
            &mut uses[value.index()],
        );
        entry.escapes |= !scopes[home.index()].contains(&scopes[user.index()].start);
        entry.bits_matter |= !is_arithmetic;
        if std::mem::replace(&mut entry.is_live, true) || packet_bytes(function, value).is_some() {
            continue;
        }
        if inst.op == Op::Phi {
            work.extend(
                inst.args
                    .iter()
                    .zip(&function[home].preds)
                    .map(|(&arg, &pred)| (arg, pred, false)),
            );
            continue;
        }
        let is_arithmetic = !matches!(inst.op, Op::Bitcast | Op::Select | Op::FNeg | Op::FAbs);
        work.extend(inst.args.iter().map(|&arg| (arg, home, is_arithmetic)));
        if matches!(inst.op.space(), Some(Space::Shared | Space::Private)) {
            work.push((function.split_offset(inst.args[1]).0, home, false));
        }
    }
    uses
}

/// Numbers blocks in the order of `nodes`. A block's scope runs to the end of its sequence.
fn number(nodes: &[Node], scopes: &mut [Range<u32>], next: &mut u32) {
    for node in nodes {
        match node {
            Node::Block(block) => {
                scopes[block.index()].start = *next;
                *next += 1;
            }
            Node::If {
                then, otherwise, ..
            } => {
                number(then, scopes, next);
                number(otherwise, scopes, next);
            }
            Node::Loop { body, .. } => number(body, scopes, next),
            Node::Choose(_) | Node::Set { .. } => {}
        }
    }
    for node in nodes {
        if let Node::Block(block) = node {
            scopes[block.index()].end = *next;
        }
    }
}
