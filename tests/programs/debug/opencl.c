// An OpenCL kernel to debug. The first argument is its build options.
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

static const char *SOURCE =
    "kernel void mirror(global int *out, local int *staged, int offset) {\n"
    "  local int tile[128];\n"
    "  int id = get_local_id(0);\n"
    "  tile[id] = id + offset, staged[id] = -id;\n"
    "  barrier(CLK_LOCAL_MEM_FENCE);\n"
    "  out[get_global_id(0)] = tile[127 - id] + staged[127 - id];\n"
    "}\n";

int main(int argc, char **argv) {
  cl_platform_id platform;
  cl_device_id device;
  if (argc != 2 || clGetPlatformIDs(1, &platform, 0) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, 0))
    return 2;
  cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
  cl_command_queue queue = clCreateCommandQueue(context, device, 0, 0);
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, 0, 0);
  if (clBuildProgram(program, 0, 0, argv[1], 0, 0)) return 2;
  cl_kernel kernel = clCreateKernel(program, "mirror", 0);
  cl_mem out = clCreateBuffer(context, CL_MEM_WRITE_ONLY, 256 * sizeof(int), 0, 0);
  const size_t all = 256, group = 128;
  const int offset = 1000;
  return clSetKernelArg(kernel, 0, sizeof out, &out) || clSetKernelArg(kernel, 1, group * sizeof(int), 0) ||
         clSetKernelArg(kernel, 2, sizeof offset, &offset) ||
         clEnqueueNDRangeKernel(queue, kernel, 1, 0, &all, &group, 0, 0, 0) || clFinish(queue);
}
