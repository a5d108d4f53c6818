// Copies and fills in blocks of 16 bytes, aligned in the destination. The first work-items also
// take the bytes before the first block and after the last. No hidden argument is read.

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define ID (__builtin_amdgcn_workgroup_id_x() * GROUP_SIZE + __builtin_amdgcn_workitem_id_x())

typedef uint4 __attribute__((aligned(1))) unaligned_block;

KERNEL copy(global uchar *to, global const uchar *from, ulong size, ulong work_items) {
    ulong id = ID, head = min(-(ulong)to % 16, size), tail = size - (size - head) % 16;
    for (ulong at = head + 16 * id; at < tail; at += 16 * work_items)
        *(global uint4 *)(to + at) = *(global const unaligned_block *)(from + at);
    if (id < head) to[id] = from[id];
    if (tail + id < size) to[tail + id] = from[tail + id];
}

// `pattern` repeats every PERIOD bytes, and has a block more. A work-item's blocks are all alike.
KERNEL fill(global uchar *to, global const uchar *pattern, ulong size, ulong work_items) {
    ulong id = ID, head = min(-(ulong)to % 16, size), tail = size - (size - head) % 16;
    uint4 block = *(global const unaligned_block *)(pattern + (head + 16 * id) % PERIOD);
    for (ulong at = head + 16 * id; at < tail; at += 16 * work_items)
        *(global uint4 *)(to + at) = block;
    if (id < head) to[id] = pattern[id];
    if (tail + id < size) to[tail + id] = pattern[(tail + id) % PERIOD];
}
