//! What an opcode does, in terms that no instruction-set family owns.

/// The type of one operand of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ty {
    None,
    U8,
    I8,
    U16,
    I16,
    F16,
    U32,
    I32,
    F32,
    U64,
    I64,
    F64,
    B96,
    B128,
    B192,
    B256,
    B512,
    B1024,
    /// One bit for each lane: a scalar register in wave32, a pair in wave64.
    Mask,
}

impl Ty {
    /// The size in bytes. A mask's depends on the wave, and is given for wave32.
    pub(crate) const fn bytes(self) -> u32 {
        match self {
            Self::None => 0,
            Self::U8 | Self::I8 => 1,
            Self::U16 | Self::I16 | Self::F16 => 2,
            Self::U32 | Self::I32 | Self::F32 | Self::Mask => 4,
            Self::U64 | Self::I64 | Self::F64 => 8,
            Self::B96 => 12,
            Self::B128 => 16,
            Self::B192 => 24,
            Self::B256 => 32,
            Self::B512 => 64,
            Self::B1024 => 128,
        }
    }

    pub(crate) const fn bits(self) -> u32 {
        self.bytes() * 8
    }

    pub(crate) const fn registers(self) -> u16 {
        self.bytes().div_ceil(4) as u16
    }

    pub(crate) const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    pub(crate) const fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }
}

/// An opcode: an operation and the types that it works on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Opcode {
    /// The mnemonic, or its stem where the encoding supplies the rest.
    pub name: &'static str,
    pub op: Op,
    pub dst: Ty,
    pub src: [Ty; 3],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// Waits, hints and cache maintenance that no result depends on.
    Nop,
    /// Decoded, so that an error can name it, but never translated.
    Unsupported,
    Flow(Flow),

    Scalar(Alu, Scc),
    ScalarCarry(Carry),
    /// Shifts left by a constant and adds; SCC is the carry out of both.
    ScalarShiftAdd(u8),
    ScalarSelect,
    ScalarMoveIf,
    ScalarCompare(Condition),
    ScalarTestBit(bool),
    ScalarSetBit(bool),
    /// Sets EXEC to `logic(source, EXEC)`; the destination gets the old EXEC.
    SaveExec(Logic),
    /// The same, but the destination gets the new EXEC.
    WriteExec(Logic),
    MoveRelative(Relative),
    /// Of two registers, each with its own offset in M0.
    SwapRelative,
    /// `s_set_gpr_idx_*`: M0 is added to some register numbers of the vector instructions that follow.
    Indexing(Indexing),
    GetPc,
    GetRegister,
    SetRegister,
    SetRoundMode,
    SetDenormMode,
    Clock,
    Barrier,
    Sleep,
    SendMessage,
    /// `s_sendmsg_rtn`: a message that is answered.
    SendMessageReturn,
    /// A wait for earlier stores, which the family's memory model makes a release fence.
    Release,
    /// GCN's `s_waitcnt`, which counts stores with loads, and so is a release fence only at times.
    WaitCounts,
    /// A cache invalidation, which the family's memory model makes an acquire fence.
    Acquire(Scope),

    Vector(Alu),
    /// The first two sources are exchanged.
    Reversed(Alu),
    /// The destination is the third source.
    Accumulate(Alu),
    /// A fused multiply-add in which this source is a literal.
    FmaLiteral(u8),
    /// The same for [`Alu::MadUnfused`].
    MadLiteral(u8),
    /// A move from an accumulation register, if the first is true, and to one, if the second is.
    AccumulatorMove(bool, bool),
    /// The function of three bits whose truth table is the immediate.
    BitTable,
    /// To a narrower float.
    Pack(Conversion),
    /// From a narrower float.
    Unpack(Conversion),
    /// On both halves of each register.
    Packed(Alu),
    PackedReversed(Alu),
    PackedAccumulate(Alu),
    /// On both registers of a pair.
    PackedPair(Alu),
    /// A single-precision multiply-add whose operands may each be a half.
    Mix(Alu, Part),
    VectorCarry(Carry),
    /// A 32 by 32 to 64-bit multiply-add, with a carry out.
    WideMad,
    /// `v_mqsad_u32_u8`: like [`Alu::SadQuad`] with its mask, but each sum has a whole word.
    MaskedQuadSad,
    VectorSelect,
    Compare(Test, Writes),
    DivScale,
    DivFmas,
    Swap,
    ReadFirstLane,
    ReadLane,
    WriteLane,
    /// Gathers within rows of 16 lanes, or from the neighbouring row.
    Permlane16(bool),
    Permlane64,
    /// The destination's odd groups of this many lanes change places with the source's even ones.
    PermlaneSwap(u8),
    /// A matrix multiply-add across the wave. The destination's type is that of one element.
    Matrix(Product),
    /// The first half of a scaled matrix instruction, which names the scales.
    MatrixScales,

    Load(Part),
    /// The data goes to shared memory, at M0.
    LoadToShared,
    /// Each group of lanes loads a matrix, with elements of this many bits, and gets its transpose.
    LoadTransposed(u8),
    /// Those of 32 registers whose bit in M0 is set.
    LoadBlock,
    StoreBlock,
    ScalarBufferLoad,
    ScalarBufferStore,
    ScalarBufferAtomic(Atomic),
    Store(Part),
    Atomic(Atomic),
    Image(ImageOp),
    /// Shared memory at two offsets, in units of this many elements.
    LoadPair(u8),
    StorePair(u8),
    ExchangePair(u8),
    /// Exchanges those of two neighbouring words for which the source has its top bit set.
    ConditionalExchange,
    /// Addressed by the lane number.
    LoadAddTid,
    StoreAddTid,
    /// Adds (or subtracts) the number of active lanes to a counter in shared memory.
    Append(bool),
    /// Waits until the number of waves in the address operand, plus one, have arrived.
    GridBarrier,
    Swizzle,
    PermuteForward,
    PermuteBackward,
    /// Reads inactive lanes too.
    PermuteBackwardInactive,
}

impl Op {
    /// The elements of its two factors, if it is a dot product.
    pub fn dot_elements(self) -> Option<[Element; 2]> {
        match self {
            Op::Vector(Alu::Dot(both)) | Op::Accumulate(Alu::Dot(both)) => Some([both; 2]),
            Op::Vector(Alu::MixedDot(left, right)) => Some([left, right]),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Indexing {
    On,
    Off,
    SetIndex,
    SetOperands,
}

/// The shape of a matrix instruction, as in [`crate::ir::Matrix`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Product {
    pub blocks: u8,
    pub side: u8,
    pub depth: u8,
    /// A's, then B's.
    pub elements: [Element; 2],
    /// The destination is the addend, and the third source says which terms A holds.
    pub is_sparse: bool,
}

pub(crate) const fn dense(blocks: u8, side: u8, depth: u8, element: Element) -> Product {
    Product {
        blocks,
        side,
        depth,
        elements: [element; 2],
        is_sparse: false,
    }
}

pub(crate) const fn sparse(side: u8, depth: u8, element: Element) -> Product {
    Product {
        is_sparse: true,
        ..dense(1, side, depth, element)
    }
}

impl Product {
    /// With other elements in B.
    pub const fn by(mut self, element: Element) -> Self {
        self.elements[1] = element;
        self
    }
}

/// Between `count` floats of two widths. The sources are the data, then any seed, then any scale.
/// Two sources of data alternate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Conversion {
    pub count: u8,
    pub narrow: Element,
    pub wide: Element,
    /// The narrow value is the wide one over the power of two in a single.
    pub is_scaled: bool,
    pub is_stochastic: bool,
}

pub(crate) const fn plain(count: u8, narrow: Element, wide: Element) -> Conversion {
    Conversion {
        count,
        narrow,
        wide,
        is_scaled: false,
        is_stochastic: false,
    }
}

pub(crate) const fn scaled(count: u8, narrow: Element, wide: Element) -> Conversion {
    Conversion {
        is_scaled: true,
        ..plain(count, narrow, wide)
    }
}

impl Conversion {
    pub const fn stochastic(mut self) -> Self {
        self.is_stochastic = true;
        self
    }

    /// How many bits the narrow values take together.
    pub fn narrow_bits(self) -> u32 {
        u32::from(self.count) * self.narrow.bits()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flow {
    End,
    Trap,
    Halt,
    /// Padding, and what zeroed memory decodes to.
    Invalid,
    Branch,
    /// Branches if the flag has this value.
    BranchIf(Flag, bool),
    /// To the address in a register pair.
    Jump,
    /// To the address in a register pair, leaving the return address in another.
    CallRegister,
    CallRelative,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flag {
    Scc,
    AnyVcc,
    AnyExec,
}

/// A function of its sources alone. The operand types say on what: `Min` is signed, unsigned or
/// floating-point, and `Mad` on floats is fused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Alu {
    Move,
    Add,
    Sub,
    Mul,
    Mad,
    Min,
    Max,
    Min3,
    Max3,
    Median,
    MaxMin,
    MinMax,
    /// IEEE 754's `minimum`, which gives a NaN if either source is one. So do the five that follow.
    Minimum,
    Maximum,
    Minimum3,
    Maximum3,
    MinimumMaximum,
    MaximumMinimum,
    Convert,

    MulHigh,
    Mul24,
    MulHigh24,
    Mad24,
    Abs,
    AbsDiff,
    Add3,
    Logic(Logic),
    Not,
    Or3,
    Xor3,
    AndOr,
    XorAdd,
    ShiftLeft,
    ShiftRight,
    ShiftAdd,
    ShiftOr,
    AddShift,
    FieldMask,
    FieldExtract,
    /// The offset and width share the second source.
    FieldExtractPacked,
    FieldInsert,
    AlignBit,
    AlignByte,
    PermuteBytes,
    ReverseBits,
    CountOnes,
    CountZeros,
    CountOnesAdd,
    /// Counts the source's bits that belong to lower lanes, in this half of the wave.
    MaskedBitCount(u8),
    FirstOne,
    FirstZero,
    LeadingZeros,
    LeadingSigns,
    /// Joins one half of each source.
    Join(Part, Part),
    DoubleBits,
    QuadMask,
    WholeQuad,
    AverageBytes,
    /// Sums of absolute differences, over elements of this many bits.
    Sad(u8),
    SadHigh,
    SadMasked,
    /// Four sums over a sliding window; `true` if zero reference bytes are skipped.
    SadQuad(bool),
    Dot(Element),
    /// The two sources have different elements.
    MixedDot(Element, Element),
    /// Both sources are shifted right by the third, and saturated to this type.
    ShiftPack(Ty),
    /// One step of a linear-feedback shift register.
    Random,

    /// Zero times anything is zero.
    MulLegacy,
    MadLegacy,
    /// The product is rounded, and no denormal is taken or given.
    MadUnfused,
    MadUnfusedLegacy,
    /// `v_mullit_f32`: `MulLegacy`, or the least float if the third source is not positive.
    MulLit,
    Truncate,
    Ceil,
    Floor,
    RoundEven,
    Fract,
    Exp2,
    Log2,
    Reciprocal,
    /// Feeds integer division, so it may not err upwards.
    ReciprocalForIntegers,
    ReciprocalSqrt,
    Sqrt,
    Sin,
    Cos,
    Exponent,
    Mantissa,
    Ldexp,
    DivFixup,
    TrigPreop,
    Cube(Cube),
    ConvertFloor,
    ConvertHalfUp,
    ConvertHighHalf,
    ConvertNibble,
    ConvertByte(u8),
    ConvertNormalized,
    /// Two conversions to this 16-bit type, saturating or towards zero, joined.
    PackConverted(Ty),
    PackNormalized(Ty),
    InsertByte,
    SaturateBytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Logic {
    And,
    Or,
    Xor,
    Nand,
    Nor,
    Xnor,
    AndNotFirst,
    AndNotSecond,
    OrNotFirst,
    OrNotSecond,
}

/// What a scalar operation leaves in SCC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scc {
    Keep,
    NonZero,
    Overflow,
    /// The first source is strictly on this side of the second.
    Compares(Condition),
}

/// Unsigned arithmetic with a carry out. It has a carry in if it has a third source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Carry {
    Plus,
    Minus,
    MinusReversed,
}

/// The outcomes of a comparison that make it true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Condition(pub u8);

pub(crate) const LT: Condition = Condition(1);
pub(crate) const EQ: Condition = Condition(2);
pub(crate) const LE: Condition = Condition(3);
pub(crate) const GT: Condition = Condition(4);
pub(crate) const NE: Condition = Condition(5);
pub(crate) const GE: Condition = Condition(6);
pub(crate) const ORDERED: Condition = Condition(7);
pub(crate) const UNORDERED: Condition = Condition(8);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    Order(Condition),
    Class,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Writes {
    Destination,
    Exec,
    Both,
}

/// Which part of a register a 16-bit value is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Part {
    Whole,
    Low,
    High,
}

/// Which register numbers M0 is added to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Relative {
    Source,
    Destination,
    Both,
    /// M0 holds one offset for each.
    Split,
}

/// What a register holds several of, for a dot or matrix product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Element {
    Double,
    Single,
    Tf32,
    Half,
    BFloat16,
    /// Four bits of exponent, in the [family's format](super::Arithmetic::byte_floats).
    Fp8,
    /// Five bits of exponent, likewise.
    Bf8,
    Fp6,
    Bf6,
    Fp4,
    /// One of the five above, as the instruction's CBSZ or BLGP field says.
    Chosen,
    Signed(u8),
    Unsigned(u8),
    /// Signed if the source has the `neg` modifier.
    SignedIfNeg(u8),
}

impl Element {
    /// The most that it can have.
    pub fn bits(self) -> u32 {
        match self {
            Self::Double => 64,
            Self::Single | Self::Tf32 => 32,
            Self::Half | Self::BFloat16 => 16,
            Self::Fp8 | Self::Bf8 | Self::Chosen => 8,
            Self::Fp6 | Self::Bf6 => 6,
            Self::Fp4 => 4,
            Self::Signed(bits) | Self::Unsigned(bits) | Self::SignedIfNeg(bits) => bits.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cube {
    Face,
    S,
    T,
    MajorAxis,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Atomic {
    Exchange,
    /// The sources are the new value, then the expected one.
    CompareExchange,
    Add,
    Sub,
    SubFrom,
    SubClamped,
    /// Subtracts unless that would wrap.
    SubIfFits,
    /// On both halves of a word.
    AddPacked(Element),
    Min,
    Max,
    And,
    Or,
    Xor,
    Increment,
    Decrement,
    MaskOr,
    Wrap,
}

/// Whose writes become visible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    Workgroup,
    Device,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ImageOp {
    Read(Level),
    Write(Level),
    Sample(Level),
    /// One component of each of the four texels that a bilinear sample would blend.
    Gather(Level),
    Size,
    /// This many components of a buffer's element.
    ReadElement(u8, Packing),
    WriteElement(u8, Packing),
}

/// How an instruction chooses its mipmap level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Level {
    First,
    /// By an operand after the coordinates.
    Given,
    /// By operands before the coordinates.
    Gradients,
    HalfGradients,
}

/// How components lie in registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Packing {
    Words,
    /// Two to a register.
    Halves,
    HighHalf,
}
