// What generated kernels are written against. It compiles as C for the host and as OpenCL C for
// the device, and every operation in it is defined for all operands.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef u8 u8x4 __attribute__((vector_size(4)));
typedef u16 u16x2 __attribute__((vector_size(4)));
typedef short i16x2 __attribute__((vector_size(4)));
typedef u32 u32x4 __attribute__((vector_size(16), aligned(4)));
typedef float f32x2 __attribute__((vector_size(8)));

#ifdef __OPENCL_C_VERSION__
#define GLOBAL __global
#else
#define GLOBAL
#endif
// Every kernel's parameters start with the first five of these.
#define ARGUMENTS                                                      \
    GLOBAL const u32 *in, GLOBAL u32 *out, u32 n, u32 width, u32 size, \
    GLOBAL u32 *a, GLOBAL u32 *b, GLOBAL u32 *c, GLOBAL const u64 *table
#define INLINE static inline __attribute__((always_inline))
#define OUTLINE static __attribute__((noinline))

typedef struct {
    u32 a0, a1, a2, a3;
    u64 w0, w1;
    float f0, f1;
    double d0;
} State;

// Each thread has OWN_WORDS of output: some that it uses as it runs, then its final state.
#define WORK_WORDS 4
#define INPUTS GLOBAL const u32 *in, GLOBAL u32 *own, u32 id, u32 n
#define PASS in, own, id, n

// Keeps floats clear of NaNs and denormals, where devices may differ.
INLINE float tame(float x) { return __builtin_fabsf(x) < 1e6f && __builtin_fabsf(x) > 1e-6f ? x : 1.5f; }
INLINE double tamed(double x) { return __builtin_fabs(x) < 1e9 && __builtin_fabs(x) > 1e-9 ? x : -2.5; }
INLINE u32 float_bits(float x) { union { float f; u32 u; } v; v.f = x; return v.u; }
INLINE u64 double_bits(double x) { union { double f; u64 u; } v; v.f = x; return v.u; }
INLINE u32 min_s(int a, int b) { return a < b ? a : b; }
INLINE u32 max_u(u32 a, u32 b) { return a > b ? a : b; }
INLINE u32 div_s(int a, int b) { return b == 0 || b == -1 ? a : a / b; }
INLINE u32 rotate_left(u32 x, u32 by) { return x << (by & 31) | x >> (-by & 31); }
INLINE u32 leading_zeros(u32 x) { return x ? __builtin_clz(x) : 32; }

#define WORD(x) ((u32)(x))
#define BYTES(x) ((u8x4)(u32)(x))
#define SHORTS(x) ((u16x2)(u32)(x))
INLINE u16x2 swapped(u16x2 x) { u16x2 y = {x[1], x[0]}; return y; }
INLINE u32 sum(u32x4 x) { return x[0] + x[1] + (x[2] ^ x[3]); }
INLINE float halves_added(f32x2 x) { return x[0] + x[1]; }
INLINE f32x2 pair(float x, float y) { f32x2 both = {x, y}; return both; }

INLINE void start(State *s, INPUTS) {
    s->a0 = in[id];
    s->a1 = id;
    s->a2 = n;
    s->a3 = in[id + 1] & 15;
    s->w0 = (u64)in[id + 2] << 32 | in[id + 3];
    s->w1 = id;
    s->f0 = tame((float)(int)(s->a0 >> 20) - 2000.25f);
    s->f1 = 0.75f;
    s->d0 = tamed((double)s->a0 * 0.125);
}

INLINE void finish(State *s, INPUTS) {
    GLOBAL u32 *out = own + WORK_WORDS;
    out[0] = s->a0;
    out[1] = s->a1;
    out[2] = s->a2;
    out[3] = s->a3;
    out[4] = float_bits(s->f0);
    out[5] = float_bits(s->f1);
    ((GLOBAL u64 *)out)[3] = s->w0;
    ((GLOBAL u64 *)out)[4] = s->w1;
    ((GLOBAL u64 *)out)[5] = double_bits(s->d0);
}

#ifdef __OPENCL_C_VERSION__

#define KERNEL(name)                                                                       \
    __kernel void name(GLOBAL const u32 *in, GLOBAL u32 *out, u32 n, u32 width, u32 size) { \
        __local u32 shared[MAX_GROUP_SIZE];                                                \
        u32 t = __builtin_amdgcn_workitem_id_y() * width + __builtin_amdgcn_workitem_id_x(); \
        u32 id = __builtin_amdgcn_workgroup_id_x() * size + t;                             \
        GLOBAL u32 *own = out + id * OWN_WORDS;                                            \
        State state;                                                                       \
        PHASE(start)
#define END_KERNEL PHASE(finish) }
#define PHASE(phase) phase(&state, PASS);
#define BARRIER                                                \
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");     \
    __builtin_amdgcn_s_barrier();                              \
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
#define EXCHANGE(by) shared[t] = state.a0; BARRIER state.a1 += shared[(t + by) % size]; BARRIER
#define SHUFFLE(by) state.a2 ^= __builtin_amdgcn_ds_bpermute(((t ^ by) & (WAVE - 1)) * 4, state.a0);
#if WAVE == 32
#define BALLOT(x) __builtin_amdgcn_ballot_w32(x)
#else
#define BALLOT(x) __builtin_amdgcn_ballot_w64(x)
#endif
#define COUNT(bit) state.a3 += __builtin_popcountl(BALLOT(state.a0 >> bit & 1));
#define IF_ANY(rest, phase) if (BALLOT(state.a0 % 47 == rest)) PHASE(phase)

#else

// The host runs each phase for the whole workgroup before the next.
#define THREADS for (u32 t = 0; t < size; t++)
#define KERNEL(name)                                                   \
    static void name(ARGUMENTS, u32 group, int reversed) {             \
        State states[MAX_GROUP_SIZE];                                  \
        u32 shared[MAX_GROUP_SIZE];                                    \
        PHASE(start)
#define END_KERNEL PHASE(finish) }
#define RUN(phase) phase(&states[t], in, out + (group * size + t) * OWN_WORDS, group * size + t, n);
#define PHASE(phase) THREADS RUN(phase)
#define PUBLISH THREADS shared[t] = states[t].a0;
#define WAVE_MATES for (u32 u = t / WAVE * WAVE; u < size && u / WAVE == t / WAVE; u++)
#define EXCHANGE(by) PUBLISH THREADS states[t].a1 += shared[(t + by) % size];
#define SHUFFLE(by) PUBLISH THREADS states[t].a2 ^= shared[t ^ by];
#define COUNT(bit) PUBLISH THREADS WAVE_MATES states[t].a3 += shared[u] >> bit & 1;
#define IF_ANY(rest, phase) PUBLISH THREADS WAVE_MATES if (shared[u] % 47 == rest) { RUN(phase) break; }

#endif
