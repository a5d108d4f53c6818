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
    B256,
    B512,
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
            Self::B256 => 32,
            Self::B512 => 64,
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
    /// A cache invalidation, which the family's memory model makes an acquire fence.
    Acquire(Scope),

    Vector(Alu),
    /// The first two sources are exchanged.
    Reversed(Alu),
    /// The destination is the third source.
    Accumulate(Alu),
    /// A fused multiply-add in which this source is a literal.
    FmaLiteral(u8),
    /// On both halves of each register.
    Packed(Alu),
    PackedReversed(Alu),
    PackedAccumulate(Alu),
    /// A single-precision fused multiply-add whose operands may each be a half.
    FmaMix(Part),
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
    /// A 16 by 16 by 16 matrix multiply-add across the wave.
    Matrix(Element),

    Load(Part),
    ScalarBufferLoad,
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

    /// Zero times anything is zero.
    MulLegacy,
    MadLegacy,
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
    Half,
    BFloat16,
    Signed(u8),
    Unsigned(u8),
    /// Signed if the source has the `neg` modifier.
    SignedIfNeg(u8),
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
