//! Atomic operations. Only global memory needs the host's atomics: one thread runs a workgroup.

use super::arithmetic::{extreme, pack};
use super::emit::Emitter;
use super::llvm::{I1, I32, I64, Operand, PTR, Ty, Writer};
use super::memory::Move;
use super::scatter::pointer_at;
use super::values::Form;
use crate::ir::{Access, AtomicOp, Space, Type, Value, Width};

/// Where the lanes of an atomic operation point.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
enum Target {
    Shared,
    Global,
    /// One global address, for which the lanes are combined and make a single update.
    Combined,
}

impl Emitter<'_> {
    pub fn atomic(&mut self, value: Value, space: Space, op: AtomicOp) {
        let args = &self.function[value].args;
        let operands: Vec<_> = args[2..].iter().map(|&arg| self.vector(arg)).collect();
        let old = match space {
            Space::Private => self.update_private(op, args[0], args[1], &operands),
            Space::Shared => self.update_lanes(Target::Shared, op, args[0], args[1], &operands),
            _ if self.shapes.is_uniform(args[1]) => {
                self.update_lanes(Target::Combined, op, args[0], args[1], &operands)
            }
            _ => self.update_lanes(Target::Global, op, args[0], args[1], &operands),
        };
        self.define(value, Form::Vector, old);
    }

    fn update_private(
        &mut self,
        op: AtomicOp,
        mask: Value,
        address: Value,
        operands: &[Operand],
    ) -> Operand {
        let ty = operands[0].ty;
        let words = ty.bits() / 32;
        let access = Access {
            space: Space::Private,
            width: Width::Words(words as u8),
            align: 4,
            coherent: false,
        };
        let mut old = self.move_private(
            access,
            Move {
                transfer: self.transfer(access, false, false),
                mask,
                address,
                data: &[],
            },
        );
        let old = if let [low, high] = &old[..] {
            pack(&mut self.w, low, high)
        } else {
            old.remove(0)
        };
        let old = self.w.cast("bitcast", &old, ty);
        let new = updated(&mut self.w, op, &old, operands);
        let new = self.w.cast("bitcast", &new, ty.as_int());
        let word = |index: u32| {
            let word = self.w.immediate("lshr", &new, (32 * index).into());
            self.w.resize(&word, I32)
        };
        let data: Vec<_> = (0..words).map(word).collect();
        self.move_private(
            access,
            Move {
                transfer: self.transfer(access, false, true),
                mask,
                address,
                data: &data,
            },
        );
        old
    }

    fn update_lanes(
        &mut self,
        target: Target,
        op: AtomicOp,
        mask: Value,
        address: Value,
        operands: &[Operand],
    ) -> Operand {
        let mask = match target {
            Target::Shared => self.lanes_within_shared(mask, address, 1),
            _ => self.vector(mask),
        };
        let address = if target == Target::Combined {
            self.scalar(address)
        } else {
            self.vector(address)
        };
        let (origin, offsets) = self.locate(target == Target::Shared, &address);
        let args: Vec<_> = [&origin, &offsets, &mask]
            .into_iter()
            .chain(operands)
            .collect();
        let ty = operands[0].ty;
        let define = |w: &mut Writer, args: &[Operand]| {
            let (origin, offsets, mask, operands) = (&args[0], &args[1], &args[2], &args[3..]);
            if target == Target::Combined {
                let pointer = w.cast("inttoptr", offsets, PTR);
                return vec![update_once(w, op, &pointer, mask, operands)];
            }
            let lanes = Lanes::new(w, mask, &[operands, std::slice::from_ref(offsets)].concat());
            vec![lanes.each(w, |w, scalars| {
                let (operands, offset) = scalars.split_at(operands.len());
                let pointer = pointer_at(w, target == Target::Shared, origin, &offset[0]);
                if target == Target::Shared {
                    update_plainly(w, op, &pointer, operands)
                } else {
                    update_atomically(w, op, &pointer, operands)
                }
            })]
        };
        self.w
            .call_helper(
                &format!("atomic.{target:?}.{op:?}.{}", ty.suffix()),
                "",
                &args,
                (ty, 1),
                define,
            )
            .remove(0)
    }
}

/// Vectors in memory, for a loop over the lanes of a mask. Make it in a function's first block.
struct Lanes {
    bits: Operand,
    left: Operand,
    inputs: Vec<(Ty, Operand)>,
    /// Of the type of the first input.
    results: Operand,
}

impl Lanes {
    fn new(w: &mut Writer, mask: &Operand, vectors: &[Operand]) -> Lanes {
        let spill = |vector: &Operand| {
            let slot = w.alloca(vector.ty);
            w.store(vector, &slot);
            (vector.ty, slot)
        };
        let inputs = vectors.iter().map(spill).collect();
        let results = w.alloca(vectors[0].ty);
        w.store(&vectors[0].ty.constant(0), &results);
        let bits = w.mask_bits(mask);
        Lanes {
            bits: w.resize(&bits, I64),
            left: w.alloca(I64),
            inputs,
            results,
        }
    }

    /// The vector of what `body` makes of each lane's inputs.
    fn each(
        &self,
        w: &mut Writer,
        body: impl FnOnce(&mut Writer, &[Operand]) -> Operand,
    ) -> Operand {
        w.store(&self.bits, &self.left);
        let (test, done) = (w.fall_through(), w.label());
        let left = w.load(I64, &self.left);
        let has_more = w.compare_to("icmp ne", &left, 0);
        w.require(&has_more, done);
        let lane = w.intrinsic("cttz", &[&left, &I1.constant(1)]);
        let element = |w: &mut Writer, ty: Ty, slot: &Operand| {
            w.inst(
                PTR,
                format_args!("getelementptr {}, {slot}, {lane}", ty.one()),
            )
        };
        let load = |(ty, slot): &(Ty, Operand)| {
            let pointer = element(w, *ty, slot);
            w.load(ty.one(), &pointer)
        };
        let scalars: Vec<_> = self.inputs.iter().map(load).collect();
        let result = body(w, &scalars);
        let pointer = element(w, result.ty, &self.results);
        w.store(&result, &pointer);
        let below = w.immediate("sub", &left, 1);
        let left = w.binary("and", &left, &below);
        w.store(&left, &self.left);
        w.jump(test);
        w.begin(done);
        w.load(self.inputs[0].0, &self.results)
    }
}

/// Applies every lane to a copy of the word, then changes memory in one step.
fn update_once(
    w: &mut Writer,
    op: AtomicOp,
    pointer: &Operand,
    mask: &Operand,
    operands: &[Operand],
) -> Operand {
    let ty = operands[0].ty;
    let (lanes, copy) = (Lanes::new(w, mask, operands), w.alloca(ty.one()));
    let apply_all = |w: &mut Writer, start: &Operand| {
        w.store(start, &copy);
        let olds = lanes.each(w, |w, operands| update_plainly(w, op, &copy, operands));
        (olds, w.load(ty.one(), &copy))
    };
    let (mut join, is_wanted, unwanted) = (w.new_join(), w.any(mask), w.label());
    w.require(&is_wanted, unwanted);
    let olds = if matches!(op, AtomicOp::Add | AtomicOp::Sub) {
        let (sums, total) = apply_all(w, &ty.one().constant(0));
        let old = update_atomically(w, AtomicOp::Add, pointer, &[total]);
        let old = w.splat(&old, ty.count());
        w.binary("add", &old, &sums)
    } else {
        retry(w, ty.one(), pointer, apply_all)
    };
    w.arrive(&mut join, vec![olds]);
    w.begin(unwanted);
    w.arrive(&mut join, vec![ty.constant(0)]);
    w.join(join).remove(0)
}

fn update_plainly(
    w: &mut Writer,
    op: AtomicOp,
    pointer: &Operand,
    operands: &[Operand],
) -> Operand {
    let old = w.load(operands[0].ty, pointer);
    let new = updated(w, op, &old, operands);
    w.store(&new, pointer);
    old
}

fn update_atomically(
    w: &mut Writer,
    op: AtomicOp,
    pointer: &Operand,
    operands: &[Operand],
) -> Operand {
    let x = &operands[0];
    let name = match op {
        AtomicOp::Swap => "xchg",
        AtomicOp::Add => "add",
        AtomicOp::Sub => "sub",
        AtomicOp::And => "and",
        AtomicOp::Or => "or",
        AtomicOp::Xor => "xor",
        AtomicOp::CompareSwap => return compare_swap(w, pointer, &operands[1], x),
        _ => {
            return retry(w, x.ty, pointer, |w, old| {
                (old.clone(), updated(w, op, old, operands))
            });
        }
    };
    w.inst(
        x.ty,
        format_args!("atomicrmw {name} {pointer}, {x} seq_cst"),
    )
}

fn compare_swap(w: &mut Writer, pointer: &Operand, expected: &Operand, new: &Operand) -> Operand {
    let both = w
        .inst(
            new.ty,
            format_args!("cmpxchg {pointer}, {expected}, {new} seq_cst seq_cst"),
        )
        .name;
    w.inst(
        new.ty,
        format_args!("extractvalue {{ {}, i1 }} {both}, 0", new.ty),
    )
}

/// Repeats `attempt`, which gives a result and the word to store, until memory has not changed
/// in the meantime.
fn retry(
    w: &mut Writer,
    ty: Ty,
    pointer: &Operand,
    attempt: impl FnOnce(&mut Writer, &Operand) -> (Operand, Operand),
) -> Operand {
    let again = w.fall_through();
    let expected = w.inst(
        ty.as_int(),
        format_args!(
            "load atomic {}, {pointer} acquire, align {}",
            ty.as_int(),
            ty.bits() / 8
        ),
    );
    let old = w.cast("bitcast", &expected, ty);
    let (result, new) = attempt(w, &old);
    let new = w.cast("bitcast", &new, ty.as_int());
    let found = compare_swap(w, pointer, &expected, &new);
    let succeeded = w.compare("icmp eq", &found, &expected);
    w.require(&succeeded, again);
    result
}

/// What memory holds after the operation.
fn updated(w: &mut Writer, op: AtomicOp, old: &Operand, operands: &[Operand]) -> Operand {
    let x = &operands[0];
    match op {
        AtomicOp::Swap => x.clone(),
        AtomicOp::CompareSwap => {
            let matches = w.compare("icmp eq", old, &operands[1]);
            w.select(&matches, x, old)
        }
        AtomicOp::Add => w.binary("add", old, x),
        AtomicOp::Sub => w.binary("sub", old, x),
        AtomicOp::And => w.binary("and", old, x),
        AtomicOp::Or => w.binary("or", old, x),
        AtomicOp::Xor => w.binary("xor", old, x),
        AtomicOp::MinS => w.intrinsic("smin", &[old, x]),
        AtomicOp::MinU => w.intrinsic("umin", &[old, x]),
        AtomicOp::MaxS => w.intrinsic("smax", &[old, x]),
        AtomicOp::MaxU => w.intrinsic("umax", &[old, x]),
        AtomicOp::IncWrap => {
            let (wraps, next) = (w.compare("icmp uge", old, x), w.immediate("add", old, 1));
            w.select(&wraps, &old.ty.constant(0), &next)
        }
        AtomicOp::DecWrap => {
            let next = w.immediate("sub", old, 1);
            w.intrinsic("umin", &[&next, x])
        }
        AtomicOp::FAdd => w.binary("fadd", old, x),
        AtomicOp::FMin | AtomicOp::FMax => {
            let result = extreme(w, op == AtomicOp::FMax, old, x, true);
            [old, x].into_iter().fold(result, |result, operand| {
                let is_signalling = is_signalling(w, operand);
                w.select(&is_signalling, &old.ty.float(f64::NAN), &result)
            })
        }
    }
}

fn is_signalling(w: &mut Writer, x: &Operand) -> Operand {
    let ty = if x.ty.bits() == 64 {
        Type::F64
    } else {
        Type::F32
    };
    let nans = ty.signalling_nans();
    let bits = w.cast("bitcast", x, x.ty.as_int());
    let magnitude = w.immediate("and", &bits, ty.ones() >> 1);
    let position = w.immediate("sub", &magnitude, nans.start);
    w.compare_to("icmp ult", &position, nans.end - nans.start)
}
