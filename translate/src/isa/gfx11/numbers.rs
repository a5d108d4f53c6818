//! The opcode numbers of RDNA 3 and 3.5, where they differ from RDNA 2's.

use crate::isa::gfx10;
use crate::isa::numbering::{ComparisonRun, Numbering, Run, runs};
use crate::isa::operation::Ty::{F16, F32, F64, I16, I32, I64, U16, U32, U64};
use crate::isa::operation::Writes;

pub(in crate::isa) const NUMBERING: Numbering = Numbering {
    inherits: Some(&gfx10::NUMBERING),
    removed: REMOVED,
    runs: RUNS,
    cmpx: Writes::Exec,
    comparisons: COMPARISONS,
};

const REMOVED: &[&str] = &[
    "s_ff0_i32_b32",
    "s_ff0_i32_b64",
    "s_memtime",
    "s_memrealtime",
    "v_dot4c_i32_i8",
    "v_clrexcp",
    "v_dot2_i32_i16",
    "v_dot2_u32_u16",
    "v_dot4_i32_i8",
    "v_dot8_i32_i4",
    "atomic_fcmpswap_x2",
    "atomic_fmin_x2",
    "atomic_fmax_x2",
    "image_atomic_fcmpswap",
    "image_atomic_fmin",
    "image_atomic_fmax",
];

const RUNS: &[Run] = runs! {
    Sop2 {
          6: s_absdiff_i32;
          8: s_lshl_b32 s_lshl_b64 s_lshr_b32 s_lshr_b64 s_ashr_i32 s_ashr_i64 s_lshl1_add_u32;
         15: s_lshl2_add_u32 s_lshl3_add_u32 s_lshl4_add_u32 s_min_i32 s_min_u32 s_max_i32;
         21: s_max_u32 s_and_b32 s_and_b64 s_or_b32 s_or_b64 s_xor_b32 s_xor_b64 s_nand_b32;
         29: s_nand_b64 s_nor_b32 s_nor_b64 s_xnor_b32 s_xnor_b64 s_andn2_b32 s_andn2_b64;
         36: s_orn2_b32 s_orn2_b64 s_bfe_u32 s_bfe_i32 s_bfe_u64 s_bfe_i64 s_bfm_b32 s_bfm_b64;
         44: s_mul_i32 s_mul_hi_u32 s_mul_hi_i32;
         48: s_cselect_b32 s_cselect_b64;
         53: s_pack_hl_b32_b16;
         64: s_add_f32 s_sub_f32 s_min_f32 s_max_f32 s_mul_f32 s_fmaak_f32 s_fmamk_f32 s_fmac_f32;
         72: s_cvt_pk_rtz_f16_f32 s_add_f16 s_sub_f16 s_min_f16 s_max_f16 s_mul_f16 s_fmac_f16;
    }
    Sopk {
         17: s_getreg_b32 s_setreg_b32 s_setreg_imm32_b32 s_call_b64;
         22: s_subvector_loop_begin s_subvector_loop_end s_waitcnt_vscnt s_waitcnt_vmcnt;
         26: s_waitcnt_expcnt s_waitcnt_lgkmcnt;
    }
    Sop1 {
          0: s_mov_b32 s_mov_b64 s_cmov_b32 s_cmov_b64 s_brev_b32 s_brev_b64;
          8: s_ff1_i32_b32 s_ff1_i32_b64 s_flbit_i32_b32 s_flbit_i32_b64 s_flbit_i32;
         13: s_flbit_i32_i64 s_sext_i32_i8 s_sext_i32_i16 s_bitset0_b32 s_bitset0_b64;
         18: s_bitset1_b32 s_bitset1_b64 s_bitreplicate_b64_b32 s_abs_i32 s_bcnt0_i32_b32;
         23: s_bcnt0_i32_b64 s_bcnt1_i32_b32 s_bcnt1_i32_b64 s_quadmask_b32 s_quadmask_b64;
         28: s_wqm_b32 s_wqm_b64 s_not_b32 s_not_b64 s_and_saveexec_b32 s_and_saveexec_b64;
         34: s_or_saveexec_b32 s_or_saveexec_b64 s_xor_saveexec_b32 s_xor_saveexec_b64;
         38: s_nand_saveexec_b32 s_nand_saveexec_b64 s_nor_saveexec_b32 s_nor_saveexec_b64;
         42: s_xnor_saveexec_b32;
         44: s_andn1_saveexec_b32 s_andn1_saveexec_b64 s_orn1_saveexec_b32 s_orn1_saveexec_b64;
         48: s_andn2_saveexec_b32 s_andn2_saveexec_b64 s_orn2_saveexec_b32 s_orn2_saveexec_b64;
         52: s_andn1_wrexec_b32 s_andn1_wrexec_b64 s_andn2_wrexec_b32 s_andn2_wrexec_b64;
         64: s_movrels_b32 s_movrels_b64 s_movreld_b32 s_movreld_b64 s_movrelsd_2_b32;
         71: s_getpc_b64 s_setpc_b64 s_swappc_b64 s_rfe_b64;
         76: s_sendmsg_rtn_b32 s_sendmsg_rtn_b64;
         96: s_ceil_f32 s_floor_f32 s_trunc_f32 s_rndne_f32 s_cvt_f32_i32 s_cvt_f32_u32;
        102: s_cvt_i32_f32 s_cvt_u32_f32 s_cvt_f16_f32 s_cvt_f32_f16 s_cvt_hi_f32_f16 s_ceil_f16;
        108: s_floor_f16 s_trunc_f16 s_rndne_f16;
    }
    Sopc {
         16: s_cmp_eq_u64 s_cmp_lg_u64;
         65: s_cmp_lt_f32 s_cmp_eq_f32 s_cmp_le_f32 s_cmp_gt_f32 s_cmp_lg_f32 s_cmp_ge_f32;
         71: s_cmp_o_f32 s_cmp_u_f32 s_cmp_nge_f32 s_cmp_nlg_f32 s_cmp_ngt_f32 s_cmp_nle_f32;
         77: s_cmp_neq_f32 s_cmp_nlt_f32;
         81: s_cmp_lt_f16 s_cmp_eq_f16 s_cmp_le_f16 s_cmp_gt_f16 s_cmp_lg_f16 s_cmp_ge_f16;
         87: s_cmp_o_f16 s_cmp_u_f16 s_cmp_nge_f16 s_cmp_nlg_f16 s_cmp_ngt_f16 s_cmp_nle_f16;
         93: s_cmp_neq_f16 s_cmp_nlt_f16;
    }
    Sopp {
          1: s_setkill s_sethalt s_sleep s_inst_prefetch s_clause;
          7: s_delay_alu s_waitcnt_depctr s_waitcnt s_wait_idle s_wait_event;
         16: s_trap s_round_mode s_denorm_mode s_singleuse_vdst;
         32: s_branch s_cbranch_scc0 s_cbranch_scc1 s_cbranch_vccz s_cbranch_vccnz;
         37: s_cbranch_execz s_cbranch_execnz s_cbranch_cdbgsys s_cbranch_cdbguser;
         41: s_cbranch_cdbgsys_or_user s_cbranch_cdbgsys_and_user;
         48: s_endpgm s_endpgm_saved s_endpgm_ordered_ps_done;
         52: s_wakeup s_setprio s_sendmsg s_sendmsghalt s_incperflevel s_decperflevel;
         58: s_ttracedata s_ttracedata_imm s_icache_inv s_barrier;
    }
    Smem {
         32: s_gl1_inv s_dcache_inv s_atc_probe s_atc_probe_buffer;
    }
    Vop2 {
         24: v_lshlrev_b32 v_lshrrev_b32 v_ashrrev_i32;
         32: v_add_co_ci_u32 v_sub_co_ci_u32 v_subrev_co_ci_u32;
    }
    Vop1 {
         28: v_mov_b16;
        102: v_swap_b16 v_permlane64_b32;
        105: v_not_b16 v_cvt_i32_i16 v_cvt_u32_u16;
    }
    Vop3 {
        521: v_fma_legacy_f32 v_mad_i32_i24 v_mad_u32_u24 v_cubeid_f32 v_cubesc_f32 v_cubetc_f32;
        527: v_cubema_f32 v_bfe_u32 v_bfe_i32 v_bfi_b32 v_fma_f32 v_fma_f64 v_lerp_u8;
        534: v_alignbit_b32 v_alignbyte_b32 v_mullit_f32 v_min3_f32 v_min3_i32 v_min3_u32;
        540: v_max3_f32 v_max3_i32 v_max3_u32 v_med3_f32 v_med3_i32 v_med3_u32 v_sad_u8;
        547: v_sad_hi_u8 v_sad_u16 v_sad_u32 v_cvt_pk_u8_f32 v_div_fixup_f32 v_div_fixup_f64;
        567: v_div_fmas_f32 v_div_fmas_f64 v_msad_u8 v_qsad_pk_u16_u8 v_mqsad_pk_u16_u8;
        573: v_mqsad_u32_u8;
        576: v_xor3_b32 v_mad_u16;
        580: v_perm_b32 v_xad_u32 v_lshl_add_u32 v_add_lshl_u32 v_fma_f16 v_min3_f16 v_min3_i16;
        587: v_min3_u16 v_max3_f16 v_max3_i16 v_max3_u16 v_med3_f16 v_med3_i16 v_med3_u16;
        595: v_mad_i16 v_div_fixup_f16 v_add3_u32 v_lshl_or_b32 v_and_or_b32 v_or3_b32;
        601: v_mad_u32_u16 v_mad_i32_i16 v_permlane16_b32 v_permlanex16_b32 v_cndmask_b16;
        606: v_maxmin_f32 v_minmax_f32 v_maxmin_f16 v_minmax_f16 v_maxmin_u32 v_minmax_u32;
        612: v_maxmin_i32 v_minmax_i32 v_dot2_f16_f16 v_dot2_bf16_bf16;
        764: v_div_scale_f32 v_div_scale_f64 v_mad_u64_u32 v_mad_i64_i32 v_add_co_u32;
        769: v_sub_co_u32 v_subrev_co_u32;
        774: v_cvt_pk_i16_f32 v_cvt_pk_u16_f32;
        796: v_ldexp_f32 v_bfm_b32 v_bcnt_u32_b32 v_mbcnt_lo_u32_b32 v_mbcnt_hi_u32_b32;
        801: v_cvt_pknorm_i16_f32 v_cvt_pknorm_u16_f32 v_cvt_pk_u16_u32 v_cvt_pk_i16_i32;
        805: v_sub_nc_i32 v_add_nc_i32 v_add_f64 v_mul_f64 v_min_f64 v_max_f64 v_ldexp_f64;
        812: v_mul_lo_u32 v_mul_hi_u32 v_mul_hi_i32 v_trig_preop_f64;
        824: v_lshlrev_b16 v_lshrrev_b16 v_ashrrev_i16;
        828: v_lshlrev_b64 v_lshrrev_b64 v_ashrrev_i64;
        866: v_and_b16 v_or_b16 v_xor_b16;
    }
    Vop3p {
         22: v_dot4_i32_iu8;
         24: v_dot8_i32_iu4;
         26: v_dot2_f32_bf16;
         64: v_wmma_f32_16x16x16_f16 v_wmma_f32_16x16x16_bf16 v_wmma_f16_16x16x16_f16;
         67: v_wmma_bf16_16x16x16_bf16 v_wmma_i32_16x16x16_iu8 v_wmma_i32_16x16x16_iu4;
    }
    Vopd {
          0: v_dual_fmac_f32 v_dual_fmaak_f32 v_dual_fmamk_f32 v_dual_mul_f32 v_dual_add_f32;
          5: v_dual_sub_f32 v_dual_subrev_f32 v_dual_mul_dx9_zero_f32 v_dual_mov_b32;
          9: v_dual_cndmask_b32 v_dual_max_f32 v_dual_min_f32 v_dual_dot2acc_f32_f16;
         13: v_dual_dot2acc_f32_bf16;
         16: v_dual_add_nc_u32 v_dual_lshlrev_b32 v_dual_and_b32;
    }
    Ds {
        121: ds_add_rtn_f32;
        173: ds_bvh_stack_rtn_b32;
    }
    Vmem {
         16: load_ubyte load_sbyte load_ushort load_sshort load_dword load_dwordx2 load_dwordx3;
         23: load_dwordx4;
         25: store_short store_dword store_dwordx2 store_dwordx3 store_dwordx4 load_ubyte_d16;
         31: load_sbyte_d16 load_short_d16;
         34: load_sbyte_d16_hi load_short_d16_hi store_byte_d16_hi store_short_d16_hi;
         40: load_dword_addtid store_dword_addtid;
         51: atomic_swap atomic_cmpswap atomic_add atomic_sub atomic_csub atomic_smin atomic_umin;
         58: atomic_smax atomic_umax atomic_and atomic_or atomic_xor atomic_inc atomic_dec;
         65: atomic_swap_x2 atomic_cmpswap_x2 atomic_add_x2 atomic_sub_x2 atomic_smin_x2;
         70: atomic_umin_x2 atomic_smax_x2 atomic_umax_x2 atomic_and_x2 atomic_or_x2;
         75: atomic_xor_x2 atomic_inc_x2 atomic_dec_x2;
         80: atomic_fcmpswap atomic_fmin atomic_fmax;
         86: atomic_add_f32;
    }
    Buffer {
          8: load_format_d16_x load_format_d16_xy load_format_d16_xyz load_format_d16_xyzw;
         12: store_format_d16_x store_format_d16_xy store_format_d16_xyz store_format_d16_xyzw;
         43: gl0_inv gl1_inv;
    }
    Image {
          6: image_store image_store_mip;
         10: image_atomic_swap image_atomic_cmpswap image_atomic_add image_atomic_sub;
         14: image_atomic_smin image_atomic_umin image_atomic_smax image_atomic_umax;
         18: image_atomic_and image_atomic_or image_atomic_xor image_atomic_inc image_atomic_dec;
         23: image_get_resinfo;
         27: image_sample image_sample_d image_sample_l;
         31: image_sample_lz;
         47: image_gather4 image_gather4_l;
         50: image_gather4_lz;
         57: image_sample_d_g16;
    }
};

const COMPARISONS: &[ComparisonRun] = &[
    ComparisonRun::ordering(F16, 0..16, 0, 128),
    ComparisonRun::ordering(F32, 0..16, 16, 144),
    ComparisonRun::ordering(F64, 0..16, 32, 160),
    ComparisonRun::ordering(I16, 1..7, 49, 177),
    ComparisonRun::ordering(U16, 1..7, 57, 185),
    ComparisonRun::ordering(I32, 0..8, 64, 192),
    ComparisonRun::ordering(U32, 0..8, 72, 200),
    ComparisonRun::ordering(I64, 0..8, 80, 208),
    ComparisonRun::ordering(U64, 0..8, 88, 216),
    ComparisonRun::class(F16, 125, 253),
    ComparisonRun::class(F32, 126, 254),
    ComparisonRun::class(F64, 127, 255),
];
