#define ID get_global_id(0)

kernel void narrow_stores(global const uint *in, global uchar *bytes, global ushort *shorts) {
    if (in[ID] & 1) bytes[ID] = in[ID] >> 8;
    if (in[ID] & 2) shorts[ID] = in[ID] >> 16;
}

// The low bits of a float are stored as they are, and its value is not converted.
kernel void narrow_stores_of_floats(global const uint *in, global uchar *bytes, global ushort *shorts) {
    bytes[ID] = as_uint((float)in[ID]);
    shorts[ID] = as_uint((float)(in[ID] >> 3));
}

kernel void narrow_loads(global const int *in, global int *out) {
    uint i = in[ID] & 255;
    out[ID] = ((global const char *)in)[i] + ((global const uchar *)in)[i + 1] +
              ((global const short *)in)[i] + ((global const ushort *)in)[ID];
}

// A driver may narrow an operation to the width of its load.
kernel void narrow_bit_counts(global const uint *in, global uint4 *out) {
    global const uchar *bytes = (global const uchar *)in;
    global const ushort *shorts = (global const ushort *)in;
    out[ID] = (uint4)(popcount((uint)bytes[ID]), popcount((uint)shorts[ID]),
                      clz((uint)bytes[ID + 256]), clz((uint)shorts[ID + 256]));
}

kernel void unaligned(global const uchar *in, global uchar *out) {
    vstore16(vload16(0, in + 17 * ID + 1) + (uchar)1, 0, out + 19 * ID);
    vstore3(vload3(0, in + 5 * ID + 2), 0, out + 19 * ID + 16);
}

kernel void scatter(global const uint *order, global uint4 *out) {
    out[order[ID]] = (uint4)(ID, order[order[ID]], order[get_global_size(0) - 1 - ID], order[get_group_id(0)]);
}

kernel void private_arrays(global const uint *in, global uint *out) {
    uint words[200], x = in[ID];
    uchar bytes[90];
    for (uint i = 0; i < 200; i++) words[i] = x + i;
    for (uint i = 0; i < 90; i++) bytes[i] = x >> (i & 15);
    for (uint i = 0; i < 20; i++) {
        bytes[x % 90] += i;
        words[(x >> 8) % 200] ^= x;
        x = x * 5 + words[x % 200] + bytes[(x >> 16) % 90];
    }
    out[ID] = x;
}

kernel void large_private_arrays(global const uint *in, global uint *out) {
    uint x = in[ID];
    uint2 pairs[400];
    uchar bytes[3000];
    for (uint i = 0; i < 400; i++) pairs[i] = (uint2)(x * i, x * i + 1);
    for (uint i = 0; i < 3000; i++) bytes[i] = x ^ i;
    out[ID] = pairs[x % 400].x ^ pairs[(x >> 9) % 400].y ^ bytes[(x >> 3) % 3000];
}

// One flat pointer that leads each lane to another kind of memory.
kernel void generic_pointers(global uint *in, global uint *out) {
    local uint shared[128];
    uint own[4] = {1, 2, 3, 4}, x = in[ID];
    local uint *mine = &shared[get_local_id(0)];
    *mine = 50;
    uint *choices[3] = {&in[ID], mine, &own[x >> 30]};
    uint *volatile pointer = choices[x % 3];
    *pointer += 1000;
    uint kind = (to_global(pointer) != 0) + 2 * (to_local(pointer) != 0) + 4 * (to_private(pointer) != 0);
    out[ID] = in[ID] + 3 * *mine + 5 * own[x >> 30] + (kind << 20);
}

__attribute__((noinline)) uint sum_of(volatile uint *values, uint count) {
    uint sum = 0;
    for (uint i = 0; i < count; i++) sum += values[i];
    return sum;
}

// Every lane has the same pointer, which is no address in global memory.
kernel void common_private_pointer(global const uint *in, global uint *out) {
    volatile uint own[10];
    for (uint i = 0; i < 10; i++) own[i] = in[ID] + i;
    out[ID] = sum_of(own, 10);
}

constant uint primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
constant char *constant words[3] = {"iron", "stone", "ore"};
global uint counts[4] = {10, 20, 30, 40};
global uint *global ends[2] = {&counts[0], &counts[3]};

// The tables of pointers are filled in by relocations.
kernel void program_data(global const uint *in, global uint *out) {
    uint x = in[ID];
    out[ID] = primes[x & 7] + 100 * words[x % 3][x >> 31] + 100000 * *ends[x >> 8 & 1];
}

typedef struct {
    uchar tag;
    ulong wide;
    uint table[150];
} Large;

kernel void large_arguments(uchar a, Large large, ushort b, ulong c, uint4 d, global ulong *out) {
    out[ID] = a + b + c + d.x * d.w + large.tag + large.wide + large.table[ID] + large.table[149] + get_num_groups(0);
}
