// What the host does: devices, memory, streams, events and launches.
#include <chrono>

#include <hip/hip_runtime.h>

#include <hip/hip_cooperative_groups.h>
#include <hip/hip_ext.h>

#include "fixtures.h"

struct Target {
  char processor[16];
  int wave_size;
};

__global__ void name_target(Target *target) {
#ifdef __HIP_DEVICE_COMPILE__
  *target = {__amdgcn_processor__, warpSize};
#endif
}

CASE(properties) {
  Buffer<Target> named(1);
  LAUNCH(name_target<<<1, 1>>>(named.data));
  const Target target = named.read()[0];
  int count, version, value;
  hipDeviceProp_t p;
  HIP(hipGetDeviceCount(&count));
  HIP(hipGetDeviceProperties(&p, count - 1));
  const std::string processor = target.processor;
  REQUIRE(std::string(p.gcnArchName, strcspn(p.gcnArchName, ":")) == processor && p.name[0]);
  REQUIRE("gfx" + std::to_string(p.major) + std::to_string(p.minor) + processor.back() == processor);
  REQUIRE(p.warpSize == target.wave_size && p.maxThreadsPerBlock == 1024 && p.sharedMemPerBlock == 65536);
  REQUIRE(p.arch.hasWarpShuffle && p.arch.hasDoubles && !p.arch.hasDynamicParallelism);
  const std::pair<hipDeviceAttribute_t, int> same[] = {
      {hipDeviceAttributeWarpSize, p.warpSize},
      {hipDeviceAttributeMultiprocessorCount, p.multiProcessorCount},
      {hipDeviceAttributeMaxGridDimY, p.maxGridSize[1]},
      {hipDeviceAttributeManagedMemory, p.managedMemory},
      {hipDeviceAttributePageableMemoryAccess, p.pageableMemoryAccess},
      {hipDeviceAttributeMaxSharedMemoryPerMultiprocessor, int(p.maxSharedMemoryPerMultiProcessor)},
  };
  for (auto pair : same) {
    HIP(hipDeviceGetAttribute(&value, pair.first, count - 1));
    REQUIRE(value == pair.second);
  }
  HIP(hipRuntimeGetVersion(&version));
  REQUIRE(version / 10000000 == HIP_VERSION_MAJOR);
  char bus[32];
  HIP(hipDeviceGetPCIBusId(bus, sizeof bus, count - 1));
  HIP(hipDeviceGetByPCIBusId(&value, bus));
  REQUIRE(value == count - 1);
  size_t free, total;
  HIP(hipMemGetInfo(&free, &total));
  REQUIRE(0 < free && free <= total && total == p.totalGlobalMem);
}

CASE(large_and_unaligned_copies) {
  auto bytes = table<uint8_t>(5 << 20, mix);
  Buffer<uint8_t> first(bytes), second(bytes.size());
  HIP(hipMemcpy(second.data + 1, first.data + 6, bytes.size() - 7, hipMemcpyDefault));
  HIP(hipMemset(second.data + 3, 0xab, 5));
  std::vector<uint8_t> expected(bytes.size());
  memcpy(&expected[1], &bytes[6], bytes.size() - 7);
  memset(&expected[3], 0xab, 5);
  REQUIRE(second.read() == expected);
}

CASE(wide_fills) {
  Buffer<uint16_t> out(20);
  HIP(hipMemsetD32(out.data, 0x00020001, 10));
  HIP(hipMemsetD16Async(out.data + 5, 7, 3));
  EACH(out.read(), i >= 5 && i < 8 ? 7 : 1 + i % 2);
}

CASE(pitched_memory) {
  constexpr size_t width = 37, height = 21, depth = 3;
  auto bytes = table<uint8_t>(width * height * depth, mix);
  hipPitchedPtr box;
  hipExtent extent = make_hipExtent(width, height, depth);
  HIP(hipMalloc3D(&box, extent));
  hipMemcpy3DParms copy{};
  copy.srcPtr = make_hipPitchedPtr(bytes.data(), width, width, height);
  copy.dstPtr = box, copy.extent = extent, copy.kind = hipMemcpyHostToDevice;
  HIP(hipMemcpy3D(&copy));
  char *middle = static_cast<char *>(box.ptr) + box.pitch * height;
  HIP(hipMemset2D(middle + 2, box.pitch, 9, 4, 2));

  std::vector<uint8_t> slice(width * height);
  HIP(hipMemcpy2D(slice.data(), width, middle, box.pitch, width, height, hipMemcpyDeviceToHost));
  EACH(slice, i / width < 2 && i % width >= 2 && i % width < 6 ? 9 : bytes[width * height + i]);

  std::vector<uint8_t> corner(2 * 3 * 2);
  HIP_MEMCPY3D driver{};
  driver.srcMemoryType = hipMemoryTypeDevice, driver.srcDevice = box.ptr;
  driver.srcPitch = box.pitch, driver.srcHeight = height;
  driver.srcXInBytes = 30, driver.srcY = 10, driver.srcZ = 1;
  driver.dstMemoryType = hipMemoryTypeHost, driver.dstHost = corner.data();
  driver.dstPitch = driver.WidthInBytes = 2, driver.dstHeight = driver.Height = 3, driver.Depth = 2;
  HIP(hipDrvMemcpy3D(&driver));
  EACH(corner, bytes[((1 + i / 6) * height + 10 + i / 2 % 3) * width + 30 + i % 2]);
  EXPECT(hipErrorInvalidPitchValue, hipMemcpy2D(slice.data(), 4, middle, 8, 5, 2, hipMemcpyDefault));
  HIP(hipFree(box.ptr));
}

static void advance_in_place(uint32_t *host, uint32_t *device) {
  for (unsigned i = 0; i < 64; ++i) host[i] = i;
  LAUNCH(advance<<<1, 64>>>(device, 1));
  HIP(hipDeviceSynchronize());
  EACH(std::vector<uint32_t>(host, host + 64), 3 * i + 1);
}

CASE(host_visible_memory) {
  uint32_t *pinned, *managed, *mapped;
  HIP(hipHostMalloc(&pinned, 256));
  HIP(hipMallocManaged(&managed, 256));
  advance_in_place(pinned, pinned);
  advance_in_place(managed, managed);
  HIP(hipMemPrefetchAsync(managed, 256, 0));
  HIP(hipHostFree(pinned));
  HIP(hipFree(managed));

  std::vector<uint32_t> own(100);
  HIP(hipHostRegister(&own[3], 256, hipHostRegisterMapped));
  HIP(hipHostGetDevicePointer((void **)&mapped, &own[3], 0));
  advance_in_place(&own[3], mapped);
  HIP(hipHostUnregister(&own[3]));
  EXPECT(hipErrorHostMemoryNotRegistered, hipHostUnregister(&own[3]));
}

CASE(device_name) {
  hipDeviceProp_t p;
  HIP(hipGetDeviceProperties(&p, 0));
  REQUIRE(p.name[0] != 0);
  puts(p.name);
}

struct Range {
  int step;
  uint32_t *begin, *end;
};

__global__ void step_range(Range range) {
  for (uint32_t *at = range.begin; at < range.end; ++at) *at += range.step;
}

__global__ void step_stored_range(const Range *range) { *range->begin += range->step; }

// A pointer in an argument always works. One in memory does if the device has managed memory.
CASE(pinned_pointers) {
  uint32_t *pinned, *mapped;
  HIP(hipHostMalloc(&pinned, 256));
  HIP(hipHostGetDevicePointer((void **)&mapped, pinned, 0));
  int is_managed;
  HIP(hipDeviceGetAttribute(&is_managed, hipDeviceAttributeManagedMemory, 0));
  // AMD's runtime has one address but no managed memory where the driver lacks HMM.
  REQUIRE((mapped == pinned || !is_managed) && uintptr_t(mapped) >> 48 == 0);
  puts(is_managed ? "one address" : mapped == pinned ? "unmanaged" : "two addresses");

  memset(pinned, 0, 256);
  LAUNCH(step_range<<<1, 1>>>({2, pinned + 1, pinned + 64}));
  Buffer<Range> stored(std::vector<Range>{{5, mapped, nullptr}});
  LAUNCH(step_stored_range<<<1, 1>>>(stored.data));
  HIP(hipDeviceSynchronize());
  EACH(std::vector<uint32_t>(pinned, pinned + 64), i == 0 ? 5 : 2);
  HIP(hipHostFree(pinned));
}

__managed__ uint32_t tally = 7;
__global__ void double_tally() { tally *= 2; }

CASE(managed_variable) {
  tally += 1;
  LAUNCH(double_tally<<<1, 1>>>());
  HIP(hipDeviceSynchronize());
  REQUIRE(tally == 16);
}

CASE(pointer_attributes) {
#if HIP_VERSION_MAJOR < 6
#define type memoryType
#endif
  Buffer<char> device(100);
  char *pinned, plain;
  hipPointerAttribute_t a;
  HIP(hipPointerGetAttributes(&a, device.data + 40));
  REQUIRE(a.type == hipMemoryTypeDevice && a.devicePointer == device.data + 40 && !a.isManaged);
  HIP(hipHostMalloc(&pinned, 8, hipHostMallocPortable));
  HIP(hipPointerGetAttributes(&a, pinned));
  REQUIRE(a.type == hipMemoryTypeHost && a.hostPointer == pinned && a.allocationFlags == 1);
  HIP(hipHostFree(pinned));
  EXPECT(HIP_VERSION_MAJOR < 6 ? hipErrorInvalidValue : hipSuccess, hipPointerGetAttributes(&a, &plain));
  REQUIRE(a.devicePointer == nullptr);
  hipDeviceptr_t base;
  size_t size;
  HIP(hipMemGetAddressRange(&base, &size, device.data + 99));
  REQUIRE(base == device.data && size == 100);
#undef type
}

CASE(stream_ordered_memory) {
  Stream stream;
  uint32_t *first, *second;
  hipMemPool_t pool;
  uint64_t used, reserved;
  HIP(hipDeviceGetDefaultMemPool(&pool, 0));
  HIP(hipMallocAsync((void **)&first, 256, stream));
  HIP(hipMemsetAsync(first, 1, 256, stream));
  HIP(hipFreeAsync(first, stream));
  HIP(hipMallocAsync((void **)&second, 256, stream));
  REQUIRE(second == first);
  HIP(hipMemPoolGetAttribute(pool, hipMemPoolAttrUsedMemCurrent, &used));
  HIP(hipFreeAsync(second, stream));
  HIP(hipStreamSynchronize(stream));
  HIP(hipMemPoolGetAttribute(pool, hipMemPoolAttrReservedMemCurrent, &reserved));
  REQUIRE(used == 256 && reserved == 0);
}

CASE(order_within_a_stream) {
  Stream stream;
  Buffer<uint32_t> values(64);
  uint32_t expected = 0;
  for (uint32_t step = 0; step < 2000; ++step) {
    advance<<<1, 64, 0, stream>>>(values.data, step);
    expected = expected * 3 + step;
  }
  EACH(values.read(), expected);
}

CASE(events_order_streams) {
  Stream first(hipStreamNonBlocking), second(hipStreamNonBlocking);
  Buffer<uint32_t> values(64);
  HIP(hipStreamSynchronize(nullptr)); // A non-blocking stream does not wait for the zeros.
  hipEvent_t event;
  HIP(hipEventCreateWithFlags(&event, hipEventDisableTiming));
  HIP(hipEventQuery(event));
  Gate gate(first);
  LAUNCH(advance<<<1, 64, 0, first>>>(values.data, 1));
  HIP(hipEventRecord(event, first));
  HIP(hipStreamWaitEvent(second, event, 0));
  LAUNCH(advance<<<1, 64, 0, second>>>(values.data, 2));
  EXPECT(hipErrorNotReady, hipEventQuery(event));
  EXPECT(hipErrorNotReady, hipStreamQuery(second));
  // The null stream does not wait for these.
  EACH(values.read(), 0);
  HIP(hipEventDestroy(event));
  gate.open();
  HIP(hipStreamSynchronize(second));
  HIP(hipStreamQuery(second));
  EACH(values.read(), 5);
}

CASE(null_stream_orders_blocking_streams) {
  Stream first, second;
  Buffer<uint32_t> values(64);
  Gate gate(first);
  LAUNCH(advance<<<1, 64, 0, first>>>(values.data, 1));
  LAUNCH(advance<<<1, 64>>>(values.data, 2));
  LAUNCH(advance<<<1, 64, 0, second>>>(values.data, 3));
  EXPECT(hipErrorNotReady, hipStreamQuery(nullptr));
  gate.open();
  HIP(hipStreamSynchronize(second));
  EACH(values.read(), 18);
}

CASE(destroying_a_stream_waits_for_it) {
  Buffer<uint32_t> values(64);
  HIP(hipStreamSynchronize(nullptr)); // A non-blocking stream does not wait for the zeros.
  std::atomic<bool> has_ended{false};
  hipStream_t stream;
  HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  auto end_late = [](hipStream_t, hipError_t, void *has_ended) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    *static_cast<std::atomic<bool> *>(has_ended) = true;
  };
  HIP(hipStreamAddCallback(stream, end_late, &has_ended, 0));
  LAUNCH(advance<<<1, 64, 0, stream>>>(values.data, 4));
  HIP(hipStreamDestroy(stream));
  REQUIRE(has_ended);
  EACH(values.read(), 4);
}

CASE(work_outlives_its_thread) {
  static std::atomic<bool> has_run;
  auto slowly = [](hipStream_t, hipError_t, void *has_run) {
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
    *static_cast<std::atomic<bool> *>(has_run) = true;
  };
  hipError_t queued;
  std::thread([&] { queued = hipStreamAddCallback(hipStreamPerThread, slowly, &has_run, 0); }).join();
  HIP(queued);
  HIP(hipStreamSynchronize(nullptr));
  REQUIRE(has_run);
}

CASE(stream_values) {
  Stream waiter(hipStreamNonBlocking), writer(hipStreamNonBlocking);
  Buffer<uint32_t> values(64);
  HIP(hipStreamSynchronize(nullptr)); // A non-blocking stream does not wait for the zeros.
  uint64_t *word;
  HIP(hipExtMallocWithFlags((void **)&word, 8, hipMallocSignalMemory));
  *word = 1;
  HIP(hipStreamWaitValue64(waiter, word, 1ull << 40, hipStreamWaitValueGte));
  HIP(hipStreamWriteValue32(waiter, values.data, 3, 0));
  EXPECT(hipErrorNotReady, hipStreamQuery(waiter));
  HIP(hipStreamWriteValue64(writer, word, 1ull << 41, 0));
  HIP(hipStreamSynchronize(waiter));
  EACH(values.read(), i == 0 ? 3 : 0);
  HIP(hipFree(word));
}

CASE(timing) {
  hipEvent_t start, stop;
  HIP(hipEventCreate(&start));
  HIP(hipEventCreate(&stop));
  float elapsed;
  EXPECT(hipErrorInvalidHandle, hipEventElapsedTime(&elapsed, start, stop));
  auto began = std::chrono::steady_clock::now();
  HIP(hipEventRecord(start));
  auto nap = [](hipStream_t, hipError_t, void *) { std::this_thread::sleep_for(std::chrono::milliseconds(20)); };
  HIP(hipStreamAddCallback(nullptr, nap, nullptr, 0));
  HIP(hipEventRecord(stop));
  HIP(hipEventSynchronize(stop));
  std::chrono::duration<float, std::milli> outside = std::chrono::steady_clock::now() - began;
  HIP(hipEventElapsedTime(&elapsed, start, stop));
  REQUIRE(elapsed >= 19 && elapsed <= outside.count() + 1);

  Buffer<uint32_t> values(64);
  hipExtLaunchKernelGGL(advance, 1, 64, 0, nullptr, start, stop, 0, values.data, 6u);
  EACH(values.read(), 6);
  HIP(hipEventElapsedTime(&elapsed, start, stop));
  REQUIRE(elapsed >= 0);
}

CASE(threads) {
  Buffer<uint32_t> values(4 * 64);
  std::vector<std::thread> workers;
  for (unsigned t = 0; t < 4; ++t)
    workers.emplace_back([&, t] {
      hipStream_t stream = t % 2 ? hipStreamPerThread : nullptr;
      for (int round = 0; round < 5; ++round) advance<<<1, 64, 0, stream>>>(values.data + 64 * t, t);
      (void)hipStreamSynchronize(stream);
    });
  for (auto &worker : workers) worker.join();
  EACH(values.read(), i / 64 * 121);
}

CASE(other_ways_to_launch) {
  Buffer<uint32_t> values(64);
  uint32_t step = 1;
  void *arguments[] = {&values.data, &step};
  HIP(hipLaunchKernel((const void *)advance, 1, 64, arguments));
  HIP(hipConfigureCall(2, 32));
  HIP(hipSetupArgument(&values.data, 8, 0));
  HIP(hipSetupArgument(&step, 4, 8));
  HIP(hipLaunchByPtr((const void *)advance));
  EACH(values.read(), 4);
}

__global__ void rotate_blocks(uint32_t *values) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < 3; ++round) {
    uint32_t next = values[(thread_index() + blockDim.x) % grid.size()];
    grid.sync();
    values[thread_index()] = next + grid.is_valid();
    grid.sync();
  }
}

CASE(cooperative_launch) {
  hipDeviceProp_t p;
  HIP(hipGetDeviceProperties(&p, 0));
  int per_unit;
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit, rotate_blocks, 64, 0));
  unsigned blocks = p.multiProcessorCount * per_unit;
  Buffer<uint32_t> values(table<uint32_t>(blocks * 64, mix));
  void *arguments[] = {&values.data};
  auto launch = [&](unsigned count) {
    return hipLaunchCooperativeKernel((const void *)rotate_blocks, count, 64, arguments, 0, nullptr);
  };
  EXPECT(p.cooperativeLaunch ? hipErrorCooperativeLaunchTooLarge : hipErrorNotSupported, launch(blocks + 1));
  if (!p.cooperativeLaunch) return;
  HIP(launch(blocks));
  EACH(values.read(), mix((i + 3 * 64) % values.count) + 3);
}

__global__ __launch_bounds__(128) void bounded(float *out) {
  __shared__ float tile[4096];
  tile[threadIdx.x * 32] = 1;
  __syncthreads();
  out[threadIdx.x] = tile[int(out[0])];
}

CASE(occupancy) {
  hipFuncAttributes attributes;
  HIP(hipFuncGetAttributes(&attributes, (const void *)bounded));
  REQUIRE(attributes.maxThreadsPerBlock == 128 && attributes.sharedSizeBytes == 16384);
  int blocks;
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 64, 16384));
  // On `cpu`, shared memory does not limit how many are resident.
  int most = attribute(hipDeviceAttributeMaxBlocksPerMultiProcessor);
  bool is_unlimited = attribute(hipDeviceAttributeMaxThreadsPerMultiProcessor) == most * 1024;
  REQUIRE(is_unlimited ? blocks == most : blocks == 1 || blocks == 2);
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 64, 50000));
  REQUIRE(blocks == 0);
  // Programs divide by this, and the kernel's launch bounds do not count.
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 256, 0));
  REQUIRE(blocks > 0);
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 2048, 0));
  REQUIRE(blocks == 0);
}

CASE(best_block_size_is_within_the_launch_bounds) {
  int grid, block;
  HIP(hipOccupancyMaxPotentialBlockSize(&grid, &block, bounded));
  REQUIRE(block == 128 && grid > 0);
}

CASE(contexts) {
  hipCtx_t made, current;
  hipDevice_t device;
  HIP(hipCtxCreate(&made, 0, 0));
  HIP(hipCtxGetCurrent(&current));
  HIP(hipCtxGetDevice(&device));
  REQUIRE(current == made && device == 0);
  HIP(hipCtxPopCurrent(&current));
  HIP(hipCtxDestroy(made));
}

CASE(a_device_has_one_context) {
  hipCtx_t made, primary;
  Buffer<uint32_t> values(table<uint32_t>(4, mix));
  HIP(hipCtxCreate(&made, 0, 0));
  HIP(hipDevicePrimaryCtxRetain(&primary, 0));
  REQUIRE(made == primary);
  HIP(hipCtxDestroy(made));
  HIP(hipCtxPushCurrent(made));
  HIP(hipCtxPopCurrent(nullptr));
  HIP(hipDevicePrimaryCtxReset(0));
  EACH(values.read(), mix(i));
}

CASE(several_devices) {
  int count;
  HIP(hipGetDeviceCount(&count));
  Buffer<uint32_t> here(table<uint32_t>(64, mix));
  HIP(hipSetDevice(count - 1));
  Buffer<uint32_t> there(64);
  HIP(hipMemcpyPeer(there.data, count - 1, here.data, 0, here.bytes()));
  LAUNCH(advance<<<1, 64>>>(there.data, 1));
  EACH(there.read(), mix(i) * 3 + 1);
  HIP(hipSetDevice(0));
}

CASE(captured_graph) {
  Stream main, side;
  Buffer<uint32_t> values(128);
  hipEvent_t fork, join;
  HIP(hipEventCreate(&fork));
  HIP(hipEventCreate(&join));
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(main, hipStreamCaptureModeGlobal));
  LAUNCH(advance<<<2, 64, 0, main>>>(values.data, 1));
  HIP(hipEventRecord(fork, main));
  HIP(hipStreamWaitEvent(side, fork, 0));
  LAUNCH(advance<<<1, 64, 0, side>>>(values.data, 2));
  HIP(hipMemsetAsync(values.data + 64, 0, 256, main));
  HIP(hipEventRecord(join, side));
  HIP(hipStreamWaitEvent(main, join, 0));
  HIP(hipMemcpyAsync(values.data + 64, values.data, 128, hipMemcpyDeviceToDevice, main));
  HIP(hipStreamEndCapture(main, &graph));
  size_t edges;
  HIP(hipGraphGetEdges(graph, nullptr, nullptr, &edges));
  REQUIRE(nodes_of(graph).size() == 4 && edges == 4);
  EACH(values.read(), 0);

  hipGraphExec_t exec;
  HIP(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  HIP(hipGraphDestroy(graph));
  HIP(hipGraphLaunch(exec, side));
  HIP(hipGraphLaunch(exec, side));
  HIP(hipGraphExecDestroy(exec));
  EACH(values.read(), i < 96 ? 50 : 0);
}

CASE(spoilt_capture) {
  Stream stream;
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  EXPECT(hipErrorStreamCaptureUnsupported, hipStreamSynchronize(stream));
  EXPECT(hipErrorStreamCaptureInvalidated, hipStreamEndCapture(stream, &graph));
  REQUIRE(graph == nullptr);
  HIP(hipStreamSynchronize(stream));
}

CASE(explicit_graph) {
  Buffer<uint32_t> values(64);
  struct Seen {
    uint32_t values[64], sum;
  } seen{};
  uint32_t step = 2;
  void *arguments[] = {&values.data, &step};
  hipKernelNodeParams launch{};
  launch.func = (void *)advance, launch.gridDim = 1, launch.blockDim = 64;
  launch.kernelParams = arguments;
  hipMemsetParams fill{values.data, 4, 1, 0, 10, 64};
  hipHostNodeParams add{[](void *s) { ((Seen *)s)->sum += ((Seen *)s)->values[63]; }, &seen};

  // The nodes are made out of order, so only the edges can order them.
  hipGraph_t graph, parent;
  hipGraphNode_t kernel, memset, copy, host, child;
  HIP(hipGraphCreate(&graph, 0));
  HIP(hipGraphAddKernelNode(&kernel, graph, nullptr, 0, &launch));
  HIP(hipGraphAddMemcpyNode1D(&copy, graph, &kernel, 1, seen.values, values.data, 256, hipMemcpyDeviceToHost));
  HIP(hipGraphAddHostNode(&host, graph, &copy, 1, &add));
  HIP(hipGraphAddMemsetNode(&memset, graph, nullptr, 0, &fill));
  HIP(hipGraphAddDependencies(graph, &memset, &kernel, 1));
  hipKernelNodeParams kept;
  HIP(hipGraphKernelNodeGetParams(kernel, &kept));
  REQUIRE(kept.func == launch.func && *static_cast<uint32_t *>(kept.kernelParams[1]) == 2);

  hipGraphExec_t exec, nested;
  auto added_by = [&](hipGraphExec_t which) {
    seen.sum = 0;
    HIP(hipGraphLaunch(which, nullptr));
    HIP(hipStreamSynchronize(nullptr));
    return seen.sum;
  };
  HIP(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  REQUIRE(added_by(exec) == 32);
  step = 5;
  HIP(hipGraphExecKernelNodeSetParams(exec, kernel, &launch));
  REQUIRE(added_by(exec) == 35);

  fill.value = 20;
  HIP(hipGraphMemsetNodeSetParams(memset, &fill));
  hipGraphExecUpdateResult result;
  HIP(hipGraphExecUpdate(exec, graph, &child, &result));
  REQUIRE(added_by(exec) == 62);

  HIP(hipGraphCreate(&parent, 0));
  HIP(hipGraphAddChildGraphNode(&child, parent, nullptr, 0, graph));
  HIP(hipGraphInstantiate(&nested, parent, nullptr, nullptr, 0));
  REQUIRE(added_by(nested) == 62);
  EXPECT(hipErrorGraphExecUpdateFailure, hipGraphExecUpdate(exec, parent, &child, &result));
  HIP(hipGraphAddDependencies(graph, &host, &memset, 1));
  EXPECT(hipErrorInvalidValue, hipGraphInstantiate(&nested, graph, nullptr, nullptr, 0));
}

#if HIP_VERSION_MAJOR >= 6
CASE(graph_with_memory_of_its_own) {
  Stream stream;
  Buffer<uint32_t> values(64);
  uint32_t *temporary;
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipMallocAsync((void **)&temporary, 256, stream));
  HIP(hipMemcpyAsync(temporary, values.data, 256, hipMemcpyDefault, stream));
  LAUNCH(advance<<<1, 64, 0, stream>>>(temporary, 1));
  HIP(hipMemcpyAsync(values.data, temporary, 256, hipMemcpyDefault, stream));
  HIP(hipFreeAsync(temporary, stream));
  HIP(hipStreamEndCapture(stream, &graph));

  hipGraphNodeParams fill{};
  fill.type = hipGraphNodeTypeMemset, fill.memset = {values.data, 4, 1, 0, 0, 1};
  hipGraphNode_t node, last = nodes_of(graph).back();
  HIP(hipGraphAddNode(&node, graph, &last, 1, &fill));
  std::atomic<bool> destroyed{false};
  hipUserObject_t object;
  auto destroy = [](void *flag) { *static_cast<std::atomic<bool> *>(flag) = true; };
  HIP(hipUserObjectCreate(&object, &destroyed, destroy, 1, hipUserObjectNoDestructorSync));
  HIP(hipGraphRetainUserObject(graph, object, 1, hipGraphUserObjectMove));

  hipGraphExec_t exec;
  HIP(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  HIP(hipGraphDestroy(graph));
  HIP(hipGraphLaunch(exec, stream));
  HIP(hipGraphLaunch(exec, stream));
  REQUIRE(!destroyed);
  HIP(hipGraphExecDestroy(exec));
  EACH(values.read(), i == 0 ? 0 : 4);
  while (!destroyed) std::this_thread::yield();
}
#endif

CASE(reset) {
  void *memory;
  hipStream_t stream;
  HIP(hipMalloc(&memory, 8));
  HIP(hipStreamCreate(&stream));
  HIP(hipDeviceReset());
  EXPECT(hipErrorInvalidValue, hipFree(memory));
  EXPECT(hipErrorContextIsDestroyed, hipStreamQuery(stream));
  Buffer<uint32_t> values(64);
  LAUNCH(advance<<<1, 64>>>(values.data, 8));
  EACH(values.read(), 8);
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
