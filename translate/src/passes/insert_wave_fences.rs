//! Keeps a wave in lockstep where its lanes may exchange data through a buffer.
//!
//! A wave's barrier, such as `__syncwarp`, compiles to no instruction, so it has to be inferred: from
//! two accesses to one buffer, of which one writes, at addresses that are not the lane's own place.

use crate::Context;
use crate::analysis::KnownBits;
use crate::analysis::hazards::{self, Effect, Footprint, Kind};
use crate::ir::{Block, FenceKind, Function, Input, Op, Space, Type, Value};

/// A set of the kernel's pointer arguments, and of the buffers below. Arguments whose offsets differ
/// by 488 share a bit.
type Buffers = u64;

/// Whatever a pointer of no known origin points to, such as one that was loaded.
const UNKNOWN: Buffers = 1 << 63;
const IMAGE: Buffers = 1 << 62;
/// What the runtime provides, and kernels only read.
const LAUNCH: Buffers = 1 << 61;

/// How far an address is followed back to a loop's counter.
const MAX_DEPTH: u32 = 8;

pub fn run(cx: &mut Context) {
    let (known, uniformity) = (cx.known_bits(), cx.active_uniformity());
    let function = cx.edit_instructions();
    let (buffers, homes) = (buffers(function), function.defining_blocks());
    let effect = |function: &Function, value: Value| {
        let inst = &function[value];
        if matches!(inst.op, Op::Barrier | Op::Fence(_)) {
            return Effect::Orders;
        }
        if inst.op.space() != Some(Space::Global) {
            return Effect::None;
        }
        let address = inst.args[1];
        let own_place = (!uniformity.is_uniform(address)).then_some(address);
        Effect::Access(Footprint {
            kind: match inst.op {
                Op::Load(_) => Kind::Load,
                Op::Store(_) if own_place.is_none() => Kind::UniformStore,
                Op::Store(_) => Kind::Store,
                _ => Kind::Atomic,
            },
            buffers: match buffers[address.index()] {
                0 => UNKNOWN,
                named => named,
            },
            bytes: (0, u64::MAX),
            own_place,
        })
    };
    // A grid-stride loop moves on by whole waves, so no lane comes to where another has been.
    let stays_own = |function: &Function, address: Value, header: Block| {
        let steps = Steps {
            function,
            known: &known,
            homes: &homes,
            header,
        };
        steps.trailing_zeros(address, MAX_DEPTH) >= function.facts.wave_size.ilog2()
    };
    hazards::separate(function, Op::Fence(FenceKind::Wave), effect, stays_own);
}

/// How values change from one iteration of a loop to the next.
struct Steps<'a> {
    function: &'a Function,
    known: &'a KnownBits,
    homes: &'a [Block],
    header: Block,
}

impl Steps<'_> {
    /// Of the step of the counter that `value` is computed from. Scaling it to bytes adds none.
    fn trailing_zeros(&self, value: Value, depth: u32) -> u32 {
        let (inst, home) = (&self.function[value], self.homes[value.index()]);
        let of_operand = |&arg: &Value| self.trailing_zeros(arg, depth - 1);
        match inst.op {
            _ if home < self.header => u64::BITS,
            _ if depth == 0 => 0,
            Op::Phi => {
                let edges = self.function[home].preds.iter().zip(&inst.args);
                let step = |(&pred, &next): (&Block, &Value)| {
                    if pred < home {
                        return of_operand(&next);
                    }
                    let step = self.function.partner(next, Op::Add, |it| it == value);
                    step.map_or(0, |step| self.known.of(step).trailing_zeros())
                };
                edges.map(step).min().unwrap_or(0)
            }
            Op::Add | Op::Sub | Op::Mul | Op::Shl | Op::ZeroExtend | Op::SignExtend | Op::Pack => {
                inst.args.iter().map(of_operand).min().unwrap_or(0)
            }
            _ => 0,
        }
    }
}

/// The buffers that each value may point into.
fn buffers(function: &Function) -> Vec<Buffers> {
    let mut buffers = vec![0; function.insts.len()];
    for value in function.values() {
        let inst = &function[value];
        buffers[value.index()] = match (inst.op, inst.ty) {
            (Op::Pack, _) => match function[inst.args[0]].op {
                Op::Argument(offset) => 1 << (offset / 8 % LAUNCH.ilog2()),
                _ => 0,
            },
            (Op::Input(Input::ImageBase), _) => IMAGE,
            (Op::Input(_), Type::I64) => LAUNCH,
            (Op::Add | Op::Phi | Op::Select, Type::I64) => {
                (inst.args.iter()).fold(0, |all, arg| all | buffers[arg.index()])
            }
            _ => 0,
        };
    }
    buffers
}
