// One missing barrier, which makes races of several lines.
#include "buffers.h"

__global__ void stencil(int *in, int *out) {
  __shared__ volatile int tile[256];
  tile[threadIdx.x] = in[ID];
  out[ID] = tile[threadIdx.x ^ 32];
  out[ID + 256] = tile[threadIdx.x ^ 64];
  out[ID + 512] = tile[threadIdx.x ^ 128];
}

int main() { RUN(stencil, 1, 256); }
