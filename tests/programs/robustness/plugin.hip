// A library whose static constructor and destructor run kernels, and wait for them. The dynamic
// loader holds its lock meanwhile.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cassert>
#include <cstdio>

#define HIP(call)                                                    \
  if (hipError_t error = (call)) {                                   \
    printf("line %d: %s\n", __LINE__, hipGetErrorName(error));       \
    fflush(stdout);                                                  \
    _exit(1);                                                        \
  }

__global__ void count_threads(int *total) { atomicAdd(total, 1); }
__global__ void insist(int value) { assert(value == 42); }
__global__ void greet(int word) { printf("the plugin says %d\n", word); }

__device__ __attribute__((noinline)) int descend(int depth) {
  volatile int frame[16];
  frame[depth % 16] = depth;
  return depth == 0 ? 0 : descend(depth - 1) + frame[depth % 16];
}
__global__ void recurse(int *sum, int depth) { *sum = descend(depth); }

static bool launches_last;

// Its lifetime lies outside that of the library's registration, at both ends.
static struct Counter {
  int *total;
  hipStream_t stream;

  Counter() {
    HIP(hipMalloc(&total, sizeof *total));
    HIP(hipStreamCreate(&stream));
    HIP(hipMemsetAsync(total, 0, sizeof *total, stream));
    HIP(hipLaunchHostFunc(stream, [](void *) {}, nullptr));
    HIP(hipStreamSynchronize(stream));
  }

  void add(int threads) {
    count_threads<<<2, threads / 2, 0, stream>>>(total);
    HIP(hipGetLastError());
  }

  ~Counter() {
    if (launches_last) add(6);
    int value;
    HIP(hipMemcpy(&value, total, sizeof value, hipMemcpyDeviceToHost));
    HIP(hipStreamDestroy(stream));
    HIP(hipFree(total));
    printf("counted %d\n", value);
  }
} counter;

// Leaves two kernels in flight.
extern "C" void count() { counter.add(64), counter.add(30); }

extern "C" void finish() { HIP(hipStreamSynchronize(counter.stream)); }

extern "C" void launch_from_the_destructor() { launches_last = true; }

extern "C" void greet_without_waiting() {
  greet<<<1, 1>>>(7);
  HIP(hipGetLastError());
}

extern "C" int fail_an_assertion() {
  insist<<<1, 1>>>(0);
  return hipDeviceSynchronize();
}

extern "C" int overflow_the_stack() {
  recurse<<<1, 1>>>(counter.total, 4);
  HIP(hipDeviceSynchronize());
  recurse<<<1, 1>>>(counter.total, 1 << 24);
  return hipDeviceSynchronize();
}
