// Planted missing waits, in inline assembly. A line that ends in `finds: KIND` is to be reported, and no other.
#include "buffers.h"

#define LOAD(to, from) asm volatile("global_load_dword %0, %1, off" : "=&v"(to) : "v"(from))
#define READ_LDS(to, offset) asm volatile("ds_read_b32 %0, %1" : "=&v"(to) : "v"(offset) : "memory")
#define WRITE_LDS(offset, value) asm volatile("ds_write_b32 %0, %1" ::"v"(offset), "v"(value) : "memory")
#define LOAD_SCALAR(to, from) asm volatile("s_load_dword %0, %1, 0" : "=&s"(to) : "s"(from))
#define USE(value) asm volatile("v_xor_b32 %0, 1, %0" : "+v"(value))
#define USE_SCALAR(value) asm volatile("s_mov_b32 %0, %0" : "+s"(value))
#define WAIT(counts) asm volatile("s_waitcnt " counts ::: "memory")
#define WAIT_FOR_ALL WAIT("vmcnt(0) lgkmcnt(0)")
#define BARE_BARRIER asm volatile("s_barrier" ::: "memory")

template <class T> __device__ unsigned offset_of(T *shared) { return (unsigned)(size_t)shared; }

__global__ void no_wait(int *in, int *out) {
  int a;
  LOAD(a, in + ID);
  USE(a); // finds: missing-wait
  WAIT_FOR_ALL;
  out[ID] = a;
}

__global__ void count_too_high(int *in, int *out) {
  int a, b;
  LOAD(a, in + ID);
  LOAD(b, in + ID + 1);
  WAIT("vmcnt(1)");
  USE(a);
  USE(b); // finds: missing-wait
  asm volatile("s_waitcnt vmcnt(0)" : "+v"(b));
  out[ID] = a + b;
}

__global__ void wrong_counter(int *in, int *out) {
  int a;
  LOAD(a, in + ID);
  WAIT("lgkmcnt(0)");
  USE(a); // finds: missing-wait
  WAIT_FOR_ALL;
  out[ID] = a;
}

__global__ void from_lds(int *, int *out) {
  __shared__ int tile[64];
  tile[threadIdx.x] = ID;
  __syncthreads();
  int a;
  READ_LDS(a, offset_of(&tile[63 - threadIdx.x]));
  WAIT("vmcnt(0)");
  USE(a); // finds: missing-wait
  WAIT_FOR_ALL;
  out[ID] = a + tile[0];
}

__global__ void scalars_finish_in_any_order(int *in, int *out) {
  int a, b;
  LOAD_SCALAR(a, in);
  LOAD_SCALAR(b, out);
  WAIT("lgkmcnt(1)");
  USE_SCALAR(a); // finds: missing-wait
  WAIT_FOR_ALL;
  USE_SCALAR(b);
  out[ID + 1] = a + b;
}

__global__ void wait_on_one_path(int *in, int *out) {
  int a;
  LOAD(a, in + ID);
  if (blockIdx.x == 0) WAIT("vmcnt(0)");
  USE(a); // finds: missing-wait
  WAIT_FOR_ALL;
  out[ID] = a;
}

__global__ void used_in_the_next_round(int *in, int *out) {
  int a = 0;
#pragma unroll 1
  for (int round = 0; round <= gridDim.x; round++) {
    USE(a); // finds: missing-wait
    asm volatile("global_load_dword %0, %1, off" : "+v"(a) : "v"(in + ID + round));
  }
  asm volatile("s_waitcnt vmcnt(0)" : "+v"(a));
  out[ID] = a;
}

__global__ void store_passes_the_barrier(int *, int *out) {
  __shared__ volatile int tile[128];
  WRITE_LDS(offset_of(&tile[threadIdx.x]), ID);
  BARE_BARRIER;
  out[ID] = tile[127 - threadIdx.x]; // finds: missing-wait
}

__global__ void stored_at_once(int *in, int *out) {
  int a;
  LOAD(a, in + ID);
  out[ID] = a; // finds: missing-wait
}

// Only the path that is taken counts.
__global__ void waits_whenever_it_loads(int *in, int *out) {
  int a = 0, again = gridDim.x;
  asm volatile("" : "+s"(again));
  if (gridDim.x == 1) asm volatile("global_load_dword %0, %1, off" : "+v"(a) : "v"(in + ID));
  if (again == 1) WAIT("vmcnt(0)");
  USE(a);
  WAIT_FOR_ALL;
  out[ID] = a;
}

__global__ void waits_just_enough(int *in, int *out) {
  int a, b;
  LOAD(a, in + ID);
  LOAD(b, in + ID + 1);
  WAIT("vmcnt(1)");
  USE(a);
  WAIT("vmcnt(0)");
  USE(b);
  out[ID] = a + b;
}

int main() {
  RUN(no_wait, 1, 64);
  RUN(count_too_high, 1, 64);
  RUN(wrong_counter, 1, 64);
  RUN(from_lds, 1, 64);
  RUN(scalars_finish_in_any_order, 1, 64);
  RUN(wait_on_one_path, 2, 64);
  RUN(used_in_the_next_round, 1, 64);
  RUN(store_passes_the_barrier, 1, 128);
  RUN(stored_at_once, 1, 64);
  RUN(waits_whenever_it_loads, 1, 64);
  RUN(waits_just_enough, 1, 64);
}
