//! The opcode numbers of CDNA 1 to 4, where they differ from those of the one before.

use crate::isa::gfx9::GFX906_NUMBERING;
use crate::isa::numbering::{Numbering, Run, runs};

pub(in crate::isa) const GFX908_NUMBERING: Numbering = Numbering {
    inherits: Some(&GFX906_NUMBERING),
    removed: &[],
    runs: GFX908_RUNS,
    ..GFX906_NUMBERING
};

const GFX908_RUNS: &[Run] = runs! {
    Vop2 {
         55: v_dot2c_f32_f16 v_dot2c_i32_i16 v_dot4c_i32_i8 v_dot8c_i32_i4;
         60: v_pk_fmac_f16;
    }
    Vop3p {
         64: v_mfma_f32_32x32x1_2b_f32 v_mfma_f32_16x16x1_4b_f32 v_mfma_f32_4x4x1_16b_f32;
         68: v_mfma_f32_32x32x2_f32 v_mfma_f32_16x16x4_f32;
         72: v_mfma_f32_32x32x4_2b_f16 v_mfma_f32_16x16x4_4b_f16 v_mfma_f32_4x4x4_16b_f16;
         76: v_mfma_f32_32x32x8_f16 v_mfma_f32_16x16x16_f16;
         80: v_mfma_i32_32x32x4_2b_i8 v_mfma_i32_16x16x4_4b_i8 v_mfma_i32_4x4x4_16b_i8;
         84: v_mfma_i32_32x32x8i8 v_mfma_i32_16x16x16i8;
         88: v_accvgpr_read_b32 v_accvgpr_write_b32;
        104: v_mfma_f32_32x32x2bf16 v_mfma_f32_16x16x2bf16;
        107: v_mfma_f32_4x4x2bf16 v_mfma_f32_32x32x4bf16 v_mfma_f32_16x16x8bf16;
    }
    Vmem {
         77: atomic_add_f32 atomic_pk_add_f16;
    }
};

pub(in crate::isa) const GFX90A_NUMBERING: Numbering = Numbering {
    inherits: Some(&GFX908_NUMBERING),
    removed: GFX90A_REMOVED,
    runs: GFX90A_RUNS,
    ..GFX908_NUMBERING
};

const GFX90A_REMOVED: &[&str] = &[
    "image_sample_d",
    "image_sample_l",
    "image_sample_lz",
    "image_gather4",
    "image_gather4_l",
    "image_gather4_lz",
];

const GFX90A_RUNS: &[Run] = runs! {
    Vop2 {
          4: v_fmac_f64;
    }
    Vop1 {
         82: v_accvgpr_mov_b32;
    }
    Vop3 {
        673: v_mul_legacy_f32;
    }
    Vop3p {
         48: v_pk_fma_f32 v_pk_mul_f32 v_pk_add_f32 v_pk_mov_b32;
         99: v_mfma_f32_32x32x4_2b_bf16 v_mfma_f32_16x16x4_4b_bf16 v_mfma_f32_4x4x4_16b_bf16;
        102: v_mfma_f32_32x32x8_bf16 v_mfma_f32_16x16x16_bf16;
        110: v_mfma_f64_16x16x4_f64 v_mfma_f64_4x4x4_4b_f64;
    }
    Ds {
         92: ds_add_f64;
        124: ds_add_rtn_f64;
    }
    Vmem {
         79: atomic_add_f64 atomic_fmin_x2 atomic_fmax_x2;
    }
    Buffer {
         40: wbl2 invl2;
    }
};

pub(in crate::isa) const GFX942_NUMBERING: Numbering = Numbering {
    inherits: Some(&GFX90A_NUMBERING),
    removed: GFX942_REMOVED,
    runs: GFX942_RUNS,
    ..GFX90A_NUMBERING
};

const GFX942_REMOVED: &[&str] = &[
    "v_mac_f32",
    "v_madmk_f32",
    "v_madak_f32",
    "v_mad_legacy_f32",
    "v_mad_f32",
    "v_mfma_i32_32x32x8i8",
    "v_mfma_i32_16x16x16i8",
    "v_mfma_f32_32x32x2bf16",
    "v_mfma_f32_16x16x2bf16",
    "v_mfma_f32_4x4x2bf16",
    "v_mfma_f32_32x32x4bf16",
    "v_mfma_f32_16x16x8bf16",
    "invl2",
    "wbinvl1",
    "wbinvl1_vol",
    "image_load",
    "image_load_mip",
    "image_store",
    "image_store_mip",
    "image_get_resinfo",
    "image_atomic_swap",
    "image_atomic_cmpswap",
    "image_atomic_add",
    "image_atomic_sub",
    "image_atomic_smin",
    "image_atomic_umin",
    "image_atomic_smax",
    "image_atomic_umax",
    "image_atomic_and",
    "image_atomic_or",
    "image_atomic_xor",
    "image_atomic_inc",
    "image_atomic_dec",
    "image_sample",
];

const GFX942_RUNS: &[Run] = runs! {
    Vop2 {
         23: v_fmamk_f32 v_fmaak_f32;
    }
    Vop1 {
         56: v_mov_b64;
         84: v_cvt_f32_fp8 v_cvt_f32_bf8 v_cvt_pk_f32_fp8 v_cvt_pk_f32_bf8;
    }
    Vop3 {
        520: v_lshl_add_u64;
        674: v_cvt_pk_fp8_f32 v_cvt_pk_bf8_f32 v_cvt_sr_fp8_f32 v_cvt_sr_bf8_f32;
    }
    Vop3p {
         62: v_mfma_f32_16x16x8_xf32 v_mfma_f32_32x32x4_xf32;
         86: v_mfma_i32_32x32x16_i8 v_mfma_i32_16x16x32_i8;
         93: v_mfma_f32_32x32x4_2b_bf16 v_mfma_f32_16x16x4_4b_bf16 v_mfma_f32_4x4x4_16b_bf16;
         96: v_mfma_f32_32x32x8_bf16 v_mfma_f32_16x16x16_bf16 v_smfmac_f32_16x16x32_f16;
        100: v_smfmac_f32_32x32x16_f16;
        102: v_smfmac_f32_16x16x32_bf16;
        104: v_smfmac_f32_32x32x16_bf16;
        106: v_smfmac_i32_16x16x64_i8;
        108: v_smfmac_i32_32x32x32_i8;
        112: v_mfma_f32_16x16x32_bf8_bf8 v_mfma_f32_16x16x32_bf8_fp8 v_mfma_f32_16x16x32_fp8_bf8;
        115: v_mfma_f32_16x16x32_fp8_fp8 v_mfma_f32_32x32x16_bf8_bf8 v_mfma_f32_32x32x16_bf8_fp8;
        118: v_mfma_f32_32x32x16_fp8_bf8 v_mfma_f32_32x32x16_fp8_fp8;
        120: v_smfmac_f32_16x16x64_bf8_bf8 v_smfmac_f32_16x16x64_bf8_fp8;
        122: v_smfmac_f32_16x16x64_fp8_bf8 v_smfmac_f32_16x16x64_fp8_fp8;
        124: v_smfmac_f32_32x32x32_bf8_bf8 v_smfmac_f32_32x32x32_bf8_fp8;
        126: v_smfmac_f32_32x32x32_fp8_bf8 v_smfmac_f32_32x32x32_fp8_fp8;
    }
    Ds {
         23: ds_pk_add_f16 ds_pk_add_bf16;
        183: ds_pk_add_rtn_f16 ds_pk_add_rtn_bf16;
    }
    Vmem {
         38: load_lds_ubyte load_lds_sbyte load_lds_ushort load_lds_sshort load_lds_dword;
         82: atomic_pk_add_bf16;
    }
    Buffer {
         41: inv;
    }
};

pub(in crate::isa) const GFX950_NUMBERING: Numbering = Numbering {
    inherits: Some(&GFX942_NUMBERING),
    removed: GFX950_REMOVED,
    runs: GFX950_RUNS,
    ..GFX942_NUMBERING
};

const GFX950_REMOVED: &[&str] = &["v_mfma_f32_16x16x8_xf32", "v_mfma_f32_32x32x4_xf32"];

const GFX950_RUNS: &[Run] = runs! {
    Vop2 {
         22: v_dot2c_f32_bf16;
    }
    Vop1 {
         88: v_prng_b32 v_permlane16_swap_b32 v_permlane32_swap_b32 v_cvt_f32_bf16;
    }
    Vop3 {
        563: v_bitop3_b16 v_bitop3_b32 v_cvt_scalef32_pk_fp8_f32 v_cvt_scalef32_pk_bf8_f32;
        567: v_cvt_scalef32_sr_fp8_f32 v_cvt_scalef32_sr_bf8_f32 v_cvt_scalef32_pk_f32_fp8;
        570: v_cvt_scalef32_pk_f32_bf8 v_cvt_scalef32_f32_fp8 v_cvt_scalef32_f32_bf8;
        573: v_cvt_scalef32_pk_fp4_f32 v_cvt_scalef32_sr_pk_fp4_f32 v_cvt_scalef32_pk_f32_fp4;
        576: v_cvt_scalef32_pk_fp8_f16 v_cvt_scalef32_pk_bf8_f16 v_cvt_scalef32_sr_fp8_f16;
        579: v_cvt_scalef32_sr_bf8_f16 v_cvt_scalef32_pk_fp8_bf16 v_cvt_scalef32_pk_bf8_bf16;
        582: v_cvt_scalef32_sr_fp8_bf16 v_cvt_scalef32_sr_bf8_bf16 v_cvt_scalef32_pk_f16_fp8;
        585: v_cvt_scalef32_pk_f16_bf8 v_cvt_scalef32_f16_fp8 v_cvt_scalef32_f16_bf8;
        588: v_cvt_scalef32_pk_fp4_f16 v_cvt_scalef32_pk_fp4_bf16 v_cvt_scalef32_sr_pk_fp4_f16;
        591: v_cvt_scalef32_sr_pk_fp4_bf16 v_cvt_scalef32_pk_f16_fp4 v_cvt_scalef32_pk_bf16_fp4;
        594: v_cvt_scalef32_2xpk16_fp6_f32 v_cvt_scalef32_2xpk16_bf6_f32;
        596: v_cvt_scalef32_sr_pk32_fp6_f32 v_cvt_scalef32_sr_pk32_bf6_f32;
        598: v_cvt_scalef32_pk32_f32_fp6 v_cvt_scalef32_pk32_f32_bf6 v_cvt_scalef32_pk32_fp6_f16;
        601: v_cvt_scalef32_pk32_fp6_bf16 v_cvt_scalef32_pk32_bf6_f16;
        603: v_cvt_scalef32_pk32_bf6_bf16 v_cvt_scalef32_sr_pk32_fp6_f16;
        605: v_cvt_scalef32_sr_pk32_fp6_bf16 v_cvt_scalef32_sr_pk32_bf6_f16;
        607: v_cvt_scalef32_sr_pk32_bf6_bf16 v_cvt_scalef32_pk32_f16_fp6;
        609: v_cvt_scalef32_pk32_bf16_fp6 v_cvt_scalef32_pk32_f16_bf6;
        611: v_cvt_scalef32_pk32_bf16_bf6;
        613: v_ashr_pk_i8_i32 v_ashr_pk_u8_i32 v_cvt_pk_f16_f32 v_cvt_pk_bf16_f32;
        617: v_cvt_scalef32_pk_bf16_fp8 v_cvt_scalef32_pk_bf16_bf8;
        678: v_cvt_sr_f16_f32 v_cvt_sr_bf16_f32 v_minimum3_f32 v_maximum3_f32;
    }
    Vop3p {
         26: v_dot2_f32_bf16 v_pk_minimum3_f16 v_pk_maximum3_f16;
         44: v_mfma_ld_scale_b32 v_mfma_f32_16x16x128_f8f6f4 v_mfma_f32_32x32x64_f8f6f4;
         53: v_mfma_f32_16x16x32_bf16 v_mfma_i32_16x16x64_i8 v_mfma_f32_32x32x16_bf16;
         56: v_mfma_i32_32x32x32_i8 v_smfmac_f32_16x16x64_bf16 v_smfmac_i32_16x16x128_i8;
         59: v_smfmac_f32_16x16x128_bf8_bf8 v_smfmac_f32_16x16x128_bf8_fp8;
         61: v_smfmac_f32_16x16x128_fp8_bf8;
         67: v_smfmac_f32_16x16x128_fp8_fp8;
         70: v_smfmac_f32_32x32x32_bf16 v_smfmac_i32_32x32x64_i8;
         75: v_smfmac_f32_32x32x64_bf8_bf8;
         78: v_smfmac_f32_32x32x64_bf8_fp8 v_smfmac_f32_32x32x64_fp8_bf8;
         83: v_smfmac_f32_32x32x64_fp8_fp8 v_mfma_f32_16x16x32_f16 v_mfma_f32_32x32x16_f16;
         90: v_smfmac_f32_16x16x64_f16 v_smfmac_f32_32x32x32_f16;
    }
    Ds {
        224: ds_read_b64_tr_b4 ds_read_b96_tr_b6 ds_read_b64_tr_b8 ds_read_b64_tr_b16;
    }
    Vmem {
        125: load_lds_dwordx4 load_lds_dwordx3;
    }
};
