//! Whether two accesses can touch the same bytes: at all, or from different lanes of one wave.
//!
//! An answer of "no" may rest on [`Preconditions`], which are gathered as the questions are asked.

use std::collections::BTreeSet;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::hazards::Earlier;
use super::linear_forms::{Form, LinearForms, PerThread, Unknown};
use super::provenance::{Overlap, Provenance, Roots};
use crate::ir::{Block, Function, Op, Space, Value};
use crate::{Context, Preconditions};

/// The distinct differences between two lanes of a wave: in bytes, and in multiples of a stride.
type Gaps = Rc<[(u32, u32)]>;

pub(crate) struct Aliasing<'a> {
    cx: &'a Context,
    function: &'a Function,
    homes: Vec<Block>,
    provenance: Provenance,
    forms: Option<LinearForms<'a>>,
    /// Where the kernel's global writes point.
    written: Vec<Roots>,
    gaps: FxHashMap<[PerThread; 4], Gaps>,
    preconditions: Preconditions,
    separated: BTreeSet<[Roots; 2]>,
}

impl<'a> Aliasing<'a> {
    pub fn new(cx: &'a Context) -> Self {
        let function = cx.function();
        let provenance = Provenance::new(function);
        let accesses = function.values().map(|value| &function[value]);
        let writes = accesses.filter(|inst| inst.op.writes(Space::Global));
        let mut written = Vec::from_iter(writes.map(|inst| provenance.of(inst.args[1])));
        written.sort_unstable();
        written.dedup();
        Aliasing {
            cx,
            function,
            homes: function.defining_blocks(),
            preconditions: Preconditions::default(),
            separated: BTreeSet::new(),
            provenance,
            forms: None,
            written,
            gaps: FxHashMap::default(),
        }
    }

    /// What the answers so far rest on.
    pub fn into_preconditions(mut self) -> Preconditions {
        for pair in self.separated {
            (self.preconditions).separate(pair.map(|roots| self.provenance.list(roots)));
        }
        self.preconditions
    }

    /// Whether the kernel may write what a global load reads.
    pub fn may_be_written(&mut self, load: Value) -> bool {
        let roots = self.roots(load);
        let written = self.written.clone().into_iter();
        let mut written = written.filter(|it| it.overlap(roots) != Overlap::Never);
        written
            .clone()
            .any(|it| it.overlap(roots) == Overlap::Possible)
            || written.any(|it| self.may_overlap(it, roots))
    }

    /// Whether two accesses may be to one allocation.
    pub fn may_alias(&mut self, first: Value, second: Value) -> bool {
        match [first, second].map(|access| self.function[access].op.space()) {
            [Some(Space::Global), Some(Space::Global)] => {
                self.may_overlap(self.roots(first), self.roots(second))
            }
            [first, second] => first == second,
        }
    }

    /// Whether one lane's `later` access may touch what another lane's `earlier` one did.
    pub fn may_cross_lanes(&mut self, earlier: Earlier, later: Value) -> bool {
        self.may_alias(earlier.access, later) && !self.keep_to_own_bytes(earlier, later)
    }

    fn roots(&self, access: Value) -> Roots {
        self.provenance.of(self.function[access].args[1])
    }

    /// Whether a precondition may be set.
    fn may_assume(&mut self) -> bool {
        let is_conditional = self.cx.assumptions.is_conditional;
        self.preconditions.would_help |= !is_conditional;
        is_conditional
    }

    fn may_overlap(&mut self, first: Roots, second: Roots) -> bool {
        match first.overlap(second) {
            Overlap::Never => false,
            Overlap::IfInOneAllocation if self.may_assume() => {
                (self.separated).insert([first.min(second), first.max(second)]);
                false
            }
            _ => true,
        }
    }

    fn keep_to_own_bytes(&mut self, earlier: Earlier, later: Value) -> bool {
        let (function, accesses) = (self.function, [earlier.access, later]);
        let forms = self.forms.get_or_insert_with(|| LinearForms::new(self.cx));
        let [first, second] = accesses.map(|access| forms.of(function[access].args[1]));
        let (threads, wave_size) = (forms.threads(), forms.wave_size());
        let [first_bytes, second_bytes] = accesses.map(|access| function[access].bytes_moved());
        let is_unchanged =
            |unknown: &Unknown| earlier.is_unchanged(self.homes[unknown.value.index()]);
        let mut left = uncancelled(&first, &second, is_unchanged, wave_size);

        let stride = match &left[..] {
            [(unknown, _)] if let Op::Argument(offset) = function[unknown.value].op => Some(offset),
            _ => None,
        };
        let strided = stride.and_then(|_| left.pop());
        let [first_rows, second_rows] = strided.map_or([0, 0].map(PerThread::all), |term| term.1);
        let key = [first.ids, second.ids, first_rows, second_rows];
        let gaps = self.gaps.entry(key);
        let gaps = gaps
            .or_insert_with_key(|key| gaps_of(key, threads, wave_size))
            .clone();

        // The terms that are left hide all but these low bits of the difference.
        let zeros = |(unknown, factors): &(Unknown, [PerThread; 2])| {
            unknown.trailing_zeros + factors[0].trailing_zeros().min(factors[1].trailing_zeros())
        };
        let modulus = 1u64 << left.iter().map(zeros).fold(u32::BITS, u32::min);
        let displacement = first.constant.wrapping_sub(second.constant);
        let (mut least, mut most) = (0, u32::MAX);
        for &(bytes, rows) in gaps.iter() {
            let gap = bytes.wrapping_add(displacement);
            let rows = (rows as i32).unsigned_abs();
            if rows == 0 {
                let to_last_byte = u64::from(gap.wrapping_add(first_bytes - 1)) % modulus;
                if to_last_byte < u64::from(first_bytes + second_bytes - 1) {
                    return false;
                }
            } else {
                let reach = (gap as i32).unsigned_abs() + first_bytes.max(second_bytes);
                least = least.max(reach.div_ceil(rows));
                most = most.min(reach.wrapping_neg() / rows);
            }
        }
        match stride.filter(|_| least > 0) {
            None => true,
            Some(offset) if least <= most && self.may_assume() => {
                self.preconditions.limit_stride(offset, least..=most);
                true
            }
            Some(_) => false,
        }
    }
}

/// The terms that can differ between `first` in one lane and `second` in another, with both factors.
fn uncancelled(
    first: &Form,
    second: &Form,
    is_unchanged: impl Fn(&Unknown) -> bool,
    wave_size: usize,
) -> Vec<(Unknown, [PerThread; 2])> {
    let factor = |form: &Form, unknown: &Unknown| {
        let term = form.terms.iter().find(|term| term.0 == *unknown);
        term.map_or(PerThread::all(0), |term| term.1.clone())
    };
    let mut left: Vec<(Unknown, _)> = Vec::new();
    for (unknown, _) in first.terms.iter().chain(&second.terms) {
        let factors = [first, second].map(|form| factor(form, unknown));
        let cancels = unknown.is_wave_uniform
            && is_unchanged(unknown)
            && factors[0] == factors[1]
            && factors[0].is_wave_uniform(wave_size);
        if !cancels && !left.iter().any(|term| term.0 == *unknown) {
            left.push((*unknown, factors));
        }
    }
    left
}

fn gaps_of(tables: &[PerThread; 4], threads: usize, wave_size: usize) -> Gaps {
    let [first_bytes, second_bytes, first_rows, second_rows] = tables;
    // Most waves are like the first, but for where they start.
    let waves = FxHashSet::from_iter((0..threads).step_by(wave_size).map(|start| {
        let from_start = |bytes: &PerThread, rows: &PerThread, thread: usize| {
            (
                bytes.at(thread).wrapping_sub(first_bytes.at(start)),
                rows.at(thread).wrapping_sub(first_rows.at(start)),
            )
        };
        Vec::from_iter((start..threads.min(start + wave_size)).map(|thread| {
            let first = from_start(first_bytes, first_rows, thread);
            (first, from_start(second_bytes, second_rows, thread))
        }))
    }));
    let mut gaps = FxHashSet::default();
    for lanes in &waves {
        for (lane, (first, _)) in lanes.iter().enumerate() {
            let others = lanes[..lane].iter().chain(&lanes[lane + 1..]);
            gaps.extend(others.map(|(_, second)| {
                (
                    first.0.wrapping_sub(second.0),
                    first.1.wrapping_sub(second.1),
                )
            }));
        }
    }
    gaps.into_iter().collect()
}
