//! Ways through memory that get a layout or an access of their own.

use std::io::Write;

use ironstone_translate::ir::{BufferOperands, IntCond, Op, Space, Type, Width};
use memmap2::MmapOptions;

use crate::harness::{Data, Grid, Kernel, access, hosts};

fn check(k: Kernel, grid: Grid, output_words: usize) {
    let input: Vec<_> = (0..1u32 << 16)
        .map(|at| at.wrapping_mul(0x9e37_79b9))
        .collect();
    check_on(k, grid, &input, output_words);
}

fn check_on(k: Kernel, grid: Grid, input: &[u32], output_words: usize) {
    let data = Data {
        grid,
        input,
        arguments: &[],
        output_words,
    };
    let mut built = k.finish(Some(grid.workgroup));
    (
        built.function.needs_other_lanes,
        built.function.exchanges_registers,
    ) = (false, false);
    let expected = built.interpret(&data);
    assert!(expected.iter().any(|&word| word != 0));
    for host in hosts() {
        assert_eq!(built.run(host, &data), expected, "{host:?}");
    }
}

#[test]
fn lanes_may_be_less_than_an_element_apart() {
    let grid = Grid::line(2, 64);
    let mut k = Kernel::new(32, grid);
    let limit = k.word(100);
    let some = k.op(Op::ICmp(IntCond::LtU), &[k.global, limit]);
    let mut output = k.output;
    for (width, from, to) in [
        (Width::Short, 1, 3),
        (Width::Short, 3, 5),
        (Width::Words(1), 3, 6),
    ] {
        for mask in [k.live, some] {
            let (from, to) = (
                k.element(k.input, k.global, from),
                k.element(output, k.global, to),
            );
            let words = k.load(access(Space::Global, width), mask, from);
            k.store(access(Space::Global, width), mask, to, &words);
            output = k.with(Op::Add, output, 1024);
        }
    }
    check(k, grid, 6 * 256);
}

#[test]
fn a_buffer_with_no_index_may_turn_out_to_be_swizzled() {
    for is_swizzled in [false, true] {
        let grid = Grid::line(2, 64);
        let mut k = Kernel::new(32, grid);
        // The first word of the input is zero, which the translator cannot know.
        let unknown = k.load(access(Space::Global, Width::Words(1)), k.live, k.input)[0];
        let unknown = k.op(Op::ReadFirstLane, &[k.live, unknown]);
        let zero = k.word(0);
        let buffer = BufferOperands {
            base: k.input,
            stride: zero,
            records: k.word(400),
            swizzle: k.with(Op::Add, unknown, is_swizzled.into()),
            flags: k.word(0x3101_4000),
            index: zero,
            offset: k.with(Op::Shl, k.global, 2),
            scalar_offset: zero,
        };
        let load = Op::BufferLoad(access(Space::Global, Width::Words(1)));
        let word = k.ir.emit(
            load,
            Type::I32,
            &[&[k.live], &buffer.to_array()[..]].concat(),
        );
        k.write(k.global, word);
        check(k, grid, 128);
    }
}

#[test]
fn each_lane_may_walk_rows_of_its_own() {
    for rows in [1, 2] {
        let grid = Grid::line(2, 48);
        let mut k = Kernel::new(32, grid);
        let [step, sum] = [(); 2].map(|()| k.ir.new_variable(Type::I32));
        let (zero, rounds) = (k.word(0), k.word(20));
        k.ir.set(step, zero);
        k.ir.set(sum, zero);
        let starts: Vec<_> = (1..=rows)
            .map(|row| k.element(k.input, k.global, 1024 * row))
            .collect();
        k.repeat(|k| {
            let (at, mut total) = (k.ir.get(step), k.ir.get(sum));
            let offset = k.ir.emit(Op::ZeroExtend, Type::I64, &[at]);
            for start in starts {
                let address = k.op(Op::Add, &[start, offset]);
                let word = k.load(access(Space::Global, Width::Words(1)), k.live, address)[0];
                total = k.op(Op::Add, &[total, word]);
            }
            let next = k.with(Op::Add, at, 4);
            k.ir.set(step, next);
            k.ir.set(sum, total);
            k.any_below(next, rounds)
        });
        let total = k.ir.get(sum);
        k.write(k.global, total);
        check(k, grid, 96);
    }
}

#[test]
fn a_chain_of_arithmetic_runs_on_more_lanes_than_a_word_has_bits() {
    for limit in [64, 192, 256] {
        let grid = Grid::line(1, 256);
        let mut k = Kernel::new(32, grid);
        let [round, value] = [(); 2].map(|()| k.ir.new_variable(Type::I32));
        let zero = k.word(0);
        k.ir.set(round, zero);
        k.ir.set(value, k.global);
        k.repeat(|k| {
            let [old, count] = [value, round].map(|variable| k.ir.get(variable));
            let square = k.op(Op::Mul, &[old, old]);
            let (new, count) = (k.with(Op::Add, square, 1), k.with(Op::Add, count, 1));
            k.ir.set(value, new);
            k.ir.set(round, count);
            k.with(Op::ICmp(IntCond::LtU), count, 5)
        });
        let some = k.with(Op::ICmp(IntCond::LtU), k.global, limit);
        let (to, result) = (k.element(k.output, k.global, 8), k.ir.get(value));
        k.store(
            access(Space::Global, Width::Words(2)),
            some,
            to,
            &[result; 2],
        );
        check(k, grid, 512);
    }
}

/// Past the input is a page that cannot be read, where the last lanes would be if they were active.
#[test]
fn lanes_that_share_structures_read_nothing_past_the_last() {
    const PAGE: usize = 4096;
    let mut file = tempfile::tempfile().unwrap();
    let bytes = Vec::from_iter((0..2 * PAGE).map(|at| (at * at / 7) as u8));
    file.write_all(&bytes).unwrap();
    // SAFETY: nothing else has the file, and its part of the mapping is aligned words.
    let mapping = unsafe { MmapOptions::new().len(3 * PAGE).map(&file) }.unwrap();
    // SAFETY: as above.
    let input = unsafe { std::slice::from_raw_parts(mapping.as_ptr().cast(), 2 * PAGE / 4) };

    let shapes = [
        (18, 1, Width::Words(2)),
        (36, 2, Width::Words(1)),
        (34, 2, Width::Short),
        (5, 0, Width::Words(1)),
    ];
    for (size, shift, width) in shapes {
        let grid = Grid::line(4, 32);
        let mut k = Kernel::new(32, grid);
        let structure = k.with(Op::ShrU, k.global, shift);
        let count = 70 >> shift;
        let is_inside = k.with(Op::ICmp(IntCond::LtU), structure, count);
        let first = 2 * PAGE as u64 - (count - 1) * size - u64::from(width.bytes());
        let start = k.with(Op::Add, k.input, first);
        let address = k.element(start, structure, size);
        let words = k.load(access(Space::Global, width), is_inside, address);
        let sum = words.into_iter().reduce(|a, b| k.op(Op::Sub, &[a, b]));
        k.write(k.global, sum.unwrap());
        check_on(k, grid, input, 128);
    }
}

#[test]
fn a_lane_may_straddle_the_end_of_a_buffer() {
    for records in [400, 404, 408, 412] {
        let grid = Grid::line(2, 32);
        let mut k = Kernel::new(32, grid);
        let (zero, quad) = (k.word(0), access(Space::Global, Width::Words(4)));
        let source = BufferOperands {
            base: k.input,
            stride: zero,
            records: k.word(records),
            swizzle: zero,
            flags: k.word(0x3101_4000),
            index: zero,
            offset: k.with(Op::Shl, k.global, 4),
            scalar_offset: zero,
        };
        let operands = [&[k.live], &source.to_array()[..]].concat();
        let loaded = k.ir.emit(Op::BufferLoad(quad), Type::Words(4), &operands);
        let words = [0, 1, 2, 3].map(|index| {
            let word = k.ir.emit(Op::Word(index), Type::I32, &[loaded]);
            k.with(Op::Add, word, 1)
        });
        let target = BufferOperands {
            base: k.output,
            records: k.word(records + 32),
            ..source
        };
        let operands = [&[k.live], &target.to_array()[..], &words].concat();
        k.ir.emit(Op::BufferStore(quad), Type::Void, &operands);
        check(k, grid, 256);
    }
}
