__attribute__((reqd_work_group_size(16, 4, 1), work_group_size_hint(16, 4, 1), vec_type_hint(float4)))
kernel void described(global const float *restrict in, local float *spare, int count, global float *out) {
    local float tile[300];
    float own[100];
    uint id = get_local_id(1) * 16 + get_local_id(0);
    for (int i = 0; i < count; i++) own[i] = tile[id + i] = spare[i] = in[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[id] = own[id] + tile[count] + spare[id];
}
