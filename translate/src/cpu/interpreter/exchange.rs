//! What a wave is given, what its lanes read from each other, and what it shows to a probe.

use super::registers::{Instructions, Lane, Word};
use super::units::{Handler, Portable, Unit};
use super::{Done, Workgroup};
use crate::cpu::bytecode::{BANK_LANES, Register};
use crate::cpu::probe::{MAX_LANES, MAX_ROWS, Probe};
use crate::ir::{Input, Op, Type};

impl Instructions<'_> {
    /// A bit for each lane of a `Bool`.
    #[inline(always)]
    pub fn ballot<U: Unit>(self, mask: Register) -> u64 {
        let mut bits = 0;
        for (index, bank) in self.banks.iter().enumerate() {
            bits |= u64::from(U::ballot(bank.read(mask))) << (index * BANK_LANES);
        }
        bits
    }

    /// One lane of a register, modulo the wave size.
    #[inline(always)]
    pub fn lane(self, register: Register, lane: u32) -> u32 {
        let bank = (lane as usize / BANK_LANES) & (self.banks.len() - 1);
        self.banks[bank].read(register)[lane as usize % BANK_LANES]
    }

    /// Gives all lanes of one register, or of two, the same bits.
    #[inline(always)]
    pub fn broadcast(self, results: &[Register], mut bits: u64) {
        for &result in results {
            (self.banks.iter()).for_each(|bank| bank.write(result, Word::splat(bits as u32)));
            bits >>= 32;
        }
    }

    /// Gives each lane a function of its place in the wave.
    #[inline(always)]
    fn spread(self, result: Register, mut of_lane: impl FnMut(u32) -> u32) {
        for (index, bank) in self.banks.iter().enumerate() {
            let word = Word::from_fn(|lane| of_lane((index * BANK_LANES + lane) as u32));
            bank.write(result, word);
        }
    }
}

/// `None` for an operation that is not one of these.
#[inline]
pub(super) fn handler<U: Unit>(op: Op) -> Option<Handler> {
    // For an instruction with these registers.
    macro_rules! with {
        (|$one:ident, $registers:pat_param| $body:expr) => {
            one_by_one!(|_, _, $one| {
                let $registers = $one.registers else {
                    unreachable!()
                };
                $body;
                Done::Quietly
            })
        };
    }
    Some(match op {
        Op::Any => with!(|one, &[mask, result]| {
            let any = u64::from(one.ballot::<U>(mask) != 0);
            one.broadcast(&[result], any.wrapping_neg())
        }),
        Op::Ballot => {
            with!(|one, [mask, results @ ..]| one.broadcast(results, one.ballot::<U>(*mask)))
        }
        Op::LaneBit => with!(|one, [words @ .., result]| {
            for (bank, &word) in one.banks.iter().zip(words) {
                let bits = bank.read(word)[0];
                bank.write_as(&[*result], |lane| bits >> lane & 1 != 0);
            }
        }),
        Op::ReadLane => with!(|one, &[x, lane, result]| {
            one.broadcast(&[result], one.lane(x, one.lane(lane, 0)).into())
        }),
        Op::ReadFirstLane => with!(|one, &[mask, x, result]| {
            let lane = one.ballot::<U>(mask).trailing_zeros();
            one.broadcast(&[result], one.lane(x, lane).into())
        }),
        Op::Shuffle => with!(|one, &[x, lanes, result]| {
            let table = [one.banks[0].read(x), one.banks[one.banks.len() - 1].read(x)];
            for bank in one.banks {
                bank.write(result, U::permute(table, bank.read(lanes)));
            }
        }),
        Op::Argument(_) | Op::Clock | Op::Input(_) => one_by_one!(|group, operation, one| {
            match operation.op {
                Op::Argument(offset) => {
                    let address = group.launch.kernarg.wrapping_add(offset.into());
                    // SAFETY: the launch's arguments are the caller's to vouch for.
                    let word: u32 = unsafe { super::memory::read(address) };
                    one.broadcast(one.registers, word.into());
                }
                Op::Input(input) => group.input(input, one),
                _ => one.broadcast(one.registers, (group.launch.clock)()),
            }
            Done::Quietly
        }),
        Op::Probe(_) => one_by_one!(|group, operation, one| {
            let Op::Probe(code) = operation.op else {
                unreachable!()
            };
            group.probe(code, operation.result, one);
            Done::WithEffects
        }),
        _ => return None,
    })
}

impl Workgroup<'_> {
    #[inline(always)]
    fn input(&self, input: Input, one: Instructions) {
        let (launch, result, first) = (self.launch, one.registers[0], self.wave * self.lanes());
        let uniform = match input {
            Input::KernargAddress => launch.kernarg,
            Input::DispatchAddress => launch.packet,
            Input::QueueAddress => launch.queue,
            Input::DispatchId => launch.dispatch_id,
            Input::ImageBase => launch.image_base,
            Input::LinkTable => launch.link_table,
            Input::StatusAddress => launch.status,
            Input::WorkgroupId(axis) => self.id[usize::from(axis)].into(),
            Input::WaveId => self.wave.into(),
            Input::LaneId => return one.spread(result, |lane| lane),
            Input::LaneLive => {
                let live = self.threads() - first;
                return one.spread(result, |lane| (lane < live).split()[0]);
            }
            Input::LocalId(axis) => {
                let (inner, outer) = self.size.split_at(axis.into());
                let (stride, extent) = (inner.iter().product::<u32>(), outer[0]);
                // Vectors have no integer division. Half a step is far more than the rounding error.
                let divide = |a: u32, b: u32| {
                    let quotient = (a as i32 as f32 + 0.5) * (1.0 / b as f32);
                    // SAFETY: it is under twice the threads of a workgroup.
                    unsafe { quotient.to_int_unchecked::<i32>() as u32 }
                };
                return one.spread(result, |lane| {
                    let index = divide(first.wrapping_add(lane), stride);
                    index.wrapping_sub(divide(index, extent).wrapping_mul(extent))
                });
            }
        };
        one.broadcast(one.registers, uniform);
    }

    #[inline]
    fn probe(&self, code: u64, result: Type, one: Instructions) {
        let (mask, wide, rest) = (one.registers[0], &one.registers[1..3], &one.registers[3..]);
        let (operands, answers) = rest.split_at(rest.len() - result.bits() as usize / 32);
        let lanes = one.ballot::<Portable>(mask);
        let is_wanted = lanes != 0 || result != Type::Void;
        let Some(handler) = self.interpreter.probe.filter(|_| is_wanted) else {
            return;
        };
        let mut probe = Probe {
            rows: [[0; MAX_LANES]; MAX_ROWS],
            wide: [0; MAX_LANES],
            code,
            lanes,
            wave: self.wave,
        };
        for (index, bank) in one.banks.iter().enumerate() {
            for (row, &operand) in probe.rows.iter_mut().zip(operands) {
                row.as_chunks_mut().0[index] = **bank.read(operand);
            }
            let wide = bank.read_as::<u64>(wide);
            probe.wide.as_chunks_mut::<BANK_LANES>().0[index] =
                std::array::from_fn(|lane| u64::of(wide, lane));
        }
        handler(&mut probe);
        for (row, &answer) in probe.rows.iter().zip(answers) {
            one.spread(answer, |lane| row[lane as usize]);
        }
    }
}
