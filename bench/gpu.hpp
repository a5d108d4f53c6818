// The benchmark's runtime calls, and its kernels, for HIP and for CUDA.
#pragma once

#ifdef __NVCC__
#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define PINNED_ALLOCATE cudaMallocHost
#define PINNED_FREE cudaFreeHost
using DeviceProperties = cudaDeviceProp;
#else
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define PINNED_ALLOCATE hipHostMalloc
#define PINNED_FREE hipHostFree
using DeviceProperties = hipDeviceProp_t;
#endif

namespace runtime {

using Memory = void *;
using Kernel = const void *;
#define KERNEL(name) reinterpret_cast<runtime::Kernel>(kernels::name)

inline void check(GPU(Error_t) status) {
    if (status != GPU(Success)) throw std::runtime_error(GPU(GetErrorString)(status));
}

// Opens the first device, and returns its name.
inline std::string open() {
    DeviceProperties properties;
    check(GPU(GetDeviceProperties)(&properties, 0));
    return properties.name;
}

inline Memory allocate(size_t bytes) {
    Memory memory;
    check(GPU(Malloc)(&memory, bytes));
    return memory;
}

inline void *allocate_pinned(size_t bytes) {
    void *memory;
    check(PINNED_ALLOCATE(&memory, bytes));
    return memory;
}

inline void release(Memory memory) { (void)GPU(Free)(memory); }
inline void release_pinned(void *memory) { (void)PINNED_FREE(memory); }
inline void finish() { check(GPU(DeviceSynchronize)()); }

inline void upload(Memory to, const void *from, size_t bytes) {
    check(GPU(Memcpy)(to, from, bytes, GPU(MemcpyHostToDevice)));
}

inline void download(void *to, Memory from, size_t bytes) {
    check(GPU(Memcpy)(to, from, bytes, GPU(MemcpyDeviceToHost)));
}

// Returns a function that launches the kernel once.
template <class... Arguments> auto bind(Kernel kernel, Size items, Size group, Arguments... arguments) {
    return [=]() mutable {
        void *addresses[] = {&arguments..., nullptr};
        const dim3 grid(items.x / group.x, items.y / group.y, items.z / group.z);
        check(GPU(LaunchKernel)(kernel, grid, dim3(group.x, group.y, group.z), addresses, 0, nullptr));
    };
}

} // namespace runtime

// OpenCL C's words, as a HIP or CUDA programmer spells them.
#define __kernel __global__
#define __global
#undef __local
#define __local __shared__
#define AXIS_0 x
#define AXIS_1 y
#define AXIS_2 z
#define AXIS(vector, axis) vector.AXIS_##axis
#define get_local_id(axis) AXIS(threadIdx, axis)
#define get_local_size(axis) AXIS(blockDim, axis)
#define get_group_id(axis) AXIS(blockIdx, axis)
#define get_global_id(axis) (get_group_id(axis) * get_local_size(axis) + get_local_id(axis))
#define get_global_size(axis) (AXIS(gridDim, axis) * get_local_size(axis))
#define barrier(fence) __syncthreads()
#define atomic_add atomicAdd
#define rsqrt rsqrtf

namespace kernels {
#include "kernels.cl"
}
