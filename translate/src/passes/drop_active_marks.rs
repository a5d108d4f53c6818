//! Has each read of a vector register take the whole register, where nothing is optimised.

use crate::Context;
use crate::ir::Op;
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    with_rule(cx, |rewriter, value| {
        (rewriter.operands(value, Op::Active)).map(|[_, register]| register)
    });
}
