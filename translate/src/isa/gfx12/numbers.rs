//! The opcode numbers of RDNA 4, where they differ from RDNA 3's.

use crate::isa::gfx11;
use crate::isa::numbering::{ComparisonRun, Numbering, Run, runs};
use crate::isa::operation::Ty::{F16, F32, F64, I16, I32, I64, U16, U32, U64};
use crate::isa::operation::Writes;

pub(in crate::isa) const NUMBERING: Numbering = Numbering {
    inherits: Some(&gfx11::NUMBERING),
    removed: REMOVED,
    runs: RUNS,
    cmpx: Writes::Exec,
    comparisons: COMPARISONS,
};

const REMOVED: &[&str] = &[
    "s_cmpk_eq_i32",
    "s_cmpk_lg_i32",
    "s_cmpk_gt_i32",
    "s_cmpk_ge_i32",
    "s_cmpk_lt_i32",
    "s_cmpk_le_i32",
    "s_cmpk_eq_u32",
    "s_cmpk_lg_u32",
    "s_cmpk_gt_u32",
    "s_cmpk_ge_u32",
    "s_cmpk_lt_u32",
    "s_cmpk_le_u32",
    "s_waitcnt_vscnt",
    "s_waitcnt_vmcnt",
    "s_waitcnt_expcnt",
    "s_waitcnt_lgkmcnt",
    "s_subvector_loop_begin",
    "s_subvector_loop_end",
    "s_barrier",
    "s_cbranch_cdbgsys",
    "s_cbranch_cdbguser",
    "s_cbranch_cdbgsys_or_user",
    "s_cbranch_cdbgsys_and_user",
    "s_endpgm_ordered_ps_done",
    "s_inst_prefetch",
    "s_gl1_inv",
    "v_dot2c_f32_f16",
    "v_fmac_legacy_f32",
    "ds_cmpst_f32",
    "ds_gws_init",
    "ds_gws_barrier",
    "ds_cmpst_rtn_f32",
    "ds_wrap_rtn_b32",
    "ds_cmpst_f64",
    "ds_cmpst_rtn_f64",
    "atomic_fcmpswap",
    "gl0_inv",
    "gl1_inv",
    "s_singleuse_vdst",
    "ds_bvh_stack_rtn_b32",
];

const RUNS: &[Run] = runs! {
    Sop2 {
         79: s_minimum_f32 s_maximum_f32 s_minimum_f16 s_maximum_f16 s_add_nc_u64 s_sub_nc_u64;
         85: s_mul_u64;
    }
    Sop1 {
         78: s_barrier_signal s_barrier_signal_isfirst s_get_barrier_state s_barrier_init;
         82: s_barrier_join s_alloc_vgpr;
         88: s_sleep_var;
    }
    Sopp {
         20: s_barrier_wait s_barrier_leave;
         64: s_wait_loadcnt s_wait_storecnt s_wait_samplecnt s_wait_bvhcnt s_wait_expcnt;
         70: s_wait_dscnt s_wait_kmcnt s_wait_loadcnt_dscnt s_wait_storecnt_dscnt;
    }
    Smem {
          5: s_load_b96;
          8: s_load_i8 s_load_u8 s_load_i16 s_load_u16;
         16: s_buffer_load_dword s_buffer_load_dwordx2 s_buffer_load_dwordx4;
         19: s_buffer_load_dwordx8 s_buffer_load_dwordx16 s_buffer_load_b96;
         24: s_buffer_load_i8 s_buffer_load_u8 s_buffer_load_i16 s_buffer_load_u16;
         36: s_prefetch_inst s_prefetch_inst_pc_rel s_prefetch_data s_buffer_prefetch_data;
         40: s_prefetch_data_pc_rel;
    }
    Vop2 {
          2: v_add_f64;
          6: v_mul_f64;
         13: v_min_f64 v_max_f64;
         21: v_min_f32 v_max_f32;
         31: v_lshlrev_b64;
         48: v_min_f16 v_max_f16;
    }
    Vop1 {
        108: v_cvt_f32_fp8 v_cvt_f32_bf8 v_cvt_pk_f32_fp8 v_cvt_pk_f32_bf8;
    }
    Vop3 {
        553: v_min3_f32 v_max3_f32 v_min3_f16 v_max3_f16 v_minimum3_f32 v_maximum3_f32;
        559: v_minimum3_f16 v_maximum3_f16 v_med3_f32 v_med3_f16;
        616: v_minmax_f32 v_maxmin_f32 v_minmax_f16 v_maxmin_f16 v_minimummaximum_f32;
        621: v_maximumminimum_f32 v_minimummaximum_f16 v_maximumminimum_f16;
        640: v_s_exp_f32 v_s_exp_f16 v_s_log_f32 v_s_log_f16 v_s_rcp_f32 v_s_rcp_f16 v_s_rsq_f32;
        647: v_s_rsq_f16 v_s_sqrt_f32 v_s_sqrt_f16;
        783: v_permlane16_var_b32 v_permlanex16_var_b32;
        833: v_minimum_f64 v_maximum_f64;
        869: v_minimum_f32 v_maximum_f32 v_minimum_f16 v_maximum_f16 v_cvt_pk_fp8_f32;
        874: v_cvt_pk_bf8_f32 v_cvt_sr_fp8_f32 v_cvt_sr_bf8_f32;
    }
    Vop3p {
         27: v_pk_min_f16 v_pk_max_f16 v_pk_minimum_f16 v_pk_maximum_f16;
         36: v_dot4_f32_fp8_bf8 v_dot4_f32_bf8_fp8 v_dot4_f32_fp8_fp8 v_dot4_f32_bf8_bf8;
         70: v_wmma_f32_16x16x16_fp8_fp8 v_wmma_f32_16x16x16_fp8_bf8 v_wmma_f32_16x16x16_bf8_fp8;
         73: v_wmma_f32_16x16x16_bf8_bf8 v_wmma_i32_16x16x32_iu4;
         80: v_swmmac_f32_16x16x32_f16 v_swmmac_f32_16x16x32_bf16 v_swmmac_f16_16x16x32_f16;
         83: v_swmmac_bf16_16x16x32_bf16 v_swmmac_i32_16x16x32_iu8 v_swmmac_i32_16x16x32_iu4;
         86: v_swmmac_i32_16x16x64_iu4 v_swmmac_f32_16x16x32_fp8_fp8;
         88: v_swmmac_f32_16x16x32_fp8_bf8 v_swmmac_f32_16x16x32_bf8_fp8;
         90: v_swmmac_f32_16x16x32_bf8_bf8;
    }
    Ds {
        152: ds_cond_sub_u32 ds_sub_clamp_u32 ds_pk_add_f16 ds_pk_add_bf16;
        168: ds_cond_sub_rtn_u32 ds_sub_clamp_rtn_u32 ds_pk_add_rtn_f16 ds_pk_add_rtn_bf16;
        205: ds_bpermute_fi_b32;
    }
    Vmem {
         43: inv wb;
         79: wbinv atomic_cond_sub_u32;
         83: load_block store_block;
         87: load_tr_b128 load_tr_b64 atomic_pk_add_f16 atomic_pk_add_bf16;
        115: atomic_ordered_add_b64;
    }
    Image {
        131: image_atomic_add_flt image_atomic_fmin image_atomic_fmax image_atomic_pk_add_f16;
        135: image_atomic_pk_add_bf16;
    }
};

const COMPARISONS: &[ComparisonRun] = &[
    ComparisonRun::ordering(F16, 1..15, 1, 129),
    ComparisonRun::ordering(F32, 1..15, 17, 145),
    ComparisonRun::ordering(F64, 1..15, 33, 161),
    ComparisonRun::ordering(I16, 1..7, 49, 177),
    ComparisonRun::ordering(U16, 1..7, 57, 185),
    ComparisonRun::ordering(I32, 1..7, 65, 193),
    ComparisonRun::ordering(U32, 1..7, 73, 201),
    ComparisonRun::ordering(I64, 1..7, 81, 209),
    ComparisonRun::ordering(U64, 1..7, 89, 217),
    ComparisonRun::class(F16, 125, 253),
    ComparisonRun::class(F32, 126, 254),
    ComparisonRun::class(F64, 127, 255),
];
