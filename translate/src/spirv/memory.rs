//! Loads and stores, as wide as their alignment allows and right at any alignment.

use super::emit::Emitter;
use super::module::{Pointer, Ty, Val, Vals};
use super::shared_bounds::Direction;
use crate::ir::{Access, Space, Value, Width};
use crate::simt::placement::Memory;
use crate::simt::{Input, Quirk};
use rspirv::dr::Operand;
use rspirv::spirv::{BuiltIn, Capability, MemoryAccess, Op, Scope, StorageClass};
use smallvec::smallvec;

/// One lane's address, `base + offset`.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub memory: Memory,
    base: Val,
    offset: u32,
    /// A power of two that `base` is a multiple of.
    align: u32,
    /// Whether the access is known to stay inside shared or private memory.
    pub in_range: bool,
}

impl Place {
    /// An `address` of shared memory that is in range, and aligned for what is accessed there.
    pub fn shared(address: Val) -> Self {
        Place {
            memory: Memory::Shared,
            base: address,
            offset: 0,
            align: 1,
            in_range: true,
        }
    }

    pub fn plus(self, bytes: u32) -> Self {
        Place {
            offset: self.offset + bytes,
            ..self
        }
    }

    fn alignment(&self) -> u32 {
        1 << (self.align | self.offset).trailing_zeros()
    }
}

/// How an access takes part in the memory model.
#[derive(Clone, Copy)]
pub(super) struct Flags {
    /// Barriers and fences order it.
    ordered: bool,
    /// Other workgroups may be racing with it.
    coherent: bool,
}

impl Flags {
    pub const PRIVATE: Flags = Flags {
        ordered: false,
        coherent: false,
    };
    pub const SHARED: Flags = Flags {
        ordered: true,
        coherent: false,
    };
}

impl Emitter<'_> {
    /// Where one part of the memory operation `value` goes, given that it is a multiple of `align`.
    pub fn place(&self, value: Value, space: Space, bytes: u32, align: u32, part: u32) -> Place {
        let m = self.module;
        let address = self.function[value].args[1];
        let align = align.max(self.addresses.alignment(address));
        let mut place = Place {
            memory: Memory::Buffer,
            base: self.part(address, part),
            offset: 0,
            align,
            in_range: false,
        };
        let region = self.placement.private;
        let limit = match space {
            Space::Shared => self.shared_bounds.limit,
            Space::Private => region.bytes,
            Space::Global if self.has(Quirk::AnyAlignment) => {
                return self.assuming(place, align.max(8));
            }
            Space::Global | Space::Flat => return place,
        };
        place.in_range = self.addresses.greatest(address) + u64::from(bytes) <= limit.into();
        if space == Space::Private && region.memory == Memory::Buffer {
            let offset = if place.in_range {
                place.base
            } else {
                m.min(place.base, u64::from(region.bytes))
            };
            let granule = self.placement.granule;
            let spread = |granule: u32| {
                let within = m.and(offset, u64::from(granule - 1));
                let turn = m.resize(Ty::U64, m.and(offset, u64::from(!(granule - 1))));
                let turn = m.mul(turn, u64::from(self.lanes.lanes()));
                m.add(turn, m.resize(Ty::U64, within))
            };
            let offset = granule.map_or_else(|| m.resize(Ty::U64, offset), spread);
            return Place {
                base: m.add(self.spilled(space, part), offset),
                align: align.min(granule.unwrap_or(16)),
                ..place
            };
        }
        place.memory = if space == Space::Shared {
            Memory::Shared
        } else {
            Memory::Private { part }
        };
        // A constant that stays apart from the index becomes the instruction's own offset.
        let (base, offset) = self.function.split_offset(address);
        if place.in_range && self.addresses.alignment(base) >= align.max(4) {
            place = Place {
                base: self.part(base, part),
                offset: offset as u32,
                align: self.addresses.alignment(base),
                ..place
            };
        }
        place
    }

    /// The word of shared memory at `offset`, which is in range.
    pub fn shared_word(&self, offset: Val) -> Pointer {
        self.pointer(Place::shared(offset), Ty::U32)
    }

    /// The `ty` at `place`, which must be aligned for it.
    pub fn pointer(&self, place: Place, ty: Ty) -> Pointer {
        let m = self.module;
        let in_buffer = match (place.memory, self.placement.shared.memory) {
            (Memory::Buffer, _) => Some(self.address(place)),
            (Memory::Shared, Memory::Buffer) => {
                let offset = m.resize(Ty::U64, self.address(place));
                Some(m.add(self.spilled(Space::Shared, 0), offset))
            }
            _ => None,
        };
        if let Some(address) = in_buffer {
            match ty {
                Ty::U8 => m.require(Capability::StorageBuffer8BitAccess),
                Ty::U16 => m.require(Capability::StorageBuffer16BitAccess),
                _ => {}
            }
            return m.at_address(ty, address);
        }
        let (array, length) = self.arrays.get(m, &self.placement, place.memory, ty);
        let size = ty.bytes();
        let last = u64::from((length - 1) * size);
        let index = match place.in_range {
            true if place.offset.is_multiple_of(size) => {
                m.add(m.div(place.base, size), u64::from(place.offset / size))
            }
            true => m.div(self.address(place), size),
            false if length.is_power_of_two() => m.div(m.and(self.address(place), last), size),
            false => m.div(m.min(self.address(place), last), size),
        };
        m.element(array, index)
    }

    /// Whether `memory` can only be seen as an array of words.
    pub fn has_only_words(&self, memory: Memory) -> bool {
        match memory {
            Memory::Buffer => false,
            Memory::Shared => {
                self.placement.shared.memory != Memory::Buffer && !self.arrays.has_shared_views
            }
            Memory::Private { .. } => true,
        }
    }

    pub fn load(&self, value: Value, access: Access, part: u32) -> Vals {
        let m = self.module;
        let place = self.place(
            value,
            access.space,
            access.width.bytes(),
            access.align.into(),
            part,
        );
        let place = self.seeming_to_vary(place);
        let flags = Flags {
            ordered: self.orders(access.space),
            coherent: access.coherent && access.space != Space::Private,
        };
        match access.width {
            Width::Byte => smallvec![self.load_narrow(place, Ty::U8, flags)],
            Width::Short if place.alignment() >= 2 => {
                smallvec![self.load_narrow(place, Ty::U16, flags)]
            }
            Width::Short => {
                let [low, high] =
                    [0, 1].map(|byte| self.load_narrow(place.plus(byte), Ty::U8, flags));
                smallvec![m.or(low, m.shl(high, 8))]
            }
            Width::Words(count) => self.keeping_pairs_whole(place, count.into(), flags, |place| {
                self.load_words(place, count.into(), flags)
            }),
        }
    }

    pub fn store(&self, value: Value, access: Access, part: u32) {
        let place = self.place(
            value,
            access.space,
            access.width.bytes(),
            access.align.into(),
            part,
        );
        // A relaxed atomic store is a plain one in AMD's code; only the load that waits for it is marked.
        let coherent = match access.space {
            Space::Global => access.coherent || self.polls_memory,
            _ => access.coherent && access.space == Space::Shared,
        };
        let flags = Flags {
            ordered: self.orders(access.space),
            coherent,
        };
        let words: Vals = self.function[value].args[2..]
            .iter()
            .map(|&word| self.part(word, part))
            .collect();
        match access.width {
            Width::Byte => self.store_narrow(place, Ty::U8, words[0], flags),
            Width::Short if place.alignment() >= 2 => {
                self.store_narrow(place, Ty::U16, words[0], flags)
            }
            Width::Short => {
                self.store_narrow(place, Ty::U8, words[0], flags);
                self.store_narrow(place.plus(1), Ty::U8, self.module.shr(words[0], 8), flags);
            }
            Width::Words(count) => {
                self.keeping_pairs_whole(place, count.into(), flags, |place| {
                    self.store_words(place, &words, flags)
                });
            }
        }
    }

    /// A zero that seems to vary, for [`Quirk::UnmaskedUniformLoads`]. It is made at the shader's
    /// start, since inside `if (lane == 0)` the driver knows the invocation's number.
    pub fn make_varying_zero(&self) -> Option<Val> {
        let m = self.module;
        self.has(Quirk::UnmaskedUniformLoads).then(|| {
            let [id, count] = [BuiltIn::WorkgroupId, BuiltIn::NumWorkgroups]
                .map(|built_in| m.extract(m.built_in(built_in, Ty::Words(3)), 0));
            let zero = m.select(m.below(id, count), m.u32(0), self.invocation());
            m.resize(Ty::U64, zero)
        })
    }

    fn seeming_to_vary(&self, place: Place) -> Place {
        let m = self.module;
        match self.varying_zero {
            Some(zero) if place.memory == Memory::Buffer && m.is_conditional() => Place {
                base: m.add(place.base, zero),
                ..place
            },
            _ => place,
        }
    }

    pub fn read(&self, from: Pointer, flags: Flags) -> Val {
        let operands = [Operand::IdRef(from.id)]
            .into_iter()
            .chain(self.memory_operands(from, flags, MemoryAccess::MAKE_POINTER_VISIBLE));
        self.module
            .instruction(Op::Load, from.to, operands.collect())
    }

    pub fn write(&self, to: Pointer, value: Val, flags: Flags) {
        let operands = [to.id, value.id]
            .map(Operand::IdRef)
            .into_iter()
            .chain(self.memory_operands(to, flags, MemoryAccess::MAKE_POINTER_AVAILABLE));
        self.module.effect(Op::Store, operands.collect());
    }

    fn memory_operands(
        &self,
        pointer: Pointer,
        flags: Flags,
        publish: MemoryAccess,
    ) -> Vec<Operand> {
        let mut access = MemoryAccess::NONE;
        let mut operands = Vec::new();
        if pointer.class == StorageClass::PhysicalStorageBuffer {
            access |= MemoryAccess::ALIGNED;
            operands.push(pointer.to.bytes().into());
        }
        if flags.ordered {
            access |= MemoryAccess::NON_PRIVATE_POINTER;
        }
        if flags.coherent {
            access |= MemoryAccess::NON_PRIVATE_POINTER | MemoryAccess::VOLATILE | publish;
            operands.push(Operand::IdScope(self.scope(widest_scope(pointer)).id));
        }
        operands.insert(0, Operand::MemoryAccess(access));
        operands
    }

    fn orders(&self, space: Space) -> bool {
        space == Space::Shared || (space == Space::Global && self.synchronises)
    }

    /// For code that runs only if the address is a multiple of `align`.
    fn assuming(&self, place: Place, align: u32) -> Place {
        Place {
            base: self.address(place),
            offset: 0,
            align,
            ..place
        }
    }

    pub fn address(&self, place: Place) -> Val {
        self.module.add(place.base, u64::from(place.offset))
    }

    /// The address in the spill buffer of shared memory, or of one lane's private memory.
    fn spilled(&self, space: Space, part: u32) -> Val {
        let m = self.module;
        let [id, count] = [BuiltIn::WorkgroupId, BuiltIn::NumWorkgroups]
            .map(|built_in| m.split(m.built_in(built_in, Ty::Words(3))));
        let group = m.add(m.mul(m.add(m.mul(id[2], count[1]), id[1]), count[0]), id[0]);
        let start = m.add(
            self.input(Input::SpillBuffer),
            m.mul(
                m.resize(Ty::U64, group),
                self.placement.spilled_bytes(&self.lanes),
            ),
        );
        if space == Space::Shared {
            return start;
        }
        let whole = self.placement.private.spilled_bytes();
        let stride = self.placement.granule.map_or(whole, u64::from);
        let lane = m.mul(m.resize(Ty::U64, self.flat_id(part)), stride);
        m.add(m.add(start, self.placement.shared.spilled_bytes()), lane)
    }

    /// A racing pair of words must not tear, if its address turns out to allow that.
    fn keeping_pairs_whole(
        &self,
        place: Place,
        count: u32,
        flags: Flags,
        access: impl Fn(Place) -> Vals,
    ) -> Vals {
        if count != 2 || !flags.coherent || place.alignment() >= 8 || place.memory != Memory::Buffer
        {
            return access(place);
        }
        let is_aligned = self.module.equal(self.low_bits(place, 8), 0);
        self.module.branch(
            is_aligned,
            || access(self.assuming(place, 8)),
            || access(place),
        )
    }

    /// The address modulo `modulus`.
    fn low_bits(&self, place: Place, modulus: u32) -> Val {
        self.module
            .rem(self.module.resize(Ty::U32, self.address(place)), modulus)
    }

    /// The widest type that the first of `count` aligned words can be accessed as.
    fn widest(&self, place: Place, count: u32, flags: Flags) -> Ty {
        match count.min(place.alignment() / 4) {
            _ if self.has_only_words(place.memory) => Ty::U32,
            4.. => Ty::Words(4),
            2.. if flags.coherent => Ty::U64,
            2.. => Ty::Words(2),
            _ => Ty::U32,
        }
    }

    /// The words of the aligned `ty` at `place`.
    fn read_element(&self, place: Place, ty: Ty, flags: Flags) -> Vals {
        self.within_bounds(place, Direction::Read, |place| {
            self.module.split(self.read(self.pointer(place, ty), flags))
        })
    }

    fn load_words(&self, place: Place, count: u32, flags: Flags) -> Vals {
        let m = self.module;
        let mut words = Vals::new();
        if place.alignment() >= 4 {
            while (words.len() as u32) < count {
                let done = words.len() as u32;
                let at = place.plus(4 * done);
                words.extend(self.read_element(at, self.widest(at, count - done, flags), flags));
            }
            return words;
        }
        // Each aligned word read here holds a wanted byte, so none can fault.
        let start = Place {
            base: m.and(self.address(place), !3),
            offset: 0,
            align: 4,
            ..place
        };
        words = self.load_words(start, count, flags);
        let skew = m.shl(self.low_bits(place, 4), 3);
        let shifted = || {
            let last = self.read_element(start.plus(4 * count), Ty::U32, flags)[0];
            let next = words[1..].iter().chain([&last]);
            words
                .iter()
                .zip(next)
                .map(|(&low, &high)| m.or(m.shr(low, skew), m.shl(high, m.sub(32, skew))))
                .collect()
        };
        m.branch(m.equal(skew, 0), || words.clone(), shifted)
    }

    /// Gives no values, but can stand where a load does.
    fn store_words(&self, place: Place, words: &[Val], flags: Flags) -> Vals {
        let m = self.module;
        if place.alignment() >= 4 {
            let mut done = 0;
            while done < words.len() {
                let at = place.plus(4 * done as u32);
                let ty = self.widest(at, (words.len() - done) as u32, flags);
                let chunk = &words[done..][..ty.bytes() as usize / 4];
                self.within_bounds(at, Direction::Write, |at| {
                    self.write(self.pointer(at, ty), m.join(ty, chunk), flags);
                    Vals::new()
                });
                done += chunk.len();
            }
            return Vals::new();
        }
        let bytewise = || {
            let counter = m.local(Ty::U32);
            m.set(counter, m.u32(0));
            m.repeat(|| {
                let byte = m.get(counter);
                let first = Place {
                    base: m.add(place.base, m.resize(place.base.ty, byte)),
                    align: 1,
                    ..place
                };
                for (index, &word) in (0..).zip(words) {
                    self.store_narrow(
                        first.plus(4 * index),
                        Ty::U8,
                        m.shr(word, m.shl(byte, 3)),
                        flags,
                    );
                }
                m.set(counter, m.add(byte, 1));
                m.below(byte, 3)
            });
            Vals::new()
        };
        m.branch(
            m.equal(self.low_bits(place, 4), 0),
            || self.store_words(self.assuming(place, 4), words, flags),
            bytewise,
        )
    }

    /// The word that holds `place`, and the bit at which `place` starts in it.
    fn containing_word(&self, place: Place) -> (Pointer, Val) {
        let whole = Place {
            base: self.address(place),
            offset: 0,
            ..place
        };
        (
            self.pointer(whole, Ty::U32),
            self.module.shl(self.low_bits(whole, 4), 3),
        )
    }

    fn load_narrow(&self, place: Place, ty: Ty, flags: Flags) -> Val {
        self.within_bounds(place, Direction::Read, |place| {
            smallvec![self.read_narrow(place, ty, flags)]
        })[0]
    }

    fn store_narrow(&self, place: Place, ty: Ty, value: Val, flags: Flags) {
        self.within_bounds(place, Direction::Write, |place| {
            self.write_narrow(place, ty, value, flags);
            Vals::new()
        });
    }

    fn read_narrow(&self, place: Place, ty: Ty, flags: Flags) -> Val {
        let m = self.module;
        if !self.has_only_words(place.memory) {
            return m.resize(Ty::U32, self.read(self.pointer(place, ty), flags));
        }
        let (word, shift) = self.containing_word(place);
        m.and(
            m.shr(self.read(word, flags), shift),
            (1 << (8 * ty.bytes())) - 1,
        )
    }

    fn write_narrow(&self, place: Place, ty: Ty, value: Val, flags: Flags) {
        let m = self.module;
        if !self.has_only_words(place.memory) {
            return self.write(self.pointer(place, ty), m.resize(ty, value), flags);
        }
        let (word, shift) = self.containing_word(place);
        let field = m.shl(m.u32((1 << (8 * ty.bytes())) - 1), shift);
        let bits = m.and(m.shl(value, shift), field);
        let merged = |old| m.or(m.and(old, m.not(field)), bits);
        if place.memory == Memory::Shared {
            self.update(word, merged);
        } else {
            m.set(word, merged(m.get(word)));
        }
    }
}

/// The scope of everything that can reach `pointer`.
pub(super) fn widest_scope(pointer: Pointer) -> Scope {
    if pointer.class == StorageClass::Workgroup {
        Scope::Workgroup
    } else {
        Scope::Device
    }
}
