//! Joins a kernel and its callees into one graph.
//!
//! A call is inlined: the callee gets a new *instance*, which returns straight to the call site.
//! Recursive calls, and all calls once the kernel is large, go to one shared instance of the
//! callee instead. Its returns dispatch on the return address.

use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::constant_propagation::Facts;
use super::expr::Expr;
use super::jumps::{IndirectJump, Jumps, Targets};
use super::mode::{self, KnownMode};
use super::routine::{CodeBlock, Exit, Routine, Target};
use super::{KernelCode, Wave};
use crate::decode::{EXEC, Operand, VCC};
use crate::ir::{Block, Terminator, Trap, Type, Variable};
use crate::isa::operation::Flag;
use crate::{Error, assertion};
use ironstone_code_object::KernelProperties;

/// How many machine instructions may be lifted before calls stop being inlined.
const INLINING_BUDGET: usize = 100_000;

/// Addresses have 48 bits. Above them, a return address says which inlined copy of its call made it.
const COPY_SHIFT: u32 = 48;

/// The operand of `s_trap` for `abort`.
const ABORT: u16 = 2;

/// What the lifted code does with jumps and calls.
#[derive(Default)]
pub(super) struct CallSummary {
    /// For each image: the jumps and calls through registers.
    pub addresses: Vec<Vec<IndirectJump>>,
    /// The values that some callee can leave in bits of MODE that did not have them.
    pub mode_from_callees: KnownMode,
    pub calls_through_pointers: bool,
    pub unresolved_jumps: BTreeSet<u64>,
}

/// Lifts the code at `entry` in the first image, and all that it calls.
pub(super) fn lift_from(
    wave: &Wave,
    images: &[KernelCode],
    jumps: &[Jumps],
    mode_from_callees: KnownMode,
    entry: u64,
) -> Result<CallSummary, Error> {
    let kernel = wave.code.kernel();
    let mut graph = Graph {
        wave,
        images,
        jumps,
        mode_from_callees,
        indirect: CallSummary {
            addresses: vec![Vec::new(); images.len()],
            mode_from_callees,
            ..CallSummary::default()
        },
        routines: FxHashMap::default(),
        instances: Vec::new(),
        blocks: FxHashMap::default(),
        work: VecDeque::new(),
        sites: Vec::new(),
        copies: FxHashMap::default(),
        pointers: Vec::new(),
        dispatchers: Vec::new(),
        shared: FxHashMap::default(),
        return_address: wave.ir.variable(Type::I64),
        lifted: 0,
    };
    let facts = Facts {
        mode: KnownMode::exactly(mode::on_entry(&kernel.descriptor)),
        scratch: kernel
            .descriptor
            .properties
            .contains(KernelProperties::PRIVATE_SEGMENT_BUFFER),
        ..Facts::default()
    };
    let callee = Callee {
        image: 0,
        entry,
        facts,
    };
    let first = graph.instantiate(callee, None, Return::Nowhere, false, entry)?;
    wave.ir.terminate(Terminator::Jump(first));
    while let Some((instance, address, block)) = graph.work.pop_front() {
        graph.fill(instance, address, block)?;
    }
    (0..graph.dispatchers.len()).for_each(|index| graph.fill_dispatcher(index));
    graph.list_indirect_jumps();
    Ok(graph.indirect)
}

/// A function, and what is known on entry.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Callee {
    image: usize,
    entry: u64,
    facts: Facts,
}

struct Instance {
    routine: Rc<Routine>,
    callee: Callee,
    /// The instance that this one is inlined in.
    caller: Option<usize>,
    returns: Return,
    /// Whether it, or an instance that it is inlined in, was called through a pointer.
    behind_pointer: bool,
    /// The offset of the last call in the kernel's own image that led here.
    called_at: u64,
}

/// A jump or call, and the instance that it is in.
#[derive(Clone, Copy)]
struct Site {
    instance: usize,
    /// Its offset in the instance's image.
    address: u64,
    facts: Facts,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Return {
    Nowhere,
    Site(usize),
    Dispatcher(usize),
}

/// The instruction after a call.
#[derive(Clone, Copy)]
struct ReturnPoint {
    block: Block,
    image: usize,
    offset: u64,
    /// Tells copies of one call apart, where a dispatcher may have to. Otherwise zero.
    copy: u64,
}

/// Where a shared instance returns.
struct Dispatcher {
    block: Block,
    /// Other dispatchers are here when their instances make tail calls.
    callers: Vec<Return>,
    called_at: u64,
}

struct Graph<'w, 'a> {
    wave: &'w Wave<'a>,
    images: &'w [KernelCode],
    /// For each image.
    jumps: &'w [Jumps],
    /// What calls are taken to do to MODE, until `indirect` shows more.
    mode_from_callees: KnownMode,
    indirect: CallSummary,
    /// Each jump or call through registers, with its address, and whether it is a call.
    pointers: Vec<(Site, Expr<'a>, bool)>,
    routines: FxHashMap<Callee, Rc<Routine>>,
    instances: Vec<Instance>,
    blocks: FxHashMap<(usize, u64), Block>,
    work: VecDeque<(usize, u64, Block)>,
    sites: Vec<ReturnPoint>,
    /// How many copies of each call there are, by image and offset.
    copies: FxHashMap<(usize, u64), u64>,
    dispatchers: Vec<Dispatcher>,
    /// The first block and the dispatcher of each shared instance.
    shared: FxHashMap<Callee, (Block, usize)>,
    return_address: Variable,
    lifted: usize,
}

impl<'a> Graph<'_, 'a> {
    fn routine(&mut self, callee: Callee, is_kernel: bool) -> Result<Rc<Routine>, Error> {
        if let Some(routine) = self.routines.get(&callee) {
            return Ok(routine.clone());
        }
        let (code, jumps) = (&self.images[callee.image], &self.jumps[callee.image]);
        let routine = Routine::discover(
            code,
            jumps,
            (callee.entry, callee.facts),
            self.mode_from_callees,
            is_kernel,
        )?;
        Ok(self
            .routines
            .entry(callee)
            .or_insert(routine.into())
            .clone())
    }

    fn instantiate(
        &mut self,
        callee: Callee,
        caller: Option<usize>,
        returns: Return,
        behind_pointer: bool,
        called_at: u64,
    ) -> Result<Block, Error> {
        let routine = self.routine(callee, returns == Return::Nowhere)?;
        self.lifted += routine.instruction_count();
        self.instances.push(Instance {
            routine,
            callee,
            caller,
            returns,
            behind_pointer,
            called_at,
        });
        Ok(self.block(self.instances.len() - 1, callee.entry))
    }

    fn block(&mut self, instance: usize, address: u64) -> Block {
        *self.blocks.entry((instance, address)).or_insert_with(|| {
            let block = self.wave.ir.new_block();
            self.work.push_back((instance, address, block));
            block
        })
    }

    /// The offset in the kernel's own image that stands for an instruction of `instance`.
    fn origin(&self, instance: usize, address: u64) -> u64 {
        match &self.instances[instance] {
            linked if linked.callee.image > 0 => linked.called_at,
            _ => address,
        }
    }

    fn fill(&mut self, instance: usize, address: u64, block: Block) -> Result<(), Error> {
        let (wave, ir) = (self.wave, self.wave.ir);
        let Instance {
            routine, callee, ..
        } = &self.instances[instance];
        let (routine, image) = (routine.clone(), callee.image);
        let origin = self.origin(instance, address);
        ir.switch_to(block);
        ir.set_origin(origin);
        wave.image.set(image);
        wave.trace_block(address);
        wave.mark_exec();
        match self.run(instance, &routine.blocks[&address]) {
            // Another object's function that cannot be translated may well never be called.
            Err(error) if image > 0 => {
                tracing::info!("a function of another code object is left out: {error}");
                wave.commit();
                ir.terminate(Terminator::Trap(Trap::UnresolvedJump(origin as u32)));
                Ok(())
            }
            lifted => lifted,
        }
    }

    fn run(&mut self, instance: usize, code: &CodeBlock) -> Result<(), Error> {
        let (wave, ir) = (self.wave, self.wave.ir);
        for step in &code.steps {
            wave.execute(step.address, &step.inst, step.facts)?;
        }
        wave.trace_through(code.last);
        let site = |facts| Site {
            instance,
            address: code.last,
            facts,
        };
        let origin = self.origin(instance, code.last) as u32;
        if let Some((pointer, offset)) = code.assumed_target {
            let target = wave.image_base(wave.image.get()) + offset as i64;
            self.trap_unless(wave.pair(pointer).eq(target), origin);
        }
        match code.exit {
            Exit::End => ir.terminate(Terminator::Return),
            Exit::Trap(code) => ir.terminate(Terminator::Trap(Trap::Requested(code))),
            Exit::Halt => ir.terminate(Terminator::Trap(Trap::Halted(origin))),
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
                let [set, clear] = match (cond.constant(), value) {
                    // The arm that is never taken may work out a jump to nowhere.
                    (Some(flag), _) if (flag != 0) == value => [target; 2],
                    (Some(_), _) => [code.end; 2],
                    (None, true) => [target, code.end],
                    (None, false) => [code.end, target],
                };
                ir.branch(cond, self.block(instance, set), self.block(instance, clear));
            }
            Exit::Call {
                target,
                link,
                facts,
            } => {
                let point = self.return_point(site(facts), target, code.end)?;
                self.sites.push(point);
                wave.write(link, self.address_of(point));
                self.call(site(facts), target, Return::Site(self.sites.len() - 1))?;
            }
            Exit::Return { pointer, facts } => {
                self.note_return(site(facts));
                self.leave(instance, wave.pair(pointer), origin);
            }
            Exit::Computed { pointer, facts } => {
                self.note_return(site(facts));
                self.jump(site(facts), pointer)?;
            }
        }
        Ok(())
    }

    fn trap_unless(&self, is_expected_target: Expr<'a>, origin: u32) {
        let ir = self.wave.ir;
        let (expected, unresolved) = (ir.new_block(), ir.new_block());
        ir.branch(is_expected_target, expected, unresolved);
        ir.switch_to(unresolved);
        ir.terminate(Terminator::Trap(Trap::UnresolvedJump(origin)));
        ir.switch_to(expected);
    }

    fn return_point(
        &mut self,
        site: Site,
        target: Target,
        offset: u64,
    ) -> Result<ReturnPoint, Error> {
        let image = self.wave.image.get();
        let returns_directly = match target {
            Target::Direct(entry) if self.fails_an_assertion(image, entry) => true,
            Target::Direct(entry) => {
                let facts = site.facts;
                let callee = Callee {
                    image,
                    entry,
                    facts,
                };
                self.inlines(site, callee, false)
                    && !self.routine(callee, false)?.has_computed_jump()
            }
            Target::Pointer(_) => false,
        };
        let copies = self.copies.entry((image, offset)).or_default();
        let copy = if returns_directly { 0 } else { *copies };
        *copies += u64::from(!returns_directly);
        Ok(ReturnPoint {
            block: self.block(site.instance, offset),
            image,
            offset,
            copy,
        })
    }

    fn address_of(&self, point: ReturnPoint) -> Expr<'a> {
        self.wave.image_base(point.image) + (point.offset | point.copy << COPY_SHIFT) as i64
    }

    /// Notes what a callee has done to MODE by the time that it may return.
    fn note_return(&mut self, site: Site) {
        let instance = &self.instances[site.instance];
        if instance.returns != Return::Nowhere {
            let gained = site.facts.mode.gained_since(instance.callee.facts.mode);
            self.indirect.mode_from_callees = self.indirect.mode_from_callees.union(gained);
        }
    }

    fn call(&mut self, site: Site, target: Target, returns: Return) -> Result<(), Error> {
        let (ir, image) = (self.wave.ir, self.wave.image.get());
        let terminator = match target {
            Target::Direct(entry) if self.fails_an_assertion(image, entry) => {
                self.wave.commit();
                self.wave.note_failed_assertion();
                Terminator::Trap(Trap::Requested(ABORT))
            }
            Target::Direct(entry) => {
                self.wave.commit();
                Terminator::Jump(self.enter(site, (image, entry), returns, false)?)
            }
            Target::Pointer(pointer) => {
                let (address, targets) = self.address(site, pointer, true);
                for &entry in &targets.offsets {
                    let callee = self.enter(site, (image, entry), returns, true)?;
                    self.branch_if_at(address, (image, entry), callee);
                }
                if targets.has_unknown {
                    self.try_functions(site, address, returns, &targets.offsets)?;
                }
                let origin = self.origin(site.instance, site.address);
                Terminator::Trap(Trap::UnresolvedJump(origin as u32))
            }
        };
        ir.terminate(terminator);
        Ok(())
    }

    /// A jump to an address in registers, which may also be a tail call or a return.
    fn jump(&mut self, site: Site, pointer: Operand) -> Result<(), Error> {
        let (ir, image) = (self.wave.ir, self.wave.image.get());
        let (address, mut targets) = self.address(site, pointer, false);
        let is_certain = !targets.has_unknown && !targets.has_other_constants;
        let last = is_certain.then(|| targets.offsets.pop_last()).flatten();
        for &offset in &targets.offsets {
            let block = self.block(site.instance, offset);
            self.branch_if_at(address, (image, offset), block);
        }
        if let Some(offset) = last {
            ir.terminate(Terminator::Jump(self.block(site.instance, offset)));
            return Ok(());
        }
        let returns = self.instances[site.instance].returns;
        if targets.has_unknown {
            self.try_functions(site, address, returns, &targets.offsets)?;
        }
        let origin = self.origin(site.instance, site.address);
        match returns {
            Return::Nowhere if targets.has_unknown || targets.offsets.is_empty() => {
                self.indirect.unresolved_jumps.insert(origin);
            }
            Return::Site(number) => {
                self.trap_unless(
                    address.eq(self.address_of(self.sites[number])),
                    origin as u32,
                );
            }
            _ => {}
        }
        self.leave(site.instance, address, origin as u32);
        Ok(())
    }

    /// Ends an instruction that goes to the address in `pointer`, and gives what is known of that.
    fn address(&mut self, site: Site, pointer: Operand, is_call: bool) -> (Expr<'a>, Targets) {
        let (address, image) = (self.wave.pair(pointer), self.wave.image.get());
        self.wave.commit();
        self.pointers.push((site, address, is_call));
        (address, self.jumps[image].targets(site.address))
    }

    /// Goes to `block` if `address` is this place in an image, and otherwise on in a new block.
    fn branch_if_at(&self, address: Expr<'a>, (image, offset): (usize, u64), block: Block) {
        let ir = self.wave.ir;
        let (is_there, next) = (
            (address - self.wave.image_base(image)).eq(offset as i64),
            ir.new_block(),
        );
        ir.branch(is_there, block, next);
        ir.switch_to(next);
    }

    fn fails_an_assertion(&self, image: usize, entry: u64) -> bool {
        let function = self.images[image].object().function_at(entry);
        function.is_some_and(|it| it.address == entry && it.name == assertion::FUNCTION)
    }

    /// Tries each function that `address` could name, but for those of the site's image that have been
    /// `tried`. Ends in the block where it names none.
    fn try_functions(
        &mut self,
        site: Site,
        address: Expr<'a>,
        returns: Return,
        tried: &BTreeSet<u64>,
    ) -> Result<(), Error> {
        self.indirect.calls_through_pointers = true;
        for (image, code) in self.images.iter().enumerate() {
            for &entry in code.image().pointer_targets() {
                if image == self.wave.image.get() && tried.contains(&entry) {
                    continue;
                }
                match self.enter(site, (image, entry), returns, true) {
                    Ok(callee) => self.branch_if_at(address, (image, entry), callee),
                    Err(error) if image > 0 => {
                        tracing::info!("a function of another code object is left out: {error}");
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    /// `instance`, and then each that it is inlined in.
    fn call_stack(&self, instance: usize) -> impl Iterator<Item = &Instance> {
        std::iter::successors(Some(&self.instances[instance]), |instance| {
            instance.caller.map(|index| &self.instances[index])
        })
    }

    fn inlines(&self, site: Site, callee: Callee, by_pointer: bool) -> bool {
        let is_recursive = self
            .call_stack(site.instance)
            .any(|it| (it.callee.image, it.callee.entry) == (callee.image, callee.entry));
        // Inlining every target of nested indirect calls would grow exponentially.
        let is_nested = by_pointer && self.instances[site.instance].behind_pointer;
        !is_recursive && !is_nested && self.lifted < INLINING_BUDGET
    }

    /// The first block of the instance that serves a call.
    fn enter(
        &mut self,
        site: Site,
        (image, entry): (usize, u64),
        returns: Return,
        by_pointer: bool,
    ) -> Result<Block, Error> {
        let (caller, facts) = (site.instance, site.facts);
        let callee = Callee {
            image,
            entry,
            facts,
        };
        let called_at = self.origin(caller, site.address);
        let behind_pointer = self.instances[caller].behind_pointer;
        if self.inlines(site, callee, by_pointer) {
            let behind_pointer = by_pointer || behind_pointer;
            return self.instantiate(callee, Some(caller), returns, behind_pointer, called_at);
        }
        if !self.shared.contains_key(&callee) {
            let dispatcher = self.dispatchers.len();
            let returns = Return::Dispatcher(dispatcher);
            let first = self.instantiate(callee, None, returns, true, called_at)?;
            self.dispatchers.push(Dispatcher {
                block: self.wave.ir.new_block(),
                callers: Vec::new(),
                called_at,
            });
            self.shared.insert(callee, (first, dispatcher));
        }
        let (first, dispatcher) = self.shared[&callee];
        self.dispatchers[dispatcher].callers.push(returns);
        Ok(first)
    }

    /// Returns from `instance` to `address`, with an instruction whose origin is `origin`.
    fn leave(&self, instance: usize, address: Expr<'a>, origin: u32) {
        let ir = self.wave.ir;
        ir.terminate(match self.instances[instance].returns {
            Return::Nowhere => Terminator::Trap(Trap::UnresolvedJump(origin)),
            Return::Site(site) => Terminator::Jump(self.sites[site].block),
            Return::Dispatcher(index) => {
                ir.set(self.return_address, address);
                Terminator::Jump(self.dispatchers[index].block)
            }
        });
    }

    /// Where an instance with these `returns` can return to.
    fn return_points(&self, returns: Return) -> impl Iterator<Item = ReturnPoint> {
        let mut reached = BTreeSet::new();
        let mut work = vec![returns];
        while let Some(next) = work.pop() {
            if let (true, Return::Dispatcher(index)) = (reached.insert(next), next) {
                work.extend(&self.dispatchers[index].callers);
            }
        }
        reached.into_iter().filter_map(|returns| match returns {
            Return::Site(site) => Some(self.sites[site]),
            _ => None,
        })
    }

    fn list_indirect_jumps(&mut self) {
        for (site, address, is_call) in std::mem::take(&mut self.pointers) {
            let image = self.instances[site.instance].callee.image;
            let stack = self.call_stack(site.instance);
            let mut points = Vec::from_iter(stack.flat_map(|it| self.return_points(it.returns)));
            if is_call {
                // A function can start just after a call that does not return.
                let object = self.images[image].object();
                let starts_function =
                    |at| object.function_at(at).is_some_and(|it| it.address == at);
                points.clone_from(&self.sites);
                points.retain(|point| !starts_function(point.offset));
            }
            self.indirect.addresses[image].push(IndirectJump {
                offset: site.address,
                address: address.value,
                return_offsets: points.iter().map(|point| point.offset).collect(),
            });
        }
    }

    fn fill_dispatcher(&self, index: usize) {
        let (ir, dispatcher) = (self.wave.ir, &self.dispatchers[index]);
        ir.switch_to(dispatcher.block);
        let address = ir.get(self.return_address);
        for point in self.return_points(Return::Dispatcher(index)) {
            let next = ir.new_block();
            ir.branch(address.eq(self.address_of(point)), point.block, next);
            ir.switch_to(next);
        }
        let trap = Trap::UnresolvedJump(dispatcher.called_at as u32);
        ir.terminate(Terminator::Trap(trap));
    }
}
