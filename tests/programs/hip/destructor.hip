// A device destructor runs when the program exits, before the host's own destructors.
#include <hip/hip_runtime.h>
#include <stdio.h>

static int *word;
static __device__ int *seen;

__global__ void start(int *word) { *(seen = word) = 10; }

__attribute__((destructor)) __device__ void end() { *seen += 1; }

#ifndef __HIP_DEVICE_COMPILE__
__attribute__((destructor)) static void report() { printf("%d\n", *word); }
#endif

int main() {
  if (hipHostMalloc(&word, sizeof *word) != hipSuccess) return 1;
  start<<<1, 1>>>(word);
}
