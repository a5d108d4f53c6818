// The benchmark's runtime calls for OpenCL. It runs in the folder that holds kernels.cl.
#pragma once

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#include <fstream>
#include <sstream>

namespace runtime {

using Memory = cl_mem;
using Kernel = const char *;
#define KERNEL(name) #name

inline cl_device_id device;
inline cl_context context;
inline cl_command_queue queue;
inline cl_program program;

inline void check(cl_int status) {
    if (status != CL_SUCCESS) throw std::runtime_error("OpenCL error " + std::to_string(status));
}

// Calls a function that reports its status through a last argument.
template <class Function, class... Arguments> auto make(Function function, Arguments... arguments) {
    cl_int status;
    const auto made = function(arguments..., &status);
    check(status);
    return made;
}

// By name, since an ICD loader may list other platforms first.
inline cl_platform_id find_platform(const std::string &wanted) {
    cl_platform_id platforms[16];
    cl_uint count = 0;
    check(clGetPlatformIDs(16, platforms, &count));
    for (cl_uint i = 0; i < std::min(count, 16u); i++) {
        char name[256];
        check(clGetPlatformInfo(platforms[i], CL_PLATFORM_NAME, sizeof name, name, nullptr));
        if (wanted == name) return platforms[i];
    }
    throw std::runtime_error("there is no OpenCL platform `" + wanted + "`");
}

inline cl_program build(const std::string &source) {
    const char *text = source.c_str();
    const cl_program program = make(clCreateProgramWithSource, context, 1, &text, nullptr);
    if (clBuildProgram(program, 1, &device, "", nullptr, nullptr) == CL_SUCCESS) return program;
    char log[1 << 14] = "";
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, nullptr);
    throw std::runtime_error(std::string("a program does not build: ") + log);
}

// Opens the first device of the platform that BENCH_PLATFORM names, and returns its name.
inline std::string open() {
    const char *platform = std::getenv("BENCH_PLATFORM");
    check(clGetDeviceIDs(find_platform(platform ? platform : "Ironstone"), CL_DEVICE_TYPE_ALL, 1, &device, nullptr));
    context = make(clCreateContext, nullptr, 1, &device, nullptr, nullptr);
    queue = make(clCreateCommandQueue, context, device, 0);

    std::ostringstream file;
    file << std::ifstream("kernels.cl").rdbuf();
    const std::string source = file.str();
    if (source.empty()) throw std::runtime_error("cannot read kernels.cl");
    const auto start = std::chrono::steady_clock::now();
    program = build(source);
    std::printf("time\tbuild\t0\t\t\t0\t%g\n", microseconds_since(start));
    char answer[256];
    check(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof answer, answer, nullptr));
    return answer;
}

inline Memory allocate(size_t bytes) { return make(clCreateBuffer, context, CL_MEM_READ_WRITE, bytes, nullptr); }
inline void release(Memory memory) { clReleaseMemObject(memory); }
inline void finish() { check(clFinish(queue)); }

inline void upload(Memory to, const void *from, size_t bytes) {
    check(clEnqueueWriteBuffer(queue, to, CL_TRUE, 0, bytes, from, 0, nullptr, nullptr));
}

inline void download(void *to, Memory from, size_t bytes) {
    check(clEnqueueReadBuffer(queue, from, CL_TRUE, 0, bytes, to, 0, nullptr, nullptr));
}

// Returns a function that launches the kernel once.
template <class... Arguments> auto bind(Kernel name, Size items, Size group, Arguments... arguments) {
    const std::shared_ptr<_cl_kernel> kernel(make(clCreateKernel, program, name), clReleaseKernel);
    [[maybe_unused]] cl_uint index = 0;
    (check(clSetKernelArg(kernel.get(), index++, sizeof arguments, &arguments)), ...);
    return [=] {
        const size_t global[] = {items.x, items.y, items.z}, local[] = {group.x, group.y, group.z};
        const cl_uint axes = items.z > 1 ? 3 : items.y > 1 ? 2 : 1;
        check(clEnqueueNDRangeKernel(queue, kernel.get(), axes, nullptr, global, local, 0, nullptr, nullptr));
    };
}

} // namespace runtime
