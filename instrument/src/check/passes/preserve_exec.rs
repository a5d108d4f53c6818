//! Keeps EXEC alive through the optimiser at each barrier and scalar load, as a marker probe.
//!
//! Those instructions ignore EXEC, but it says which of the source's threads executed them.

use ironstone_translate::ir::{Function, Op, Type};

use crate::check::site::{Event, Site};

pub(super) fn run(function: &mut Function) {
    for block in function.block_ids() {
        let mut exec = None;
        for value in std::mem::take(&mut function[block].body) {
            let (inst, origin) = (&function[value], function[value].origin);
            let is_scalar = match inst.op {
                Op::Load(_) => function.constant(inst.args[0]) == Some(1),
                op => op == Op::Barrier,
            };
            if inst.op == Op::Exec {
                exec = Some(inst.args[0]);
            } else if is_scalar && let Some(exec) = exec {
                let op = Op::Probe(Site::new(origin, Event::ExecMarker).into());
                let exec_marker = function.create(op, Type::Void, &[exec], origin);
                function[block].body.push(exec_marker);
            }
            function[block].body.push(value);
        }
    }
}
