//! The ways in which a wave fails its dispatch.

/// Why a wave stopped. Offsets are in the kernel's image, as `llvm-objdump -d` shows them.
///
/// It displays as the rest of a sentence that starts with the kernel's name.
#[derive(Clone, Copy, PartialEq, Eq, Debug, thiserror::Error)]
pub enum Trap {
    /// `s_trap`, with its operand.
    #[error("trapped with code {0}: an assertion failed, or it called abort")]
    Requested(u16),
    #[error("overflowed its stack")]
    StackOverflow,
    #[error(
        "reached an unresolved jump at offset {0:#x}: its target is neither a constant nor a \
         loaded function whose address is taken"
    )]
    UnresolvedJump(u32),
    /// It ran into `s_sethalt`, or into the padding between functions.
    #[error("halted, or ran past the end of its code, at offset {0:#x}")]
    Halted(u32),
}

/// An instruction's offset is a multiple of four, which leaves two bits for the kind of trap.
const KIND_BITS: u32 = 2;
const KIND: u32 = (1 << KIND_BITS) - 1;
const STACK_OVERFLOW: u32 = 1 << KIND_BITS;

impl Trap {
    /// For a message: where in the kernel's code object it happened, in brackets, if that is known.
    pub fn place_in(self, object: &ironstone_code_object::CodeObject) -> String {
        let (Self::UnresolvedJump(offset) | Self::Halted(offset)) = self else {
            return String::new();
        };
        let place = object.describe_instruction(offset.into());
        place.map_or_else(String::new, |place| format!(" ({place})"))
    }

    /// As one word that is never zero, which is how generated code reports it.
    pub fn to_word(self) -> u32 {
        match self {
            Self::StackOverflow => STACK_OVERFLOW,
            Self::Requested(code) => u32::from(code) << KIND_BITS | 1,
            Self::UnresolvedJump(offset) => offset & !KIND | 2,
            Self::Halted(offset) => offset | 3,
        }
    }

    /// The inverse of [`to_word`](Self::to_word). Zero is no trap.
    pub fn from_word(word: u32) -> Option<Self> {
        match word & KIND {
            0 => (word != 0).then_some(Self::StackOverflow),
            1 => Some(Self::Requested((word >> KIND_BITS) as u16)),
            2 => Some(Self::UnresolvedJump(word & !KIND)),
            _ => Some(Self::Halted(word & !KIND)),
        }
    }
}
