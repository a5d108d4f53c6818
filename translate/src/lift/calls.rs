//! Joins a kernel and its callees into one graph.
//!
//! A call is inlined: the callee gets a new *instance*, which returns straight to the call site.
//! Recursive calls, and all calls once the kernel is large, go to one shared instance of the
//! callee instead. Its returns dispatch on the return address, which is the number of a call site.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Wave;
use super::known::{Facts, FloatMode};
use super::routine::{self, Exit, Routine, Target, WILD_JUMP};
use crate::decode::opcode::Flag;
use crate::decode::{EXEC, Operand, VCC};
use crate::ir::{Block, Input, Terminator, Type, Variable};
use crate::{Error, assertion};
use ironstone_code_object::KernelProperties;

/// How many machine instructions may be lifted before calls stop being inlined.
const INLINING_BUDGET: usize = 100_000;

/// The operand of `s_trap` for `abort`.
const ABORT: u16 = 2;

/// Lifts the code at `entry`, and all that it calls.
pub(super) fn lift_from(wave: &Wave, entry: u64) -> Result<(), Error> {
    let kernel = wave.code.kernel();
    let mut graph = Graph {
        wave,
        routines: FxHashMap::default(),
        instances: Vec::new(),
        blocks: FxHashMap::default(),
        work: VecDeque::new(),
        sites: Vec::new(),
        dispatchers: Vec::new(),
        shared: FxHashMap::default(),
        pointer_targets: None,
        return_address: wave.ir.variable(Type::I32),
        lifted: 0,
    };
    let facts = Facts {
        mode: FloatMode::exactly(kernel.descriptor.float_mode()),
        scratch: kernel
            .descriptor
            .properties
            .contains(KernelProperties::PRIVATE_SEGMENT_BUFFER),
    };
    let first = graph.instantiate((entry, facts), None, Return::Nowhere, false)?;
    wave.ir.terminate(Terminator::Jump(first));
    while let Some((instance, address, block)) = graph.work.pop_front() {
        graph.fill(instance, address, block)?;
    }
    (0..graph.dispatchers.len()).for_each(|index| graph.fill_dispatcher(index));
    Ok(())
}

/// A function's address, and what is known on entry.
type Callee = (u64, Facts);

struct Instance {
    routine: Rc<Routine>,
    entry: u64,
    /// The instance that this one is inlined in.
    caller: Option<usize>,
    returns: Return,
    /// Whether it, or an instance that it is inlined in, was called through a pointer.
    behind_pointer: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Return {
    Nowhere,
    Site(usize),
    Dispatcher(usize),
}

/// Where a shared instance returns.
struct Dispatcher {
    block: Block,
    /// Other dispatchers are here when their instances make tail calls.
    callers: Vec<Return>,
}

struct Graph<'w, 'a> {
    wave: &'w Wave<'a>,
    routines: FxHashMap<Callee, Rc<Routine>>,
    instances: Vec<Instance>,
    blocks: FxHashMap<(usize, u64), Block>,
    work: VecDeque<(usize, u64, Block)>,
    /// The block after each call.
    sites: Vec<Block>,
    dispatchers: Vec<Dispatcher>,
    /// The first block and the dispatcher of each shared instance.
    shared: FxHashMap<Callee, (Block, usize)>,
    pointer_targets: Option<Rc<[u64]>>,
    return_address: Variable,
    lifted: usize,
}

impl Graph<'_, '_> {
    fn instantiate(
        &mut self,
        callee: Callee,
        caller: Option<usize>,
        returns: Return,
        behind_pointer: bool,
    ) -> Result<Block, Error> {
        let (entry, facts) = callee;
        let routine = match self.routines.get(&callee) {
            Some(routine) => routine.clone(),
            None => Rc::new(Routine::discover(self.wave.code, entry, facts)?),
        };
        self.routines.insert(callee, routine.clone());
        self.lifted += routine.instruction_count();
        self.instances.push(Instance {
            routine,
            entry,
            caller,
            returns,
            behind_pointer,
        });
        Ok(self.block(self.instances.len() - 1, entry))
    }

    fn block(&mut self, instance: usize, address: u64) -> Block {
        *self.blocks.entry((instance, address)).or_insert_with(|| {
            let block = self.wave.ir.new_block();
            self.work.push_back((instance, address, block));
            block
        })
    }

    fn fill(&mut self, instance: usize, address: u64, block: Block) -> Result<(), Error> {
        let (wave, ir) = (self.wave, self.wave.ir);
        let Instance {
            routine, returns, ..
        } = &self.instances[instance];
        let (routine, returns) = (routine.clone(), *returns);
        let code = &routine.blocks[&address];
        ir.switch_to(block);
        ir.set_origin(address);
        wave.announce_exec();
        for step in &code.steps {
            wave.execute(step.address, &step.inst, step.facts)?;
        }
        match code.exit {
            Exit::End => ir.terminate(Terminator::Return),
            Exit::Trap(code) => ir.terminate(Terminator::Trap { code }),
            Exit::Goto(target) => ir.terminate(Terminator::Jump(self.block(instance, target))),
            Exit::Branch {
                flag,
                value,
                target,
            } => {
                let cond = match flag {
                    Flag::Scc => wave.scc(),
                    Flag::AnyVcc => wave.mask_bits(Operand::Sgpr(VCC)).ne(0),
                    Flag::AnyExec => wave.mask_bits(Operand::Sgpr(EXEC)).ne(0),
                };
                let [set, clear] = if value {
                    [target, code.end]
                } else {
                    [code.end, target]
                };
                ir.branch(cond, self.block(instance, set), self.block(instance, clear));
            }
            Exit::Call {
                target,
                link,
                facts,
            } => {
                let (site, after) = (self.sites.len(), self.block(instance, code.end));
                self.sites.push(after);
                wave.write(link, ir.constant(Type::I64, site as u64));
                self.call(instance, target, facts, Return::Site(site))?;
            }
            Exit::Return(address) => self.leave(returns, address),
            Exit::Computed { pointer, facts } => {
                self.call_pointer(instance, pointer, facts, returns)?;
                self.leave(returns, pointer);
            }
        }
        Ok(())
    }

    fn call(
        &mut self,
        caller: usize,
        target: Target,
        facts: Facts,
        returns: Return,
    ) -> Result<(), Error> {
        let terminator = match target {
            Target::Direct(entry) if self.fails_an_assertion(entry) => {
                self.wave.commit();
                self.wave.note_failed_assertion();
                Terminator::Trap { code: ABORT }
            }
            Target::Direct(entry) => {
                self.wave.commit();
                Terminator::Jump(self.enter(caller, (entry, facts), returns, false)?)
            }
            Target::Pointer(pointer) => {
                self.call_pointer(caller, pointer, facts, returns)?;
                Terminator::Trap { code: WILD_JUMP }
            }
        };
        self.wave.ir.terminate(terminator);
        Ok(())
    }

    fn fails_an_assertion(&self, entry: u64) -> bool {
        let function = self.wave.code.object.function_at(entry);
        function.is_some_and(|it| it.address == entry && it.name == assertion::FUNCTION)
    }

    /// Tries each function that the pointer could name. Ends in the block where it names none.
    fn call_pointer(
        &mut self,
        caller: usize,
        pointer: Operand,
        facts: Facts,
        returns: Return,
    ) -> Result<(), Error> {
        let (wave, ir) = (self.wave, self.wave.ir);
        let offset = wave.pair(pointer) - ir.input(Input::ImageBase);
        wave.commit();
        let targets = self
            .pointer_targets
            .get_or_insert_with(|| routine::pointer_targets(wave.code).into());
        for &entry in targets.clone().iter() {
            let (callee, next) = (
                self.enter(caller, (entry, facts), returns, true)?,
                ir.new_block(),
            );
            ir.branch(offset.eq(entry as i64), callee, next);
            ir.switch_to(next);
        }
        Ok(())
    }

    /// The first block of the instance that serves a call.
    fn enter(
        &mut self,
        caller: usize,
        callee: Callee,
        returns: Return,
        by_pointer: bool,
    ) -> Result<Block, Error> {
        let mut callers = std::iter::successors(Some(&self.instances[caller]), |instance| {
            instance.caller.map(|index| &self.instances[index])
        });
        let is_recursive = callers.any(|instance| instance.entry == callee.0);
        let behind_pointer = self.instances[caller].behind_pointer;
        // Inlining every target of nested indirect calls would grow exponentially.
        let is_nested = by_pointer && behind_pointer;
        if !is_recursive && !is_nested && self.lifted < INLINING_BUDGET {
            return self.instantiate(callee, Some(caller), returns, by_pointer || behind_pointer);
        }
        if !self.shared.contains_key(&callee) {
            let dispatcher = self.dispatchers.len();
            self.dispatchers.push(Dispatcher {
                block: self.wave.ir.new_block(),
                callers: Vec::new(),
            });
            let first = self.instantiate(callee, None, Return::Dispatcher(dispatcher), true)?;
            self.shared.insert(callee, (first, dispatcher));
        }
        let (first, dispatcher) = self.shared[&callee];
        self.dispatchers[dispatcher].callers.push(returns);
        Ok(first)
    }

    fn leave(&self, returns: Return, address: Operand) {
        let ir = self.wave.ir;
        ir.terminate(match returns {
            Return::Nowhere => Terminator::Trap { code: WILD_JUMP },
            Return::Site(site) => Terminator::Jump(self.sites[site]),
            Return::Dispatcher(index) => {
                ir.set(self.return_address, self.wave.word(address));
                Terminator::Jump(self.dispatchers[index].block)
            }
        });
    }

    fn fill_dispatcher(&self, index: usize) {
        let mut reached = BTreeSet::new();
        let mut work = vec![Return::Dispatcher(index)];
        while let Some(next) = work.pop() {
            if let (true, Return::Dispatcher(index)) = (reached.insert(next), next) {
                work.extend(&self.dispatchers[index].callers);
            }
        }
        let ir = self.wave.ir;
        ir.switch_to(self.dispatchers[index].block);
        let address = ir.get(self.return_address);
        for returns in reached {
            if let Return::Site(site) = returns {
                let next = ir.new_block();
                ir.branch(address.eq(site as i64), self.sites[site], next);
                ir.switch_to(next);
            }
        }
        ir.terminate(Terminator::Trap { code: WILD_JUMP });
    }
}
