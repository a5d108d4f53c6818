#include "case.h"

template <class T> INLINE void arithmetic(Thread &t, T a, T b, T c) {
  constexpr int BITS = 8 * sizeof(T);
  t.put(T(a + b)), t.put(T(a - b)), t.put(T(a * b)), t.put(T(a * b + c)), t.put(T(a + b + c));
  t.put(T((a & b) | (~a & c))), t.put(T(a ^ b ^ c)), t.put(T(~(a ^ b))), t.put(T((a ^ b) + c));
  t.put(T(a << (b & (BITS - 1)))), t.put(T(a >> (b & (BITS - 1)))), t.put(T((a << 3) + b));
  t.put(min(a, b)), t.put(max(max(a, b), c)), t.put(max(min(a, b), min(max(a, b), c)));
  t.put((a < b) | (a <= c) << 1 | (a == b) << 2 | (b > c) << 3 | (b >= 31) << 4 | (c != 1) << 5);
  T divisor = b == 0 || b == T(-1) ? 3 : b;
  t.put(T(a / divisor)), t.put(T(a % divisor)), t.put(T(a / 7)), t.put(T(a % 100));
  T result;
  t.put(__builtin_add_overflow(a, b, &result) | __builtin_sub_overflow(a, c, &result) << 1 |
        __builtin_mul_overflow(b, c, &result) << 2);
  if constexpr (BITS >= 32)
    t.put(__builtin_elementwise_add_sat(a, b)), t.put(__builtin_elementwise_sub_sat(a, b));
}

#define ARITHMETIC(T) \
  CASE(arithmetic_##T) { arithmetic(t, t.get<T>(0), t.get<T>(1), t.get<T>(2)); }
ARITHMETIC(u8) ARITHMETIC(i8) ARITHMETIC(u16) ARITHMETIC(i16)
ARITHMETIC(u32) ARITHMETIC(i32) ARITHMETIC(u64) ARITHMETIC(i64)

INLINE void bits(Thread &t, u32 a, u32 b, u64 wide) {
  t.put(__builtin_popcount(a) + b), t.put(__builtin_popcountl(wide));
  t.put(__builtin_clzg(a, 32)), t.put(__builtin_ctzg(a, 32)), t.put(__builtin_clrsb(a));
  t.put(__builtin_clzg(wide, 64)), t.put(__builtin_ctzg(wide, 64)), t.put(__builtin_ffs(a));
  t.put(__builtin_bitreverse32(a)), t.put(u64(__builtin_bitreverse64(wide))), t.put(__builtin_bswap32(a));
  t.put(__builtin_rotateleft32(a, b)), t.put(u64(__builtin_rotateright64(wide, b)));
  t.put(a >> 5 & 0x7ff), t.put(i32(a << 7) >> 20), t.put(a & ((1u << (b & 31)) - 1));
  t.put(u32(u64(a) * b >> 32)), t.put(i64(i32(a)) * i32(b) + i64(wide)), t.put(u64(a) * b + wide);
  t.put((a & 0xffffff) * u64(b >> 8)), t.put((i32(a) >> 8) * i64(i32(b) >> 9));
  t.put((a & 0xff00) | b >> 24 | a << 24), t.put(i8(a >> 8) * i16(b >> 16)), t.put(a << 16 | u16(b));
  t.put(i32(a) < 0 ? -a : a), t.put(a | 1u << (b & 31)), t.put(i64(i16(wide))), t.put(max(a, b) - min(a, b));
  t.put(u64((unsigned __int128)wide * (wide ^ a) >> 64));
}

CASE(vector_bits) { bits(t, t.get<u32>(0), t.get<u32>(1), t.get<u64>(1)); }

#define SCALAR(T)                                                                              \
  CASE(scalar_##T) {                                                                           \
    uniformly(t, [](Thread &s) { arithmetic(s, s.get<T>(0), s.get<T>(1), s.get<T>(2)); });     \
  }
SCALAR(u32) SCALAR(i32) SCALAR(i64)

CASE(scalar_bits) {
  uniformly(t, [](Thread &s) { bits(s, s.get<u32>(0), s.get<u32>(1), s.get<u64>(1)); });
}

template <class T> INLINE void packed(Thread &t) {
  using V = Vector<T, 4 / sizeof(T)>;
  V a = t.get<V>(0), b = t.get<V>(1), c = t.get<V>(2), count = b & (8 * sizeof(T) - 1);
  V results[] = {a + b, a - b, a * b, a * b + c, a << count, a >> count, a + 1, a - 7, a * a.x, b.y + c,
                 __builtin_elementwise_min(a, b), __builtin_elementwise_max(a, c),
                 __builtin_elementwise_add_sat(a, b), __builtin_elementwise_sub_sat(a, b)};
  for (V result : results) t.put(__builtin_bit_cast(u32, result));
  i32 dot = t.get<i32>(3);
  for (int index = 0; index < 4 / sizeof(T); index++) dot += a[index] * b[index];
  t.put(dot);
}

CASE(packed_u16) { packed<u16>(t); }
CASE(packed_i16) { packed<i16>(t); }
CASE(packed_u8) { packed<u8>(t); }
CASE(packed_i8) { packed<i8>(t); }

CASE(narrow_and_unaligned_memory) {
  const u8 *from = (const u8 *)t.in + t.in[0] % 8;
  u8 *to = (u8 *)t.out + t.in[1] % 4;
  __builtin_memcpy(to, from, 15);
  *(Vector<i16, 2> *)(t.out + 8) = {i8(from[1]), ((const i16 *)t.in)[t.in[2] % 12]};
  *(Vector<u16, 2> *)(t.out + 9) = {u16(t.in[3]), from[3]};
  to[44] = t.in[4] >> 16, ((u16 *)t.out)[27] = t.in[5] >> 16;
}

template <class T> INLINE void atomics(Thread &t) {
  T *cell = (T *)(t.out + 60), a = t.get<T>(0), b = t.get<T>(1), expected = t.get<T>(2) & 1 ? a : b;
  t.put(__atomic_fetch_add(cell, a, __ATOMIC_RELAXED)), t.put(__atomic_fetch_min(cell, b, __ATOMIC_ACQ_REL));
  t.put(__atomic_fetch_xor(cell, a, __ATOMIC_RELAXED)), t.put(__atomic_fetch_max(cell, b, __ATOMIC_RELAXED));
  t.put(__atomic_fetch_sub(cell, a, __ATOMIC_SEQ_CST)), t.put(__atomic_fetch_and(cell, b, __ATOMIC_RELAXED));
  t.put(__atomic_fetch_or(cell, a, __ATOMIC_RELAXED)), t.put(__atomic_exchange_n(cell, a, __ATOMIC_RELAXED));
  t.put(__atomic_compare_exchange_n(cell, &expected, 5, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
  t.put(expected), t.put(__atomic_load_n(cell, __ATOMIC_ACQUIRE));
}

CASE(atomics_u16) { atomics<u16>(t); }
CASE(atomics_i32) { atomics<i32>(t); }
CASE(atomics_u64) { atomics<u64>(t); }
