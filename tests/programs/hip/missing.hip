// Kernels and symbols that are not found. Each case is run alone, since the test reads what it prints.
#include "fixtures.h"

extern "C" {
void *__hipRegisterFatBinary(const void *wrapper);
void __hipRegisterFunction(void *binary, const void *host, const char *, const char *name, int, void *, void *, void *, void *, void *);
void __hipRegisterVar(void *binary, void *host, const char *, const char *name, int, size_t, int, int);
}

// Registers the module's image as compiled code would. Gives the stand-in of a kernel of this name.
static const void *register_kernel(const char *name, uint32_t version = 1, void **binary = nullptr) {
  static auto image = module_image();
  static struct {
    uint32_t magic, version;
    char *image, *unused;
  } wrapper{0x48495046, version, image.data(), nullptr};
  static char stand_in;
  void *handle = __hipRegisterFatBinary(&wrapper);
  __hipRegisterFunction(handle, &stand_in, name, name, -1, nullptr, nullptr, nullptr, nullptr, nullptr);
  if (binary) *binary = handle;
  return &stand_in;
}

CASE(probe) {
  hipModule_t module;
  hipFunction_t function;
  void *address;
  HIP(hipModuleLoadData(&module, module_image().data()));
  EXPECT(hipErrorNotFound, hipModuleGetFunction(&function, module, "absent"));
  EXPECT(hipErrorNotFound, hipModuleGetGlobal(&address, nullptr, module, "absent"));
  EXPECT(hipErrorInvalidValue, hipGetProcAddress("hipNoSuchCall", &address, 600, 0, nullptr));
}

CASE(kernel_without_metadata) {
  auto image = module_image();
  // In the metadata, a string of five bytes starts with this mark.
  char *name = (char *)memmem(image.data(), image.size(), "\xa5scale", 6);
  REQUIRE(name != nullptr);
  name[1] = 'S';
  hipModule_t module;
  hipFunction_t function;
  HIP(hipModuleLoadData(&module, image.data()));
  for (int repeat = 0; repeat < 2; ++repeat) EXPECT(hipErrorNotFound, hipModuleGetFunction(&function, module, "scale"));
}

CASE(registered_kernel) {
  EXPECT(hipErrorInvalidDeviceFunction, hipLaunchKernel(register_kernel("_Z6absentv"), 1, 1, nullptr));
}

CASE(registered_variable) {
  static int stand_in;
  void *binary, *address;
  register_kernel("scale", 1, &binary);
  __hipRegisterVar(binary, &stand_in, "absent", "absent", 0, sizeof stand_in, 0, 0);
  EXPECT(hipErrorInvalidSymbol, hipGetSymbolAddress(&address, (const void *)&stand_in));
}

CASE(newer_wrapper) {
  EXPECT(hipErrorInvalidImage, hipLaunchKernel(register_kernel("scale", 2), 1, 1, nullptr));
}

CASE(unsupported_function) {
  hipError_t (*unregister)(void *);
  HIP(hipGetProcAddress("hipGraphicsUnregisterResource", (void **)&unregister, 600, 0, nullptr));
  EXPECT(hipErrorNotSupported, unregister(nullptr));
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
