#define X ((uint)get_global_id(0))
#define Y ((uint)get_global_id(1))
#define Z ((uint)get_global_id(2))
#define AT ((Z * (uint)get_global_size(1) + Y) * (uint)get_global_size(0) + X)
#define PACKED(get) (uint)(get(0) | get(1) << 16 | get(2) << 24)

kernel void ids(global uint *groups, global uint *locals) {
    groups[AT] = PACKED(get_group_id);
    locals[AT] = PACKED(get_local_id);
}

kernel void by_columns(global uint *out) {
    out[(Z * (uint)get_global_size(0) + X) * (uint)get_global_size(1) + Y] = X << 16 | Y << 4 | Z;
}

// A scalar branch, which the compiler gives no mask.
kernel void branch_on_group(global const uint *in, global uint *out) {
    if (get_group_id(0) % 3) out[AT] = in[AT] + 1;
    else out[AT] = in[0] * Y;
}

// Workgroups past the limit would read far outside the table.
kernel void table_of_groups(global const uint *restrict table, global uint *restrict out, uint limit) {
    uint value = 7;
    if (X < limit) value = table[get_group_id(0) * (get_group_id(0) / limit * 0x10000000 + 1)] + X;
    out[AT] = value;
}

kernel void counted_steps(global uint *out, global uint *total) {
    uint steps = 0;
    for (uint x = X + 1; x != 1; steps++) x = x & 1 ? 3 * x + 1 : x / 2;
    out[AT] = steps;
    atomic_inc(total);
}
