// Built for the device only, and loaded by `edges` from the path in $HIP_TEST_MODULE.
#include <hip/hip_runtime.h>

__device__ int offset = 100;

extern "C" __global__ void scale(short factor, int *values) {
  values[threadIdx.x] = values[threadIdx.x] * factor + offset;
}
