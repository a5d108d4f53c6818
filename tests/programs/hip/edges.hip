// Modules, what the host does for kernels, bad input, and the ends of a process.
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>

#include "fixtures.h"

hipError_t probe_foreign_kernel();
hipError_t launch_foreign_kernel(int *out);

__global__ void store(int *out, int value) { out[threadIdx.x] = value; }

static void require_working_device() {
  Buffer<int> out(8);
  LAUNCH(store<<<1, 8>>>(out.data, 7));
  EACH(out.read(), 7);
}

CASE(copy_names_lost_memory) {
  int value = 0, *freed, *wild = (int *)0x12340;
  HIP(hipMalloc(&freed, 512 << 20));
  HIP(hipFree(freed));
  for (int *lost : {freed, wild}) {
    EXPECT(hipErrorInvalidValue, hipMemcpy(lost, &value, sizeof value, hipMemcpyHostToDevice));
    EXPECT(hipErrorInvalidValue, hipMemcpy(&value, lost, sizeof value, hipMemcpyDeviceToHost));
    EXPECT(hipErrorInvalidValue, hipMemcpy(&value, lost, sizeof value, hipMemcpyDefault));
  }
  require_working_device();
}

CASE(modules) {
  hipModule_t module, second;
  hipFunction_t scale;
  // The image is gone before the module is used.
  HIP(hipModuleLoadData(&module, module_image().data()));
  HIP(hipModuleLoad(&second, getenv("HIP_TEST_MODULE")));
  EXPECT(hipErrorNotFound, hipModuleGetFunction(&scale, module, "missing"));
  HIP(hipModuleGetFunction(&scale, module, "scale"));

  Buffer<int> values(table<int>(40, [](size_t i) { return i; }));
  struct {
    short factor;
    int *values;
  } packed{-2, values.data};
  void *separate[] = {&packed.factor, &packed.values};
  HIP(hipModuleLaunchKernel(scale, 1, 1, 1, 40, 1, 1, 0, nullptr, separate, nullptr));
  EACH(values.read(), 100 - 2 * i);

  hipDeviceptr_t offset;
  size_t size;
  int value = 1;
  HIP(hipModuleGetGlobal(&offset, &size, module, "offset"));
  HIP(hipMemcpyHtoD(offset, &value, size));
  HIP(hipModuleGetGlobal(&offset, &size, second, "offset"));
  HIP(hipMemcpyDtoH(&value, offset, size));
  REQUIRE(value == 100);

  size = sizeof packed;
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &packed, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   HIP_LAUNCH_PARAM_END};
  HIP(hipModuleLaunchKernel(scale, 1, 1, 1, 40, 1, 1, 0, nullptr, nullptr, extra));
  HIP(hipModuleUnload(module));
  EACH(values.read(), 4 * i - 199);
  HIP(hipModuleUnload(second));
}

CASE(managed_variable_of_a_module) {
  hipModule_t module;
  hipFunction_t add;
  long long *tally;
  size_t size;
  HIP(hipModuleLoadData(&module, module_image().data()));
  HIP(hipModuleGetFunction(&add, module, "add_tallies"));
  HIP(hipModuleGetGlobal((hipDeviceptr_t *)&tally, &size, module, "tally"));
  REQUIRE(size == 16 && tally[0] == 5);
  tally[1] += 10;
  HIP(hipModuleLaunchKernel(add, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  HIP(hipDeviceSynchronize());
  REQUIRE(tally[0] == 22);
  HIP(hipModuleUnload(module));
}

CASE(bad_modules) {
  hipModule_t module;
  EXPECT(hipErrorFileNotFound, hipModuleLoad(&module, "no such file"));
  EXPECT(hipErrorInvalidImage, hipModuleLoadData(&module, std::string(200, 'x').c_str()));
}

CASE(corrupt_code_object) {
  hipModule_t module;
  auto image = module_image();
  // The bundle's directory survives, and the code object in it does not.
  std::fill(image.begin() + 4096 + 16, image.end(), 0xff);
  EXPECT(hipErrorInvalidImage, hipModuleLoadData(&module, image.data()));
}

CASE(binary_with_no_code_for_the_device) {
  Buffer<int> out(1);
  EXPECT(hipErrorInvalidDeviceFunction, launch_foreign_kernel(out.data));
  EXPECT(hipErrorInvalidKernelFile, probe_foreign_kernel());
  EACH(out.read(), 0);
  require_working_device();
}

CASE(bad_launches) {
  Buffer<int> out(1);
  auto launch = [&](dim3 grid, dim3 block, size_t shared) {
    store<<<grid, block, shared>>>(out.data, 1);
    return hipGetLastError();
  };
  EXPECT(hipErrorInvalidConfiguration, launch(0, 1, 0));
  EXPECT(hipErrorInvalidConfiguration, launch(1, 0, 0));
  EXPECT(hipErrorInvalidValue, launch(1, dim3(64, 17), 0));
  EXPECT(hipErrorInvalidValue, launch(1, 1, 1 << 20));
  EXPECT(hipErrorInvalidValue, hipLaunchKernel((const void *)store, 1, 1, nullptr));
  EXPECT(hipErrorInvalidDeviceFunction, hipLaunchKernel((const void *)module_image, 1, 1, nullptr));
  EXPECT(hipErrorInvalidDeviceFunction, hipGetLastError());
  HIP(hipGetLastError());
  EACH(out.read(), 0);
}

CASE(foreign_and_stale_handles) {
  Stream stream;
  hipModule_t module;
  hipFunction_t function;
  char plain[16] = {};
  EXPECT(hipErrorInvalidHandle, hipEventQuery((hipEvent_t)stream.handle));
  EXPECT(hipErrorInvalidHandle, hipEventQuery((hipEvent_t)plain));
  EXPECT(hipErrorInvalidValue, hipGraphLaunch((hipGraphExec_t)plain, stream));
  EXPECT(hipErrorInvalidValue, hipMemPoolTrimTo((hipMemPool_t)plain, 0));
  HIP(hipModuleLoadData(&module, module_image().data()));
  HIP(hipModuleGetFunction(&function, module, "scale"));
  HIP(hipModuleUnload(module));
  EXPECT(hipErrorInvalidHandle, hipModuleLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr));
  EXPECT(hipErrorNotFound, hipModuleUnload(module));
}

CASE(graphics_interop) { EXPECT(hipErrorNotSupported, hipGraphicsUnregisterResource(nullptr)); }

CASE(bad_handles_and_pointers) {
  hipStream_t stream;
  hipEvent_t event;
  char *memory, plain[16];
  HIP(hipStreamCreate(&stream));
  HIP(hipEventCreate(&event));
  EXPECT(hipErrorInvalidHandle, hipEventRecord(nullptr));
  HIP(hipEventDestroy(event));
  EXPECT(hipErrorContextIsDestroyed, hipEventDestroy(event));
  HIP(hipStreamDestroy(stream));
  EXPECT(hipErrorContextIsDestroyed, hipStreamDestroy(stream));
  EXPECT(hipErrorInvalidDevice, hipSetDevice(-1));

  EXPECT(hipErrorInvalidValue, hipMalloc((void **)nullptr, 8));
  EXPECT(hipErrorOutOfMemory, hipMalloc(&memory, SIZE_MAX));
  HIP(hipMalloc(&memory, 8));
  EXPECT(hipErrorInvalidValue, hipMemcpy(memory, plain, 9, hipMemcpyHostToDevice));
  EXPECT(hipErrorInvalidValue, hipMemcpy(memory, nullptr, 8, hipMemcpyHostToDevice));
  EXPECT(hipErrorInvalidValue, hipMemset(memory + 4, 0, SIZE_MAX));
  EXPECT(hipErrorInvalidMemcpyDirection, hipMemcpy(memory, plain, 8, hipMemcpyKind(7)));
  EXPECT(hipErrorInvalidSymbol, hipMemcpyToSymbol((const void *)plain, plain, 1));
  EXPECT(hipErrorInvalidValue, hipFree(plain));
  HIP(hipFree(memory));
  EXPECT(hipErrorInvalidValue, hipFree(memory));
  require_working_device();
}

CASE(any_pointer_into_a_block_frees_it) {
  char *block;
  HIP(hipMalloc(&block, 8192));
  HIP(hipFree(block + 100));
  EXPECT(hipErrorInvalidValue, hipFree(block));
}

CASE(forked_child_may_ask_about_devices) {
  require_working_device();
  hipDeviceProp_t parents;
  HIP(hipGetDeviceProperties(&parents, 0));
  pid_t child = fork();
  if (child == 0) {
    int count = 0;
    hipDeviceProp_t properties = {};
    _exit(hipGetDeviceCount(&count) || hipSetDevice(count - 1) || hipGetDeviceProperties(&properties, 0) ||
          strcmp(properties.gcnArchName, parents.gcnArchName));
  }
  int status;
  REQUIRE(waitpid(child, &status, 0) == child && status == 0);
}

CASE(forked_child) {
  require_working_device();
  pid_t child = fork();
  if (child == 0) exit(hipDeviceSynchronize() == hipErrorNotInitialized ? 0 : 7);
  int status;
  REQUIRE(waitpid(child, &status, 0) == child);
  if (status != 0) FAIL("the child's status is " + std::to_string(status));
  require_working_device();
}

__global__ void print(int *length) {
  unsigned thread = threadIdx.x;
  if (thread % 40 == 1) printf("thread %u of block %u\n", thread, thread_index() / 64);
  if (thread_index() != 0) return;
  *length = printf("%s|%5d|%-4x|%.2f|%lld|%c|%%\n", "a string that takes more than one message to carry",
                   -42, 255, 2.5, -(1ll << 40), 'z');
}

// The runner checks the text.
CASE(device_printf) {
  Buffer<int> length(1);
  LAUNCH(print<<<2, 64>>>(length.data));
  EACH(length.read(), 86);
}

#if HIP_VERSION_MAJOR >= 6
__global__ void use_heap(int *out) {
  unsigned count = threadIdx.x == 5 ? 10000 : threadIdx.x + 1;
  int *volatile own = new int[count];
  for (unsigned k = 0; k < count; ++k) own[k] = threadIdx.x;
  __syncthreads();
  out[threadIdx.x] = own[0] + own[count - 1];
  delete[] own;
}

CASE(device_malloc) {
  Buffer<int> out(64);
  LAUNCH(use_heap<<<1, 64>>>(out.data));
  EACH(out.read(), 2 * i);
}
#endif

// With two, the compiler passes the text and the line, and folds in the file and the function.
__global__ void insist(int value) {
  assert(value >= 0);
  assert(value == 42);
}

CASE(device_assert) {
  LAUNCH(insist<<<1, 1>>>(42));
  HIP(hipDeviceSynchronize());
  LAUNCH(insist<<<8, 64>>>(0));
  // The fault may be known already.
  (void)hipStreamAddCallback(nullptr, [](hipStream_t, hipError_t, void *) {}, nullptr, 0);
  EXPECT(hipErrorLaunchFailure, hipDeviceSynchronize());
  HIP(hipDeviceReset());
  require_working_device();
}

// It is made before the runtime starts, and so destroyed after the runtime's exit handlers.
static struct Late {
  int *memory = nullptr;
  ~Late() {
    if (memory && owner == getpid() && hipFree(memory) != hipSuccess) _exit(3);
  }
  pid_t owner = getpid();
} late;

int main(int argc, char **argv) {
  int status = run_cases(argc, argv);
  // The process ends with work in flight.
  if (hipMalloc(&late.memory, 4096) == hipSuccess)
    for (int round = 0; round < 100; ++round) store<<<64, 1024>>>(late.memory, round);
  return status;
}
