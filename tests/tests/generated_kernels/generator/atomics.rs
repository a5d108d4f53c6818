//! Atomics that a whole wave makes on one address, combined by the compiler or by the program.
//!
//! Each counter takes one commutative operation, and every sum of floats is exact, so the order of
//! the waves does not matter.

use fastrand::Rng;

use super::lockstep::{self, Workgroup, pick, with_constants};
use super::{Kernel, Kind, Launch, Variant};

const GROUPS: u32 = 3;
/// Room for a slot for each thread in each round of a loop.
const SCRATCH_WORDS: u32 = 2048;

/// Lanes 2i and 2i+1 always branch alike, so an even number of lanes is active.
const CONDITIONS: &[&str] = &[
    "in[id / 2] & 1",
    "me.key % 3 != 0",
    "me.key % 3 != 0",
    "id < n * 2 * @j",
    "lane < 2 * @k",
    "t & 2",
];
/// Integers may also be added by one lane, or by one in each row.
const UNPAIRED_CONDITIONS: &[&str] = &["x == 0", "t == @k", "in[id] & 1", "lane > @k"];
const ROUNDS: &[&str] = &["n % 5", "in[id / 2] % 4"];

struct Generator<'a> {
    rng: &'a mut Rng,
    /// Whether the compiler makes one atomic of a wave's.
    is_combined: bool,
    is_one_wave: bool,
    /// The counters' first values.
    preset: Vec<u32>,
    has_slots: bool,
}

pub fn kernel(name: &str, rng: &mut Rng, variant: Variant, kind: Kind) -> Kernel {
    let workgroup = pick(rng, &[Workgroup::OneWave, Workgroup::SeveralWaves]);
    let shape = workgroup.shape(rng, variant.wave_size);
    let mut body = "BEGIN_WITH(me.key = id / 2)\n".to_owned();
    // The optimiser weighs an atomic against the kernel's other work.
    if rng.u32(0..4) > 0 {
        let rounds = pick(rng, ROUNDS);
        body += &format!(
            "FOR(me.round0 = 0, me.round0 < {rounds}, me.round0++) {{\n\
             STEP(me.key = in[me.key % 1024])\n}} SYNC\nMIX(me.key)\n"
        );
    }
    let mut generator = Generator {
        rng,
        is_combined: variant.is_optimised(),
        is_one_wave: workgroup == Workgroup::OneWave,
        preset: Vec::new(),
        has_slots: false,
    };
    for _ in 0..pick(generator.rng, &[1, 1, 1, 2, 3]) {
        body += &generator.statement(kind);
    }
    let launch = Launch {
        scratch_words: SCRATCH_WORDS,
        preset: generator.preset,
        ..Launch::new(shape, GROUPS)
    };
    lockstep::kernel(name, rng, variant.wave_size, &body, vec![launch])
}

impl Generator<'_> {
    fn statement(&mut self, kind: Kind) -> String {
        let is_float = kind == Kind::FloatAtomics;
        let is_in_loop = self.rng.u32(0..5) == 0;
        let mut text = match self.rng.u32(0..8) {
            0 | 1 if is_float => self.float_sum_by_leader(),
            _ if is_float => self.float_sum(),
            0 | 1 => self.count_by_leader(),
            2 | 3 => self.tickets(),
            _ => self.reduction(),
        };
        if self.rng.u32(0..3) > 0 {
            let is_paired = is_float || self.rng.bool();
            let conditions = if is_paired {
                CONDITIONS
            } else {
                UNPAIRED_CONDITIONS
            };
            text = format!("IF({}) {{\n{text}}} SYNC\n", pick(self.rng, conditions));
        }
        if is_in_loop {
            let rounds = pick(self.rng, ROUNDS);
            text = format!(
                "FOR(me.round0 = 0, me.round0 < {rounds}, me.round0++) {{\n{text}}} SYNC\n"
            );
        }
        with_constants(self.rng, &text)
    }

    /// The address of a new counter, for the grid or for each workgroup.
    fn counter(&mut self, ty: &str, start: u64, per_group: bool) -> String {
        let word = self.preset.len();
        let halves = [start as u32, (start >> 32) as u32];
        self.preset.extend(halves.repeat(GROUPS as usize));
        let group = if per_group {
            " + 2 * UNIFORM(group)"
        } else {
            ""
        };
        format!("(GLOBAL {ty} *)(a + {word}{group})")
    }

    fn reduction(&mut self) -> String {
        let operations = ["add", "add", "add", "sub", "and", "or", "xor", "min", "max"];
        let operation = pick(self.rng, &operations);
        let types = ["u32", "u32", "int", "u64", "long"];
        let ty = pick(self.rng, &types);
        let value = match operation {
            "and" => pick(self.rng, &["~(1ul << id % 61)", "~n"]),
            "or" => pick(self.rng, &["1ul << id % 61", "n"]),
            _ => pick(
                self.rng,
                &["1", "n + group", "in[id]", "in[id] * 0x10001001ul"],
            ),
        };
        let (start, per_group) = (self.rng.u64(..), self.rng.bool());
        let counter = self.counter(ty, start, per_group);
        let mut text = format!("STEP(ATOMIC({operation}, {counter}, ({ty})({value})))\n");
        if per_group && self.is_one_wave && self.rng.bool() {
            text += &format!("MIX(*{counter})\n");
        }
        text
    }

    /// Each lane uses the value that its atomic returns.
    fn tickets(&mut self) -> String {
        if !self.is_combined || self.rng.u32(0..3) == 0 {
            let counter = self.counter("u32", 0, false);
            return format!("STEP(me.index1 = ATOMIC(add, {counter}, 1))\n") + self.claim_slot();
        }
        let value = pick(self.rng, &["1", "n", "in[id] & 255"]);
        let counter = self.counter("u32", 5, self.is_one_wave);
        let text = format!("STEP_IN_LANE_ORDER(me.index1 = ATOMIC(add, {counter}, {value}))\n");
        text + if self.is_one_wave {
            "MIX(me.index1)\n"
        } else {
            "SET_TO_FIRST_LANE(me.round1, me.index1) MIX(me.index1 - me.round1)\n"
        }
    }

    /// Stream compaction. Which lane gets which slot is not determined, but each is claimed once.
    fn claim_slot(&mut self) -> &'static str {
        if std::mem::replace(&mut self.has_slots, true) {
            "STEP(ATOMIC(add, c + me.index1, 1))\n"
        } else {
            "STEP(b[me.index1] += me.index1 + 1)\n"
        }
    }

    /// Has one active lane do `atomic`. Also gives the steps that send its `index1` to the others.
    fn elect(&mut self, atomic: &str) -> (String, &'static str) {
        let from_first = "SET_TO_FIRST_LANE(me.index1, me.index1)\n";
        let (is_leader, broadcast) = pick(
            self.rng,
            &[
                ("RANK(me.mask) == 0", from_first),
                ("RANK(me.mask) == 0", from_first),
                ("lane == __builtin_ctzl(me.mask)", from_first),
                (
                    "lane == 63 - __builtin_clzl(me.mask)",
                    "SET_TO_LANE(me.index1, me.index1, 63 - __builtin_clzl(me.mask))\n",
                ),
            ],
        );
        let election = format!(
            "BEGIN_WITH(me.index1 = 0) SET_TO_BALLOT(me.mask, 1)\n\
             IF({is_leader}) {{\nSTEP({atomic})\n}} SYNC\n"
        );
        (election, broadcast)
    }

    fn count_by_leader(&mut self) -> String {
        let counter = self.counter("u32", 0, false);
        let count = "__builtin_popcountl(me.mask)";
        if self.rng.u32(0..3) == 0 {
            let (election, broadcast) =
                self.elect(&format!("me.index1 = ATOMIC(add, {counter}, {count})"));
            return election + broadcast + "STEP(me.index1 += RANK(me.mask))\n" + self.claim_slot();
        }
        // Only the first two equal an atomic by each lane.
        let values = ["$", "$ * n", "$ * in[id]", "$ * $", "$ + 1", "1", "in[id]"];
        let value = pick(self.rng, &values).replace('$', count);
        let operation = pick(self.rng, &["add", "add", "add", "xor", "max"]);
        self.elect(&format!("ATOMIC({operation}, {counter}, {value})"))
            .0
    }

    /// If `is_large`, it starts where floats are two apart. A wave's even sum is then added exactly,
    /// but a lane's odd share of it would be rounded.
    fn float_counter(&mut self, is_large: bool) -> (&'static str, String) {
        let (ty, large) = match self.rng.u32(0..4) {
            0 => ("double", ((1u64 << 53) as f64).to_bits()),
            _ => ("float", ((1 << 24) as f32).to_bits().into()),
        };
        let per_group = self.rng.bool();
        (
            ty,
            self.counter(ty, if is_large { large } else { 0 }, per_group),
        )
    }

    fn float_sum(&mut self) -> String {
        let (ty, counter) = self.float_counter(self.is_combined);
        let odd = pick(self.rng, &["1", "1", "n + 1", "in[id] & 6 | 1"]);
        format!("ADD_AS_ONE({ty}, {counter}, {odd})\n")
    }

    fn float_sum_by_leader(&mut self) -> String {
        let (ty, counter) = self.float_counter(true);
        let odd = pick(self.rng, &["1", "3", "(n + 1)"]);
        let sum = format!("({ty})__builtin_popcountl(me.mask) * {odd}");
        self.elect(&format!("ATOMIC(add, {counter}, {sum})")).0
    }
}
