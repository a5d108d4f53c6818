//! The vector arithmetic encodings.

use super::{Row, rows};
use crate::decode::opcode::{
    Alu::*, Carry::*, Condition, Cube::*, Element::*, Flow::Invalid, Logic::*, Op::*, Opcode,
    Part::*, Relative, Test, Ty, Writes,
};

pub(super) const VOP2: &[Row] = rows! {
      0   0 v_illegal                  None()               Flow(Invalid);
      1   1 v_cndmask_b32              U32(U32, U32, Mask)  VectorSelect;
      2   2 v_dot2c_f32_f16            F32(U32, U32, F32)   Accumulate(Dot(Half));
     13   - v_dot4c_i32_i8             I32(U32, U32, I32)   Accumulate(Dot(Signed(8)));
      3   3 v_add_f32                  F32(F32, F32)        Vector(Add);
     50  50 v_add_f16                  F16(F16, F16)        Vector(Add);
      4   4 v_sub_f32                  F32(F32, F32)        Vector(Sub);
     51  51 v_sub_f16                  F16(F16, F16)        Vector(Sub);
      5   5 v_subrev_f32               F32(F32, F32)        Reversed(Sub);
     52  52 v_subrev_f16               F16(F16, F16)        Reversed(Sub);
      8   8 v_mul_f32                  F32(F32, F32)        Vector(Mul);
     53  53 v_mul_f16                  F16(F16, F16)        Vector(Mul);
     43  43 v_fmac_f32                 F32(F32, F32, F32)   Accumulate(Mad);
     54  54 v_fmac_f16                 F16(F16, F16, F16)   Accumulate(Mad);
     44  44 v_fmamk_f32                F32(F32, F32, F32)   FmaLiteral(1);
     55  55 v_fmamk_f16                F16(F16, F16, F16)   FmaLiteral(1);
     45  45 v_fmaak_f32                F32(F32, F32, F32)   FmaLiteral(2);
     56  56 v_fmaak_f16                F16(F16, F16, F16)   FmaLiteral(2);
      6   6 v_fmac_legacy_f32          F32(F32, F32, F32)   Accumulate(MadLegacy);
      7   7 v_mul_legacy_f32           F32(F32, F32)        Vector(MulLegacy);
      9   9 v_mul_i32_i24              I32(I32, I32)        Vector(Mul24);
     10  10 v_mul_hi_i32_i24           I32(I32, I32)        Vector(MulHigh24);
     11  11 v_mul_u32_u24              U32(U32, U32)        Vector(Mul24);
     12  12 v_mul_hi_u32_u24           U32(U32, U32)        Vector(MulHigh24);
     15  15 v_min_f32                  F32(F32, F32)        Vector(Min);
     17  17 v_min_i32                  I32(I32, I32)        Vector(Min);
     19  19 v_min_u32                  U32(U32, U32)        Vector(Min);
     58  58 v_min_f16                  F16(F16, F16)        Vector(Min);
     16  16 v_max_f32                  F32(F32, F32)        Vector(Max);
     18  18 v_max_i32                  I32(I32, I32)        Vector(Max);
     20  20 v_max_u32                  U32(U32, U32)        Vector(Max);
     57  57 v_max_f16                  F16(F16, F16)        Vector(Max);
     22  25 v_lshrrev_b32              U32(U32, U32)        Reversed(ShiftRight);
     24  26 v_ashrrev_i32              I32(U32, I32)        Reversed(ShiftRight);
     26  24 v_lshlrev_b32              U32(U32, U32)        Reversed(ShiftLeft);
     27  27 v_and_b32                  U32(U32, U32)        Vector(Logic(And));
     28  28 v_or_b32                   U32(U32, U32)        Vector(Logic(Or));
     29  29 v_xor_b32                  U32(U32, U32)        Vector(Logic(Xor));
     30  30 v_xnor_b32                 U32(U32, U32)        Vector(Logic(Xnor));
     37  37 v_add_nc_u32               U32(U32, U32)        Vector(Add);
     38  38 v_sub_nc_u32               U32(U32, U32)        Vector(Sub);
     39  39 v_subrev_nc_u32            U32(U32, U32)        Reversed(Sub);
     40  32 v_add_co_ci_u32            U32(U32, U32, Mask)  VectorCarry(Plus);
     41  33 v_sub_co_ci_u32            U32(U32, U32, Mask)  VectorCarry(Minus);
     42  34 v_subrev_co_ci_u32         U32(U32, U32, Mask)  VectorCarry(MinusReversed);
     47  47 v_cvt_pkrtz_f16_f32        U32(F32, F32)        Vector(PackConverted(Ty::F16));
     59  59 v_ldexp_f16                F16(F16, I16)        Vector(Ldexp);
     60  60 v_pk_fmac_f16              F16(F16, F16, F16)   PackedAccumulate(Mad);
};

pub(super) const VOP1: &[Row] = rows! {
      0   0 v_nop                      None()               Nop;
     27  27 v_pipeflush                None()               Nop;
     65   - v_clrexcp                  None()               Nop;
      1   1 v_mov_b32                  U32(U32)             Vector(Move);
      -  28 v_mov_b16                  U16(U16)             Vector(Move);
      2   2 v_readfirstlane_b32        U32(U32)             ReadFirstLane;
      3   3 v_cvt_i32_f64              I32(F64)             Vector(Convert);
      4   4 v_cvt_f64_i32              F64(I32)             Vector(Convert);
      5   5 v_cvt_f32_i32              F32(I32)             Vector(Convert);
      6   6 v_cvt_f32_u32              F32(U32)             Vector(Convert);
      7   7 v_cvt_u32_f32              U32(F32)             Vector(Convert);
      8   8 v_cvt_i32_f32              I32(F32)             Vector(Convert);
     10  10 v_cvt_f16_f32              F16(F32)             Vector(Convert);
     11  11 v_cvt_f32_f16              F32(F16)             Vector(Convert);
     15  15 v_cvt_f32_f64              F32(F64)             Vector(Convert);
     16  16 v_cvt_f64_f32              F64(F32)             Vector(Convert);
     21  21 v_cvt_u32_f64              U32(F64)             Vector(Convert);
     22  22 v_cvt_f64_u32              F64(U32)             Vector(Convert);
     80  80 v_cvt_f16_u16              F16(U16)             Vector(Convert);
     81  81 v_cvt_f16_i16              F16(I16)             Vector(Convert);
     82  82 v_cvt_u16_f16              U16(F16)             Vector(Convert);
     83  83 v_cvt_i16_f16              I16(F16)             Vector(Convert);
      - 106 v_cvt_i32_i16              I32(I16)             Vector(Convert);
      - 107 v_cvt_u32_u16              U32(U16)             Vector(Convert);
     12  12 v_cvt_rpi_i32_f32          I32(F32)             Vector(ConvertHalfUp);
     13  13 v_cvt_flr_i32_f32          I32(F32)             Vector(ConvertFloor);
     14  14 v_cvt_off_f32_i4           F32(U32)             Vector(ConvertNibble);
     17  17 v_cvt_f32_ubyte0           F32(U32)             Vector(ConvertByte(0));
     18  18 v_cvt_f32_ubyte1           F32(U32)             Vector(ConvertByte(1));
     19  19 v_cvt_f32_ubyte2           F32(U32)             Vector(ConvertByte(2));
     20  20 v_cvt_f32_ubyte3           F32(U32)             Vector(ConvertByte(3));
     99  99 v_cvt_norm_i16_f16         I16(F16)             Vector(ConvertNormalized);
    100 100 v_cvt_norm_u16_f16         U16(F16)             Vector(ConvertNormalized);
     93  93 v_trunc_f16                F16(F16)             Vector(Truncate);
     33  33 v_trunc_f32                F32(F32)             Vector(Truncate);
     23  23 v_trunc_f64                F64(F64)             Vector(Truncate);
     92  92 v_ceil_f16                 F16(F16)             Vector(Ceil);
     34  34 v_ceil_f32                 F32(F32)             Vector(Ceil);
     24  24 v_ceil_f64                 F64(F64)             Vector(Ceil);
     94  94 v_rndne_f16                F16(F16)             Vector(RoundEven);
     35  35 v_rndne_f32                F32(F32)             Vector(RoundEven);
     25  25 v_rndne_f64                F64(F64)             Vector(RoundEven);
     91  91 v_floor_f16                F16(F16)             Vector(Floor);
     36  36 v_floor_f32                F32(F32)             Vector(Floor);
     26  26 v_floor_f64                F64(F64)             Vector(Floor);
     95  95 v_fract_f16                F16(F16)             Vector(Fract);
     32  32 v_fract_f32                F32(F32)             Vector(Fract);
     62  62 v_fract_f64                F64(F64)             Vector(Fract);
     88  88 v_exp_f16                  F16(F16)             Vector(Exp2);
     37  37 v_exp_f32                  F32(F32)             Vector(Exp2);
     87  87 v_log_f16                  F16(F16)             Vector(Log2);
     39  39 v_log_f32                  F32(F32)             Vector(Log2);
     84  84 v_rcp_f16                  F16(F16)             Vector(Reciprocal);
     42  42 v_rcp_f32                  F32(F32)             Vector(Reciprocal);
     47  47 v_rcp_f64                  F64(F64)             Vector(Reciprocal);
     43  43 v_rcp_iflag_f32            F32(F32)             Vector(ReciprocalForIntegers);
     86  86 v_rsq_f16                  F16(F16)             Vector(ReciprocalSqrt);
     46  46 v_rsq_f32                  F32(F32)             Vector(ReciprocalSqrt);
     49  49 v_rsq_f64                  F64(F64)             Vector(ReciprocalSqrt);
     85  85 v_sqrt_f16                 F16(F16)             Vector(Sqrt);
     51  51 v_sqrt_f32                 F32(F32)             Vector(Sqrt);
     52  52 v_sqrt_f64                 F64(F64)             Vector(Sqrt);
     96  96 v_sin_f16                  F16(F16)             Vector(Sin);
     53  53 v_sin_f32                  F32(F32)             Vector(Sin);
     97  97 v_cos_f16                  F16(F16)             Vector(Cos);
     54  54 v_cos_f32                  F32(F32)             Vector(Cos);
     89  89 v_frexp_mant_f16           F16(F16)             Vector(Mantissa);
     64  64 v_frexp_mant_f32           F32(F32)             Vector(Mantissa);
     61  61 v_frexp_mant_f64           F64(F64)             Vector(Mantissa);
     90  90 v_frexp_exp_i16_f16        I16(F16)             Vector(Exponent);
     63  63 v_frexp_exp_i32_f32        I32(F32)             Vector(Exponent);
     60  60 v_frexp_exp_i32_f64        I32(F64)             Vector(Exponent);
     55  55 v_not_b32                  U32(U32)             Vector(Not);
      - 105 v_not_b16                  U16(U16)             Vector(Not);
     56  56 v_bfrev_b32                U32(U32)             Vector(ReverseBits);
     57  57 v_ffbh_u32                 U32(U32)             Vector(LeadingZeros);
     58  58 v_ffbl_b32                 U32(U32)             Vector(FirstOne);
     59  59 v_ffbh_i32                 U32(I32)             Vector(LeadingSigns);
     66  66 v_movreld_b32              U32(U32)             MoveRelative(Relative::Destination);
     67  67 v_movrels_b32              U32(U32)             MoveRelative(Relative::Source);
     68  68 v_movrelsd_b32             U32(U32)             MoveRelative(Relative::Both);
     72  72 v_movrelsd_2_b32           U32(U32)             MoveRelative(Relative::Split);
     98  98 v_sat_pk_u8_i16            U16(U32)             Vector(SaturateBytes);
    101 101 v_swap_b32                 U32(U32)             Swap;
    104 104 v_swaprel_b32              U32(U32)             SwapRelative;
      - 103 v_permlane64_b32           U32(U32)             SwapWaveHalves;
};

pub(super) const VOP3: &[Row] = rows! {
    320 521 v_fma_legacy_f32           F32(F32, F32, F32)   Vector(MadLegacy);
    322 522 v_mad_i32_i24              I32(I32, I32, I32)   Vector(Mad24);
    323 523 v_mad_u32_u24              U32(U32, U32, U32)   Vector(Mad24);
    324 524 v_cubeid_f32               F32(F32, F32, F32)   Vector(Cube(Face));
    325 525 v_cubesc_f32               F32(F32, F32, F32)   Vector(Cube(S));
    326 526 v_cubetc_f32               F32(F32, F32, F32)   Vector(Cube(T));
    327 527 v_cubema_f32               F32(F32, F32, F32)   Vector(Cube(MajorAxis));
    328 528 v_bfe_u32                  U32(U32, U32, U32)   Vector(FieldExtract);
    329 529 v_bfe_i32                  I32(I32, U32, U32)   Vector(FieldExtract);
    330 530 v_bfi_b32                  U32(U32, U32, U32)   Vector(FieldInsert);
    867 797 v_bfm_b32                  U32(U32, U32)        Vector(FieldMask);
    843 584 v_fma_f16                  F16(F16, F16, F16)   Vector(Mad);
    331 531 v_fma_f32                  F32(F32, F32, F32)   Vector(Mad);
    332 532 v_fma_f64                  F64(F64, F64, F64)   Vector(Mad);
    832 577 v_mad_u16                  U16(U16, U16, U16)   Vector(Mad);
    862 595 v_mad_i16                  I16(I16, I16, I16)   Vector(Mad);
    883 601 v_mad_u32_u16              U32(U16, U16, U32)   Vector(Mad);
    885 602 v_mad_i32_i16              I32(I16, I16, I32)   Vector(Mad);
    374 766 v_mad_u64_u32              U64(U32, U32, U64)   WideMad;
    375 767 v_mad_i64_i32              I64(I32, I32, I64)   WideMad;
    333 533 v_lerp_u8                  U32(U32, U32, U32)   Vector(AverageBytes);
    334 534 v_alignbit_b32             U32(U32, U32, U32)   Vector(AlignBit);
    335 535 v_alignbyte_b32            U32(U32, U32, U32)   Vector(AlignByte);
    836 580 v_perm_b32                 U32(U32, U32, U32)   Vector(PermuteBytes);
    337 537 v_min3_f32                 F32(F32, F32, F32)   Vector(Min3);
    338 538 v_min3_i32                 I32(I32, I32, I32)   Vector(Min3);
    339 539 v_min3_u32                 U32(U32, U32, U32)   Vector(Min3);
    849 585 v_min3_f16                 F16(F16, F16, F16)   Vector(Min3);
    850 586 v_min3_i16                 I16(I16, I16, I16)   Vector(Min3);
    851 587 v_min3_u16                 U16(U16, U16, U16)   Vector(Min3);
    340 540 v_max3_f32                 F32(F32, F32, F32)   Vector(Max3);
    341 541 v_max3_i32                 I32(I32, I32, I32)   Vector(Max3);
    342 542 v_max3_u32                 U32(U32, U32, U32)   Vector(Max3);
    852 588 v_max3_f16                 F16(F16, F16, F16)   Vector(Max3);
    853 589 v_max3_i16                 I16(I16, I16, I16)   Vector(Max3);
    854 590 v_max3_u16                 U16(U16, U16, U16)   Vector(Max3);
    343 543 v_med3_f32                 F32(F32, F32, F32)   Vector(Median);
    344 544 v_med3_i32                 I32(I32, I32, I32)   Vector(Median);
    345 545 v_med3_u32                 U32(U32, U32, U32)   Vector(Median);
    855 591 v_med3_f16                 F16(F16, F16, F16)   Vector(Median);
    856 592 v_med3_i16                 I16(I16, I16, I16)   Vector(Median);
    857 593 v_med3_u16                 U16(U16, U16, U16)   Vector(Median);
      - 606 v_maxmin_f32               F32(F32, F32, F32)   Vector(MaxMin);
      - 608 v_maxmin_f16               F16(F16, F16, F16)   Vector(MaxMin);
      - 610 v_maxmin_u32               U32(U32, U32, U32)   Vector(MaxMin);
      - 612 v_maxmin_i32               I32(I32, I32, I32)   Vector(MaxMin);
      - 607 v_minmax_f32               F32(F32, F32, F32)   Vector(MinMax);
      - 609 v_minmax_f16               F16(F16, F16, F16)   Vector(MinMax);
      - 611 v_minmax_u32               U32(U32, U32, U32)   Vector(MinMax);
      - 613 v_minmax_i32               I32(I32, I32, I32)   Vector(MinMax);
    346 546 v_sad_u8                   U32(U32, U32, U32)   Vector(Sad(8));
    348 548 v_sad_u16                  U32(U32, U32, U32)   Vector(Sad(16));
    349 549 v_sad_u32                  U32(U32, U32, U32)   Vector(Sad(32));
    347 547 v_sad_hi_u8                U32(U32, U32, U32)   Vector(SadHigh);
    369 569 v_msad_u8                  U32(U32, U32, U32)   Vector(SadMasked);
    370 570 v_qsad_pk_u16_u8           U64(U64, U32, U64)   Vector(SadQuad(false));
    371 571 v_mqsad_pk_u16_u8          U64(U64, U32, U64)   Vector(SadQuad(true));
    373 573 v_mqsad_u32_u8             B128(U64, U32, B128) WideSums;
    365 764 v_div_scale_f32            F32(F32, F32, F32)   DivScale;
    366 765 v_div_scale_f64            F64(F64, F64, F64)   DivScale;
    367 567 v_div_fmas_f32             F32(F32, F32, F32)   DivFmas;
    368 568 v_div_fmas_f64             F64(F64, F64, F64)   DivFmas;
    863 596 v_div_fixup_f16            F16(F16, F16, F16)   Vector(DivFixup);
    351 551 v_div_fixup_f32            F32(F32, F32, F32)   Vector(DivFixup);
    352 552 v_div_fixup_f64            F64(F64, F64, F64)   Vector(DivFixup);
    356 807 v_add_f64                  F64(F64, F64)        Vector(Add);
    357 808 v_mul_f64                  F64(F64, F64)        Vector(Mul);
    358 809 v_min_f64                  F64(F64, F64)        Vector(Min);
    779 779 v_min_u16                  U16(U16, U16)        Vector(Min);
    780 780 v_min_i16                  I16(I16, I16)        Vector(Min);
    359 810 v_max_f64                  F64(F64, F64)        Vector(Max);
    777 777 v_max_u16                  U16(U16, U16)        Vector(Max);
    778 778 v_max_i16                  I16(I16, I16)        Vector(Max);
    866 796 v_ldexp_f32                F32(F32, I32)        Vector(Ldexp);
    360 811 v_ldexp_f64                F64(F64, I32)        Vector(Ldexp);
    372 815 v_trig_preop_f64           F64(F64, U32)        Vector(TwoOverPi);
    361 812 v_mul_lo_u32               U32(U32, U32)        Vector(Mul);
    773 773 v_mul_lo_u16               U16(U16, U16)        Vector(Mul);
    362 813 v_mul_hi_u32               U32(U32, U32)        Vector(MulHigh);
    364 814 v_mul_hi_i32               I32(I32, I32)        Vector(MulHigh);
    767 828 v_lshlrev_b64              U64(U32, U64)        Reversed(ShiftLeft);
    768 829 v_lshrrev_b64              U64(U32, U64)        Reversed(ShiftRight);
    769 830 v_ashrrev_i64              I64(U32, I64)        Reversed(ShiftRight);
    788 824 v_lshlrev_b16              U16(U16, U16)        Reversed(ShiftLeft);
    775 825 v_lshrrev_b16              U16(U16, U16)        Reversed(ShiftRight);
    776 826 v_ashrrev_i16              I16(U16, I16)        Reversed(ShiftRight);
    771 771 v_add_nc_u16               U16(U16, U16)        Vector(Add);
    781 781 v_add_nc_i16               I16(I16, I16)        Vector(Add);
    895 806 v_add_nc_i32               I32(I32, I32)        Vector(Add);
    772 772 v_sub_nc_u16               U16(U16, U16)        Vector(Sub);
    782 782 v_sub_nc_i16               I16(I16, I16)        Vector(Sub);
    886 805 v_sub_nc_i32               I32(I32, I32)        Vector(Sub);
    783 768 v_add_co_u32               U32(U32, U32)        VectorCarry(Plus);
    784 769 v_sub_co_u32               U32(U32, U32)        VectorCarry(Minus);
    793 770 v_subrev_co_u32            U32(U32, U32)        VectorCarry(MinusReversed);
    376 576 v_xor3_b32                 U32(U32, U32, U32)   Vector(Xor3);
    837 581 v_xad_u32                  U32(U32, U32, U32)   Vector(XorAdd);
    838 582 v_lshl_add_u32             U32(U32, U32, U32)   Vector(ShiftAdd);
    839 583 v_add_lshl_u32             U32(U32, U32, U32)   Vector(AddShift);
    877 597 v_add3_u32                 U32(U32, U32, U32)   Vector(Add3);
    879 598 v_lshl_or_b32              U32(U32, U32, U32)   Vector(ShiftOr);
    881 599 v_and_or_b32               U32(U32, U32, U32)   Vector(AndOr);
    882 600 v_or3_b32                  U32(U32, U32, U32)   Vector(Or3);
      - 866 v_and_b16                  U16(U16, U16)        Vector(Logic(And));
      - 867 v_or_b16                   U16(U16, U16)        Vector(Logic(Or));
      - 868 v_xor_b16                  U16(U16, U16)        Vector(Logic(Xor));
      - 605 v_cndmask_b16              U16(U16, U16, Mask)  VectorSelect;
    868 798 v_bcnt_u32_b32             U32(U32, U32)        Vector(CountOnesAdd);
    869 799 v_mbcnt_lo_u32_b32         U32(U32, U32)        Vector(CountBelow(0));
    870 800 v_mbcnt_hi_u32_b32         U32(U32, U32)        Vector(CountBelow(1));
    864 864 v_readlane_b32             U32(U32, U32)        ReadLane;
    865 865 v_writelane_b32            U32(U32, U32)        WriteLane;
    887 603 v_permlane16_b32           U32(U32, U32, U32)   PermuteRows(false);
    888 604 v_permlanex16_b32          U32(U32, U32, U32)   PermuteRows(true);
    785 785 v_pack_b32_f16             U32(F16, F16)        Vector(Join(Low, Low));
    350 550 v_cvt_pk_u8_f32            U32(F32, U32, U32)   Vector(InsertByte);
    786 786 v_cvt_pknorm_i16_f16       U32(F16, F16)        Vector(PackNormalized(Ty::I16));
    787 787 v_cvt_pknorm_u16_f16       U32(F16, F16)        Vector(PackNormalized(Ty::U16));
    872 801 v_cvt_pknorm_i16_f32       U32(F32, F32)        Vector(PackNormalized(Ty::I16));
    873 802 v_cvt_pknorm_u16_f32       U32(F32, F32)        Vector(PackNormalized(Ty::U16));
    874 803 v_cvt_pk_u16_u32           U32(U32, U32)        Vector(PackConverted(Ty::U16));
    875 804 v_cvt_pk_i16_i32           U32(I32, I32)        Vector(PackConverted(Ty::I16));
      - 774 v_cvt_pk_i16_f32           U32(F32, F32)        Vector(PackConverted(Ty::I16));
      - 775 v_cvt_pk_u16_f32           U32(F32, F32)        Vector(PackConverted(Ty::U16));
      - 614 v_dot2_f16_f16             F16(U32, U32, F16)   Vector(Dot(Half));
      - 615 v_dot2_bf16_bf16           U16(U32, U32, U16)   Vector(Dot(BrainHalf));
    336 536 v_mullit_f32               F32(F32, F32, F32)   Vector(MulLighting);
};

pub(super) const VOP3P: &[Row] = rows! {
      0   0 v_pk_mad_i16               I16(I16, I16, I16)   Packed(Mad);
      9   9 v_pk_mad_u16               U16(U16, U16, U16)   Packed(Mad);
     14  14 v_pk_fma_f16               F16(F16, F16, F16)   Packed(Mad);
      1   1 v_pk_mul_lo_u16            U16(U16, U16)        Packed(Mul);
     16  16 v_pk_mul_f16               F16(F16, F16)        Packed(Mul);
      2   2 v_pk_add_i16               I16(I16, I16)        Packed(Add);
     10  10 v_pk_add_u16               U16(U16, U16)        Packed(Add);
     15  15 v_pk_add_f16               F16(F16, F16)        Packed(Add);
      3   3 v_pk_sub_i16               I16(I16, I16)        Packed(Sub);
     11  11 v_pk_sub_u16               U16(U16, U16)        Packed(Sub);
      7   7 v_pk_max_i16               I16(I16, I16)        Packed(Max);
     12  12 v_pk_max_u16               U16(U16, U16)        Packed(Max);
     18  18 v_pk_max_f16               F16(F16, F16)        Packed(Max);
      8   8 v_pk_min_i16               I16(I16, I16)        Packed(Min);
     13  13 v_pk_min_u16               U16(U16, U16)        Packed(Min);
     17  17 v_pk_min_f16               F16(F16, F16)        Packed(Min);
      4   4 v_pk_lshlrev_b16           U16(U16, U16)        PackedReversed(ShiftLeft);
      5   5 v_pk_lshrrev_b16           U16(U16, U16)        PackedReversed(ShiftRight);
      6   6 v_pk_ashrrev_i16           I16(U16, I16)        PackedReversed(ShiftRight);
     19  19 v_dot2_f32_f16             F32(U32, U32, F32)   Vector(Dot(Half));
      -  26 v_dot2_f32_bf16            F32(U32, U32, F32)   Vector(Dot(BrainHalf));
     20   - v_dot2_i32_i16             I32(U32, U32, I32)   Vector(Dot(Signed(16)));
     21   - v_dot2_u32_u16             U32(U32, U32, U32)   Vector(Dot(Unsigned(16)));
     22   - v_dot4_i32_i8              I32(U32, U32, I32)   Vector(Dot(Signed(8)));
      -  22 v_dot4_i32_iu8             I32(U32, U32, I32)   Vector(Dot(Either(8)));
     23  23 v_dot4_u32_u8              U32(U32, U32, U32)   Vector(Dot(Unsigned(8)));
     24   - v_dot8_i32_i4              I32(U32, U32, I32)   Vector(Dot(Signed(4)));
      -  24 v_dot8_i32_iu4             I32(U32, U32, I32)   Vector(Dot(Either(4)));
     25  25 v_dot8_u32_u4              U32(U32, U32, U32)   Vector(Dot(Unsigned(4)));
     32  32 v_fma_mix_f32              F32(F32, F32, F32)   Mixed(Whole);
     33  33 v_fma_mixlo_f16            F16(F32, F32, F32)   Mixed(Low);
     34  34 v_fma_mixhi_f16            F16(F32, F32, F32)   Mixed(High);
      -  64 v_wmma_f32_16x16x16_f16    F32(B256, B256, F32) Matrix(Half);
      -  65 v_wmma_f32_16x16x16_bf16   F32(B256, B256, F32) Matrix(BrainHalf);
      -  66 v_wmma_f16_16x16x16_f16    F16(B256, B256, F16) Matrix(Half);
      -  67 v_wmma_bf16_16x16x16_bf16  U16(B256, B256, U16) Matrix(BrainHalf);
      -  68 v_wmma_i32_16x16x16_iu8    I32(B128, B128, I32) Matrix(Either(8));
      -  69 v_wmma_i32_16x16x16_iu4    I32(U64, U64, I32)   Matrix(Either(4));
};

/// Either half of a dual-issue instruction.
pub(super) const VOPD: &[Row] = rows! {
      -   0 v_dual_fmac_f32            F32(F32, F32, F32)   Accumulate(Mad);
      -   1 v_dual_fmaak_f32           F32(F32, F32, F32)   FmaLiteral(2);
      -   2 v_dual_fmamk_f32           F32(F32, F32, F32)   FmaLiteral(1);
      -   3 v_dual_mul_f32             F32(F32, F32)        Vector(Mul);
      -   4 v_dual_add_f32             F32(F32, F32)        Vector(Add);
      -   5 v_dual_sub_f32             F32(F32, F32)        Vector(Sub);
      -   6 v_dual_subrev_f32          F32(F32, F32)        Reversed(Sub);
      -   7 v_dual_mul_dx9_zero_f32    F32(F32, F32)        Vector(MulLegacy);
      -   8 v_dual_mov_b32             U32(U32)             Vector(Move);
      -   9 v_dual_cndmask_b32         U32(U32, U32, Mask)  VectorSelect;
      -  10 v_dual_max_f32             F32(F32, F32)        Vector(Max);
      -  11 v_dual_min_f32             F32(F32, F32)        Vector(Min);
      -  12 v_dual_dot2acc_f32_f16     F32(U32, U32, F32)   Accumulate(Dot(Half));
      -  13 v_dual_dot2acc_f32_bf16    F32(U32, U32, F32)   Accumulate(Dot(BrainHalf));
      -  16 v_dual_add_nc_u32          U32(U32, U32)        Vector(Add);
      -  17 v_dual_lshlrev_b32         U32(U32, U32)        Reversed(ShiftLeft);
      -  18 v_dual_and_b32             U32(U32, U32)        Vector(Logic(And));
};

/// Comparisons are numbered in runs of consecutive conditions, and again for those that write EXEC.
pub(super) fn comparisons() -> Vec<Row> {
    const TO_EXEC: [u16; 2] = [16, 128];
    let runs = [
        ([200, 0], Ty::F16, 0..8),
        ([232, 8], Ty::F16, 8..16),
        ([0, 16], Ty::F32, 0..16),
        ([32, 32], Ty::F64, 0..16),
        ([137, 49], Ty::I16, 1..7),
        ([169, 57], Ty::U16, 1..7),
        ([128, 64], Ty::I32, 0..8),
        ([192, 72], Ty::U32, 0..8),
        ([160, 80], Ty::I64, 0..8),
        ([224, 88], Ty::U64, 0..8),
    ];
    let orders = runs.into_iter().flat_map(|(first, ty, conditions)| {
        (0..).zip(conditions).map(move |(step, condition)| {
            (
                first.map(|number| number + step),
                Test::Order(Condition(condition)),
                [ty, ty],
            )
        })
    });
    let classes = [
        ([143, 125], Test::Class, [Ty::F16, Ty::U16]),
        ([136, 126], Test::Class, [Ty::F32, Ty::U32]),
        ([168, 127], Test::Class, [Ty::F64, Ty::U32]),
    ];
    let mut rows = Vec::new();
    for (numbers, test, [left, right]) in orders.chain(classes) {
        for (name, writes, offsets) in [
            ("v_cmp", Writes::Destination, [0, 0]),
            ("v_cmpx", Writes::Exec, TO_EXEC),
        ] {
            rows.push(Row {
                numbers: std::array::from_fn(|family| Some(numbers[family] + offsets[family])),
                opcode: Opcode {
                    name,
                    op: Compare(test, writes),
                    dst: Ty::Mask,
                    src: [left, right, Ty::None],
                },
            });
        }
    }
    rows
}
