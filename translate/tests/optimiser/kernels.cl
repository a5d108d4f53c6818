#define ID (__builtin_amdgcn_workgroup_id_x() * __builtin_amdgcn_workgroup_size_x() + __builtin_amdgcn_workitem_id_x())

kernel void guarded(int n, float a, global const float *x, global float *y) {
    int i = ID;
    if (i < n)
        y[i] = a * x[i] + y[i];
}

kernel void strided(long n, long step, global const double *x, global double *y) {
    for (long i = ID; i < n; i += step)
        y[i] += x[i];
}

kernel void escapes(int limit, global const float *c, global int *rounds) {
    float z = 0, own = c[ID];
    int round = 0;
    for (; round < limit && z < 4; round++)
        z = z * z + own;
    rounds[ID] = round;
}

kernel void chooses(global int *data, global const int *table, global int *out) {
    int x = data[ID];
    if (x > 0)
        x = table[x] * table[x + 9];
    else
        out[ID * 3] = x / table[ID + 1];
    data[ID] = x;
}

kernel void compares_uniform_floats(float a, float b, global int *out, global int *counts) {
    if (ID & 1) {
        if (a < b)
            out[ID] = 1;
        else
            counts[ID * 7]++;
    }
}

kernel void votes(global int *data) {
    if (__builtin_amdgcn_ballot_w32(data[ID] > 0))
        data[ID] = 7;
}

// The vote and the branch before it test the same mask.
kernel void votes_on_a_branch(global int *data, global int *out) {
    bool positive = data[ID] > 0;
    if (positive)
        out[ID * 2] += data[ID + 64];
    if (__builtin_amdgcn_ballot_w32(positive))
        data[ID] = 7;
}

// Each lane makes an integer of its own from the ballot, as a radix sort does.
kernel void matches(global uint *data) {
    uint own = data[ID];
    data[ID] = (__builtin_amdgcn_ballot_w32(own & 1) ^ own) & data[ID + 64] ? 5 : 9;
}

// One wave, so the compiler drops the barrier.
kernel __attribute__((reqd_work_group_size(32, 1, 1))) void reverses(global int *data) {
    local int shared[32];
    int t = __builtin_amdgcn_workitem_id_x();
    shared[t] = data[ID];
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
    data[ID] = shared[31 - t];
}

kernel void tags_a_pointer(volatile global ulong *slot, ulong tag) {
    local int word;
    *slot = (ulong)(generic int *)&word | 0xab00000000000000;
    *(generic int *)(*slot ^ tag) = 7;
}

kernel void chases(global ulong *pointers) { *(int *)pointers[ID] += 1; }

#define ADD(pointer, x) __opencl_atomic_fetch_add(pointer, x, __ATOMIC_RELAXED, __OPENCL_MEMORY_SCOPE_DEVICE)
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

kernel void scatters(global const int *at, global float *x, global atomic_float *f, global atomic_double *d) {
    x[ID] = ADD(&f[at[ID]], x[ID]);
    ADD(&d[at[ID]], (double)ID);
}

kernel void adds_by_swapping(global const int *at, volatile global int *sums) {
    volatile global int *sum = &sums[at[ID]];
    int old;
    do old = *sum;
    while (__sync_val_compare_and_swap(sum, old, as_int(as_float(old) + 1.5f)) != old);
}

kernel void counts_its_swaps(global int *at, global int *sums) {
    global int *sum = &sums[at[ID]];
    int old, seen = *sum, tries = 0;
    do seen = __sync_val_compare_and_swap(sum, old = seen, as_int(as_float(seen) + 1.5f)), tries++;
    while (seen != old);
    at[ID] = tries;
}

kernel void totals(int n, global const int *x, global atomic_int *counts) {
    int own = 0;
    for (int i = ID; i < n; i += 1024) own += x[i];
    if (own > 3) ADD(&counts[0], n);
    ADD(&counts[1], own);
}

kernel void counts_in_a_float(int n, global const int *x, global atomic_float *count) {
    int own = 0;
    for (int i = ID; i < n; i += 1024) own += x[i];
    if (own > 3) ADD(count, 1.0f);
}

kernel void reduces(int n, global const float *x, global atomic_float *sum) {
    local float partial[64];
    int t = __builtin_amdgcn_workitem_id_x();
    float own = 0;
    for (int i = ID; i < n; i += 1024) own += x[i];
    partial[t] = own;
    for (int step = 32; step; step /= 2) {
        __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier();
        if (t < step) partial[t] += partial[t + step];
    }
    if (t == 0) ADD(sum, partial[0]);
}

#define COLUMN (int)(__builtin_amdgcn_workgroup_id_x() * 16 + __builtin_amdgcn_workitem_id_x())
#define ROW (int)(__builtin_amdgcn_workgroup_id_y() * 16 + __builtin_amdgcn_workitem_id_y())

kernel void blurs(int n, global const float *in, global float *out) {
    if (COLUMN < n) out[ROW * n + COLUMN] = in[ROW * n + COLUMN] + in[ROW * n + __builtin_elementwise_max(COLUMN - 1, 0)];
}

kernel void transposes(int n, global const float *in, global float *out) {
    out[COLUMN * n + ROW] = in[ROW * n + COLUMN];
}

kernel void scales_columns(int n, global float *x) { x[COLUMN * n + ROW] *= 2; }

kernel void skips_groups(int n, global float *out) {
    if (__builtin_amdgcn_workgroup_id_x() & 1) out[ROW * n + COLUMN] = 1;
}

void raise(int **total, char *by) { **total += *by; }

kernel void lends(global int *data) {
    int total = 0, *lent = &total;
    for (char by = 0; by < data[ID]; by++)
        raise(&lent, &by);
    data[ID] = total;
}

// In a kernel, the compiler would move the variables to shared memory.
__attribute__((noinline)) int doubled(int x) {
    int total = x, *volatile lent = &total;
    *lent += x;
    return total;
}

kernel void captures(global int *data) { data[ID] = doubled(data[ID]); }

#define SYNC() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"), __builtin_amdgcn_s_barrier()

// A tree, and then a swap of each thread's own pair. Only the last store can reach what others read.
kernel void overwrites(int distance, global float *data) {
    local float cells[512];
    uint t = __builtin_amdgcn_workitem_id_x();
    cells[t] = data[t];
#pragma unroll
    for (uint step = 128; step; step /= 2) {
        SYNC();
        if (t < step) cells[t] += cells[t + step];
    }
    SYNC();
    float low = cells[t], high = cells[t + distance];
    cells[t] = high, cells[t + distance] = low;
    SYNC();
    cells[t] = cells[distance];
    SYNC();
    data[t] = cells[t ^ 1];
}

kernel void indexes(global int *data) {
    int counts[4] = {0, 0, 0, 0}, last = data[ID];
    if (last)
        counts[last & 3]++;
    data[ID] = counts[1];
}

#define TREE(name, limit)                                                                          \
    kernel void name(int width, global float *x) {                                                 \
        local float partial[512];                                                                  \
        int t = __builtin_amdgcn_workitem_id_x();                                                  \
        partial[t] = x[t];                                                                         \
        for (uint step = width; step; step /= 2) {                                                 \
            SYNC();                                                                                \
            if (t < limit) partial[t] += partial[t + step];                                        \
        }                                                                                          \
        x[t] = partial[t];                                                                         \
    }
TREE(halves, step)
TREE(halves_that_overlap, 2 * step)
