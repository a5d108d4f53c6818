// A bug in source that hipRTC builds before the first call of HIP.

#include <hip/hip_runtime.h>
#include <hip/hiprtc.h>
#include <vector>

const char *SOURCE = R"(extern "C" __global__ void overrun(int *out) {
  out[threadIdx.x] = 1;
})";

int main() {
  hiprtcProgram program;
  const char *options[] = {"--offload-arch=gfx1030"};
  size_t size;
  if (hiprtcCreateProgram(&program, SOURCE, "overrun.hip", 0, nullptr, nullptr) ||
      hiprtcCompileProgram(program, 1, options) || hiprtcGetCodeSize(program, &size))
    return 2;
  std::vector<char> code(size);
  hipModule_t module;
  hipFunction_t kernel;
  int *out;
  void *arguments[] = {&out};
  if (hiprtcGetCode(program, code.data()) || hipModuleLoadData(&module, code.data()) ||
      hipModuleGetFunction(&kernel, module, "overrun") || hipMalloc(&out, 63 * sizeof(int)) ||
      hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, nullptr, arguments, nullptr))
    return 2;
  return hipFree(out) ? 2 : 0;
}
