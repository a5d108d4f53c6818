// What users of AMD's runtime have reported as bugs, and libraries that come and go.
#include <dlfcn.h>
#include <sys/mman.h>

#include "fixtures.h"

CASE(grid_over_32_bits) {
  Buffer<uint32_t> value(256);
  // 2^32 + 256 threads must not become 256, on any axis or by any call.
  constexpr unsigned blocks = (1 << 24) + 1;
  uint32_t step = 1;
  void *arguments[] = {&value.data, &step};
  const void *host = (const void *)advance;
  hipFunction_t function;
  HIP(hipGetFuncBySymbol(&function, host));
  EXPECT(hipErrorInvalidConfiguration, hipLaunchKernel(host, blocks, 256, arguments));
  EXPECT(hipErrorInvalidConfiguration, hipLaunchKernel(host, dim3(1, blocks), dim3(1, 256), arguments));
  EXPECT(hipErrorInvalidConfiguration, hipLaunchKernel(host, dim3(1, 1, 4 * blocks), dim3(1, 1, 64), arguments));
  EXPECT(hipErrorInvalidConfiguration, hipModuleLaunchKernel(function, blocks, 1, 1, 256, 1, 1, 0, nullptr, arguments, nullptr));
  hipGraph_t graph;
  hipGraphNode_t node;
  hipKernelNodeParams launch{256, nullptr, (void *)advance, blocks, arguments, 0};
  HIP(hipGraphCreate(&graph, 0));
  EXPECT(hipErrorInvalidConfiguration, hipGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
  EACH(value.read(), 0);
}

CASE(copy_over_4_gib) {
  constexpr size_t size = (1ull << 32) + (1 << 20), stride = size / 16;
  char *device, *pinned;
  HIP(hipMalloc(&device, size));
  HIP(hipHostMalloc(&pinned, size));
  // The last byte of each sixteenth is marked, which leaves most of the source untouched.
  for (size_t part = 1; part <= 16; ++part) {
    HIP(hipMemset(device + part * stride - 1, part, 1));
    pinned[part * stride - 1] = 0;
  }
  HIP(hipMemcpy(pinned, device, size, hipMemcpyDeviceToHost));
  for (size_t part = 1; part <= 16; ++part) REQUIRE(pinned[part * stride - 1] == char(part));
  HIP(hipHostFree(pinned));
  HIP(hipFree(device));
}

static char *copy_to_own_pages(const std::vector<char> &bytes) {
  void *pages = mmap(nullptr, bytes.size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED);
  return static_cast<char *>(memcpy(pages, bytes.data(), bytes.size()));
}

static void require_scales(hipFunction_t scale) {
  Buffer<int> values(std::vector<int>{1});
  short factor = 2;
  void *arguments[] = {&factor, &values.data};
  HIP(hipModuleLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  EACH(values.read(), 102);
}

CASE(image_in_two_mappings) {
  // The mappings meet within the code object, which starts a page into the bundle.
  auto bytes = module_image();
  bytes.insert(bytes.begin(), 2048, 0);
  char *pages = copy_to_own_pages(bytes), *image = pages + 2048;
  REQUIRE(bytes.size() > 8192 && mprotect(pages, 8192, PROT_READ) == 0);
  hipModule_t module;
  hipFunction_t scale;
  HIP(hipModuleLoadData(&module, image));
  HIP(hipModuleGetFunction(&scale, module, "scale"));
  require_scales(scale);
}

extern "C" {
void *__hipRegisterFatBinary(const void *wrapper);
void __hipRegisterFunction(void *binary, const void *host, const char *, const char *name, int, void *, void *, void *, void *, void *);
void __hipUnregisterFatBinary(void *binary);
}

// Loading a library registers its kernels. That costs no more after `hipInit` than before if it
// does not read the image, which here cannot be read until a kernel is wanted.
CASE(registration_is_lazy) {
  auto bytes = module_image();
  static struct {
    uint32_t magic = 0x48495046, version = 1;
    char *image, *unused = nullptr;
  } wrapper;
  static char stand_ins[5000];
  wrapper.image = copy_to_own_pages(bytes);
  HIP(hipInit(0));
  REQUIRE(mprotect(wrapper.image, bytes.size(), PROT_NONE) == 0);
  void *binary = __hipRegisterFatBinary(&wrapper);
  for (char &host : stand_ins) __hipRegisterFunction(binary, &host, "scale", "scale", -1, nullptr, nullptr, nullptr, nullptr, nullptr);
  Buffer<uint32_t> value(1);
  LAUNCH(advance<<<1, 1>>>(value.data, 1));
  REQUIRE(mprotect(wrapper.image, bytes.size(), PROT_READ) == 0);
  hipFunction_t scale;
  HIP(hipGetFuncBySymbol(&scale, &stand_ins[4321]));
  require_scales(scale);
  __hipUnregisterFatBinary(binary);
}

CASE(library_is_unloaded) {
  Buffer<int> out(1);
  void *arguments[] = {&out.data};
  for (int round = 0; round < 3; ++round) {
    void *library = dlopen(getenv("HIP_TEST_PLUGIN"), RTLD_NOW);
    REQUIRE(library != nullptr);
    const void *kernel = ((const void *(*)())dlsym(library, "plugin_kernel"))();
    HIP(hipLaunchKernel(kernel, 1, 1, arguments));
    HIP(hipLaunchKernel(kernel, 1, 1, arguments));
    // Its kernels may still be running, and its variables start afresh next time.
    REQUIRE(dlclose(library) == 0);
    EACH(out.read(), 2);
    EXPECT(hipErrorInvalidDeviceFunction, hipLaunchKernel(kernel, 1, 1, arguments));
  }
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
