#pragma OPENCL FP_CONTRACT OFF

kernel void flushing(global const float *in, global float *out) {
    size_t i = get_global_id(0);
    float a = in[3 * i], b = in[3 * i + 1], c = in[3 * i + 2];
    out += 13 * i;
    *out++ = a + b;
    *out++ = a * b;
    *out++ = fma(a, b, c);
    *out++ = a < b;
    *out++ = a / b;
    *out++ = fmin(a, c);
    *out++ = fmax(a, c);
    *out++ = floor(a);
    *out++ = sqrt(a);
    *out++ = ldexp(a, (int)(i % 64) - 32);
    *out++ = (float)((double)a * (double)b + (double)c);
    *out++ = __builtin_canonicalizef(a);
    *out++ = c + 0.0f;
}
