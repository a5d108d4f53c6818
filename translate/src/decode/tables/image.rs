//! The image opcodes that a compute kernel has a use for. The instruction says how many registers
//! of data it has, so only the first is listed.

use super::{Row, rows};
use crate::decode::image::{ImageOp::*, Level::*};
use crate::decode::opcode::{Atomic::*, Op::*};

pub(super) const IMAGE: &[Row] = rows! {
      0   0 image_load                 U32()                Image(Read(First));
      1   1 image_load_mip             U32()                Image(Read(Given));
      8   6 image_store                None(U32)            Image(Write(First));
      9   7 image_store_mip            None(U32)            Image(Write(Given));
     14  23 image_get_resinfo          U32()                Image(Size);
     32  27 image_sample               U32()                Image(Sample(First));
     34  28 image_sample_d             U32()                Image(Sample(Gradients));
    162  57 image_sample_d_g16         U32()                Image(Sample(HalfGradients));
     36  29 image_sample_l             U32()                Image(Sample(Given));
     39  31 image_sample_lz            U32()                Image(Sample(First));
     64  47 image_gather4              U32()                Image(Gather(First));
     68  48 image_gather4_l            U32()                Image(Gather(Given));
     71  50 image_gather4_lz           U32()                Image(Gather(First));
     15  10 image_atomic_swap          U32(U32)             Atomic(Exchange);
     16  11 image_atomic_cmpswap       U32(U32, U32)        Atomic(CompareExchange);
     17  12 image_atomic_add           U32(U32)             Atomic(Add);
     18  13 image_atomic_sub           U32(U32)             Atomic(Sub);
     20  14 image_atomic_smin          I32(I32)             Atomic(Min);
     21  15 image_atomic_umin          U32(U32)             Atomic(Min);
     22  16 image_atomic_smax          I32(I32)             Atomic(Max);
     23  17 image_atomic_umax          U32(U32)             Atomic(Max);
     24  18 image_atomic_and           U32(U32)             Atomic(And);
     25  19 image_atomic_or            U32(U32)             Atomic(Or);
     26  20 image_atomic_xor           U32(U32)             Atomic(Xor);
     27  21 image_atomic_inc           U32(U32)             Atomic(Increment);
     28  22 image_atomic_dec           U32(U32)             Atomic(Decrement);
     29   - image_atomic_fcmpswap      F32(F32, F32)        Atomic(CompareExchange);
     30   - image_atomic_fmin          F32(F32)             Atomic(Min);
     31   - image_atomic_fmax          F32(F32)             Atomic(Max);
};
