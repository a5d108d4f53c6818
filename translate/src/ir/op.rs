//! The IR's types and operations, with the meaning of each.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Dot, Element, Matrix};

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Type {
    /// No result.
    Void,
    Bool,
    I32,
    I64,
    F32,
    F64,
    /// The 2 to 16 words of a wide load, or up to 32 of a matrix product. Only [`Op::Word`] uses such a value.
    Words(u8),
}

impl Type {
    /// The width of one lane's element.
    #[inline]
    pub fn bits(self) -> u32 {
        match self {
            Type::Void => 0,
            Type::Bool => 1,
            Type::I32 | Type::F32 => 32,
            Type::I64 | Type::F64 => 64,
            Type::Words(count) => 32 * u32::from(count),
        }
    }

    /// The element with every bit set.
    #[inline]
    pub fn ones(self) -> u64 {
        u64::MAX.checked_shr(64 - self.bits().min(64)).unwrap_or(0)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Type::F32 | Type::F64)
    }

    /// The magnitudes of a float type's signalling NaNs, as bits. They end at the first quiet one.
    pub fn signalling_nans(self) -> Range<u64> {
        match self {
            Type::F64 => 0x7ff0_0000_0000_0001..0x7ff8_0000_0000_0000,
            _ => 0x7f80_0001..0x7fc0_0000,
        }
    }

    pub fn is_int(self) -> bool {
        matches!(self, Type::I32 | Type::I64)
    }
}

/// What a wave is given when it starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Input {
    /// `I64`: the address of the kernel's arguments.
    KernargAddress,
    /// `I64`: the address of the 64-byte AQL dispatch packet.
    DispatchAddress,
    /// `I64`: the address of the `amd_queue_t`.
    QueueAddress,
    /// `I64`: the index of the packet in its queue.
    DispatchId,
    /// `I64`: where address 0 of the code object's image is loaded.
    ImageBase,
    /// `I64`: the address of a table that has the base of each [linked](crate::link) image.
    LinkTable,
    /// `I64`: the address of the dispatch's [`Status`](crate::assertion::Status), which starts as zeros.
    StatusAddress,
    /// `I32`, for axis 0 to 2.
    WorkgroupId(u8),
    /// `I32`: the wave's index in its workgroup.
    WaveId,
    /// `I32` per lane, for axis 0 to 2. Unspecified in lanes that hold no thread.
    LocalId(u8),
    /// `I32` per lane: 0 up to the wave size.
    LaneId,
    /// `Bool` per lane: whether the lane holds a thread. At least one does.
    LaneLive,
}

impl Input {
    pub fn ty(self) -> Type {
        match self {
            Input::WorkgroupId(_) | Input::WaveId | Input::LocalId(_) | Input::LaneId => Type::I32,
            Input::LaneLive => Type::Bool,
            _ => Type::I64,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum IntCond {
    Eq,
    Ne,
    LtU,
    LeU,
    LtS,
    LeS,
}

/// All but `Unordered` are false if an operand is a NaN. The other comparisons swap the operands
/// or negate the result.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum FloatCond {
    Eq,
    Ne,
    Lt,
    Le,
    Unordered,
}

/// A function that the hardware approximates to about one ulp, with IEEE's special values.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Approx {
    Rcp,
    Rsq,
    Sqrt,
    /// `F32` only, like all that follow.
    Exp2,
    Log2,
    /// `sin(2πx)`.
    SinTurns,
    /// `cos(2πx)`.
    CosTurns,
}

/// Arithmetic on halves, rounded once to nearest even. Denormals are kept.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum HalfOp {
    Add,
    Sub,
    Mul,
    Fma,
}

impl HalfOp {
    pub fn arity(self) -> usize {
        if self == HalfOp::Fma { 3 } else { 2 }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Space {
    /// `I64` addresses.
    Global,
    /// `I32` offsets into the workgroup's memory. A word beyond its
    /// [allocation](super::KernelFacts::shared_allocation) reads as zero, and is not written.
    Shared,
    /// `I32` offsets into the lane's own memory.
    Private,
    /// `I64` addresses, in the space that their aperture selects. The optimiser removes these.
    Flat,
}

impl Space {
    pub fn address_type(self) -> Type {
        match self {
            Space::Global | Space::Flat => Type::I64,
            Space::Shared | Space::Private => Type::I32,
        }
    }
}

/// How much each lane moves.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Width {
    /// A load extends with zeros; a store takes the low bits.
    Byte,
    Short,
    /// 1 to 16 consecutive words.
    Words(u8),
}

impl Width {
    #[inline]
    pub fn bytes(self) -> u32 {
        match self {
            Width::Byte => 1,
            Width::Short => 2,
            Width::Words(count) => 4 * u32::from(count),
        }
    }

    /// The type that a load of this width gives.
    pub fn ty(self) -> Type {
        match self {
            Width::Words(count) if count > 1 => Type::Words(count),
            _ => Type::I32,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub struct Access {
    pub space: Space,
    pub width: Width,
    /// A power of two that every active lane's address is known to be a multiple of.
    pub align: u8,
    /// Other waves or the host may be changing the memory: never cache, merge or hoist it.
    pub coherent: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum AtomicOp {
    Swap,
    /// Stores the operand if memory equals the comparand.
    CompareSwap,
    Add,
    Sub,
    And,
    Or,
    Xor,
    MinS,
    MinU,
    MaxS,
    MaxU,
    /// `if old >= x { 0 } else { old + 1 }`, unsigned.
    IncWrap,
    /// `if old == 0 || old > x { x } else { old - 1 }`, unsigned.
    DecWrap,
    /// On `F32` or `F64`, like the two that follow. All the others are on `I32` or `I64`.
    FAdd,
    /// Like [`Op::FMin`], but a signalling NaN on either side leaves a quiet one. So does the next.
    FMin,
    FMax,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum FenceKind {
    Acquire,
    /// An acquire that only needs to see the rest of the workgroup.
    AcquireWorkgroup,
    Release,
    /// Orders the accesses of the wave's own lanes, which all pass it together.
    Wave,
}

/// An operation. Operands are listed in brackets, and have the result's type unless it says so.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug, Serialize, Deserialize)]
pub enum Op {
    /// The bits of a constant, extended with zeros.
    Const(u64),
    /// Any value; zero is a fine choice.
    Undef,
    Input(Input),
    /// `I32`: the word at this offset, a multiple of four, of the kernel's arguments.
    Argument(u32),
    Phi,
    /// `(cond: Bool, a, b)`.
    Select,
    /// `(cond: Bool)`: `cond`, with a hint that it is almost never true.
    Unlikely,

    // Integers wrap. `And`, `Or`, `Xor` and `Not` take `Bool` too.
    Add,
    Sub,
    Mul,
    /// `I32` only.
    MulHiU,
    /// `I32` only.
    MulHiS,
    And,
    Or,
    Xor,
    Not,
    /// `(x, count: I32)`. Like the other shifts, it takes the count modulo the width of `x`.
    Shl,
    ShrU,
    ShrS,
    MinS,
    MinU,
    MaxS,
    MaxU,
    /// `I32` only, like the three that follow.
    PopCount,
    /// 32 for zero.
    LeadingZeros,
    /// 32 for zero.
    TrailingZeros,
    BitReverse,
    /// `(a, b)`, both `I32` or both `I64`, giving `Bool`.
    ICmp(IntCond),

    // IEEE 754, rounded to nearest even and never contracted. A NaN's payload is unspecified.
    FAdd,
    FSub,
    FMul,
    FDiv,
    /// `a * b + c`, rounded once.
    Fma,
    Sqrt,
    /// Changes the sign bit alone.
    FNeg,
    /// Changes the sign bit alone.
    FAbs,
    /// The other operand if one is a NaN; -0 is below +0.
    FMin,
    /// The other operand if one is a NaN; -0 is below +0.
    FMax,
    Floor,
    Ceil,
    Trunc,
    RoundEven,
    /// `(x, exponent: I32)`: `x * 2^exponent`, rounded once. The optimiser spells it out unless
    /// it is told that the target has it.
    Ldexp,
    Approx(Approx),
    /// `(a, b)`, both `F32` or both `F64`, giving `Bool`.
    FCmp(FloatCond),

    /// Between an integer and a float of one width.
    Bitcast,
    /// `I32` to `I64`.
    ZeroExtend,
    /// `I32` to `I64`.
    SignExtend,
    /// The low word of an `I64`.
    Lo,
    /// The high word of an `I64`.
    Hi,
    /// `(lo: I32, hi: I32)` to `I64`.
    Pack,
    /// `I32` to `F32` or `F64`.
    IntToFloat {
        signed: bool,
    },
    /// `F32` or `F64` to `I32`: truncates and saturates; a NaN gives 0.
    FloatToInt {
        signed: bool,
    },
    /// Between `F32` and `F64`.
    FloatCast,
    /// The half in the low 16 bits of an `I32`, as `F32`. Denormal halves are kept.
    HalfToFloat,
    /// `F32` to a half, rounded to nearest even, in an `I32` whose high bits are zero.
    FloatToHalf,
    /// On the low 16 bits of `I32`s; the result's high bits are zero. The optimiser spells it out,
    /// like the next, unless it is told that the target has it.
    Half(HalfOp),
    /// On both halves of `I32`s.
    HalfPair(HalfOp),
    /// `(left: I32, right: I32, accumulator)`. It is lowered unless the target has it.
    Dot(Dot),
    /// The [small float](Element::small_float) in the low bits of an `I32`, as `F32`. It is always lowered.
    Widen(Element),

    /// `(mask: Bool)`: uniform, with bit `i` from lane `i`; `I32` in wave32 and `I64` in wave64.
    Ballot,
    /// `(bits)`, uniform and of `Ballot`'s type, to `Bool`: lane `i` gets bit `i`.
    LaneBit,
    /// `(mask: Bool)`: a uniform `Bool`, true if any lane is.
    Any,
    /// `(x: I32, lane: I32)`: uniform, like `lane`, which is taken modulo the wave size.
    ReadLane,
    /// `(mask: Bool, x: I32)`: uniform, from the lowest lane in `mask`, or lane 0 if it is empty.
    ReadFirstLane,
    /// `(x: I32, lane: I32)`: each lane reads `x` from its own `lane`, modulo the wave size.
    Shuffle,
    /// `(words: I32…)`, giving a [`Type::Words`]. The optimiser spells it out unless it is told that
    /// the target has it.
    Matrix(Matrix),

    /// `(mask: Bool, address)`, of [`Width::ty`]. Lanes outside `mask` touch no memory and get an
    /// unspecified value. A scalar load has a constant true mask and a uniform address.
    Load(Access),
    /// `I32`: one word of a [`Type::Words`].
    Word(u8),
    /// `(mask: Bool, address, data: I32…)`, one operand a word. If lanes collide, any one wins.
    Store(Access),
    /// `(mask: Bool, address, x)`, then the comparand for `CompareSwap`. Gives the old value.
    /// Relaxed, at system scope, naturally aligned, lane by lane in any order.
    Atomic(Space, AtomicOp),
    /// `(mask: Bool, buffer…)`, where `buffer` is the [`BufferOperands`](super::BufferOperands). Each
    /// word is checked by itself, and is zero if it is out of range. No generator sees this, nor
    /// the four that follow: they are lowered to global accesses.
    BufferLoad(Access),
    /// `(mask: Bool, buffer…, data: I32…)`. A word that is out of range is dropped.
    BufferStore(Access),
    /// `(mask: Bool, buffer…, x)`, then any comparand. Out of range, it only gives zero.
    BufferAtomic(AtomicOp),
    /// `(buffer…)` to `I64`: for an access whose size only the descriptor's format tells.
    BufferAddress,
    /// `(buffer…, bytes: I32)` to `Bool`: whether that many bytes, at least one, are in range.
    BufferContains,
    /// Orders this wave's accesses, at system scope.
    Fence(FenceKind),
    /// Waits for the workgroup's other waves that have not ended, and orders their accesses.
    Barrier,
    /// The wave may be waiting for another. A target whose waves take turns lets the others run.
    Sleep,
    /// Lets the workgroup's other waves run up to their next yield or barrier, on a target that runs
    /// them one after another. It waits for none of them, so they need not all reach it.
    Yield,
    /// A uniform `I64` counter that never runs backwards.
    Clock,
    /// `(mask: Bool, operands…)`: shows the operands, `I32`s and at most one `I64`, to the host
    /// along with this code, and gives the [`Type::Words`] that it answers, if any. One that
    /// gives nothing is skipped when `mask` is empty. Only the CPU's generator takes it.
    Probe(u64),

    // The rest carry what the lifter knows to the optimiser, which removes them.
    /// `(mask: Bool)`: says that `mask` is EXEC from here on. One starts each block that holds
    /// machine instructions, and one follows each write of EXEC.
    Exec,
    /// `(mask: Bool, x)`: `x` in the lanes of `mask`, and unspecified in the others. It wraps each
    /// read of a vector register that is for the reading lane's own use.
    Active,
    /// A float, or a zero of its sign if it is a denormal.
    Flush,
    /// A float, made quiet if it is a signalling NaN.
    Quiet,
    /// A float to `Bool`: whether it is a signalling NaN.
    IsSignalling,
    /// `(old: I32, x: I32, lane: I32)`: `old`, with the uniform `x` in the uniform `lane`. It is
    /// kept for a target whose lanes can diverge.
    WriteLane,
    /// `(a: I32, b: I32, carry: Bool)`: `a + b + carry`.
    AddCarry,
    /// `(a: I32, b: I32, carry: Bool)` to `Bool`: whether `a + b + carry` overflows.
    CarryOut,
    /// `(a: I32, b: I32, borrow: Bool)`: `a - b - borrow`.
    SubBorrow,
    /// `(a: I32, b: I32, borrow: Bool)` to `Bool`: whether `a - b - borrow` is below zero.
    BorrowOut,
}

impl Op {
    /// Whether it must run even if nothing uses its result.
    pub fn has_effect(self) -> bool {
        matches!(
            self,
            Op::Store(_)
                | Op::Atomic(..)
                | Op::BufferStore(_)
                | Op::BufferAtomic(_)
                | Op::Fence(_)
                | Op::Barrier
                | Op::Sleep
                | Op::Yield
                | Op::Exec
                | Op::Probe(_)
        )
    }

    /// Whether its result depends on its operands alone, so that it can be moved or repeated.
    pub fn is_pure(self) -> bool {
        !self.has_effect() && !matches!(self, Op::Phi | Op::Load(_) | Op::BufferLoad(_) | Op::Clock)
    }

    /// Whether a lane's result depends on other lanes, or on its own position among them.
    pub fn is_cross_lane(self) -> bool {
        matches!(
            self,
            Op::Ballot
                | Op::LaneBit
                | Op::Any
                | Op::ReadLane
                | Op::ReadFirstLane
                | Op::Shuffle
                | Op::Matrix(_)
                | Op::WriteLane
                | Op::Input(Input::LaneId | Input::WaveId)
        )
    }

    /// Whether a lane's result depends on the operands of other lanes.
    pub fn reads_other_lanes(self) -> bool {
        self.is_cross_lane() && !matches!(self, Op::LaneBit | Op::Input(_))
    }

    /// Whether it shows that the program communicates through memory. Within a wave, that relies on lockstep.
    pub fn needs_whole_wave(self) -> bool {
        match self {
            Op::Barrier | Op::Fence(_) | Op::Sleep => true,
            Op::Load(access) | Op::Store(access) if access.coherent => {
                access.space != Space::Private
            }
            _ => self.space() == Some(Space::Shared),
        }
    }

    /// Whether it is a store or an atomic in `space`.
    pub fn writes(self, space: Space) -> bool {
        self.space() == Some(space) && !matches!(self, Op::Load(_))
    }

    /// Whether a load from `space` could give something else after it than before it.
    pub fn may_change(self, space: Space) -> bool {
        self.has_effect() && self.space().is_none_or(|own| own == space)
    }

    /// Whether its first two operands can be swapped.
    pub fn is_commutative(self) -> bool {
        matches!(
            self,
            Op::Add
                | Op::Mul
                | Op::MulHiU
                | Op::MulHiS
                | Op::And
                | Op::Or
                | Op::Xor
                | Op::MinS
                | Op::MinU
                | Op::MaxS
                | Op::MaxU
                | Op::ICmp(IntCond::Eq | IntCond::Ne)
                | Op::FAdd
                | Op::FMul
                | Op::Fma
                | Op::AddCarry
                | Op::CarryOut
        )
    }

    /// What a buffer access does to global memory where it is in range.
    pub fn without_buffer(self) -> Option<Op> {
        match self {
            Op::BufferLoad(access) => Some(Op::Load(access)),
            Op::BufferStore(access) => Some(Op::Store(access)),
            Op::BufferAtomic(op) => Some(Op::Atomic(Space::Global, op)),
            _ => None,
        }
    }

    /// The memory that it touches.
    pub fn space(self) -> Option<Space> {
        match self {
            Op::Load(access) | Op::Store(access) => Some(access.space),
            Op::Atomic(space, _) => Some(space),
            Op::BufferLoad(_) | Op::BufferStore(_) | Op::BufferAtomic(_) => Some(Space::Global),
            _ => None,
        }
    }
}
