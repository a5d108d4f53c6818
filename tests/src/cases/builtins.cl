#pragma OPENCL EXTENSION cl_khr_fp16 : enable

kernel void saturation(global const float *in, global long *out) {
    float a = in[get_global_id(0)];
    out += get_global_id(0) * 6;
    *out++ = convert_char_sat(a);
    *out++ = convert_short3_sat_rte((float3)(0, 1, a)).z;
    *out++ = convert_int16_sat_rtp((float16)a).sb;
    *out++ = convert_long2_sat_rtn((float2)(a, 2)).x;
    *out++ = convert_char4_sat_rtz((half4)(half)a).y;
    *out++ = convert_int_sat_rte((half)a);
}

kernel void arctangent(global const float *in, global float *out) {
    float a = in[get_global_id(0)];
    out += get_global_id(0) * 2;
    *out++ = atan(a);
    *out++ = atan((float3)(1, -a, 2)).y;
}

kernel void half_arctangent(global const half *in, global half *out) {
    half2 a = vload2(get_global_id(0), in);
    out += get_global_id(0) * 3;
    *out++ = atan2(a.x, a.y);
    vstore2(atan2(a, a.yx), 0, out);
}

kernel void three_halves(global const float *in, global ushort *out) {
    float a = in[get_global_id(0)];
    out += get_global_id(0) * 8;
    volatile ushort tight[7] __attribute__((aligned(8))) = {0};
    vstorea_half3((float3)(1, 2, a), 1, (private half *)tight);
    for (int i = 0; i < 8; i++)
        out[i] = i < 4 ? tight[3 + i] : 7;
    vstorea_half3_rte((float3)(a, 1, 2), 1, (global half *)out);
}
