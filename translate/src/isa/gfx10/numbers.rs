//! The opcode numbers of RDNA 2.

use crate::isa::numbering::{ComparisonRun, Numbering, Run, runs};
use crate::isa::operation::Ty::{F16, F32, F64, I16, I32, I64, U16, U32, U64};
use crate::isa::operation::Writes;

pub(in crate::isa) const NUMBERING: Numbering = Numbering {
    inherits: None,
    removed: &[],
    runs: RUNS,
    cmpx: Writes::Exec,
    comparisons: COMPARISONS,
};

const RUNS: &[Run] = runs! {
    Sop2 {
          0: s_add_u32 s_sub_u32 s_add_i32 s_sub_i32 s_addc_u32 s_subb_u32 s_min_i32 s_min_u32;
          8: s_max_i32 s_max_u32 s_cselect_b32 s_cselect_b64;
         14: s_and_b32 s_and_b64 s_or_b32 s_or_b64 s_xor_b32 s_xor_b64 s_andn2_b32 s_andn2_b64;
         22: s_orn2_b32 s_orn2_b64 s_nand_b32 s_nand_b64 s_nor_b32 s_nor_b64 s_xnor_b32;
         29: s_xnor_b64 s_lshl_b32 s_lshl_b64 s_lshr_b32 s_lshr_b64 s_ashr_i32 s_ashr_i64;
         36: s_bfm_b32 s_bfm_b64 s_mul_i32 s_bfe_u32 s_bfe_i32 s_bfe_u64 s_bfe_i64;
         44: s_absdiff_i32;
         46: s_lshl1_add_u32 s_lshl2_add_u32 s_lshl3_add_u32 s_lshl4_add_u32 s_pack_ll_b32_b16;
         51: s_pack_lh_b32_b16 s_pack_hh_b32_b16 s_mul_hi_u32 s_mul_hi_i32;
    }
    Sopk {
          0: s_movk_i32 s_version s_cmovk_i32 s_cmpk_eq_i32 s_cmpk_lg_i32 s_cmpk_gt_i32;
          6: s_cmpk_ge_i32 s_cmpk_lt_i32 s_cmpk_le_i32 s_cmpk_eq_u32 s_cmpk_lg_u32 s_cmpk_gt_u32;
         12: s_cmpk_ge_u32 s_cmpk_lt_u32 s_cmpk_le_u32 s_addk_i32 s_mulk_i32;
         18: s_getreg_b32 s_setreg_b32;
         21: s_setreg_imm32_b32 s_call_b64 s_waitcnt_vscnt s_waitcnt_vmcnt s_waitcnt_expcnt;
         26: s_waitcnt_lgkmcnt s_subvector_loop_begin s_subvector_loop_end;
    }
    Sop1 {
          3: s_mov_b32 s_mov_b64 s_cmov_b32 s_cmov_b64 s_not_b32 s_not_b64 s_wqm_b32 s_wqm_b64;
         11: s_brev_b32 s_brev_b64 s_bcnt0_i32_b32 s_bcnt0_i32_b64 s_bcnt1_i32_b32;
         16: s_bcnt1_i32_b64 s_ff0_i32_b32 s_ff0_i32_b64 s_ff1_i32_b32 s_ff1_i32_b64;
         21: s_flbit_i32_b32 s_flbit_i32_b64 s_flbit_i32 s_flbit_i32_i64 s_sext_i32_i8;
         26: s_sext_i32_i16 s_bitset0_b32 s_bitset0_b64 s_bitset1_b32 s_bitset1_b64 s_getpc_b64;
         32: s_setpc_b64 s_swappc_b64 s_rfe_b64;
         36: s_and_saveexec_b64 s_or_saveexec_b64 s_xor_saveexec_b64 s_andn2_saveexec_b64;
         40: s_orn2_saveexec_b64 s_nand_saveexec_b64 s_nor_saveexec_b64 s_xnor_saveexec_b64;
         44: s_quadmask_b32 s_quadmask_b64 s_movrels_b32 s_movrels_b64 s_movreld_b32;
         49: s_movreld_b64;
         52: s_abs_i32;
         55: s_andn1_saveexec_b64 s_orn1_saveexec_b64 s_andn1_wrexec_b64 s_andn2_wrexec_b64;
         59: s_bitreplicate_b64_b32 s_and_saveexec_b32 s_or_saveexec_b32 s_xor_saveexec_b32;
         63: s_andn2_saveexec_b32 s_orn2_saveexec_b32 s_nand_saveexec_b32 s_nor_saveexec_b32;
         67: s_xnor_saveexec_b32 s_andn1_saveexec_b32 s_orn1_saveexec_b32 s_andn1_wrexec_b32;
         71: s_andn2_wrexec_b32;
         73: s_movrelsd_2_b32;
    }
    Sopc {
          0: s_cmp_eq_i32 s_cmp_lg_i32 s_cmp_gt_i32 s_cmp_ge_i32 s_cmp_lt_i32 s_cmp_le_i32;
          6: s_cmp_eq_u32 s_cmp_lg_u32 s_cmp_gt_u32 s_cmp_ge_u32 s_cmp_lt_u32 s_cmp_le_u32;
         12: s_bitcmp0_b32 s_bitcmp1_b32 s_bitcmp0_b64 s_bitcmp1_b64;
         18: s_cmp_eq_u64 s_cmp_lg_u64;
    }
    Sopp {
          0: s_nop s_endpgm s_branch s_wakeup s_cbranch_scc0 s_cbranch_scc1 s_cbranch_vccz;
          7: s_cbranch_vccnz s_cbranch_execz s_cbranch_execnz s_barrier s_setkill s_waitcnt;
         13: s_sethalt s_sleep s_setprio s_sendmsg s_sendmsghalt s_trap s_icache_inv;
         20: s_incperflevel s_decperflevel s_ttracedata s_cbranch_cdbgsys s_cbranch_cdbguser;
         25: s_cbranch_cdbgsys_or_user s_cbranch_cdbgsys_and_user s_endpgm_saved;
         30: s_endpgm_ordered_ps_done s_code_end s_inst_prefetch s_clause s_wait_idle;
         35: s_waitcnt_depctr s_round_mode s_denorm_mode;
         40: s_ttracedata_imm;
    }
    Smem {
          0: s_load_dword s_load_dwordx2 s_load_dwordx4 s_load_dwordx8 s_load_dwordx16;
          8: s_buffer_load_dword s_buffer_load_dwordx2 s_buffer_load_dwordx4;
         11: s_buffer_load_dwordx8 s_buffer_load_dwordx16;
         31: s_gl1_inv s_dcache_inv;
         36: s_memtime s_memrealtime s_atc_probe s_atc_probe_buffer;
    }
    Vop2 {
          0: v_illegal v_cndmask_b32 v_dot2c_f32_f16 v_add_f32 v_sub_f32 v_subrev_f32;
          6: v_fmac_legacy_f32 v_mul_legacy_f32 v_mul_f32 v_mul_i32_i24 v_mul_hi_i32_i24;
         11: v_mul_u32_u24 v_mul_hi_u32_u24 v_dot4c_i32_i8;
         15: v_min_f32 v_max_f32 v_min_i32 v_max_i32 v_min_u32 v_max_u32;
         22: v_lshrrev_b32;
         24: v_ashrrev_i32;
         26: v_lshlrev_b32 v_and_b32 v_or_b32 v_xor_b32 v_xnor_b32;
         37: v_add_nc_u32 v_sub_nc_u32 v_subrev_nc_u32 v_add_co_ci_u32 v_sub_co_ci_u32;
         42: v_subrev_co_ci_u32 v_fmac_f32 v_fmamk_f32 v_fmaak_f32;
         47: v_cvt_pkrtz_f16_f32;
         50: v_add_f16 v_sub_f16 v_subrev_f16 v_mul_f16 v_fmac_f16 v_fmamk_f16 v_fmaak_f16;
         57: v_max_f16 v_min_f16 v_ldexp_f16 v_pk_fmac_f16;
    }
    Vop1 {
          0: v_nop v_mov_b32 v_readfirstlane_b32 v_cvt_i32_f64 v_cvt_f64_i32 v_cvt_f32_i32;
          6: v_cvt_f32_u32 v_cvt_u32_f32 v_cvt_i32_f32;
         10: v_cvt_f16_f32 v_cvt_f32_f16 v_cvt_rpi_i32_f32 v_cvt_flr_i32_f32 v_cvt_off_f32_i4;
         15: v_cvt_f32_f64 v_cvt_f64_f32 v_cvt_f32_ubyte0 v_cvt_f32_ubyte1 v_cvt_f32_ubyte2;
         20: v_cvt_f32_ubyte3 v_cvt_u32_f64 v_cvt_f64_u32 v_trunc_f64 v_ceil_f64 v_rndne_f64;
         26: v_floor_f64 v_pipeflush;
         32: v_fract_f32 v_trunc_f32 v_ceil_f32 v_rndne_f32 v_floor_f32 v_exp_f32;
         39: v_log_f32;
         42: v_rcp_f32 v_rcp_iflag_f32;
         46: v_rsq_f32 v_rcp_f64;
         49: v_rsq_f64;
         51: v_sqrt_f32 v_sqrt_f64 v_sin_f32 v_cos_f32 v_not_b32 v_bfrev_b32 v_ffbh_u32;
         58: v_ffbl_b32 v_ffbh_i32 v_frexp_exp_i32_f64 v_frexp_mant_f64 v_fract_f64;
         63: v_frexp_exp_i32_f32 v_frexp_mant_f32 v_clrexcp v_movreld_b32 v_movrels_b32;
         68: v_movrelsd_b32;
         72: v_movrelsd_2_b32;
         80: v_cvt_f16_u16 v_cvt_f16_i16 v_cvt_u16_f16 v_cvt_i16_f16 v_rcp_f16 v_sqrt_f16;
         86: v_rsq_f16 v_log_f16 v_exp_f16 v_frexp_mant_f16 v_frexp_exp_i16_f16 v_floor_f16;
         92: v_ceil_f16 v_trunc_f16 v_rndne_f16 v_fract_f16 v_sin_f16 v_cos_f16 v_sat_pk_u8_i16;
         99: v_cvt_norm_i16_f16 v_cvt_norm_u16_f16 v_swap_b32;
        104: v_swaprel_b32;
    }
    Vop3 {
        320: v_fma_legacy_f32;
        322: v_mad_i32_i24 v_mad_u32_u24 v_cubeid_f32 v_cubesc_f32 v_cubetc_f32 v_cubema_f32;
        328: v_bfe_u32 v_bfe_i32 v_bfi_b32 v_fma_f32 v_fma_f64 v_lerp_u8 v_alignbit_b32;
        335: v_alignbyte_b32 v_mullit_f32 v_min3_f32 v_min3_i32 v_min3_u32 v_max3_f32 v_max3_i32;
        342: v_max3_u32 v_med3_f32 v_med3_i32 v_med3_u32 v_sad_u8 v_sad_hi_u8 v_sad_u16 v_sad_u32;
        350: v_cvt_pk_u8_f32 v_div_fixup_f32 v_div_fixup_f64;
        356: v_add_f64 v_mul_f64 v_min_f64 v_max_f64 v_ldexp_f64 v_mul_lo_u32 v_mul_hi_u32;
        364: v_mul_hi_i32 v_div_scale_f32 v_div_scale_f64 v_div_fmas_f32 v_div_fmas_f64 v_msad_u8;
        370: v_qsad_pk_u16_u8 v_mqsad_pk_u16_u8 v_trig_preop_f64 v_mqsad_u32_u8 v_mad_u64_u32;
        375: v_mad_i64_i32 v_xor3_b32;
        767: v_lshlrev_b64 v_lshrrev_b64 v_ashrrev_i64;
        771: v_add_nc_u16 v_sub_nc_u16 v_mul_lo_u16;
        775: v_lshrrev_b16 v_ashrrev_i16 v_max_u16 v_max_i16 v_min_u16 v_min_i16 v_add_nc_i16;
        782: v_sub_nc_i16 v_add_co_u32 v_sub_co_u32 v_pack_b32_f16 v_cvt_pknorm_i16_f16;
        787: v_cvt_pknorm_u16_f16 v_lshlrev_b16;
        793: v_subrev_co_u32;
        832: v_mad_u16;
        836: v_perm_b32 v_xad_u32 v_lshl_add_u32 v_add_lshl_u32;
        843: v_fma_f16;
        849: v_min3_f16 v_min3_i16 v_min3_u16 v_max3_f16 v_max3_i16 v_max3_u16 v_med3_f16;
        856: v_med3_i16 v_med3_u16;
        862: v_mad_i16 v_div_fixup_f16 v_readlane_b32 v_writelane_b32 v_ldexp_f32 v_bfm_b32;
        868: v_bcnt_u32_b32 v_mbcnt_lo_u32_b32 v_mbcnt_hi_u32_b32;
        872: v_cvt_pknorm_i16_f32 v_cvt_pknorm_u16_f32 v_cvt_pk_u16_u32 v_cvt_pk_i16_i32;
        877: v_add3_u32;
        879: v_lshl_or_b32;
        881: v_and_or_b32 v_or3_b32 v_mad_u32_u16;
        885: v_mad_i32_i16 v_sub_nc_i32 v_permlane16_b32 v_permlanex16_b32;
        895: v_add_nc_i32;
    }
    Vop3p {
          0: v_pk_mad_i16 v_pk_mul_lo_u16 v_pk_add_i16 v_pk_sub_i16 v_pk_lshlrev_b16;
          5: v_pk_lshrrev_b16 v_pk_ashrrev_i16 v_pk_max_i16 v_pk_min_i16 v_pk_mad_u16;
         10: v_pk_add_u16 v_pk_sub_u16 v_pk_max_u16 v_pk_min_u16 v_pk_fma_f16 v_pk_add_f16;
         16: v_pk_mul_f16 v_pk_min_f16 v_pk_max_f16 v_dot2_f32_f16 v_dot2_i32_i16 v_dot2_u32_u16;
         22: v_dot4_i32_i8 v_dot4_u32_u8 v_dot8_i32_i4 v_dot8_u32_u4;
         32: v_fma_mix_f32 v_fma_mixlo_f16 v_fma_mixhi_f16;
    }
    Ds {
          0: ds_add_u32 ds_sub_u32 ds_rsub_u32 ds_inc_u32 ds_dec_u32 ds_min_i32 ds_max_i32;
          7: ds_min_u32 ds_max_u32 ds_and_b32 ds_or_b32 ds_xor_b32 ds_mskor_b32 ds_write_b32;
         14: ds_write2_b32 ds_write2st64_b32 ds_cmpst_b32 ds_cmpst_f32 ds_min_f32 ds_max_f32;
         20: ds_nop ds_add_f32;
         25: ds_gws_init;
         29: ds_gws_barrier ds_write_b8 ds_write_b16 ds_add_rtn_u32 ds_sub_rtn_u32;
         34: ds_rsub_rtn_u32 ds_inc_rtn_u32 ds_dec_rtn_u32 ds_min_rtn_i32 ds_max_rtn_i32;
         39: ds_min_rtn_u32 ds_max_rtn_u32 ds_and_rtn_b32 ds_or_rtn_b32 ds_xor_rtn_b32;
         44: ds_mskor_rtn_b32 ds_wrxchg_rtn_b32 ds_wrxchg2_rtn_b32 ds_wrxchg2st64_rtn_b32;
         48: ds_cmpst_rtn_b32 ds_cmpst_rtn_f32 ds_min_rtn_f32 ds_max_rtn_f32 ds_wrap_rtn_b32;
         53: ds_swizzle_b32 ds_read_b32 ds_read2_b32 ds_read2st64_b32 ds_read_i8 ds_read_u8;
         59: ds_read_i16 ds_read_u16 ds_consume ds_append;
         64: ds_add_u64 ds_sub_u64 ds_rsub_u64 ds_inc_u64 ds_dec_u64 ds_min_i64 ds_max_i64;
         71: ds_min_u64 ds_max_u64 ds_and_b64 ds_or_b64 ds_xor_b64 ds_mskor_b64 ds_write_b64;
         78: ds_write2_b64 ds_write2st64_b64 ds_cmpst_b64 ds_cmpst_f64 ds_min_f64 ds_max_f64;
         85: ds_add_rtn_f32;
         96: ds_add_rtn_u64 ds_sub_rtn_u64 ds_rsub_rtn_u64 ds_inc_rtn_u64 ds_dec_rtn_u64;
        101: ds_min_rtn_i64 ds_max_rtn_i64 ds_min_rtn_u64 ds_max_rtn_u64 ds_and_rtn_b64;
        106: ds_or_rtn_b64 ds_xor_rtn_b64 ds_mskor_rtn_b64 ds_wrxchg_rtn_b64 ds_wrxchg2_rtn_b64;
        111: ds_wrxchg2st64_rtn_b64 ds_cmpst_rtn_b64 ds_cmpst_rtn_f64 ds_min_rtn_f64;
        115: ds_max_rtn_f64;
        118: ds_read_b64 ds_read2_b64 ds_read2st64_b64;
        126: ds_condxchg32_rtn_b64;
        160: ds_write_b8_d16_hi ds_write_b16_d16_hi ds_read_u8_d16 ds_read_u8_d16_hi;
        164: ds_read_i8_d16 ds_read_i8_d16_hi ds_read_u16_d16 ds_read_u16_d16_hi;
        176: ds_write_addtid_b32 ds_read_addtid_b32 ds_permute_b32 ds_bpermute_b32;
        222: ds_write_b96 ds_write_b128;
        254: ds_read_b96 ds_read_b128;
    }
    Vmem {
          8: load_ubyte load_sbyte load_ushort load_sshort load_dword load_dwordx2 load_dwordx4;
         15: load_dwordx3;
         22: load_dword_addtid store_dword_addtid store_byte store_byte_d16_hi store_short;
         27: store_short_d16_hi store_dword store_dwordx2 store_dwordx4 store_dwordx3;
         32: load_ubyte_d16 load_ubyte_d16_hi load_sbyte_d16 load_sbyte_d16_hi load_short_d16;
         37: load_short_d16_hi;
         48: atomic_swap atomic_cmpswap atomic_add atomic_sub atomic_csub atomic_smin atomic_umin;
         55: atomic_smax atomic_umax atomic_and atomic_or atomic_xor atomic_inc atomic_dec;
         62: atomic_fcmpswap atomic_fmin atomic_fmax;
         80: atomic_swap_x2 atomic_cmpswap_x2 atomic_add_x2 atomic_sub_x2;
         85: atomic_smin_x2 atomic_umin_x2 atomic_smax_x2 atomic_umax_x2 atomic_and_x2;
         90: atomic_or_x2 atomic_xor_x2 atomic_inc_x2 atomic_dec_x2 atomic_fcmpswap_x2;
         95: atomic_fmin_x2 atomic_fmax_x2;
    }
    Buffer {
          0: load_format_x load_format_xy load_format_xyz load_format_xyzw store_format_x;
          5: store_format_xy store_format_xyz store_format_xyzw;
         38: load_format_d16_hi_x store_format_d16_hi_x;
        113: gl0_inv gl1_inv;
        128: load_format_d16_x load_format_d16_xy load_format_d16_xyz load_format_d16_xyzw;
        132: store_format_d16_x store_format_d16_xy store_format_d16_xyz store_format_d16_xyzw;
    }
    Image {
          0: image_load image_load_mip;
          8: image_store image_store_mip;
         14: image_get_resinfo image_atomic_swap image_atomic_cmpswap image_atomic_add;
         18: image_atomic_sub;
         20: image_atomic_smin image_atomic_umin image_atomic_smax image_atomic_umax;
         24: image_atomic_and image_atomic_or image_atomic_xor image_atomic_inc image_atomic_dec;
         29: image_atomic_fcmpswap image_atomic_fmin image_atomic_fmax image_sample;
         34: image_sample_d;
         36: image_sample_l;
         39: image_sample_lz;
         64: image_gather4;
         68: image_gather4_l;
         71: image_gather4_lz;
        162: image_sample_d_g16;
    }
};

const COMPARISONS: &[ComparisonRun] = &[
    ComparisonRun::ordering(F32, 0..16, 0, 16),
    ComparisonRun::ordering(F64, 0..16, 32, 48),
    ComparisonRun::ordering(I32, 0..8, 128, 144),
    ComparisonRun::ordering(I16, 1..7, 137, 153),
    ComparisonRun::ordering(I64, 0..8, 160, 176),
    ComparisonRun::ordering(U16, 1..7, 169, 185),
    ComparisonRun::ordering(U32, 0..8, 192, 208),
    ComparisonRun::ordering(F16, 0..8, 200, 216),
    ComparisonRun::ordering(U64, 0..8, 224, 240),
    ComparisonRun::ordering(F16, 8..16, 232, 248),
    ComparisonRun::class(F32, 136, 152),
    ComparisonRun::class(F16, 143, 159),
    ComparisonRun::class(F64, 168, 184),
];
