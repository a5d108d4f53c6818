//! Adds the code that counts.

use ironstone_code_object::CodeObject;
use ironstone_translate::ir::{
    Access, Block, BufferOperands, Function, Input, IntCond, Op, PRIVATE_APERTURE, SHARED_APERTURE,
    Space, Type, Value, Width,
};
use ironstone_translate::lift::Trace;
use rustc_hash::FxHashMap;

use super::cost::{INACTIVE, MemoryModel};
use super::sites::{AccessSite, Sites};
use crate::editor::Editor;
use crate::probe_code::{Owner, ProbeCode};

pub(super) mod event {
    /// The answer is the address of the table.
    pub const START: u8 = 0;
    /// The access with this index has a new pattern.
    pub const PATTERN: u8 = 1;
}

pub(crate) fn add_counters(function: &mut Function, trace: &Trace, object: &CodeObject) {
    let (sites, model) = (
        Sites::find(function, trace),
        MemoryModel::of(object.target().processor()),
    );
    let runs = FxHashMap::from_iter(
        sites
            .runs
            .iter()
            .map(|run| trace.steps[run[0]].mark)
            .zip(0..),
    );
    let mut accesses = FxHashMap::<_, Vec<_>>::default();
    for (index, site) in sites.accesses.iter().enumerate() {
        accesses.entry(site.access).or_default().push((index, site));
    }
    let blocks = function.block_ids();
    let mut editor = Editor::new(function);
    editor.rewrite(Block::ENTRY, Editor::keep);
    let table = ask_for_table(&mut editor);
    for block in blocks {
        editor.rewrite(block, |editor, value| {
            let mut counter = Counter { editor, table };
            if let Some(&run) = runs.get(&value) {
                let exec = counter.editor.function[value].args[0];
                counter.count_run(sites.run_words(run).start, exec);
            }
            for &(index, site) in accesses.get(&value).into_iter().flatten() {
                let pattern = counter.pattern(site, model.alignment(site.space));
                counter.count_pattern(&sites, index, pattern);
            }
            editor.keep(value);
        });
    }
}

fn ask_for_table(editor: &mut Editor) -> Value {
    let all = editor.all_lanes();
    let answer = editor.probe(ProbeCode::new(Owner::Profiler, event::START, 0), 2, &[all]);
    let halves = [0, 1].map(|half| {
        let word = editor.emit(Op::Word(half), Type::I32, &[answer]);
        editor.emit(Op::ReadLane, Type::I32, &[word, editor.zero])
    });
    editor.emit(Op::Pack, Type::I64, &halves)
}

struct Counter<'a, 'b> {
    editor: &'a mut Editor<'b>,
    table: Value,
}

fn words(count: usize) -> Access {
    Access {
        space: Space::Global,
        width: Width::Words(count as u8),
        align: 4,
        coherent: false,
    }
}

impl Counter<'_, '_> {
    fn address(&mut self, word: usize) -> Value {
        self.editor
            .with_constant(Op::Add, self.table, 4 * word as u64)
    }

    /// Adds a uniform `I64` to the one at `word`.
    fn add(&mut self, word: usize, term: Value) {
        let (all, address) = (self.editor.all_lanes(), self.address(word));
        let old = self
            .editor
            .append(Op::Load(words(2)), Type::Words(2), &[all, address]);
        let old = self.editor.word_pair(old, 0);
        let sum = self.editor.apply(Op::Add, old, term);
        let [low, high] = [Op::Lo, Op::Hi].map(|half| self.editor.emit(half, Type::I32, &[sum]));
        self.editor
            .append(Op::Store(words(2)), Type::Void, &[all, address, low, high]);
    }

    fn count_run(&mut self, word: usize, exec: Value) {
        let editor = &mut *self.editor;
        let bits = editor.emit(Op::Ballot, editor.function.mask_type(), &[exec]);
        let count = |editor: &mut Editor, word| editor.emit(Op::PopCount, Type::I32, &[word]);
        let lanes = if editor.function.mask_type() == Type::I32 {
            count(editor, bits)
        } else {
            let halves = [Op::Lo, Op::Hi].map(|half| editor.emit(half, Type::I32, &[bits]));
            let [low, high] = halves.map(|half| count(editor, half));
            editor.apply(Op::Add, low, high)
        };
        let (one, lanes) = (
            editor.constant(Type::I64, 1),
            editor.emit(Op::ZeroExtend, Type::I64, &[lanes]),
        );
        self.add(word, one);
        self.add(word + 2, lanes);
    }

    fn pattern(&mut self, site: &AccessSite, alignment: u32) -> Value {
        let editor = &mut *self.editor;
        let inst = editor.function[site.access].clone();
        let (mut lanes, mut address) = (inst.args[0], inst.args[1]);
        if let Some((buffer, _)) = inst
            .op
            .without_buffer()
            .and_then(|_| BufferOperands::split(&inst.args[1..]))
        {
            let mut operands = buffer.to_array().to_vec();
            address = editor.emit(Op::BufferAddress, Type::I64, &operands);
            operands.push(editor.constant(Type::I32, 1));
            let is_inside = editor.emit(Op::BufferContains, Type::Bool, &operands);
            lanes = editor.apply(Op::And, lanes, is_inside);
        } else if inst.op.space() == Some(Space::Flat) {
            let high = editor.emit(Op::Hi, Type::I32, &[address]);
            let tests: &[_] = match site.space {
                Space::Shared => &[(IntCond::Eq, SHARED_APERTURE)],
                Space::Private => &[(IntCond::Eq, PRIVATE_APERTURE)],
                _ => &[
                    (IntCond::Ne, SHARED_APERTURE),
                    (IntCond::Ne, PRIVATE_APERTURE),
                ],
            };
            for &(cond, aperture) in tests {
                let aperture = editor.constant(Type::I32, aperture.into());
                let is_in_space = editor.compare(cond, high, aperture);
                lanes = editor.apply(Op::And, lanes, is_in_space);
            }
        }
        if editor.function[address].ty == Type::I64 {
            address = editor.emit(Op::Lo, Type::I32, &[address]);
        }
        let first = editor.emit(Op::ReadFirstLane, Type::I32, &[lanes, address]);
        let base = editor.with_constant(Op::And, first, alignment.wrapping_neg().into());
        let (offsets, inactive) = (
            editor.apply(Op::Sub, address, base),
            editor.constant(Type::I32, INACTIVE.into()),
        );
        editor.select(lanes, offsets, inactive)
    }

    fn count_pattern(&mut self, sites: &Sites, index: usize, pattern: Value) {
        let place = sites.pattern_words(index);
        let start = self.address(place.start);
        let editor = &mut *self.editor;
        let (all, lane) = (editor.all_lanes(), editor.input(Input::LaneId));
        let offset = editor.with_constant(Op::Mul, lane, 4);
        let offset = editor.emit(Op::ZeroExtend, Type::I64, &[offset]);
        let own = editor.apply(Op::Add, start, offset);
        let last = editor.append(Op::Load(words(1)), Type::I32, &[all, own]);
        let differs = editor.compare(IntCond::Ne, pattern, last);
        editor.probe(
            ProbeCode::new(Owner::Profiler, event::PATTERN, index),
            0,
            &[differs, pattern],
        );
        let one = editor.constant(Type::I64, 1);
        self.add(place.end, one);
    }
}
