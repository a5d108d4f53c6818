// Kernels to debug. The first argument chooses one. A `// @NAME` gives a line a name for the tests.
#include <cassert>
#include <cstdio>
#include <hip/hip_runtime.h>
#include <string>

struct Point {
  int x;
  float weight;
};

__device__ int bias = 1000;

__device__ int square(int n) {
  int product = n * n; // @square
  return product;
}

__device__ int score(Point point) {
  int squared = square(point.x); // @score
  return squared + bias;
}

__global__ void reverse(int *out, int scale) {
  __shared__ int tile[96];
  int id = blockIdx.x * blockDim.x + threadIdx.x; // @first
  Point point = {id * scale, 0.5f};               // @point
  int own[3] = {id, id + 1, id + 2};              // @own
  tile[threadIdx.x] = score(point);               // @call
  __syncthreads();                                // @barrier
  if (id % 2)                                     // @branch
    own[0] = -1;                                  // @odd
  else
    own[0] = -2;                                  // @even
  out[id] = tile[95 - threadIdx.x] + own[0];      // @last
}

__global__ void wild(int *out, int *nowhere) {
  bool is_chosen = blockIdx.x == 2 && threadIdx.x == 70;
  if (blockIdx.x == 2 && threadIdx.x == 3) printf("before\n");
  int *place = is_chosen ? nowhere : out;
  *place = 1; // @wild
}

__global__ void asserts(int limit) {
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  assert(id != limit); // @assert
}

__global__ void overruns(int *out) {
  int id = blockIdx.x * blockDim.x + threadIdx.x;
  out[id + 1] = id; // @overrun
}

int main(int, char **argv) {
  std::string chosen = argv[1];
  int *out, first = 0;
  if (hipMalloc(&out, 4 * 96 * sizeof(int))) return 2; // @host
  if (chosen == "reverse") reverse<<<4, 96>>>(out, 2);
  if (chosen == "wild") wild<<<4, 96>>>(out, (int *)0x40);
  if (chosen == "asserts") asserts<<<4, 96>>>(170);
  if (chosen == "overruns") overruns<<<4, 96>>>(out);
  hipError_t status = hipMemcpy(&first, out, sizeof first, hipMemcpyDeviceToHost);
  printf("%s %d\n", hipGetErrorName(status), first); // @end
  return status || hipFree(out);
}
