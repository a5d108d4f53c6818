//! The scalar encodings.

use super::{Opcode, opcodes};
use crate::isa::operation::{
    Alu::*, Carry::*, Condition, EQ, Flag, Flow::*, GE, GT, Indexing::*, LE, LT, Logic::*, NE,
    Op::*, Part::*, Relative, Scc::*, Ty,
};

pub(super) const SOP2: &[Opcode] = opcodes! {
    s_add_u32                  U32(U32, U32)        ScalarCarry(Plus);
    s_sub_u32                  U32(U32, U32)        ScalarCarry(Minus);
    s_add_i32                  I32(I32, I32)        Scalar(Add, Overflow);
    s_sub_i32                  I32(I32, I32)        Scalar(Sub, Overflow);
    s_addc_u32                 U32(U32, U32, Mask)  ScalarCarry(Plus);
    s_subb_u32                 U32(U32, U32, Mask)  ScalarCarry(Minus);
    s_min_i32                  I32(I32, I32)        Scalar(Min, Compares(LT));
    s_min_u32                  U32(U32, U32)        Scalar(Min, Compares(LT));
    s_max_i32                  I32(I32, I32)        Scalar(Max, Compares(GT));
    s_max_u32                  U32(U32, U32)        Scalar(Max, Compares(GT));
    s_cselect_b32              U32(U32, U32)        ScalarSelect;
    s_cselect_b64              U64(U64, U64)        ScalarSelect;
    s_and_b32                  U32(U32, U32)        Scalar(Logic(And), NonZero);
    s_and_b64                  U64(U64, U64)        Scalar(Logic(And), NonZero);
    s_or_b32                   U32(U32, U32)        Scalar(Logic(Or), NonZero);
    s_or_b64                   U64(U64, U64)        Scalar(Logic(Or), NonZero);
    s_xor_b32                  U32(U32, U32)        Scalar(Logic(Xor), NonZero);
    s_xor_b64                  U64(U64, U64)        Scalar(Logic(Xor), NonZero);
    s_andn2_b32                U32(U32, U32)        Scalar(Logic(AndNotSecond), NonZero);
    s_andn2_b64                U64(U64, U64)        Scalar(Logic(AndNotSecond), NonZero);
    s_orn2_b32                 U32(U32, U32)        Scalar(Logic(OrNotSecond), NonZero);
    s_orn2_b64                 U64(U64, U64)        Scalar(Logic(OrNotSecond), NonZero);
    s_nand_b32                 U32(U32, U32)        Scalar(Logic(Nand), NonZero);
    s_nand_b64                 U64(U64, U64)        Scalar(Logic(Nand), NonZero);
    s_nor_b32                  U32(U32, U32)        Scalar(Logic(Nor), NonZero);
    s_nor_b64                  U64(U64, U64)        Scalar(Logic(Nor), NonZero);
    s_xnor_b32                 U32(U32, U32)        Scalar(Logic(Xnor), NonZero);
    s_xnor_b64                 U64(U64, U64)        Scalar(Logic(Xnor), NonZero);
    s_lshl_b32                 U32(U32, U32)        Scalar(ShiftLeft, NonZero);
    s_lshl_b64                 U64(U64, U32)        Scalar(ShiftLeft, NonZero);
    s_lshr_b32                 U32(U32, U32)        Scalar(ShiftRight, NonZero);
    s_lshr_b64                 U64(U64, U32)        Scalar(ShiftRight, NonZero);
    s_ashr_i32                 I32(I32, U32)        Scalar(ShiftRight, NonZero);
    s_ashr_i64                 I64(I64, U32)        Scalar(ShiftRight, NonZero);
    s_bfm_b32                  U32(U32, U32)        Scalar(FieldMask, Keep);
    s_bfm_b64                  U64(U32, U32)        Scalar(FieldMask, Keep);
    s_mul_i32                  I32(I32, I32)        Scalar(Mul, Keep);
    s_bfe_u32                  U32(U32, U32)        Scalar(FieldExtractPacked, NonZero);
    s_bfe_i32                  I32(I32, U32)        Scalar(FieldExtractPacked, NonZero);
    s_bfe_u64                  U64(U64, U32)        Scalar(FieldExtractPacked, NonZero);
    s_bfe_i64                  I64(I64, U32)        Scalar(FieldExtractPacked, NonZero);
    s_absdiff_i32              I32(I32, I32)        Scalar(AbsDiff, NonZero);
    s_lshl1_add_u32            U32(U32, U32)        ScalarShiftAdd(1);
    s_lshl2_add_u32            U32(U32, U32)        ScalarShiftAdd(2);
    s_lshl3_add_u32            U32(U32, U32)        ScalarShiftAdd(3);
    s_lshl4_add_u32            U32(U32, U32)        ScalarShiftAdd(4);
    s_pack_ll_b32_b16          U32(U32, U32)        Scalar(Join(Low, Low), Keep);
    s_pack_lh_b32_b16          U32(U32, U32)        Scalar(Join(Low, High), Keep);
    s_pack_hh_b32_b16          U32(U32, U32)        Scalar(Join(High, High), Keep);
    s_pack_hl_b32_b16          U32(U32, U32)        Scalar(Join(High, Low), Keep);
    s_mul_hi_u32               U32(U32, U32)        Scalar(MulHigh, Keep);
    s_mul_hi_i32               I32(I32, I32)        Scalar(MulHigh, Keep);

    // From gfx1150 on.
    s_add_f32                  F32(F32, F32)        Scalar(Add, Keep);
    s_sub_f32                  F32(F32, F32)        Scalar(Sub, Keep);
    s_min_f32                  F32(F32, F32)        Scalar(Min, Keep);
    s_max_f32                  F32(F32, F32)        Scalar(Max, Keep);
    s_mul_f32                  F32(F32, F32)        Scalar(Mul, Keep);
    s_fmaak_f32                F32(F32, F32, F32)   FmaLiteral(2);
    s_fmamk_f32                F32(F32, F32, F32)   FmaLiteral(1);
    s_fmac_f32                 F32(F32, F32, F32)   Accumulate(Mad);
    s_cvt_pk_rtz_f16_f32       U32(F32, F32)        Scalar(PackConverted(Ty::F16), Keep);
    s_add_f16                  F16(F16, F16)        Scalar(Add, Keep);
    s_sub_f16                  F16(F16, F16)        Scalar(Sub, Keep);
    s_min_f16                  F16(F16, F16)        Scalar(Min, Keep);
    s_max_f16                  F16(F16, F16)        Scalar(Max, Keep);
    s_mul_f16                  F16(F16, F16)        Scalar(Mul, Keep);
    s_fmac_f16                 F16(F16, F16, F16)   Accumulate(Mad);

    // GCN 5.
    s_cbranch_g_fork           None(U64, U64)       Unsupported;
    s_rfe_restore_b64          None(U64, U32)       Unsupported;
    // RDNA 4.
    s_minimum_f32              F32(F32, F32)        Scalar(Minimum, Keep);
    s_maximum_f32              F32(F32, F32)        Scalar(Maximum, Keep);
    s_minimum_f16              F16(F16, F16)        Scalar(Minimum, Keep);
    s_maximum_f16              F16(F16, F16)        Scalar(Maximum, Keep);
    s_add_nc_u64               U64(U64, U64)        Scalar(Add, Keep);
    s_sub_nc_u64               U64(U64, U64)        Scalar(Sub, Keep);
    s_mul_u64                  U64(U64, U64)        Scalar(Mul, Keep);
};

pub(super) const SOPK: &[Opcode] = opcodes! {
    s_movk_i32                 I32(I32)             Scalar(Move, Keep);
    s_version                  None()               Nop;
    s_cmovk_i32                I32(I32)             ScalarMoveIf;
    s_cmpk_eq_i32              None(I32, I32)       ScalarCompare(EQ);
    s_cmpk_lg_i32              None(I32, I32)       ScalarCompare(NE);
    s_cmpk_gt_i32              None(I32, I32)       ScalarCompare(GT);
    s_cmpk_ge_i32              None(I32, I32)       ScalarCompare(GE);
    s_cmpk_lt_i32              None(I32, I32)       ScalarCompare(LT);
    s_cmpk_le_i32              None(I32, I32)       ScalarCompare(LE);
    s_cmpk_eq_u32              None(U32, U32)       ScalarCompare(EQ);
    s_cmpk_lg_u32              None(U32, U32)       ScalarCompare(NE);
    s_cmpk_gt_u32              None(U32, U32)       ScalarCompare(GT);
    s_cmpk_ge_u32              None(U32, U32)       ScalarCompare(GE);
    s_cmpk_lt_u32              None(U32, U32)       ScalarCompare(LT);
    s_cmpk_le_u32              None(U32, U32)       ScalarCompare(LE);
    s_addk_i32                 I32(I32, I32)        Scalar(Add, Overflow);
    s_mulk_i32                 I32(I32, I32)        Scalar(Mul, Keep);
    s_getreg_b32               U32()                GetRegister;
    s_setreg_b32               None(U32)            SetRegister;
    s_setreg_imm32_b32         None()               SetRegister;
    s_call_b64                 U64()                Flow(CallRelative);
    s_waitcnt_vscnt            None()               Nop;
    s_waitcnt_vmcnt            None()               Nop;
    s_waitcnt_expcnt           None()               Nop;
    s_waitcnt_lgkmcnt          None()               Nop;
    s_subvector_loop_begin     None()               Unsupported;
    s_subvector_loop_end       None()               Unsupported;

    // GCN 5.
    s_cbranch_i_fork           None()               Unsupported;
};

pub(super) const SOP1: &[Opcode] = opcodes! {
    s_mov_b32                  U32(U32)             Scalar(Move, Keep);
    s_mov_b64                  U64(U64)             Scalar(Move, Keep);
    s_cmov_b32                 U32(U32)             ScalarMoveIf;
    s_cmov_b64                 U64(U64)             ScalarMoveIf;
    s_not_b32                  U32(U32)             Scalar(Not, NonZero);
    s_not_b64                  U64(U64)             Scalar(Not, NonZero);
    s_wqm_b32                  U32(U32)             Scalar(WholeQuad, NonZero);
    s_wqm_b64                  U64(U64)             Scalar(WholeQuad, NonZero);
    s_brev_b32                 U32(U32)             Scalar(ReverseBits, Keep);
    s_brev_b64                 U64(U64)             Scalar(ReverseBits, Keep);
    s_bcnt0_i32_b32            U32(U32)             Scalar(CountZeros, NonZero);
    s_bcnt0_i32_b64            U32(U64)             Scalar(CountZeros, NonZero);
    s_bcnt1_i32_b32            U32(U32)             Scalar(CountOnes, NonZero);
    s_bcnt1_i32_b64            U32(U64)             Scalar(CountOnes, NonZero);
    s_ff0_i32_b32              U32(U32)             Scalar(FirstZero, Keep);
    s_ff0_i32_b64              U32(U64)             Scalar(FirstZero, Keep);
    s_ff1_i32_b32              U32(U32)             Scalar(FirstOne, Keep);
    s_ff1_i32_b64              U32(U64)             Scalar(FirstOne, Keep);
    s_flbit_i32_b32            U32(U32)             Scalar(LeadingZeros, Keep);
    s_flbit_i32_b64            U32(U64)             Scalar(LeadingZeros, Keep);
    s_bitset0_b32              U32(U32)             ScalarSetBit(false);
    s_bitset0_b64              U64(U32)             ScalarSetBit(false);
    s_bitset1_b32              U32(U32)             ScalarSetBit(true);
    s_bitset1_b64              U64(U32)             ScalarSetBit(true);
    s_quadmask_b32             U32(U32)             Scalar(QuadMask, NonZero);
    s_quadmask_b64             U64(U64)             Scalar(QuadMask, NonZero);
    s_movrels_b32              U32(U32)             MoveRelative(Relative::Source);
    s_movrels_b64              U64(U64)             MoveRelative(Relative::Source);
    s_movreld_b32              U32(U32)             MoveRelative(Relative::Destination);
    s_movreld_b64              U64(U64)             MoveRelative(Relative::Destination);
    s_andn1_wrexec_b32         U32(U32)             WriteExec(AndNotFirst);
    s_andn1_wrexec_b64         U64(U64)             WriteExec(AndNotFirst);
    s_andn2_wrexec_b32         U32(U32)             WriteExec(AndNotSecond);
    s_andn2_wrexec_b64         U64(U64)             WriteExec(AndNotSecond);
    s_and_saveexec_b32         U32(U32)             SaveExec(And);
    s_and_saveexec_b64         U64(U64)             SaveExec(And);
    s_or_saveexec_b32          U32(U32)             SaveExec(Or);
    s_or_saveexec_b64          U64(U64)             SaveExec(Or);
    s_xor_saveexec_b32         U32(U32)             SaveExec(Xor);
    s_xor_saveexec_b64         U64(U64)             SaveExec(Xor);
    s_andn2_saveexec_b32       U32(U32)             SaveExec(AndNotSecond);
    s_andn2_saveexec_b64       U64(U64)             SaveExec(AndNotSecond);
    s_orn2_saveexec_b32        U32(U32)             SaveExec(OrNotSecond);
    s_orn2_saveexec_b64        U64(U64)             SaveExec(OrNotSecond);
    s_nand_saveexec_b32        U32(U32)             SaveExec(Nand);
    s_nand_saveexec_b64        U64(U64)             SaveExec(Nand);
    s_nor_saveexec_b32         U32(U32)             SaveExec(Nor);
    s_nor_saveexec_b64         U64(U64)             SaveExec(Nor);
    s_xnor_saveexec_b32        U32(U32)             SaveExec(Xnor);
    s_xnor_saveexec_b64        U64(U64)             SaveExec(Xnor);
    s_andn1_saveexec_b32       U32(U32)             SaveExec(AndNotFirst);
    s_andn1_saveexec_b64       U64(U64)             SaveExec(AndNotFirst);
    s_orn1_saveexec_b32        U32(U32)             SaveExec(OrNotFirst);
    s_orn1_saveexec_b64        U64(U64)             SaveExec(OrNotFirst);
    s_flbit_i32                U32(I32)             Scalar(LeadingSigns, Keep);
    s_flbit_i32_i64            U32(I64)             Scalar(LeadingSigns, Keep);
    s_sext_i32_i8              I32(I8)              Scalar(Convert, Keep);
    s_sext_i32_i16             I32(I16)             Scalar(Convert, Keep);
    s_getpc_b64                U64()                GetPc;
    s_setpc_b64                None(U64)            Flow(Jump);
    s_swappc_b64               U64(U64)             Flow(CallRegister);
    s_rfe_b64                  None(U64)            Unsupported;
    s_abs_i32                  I32(I32)             Scalar(Abs, NonZero);
    s_bitreplicate_b64_b32     U64(U32)             Scalar(DoubleBits, Keep);
    s_movrelsd_2_b32           U32(U32)             MoveRelative(Relative::Split);
    s_sendmsg_rtn_b32          U32()                SendMessageReturn;
    s_sendmsg_rtn_b64          U64()                SendMessageReturn;

    // From gfx1150 on.
    s_ceil_f32                 F32(F32)             Scalar(Ceil, Keep);
    s_floor_f32                F32(F32)             Scalar(Floor, Keep);
    s_trunc_f32                F32(F32)             Scalar(Truncate, Keep);
    s_rndne_f32                F32(F32)             Scalar(RoundEven, Keep);
    s_cvt_f32_i32              F32(I32)             Scalar(Convert, Keep);
    s_cvt_f32_u32              F32(U32)             Scalar(Convert, Keep);
    s_cvt_i32_f32              I32(F32)             Scalar(Convert, Keep);
    s_cvt_u32_f32              U32(F32)             Scalar(Convert, Keep);
    s_cvt_f16_f32              F16(F32)             Scalar(Convert, Keep);
    s_cvt_f32_f16              F32(F16)             Scalar(Convert, Keep);
    s_cvt_hi_f32_f16           F32(U32)             Scalar(ConvertHighHalf, Keep);
    s_ceil_f16                 F16(F16)             Scalar(Ceil, Keep);
    s_floor_f16                F16(F16)             Scalar(Floor, Keep);
    s_trunc_f16                F16(F16)             Scalar(Truncate, Keep);
    s_rndne_f16                F16(F16)             Scalar(RoundEven, Keep);

    // GCN 5.
    s_cbranch_join             None(U32)            Unsupported;
    s_set_gpr_idx_idx          None(U32)            Indexing(SetIndex);
    // RDNA 4. A wave is taken to arrive at a barrier when it waits there.
    s_barrier_signal           None(U32)            Nop;
    s_barrier_signal_isfirst   None(U32)            Unsupported;
    s_get_barrier_state        U32(U32)             Unsupported;
    s_barrier_init             None(U32)            Unsupported;
    s_barrier_join             None(U32)            Unsupported;
    s_alloc_vgpr               None(U32)            Unsupported;
    s_sleep_var                None(U32)            Sleep;
};

pub(super) const SOPC: &[Opcode] = opcodes! {
    s_cmp_eq_i32               None(I32, I32)       ScalarCompare(EQ);
    s_cmp_lg_i32               None(I32, I32)       ScalarCompare(NE);
    s_cmp_gt_i32               None(I32, I32)       ScalarCompare(GT);
    s_cmp_ge_i32               None(I32, I32)       ScalarCompare(GE);
    s_cmp_lt_i32               None(I32, I32)       ScalarCompare(LT);
    s_cmp_le_i32               None(I32, I32)       ScalarCompare(LE);
    s_cmp_eq_u32               None(U32, U32)       ScalarCompare(EQ);
    s_cmp_lg_u32               None(U32, U32)       ScalarCompare(NE);
    s_cmp_gt_u32               None(U32, U32)       ScalarCompare(GT);
    s_cmp_ge_u32               None(U32, U32)       ScalarCompare(GE);
    s_cmp_lt_u32               None(U32, U32)       ScalarCompare(LT);
    s_cmp_le_u32               None(U32, U32)       ScalarCompare(LE);
    s_bitcmp0_b32              None(U32, U32)       ScalarTestBit(false);
    s_bitcmp1_b32              None(U32, U32)       ScalarTestBit(true);
    s_bitcmp0_b64              None(U64, U32)       ScalarTestBit(false);
    s_bitcmp1_b64              None(U64, U32)       ScalarTestBit(true);
    s_cmp_eq_u64               None(U64, U64)       ScalarCompare(EQ);
    s_cmp_lg_u64               None(U64, U64)       ScalarCompare(NE);

    // From gfx1150 on.
    s_cmp_lt_f32               None(F32, F32)       ScalarCompare(Condition(1));
    s_cmp_eq_f32               None(F32, F32)       ScalarCompare(Condition(2));
    s_cmp_le_f32               None(F32, F32)       ScalarCompare(Condition(3));
    s_cmp_gt_f32               None(F32, F32)       ScalarCompare(Condition(4));
    s_cmp_lg_f32               None(F32, F32)       ScalarCompare(Condition(5));
    s_cmp_ge_f32               None(F32, F32)       ScalarCompare(Condition(6));
    s_cmp_o_f32                None(F32, F32)       ScalarCompare(Condition(7));
    s_cmp_u_f32                None(F32, F32)       ScalarCompare(Condition(8));
    s_cmp_nge_f32              None(F32, F32)       ScalarCompare(Condition(9));
    s_cmp_nlg_f32              None(F32, F32)       ScalarCompare(Condition(10));
    s_cmp_ngt_f32              None(F32, F32)       ScalarCompare(Condition(11));
    s_cmp_nle_f32              None(F32, F32)       ScalarCompare(Condition(12));
    s_cmp_neq_f32              None(F32, F32)       ScalarCompare(Condition(13));
    s_cmp_nlt_f32              None(F32, F32)       ScalarCompare(Condition(14));
    s_cmp_lt_f16               None(F16, F16)       ScalarCompare(Condition(1));
    s_cmp_eq_f16               None(F16, F16)       ScalarCompare(Condition(2));
    s_cmp_le_f16               None(F16, F16)       ScalarCompare(Condition(3));
    s_cmp_gt_f16               None(F16, F16)       ScalarCompare(Condition(4));
    s_cmp_lg_f16               None(F16, F16)       ScalarCompare(Condition(5));
    s_cmp_ge_f16               None(F16, F16)       ScalarCompare(Condition(6));
    s_cmp_o_f16                None(F16, F16)       ScalarCompare(Condition(7));
    s_cmp_u_f16                None(F16, F16)       ScalarCompare(Condition(8));
    s_cmp_nge_f16              None(F16, F16)       ScalarCompare(Condition(9));
    s_cmp_nlg_f16              None(F16, F16)       ScalarCompare(Condition(10));
    s_cmp_ngt_f16              None(F16, F16)       ScalarCompare(Condition(11));
    s_cmp_nle_f16              None(F16, F16)       ScalarCompare(Condition(12));
    s_cmp_neq_f16              None(F16, F16)       ScalarCompare(Condition(13));
    s_cmp_nlt_f16              None(F16, F16)       ScalarCompare(Condition(14));

    // GCN 5.
    s_setvskip                 None(U32, U32)       Unsupported;
    s_set_gpr_idx_on           None(U32)            Indexing(On);
};

pub(super) const SOPP: &[Opcode] = opcodes! {
    s_endpgm                   None()               Flow(End);
    s_branch                   None()               Flow(Branch);
    s_cbranch_scc0             None()               Flow(BranchIf(Flag::Scc, false));
    s_cbranch_scc1             None()               Flow(BranchIf(Flag::Scc, true));
    s_cbranch_vccz             None()               Flow(BranchIf(Flag::AnyVcc, false));
    s_cbranch_vccnz            None()               Flow(BranchIf(Flag::AnyVcc, true));
    s_cbranch_execz            None()               Flow(BranchIf(Flag::AnyExec, false));
    s_cbranch_execnz           None()               Flow(BranchIf(Flag::AnyExec, true));
    s_barrier                  None()               Barrier;
    s_sleep                    None()               Sleep;
    s_sendmsg                  None()               SendMessage;
    s_trap                     None()               Flow(Trap);
    s_sethalt                  None()               Flow(Halt);
    s_code_end                 None()               Flow(Invalid);
    s_round_mode               None()               SetRoundMode;
    s_denorm_mode              None()               SetDenormMode;

    s_nop                      None()               Nop;
    s_wakeup                   None()               Nop;
    s_waitcnt                  None()               Nop;
    s_setprio                  None()               Nop;
    s_icache_inv               None()               Nop;
    s_incperflevel             None()               Nop;
    s_decperflevel             None()               Nop;
    s_ttracedata               None()               Nop;
    s_cbranch_cdbgsys          None()               Nop;
    s_cbranch_cdbguser         None()               Nop;
    s_cbranch_cdbgsys_or_user  None()               Nop;
    s_cbranch_cdbgsys_and_user None()               Nop;
    s_inst_prefetch            None()               Nop;
    s_clause                   None()               Nop;
    s_wait_idle                None()               Nop;
    s_waitcnt_depctr           None()               Nop;
    s_ttracedata_imm           None()               Nop;
    s_delay_alu                None()               Nop;
    s_wait_event               None()               Nop;

    s_setkill                  None()               Unsupported;
    s_sendmsghalt              None()               Flow(Halt);
    s_endpgm_saved             None()               Flow(End);
    s_endpgm_ordered_ps_done   None()               Flow(End);

    // From gfx1150 on.
    s_singleuse_vdst           None()               Nop;

    // GCN 5.
    s_set_gpr_idx_off          None()               Indexing(Off);
    s_set_gpr_idx_mode         None()               Indexing(SetOperands);
    // RDNA 4.
    s_barrier_wait             None()               Barrier;
    s_barrier_leave            None()               Unsupported;
    s_wait_loadcnt             None()               Nop;
    s_wait_storecnt            None()               Nop;
    s_wait_samplecnt           None()               Nop;
    s_wait_bvhcnt              None()               Nop;
    s_wait_expcnt              None()               Nop;
    s_wait_dscnt               None()               Nop;
    s_wait_kmcnt               None()               Nop;
    s_wait_loadcnt_dscnt       None()               Nop;
    s_wait_storecnt_dscnt      None()               Nop;
};
