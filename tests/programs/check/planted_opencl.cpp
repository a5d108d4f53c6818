// Runs each kernel of the file that its argument names. It declares the little of OpenCL that it
// uses, and so needs no headers.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <string>

using Handle = void *;
extern "C" {
int clGetPlatformIDs(unsigned, Handle *, unsigned *);
int clGetDeviceIDs(Handle, uint64_t, unsigned, Handle *, unsigned *);
Handle clCreateContext(void *, unsigned, Handle *, void *, void *, int *);
Handle clCreateCommandQueue(Handle, Handle, uint64_t, int *);
Handle clCreateProgramWithSource(Handle, unsigned, const char **, size_t *, int *);
int clBuildProgram(Handle, unsigned, Handle *, const char *, void *, void *);
int clCreateKernelsInProgram(Handle, unsigned, Handle *, unsigned *);
int clGetKernelInfo(Handle, unsigned, size_t, void *, size_t *);
Handle clCreateBuffer(Handle, uint64_t, size_t, void *, int *);
int clReleaseMemObject(Handle);
void *clSVMAlloc(Handle, uint64_t, size_t, unsigned);
void clSVMFree(Handle, void *);
void *clEnqueueMapBuffer(Handle, Handle, unsigned, uint64_t, size_t, size_t, unsigned, void *, void *, int *);
int clEnqueueUnmapMemObject(Handle, Handle, void *, unsigned, void *, void *);
int clSetKernelArg(Handle, unsigned, size_t, const void *);
int clSetKernelArgSVMPointer(Handle, unsigned, const void *);
int clEnqueueNDRangeKernel(Handle, Handle, unsigned, size_t *, size_t *, size_t *, unsigned, void *, void *);
int clFinish(Handle);
}
constexpr unsigned ANY_DEVICE = ~0u, READ_WRITE = 1, COPY_HOST_PTR = 32, MAP_WRITE = 2, FUNCTION_NAME = 0x1190;

static void check(int status) {
  if (status != 0) exit(2);
}

int main(int, char **argv) {
  Handle platform, device, kernels[32];
  check(clGetPlatformIDs(1, &platform, nullptr));
  check(clGetDeviceIDs(platform, ANY_DEVICE, 1, &device, nullptr));
  Handle context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
  Handle queue = clCreateCommandQueue(context, device, 0, nullptr);
  std::ifstream file(argv[1]);
  const std::string source(std::istreambuf_iterator<char>(file), {});
  const char *text = source.c_str();
  Handle program = clCreateProgramWithSource(context, 1, &text, nullptr, nullptr);
  check(clBuildProgram(program, 1, &device, "", nullptr, nullptr));
  unsigned count;
  check(clCreateKernelsInProgram(program, 32, kernels, &count));

  for (unsigned i = 0; i < count; i++) {
    int host[64] = {}, sixty_four = 64;
    Handle zeros = clCreateBuffer(context, COPY_HOST_PTR, sizeof host, host, nullptr);
    Handle unset = clCreateBuffer(context, READ_WRITE, sizeof host, nullptr, nullptr);
    check(clSetKernelArg(kernels[i], 0, sizeof zeros, &zeros));
    check(clSetKernelArg(kernels[i], 1, sizeof unset, &unset));
    check(clSetKernelArg(kernels[i], 2, sizeof host, nullptr));
    check(clSetKernelArg(kernels[i], 3, sizeof sixty_four, &sixty_four));
    char name[64];
    check(clGetKernelInfo(kernels[i], FUNCTION_NAME, sizeof name, name, nullptr));
    if (!strcmp(name, "after_free")) {
      void *shared = clSVMAlloc(context, READ_WRITE, sizeof host, 0);
      check(clSetKernelArgSVMPointer(kernels[i], 0, shared));
      clSVMFree(context, shared);
    } else if (!strcmp(name, "mapped")) {
      void *view = clEnqueueMapBuffer(queue, unset, true, MAP_WRITE, 0, sizeof host, 0, nullptr, nullptr, nullptr);
      memset(view, 0, sizeof host);
      check(clEnqueueUnmapMemObject(queue, unset, view, 0, nullptr, nullptr));
    }
    size_t items = 64;
    check(clEnqueueNDRangeKernel(queue, kernels[i], 1, nullptr, &items, &items, 0, nullptr, nullptr));
    check(clFinish(queue));
    check(clReleaseMemObject(zeros));
    check(clReleaseMemObject(unset));
  }
  clCreateBuffer(context, READ_WRITE, 100, nullptr, nullptr); // finds: leak
  clSVMAlloc(context, READ_WRITE, 100, 0); // finds: leak
}
