//! Each operation that LLVM defines differently from the IR, on the values where it does.

use ironstone_translate::ir::{Approx, FloatCond, HalfOp, Op, Space, Type, Value, Width};

use crate::harness::{Data, Grid, Kernel, WIDTHS, access, hosts};

const EDGES: [f32; 16] = [
    0.0,
    -0.0,
    1.0,
    -1.5,
    2.5,
    -0.75,
    1e-40,
    65520.0,
    2147483648.0,
    -2147483904.0,
    4294967296.0,
    4294967040.0,
    f32::MAX,
    f32::INFINITY,
    f32::NEG_INFINITY,
    f32::NAN,
];

/// Runs `results` on each pair of input words, and checks each result with `agree`.
fn compare(
    input: &[u32],
    results: impl Fn(&mut Kernel, [Value; 2]) -> Vec<(Op, Value)>,
    agree: impl Fn(Op, Type, u32, u32) -> bool,
) {
    let threads = input.len() / 2;
    let grid = Grid::line(threads as u32 / 64, 64);
    let mut k = Kernel::new(32, grid);
    let address = k.element(k.input, k.global, 8);
    let words = k.load(access(Space::Global, Width::Words(2)), k.live, address);
    let results = results(&mut k, [words[0], words[1]]);
    let types: Vec<_> = results.iter().map(|&(_, value)| k.ir.ty(value)).collect();
    for (row, &(_, value)) in results.iter().enumerate() {
        let choices = [value, k.word(1), k.word(0)];
        let word = match types[row] {
            Type::Bool => k.op(Op::Select, &choices),
            Type::F32 => k.ir.emit(Op::Bitcast, Type::I32, &[value]),
            _ => value,
        };
        let index = k.with(Op::Add, k.global, (row * threads) as u64);
        k.write(index, word);
    }
    let mut built = k.finish(Some(grid.workgroup));
    let data = Data {
        grid,
        input,
        arguments: &[],
        output_words: threads * results.len(),
    };
    let expected = built.interpret(&data);
    for (host, lanes) in hosts()
        .into_iter()
        .flat_map(|host| WIDTHS.map(|lanes| (host, lanes)))
    {
        built.lanes = lanes;
        for (at, (&expected, actual)) in expected.iter().zip(built.run(host, &data)).enumerate() {
            let (op, ty, operands) = (
                results[at / threads].0,
                types[at / threads],
                &input[2 * (at % threads)..][..2],
            );
            assert!(
                agree(op, ty, expected, actual),
                "{op:?} of {operands:x?} on {host:?} at {lanes:?}: {actual:x}, not {expected:x}"
            );
        }
    }
}

fn both_nan(a: u32, b: u32) -> bool {
    f32::from_bits(a).is_nan() && f32::from_bits(b).is_nan()
}

#[test]
fn exact_operations_give_the_same_bits() {
    let input: Vec<_> = EDGES
        .iter()
        .flat_map(|a| EDGES.iter().flat_map(move |b| [a.to_bits(), b.to_bits()]))
        .collect();
    let results = |k: &mut Kernel, words: [Value; 2]| {
        let floats = words.map(|word| k.ir.emit(Op::Bitcast, Type::F32, &[word]));
        let double = k.ir.emit(Op::FloatCast, Type::F64, &floats[..1]);
        let exponent = k.with(Op::ShrS, words[1], 22);
        let scaled = k.ir.emit(Op::Ldexp, Type::F64, &[double, exponent]);
        let mut results = Vec::new();
        let mut add = |ops: &[Op], ty, args: &[Value]| {
            results.extend(ops.iter().map(|&op| (op, k.ir.emit(op, ty, args))))
        };
        let to_int = [true, false].map(|signed| Op::FloatToInt { signed });
        add(&[Op::FMin, Op::FMax, Op::FDiv], Type::F32, &floats);
        add(
            &[Op::Sqrt, Op::RoundEven, Op::Floor, Op::Ceil, Op::Trunc],
            Type::F32,
            &floats[..1],
        );
        add(
            &[FloatCond::Ne, FloatCond::Le, FloatCond::Unordered].map(Op::FCmp),
            Type::Bool,
            &floats,
        );
        add(&[Op::Ldexp], Type::F32, &[floats[0], exponent]);
        add(&[Op::Ldexp], Type::F32, &[floats[0], words[1]]);
        add(&[Op::FloatCast], Type::F32, &[scaled]);
        add(&to_int, Type::I32, &floats[..1]);
        add(&to_int, Type::I32, &[double]);
        add(&[Op::FloatToHalf], Type::I32, &floats[..1]);
        add(
            &[Op::HalfToFloat, Op::IntToFloat { signed: false }],
            Type::F32,
            &words[..1],
        );
        add(
            &[Op::Shl, Op::ShrS, Op::MulHiS, Op::MulHiU],
            Type::I32,
            &words,
        );
        add(
            &[
                Op::LeadingZeros,
                Op::TrailingZeros,
                Op::BitReverse,
                Op::PopCount,
            ],
            Type::I32,
            &words[..1],
        );
        results
    };
    compare(&input, results, |_, ty, a, b| {
        a == b || (ty == Type::F32 && both_nan(a, b))
    });
}

#[test]
fn approximations_are_within_one_ulp_of_the_rounded_result() {
    let everywhere = (0..2032).map(|step| f32::from_bits(step * 2_113_663));
    let near_one = (0..2048).map(|step| step as f32 * 0.001_953 - 2.0);
    let input: Vec<_> = EDGES
        .into_iter()
        .chain(everywhere)
        .chain(near_one)
        .flat_map(|x| [x.to_bits(), 0])
        .collect();
    let results = |k: &mut Kernel, words: [Value; 2]| {
        let x = k.ir.emit(Op::Bitcast, Type::F32, &words[..1]);
        let functions = [
            Approx::Rcp,
            Approx::Rsq,
            Approx::Exp2,
            Approx::Log2,
            Approx::SinTurns,
            Approx::CosTurns,
        ];
        functions
            .map(Op::Approx)
            .map(|op| (op, k.op(op, &[x])))
            .to_vec()
    };
    compare(&input, results, |op, _, a, b| {
        // The hardware's sine and cosine have a bound on the absolute error.
        let is_periodic = matches!(op, Op::Approx(Approx::SinTurns | Approx::CosTurns));
        a.abs_diff(b) <= 1
            || both_nan(a, b)
            || (is_periodic && (f32::from_bits(a) - f32::from_bits(b)).abs() <= f32::EPSILON)
    });
}

#[test]
fn arithmetic_on_halves_rounds_once() {
    // Ties with a tiny addend of each sign, denormals, zeros, the largest half and infinity.
    const HALVES: [u32; 16] = [
        0x0000, 0x8000, 0x0001, 0x8001, 0x03ff, 0x3c00, 0xbc00, 0x3c01, 0x3c03, 0x3e00, 0x5e00,
        0xde01, 0x1400, 0x7bff, 0x7c00, 0xfc00,
    ];
    let half = |index: usize| HALVES[index % 16];
    let input = (0..4096).flat_map(|at| [half(at) | half(at >> 4) << 16, half(at >> 8) * 0x1_0001]);
    let results = |k: &mut Kernel, [factors, addend]: [Value; 2]| {
        let [low, high] = [Op::Shl, Op::ShrU].map(|op| k.with(op, factors, 16));
        let operands = [factors, k.op(Op::Or, &[low, high]), addend];
        let ops = [HalfOp::Add, HalfOp::Sub, HalfOp::Mul, HalfOp::Fma];
        let forms = ops.map(|op| [Op::Half(op), Op::HalfPair(op)].map(|form| (form, op.arity())));
        let apply = |&(op, arity): &(Op, usize)| (op, k.op(op, &operands[..arity]));
        forms.as_flattened().iter().map(apply).collect()
    };
    let agree = |_, _, expected: u32, actual: u32| {
        let canonical = |half: u32| {
            if half & 0x7fff > 0x7c00 {
                0x7e00
            } else {
                half & 0xffff
            }
        };
        [0, 16].map(|shift| canonical(expected >> shift))
            == [0, 16].map(|shift| canonical(actual >> shift))
    };
    compare(&Vec::from_iter(input), results, agree);
}
