//! Corrections to fetched headers, each made by inserting lines.

/// Lines that go before the one place where `file` has the text `before`.
#[derive(Debug)]
pub struct Mend {
    pub file: &'static str,
    pub before: &'static str,
    pub lines: &'static str,
}

pub const HIP_HEADERS: &[Mend] = &[
    // Clang 22 no longer defines these, and the headers need them. This file comes before any other.
    Mend {
        file: "include/hip/hip_version.h",
        before: "#define HIP_VERSION_MAJOR ",
        lines: "\
#if defined(__HIP__) && !defined(__AMDGCN_WAVEFRONT_SIZE)
#if defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
#define __AMDGCN_WAVEFRONT_SIZE__ 32
#else
#define __AMDGCN_WAVEFRONT_SIZE__ 64
#endif
#define __AMDGCN_WAVEFRONT_SIZE __AMDGCN_WAVEFRONT_SIZE__
#endif
",
    },
    // For a value below half the least denormal, the shifts that follow can exceed 63 bits.
    Mend {
        file: "include/hip/amd_detail/amd_hip_fp8.h",
        before: "  bool midpoint = ",
        lines: "  if (exponent_diff > wm + 1) return negative_zero_nan ? 0 : sign << 7;\n",
    },
    // It is included only outside hipRTC, whose built-in header does not have it either.
    Mend {
        file: "include/hip/amd_detail/amd_hip_fp8.h",
        before: "#if (defined(__gfx940__) ",
        lines: "#if defined(__HIPCC_RTC__)\n#include \"amd_hip_bf16.h\"\n#endif\n",
    },
];
