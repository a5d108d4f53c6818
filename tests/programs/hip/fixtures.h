// What the cases about the host's API are made of.
#pragma once

#include <atomic>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <thread>

#include "check.h"

#pragma clang diagnostic ignored "-Wdeprecated-declarations"

__global__ void advance(uint32_t *values, uint32_t step) {
  values[thread_index()] = values[thread_index()] * 3 + step;
}

struct Stream {
  hipStream_t handle;
  explicit Stream(unsigned flags = 0) { HIP(hipStreamCreateWithFlags(&handle, flags)); }
  ~Stream() { (void)hipStreamDestroy(handle); }
  operator hipStream_t() const { return handle; }
};

// Holds a stream's later work back until it is opened.
struct Gate {
  std::atomic<bool> is_open{false};
  explicit Gate(hipStream_t stream) {
    auto wait = [](hipStream_t, hipError_t, void *gate) {
      while (!static_cast<Gate *>(gate)->is_open) std::this_thread::yield();
    };
    HIP(hipStreamAddCallback(stream, wait, this, 0));
  }
  void open() { is_open = true; }
  ~Gate() { open(), (void)hipDeviceSynchronize(); }
};

struct Event {
  hipEvent_t handle;
  explicit Event(unsigned flags = 0) { HIP(hipEventCreateWithFlags(&handle, flags)); }
  ~Event() { (void)hipEventDestroy(handle); }
  operator hipEvent_t() const { return handle; }
};

inline std::vector<hipGraphNode_t> nodes_of(hipGraph_t graph) {
  size_t count;
  HIP(hipGraphGetNodes(graph, nullptr, &count));
  std::vector<hipGraphNode_t> nodes(count);
  HIP(hipGraphGetNodes(graph, nodes.data(), &count));
  return nodes;
}

inline std::vector<char> module_image() {
  const char *path = getenv("HIP_TEST_MODULE");
  REQUIRE(path != nullptr);
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

inline int attribute(hipDeviceAttribute_t name) {
  int value;
  HIP(hipDeviceGetAttribute(&value, name, 0));
  return value;
}

inline int device_count() {
  int count;
  HIP(hipGetDeviceCount(&count));
  return count;
}

inline bool is_on(const char *backend) {
  const char *device = getenv("IRONSTONE_DEVICE");
  return device && !strncmp(device, backend, strlen(backend));
}

// Only HSA's devices have masks, and memory that other processes can open.
inline bool is_on_hsa() { return !is_on("vulkan") && !is_on("nvidia"); }

// Requires success if the device has the feature. If not, it requires "not supported" and ends the case.
#define IF_IT_HAS(feature, ...)                                       \
  do {                                                                \
    EXPECT(feature ? hipSuccess : hipErrorNotSupported, __VA_ARGS__); \
    if (!(feature)) return;                                           \
  } while (0)
