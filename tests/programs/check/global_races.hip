// Planted races in global memory. A line that ends in `finds: KIND` is to be reported, and no other.
// Either side of a race may come second, so each has both on one line.
#include "buffers.h"

__global__ void sum_without_atomics(int *in, int *out) {
  if (threadIdx.x == 0) *out += in[blockIdx.x]; // finds: race
}

__global__ void block_index_forgotten(int *, int *out) {
  out[threadIdx.x] = ID + 1; // finds: race
}

__global__ void stencil_in_place(int *in, int *) {
  in[ID] = in[ID + 1] * 2; // finds: race
}

__global__ void waves_exchange_without_barrier(int *in, int *out) {
  in[ID] = -ID, out[ID] = in[127 - ID]; // finds: race
}

__global__ void barrier_does_not_order_blocks(int *in, int *out) {
  in[ID] = -ID, __syncthreads(), out[ID] = in[ID ^ 64]; // finds: race
}

__global__ void lanes_store_different_values(int *, int *out) {
  out[ID / 2] = ID + 1; // finds: race
}

__global__ void cleared_while_counting(int *in, int *) {
  if (ID == 0) *in = -5; else atomicAdd(in, ID); // finds: race
}

__global__ void tiles_overlap_by_a_byte(int *, int *out) {
  ((char *)out)[blockIdx.x * 63 + threadIdx.x] = 1 + blockIdx.x; // finds: race
}

__global__ void transposed_in_place(int *in, int *) {
  in[blockIdx.x * 32 + threadIdx.x] = -in[threadIdx.x * 32 + blockIdx.x]; // finds: race
}

// The rest are correct.

__global__ void waves_exchange_across_barrier(int *in, int *out) {
  in[ID] = -ID;
  __syncthreads();
  out[ID] = in[ID ^ 64];
}

__global__ void all_set_one_flag(int *in, int *out) {
  if (in[ID] % 3 == 0) *out = 1;
}

__global__ void neighbours_write_bytes_of_one_word(int *, int *out) {
  if (threadIdx.x == 0) ((char *)out)[blockIdx.x] = 1 + blockIdx.x;
}

__global__ void all_add(int *in, int *out) { atomicAdd(out + ID % 3, in[ID]); }

__global__ void last_block_sums(int *in, int *out) {
  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    out[2 + blockIdx.x] = in[blockIdx.x];
    __threadfence();
    is_last = atomicAdd(out, 1) == gridDim.x - 1;
  }
  __syncthreads();
  if (is_last && threadIdx.x < gridDim.x) atomicAdd(out + 1, out[2 + threadIdx.x]);
}

__global__ void under_a_lock(int *in, int *out) {
  if (threadIdx.x != 0) return;
  while (atomicCAS(out, 0, 1)) {}
  __threadfence();
  *in += 1;
  __threadfence();
  atomicExch(out, 0);
}

__global__ void adds_one(int *in, int *) { in[ID] += 1; }
__global__ void reads_across(int *in, int *out) { out[ID] = in[255 - ID]; }

int main() {
  RUN(sum_without_atomics, 4, 64);
  RUN(block_index_forgotten, 2, 64);
  RUN(stencil_in_place, 4, 64);
  RUN(waves_exchange_without_barrier, 1, 128);
  RUN(barrier_does_not_order_blocks, 2, 64);
  RUN(lanes_store_different_values, 1, 32);
  RUN(cleared_while_counting, 4, 64);
  RUN(tiles_overlap_by_a_byte, 2, 64);
  RUN(transposed_in_place, 32, 32);

  RUN(waves_exchange_across_barrier, 4, 128);
  RUN(all_set_one_flag, 8, 128);
  RUN(neighbours_write_bytes_of_one_word, 8, 64);
  RUN(all_add, 8, 128);
  RUN(last_block_sums, 8, 128);
  RUN(under_a_lock, 8, 64);
  // A launch is ordered after the one before it.
  with_buffers([](int *in, int *out) {
    adds_one<<<4, 64>>>(in, out);
    reads_across<<<4, 64>>>(in, out);
  });
}
