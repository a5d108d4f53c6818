//! Folds flushes of denormals into the `.ftz` forms of the instructions on either side.

use super::uses::Uses;
use crate::analysis::Magnitudes;
use crate::ir::{Function, Op, Type, Value};

pub(super) struct Flushes {
    /// By value: an operation that takes `.ftz`, or an [`Op::Flush`] that such operations do.
    folded: Vec<bool>,
}

impl Flushes {
    pub fn new(function: &Function, uses: &Uses, magnitudes: &Magnitudes) -> Self {
        let is_normal = |value: &Value| !magnitudes.may_be_denormal(function, *value);
        let is_flush = |value: &Value| function[*value].op == Op::Flush;
        let mut folded = vec![false; function.insts.len()];
        for value in function.values() {
            let inst = &function[value];
            folded[value.index()] = has_flushing_form(inst.op)
                && function[inst.args[0]].ty == Type::F32
                && inst.args.iter().all(is_normal)
                && (is_normal(&value) || uses.users(value).iter().all(is_flush));
        }
        let takes_ftz = folded.clone();
        for flush in function.values().filter(is_flush) {
            folded[flush.index()] = takes_ftz[function[flush].args[0].index()]
                || only_flushers_read(function, uses, &takes_ftz, flush);
        }
        Flushes { folded }
    }

    pub fn is_folded(&self, value: Value) -> bool {
        self.folded[value.index()]
    }
}

fn only_flushers_read(function: &Function, uses: &Uses, takes_ftz: &[bool], value: Value) -> bool {
    uses.users(value)
        .iter()
        .all(|&user| match function[user].op {
            Op::FNeg | Op::FAbs => only_flushers_read(function, uses, takes_ftz, user),
            _ => takes_ftz[user.index()],
        })
}

/// The sine and the logarithm are sequences, which look at their operand's bits.
fn has_flushing_form(op: Op) -> bool {
    use crate::ir::Approx::{Exp2, Rcp, Rsq, Sqrt};
    matches!(
        op,
        Op::FAdd
            | Op::FSub
            | Op::FMul
            | Op::FDiv
            | Op::Fma
            | Op::Sqrt
            | Op::FMin
            | Op::FMax
            | Op::FCmp(_)
            | Op::Approx(Rcp | Rsq | Sqrt | Exp2)
    )
}
