// A kernel that hipRTC builds, and whose source is in no file.
#include <hip/hip_runtime.h>
#include <hip/hiprtc.h>
#include <vector>

const char *SOURCE = R"(extern "C" __global__ void triple(int *out, int offset) {
  int value = 3 * threadIdx.x;
  value += offset;
  out[threadIdx.x] = value;
})";

int main(int argc, char **argv) {
  hiprtcProgram program;
  size_t size;
  if (hiprtcCreateProgram(&program, SOURCE, "triple.hip", 0, nullptr, nullptr) ||
      hiprtcCompileProgram(program, argc - 1, (const char **)argv + 1) || hiprtcGetCodeSize(program, &size))
    return 2;
  std::vector<char> code(size);
  hipModule_t module;
  hipFunction_t kernel;
  int *out, offset = 100;
  void *arguments[] = {&out, &offset};
  return hiprtcGetCode(program, code.data()) || hipModuleLoadData(&module, code.data()) ||
         hipModuleGetFunction(&kernel, module, "triple") || hipMalloc(&out, 128 * sizeof(int)) ||
         hipModuleLaunchKernel(kernel, 1, 1, 1, 128, 1, 1, 0, nullptr, arguments, nullptr) || hipFree(out);
}
