#pragma OPENCL EXTENSION cl_khr_fp16 : enable

#define EXTREMES(T) \
    kernel void of_##T(global T *values) { values[0] = fmin(fmax(values[1], values[2]), -values[3]); }

EXTREMES(half)
EXTREMES(half2)
EXTREMES(float)
EXTREMES(double)
