// Kernels whose counts can be worked out by hand. A `// @NAME` gives a line a name for the tests.
#include <hip/hip_runtime.h>

#define ID (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void strides(const volatile float *in, float *out, int two, int far) {
  float sum = in[ID];       // @dense
  sum += in[ID * two];      // @every_other
  sum += in[ID * far];      // @far_apart
  sum += in[ID + two / 2];  // @misaligned
  sum += in[ID / far];      // @same_word
  out[ID] = sum;            // @store
}

__global__ void banks(float *out, int two, int row) {
  __shared__ volatile float tile[64 * 33];
  const int t = threadIdx.x;
  tile[t] = t;              // @no_conflict
  tile[t * two] = t;        // @two_way
  tile[t * row] = t;        // @column
  tile[t * (row + 1)] = t;  // @padded
  out[ID] = tile[t / row];  // @broadcast
}

__global__ void diverges(float *out, int rounds) {
  float x = ID;
  if (ID % 4 == 0)
    asm volatile("v_add_f32 %0, 1.0, %0" : "+v"(x)); // @quarter
#pragma unroll 1
  for (int round = 0; round < ID % rounds; round++)
    asm volatile("v_fma_f32 %0, %0, %0, %0" : "+v"(x)); // @uneven
  out[ID] = x;
}

__global__ void indexes_an_array(float *out, int index) {
  volatile float own[64];
  own[index] = 1;       // @private_store
  out[ID] = own[index];
}

int main() {
  float *in, *out;
  if (hipMalloc(&in, 1 << 20) || hipMalloc(&out, 1 << 20) || hipMemset(in, 0, 1 << 20)) return 2;
  for (int launch = 0; launch < 3; launch++) strides<<<10, 128>>>(in, out, 2, 64);
  banks<<<5, 64>>>(out, 2, 32);
  diverges<<<2, 128>>>(out, 8);
  indexes_an_array<<<1, 128>>>(out, 5);
  return hipFree(in) || hipFree(out);
}
