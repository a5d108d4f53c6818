//! Which unit of an AMD GPU an instruction goes to.

use ironstone_translate::decode::Instruction;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstructionKind {
    VectorAlu,
    Matrix,
    ScalarAlu,
    /// Global, buffer, image, flat and scratch instructions.
    VectorMemory,
    ScalarMemory,
    Lds,
    Branch,
    Barrier,
    /// Waits, and hints about timing.
    Wait,
}

/// The first row with a prefix of the mnemonic decides.
const PREFIXES: [(InstructionKind, &str); 8] = [
    (InstructionKind::Matrix, "v_mfma v_smfmac v_wmma v_swmmac"),
    (InstructionKind::VectorAlu, "v_"),
    (InstructionKind::Lds, "ds_"),
    (
        InstructionKind::VectorMemory,
        "global_ buffer_ tbuffer_ image_ flat_ scratch_",
    ),
    (
        InstructionKind::ScalarMemory,
        "s_load s_buffer_ s_store s_scratch_ s_atomic s_dcache s_memtime s_memrealtime s_sendmsg_rtn",
    ),
    (
        InstructionKind::Branch,
        "s_branch s_cbranch s_call s_swappc s_setpc s_endpgm s_trap",
    ),
    (InstructionKind::Barrier, "s_barrier"),
    (
        InstructionKind::Wait,
        "s_wait s_nop s_sleep s_delay_alu s_clause s_setprio s_inst_prefetch s_set_inst_prefetch",
    ),
];

impl InstructionKind {
    pub(crate) fn of(mnemonic: &str) -> Self {
        let row = PREFIXES.iter().find(|row| has_prefix(mnemonic, row.1));
        row.map_or(InstructionKind::ScalarAlu, |row| row.0)
    }

    /// Whether it works on each active lane.
    pub(crate) fn is_vector(self) -> bool {
        use InstructionKind::*;
        matches!(self, VectorAlu | Matrix | VectorMemory | Lds)
    }
}

pub(crate) fn is_call(instruction: &Instruction) -> bool {
    has_prefix(&instruction.mnemonic(), "s_swappc s_call")
}

/// Whether `mnemonic` starts with one of the words of `prefixes`.
pub(crate) fn has_prefix(mnemonic: &str, prefixes: &str) -> bool {
    prefixes.split(' ').any(|it| mnemonic.starts_with(it))
}
