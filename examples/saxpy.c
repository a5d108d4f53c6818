// y = a * x + y, in OpenCL.
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

static const char *source =
    "kernel void saxpy(float a, global const float *x, global float *y) {"
    "    y[get_global_id(0)] += a * x[get_global_id(0)];"
    "}";

static void check(cl_int status) {
    if (status != CL_SUCCESS) {
        fprintf(stderr, "OpenCL error %d\n", status);
        exit(1);
    }
}

int main(void) {
    enum { N = 1000 };
    float a = 2, host[N];
    for (int i = 0; i < N; i++) host[i] = i;

    cl_platform_id platform;
    cl_device_id device;
    cl_int status;
    check(clGetPlatformIDs(1, &platform, NULL));
    check(clGetDeviceIDs(platform, CL_DEVICE_TYPE_DEFAULT, 1, &device, NULL));
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, &status);
    check(status);
    cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, &status);
    check(status);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &status);
    check(status);
    check(clBuildProgram(program, 1, &device, "", NULL, NULL));
    cl_kernel kernel = clCreateKernel(program, "saxpy", &status);
    check(status);

    cl_mem buffers[2];
    check(clSetKernelArg(kernel, 0, sizeof a, &a));
    for (int i = 0; i < 2; i++) {
        buffers[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof host, host, &status);
        check(status);
        check(clSetKernelArg(kernel, 1 + i, sizeof(cl_mem), &buffers[i]));
    }
    size_t items = N;
    check(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));
    check(clEnqueueReadBuffer(queue, buffers[1], CL_TRUE, 0, sizeof host, host, 0, NULL, NULL));

    for (int i = 0; i < 2; i++) check(clReleaseMemObject(buffers[i]));
    check(clReleaseKernel(kernel));
    check(clReleaseProgram(program));
    check(clReleaseCommandQueue(queue));
    check(clReleaseContext(context));

    int right = 0;
    for (int i = 0; i < N; i++) right += host[i] == 3 * i;
    printf("%d of %d are right\n", right, N);
    return right != N;
}
