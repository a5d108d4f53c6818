//! A lane's position, and the operations across lanes. The whole warp is together at each of those.

use rustc_hash::FxHashMap;
use smallvec::smallvec;

use super::WARP_SIZE;
use super::emit::Emitter;
use super::lane_order::LaneOrder;
use super::writer::{Class, Operand, Operands, TRUE, ZERO, int};
use crate::ir::{Input, IntCond, Op, Type, Value, evaluate};
use crate::simt::Lowering;

pub(super) const WHOLE_WARP: Operand = Operand::Integer(u32::MAX as u64);

/// How many operations may lie between a lane's number and a shuffle whose pattern is worked out.
const MAX_PATTERN_DEPTH: u32 = 16;

impl Emitter<'_> {
    /// One part of an input that depends on the lane's place in the workgroup.
    pub fn position(&self, input: Input, part: u32) -> Operand {
        let w = self.writer;
        let work_items = self.launch.work_items();
        match input {
            Input::WaveId => self.wave(),
            Input::LaneId => self.lane(part),
            Input::LocalId(axis) => {
                let Some((stride, size)) =
                    self.lanes.stride_and_size(self.launch.active_size, axis)
                else {
                    return ZERO;
                };
                let row = self.divide(self.flat_id(part), stride);
                match size {
                    None => row,
                    Some(size) if size.is_power_of_two() => {
                        w.word("and.b32", &[row, int(size - 1)])
                    }
                    Some(size) => {
                        let rounds = self.divide(row, size);
                        w.word("mad.lo.s32", &[rounds, int(size.wrapping_neg()), row])
                    }
                }
            }
            _ if self.lanes.lanes() == work_items => TRUE,
            _ => w.test("lt.u32", self.flat_id(part), int(work_items)),
        }
    }

    /// Divides an index in the workgroup. Both have 11 bits at most, so a 21-bit reciprocal is exact.
    fn divide(&self, index: Operand, divisor: u32) -> Operand {
        const PRECISION: u32 = 21;
        let w = self.writer;
        if divisor.is_power_of_two() {
            return w.word("shr.u32", &[index, int(divisor.ilog2())]);
        }
        let scaled = w.word(
            "mul.lo.u32",
            &[index, int((1u32 << PRECISION).div_ceil(divisor))],
        );
        w.word("shr.u32", &[scaled, int(PRECISION)])
    }

    pub fn thread(&self) -> Operand {
        self.writer.copy(Class::B32, "%tid.x")
    }

    fn threads_in_wave(&self) -> u32 {
        WARP_SIZE << u32::from(self.placement.is_split)
    }

    pub fn wave(&self) -> Operand {
        self.divide(self.thread(), self.threads_in_wave())
    }

    fn thread_in_wave(&self) -> Operand {
        (self.writer).word("and.b32", &[self.thread(), int(self.threads_in_wave() - 1)])
    }

    fn lane(&self, part: u32) -> Operand {
        let first = self
            .placement
            .order
            .emit_lane(self.writer, self.thread_in_wave());
        (self.writer).word(
            "add.u32",
            &[first, int(self.placement.order.lane(part * WARP_SIZE))],
        )
    }

    /// The lane's index in its workgroup.
    fn flat_id(&self, part: u32) -> Operand {
        if self.lanes.parts == 1 && self.placement.order == LaneOrder::NATURAL {
            return self.thread();
        }
        let terms = [self.wave(), int(self.lanes.wave_size()), self.lane(part)];
        self.writer.word("mad.lo.u32", &terms)
    }

    /// All the parts of an operation across lanes, or `None` if `value` is not one.
    pub fn cross_lane(&self, value: Value) -> Option<Operands> {
        let (w, inst) = (self.writer, &self.function[value]);
        let parts = 0..self.lanes.parts;
        let arg = |index: usize| self.all_parts(inst.args[index]);
        let any = || arg(0).into_iter().reduce(|a, b| w.or(a, b));
        Some(match inst.op {
            // The votes that the whole wave takes have become ballots.
            Op::Any => smallvec![any()?],
            Op::Ballot if self.is_only_tested(value) => {
                let word = match self.placement.is_split {
                    true => self.as_word(self.holds_in_either_warp(any()?)),
                    false => self.vote(any()?),
                };
                smallvec![self.mask_of(&[word, ZERO])]
            }
            Op::Ballot => smallvec![self.mask_of(&self.ballot(&arg(0)))],
            Op::ReadLane => smallvec![self.read_lane(&arg(0), arg(1)[0])],
            Op::ReadFirstLane => {
                // With no lane it gives the wave's size, which stands for lane 0.
                let words = self.ballot(&arg(0)).into_iter().rev();
                let first = words.fold(ZERO, |later, word| {
                    let later = w.select(Class::B32, w.test("eq.b32", word, ZERO), later, ZERO);
                    w.word("add.u32", &[self.trailing_zeros(word), later])
                });
                smallvec![self.read_lane(&arg(1), first)]
            }
            Op::LaneBit => {
                let (bits, class) = (arg(0)[0], Class::of(self.function.mask_type()));
                let has_bit = |part| {
                    let own = w.op(
                        format_args!("shl.{class}"),
                        class,
                        &[int(1u32), self.lane(part)],
                    );
                    let kept = w.op(format_args!("and.{class}"), class, &[bits, own]);
                    w.test(format_args!("ne.{class}"), kept, ZERO)
                };
                parts.map(has_bit).collect()
            }
            Op::WriteLane => {
                let lane = w.word("and.b32", &[arg(2)[0], int(self.lanes.wave_size() - 1)]);
                let written = |(part, old)| {
                    w.select(
                        Class::B32,
                        w.test("eq.b32", self.lane(part), lane),
                        arg(1)[0],
                        old,
                    )
                };
                parts.zip(arg(0)).map(written).collect()
            }
            Op::Shuffle => {
                let (sources, pattern) = (arg(0), self.pattern(inst.args[1]));
                let fetch = |(part, lane)| {
                    let fixed = pattern
                        .as_ref()
                        .and_then(|it| self.fixed_shuffle(&sources, it, part, lane));
                    fixed.unwrap_or_else(|| self.shuffle(&sources, lane))
                };
                parts.zip(arg(1)).map(fetch).collect()
            }
            _ => return None,
        })
    }

    /// `word` as the wave's first thread has it.
    pub fn broadcast(&self, word: Operand) -> Operand {
        match self.lanes.lowering {
            Lowering::PerThread => word,
            Lowering::WholeWave => self.fetch(word, ZERO),
        }
    }

    /// `word` as the thread with `slot` has it.
    fn fetch(&self, word: Operand, slot: Operand) -> Operand {
        match self.placement.is_split {
            true => self.through_mailbox(word, [slot])[0],
            false => self.exchange("idx", word, slot),
        }
    }

    fn as_word(&self, predicate: Operand) -> Operand {
        self.writer.select(Class::B32, predicate, int(1u32), ZERO)
    }

    pub fn exchange(&self, mode: &str, word: Operand, thread: Operand) -> Operand {
        let word = self.writer.in_register(Class::B32, word);
        let operands = [word, thread, int(WARP_SIZE - 1), WHOLE_WARP];
        (self.writer).word(format_args!("shfl.sync.{mode}.b32"), &operands)
    }

    fn vote(&self, predicate: Operand) -> Operand {
        (self.writer).word("vote.sync.ballot.b32", &[predicate, WHOLE_WARP])
    }

    /// Whether a ballot is only compared with zero, so that the order of its bits does not matter.
    fn is_only_tested(&self, ballot: Value) -> bool {
        self.uses.users(ballot).iter().all(|&user| {
            let inst = &self.function[user];
            matches!(inst.op, Op::ICmp(IntCond::Eq | IntCond::Ne))
                && self.function.constant(inst.args[1]) == Some(0)
        })
    }

    fn mask_of(&self, words: &[Operand]) -> Operand {
        match self.function.mask_type() {
            Type::I64 => self.writer.join(Class::B64, [words[0], words[1]]),
            _ => words[0],
        }
    }

    /// The words of a ballot, the lowest lanes first.
    fn ballot(&self, predicates: &[Operand]) -> Operands {
        let w = self.writer;
        let votes: Operands = if self.placement.order == LaneOrder::NATURAL {
            predicates.iter().map(|&it| self.vote(it)).collect()
        } else {
            let words = Vec::from_iter(predicates.iter().map(|&it| self.as_word(it)));
            let word_of = |half: u32| {
                let lane = w.word("add.u32", &[self.thread_in_wave(), int(half * WARP_SIZE)]);
                self.vote(w.test("ne.b32", self.shuffle(&words, lane), ZERO))
            };
            (0..self.lanes.parts).map(word_of).collect()
        };
        match self.placement.is_split {
            true => self
                .through_mailbox(votes[0], [ZERO, int(WARP_SIZE)])
                .into(),
            false => votes,
        }
    }

    /// For a `lane` that all the threads agree on.
    fn read_lane(&self, parts: &[Operand], lane: Operand) -> Operand {
        let slot = self.placement.order.emit_slot(self.writer, lane);
        self.fetch(self.part_in(parts, slot), slot)
    }

    fn shuffle(&self, parts: &[Operand], lane: Operand) -> Operand {
        let slot = self.placement.order.emit_slot(self.writer, lane);
        let fetched = Vec::from_iter(parts.iter().map(|&part| self.fetch(part, slot)));
        self.part_in(&fetched, slot)
    }

    /// The one of a thread's `parts` that `slot` names.
    fn part_in(&self, parts: &[Operand], slot: Operand) -> Operand {
        let w = self.writer;
        match (parts, slot) {
            (&[_, _], Operand::Integer(slot)) => parts[slot as usize / WARP_SIZE as usize % 2],
            (&[first, second], _) => {
                w.select(Class::B32, w.has_bits(slot, WARP_SIZE), second, first)
            }
            _ => parts[0],
        }
    }

    /// One part of a shuffle whose source lanes are known, if they are all in one part of its own warp.
    fn fixed_shuffle(
        &self,
        sources: &[Operand],
        pattern: &[u64],
        part: u32,
        lane: Operand,
    ) -> Option<Operand> {
        let source_of = |thread: u32| {
            let lane = pattern[self.placement.order.lane(part * WARP_SIZE + thread) as usize];
            self.placement
                .order
                .slot(lane as u32 % self.lanes.wave_size())
        };
        let (first, mut threads) = (source_of(0), 0..self.threads_in_wave());
        let source = *sources.get((first / WARP_SIZE) as usize)?;
        if threads
            .clone()
            .all(|thread| source_of(thread) == first ^ thread)
        {
            return Some(match first % WARP_SIZE {
                0 => source,
                flipped => self.exchange("bfly", source, int(flipped)),
            });
        }
        (threads
            .all(|thread| source_of(thread) / WARP_SIZE == first / WARP_SIZE + thread / WARP_SIZE))
        .then(|| {
            self.exchange(
                "idx",
                source,
                self.placement.order.emit_slot(self.writer, lane),
            )
        })
    }

    /// Each lane's element of `value`, if that follows from the lane's number alone.
    fn pattern(&self, value: Value) -> Option<Vec<u64>> {
        self.pattern_within(value, MAX_PATTERN_DEPTH, &mut FxHashMap::default())
    }

    fn pattern_within(
        &self,
        value: Value,
        depth: u32,
        known: &mut FxHashMap<Value, Vec<u64>>,
    ) -> Option<Vec<u64>> {
        if let Some(pattern) = known.get(&value) {
            return Some(pattern.clone());
        }
        let (inst, lanes) = (&self.function[value], 0..self.lanes.wave_size() as usize);
        let pattern: Vec<u64> = match inst.op {
            Op::Input(Input::LaneId) => lanes.map(|lane| lane as u64).collect(),
            Op::Const(bits) => lanes.map(|_| bits).collect(),
            op if op.is_pure() && !op.is_cross_lane() => {
                let (operand, depth) =
                    (self.function[*inst.args.first()?].ty, depth.checked_sub(1)?);
                let of = |&arg: &Value| self.pattern_within(arg, depth, known);
                let args: Vec<_> = inst.args.iter().map(of).collect::<Option<_>>()?;
                let in_lane = |lane: usize| {
                    evaluate(
                        op,
                        inst.ty,
                        operand,
                        &Vec::from_iter(args.iter().map(|arg| arg[lane])),
                    )
                };
                lanes.map(in_lane).collect::<Option<_>>()?
            }
            _ => return None,
        };
        known.insert(value, pattern.clone());
        Some(pattern)
    }
}
