//! Loads, stores and atomics.
//!
//! An access's registers are its mask, the two words of its address, its displacement, and then its
//! data and its results. Shared and private memory are laid out and bounded as in generated code.

use std::sync::atomic::Ordering::{Acquire, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use super::registers::{Bank, Instructions, Lane, Word};
use super::units::{Handler, Portable, Unit};
use super::{Done, Workgroup};
use crate::cpu::abi::SHARED_WINDOW;
use crate::cpu::bytecode::{BANK_LANES, Operation, REGISTER_BYTES, Register};
use crate::interpret::combine;
use crate::ir::{Access, AtomicOp, Op, Space, Trap, Type, Width};

const MASK: usize = 0;
const ADDRESS: usize = 1;
const DISPLACEMENT: usize = 3;
const DATA: usize = 4;

const EVERY_LANE: u32 = u32::MAX;

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Unaligned<T>(T);

/// In one instruction, since another thread may be writing it.
#[inline(always)]
pub(super) unsafe fn read<T: Copy>(address: u64) -> T {
    // SAFETY: the caller vouches for the address.
    unsafe { (address as *const Unaligned<T>).read_volatile().0 }
}

#[inline(always)]
unsafe fn write<T>(address: u64, value: T) {
    // SAFETY: the caller vouches for the address.
    unsafe { (address as *mut Unaligned<T>).write_volatile(Unaligned(value)) }
}

#[inline(always)]
fn set_bits(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (bits != 0).then(|| bits.trailing_zeros() as usize % BANK_LANES);
        bits &= bits.wrapping_sub(1);
        lowest
    })
}

#[inline(always)]
fn lanes_where<U: Unit>(holds: impl Fn(usize) -> bool) -> u32 {
    U::ballot(&Word::from_fn(|lane| holds(lane).split()[0]))
}

/// The shared or private address of each lane.
#[inline(always)]
fn offsets(bank: &Bank, registers: &[Register]) -> Word {
    let (base, displacement) = (
        bank.read(registers[ADDRESS]),
        bank.read(registers[DISPLACEMENT]),
    );
    Word::from_fn(|lane| base[lane].wrapping_add(displacement[lane]))
}

#[inline(always)]
fn global_address(bank: &Bank, registers: &[Register], lane: usize) -> u64 {
    let base = u64::of(bank.read_as::<u64>(&registers[ADDRESS..]), lane);
    base.wrapping_add(bank.read(registers[DISPLACEMENT])[0] as i32 as u64)
}

/// Where the lanes of one bank's access are in the host's memory.
struct Places {
    addresses: [u64; BANK_LANES],
    lanes: u32,
    /// The bytes from one of a lane's words to the next.
    stride: u64,
}

impl Places {
    #[inline(always)]
    fn new(lanes: u32, stride: usize, address: impl Fn(usize) -> u64) -> Places {
        let mut addresses = [0; BANK_LANES];
        for (lane, it) in addresses.iter_mut().enumerate() {
            *it = address(lane);
        }
        Places {
            addresses,
            lanes,
            stride: stride as u64,
        }
    }

    #[inline(always)]
    fn are_consecutive_words(&self) -> bool {
        let mut differences = 0;
        for (lane, address) in self.addresses.iter().enumerate() {
            differences |= address.wrapping_sub(4 * lane as u64) ^ self.addresses[0];
        }
        // Only a volatile access may be made at zero.
        differences == 0 && self.lanes == EVERY_LANE && self.addresses[0] != 0
    }

    /// # Safety
    /// The memory is there, or the fault is the kernel's.
    #[inline(always)]
    unsafe fn transfer<const STORES: bool>(&self, width: Width, bank: &Bank, data: &[Register]) {
        // SAFETY: the caller's promise is the same.
        unsafe {
            match width {
                Width::Byte => self.transfer_as::<u8, STORES>(bank, data),
                Width::Short => self.transfer_as::<u16, STORES>(bank, data),
                // A 64-bit value is never torn.
                Width::Words(count) if count % 2 == 0 && self.stride == 4 => {
                    self.transfer_as::<u64, STORES>(bank, data)
                }
                Width::Words(_) if self.are_consecutive_words() => {
                    let mut address = self.addresses[0];
                    for &register in data {
                        let row = address as *mut [u32; BANK_LANES];
                        match STORES {
                            true => row.write_unaligned(**bank.read(register)),
                            false => bank.write(register, row.cast::<Word>().read_unaligned()),
                        }
                        address = address.wrapping_add(self.stride);
                    }
                }
                Width::Words(_) => self.transfer_as::<u32, STORES>(bank, data),
            }
        }
    }

    #[inline(always)]
    unsafe fn transfer_as<T: Lane, const STORES: bool>(&self, bank: &Bank, data: &[Register]) {
        let mut offset = 0u64;
        for registers in data.chunks_exact(T::WORDS) {
            let mut values = [T::default(); BANK_LANES];
            if STORES {
                let words = bank.read_as::<T>(registers);
                for (lane, value) in values.iter_mut().enumerate() {
                    *value = T::of(words, lane);
                }
            }
            let mut transfer = |lane: usize| {
                let address = self.addresses[lane].wrapping_add(offset);
                match STORES {
                    // SAFETY: the caller vouches for the address.
                    true => unsafe { write(address, values[lane]) },
                    // SAFETY: the same.
                    false => values[lane] = unsafe { read(address) },
                }
            };
            match self.lanes {
                EVERY_LANE => (0..BANK_LANES).for_each(&mut transfer),
                lanes => set_bits(lanes).for_each(&mut transfer),
            }
            if !STORES {
                bank.write_as(registers, |lane| values[lane]);
            }
            offset += T::WORDS as u64 * self.stride;
        }
    }
}

/// `None` for an operation that is not one of these.
#[inline]
pub(super) fn handler<U: Unit>(operation: &Operation) -> Option<Handler> {
    // Each space has a handler of its own, with none of the others' branches.
    macro_rules! in_space {
        ($space:expr, |$group:ident, $access:ident, $one:ident| $body:expr) => {
            match $space {
                Space::Shared => in_space!(@Shared, $group, $access, $one, $body),
                Space::Private => in_space!(@Private, $group, $access, $one, $body),
                _ => in_space!(@Global, $group, $access, $one, $body),
            }
        };
        (@$space:ident, $group:ident, $access:ident, $one:ident, $body:expr) => {
            one_by_one!(|$group, operation, $one| {
                let (Op::Load(access) | Op::Store(access)) = operation.op else { unreachable!() };
                let $access = Access { space: Space::$space, ..access };
                $body
            })
        };
    }
    #[inline(always)]
    fn written(space: Space) -> Done {
        match space {
            Space::Global => Done::WithEffects,
            _ => Done::Quietly,
        }
    }
    Some(match operation.op {
        Op::Load(it) if operation.is_broadcast => in_space!(it.space, |group, access, one| {
            group.load_once::<U>(access, one);
            Done::Quietly
        }),
        Op::Load(it) => in_space!(it.space, |group, access, one| {
            group.load::<U>(access, one);
            Done::Quietly
        }),
        Op::Store(it) => in_space!(it.space, |group, access, one| {
            (group.store::<U>(access, one)).map_or(Done::Overflowed, |()| written(access.space))
        }),
        Op::Atomic(..) => one_by_one!(|group, operation, one| {
            let Op::Atomic(space, op) = operation.op else {
                unreachable!()
            };
            group.atomic(space, op, operation.result, one);
            written(space)
        }),
        Op::Fence(_) => quiet!(|_, _, _| fence(SeqCst)),
        _ => return None,
    })
}

impl Workgroup<'_> {
    /// An address that is out of range is clamped into the zeros around the allocation.
    #[inline(always)]
    fn shared_address(&self, offset: u32) -> u64 {
        const HALF: u32 = SHARED_WINDOW as u32 / 2;
        let start = (self.memories.shared as u64).wrapping_sub(HALF.into());
        start.wrapping_add(offset.wrapping_add(HALF).min(2 * HALF).into())
    }

    /// Lanes interleave their words.
    #[inline(always)]
    fn private_address(&self, bank: usize, lane: usize, offset: u32) -> u64 {
        let place = (offset & !3).wrapping_mul(BANK_LANES as u32) | (4 * lane as u32) | offset & 3;
        (self.private_memory(bank) as u64).wrapping_add(place.into())
    }

    /// The places of the lanes that can move whole elements, and the lanes that must go by bytes.
    #[inline(always)]
    fn locate<U: Unit, const STORES: bool>(
        &self,
        access: Access,
        index: usize,
        one: Instructions,
    ) -> (Places, u32) {
        let (bank, bytes) = (&one.banks[index], access.width.bytes());
        let active = U::ballot(bank.read(one.registers[MASK]));
        match access.space {
            Space::Shared => {
                let offsets = offsets(bank, one.registers);
                let last = self.shared_size.checked_sub(bytes);
                let within = last.map_or(0, |last| lanes_where::<U>(|lane| offsets[lane] <= last));
                let (lanes, rest) = match STORES {
                    true => (active & within, active & !within),
                    false => (EVERY_LANE, 0),
                };
                let address = |lane: usize| self.shared_address(offsets[lane]);
                (Places::new(lanes, 4, address), rest)
            }
            Space::Private => {
                let (offsets, size) = (offsets(bank, one.registers), self.launch.private_size);
                let excess = bytes.min(4) - 1;
                let misaligned = active & lanes_where::<U>(|lane| offsets[lane] & excess != 0);
                let address = |lane| self.private_address(index, lane, size.min(offsets[lane]));
                let places = Places::new(active & !misaligned, REGISTER_BYTES, address);
                (places, misaligned)
            }
            _ => {
                let address = |lane| global_address(bank, one.registers, lane);
                (Places::new(active, 4, address), 0)
            }
        }
    }

    #[inline(always)]
    fn load<U: Unit>(&self, access: Access, one: Instructions) {
        let results = &one.registers[DATA..];
        for (index, bank) in one.banks.iter().enumerate() {
            let (places, rest) = self.locate::<U, false>(access, index, one);
            // SAFETY: the caller of `run` vouches for global memory, and the rest is bounded.
            unsafe { places.transfer::<false>(access.width, bank, results) };
            if rest != 0 {
                self.load_bytes(access, index, rest, one);
            }
        }
    }

    #[inline(always)]
    fn load_once<U: Unit>(&self, access: Access, one: Instructions) {
        let (bank, results) = (&one.banks[0], &one.registers[DATA..]);
        let mut address = global_address(bank, one.registers, 0);
        if access.space == Space::Shared {
            address = self.shared_address(address as u32);
        } else if one.ballot::<U>(one.registers[MASK]) == 0 {
            return results.iter().for_each(|&it| one.broadcast(&[it], 0));
        }
        for results in results.chunks(2) {
            // SAFETY: as in `load`.
            let bits = unsafe {
                match (access.width, results.len()) {
                    (Width::Byte, _) => read::<u8>(address).into(),
                    (Width::Short, _) => read::<u16>(address).into(),
                    (_, 1) => read::<u32>(address).into(),
                    _ => read::<u64>(address),
                }
            };
            one.broadcast(results, bits);
            address = address.wrapping_add(8);
        }
    }

    #[inline(always)]
    fn store<U: Unit>(&self, access: Access, one: Instructions) -> Result<(), Trap> {
        for (index, bank) in one.banks.iter().enumerate() {
            if access.space == Space::Private {
                self.check_stack::<U>(access.width.bytes(), bank, one.registers)?;
            }
            let (places, rest) = self.locate::<U, true>(access, index, one);
            // SAFETY: as in `load`.
            unsafe { places.transfer::<true>(access.width, bank, &one.registers[DATA..]) };
            if rest != 0 {
                self.store_bytes(access, index, rest, one);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn check_stack<U: Unit>(
        &self,
        bytes: u32,
        bank: &Bank,
        registers: &[Register],
    ) -> Result<(), Trap> {
        if !self.interpreter.bytecode.has_dynamic_stack {
            return Ok(());
        }
        let (offsets, last) = (
            offsets(bank, registers),
            self.launch.private_size.wrapping_sub(bytes),
        );
        let past = lanes_where::<U>(|lane| offsets[lane] as i32 > last as i32);
        match past & U::ballot(bank.read(registers[MASK])) {
            0 => Ok(()),
            _ => Err(Trap::StackOverflow),
        }
    }

    /// Where a byte of shared or private memory is, if it is in range.
    #[inline]
    fn byte(&self, space: Space, bank: usize, lane: usize, offset: u32) -> Option<u64> {
        match space {
            Space::Shared => (offset < self.shared_size).then(|| self.shared_address(offset)),
            _ => (offset < self.launch.private_size)
                .then(|| self.private_address(bank, lane, offset)),
        }
    }

    #[inline]
    fn read_bytes(&self, space: Space, bank: usize, lane: usize, offset: u32, count: u32) -> u64 {
        (0..count).rev().fold(0, |bits, byte| {
            let address = self.byte(space, bank, lane, offset.wrapping_add(byte));
            // SAFETY: it is in range.
            bits << 8 | address.map_or(0, |address| u64::from(unsafe { read::<u8>(address) }))
        })
    }

    #[inline]
    fn write_bytes(&self, space: Space, bank: usize, lane: usize, offset: u32, bytes: &[u8]) {
        for (index, &byte) in (0..).zip(bytes) {
            if let Some(address) = self.byte(space, bank, lane, offset.wrapping_add(index)) {
                // SAFETY: it is in range.
                unsafe { write(address, byte) };
            }
        }
    }

    #[cold]
    fn load_bytes(&self, access: Access, index: usize, lanes: u32, one: Instructions) {
        let (bank, count) = (&one.banks[index], access.width.bytes().min(4));
        let offsets = offsets(bank, one.registers);
        for (start, &result) in (0..).step_by(4).zip(&one.registers[DATA..]) {
            let mut word = *bank.read(result);
            for lane in set_bits(lanes) {
                let offset = offsets[lane].wrapping_add(start);
                word[lane] = self.read_bytes(access.space, index, lane, offset, count) as u32;
            }
            bank.write(result, word);
        }
    }

    #[cold]
    #[inline]
    fn store_bytes(&self, access: Access, index: usize, lanes: u32, one: Instructions) {
        let (bank, count) = (&one.banks[index], access.width.bytes().min(4) as usize);
        let offsets = offsets(bank, one.registers);
        for (start, &data) in (0..).step_by(4).zip(&one.registers[DATA..]) {
            for lane in set_bits(lanes) {
                let (offset, bytes) = (
                    offsets[lane].wrapping_add(start),
                    bank.read(data)[lane].to_le_bytes(),
                );
                self.write_bytes(access.space, index, lane, offset, &bytes[..count]);
            }
        }
    }

    #[inline]
    fn atomic(&self, space: Space, op: AtomicOp, ty: Type, one: Instructions) {
        let (bytes, words) = (ty.bits() / 8, ty.bits() as usize / 32);
        let (data, results) = one.registers[DATA..].split_at(one.registers.len() - DATA - words);
        for (index, bank) in one.banks.iter().enumerate() {
            let mut olds = [0; BANK_LANES];
            for lane in set_bits(Portable::ballot(bank.read(one.registers[MASK]))) {
                let word = |at: usize| data.get(at).map_or(0, |&it| u64::from(bank.read(it)[lane]));
                let operands = [0, words].map(|at| (word(at) | word(at + 1) << 32) & ty.ones());
                let update = |old: u64| combine(op, ty, old, &operands) & ty.ones();
                let address = global_address(bank, one.registers, lane);
                olds[lane] = if space == Space::Global {
                    // SAFETY: as in `load`.
                    unsafe { update_atomically(address, bytes, update) }
                } else {
                    let old = self.read_bytes(space, index, lane, address as u32, bytes);
                    let new = &update(old).to_le_bytes()[..bytes as usize];
                    self.write_bytes(space, index, lane, address as u32, new);
                    old
                };
            }
            match words {
                1 => bank.write_as(results, |lane| olds[lane] as u32),
                _ => bank.write_as(results, |lane| olds[lane]),
            }
        }
    }
}

/// Returns what was there.
#[inline]
unsafe fn update_atomically(address: u64, bytes: u32, update: impl Fn(u64) -> u64) -> u64 {
    // SAFETY: the caller vouches for the address.
    let old = unsafe {
        match bytes {
            4 => (AtomicU32::from_ptr(address as _))
                .fetch_update(SeqCst, Acquire, |old| Some(update(old.into()) as u32))
                .map(u64::from)
                .map_err(u64::from),
            _ => AtomicU64::from_ptr(address as _)
                .fetch_update(SeqCst, Acquire, |old| Some(update(old))),
        }
    };
    old.unwrap_or_else(|old| old)
}
