//! The state of one wave, and the operations that need more than one lane's operands.

use super::{Dispatch, Fault, Memory};
use crate::ir::{
    AtomicOp, Block, BufferOperands, Function, Input, Inst, Op, PRIVATE_APERTURE, SHARED_APERTURE,
    Space, Terminator, Type, Value, evaluate,
};
use smallvec::SmallVec;

/// What lanes get where the IR leaves a value unspecified: more telling than zero.
const UNSPECIFIED: u64 = 0xdead_beef_dead_beef;

pub struct Workgroup<'a> {
    pub dispatch: &'a Dispatch,
    pub packet_address: u64,
    pub status_address: u64,
    pub id: [u32; 3],
    pub size: [u32; 3],
    pub shared: Vec<u8>,
    pub memory: &'a mut Memory,
    pub clock: u64,
}

pub enum Pause {
    Barrier,
    /// The wave may be waiting for another.
    Yield,
    Ended,
}

pub struct Wave<'a> {
    function: &'a Function,
    index: u32,
    lanes: usize,
    /// Each value's lanes. A wide load has them for its first word, then for the next.
    values: Vec<Vec<u64>>,
    private: Vec<Vec<u8>>,
    block: Block,
    position: usize,
}

impl<'a> Wave<'a> {
    pub fn new(function: &'a Function, index: u32, private_size: u32) -> Self {
        let lanes = function.facts.wave_size as usize;
        Wave {
            function,
            index,
            lanes,
            values: vec![Vec::new(); function.insts.len()],
            private: vec![vec![0; private_size as usize]; lanes],
            block: Block::ENTRY,
            position: 0,
        }
    }

    pub fn resume(&mut self, workgroup: &mut Workgroup<'_>) -> Result<Pause, Fault> {
        let function = self.function;
        loop {
            while let Some(&value) = function[self.block].body.get(self.position) {
                self.position += 1;
                let inst = &function[value];
                self.values[value.index()] = self.execute(inst, workgroup)?;
                match inst.op.without_buffer().unwrap_or(inst.op) {
                    Op::Barrier => return Ok(Pause::Barrier),
                    Op::Sleep | Op::Atomic(..) => return Ok(Pause::Yield),
                    Op::Load(access) if access.coherent => return Ok(Pause::Yield),
                    _ => {}
                }
            }
            match function[self.block].terminator {
                Terminator::Jump(to) => self.enter(to),
                Terminator::Branch {
                    cond,
                    then,
                    otherwise,
                } => {
                    self.enter(if self.lane(cond, 0) != 0 {
                        then
                    } else {
                        otherwise
                    });
                }
                Terminator::Return => return Ok(Pause::Ended),
                Terminator::Trap(trap) => return Err(Fault::Trap(trap)),
            }
        }
    }

    fn enter(&mut self, block: Block) {
        let data = &self.function[block];
        let edge = data
            .preds
            .iter()
            .position(|&pred| pred == self.block)
            .unwrap_or(0);
        let incoming: Vec<_> = data
            .phis
            .iter()
            .map(|&phi| self.values[self.function[phi].args[edge].index()].clone())
            .collect();
        for (phi, lanes) in data.phis.iter().zip(incoming) {
            self.values[phi.index()] = lanes;
        }
        (self.block, self.position) = (block, 0);
    }

    fn lane(&self, value: Value, lane: usize) -> u64 {
        self.values[value.index()][lane]
    }

    fn execute(&mut self, inst: &Inst, workgroup: &mut Workgroup<'_>) -> Result<Vec<u64>, Fault> {
        match inst.op {
            op if op.space().is_some() => self.access(inst, workgroup),
            Op::Argument(offset) => {
                let address = workgroup.dispatch.kernarg_address + u64::from(offset);
                let bytes = workgroup.memory.bytes(address, 4);
                let bytes = bytes.ok_or(Fault::Address {
                    space: Space::Global,
                    address,
                    origin: inst.origin,
                })?;
                Ok(vec![read(bytes); self.lanes])
            }
            Op::Matrix(matrix) => Ok(super::matrix::product(matrix, &inst.args, |value, lane| {
                self.lane(value, lane)
            })),
            _ if inst.ty == Type::Void => Ok(Vec::new()),
            _ => {
                workgroup.clock += 1;
                Ok((0..self.lanes)
                    .map(|lane| self.compute(inst, lane, workgroup) & inst.ty.ones())
                    .collect())
            }
        }
    }

    fn compute(&self, inst: &Inst, lane: usize, workgroup: &Workgroup<'_>) -> u64 {
        let arg = |index: usize, lane: usize| self.lane(inst.args[index], lane);
        let mut set_lanes = (0..self.lanes).filter(|&lane| arg(0, lane) != 0);
        match inst.op {
            Op::Input(input) => self.input(input, lane as u32, workgroup),
            Op::Clock => workgroup.clock,
            Op::Word(word) => self.values[inst.args[0].index()]
                .get(usize::from(word) * self.lanes + lane)
                .copied()
                .unwrap_or(UNSPECIFIED),
            Op::Ballot => set_lanes.map(|lane| 1 << lane).sum(),
            Op::LaneBit => arg(0, lane) >> lane,
            Op::Any => set_lanes.next().is_some().into(),
            Op::ReadFirstLane => arg(1, set_lanes.next().unwrap_or(0)),
            Op::ReadLane | Op::Shuffle => arg(0, arg(1, lane) as usize % self.lanes),
            Op::WriteLane => arg(
                usize::from(arg(2, lane) as usize % self.lanes == lane),
                lane,
            ),
            op => {
                let operand = inst
                    .args
                    .first()
                    .map_or(inst.ty, |&first| self.function[first].ty);
                let args: SmallVec<[u64; 4]> = inst
                    .args
                    .iter()
                    .map(|&value| self.lane(value, lane))
                    .collect();
                evaluate(op, inst.ty, operand, &args).unwrap_or(UNSPECIFIED)
            }
        }
    }

    fn input(&self, input: Input, lane: u32, workgroup: &Workgroup<'_>) -> u64 {
        let thread = self.index * self.lanes as u32 + lane;
        let [x, y, z] = workgroup.size;
        match input {
            Input::KernargAddress => workgroup.dispatch.kernarg_address,
            Input::DispatchAddress => workgroup.packet_address,
            Input::StatusAddress => workgroup.status_address,
            Input::LinkTable => workgroup.dispatch.link_table,
            Input::ImageBase => workgroup.dispatch.image_base,
            Input::QueueAddress | Input::DispatchId => 0,
            Input::WorkgroupId(axis) => workgroup.id[usize::from(axis)].into(),
            Input::WaveId => self.index.into(),
            Input::LocalId(axis) => {
                [thread % x, thread / x % y, thread / (x * y) % z][usize::from(axis)].into()
            }
            Input::LaneId => lane.into(),
            Input::LaneLive => (thread < x * y * z).into(),
        }
    }

    fn access(&mut self, inst: &Inst, workgroup: &mut Workgroup<'_>) -> Result<Vec<u64>, Fault> {
        let op = inst.op.without_buffer().unwrap_or(inst.op);
        let (space, size, part_size) = match op {
            Op::Atomic(space, _) => (space, inst.ty.bits() / 8, 8),
            Op::Load(access) | Op::Store(access) => (access.space, access.width.bytes(), 4),
            _ => return Ok(Vec::new()),
        };
        let mut result = vec![UNSPECIFIED >> 32; size.div_ceil(part_size) as usize * self.lanes];
        for lane in 0..self.lanes {
            let args: SmallVec<[u64; 6]> = inst
                .args
                .iter()
                .map(|&value| self.lane(value, lane))
                .collect();
            if args[0] == 0 {
                continue;
            }
            let buffer = BufferOperands::split(&args[1..]).filter(|_| op != inst.op);
            let (pointer, data) = buffer.map_or((args[1], &args[2..]), |(buffer, data)| {
                (buffer.address(), data)
            });
            let (space, address) = match (space, (pointer >> 32) as u32) {
                (Space::Flat, SHARED_APERTURE) => (Space::Shared, pointer & Type::I32.ones()),
                (Space::Flat, PRIVATE_APERTURE) => (Space::Private, pointer & Type::I32.ones()),
                _ => (space, pointer),
            };
            for (part, start) in (0..size).step_by(part_size as usize).enumerate() {
                let (address, length) = (
                    address.wrapping_add(start.into()) & space.address_type().ones(),
                    part_size.min(size - start) as usize,
                );
                let range = address as usize..(address as usize).saturating_add(length);
                let end = u64::from(start) + length as u64;
                let is_outside = buffer.is_some_and(|(buffer, _)| !buffer.contains(end));
                let bytes = match space {
                    _ if is_outside => None,
                    Space::Shared => workgroup.shared.get_mut(range),
                    Space::Private => self.private[lane].get_mut(range),
                    Space::Global | Space::Flat => workgroup.memory.bytes(address, length),
                };
                let mut nowhere = [0; 8];
                let bytes = match bytes {
                    Some(bytes) => bytes,
                    None if is_outside || space == Space::Shared => &mut nowhere[..length],
                    None => {
                        return Err(Fault::Address {
                            space,
                            address,
                            origin: inst.origin,
                        });
                    }
                };
                let old = read(bytes);
                result[part * self.lanes + lane] = old;
                let new = match op {
                    Op::Store(_) => data[part],
                    Op::Atomic(_, op) => combine(op, inst.ty, old, data),
                    _ => old,
                };
                bytes.copy_from_slice(&new.to_le_bytes()[..length]);
            }
        }
        Ok(result)
    }
}

fn read(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

/// What memory holds after an atomic operation.
pub fn combine(op: AtomicOp, ty: Type, old: u64, operands: &[u64]) -> u64 {
    let x = operands[0];
    let is_signalling = |bits| evaluate(Op::IsSignalling, Type::Bool, ty, &[bits]) == Some(1);
    let op = match op {
        AtomicOp::Swap => return x,
        AtomicOp::CompareSwap => return if old == operands[1] { x } else { old },
        AtomicOp::IncWrap => return if old >= x { 0 } else { old + 1 },
        AtomicOp::DecWrap => return if old == 0 || old > x { x } else { old - 1 },
        AtomicOp::Add => Op::Add,
        AtomicOp::Sub => Op::Sub,
        AtomicOp::And => Op::And,
        AtomicOp::Or => Op::Or,
        AtomicOp::Xor => Op::Xor,
        AtomicOp::MinS => Op::MinS,
        AtomicOp::MinU => Op::MinU,
        AtomicOp::MaxS => Op::MaxS,
        AtomicOp::MaxU => Op::MaxU,
        AtomicOp::FAdd => Op::FAdd,
        AtomicOp::FMin | AtomicOp::FMax if is_signalling(old) || is_signalling(x) => {
            return ty.signalling_nans().end;
        }
        AtomicOp::FMin => Op::FMin,
        AtomicOp::FMax => Op::FMax,
    };
    evaluate(op, ty, ty, &[old, x]).unwrap_or(UNSPECIFIED)
}
