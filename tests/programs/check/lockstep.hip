// Planted exchanges within a wave that lack its barrier. A line that ends in `finds: KIND` is to be reported, and no other.
#include "buffers.h"

#define T threadIdx.x

__device__ __forceinline__ void wave_barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

__global__ void reverse(int *, int *out) {
  __shared__ int tile[32];
  tile[T] = T;
  out[T] = tile[31 - T]; // finds: missing-wave-barrier
}

__global__ void broadcast(int *in, int *out) {
  __shared__ volatile int value;
  if (T == 0) value = *in;
  out[T] = value; // finds: missing-wave-barrier
}

__global__ void overwrites_what_was_read(int *in, int *out) {
  __shared__ volatile int tile[32];
  tile[T] = T;
  wave_barrier();
  out[T] = tile[T ^ 1];
  tile[T] = in[T]; // finds: missing-wave-barrier
}

__global__ void reduction(int *in, int *out) {
  __shared__ volatile int sums[32];
  sums[T] = in[T];
  wave_barrier();
  if (T < 16) sums[T] += sums[T + 16];
  if (T < 8) out[T] = sums[T + 8]; // finds: missing-wave-barrier
}

__global__ void scan_step(int *in, int *) {
  __shared__ volatile int sums[32];
  sums[T] = in[T];
  wave_barrier();
  if (T > 0) sums[T] = sums[T - 1] + 1; // finds: missing-wave-barrier
}

__global__ void through_global(int *in, int *out) {
  in[T] = -T, out[T] = in[T ^ 1]; // finds: missing-wave-barrier
}

__global__ void shifted_in_place(int *in, int *) {
  in[T] = in[T + 1]; // finds: missing-wave-barrier
}

__global__ void bytes_to_words(int *, int *out) {
  __shared__ volatile int words[8];
  ((volatile char *)words)[T] = T;
  if (T < 8) out[T] = words[T]; // finds: missing-wave-barrier
}

__global__ void words_to_bytes(int *, int *out) {
  __shared__ volatile int words[32];
  words[T] = T;
  out[T] = ((volatile char *)words)[T + 3]; // finds: missing-wave-barrier
}

__global__ void barrier_too_early(int *, int *out) {
  __shared__ int tile[32];
  wave_barrier();
  tile[T] = T;
  out[T] = tile[T / 2]; // finds: missing-wave-barrier
}

// The rest are correct.

__global__ void with_barriers(int *in, int *out) {
  __shared__ int tile[32];
  for (int round = 0; round < 3; round++) {
    tile[T] = in[T] + round;
    wave_barrier();
    out[T] += tile[31 - T];
    __syncthreads();
  }
}

__global__ void each_its_own(int *in, int *out) {
  __shared__ volatile int tile[32];
  tile[T] = in[T];
  out[T] = tile[T] + __shfl_xor(int(T), 1);
}

int main() {
  RUN(reverse, 1, 32);
  RUN(broadcast, 1, 32);
  RUN(overwrites_what_was_read, 1, 32);
  RUN(reduction, 1, 32);
  RUN(scan_step, 1, 32);
  RUN(through_global, 1, 32);
  RUN(shifted_in_place, 1, 32);
  RUN(bytes_to_words, 1, 32);
  RUN(words_to_bytes, 1, 32);
  RUN(barrier_too_early, 1, 32);
  RUN(with_barriers, 1, 32);
  RUN(each_its_own, 1, 32);
}
