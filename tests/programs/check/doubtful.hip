// Correct kernels that compile to the same instructions as a bug. None of them fails a run.
#include "buffers.h"

__global__ void merged_stores(int *in, int *out) {
  __shared__ int tile[64];
  int value = in[ID];
  if (threadIdx.x >= 48) {
    out[ID] = value;
    return;
  }
  tile[threadIdx.x] = value;
  __syncthreads();
  out[ID] = tile[47 - threadIdx.x];
}

__global__ void adjacent_arrays(int *in, int *out) {
  __shared__ int a[32], b[32];
  const int k = in[ID] - 1;
  if (threadIdx.x < 32) a[threadIdx.x] = 1, b[threadIdx.x] = 2;
  __syncthreads();
  out[ID] = k < 32 ? a[k] : b[k - 32];
}

struct alignas(32) Padded {
  int value;
};
struct Flags {
  unsigned low : 3, high : 5;
};

__global__ void fills(Padded *padded, Flags *flags) { padded[ID].value = 1, flags[ID].low = 2; }
__global__ void copies(const Padded *from, Padded *to) { to[ID] = from[ID]; }

int main() {
  RUN(merged_stores, 1, 64);
  RUN(adjacent_arrays, 1, 64);
  Padded *from, *to;
  Flags *flags;
  if (hipMalloc(&from, 64 * sizeof *from) || hipMalloc(&to, 64 * sizeof *to) || hipMalloc(&flags, 64 * sizeof *flags))
    return 2;
  fills<<<1, 64>>>(from, flags);
  copies<<<1, 64>>>(from, to);
  return hipFree(from) || hipFree(to) || hipFree(flags);
}
