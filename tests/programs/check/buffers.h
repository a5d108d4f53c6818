// What the programs with planted bugs share.
#include <hip/hip_runtime.h>

#define ID (blockIdx.x * blockDim.x + threadIdx.x)

// Gives `launch` 4,096 words that count up from one, and 4,096 zeros.
template <class Launch> void with_buffers(Launch launch) {
  constexpr int COUNT = 4096;
  int host[2 * COUNT] = {}, *device;
  for (int i = 0; i < COUNT; i++) host[i] = i + 1;
  if (hipMalloc(&device, sizeof host) || hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice)) abort();
  launch(device, device + COUNT);
  if (hipDeviceSynchronize() || hipFree(device)) abort();
}

#define RUN(kernel, blocks, threads) with_buffers([](int *in, int *out) { kernel<<<blocks, threads>>>(in, out); })
