// What differs in `libamdhip64.so.7`, which this is linked with. The headers are HIP 6's, so what
// is new is declared here.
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

extern "C" {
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
