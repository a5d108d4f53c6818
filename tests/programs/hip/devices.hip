// Questions about devices, contexts, functions and errors, and work on several devices.
#include <unistd.h>

#include <hip/hip_runtime.h>

#include <hip/hip_deprecated.h>
#include <hip/hip_ext.h>
#include <hip/hiprtc.h>

#include "fixtures.h"

CASE(identity) {
  hipDeviceProp_t p;
  hipDevice_t device;
  hipUUID uuid;
  char name[256];
  int major, minor, driver, runtime, chosen = -1;
  size_t memory;
  HIP(hipInit(0));
  HIP(hipDeviceGet(&device, device_count() - 1));
  HIP(hipGetDeviceProperties(&p, device));
  HIP(hipDeviceGetName(name, sizeof name, device));
  HIP(hipDeviceGetUuid(&uuid, device));
  HIP(hipDeviceTotalMem(&memory, device));
  HIP(hipDeviceComputeCapability(&major, &minor, device));
  REQUIRE(!strcmp(name, p.name) && !memcmp(&uuid, &p.uuid, 16) && memory == p.totalGlobalMem);
  REQUIRE(major == p.major && minor == p.minor);
  HIP(hipDriverGetVersion(&driver));
  HIP(hipRuntimeGetVersion(&runtime));
  REQUIRE(driver == runtime);
  HIP(hipChooseDevice(&chosen, &p));
  REQUIRE(chosen == 0);
  HIP(hipGetDevice(&device));
  REQUIRE(device == 0);
}

CASE(valid_devices) {
  int last = device_count() - 1, current;
  HIP(hipSetValidDevices(&last, 1));
  HIP(hipGetDevice(&current));
  HIP(hipSetDevice(0));
  REQUIRE(current == last);
}

// Programs that were built before HIP 6 use these, with the old layout.
#undef hipGetDeviceProperties
#undef hipChooseDevice
extern "C" {
hipError_t hipGetDeviceProperties(hipDeviceProp_tR0000 *, int);
hipError_t hipChooseDevice(int *, const hipDeviceProp_tR0000 *);
}

CASE(old_properties) {
  hipDeviceProp_tR0000 first{}, second{};
  int chosen[2] = {-1, -1};
  HIP(hipGetDeviceProperties(&first, 0));
  HIP(hipGetDevicePropertiesR0000(&second, 0));
  hipDeviceProp_t current;
  HIP(hipGetDevicePropertiesR0600(&current, 0));
  REQUIRE(!strcmp(first.gcnArchName, current.gcnArchName) && first.warpSize == current.warpSize);
  REQUIRE(second.managedMemory == first.managedMemory);
  HIP(hipChooseDevice(&chosen[0], &first));
  HIP(hipChooseDeviceR0000(&chosen[1], &first));
  REQUIRE(chosen[0] == 0 && chosen[1] == 0);
}

CASE(settings) {
  size_t stack;
  unsigned flags;
  hipFuncCache_t cache;
  hipSharedMemConfig banks;
  HIP(hipDeviceSetLimit(hipLimitStackSize, 2048));
  HIP(hipDeviceGetLimit(&stack, hipLimitStackSize));
  HIP(hipSetDeviceFlags(hipDeviceScheduleYield));
  HIP(hipGetDeviceFlags(&flags));
  REQUIRE(stack == 2048 && flags == hipDeviceScheduleYield);
  HIP(hipDeviceSetCacheConfig(hipFuncCachePreferShared));
  HIP(hipDeviceGetCacheConfig(&cache));
  HIP(hipDeviceSetSharedMemConfig(hipSharedMemBankSizeEightByte));
  HIP(hipDeviceGetSharedMemConfig(&banks));
  REQUIRE(cache == hipFuncCachePreferNone && banks == hipSharedMemBankSizeFourByte);
}

__global__ void wait_for_ticks(long long steady_ticks, long long *core_ticks) {
  long long start = wall_clock64(), core = clock64();
  while (wall_clock64() - start < steady_ticks) {}
  *core_ticks = clock64() - core;
}

// A kernel that waits 5 ms by one clock has waited about as long by the other, and by the host's.
CASE(clock_rates) {
  if (!is_on_hsa()) return;
  Buffer<long long> core_ticks(1);
  Event start, stop;
  float elapsed;
  hipExtLaunchKernelGGL(wait_for_ticks, 1, 1, 0, nullptr, start, stop, 0,
                        5ll * attribute(hipDeviceAttributeWallClockRate), core_ticks.data);
  REQUIRE(core_ticks.read()[0] >= 2ll * attribute(hipDeviceAttributeClockRate));
  HIP(hipEventElapsedTime(&elapsed, start, stop));
  REQUIRE(elapsed >= 4.9f);
}

CASE(primary_context) {
  hipCtx_t primary, current;
  HIP(hipDevicePrimaryCtxRetain(&primary, 0));
  HIP(hipCtxSetCurrent(primary));
  HIP(hipCtxPushCurrent(primary));
  HIP(hipCtxPopCurrent(&current));
  REQUIRE(current == primary);
  HIP(hipDevicePrimaryCtxRelease(0));
}

CASE(context_settings) {
  unsigned flags;
  hipFuncCache_t cache;
  hipSharedMemConfig banks;
  void *block;
  HIP(hipDevicePrimaryCtxSetFlags(0, hipDeviceScheduleSpin));
  HIP(hipCtxGetFlags(&flags));
  HIP(hipCtxSetCacheConfig(hipFuncCachePreferL1));
  HIP(hipCtxGetCacheConfig(&cache));
  HIP(hipCtxSetSharedMemConfig(hipSharedMemBankSizeDefault));
  HIP(hipCtxGetSharedMemConfig(&banks));
  REQUIRE(flags == hipDeviceScheduleSpin && cache == hipFuncCachePreferNone && banks == hipSharedMemBankSizeFourByte);
  HIP(hipMalloc(&block, 8));
  HIP(hipMemset(block, 0, 8));
  HIP(hipCtxSynchronize());
  int active;
  HIP(hipDevicePrimaryCtxGetState(0, &flags, &active));
  REQUIRE(active && flags == hipDeviceScheduleSpin);
  HIP(hipFree(block));
}

CASE(error_names) {
  const char *name, *text;
  HIP(hipDrvGetErrorName(hipErrorOutOfMemory, &name));
  HIP(hipDrvGetErrorString(hipErrorOutOfMemory, &text));
  REQUIRE(!strcmp(name, "hipErrorOutOfMemory") && !strcmp(name, hipGetErrorName(hipErrorOutOfMemory)));
  REQUIRE(!strcmp(text, "out of memory") && !strcmp(text, hipGetErrorString(hipErrorOutOfMemory)));
  EXPECT(hipErrorInvalidDevice, hipSetDevice(-1));
  EXPECT(hipErrorInvalidDevice, hipPeekAtLastError());
  EXPECT(hipErrorInvalidDevice, hipExtGetLastError());
  EXPECT(hipErrorInvalidDevice, hipSetDevice(-1));
  HIP(hipSetDevice(0));
  HIP(hipGetLastError());
}

CASE(functions_by_name) {
  hipError_t (*count)(int *);
  hipDriverProcAddressQueryResult status;
  int devices;
  HIP(hipGetProcAddress("hipGetDeviceCount", (void **)&count, 600, 0, &status));
  HIP(count(&devices));
  REQUIRE(status == HIP_GET_PROC_ADDRESS_SUCCESS && devices == device_count());
  // The full version number is not HIP 7's.
  int version;
  HIP(hipGetProcAddress("hipRuntimeGetVersion", (void **)&count, HIP_VERSION, 0, &status));
  HIP(count(&version));
  REQUIRE(version / 10000000 == HIP_VERSION_MAJOR);
  EXPECT(hipErrorInvalidValue, hipGetProcAddress("hipNoSuchCall", (void **)&count, 600, 0, &status));
}

CASE(stream_properties) {
  int least, greatest, priority;
  hipDevice_t device;
  hipStream_t stream;
  HIP(hipDeviceGetStreamPriorityRange(&least, &greatest));
  HIP(hipStreamCreateWithPriority(&stream, 0, greatest - 5));
  HIP(hipStreamGetPriority(stream, &priority));
  HIP(hipStreamGetDevice(stream, &device));
  REQUIRE(greatest < least && priority == greatest && device == 0 && hipGetStreamDeviceId(stream) == 0);
  uint32_t *word;
  HIP(hipHostMalloc(&word, 4));
  *word = 0;
  HIP(hipStreamWaitValue32(stream, word, 2, hipStreamWaitValueEq));
  EXPECT(hipErrorNotReady, hipStreamQuery(stream));
  __atomic_store_n(word, 2, __ATOMIC_RELEASE);
  HIP(hipStreamSynchronize(stream));
  HIP(hipStreamDestroy(stream));
}

CASE(compute_unit_mask) {
  hipStream_t stream;
  uint32_t first_only = 1, kept[8] = {};
  // A mask of all the compute units needs no support.
  bool is_possible = is_on_hsa() || attribute(hipDeviceAttributeMultiprocessorCount) == 1;
  EXPECT(is_possible ? hipSuccess : hipErrorNotSupported, hipExtStreamCreateWithCUMask(&stream, 1, &first_only));
  if (!is_possible) return;
  HIP(hipExtStreamGetCUMask(stream, 8, kept));
  REQUIRE(kept[0] == 1);
  Buffer<uint32_t> values(1 << 16);
  LAUNCH(advance<<<1 << 10, 64, 0, stream>>>(values.data, 1));
  EACH(values.read(), 1);
  HIP(hipStreamDestroy(stream));
}

CASE(function_queries) {
  const void *host = (const void *)advance;
  hipFunction_t function;
  int threads, per_unit[4], grid[2], block[2];
  HIP(hipGetFuncBySymbol(&function, host));
  REQUIRE(strstr(hipKernelNameRef(function), "advance") && strstr(hipKernelNameRefByPtr(host, nullptr), "advance"));
  HIP(hipFuncGetAttribute(&threads, HIP_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function));
  REQUIRE(threads == 1024);
  HIP(hipFuncSetAttribute(host, hipFuncAttributeMaxDynamicSharedMemorySize, 96 << 10));
  HIP(hipFuncSetCacheConfig(host, hipFuncCachePreferShared));
  HIP(hipFuncSetSharedMemConfig(host, hipSharedMemBankSizeFourByte));
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit[0], host, 64, 0));
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&per_unit[1], host, 64, 0, 0));
  HIP(hipModuleOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit[2], function, 64, 0));
  HIP(hipModuleOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&per_unit[3], function, 64, 0, 0));
  for (int blocks : per_unit) REQUIRE(blocks > 0 && blocks == per_unit[0]);
  HIP(hipModuleOccupancyMaxPotentialBlockSize(&grid[0], &block[0], function, 0, 256));
  HIP(hipModuleOccupancyMaxPotentialBlockSizeWithFlags(&grid[1], &block[1], function, 0, 256, 0));
  REQUIRE(block[0] == 256 && block[1] == 256 && grid[0] > 0 && grid[1] == grid[0]);
}

CASE(launches_of_a_module) {
  hipModule_t module;
  hipFunction_t scale;
  HIP(hipModuleLoadDataEx(&module, module_image().data(), 0, nullptr, nullptr));
  HIP(hipModuleGetFunction(&scale, module, "scale"));
  Buffer<int> values(8);
  short factor = 2;
  void *arguments[] = {&factor, &values.data};
  HIP(hipExtModuleLaunchKernel(scale, 8, 1, 1, 8, 1, 1, 0, nullptr, arguments, nullptr));
  HIP(hipHccModuleLaunchKernel(scale, 8, 1, 1, 8, 1, 1, 0, nullptr, arguments, nullptr));
  EACH(values.read(), 300);
  if (attribute(hipDeviceAttributeCooperativeLaunch)) {
    HIP(hipModuleLaunchCooperativeKernel(scale, 1, 1, 1, 8, 1, 1, 0, nullptr, arguments));
    EACH(values.read(), 700);
  }
  HIP(hipModuleUnload(module));
}

CASE(peers) {
  if (device_count() < 2) return;
  int can, supported;
  uint32_t link, hops;
  HIP(hipDeviceCanAccessPeer(&can, 0, 1));
  HIP(hipDeviceGetP2PAttribute(&supported, hipDevP2PAttrAccessSupported, 0, 1));
  HIP(hipExtGetLinkTypeAndHopCount(0, 1, &link, &hops));
  REQUIRE(can && supported && hops == 1);
  HIP(hipSetDevice(1));
  Buffer<uint32_t> earlier(64);
  HIP(hipSetDevice(0));
  EXPECT(hipErrorPeerAccessNotEnabled, hipDeviceDisablePeerAccess(1));
  HIP(hipDeviceEnablePeerAccess(1, 0));
  EXPECT(hipErrorPeerAccessAlreadyEnabled, hipDeviceEnablePeerAccess(1, 0));
  HIP(hipSetDevice(1));
  Buffer<uint32_t> later(64);
  HIP(hipDeviceSynchronize());
  HIP(hipSetDevice(0));
  Buffer<uint32_t> own(64);
  LAUNCH(advance<<<1, 64>>>(earlier.data, 1));
  HIP(hipMemcpyPeerAsync(later.data, 1, earlier.data, 1, 256, nullptr));
  LAUNCH(advance<<<1, 64>>>(later.data, 2));
  HIP(hipMemcpyPeerAsync(own.data, 0, later.data, 1, 256, nullptr));
  EACH(own.read(), 5);
  HIP(hipDeviceDisablePeerAccess(1));

  hipCtx_t other;
  HIP(hipDevicePrimaryCtxRetain(&other, 1));
  for (int repeat = 0; repeat < 2; ++repeat) HIP(hipCtxEnablePeerAccess(other, 0));
  for (int repeat = 0; repeat < 2; ++repeat) HIP(hipCtxDisablePeerAccess(other));
}

CASE(peer_copy_does_not_wait_for_its_source) {
  if (device_count() < 2) return;
  Buffer<uint32_t> here(64);
  HIP(hipSetDevice(1));
  Buffer<uint32_t> there(table<uint32_t>(64, mix));
  Gate gate(nullptr);
  HIP(hipSetDevice(0));
  HIP(hipMemcpyPeer(here.data, 0, there.data, 1, 256));
  EACH(here.read(), mix(i));
  gate.open();
  HIP(hipSetDevice(1));
  HIP(hipDeviceSynchronize());
  HIP(hipSetDevice(0));
}

CASE(peer_copy_comes_before_its_destinations_later_work) {
  if (device_count() < 2) return;
  Buffer<uint32_t> here(std::vector<uint32_t>(64, 1));
  HIP(hipSetDevice(1));
  Buffer<uint32_t> there(64);
  HIP(hipDeviceSynchronize());
  HIP(hipSetDevice(0));
  Gate gate(nullptr);
  std::thread opener([&] { std::this_thread::sleep_for(std::chrono::milliseconds(50)), gate.open(); });
  hipError_t copied = hipMemcpyPeer(there.data, 1, here.data, 0, 256);
  (void)hipSetDevice(1);
  advance<<<1, 64>>>(there.data, 1);
  opener.join();
  HIP(copied);
  EACH(there.read(), 4);
  HIP(hipSetDevice(0));
}

CASE(copy_to_the_host_waits_for_the_device_that_has_the_memory) {
  if (device_count() < 2) return;
  HIP(hipSetDevice(1));
  Buffer<uint32_t> there(64);
  Stream stream;
  HIP(hipLaunchHostFunc(stream, [](void *) { usleep(50000); }, nullptr));
  LAUNCH(advance<<<1, 64, 0, stream>>>(there.data, 1));
  HIP(hipSetDevice(0));
  uint32_t seen = 0;
  HIP(hipMemcpy(&seen, there.data, 4, hipMemcpyDeviceToHost));
  REQUIRE(seen == 1);
}

CASE(one_launch_on_each_device) {
  const int count = std::min(device_count(), 2);
  uint32_t *values[2], steps[2] = {1, 2}, seen;
  void *arguments[2][2];
  hipLaunchParams launches[2];
  for (int device = count; device--;) {
    HIP(hipSetDevice(device));
    HIP(hipMalloc(&values[device], 4));
    HIP(hipMemset(values[device], 0, 4));
    arguments[device][0] = &values[device], arguments[device][1] = &steps[device];
    launches[device] = {(void *)advance, 1, 1, arguments[device], 0, nullptr};
    HIP(hipStreamCreate(&launches[device].stream));
  }
  HIP(hipExtLaunchMultiKernelMultiDevice(launches, count, 0));
  for (int device = 0; device < count; ++device) {
    HIP(hipMemcpy(&seen, values[device], 4, hipMemcpyDeviceToHost));
    REQUIRE(seen == steps[device]);
    HIP(hipStreamDestroy(launches[device].stream));
  }
}

#define RTC(...) REQUIRE((__VA_ARGS__) == HIPRTC_SUCCESS)

// Compiles a template to bitcode, links that, and runs it. `tests/hiprtc.rs` goes further.
CASE(run_time_compilation) {
  const char *source = "template <int N> __global__ void put(int *out) { *out = N; }\n#warning noted";
  const char *options[] = {"-fgpu-rdc"}, *lowered;
  int major, minor;
  size_t size;
  hiprtcProgram program;
  RTC(hiprtcVersion(&major, &minor));
  REQUIRE(major > 0 && strstr(hiprtcGetErrorString(HIPRTC_ERROR_COMPILATION), "COMPILATION"));
  RTC(hiprtcCreateProgram(&program, source, "put.hip", 0, nullptr, nullptr));
  RTC(hiprtcAddNameExpression(program, "put<7>"));
  RTC(hiprtcCompileProgram(program, 1, options));
  RTC(hiprtcGetLoweredName(program, "put<7>", &lowered));
  RTC(hiprtcGetProgramLogSize(program, &size));
  std::string log(size, 0);
  RTC(hiprtcGetProgramLog(program, log.data()));
  REQUIRE(log.find("noted") != log.npos);
  RTC(hiprtcGetBitcodeSize(program, &size));
  std::vector<char> bitcode(size);
  RTC(hiprtcGetBitcode(program, bitcode.data()));

  hiprtcLinkState link;
  void *image;
  RTC(hiprtcLinkCreate(0, nullptr, nullptr, &link));
  REQUIRE(hiprtcLinkAddFile(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, "no such file", 0, nullptr, nullptr) != HIPRTC_SUCCESS);
  RTC(hiprtcLinkAddData(link, HIPRTC_JIT_INPUT_LLVM_BITCODE, bitcode.data(), size, "put", 0, nullptr, nullptr));
  RTC(hiprtcLinkComplete(link, &image, &size));
  hipModule_t module;
  hipFunction_t put;
  Buffer<int> out(1);
  void *arguments[] = {&out.data};
  HIP(hipModuleLoadData(&module, image));
  HIP(hipModuleGetFunction(&put, module, lowered));
  HIP(hipModuleLaunchKernel(put, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  EACH(out.read(), 7);
  RTC(hiprtcLinkDestroy(link));
  RTC(hiprtcDestroyProgram(&program));

  RTC(hiprtcCreateProgram(&program, "extern \"C\" __global__ void idle() {}", "idle.hip", 0, nullptr, nullptr));
  RTC(hiprtcCompileProgram(program, 0, nullptr));
  RTC(hiprtcGetCodeSize(program, &size));
  std::vector<char> code(size);
  RTC(hiprtcGetCode(program, code.data()));
  HIP(hipModuleLoadData(&module, code.data()));
  HIP(hipModuleGetFunction(&put, module, "idle"));
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
