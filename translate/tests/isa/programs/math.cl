#define FUNCTION(name, T)                                             \
  kernel void name##_##T(global const T *in, global T *out) {         \
    out[get_local_id(0)] = name(in[get_local_id(0)]);                 \
  }
#define BOTH(name) FUNCTION(name, float) FUNCTION(name, double)

#define power(x) pow(x, (__typeof__(x))2.5)
#define quotient(x) (-(x + 1) / (x - 2))
#define inverse(x) (3 / x)
#define third(x) (x / 3)
#define modulo(x) fmod(x, 3)

BOTH(sin) BOTH(cos) BOTH(tan) BOTH(asin) BOTH(atan) BOTH(sinh) BOTH(tanh) BOTH(exp) BOTH(exp2)
BOTH(expm1) BOTH(log) BOTH(log10) BOTH(log1p) BOTH(cbrt) BOTH(sqrt) BOTH(power) BOTH(modulo)
BOTH(quotient) BOTH(inverse) BOTH(third)
