// Built for an ISA that no translating device runs, and linked into `edges`.
#include <hip/hip_runtime.h>

__global__ void foreign_kernel(int *out) { *out = 1; }

hipError_t launch_foreign_kernel(int *out) {
  foreign_kernel<<<1, 1>>>(out);
  return hipGetLastError();
}

hipError_t probe_foreign_kernel() {
  hipFuncAttributes attributes;
  return hipFuncGetAttributes(&attributes, (const void *)foreign_kernel);
}
