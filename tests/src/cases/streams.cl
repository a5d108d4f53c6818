#define SYSTEM memory_order_relaxed, memory_scope_all_svm_devices

// Steps do not commute, so any reordering shows.
kernel void advance(global uint *values, uint addend) {
    values[get_global_id(0)] = values[get_global_id(0)] * 3 + addend;
}

// Raises one flag, then waits for another. It gives up in the end, so that no device hangs.
kernel void meet(global atomic_uint *flags, uint own, uint other, global uint *met) {
    atomic_store_explicit(&flags[own], 1, SYSTEM);
    uint seen = 0;
    for (uint tries = 0; !seen && tries < 1u << 26; tries++) seen = atomic_load_explicit(&flags[other], SYSTEM);
    *met = seen;
}

// Every workgroup waits until all have arrived.
kernel void gather(global atomic_uint *arrived, global uint *seen) {
    uint count = atomic_fetch_add_explicit(arrived, 1, SYSTEM) + 1;
    for (uint tries = 0; count < get_num_groups(0) && tries < 1u << 26; tries++) count = atomic_load_explicit(arrived, SYSTEM);
    seen[get_group_id(0)] = count;
}
