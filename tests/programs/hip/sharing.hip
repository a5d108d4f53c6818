// Virtual memory, and what processes share. The other process is this program, run with `--peer`.
#include <fcntl.h>
#include <unistd.h>

#include "fixtures.h"

enum class Kind { Memory, Event, Pool, Pages };

struct Message {
  Kind kind;
  hipIpcMemHandle_t memory;
  hipIpcEventHandle_t event;
  hipMemPoolPtrExportData block;
  int descriptor;
};

static const hipMemAllocationProp pages_kind = [] {
  hipMemAllocationProp kind{};
  kind.type = hipMemAllocationTypePinned, kind.location = {hipMemLocationTypeDevice, 0};
  kind.requestedHandleType = hipMemHandleTypePosixFileDescriptor;
  return kind;
}();

static size_t page_size() {
  size_t size;
  HIP(hipMemGetAllocationGranularity(&size, &pages_kind, hipMemAllocationGranularityMinimum));
  return size;
}

static uint32_t *map_page(hipMemGenericAllocationHandle_t memory) {
  void *range;
  hipMemAccessDesc access{pages_kind.location, hipMemAccessFlagsProtReadWrite};
  HIP(hipMemAddressReserve(&range, page_size(), 0, nullptr, 0));
  HIP(hipMemMap(range, page_size(), 0, memory, 0));
  HIP(hipMemSetAccess(range, page_size(), &access, 1));
  return static_cast<uint32_t *>(range);
}

// Advances four values of the memory that it is sent, or waits for the event.
static int peer() {
  Message message;
  uint32_t *shared;
  REQUIRE(fread(&message, sizeof message, 1, stdin) == 1);
  if (message.kind == Kind::Event) {
    hipEvent_t event;
    HIP(hipIpcOpenEventHandle(&event, message.event));
    EXPECT(hipErrorNotReady, hipEventQuery(event));
    HIP(hipStreamWaitEvent(nullptr, event, 0));
    REQUIRE(write(message.descriptor, "", 1) == 1);
    HIP(hipStreamSynchronize(nullptr));
    HIP(hipEventQuery(event));
    return 0;
  }
  if (message.kind == Kind::Memory) {
    HIP(hipIpcOpenMemHandle((void **)&shared, message.memory, hipIpcMemLazyEnablePeerAccess));
#if HIP_VERSION_MAJOR >= 6
  } else if (message.kind == Kind::Pool) {
    hipMemPool_t pool;
    HIP(hipMemPoolImportFromShareableHandle(&pool, (void *)intptr_t(message.descriptor),
                                            hipMemHandleTypePosixFileDescriptor, 0));
    HIP(hipMemPoolImportPointer((void **)&shared, pool, &message.block));
  } else {
    hipMemGenericAllocationHandle_t memory;
    HIP(hipMemImportFromShareableHandle(&memory, &message.descriptor, hipMemHandleTypePosixFileDescriptor));
    shared = map_page(memory);
#endif
  }
  LAUNCH(advance<<<1, 4>>>(shared, 1));
  HIP(hipDeviceSynchronize());
  if (message.kind == Kind::Memory) HIP(hipIpcCloseMemHandle(shared));
  return 0;
}

static FILE *start_peer(const Message &message) {
  if (message.descriptor) fcntl(message.descriptor, F_SETFD, 0);
  FILE *child = popen(("/proc/" + std::to_string(getpid()) + "/exe --peer").c_str(), "w");
  REQUIRE(fwrite(&message, sizeof message, 1, child) == 1 && fflush(child) == 0);
  return child;
}

static void require_advanced_by_peer(const Message &message, uint32_t *values) {
  std::vector<uint32_t> seen(8);
  HIP(hipMemsetD32(values, 5, 8));
  HIP(hipDeviceSynchronize());
  REQUIRE(pclose(start_peer(message)) == 0);
  HIP(hipMemcpy(seen.data(), values, 32, hipMemcpyDeviceToHost));
  EACH(seen, i < 4 ? 16 : 5);
}

CASE(memory_between_processes) {
  Buffer<uint32_t> values(16);
  Message message{Kind::Memory};
  IF_IT_HAS(!is_on("vulkan"), hipIpcGetMemHandle(&message.memory, values.data + 4));
  // The handle stands for the whole allocation.
  require_advanced_by_peer(message, values.data);
}

CASE(event_between_processes) {
  Stream stream(hipStreamNonBlocking);
  Event event(hipEventInterprocess | hipEventDisableTiming);
  int ready[2];
  REQUIRE(pipe(ready) == 0);
  Message message{Kind::Event};
  message.descriptor = ready[1];
  HIP(hipIpcGetEventHandle(&message.event, event));
  Gate gate(stream);
  HIP(hipEventRecord(event, stream));
  FILE *child = start_peer(message);
  close(ready[1]);
  char byte;
  REQUIRE(read(ready[0], &byte, 1) == 1);
  gate.open();
  HIP(hipEventSynchronize(event));
  REQUIRE(pclose(child) == 0);
}

#if HIP_VERSION_MAJOR >= 6
CASE(pool_between_processes) {
  hipMemPoolProps kind{hipMemAllocationTypePinned, hipMemHandleTypePosixFileDescriptor, pages_kind.location};
  hipMemPool_t pool;
  uint32_t *values;
  Message message{Kind::Pool};
  HIP(hipMemPoolCreate(&pool, &kind));
  HIP(hipMallocFromPoolAsync((void **)&values, 4096, pool, nullptr));
  IF_IT_HAS(!is_on("vulkan"), hipMemPoolExportPointer(&message.block, values));
  HIP(hipMemPoolExportToShareableHandle(&message.descriptor, pool, hipMemHandleTypePosixFileDescriptor, 0));
  require_advanced_by_peer(message, values);
  HIP(hipFreeAsync(values, nullptr));
  HIP(hipMemPoolDestroy(pool));
}

CASE(pages_between_processes) {
  size_t size;
  IF_IT_HAS(!is_on("vulkan"), hipMemGetAllocationGranularity(&size, &pages_kind, hipMemAllocationGranularityMinimum));
  hipMemGenericAllocationHandle_t memory;
  Message message{Kind::Pages};
  HIP(hipMemCreate(&memory, size, &pages_kind, 0));
  IF_IT_HAS(!is_on("vulkan"), hipMemExportToShareableHandle(&message.descriptor, memory, hipMemHandleTypePosixFileDescriptor, 0));
  require_advanced_by_peer(message, map_page(memory));
}

CASE(virtual_memory) {
  size_t page;
  IF_IT_HAS(!is_on("vulkan"), hipMemGetAllocationGranularity(&page, &pages_kind, hipMemAllocationGranularityMinimum));
  char *range;
  hipMemGenericAllocationHandle_t memory;
  HIP(hipMemAddressReserve((void **)&range, 2 * page, 0, nullptr, 0));
  HIP(hipMemCreate(&memory, page, &pages_kind, 0));
  // One page, seen twice.
  HIP(hipMemMap(range, page, 0, memory, 0));
  HIP(hipMemMap(range + page, page, 0, memory, 0));
  hipMemAccessDesc access{pages_kind.location, hipMemAccessFlagsProtReadWrite};
  HIP(hipMemSetAccess(range, page, &access, 1));
  access.flags = hipMemAccessFlagsProtRead;
  HIP(hipMemSetAccess(range + page, page, &access, 1));
  unsigned long long flags = 0;
  HIP(hipMemGetAccess(&flags, &access.location, range + page));
  REQUIRE(flags == hipMemAccessFlagsProtRead);
  hipMemAllocationProp kind;
  HIP(hipMemGetAllocationPropertiesFromHandle(&kind, memory));
  REQUIRE(kind.type == hipMemAllocationTypePinned && kind.location.id == 0);
  HIP(hipMemRelease(memory));

  HIP(hipMemsetD32(range, 2, 2));
  LAUNCH(advance<<<1, 2>>>((uint32_t *)range, 3));
  std::vector<uint32_t> seen(2);
  HIP(hipMemcpy(seen.data(), range + page, 8, hipMemcpyDeviceToHost));
  EACH(seen, 9);
  HIP(hipMemUnmap(range, page));
  HIP(hipMemUnmap(range + page, page));
  HIP(hipMemAddressFree(range, 2 * page));
}

CASE(a_retained_handle_is_released_apart) {
  size_t page;
  IF_IT_HAS(!is_on("vulkan"), hipMemGetAllocationGranularity(&page, &pages_kind, hipMemAllocationGranularityMinimum));
  hipMemGenericAllocationHandle_t memory, retained;
  HIP(hipMemCreate(&memory, page, &pages_kind, 0));
  uint32_t *values = map_page(memory);
  HIP(hipMemRetainAllocationHandle(&retained, values));
  REQUIRE(retained == memory);
  hipMemAllocationProp kind;
  HIP(hipMemGetAllocationPropertiesFromHandle(&kind, retained));
  REQUIRE(kind.type == hipMemAllocationTypePinned && kind.location.id == 0);
  HIP(hipMemRelease(retained));
  HIP(hipMemRelease(memory));

  HIP(hipMemsetD32(values, 2, 2));
  LAUNCH(advance<<<1, 2>>>(values, 3));
  std::vector<uint32_t> seen(2);
  HIP(hipMemcpy(seen.data(), values, 8, hipMemcpyDeviceToHost));
  EACH(seen, 9);
  HIP(hipMemUnmap(values, page));
  HIP(hipMemAddressFree(values, page));
}

CASE(a_second_mapping_at_one_address_is_no_error) {
  size_t page;
  IF_IT_HAS(!is_on("vulkan"), hipMemGetAllocationGranularity(&page, &pages_kind, hipMemAllocationGranularityMinimum));
  void *range;
  hipMemGenericAllocationHandle_t memory;
  HIP(hipMemAddressReserve(&range, page, 0, nullptr, 0));
  HIP(hipMemCreate(&memory, page, &pages_kind, 0));
  for (int repeat = 0; repeat < 2; ++repeat) HIP(hipMemMap(range, page, 0, memory, 0));
  HIP(hipMemUnmap(range, page));
}

CASE(calls_that_span_mappings) {
  size_t page;
  IF_IT_HAS(!is_on("vulkan"), hipMemGetAllocationGranularity(&page, &pages_kind, hipMemAllocationGranularityMinimum));
  char *range;
  hipMemGenericAllocationHandle_t memory;
  HIP(hipMemAddressReserve((void **)&range, 2 * page, 0, nullptr, 0));
  HIP(hipMemCreate(&memory, page, &pages_kind, 0));
  HIP(hipMemMap(range, page, 0, memory, 0));
  HIP(hipMemMap(range + page, page, 0, memory, 0));
  hipMemAccessDesc access{pages_kind.location, hipMemAccessFlagsProtReadWrite};
  HIP(hipMemSetAccess(range, 2 * page, &access, 1));
  HIP(hipMemsetD32(range + page - 8, 9, 4));
  std::vector<uint32_t> across(4);
  HIP(hipMemcpy(across.data(), range + page - 8, 16, hipMemcpyDeviceToHost));
  EACH(across, 9);
  HIP(hipMemUnmap(range, 2 * page));
}
#endif

int main(int argc, char **argv) {
  if (argc != 2 || strcmp(argv[1], "--peer")) return run_cases(argc, argv);
  try {
    return peer();
  } catch (const Failure &failure) {
    printf("FAILED in the peer: %s\n", failure.why.c_str());
    return 1;
  }
}
