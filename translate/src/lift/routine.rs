//! Finds the basic blocks of one function, by following its branches.

use std::collections::{BTreeMap, BTreeSet};

use super::KernelCode;
use super::constant_propagation::{Facts, RETURN_ADDRESS, State};
use super::jumps::Jumps;
use super::mode::KnownMode;
use crate::Error;
use crate::decode::{Address, Instruction, Operand};
use crate::isa::operation::{Flag, Flow, Op, Scope};

/// `s_trap 3` is a breakpoint: without a debugger, the wave goes on.
const BREAKPOINT: i32 = 3;

pub(super) struct Step {
    pub address: u64,
    pub inst: Instruction,
    pub facts: Facts,
}

pub(super) struct CodeBlock {
    pub steps: Vec<Step>,
    pub exit: Exit,
    /// The registers that `exit` goes through, and the offset that they are only assumed to hold.
    pub assumed_target: Option<(Operand, u64)>,
    /// The address of its last instruction.
    pub last: u64,
    /// The address past its last instruction.
    pub end: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Exit {
    Goto(u64),
    /// To `target` if the flag has this value, and otherwise onwards.
    Branch {
        flag: Flag,
        value: bool,
        target: u64,
    },
    End,
    Trap(u16),
    Halt,
    Call {
        target: Target,
        link: Operand,
        facts: Facts,
    },
    Return {
        pointer: Operand,
        facts: Facts,
    },
    /// A jump to an address that is worked out, a return, or a tail call through a pointer.
    Computed {
        pointer: Operand,
        facts: Facts,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    Direct(u64),
    Pointer(Operand),
}

/// A function, with those that it reaches by tail calls.
pub(super) struct Routine {
    pub blocks: BTreeMap<u64, CodeBlock>,
}

impl Routine {
    pub fn discover(
        code: &KernelCode,
        jumps: &Jumps,
        (entry, facts): (u64, Facts),
        mode_from_callees: KnownMode,
        is_kernel: bool,
    ) -> Result<Self, Error> {
        let mut states = BTreeMap::from([(entry, State::on_entry(facts))]);
        let mut blocks = BTreeMap::<u64, CodeBlock>::new();
        let mut work = BTreeSet::from([entry]);
        while let Some(start) = work.pop_first() {
            let mut state = states[&start].clone();
            let mut block = walk(code, start, &mut state, |address| {
                states.contains_key(&address)
            })?;
            // A kernel has no caller, so these registers are as good as any others.
            if let Exit::Computed {
                pointer: pointer @ RETURN_ADDRESS,
                facts,
            } = block.exit
                && !is_kernel
                && !state.has_computed_return
            {
                block.exit = Exit::Return { pointer, facts };
            }
            if let Exit::Call { .. } = block.exit {
                state.return_from_call(mode_from_callees);
            }
            let successors = match block.exit {
                Exit::Goto(target) => vec![target],
                Exit::Branch { target, .. } => vec![target, block.end],
                Exit::Call { .. } => vec![block.end],
                Exit::Computed { .. } => Vec::from_iter(jumps.targets(block.last).offsets),
                _ => vec![],
            };
            blocks.insert(start, block);
            for next in successors {
                if let Some(known) = states.get_mut(&next) {
                    work.extend(known.meet(&state).then_some(next));
                    continue;
                }
                states.insert(next, state.clone());
                work.insert(next);
                // A block that the new one starts inside must be cut short.
                let around = blocks
                    .range(..next)
                    .next_back()
                    .filter(|(_, block)| block.end > next);
                work.extend(around.map(|(&start, _)| start));
            }
        }
        for (&start, block) in &mut blocks {
            drop_implied_fences(block, start == entry);
        }
        Ok(Routine { blocks })
    }

    pub fn has_computed_jump(&self) -> bool {
        let mut blocks = self.blocks.values();
        blocks.any(|block| matches!(block.exit, Exit::Computed { .. }))
    }

    pub fn instruction_count(&self) -> usize {
        self.blocks
            .values()
            .map(|block| block.steps.len() + 1)
            .sum()
    }
}

fn walk(
    code: &KernelCode,
    start: u64,
    state: &mut State,
    starts_block: impl Fn(u64) -> bool,
) -> Result<CodeBlock, Error> {
    let mut steps = Vec::new();
    let mut address = start;
    loop {
        // The last thing in the code can be a call that does not return.
        if !code.has_instruction_at(address) {
            let (exit, last, end) = (Exit::Halt, address, address);
            return Ok(CodeBlock {
                steps,
                exit,
                assumed_target: None,
                last,
                end,
            });
        }
        let inst = code.instruction_at(address)?;
        let end = address + inst.size() as u64;
        let exit = exit(code, address, &inst, state)?;
        let pointer = inst.src[0].operand;
        let is_indirect = matches!(inst.opcode.op, Op::Flow(Flow::Jump | Flow::CallRegister));
        let assumed = state.address_before_call(pointer).filter(|_| is_indirect);
        let assumed_target = assumed.map(|offset| (pointer, offset));
        let facts = state.facts(&inst);
        state.step(code.object(), end, &inst);
        // A wait for the stores follows a write-back that stays in the workgroup.
        let is_local_write_back = inst.opcode.op == Op::Release && inst.is_local;
        if !matches!(inst.opcode.op, Op::Nop | Op::Flow(_)) && !is_local_write_back {
            steps.push(Step {
                address,
                inst,
                facts,
            });
        }
        if let Some(exit) = exit.or(starts_block(end).then_some(Exit::Goto(end))) {
            return Ok(CodeBlock {
                steps,
                exit,
                assumed_target,
                last: address,
                end,
            });
        }
        address = end;
    }
}

fn exit(
    code: &KernelCode,
    address: u64,
    inst: &Instruction,
    state: &State,
) -> Result<Option<Exit>, Error> {
    let Op::Flow(flow) = inst.opcode.op else {
        return Ok(None);
    };
    let in_code = |target: u64| {
        if code.has_instruction_at(target) {
            return Ok(target);
        }
        Err(Error::BranchOutsideCode {
            kernel: code.kernel.name.clone(),
            offset: address,
            instruction: inst.to_string(),
            target,
        })
    };
    let relative = || in_code(address.wrapping_add_signed(4 + 4 * i64::from(inst.immediate)));
    let (pointer, link, facts) = (inst.src[0].operand, inst.dst, state.facts(inst));
    Ok(Some(match (flow, state.address(pointer)) {
        (Flow::End, _) => Exit::End,
        (Flow::Trap, _) if inst.immediate == BREAKPOINT => return Ok(None),
        (Flow::Trap, _) => Exit::Trap(inst.immediate as u16),
        (Flow::Halt | Flow::Invalid, _) => Exit::Halt,
        (Flow::Branch, _) => Exit::Goto(relative()?),
        (Flow::BranchIf(flag, value), _) => Exit::Branch {
            flag,
            value,
            target: relative()?,
        },
        (Flow::Jump, Some(target)) => Exit::Goto(in_code(target)?),
        (Flow::Jump, None) => Exit::Computed { pointer, facts },
        (Flow::CallRelative, _) => Exit::Call {
            target: Target::Direct(relative()?),
            link,
            facts,
        },
        (Flow::CallRegister, Some(target)) => Exit::Call {
            target: Target::Direct(in_code(target)?),
            link,
            facts,
        },
        (Flow::CallRegister, None) => Exit::Call {
            target: Target::Pointer(pointer),
            link,
            facts,
        },
    }))
}

/// Drops the waits that the calling convention puts at each end of a function, and the
/// workgroup fences around a barrier, which orders the workgroup's accesses by itself.
fn drop_implied_fences(block: &mut CodeBlock, is_entry: bool) {
    let orders =
        |step: &&Step| step.inst.address != Address::None || step.inst.opcode.op == Op::Barrier;
    let is_barrier =
        |step: Option<&Step>| step.is_some_and(|step| step.inst.opcode.op == Op::Barrier);
    let returns = matches!(block.exit, Exit::Return { .. });
    let steps = &block.steps;
    let implied: Vec<bool> = (0..steps.len())
        .map(|index| match steps[index].inst.opcode.op {
            Op::Release => {
                (is_entry && index == 0)
                    || (returns && index + 1 == steps.len())
                    || is_barrier(steps[index..].iter().find(orders))
            }
            Op::Acquire(scope) if scope == Scope::Workgroup || steps[index].inst.is_local => {
                is_barrier(steps[..index].iter().rfind(orders))
            }
            _ => false,
        })
        .collect();
    let mut implied = implied.into_iter();
    block.steps.retain(|_| implied.next() == Some(false));
}
