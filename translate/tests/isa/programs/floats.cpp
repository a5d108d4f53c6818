#include "case.h"

template <class T> INLINE T magnitude(T x) { return __builtin_elementwise_abs(x); }

template <class T> INLINE void arithmetic(Thread &t) {
  T a = t.get<T>(0), b = t.get<T>(1), c = t.get<T>(2);
  t.put(T(a + b)), t.put(T(b - magnitude(a))), t.put(T(-a * b)), t.put(T(a * T(0.5))), t.put(T(c + T(1.7)));
  t.put(T(a / b)), t.put(T(T(1) / c));
  t.put(__builtin_elementwise_floor(a)), t.put(__builtin_elementwise_ceil(a)), t.put(__builtin_elementwise_trunc(b));
  t.put(__builtin_elementwise_rint(b)), t.put(__builtin_elementwise_round(c)), t.put(__builtin_elementwise_copysign(a, b));
  t.put(a < b ? -a : magnitude(c));
  t.put((a < b) | (a <= c) << 1 | (a == b) << 2 | (b != c) << 3 | !(a > b) << 4 | !(b >= c) << 5 |
        __builtin_isunordered(a, c) << 6 | __builtin_islessgreater(a, b) << 7);
  t.put(__builtin_isnan(a) | __builtin_isinf(b) << 1 | __builtin_isnormal(c) << 2 | __builtin_isfinite(a) << 3 |
        __builtin_isfpclass(a, 0x90) << 4 | __builtin_isfpclass(b, 0x224) << 5 | __builtin_isfpclass(c, 0x49) << 6);
  // C leaves the order of zeros, and signalling NaNs, to the implementation.
  T x = a + T(0), y = b + T(0), z = c + T(0);
  t.put(__builtin_elementwise_min(x, y)), t.put(__builtin_elementwise_max(__builtin_elementwise_max(x, y), z));
  t.put(__builtin_elementwise_min(__builtin_elementwise_max(x, T(0)), T(1)));
  t.put(__builtin_elementwise_min(__builtin_elementwise_max(y, T(-2)), T(4)));
}

CASE(arithmetic_f16) { arithmetic<f16>(t); }
CASE(arithmetic_f32) { arithmetic<float>(t); }
CASE(arithmetic_f64) { arithmetic<double>(t); }

CASE(exact_f32) {
  float a = t.get<float>(0), b = t.get<float>(1), c = t.get<float>(2);
  int exponent = 0, scale = t.get<int>(3);
  t.put(__builtin_fmaf(a, b, c)), t.put(__builtin_fmaf(a, 1.3f, c)), t.put(__builtin_fmaf(a, b, 1.3f));
  t.put(__builtin_sqrtf(a)), t.put(__builtin_ldexpf(a, scale)), t.put(__builtin_ldexpf(b, scale % 300));
  t.put(__builtin_frexpf(c, &exponent)), t.put(exponent);
}

CASE(exact_f64) {
  double a = t.get<double>(0), b = t.get<double>(1), c = t.get<double>(2);
  int exponent = 0, scale = t.get<int>(2);
  t.put(__builtin_fma(a, b, c)), t.put(__builtin_sqrt(a));
  t.put(__builtin_ldexp(a, scale)), t.put(__builtin_ldexp(b, scale % 2200));
  t.put(__builtin_frexp(c, &exponent)), t.put(exponent);
}

template <class To, class From> INLINE To in_range(From x, double low, double high) {
  return x > low && x < high ? To(x) : 0;
}

template <class T> INLINE void conversions(Thread &t) {
  T x = t.get<T>(0);
  t.put(in_range<i32>(x, -0x1p31, 0x1p31)), t.put(in_range<u32>(x, -1, 0x1p32));
  t.put(in_range<i64>(x, -0x1p63, 0x1p63)), t.put(in_range<u64>(x, -1, 0x1p64));
  t.put(in_range<i16>(x, -0x1p15, 0x1p15)), t.put(in_range<u8>(x, -1, 0x1p8));
  t.put(T(t.get<i32>(2))), t.put(T(t.get<u32>(3))), t.put(T(t.get<i16>(4))), t.put(T(u8(t.in[5] >> 16)));
  t.put(T(t.get<i64>(1))), t.put(T(t.get<u64>(2)));
  t.put(float(x)), t.put(double(x)), t.put(f16(float(x)));
}

CASE(conversions_f16) { conversions<f16>(t); }
CASE(conversions_f32) { conversions<float>(t); }
CASE(conversions_f64) { conversions<double>(t); }

CASE(packed_and_mixed_halves) {
  using V = Vector<f16, 2>;
  V a = t.get<V>(0), b = t.get<V>(1);
  V results[] = {a + b, a * b.yx, a - b.xx, -a * f16(2), a + V{1, 3}, a + V{0, 1}};
  for (V result : results) t.put(f16(result.x)), t.put(f16(result.y));
  t.put(__builtin_fmaf(a.x, -b.y, t.get<float>(2))), t.put(__builtin_fmaf(magnitude(a.y), t.get<float>(3), b.x));
}

CASE(scalar_f16) { uniformly(t, arithmetic<f16>); }
CASE(scalar_f32) { uniformly(t, arithmetic<float>); }
CASE(scalar_conversions) { uniformly(t, conversions<float>); }

CASE(scalar_multiply_adds) {
  uniformly(t, [](Thread &s) {
    float a = s.get<float>(0), b = s.get<float>(1), c = s.get<float>(2);
    s.put(__builtin_fmaf(a, b, c)), s.put(__builtin_fmaf(a, 1.3f, c)), s.put(__builtin_fmaf(a, b, 1.7f));
    s.put(float(s.get<Vector<f16, 2>>(3).y));
  });
}
