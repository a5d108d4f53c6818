#define APPLY(f) kernel void of_##f(global float *values) { values[0] = f(values[1]); }

APPLY(sqrt)
APPLY(rsqrt)
APPLY(log)
