// Planted accesses outside a buffer descriptor's range. A line that ends in `finds: KIND` is to be reported, and no other.
#include "buffers.h"

using Descriptor = int __attribute__((ext_vector_type(4)));
using Four = int __attribute__((ext_vector_type(4)));

__device__ int load(Descriptor, int, int, int) __asm("llvm.amdgcn.raw.buffer.load.i32");
__device__ char load_byte(Descriptor, int, int, int) __asm("llvm.amdgcn.raw.buffer.load.i8");
__device__ Four load_four(Descriptor, int, int, int) __asm("llvm.amdgcn.raw.buffer.load.v4i32");
__device__ void store(int, Descriptor, int, int, int) __asm("llvm.amdgcn.raw.buffer.store.i32");
__device__ void store_short(short, Descriptor, int, int, int) __asm("llvm.amdgcn.raw.buffer.store.i16");
__device__ int add(int, Descriptor, int, int, int) __asm("llvm.amdgcn.raw.buffer.atomic.add.i32");

__device__ __forceinline__ Descriptor describe(int *start, int bytes) {
#ifdef __GFX9__
  constexpr int FORMAT = 0x00020000;
#else
  constexpr int FORMAT = 0x31014000;
#endif
  return {int(size_t(start)), int(size_t(start) >> 32), bytes, FORMAT};
}

__global__ void load_past_end(int *in, int *out) {
  out[ID] = load(describe(in, 252), 4 * ID, 0, 0); // finds: dropped-buffer-access
}

__global__ void store_past_end(int *, int *out) {
  store(1, describe(out, 252), 4 * ID, 0, 0); // finds: dropped-buffer-access
}

__global__ void size_in_elements(int *in, int *out) {
  out[ID] = load(describe(in, 64), 4 * ID, 0, 0); // finds: dropped-buffer-access
}

__global__ void negative_offset(int *in, int *out) {
  out[ID] = load(describe(in + 1, 256), 4 * in[ID] - 8, 0, 0); // finds: dropped-buffer-access
}

__global__ void atomic_past_end(int *, int *out) {
  add(1, describe(out, 16), 4 * (ID % 5), 0, 0); // finds: dropped-buffer-access
}

__global__ void vector_straddles_end(int *in, int *out) {
  ((Four *)out)[ID] = load_four(describe(in, 1020), 16 * ID, 0, 0); // finds: dropped-buffer-access
}

__global__ void byte_past_end(int *in, int *out) {
  out[ID] = load_byte(describe(in, 63), ID, 0, 0); // finds: dropped-buffer-access
}

__global__ void empty_range(int *, int *out) {
  store_short(1, describe(out, 0), 2 * ID, 0, 0); // finds: dropped-buffer-access
}

__global__ void all_inside(int *in, int *out) {
  store(load(describe(in, 256), 4 * ID, 0, 0), describe(out, 256), 4 * ID, 0, 0);
}

__global__ void idle_lanes_outside(int *, int *out) {
  if (ID < 4) store(1, describe(out, 16), 4 * ID, 0, 0);
}

int main() {
  RUN(load_past_end, 1, 64);
  RUN(store_past_end, 1, 64);
  RUN(size_in_elements, 1, 64);
  RUN(negative_offset, 1, 64);
  RUN(atomic_past_end, 1, 64);
  RUN(vector_straddles_end, 1, 64);
  RUN(byte_past_end, 1, 64);
  RUN(empty_range, 1, 64);
  RUN(all_inside, 1, 64);
  RUN(idle_lanes_outside, 1, 64);
}
