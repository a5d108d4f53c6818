// Each work-item takes a pair of operands and writes a row of results.
#define OPERANDS(T, N) \
    T a = in[2 * get_global_id(0)], b = in[2 * get_global_id(0) + 1]; \
    out += N * get_global_id(0)

#define ARITHMETIC(NAME, U, S) \
    kernel void NAME(global const U *in, global U *out) { \
        OPERANDS(U, 16); \
        *out++ = a + b; \
        *out++ = a - b; \
        *out++ = a * b; \
        *out++ = mul_hi(a, b); \
        *out++ = mul_hi((S)a, (S)b); \
        *out++ = a << b; \
        *out++ = a >> b; \
        *out++ = (S)a >> b; \
        *out++ = rotate(a, b); \
        *out++ = clz(a); \
        *out++ = popcount(a ^ ~b); \
        *out++ = min((S)a, (S)b); \
        *out++ = max(a, b); \
        *out++ = add_sat(a, b); \
        *out++ = sub_sat((S)a, (S)b); \
        *out++ = bitselect(a, b, a + b); \
    }
ARITHMETIC(arithmetic32, uint, int)
ARITHMETIC(arithmetic64, ulong, long)

#define DIVISION(NAME, U, S) \
    kernel void NAME(global const U *in, global U *out) { \
        OPERANDS(U, 6); \
        *out++ = a / b; \
        *out++ = a % b; \
        *out++ = (S)a / (S)b; \
        *out++ = (S)a % (S)b; \
        *out++ = a / 7; \
        *out++ = (a & 0xffff) / (b & 0xfff | 1); \
    }
DIVISION(division32, uint, int)
DIVISION(division64, ulong, long)

// A uniform divisor takes the scalar unit's route.
kernel void uniform_division(global uint *out, uint a, uint b) {
    out[get_global_id(0)] = a / b + a % b + (uint)get_global_id(0) / b;
}

kernel void narrow(global const uint *in, global uint *out) {
    OPERANDS(uint, 8);
    *out++ = as_uint(as_uchar4(a) + as_uchar4(b));
    *out++ = as_uint(max(as_char4(a), as_char4(b)));
    *out++ = as_uint(as_ushort2(a) * as_ushort2(b));
    *out++ = as_uint(as_short2(a) >> as_short2(b));
    *out++ = as_uint(sub_sat(as_ushort2(a), as_ushort2(b)));
    *out++ = as_uint((uchar4)(as_uchar4(a).wx, as_uchar4(b).yz));
    *out++ = (char)(a >> 8) * (short)(b >> 16);
    *out++ = mad24(a & 0xffffff, b >> 8, a);
}

kernel void byte_swaps(global const ushort *in, global ushort *out) {
    OPERANDS(ushort, 1);
    *out = (ushort)(b >> 8 | b << 8) + a;
}
