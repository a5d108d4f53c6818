// With LINKED, this file's kernel uses a function and a variable of the other.
#include <hip/hip_runtime.h>
#include <cstdio>

#ifdef LINKED
extern __device__ int offset;
__device__ int scaled(int value);
#else
static __device__ int offset;
static __device__ int scaled(int value) { return 3 * value; }
#endif
void add_squares(int *values, int count);

__global__ void fill(int *values) { values[threadIdx.x] = scaled(threadIdx.x) + offset; }

int main() {
  constexpr int COUNT = 100, OFFSET = 7;
  int *device, host[COUNT], stated = OFFSET;
  if (hipMalloc(&device, sizeof host) || hipMemcpyToSymbol(HIP_SYMBOL(offset), &stated, sizeof stated)) return 2;
  fill<<<1, COUNT>>>(device);
  add_squares(device, COUNT);
  if (hipGetLastError() || hipMemcpy(host, device, sizeof host, hipMemcpyDeviceToHost)) return 3;
  for (int i = 0; i < COUNT; i++)
    if (host[i] != 3 * i + OFFSET + i * i) return printf("[%d] is %d\n", i, host[i]);
  puts("both files are right");
  return hipFree(device);
}
