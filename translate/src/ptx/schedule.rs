//! Keeps `ptxas` near the order that AMD's compiler chose, where registers are scarce.
//!
//! In a long block of arithmetic it issues every load first, and then spills what they fetched. It
//! moves little across a branch, even one that is never taken.

use rustc_hash::FxHashSet;

use super::writer::{Class, Operand, Writer, ZERO, put};
use crate::Context;
use crate::ir::{Op, Value};

/// With fewer registers than this in a thread, there is room for what `ptxas` hoists.
const SCARCE_REGISTERS: u32 = 160;
/// About how many instructions lie between two boundaries.
const SPACING: u32 = 160;

pub(super) struct Boundaries {
    /// The instructions that have one before them.
    places: FxHashSet<Value>,
    /// False, but not to the compiler's knowledge.
    never: Option<Operand>,
}

impl Boundaries {
    pub fn new(w: &Writer, cx: &Context, registers: u32, parts: u32) -> Self {
        let (function, loops) = (cx.function(), cx.loops());
        let mut places = FxHashSet::default();
        for block in function.block_ids() {
            let body = &function[block].body;
            if registers <= SCARCE_REGISTERS || !loops.is_in_loop(block) {
                continue;
            }
            // Products are scheduled well among their loads, so long as none sinks below a barrier.
            let has_products = body
                .iter()
                .any(|&it| matches!(function[it].op, Op::Matrix(_)));
            let mut distance = 0;
            for &value in body {
                match function[value].op {
                    Op::Barrier if has_products => _ = places.insert(value),
                    Op::Load(_) if !has_products && distance >= SPACING => {
                        places.insert(value);
                        distance = 0;
                    }
                    Op::Word(_) | Op::Bitcast => {}
                    _ => distance += parts,
                }
            }
        }
        let never =
            (!places.is_empty()).then(|| w.test("eq.b32", w.copy(Class::B32, "%nctaid.x"), ZERO));
        Boundaries { places, never }
    }

    pub fn emit_before(&self, w: &Writer, value: Value) {
        if let Some(never) = self.never.filter(|_| self.places.contains(&value)) {
            put!(w, "@{never} exit");
        }
    }
}
