// Workgroups that are suspended while they wait. Each keeps its own record of shared memory.

#include <hip/hip_runtime.h>

constexpr unsigned BLOCKS = 1024, THREADS = 64, FORGETFUL = 700;

__global__ void meet(unsigned *arrived, unsigned *out) {
  __shared__ unsigned sound[THREADS], sometimes_set[THREADS];
  sound[threadIdx.x] = blockIdx.x;
  if (blockIdx.x != FORGETFUL) sometimes_set[threadIdx.x] = 1;
  if (threadIdx.x == 0) {
    atomicAdd(arrived, 1);
    while (__hip_atomic_load(arrived, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT) < BLOCKS) {}
  }
  __syncthreads();
  unsigned other = THREADS - 1 - threadIdx.x;
  out[blockIdx.x * THREADS + threadIdx.x] = sound[other] + sometimes_set[other];  // finds: uninitialised-read
}

int main() {
  unsigned *arrived, *out;
  if (hipMalloc(&arrived, 4) || hipMemset(arrived, 0, 4) || hipMalloc(&out, 4 * BLOCKS * THREADS)) return 2;
  meet<<<BLOCKS, THREADS>>>(arrived, out);
  return hipFree(arrived) || hipFree(out) ? 2 : 0;
}
