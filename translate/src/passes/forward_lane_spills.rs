//! Forwards scalars that the compiler spilled into the lanes of a vector register.

use crate::Context;
use crate::analysis::tainted;
use crate::ir::edit::{Insertions, Replacements};
use crate::ir::{Function, Op, Type, Value};
use rustc_hash::FxHashMap;

pub fn run(cx: &mut Context) {
    if !cx.function().has(|op| op == Op::WriteLane) {
        return;
    }
    let function = cx.edit_instructions();
    let holds_spills = tainted(
        function,
        |value| function[value].op == Op::WriteLane,
        |value| function[value].op == Op::Phi,
    );
    let reloads: Vec<Value> = function
        .values()
        .filter(|&value| {
            function[value].op == Op::ReadLane && holds_spills[function[value].args[0].index()]
        })
        .collect();
    let mut spills = Spills {
        insertions: Insertions::new(function),
        function,
        holds_spills,
        slots: FxHashMap::default(),
        incomplete: Vec::new(),
    };
    let mut replacements = Replacements::default();
    for reload in reloads {
        let [register, lane] = [0, 1].map(|index| spills.function[reload].args[index]);
        if let Some(lane) = spills.lane(lane) {
            replacements.insert(reload, spills.slot(register, lane));
        }
    }
    while let Some((register, lane, phi)) = spills.incomplete.pop() {
        let args = spills.function[register].args.clone();
        spills.function[phi].args = args.into_iter().map(|arg| spills.slot(arg, lane)).collect();
    }
    spills.insertions.apply(function);
    replacements.apply(function);
}

struct Spills<'a> {
    function: &'a mut Function,
    insertions: Insertions,
    holds_spills: Vec<bool>,
    slots: FxHashMap<(Value, u64), Value>,
    incomplete: Vec<(Value, u64, Value)>,
}

impl Spills<'_> {
    fn lane(&self, lane: Value) -> Option<u64> {
        Some(self.function.constant(lane)? % u64::from(self.function.facts.wave_size))
    }

    /// The scalar in one lane of `register`.
    fn slot(&mut self, mut register: Value, lane: u64) -> Value {
        while self.function[register].op == Op::WriteLane
            && let Some(written) = self.lane(self.function[register].args[2])
        {
            if written == lane {
                return self.function[register].args[1];
            }
            register = self.function[register].args[0];
        }
        if let Some(&slot) = self.slots.get(&(register, lane)) {
            return slot;
        }
        let slot = if self.function[register].op == Op::Phi && self.holds_spills[register.index()] {
            let phi = self
                .insertions
                .beside(self.function, register, Op::Phi, Type::I32, &[]);
            self.incomplete.push((register, lane, phi));
            phi
        } else {
            let index = self
                .insertions
                .leaf(self.function, Op::Const(lane), Type::I32);
            self.insertions.beside(
                self.function,
                register,
                Op::ReadLane,
                Type::I32,
                &[register, index],
            )
        };
        self.slots.insert((register, lane), slot);
        slot
    }
}
