#include <hip/hip_runtime.h>

__device__ int offset;
__device__ __noinline__ int scaled(int value) { return 3 * value; }

__global__ void add_square(int *values) { values[threadIdx.x] += threadIdx.x * threadIdx.x; }

void add_squares(int *values, int count) { add_square<<<1, count>>>(values); }
