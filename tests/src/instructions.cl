// What the generated checks are written against. Each work-item reads one record of operands from
// `in`, and appends each result to its row of `out`.
#define KERNEL(name, fields, columns)                                           \
    kernel void name(global const ulong *restrict in, global ulong *out) {      \
        local ulong shared[256];                                                \
        uint lane = __builtin_amdgcn_workitem_id_x();                           \
        local ulong *cell = shared + 2 * lane;                                  \
        in += (uint)get_global_id(0) * fields;                                  \
        out += (uint)get_global_id(0) * columns;

typedef uint uint6 __attribute__((ext_vector_type(6)));
typedef uint uint32 __attribute__((ext_vector_type(32)));

#define FIRST(x) (uint)__builtin_amdgcn_readfirstlane((uint)(x))
#define SCALAR(x) ((ulong)FIRST((ulong)(x) >> 32) << 32 | FIRST(x))
