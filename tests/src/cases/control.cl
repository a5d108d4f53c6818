kernel void saxpy(global float *y, global const float *x, float a, uint n) {
    uint i = get_global_id(0);
    if (i < n) y[i] += a * x[i];
}

// Three rows of seven, one row for each axis.
kernel void identities(global uint *out) {
    out += 22 * get_global_linear_id();
    for (uint axis = 0; axis < 3; axis++) {
        *out++ = get_global_id(axis);
        *out++ = get_local_id(axis);
        *out++ = get_group_id(axis);
        *out++ = get_local_size(axis);
        *out++ = get_num_groups(axis);
        *out++ = get_global_size(axis);
        *out++ = get_global_offset(axis);
    }
    *out = get_work_dim();
}

kernel void rows(global const uint *in, global uint *out, uint pitch) {
    uint i = get_global_id(1) * pitch + get_global_id(0);
    out[i] = in[i] + in[get_global_id(0)] + in[get_global_id(1)];
}

kernel void group_numbers(global uint *out) {
    uint group = get_group_id(0) + get_group_id(1) + get_group_id(2);
    out[group] = group + get_num_groups(0) * get_num_groups(1) * get_num_groups(2);
}

kernel void collatz(global const uint *in, global uint *out) {
    ulong n = in[get_global_id(0)];
    uint steps = 0;
    for (; n != 1; steps++) n = n & 1 ? 3 * n + 1 : n / 2;
    out[get_global_id(0)] = steps;
}

kernel void nested(global const uint *in, global uint *out) {
    uint x = in[get_global_id(0)], sum = 0;
    for (uint i = 0; i < (x & 15); i++) {
        if (x >> (4 + i) & 1) continue;
        for (uint j = i; j < 20; j++) {
            sum = sum * 3 + j;
            if (sum % 7 == 0) break;
            if (sum % 61 == 0) {
                out[get_global_id(0)] = ~sum;
                return;
            }
        }
        switch (sum & 7) {
        case 0: sum += x;
        case 1: sum ^= i; break;
        case 4: sum += in[i]; continue;
        case 6: goto done;
        }
        sum++;
    }
done:
    out[get_global_id(0)] = sum;
}

// A loop with two entries, chosen for each work-item and then for each workgroup.
uint two_entries(global const uint *in, uint x, bool second) {
    uint rounds = 0;
    if (second) goto odd;
even:
    x += in[x & 63];
odd:
    x ^= in[rounds] >> 3;
    if (++rounds < 9 && (x & 3)) goto even;
    return x;
}

kernel void irreducible(global const uint *in, global uint *out) {
    uint x = in[get_global_id(0)];
    out[get_global_id(0)] = two_entries(in, x, x & 1) + two_entries(in, get_group_id(0), get_group_id(0) & 1);
}

kernel void long_loop(global const uint *in, global uint *out) {
    uint x = in[get_global_id(0)];
    for (uint rounds = 70000 + (x & 7); rounds; rounds--) x = (x ^ x >> 7) * 5 + 1;
    out[get_global_id(0)] = x;
}
