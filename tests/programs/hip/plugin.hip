// Built as a shared library, which `reports` opens from the path in $HIP_TEST_PLUGIN.
#include <hip/hip_runtime.h>

static __device__ int launches;

static __global__ void count(int *out) { *out = ++launches; }

extern "C" const void *plugin_kernel() { return (const void *)count; }
