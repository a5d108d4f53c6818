//! Matrix products.

use super::Done;
use super::arithmetic::extract;
use super::registers::{Instructions, Lane, Word};
use super::units::{Handler, Unit};
use crate::cpu::bytecode::{BANK_LANES, Register};
use crate::cpu::matrix::plan::{MAX_ELEMENTS, PIECE, Plan};
use crate::ir::{Element, Matrix, Op, Type};

/// Each element of a factor in each lane of a wave.
type Unpacked<T> = [[T; 2 * BANK_LANES]; MAX_ELEMENTS];

/// The sums that are computed side by side, so that each need not wait for its last term.
const CHAINS: usize = 4;

#[inline]
pub(super) fn handler<U: Unit>(matrix: Matrix) -> Handler {
    macro_rules! with {
        ($multiply_add:expr) => {
            one_by_one!(|group, operation, one| {
                let mut plans = group.interpreter.plans.iter();
                let plan = plans.find(|it| Op::Matrix(it.0) == operation.op);
                let (matrix, plan) = plan.expect("each product has a plan");
                multiply_as::<U, _>(*matrix, plan, one, $multiply_add);
                Done::Quietly
            })
        };
    }
    match matrix.sum_type() {
        Type::F32 => with!(f32::mul_add),
        Type::F64 => with!(f64::mul_add),
        _ => with!(|a: u32, b, sum| a.wrapping_mul(b).wrapping_add(sum)),
    }
}

#[inline(always)]
fn multiply_as<U: Unit, T: Lane>(
    matrix: Matrix,
    plan: &Plan,
    one: Instructions,
    multiply_add: impl Fn(T, T, T) -> T,
) {
    let operands = matrix.split(one.registers);
    let a = unpack::<U, T>(matrix.rows, operands.a, one);
    let b = unpack::<U, T>(matrix.columns, operands.b, one);
    // The registers of each pair of pieces.
    let place = |pair: usize| {
        (
            &one.banks[pair % one.banks.len()],
            pair / one.banks.len() * T::WORDS,
        )
    };
    for (batch, pieces) in plan.pieces.as_chunks::<CHAINS>().0.iter().enumerate() {
        let mut sums = [[T::default(); PIECE]; CHAINS];
        for (pair, sums) in sums.as_flattened_mut().chunks_mut(BANK_LANES).enumerate() {
            let (bank, word) = place(batch * CHAINS / 2 + pair);
            let addend = bank.read_as::<T>(&operands.c[word..]);
            for (lane, sum) in sums.iter_mut().enumerate() {
                *sum = T::of(addend, lane);
            }
        }
        for [in_a, in_b] in &plan.terms {
            for (sums, [a_lane, b_lane]) in sums.iter_mut().zip(pieces) {
                let element = a[in_a.index][in_a.lane + a_lane];
                let row = &b[in_b.index][in_b.lane + b_lane..][..PIECE];
                for column in 0..PIECE {
                    sums[column] = multiply_add(element, row[column], sums[column]);
                }
            }
        }
        for (pair, sums) in sums.as_flattened().chunks(BANK_LANES).enumerate() {
            let (bank, word) = place(batch * CHAINS / 2 + pair);
            bank.write_as(&operands.rest[word..], |lane| sums[lane]);
        }
    }
}

#[inline(always)]
fn unpack<U: Unit, T: Lane>(
    element: Element,
    words: &[Register],
    one: Instructions,
) -> Unpacked<T> {
    let mut all = [[T::default(); 2 * BANK_LANES]; MAX_ELEMENTS];
    let count = 32 * words.len() / element.bits() as usize;
    for (index, lanes) in all[..count].iter_mut().enumerate() {
        let (word, offset) = element.place(index);
        for (bank, lanes) in one.banks.iter().zip(lanes.as_chunks_mut::<BANK_LANES>().0) {
            let [low, high] = bank.read_as::<T>(&words[word..]);
            let low: Word = match T::WORDS {
                1 => extract::<U>(element, low, offset),
                _ => *low,
            };
            for (lane, it) in lanes.iter_mut().enumerate() {
                *it = T::of([&low, high], lane);
            }
        }
    }
    all
}
