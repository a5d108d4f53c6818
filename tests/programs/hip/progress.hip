// Workgroups, streams and graph nodes that wait for each other. It runs on `cpu`.

#include <dirent.h>
#include <hip/hip_runtime.h>
#include <hip/hip_cooperative_groups.h>
#include <unistd.h>

#include "fixtures.h"

constexpr unsigned RESIDENT = 1024;

__device__ unsigned peek(unsigned *counter) {
  return __hip_atomic_load(counter, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_AGENT);
}

__device__ void meet(unsigned *arrived, unsigned count) {
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence();
    atomicAdd(arrived, 1);
    while (peek(arrived) < count) {}
  }
  __syncthreads();
}

// Values in registers, shared memory and private memory all live across the wait.
__global__ void keep_state(unsigned *arrived, uint32_t *out, unsigned words, unsigned pick) {
  extern __shared__ uint32_t tile[];
  volatile uint32_t own[64];
  for (unsigned i = threadIdx.x; i < words; i += blockDim.x) tile[i] = blockIdx.x + i;
  own[pick] = mix(thread_index());
  uint32_t kept = out[thread_index()] + thread_index();
  meet(arrived, gridDim.x);
  out[thread_index()] = kept + own[pick] + tile[words - 1 - threadIdx.x];
}

void keep_state_in(unsigned threads, unsigned words) {
  Buffer<unsigned> arrived(1);
  Buffer<uint32_t> out(RESIDENT * threads);
  LAUNCH(keep_state<<<RESIDENT, threads, 4 * words>>>(arrived.data, out.data, words, 37));
  EACH(out.read(), i + mix(i) + i / threads + words - 1 - i % threads);
}

CASE(small_workgroups_meet) { keep_state_in(64, 64); }

CASE(the_largest_workgroups_meet) { keep_state_in(1024, 16384); }

size_t mapped_bytes() {
  size_t pages;
  std::ifstream("/proc/self/statm") >> pages;
  return pages * getpagesize();
}

CASE(resident_workgroups_give_their_memory_back) {
  keep_state_in(64, 64);
  size_t before = mapped_bytes();
  for (int i = 0; i < 3; ++i) keep_state_in(64, 64);
  // One launch maps over 1.5 GiB.
  REQUIRE(mapped_bytes() < before + (1 << 30));
}

// Its state is never the same twice, so only time shows that it waits.
__global__ void count_polls(unsigned *arrived, uint64_t *polls) {
  uint64_t count = 1;
  atomicAdd(arrived, 1);
  while (peek(arrived) < gridDim.x) ++count;
  polls[blockIdx.x] = count;
}

CASE(workgroups_that_count_their_polls_meet) {
  Buffer<unsigned> arrived(1);
  Buffer<uint64_t> polls(RESIDENT);
  LAUNCH(count_polls<<<RESIDENT, 1>>>(arrived.data, polls.data));
  for (uint64_t count : polls.read()) REQUIRE(count > 0);
}

// Each workgroup adds one to the depth of the one that is `offset` away.
__global__ void follow(unsigned *depths, int offset) {
  unsigned other = blockIdx.x + offset, depth = 0;
  if (other < gridDim.x)
    while (!(depth = peek(depths + other))) {}
  atomicExch(depths + blockIdx.x, depth + 1);
}

CASE(workgroups_wait_for_earlier_and_later_ones) {
  Buffer<unsigned> backward(20000), forward(RESIDENT), last(20000);
  LAUNCH(follow<<<backward.count, 1>>>(backward.data, -1));
  EACH(backward.read(), i + 1);
  LAUNCH(follow<<<forward.count, 1>>>(forward.data, 1));
  EACH(forward.read(), RESIDENT - i);
  LAUNCH(follow<<<last.count, 1>>>(last.data, last.count - 100));
  EACH(last.read(), i < 100 ? 2 : 1);
}

// `gauge` counts the workgroups that are resident, and then holds the most that there have been.
__global__ void follow_gauged(unsigned *flags, unsigned *gauge) {
  atomicMax(gauge + 1, atomicAdd(gauge, 1) + 1);
  if (blockIdx.x > 0)
    while (!peek(flags + blockIdx.x - 1)) {}
  atomicSub(gauge, 1);
  atomicExch(flags + blockIdx.x, 1);
}

CASE(a_chain_of_waits_does_not_fill_the_device) {
  Buffer<unsigned> flags(20000), gauge(2);
  LAUNCH(follow_gauged<<<flags.count, 1>>>(flags.data, gauge.data));
  unsigned threads = attribute(hipDeviceAttributeMultiprocessorCount);
  REQUIRE(gauge.read()[1] < RESIDENT / 2 + 64 * threads);
}

// The loop polls, but each round gets somewhere.
__global__ void search_gauged(unsigned *table, unsigned length, unsigned *gauge) {
  atomicMax(gauge + 1, atomicAdd(gauge, 1) + 1);
  unsigned at = 0;
  while (peek(table + at) == 0 && ++at < length) {}
  atomicAdd(gauge + 2, at == length);
  atomicSub(gauge, 1);
}

CASE(workgroups_that_only_search_do_not_pile_up) {
  Buffer<unsigned> table(5000), gauge(3);
  LAUNCH(search_gauged<<<4 * RESIDENT, 1>>>(table.data, table.count, gauge.data));
  REQUIRE(gauge.read()[2] == 4 * RESIDENT);
  REQUIRE(gauge.read()[1] <= 16 * attribute(hipDeviceAttributeMultiprocessorCount));
}

__global__ void rotate_blocks(uint32_t *values) {
  auto grid = cooperative_groups::this_grid();
  for (int round = 0; round < 2; ++round) {
    uint32_t next = values[(thread_index() + blockDim.x) % grid.size()];
    grid.sync();
    values[thread_index()] = next + 1;
    grid.sync();
  }
}

CASE(cooperative_launches_of_the_reported_size_run_side_by_side) {
  const unsigned threads = 96, shared = 48 << 10;
  int per_unit;
  HIP(hipOccupancyMaxActiveBlocksPerMultiprocessor(&per_unit, rotate_blocks, threads, shared));
  unsigned blocks = per_unit * attribute(hipDeviceAttributeMultiprocessorCount);
  REQUIRE(blocks >= RESIDENT);
  REQUIRE(per_unit == attribute(hipDeviceAttributeMaxBlocksPerMultiProcessor));
  REQUIRE(per_unit * 1024 <= attribute(hipDeviceAttributeMaxThreadsPerMultiProcessor));
  auto start = table<uint32_t>(blocks * threads, mix);
  Buffer<uint32_t> values[] = {Buffer<uint32_t>(start), Buffer<uint32_t>(start)};
  Stream streams[2];
  for (int i = 0; i < 2; ++i) {
    void *arguments[] = {&values[i].data};
    HIP(hipLaunchCooperativeKernel((const void *)rotate_blocks, blocks, threads, arguments, shared, streams[i]));
  }
  for (auto &rotated : values) EACH(rotated.read(), mix((i + 2 * threads) % rotated.count) + 2);
}

// There are more waves than packets to call the host with.
__global__ void meet_and_print(unsigned *arrived) {
  meet(arrived, gridDim.x);
  if (threadIdx.x % 32 == 0) printf("wave %u\n", thread_index() / 32);
}

CASE(resident_workgroups_print) {
  Buffer<unsigned> arrived(1);
  LAUNCH(meet_and_print<<<RESIDENT, 64>>>(arrived.data));
  EACH(arrived.read(), RESIDENT);
}

// The others are parked when the culprit fails, and it has been parked itself.
__global__ void fail_late(unsigned *arrived, unsigned culprit, int *wild) {
  meet(arrived, gridDim.x);
  if (blockIdx.x == culprit) {
    if (!wild) __builtin_trap();
    *wild = 1;
  }
  meet(arrived, 2 * gridDim.x);
}

CASE(a_failure_ends_the_workgroups_that_wait) {
  for (unsigned culprit : {0, 100, 199})
    for (int *wild : {(int *)nullptr, (int *)64}) {
      unsigned *arrived;
      HIP(hipMalloc(&arrived, 4));
      HIP(hipMemset(arrived, 0, 4));
      LAUNCH(fail_late<<<200, 64>>>(arrived, culprit, wild));
      EXPECT(wild ? hipErrorIllegalAddress : hipErrorLaunchFailure, hipDeviceSynchronize());
      HIP(hipDeviceReset());
      (void)hipGetLastError();
    }
}

__global__ void meet_others(unsigned *arrived, unsigned count) { meet(arrived, count); }

unsigned thread_count() {
  unsigned count = 0;
  DIR *threads = opendir("/proc/self/task");
  while (readdir(threads)) ++count;
  closedir(threads);
  return count;
}

CASE(many_streams_meet) {
  Buffer<unsigned> arrived(1);
  std::vector<Stream> streams(200);
  for (unsigned round = 1; round <= 2; ++round) {
    for (Stream &stream : streams) LAUNCH(meet_others<<<3, 64, 0, stream>>>(arrived.data, round * 600));
    EACH(arrived.read(), round * 600);
  }
}

CASE(idle_streams_hold_no_thread) {
  Buffer<uint32_t> values(64);
  std::vector<Stream> streams(300);
  unsigned before = thread_count();
  uint32_t expected = 0;
  for (int round = 0; round < 2; ++round)
    for (Stream &stream : streams) {
      LAUNCH(advance<<<1, 64, 0, stream>>>(values.data, 1));
      HIP(hipStreamSynchronize(stream));
      expected = expected * 3 + 1;
    }
  EACH(values.read(), expected);
  REQUIRE(thread_count() < before + 100);
}

__global__ void add_one(unsigned *arrived, unsigned) { atomicAdd(arrived, 1); }

CASE(branches_of_a_graph_meet) {
  Buffer<unsigned> arrived(1);
  // The nodes that wait come first, so a node that is queued behind any of them never runs.
  unsigned waiters = 20, count = 60;
  void *arguments[] = {&arrived.data, &count};
  hipGraph_t graph;
  HIP(hipGraphCreate(&graph, 0));
  for (unsigned i = 0; i < count; ++i) {
    hipKernelNodeParams node{};
    node.func = (void *)(i < waiters ? meet_others : add_one);
    node.gridDim = node.blockDim = dim3(1), node.kernelParams = arguments;
    hipGraphNode_t added;
    HIP(hipGraphAddKernelNode(&added, graph, nullptr, 0, &node));
  }
  hipGraphExec_t executable;
  HIP(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  for (int launch = 0; launch < 2; ++launch) {
    HIP(hipMemset(arrived.data, 0, 4));
    HIP(hipGraphLaunch(executable, nullptr));
    EACH(arrived.read(), count);
  }
  HIP(hipGraphExecDestroy(executable));
  HIP(hipGraphDestroy(graph));
}

// The launch waits for a copy to pageable memory, but only once the other branch is queued.
CASE(a_branch_that_waits_ends_in_a_pageable_copy) {
  Buffer<unsigned> arrived(1);
  unsigned count = 2, seen[2] = {};
  void *arguments[] = {&arrived.data, &count};
  hipGraph_t graph;
  HIP(hipGraphCreate(&graph, 0));
  for (unsigned &result : seen) {
    hipKernelNodeParams node{};
    node.func = (void *)meet_others;
    node.gridDim = node.blockDim = dim3(1), node.kernelParams = arguments;
    hipGraphNode_t kernel, copy;
    HIP(hipGraphAddKernelNode(&kernel, graph, nullptr, 0, &node));
    HIP(hipGraphAddMemcpyNode1D(&copy, graph, &kernel, 1, &result, arrived.data, 4, hipMemcpyDeviceToHost));
  }
  hipGraphExec_t executable;
  HIP(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  HIP(hipGraphLaunch(executable, nullptr));
  REQUIRE(seen[0] == count && seen[1] == count);
  HIP(hipGraphExecDestroy(executable));
  HIP(hipGraphDestroy(graph));
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
