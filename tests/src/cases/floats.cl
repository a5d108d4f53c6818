#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL FP_CONTRACT OFF

// Each work-item takes a pair of operands and writes a row of results.
#define OPERANDS(T, N) \
    T a = in[2 * get_global_id(0)], b = in[2 * get_global_id(0) + 1]; \
    out += N * get_global_id(0)

#define EXACT(NAME, T) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 13); \
        *out++ = a + b; \
        *out++ = a * b; \
        *out++ = a * b - a; \
        *out++ = fma(a, b, -a); \
        *out++ = fma((T)1.1, (T)1.7, b); \
        *out++ = a / b; \
        *out++ = sqrt(a); \
        *out++ = floor(a); \
        *out++ = rint(a); \
        *out++ = trunc(b); \
        *out++ = copysign(a, b); \
        *out++ = ldexp(a, 3); \
        *out++ = (a < b) + 2 * (a != b) + 4 * !(a >= b) + 8 * !!isinf(a); \
    }
EXACT(exact32, float)
EXACT(exact64, double)

kernel void extremes(global const float *in, global float *out) {
    OPERANDS(float, 4);
    *out++ = fmin(a, b);
    *out++ = fmax(a, b);
    *out++ = fmax((double)a, (double)b * 2) / 2;
    *out++ = fmin(fmax(a, 0.0f), 1.0f);
}

#define NEAR_TIES(NAME, T) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 4); \
        *out++ = a / b; \
        *out++ = 1 / b; \
        *out++ = sqrt(a); \
        *out++ = sqrt(b); \
    }
NEAR_TIES(near_ties32, float)
NEAR_TIES(near_ties64, double)

kernel void to_integers(global const float *in, global long *out) {
    OPERANDS(float, 9);
    *out++ = convert_int_sat(a);
    *out++ = convert_uint_sat(a);
    *out++ = convert_int_sat_rte(a);
    *out++ = convert_int_sat_rtn(a);
    *out++ = convert_uchar_sat_rte(a);
    *out++ = convert_long_sat(a);
    *out++ = convert_int_sat((double)a * 1.5);
    int with_sign;
    uint without;
#ifdef __AMDGCN__
    __asm__("v_cvt_i32_f32 %0, %2\nv_cvt_u32_f32 %1, %2" : "=&v"(with_sign), "=v"(without) : "v"(b));
#else
    with_sign = convert_int_sat(b);
    without = convert_uint_sat(b);
#endif
    *out++ = with_sign;
    *out++ = without;
}

kernel void from_integers(global const long *in, global float *out) {
    OPERANDS(long, 7);
    *out++ = (int)a;
    *out++ = (uint)a;
    *out++ = b;
    *out++ = (ulong)b;
    *out++ = (double)a;
    *out++ = convert_float_rtp((int)a);
    *out++ = convert_float_rtn((int)a);
}

#ifdef __AMDGCN__
// The math library changes the MODE register for directed rounding.
kernel void rounding_modes(global const float *in, global float *out) {
    OPERANDS(float, 4);
    __asm__ volatile("s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 1\n"
                     "v_add_f32 %0, %3, %4\n"
                     "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 2\n"
                     "v_add_f32 %1, %3, %4\n"
                     "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 3\n"
                     "v_mul_f32 %2, %3, %4\n"
                     "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 2), 0"
                     : "=&v"(out[0]), "=&v"(out[1]), "=&v"(out[2])
                     : "v"(a), "v"(b));
    out[3] = a + b;
}
#endif

kernel void halves(global const half *in, global half *out) {
    OPERANDS(half, 10);
    *out++ = a + b;
    *out++ = a * b;
    vstore2((half2)(a, b) - (half2)(b, 2.0h), 0, out);
    vstore_half((float)a * (float)b * 3.0f + 1.0f, 2, out);
    out[3] = fma(a, b, a);
    out[4] = a * b - a;
    out[5] = (float)(half)((float)a * 1.1f) - (float)a;
    vstore2(fma((half2)(a, b), (half2)(b, a + b), -(half2)(a, b)), 3, out);
}

kernel void half_conversions(global const float *in, global float *out) {
    OPERANDS(float, 2);
    *out++ = (half)a;
    *out++ = as_half((ushort)b);
}

#define LIBRARY(NAME, T) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 8); \
        *out++ = sin(a); \
        *out++ = cos(a * 1048576); \
        *out++ = exp(b); \
        *out++ = log(fabs(a)); \
        *out++ = pow(fabs(a), b); \
        *out++ = tanh(b); \
        *out++ = atan2(a, b); \
        *out++ = cbrt(a); \
    }
LIBRARY(library32, float)
LIBRARY(library64, double)

kernel void quick_sines(global const float *in, global float *out) {
    OPERANDS(float, 2);
    *out++ = half_sin(a);
    *out++ = half_cos(M_PI_2_F + b);
}
