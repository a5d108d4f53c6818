
// Kernels whose result depends on a wave's lockstep. All of a wave's active lanes finish one STEP
// before any starts the next. On the device, what separates two steps compiles to no instruction.
// The host runs a wave at a time, each step as a loop over the lanes in `exec`.
//
// A step may read `x`, `y`, `t` (the thread's index in its workgroup), `id` (in the grid), `lane`,
// `lanes` (how many the wave has), `group` and `threads` (the workgroup's size). Its variables are in `me`.
typedef u32 u32x2 __attribute__((vector_size(8), aligned(4)));

typedef struct {
    u32 v0, v1, key;
    // For each depth of loop: its count of rounds, and an index that it moves.
    u32 round0, round1, index0, index1;
    u64 mask, pointers[3];
    u8 held_u8;
    u16 held_u16;
    u32 held_u32;
    u32x2 held_u32x2;
    u32x4 held_u32x4;
} Lane;

#define WAVE_LANES (threads - t / WAVE * WAVE < WAVE ? threads - t / WAVE * WAVE : WAVE)
#define FIRST_STEP STEP(me.v0 = in[id]; me.v1 = id)
#define LAST_STEP STEP(out[id] = me.v0 ^ me.v1 * 0x9e3779b1u)
#define MIX(value) STEP(me.v0 = me.v0 * 31 + (value))
// A step that later ones cannot do without.
#define BEGIN_WITH STEP

INLINE u32 fold_u32x2(u32x2 x) { return x[0] + x[1] * 3; }
INLINE u32 fold_u32x4(u32x4 x) { return x[0] + x[1] * 3 + (x[2] ^ x[3] * 5); }
#define fold_u8
#define fold_u16
#define fold_u32
// Each word is `x`, plus `step` times its position.
INLINE u32x2 spread_u32x2(u32 x, u32 step) { u32x2 all = {x, x + step}; return all; }
INLINE u32x4 spread_u32x4(u32 x, u32 step) { u32x4 all = {x, x + step, x + 2 * step, x + 3 * step}; return all; }
#define spread_u8(x, step) (x)
#define spread_u16(x, step) (x)
#define spread_u32(x, step) (x)

#define LOAD(T, address) MIX(fold_##T(*(address)))
#define STORE(T, address, value) STEP(*(address) = spread_##T(value, 1))
// Lanes may overlap in these two, since they write equal values wherever they do.
#define FILL(T, address, value) STEP(*(address) = spread_##T(value, 0))
#define UPDATE(T, address, value) STEP(me.held_##T = *(address)) STEP(*(address) = me.held_##T * 3 + spread_##T(value, 0))

// Shared memory, of which each wave has `words` from `base`.
#define EACH_WORD(words) FOR(me.index0 = lane, me.index0 < words, me.index0 += lanes)
#define BEGIN_SHARED(waves, base, words)                         \
    LOCAL u32 tile[waves * words] __attribute__((aligned(16))); \
    EACH_WORD(words) { STEP(tile[base + me.index0] = me.index0 * 0x01020305u) } SYNC
#define END_SHARED(base, words) EACH_WORD(words) { MIX(tile[base + me.index0]) } SYNC

// Floats from random bits: never zero, with a biased exponent of `least` and the `span` above it.
// Shifting the fraction gives denormals of every size.
INLINE float make_float(u32 bits, u32 least, u32 span) {
    union { u32 u; float f; } v;
    v.u = bits << 31 | (least + (bits >> 1 & span)) << 23 | bits >> 9 >> (bits >> 4 & 15) | 1;
    return v.f;
}
INLINE double make_double(u32 bits, u64 least, u32 span) {
    union { u64 u; double f; } v;
    v.u = (u64)bits << 63 | (least + (bits >> 1 & span)) << 52 | (u64)bits * bits >> 12 >> (bits >> 4 & 31) | 1;
    return v.f;
}
INLINE u32 fold_double(double x) { return double_bits(x) ^ double_bits(x) >> 32; }

#ifdef __OPENCL_C_VERSION__

#define LOCAL __local
#define FLAT __generic
#define WORKGROUP_WIDTH ((__constant u16 *)__builtin_amdgcn_dispatch_ptr())[2]
#define HARDWARE_LANE __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0))
// Here `__syncthreads` compiles to no instruction either.
#define ONE_WAVE_IN_CU_MODE __attribute__((amdgpu_flat_work_group_size(1, WAVE), target("cumode")))
#define WAVE_BARRIER                                       \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront"); \
    __builtin_amdgcn_wave_barrier();                       \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");

#define BEGIN_WAVE_KERNEL(name, attributes, thread, group_size)                        \
    __kernel attributes void name(ARGUMENTS) {                                         \
        u32 x = __builtin_amdgcn_workitem_id_x(), y = __builtin_amdgcn_workitem_id_y(); \
        u32 group = __builtin_amdgcn_workgroup_id_x(), threads = group_size;           \
        u32 t = thread, id = group * threads + t, lane = t % WAVE, lanes = WAVE_LANES; \
        Lane me = {0};                                                                 \
        FIRST_STEP
#define END_WAVE_KERNEL LAST_STEP }

#define STEP(...) { __VA_ARGS__; } SYNC
#define IF(condition) if (condition)
#define FOR(start, condition, next) for (start; condition; next)
#define BREAK_IF(condition) if (condition) break; SYNC

#define SET_TO_BALLOT(to, condition) STEP(to = BALLOT(condition))
#define SET_TO_FIRST_LANE(to, value) STEP(to = __builtin_amdgcn_readfirstlane(value))
#define SET_TO_LANE(to, value, source) STEP(to = __builtin_amdgcn_readlane(value, source))
#define RANK(mask) __builtin_amdgcn_mbcnt_hi((mask) >> 32, __builtin_amdgcn_mbcnt_lo(mask, 0))

#define ATOMIC(operation, address, value) \
    __scoped_atomic_fetch_##operation(address, value, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
// The compiler combines an atomic only if it still sees that the address is uniform.
#define UNIFORM __builtin_amdgcn_readfirstlane
// These two are for atomics that the compiler combines. It numbers the lanes upwards.
#define STEP_IN_LANE_ORDER STEP
#define ADD_AS_ONE(T, address, value) STEP(ATOMIC(add, address, (T)(value)))

// One `asm` statement. Each OP gives instructions, and the C that they mean.
#if WAVE == 32
typedef u32 Mask;
#else
typedef u64 Mask;
#endif
#define OP(instructions, ...) instructions "\n"
#define BEGIN_ASM                                         \
    { u32 s0, s1; Mask all, saved0, saved1, rest0, rest1; \
    __asm__ volatile("s_add_u32 %[s0], %[group], 18\ns_mov_b32 %[s1], 5\n"
#define END_ASM                                                                                  \
    : [s0] "=&s"(s0), [s1] "=&s"(s1), [v0] "+&v"(me.v0), [v1] "+&v"(me.v1), [all] "=&s"(all),    \
      [saved0] "=&s"(saved0), [saved1] "=&s"(saved1), [rest0] "=&s"(rest0), [rest1] "=&s"(rest1), \
      [round0] "+&v"(me.round0), [round1] "+&v"(me.round1)                                       \
    : [lane] "v"(lane), [key] "v"(me.key), [group] "s"(__builtin_amdgcn_workgroup_id_x())        \
    : "vcc", "scc"); }

#else

#define LOCAL
#define FLAT
#define HARDWARE_LANE lane
#define WAVE_BARRIER
#define BARRIER
#define me wave_state[lane]

// A second run takes the waves and lanes in reverse, to show that their order does not matter.
#define BEGIN_WAVE_KERNEL(name, attributes, thread, group_size)                 \
    static void name(ARGUMENTS, u32 group, int reversed) {                      \
        for (u32 threads = size, waves = (size + WAVE - 1) / WAVE, w = 0; w < waves; w++) { \
            u32 first = (reversed ? waves - 1 - w : w) * WAVE, t = first, lanes = WAVE_LANES; \
            u64 exec = ~0ul >> (64 - lanes);                                    \
            Lane wave_state[WAVE] = {0};                                        \
            FIRST_STEP
#define END_WAVE_KERNEL LAST_STEP } }

#define ACTIVE_LANES(reversed)                                                            \
    for (u32 turn = 0; turn < WAVE; turn++)                                               \
        for (u32 lane = reversed ? WAVE - 1 - turn : turn, t = first + lane, x = t % width, \
                 y = t / width, id = group * size + t, active = exec >> lane & 1;         \
             active; active = 0)
#define STEP(...) ACTIVE_LANES(reversed) { __VA_ARGS__; }
#define STEP_IN_LANE_ORDER(...) ACTIVE_LANES(0) { __VA_ARGS__; }
#define VOTE(condition) ({ u64 votes = 0; STEP(votes |= (u64)((condition) != 0) << lane) votes; })
#define IF(condition) for (u64 outer = exec, once = (exec = VOTE(condition), 1); once; exec = outer, once = 0)
#define FOR(start, condition, next) \
    for (u64 outer = ({ STEP(start) exec; }); (exec = VOTE(condition)) || (exec = outer, 0); ({ STEP(next) }))
#define BREAK_IF(condition) exec &= ~VOTE(condition);

#define FIRST_LANE (exec ? __builtin_ctzl(exec) : 0)
#define SET_TO_BALLOT(to, condition) { u64 ballot = VOTE(condition); STEP(to = ballot) }
#define SET_TO_LANE(to, value, source) { u32 read = 0; STEP(if (lane == (source)) read = value) STEP(to = read) }
#define SET_TO_FIRST_LANE(to, value) SET_TO_LANE(to, value, FIRST_LANE)
#define RANK(mask) __builtin_popcountl((mask) & ((1ul << lane) - 1))

#define UNIFORM
#define COMBINE_add(x, y) x + y
#define COMBINE_sub(x, y) x - y
#define COMBINE_and(x, y) x & y
#define COMBINE_or(x, y) x | y
#define COMBINE_xor(x, y) x ^ y
#define COMBINE_min(x, y) x < y ? x : y
#define COMBINE_max(x, y) x > y ? x : y
#define ATOMIC(operation, address, value) \
    ({ __typeof__(*(address)) old = *(address), operand = value; *(address) = COMBINE_##operation(old, operand); old; })
#define ADD_AS_ONE(T, address, value) { T total = 0; STEP(total += (T)(value)) *(address) += total; }

#define OP(instructions, ...) __VA_ARGS__;
#define BEGIN_ASM { u32 s0 = group + 18, s1 = 5; u64 all, saved0, saved1, rest0, rest1;
#define END_ASM }

#endif

// The same, where the reducer must not delete it alone.
#define BEGIN_OP OP
#define END_OP OP
