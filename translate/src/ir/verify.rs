//! Checks the IR's invariants:
//!
//! - a block's predecessors are exactly the blocks that branch to it, and the entry has none;
//! - phis are in `phis`, with one argument for each predecessor;
//! - a definition dominates its uses;
//! - operands have the number and types that [`Op`] states;
//! - branch conditions, and the operands that an operation needs uniform, are uniform.

use super::buffer::BUFFER_OPERANDS;
use super::{AtomicOp, Block, Function, Inst, Op, Space, Terminator, Type, Value, Width};
use crate::analysis::{Cfg, Uniformity};

#[derive(Debug, thiserror::Error)]
#[error("invalid IR in {block} of kernel {kernel}: {problem}")]
pub struct VerifyError {
    kernel: String,
    block: Block,
    problem: String,
}

/// Finds the first broken invariant in the reachable part of `function`.
pub fn verify(function: &Function) -> Result<(), VerifyError> {
    let mut places = vec![None; function.insts.len()];
    for block in function.block_ids() {
        for (position, value) in function[block].values().enumerate() {
            places[value.index()] = Some((block, position));
        }
    }
    let verifier = Verifier {
        function,
        cfg: Cfg::new(function),
        uniformity: Uniformity::new(function),
        places,
    };
    verifier.cfg.order().iter().try_for_each(|&block| {
        verifier.block(block).map_err(|problem| VerifyError {
            kernel: function.facts.name.clone(),
            block,
            problem,
        })
    })
}

struct Verifier<'a> {
    function: &'a Function,
    cfg: Cfg,
    uniformity: Uniformity,
    places: Vec<Option<(Block, usize)>>,
}

impl Verifier<'_> {
    fn block(&self, block: Block) -> Result<(), String> {
        self.edges(block)?;
        let data = &self.function[block];
        for (position, value) in data.values().enumerate() {
            let inst = &self.function[value];
            let is_phi = position < data.phis.len();
            let problem = if is_phi != (inst.op == Op::Phi) {
                "is misplaced"
            } else if is_phi && inst.args.len() != data.preds.len() {
                "needs one argument for each predecessor"
            } else if !self.operands_dominate(inst, block, position) {
                "uses a value that does not dominate it"
            } else if !self.is_well_typed(inst) {
                "has operands of the wrong number or type"
            } else if !uniform_operands(inst)
                .iter()
                .all(|&arg| self.uniformity.is_uniform(arg))
            {
                "needs a uniform operand"
            } else {
                continue;
            };
            let types: Vec<_> = inst.args.iter().map(|&arg| self.function[arg].ty).collect();
            return Err(format!(
                "{value} ({:?} {types:?} -> {:?}, from {:#x}) {problem}",
                inst.op, inst.ty, inst.origin
            ));
        }
        Ok(())
    }

    fn edges(&self, block: Block) -> Result<(), String> {
        let data = &self.function[block];
        let leads_here =
            |&pred: &Block| self.function[pred].terminator.successors().contains(&block);
        let lists_once = |&next: &Block| {
            self.function[next]
                .preds
                .iter()
                .filter(|&&pred| pred == block)
                .count()
                == 1
        };
        if !data.preds.iter().all(leads_here)
            || !data.terminator.successors().iter().all(lists_once)
            || (block == Block::ENTRY && !data.preds.is_empty())
        {
            return Err("its edges and the lists of predecessors disagree".into());
        }
        match data.terminator {
            Terminator::Branch { cond, .. }
                if self.function[cond].ty != Type::Bool
                    || !self.uniformity.is_uniform(cond)
                    || !self.is_available(cond, block, usize::MAX) =>
            {
                Err(format!(
                    "the condition {cond} is not a uniform Bool that dominates the branch"
                ))
            }
            _ => Ok(()),
        }
    }

    fn operands_dominate(&self, inst: &Inst, block: Block, position: usize) -> bool {
        if inst.op != Op::Phi {
            return inst
                .args
                .iter()
                .all(|&arg| self.is_available(arg, block, position));
        }
        inst.args
            .iter()
            .zip(&self.function[block].preds)
            .all(|(&arg, &pred)| {
                !self.cfg.is_reachable(pred) || self.is_available(arg, pred, usize::MAX)
            })
    }

    fn is_available(&self, value: Value, block: Block, position: usize) -> bool {
        self.places[value.index()].is_some_and(|(home, at)| {
            if home == block {
                at < position
            } else {
                self.cfg.dominates(home, block)
            }
        })
    }

    fn is_well_typed(&self, inst: &Inst) -> bool {
        let args: Vec<Type> = inst.args.iter().map(|&arg| self.function[arg].ty).collect();
        self.has_signature(inst.op, &args, inst.ty)
    }

    fn has_signature(&self, op: Op, args: &[Type], ty: Type) -> bool {
        use Type::{Bool, F32, I32, I64, Void};
        const BUFFER: [Type; BUFFER_OPERANDS] = [I64, I32, I32, I32, I32, I32, I32, I32];
        let first = args.first().copied().unwrap_or(Void);
        let mask = self.function.mask_type();
        let is = |operands: &[Type], result: Type| args == operands && ty == result;
        let same = |count: usize| args.len() == count && args.iter().all(|&arg| arg == ty);
        match op {
            Op::Const(bits) => same(0) && bits & !ty.ones() == 0,
            Op::Undef => same(0),
            Op::Input(input) => is(&[], input.ty()),
            Op::Argument(offset) => is(&[], I32) && offset % 4 == 0,
            Op::Phi => same(args.len()),
            Op::Select => is(&[Bool, ty, ty], ty),
            Op::Add | Op::Sub | Op::Mul | Op::MinS | Op::MinU | Op::MaxS | Op::MaxU => {
                same(2) && ty.is_int()
            }
            Op::MulHiU | Op::MulHiS | Op::ReadLane | Op::Shuffle => is(&[I32, I32], I32),
            Op::And | Op::Or | Op::Xor => same(2) && !ty.is_float(),
            Op::Not => same(1) && !ty.is_float(),
            Op::Shl | Op::ShrU | Op::ShrS => is(&[ty, I32], ty) && ty.is_int(),
            Op::PopCount | Op::LeadingZeros | Op::TrailingZeros | Op::BitReverse => is(&[I32], I32),
            Op::Ldexp => is(&[ty, I32], ty) && ty.is_float(),
            Op::ICmp(_) => is(&[first, first], Bool) && first.is_int(),
            Op::IsSignalling => is(&[first], Bool) && first.is_float(),
            Op::FCmp(_) => is(&[first, first], Bool) && first.is_float(),
            Op::FAdd | Op::FSub | Op::FMul | Op::FDiv | Op::FMin | Op::FMax => {
                same(2) && ty.is_float()
            }
            Op::Fma => same(3) && ty.is_float(),
            Op::Sqrt
            | Op::Flush
            | Op::Quiet
            | Op::FNeg
            | Op::FAbs
            | Op::Floor
            | Op::Ceil
            | Op::Trunc
            | Op::RoundEven
            | Op::Approx(_) => same(1) && ty.is_float(),
            Op::Bitcast => {
                args.len() == 1 && first.bits() == ty.bits() && first.is_float() != ty.is_float()
            }
            Op::ZeroExtend | Op::SignExtend => is(&[I32], I64),
            Op::Lo | Op::Hi => is(&[I64], I32),
            Op::Pack => is(&[I32, I32], I64),
            Op::IntToFloat { .. } => is(&[I32], ty) && ty.is_float(),
            Op::FloatToInt { .. } => is(&[first], I32) && first.is_float(),
            Op::FloatCast => args.len() == 1 && first.is_float() && ty.is_float() && first != ty,
            Op::HalfToFloat => is(&[I32], F32),
            Op::FloatToHalf => is(&[F32], I32),
            Op::Half(op) | Op::HalfPair(op) => same(op.arity()) && ty == I32,
            Op::Dot(dot) => is(&[I32, I32, dot.ty()], dot.ty()) && dot.left.pairs_with(dot.right),
            Op::Widen(element) => is(&[I32], F32) && element.small_float().is_some(),
            Op::Matrix(matrix) => {
                matrix.is_valid()
                    && matrix.layout.lanes() == self.function.facts.wave_size as usize
                    && is(
                        &vec![I32; matrix.operand_count()],
                        Type::Words(matrix.sum_words() as u8),
                    )
            }
            Op::Ballot => is(&[Bool], mask),
            Op::LaneBit => is(&[mask], Bool),
            Op::Any | Op::Unlikely => is(&[Bool], Bool),
            Op::ReadFirstLane => is(&[Bool, I32], I32),
            Op::Load(access) => is(&[Bool, access.space.address_type()], access.width.ty()),
            Op::Word(index) => {
                is(&[first], I32) && matches!(first, Type::Words(count) if index < count)
            }
            Op::Store(access) => {
                let words = if let Width::Words(count) = access.width {
                    count
                } else {
                    1
                };
                let mut operands = vec![Bool, access.space.address_type()];
                operands.resize(2 + usize::from(words), I32);
                is(&operands, Void)
            }
            Op::Atomic(space, AtomicOp::CompareSwap) => {
                is(&[Bool, space.address_type(), ty, ty], ty) && ty.is_int()
            }
            Op::Atomic(space, op) => {
                is(&[Bool, space.address_type(), ty], ty)
                    && ty.is_float()
                        == matches!(op, AtomicOp::FAdd | AtomicOp::FMin | AtomicOp::FMax)
            }
            Op::BufferLoad(_) | Op::BufferStore(_) | Op::BufferAtomic(_) => {
                let data = args.get(1..).and_then(|rest| rest.strip_prefix(&BUFFER));
                op.without_buffer().zip(data).is_some_and(|(op, data)| {
                    op.space() == Some(Space::Global)
                        && self.has_signature(op, &[&[first, I64], data].concat(), ty)
                })
            }
            Op::BufferAddress => is(&BUFFER, I64),
            Op::BufferContains => is(&[&BUFFER[..], &[I32]].concat(), Bool),
            Op::Fence(_) | Op::Barrier | Op::Sleep | Op::Yield => is(&[], Void),
            Op::Clock => is(&[], I64),
            Op::Probe(_) => first == Bool && args[1..].iter().all(|arg| arg.is_int()),
            Op::Exec => is(&[Bool], Void),
            Op::Active => is(&[Bool, ty], ty),
            Op::WriteLane => is(&[I32, I32, I32], I32),
            Op::AddCarry | Op::SubBorrow => is(&[I32, I32, Bool], I32),
            Op::CarryOut | Op::BorrowOut => is(&[I32, I32, Bool], Bool),
        }
    }
}

fn uniform_operands(inst: &Inst) -> &[Value] {
    match inst.op {
        Op::LaneBit => &inst.args,
        Op::ReadLane | Op::WriteLane => &inst.args[1..],
        _ => &[],
    }
}
