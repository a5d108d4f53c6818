//! Inserts a probe before each access and barrier of a kernel, and code that propagates taints.
//!
//! Probes go in after optimisation, which moves and merges no access, but has by then resolved flat
//! pointers, folded the loads of arguments and dropped the words that nothing reads.

mod array_bases;
mod control_flow;
mod dropped_accesses;
mod partial_data;
mod polling;
mod preserve_exec;
mod taint;

use ironstone_code_object::CodeObject;
use ironstone_translate::Context;
use ironstone_translate::analysis::Uniformity;
use ironstone_translate::ir::{
    AtomicOp, Block, Function, Inst, Op, Space, Terminator, Type, Value,
};
use ironstone_translate::lift::Trace;
use rustc_hash::FxHashSet;

use crate::attribute_to_callers;
use crate::check::site::{ARRIVES, Event, Site, WAS_TESTED};
use crate::check::{Kind, Settings, waits};
use crate::editor::Editor;
use crate::probe_code::Owner;
use array_bases::ArrayBases;
use control_flow::ControlFlow;
use taint::Taints;

pub(crate) fn before_passes(
    function: &mut Function,
    trace: &Trace,
    object: &CodeObject,
    settings: &Settings,
) {
    waits::add_probes(function, trace, object, settings);
    attribute_to_callers::run(function, object);
    preserve_exec::run(function);
    if settings.wants(Kind::DroppedBufferAccess) {
        dropped_accesses::run(function);
    }
}

pub(crate) fn after_passes(cx: &mut Context) {
    let (control_flow, uniformity) = (ControlFlow::new(cx), cx.active_uniformity());
    let function = cx.edit_instructions();
    let blocks = function.block_ids();
    let mut pass = InsertProbes {
        uniformity,
        taints: Taints::new(function, &control_flow),
        array_bases: ArrayBases::new(function),
        partial_stores: partial_data::stores(function),
        control_flow,
        editor: Editor::new(function),
        exec_marker: None,
        numbered_writes: 0,
    };
    blocks.for_each(|block| pass.block(block));
    pass.taints.complete_phis(&mut pass.editor);
}

struct InsertProbes<'a> {
    editor: Editor<'a>,
    taints: Taints,
    array_bases: ArrayBases,
    partial_stores: FxHashSet<Value>,
    control_flow: ControlFlow,
    uniformity: std::rc::Rc<Uniformity>,
    /// The latest marker's instruction, and EXEC there.
    exec_marker: Option<(u32, Value)>,
    numbered_writes: u16,
}

impl InsertProbes<'_> {
    fn block(&mut self, block: Block) {
        let body = self.editor.begin(block);
        if block == Block::ENTRY {
            let args = self.editor.start_operands();
            self.editor.probe(Site::new(0, Event::Start), 0, &args);
        }
        self.taints
            .enter(&mut self.editor, block, &self.control_flow);
        self.exec_marker = None;
        for value in body {
            let inst = self.editor.function[value].clone();
            self.editor.origin = inst.origin;
            match inst.op {
                Op::Probe(code)
                    if Owner::of(code) == Owner::Accesses
                        && Site::decode(code).event == Event::ExecMarker =>
                {
                    self.exec_marker = Some((inst.origin, inst.args[0]));
                    continue;
                }
                Op::Barrier => self.barrier(),
                Op::Load(access) => self.load(block, value, &inst, access.width.bytes()),
                Op::Store(access) => self.store(block, value, &inst, access.width.bytes()),
                Op::Atomic(_, op) => self.atomic(block, value, &inst, op),
                _ => {}
            }
            self.editor.keep(value);
            if inst.op.is_pure() {
                self.taints.derive(&mut self.editor, value);
            }
        }
        if let Terminator::Branch { cond, .. } = self.editor.function[block].terminator
            && self.control_flow.branch_is_use(block)
            && let Some(taint) = self.taints.of(cond)
        {
            self.editor.origin = self.editor.function[cond].origin;
            self.report_use(taint);
        }
    }

    /// EXEC at the current instruction, if it is a scalar one.
    fn scalar_exec(&self) -> Option<Value> {
        let (origin, exec) = self.exec_marker?;
        (origin == self.editor.origin).then_some(exec)
    }

    fn report_use(&mut self, taint: Value) {
        let lanes = self.editor.is_nonzero(taint);
        let site = Site::new(self.editor.origin, Event::Use);
        self.editor.probe(site, 0, &[lanes, taint]);
    }

    fn barrier(&mut self) {
        let all = self.editor.constant(Type::Bool, 1);
        let exec = self.scalar_exec().unwrap_or(all);
        let tested = control_flow::lanes_tested(self.editor.function, &self.uniformity, exec);
        let tested = tested.map_or(exec, |lanes| lanes.unwrap_or(all));
        let [arrives, tested] = [(exec, ARRIVES), (tested, WAS_TESTED)].map(|(lanes, flag)| {
            let flag = self.editor.constant(Type::I32, flag.into());
            self.editor.masked(lanes, flag)
        });
        let flags = self.editor.emit(Op::Or, Type::I32, &[arrives, tested]);
        let site = Site::new(self.editor.origin, Event::Barrier);
        self.editor.probe(site, 0, &[all, flags]);
    }

    /// `args` start with the mask and the address.
    fn probe_access(&mut self, mut site: Site, results: usize, mut args: Vec<Value>) -> Value {
        if site.space != Space::Global
            && let Some(base) = self.array_bases.of(self.editor.function, args[1])
        {
            let constant = self.editor.constant(Type::I32, base.constant.into());
            let argument = base.argument.unwrap_or(self.editor.zero);
            let base = self.editor.emit(Op::Add, Type::I32, &[argument, constant]);
            args.push(self.editor.emit(Op::ZeroExtend, Type::I64, &[base]));
            site.is_indexed = true;
        }
        self.editor.probe(site, results, &args)
    }

    fn load(&mut self, block: Block, value: Value, inst: &Inst, bytes: u32) {
        let address = inst.args[1];
        if is_launch_data(self.editor.function, address) {
            return;
        }
        let lanes = self.scalar_exec().unwrap_or(inst.args[0]);
        let mut site = access_site(inst, Event::Load, bytes);
        site.detail = self.control_flow.used_words(value);
        site.is_uniform = site.space != Space::Private && self.uniformity.is_uniform(address);
        let is_coherent = matches!(inst.op, Op::Load(access) if access.coherent);
        site.synchronises =
            self.control_flow.polls(block) || is_coherent && site.space == Space::Global;
        site.ignores_value = self.control_flow.precedes_atomic(value, address);
        let mut inherited = self.taints.of(address);
        if let Some(taint) = inherited.take_if(|_| site.space == Space::Global) {
            let taint = self.editor.masked(lanes, taint);
            self.report_use(taint);
        }
        let result = self.probe_access(site, site.words(), vec![lanes, address]);
        self.taints
            .loaded(&mut self.editor, value, result, inherited);
    }

    /// The site of a store or an atomic, and the taint that its mask and address add to its data.
    fn write(&mut self, block: Block, inst: &Inst, site: Site) -> (Site, Option<Value>) {
        let mut site = site;
        if site.space != Space::Private
            && !self.control_flow.repeats_barrier(block)
            && let Some(number) = self.numbered_writes.checked_add(1)
        {
            (self.numbered_writes, site.detail) = (number, number);
        }
        let (mask, address) = (inst.args[0], inst.args[1]);
        let of_address = (self.taints.of(address)).map(|taint| self.editor.masked(mask, taint));
        let mut control = self.editor.union(self.taints.of(mask), of_address);
        if let Some(taint) = control.take_if(|_| site.space == Space::Global) {
            self.report_use(taint);
        }
        (site, control)
    }

    fn store(&mut self, block: Block, value: Value, inst: &Inst, bytes: u32) {
        let (mut site, control) = self.write(block, inst, access_site(inst, Event::Store, bytes));
        site.ignores_value = self.partial_stores.contains(&value);
        let (place, data) = inst.args.split_at(2);
        let mut args = place.to_vec();
        for &word in data {
            let taint = self.editor.union(self.taints.of(word), control);
            args.push(taint.unwrap_or(self.editor.zero));
        }
        if site.space != Space::Private {
            args.extend(data);
        }
        self.probe_access(site, 0, args);
    }

    fn atomic(&mut self, block: Block, value: Value, inst: &Inst, op: AtomicOp) {
        let site = access_site(inst, Event::Atomic, inst.ty.bits() / 8);
        let (mut site, control) = self.write(block, inst, site);
        site.ignores_value = op == AtomicOp::Swap;
        site.synchronises = matches!(op, AtomicOp::Swap | AtomicOp::CompareSwap)
            || self.control_flow.polls(block)
            || site.space == Space::Global && self.control_flow.is_result_used(value);
        let taint = self.editor.union(self.taints.of(inst.args[2]), control);
        let taint = taint.unwrap_or(self.editor.zero);
        let result = self.probe_access(site, 1, vec![inst.args[0], inst.args[1], taint]);
        self.taints.loaded(&mut self.editor, value, result, None);
    }
}

fn access_site(inst: &Inst, event: Event, bytes: u32) -> Site {
    Site {
        space: inst.op.space().unwrap_or(Space::Global),
        bytes: bytes as u8,
        ..Site::new(inst.origin, event)
    }
}

/// Whether `address` is a fixed place in the arguments, the packet, the queue or the image.
fn is_launch_data(function: &Function, address: Value) -> bool {
    let inst = &function[address];
    match inst.op {
        Op::Input(input) => input.ty() == Type::I64,
        Op::Add => {
            function.constant(inst.args[1]).is_some() && is_launch_data(function, inst.args[0])
        }
        _ => false,
    }
}
