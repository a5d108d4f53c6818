// What differs in `libamdhip64.so.7`, which this is linked with. The headers are HIP 6's, so what
// is new is declared here.
#include <hip/hiprtc.h>

#include "fixtures.h"

struct LaunchAttribute {
  hipLaunchAttributeID id;
  alignas(8) int value[16];
};

template <class Size> struct LaunchConfig {
  dim3 grid, block;
  Size shared;
  hipStream_t stream;
  LaunchAttribute *attributes;
  unsigned count;
};

struct PeerCopy {
  struct {
    hipArray_t array;
    hipPos position;
    hipPitchedPtr pointer;
    int device;
  } from, to;
  hipExtent extent;
};

// As in HIP 7's headers.
static_assert(sizeof(LaunchAttribute) == 72 && sizeof(LaunchConfig<size_t>) == 56 && sizeof(LaunchConfig<unsigned>) == 56);
static_assert(sizeof(PeerCopy) == 168 && offsetof(PeerCopy, to) == 72);

using Library = struct ihipLibrary_t *;
using Link = struct ihipLinkState_t *;

extern "C" {
hipError_t hipDeviceGetTexture1DLinearMaxWidth(size_t *, const hipChannelFormatDesc *, int);
hipError_t hipGetProcAddress_spt(const char *, void **, int, uint64_t, int *);
hipError_t hipGreenCtxCreate(void **, void *, int, unsigned);
hipError_t hipInitDevice(int, unsigned, unsigned);
hipError_t hipKernelGetAttribute(int *, hipFunction_attribute, hipFunction_t, int);
hipError_t hipKernelGetFunction(hipFunction_t *, hipFunction_t);
hipError_t hipKernelGetLibrary(Library *, hipFunction_t);
hipError_t hipKernelGetName(const char **, hipFunction_t);
hipError_t hipKernelGetParamInfo(hipFunction_t, size_t, size_t *, size_t *);
hipError_t hipKernelSetAttribute(hipFunction_attribute, int, hipFunction_t, int);
hipError_t hipKernelSetAttributeForDevice(hipFunction_t, hipFuncAttribute, int, int);
hipError_t hipKernelSetCacheConfig(hipFunction_t, hipFuncCache_t, int);
hipError_t hipLibraryEnumerateKernels(hipFunction_t *, unsigned, Library);
hipError_t hipLibraryGetGlobal(void **, size_t *, Library, const char *);
hipError_t hipLibraryGetKernel(hipFunction_t *, Library, const char *);
hipError_t hipLibraryGetKernelCount(unsigned *, Library);
hipError_t hipLibraryGetManaged(void **, size_t *, Library, const char *);
hipError_t hipLibraryGetModule(hipModule_t *, Library);
hipError_t hipLibraryLoadData(Library *, const void *, int *, void **, unsigned, int *, void **, unsigned);
hipError_t hipLibraryLoadFromFile(Library *, const char *, int *, void **, unsigned, int *, void **, unsigned);
hipError_t hipLibraryUnload(Library);
hipError_t hipLinkAddData(Link, int, void *, size_t, const char *, unsigned, int *, void **);
hipError_t hipLinkAddFile(Link, int, const char *, unsigned, int *, void **);
hipError_t hipLinkComplete(Link, void **, size_t *);
hipError_t hipLinkCreate(unsigned, int *, void **, Link *);
hipError_t hipLinkDestroy(Link);
hipError_t hipMemDiscardAndPrefetchBatchAsync(void **, size_t *, size_t, hipMemLocation *, size_t *, size_t, unsigned long long, hipStream_t);
hipError_t hipMemDiscardBatchAsync(void **, size_t *, size_t, unsigned long long, hipStream_t);
hipError_t hipMemGetDefaultMemPool(hipMemPool_t *, hipMemLocation *, hipMemAllocationType);
hipError_t hipMemGetMemPool(hipMemPool_t *, hipMemLocation *, hipMemAllocationType);
hipError_t hipMemPrefetchBatchAsync(void **, size_t *, size_t, hipMemLocation *, size_t *, size_t, unsigned long long, hipStream_t);
hipError_t hipMemSetMemPool(hipMemLocation *, hipMemAllocationType, hipMemPool_t);
hipError_t hipMemcpy3DPeer(PeerCopy *);
hipError_t hipMemcpy3DPeerAsync(PeerCopy *, hipStream_t);
hipError_t hipOccupancyAvailableDynamicSMemPerBlock(size_t *, const void *, int, int);
hipError_t hipStreamCopyAttributes(hipStream_t, hipStream_t);
hipError_t hipStreamGetAttribute(hipStream_t, int, int *);
hipError_t hipStreamSetAttribute(hipStream_t, int, const int *);
hipError_t hipLaunchKernelExC(const LaunchConfig<size_t> *, const void *, void **);
hipError_t hipDrvLaunchKernelEx(const LaunchConfig<unsigned> *, hipFunction_t, void **, void **);
hipError_t hipEventRecordWithFlags(hipEvent_t, hipStream_t, unsigned);
hipError_t hipGetDriverEntryPoint(const char *, void **, unsigned long long, int *);
hipError_t hipGraphExecGetFlags(hipGraphExec_t, unsigned long long *);
hipError_t hipGraphNodeSetParams(hipGraphNode_t, hipGraphNodeParams *);
hipError_t hipMemAdvise_v2(const void *, size_t, hipMemoryAdvise, hipMemLocation);
hipError_t hipMemPrefetchAsync_v2(const void *, size_t, hipMemLocation, unsigned, hipStream_t);
hipError_t hipMemsetD2D8(void *, size_t, uint8_t, size_t, size_t);
hipError_t hipMemsetD2D16(void *, size_t, uint16_t, size_t, size_t);
hipError_t hipMemsetD2D32(void *, size_t, uint32_t, size_t, size_t);
hipError_t hipMemsetD2D8Async(void *, size_t, uint8_t, size_t, size_t, hipStream_t);
hipError_t hipMemsetD2D16Async(void *, size_t, uint16_t, size_t, size_t, hipStream_t);
hipError_t hipMemsetD2D32Async(void *, size_t, uint32_t, size_t, size_t, hipStream_t);
hipError_t hipModuleGetFunctionCount(unsigned *, hipModule_t);
hipError_t hipModuleLoadFatBinary(hipModule_t *, const void *);
hipError_t hipStreamGetId(hipStream_t, unsigned long long *);
}

CASE(the_last_error_stays_until_it_is_read) {
  int version;
  EXPECT(hipErrorInvalidDevice, hipSetDevice(-1));
  HIP(hipRuntimeGetVersion(&version));
  REQUIRE(version / 10000000 == 7);
  HIP(hipExtGetLastError());
  EXPECT(hipErrorInvalidDevice, hipPeekAtLastError());
  hipError_t (*by_name)();
  HIP(hipGetDriverEntryPoint("hipGetLastError", (void **)&by_name, 0, nullptr));
  EXPECT(hipErrorInvalidDevice, by_name());
  HIP(hipGetLastError());
}

CASE(other_codes) {
  hipPointerAttribute_t attributes;
  HIP(hipPointerGetAttributes(&attributes, nullptr));
  REQUIRE(attributes.type == hipMemoryTypeUnregistered);
  HIP(hipFreeAsync(nullptr, nullptr));
  EXPECT(hipErrorInvalidValue, hipFuncSetAttribute((const void *)advance, hipFuncAttributeMaxDynamicSharedMemorySize, 96 << 10));
  advance<<<1, 2048>>>(nullptr, 1);
  EXPECT(hipErrorInvalidConfiguration, hipGetLastError());
  advance<<<0, 1>>>(nullptr, 1);
  EXPECT(hipErrorInvalidValue, hipGetLastError());
}

CASE(freeing_pooled_memory_does_not_wait) {
  Stream stream;
  void *block;
  HIP(hipMallocAsync(&block, 256, stream));
  Gate gate(stream);
  HIP(hipFree(block));
  EXPECT(hipErrorNotReady, hipStreamQuery(stream));
}

CASE(graphs) {
  Buffer<uint32_t> out(2);
  Stream stream;
  Event event;
  hipGraph_t graph;
  hipGraphNode_t node;
  hipGraphExec_t exec;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipMemsetAsync(out.data, 1, 4, stream));
  HIP(hipEventRecordWithFlags(event, stream, 1));
  HIP(hipStreamEndCapture(stream, &graph));
  REQUIRE(nodes_of(graph).size() == 2);
  hipGraphNodeParams general{};
  general.type = hipGraphNodeTypeMemset, general.memset = {out.data, 4, 1, 0, 5, 1};
  HIP(hipGraphNodeSetParams(nodes_of(graph)[0], &general));
  // The driver's calls take the runtime's struct now.
  hipMemsetParams fill{out.data + 1, 4, 1, 0, 6, 1};
  HIP(hipDrvGraphAddMemsetNode(&node, graph, nullptr, 0, (HIP_MEMSET_NODE_PARAMS *)&fill, nullptr));
  unsigned long long flags;
  HIP(hipGraphInstantiateWithFlags(&exec, graph, hipGraphInstantiateFlagAutoFreeOnLaunch));
  HIP(hipGraphExecGetFlags(exec, &flags));
  REQUIRE(flags == hipGraphInstantiateFlagAutoFreeOnLaunch);
  HIP(hipGraphLaunch(exec, stream));
  EACH(out.read(), 5 + i);
}

CASE(described_launches) {
  Buffer<uint32_t> values(64);
  uint32_t step = 1;
  void *arguments[] = {&values.data, &step};
  hipFunction_t function;
  LaunchAttribute cooperative{hipLaunchAttributeCooperative, {attribute(hipDeviceAttributeCooperativeLaunch)}};
  LaunchConfig<size_t> runtime{1, 64, 0, nullptr, &cooperative, 1};
  LaunchConfig<unsigned> driver{2, 32, 0, nullptr, nullptr, 0};
  HIP(hipGetFuncBySymbol(&function, (const void *)advance));
  HIP(hipLaunchKernelExC(&runtime, (const void *)advance, arguments));
  HIP(hipDrvLaunchKernelEx(&driver, function, arguments, nullptr));
  EACH(values.read(), 4);
}

CASE(fills_of_rows) {
  // Two rows of six words, a column for each call.
  Buffer<uint32_t> out(12);
  HIP(hipMemsetD2D8(out.data, 24, 1, 1, 2));
  HIP(hipMemsetD2D16(out.data + 1, 24, 2, 1, 2));
  HIP(hipMemsetD2D32(out.data + 2, 24, 3, 1, 2));
  HIP(hipMemsetD2D8Async(out.data + 3, 24, 4, 1, 2, nullptr));
  HIP(hipMemsetD2D16Async(out.data + 4, 24, 5, 1, 2, nullptr));
  HIP(hipMemsetD2D32Async(out.data + 5, 24, 6, 1, 2, nullptr));
  EACH(out.read(), i % 6 + 1);
}

CASE(new_questions) {
  Stream first, second;
  unsigned long long ids[2];
  HIP(hipStreamGetId(first, &ids[0]));
  HIP(hipStreamGetId(second, &ids[1]));
  hipModule_t module;
  unsigned kernels;
  HIP(hipModuleLoadFatBinary(&module, module_image().data()));
  HIP(hipModuleGetFunctionCount(&kernels, module));
  REQUIRE(ids[0] != ids[1] && kernels == 2);

  void *managed;
  int preferred, prefetched;
  HIP(hipMallocManaged(&managed, 8));
  HIP(hipMemAdvise_v2(managed, 8, hipMemAdviseSetPreferredLocation, {hipMemLocationType(2), 0}));
  HIP(hipMemPrefetchAsync_v2(managed, 8, {hipMemLocationTypeDevice, 0}, 0, first));
  HIP(hipMemRangeGetAttribute(&preferred, 4, hipMemRangeAttributePreferredLocation, managed, 8));
  HIP(hipMemRangeGetAttribute(&prefetched, 4, hipMemRangeAttributeLastPrefetchLocation, managed, 8));
  REQUIRE(preferred == hipCpuDeviceId && prefetched == 0);
}

int main(int argc, char **argv) { return run_cases(argc, argv); }

// Runs the module's `scale`, and gives what it makes of 0.
static int scaled_zero(hipFunction_t scale) {
  Buffer<int> values(1);
  short factor = 3;
  void *arguments[] = {&factor, &values.data};
  HIP(hipModuleLaunchKernel(scale, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  int result;
  HIP(hipMemcpy(&result, values.data, 4, hipMemcpyDeviceToHost));
  return result;
}

CASE(libraries) {
  Library library;
  hipFunction_t scale, both[3] = {};
  unsigned count;
  // The image is gone before the library is first used.
  HIP(hipLibraryLoadData(&library, module_image().data(), nullptr, nullptr, 0, nullptr, nullptr, 0));
  HIP(hipLibraryGetKernelCount(&count, library));
  HIP(hipLibraryGetKernel(&scale, library, "scale"));
  HIP(hipLibraryEnumerateKernels(both, 3, library));
  REQUIRE(count == 2 && (both[0] == scale) != (both[1] == scale) && !both[2]);
  EXPECT(hipErrorNotFound, hipLibraryGetKernel(both, library, "absent"));

  int *offset, seven = 7;
  long long *tally;
  size_t size;
  HIP(hipLibraryGetGlobal((void **)&offset, &size, library, "offset"));
  HIP(hipMemcpy(offset, &seven, size, hipMemcpyHostToDevice));
  REQUIRE(scaled_zero(scale) == 7);
  HIP(hipLibraryGetManaged((void **)&tally, &size, library, "tally"));
  REQUIRE(size == 16 && tally[1] == 7);
  EXPECT(hipErrorNotFound, hipLibraryGetManaged((void **)&tally, &size, library, "offset"));
  hipModule_t module;
  HIP(hipLibraryGetModule(&module, library));
  HIP(hipModuleGetFunction(both, module, "scale"));
  REQUIRE(both[0] == scale);

  HIP(hipLibraryUnload(library));
  EXPECT(hipErrorInvalidHandle, hipKernelGetFunction(both, scale));
  EXPECT(hipErrorInvalidHandle, hipLibraryUnload(library));
  EXPECT(hipErrorInvalidValue, hipLibraryLoadFromFile(&library, "/absent", nullptr, nullptr, 0, nullptr, nullptr, 0));
  EXPECT(hipErrorInvalidImage, hipLibraryLoadData(&library, "text", nullptr, nullptr, 0, nullptr, nullptr, 0));
}

CASE(a_librarys_kernels) {
  Library library, owner;
  hipFunction_t kernel, function;
  const char *name;
  size_t offset, size;
  int most;
  HIP(hipLibraryLoadFromFile(&library, getenv("HIP_TEST_MODULE"), nullptr, nullptr, 0, nullptr, nullptr, 0));
  HIP(hipLibraryGetKernel(&kernel, library, "scale"));
  HIP(hipKernelGetLibrary(&owner, kernel));
  HIP(hipKernelGetName(&name, kernel));
  HIP(hipKernelGetFunction(&function, kernel));
  REQUIRE(owner == library && !strcmp(name, "scale") && scaled_zero(function) == 100);
  HIP(hipKernelGetParamInfo(kernel, 0, &offset, &size));
  REQUIRE(offset == 0 && size == 2);
  HIP(hipKernelGetParamInfo(kernel, 1, &offset, nullptr));
  REQUIRE(offset == 8);
  EXPECT(hipErrorInvalidValue, hipKernelGetParamInfo(kernel, 2, &offset, &size));
  const auto dynamic = HIP_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
  HIP(hipKernelGetAttribute(&most, dynamic, kernel, 0));
  HIP(hipKernelSetAttribute(dynamic, most, kernel, 0));
  EXPECT(hipErrorInvalidValue, hipKernelSetAttributeForDevice(kernel, hipFuncAttributeMaxDynamicSharedMemorySize, most + 1, 0));
  EXPECT(hipErrorInvalidDevice, hipKernelSetCacheConfig(kernel, hipFuncCachePreferL1, 99));
  HIP(hipLibraryUnload(library));
}

CASE(linking) {
  hiprtcProgram program;
  const char *relocatable = "-fgpu-rdc";
  const char *source = "extern \"C\" __global__ void scale(short factor, int *x) { *x = factor + 2; }";
  size_t size;
  REQUIRE(!hiprtcCreateProgram(&program, source, "k.hip", 0, nullptr, nullptr));
  REQUIRE(!hiprtcCompileProgram(program, 1, &relocatable) && !hiprtcGetBitcodeSize(program, &size));
  std::vector<char> bitcode(size);
  REQUIRE(!hiprtcGetBitcode(program, bitcode.data()) && !hiprtcDestroyProgram(&program));

  const int ptx = 1, llvm_bitcode = 100;
  Link link;
  void *code;
  hipModule_t module;
  hipFunction_t scale;
  HIP(hipLinkCreate(0, nullptr, nullptr, &link));
  EXPECT(hipErrorInvalidValue, hipLinkAddData(link, ptx, bitcode.data(), size, "k", 0, nullptr, nullptr));
  EXPECT(hipErrorInvalidConfiguration, hipLinkAddFile(link, llvm_bitcode, "/absent", 0, nullptr, nullptr));
  HIP(hipLinkAddData(link, llvm_bitcode, bitcode.data(), size, "k", 0, nullptr, nullptr));
  HIP(hipLinkComplete(link, &code, &size));
  HIP(hipModuleLoadData(&module, code));
  HIP(hipLinkDestroy(link));
  EXPECT(hipErrorInvalidHandle, hipLinkComplete(link, &code, &size));
  HIP(hipModuleGetFunction(&scale, module, "scale"));
  REQUIRE(scaled_zero(scale) == 5);
  HIP(hipModuleUnload(module));
}

CASE(pools_are_chosen_by_place) {
  hipMemLocation place{hipMemLocationTypeDevice, 0};
  const auto pinned = hipMemAllocationTypePinned;
  hipMemPoolProps properties{pinned, hipMemHandleTypeNone, place};
  hipMemPool_t usual, own, current;
  HIP(hipMemGetDefaultMemPool(&usual, &place, pinned));
  HIP(hipMemPoolCreate(&own, &properties));
  HIP(hipMemSetMemPool(&place, pinned, own));
  HIP(hipDeviceGetMemPool(&current, 0));
  REQUIRE(current == own);
  HIP(hipDeviceSetMemPool(0, usual));
  HIP(hipMemGetMemPool(&current, &place, pinned));
  REQUIRE(current == usual && usual != own);
  EXPECT(hipErrorNotSupported, hipMemGetMemPool(&current, &place, hipMemAllocationType(2)));
  HIP(hipMemPoolDestroy(own));
}

CASE(prefetching_a_batch) {
  Stream stream;
  void *blocks[3];
  size_t sizes[] = {8, 8, 8}, firsts[] = {0, 2};
  hipMemLocation places[] = {{hipMemLocationTypeDevice, 0}, {hipMemLocationType(2), 0}};
  for (auto &block : blocks) HIP(hipMallocManaged(&block, 8));
  HIP(hipMemPrefetchBatchAsync(blocks, sizes, 3, places, firsts, 2, 0, stream));
  for (int i = 0, place; i < 3; i++) {
    HIP(hipMemRangeGetAttribute(&place, 4, hipMemRangeAttributeLastPrefetchLocation, blocks[i], 8));
    REQUIRE(place == (i < 2 ? 0 : hipCpuDeviceId));
  }
  HIP(hipMemDiscardBatchAsync(blocks, sizes, 3, 0, stream));
  EXPECT(hipErrorInvalidValue, hipMemPrefetchBatchAsync(blocks, sizes, 3, places, firsts, 2, 0, nullptr));
  firsts[1] = 3;
  EXPECT(hipErrorInvalidValue, hipMemDiscardAndPrefetchBatchAsync(blocks, sizes, 3, places, firsts, 2, 0, stream));
  for (auto block : blocks) HIP(hipFree(block));
}

CASE(stream_attributes) {
  const int policy = 3, priority = 8, yielding[16] = {3}, unknown[16] = {9};
  int value[16];
  Stream first, second;
  HIP(hipStreamGetAttribute(first, policy, value));
  REQUIRE(value[0] == 1);
  HIP(hipStreamSetAttribute(first, policy, yielding));
  EXPECT(hipErrorInvalidValue, hipStreamSetAttribute(first, policy, unknown));
  HIP(hipStreamCopyAttributes(second, first));
  HIP(hipStreamGetAttribute(second, policy, value));
  REQUIRE(value[0] == 3);
  HIP(hipStreamGetAttribute(second, priority, value));
  REQUIRE(value[0] == 0);
}

CASE(copying_a_box_between_peers) {
  Buffer<uint32_t> from(std::vector<uint32_t>{1, 2, 3, 4}), to(4);
  PeerCopy copy{{nullptr, {4, 0, 0}, {from.data, 8, 8, 2}, 0}, {nullptr, {}, {to.data, 8, 8, 2}, 0}, {4, 2, 1}};
  HIP(hipMemcpy3DPeer(&copy));
  EACH(to.read(), i % 2 ? 0 : i + 2);
  copy.to.device = 99;
  EXPECT(hipErrorInvalidDevice, hipMemcpy3DPeerAsync(&copy, nullptr));
}

CASE(questions_of_7_2) {
  size_t room, width;
  int blocks, most;
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&most, advance, 64, 0));
  const int wanted = most < 2 ? most : 2;
  HIP(hipOccupancyAvailableDynamicSMemPerBlock(&room, (const void *)advance, 2, 64));
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, advance, 64, room));
  REQUIRE(room > 0 && blocks >= wanted);
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, advance, 64, room + 1));
  REQUIRE(blocks < wanted);
  const auto format = hipCreateChannelDesc<float>();
  HIP(hipDeviceGetTexture1DLinearMaxWidth(&width, &format, 0));
  REQUIRE(width == size_t(attribute(hipDeviceAttributeMaxTexture1DLinear)));
  void *usual, *per_thread;
  HIP(hipGetProcAddress("hipMemcpy", &usual, 702, 2, nullptr));
  HIP(hipGetProcAddress_spt("hipMemcpy", &per_thread, 702, 0, nullptr));
  REQUIRE(usual == per_thread);
  HIP(hipInitDevice(0, 0, 0));
  EXPECT(hipErrorNotSupported, hipGreenCtxCreate(&usual, nullptr, 0, 0));
}
