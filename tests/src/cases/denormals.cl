#pragma OPENCL FP_CONTRACT OFF
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

// Each work-item takes three operands and writes a row of results.
#define OPERANDS(T, N) \
    size_t i = get_global_id(0); \
    T a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2]; \
    out += N * i

#define OPERATIONS(NAME, T, OTHER) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 16); \
        int exponent; \
        *out++ = a + b; \
        *out++ = a - b; \
        *out++ = a * b; \
        *out++ = fma(a, b, c); \
        *out++ = a / b; \
        *out++ = sqrt(a); \
        *out++ = floor(a); \
        *out++ = ceil(a); \
        *out++ = rint(a); \
        *out++ = fmin(a, c); \
        *out++ = fmax(a, c); \
        *out++ = (a < c) + 2 * (a == c) + 4 * (a > 0) + 8 * !(a >= c); \
        *out++ = ldexp(a, (int)(i % 128) - 64); \
        *out++ = frexp(a, &exponent); \
        *out++ = exponent; \
        *out++ = (T)((OTHER)a * (OTHER)0.75); \
    }
OPERATIONS(operations32, float, double)
OPERATIONS(operations64, double, float)

// Long runs, in which a denormal appears and goes again, between lanes that exchange values.
#define CHAINS(NAME, T) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 3); \
        local T shared[64]; \
        shared[get_local_id(0)] = c; \
        barrier(CLK_LOCAL_MEM_FENCE); \
        T sum = shared[get_local_id(0) ^ 1], product = a, series = (T)0.25; \
        _Pragma("unroll 5") for (int round = 0; round < 10; round++) { \
            product = product * (round % 5 < 3 ? b : (T)0x1p20); \
            sum = fma(product, b, sum) - (product < sum ? product : c); \
            series = fma(series, a, (T)0.25); \
        } \
        out[0] = product, out[1] = sum, out[2] = series; \
    }
CHAINS(chains32, float)
CHAINS(chains64, double)

#define LIBRARY(NAME, T) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 5); \
        *out++ = log(a); \
        *out++ = cbrt(-a); \
        *out++ = rsqrt(a); \
        *out++ = sin(a); \
        *out++ = exp(b); \
    }
LIBRARY(library32, float)
LIBRARY(library64, double)

kernel void small_factors(global const float *in, global float *out) {
    in += 9 * get_global_id(0);
    float sum = in[8];
    for (int k = 0; k < 4; k++) sum = fma(in[k], in[k + 4], sum);
    out[get_global_id(0)] = sum;
}

kernel void exponentials(global const float *in, global float *out) {
    size_t i = get_global_id(0);
    vstore3((float3)(exp(in[i]), exp(-in[i]), exp10(in[i] / 2)), i, out);
}

#ifdef __AMDGCN__
#define ADD(POINTER, X) \
    __hip_atomic_fetch_add(POINTER, X, __ATOMIC_RELAXED, __OPENCL_MEMORY_SCOPE_DEVICE)
#define ATOMICS(NAME, T) \
    kernel void NAME(global const T *in, global T *out) { \
        OPERANDS(T, 4); \
        local T shared[64]; \
        local T *own = &shared[get_local_id(0)]; \
        out[0] = *own = a; \
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE); \
        out[1] = ADD(out, c); \
        out[2] = ADD(own, c); \
        barrier(CLK_LOCAL_MEM_FENCE); \
        out[3] = *own; \
    }
ATOMICS(atomics32, float)
ATOMICS(atomics64, double)
#endif
