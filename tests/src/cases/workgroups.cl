#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#pragma OPENCL EXTENSION cl_khr_int64_extended_atomics : enable

#define ID get_global_id(0)
#define LOCAL_ID ((uint)get_local_id(0))
#define SIZE ((uint)get_local_size(0))

kernel void reduction(global const uint *in, global uint *out, local uint *sums) {
    sums[LOCAL_ID] = in[ID];
    for (uint half_size = SIZE / 2; half_size; half_size /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (LOCAL_ID < half_size) sums[LOCAL_ID] += sums[LOCAL_ID + half_size];
    }
    if (LOCAL_ID == 0) out[get_group_id(0)] = sums[0];
}

kernel void tiled_product(global const float *a, global const float *b, global float *c, uint n) {
    local float tile_a[16][16], tile_b[16][17];
    uint x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (uint tile = 0; tile < n; tile += 16) {
        tile_a[y][x] = a[row * n + tile + x];
        tile_b[y][x] = b[(tile + y) * n + column];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (uint k = 0; k < 16; k++) sum += tile_a[y][k] * tile_b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    c[row * n + column] = sum;
}

// Each lane's store is in a row of its own, under its own bit of the mask.
__attribute__((reqd_work_group_size(32, 32, 1)))
kernel void partial_tile(global const uint *in, global uint *out, uint width, uint stride) {
    local uint tile[32][32];
    uint x = get_local_id(0), y = get_local_id(1);
    if (x < width && y < 32 * stride) tile[x][y] = in[y * 32 + x * stride];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (y < width) out[y * 32 + x] = tile[y][x];
}

// One wave, so the compiler drops the barriers and relies on lockstep. Reading backwards gives
// a negative address register plus an offset.
__attribute__((reqd_work_group_size(32, 1, 1)))
kernel void one_wave(global const uint *in, global uint *out) {
    local uint values[32];
    uint x = in[ID];
    for (uint round = 0; round < 3; round++) {
        values[LOCAL_ID] = x;
        barrier(CLK_LOCAL_MEM_FENCE);
        x = values[31 - LOCAL_ID] * 3 + values[(LOCAL_ID + 9) % 32];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    out[ID] = x;
}

// Waves that have ended no longer count at the barrier.
kernel void early_exit(global const uint *in, global uint *out, uint n) {
    local uint values[256];
    if (LOCAL_ID >= n) return;
    values[LOCAL_ID] = in[ID];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[get_group_id(0) * n + LOCAL_ID] = values[n - 1 - LOCAL_ID];
}

kernel void mixed_widths(global const uint *in, global uint *out, local uchar *bytes, local ulong *wide) {
    local ushort shorts[100];
    bytes[LOCAL_ID] = in[ID];
    shorts[LOCAL_ID] = in[ID] >> 8;
    wide[LOCAL_ID] = (ulong)in[ID] << 20;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint other = in[ID] % 96;
    out[ID] = as_uint(vload4(0, bytes + other)) ^ shorts[other] ^ (uint)(wide[other] >> 21);
}

kernel void large_local(global const uint *in, global uint *out) {
    local uint values[15 * 1024];
    for (uint row = 0; row < 60; row++) values[row * 256 + LOCAL_ID] = in[ID] ^ row;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = values[in[ID] % (15 * 1024)];
}

kernel void global_exchange(global uint *values, global uint *out) {
    values[ID] += 1;
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[ID] = values[ID - LOCAL_ID + (LOCAL_ID + 77) % SIZE];
}

kernel void histogram(global const uint *in, global uint *out) {
    local uint bins[16];
    if (LOCAL_ID < 16) bins[LOCAL_ID] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(&bins[in[ID] & 15]);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (LOCAL_ID < 16) atomic_add(&out[LOCAL_ID], bins[LOCAL_ID]);
}

#define ATOMICS(NAME, U, S, ATOMIC) \
    kernel void NAME(global const U *in, global U *cells) { \
        U x = in[ID], seen = cells[7], assumed; \
        ATOMIC##_add(&cells[0], x); \
        ATOMIC##_sub(&cells[1], x); \
        ATOMIC##_max(&cells[2], x); \
        ATOMIC##_min((global S *)&cells[3], (S)x); \
        ATOMIC##_xor(&cells[4], x); \
        ATOMIC##_or(&cells[5], x & x >> 1 & 0x0f0f); \
        ATOMIC##_add(&cells[6], ATOMIC##_xchg(&cells[8], x)); \
        do seen = ATOMIC##_cmpxchg(&cells[7], assumed = seen, seen * (x | 1)); \
        while (seen != assumed); \
    }
ATOMICS(atomics32, uint, int, atomic)
ATOMICS(atomics64, ulong, long, atom)

// A wait that has failed must not hold a GPU for good.
#define PATIENCE (1 << 24)

// Each workgroup spins until the one before has published its total, as a look-back scan does.
kernel void look_back(global const uint *in, global atomic_uint *totals) {
    if (LOCAL_ID) return;
    uint group = get_group_id(0), before = 0;
    for (uint tries = 0; group && !before && tries < PATIENCE; tries++)
        before = atomic_load_explicit(&totals[group - 1], memory_order_relaxed, memory_scope_device);
    atomic_store_explicit(&totals[group], before + in[group], memory_order_relaxed, memory_scope_device);
}

// As in a look-back, a flag and a value go in one word, and no reader may see one without the other.
kernel void whole_pairs(global atomic_ulong *pair, global uint *torn, uint rounds) {
    if (LOCAL_ID) return;
    uint count = 0;
    for (uint round = 0; round < rounds; round++) {
        uint flag = round * 4 + get_group_id(0);
        atomic_store_explicit(pair, as_ulong((uint2)(flag, as_uint((float)flag))), memory_order_relaxed, memory_scope_device);
        uint2 seen = as_uint2(atomic_load_explicit(pair + (rounds >> 31), memory_order_relaxed, memory_scope_device));
        count += (float)seen.x != as_float(seen.y);
    }
    torn[get_group_id(0)] = count;
}

// The first wave spins until the last wave of its own workgroup has written.
kernel void wave_handoff(global const uint *in, global uint *out) {
    local atomic_uint mailbox;
    if (LOCAL_ID == 0) atomic_init(&mailbox, 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint x = in[ID];
    if (LOCAL_ID == SIZE - 1) atomic_store_explicit(&mailbox, x | 1, memory_order_release, memory_scope_work_group);
    if (LOCAL_ID == 0)
        for (uint tries = 0; !(x = atomic_load_explicit(&mailbox, memory_order_acquire, memory_scope_work_group)); tries++)
            if (tries == PATIENCE) break;
    out[ID] = x;
}

// The first wave waits at one cell after another, which the last wave fills.
kernel void wave_queue(global const uint *in, global uint *out) {
    local atomic_uint cells[64];
    if (LOCAL_ID < 64) atomic_init(&cells[LOCAL_ID], 0);
    barrier(CLK_LOCAL_MEM_FENCE);
    uint sum = 0;
    if (LOCAL_ID >= SIZE - 64)
        atomic_store_explicit(&cells[SIZE - 1 - LOCAL_ID], in[ID] | 1, memory_order_relaxed, memory_scope_work_group);
    // Bounded, so that a device which fails this does not hang.
    for (uint next = 0, tries = 0; LOCAL_ID == 0 && next < 64 && tries < 1 << 24; tries++) {
        uint cell = atomic_load_explicit(&cells[next], memory_order_relaxed, memory_scope_work_group);
        sum += cell;
        next += cell != 0;
    }
    out[ID] = sum;
}

// Each store races with other waves' loads just before it, which come first if the waves advance together.
kernel void read_then_overwrite(global const uint *in, global uint *out) {
    volatile local uint pivot, ring[256];
    ring[LOCAL_ID] = in[ID];
    if (LOCAL_ID == 100) pivot = in[ID];
    barrier(CLK_LOCAL_MEM_FENCE);
    uint seen = pivot;
    if (LOCAL_ID == 100) pivot = seen + 1;
    for (uint round = 0; round < 3; round++) {
        barrier(CLK_LOCAL_MEM_FENCE);
        ring[LOCAL_ID] = ring[(LOCAL_ID + 255) % 256];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    out[ID] = ring[LOCAL_ID] + seen + pivot;
}

// SPIR-V has no form for the assembly.
#ifdef __AMDGCN__
// Writes two words at `at`, wherever that is, and shows them and both ends of the `size` bytes of `all`.
static void out_of_range(uint at, global uint4 *out, global uint *ends, local uint *all, uint size) {
    for (uint word = LOCAL_ID; word < size / 4; word += SIZE) all[word] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    uint old, byte;
    uint2 pair;
    __asm__ volatile("ds_write2_b32 %3, %4, %5 offset1:1\n ds_write_b8 %3, %6 offset:4\n ds_add_rtn_u32 %0, %3, %4\n"
        "ds_sub_u32 %3, %7\n ds_read2_b32 %1, %3 offset1:1\n ds_read_u8 %2, %3\n s_waitcnt lgkmcnt(0)"
        : "=&v"(old), "=&v"(pair), "=&v"(byte) : "v"(at), "v"(0x105), "v"(0x206), "v"(7), "v"(0x100) : "memory");
    barrier(CLK_LOCAL_MEM_FENCE);
    out[LOCAL_ID] = (uint4)(old, pair, byte);
    ends[LOCAL_ID] = all[LOCAL_ID];
    ends[SIZE + LOCAL_ID] = all[size / 4 - SIZE + LOCAL_ID];
}

kernel void out_of_range_linear(constant uint *in, global uint4 *out, global uint *ends, local uint *all, uint size) {
    out_of_range(in[0] + 8 * LOCAL_ID, out, ends, all, size);
}

kernel void out_of_range_scattered(constant uint *in, global uint4 *out, global uint *ends, local uint *all, uint size) {
    out_of_range(in[LOCAL_ID], out, ends, all, size);
}
#endif
