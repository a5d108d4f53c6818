//! Loads and stores, as wide as their alignment allows and right at any alignment.
//!
//! NVIDIA's hardware faults on a misaligned access, and on one outside shared or local memory.
//! AMD's allows the first, and gives zero for the second or drops it.

use std::cell::OnceCell;
use std::fmt::{self, Display, Formatter};

use super::Target;
use super::emit::Emitter;
use super::rare_paths::terms;
use super::writer::{Class, Guard, Operand, Operands, TRUE, Vector, Writer, ZERO, int, put};
use crate::Assumptions;
use crate::analysis::KnownBits;
use crate::ir::{Access, Bits, Function, Op, Space, Value};
use crate::simt::inputs::packet_bytes;
use crate::simt::{Addresses, Launch};

pub(super) const SHARED: &str = "shared_memory";
pub(super) const LOCAL: &str = "private_memory";

/// The bytes of the widest access.
pub(super) const WIDEST: u32 = 16;

/// Shared memory, or one lane's private memory.
#[derive(Clone, Copy)]
struct Region {
    start: Operand,
    /// The first offset that is out of range.
    limit: u32,
    /// Zeros follow it, to which a load that is out of range is redirected.
    has_zeros: bool,
}

pub(super) struct Regions {
    shared: Option<Region>,
    private: Option<Region>,
    /// The bits of each value if all that the kernel is given, or loads, were well aligned.
    likely_bits: OnceCell<KnownBits>,
}

impl Regions {
    pub fn new(
        w: &Writer,
        function: &Function,
        addresses: &Addresses,
        target: Target,
        launch: &Launch,
    ) -> Self {
        let (facts, dynamic) = (&function.facts, launch.dynamic_shared_bytes);
        let is_used = |space| function.has(|op| op.space() == Some(space));
        let shared = is_used(Space::Shared).then(|| {
            let start = w.copy(Class::B32, SHARED);
            let declared = facts.shared_size.saturating_add(dynamic);
            if addresses.stay_below(function, Space::Shared, declared) {
                return Region {
                    start,
                    limit: declared,
                    has_zeros: false,
                };
            }
            let limit = facts.shared_allocation(dynamic);
            let has_zeros = limit + WIDEST <= target.max_shared_bytes;
            if has_zeros {
                // Every thread writes them itself, so that none has to wait for another.
                put!(
                    w,
                    "st.shared.v4.b32 [{start}+{limit}], {}",
                    Vector(&[ZERO; 4])
                );
            }
            Region {
                start,
                limit,
                has_zeros,
            }
        });
        let private = is_used(Space::Private).then(|| Region {
            start: w.copy(Class::B32, LOCAL),
            limit: (facts.private_size.max(launch.private_bytes))
                .clamp(1, u32::MAX / 4)
                .next_multiple_of(WIDEST),
            has_zeros: false,
        });
        Regions {
            shared,
            private,
            likely_bits: OnceCell::new(),
        }
    }

    pub fn shared_bytes(&self) -> u32 {
        (self.shared).map_or(0, |it| it.limit + if it.has_zeros { WIDEST } else { 0 })
    }

    /// Those of one lane.
    pub fn private_bytes(&self) -> u32 {
        self.private.map_or(0, |it| it.limit)
    }
}

/// Where one lane accesses memory: `base + offset`, if `guard` holds.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// As PTX names it.
    space: &'static str,
    /// What goes between the instruction's name and the space.
    ordering: &'static str,
    pub guard: Operand,
    base: Operand,
    offset: i32,
    /// A power of two that the sum is a multiple of.
    pub align: u32,
    /// That of an offset into shared or private memory.
    region: Option<Region>,
    is_in_range: bool,
}

impl Place {
    fn plus(self, bytes: u32) -> Self {
        Place {
            offset: self.offset + bytes as i32,
            align: 1 << (self.align | bytes).trailing_zeros(),
            ..self
        }
    }

    fn class(self) -> Class {
        if self.region.is_some() {
            Class::B32
        } else {
            Class::B64
        }
    }
}

/// The memory operand of an instruction.
pub(super) struct Address(Operand, i32);

impl Display for Address {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "[{}+{}]", self.0, self.1)
    }
}

impl Emitter<'_> {
    /// Where one part of the memory operation `value` goes, given that it is a multiple of `align`.
    pub fn place(&self, value: Value, space: Space, align: u32, part: u32) -> Place {
        let (w, inst) = (self.writer, &self.function[value]);
        let address = inst.args[1];
        let (name, region) = match space {
            Space::Shared => ("shared", self.regions.shared),
            Space::Private => {
                let of_part = |region: Region| Region {
                    start: w.word("add.u32", &[region.start, int(part * region.limit)]),
                    ..region
                };
                ("local", self.regions.private.map(of_part))
            }
            _ if self.parameters.is_address(address) => ("param", None),
            Space::Global | Space::Flat => ("global", None),
        };
        let (is_load, is_coherent) = match inst.op {
            Op::Load(access) => (true, access.coherent),
            Op::Store(access) => (false, access.coherent),
            _ => (false, true),
        };
        let is_kept = self.synchronisation.keeps_accesses;
        let end = || self.addresses.greatest(address) + u64::from(inst.bytes_moved());
        let (base, offset) = self.function.split_offset(address);
        let offset = if region.is_some() {
            (offset as i32).into()
        } else {
            offset as i64
        };
        // An instruction has room for 24 bits.
        let (base, offset) = match offset.unsigned_abs() < 1 << 22 {
            true => (base, offset as i32),
            false => (address, 0),
        };
        Place {
            space: name,
            ordering: match name {
                "global" if is_coherent || is_kept && !is_load => ".relaxed.sys",
                "shared" if is_coherent || is_kept => ".volatile",
                _ => "",
            },
            guard: self.part(inst.args[0], part),
            base: self.part(base, part),
            offset,
            align: align.max(self.addresses.alignment(address)),
            region,
            is_in_range: region.is_none_or(|region| end() <= region.limit.into()),
        }
    }

    /// The operand for an aligned element at `place`, and whether the lane is to access it.
    pub fn address(&self, place: Place) -> (Address, Operand) {
        let w = self.writer;
        let Some(region) = place.region else {
            return (
                Address(w.in_register(Class::B64, place.base), place.offset),
                place.guard,
            );
        };
        let address = Address(w.word("add.u32", &[region.start, place.base]), place.offset);
        match place.is_in_range {
            true => (address, place.guard),
            false => {
                let is_inside = w.test("lt.u32", self.sum(place), int(region.limit));
                (address, w.and(place.guard, is_inside))
            }
        }
    }

    fn sum(&self, place: Place) -> Operand {
        let class = place.class();
        let (name, offset) = match class {
            Class::B32 => ("add.s32", int(place.offset as u32)),
            _ => ("add.s64", int(place.offset as u64)),
        };
        self.writer.op(name, class, &[place.base, offset])
    }

    pub fn low_word(&self, place: Place) -> Operand {
        match place.class() {
            Class::B32 => self.sum(place),
            _ => self.writer.word("cvt.u32.u64", &[self.sum(place)]),
        }
    }

    pub fn load(&self, value: Value, access: Access, part: u32) -> Operands {
        let (w, bytes) = (self.writer, access.width.bytes());
        let place = self.place(value, access.space, access.align.into(), part);
        let results: Operands = (0..bytes.div_ceil(4))
            .map(|_| w.register(Class::B32))
            .collect();
        let load = |place: Place| {
            let words = self.load_at(place, bytes);
            (results.iter().zip(words)).for_each(|(&result, word)| w.assign(result, word));
        };
        // A racing access must not tear, if its address turns out to allow that.
        match access.coherent || self.is_likely_aligned(value, bytes) {
            true => self.by_alignment(place, natural_alignment(bytes), load),
            false => load(place),
        }
        results
    }

    pub fn store(&self, value: Value, access: Access, part: u32) {
        let (w, bytes) = (self.writer, access.width.bytes());
        let place = self.place(value, access.space, access.align.into(), part);
        let words = self.operands(&self.function[value].args[2..], part);
        let words = Vec::from_iter(words.iter().map(|&word| w.in_register(Class::B32, word)));
        let store = |place| self.store_at(place, bytes, &words);
        match bytes == 2
            || bytes > 4 && (!place.ordering.is_empty() || self.is_likely_aligned(value, bytes))
        {
            true => self.by_alignment(place, natural_alignment(bytes), store),
            false => store(place),
        }
    }

    /// Whether the `Select` only clears the lanes that a load left out, which are zero already.
    pub fn clears_unloaded_lanes(&self, select: Value) -> bool {
        let function = self.function;
        let [cond, mut loaded, other] = function[select].args[..] else {
            return false;
        };
        while matches!(function[loaded].op, Op::Bitcast | Op::Word(_)) {
            loaded = function[loaded].args[0];
        }
        function.constant(other) == Some(0)
            && matches!(function[loaded].op, Op::Load(access) if access.space == Space::Global)
            && packet_bytes(function, loaded).is_none()
            && terms(function, function[loaded].args[0]).contains(&cond)
    }

    /// Whether only a pointer or an offset that comes from memory keeps an access from being wide.
    fn is_likely_aligned(&self, access: Value, bytes: u32) -> bool {
        let likely = self.regions.likely_bits.get_or_init(|| {
            KnownBits::with_leaves(self.function, Assumptions::default(), |op| match op {
                Op::Load(access) if access.width.bytes() < 4 => None,
                Op::Load(_) | Op::Word(_) | Op::Argument(_) | Op::Undef => {
                    Some(Bits::multiple_of(WIDEST.into()))
                }
                Op::Input(input) if input.ty().bits() == 64 => {
                    Some(Bits::multiple_of(WIDEST.into()))
                }
                _ => None,
            })
        });
        likely.of(self.function[access].args[1]).trailing_zeros()
            >= natural_alignment(bytes).ilog2()
    }

    /// Emits `access` for an address that is a multiple of `wanted`, and if need be again for any other.
    fn by_alignment(&self, place: Place, wanted: u32, access: impl Fn(Place)) {
        let w = self.writer;
        if place.align >= wanted {
            return access(place);
        }
        let is_misaligned = w.and(place.guard, w.has_bits(self.low_word(place), wanted - 1));
        let (rare, usual) = (
            Place {
                guard: TRUE,
                ..place
            },
            Place {
                align: wanted,
                ..place
            },
        );
        w.branch(is_misaligned, || access(rare), || access(usual));
    }

    pub fn load_at(&self, place: Place, bytes: u32) -> Operands {
        let w = self.writer;
        if bytes == 2 && place.align < 2 {
            let [low, high] = [0, 1].map(|byte| self.load_element(place.plus(byte), 1)[0]);
            return Operands::from_slice(&[w.word("prmt.b32", &[low, high, int(0x2240u32)])]);
        }
        if place.align >= bytes.min(4) {
            let element = |(start, size)| self.load_element(place.plus(start), size);
            return elements(place, bytes).flat_map(element).collect();
        }
        // Each aligned word that is read holds a wanted byte, so none can fault.
        let class = place.class();
        let mask = int(if class == Class::B32 {
            u64::from(!3u32)
        } else {
            !3
        });
        let start = Place {
            base: w.op(format_args!("and.{class}"), class, &[self.sum(place), mask]),
            offset: 0,
            align: 4,
            ..place
        };
        let low_word = self.low_word(place);
        let mut words = self.load_at(start, bytes);
        let guard = w.and(place.guard, w.has_bits(low_word, 3));
        words.extend(self.load_element(
            Place {
                guard,
                ..start.plus(bytes)
            },
            4,
        ));
        let skew = w.word("shl.b32", &[low_word, int(3u32)]);
        let shifted = |pair: &[Operand]| w.word("shf.r.wrap.b32", &[pair[0], pair[1], skew]);
        words.windows(2).map(shifted).collect()
    }

    fn store_at(&self, place: Place, bytes: u32, words: &[Operand]) {
        if bytes >= 4 && place.align < 4 {
            let is_misaligned = self
                .writer
                .and(place.guard, self.writer.has_bits(self.low_word(place), 3));
            let in_words = || self.store_at(Place { align: 4, ..place }, bytes, words);
            return self
                .writer
                .branch(is_misaligned, || self.store_bytes(place, words), in_words);
        }
        for (start, size) in elements(place, bytes) {
            let data = &words[start as usize / 4..][..size.div_ceil(4) as usize];
            match start % 4 {
                0 => self.store_element(place.plus(start), size, data),
                byte => {
                    let shifted = self.writer.word("shr.u32", &[data[0], int(8 * byte)]);
                    self.store_element(place.plus(start), size, &[shifted]);
                }
            }
        }
    }

    /// In a loop, since the driver's compiler is slow and hardly any store comes here.
    fn store_bytes(&self, place: Place, words: &[Operand]) {
        let (w, class, again) = (self.writer, place.class(), self.writer.label());
        let (base, left) = (
            w.copy(class, self.sum(place)),
            w.copy(Class::B32, int(4 * words.len() as u32)),
        );
        let queue = Vec::from_iter(words.iter().map(|word| w.copy(Class::B32, word)));
        w.place(again);
        put!(w, ".pragma \"nounroll\"");
        self.store_element(
            Place {
                guard: TRUE,
                base,
                offset: 0,
                ..place
            },
            1,
            &queue,
        );
        for (word, next) in queue.iter().zip(queue[1..].iter().chain([&ZERO])) {
            put!(w, "shf.r.wrap.b32 {word}, {word}, {next}, 8");
        }
        put!(
            w,
            "add.u{} {base}, {base}, 1",
            if class == Class::B32 { 32 } else { 64 }
        );
        put!(w, "sub.u32 {left}, {left}, 1");
        put!(w, "@{} bra {again}", w.test("ne.b32", left, ZERO));
    }

    fn load_element(&self, mut place: Place, bytes: u32) -> Operands {
        let w = self.writer;
        if let Some(region) = place.region.filter(|it| it.has_zeros && !place.is_in_range) {
            place = Place {
                base: w.word("min.u32", &[self.sum(place), int(region.limit)]),
                offset: 0,
                is_in_range: true,
                ..place
            };
        }
        let (address, guard) = self.address(place);
        let fresh = |_| match guard {
            TRUE => w.register(Class::B32),
            _ => w.copy(Class::B32, ZERO),
        };
        let words: Operands = (0..bytes.div_ceil(4)).map(fresh).collect();
        let (ordering, space, ty) = (place.ordering, place.space, element_type(bytes));
        put!(
            w,
            "{}ld{ordering}.{space}.{ty} {}, {address}",
            Guard(guard),
            Vector(&words)
        );
        words
    }

    fn store_element(&self, place: Place, bytes: u32, words: &[Operand]) {
        // `ptxas` converts a float's value to the narrow type, where its low bits are wanted.
        let narrow = (bytes < 4).then(|| self.writer.halves(Class::B32, words[0]));
        let words = narrow.as_ref().map_or(words, |halves| &halves[..1]);
        let (address, guard) = self.address(place);
        let (ordering, space, ty) = (place.ordering, place.space, element_type(bytes));
        put!(
            self.writer,
            "{}st{ordering}.{space}.{ty} {address}, {}",
            Guard(guard),
            Vector(words)
        );
    }
}

fn natural_alignment(bytes: u32) -> u32 {
    WIDEST.min(1 << bytes.ilog2())
}

/// Cuts an access into the widest aligned elements, each as its start and its size.
fn elements(place: Place, bytes: u32) -> impl Iterator<Item = (u32, u32)> {
    let at = move |start: u32| {
        (start < bytes).then(|| {
            (
                start,
                natural_alignment(bytes - start).min(place.plus(start).align),
            )
        })
    };
    std::iter::successors(at(0), move |&(start, size)| at(start + size))
}

fn element_type(bytes: u32) -> &'static str {
    ["u8", "u16", "b32", "v2.b32", "v4.b32"][bytes.ilog2() as usize]
}
