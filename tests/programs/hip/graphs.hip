// Graphs: each type of node, as it is made, read, and changed in a graph and in an executable.
#include <pthread.h>
#include <unistd.h>

#include "fixtures.h"

struct Graph {
  hipGraph_t handle;
  Graph() { HIP(hipGraphCreate(&handle, 0)); }
  ~Graph() { (void)hipGraphDestroy(handle); }
  operator hipGraph_t() const { return handle; }
};

struct Exec {
  hipGraphExec_t handle;
  explicit Exec(hipGraph_t graph) { HIP(hipGraphInstantiateWithFlags(&handle, graph, 0)); }
  ~Exec() { (void)hipGraphExecDestroy(handle); }
  operator hipGraphExec_t() const { return handle; }
  void run() {
    HIP(hipGraphLaunch(handle, nullptr));
    HIP(hipStreamSynchronize(nullptr));
  }
};

// The parameters of a node that advances `values` by `step`.
struct Advance : hipKernelNodeParams {
  uint32_t *values, step;
  void *arguments[2] = {&values, &step};
  Advance(uint32_t *values, uint32_t step) : hipKernelNodeParams{}, values(values), step(step) {
    func = (void *)advance, gridDim = 1, blockDim = 1, kernelParams = arguments;
  }
  hipGraphNode_t add_to(hipGraph_t graph, hipGraphNode_t after = nullptr) {
    hipGraphNode_t node;
    HIP(hipGraphAddKernelNode(&node, graph, after ? &after : nullptr, after != nullptr, this));
    return node;
  }
};

CASE(edges) {
  Graph graph;
  hipGraphNode_t a, b, c, found[3];
  HIP(hipGraphAddEmptyNode(&a, graph, nullptr, 0));
  HIP(hipGraphAddEmptyNode(&b, graph, &a, 1));
  HIP(hipGraphAddEmptyNode(&c, graph, &a, 1));
  EXPECT(hipErrorInvalidValue, hipGraphAddDependencies(graph, &a, &b, 1));
  size_t count = 3;
  HIP(hipGraphNodeGetDependentNodes(a, found, &count));
  REQUIRE(count == 2 && found[0] == b && found[1] == c && found[2] == nullptr);
  HIP(hipGraphNodeGetDependencies(c, found, &count));
  REQUIRE(count == 1 && found[0] == a);
  HIP(hipGraphRemoveDependencies(graph, &a, &c, 1));
  HIP(hipGraphGetRootNodes(graph, nullptr, &count));
  REQUIRE(count == 2);

  hipGraph_t clone;
  hipGraphNode_t twin;
  hipGraphNodeType type;
  HIP(hipGraphClone(&clone, graph));
  HIP(hipGraphNodeFindInClone(&twin, b, clone));
  HIP(hipGraphNodeGetType(twin, &type));
  REQUIRE(twin != b && type == hipGraphNodeTypeEmpty);
  HIP(hipGraphDestroyNode(twin));
  REQUIRE(nodes_of(clone).size() == 2 && nodes_of(graph).size() == 3);
  HIP(hipGraphDestroy(clone));
}

CASE(dot_file) {
  Graph graph;
  Advance(nullptr, 1).add_to(graph, Advance(nullptr, 1).add_to(graph));
  Buffer<uint32_t> word(1);
  uint32_t host;
  hipGraphNode_t copy;
  HIP(hipGraphAddMemcpyNode1D(&copy, graph, nullptr, 0, &host, word.data, 4, hipMemcpyDeviceToHost));
  char path[] = "/tmp/graph-XXXXXX";
  close(mkstemp(path));
  HIP(hipGraphDebugDotPrint(graph, path, hipGraphDebugDotFlagsVerbose));
  std::ifstream file(path);
  std::string text(std::istreambuf_iterator<char>(file), {});
  unlink(path);
  for (const char *part : {"KERNEL", "advance", "->", "MEMCPY", "DtoH"}) REQUIRE(text.find(part) != text.npos);
}

// More launches than a queue takes at once, with a copy and a host function among them.
CASE(long_chain) {
  Stream stream;
  Buffer<uint32_t> values(2);
  int calls = 0;
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
  for (uint32_t step = 0; step < 500; ++step) {
    LAUNCH(advance<<<1, 1, 0, stream>>>(values.data, step));
    if (step == 130) HIP(hipMemcpyAsync(values.data + 1, values.data, 4, hipMemcpyDeviceToDevice, stream));
    if (step == 300) HIP(hipLaunchHostFunc(stream, [](void *calls) { ++*static_cast<int *>(calls); }, &calls));
  }
  HIP(hipStreamEndCapture(stream, &graph));
  Exec exec(graph);
  HIP(hipGraphUpload(exec, stream));
  uint32_t expected[2] = {};
  for (int launch = 0; launch < 20; ++launch) {
    HIP(hipGraphLaunch(exec, stream));
    for (uint32_t step = 0; step < 500; ++step) {
      expected[0] = expected[0] * 3 + step;
      if (step == 130) expected[1] = expected[0];
    }
  }
  EACH(values.read(), expected[i]);
  REQUIRE(calls == 20);
}

CASE(kernel_nodes) {
  Graph graph;
  Buffer<uint32_t> value(1);
  hipGraphNode_t first = Advance(value.data, 9).add_to(graph), second = Advance(value.data, 2).add_to(graph, first);
  Advance other(value.data, 1);
  HIP(hipGraphKernelNodeSetParams(first, &other));
  hipKernelNodeAttrValue given{}, kept{};
  given.cooperative = 1;
  Graph unused;
  hipGraphNode_t from = other.add_to(unused), to = other.add_to(unused);
  HIP(hipGraphKernelNodeSetAttribute(from, hipKernelNodeAttributeCooperative, &given));
  HIP(hipGraphKernelNodeCopyAttributes(from, to));
  HIP(hipGraphKernelNodeGetAttribute(to, hipKernelNodeAttributeCooperative, &kept));
  REQUIRE(kept.cooperative == 1);

  hipGraphExec_t exec;
  hipGraphInstantiateParams how{};
  HIP(hipGraphInstantiateWithParams(&exec, graph, &how));
  HIP(hipGraphLaunch(exec, nullptr));
  EACH(value.read(), 5);
  unsigned enabled;
  HIP(hipGraphNodeSetEnabled(exec, second, 0));
  HIP(hipGraphNodeGetEnabled(exec, second, &enabled));
  HIP(hipGraphLaunch(exec, nullptr));
  REQUIRE(!enabled);
  EACH(value.read(), 16);
  HIP(hipGraphExecDestroy(exec));
}

// Makes a node that copies `source[0]`, then changes it in the graph and in an executable.
template <class Add, class Set, class SetInExec> static void copy_node(Add add, Set set, SetInExec set_in_exec) {
  Graph graph;
  Buffer<uint32_t> source(std::vector<uint32_t>{10, 11, 12}), out(1);
  hipGraphNode_t node;
  HIP(add(&node, graph, out.data, source.data));
  Exec{graph}.run();
  EACH(out.read(), 10);
  HIP(set(node, out.data, source.data + 1));
  Exec exec(graph);
  exec.run();
  EACH(out.read(), 11);
  HIP(set_in_exec(exec, node, out.data, source.data + 2));
  exec.run();
  EACH(out.read(), 12);
}

constexpr auto ON_DEVICE = hipMemcpyDeviceToDevice;

CASE(linear_copy_nodes) {
  copy_node([](auto node, auto &graph, auto to, auto from) { return hipGraphAddMemcpyNode1D(node, graph, nullptr, 0, to, from, 4, ON_DEVICE); },
            [](auto node, auto to, auto from) { return hipGraphMemcpyNodeSetParams1D(node, to, from, 4, ON_DEVICE); },
            [](auto &exec, auto node, auto to, auto from) {
              EXPECT(hipErrorInvalidValue, hipGraphExecMemcpyNodeSetParams1D(exec, node, to, from, 8, ON_DEVICE));
              EXPECT(hipErrorInvalidValue, hipGraphExecMemcpyNodeSetParams1D(exec, node, to, from, 0, ON_DEVICE));
              uint32_t pageable;
              EXPECT(hipErrorInvalidValue, hipGraphMemcpyNodeSetParams1D(node, to, &pageable, 4, ON_DEVICE));
              EXPECT(hipErrorInvalidValue, hipGraphMemcpyNodeSetParams1D(node, to, to, 4, ON_DEVICE));
              return hipGraphExecMemcpyNodeSetParams1D(exec, node, to, from, 4, ON_DEVICE);
            });
}

CASE(box_copy_nodes) {
  hipMemcpy3DParms copy{}, kept;
  auto word = [&](void *to, void *from) {
    copy.dstPtr = make_hipPitchedPtr(to, 4, 4, 1), copy.srcPtr = make_hipPitchedPtr(from, 4, 4, 1);
    copy.extent = make_hipExtent(4, 1, 1), copy.kind = ON_DEVICE;
    return &copy;
  };
  copy_node([&](auto node, auto &graph, auto to, auto from) { return hipGraphAddMemcpyNode(node, graph, nullptr, 0, word(to, from)); },
            [&](auto node, auto to, auto from) { return hipGraphMemcpyNodeSetParams(node, word(to, from)); },
            [&](auto &exec, auto node, auto to, auto from) {
              HIP(hipGraphMemcpyNodeGetParams(node, &kept));
              REQUIRE(kept.srcPtr.ptr == from - 1 && kept.extent.width == 4);
              return hipGraphExecMemcpyNodeSetParams(exec, node, word(to, from));
            });
}

// The library has these, and HIP 6.2's headers do not.
extern "C" {
hipError_t hipDrvGraphExecMemcpyNodeSetParams(hipGraphExec_t, hipGraphNode_t, const HIP_MEMCPY3D *, hipCtx_t);
hipError_t hipDrvGraphExecMemsetNodeSetParams(hipGraphExec_t, hipGraphNode_t, const HIP_MEMSET_NODE_PARAMS *, hipCtx_t);
hipError_t hipDrvGraphAddMemFreeNode(hipGraphNode_t *, hipGraph_t, const hipGraphNode_t *, size_t, hipDeviceptr_t);
hipError_t hipDrvGraphMemcpyNodeGetParams(hipGraphNode_t, HIP_MEMCPY3D *);
hipError_t hipDrvGraphMemcpyNodeSetParams(hipGraphNode_t, const HIP_MEMCPY3D *);
hipError_t hipGraphExecNodeSetParams(hipGraphExec_t, hipGraphNode_t, hipGraphNodeParams *);
}

static hipCtx_t context() {
  hipCtx_t current;
  HIP(hipDevicePrimaryCtxRetain(&current, 0));
  return current;
}

CASE(driver_copy_nodes) {
  HIP_MEMCPY3D copy{}, kept;
  auto word = [&](void *to, void *from) {
    copy.dstMemoryType = copy.srcMemoryType = hipMemoryTypeDevice, copy.dstDevice = to, copy.srcDevice = from;
    copy.WidthInBytes = copy.srcPitch = copy.dstPitch = 4, copy.Height = copy.srcHeight = copy.dstHeight = copy.Depth = 1;
    return &copy;
  };
  copy_node([&](auto node, auto &graph, auto to, auto from) { return hipDrvGraphAddMemcpyNode(node, graph, nullptr, 0, word(to, from), context()); },
            [&](auto node, auto to, auto from) { return hipDrvGraphMemcpyNodeSetParams(node, word(to, from)); },
            [&](auto &exec, auto node, auto to, auto from) {
              HIP(hipDrvGraphMemcpyNodeGetParams(node, &kept));
              REQUIRE(kept.srcMemoryType == hipMemoryTypeDevice && kept.srcDevice == from - 1);
              return hipDrvGraphExecMemcpyNodeSetParams(exec, node, word(to, from), context());
            });
}

CASE(driver_copy_node_of_an_array_counts_bytes) {
  Graph graph;
  Buffer<uint32_t> row(8);
  hipArray_t array;
  HIP_ARRAY_DESCRIPTOR shape{8, 2, HIP_AD_FORMAT_UNSIGNED_INT32, 1};
  int has_images;
  HIP(hipDeviceGetAttribute(&has_images, hipDeviceAttributeImageSupport, 0));
  EXPECT(has_images ? hipSuccess : hipErrorNotSupported, hipArrayCreate(&array, &shape));
  if (!has_images) return;
  HIP_MEMCPY3D copy{}, kept;
  copy.srcMemoryType = hipMemoryTypeDevice, copy.srcDevice = row.data, copy.srcPitch = 32;
  copy.dstMemoryType = hipMemoryTypeArray, copy.dstArray = array, copy.dstXInBytes = 8;
  copy.WidthInBytes = 16, copy.Height = copy.srcHeight = copy.Depth = 1;
  hipGraphNode_t node;
  HIP(hipDrvGraphAddMemcpyNode(&node, graph, nullptr, 0, &copy, context()));
  HIP(hipDrvGraphMemcpyNodeGetParams(node, &kept));
  REQUIRE(kept.WidthInBytes == 16 && kept.dstXInBytes == 8);
  HIP(hipArrayDestroy(array));
}

__device__ uint32_t variable[3] = {10, 11, 12};

CASE(symbol_nodes) {
  copy_node([](auto node, auto &graph, auto to, auto) { return hipGraphAddMemcpyNodeFromSymbol(node, graph, nullptr, 0, to, variable, 4, 0, ON_DEVICE); },
            [](auto node, auto to, auto) { return hipGraphMemcpyNodeSetParamsFromSymbol(node, to, variable, 4, 4, ON_DEVICE); },
            [](auto &exec, auto node, auto to, auto) { return hipGraphExecMemcpyNodeSetParamsFromSymbol(exec, node, to, variable, 4, 8, ON_DEVICE); });

  Graph graph;
  Buffer<uint32_t> seven(std::vector<uint32_t>{7});
  hipGraphNode_t node;
  HIP(hipGraphAddMemcpyNodeToSymbol(&node, graph, nullptr, 0, variable, seven.data, 4, 0, ON_DEVICE));
  HIP(hipGraphMemcpyNodeSetParamsToSymbol(node, variable, seven.data, 4, 4, ON_DEVICE));
  Exec exec(graph);
  exec.run();
  HIP(hipGraphExecMemcpyNodeSetParamsToSymbol(exec, node, variable, seven.data, 4, 8, ON_DEVICE));
  exec.run();
  std::vector<uint32_t> now(3);
  HIP(hipMemcpyFromSymbol(now.data(), variable, 12));
  EACH(now, i == 0 ? 10 : 7);
}

CASE(fill_nodes) {
  Graph graph;
  Buffer<uint32_t> out(3);
  hipGraphNode_t plain, driver, general;
  hipMemsetParams fill{out.data, 4, 1, 0, 1, 4}, kept;
  EXPECT(hipErrorInvalidValue, hipGraphAddMemsetNode(&plain, graph, nullptr, 0, &fill));
  fill.width = 1;
  HIP(hipGraphAddMemsetNode(&plain, graph, nullptr, 0, &fill));
  HIP(hipGraphMemsetNodeGetParams(plain, &kept));
  REQUIRE(kept.dst == out.data && kept.value == 1);
  HIP_MEMSET_NODE_PARAMS driver_fill{out.data + 1, 0, 1, 4, 1, 1};
  HIP(hipDrvGraphAddMemsetNode(&driver, graph, nullptr, 0, &driver_fill, context()));
  hipGraphNodeParams general_fill{};
  general_fill.type = hipGraphNodeTypeMemset, general_fill.memset = {out.data + 2, 4, 1, 0, 1, 1};
  HIP(hipGraphAddNode(&general, graph, nullptr, 0, &general_fill));
  Exec exec(graph);
  exec.run();
  EACH(out.read(), 1);
  fill.value = driver_fill.value = general_fill.memset.value = 2;
  HIP(hipGraphExecMemsetNodeSetParams(exec, plain, &fill));
  HIP(hipDrvGraphExecMemsetNodeSetParams(exec, driver, &driver_fill, context()));
  HIP(hipGraphExecNodeSetParams(exec, general, &general_fill));
  exec.run();
  EACH(out.read(), 2);
}

CASE(host_nodes) {
  Graph graph;
  int counts[3] = {};
  hipGraphNode_t node;
  hipHostNodeParams count{[](void *count) { ++*static_cast<int *>(count); }, counts}, kept;
  HIP(hipGraphAddHostNode(&node, graph, nullptr, 0, &count));
  count.userData = counts + 1;
  HIP(hipGraphHostNodeSetParams(node, &count));
  HIP(hipGraphHostNodeGetParams(node, &kept));
  Exec exec(graph);
  exec.run();
  count.userData = counts + 2;
  HIP(hipGraphExecHostNodeSetParams(exec, node, &count));
  exec.run();
  REQUIRE(kept.userData == counts + 1 && counts[0] == 0 && counts[1] == 1 && counts[2] == 1);
}

CASE(child_graphs) {
  Graph parent, one, two;
  Buffer<uint32_t> value(1);
  Advance(value.data, 1).add_to(one);
  Advance(value.data, 2).add_to(two);
  hipGraphNode_t node;
  hipGraph_t held;
  HIP(hipGraphAddChildGraphNode(&node, parent, nullptr, 0, one));
  HIP(hipGraphChildGraphNodeGetGraph(node, &held));
  REQUIRE(held != one && nodes_of(held).size() == 1);
  Exec exec(parent);
  exec.run();
  HIP(hipGraphExecChildGraphNodeSetParams(exec, node, two));
  exec.run();
  EACH(value.read(), 5);
}

CASE(rows_of_an_executable_fill_keep_their_shape) {
  Graph graph;
  Buffer<uint32_t> words(8);
  hipMemsetParams fill{words.data, 4, 2, 16, 7, 2};
  hipGraphNode_t node;
  HIP(hipGraphAddMemsetNode(&node, graph, nullptr, 0, &fill));
  Exec exec(graph);
  fill.value = 8;
  HIP(hipGraphExecMemsetNodeSetParams(exec, node, &fill));
  fill.width = 3;
  EXPECT(hipErrorInvalidValue, hipGraphExecMemsetNodeSetParams(exec, node, &fill));
}

CASE(captured_allocations_share_freed_memory) {
  Stream stream;
  Buffer<uint32_t> sums(8);
  uint32_t *blocks[8], *kept;
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipMallocAsync((void **)&kept, 256, stream));
  for (int i = 0; i < 8; ++i) {
    HIP(hipMallocAsync((void **)&blocks[i], 256, stream));
    HIP(hipMemsetD32Async(blocks[i], i, 64, stream));
    LAUNCH(advance<<<1, 64, 0, stream>>>(blocks[i], 1));
    HIP(hipMemcpyAsync(sums.data + i, blocks[i], 4, hipMemcpyDeviceToDevice, stream));
    HIP(hipFreeAsync(blocks[i], stream));
  }
  HIP(hipFreeAsync(kept, stream));
  HIP(hipStreamEndCapture(stream, &graph));
  for (uint32_t *block : blocks) REQUIRE(block == blocks[0] && block != kept);
  {
    Exec exec(graph);
    for (int launch = 0; launch < 2; ++launch) exec.run();
  }
  EACH(sums.read(), 3 * i + 1);
  HIP(hipGraphDestroy(graph));
}

CASE(graphs_nest_deeply_on_a_small_stack) {
  Buffer<uint32_t> value(1);
  auto nest = [](void *value) -> void * {
    Graph outermost, empty;
    hipGraph_t innermost = outermost, clone;
    hipGraphNode_t node, failed;
    hipGraphExecUpdateResult result;
    for (int depth = 1; depth < 10'000; ++depth) {
      HIP(hipGraphAddChildGraphNode(&node, innermost, nullptr, 0, empty));
      HIP(hipGraphChildGraphNodeGetGraph(node, &innermost));
    }
    Advance(static_cast<uint32_t *>(value), 1).add_to(innermost);
    Exec exec(outermost);
    exec.run();
    HIP(hipGraphClone(&clone, outermost));
    HIP(hipGraphExecUpdate(exec, clone, &failed, &result));
    HIP(hipGraphDebugDotPrint(clone, "/dev/null", 0));
    HIP(hipGraphDestroy(clone));
    exec.run();
    return nullptr;
  };
  pthread_attr_t small;
  pthread_t thread;
  pthread_attr_init(&small), pthread_attr_setstacksize(&small, 512 << 10);
  REQUIRE(pthread_create(&thread, &small, nest, value.data) == 0 && pthread_join(thread, nullptr) == 0);
  EACH(value.read(), 4);
}

// Its value is wrong unless both of those before it have theirs.
__global__ void combine(uint32_t *values, uint32_t own, uint32_t left, uint32_t right) {
  values[own] = mix(values[left] + 3 * values[right] + own);
}

// Far more branches than streams, with empty nodes and child graphs on the way.
CASE(branches_keep_their_edges) {
  constexpr uint32_t count = 200;
  Graph graph;
  Buffer<uint32_t> values(count);
  std::vector<uint32_t> expected(count);
  std::vector<hipGraphNode_t> nodes(count);
  hipMemsetParams clear{values.data, 4, 1, 0, 0, count};
  HIP(hipGraphAddMemsetNode(&nodes[0], graph, nullptr, 0, &clear));
  for (uint32_t own = 1; own < count; ++own) {
    uint32_t left = mix(own) % own, right = own - 1 - mix(~own) % std::min(own, 20u);
    expected[own] = mix(expected[left] + 3 * expected[right] + own);
    void *arguments[] = {&values.data, &own, &left, &right};
    hipKernelNodeParams kernel{};
    kernel.func = (void *)combine, kernel.gridDim = kernel.blockDim = 1, kernel.kernelParams = arguments;
    hipGraphNode_t before[] = {nodes[left], nodes[right]}, node, other;
    size_t distinct = 1 + (left != right);
    if (own % 3 == 0) {
      Graph child;
      HIP(hipGraphAddKernelNode(&node, child, nullptr, 0, &kernel));
      HIP(hipGraphAddEmptyNode(&other, child, nullptr, 0));
      HIP(hipGraphAddChildGraphNode(&nodes[own], graph, before, distinct, child));
    } else if (own % 5 == 0) {
      HIP(hipGraphAddEmptyNode(&node, graph, before, distinct));
      HIP(hipGraphAddKernelNode(&nodes[own], graph, &node, 1, &kernel));
    } else {
      HIP(hipGraphAddKernelNode(&nodes[own], graph, before, distinct, &kernel));
    }
  }
  Exec exec(graph);
  for (int launch = 0; launch < 10; ++launch) {
    HIP(hipGraphLaunch(exec, nullptr));
    EACH(values.read(), expected[i]);
  }
  // Its launch can be captured, too.
  Stream stream;
  hipGraph_t outer;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipGraphLaunch(exec, stream));
  HIP(hipMemsetD32Async(values.data + 1, 0, 1, stream));
  HIP(hipStreamEndCapture(stream, &outer));
  Exec{outer}.run();
  EACH(values.read(), i == 1 ? 0 : expected[i]);
  HIP(hipGraphDestroy(outer));
}

__global__ void meet(uint32_t *arrived, uint32_t count) {
  for (atomicAdd(arrived, 1); atomicAdd(arrived, 0) % count != 0;) {}
}

CASE(branches_wait_for_each_other) {
  if (!attribute(hipDeviceAttributeConcurrentKernels)) return;
  Graph graph;
  Buffer<uint32_t> arrived(1);
  Advance meeting(arrived.data, 3);
  meeting.func = (void *)meet;
  for (int branch = 0; branch < 3; ++branch) meeting.add_to(graph);
  Exec exec(graph);
  for (int launch = 0; launch < 2; ++launch) exec.run();
  EACH(arrived.read(), 6);
}

CASE(event_nodes) {
  Graph graph;
  Stream before(hipStreamNonBlocking), stream(hipStreamNonBlocking);
  Event unused, other, awaited, recorded;
  hipGraphNode_t wait, record;
  hipEvent_t kept[2];
  HIP(hipGraphAddEventWaitNode(&wait, graph, nullptr, 0, unused));
  HIP(hipGraphAddEventRecordNode(&record, graph, &wait, 1, unused));
  HIP(hipGraphEventWaitNodeSetEvent(wait, other));
  HIP(hipGraphEventRecordNodeSetEvent(record, other));
  HIP(hipGraphEventWaitNodeGetEvent(wait, &kept[0]));
  HIP(hipGraphEventRecordNodeGetEvent(record, &kept[1]));
  REQUIRE(kept[0] == other && kept[1] == other);
  Exec exec(graph);
  HIP(hipGraphExecEventWaitNodeSetEvent(exec, wait, awaited));
  HIP(hipGraphExecEventRecordNodeSetEvent(exec, record, recorded));
  Gate gate(before);
  HIP(hipEventRecord(awaited, before));
  HIP(hipGraphLaunch(exec, stream));
  EXPECT(hipErrorNotReady, hipEventQuery(recorded));
  gate.open();
  HIP(hipEventSynchronize(recorded));
}

static uint64_t graph_memory(hipGraphMemAttributeType name) {
  uint64_t bytes;
  HIP(hipDeviceGetGraphMemAttribute(0, name, &bytes));
  return bytes;
}

CASE(memory_nodes) {
  constexpr size_t size = 2 << 20;
  hipMemAllocNodeParams wanted{}, kept;
  wanted.poolProps = {hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}};
  wanted.bytesize = size;
  for (auto add_free_node : {hipGraphAddMemFreeNode, hipDrvGraphAddMemFreeNode}) {
    Graph allocates, frees;
    hipGraphNode_t allocation, release;
    void *freed;
    HIP(hipGraphAddMemAllocNode(&allocation, allocates, nullptr, 0, &wanted));
    HIP(hipGraphMemAllocNodeGetParams(allocation, &kept));
    HIP(add_free_node(&release, frees, nullptr, 0, wanted.dptr));
    HIP(hipGraphMemFreeNodeGetParams(release, &freed));
    REQUIRE(kept.dptr == wanted.dptr && kept.bytesize == size && freed == wanted.dptr);
    EXPECT(hipErrorNotSupported, hipGraphDestroyNode(allocation));
    Exec exec(allocates);
    exec.run();
    REQUIRE(graph_memory(hipGraphMemAttrUsedMemCurrent) == size);
    HIP(hipMemset(wanted.dptr, 1, size));
    Exec{frees}.run();
  }
  uint64_t zero = 0;
  HIP(hipDeviceGraphMemTrim(0));
  REQUIRE(graph_memory(hipGraphMemAttrReservedMemCurrent) == 0 && graph_memory(hipGraphMemAttrUsedMemHigh) >= size);
  HIP(hipDeviceSetGraphMemAttribute(0, hipGraphMemAttrUsedMemHigh, &zero));
  REQUIRE(graph_memory(hipGraphMemAttrUsedMemHigh) == 0);
}

// The most that a capture reserves, whose rounds each allocate, use and free blocks of these sizes.
static uint64_t reserved_by(const std::vector<std::vector<size_t>> &rounds) {
  Stream stream;
  Buffer<uint32_t> ends(256);
  uint32_t count = 0;
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  for (auto &sizes : rounds) {
    std::vector<uint32_t *> blocks(sizes.size());
    for (size_t i = 0; i < sizes.size(); ++i) {
      HIP(hipMallocAsync((void **)&blocks[i], sizes[i], stream));
      HIP(hipMemsetD32Async(blocks[i], count + i + 1, sizes[i] / 4, stream));
    }
    for (size_t i = 0; i < sizes.size(); ++i) {
      HIP(hipMemcpyAsync(ends.data + count++, blocks[i] + sizes[i] / 4 - 1, 4, ON_DEVICE, stream));
      HIP(hipFreeAsync(blocks[i], stream));
    }
  }
  HIP(hipStreamEndCapture(stream, &graph));
  Exec{graph}.run();
  EACH(ends.read(), i < count ? i + 1 : 0);
  uint64_t reserved = graph_memory(hipGraphMemAttrReservedMemCurrent);
  HIP(hipGraphDestroy(graph));
  return reserved;
}

CASE(allocations_of_any_size_share_memory) {
  constexpr size_t K = 1024;
  REQUIRE(reserved_by({{64 * K}, {16 * K, 8 * K, 40 * K}, {60 * K + 4}, {4, 1000, 32 * K}, {64 * K}}) == 64 * K);
  // Their sum is 32 times the last.
  REQUIRE(reserved_by(table<std::vector<size_t>>(64, [](size_t i) { return std::vector{(i + 1) * K}; })) <= 4 * 64 * K);
}

CASE(allocation_nodes_share_what_an_ancestor_frees) {
  Graph graph;
  auto allocate = [&](hipGraphNode_t *node, hipGraphNode_t *after, size_t size) {
    hipMemAllocNodeParams wanted{};
    wanted.poolProps = {hipMemAllocationTypePinned, hipMemHandleTypeNone, {hipMemLocationTypeDevice, 0}};
    wanted.bytesize = size;
    HIP(hipGraphAddMemAllocNode(node, graph, after, after != nullptr, &wanted));
    return static_cast<char *>(wanted.dptr);
  };
  hipGraphNode_t first, release, beside, low, high;
  char *whole = allocate(&first, nullptr, 4096);
  HIP(hipGraphAddMemFreeNode(&release, graph, &first, 1, whole));
  char *apart = allocate(&beside, &first, 4096);
  REQUIRE(apart != whole && allocate(&low, &release, 1024) == whole && allocate(&high, &release, 100) == whole + 1024);
  Exec{graph}.run();
  // To the application, each is an allocation of its own.
  void *base;
  size_t size;
  HIP(hipMemGetAddressRange(&base, &size, whole + 1030));
  REQUIRE(base == whole + 1024 && size == 100 && graph_memory(hipGraphMemAttrUsedMemCurrent) == 4096 + 1024 + 100);
  HIP(hipFreeAsync(whole + 1024, nullptr));
  EXPECT(hipErrorInvalidValue, hipFree(whole + 1024));
  HIP(hipFree(whole));
  HIP(hipFree(apart));
  REQUIRE(graph_memory(hipGraphMemAttrUsedMemCurrent) == 0);
}

CASE(empty_work_adds_no_node) {
  Stream stream;
  Buffer<uint32_t> words(8);
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipMemsetAsync(words.data, 1, 0, stream));
  HIP(hipMemset2DAsync(words.data, 8, 1, 4, 0, stream));
  HIP(hipMemset3DAsync(make_hipPitchedPtr(words.data, 8, 8, 2), 1, make_hipExtent(4, 2, 0), stream));
  HIP(hipMemcpyAsync(words.data, words.data + 4, 0, ON_DEVICE, stream));
  HIP(hipMemcpy2DAsync(words.data, 8, words.data + 4, 8, 4, 0, ON_DEVICE, stream));
  HIP(hipStreamEndCapture(stream, &graph));
  REQUIRE(nodes_of(graph).empty());
  HIP(hipGraphDestroy(graph));
}

CASE(errors_spoil_each_stream_of_a_capture) {
  auto status = [](hipStream_t stream) {
    hipStreamCaptureStatus status;
    HIP(hipStreamIsCapturing(stream, &status));
    return status;
  };
  Stream first(hipStreamNonBlocking), joined(hipStreamNonBlocking), second(hipStreamNonBlocking), idle(hipStreamNonBlocking);
  Event event;
  hipGraph_t graph;
  for (Stream *origin : {&first, &second}) HIP(hipStreamBeginCapture(*origin, hipStreamCaptureModeRelaxed));
  HIP(hipEventRecord(event, first));
  HIP(hipStreamWaitEvent(joined, event, 0));
  EXPECT(hipErrorStreamCaptureMerge, hipStreamWaitEvent(second, event, 0));
  for (Stream *stream : {&first, &joined, &second}) REQUIRE(status(*stream) == hipStreamCaptureStatusInvalidated);
  EXPECT(hipErrorStreamCaptureInvalidated, hipStreamWaitEvent(joined, event, 0));
  EXPECT(hipErrorInvalidValue, hipStreamWaitEvent(idle, event, 0));
  for (Stream *origin : {&first, &second}) EXPECT(hipErrorStreamCaptureInvalidated, hipStreamEndCapture(*origin, &graph));
  for (Stream *stream : {&joined, &idle}) REQUIRE(status(*stream) == hipStreamCaptureStatusNone);
}

CASE(user_objects) {
  Graph graph;
  int destroyed = 0;
  hipUserObject_t object;
  HIP(hipUserObjectCreate(&object, &destroyed, [](void *count) { ++*static_cast<int *>(count); }, 1, hipUserObjectNoDestructorSync));
  HIP(hipUserObjectRetain(object, 2));
  HIP(hipGraphRetainUserObject(graph, object, 1, 0));
  HIP(hipUserObjectRelease(object, 3));
  REQUIRE(destroyed == 0);
  HIP(hipGraphReleaseUserObject(graph, object, 1));
  REQUIRE(destroyed == 1);
}

CASE(capture_into_a_graph) {
  Graph graph;
  Stream stream;
  Buffer<uint32_t> value(1);
  hipGraphNode_t first = Advance(value.data, 1).add_to(graph);
  HIP(hipStreamBeginCaptureToGraph(stream, graph, &first, nullptr, 1, hipStreamCaptureModeGlobal));
  LAUNCH(advance<<<1, 1, 0, stream>>>(value.data, 2));
  hipStreamCaptureStatus status;
  unsigned long long id;
  hipGraph_t target;
  const hipGraphNode_t *last;
  size_t count;
  HIP(hipStreamGetCaptureInfo(stream, &status, &id));
  HIP(hipStreamGetCaptureInfo_v2(stream, &status, &id, &target, &last, &count));
  REQUIRE(status == hipStreamCaptureStatusActive && target == graph && count == 1);
  EXPECT(hipErrorStreamCaptureImplicit, hipStreamIsCapturing(nullptr, &status));
  hipGraphNode_t by_hand = Advance(value.data, 3).add_to(graph, last[0]);
  HIP(hipStreamUpdateCaptureDependencies(stream, &by_hand, 1, hipStreamSetCaptureDependencies));
  LAUNCH(advance<<<1, 1, 0, stream>>>(value.data, 4));

  // A relaxed thread may allocate during any capture.
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  void *block;
  HIP(hipThreadExchangeStreamCaptureMode(&mode));
  HIP(hipMalloc(&block, 8));
  HIP(hipThreadExchangeStreamCaptureMode(&mode));
  HIP(hipStreamEndCapture(stream, &target));
  HIP(hipFree(block));
  Exec{graph}.run();
  EACH(value.read(), 58);
}

CASE(capturing_stream_waits_for_an_outside_event) {
  Stream before(hipStreamNonBlocking), stream(hipStreamNonBlocking);
  Event outside, own;
  hipGraph_t graph;
  HIP(hipEventRecord(own, stream));
  HIP(hipEventSynchronize(own));
  Gate gate(before);
  HIP(hipEventRecord(outside, before));
  HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  HIP(hipStreamWaitEvent(stream, outside, 0));
  EXPECT(hipErrorStreamCaptureIsolation, hipStreamWaitEvent(stream, own, 0));
  HIP(hipStreamEndCapture(stream, &graph));
  gate.open();
  REQUIRE(nodes_of(graph).empty());
  HIP(hipGraphDestroy(graph));
}

CASE(graph_over_two_devices) {
  if (device_count() < 2) return;
  Stream here;
  Event there_and, back;
  Buffer<uint32_t> near(1);
  HIP(hipSetDevice(1));
  Stream there;
  Buffer<uint32_t> far(1);
  HIP(hipSetDevice(0));
  hipGraph_t graph;
  HIP(hipStreamBeginCapture(here, hipStreamCaptureModeGlobal));
  LAUNCH(advance<<<1, 1, 0, here>>>(near.data, 1));
  HIP(hipMemcpyAsync(far.data, near.data, 4, ON_DEVICE, here));
  HIP(hipEventRecord(there_and, here));
  HIP(hipStreamWaitEvent(there, there_and, 0));
  LAUNCH(advance<<<1, 1, 0, there>>>(far.data, 2));
  HIP(hipEventRecord(back, there));
  HIP(hipStreamWaitEvent(here, back, 0));
  HIP(hipMemcpyAsync(near.data, far.data, 4, ON_DEVICE, here));
  HIP(hipStreamEndCapture(here, &graph));
  Exec{graph}.run();
  EACH(near.read(), 5);
}

int main(int argc, char **argv) { return run_cases(argc, argv); }
