kernel void flushing(global const float2 *in, global float4 *out) {
    float a = in[get_global_id(0)].x, b = in[get_global_id(0)].y;
    out[get_global_id(0)] = (float4)(a + b, a * b, fma(a, b, b), a < b);
}
