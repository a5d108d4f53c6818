// Each way to allocate, copy, fill and ask about memory. It is also built with per-thread default
// streams, which renames many of these calls.
#include "fixtures.h"

using Words = std::vector<uint32_t>;

static Words random_words(size_t count) { return table<uint32_t>(count, mix); }

CASE(linear_copies) {
  Stream stream;
  Words in = random_words(16), out(16);
  Buffer<uint32_t> a(16), b(16), c(16);
  HIP(hipMemcpyHtoD(a.data, in.data(), 32));
  HIP(hipMemcpyHtoDAsync(a.data + 8, &in[8], 32, stream));
  HIP(hipMemcpyDtoDAsync(b.data + 8, a.data + 8, 32, stream));
  HIP(hipMemcpyWithStream(c.data + 8, b.data + 8, 32, hipMemcpyDeviceToDevice, stream));
  HIP(hipMemcpyDtoD(c.data, a.data, 16));
  HIP(hipMemcpyAsync(c.data + 4, a.data + 4, 16, hipMemcpyDeviceToDevice, nullptr));
  HIP(hipDeviceSynchronize());
  HIP(hipMemcpyDtoH(out.data(), c.data, 32));
  HIP(hipMemcpyDtoHAsync(&out[8], c.data + 8, 32, stream));
  HIP(hipStreamSynchronize(stream));
  REQUIRE(out == in);
}

CASE(fills) {
  Buffer<uint8_t> bytes(32);
  HIP(hipMemsetD8(bytes.data, 1, 4));
  HIP(hipMemsetD8Async(bytes.data + 4, 2, 4));
  HIP(hipMemsetD16(bytes.data + 8, 0x0303, 2));
  HIP(hipMemsetD32Async(bytes.data + 12, 0x04040404, 1));
  HIP(hipMemsetAsync(bytes.data + 16, 5, 4, nullptr));
  HIP(hipMemset2D(bytes.data + 20, 2, 6, 2, 2));
  HIP(hipMemset2DAsync(bytes.data + 24, 4, 7, 4, 2, nullptr));
  HIP(hipDeviceSynchronize());
  EACH(bytes.read(), std::min(i / 4 + 1, 7u));
}

CASE(boxes) {
  Buffer<uint8_t> box(4 * 4 * 4), copy(2 * 2 * 2);
  hipPitchedPtr whole = make_hipPitchedPtr(box.data, 4, 4, 4);
  HIP(hipMemset3D(whole, 1, make_hipExtent(4, 4, 4)));
  HIP(hipMemset3DAsync(whole, 2, make_hipExtent(2, 2, 2), nullptr));
  hipMemcpy3DParms corner{};
  corner.srcPtr = whole, corner.dstPtr = make_hipPitchedPtr(copy.data, 2, 2, 2);
  corner.srcPos = make_hipPos(1, 1, 1), corner.extent = make_hipExtent(2, 2, 2);
  corner.kind = hipMemcpyDeviceToDevice;
  HIP(hipMemcpy3DAsync(&corner, nullptr));
  HIP(hipDeviceSynchronize());
  EACH(copy.read(), i == 0 ? 2 : 1);
  corner.srcPos = make_hipPos(0, 0, 0);
  HIP(hipMemcpy3D(&corner));
  EACH(copy.read(), 2);
  corner.srcPos = make_hipPos(0, 0, 4);
  EXPECT(hipErrorInvalidValue, hipMemcpy3D(&corner));
}

CASE(rows) {
  Words in = random_words(3 * 5), out(in.size());
  void *first, *second;
  size_t pitch, other_pitch;
  HIP(hipMallocPitch(&first, &pitch, 20, 3));
  HIP(hipMemAllocPitch(&second, &other_pitch, 20, 3, 4));
  REQUIRE(pitch >= 20 && other_pitch == pitch);
  HIP(hipMemcpy2DAsync(first, pitch, in.data(), 20, 20, 3, hipMemcpyHostToDevice, nullptr));
  HIP(hipDeviceSynchronize());

  hip_Memcpy2D row{};
  row.srcMemoryType = row.dstMemoryType = hipMemoryTypeDevice;
  row.srcDevice = first, row.dstDevice = second, row.srcPitch = row.dstPitch = pitch;
  row.WidthInBytes = 20, row.Height = 1;
  HIP(hipMemcpyParam2D(&row));
  row.srcY = row.dstY = 1;
  HIP(hipMemcpyParam2DAsync(&row));
  row.srcY = row.dstY = 2;
  HIP(hipDrvMemcpy2DUnaligned(&row));

  HIP_MEMCPY3D all{};
  all.srcMemoryType = hipMemoryTypeDevice, all.srcDevice = second, all.srcPitch = pitch;
  all.dstMemoryType = hipMemoryTypeHost, all.dstHost = out.data(), all.dstPitch = 20;
  all.WidthInBytes = 20, all.Height = all.srcHeight = all.dstHeight = 3, all.Depth = 1;
  HIP(hipDrvMemcpy3DAsync(&all, nullptr));
  HIP(hipDeviceSynchronize());
  REQUIRE(out == in);
  Words column(3);
  HIP(hipMemcpy2D(column.data(), 4, first, pitch, 4, 3, hipMemcpyDeviceToHost));
  EACH(column, in[5 * i]);
  HIP(hipFree(first));
  HIP(hipFree(second));
}

__device__ uint32_t variable[4];
__global__ void advance_variable() { variable[threadIdx.x] += 1; }

CASE(symbols) {
  Words in = random_words(4), out(4);
  HIP(hipMemcpyToSymbol(variable, in.data(), 8, 0, hipMemcpyHostToDevice));
  HIP(hipMemcpyToSymbolAsync(variable, &in[2], 8, 8, hipMemcpyHostToDevice, nullptr));
  LAUNCH(advance_variable<<<1, 4>>>());
  HIP(hipMemcpyFromSymbolAsync(out.data(), variable, 4, 0, hipMemcpyDeviceToHost, nullptr));
  HIP(hipMemcpyFromSymbol(&out[1], variable, 8, 4, hipMemcpyDeviceToHost));
  uint32_t *address;
  size_t size;
  HIP(hipGetSymbolAddress((void **)&address, variable));
  HIP(hipGetSymbolSize(&size, variable));
  HIP(hipMemcpy(&out[3], address + 3, 4, hipMemcpyDeviceToHost));
  EACH(out, in[i] + 1);
  REQUIRE(size == 16);
  EXPECT(hipErrorInvalidValue, hipMemcpyToSymbol(variable, in.data(), 8, 12, hipMemcpyHostToDevice));
}

CASE(pinned_memory_by_every_name) {
  uint32_t *blocks[3];
  unsigned flags;
  HIP(hipMallocHost((void **)&blocks[0], 4));
  HIP(hipMemAllocHost((void **)&blocks[1], 4));
  HIP(hipHostAlloc((void **)&blocks[2], 4, hipHostMallocMapped));
  HIP(hipHostGetFlags(&flags, blocks[2]));
  REQUIRE(flags == hipHostMallocMapped);
  for (uint32_t *block : blocks) {
    *block = 2;
    LAUNCH(advance<<<1, 1>>>(block, 1));
    HIP(hipDeviceSynchronize());
    REQUIRE(*block == 7);
    HIP(hipFreeHost(block));
  }
}

CASE(registering_again) {
  Words own(64, 1);
  uint32_t *mapped;
  HIP(hipHostRegister(own.data(), 256, 0));
  HIP(hipHostRegister(own.data(), 256, 0));
  HIP(hipHostRegister(&own[9], 4, 0));
  HIP(hipHostUnregister(&own[9]));
  HIP(hipHostGetDevicePointer((void **)&mapped, own.data(), 0));
  LAUNCH(advance<<<1, 64>>>(mapped, 1));
  HIP(hipDeviceSynchronize());
  HIP(hipHostUnregister(own.data()));
  EACH(own, 4);
}

CASE(single_pointer_attributes) {
  Buffer<char> block(100);
  void *start;
  // An attribute must not write past its own size.
  struct {
    uint32_t value, after = 77;
  } type, size;
  HIP(hipPointerGetAttribute(&type.value, HIP_POINTER_ATTRIBUTE_MEMORY_TYPE, block.data + 9));
  hipPointer_attribute names[] = {HIP_POINTER_ATTRIBUTE_RANGE_START_ADDR, HIP_POINTER_ATTRIBUTE_RANGE_SIZE};
  void *values[] = {&start, &size.value};
  HIP(hipDrvPointerGetAttributes(2, names, values, block.data + 9));
  REQUIRE(type.value == hipMemoryTypeDevice && start == block.data && size.value == 100);
  REQUIRE(type.after == 77 && size.after == 77);
  HIP(hipDrvPointerGetAttributes(2, names, values, &start));
  REQUIRE(start == nullptr && size.value == 0);
  size_t bytes;
  HIP(hipMemPtrGetInfo(block.data, &bytes));
  REQUIRE(bytes == 100);
  int yes = 1;
  HIP(hipPointerSetAttribute(&yes, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, block.data));
  EXPECT(hipErrorInvalidDevicePointer, hipPointerSetAttribute(&yes, HIP_POINTER_ATTRIBUTE_SYNC_MEMOPS, &yes));
}

CASE(advice_is_read_back) {
  Buffer<uint32_t> on_device(4);
  HIP(hipMemPrefetchAsync(on_device.data, 16, 0, nullptr));
  EXPECT(hipErrorInvalidValue, hipMemPrefetchAsync(on_device.data, 17, 0, nullptr));
  constexpr size_t page = 4096;
  Stream stream;
  char *managed;
  HIP(hipMallocManaged(&managed, 3 * page));
  HIP(hipStreamAttachMemAsync(stream, managed, 0, hipMemAttachSingle));
  EXPECT(hipErrorInvalidValue, hipStreamAttachMemAsync(stream, managed, page, hipMemAttachSingle));
  HIP(hipMemAdvise(managed + page, page, hipMemAdviseSetReadMostly, 0));
  HIP(hipMemAdvise(managed, 2 * page, hipMemAdviseSetPreferredLocation, hipCpuDeviceId));
  HIP(hipMemAdvise(managed, 3 * page, hipMemAdviseSetAccessedBy, 0));
  HIP(hipMemPrefetchAsync(managed, 2 * page, 0, stream));
  HIP(hipStreamSynchronize(stream));
  auto ask = [&](hipMemRangeAttribute name, size_t first, size_t pages) {
    int value;
    HIP(hipMemRangeGetAttribute(&value, 4, name, managed + first * page, pages * page));
    return value;
  };
  REQUIRE(ask(hipMemRangeAttributeReadMostly, 1, 1) && !ask(hipMemRangeAttributeReadMostly, 0, 2));
  REQUIRE(ask(hipMemRangeAttributePreferredLocation, 0, 2) == hipCpuDeviceId);
  REQUIRE(ask(hipMemRangeAttributePreferredLocation, 1, 2) == hipInvalidDeviceId);
  int place, users[2];
  void *values[] = {&place, users};
  size_t sizes[] = {sizeof place, sizeof users};
  hipMemRangeAttribute names[] = {hipMemRangeAttributeLastPrefetchLocation, hipMemRangeAttributeAccessedBy};
  HIP(hipMemRangeGetAttributes(values, sizes, names, 2, managed, 2 * page));
  REQUIRE(place == 0 && users[0] == 0 && users[1] == hipInvalidDeviceId);
  HIP(hipFree(managed));
}

CASE(own_pool) {
  hipMemPoolProps kind{hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}};
  hipMemPool_t pool, current;
  HIP(hipMemPoolCreate(&pool, &kind));
  uint64_t keep = UINT64_MAX;
  HIP(hipMemPoolSetAttribute(pool, hipMemPoolAttrReleaseThreshold, &keep));
  HIP(hipDeviceSetMemPool(0, pool));
  HIP(hipDeviceGetMemPool(&current, 0));
  REQUIRE(current == pool);
  auto reserved = [&] {
    uint64_t bytes;
    HIP(hipMemPoolGetAttribute(pool, hipMemPoolAttrReservedMemCurrent, &bytes));
    return bytes;
  };
  void *block;
  HIP(hipMallocAsync(&block, 4096, nullptr));
  HIP(hipFreeAsync(block, nullptr));
  HIP(hipDeviceSynchronize());
  REQUIRE(reserved() == 4096);
  HIP(hipMemPoolTrimTo(pool, 0));
  REQUIRE(reserved() == 0);

  hipMemAccessDesc access{kind.location, hipMemAccessFlagsProtReadWrite};
  hipMemAccessFlags flags;
  HIP(hipMemPoolSetAccess(pool, &access, 1));
  HIP(hipMemPoolGetAccess(&flags, pool, &access.location));
  REQUIRE(flags == hipMemAccessFlagsProtReadWrite);
  HIP(hipMemPoolDestroy(pool));
  HIP(hipDeviceGetMemPool(&current, 0));
  REQUIRE(current != pool);
}

CASE(default_stream) {
  Buffer<uint32_t> values(64);
  Stream other(hipStreamNonBlocking);
  Event event;
  int priority = 9, calls = 0;
  unsigned flags = 9;
  HIP(hipStreamGetPriority(nullptr, &priority));
  HIP(hipStreamGetFlags(other, &flags));
  REQUIRE(priority == 0 && flags == hipStreamNonBlocking);
  HIP(hipStreamSynchronize(nullptr));
  Gate gate(other);
  LAUNCH(advance<<<1, 64, 0, other>>>(values.data, 1));
  HIP(hipEventRecord(event, other));
  HIP(hipStreamWaitEvent(nullptr, event, 0));
  LAUNCH(advance<<<1, 64>>>(values.data, 2));
  HIP(hipLaunchHostFunc(nullptr, [](void *calls) { ++*static_cast<int *>(calls); }, &calls));
  EXPECT(hipErrorNotReady, hipStreamQuery(nullptr));
  gate.open();
  HIP(hipStreamSynchronize(nullptr));
  REQUIRE(calls == 1);
  EACH(values.read(), 5);
}

// Holds the default stream's later work back. AMD's runtime would wait for a gate on that stream.
struct Backlog {
  Stream other{hipStreamNonBlocking};
  Event event;
  Gate gate{other};
  Backlog() {
    HIP(hipEventRecord(event, other));
    HIP(hipStreamWaitEvent(nullptr, event, 0));
  }
};

CASE(calls_on_device_memory_do_not_wait_for_earlier_work) {
  Buffer<uint32_t> first(4), second(4);
  Backlog backlog;
  HIP(hipMemset(first.data, 1, 16));
  HIP(hipMemcpy(second.data, first.data, 16, hipMemcpyDeviceToDevice));
  EXPECT(hipErrorNotReady, hipStreamQuery(nullptr));
  backlog.gate.open();
  EACH(second.read(), 0x01010101);
}

CASE(pitched_copy_sets_its_source_aside) {
  Buffer<uint32_t> out(6);
  Words in = random_words(12);
  Backlog backlog;
  HIP(hipMemcpy2DAsync(out.data, 8, in.data(), 16, 8, 3, hipMemcpyHostToDevice, nullptr));
  in.assign(12, 0);
  backlog.gate.open();
  EACH(out.read(), mix(i / 2 * 4 + i % 2));
}

CASE(pool_follows_events) {
  hipMemPoolProps kind{hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}};
  hipMemPool_t pool;
  HIP(hipMemPoolCreate(&pool, &kind));
  Stream owner(hipStreamNonBlocking), other(hipStreamNonBlocking);
  Event before, after;
  Gate gate(owner);
  auto allocate = [&](hipStream_t stream) {
    void *block;
    HIP(hipMallocFromPoolAsync(&block, 4096, pool, stream));
    return block;
  };
  void *block = allocate(owner);
  HIP(hipEventRecord(before, owner));
  HIP(hipFreeAsync(block, owner));
  HIP(hipEventRecord(after, owner));
  HIP(hipStreamWaitEvent(other, before, 0));
  void *fresh = allocate(other);
  HIP(hipStreamWaitEvent(other, after, 0));
  REQUIRE(fresh != block);
  REQUIRE(allocate(other) == block);
  gate.open();
  HIP(hipFree(block));
  HIP(hipFree(fresh));
  HIP(hipMemPoolDestroy(pool));
}

CASE(any_call_frees_any_memory) {
  void *device, *pinned;
  HIP(hipMalloc(&device, 8));
  HIP(hipHostMalloc(&pinned, 8));
  HIP(hipHostFree(device));
  HIP(hipFree(pinned));
}

// Stencils often load a halo that they do not use, from beyond both ends of their buffer.
__global__ void load_halo(const volatile float *rows, int width, int height) {
  (void)rows[int(threadIdx.x) - width];
  (void)rows[threadIdx.x + width * height];
}

CASE(halo_outside_a_buffer) {
  if (!is_on_hsa()) return;
  for (int height : {1, 256}) {
    Buffer<float> rows(4096 * height);
    LAUNCH(load_halo<<<1, 1024>>>(rows.data, 4096, height));
    HIP(hipDeviceSynchronize());
  }
}

#ifdef HIP_API_PER_THREAD_DEFAULT_STREAM
CASE(each_thread_has_its_own_default_stream) {
  Buffer<uint32_t> values(64);
  HIP(hipStreamSynchronize(nullptr));
  Gate gate(nullptr);
  hipError_t elsewhere;
  std::thread([&] { elsewhere = hipStreamQuery(nullptr); }).join();
  HIP(elsewhere);
  EXPECT(hipErrorNotReady, hipStreamQuery(nullptr));
}

CASE(capture_of_the_default_stream) {
  Buffer<uint32_t> values(64);
  hipStreamCaptureStatus status;
  unsigned long long id, same_id;
  hipGraph_t graph, so_far;
  hipGraphExec_t exec;
  const hipGraphNode_t *last;
  size_t count;
  HIP(hipStreamBeginCapture(nullptr, hipStreamCaptureModeThreadLocal));
  LAUNCH(advance<<<1, 64>>>(values.data, 1));
  HIP(hipStreamIsCapturing(nullptr, &status));
  REQUIRE(status == hipStreamCaptureStatusActive);
  HIP(hipStreamGetCaptureInfo(nullptr, &status, &id));
  HIP(hipStreamGetCaptureInfo_v2(nullptr, &status, &same_id, &so_far, &last, &count));
  HIP(hipStreamEndCapture(nullptr, &graph));
  REQUIRE(id == same_id && so_far == graph && count == 1);
  HIP(hipGraphInstantiate(&exec, graph, nullptr, nullptr, 0));
  HIP(hipGraphLaunch(exec, nullptr));
  EACH(values.read(), 1);
}

CASE(cooperative_launch_on_the_default_stream) {
  if (!attribute(hipDeviceAttributeCooperativeLaunch)) return;
  Buffer<uint32_t> values(64);
  uint32_t step = 2;
  void *arguments[] = {&values.data, &step};
  HIP(hipLaunchCooperativeKernel((const void *)advance, 1, 64, arguments, 0, nullptr));
  EACH(values.read(), 2);
}
#endif

int main(int argc, char **argv) { return run_cases(argc, argv); }
