#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable

kernel void streams(global float4 *to, global const float4 *from, float scale, int count) {
    int i = get_global_id(0);
    if (i < count) to[i] += scale * from[i];
}

kernel void mathematics(global float *x, global double *y, global half *z) {
    int i = get_global_id(0);
    y[i] = sqrt(y[i]) / y[i + 1] + (int)y[i] + (uint)x[i];
    z[i] = z[i] * (half)log2(x[i]) + (half)native_sin(x[i]);
    x[i] = exp2(x[i]) / sqrt(x[i + 1]) + rsqrt(x[i]) + clz(i) / (int)x[i];
}

kernel void leaves_nested_loops(global const int *x, global int *sums, int n) {
    int sum = 0, i = get_global_id(0);
    for (int a = 0; a < x[i]; a++) {
        for (int b = 0; b < n; b++) {
            if (x[a + b] == i) goto done;
            if (x[b] < 0) break;
            if (x[a] == n) __builtin_trap();
            sum += x[a * b];
        }
    }
done:
    sums[i] = sum;
}

kernel void breaks_from_a_nested_loop(global const int *x, global int *sums, int n) {
    int sum = 0, i = get_global_id(0);
    for (int a = 0; a < x[i]; a++)
        for (int b = 0; b < n && x[a + b] != i; b++) sum += x[a * b];
    sums[i] = sum;
}

kernel void enters_a_loop_twice(global int *x, int n) {
    int i = get_global_id(0);
    if (n & 1) goto second;
first:
    x[i] += n;
    n = n / 2 - 1;
second:
    x[i + n] *= 3;
    if (--n > 0) goto first;
}

kernel void ends_before_a_barrier(global uchar *x, int n) {
    local uchar bytes[512];
    int t = get_local_id(0);
    if (t >= n) return;
    vstore4(vload4(0, x + 3 * t), 0, bytes + t + n);
    barrier(CLK_LOCAL_MEM_FENCE);
    vstore8(vload8(0, bytes + x[t]), t, x);
}

kernel void exchanges(global int *x) {
    int i = get_global_id(0);
    int other = __builtin_amdgcn_ds_bpermute(x[i], i) + __builtin_amdgcn_readlane(i, 19);
    if (other > 5) x[i] = __builtin_amdgcn_readfirstlane(x[i + 1]) + __builtin_amdgcn_ballot_w64(i & 4);
}

kernel void atomics(global uint *x, global long *y) {
    local uint count;
    local float total;
    atomic_max(&count, atomic_cmpxchg(x, x[1], 7));
    __builtin_amdgcn_ds_faddf(&total, x[get_global_id(0)], 0, 0, false);
    while (__builtin_amdgcn_atomic_inc32(x, count, __ATOMIC_SEQ_CST, "") < ((volatile global long *)y)[1]) {}
    atom_add(y, total + __builtin_readcyclecounter());
}

kernel void fills_memory(global short *x, int n) {
    local int shared[15000];
    short own[3000];
    for (int i = 0; i < n; i++) own[i] = shared[x[i]] = i;
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = own[x[1]] + shared[x[2]];
}

kernel void indexes_private_bytes(global uchar *x, int n) {
    uchar own[200];
    for (int i = 0; i < n; i++) own[i] = x[i];
    x[get_global_id(0)] = own[x[n]];
}

kernel void takes_many_arguments(global ulong16 *x, ulong16 a, ulong16 b, ulong16 c) {
    x[get_global_id(0)] = a * b + c + get_global_size(1);
}

// The address is an aligned base plus an odd constant.
kernel void stores_at_an_odd_offset(global uint *words) {
    local uint slots[300];
    uint id = get_local_id(0);
    vstore4(as_uchar4(words[id]), 0, (local uchar *)&slots[id & 255] + 1);
    barrier(CLK_LOCAL_MEM_FENCE);
    words[id] = slots[id ^ 1];
}

kernel void polls_shared_memory(global uint *words) {
    volatile local uint flag;
    flag = words[get_local_id(0)];
    while (!flag) {}
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&words[get_local_id(0) / 2], flag);
}
