//! Does in 32 bits the 64-bit arithmetic whose high word nobody reads. The compiler uses its wide
//! multiply-add for narrow sums too, with any leftover as the high word.

use crate::Context;
use crate::ir::{Function, Op, Type, Value};
use crate::rewrite::with_rule;

pub fn run(cx: &mut Context) {
    let function = cx.function();
    let wraps = |function: &Function, value: Value| {
        function[value].ty == Type::I64 && matches!(function[value].op, Op::Add | Op::Sub | Op::Mul)
    };
    let mut needs_all = vec![false; function.insts.len()];
    let values: Vec<Value> = function.values().collect();
    let phis = values
        .iter()
        .filter(|&&value| function[value].op == Op::Phi);
    for &user in phis.chain(values.iter().rev()) {
        let args = &function[user].args[..];
        let needed = match function[user].op {
            Op::Lo => &[],
            _ if needs_all[user.index()] => args,
            Op::Pack => &args[..1],
            Op::Hi => &[],
            _ if wraps(function, user) => &[],
            _ => args,
        };
        needed.iter().for_each(|arg| needs_all[arg.index()] = true);
    }
    with_rule(cx, |rewriter, value| {
        (wraps(rewriter.function, value) && !needs_all[value.index()]).then(|| {
            let lows =
                [0, 1].map(|index| rewriter.emit(Op::Lo, Type::I32, &[rewriter.arg(value, index)]));
            let narrow = rewriter.apply(rewriter.op(value), &lows);
            rewriter.emit(Op::ZeroExtend, Type::I64, &[narrow])
        })
    });
}
