#include "case.h"

#ifdef __AMDGPU__
// Both rounding fields of MODE.
#define SET_MODE(mode) __builtin_amdgcn_s_setreg(1 | 3 << 11, __builtin_amdgcn_readfirstlane((mode) * 5))
#else
#include <fenv.h>
static const int MODES[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
#define SET_MODE(mode) fesetround(MODES[mode])
#endif

// Calls keep the arithmetic between the changes of mode.
NOINLINE static void singles(Thread &t) {
  float a = t.get<float>(0), b = t.get<float>(1), c = t.get<float>(2);
  t.put(a + b), t.put(a - a * 1.0f), t.put(a * b), t.put(a / b), t.put(__builtin_fmaf(a, b, c));
  t.put(float(t.get<double>(1))), t.put(float(t.get<i32>(3))), t.put(float(t.get<u32>(4)));
}

NOINLINE static void doubles(Thread &t) {
  double a = t.get<double>(0), b = t.get<double>(1), c = t.get<double>(2);
  t.put(a - b), t.put(a * b), t.put(a / b), t.put(__builtin_fma(a, b, c));
}

CASE(constant_modes) {
  SET_MODE(1), singles(t), doubles(t);
  SET_MODE(2), singles(t), doubles(t);
  SET_MODE(3), singles(t), doubles(t);
  SET_MODE(0), singles(t), doubles(t);
}

CASE(computed_modes) {
#pragma nounroll
  for (u32 round = 0; round < 4; round++) SET_MODE((t.uniform[0] + round) % 4), singles(t), doubles(t);
  SET_MODE(0);
}
