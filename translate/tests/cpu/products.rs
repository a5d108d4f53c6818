//! Seeded random kernels of matrix products and outer products, whose sums stay in the frame.

use ironstone_translate::cpu::{Host, Variant};
use ironstone_translate::ir::{
    Dot, Element, Factor, IntCond, Layout, Matrix, MatrixForm, Op, Space, Type, Value, Variable,
    Width,
};
use ironstone_translate::{Mode, translate_ir};
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::harness::{Data, Grid, Kernel, access, hosts};

const SUMS: usize = 32;
const INPUT_WORDS: u32 = 4096;

struct Generator {
    k: Kernel,
    rng: TestRng,
    sums: Vec<Variable>,
    round: Variable,
}

impl Generator {
    /// A word of the input, the same in the lanes that differ only outside `lane_bits`.
    fn input(&mut self, lane_bits: u64) -> Value {
        let k = &mut self.k;
        let (index, round) = (k.with(Op::And, k.local, lane_bits), k.ir.get(self.round));
        let index = k.op(Op::Add, &[index, round]);
        let index = k.with(Op::Add, index, self.rng.random_range(0..2048));
        let (address, all) = (k.element(k.input, index, 4), k.ir.constant(Type::Bool, 1));
        let load = Op::Load(access(Space::Global, Width::Words(1)));
        k.ir.emit(load, Type::I32, &[all, address])
    }

    fn any_sum(&mut self) -> Value {
        self.k.ir.get(self.sums[self.rng.random_range(0..SUMS)])
    }

    fn sometimes_wait(&mut self) {
        if self.rng.random_ratio(1, 4) {
            self.k.barrier();
        }
    }

    fn outer_product(&mut self, rows: usize) {
        let patterns = [0xff, 0xf, 0xf0, 0x7, 0xe0, 0x10, 0x28];
        let patterns = [(); 2].map(|()| patterns[self.rng.random_range(0..patterns.len())]);
        for _ in 0..self.rng.random_range(1..5) {
            let [a, b] = [(rows, patterns[0]), (SUMS / rows, patterns[1])].map(|(count, bits)| {
                let factor = |_| {
                    let word = self.input(bits);
                    self.k.ir.emit(Op::Bitcast, Type::F32, &[word])
                };
                Vec::from_iter((0..count).map(factor))
            });
            self.sometimes_wait();
            for (index, &variable) in self.sums.iter().enumerate() {
                let ir = &mut self.k.ir;
                let old = ir.get(variable);
                let old = ir.emit(Op::Bitcast, Type::F32, &[old]);
                let new = ir.emit(Op::Fma, Type::F32, &[a[index % rows], b[index / rows], old]);
                let new = ir.emit(Op::Bitcast, Type::I32, &[new]);
                ir.set(variable, new);
            }
        }
    }

    /// Of integers, so that any bits will do, and the order of the terms does not matter.
    fn matrix_product(&mut self, matrix: Matrix) {
        let words = matrix.words(Factor::A) + matrix.words(Factor::B);
        let factor = |_| match self.rng.random_ratio(1, 4) {
            true => self.any_sum(),
            false => self.input(0xff),
        };
        let factors = Vec::from_iter((0..words).map(factor));
        for _ in 0..self.rng.random_range(1..4) {
            let count = matrix.sum_words();
            let first = self.rng.random_range(0..=2 * (SUMS / count - 1)) * count / 2;
            let (ir, variables) = (&mut self.k.ir, &self.sums[first..][..count]);
            let addends = Vec::from_iter(variables.iter().map(|&it| ir.get(it)));
            let operands = [&factors[..], &addends].concat();
            let product = ir.emit(Op::Matrix(matrix), Type::Words(count as u8), &operands);
            for (index, &variable) in (0..).zip(variables) {
                let word = ir.emit(Op::Word(index), Type::I32, &[product]);
                ir.set(variable, word);
            }
            self.sometimes_wait();
        }
    }

    /// Moves sums about, so that some outlive the products that they are added to.
    fn disturb(&mut self) {
        let [a, b] = [(); 2].map(|()| self.sums[self.rng.random_range(0..SUMS)]);
        let [old_a, old_b] = [a, b].map(|it| self.k.ir.get(it));
        self.k.ir.set(a, old_b);
        if self.rng.random() {
            self.k.ir.set(b, old_a);
        }
    }

    fn rounds(&mut self, step: impl Fn(&mut Self)) {
        let zero = self.k.word(0);
        self.k.ir.set(self.round, zero);
        let header = self.k.begin_loop();
        for _ in 0..self.rng.random_range(1..3) {
            let earlier = self.any_sum();
            step(self);
            if self.rng.random() {
                self.disturb();
            }
            if self.rng.random_ratio(1, 3) {
                self.k.ir.set(self.sums[0], earlier);
            }
        }
        let round = self.k.ir.get(self.round);
        let round = self.k.with(Op::Add, round, 1);
        self.k.ir.set(self.round, round);
        let goes_on = self.k.with(Op::ICmp(IntCond::LtU), round, 3);
        self.k.end_loop(header, goes_on);
    }
}

/// Gives the generated code, which shows whether it has taken the way that is being tested.
fn check(seed: u8, wave_size: u32, step: impl Fn(&mut Generator)) -> String {
    let grid = Grid::line(2, wave_size * (1 + u32::from(seed % 2)));
    let mut k = Kernel::new(wave_size, grid);
    let mut generator = Generator {
        sums: Vec::from_iter((0..SUMS).map(|_| k.ir.new_variable(Type::I32))),
        round: k.ir.new_variable(Type::I32),
        rng: TestRng::from_seed(RngAlgorithm::XorShift, &[seed + 1; 16]),
        k,
    };
    let zero = generator.k.word(0);
    generator
        .sums
        .iter()
        .for_each(|&it| generator.k.ir.set(it, zero));
    generator.rounds(&step);
    generator.rounds(&step);
    let Generator { mut k, sums, .. } = generator;
    for (index, variable) in (0..).zip(sums) {
        let place = k.with(Op::Add, k.global, index * u64::from(grid.threads()));
        let sum = k.ir.get(variable);
        k.write(place, sum);
    }

    let single = |at: u32| (at.wrapping_mul(0x9e37_79b9) as f32 / 3e9 - 0.7).to_bits();
    let data = Data {
        grid,
        input: &Vec::from_iter((0..INPUT_WORDS).map(single)),
        arguments: &[],
        output_words: SUMS * grid.threads() as usize,
    };
    let built = k.finish(Some(grid.workgroup));
    let variant = Variant::whole(grid.workgroup);
    let code = translate_ir(
        built.function.clone(),
        &Host::Avx2,
        &variant,
        Mode::Optimised,
    );
    let expected = built.interpret(&data);
    for host in hosts() {
        assert!(built.run(host, &data) == expected, "seed {seed}, {host:?}");
    }
    code.unwrap().code
}

#[test]
fn outer_products_take_their_terms_in_order() {
    let is_tiled = |&seed: &u8| {
        let (wave_size, rows) = (32 << (seed / 2 % 2), 2 << (seed % 3));
        check(seed, wave_size, |it| it.outer_product(rows)).contains("store volatile <8 x float>")
    };
    // Moving the sums about leaves some kernels no whole grid.
    assert!((0..8).filter(is_tiled).count() >= 4);
}

#[test]
fn matrix_products_keep_the_sums_that_are_still_needed() {
    let shapes = [
        (Layout::Cdna, 16, 32, Element::I8),
        (Layout::Cdna, 32, 8, Element::I8),
        (Layout::Rdna3Wave32, 16, 16, Element::U8),
        (Layout::Rdna4Wave32, 16, 32, Element::I4),
        (Layout::Rdna3Wave32, 16, 16, Element::I8),
    ];
    for seed in 0..10 {
        let (layout, side, depth, rows) = shapes[usize::from(seed / 2)];
        let matrix = Matrix {
            layout,
            side,
            depth,
            blocks: 1,
            rows,
            columns: match (rows.bits(), seed) {
                (8, 1 | 5) => Element::U8,
                (8, _) => Element::I8,
                _ => Element::U4,
            },
            form: MatrixForm::Dense,
        };
        let code = check(seed, layout.lanes() as u32, |it| it.matrix_product(matrix));
        assert!(code.contains("@matrix."));
    }
}

#[test]
fn matrix_products_widen_every_float_of_eight_bits() {
    use Element::{E4M3, E4M3Fnuz, E5M2, E5M2Fnuz};
    for rows in [E4M3, E5M2, E4M3Fnuz, E5M2Fnuz] {
        let matrix = Matrix {
            layout: Layout::Cdna,
            side: 32,
            depth: 16,
            blocks: 1,
            rows,
            columns: E4M3,
            form: MatrixForm::Dense,
        };
        // Each row of A has one term, so that no two NaNs meet.
        let code = check(0, 64, |Generator { k, sums, .. }| {
            let (zero, ones) = (k.word(0), k.word(0x3838_3838));
            let has_term = k.with(Op::ICmp(IntCond::LtU), k.local, 32);
            for first in (0..256).step_by(32) {
                let bits = k.with(Op::Add, k.local, first);
                let term = k.ir.emit(Op::Select, Type::I32, &[has_term, bits, zero]);
                let operands = [&[term, zero, ones, ones][..], &[zero; 16]].concat();
                let product = k.ir.emit(Op::Matrix(matrix), Type::Words(16), &operands);
                for (index, &variable) in (0..16).zip(&*sums) {
                    let word = k.ir.emit(Op::Word(index), Type::I32, &[product]);
                    let (old, high) = (k.ir.get(variable), k.with(Op::ShrU, word, 16));
                    let old = k.with(Op::Mul, old, 0x9e37_79b9);
                    let new = k.op(Op::Add, &[old, high]);
                    k.ir.set(variable, new);
                }
            }
        });
        assert!(code.contains("@matrix."));
    }
}

#[test]
fn dot_products_take_bytes_of_either_sign() {
    use Element::{I8, U8};
    let code = check(0, 32, |generator| {
        let kinds = [(I8, I8), (I8, U8), (U8, I8), (U8, U8)];
        for (index, variable) in generator.sums.clone().into_iter().enumerate() {
            let (left, right) = kinds[index % 4];
            let [a, b] = [4, 8].map(|bit| {
                let word = generator.input(0xff);
                let kept = if index & bit == 0 { !0 } else { 0x7f7f_7f7f };
                let word = generator.k.with(Op::Mul, word, 0x9e37_79b9);
                generator.k.with(Op::And, word, kept & 0xffff_ffff)
            });
            let (saturates, old) = (false, generator.k.ir.get(variable));
            let dot = Op::Dot(Dot {
                left,
                right,
                saturates,
            });
            let new = generator.k.op(dot, &[a, b, old]);
            generator.k.ir.set(variable, new);
        }
    });
    assert!(code.contains("pmadd"));
}
