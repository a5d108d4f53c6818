//! The image opcodes that a compute kernel has a use for. The instruction says how many registers
//! of data it has, so only the first is listed.

use super::{Opcode, opcodes};
use crate::isa::operation::{Atomic::*, Element::*, Op::*};
use crate::isa::operation::{ImageOp::*, Level::*};

pub(super) const IMAGE: &[Opcode] = opcodes! {
    image_load                 U32()                Image(Read(First));
    image_load_mip             U32()                Image(Read(Given));
    image_store                None(U32)            Image(Write(First));
    image_store_mip            None(U32)            Image(Write(Given));
    image_get_resinfo          U32()                Image(Size);
    image_sample               U32()                Image(Sample(First));
    image_sample_d             U32()                Image(Sample(Gradients));
    image_sample_d_g16         U32()                Image(Sample(HalfGradients));
    image_sample_l             U32()                Image(Sample(Given));
    image_sample_lz            U32()                Image(Sample(First));
    image_gather4              U32()                Image(Gather(First));
    image_gather4_l            U32()                Image(Gather(Given));
    image_gather4_lz           U32()                Image(Gather(First));
    image_atomic_swap          U32(U32)             Atomic(Exchange);
    image_atomic_cmpswap       U32(U32, U32)        Atomic(CompareExchange);
    image_atomic_add           U32(U32)             Atomic(Add);
    image_atomic_sub           U32(U32)             Atomic(Sub);
    image_atomic_smin          I32(I32)             Atomic(Min);
    image_atomic_umin          U32(U32)             Atomic(Min);
    image_atomic_smax          I32(I32)             Atomic(Max);
    image_atomic_umax          U32(U32)             Atomic(Max);
    image_atomic_and           U32(U32)             Atomic(And);
    image_atomic_or            U32(U32)             Atomic(Or);
    image_atomic_xor           U32(U32)             Atomic(Xor);
    image_atomic_inc           U32(U32)             Atomic(Increment);
    image_atomic_dec           U32(U32)             Atomic(Decrement);
    image_atomic_fcmpswap      F32(F32, F32)        Atomic(CompareExchange);
    image_atomic_fmin          F32(F32)             Atomic(Min);
    image_atomic_fmax          F32(F32)             Atomic(Max);

    // RDNA 4.
    image_atomic_add_flt       F32(F32)             Atomic(Add);
    image_atomic_pk_add_f16    U32(U32)             Atomic(AddPacked(Half));
    image_atomic_pk_add_bf16   U32(U32)             Atomic(AddPacked(BFloat16));
};
