//! Branches and loops within one instruction.

use super::Wave;
use super::expr::{Expr, Values};
use crate::ir::{Block, Op, Terminator, Type};

impl<'a> Wave<'a> {
    /// Runs one of two pieces of code, by a uniform condition.
    pub(super) fn if_else(
        &self,
        cond: Expr<'a>,
        then: impl FnOnce() -> Values<'a>,
        otherwise: impl FnOnce() -> Values<'a>,
    ) -> Values<'a> {
        match cond.constant() {
            Some(0) => return otherwise(),
            Some(_) => return then(),
            None => {}
        }
        let ir = self.ir;
        let [then_block, otherwise_block, join] = [(); 3].map(|()| ir.new_block());
        ir.branch(cond, then_block, otherwise_block);
        self.enter(then_block);
        let values = then();
        let results = Vec::from_iter(values.iter().map(|value| ir.variable(value.ty())));
        let leave = |values: Values<'a>| {
            for (&result, value) in results.iter().zip(values) {
                ir.set(result, value);
            }
            ir.terminate(Terminator::Jump(join));
        };
        leave(values);
        self.enter(otherwise_block);
        leave(otherwise());
        self.enter(join);
        results.into_iter().map(|result| ir.get(result)).collect()
    }

    /// Runs `body` until it leaves no lane waiting.
    pub(super) fn do_while(&self, body: impl FnOnce() -> Expr<'a>) {
        let (again, done) = (self.ir.new_block(), self.ir.new_block());
        self.ir.terminate(Terminator::Jump(again));
        self.enter(again);
        self.ir.branch(body().unary(Op::Any), again, done);
        self.enter(done);
    }

    fn enter(&self, block: Block) {
        self.ir.switch_to(block);
        self.exec.get().to(Op::Exec, Type::Void);
    }
}
