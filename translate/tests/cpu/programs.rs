//! Seeded random kernels, full of the index arithmetic that the shape analysis reasons about.

use ironstone_translate::ir::{AtomicOp, Input, IntCond, Op, Space, Type, Value, Width};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::harness::{self, Data, Grid, Kernel, PRIVATE_BYTES, access, hosts};

const INPUT_WORDS: u32 = 1 << 17;
/// The output words of each thread that one store may use.
const SLOT_WORDS: u32 = 10;
/// The words at the start of the output, which atomics use.
const ATOMIC_WORDS: u32 = 64;

/// Numbers near the places where a sum carries, wraps or changes sign.
const EDGES: [u32; 20] = [
    0,
    1,
    2,
    3,
    4,
    7,
    15,
    16,
    31,
    33,
    64,
    255,
    0x3fc,
    0xff_ffff,
    0xff_fff0,
    0x7fff_ffe9,
    1 << 31,
    !40,
    !15,
    !0,
];
const WORKGROUPS: [[u32; 3]; 11] = [
    [64, 1, 1],
    [128, 1, 1],
    [16, 8, 1],
    [8, 8, 1],
    [32, 4, 1],
    [4, 4, 4],
    [24, 4, 1],
    [10, 7, 1],
    [50, 1, 1],
    [1, 64, 1],
    [1, 1, 1],
];
const WIDTHS: [Width; 7] = [
    Width::Byte,
    Width::Short,
    Width::Words(1),
    Width::Words(1),
    Width::Words(2),
    Width::Words(3),
    Width::Words(4),
];

struct Generator {
    random: TestRng,
    grid: Grid,
    /// Mostly indices, and the data that they led to.
    words: Vec<Value>,
    data: Vec<Value>,
    slots: u32,
    /// Whether the kernel may use shared memory, and whether it may exchange registers.
    shares: bool,
    exchanges: bool,
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.random.random_range(0..limit)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn index(&mut self) -> Value {
        let at = self.below(self.words.len());
        self.words[at]
    }

    fn datum(&mut self) -> Value {
        let at = self.below(self.data.len());
        self.data[at]
    }

    fn mask(&mut self, k: &mut Kernel) -> Value {
        if self.below(3) == 0 {
            return k.live;
        }
        let (cond, a, b) = (
            self.pick(&[IntCond::LtU, IntCond::LeS, IntCond::Ne]),
            self.index(),
            self.index(),
        );
        let mask = k.op(Op::ICmp(cond), &[a, b]);
        k.op(Op::And, &[mask, k.live])
    }

    fn arithmetic(&mut self, k: &mut Kernel) -> Value {
        let (a, b, constant) = (self.index(), self.index(), self.pick(&EDGES).into());
        match self.below(9) {
            0..=1 => k.op(
                self.pick(&[Op::Add, Op::Add, Op::Sub, Op::Mul, Op::And, Op::Or, Op::Xor]),
                &[a, b],
            ),
            2..=4 => k.with(
                self.pick(&[Op::Add, Op::Sub, Op::Mul, Op::And, Op::Or, Op::Xor]),
                a,
                constant,
            ),
            5 => k.with(
                self.pick(&[Op::Shl, Op::ShrU, Op::ShrS]),
                a,
                self.pick(&[1, 2, 3, 4, 5, 20, 27, 31]),
            ),
            8 => {
                let bound = self.pick(&[k.word(constant as u32), b]);
                k.op(
                    self.pick(&[Op::MinS, Op::MinU, Op::MaxS, Op::MaxU]),
                    &[a, bound],
                )
            }
            6 => {
                let mask = self.mask(k);
                k.op(Op::Select, &[mask, a, b])
            }
            _ => {
                let wide = match self.pick(&[Op::SignExtend, Op::ZeroExtend, Op::Pack]) {
                    Op::Pack => k.ir.emit(Op::Pack, Type::I64, &[a, b]),
                    extend => k.ir.emit(extend, Type::I64, &[a]),
                };
                let wide = k.with(Op::Add, wide, constant);
                let wide = k.with(
                    self.pick(&[Op::Shl, Op::ShrS, Op::ShrU]),
                    wide,
                    self.pick(&[0, 2, 30]),
                );
                k.ir.emit(self.pick(&[Op::Lo, Op::Hi]), Type::I32, &[wide])
            }
        }
    }

    fn load_global(&mut self, k: &mut Kernel) {
        let (width, mask, index) = (self.pick(&WIDTHS), self.mask(k), self.index());
        // Sometimes the high bits are used, so that a wrong one shows.
        let index = if self.below(3) == 0 {
            k.with(Op::ShrU, index, 20)
        } else {
            k.with(Op::And, index, 0xfff)
        };
        let address = k.element(
            k.input,
            index,
            self.pick(&[width.bytes(), width.bytes(), 1, 4, 8, 36, 64])
                .into(),
        );
        // Neighbouring accesses, in either order, as for a structure or a long vector.
        for step in self.pick(&[&[0][..], &[0], &[0, 1], &[2, 0, 1], &[0, 1, 2, 3]]) {
            let address = k.with(Op::Add, address, (step * width.bytes()).into());
            self.data
                .extend(k.load(access(Space::Global, width), mask, address));
        }
    }

    /// Stores to a part of the output that nothing else does.
    fn store_global(&mut self, k: &mut Kernel, width: Width, mask: Value, words: &[Value]) {
        let threads = self.grid.threads();
        let start = ATOMIC_WORDS + SLOT_WORDS * threads * self.slots;
        self.slots += 1;
        let slot = k.with(Op::Add, k.output, (4 * start).into());
        let last = k.word(threads - 1);
        let index = if self.below(4) == 0 {
            k.op(Op::Sub, &[last, k.global])
        } else {
            k.global
        };
        let steps = self.pick(&[&[0][..], &[0], &[0, 1], &[1, 0]]);
        let stride = steps.len() as u32 * width.bytes() + self.pick(&[0, 0, 0, 1, 4, 8]);
        let address = k.element(slot, index, stride.into());
        for &step in steps {
            let address = k.with(Op::Add, address, (step * width.bytes()).into());
            let words: Vec<_> = words
                .iter()
                .map(|&word| k.with(Op::Add, word, step.into()))
                .collect();
            k.store(access(Space::Global, width), mask, address, &words);
        }
    }

    fn data_of(&mut self, width: Width) -> Vec<Value> {
        (0..width.bytes().div_ceil(4))
            .map(|_| self.datum())
            .collect()
    }

    fn through_shared(&mut self, k: &mut Kernel) {
        let (width, mask) = (self.pick(&WIDTHS), self.mask(k));
        let address = k.with(
            Op::Mul,
            k.local,
            (width.bytes() + self.pick(&[0, 0, 4])).into(),
        );
        k.store(
            access(Space::Shared, width),
            mask,
            address,
            &self.data_of(width),
        );
        k.barrier();
        for _ in 0..2 {
            // Only what the workgroup's first threads have cleared is read.
            let index = k.with(Op::And, self.index(), 31);
            let address = k.with(Op::Mul, index, self.pick(&[1, 4, 4, 8, 12]));
            let (address, mask) = (
                k.with(Op::Add, address, self.pick(&[0, 4, 64])),
                self.mask(k),
            );
            let width = self.pick(&WIDTHS);
            self.data
                .extend(k.load(access(Space::Shared, width), mask, address));
        }
        k.barrier();
    }

    fn through_private(&mut self, k: &mut Kernel) {
        let [stored, loaded] =
            [(); 2].map(|()| k.with(Op::And, self.index(), self.pick(&[28, 28, 31])));
        let (width, mask) = (self.pick(&WIDTHS), self.mask(k));
        k.store(
            access(Space::Private, width),
            mask,
            stored,
            &self.data_of(width),
        );
        let width = self.pick(&WIDTHS);
        self.data
            .extend(k.load(access(Space::Private, width), k.live, loaded));
    }

    /// Each operation has a word range of its own, so that the order of the lanes cannot show.
    fn atomic(&mut self, k: &mut Kernel) {
        let ops = [
            AtomicOp::Add,
            AtomicOp::Sub,
            AtomicOp::Xor,
            AtomicOp::Or,
            AtomicOp::MinS,
            AtomicOp::MaxU,
        ];
        let which = self.below(ops.len());
        let index = k.with(Op::And, self.index(), self.pick(&[0, 7]));
        let index = k.with(Op::Add, index, 8 * which as u64);
        let (mask, address) = (self.mask(k), k.element(k.output, index, 4));
        k.op(
            Op::Atomic(Space::Global, ops[which]),
            &[mask, address, self.datum()],
        );
    }

    fn exchange(&mut self, k: &mut Kernel) {
        let (mask, datum, index) = (self.mask(k), self.datum(), self.index());
        let ballot = k.ir.emit(Op::Ballot, k.ir.function().mask_type(), &[mask]);
        let shifted = k.with(Op::ShrU, ballot, 1);
        let neighbour = k.ir.emit(Op::LaneBit, Type::Bool, &[shifted]);
        let first = k.op(Op::ReadFirstLane, &[mask, index]);
        let (read, shuffled) = (
            k.op(Op::ReadLane, &[datum, first]),
            k.op(Op::Shuffle, &[datum, index]),
        );
        self.data
            .push(k.op(Op::Select, &[neighbour, read, shuffled]));
        self.words.extend([first, k.ir.input(Input::LaneId)]);
    }

    /// A loop that advances an index and sums what its body finds.
    fn repeat(&mut self, k: &mut Kernel, depth: u32) {
        let [round, index, sum] = [(); 3].map(|()| k.ir.new_variable(Type::I32));
        let zero = k.word(0);
        for (variable, start) in [(round, zero), (index, self.index()), (sum, zero)] {
            k.ir.set(variable, start);
        }
        k.repeat(|k| {
            let current = k.ir.get(index);
            self.words
                .extend([current, current, current, k.ir.get(round)]);
            self.statements(k, 6, depth + 1);
            let advanced = k.op(Op::Add, &[current, self.index()]);
            let next = match self.below(4) {
                0 => self.index(),
                1 => advanced,
                _ => k.with(Op::Add, current, self.pick(&EDGES).into()),
            };
            k.ir.set(index, next);
            let total = k.ir.get(sum);
            let total = k.op(Op::Add, &[total, self.data[self.data.len() - 1]]);
            k.ir.set(sum, total);
            self.data.push(total);
            let rounds = k.ir.get(round);
            let rounds = k.with(Op::Add, rounds, 1);
            k.ir.set(round, rounds);
            k.with(Op::ICmp(IntCond::LtU), rounds, 3)
        });
    }

    fn statements(&mut self, k: &mut Kernel, count: usize, depth: u32) {
        for _ in 0..count {
            match self.below(20) {
                0..=3 => self.load_global(k),
                4 => {
                    let (width, mask) = (self.pick(&WIDTHS), self.mask(k));
                    let words = self.data_of(width);
                    self.store_global(k, width, mask, &words);
                }
                5 if self.shares => self.through_shared(k),
                6 if self.exchanges => self.exchange(k),
                7 => self.through_private(k),
                8 => self.atomic(k),
                9 if depth < 2 => self.repeat(k, depth),
                _ => {
                    let word = self.arithmetic(k);
                    self.words.push(word);
                }
            }
        }
    }

    fn kernel(&mut self, wave_size: u32) -> Kernel {
        let mut k = Kernel::new(wave_size, self.grid);
        self.words = vec![
            k.local,
            k.global,
            k.ir.input(Input::LocalId(0)),
            k.ir.input(Input::LocalId(1)),
        ];
        for offset in [16, 20] {
            let argument = k.ir.emit(Op::Argument(offset), Type::I32, &[]);
            self.words
                .extend([argument, k.op(Op::Add, &[argument, k.global])]);
        }
        self.data = vec![k.global];
        for offset in (0..PRIVATE_BYTES).step_by(16) {
            let offset = k.word(offset);
            k.store(
                access(Space::Private, Width::Words(4)),
                k.live,
                offset,
                &[k.local; 4],
            );
        }
        if self.shares {
            let (address, zero) = (k.with(Op::Mul, k.local, 16), k.word(0));
            k.store(
                access(Space::Shared, Width::Words(4)),
                k.live,
                address,
                &[zero; 4],
            );
            k.barrier();
        }
        self.statements(&mut k, 30, 0);
        for values in [self.words.clone(), self.data.clone()] {
            let digest = values.into_iter().fold(k.word(0), |digest, value| {
                let scaled = k.with(Op::Mul, digest, 33);
                k.op(Op::Xor, &[scaled, value])
            });
            let live = k.live;
            self.store_global(&mut k, Width::Words(1), live, &[digest]);
        }
        k
    }
}

fn check(seed: u8, round: u8) {
    let mut key = [seed; 32];
    key[0] = round;
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &key);
    let workgroup = WORKGROUPS[usize::from(seed) % WORKGROUPS.len()];
    let (is_general, wave_size) = (
        random.random_ratio(1, 5),
        if random.random_ratio(1, 4) { 64 } else { 32 },
    );
    let shares = workgroup != [1; 3] && random.random_ratio(1, 2);
    let cut = if is_general && !shares {
        workgroup[0] / 3
    } else {
        0
    };
    let grid = Grid {
        size: [2 * workgroup[0] - cut, 2 * workgroup[1], workgroup[2]],
        workgroup,
    };
    // Lanes that hold no thread have no defined values to exchange.
    let exchanges =
        cut == 0 && workgroup.iter().product::<u32>() % wave_size == 0 && random.random_ratio(1, 3);
    let input: Vec<u32> = (0..INPUT_WORDS)
        .map(|index| index.wrapping_mul(0x9e37_79b9))
        .collect();
    let mut generator = Generator {
        random,
        grid,
        words: Vec::new(),
        data: Vec::new(),
        slots: 0,
        shares,
        exchanges,
    };
    let mut built = generator
        .kernel(wave_size)
        .finish((!is_general).then_some(workgroup));
    let data = Data {
        grid,
        input: &input,
        arguments: &[generator.pick(&EDGES), generator.pick(&EDGES)],
        output_words: (ATOMIC_WORDS + SLOT_WORDS * grid.threads() * generator.slots) as usize,
    };
    let host = generator.pick(&hosts());
    built.lanes = generator.pick(&harness::WIDTHS);
    let (expected, actual) = (built.interpret(&data), built.run(host, &data));
    let mismatch = expected
        .iter()
        .zip(&actual)
        .position(|(expected, actual)| expected != actual);
    assert_eq!(
        mismatch, None,
        "seed {seed}, round {round}, {host:?}, {:?} lanes, {grid:?}\n{}",
        built.lanes, built.function
    );
}

#[test]
fn random_kernels_agree_with_the_interpreter() {
    (0..12).for_each(|seed| check(seed, 0));
}

#[test]
#[ignore = "long: run it after changing the shape analysis"]
fn many_random_kernels_agree_with_the_interpreter() {
    (0..250).for_each(|seed| check(seed, 1));
}
