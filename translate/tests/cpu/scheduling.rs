//! Waves that wait for each other or trap, and lanes that part.

use ironstone_translate::cpu::Host;
use ironstone_translate::ir::{
    Access, AtomicOp, Input, IntCond, Op, Space, Terminator, Trap, Type, Width,
};

use crate::harness::{Data, Grid, Kernel, PRIVATE_BYTES, access, hosts};

fn run(k: Kernel, grid: Grid, output_words: usize) -> Vec<u32> {
    k.finish(Some(grid.workgroup)).run(
        Host::detect(),
        &Data {
            grid,
            input: &[],
            arguments: &[],
            output_words,
        },
    )
}

#[test]
fn a_barrier_does_not_wait_for_waves_that_have_ended() {
    let grid = Grid::line(2, 256);
    let mut k = Kernel::new(32, grid);
    let (then, otherwise, limit) = (k.ir.new_block(), k.ir.new_block(), k.word(128));
    let cond = k.any_below(k.local, limit);
    k.ir.terminate(Terminator::Branch {
        cond,
        then,
        otherwise,
    });
    k.ir.switch_to(then);
    let word = access(Space::Shared, Width::Words(1));
    let own = k.with(Op::Mul, k.local, 4);
    k.store(word, k.live, own, &[k.global]);
    k.barrier();
    let opposite = k.with(Op::Xor, own, 4 * 127);
    let found = k.load(word, k.live, opposite)[0];
    k.write(k.global, found);
    k.ir.terminate(Terminator::Jump(otherwise));
    k.ir.switch_to(otherwise);
    let expected: Vec<_> = (0..512)
        .map(|thread| if thread % 256 < 128 { thread ^ 127 } else { 0 })
        .collect();
    assert_eq!(run(k, grid, 512), expected);
}

#[test]
fn a_wave_can_spin_on_a_later_one_while_others_are_at_a_barrier() {
    let grid = Grid::line(1, 128);
    let mut k = Kernel::new(32, grid);
    // Each wave waits until all later waves have counted their threads.
    let (wave, last) = (k.ir.input(Input::WaveId), k.word(3));
    let later = k.op(Op::Sub, &[last, wave]);
    let turn = k.with(Op::Mul, later, 32);
    let counter = Access {
        coherent: true,
        ..access(Space::Global, Width::Words(1))
    };
    k.repeat(|k| {
        let count = k.load(counter, k.live, k.output)[0];
        k.any_below(count, turn)
    });
    let one = k.word(1);
    let ticket = k.ir.emit(
        Op::Atomic(Space::Global, AtomicOp::Add),
        Type::I32,
        &[k.live, k.output, one],
    );
    k.barrier();
    let total = k.load(counter, k.live, k.output)[0];
    let (index, word) = (k.with(Op::Add, ticket, 1), k.op(Op::Add, &[total, later]));
    k.write(index, word);
    let expected: Vec<_> = [128]
        .into_iter()
        .chain((0..128).map(|ticket| 128 + ticket / 32))
        .collect();
    assert_eq!(run(k, grid, 129), expected);
}

#[test]
fn lanes_that_follow_lists_find_their_own_ends() {
    let grid = Grid::line(2, 48);
    let mut k = Kernel::new(32, grid);
    let (node, walking) = (k.ir.new_variable(Type::I32), k.ir.new_variable(Type::Bool));
    let word = access(Space::Global, Width::Words(1));
    let head = k.element(k.input, k.global, 4);
    let head = k.load(word, k.live, head)[0];
    k.ir.set(node, head);
    k.ir.set(walking, k.live);
    k.repeat(|k| {
        let (at, mask) = (k.ir.get(node), k.ir.get(walking));
        let (link, visits) = (k.element(k.input, at, 4), k.element(k.output, at, 4));
        let next = k.load(word, mask, link)[0];
        k.store(word, mask, visits, &[next]);
        let goes_on = k.with(Op::ICmp(IntCond::Ne), next, 0);
        let mask = k.op(Op::And, &[goes_on, mask]);
        k.ir.set(node, next);
        k.ir.set(walking, mask);
        k.op(Op::Any, &[mask])
    });
    let input: Vec<u32> = (0..96).map(|node| node * 2 / 3).collect();
    let data = Data {
        grid,
        input: &input,
        arguments: &[],
        output_words: 96,
    };
    let expected = [&input[..64], &[0; 32]].concat();
    let built = k.finish(Some(grid.workgroup));
    for host in hosts() {
        assert_eq!(built.run(host, &data), expected, "{host:?}");
    }
}

#[test]
fn a_store_past_a_dynamic_stack_traps() {
    let grid = Grid::line(1, 32);
    let mut k = Kernel::new(32, grid);
    let offset = k.ir.emit(Op::Argument(16), Type::I32, &[]);
    let word = access(Space::Private, Width::Words(1));
    k.store(word, k.live, offset, &[k.global]);
    let found = k.load(word, k.live, offset)[0];
    k.write(k.global, found);
    let mut built = k.finish(Some(grid.workgroup));
    built.function.facts.dynamic_stack = true;
    let run = |offset| {
        built.try_run(
            Host::detect(),
            &Data {
                grid,
                input: &[],
                arguments: &[offset],
                output_words: 32,
            },
        )
    };
    assert_eq!(run(PRIVATE_BYTES - 4), Ok((0..32).collect()));
    assert_eq!(run(PRIVATE_BYTES), Err(Trap::StackOverflow.to_word()));
}
