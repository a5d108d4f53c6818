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
