//! The opcode numbers of GCN 5.

use crate::isa::numbering::{ComparisonRun, Numbering, Run, runs};
use crate::isa::operation::Ty::{F16, F32, F64, I16, I32, I64, U16, U32, U64};
use crate::isa::operation::Writes;

pub(in crate::isa) const GFX900_NUMBERING: Numbering = Numbering {
    inherits: None,
    removed: &[],
    runs: GFX900_RUNS,
    cmpx: Writes::Both,
    comparisons: COMPARISONS,
};

const GFX900_RUNS: &[Run] = runs! {
    Sop2 {
          0: s_add_u32 s_sub_u32 s_add_i32 s_sub_i32 s_addc_u32 s_subb_u32 s_min_i32 s_min_u32;
          8: s_max_i32 s_max_u32 s_cselect_b32 s_cselect_b64 s_and_b32 s_and_b64 s_or_b32;
         15: s_or_b64 s_xor_b32 s_xor_b64 s_andn2_b32 s_andn2_b64 s_orn2_b32 s_orn2_b64;
         22: s_nand_b32 s_nand_b64 s_nor_b32 s_nor_b64 s_xnor_b32 s_xnor_b64 s_lshl_b32;
         29: s_lshl_b64 s_lshr_b32 s_lshr_b64 s_ashr_i32 s_ashr_i64 s_bfm_b32 s_bfm_b64 s_mul_i32;
         37: s_bfe_u32 s_bfe_i32 s_bfe_u64 s_bfe_i64 s_cbranch_g_fork s_absdiff_i32;
         43: s_rfe_restore_b64 s_mul_hi_u32 s_mul_hi_i32 s_lshl1_add_u32 s_lshl2_add_u32;
         48: s_lshl3_add_u32 s_lshl4_add_u32 s_pack_ll_b32_b16 s_pack_lh_b32_b16;
         52: s_pack_hh_b32_b16;
    }
    Sopk {
          0: s_movk_i32 s_cmovk_i32 s_cmpk_eq_i32 s_cmpk_lg_i32 s_cmpk_gt_i32 s_cmpk_ge_i32;
          6: s_cmpk_lt_i32 s_cmpk_le_i32 s_cmpk_eq_u32 s_cmpk_lg_u32 s_cmpk_gt_u32 s_cmpk_ge_u32;
         12: s_cmpk_lt_u32 s_cmpk_le_u32 s_addk_i32 s_mulk_i32 s_cbranch_i_fork s_getreg_b32;
         18: s_setreg_b32;
         20: s_setreg_imm32_b32 s_call_b64;
    }
    Sop1 {
          0: s_mov_b32 s_mov_b64 s_cmov_b32 s_cmov_b64 s_not_b32 s_not_b64 s_wqm_b32 s_wqm_b64;
          8: s_brev_b32 s_brev_b64 s_bcnt0_i32_b32 s_bcnt0_i32_b64 s_bcnt1_i32_b32;
         13: s_bcnt1_i32_b64 s_ff0_i32_b32 s_ff0_i32_b64 s_ff1_i32_b32 s_ff1_i32_b64;
         18: s_flbit_i32_b32 s_flbit_i32_b64 s_flbit_i32 s_flbit_i32_i64 s_sext_i32_i8;
         23: s_sext_i32_i16 s_bitset0_b32 s_bitset0_b64 s_bitset1_b32 s_bitset1_b64 s_getpc_b64;
         29: s_setpc_b64 s_swappc_b64 s_rfe_b64 s_and_saveexec_b64 s_or_saveexec_b64;
         34: s_xor_saveexec_b64 s_andn2_saveexec_b64 s_orn2_saveexec_b64 s_nand_saveexec_b64;
         38: s_nor_saveexec_b64 s_xnor_saveexec_b64 s_quadmask_b32 s_quadmask_b64 s_movrels_b32;
         43: s_movrels_b64 s_movreld_b32 s_movreld_b64 s_cbranch_join;
         48: s_abs_i32;
         50: s_set_gpr_idx_idx s_andn1_saveexec_b64 s_orn1_saveexec_b64 s_andn1_wrexec_b64;
         54: s_andn2_wrexec_b64 s_bitreplicate_b64_b32;
    }
    Sopc {
          0: s_cmp_eq_i32 s_cmp_lg_i32 s_cmp_gt_i32 s_cmp_ge_i32 s_cmp_lt_i32 s_cmp_le_i32;
          6: s_cmp_eq_u32 s_cmp_lg_u32 s_cmp_gt_u32 s_cmp_ge_u32 s_cmp_lt_u32 s_cmp_le_u32;
         12: s_bitcmp0_b32 s_bitcmp1_b32 s_bitcmp0_b64 s_bitcmp1_b64 s_setvskip s_set_gpr_idx_on;
         18: s_cmp_eq_u64 s_cmp_lg_u64;
    }
    Sopp {
          0: s_nop s_endpgm s_branch s_wakeup s_cbranch_scc0 s_cbranch_scc1 s_cbranch_vccz;
          7: s_cbranch_vccnz s_cbranch_execz s_cbranch_execnz s_barrier s_setkill s_waitcnt;
         13: s_sethalt s_sleep s_setprio s_sendmsg s_sendmsghalt s_trap s_icache_inv;
         20: s_incperflevel s_decperflevel s_ttracedata s_cbranch_cdbgsys s_cbranch_cdbguser;
         25: s_cbranch_cdbgsys_or_user s_cbranch_cdbgsys_and_user s_endpgm_saved;
         28: s_set_gpr_idx_off s_set_gpr_idx_mode s_endpgm_ordered_ps_done;
    }
    Smem {
          0: s_load_dword s_load_dwordx2 s_load_dwordx4 s_load_dwordx8 s_load_dwordx16;
          5: s_scratch_load_dword s_scratch_load_dwordx2 s_scratch_load_dwordx4;
          8: s_buffer_load_dword s_buffer_load_dwordx2 s_buffer_load_dwordx4;
         11: s_buffer_load_dwordx8 s_buffer_load_dwordx16;
         16: s_store_dword s_store_dwordx2 s_store_dwordx4;
         21: s_scratch_store_dword s_scratch_store_dwordx2 s_scratch_store_dwordx4;
         24: s_buffer_store_dword s_buffer_store_dwordx2 s_buffer_store_dwordx4;
         32: s_dcache_inv s_dcache_wb s_dcache_inv_vol s_dcache_wb_vol s_memtime s_memrealtime;
         38: s_atc_probe s_atc_probe_buffer s_dcache_discard s_dcache_discard_x2;
         64: s_buffer_atomic_swap s_buffer_atomic_cmpswap s_buffer_atomic_add s_buffer_atomic_sub;
         68: s_buffer_atomic_smin s_buffer_atomic_umin s_buffer_atomic_smax s_buffer_atomic_umax;
         72: s_buffer_atomic_and s_buffer_atomic_or s_buffer_atomic_xor s_buffer_atomic_inc;
         76: s_buffer_atomic_dec;
         96: s_buffer_atomic_swap_x2 s_buffer_atomic_cmpswap_x2 s_buffer_atomic_add_x2;
         99: s_buffer_atomic_sub_x2 s_buffer_atomic_smin_x2 s_buffer_atomic_umin_x2;
        102: s_buffer_atomic_smax_x2 s_buffer_atomic_umax_x2 s_buffer_atomic_and_x2;
        105: s_buffer_atomic_or_x2 s_buffer_atomic_xor_x2 s_buffer_atomic_inc_x2;
        108: s_buffer_atomic_dec_x2;
        128: s_atomic_swap s_atomic_cmpswap s_atomic_add s_atomic_sub s_atomic_smin s_atomic_umin;
        134: s_atomic_smax s_atomic_umax s_atomic_and s_atomic_or s_atomic_xor s_atomic_inc;
        140: s_atomic_dec;
        160: s_atomic_swap_x2 s_atomic_cmpswap_x2 s_atomic_add_x2 s_atomic_sub_x2;
        164: s_atomic_smin_x2 s_atomic_umin_x2 s_atomic_smax_x2 s_atomic_umax_x2 s_atomic_and_x2;
        169: s_atomic_or_x2 s_atomic_xor_x2 s_atomic_inc_x2 s_atomic_dec_x2;
    }
    Vop2 {
          0: v_cndmask_b32 v_add_f32 v_sub_f32 v_subrev_f32 v_mul_legacy_f32 v_mul_f32;
          6: v_mul_i32_i24 v_mul_hi_i32_i24 v_mul_u32_u24 v_mul_hi_u32_u24 v_min_f32 v_max_f32;
         12: v_min_i32 v_max_i32 v_min_u32 v_max_u32 v_lshrrev_b32 v_ashrrev_i32 v_lshlrev_b32;
         19: v_and_b32 v_or_b32 v_xor_b32 v_mac_f32 v_madmk_f32 v_madak_f32 v_add_co_u32;
         26: v_sub_co_u32 v_subrev_co_u32 v_add_co_ci_u32 v_sub_co_ci_u32 v_subrev_co_ci_u32;
         31: v_add_f16 v_sub_f16 v_subrev_f16 v_mul_f16 v_mac_f16 v_madmk_f16 v_madak_f16;
         38: v_add_nc_u16 v_sub_nc_u16 v_subrev_u16 v_mul_lo_u16 v_lshlrev_b16 v_lshrrev_b16;
         44: v_ashrrev_i16 v_max_f16 v_min_f16 v_max_u16 v_max_i16 v_min_u16 v_min_i16;
         51: v_ldexp_f16 v_add_nc_u32 v_sub_nc_u32 v_subrev_nc_u32;
    }
    Vop1 {
          0: v_nop v_mov_b32 v_readfirstlane_b32 v_cvt_i32_f64 v_cvt_f64_i32 v_cvt_f32_i32;
          6: v_cvt_f32_u32 v_cvt_u32_f32 v_cvt_i32_f32;
         10: v_cvt_f16_f32 v_cvt_f32_f16 v_cvt_rpi_i32_f32 v_cvt_flr_i32_f32 v_cvt_off_f32_i4;
         15: v_cvt_f32_f64 v_cvt_f64_f32 v_cvt_f32_ubyte0 v_cvt_f32_ubyte1 v_cvt_f32_ubyte2;
         20: v_cvt_f32_ubyte3 v_cvt_u32_f64 v_cvt_f64_u32 v_trunc_f64 v_ceil_f64 v_rndne_f64;
         26: v_floor_f64 v_fract_f32 v_trunc_f32 v_ceil_f32 v_rndne_f32 v_floor_f32 v_exp_f32;
         33: v_log_f32 v_rcp_f32 v_rcp_iflag_f32 v_rsq_f32 v_rcp_f64 v_rsq_f64 v_sqrt_f32;
         40: v_sqrt_f64 v_sin_f32 v_cos_f32 v_not_b32 v_bfrev_b32 v_ffbh_u32 v_ffbl_b32;
         47: v_ffbh_i32 v_frexp_exp_i32_f64 v_frexp_mant_f64 v_fract_f64 v_frexp_exp_i32_f32;
         52: v_frexp_mant_f32 v_clrexcp;
         55: v_screen_partition_4se_b32;
         57: v_cvt_f16_u16 v_cvt_f16_i16 v_cvt_u16_f16 v_cvt_i16_f16 v_rcp_f16 v_sqrt_f16;
         63: v_rsq_f16 v_log_f16 v_exp_f16 v_frexp_mant_f16 v_frexp_exp_i16_f16 v_floor_f16;
         69: v_ceil_f16 v_trunc_f16 v_rndne_f16 v_fract_f16 v_sin_f16 v_cos_f16 v_exp_legacy_f32;
         76: v_log_legacy_f32 v_cvt_norm_i16_f16 v_cvt_norm_u16_f16 v_sat_pk_u8_i16;
         81: v_swap_b32;
    }
    Vop3 {
        448: v_mad_legacy_f32 v_mad_f32 v_mad_i32_i24 v_mad_u32_u24 v_cubeid_f32 v_cubesc_f32;
        454: v_cubetc_f32 v_cubema_f32 v_bfe_u32 v_bfe_i32 v_bfi_b32 v_fma_f32 v_fma_f64;
        461: v_lerp_u8 v_alignbit_b32 v_alignbyte_b32 v_min3_f32 v_min3_i32 v_min3_u32 v_max3_f32;
        468: v_max3_i32 v_max3_u32 v_med3_f32 v_med3_i32 v_med3_u32 v_sad_u8 v_sad_hi_u8;
        475: v_sad_u16 v_sad_u32 v_cvt_pk_u8_f32 v_div_fixup_f32 v_div_fixup_f64 v_div_scale_f32;
        481: v_div_scale_f64 v_div_fmas_f32 v_div_fmas_f64 v_msad_u8 v_qsad_pk_u16_u8;
        486: v_mqsad_pk_u16_u8 v_mqsad_u32_u8 v_mad_u64_u32 v_mad_i64_i32 v_mad_legacy_f16;
        491: v_mad_legacy_u16 v_mad_legacy_i16 v_perm_b32 v_fma_legacy_f16 v_div_fixup_legacy_f16;
        496: v_cvt_pkaccum_u8_f32 v_mad_u32_u16 v_mad_i32_i16 v_xad_u32 v_min3_f16 v_min3_i16;
        502: v_min3_u16 v_max3_f16 v_max3_i16 v_max3_u16 v_med3_f16 v_med3_i16 v_med3_u16;
        509: v_lshl_add_u32 v_add_lshl_u32 v_add3_u32 v_lshl_or_b32 v_and_or_b32 v_or3_b32;
        515: v_mad_f16 v_mad_u16 v_mad_i16 v_fma_f16 v_div_fixup_f16;
        640: v_add_f64 v_mul_f64 v_min_f64 v_max_f64 v_ldexp_f64 v_mul_lo_u32 v_mul_hi_u32;
        647: v_mul_hi_i32 v_ldexp_f32 v_readlane_b32 v_writelane_b32 v_bcnt_u32_b32;
        652: v_mbcnt_lo_u32_b32 v_mbcnt_hi_u32_b32;
        655: v_lshlrev_b64 v_lshrrev_b64 v_ashrrev_i64 v_trig_preop_f64 v_bfm_b32;
        660: v_cvt_pknorm_i16_f32 v_cvt_pknorm_u16_f32 v_cvt_pkrtz_f16_f32 v_cvt_pk_u16_u32;
        664: v_cvt_pk_i16_i32 v_cvt_pknorm_i16_f16 v_cvt_pknorm_u16_f16;
        668: v_add_nc_i32 v_sub_nc_i32 v_add_nc_i16 v_sub_nc_i16 v_pack_b32_f16;
    }
    Vop3p {
          0: v_pk_mad_i16 v_pk_mul_lo_u16 v_pk_add_i16 v_pk_sub_i16 v_pk_lshlrev_b16;
          5: v_pk_lshrrev_b16 v_pk_ashrrev_i16 v_pk_max_i16 v_pk_min_i16 v_pk_mad_u16;
         10: v_pk_add_u16 v_pk_sub_u16 v_pk_max_u16 v_pk_min_u16 v_pk_fma_f16 v_pk_add_f16;
         16: v_pk_mul_f16 v_pk_min_f16 v_pk_max_f16;
         32: v_mad_mix_f32 v_mad_mixlo_f16 v_mad_mixhi_f16;
    }
    Ds {
          0: ds_add_u32 ds_sub_u32 ds_rsub_u32 ds_inc_u32 ds_dec_u32 ds_min_i32 ds_max_i32;
          7: ds_min_u32 ds_max_u32 ds_and_b32 ds_or_b32 ds_xor_b32 ds_mskor_b32 ds_write_b32;
         14: ds_write2_b32 ds_write2st64_b32 ds_cmpst_b32 ds_cmpst_f32 ds_min_f32 ds_max_f32;
         20: ds_nop ds_add_f32;
         29: ds_write_addtid_b32 ds_write_b8 ds_write_b16 ds_add_rtn_u32 ds_sub_rtn_u32;
         34: ds_rsub_rtn_u32 ds_inc_rtn_u32 ds_dec_rtn_u32 ds_min_rtn_i32 ds_max_rtn_i32;
         39: ds_min_rtn_u32 ds_max_rtn_u32 ds_and_rtn_b32 ds_or_rtn_b32 ds_xor_rtn_b32;
         44: ds_mskor_rtn_b32 ds_wrxchg_rtn_b32 ds_wrxchg2_rtn_b32 ds_wrxchg2st64_rtn_b32;
         48: ds_cmpst_rtn_b32 ds_cmpst_rtn_f32 ds_min_rtn_f32 ds_max_rtn_f32 ds_wrap_rtn_b32;
         53: ds_add_rtn_f32 ds_read_b32 ds_read2_b32 ds_read2st64_b32 ds_read_i8 ds_read_u8;
         59: ds_read_i16 ds_read_u16 ds_swizzle_b32 ds_permute_b32 ds_bpermute_b32 ds_add_u64;
         65: ds_sub_u64 ds_rsub_u64 ds_inc_u64 ds_dec_u64 ds_min_i64 ds_max_i64 ds_min_u64;
         72: ds_max_u64 ds_and_b64 ds_or_b64 ds_xor_b64 ds_mskor_b64 ds_write_b64 ds_write2_b64;
         79: ds_write2st64_b64 ds_cmpst_b64 ds_cmpst_f64 ds_min_f64 ds_max_f64 ds_write_b8_d16_hi;
         85: ds_write_b16_d16_hi ds_read_u8_d16 ds_read_u8_d16_hi ds_read_i8_d16;
         89: ds_read_i8_d16_hi ds_read_u16_d16 ds_read_u16_d16_hi;
         96: ds_add_rtn_u64 ds_sub_rtn_u64 ds_rsub_rtn_u64 ds_inc_rtn_u64 ds_dec_rtn_u64;
        101: ds_min_rtn_i64 ds_max_rtn_i64 ds_min_rtn_u64 ds_max_rtn_u64 ds_and_rtn_b64;
        106: ds_or_rtn_b64 ds_xor_rtn_b64 ds_mskor_rtn_b64 ds_wrxchg_rtn_b64 ds_wrxchg2_rtn_b64;
        111: ds_wrxchg2st64_rtn_b64 ds_cmpst_rtn_b64 ds_cmpst_rtn_f64 ds_min_rtn_f64;
        115: ds_max_rtn_f64;
        118: ds_read_b64 ds_read2_b64 ds_read2st64_b64;
        126: ds_condxchg32_rtn_b64;
        153: ds_gws_init;
        157: ds_gws_barrier;
        182: ds_read_addtid_b32;
        189: ds_consume ds_append;
        222: ds_write_b96 ds_write_b128;
        254: ds_read_b96 ds_read_b128;
    }
    Vmem {
         16: load_ubyte load_sbyte load_ushort load_sshort load_dword load_dwordx2 load_dwordx3;
         23: load_dwordx4 store_byte store_byte_d16_hi store_short store_short_d16_hi store_dword;
         29: store_dwordx2 store_dwordx3 store_dwordx4 load_ubyte_d16 load_ubyte_d16_hi;
         34: load_sbyte_d16 load_sbyte_d16_hi load_short_d16 load_short_d16_hi;
         64: atomic_swap atomic_cmpswap atomic_add atomic_sub atomic_smin atomic_umin atomic_smax;
         71: atomic_umax atomic_and atomic_or atomic_xor atomic_inc atomic_dec;
         96: atomic_swap_x2 atomic_cmpswap_x2 atomic_add_x2 atomic_sub_x2 atomic_smin_x2;
        101: atomic_umin_x2 atomic_smax_x2 atomic_umax_x2 atomic_and_x2 atomic_or_x2;
        106: atomic_xor_x2 atomic_inc_x2 atomic_dec_x2;
    }
    Buffer {
          0: load_format_x load_format_xy load_format_xyz load_format_xyzw store_format_x;
          5: store_format_xy store_format_xyz store_format_xyzw load_format_d16_x;
          9: load_format_d16_xy load_format_d16_xyz load_format_d16_xyzw store_format_d16_x;
         13: store_format_d16_xy store_format_d16_xyz store_format_d16_xyzw;
         38: load_format_d16_hi_x store_format_d16_hi_x;
         62: wbinvl1 wbinvl1_vol;
    }
    Image {
          0: image_load image_load_mip;
          8: image_store image_store_mip;
         14: image_get_resinfo;
         16: image_atomic_swap image_atomic_cmpswap image_atomic_add image_atomic_sub;
         20: image_atomic_smin image_atomic_umin image_atomic_smax image_atomic_umax;
         24: image_atomic_and image_atomic_or image_atomic_xor image_atomic_inc image_atomic_dec;
         32: image_sample;
         34: image_sample_d;
         36: image_sample_l;
         39: image_sample_lz;
         64: image_gather4;
         68: image_gather4_l;
         71: image_gather4_lz;
    }
};

pub(in crate::isa) const GFX906_NUMBERING: Numbering = Numbering {
    inherits: Some(&GFX900_NUMBERING),
    removed: GFX906_REMOVED,
    runs: GFX906_RUNS,
    ..GFX900_NUMBERING
};

const GFX906_REMOVED: &[&str] = &["v_mad_mix_f32", "v_mad_mixlo_f16", "v_mad_mixhi_f16"];

const GFX906_RUNS: &[Run] = runs! {
    Vop2 {
         59: v_fmac_f32;
         61: v_xnor_b32;
    }
    Vop3p {
         32: v_fma_mix_f32 v_fma_mixlo_f16 v_fma_mixhi_f16 v_dot2_f32_f16;
         38: v_dot2_i32_i16 v_dot2_u32_u16 v_dot4_i32_i8 v_dot4_u32_u8 v_dot8_i32_i4;
         43: v_dot8_u32_u4;
    }
};

const COMPARISONS: &[ComparisonRun] = &[
    ComparisonRun::ordering(F16, 0..16, 32, 48),
    ComparisonRun::ordering(F32, 0..16, 64, 80),
    ComparisonRun::ordering(F64, 0..16, 96, 112),
    ComparisonRun::ordering(I16, 0..8, 160, 176),
    ComparisonRun::ordering(U16, 0..8, 168, 184),
    ComparisonRun::ordering(I32, 0..8, 192, 208),
    ComparisonRun::ordering(U32, 0..8, 200, 216),
    ComparisonRun::ordering(I64, 0..8, 224, 240),
    ComparisonRun::ordering(U64, 0..8, 232, 248),
    ComparisonRun::class(F32, 16, 17),
    ComparisonRun::class(F64, 18, 19),
    ComparisonRun::class(F16, 20, 21),
];
