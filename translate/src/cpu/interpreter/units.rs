//! The kinds of vector unit. The compiler vectorises loops over lanes for each; this is what it
//! cannot do by itself.

use std::arch::x86_64::*;
use std::mem::transmute;

use half::f16;

use super::registers::{Instructions, Word};
use super::{Done, Workgroup};
use crate::cpu::bytecode::{BANK_LANES, Operation, Register};

/// Runs one step. The processor must have the instructions of its unit.
pub(super) type Handler = unsafe fn(&Workgroup, &Operation, &[Register]) -> Done;

pub(super) trait Operate: Fn(&Workgroup, &Operation, Instructions) -> Done + Copy {}

impl<F: Fn(&Workgroup, &Operation, Instructions) -> Done + Copy> Operate for F {}

/// A type that is only named where the processor has its instructions.
pub(super) trait Unit {
    /// `operate`, which captures nothing, inlined into a function that may use the instructions.
    fn handler(operate: impl Operate) -> Handler;

    /// A bit for each lane of a `Bool`.
    #[inline(always)]
    fn ballot(mask: &Word) -> u32 {
        let mut bits = 0;
        for (index, &part) in mask.as_chunks::<4>().0.iter().enumerate() {
            // SAFETY: every x86-64 has it, and both types are 16 plain bytes.
            bits |= unsafe { _mm_movemask_ps(transmute::<[u32; 4], __m128>(part)) } << (4 * index);
        }
        bits as u32
    }

    /// Each lane reads the one that it names, modulo 64.
    #[inline(always)]
    fn permute(table: [&Word; 2], lanes: &Word) -> Word {
        let both = [**table[0], **table[1]];
        Word::from_fn(|lane| both.as_flattened()[lanes[lane] as usize % (2 * BANK_LANES)])
    }

    /// The half in each lane's low bits, as a single.
    #[inline(always)]
    fn widen_halves(halves: &Word) -> Word {
        Word::from_fn(|lane| f16::from_bits(halves[lane] as u16).to_f32().to_bits())
    }

    #[inline(always)]
    fn round_to_halves(singles: &Word) -> Word {
        Word::from_fn(|lane| {
            f16::from_f32(f32::from_bits(singles[lane]))
                .to_bits()
                .into()
        })
    }

    /// What [`inverse_root`](crate::cpu::elementary::inverse_root) refines, if there is that.
    #[inline(always)]
    fn estimate_inverse_root(_: &Word) -> Option<Word> {
        None
    }
}

pub(super) struct Portable;
pub(super) struct Avx2;
pub(super) struct Avx512;

/// Applies an instruction to each of the host's registers, of `N` lanes, that a word fills.
#[inline(always)]
fn by_parts<const N: usize>(word: &Word, operate: impl Fn([u32; N]) -> [u32; N]) -> Word {
    let mut result = Word::ZERO;
    for part in 0..BANK_LANES / N {
        result.as_chunks_mut().0[part] = operate(word.as_chunks().0[part]);
    }
    result
}

/// `by_parts`, for intrinsics.
macro_rules! with_intrinsics {
    ($word:expr, $lanes:literal, |$part:ident: $from:ty| -> $to:ty $result:block) => {
        by_parts(
            $word,
            // SAFETY: the unit has the instructions, and the types are plain bytes of one size.
            #[inline(always)]
            |part| unsafe {
                let $part = transmute::<[u32; $lanes], $from>(part);
                transmute::<$to, [u32; $lanes]>($result)
            },
        )
    };
}

macro_rules! handler {
    ($features:literal) => {
        #[inline(always)]
        fn handler(operate: impl Operate) -> Handler {
            #[target_feature(enable = $features)]
            fn enabled<F: Operate>(
                group: &Workgroup,
                what: &Operation,
                registers: &[Register],
            ) -> Done {
                const { assert!(size_of::<F>() == 0) };
                // SAFETY: `handler` was given one, and it has no bytes.
                let operate: F = unsafe { std::mem::zeroed() };
                let banks = &group.banks[..1 + usize::from(group.is_wide)];
                operate(group, what, Instructions { banks, registers })
            }
            fn of<F: Operate>(_: F) -> Handler {
                enabled::<F>
            }
            of(operate)
        }
    };
}

impl Unit for Portable {
    handler!("sse2");
}

impl Unit for Avx2 {
    handler!("avx2,fma,f16c");

    #[inline(always)]
    fn widen_halves(halves: &Word) -> Word {
        with_intrinsics!(halves, 8, |part: __m256i| -> __m256 {
            let low = _mm256_and_si256(part, _mm256_set1_epi32(0xffff));
            let upper = _mm256_extracti128_si256::<1>(low);
            _mm256_cvtph_ps(_mm_packus_epi32(_mm256_castsi256_si128(low), upper))
        })
    }

    #[inline(always)]
    fn round_to_halves(singles: &Word) -> Word {
        with_intrinsics!(singles, 8, |part: __m256| -> __m256i {
            _mm256_cvtepu16_epi32(_mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(part))
        })
    }
}

impl Unit for Avx512 {
    handler!("avx512f,avx512bw,avx512dq,avx512vl");

    #[inline(always)]
    fn ballot(mask: &Word) -> u32 {
        // SAFETY: the unit has the instruction, and both types are 128 plain bytes.
        unsafe {
            let [low, high] = transmute::<Word, [__m512i; 2]>(*mask);
            u32::from(_mm512_movepi32_mask(low)) | u32::from(_mm512_movepi32_mask(high)) << 16
        }
    }

    #[inline(always)]
    fn permute(table: [&Word; 2], lanes: &Word) -> Word {
        with_intrinsics!(lanes, 16, |part: __m512i| -> __m512i {
            let [a, b, c, d] = transmute::<[Word; 2], [__m512i; 4]>([*table[0], *table[1]]);
            let is_high = _mm512_test_epi32_mask(part, _mm512_set1_epi32(BANK_LANES as i32));
            let low = _mm512_permutex2var_epi32(a, part, b);
            _mm512_mask_blend_epi32(is_high, low, _mm512_permutex2var_epi32(c, part, d))
        })
    }

    #[inline(always)]
    fn widen_halves(halves: &Word) -> Word {
        with_intrinsics!(halves, 16, |part: __m512i| -> __m512 {
            _mm512_cvtph_ps(_mm512_cvtepi32_epi16(part))
        })
    }

    #[inline(always)]
    fn round_to_halves(singles: &Word) -> Word {
        with_intrinsics!(singles, 16, |part: __m512| -> __m512i {
            _mm512_cvtepu16_epi32(_mm512_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(part))
        })
    }

    #[inline(always)]
    fn estimate_inverse_root(singles: &Word) -> Option<Word> {
        Some(with_intrinsics!(singles, 16, |part: __m512| -> __m512 {
            _mm512_rsqrt14_ps(part)
        }))
    }
}
