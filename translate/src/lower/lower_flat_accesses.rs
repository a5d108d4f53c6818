//! Replaces each flat access by one for each space that its pointer could be in.

use crate::Context;
use crate::ir::{
    Access, Function, Input, Inst, IntCond, Op, PRIVATE_APERTURE, SHARED_APERTURE, Space, Type,
    Value,
};
use crate::rewrite::{Rewriter, with_rule};
use smallvec::SmallVec;

pub fn run(cx: &mut Context) {
    let function = cx.function();
    if !function.has(|op| op.space() == Some(Space::Flat)) {
        return;
    }
    let has_private = function.facts.private_size > 0 || function.facts.dynamic_stack;
    let apertures: Vec<(Space, u32)> = [
        (Space::Shared, SHARED_APERTURE),
        (Space::Private, PRIVATE_APERTURE),
    ]
    .into_iter()
    .filter(|&(space, aperture)| {
        (cx.is_exact() || knows(function, aperture)) && (space == Space::Shared || has_private)
    })
    .collect();
    // The parts of each wide load, with the lanes that each serves.
    let mut wide_loads = rustc_hash::FxHashMap::<Value, Parts>::default();
    with_rule(cx, |rewriter, value| {
        let inst = rewriter.function[value].clone();
        if matches!(inst.op, Op::Word(_)) {
            let parts = wide_loads.get(&inst.args[0])?.iter();
            let words = parts
                .map(|&(lanes, load)| (lanes, rewriter.emit(inst.op, inst.ty, &[load])))
                .collect();
            return merge(rewriter, words);
        }
        if inst.op.space() != Some(Space::Flat) {
            return None;
        }
        let parts = split(rewriter, &inst, &apertures);
        match inst.ty {
            Type::Void => Some(value),
            Type::Words(_) => {
                wide_loads.insert(value, parts);
                Some(value)
            }
            _ => merge(rewriter, parts),
        }
    });
}

type Parts = SmallVec<[(Value, Value); 3]>;

/// Whether the kernel can make a pointer into `aperture`. One is of use only within its own dispatch.
fn knows(function: &Function, aperture: u32) -> bool {
    let is_told = match aperture {
        SHARED_APERTURE => function.facts.knows_shared_aperture,
        _ => function.facts.knows_private_aperture,
    };
    is_told
        || function.has(|op| op == Op::Input(Input::QueueAddress))
        || (function.values()).any(|value| is_in_aperture(function, value, aperture))
}

/// Whether `value` is a constant pointer into or just beside `aperture`, or the high word of one.
pub fn is_in_aperture(function: &Function, value: Value, aperture: u32) -> bool {
    match (function[value].op, function[value].ty) {
        (Op::Const(bits), Type::I32 | Type::F32) => bits == u64::from(aperture),
        (Op::Const(bits), Type::I64 | Type::F64) => (bits >> 32).abs_diff(aperture.into()) <= 1,
        _ => false,
    }
}

/// Whether `pointer` is at a fixed place in memory that the launch provides.
fn is_global(rewriter: &Rewriter<'_>, pointer: Value) -> bool {
    let (base, _) = rewriter.function.split_offset(pointer);
    matches!(
        rewriter.op(base),
        Op::Input(Input::ImageBase | Input::KernargAddress | Input::DispatchAddress)
    )
}

fn split(rewriter: &mut Rewriter<'_>, inst: &Inst, apertures: &[(Space, u32)]) -> Parts {
    let (mut remaining, pointer) = (inst.args[0], inst.args[1]);
    let mut parts = Parts::new();
    let apertures = if is_global(rewriter, pointer) {
        &[]
    } else {
        apertures
    };
    for &(space, aperture) in apertures {
        let high = rewriter.emit(Op::Hi, Type::I32, &[pointer]);
        let is_inside = rewriter.with_constant(Op::ICmp(IntCond::Eq), high, aperture.into());
        let is_outside = rewriter.apply(Op::Not, &[is_inside]);
        let lanes = rewriter.apply(Op::And, &[inst.args[0], is_inside]);
        let offset = rewriter.emit(Op::Lo, Type::I32, &[pointer]);
        parts.push((is_inside, access(rewriter, inst, space, lanes, offset)));
        remaining = rewriter.apply(Op::And, &[remaining, is_outside]);
    }
    parts.push((
        remaining,
        access(rewriter, inst, Space::Global, remaining, pointer),
    ));
    parts
}

fn access(
    rewriter: &mut Rewriter<'_>,
    inst: &Inst,
    space: Space,
    lanes: Value,
    address: Value,
) -> Value {
    let op = match inst.op {
        Op::Load(access) => Op::Load(Access { space, ..access }),
        Op::Store(access) => Op::Store(Access { space, ..access }),
        // The hardware has no atomics on private memory, so no lane's pointer is in it.
        Op::Atomic(..) if space == Space::Private => return rewriter.emit(Op::Undef, inst.ty, &[]),
        Op::Atomic(_, op) => Op::Atomic(space, op),
        other => other,
    };
    let mut args = inst.args.clone();
    args[..2].copy_from_slice(&[lanes, address]);
    rewriter.emit(op, inst.ty, &args)
}

fn merge(rewriter: &mut Rewriter<'_>, mut parts: Parts) -> Option<Value> {
    let (_, global) = parts.pop()?;
    Some(parts.into_iter().fold(global, |others, (lanes, part)| {
        rewriter.select(lanes, part, others)
    }))
}
