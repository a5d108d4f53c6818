// Each CASE is a kernel on the GPU, and a loop over the threads on the host.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long i64;
typedef _Float16 f16;

template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

#define INLINE __attribute__((always_inline)) inline
#define NOINLINE __attribute__((noinline))

enum { THREADS = 60, INPUTS = 6, OUTPUTS = 64 };

struct Thread {
  const u32 *in;
  u32 *out;
  // The same in every thread, so that the scalar unit gets work too.
  const u32 *uniform;

  template <class T> INLINE T get(int index) const {
    T value;
    __builtin_memcpy(&value, in + index * (sizeof(T) > 4 ? 2 : 1), sizeof(T));
    return value;
  }
  INLINE void put(u32 value) { *out++ = value; }
  INLINE void put(i32 value) { *out++ = value; }
  INLINE void put(u64 value) { put(u32(value)), put(u32(value >> 32)); }
  INLINE void put(i64 value) { put(u64(value)); }
  // NaN payloads are unspecified.
  INLINE void put(f16 value) { put(value != value ? 1 : __builtin_bit_cast(u16, value)); }
  INLINE void put(float value) { put(value != value ? 1 : __builtin_bit_cast(u32, value)); }
  INLINE void put(double value) { put(value != value ? 1 : __builtin_bit_cast(u64, value)); }
};

template <class T> INLINE T min(T a, T b) { return a < b ? a : b; }
template <class T> INLINE T max(T a, T b) { return a > b ? a : b; }

// Runs `body` on the scalar unit for several inputs, and keeps a digest of each result.
template <class F> INLINE void uniformly(Thread &t, F body) {
#pragma nounroll
  for (int round = 0; round < 6; round++) {
    u32 results[OUTPUTS] = {};
    Thread scalar{t.uniform + round * INPUTS, results, t.uniform};
    body(scalar);
    if (round % 3 == t.in[0] % 3)
#pragma unroll
      for (int index = 0; index < 48; index++) t.out[index] = t.out[index] * 31 + results[index];
  }
}

#ifdef __AMDGPU__

#define CASE(name)                                                                        \
  static INLINE void name##_body(Thread &t);                                              \
  extern "C" __attribute__((amdgpu_kernel)) void name(const u32 *__restrict in,           \
                                                      u32 *__restrict out) {              \
    u32 id = __builtin_amdgcn_workitem_id_x();                                            \
    Thread t{in + id * INPUTS, out + id * OUTPUTS, in};                                   \
    name##_body(t);                                                                       \
  }                                                                                       \
  static INLINE void name##_body(Thread &t)

#else

#include <stdio.h>

static u32 input[THREADS * INPUTS];
static const size_t input_size = fread(input, 1, sizeof input, stdin);

static int run(void (*body)(Thread &)) {
  for (int id = 0; id < THREADS; id++) {
    u32 output[OUTPUTS] = {};
    Thread t{input + id * INPUTS, output, input};
    body(t);
    fwrite(output, 1, sizeof output, stdout);
  }
  return 0;
}

int main() { return input_size != sizeof input; }

#define CASE(name)                            \
  static void name##_body(Thread &t);         \
  static int name##_ran = run(name##_body);   \
  static void name##_body(Thread &t)

#endif
