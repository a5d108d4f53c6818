// Built for the device only, and loaded by `edges` from the path in $HIP_TEST_MODULE.
#include <hip/hip_runtime.h>

__device__ int offset = 100;

__managed__ long long tally[2] = {5, 7};

extern "C" __global__ void add_tallies() { tally[0] += tally[1]; }

extern "C" __global__ void scale(short factor, int *values) {
  values[threadIdx.x] = values[threadIdx.x] * factor + offset;
}
