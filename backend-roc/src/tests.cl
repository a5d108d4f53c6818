#define INDEX (__builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x())

global unsigned launches;

kernel void step(global unsigned *values, unsigned addend) {
    values[INDEX] = values[INDEX] * 3 + addend;
    if (INDEX == 0) launches += 1;
}

kernel void hold(volatile global unsigned *gate) {
    while (__atomic_load_n(gate, __ATOMIC_ACQUIRE) == 0) {}
}

kernel void release(volatile global unsigned *gate) { __atomic_store_n(gate, 1, __ATOMIC_RELEASE); }

kernel void trap(void) { __builtin_trap(); }

kernel void untranslatable(void) { __asm__ volatile(".long 0xbfff0000"); }

// Each workgroup reads what the next one wrote before a barrier across the grid.
kernel void rotate(volatile global unsigned *values, unsigned groups) {
    unsigned group = __builtin_amdgcn_workgroup_id_x();
    if (__builtin_amdgcn_workitem_id_x() != 0) return;
    values[group] = group + 1;
    __builtin_amdgcn_ds_gws_barrier(groups - 1, 0);
    values[groups + group] = values[(group + 1) % groups];
}

kernel void halt(void) { __asm__ volatile("s_sethalt 1"); }
