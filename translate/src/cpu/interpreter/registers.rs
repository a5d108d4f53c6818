//! A wave's registers, and the types that their words are read as.

use std::ops::{Deref, DerefMut};

use crate::cpu::bytecode::{BANK_LANES, Register};

/// What a register holds.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub(super) struct Word([u32; BANK_LANES]);

impl Word {
    pub const ZERO: Word = Word([0; BANK_LANES]);

    #[inline(always)]
    pub fn splat(word: u32) -> Word {
        Word([word; BANK_LANES])
    }

    #[inline(always)]
    pub fn from_fn(mut of_lane: impl FnMut(usize) -> u32) -> Word {
        let mut word = Word::ZERO;
        for lane in 0..BANK_LANES {
            word.0[lane] = of_lane(lane);
        }
        word
    }
}

impl Deref for Word {
    type Target = [u32; BANK_LANES];

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Word {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// The registers of 32 lanes.
#[derive(Clone, Copy)]
pub(super) struct Bank {
    variables: *mut u8,
    constants_end: *const u8,
}

impl Bank {
    /// # Safety
    /// It is only given registers that lie in `variables` or `constants`, and no register is written
    /// while it is borrowed. Allocation sees to both.
    #[inline(always)]
    pub unsafe fn new(variables: *mut u8, constants: &[Word]) -> Bank {
        Bank {
            variables,
            constants_end: constants.as_ptr_range().end.cast(),
        }
    }

    #[inline(always)]
    pub fn read(&self, register: Register) -> &Word {
        let base =
            std::hint::select_unpredictable(register < 0, self.constants_end, self.variables);
        // SAFETY: `new`'s promise.
        unsafe { &*base.offset(register as isize).cast() }
    }

    #[inline(always)]
    pub fn write(&self, register: Register, word: Word) {
        // SAFETY: `new`'s promise.
        unsafe { *self.variables.offset(register as isize).cast() = word };
    }

    /// The words of the `T` in the first of `registers`.
    #[inline(always)]
    pub fn read_as<T: Lane>(&self, registers: &[Register]) -> [&Word; 2] {
        let word = |index: usize| match index < T::WORDS {
            true => self.read(registers[index]),
            false => &Word::ZERO,
        };
        [word(0), word(1)]
    }

    #[inline(always)]
    pub fn write_as<T: Lane>(&self, registers: &[Register], mut of_lane: impl FnMut(usize) -> T) {
        let (mut low, mut high) = (Word::ZERO, Word::ZERO);
        for lane in 0..BANK_LANES {
            [low[lane], high[lane]] = of_lane(lane).split();
        }
        self.write(registers[0], low);
        if T::WORDS == 2 {
            self.write(registers[1], high);
        }
    }
}

/// One lane of a value.
pub(super) trait Lane: Copy + Default {
    const WORDS: usize;

    fn join(low: u32, high: u32) -> Self;
    fn split(self) -> [u32; 2];

    #[inline(always)]
    fn of([low, high]: [&Word; 2], lane: usize) -> Self {
        Self::join(low[lane], high[lane])
    }
}

macro_rules! lanes {
    ($($ty:ty, $words:literal: |$bits:pat_param| $join:expr, |$value:pat_param| $split:expr;)*) => {$(
        impl Lane for $ty {
            const WORDS: usize = $words;

            #[inline(always)]
            fn join(low: u32, high: u32) -> Self {
                let $bits = u64::from(low) | u64::from(high) << 32;
                $join
            }

            #[inline(always)]
            fn split(self) -> [u32; 2] {
                let $value = self;
                let bits: u64 = $split;
                [bits as u32, (bits >> 32) as u32]
            }
        }
    )*};
}

lanes! {
    (), 0: |_| {}, |()| 0;
    bool, 1: |bits| bits != 0, |it| u32::from(it).wrapping_neg().into();
    u8, 1: |bits| bits as u8, |it| it.into();
    u16, 1: |bits| bits as u16, |it| it.into();
    u32, 1: |bits| bits as u32, |it| it.into();
    i32, 1: |bits| bits as i32, |it| (it as u32).into();
    f32, 1: |bits| f32::from_bits(bits as u32), |it| it.to_bits().into();
    u64, 2: |bits| bits, |it| it;
    i64, 2: |bits| bits as i64, |it| it as u64;
    f64, 2: |bits| f64::from_bits(bits), |it| it.to_bits();
}

/// Instructions of one kind, in one wave.
#[derive(Clone, Copy)]
pub(super) struct Instructions<'a> {
    pub banks: &'a [Bank],
    pub registers: &'a [Register],
}

impl Instructions<'_> {
    /// Calls `operate` for each instruction, of `arity` registers, in each bank.
    #[inline(always)]
    pub fn each(self, arity: usize, operate: impl Fn(Bank, &[Register])) {
        for &bank in self.banks {
            let mut rest = self.registers;
            while let Some((registers, later)) = rest.split_at_checked(arity) {
                operate(bank, registers);
                rest = later;
            }
        }
    }

    /// Gives each lane a function of its operands.
    #[inline(always)]
    pub fn ternary<A: Lane, B: Lane, C: Lane, R: Lane>(self, f: impl Fn(A, B, C) -> R) {
        self.each(
            A::WORDS + B::WORDS + C::WORDS + R::WORDS,
            #[inline(always)]
            move |bank, registers| {
                let (a, rest) = (bank.read_as::<A>(registers), &registers[A::WORDS..]);
                let (b, rest) = (bank.read_as::<B>(rest), &rest[B::WORDS..]);
                let (c, rest) = (bank.read_as::<C>(rest), &rest[C::WORDS..]);
                bank.write_as(
                    rest,
                    #[inline(always)]
                    |lane| f(A::of(a, lane), B::of(b, lane), C::of(c, lane)),
                );
            },
        );
    }

    /// For a function of `N` words that is not written lane by lane.
    #[inline(always)]
    pub fn on_words<const N: usize>(self, f: impl Fn([&Word; N]) -> Word) {
        self.each(
            N + 1,
            #[inline(always)]
            move |bank, registers| {
                let mut operands = [&Word::ZERO; N];
                for index in 0..N {
                    operands[index] = bank.read(registers[index]);
                }
                bank.write(registers[N], f(operands));
            },
        );
    }
}
