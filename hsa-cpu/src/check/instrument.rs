//! Turns a lifted kernel into one that tells the watcher what it does.
//!
//! Probes go in after optimisation, which moves and merges no access, but has by then resolved flat
//! pointers, folded the loads of arguments and dropped the words that nothing reads.

mod bases;
mod doubts;
mod editor;
mod marks;
mod structure;

use ironstone_code_object::CodeObject;
use ironstone_translate::analysis::Uniformity;
use ironstone_translate::ir::{
    AtomicOp, Block, Function, Input, Inst, Op, Space, Terminator, Type, Value,
};
use ironstone_translate::{Context, Instrumenter};

use crate::check::site::{ARRIVES, Event, Site, WAS_ASKED};
use bases::Bases;
use doubts::Doubts;
use editor::Editor;
use structure::Structure;

/// What checked code depends on besides the translator, for its key in the cache.
const INSTRUMENTER_SOURCE: &str = concat!(
    include_str!("instrument.rs"),
    include_str!("instrument/bases.rs"),
    include_str!("instrument/doubts.rs"),
    include_str!("instrument/editor.rs"),
    include_str!("instrument/marks.rs"),
    include_str!("instrument/structure.rs"),
    include_str!("site.rs"),
    include_str!("source.rs"),
);

/// Instruments the kernels of one code object.
pub struct Checker<'a> {
    pub object: &'a CodeObject,
}

impl Instrumenter for Checker<'_> {
    fn fingerprint(&self) -> &str {
        INSTRUMENTER_SOURCE
    }

    fn before_passes(&self, function: &mut Function) {
        marks::blame_callers(function, self.object);
        marks::keep_exec(function);
    }

    fn after_passes(&self, cx: &mut Context) {
        let (structure, uniformity) = (Structure::new(cx), cx.active_uniformity());
        let function = cx.edit_instructions();
        let blocks = function.block_ids();
        let mut pass = Pass {
            uniformity,
            doubts: Doubts::new(function, &structure),
            bases: Bases::new(function),
            structure,
            editor: Editor::new(function),
            mark: None,
            numbered_writes: 0,
        };
        blocks.for_each(|block| pass.block(block));
        pass.doubts.complete_phis(&mut pass.editor);
        // Races and barriers are judged by the hardware's waves.
        function.exchanges_registers = true;
        function.needs_other_lanes = true;
    }
}

struct Pass<'a> {
    editor: Editor<'a>,
    doubts: Doubts,
    bases: Bases,
    structure: Structure,
    uniformity: std::rc::Rc<Uniformity>,
    /// The latest mark's instruction, and EXEC there.
    mark: Option<(u32, Value)>,
    numbered_writes: u16,
}

impl Pass<'_> {
    fn block(&mut self, block: Block) {
        let body = self.editor.begin(block);
        if block == Block::ENTRY {
            let inputs = [0, 1, 2].map(Input::WorkgroupId);
            let args = [&[Input::LaneLive], &inputs[..]].concat().into_iter();
            let args: Vec<_> = args.map(|input| self.editor.input(input)).collect();
            self.editor.probe(Site::new(0, Event::Start), 0, &args);
        }
        self.doubts.enter(&mut self.editor, block, &self.structure);
        self.mark = None;
        for value in body {
            let inst = self.editor.function[value].clone();
            self.editor.origin = inst.origin;
            match inst.op {
                Op::Probe(_) => {
                    self.mark = Some((inst.origin, inst.args[0]));
                    continue;
                }
                Op::Barrier => self.barrier(),
                Op::Load(access) => self.load(block, value, &inst, access.width.bytes()),
                Op::Store(access) => self.store(block, &inst, access.width.bytes()),
                Op::Atomic(_, op) => self.atomic(block, value, &inst, op),
                _ => {}
            }
            self.editor.keep(value);
            if inst.op.is_pure() {
                self.doubts.derive(&mut self.editor, value);
            }
        }
        if let Terminator::Branch { cond, .. } = self.editor.function[block].terminator
            && self.structure.branch_matters(block)
            && let Some(doubt) = self.doubts.of(cond)
        {
            self.editor.origin = self.editor.function[cond].origin;
            self.report_use(doubt);
        }
    }

    /// EXEC at the current instruction, if it is a scalar one.
    fn marked_exec(&self) -> Option<Value> {
        let (origin, exec) = self.mark?;
        (origin == self.editor.origin).then_some(exec)
    }

    fn report_use(&mut self, doubt: Value) {
        let lanes = self.editor.is_nonzero(doubt);
        let site = Site::new(self.editor.origin, Event::Use);
        self.editor.probe(site, 0, &[lanes, doubt]);
    }

    fn barrier(&mut self) {
        let all = self.editor.constant(Type::Bool, 1);
        let exec = self.marked_exec().unwrap_or(all);
        let asked = structure::lanes_asked(self.editor.function, &self.uniformity, exec);
        let asked = asked.map_or(exec, |lanes| lanes.unwrap_or(all));
        let [arrives, asked] = [(exec, ARRIVES), (asked, WAS_ASKED)].map(|(lanes, flag)| {
            let flag = self.editor.constant(Type::I32, flag.into());
            self.editor.only_in(lanes, flag)
        });
        let flags = self.editor.emit(Op::Or, Type::I32, &[arrives, asked]);
        let site = Site::new(self.editor.origin, Event::Barrier);
        self.editor.probe(site, 0, &[all, flags]);
    }

    /// `args` start with the mask and the address.
    fn probe_access(&mut self, mut site: Site, answers: usize, mut args: Vec<Value>) -> Value {
        if site.space != Space::Global
            && let Some(base) = self.bases.of(self.editor.function, args[1])
        {
            let constant = self.editor.constant(Type::I32, base.constant.into());
            let argument = base.argument.unwrap_or(self.editor.zero);
            let base = self.editor.emit(Op::Add, Type::I32, &[argument, constant]);
            args.push(self.editor.emit(Op::ZeroExtend, Type::I64, &[base]));
            site.is_indexed = true;
        }
        self.editor.probe(site, answers, &args)
    }

    fn load(&mut self, block: Block, value: Value, inst: &Inst, bytes: u32) {
        let address = inst.args[1];
        if is_provided(self.editor.function, address) {
            return;
        }
        let lanes = self.marked_exec().unwrap_or(inst.args[0]);
        let mut site = access_site(inst, Event::Load, bytes);
        site.detail = self.structure.used_words(value);
        site.is_uniform = site.space != Space::Private && self.uniformity.is_uniform(address);
        site.synchronises = self.structure.polls(block);
        site.is_tolerant = self.structure.precedes_atomic(value, address);
        let mut inherited = self.doubts.of(address);
        if let Some(doubt) = inherited.take_if(|_| site.space == Space::Global) {
            let doubt = self.editor.only_in(lanes, doubt);
            self.report_use(doubt);
        }
        let answer = self.probe_access(site, site.words(), vec![lanes, address]);
        self.doubts
            .loaded(&mut self.editor, value, answer, inherited);
    }

    /// The site of a store or an atomic, and the doubt that its mask and address add to its data.
    fn write(&mut self, block: Block, inst: &Inst, site: Site) -> (Site, Option<Value>) {
        let mut site = site;
        if site.space != Space::Private
            && !self.structure.repeats_barrier(block)
            && let Some(number) = self.numbered_writes.checked_add(1)
        {
            (self.numbered_writes, site.detail) = (number, number);
        }
        let (mask, address) = (inst.args[0], inst.args[1]);
        let of_address = (self.doubts.of(address)).map(|doubt| self.editor.only_in(mask, doubt));
        let mut control = self.editor.either(self.doubts.of(mask), of_address);
        if let Some(doubt) = control.take_if(|_| site.space == Space::Global) {
            self.report_use(doubt);
        }
        (site, control)
    }

    fn store(&mut self, block: Block, inst: &Inst, bytes: u32) {
        let (site, control) = self.write(block, inst, access_site(inst, Event::Store, bytes));
        let (place, data) = inst.args.split_at(2);
        let mut args = place.to_vec();
        for &word in data {
            let doubt = self.editor.either(self.doubts.of(word), control);
            args.push(doubt.unwrap_or(self.editor.zero));
        }
        if site.space == Space::Shared {
            args.extend(data);
        }
        self.probe_access(site, 0, args);
    }

    fn atomic(&mut self, block: Block, value: Value, inst: &Inst, op: AtomicOp) {
        let site = access_site(inst, Event::Atomic, inst.ty.bits() / 8);
        let (mut site, control) = self.write(block, inst, site);
        site.is_tolerant = op == AtomicOp::Swap;
        site.synchronises =
            matches!(op, AtomicOp::Swap | AtomicOp::CompareSwap) || self.structure.polls(block);
        let doubt = self.editor.either(self.doubts.of(inst.args[2]), control);
        let doubt = doubt.unwrap_or(self.editor.zero);
        let answer = self.probe_access(site, 1, vec![inst.args[0], inst.args[1], doubt]);
        self.doubts.loaded(&mut self.editor, value, answer, None);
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
fn is_provided(function: &Function, address: Value) -> bool {
    let inst = &function[address];
    match inst.op {
        Op::Input(input) => input.ty() == Type::I64,
        Op::Add => function.constant(inst.args[1]).is_some() && is_provided(function, inst.args[0]),
        _ => false,
    }
}
