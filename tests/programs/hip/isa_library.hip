// A library that prints the ISA which its host code is told of, and the one which its kernel runs as.
#include "check.h"

static __global__ void name_processor(char *name) {
#ifdef __HIP_DEVICE_COMPILE__
  __builtin_memcpy(name, __amdgcn_processor__, sizeof __amdgcn_processor__);
#endif
}

extern "C" void report() {
  hipDeviceProp_t properties;
  HIP(hipGetDeviceProperties(&properties, 0));
  Buffer<char> name(32);
  LAUNCH(name_processor<<<1, 1>>>(name.data));
  printf("%s/%s\n", properties.gcnArchName, name.read().data());
}
