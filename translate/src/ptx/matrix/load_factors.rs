//! Loads a product's factors from shared memory straight into the registers that `mma.sync` reads.

use std::collections::BTreeSet;

use super::gather::{Gatherer, Origins};
use super::plan::Plan;
use crate::Context;
use crate::ir::{Factor, Function, Matrix, MatrixForm, Op, Value};
use crate::ptx::lane_order::LanePlacement;

const FACTORS: [Factor; 2] = [Factor::A, Factor::B];

fn products(function: &Function) -> impl Iterator<Item = (Value, Matrix)> {
    function
        .values()
        .filter_map(|value| match function[value].op {
            Op::Matrix(matrix) => Some((value, matrix)),
            _ => None,
        })
}

/// Whether at least half of all factors can be loaded so.
pub(in crate::ptx) fn are_mostly_loaded(cx: &Context, placement: LanePlacement) -> bool {
    let (function, origins) = (cx.function(), Origins::new(cx));
    let mut balance = 0;
    for (product, matrix) in products(function) {
        let plan = Plan::new(matrix, placement);
        for factor in FACTORS {
            let words = matrix.split(&function[product].args).factor(factor);
            let is_loaded = (plan.gathers(factor, words).iter())
                .all(|(_, it)| origins.are_loaded(function, it));
            balance += if is_loaded { 1 } else { -1 };
        }
    }
    balance >= 0
}

/// Other factors are left to the generator's shuffles, but those cannot cross a split wave.
pub(in crate::ptx) fn run(cx: &mut Context, placement: LanePlacement) {
    let all = Vec::from_iter(products(cx.function()));
    // Something for shuffles to follow.
    let places = BTreeSet::from_iter(all.iter().map(|it| it.0));
    cx.edit_instructions().insert_before(&places, Op::Undef);
    let bodies = cx
        .function()
        .blocks
        .iter()
        .flat_map(|it| it.body.windows(2));
    let anchors = Vec::from_iter(bodies.filter(|it| places.contains(&it[1])).map(|it| it[0]));

    let origins = Origins::new(cx);
    let mut gatherer = Gatherer::new(cx.edit_instructions(), &origins);
    for ((product, matrix), anchor) in all.into_iter().zip(anchors) {
        let (plan, args) = (
            Plan::new(matrix, placement),
            gatherer.function[product].args.clone(),
        );
        if !plan.moves_factors() {
            continue;
        }
        let operands = matrix.split(&args);
        let [a, b] = FACTORS.map(|factor| {
            let gathers = plan.gathers(factor, operands.factor(factor));
            let is_loaded = gathers
                .iter()
                .all(|(_, it)| origins.are_loaded(gatherer.function, it));
            let words = gathers
                .iter()
                .filter_map(|(gather, candidates)| match is_loaded {
                    true => Some(gatherer.reload(gather, candidates)),
                    false => {
                        (placement.is_split).then(|| gatherer.shuffle(gather, candidates, anchor))
                    }
                });
            Vec::from_iter(words)
        });
        let form = MatrixForm::Arranged([a.len() as u8, b.len() as u8]);
        let [a, b] = [(&a, operands.a), (&b, operands.b)]
            .map(|(new, old)| if new.is_empty() { old } else { new });
        let inst = &mut gatherer.function[product];
        (inst.op, inst.args) = (
            Op::Matrix(Matrix { form, ..matrix }),
            [a, b, operands.c].concat().into(),
        );
    }
    gatherer.finish();
}
