// Kernels whose results follow from a wave's lanes running in lockstep, and its waves side by side.

#define ID ((uint)get_global_id(0))
#define LOCAL_ID ((uint)get_local_id(0))
#define SIZE ((uint)get_local_size(0))
// So that a device which fails a case does not hang.
#define PATIENCE (1 << 24)

// The loop makes it worth running the lanes apart.
static uint slowly(uint x) {
    for (uint round = x % 8; round; round--) x = 3 * x + 1;
    return x;
}

kernel void overlapping_pointers(global const uint *from, global uint *to) {
    to[ID] = slowly(from[ID ^ 31]);
}

kernel void overlapping_rows(global uint *matrix, uint stride) {
    global uint *own = matrix + 64 * get_group_id(0) + get_local_id(1) * stride + get_local_id(0);
    *own = slowly(*own);
}

kernel void colliding_updates(global const uint *bins, global uint *counts) {
    counts[32 * get_group_id(0) + slowly(bins[ID]) % 4] += 1;
}

#ifdef __AMDGCN__
#if __AMDGCN_WAVEFRONT_SIZE == 32
typedef uint mask;
#define MASK "_b32 "
#define EXEC "exec_lo"
#define VCC "vcc_lo"
#else
typedef ulong mask;
#define MASK "_b64 "
#define EXEC "exec"
#define VCC "vcc"
#endif

kernel void scalar_under_a_skip(global const uint *in, global uint *out) {
    uint scalar, seen;
    mask saved;
    __asm__ volatile("s_mov_b32 %0, 5\n v_cmp_eq_u32 " VCC ", 0, %3\n s_and_saveexec" MASK "%1, " VCC "\n"
                     "s_cbranch_execz 1f\n s_mov_b32 %0, 7\n 1: s_mov" MASK EXEC ", %1\n v_mov_b32 %2, %0"
                     : "=&s"(scalar), "=&s"(saved), "=v"(seen) : "v"(in[ID]) : "vcc", "scc");
    out[ID] = seen;
}

kernel void scalar_after_a_loop(global const uint *in, global uint *out) {
    uint rounds, seen;
    mask saved;
    __asm__ volatile("s_mov_b32 %0, 0\n s_mov" MASK "%1, " EXEC "\n"
                     "1: s_add_u32 %0, %0, 1\n v_cmp_lt_u32 " VCC ", %0, %3\n s_and" MASK EXEC ", " EXEC ", " VCC "\n"
                     "s_cbranch_execnz 1b\n s_mov" MASK EXEC ", %1\n v_mov_b32 %2, %0"
                     : "=&s"(rounds), "=&s"(saved), "=v"(seen) : "v"(in[ID]) : "vcc", "scc");
    out[ID] = seen;
}
#endif

// The first wave waits for two flags in global memory, and the last sets the second when the first is seen.
kernel void waves_pass_flags(global atomic_uint *flags, global uint *out) {
    flags += 3 * get_group_id(0);
    uint tries = 0;
    if (LOCAL_ID == 0) {
        for (uint next = 0; next < 2 && tries < PATIENCE; tries++)
            if (atomic_fetch_or_explicit(&flags[next], 0, memory_order_relaxed, memory_scope_work_group))
                atomic_store_explicit(&flags[2], ++next, memory_order_relaxed, memory_scope_work_group);
    }
    if (LOCAL_ID == SIZE - 1) {
        atomic_store_explicit(&flags[0], 1, memory_order_relaxed, memory_scope_work_group);
        while (!atomic_load_explicit(&flags[2], memory_order_relaxed, memory_scope_work_group) && tries < PATIENCE)
            tries++;
        atomic_store_explicit(&flags[1], 1, memory_order_relaxed, memory_scope_work_group);
    }
    out[ID] = tries < PATIENCE;
}

// Each wave swaps in its own number once it finds that of the wave after it.
kernel void waves_take_turns(global const uint *in, global uint *out) {
    local atomic_uint turn;
    if (LOCAL_ID == 0) atomic_init(&turn, SIZE / 64);
    barrier(CLK_LOCAL_MEM_FENCE);
    bool has_turn = LOCAL_ID % 64;
    for (uint tries = 0; !has_turn && tries < PATIENCE; tries++) {
        uint after = LOCAL_ID / 64 + 1;
        has_turn = atomic_compare_exchange_strong_explicit(&turn, &after, after - 1, memory_order_relaxed,
                                                           memory_order_relaxed, memory_scope_work_group);
    }
    out[ID] = has_turn ? in[ID] : 0;
}
