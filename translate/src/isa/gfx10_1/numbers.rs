//! The opcode numbers of RDNA 1, where they differ from RDNA 2's.

use crate::isa::gfx10;
use crate::isa::numbering::{Numbering, Run, runs};

pub(in crate::isa) const NUMBERING: Numbering = Numbering {
    inherits: Some(&gfx10::NUMBERING),
    removed: REMOVED,
    runs: RUNS,
    ..gfx10::NUMBERING
};

const REMOVED: &[&str] = &[
    "v_fmac_legacy_f32",
    "v_fma_legacy_f32",
    "load_dword_addtid",
    "store_dword_addtid",
    "atomic_csub",
    "image_sample_d_g16",
];

const RUNS: &[Run] = runs! {
    Smem {
          5: s_scratch_load_dword s_scratch_load_dwordx2 s_scratch_load_dwordx4;
         16: s_store_dword s_store_dwordx2 s_store_dwordx4;
         21: s_scratch_store_dword s_scratch_store_dwordx2 s_scratch_store_dwordx4;
         24: s_buffer_store_dword s_buffer_store_dwordx2 s_buffer_store_dwordx4;
         33: s_dcache_wb;
         40: s_dcache_discard s_dcache_discard_x2 s_get_waveid_in_workgroup;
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
          6: v_mac_legacy_f32;
         31: v_mac_f32 v_madmk_f32 v_madak_f32;
    }
    Vop3 {
        320: v_mad_legacy_f32 v_mad_f32;
        363: v_mul_lo_i32;
    }
};
